"""Empty tensors, threads, leaks, exit, and a full device."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from devices.harness import call


def test_empty_tensors(ops, device):
    nothing = np.zeros(0, "float32")
    assert call(ops, "add", device, [nothing, nothing], [nothing])[0].shape == (0,)


@pytest.mark.parametrize("kernel", ["column_sums", "weighted_sums"])
def test_a_sum_of_no_rows_is_zero(ops, device, kernel):
    (sums,) = call(ops, kernel, device, [np.zeros((0, 8), "float32")], [np.ones(8, "float32")])
    np.testing.assert_array_equal(sums, 0)


def test_threads(ops, device):
    def work(seed):
        random = np.random.default_rng(seed)
        for rows in random.integers(1, 300, 25):
            x = random.integers(-3, 4, (rows, 8)).astype("float32")
            sums = ops.runtime.empty((8,), "float32", device)
            ops.weighted_sums(ops.runtime.to_device(x, device), sums)
            for _ in range(3):
                ops.add(sums, sums, sums := ops.runtime.empty((8,), "float32", device))
            np.testing.assert_array_equal(sums.numpy(), 8 * (x.sum(1, keepdims=True) * x).sum(0))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(work, range(6)))
    finally:
        sys.setswitchinterval(interval)


def test_calls_and_allocations_leak_nothing(site, device):
    def program(device):
        import ctypes
        import gc

        from devicekernels import ops

        class Heap(ctypes.Structure):
            _fields_ = [("counts", ctypes.c_size_t * 10)]

        mallinfo = ctypes.CDLL(None).mallinfo2
        mallinfo.restype = Heap
        one = ops.runtime.to_device(np.ones(8, "float32"), device)
        total = ops.runtime.to_device(np.zeros(8, "float32"), device)

        def bytes_in_use_after(calls, allocations):
            for _ in range(calls):
                ops.add(total, one, total)
            for i in range(allocations):
                rows = ops.runtime.to_device(np.ones((1 + i % 500, 8), "float32"), device)
                if i % 10 == 0:
                    ops.weighted_sums(rows, ops.runtime.empty((8,), "float32", device))
            for _ in range(8):  # a driver frees a command when its place is taken again
                total.numpy()
            gc.collect()
            counts = mallinfo().counts
            return counts[4] + counts[7]  # mapped, and in the arenas

        # Pools and Python's own tables grow once in a while. A leak grows in every round.
        growth = np.diff([bytes_in_use_after(25_000, 2_500) for _ in range(4)])
        assert (total.numpy() == 100_000).all()
        assert growth.min() < 20_000, growth  # malloc's smallest chunk for each allocation is 80,000

    site.run(program, device)


def test_exit_with_live_tensors_and_pending_work(site, device):
    def program(device):
        import builtins

        from devicekernels import ops

        builtins.kept = x = ops.runtime.to_device(np.ones(1 << 18, "float32"), device)
        for _ in range(20):
            ops.add(x, x, x)
        ops.column_sums(
            ops.runtime.empty((99, 8), "float32", device), ops.runtime.empty((8,), "float32", device)
        )

    assert site.run(program, device).stderr == ""


def test_running_out_of_memory_raises(ops, device):
    with pytest.raises(MemoryError, match=str(1 << 46)):
        ops.runtime.empty((1 << 46,), "uint8", device)
    x = np.arange(5, dtype="float32")
    np.testing.assert_array_equal(call(ops, "add", device, [x, x], [x])[0], 2 * x)
