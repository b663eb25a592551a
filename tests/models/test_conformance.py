"""A seeded sample of ONNX's own operator cases. `python tests/models/conformance.py` runs them all."""

import re
import sys
from pathlib import Path

import pytest
from support import run

ON_CUDA = pytest.param("--sample 8 --device cuda", marks=pytest.mark.cuda)


@pytest.mark.parametrize("options", ["--sample 30", "--sample 8 --dynamic --device vulkan", ON_CUDA])
def test_none_is_wrong_and_most_are_right(options):
    printed = run(sys.executable, Path(__file__).with_name("conformance.py"), *options.split()).stdout
    theirs, ours = map(int, re.search(r"Runtime: (\d+), and of those here: (\d+)", printed).groups())
    assert ours >= 0.8 * theirs > 0


def test_no_case_is_newly_refused():
    printed = run(sys.executable, Path(__file__).with_name("conformance.py"), "--imports").stdout
    assert int(re.search(r"'imported': (\d+)", printed)[1]) > 1900
