"""With default settings, an access out of bounds raises, and a call that has none gives its result."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import Project, make_venv, raises

SOURCE = (Path(__file__).parent / "kernels" / "faulty.py").read_text()
GPUS = ["opencl", "vulkan"]


def place(comment):
    return f"kernels/ops.py:{SOURCE[: SOURCE.index(f'# {comment}')].count(chr(10)) + 1}"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project.make(tmp_path_factory.mktemp("bounds"), {"kernels/ops.py": SOURCE}, targets=["cpu", *GPUS])


@pytest.fixture(scope="module")
def site(project, install):
    site = install(project.wheel())
    assert "segfault" not in project.last.stderr  # as topi's `take` would say
    site.python = make_venv(project.root / "venv", "numpy", "ml_dtypes")
    return site


def unscheduled(device):
    from demo import ops
    from ml_dtypes import bfloat16

    def call(kernel, *given):
        there = (x if isinstance(x, int) else ops.runtime.to_device(np.asarray(x), device) for x in given)
        return kernel(*there).numpy().tolist()

    table, x = np.arange(12).reshape(4, 3).astype(bfloat16), np.arange(3, dtype="float32")
    for wrong in (4, -1, 1 << 40):
        with raises(IndexError, "gather()", "reads 'table'", "axis 0", f"index is {wrong},", "size is 4"):
            call(ops.gather, [0, wrong], table)
    with raises(IndexError, "index is 0, and the size is 0"):
        call(ops.gather, [0], table[:0])
    assert call(ops.gather, [3, 0], table) == table[[3, 0]].tolist()

    rows = np.random.default_rng(0).random((3, 700), "float32")
    with raises(IndexError, "picked_sums()", "'rows'", "index is 3"):
        call(ops.picked_sums, [0, 3, 1], rows)
    assert np.allclose(call(ops.picked_sums, [2, 2, 1], rows), rows.sum(1)[[2, 2, 1]])
    assert np.allclose(np.sum(call(ops.softmax, rows), 1), 1)

    long = np.arange(50, dtype="float32")
    cases = [  # a call that only just fits, its result, and one that does not, with its index
        (ops.windows, ([10], long), [long[10:].tolist()], ([11], long), 50),
        (ops.windows, ([0], long), [long[:40].tolist()], ([-1], long), -1),
        (ops.taken, ([2], x), [2], ([3], x), 3),
        (ops.looked_up, ([4, 0],), [16, 0], ([5],), 5),
        (ops.masked, ([2, -5], x), [2, 0], ([3, -5], x), 3),
        (ops.masked, ([-1], x[:0]), [0], ([0], x[:0]), 0),
        (ops.sparse, (np.float32([1, 1, 0]), x[:2]), [0, 1, 0], (np.float32([0, 0, 1]), x[:2]), 2),
        (ops.clamped, ([-9, 9], x), [0, 2], ([1], x[:0]), 0),
        (ops.twice, ([1, 0], x), [0, 1], ([1, 2], x), 2),
        (ops.added, (x, long), [0, 2, 4], (long, x), 3),
        (ops.added, (x[:0], x[:0]), [], (x, x[:0]), 0),
        (ops.every_third, (long[:6], long[:4]), [0, 0, 0, 3, 0, 0], (long[:7], long[:4]), 6),
        (ops.strided, (x, long[:7], 3), [0, 3, 6], (x, long, -1), -1),
        (ops.strided, (x[:1], x, 1 << 62), [0], (long[:5], x, 1 << 62), 1 << 62),
        (ops.wrapped, (long[:4], x), [0, 1, 2, 0], (x, x[:0]), 0),
        (ops.stretched, (long[:6], x), [0, 0, 1, 1, 2, 2], (long[:7], x), 3),
        (ops.quadrupled, (np.int32([1, 1 << 30]), long), [4, 0], (np.int32([13]), long), 52),
    ]
    for kernel, good, result, bad, index in cases:
        with raises(IndexError, f"{kernel.__name__}()", f"the index is {index},"):
            call(kernel, *bad)
        assert call(kernel, *good) == result, kernel.__name__
    assert call(ops.hashed, x[:2]) == [0, 1]
    with raises(IndexError, "overflows", "reaches 2148006444"):
        call(ops.hashed, np.zeros(3000, "float32"))


@pytest.mark.parametrize("device", ["cpu", *GPUS])
def test_an_unscheduled_kernel(site, device):
    site.run(unscheduled, device)


def on_cpu(line):
    import ctypes
    import mmap

    from demo import ops

    x, memory = np.ones(64, "float32"), np.zeros(128, "float32")
    with raises(IndexError, "shifted()", "writes 'out'", line, "index is 64, and the size is 64"):
        ops.shifted(x, 1, memory[:64])
    assert not memory.any()
    assert ops.shifted(x, 0).all()
    with raises(IndexError, "mark()", "writes 'cells'", "index is 4"):
        ops.mark(4)
    assert ops.mark(3).numpy().tolist() == [0, 0, 0, 1]

    counts, eight = np.zeros(16, "int32"), np.arange(8, dtype="float32")
    for wrong in (9, -1):
        with raises(IndexError, "'bins'", f"index is {wrong},"):
            ops.histogram(np.int8([wrong]), counts[4:12])
    assert not counts.any()
    assert ops.histogram(np.int8([7, 7, 0])).tolist() == [1, 0, 0, 0, 0, 0, 0, 2]

    ids = np.arange(64, dtype="int32") % 8
    assert (ops.vectors(ids, eight) == ids).all()
    ids[62] = 8
    with raises(IndexError, "index is 8"):
        ops.vectors(ids, eight)

    assert ops.row_sums(np.int32([0, 3, 8]), eight).tolist() == [3, 25]
    assert ops.row_sums(np.int32([99, 99, -5]), eight).tolist() == [0, 0]
    for starts, index in (([0, 9], 8), ([-1, 2], -1)):
        with raises(IndexError, f"index is {index},"):
            ops.row_sums(np.int32(starts), eight)
    for kernel in (ops.ramp, ops.region):
        assert kernel(eight, np.int32([4])).tolist() == [4, 5, 6, 7]
        with raises(IndexError, "index is 8,"):
            kernel(eight, np.int32([5]))
    assert ops.skipping(np.int32([1] * 7 + [0])) == 4
    with raises(IndexError, "index is 8,"):
        ops.skipping(np.ones(8, "int32"))

    assert ops.diagonal(5, np.int32([4])) == 4
    with raises(IndexError, "size is -1"):
        ops.diagonal(-1, np.int32([4]))
    with raises(MemoryError, "'square' is too large"):
        ops.diagonal(2**16, np.int32([4]))
    assert ops.last_of_view(np.int8([1, 2, 3])[::-1]) == 1
    with raises(ValueError, "32-bit"):
        ops.last_of_view(np.zeros((3, 2**30), "int8")[:, 0])

    # `i < n and x[i] > 0` must not read x[n], which here is on a page that cannot be read.
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "float32")
    assert (
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE), mmap.PAGESIZE, 0) == 0
    )
    last = pages[: mmap.PAGESIZE // 4][-3:]
    last[:] = 1
    assert ops.leading(last, 3).tolist() == [3, 2]
    assert ops.leading(np.float32([1, 1, -1]), 99).tolist() == [2, 1]
    with raises(IndexError, "index is 3,"):
        ops.leading(last, 4)


def test_the_cpu_raises_before_the_access(site):
    site.run(on_cpu, place("shifted"))


def test_a_loop_whose_iterations_meet_runs_in_order(site, project):
    def check():
        from demo import ops

        ones = np.ones(4_000_000, "float32")
        assert all(ops.total(ones) == 4_000_000 for _ in range(10))
        ops.running(x := np.ones(8, "int32"))
        assert x.tolist() == list(range(1, 9))

    site.run(check, env={"TVM_NUM_THREADS": 2})
    said = project.last.stderr
    assert "total: its parallel loop over 'i' runs in order, since two iterations may meet in 's'" in said
    assert said.count("runs in order") == 2


def on_gpu(device, line):
    import threading
    import time

    from demo import ops

    def there(values, dtype="int32"):
        return ops.runtime.to_device(np.array(values, dtype), device)

    # What depends only on sizes is known before the launch.
    with raises(IndexError, "reverse()", "reads 'x'", line, "index is 15, and the size is 15"):
        ops.reverse(there(range(15), "float32"))
    assert ops.reverse(there(range(8), "float32")).numpy().tolist() == list(range(8))[::-1]

    eight = there(range(8))
    found = ops.find(eight, 99)  # which does not wait
    with raises(IndexError, "find()", "index is 8", f"an earlier call on {device}:0"):
        found.numpy()
    assert ops.find(eight, 5).numpy() == 5

    ops.find(eight, 99)
    with raises(IndexError, "reverse(): find()", "index is 8"):
        for _ in range(500):
            ops.reverse(there([], "float32"))
            time.sleep(0.01)

    found, errors = ops.find(eight, 99), []

    def wait():
        with raises(IndexError, "find()"):
            eight.numpy()
        errors.append(1)

    (thread := threading.Thread(target=wait)).start()
    thread.join()
    with raises(IndexError, "another thread"):
        found.numpy()
    assert errors and eight.numpy()[7] == 7

    assert sorted(ops.compact(there([0, 1, 0, 2, 3, 0, 0, 4]), there([0])).numpy()) == [1, 2, 3, 4]
    with raises(IndexError, "writes 'out'"):
        ops.compact(eight, there([0])).numpy()
    assert ops.counted(there([0, 1, 2, 3] * 2)).numpy().tolist() == [2] * 4
    with raises(IndexError, "writes 'bins'"):
        ops.counted(eight).numpy()


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_reports_by_the_next_wait_or_call(site, device):
    site.run(on_gpu, device, place("reverse"))


def test_another_packages_wait_reports_it(site, tmp_path):
    def check():
        from demo import ops
        from second import ops as second

        x, out = (second.runtime.to_device(np.arange(n, dtype="int32"), "opencl") for n in (8, 1))
        ops.find(x, 99, out)
        with raises(IndexError, "find()"):
            out.numpy()

    project = Project.make(
        tmp_path, {"kernels/ops.py": SOURCE}, "second", targets=["cpu", "opencl", "vulkan"]
    )
    site.install(project.wheel({"only": "added"})).run(check)


def test_checked_false_leaves_the_checks_out(project, install):
    def check():
        from demo import ops

        memory = np.zeros(16, "int32")
        ops.histogram(np.int8([9]), memory[:8])
        assert memory[9] == 1

    settings = {"checked": "false", "only": "histogram,total", "targets": "cpu"}
    install((unchecked := Project(project.root)).wheel(settings)).run(check)
    assert "runs in order" not in unchecked.last.stderr


def test_under_tvms_runtime(tmp_path, install):
    def check():
        from demo import ops

        x, out = np.ones(8, "float32"), np.zeros(64, "float32")
        with raises(IndexError, "reads 'x' out of bounds", "index is 8"):
            ops.vectors(np.full(64, 8, "int32"), x, out)

    project = Project.make(tmp_path, {"kernels/ops.py": SOURCE}, runtime="tvm", targets=["cpu", "opencl"])
    site = install(project.wheel({"only": "vectors", "targets": "cpu"}))
    for threads in (1, 2):
        site.run(check, python=sys.executable, env={"TVM_NUM_THREADS": threads})
