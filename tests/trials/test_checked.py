"""`-C checked=true`, and the warning for an index that is always out of bounds."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import Project, cli, make_venv, raises

SOURCE = (Path(__file__).parent / "kernels" / "faulty.py").read_text()


def place(comment):
    return f"kernels/ops.py:{SOURCE[: SOURCE.index(f'# {comment}')].count(chr(10)) + 1}"


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    folder = tmp_path_factory.mktemp("checked")
    project = Project.make(folder, {"kernels/ops.py": SOURCE}, targets=["cpu", "opencl", "vulkan"])
    site = install(project.wheel({"checked": "true"}))
    site.python = make_venv(folder / "venv", "apache-tvm-ffi", "numpy", "ml_dtypes")
    return site


def unscheduled(device):
    from demo import ops
    from ml_dtypes import bfloat16

    def call(kernel, *arrays):
        return kernel(*(ops.runtime.to_device(array, device) for array in arrays)).numpy()

    table, x = np.arange(12).reshape(4, 3).astype(bfloat16), np.arange(3, dtype="float32")
    for wrong in (4, -1, 1 << 40):
        with raises(IndexError, "gather()", "reads 'table'", "axis 0", f"index is {wrong},", "size is 4"):
            call(ops.gather, np.array([0, wrong]), table)
    with raises(IndexError, "index is 0, and the size is 0"):
        call(ops.gather, np.array([0]), table[:0])
    assert (call(ops.gather, np.array([3, 0]), table) == table[[3, 0]]).all()

    rows = np.random.default_rng(0).random((3, 700), "float32")
    with raises(IndexError, "picked_sums()", "'rows'", "index is 3"):
        call(ops.picked_sums, np.array([0, 3, 1]), rows)
    assert np.allclose(call(ops.picked_sums, np.array([2, 2, 1]), rows), rows.sum(1)[[2, 2, 1]])

    with raises(IndexError, "next_doubled()", "'doubled'" if device == "cpu" else "'x'", "index is 3"):
        call(ops.next_doubled, x)
    assert call(ops.masked, np.array([2, -5, 1]), x).tolist() == [2, 0, 1]
    assert (call(ops.blur, np.ones((4, 5, 3), "float32"), x) == 9).all()
    assert np.allclose(call(ops.softmax, rows).sum(1), 1)


@pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan"])
def test_an_unscheduled_kernel(site, device):
    site.run(unscheduled, device)


def on_cpu(line):
    from demo import ops

    x, memory = np.ones(64, "float32"), np.zeros(128, "float32")
    with raises(IndexError, "shifted()", "writes 'out'", line, "index is 64, and the size is 64"):
        ops.shifted(x, 1, memory[:64])
    assert not memory[64:].any()
    assert ops.shifted(x, 0).all()
    with raises(IndexError, "mark()", "writes 'cells'", "index is 4"):
        ops.mark(4)
    assert ops.mark(3).numpy().tolist() == [0, 0, 0, 1]


def test_the_cpu_raises_before_it_writes(site):
    site.run(on_cpu, place("shifted"))


def on_gpu(device, line):
    from demo import ops

    def there(count, dtype):
        return ops.runtime.to_device(np.arange(count, dtype=dtype), device)

    with raises(IndexError, "reverse()", "reads 'x'", line, "index is 15, and the size is 15"):
        ops.reverse(there(15, "float32"))
    assert ops.reverse(there(8, "float32")).numpy().tolist() == list(range(8))[::-1]
    with raises(IndexError, "find()", "index is 8"):
        ops.find(there(8, "int32"), 99)
    assert ops.find(there(8, "int32"), 5).numpy() == 5


@pytest.mark.parametrize("device", ["opencl", "vulkan"])
def test_a_gpu_reports_after_the_launch(site, device):
    site.run(on_gpu, device, place("reverse"))


@pytest.mark.long
def test_it_builds_for_cuda(tmp_path):
    Project.make(tmp_path, {"kernels/ops.py": SOURCE}, targets=["cpu", "cuda"], cuda={"archs": ["sm_80"]})
    cli("build", tmp_path, "-Cchecked=true", "-Ctargets=cuda", f"-Cdump-dir={tmp_path}/dump", "reverse")
    assert "faults" in next((tmp_path / "dump").glob("*/reverse.*.cu")).read_text()


@pytest.mark.long
def test_tvms_runtime_gets_the_error_without_the_index(tmp_path, install):
    project = Project.make(tmp_path, {"kernels/ops.py": SOURCE}, runtime="tvm")
    site = install(project.wheel({"checked": "true", "only": "shifted"}))

    def shift():
        from demo import ops

        with raises(IndexError, "writes 'out' out of bounds"):
            ops.shifted(np.ones(64, "float32"), 1, np.zeros(64, "float32"))

    site.run(shift, python=sys.executable)


def test_any_build_warns_of_a_certain_fault(tmp_path):
    Project.make(tmp_path, {"kernels/ops.py": SOURCE}, targets=["cpu", "opencl"])
    warning = f"""warning: {place("last")}: the kernel "last" reads 'x' out of bounds: the index is 8"""
    for _ in ("compiled", "cached"):
        said = cli("build", tmp_path, "-Ctargets=cpu").stderr
        assert warning in said and said.count("warning") == 2
        assert """the kernel "next_doubled" reads 'doubled' out of bounds: the index is n, and""" in said
