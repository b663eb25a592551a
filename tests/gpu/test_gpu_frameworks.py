"""PyTorch's and CuPy's tensors go straight in, on their streams and under their graph captures."""

import gc
import importlib

import numpy as np
import pytest

pytestmark = pytest.mark.gpu

DELAY = 200_000_000  # in GPU cycles: long enough that a launch on another stream would overtake it


def test_torch_current_stream(ops, torch):
    a, out = torch.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    ops.add(a, a, out)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        a.fill_(2)
        ops.add(a, a, out)
        assert out.tolist() == [4] * 1000


def test_numpy_waits_for_a_framework_stream(ops, torch):
    a, out = torch.ones(1000, device="cuda"), ops.runtime.to_device(np.zeros(1000, "float32"), "cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        ops.add(a, a, out)
    assert out.numpy().tolist() == [2] * 1000


def test_a_tensor_outlives_its_pending_launch(ops, torch):
    a, out = ops.runtime.to_device(np.ones(1000, "float32"), "cuda"), torch.zeros(1000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(DELAY)
        ops.add(a, a, out)
    del a
    successor = ops.runtime.to_device(np.full(1000, 5, "float32"), "cuda")
    torch.cuda.synchronize()
    assert (out.tolist(), successor.numpy()[0]) == ([2] * 1000, 5)


def test_frameworks_take_our_tensors(ops, torch, cupy):
    x = ops.runtime.to_device(np.arange(6, dtype="float32"), "cuda")
    assert torch.from_dlpack(x).tolist() == cupy.from_dlpack(x).tolist() == list(range(6))


def test_workspaces_on_many_streams(ops, torch):
    inputs = [torch.randn(4096, 256, device="cuda") for _ in range(8)]
    outputs = [[torch.empty_like(x) for _ in range(20)] for x in inputs]
    streams = [torch.cuda.Stream() for _ in inputs]
    torch.cuda.synchronize()
    for turn in range(20):
        for stream, x, results in zip(streams, inputs, outputs, strict=True):
            with torch.cuda.stream(stream):
                ops.mirror_sum(x, results[turn])
    torch.cuda.synchronize()
    for x, results in zip(inputs, outputs, strict=True):
        assert all(torch.equal(result, x + x.flip(0)) for result in results)


def test_torch_graph_with_a_workspace(ops, torch):
    x, out = torch.zeros(64, 256, device="cuda"), torch.zeros(64, 256, device="cuda")
    dropped = ops.runtime.empty((1024,), "float32", "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ops.mirror_sum(x, out)
        del dropped  # the collector may free a tensor at any time
        gc.collect()
    for _ in range(3):
        x.normal_()
        ops.mirror_sum(torch.ones_like(x), torch.empty_like(x))
        graph.replay()
        assert torch.equal(out, x + x.flip(0))


def test_first_call_under_capture(run_python):
    done = run_python("""
import torch
from gpukernels import ops
x, out = torch.ones(64, 256, device="cuda"), torch.zeros(64, 256, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    ops.mirror_sum(x, out)
print(int(out.sum()))
graph.replay()
print(int(out.sum()))
""")
    assert done.stdout.split() == ["0", "32768"], done.stderr


def test_hopper_launches_in_a_graph(hopper, torch):
    counts = torch.zeros(256, dtype=torch.int32, device="cuda")
    a, tile = torch.randn(64, 64, device="cuda"), torch.zeros(32, 16, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hopper.increment_early(counts)
        hopper.increment_early(counts)
        hopper.transpose_tile(a, tile)
    graph.replay()
    graph.replay()
    assert counts.tolist() == [4] * 256
    assert torch.equal(tile, a[16:32, 32:].T)


def test_cupy_current_stream(ops, cupy):
    code = 'extern "C" __global__ void wait(long long n) { n += clock64(); while (clock64() < n); }'
    wait = cupy.RawKernel(code, "wait")
    a, out = cupy.zeros(1000, "float32"), cupy.zeros(1000, "float32")
    ops.add(a, a, out)
    wait((1,), (1,), (np.int64(1),))
    a.fill(1)
    cupy.cuda.Device().synchronize()
    wait((1,), (1,), (np.int64(DELAY),))  # a launch that lands on the default stream comes too late
    with cupy.cuda.Stream(non_blocking=True):
        ops.add(a, a, out)
        assert out.tolist() == [2] * 1000


def test_cupy_graph_with_a_workspace(ops, cupy):
    x, out = cupy.arange(64 * 256, dtype="float32").reshape(64, 256), cupy.zeros((64, 256), "float32")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ops.mirror_sum(x, out)
        graph = stream.end_capture()
        assert not out.any()
        graph.launch(stream)
        assert (out == x + x[::-1]).all()


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_offset_tensors_work_or_are_refused(ops, framework):
    xp = importlib.import_module(framework)

    def array(values):
        return xp.asarray(values, device="cuda") if framework == "torch" else xp.asarray(values)

    x, out = array(np.arange(1028, dtype="float32")), array(np.zeros(1028, "float32"))
    ops.add(x[1:-2], x[3:], out[3:])
    assert out[3:].tolist() == [2 * i + 4 for i in range(1025)]

    wide = array(np.zeros(9))
    ops.widen(array(np.arange(10, dtype="int8"))[1:], wide)
    assert wide.tolist() == list(range(1, 10))

    with pytest.raises(ValueError, match="16"):
        ops.double_by_fours(x[1:1025], out[4:])
    with pytest.raises(ValueError, match="align"):
        ops.bytes_as_floats(array(np.zeros(1025, "uint8"))[1:], out[:256])
    ops.double_by_fours(x[4:], out[4:])
    assert out[4:].tolist() == [2 * i for i in range(4, 1028)]


def test_offset_tensor_map_is_refused(hopper, torch):
    flat, tile = torch.randn(64 * 64 + 4, device="cuda"), torch.zeros(32, 16, device="cuda")
    with pytest.raises(ValueError, match="16"):
        hopper.transpose_tile(flat[1:-3].view(64, 64), tile)
    hopper.transpose_tile(flat[4:].view(64, 64), tile)
    assert torch.equal(tile, flat[4:].view(64, 64)[16:32, 32:].T)
