"""Plain loops get the default schedules, or threads, and keep the results of their written order."""

from pathlib import Path

import pytest
from commands.test_check import having, verdicts
from support import Project, cli

SOURCE = Path(__file__).with_name("plain_kernels.py").read_text()
NAMES = [line[4:].partition("(")[0] for line in SOURCE.splitlines() if line.startswith("def ")]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    keys = {"targets": ["cpu", "opencl"], "backward": {"formula_product": True}}
    return Project.make(tmp_path_factory.mktemp("plain"), {"kernels/ops.py": SOURCE}, **keys)


def test_what_gets_threads(project):
    project.wheel({"dump-dir": str(project.root / "dumps"), "targets": "cpu"})
    for name in NAMES:
        (dump,) = project.root.glob(f"dumps/*/{name}.*.host.ll")
        assert ("parallel" in dump.read_text()) != name.startswith("serial_"), name
        assert ("x float>" in dump.read_text()) or not name.startswith("formula_"), name
    summary = " ".join(project.last.stderr.split())
    assert summary.count("stays on one thread") == 3 and "no schedule" not in summary
    line = SOURCE.splitlines().index("        counts[x[i]] += 1") + 1
    assert f"loop over 'i' may meet in 'counts', which kernels/ops.py:{line} writes" in summary


def test_against_the_written_order(project):
    found = verdicts(cli("check", project.root, env={"TVM_NUM_THREADS": 3}))
    expected = {f"{name} on {device}" for name in NAMES for device in ("cpu", "opencl:0")}
    unjudged = {f"{name} on cpu" for name in NAMES if name.startswith("serial_")}
    assert expected - set(having(found, "ok")) == unjudged
    assert found["the gradient of formula_product on cpu"][0] == "ok"


@pytest.mark.long
def test_on_cuda(tmp_path):
    Project.make(tmp_path, {"kernels/ops.py": SOURCE}, targets=["cuda"])
    assert len(having(verdicts(cli("check", tmp_path, "--device", "cuda")), "ok")) == len(NAMES)
