"""A model for other platforms, and under the sanitizers."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models.graphs import GRAPHS, project_with
from platforms.foreign import Machine, build_caller, download_ffi, unpack
from sanitizers import run_sanitized
from support import cli


@pytest.mark.parametrize(
    "tag", ["manylinux_2_28_aarch64", "win_amd64", pytest.param("macosx_11_0_arm64", marks=pytest.mark.long)]
)
def test_other_platforms(tmp_path, tag):
    wheel = project_with(tmp_path, ["embedding"], targets=["cpu", "vulkan"]).wheel({"platform": tag})
    assert "weights: 160 B in 1 tensor" in cli("inspect", wheel).stdout
    if tag.startswith("manylinux"):
        library = next(unpack(wheel, tmp_path / "site").glob("demo/ops.kernels.*"))
        launcher = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
        machine = Machine(launcher, build_caller(tag, tmp_path), download_ffi(tag, tmp_path), library)
        rows = np.zeros((2, 4), "float32")
        errors = machine.call(
            ("embedding", np.array([3, -1]), rows), ("embedding", np.array([3, 10]), rows.copy())
        )
        assert errors[0] == "" and "the index 10 is outside" in errors[1]
        np.testing.assert_array_equal(
            rows, onnx.numpy_helper.to_array(GRAPHS["embedding"][0].graph.initializer[0])[[3, -1]]
        )


@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread"])
def test_under_the_sanitizers(tmp_path, sanitizer):
    project_with(tmp_path, ["loop_that_grows_and_swaps", "sizes_from_the_data"])
    run_sanitized(tmp_path, Path(__file__).with_name("stress.c"), sanitizer)
