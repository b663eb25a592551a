"""The runtime's calls to the driver, as the emulated one sees them."""

import ctypes
import functools
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from cuda import rig
from cuda.rig import Foreign, address, raises, with_gpus


@with_gpus(80)
def test_nothing_is_opened_or_loaded_before_its_first_use(gpu):
    assert gpu.calls() == []
    x = gpu.empty(1000)
    assert gpu.calls("cuModule") == []
    gpu.ops.add(x, x, x)
    assert [call["call"] for call in gpu.calls("cuModule")] == ["cuModuleLoadData", "cuModuleGetFunction"]
    gpu.ops.add(x, x, x)
    assert [call["call"] for call in gpu.calls()] == [
        "cuCtxPushCurrent_v2",
        "cuLaunchKernelEx",
        "cuCtxPopCurrent_v2",
    ]


@with_gpus(80)
def test_grids_and_arguments(gpu):
    a, b, c = (gpu.empty(1000) for _ in range(3))
    with gpu.parameters("P", "P", "P", "i") as seen:
        launch = gpu.launch(gpu.ops.add, a, b, c)
    assert seen == [[address(a), address(b), address(c), 1000]]
    shape = {"grid": [4, 1, 1], "block": [256, 1, 1], "shared": 0}
    assert launch == {"call": "cuLaunchKernelEx", "context": 0, "kernel": "add_kernel", "stream": 0, **shape}

    out = gpu.empty(4, dtype="float64")
    with gpu.parameters("P", "i", "q", "f", "d") as seen:
        gpu.ops.scalars(out, -7, 1 << 40, 0.5, 0.1)
    assert seen == [[address(out), -7, 1 << 40, 0.5, 0.1]]

    launch = gpu.launch(gpu.ops.positions, gpu.empty(2, 3, 4, 5, 6, 7, dtype="int32"))
    assert (launch["grid"], launch["block"]) == ([3, 4, 2], [7, 5, 6])


@with_gpus(80, 90)
def test_the_tensor_picks_the_context_and_the_stream(gpu):
    first, second = gpu.empty(8), gpu.empty(8, device=1)
    assert [call["device"] for call in gpu.calls("cuDevicePrimary")] == [0, 1]

    context = ctypes.c_void_p()
    gpu.library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    gpu.library.cuCtxPushCurrent_v2(context)
    with gpu.stream(device=0) as one, gpu.stream(device=1) as other:
        launches = [gpu.launch(gpu.ops.add, x, x, x) for x in (second, first, second)]
    assert [(launch["context"], launch["stream"]) for launch in launches] == [
        (1, other),
        (0, one),
        (1, other),
    ]
    gpu.ops.add(first, first, first)
    assert [call["call"] for call in gpu.calls()] == ["cuLaunchKernelEx"]
    gpu.library.cuCtxPopCurrent_v2(ctypes.byref(context))

    with raises(ValueError, "(?i)device|cuda:1"):
        gpu.ops.add(first, second, first)
    assert gpu.calls("cuLaunch") == []


@with_gpus(75, 80, 89, 90, 103, 110, 121, 130)
def test_each_gpu_gets_the_best_code(gpu):
    images = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "compute_100", "sm_120", "compute_120"]
    for device, image in enumerate(images):
        x = gpu.empty(8, device=device)
        gpu.ops.add(x, x, x)
        gpu.ops.count_to_arch(gpu.empty(128, dtype="int32", device=device))
        calls = gpu.calls()
        assert [call["image"] for call in calls if "image" in call] == [image, image]
        assert [call["block"][0] for call in calls if "block" in call] == [256, int(image.split("_")[1])]


@with_gpus(70, 120)
def test_a_gpu_without_code(gpu):
    x = gpu.empty(8)
    with raises(
        RuntimeError, r"built for sm_75, .*sm_120, but cuda:0 is Emulated GPU 0 \(sm_70, .* 13.0\).*archs"
    ):
        gpu.ops.add(x, x, x)

    hopper = gpu.module("hopper")
    assert gpu.launch(hopper.cluster_ranks, gpu.empty(8, dtype="int32", device=1))["context"] == 1
    with raises(
        RuntimeError, r"built as sm_90a from CUDA 12.8; cuda:1 is Emulated GPU 1 \(sm_120.*NO_BINARY"
    ):
        hopper.fence_warpgroup(gpu.empty(128, dtype="int32", device=1))


@with_gpus(80)
def test_no_device_or_an_old_driver_and_then_a_good_one(gpu):
    gpu.write("version", 11040)
    with raises(RuntimeError, r"CUDA 12.0 or later \(release 525\), but this one is for CUDA 11.4"):
        gpu.empty(8)
    x = Foreign(np.zeros(8, "float32"), 0, [8])
    with raises(RuntimeError, r"add\(\): .* for CUDA 11.4.*built for sm_75, sm_80, .*sm_120"):
        gpu.ops.add(x, x, x)
    gpu.write("version", 12020)
    gpu.write("device_count", 0)
    with raises(RuntimeError, "CUDA_ERROR_NO_DEVICE"):
        gpu.empty(8)
    gpu.write("device_count", 1)
    with raises((ValueError, RuntimeError), "cuda:1"):
        gpu.empty(8, device=1)

    x, turing = gpu.empty(8), gpu.module("turing")
    message = r"built as sm_75 from CUDA 12.8, sm_75 PTX from CUDA 12.8; .*sm_80, driver for CUDA 12.2.*222"
    with gpu.failing("cuModuleLoadData", rig.UNSUPPORTED_PTX), raises(RuntimeError, message):
        turing.add(x, x, x)
    assert gpu.launch(turing.add, x, x, x)["kernel"] == "add_kernel"


@with_gpus(80)
def test_each_failure_raises_and_leaves_nothing_behind(gpu):
    host = np.arange(512, dtype="float32").reshape(2, 256)

    def use_everything():
        x = gpu.ops.runtime.to_device(host, "cuda")
        y = gpu.empty(2, 256)
        gpu.ops.reverse(x, y)
        gpu.ops.mirror_sum(x, y)
        return x.numpy()

    functions = """cuInit cuDeviceGetCount cuDeviceGet cuDeviceGetName cuDeviceGetAttribute
        cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuMemAlloc_v2 cuMemcpyHtoDAsync_v2 cuStreamSynchronize
        cuModuleLoadData cuModuleGetFunction cuFuncGetAttribute cuFuncSetAttribute cuLaunchKernelEx
        cuMemPoolCreate cuMemPoolSetAttribute cuMemAllocFromPoolAsync cuCtxSynchronize cuMemcpyDtoH_v2"""
    for function in functions.split():
        with gpu.failing(function, rig.ILLEGAL_ADDRESS), raises(RuntimeError, "700"):
            use_everything()
        assert gpu.read("live_allocations") == 0, function
    np.testing.assert_array_equal(use_everything(), host)

    x = gpu.empty(2, 256)
    message = r"mirror_sum_kernel.* grid \(2, 1, 1\) and block \(256, 1, 1\) on cuda:0"
    with gpu.failing("cuLaunchKernelEx", rig.ILLEGAL_ADDRESS), raises(RuntimeError, message):
        gpu.ops.mirror_sum(x, x)
    assert gpu.read("live_allocations") == 1


@with_gpus(80)
def test_running_out_of_memory(gpu):
    gpu.write("free_bytes", 3000, ctypes.c_size_t)
    with raises(MemoryError, "4096 bytes on cuda:0"):
        gpu.empty(1024)
    x = gpu.empty(2, 256)
    with raises(MemoryError, "workspace of 2048 bytes"):
        gpu.ops.mirror_sum(x, x)
    assert gpu.calls("cuLaunch") == []


@with_gpus(75, 80)
def test_dynamic_shared_memory(gpu):
    for kibibytes in (1, 98, 49):
        x = gpu.empty(kibibytes, 256, device=1)
        assert gpu.launch(gpu.ops.reverse, x, x)["shared"] == kibibytes * 1024
    x = gpu.empty(65, 256)
    with raises(RuntimeError, r"needs 66560 bytes of dynamic shared memory, .*sm_75.* allows 65536"):
        gpu.ops.reverse(x, x)


@with_gpus(80)
def test_a_failed_call_gives_the_l2_cache_back(gpu):
    """Host code returns at its first error, and so never says to stop persisting."""
    persist = functools.partial(gpu.ops.runtime._request, "builtin", 2, "tvm_buildhook.cuda_persist")
    x, too_large = gpu.empty(256), gpu.empty(200, 256)
    gpu.write("persisting_bytes", 7)
    for failing, words in [
        ("cuModuleLoadData", "cannot load it"),
        ("cuModuleGetFunction", "cannot load reverse_kernel"),
        ("", "dynamic shared memory"),
    ]:
        persist((4, address(x)), 1024, 0.5)
        assert gpu.read("persisting_bytes") == 1024
        with gpu.failing(failing, rig.ILLEGAL_ADDRESS), raises(RuntimeError, words):
            gpu.ops.reverse(too_large, too_large)
        assert gpu.read("persisting_bytes") == 7, words
        assert "window" not in gpu.launch(gpu.ops.add, x, x, x)


@with_gpus(80, 90)
def test_cluster_cooperative_and_dependent_launches(gpu):
    hopper = gpu.module("hopper")

    def attributes(kernel, *shapes):
        launch = gpu.launch(kernel, *(gpu.empty(*shape, dtype="int32", device=1) for shape in shapes))
        return {
            key: launch[key] for key in ("cluster", "preferred", "cooperative", "dependent") if key in launch
        }

    assert attributes(hopper.cluster_ranks, [8]) == {"cluster": [4, 1, 1]}
    assert attributes(hopper.wide_cluster_ranks, [16]) == {"cluster": [16, 1, 1]}
    assert attributes(hopper.rotate_blocks, [16, 32], [16, 32]) == {"cooperative": 1}
    assert attributes(hopper.increment_early, [256]) == {"dependent": 1}


@with_gpus(120)
def test_preferred_clusters_and_required_blocks(gpu):
    blackwell, out = gpu.module("blackwell"), gpu.empty(8, dtype="int32")
    launch = gpu.launch(blackwell.preferred_cluster, out)
    assert (launch["grid"], launch["cluster"], launch["preferred"]) == ([8, 1, 1], [2, 1, 1], [4, 1, 1])
    launch = gpu.launch(blackwell.required_block, out)
    assert (launch["grid"], launch["block"], "cluster" in launch) == ([4, 1, 1], [1, 1, 1], False)


@with_gpus(120, 90)
def test_a_small_tensor_map_loses_bit_85_on_blackwell(gpu):
    class Parameter(Foreign):
        requires_grad = True

        def detach(self):
            return Foreign(self.base, 0, self.array.shape)

        def __dlpack__(self, **_):
            raise BufferError("Can't export tensors that require gradient")

    def bit(tensor, **view):
        return (
            int.from_bytes(gpu.ops.runtime.tensor_map(tensor, (2, 8), **view).tobytes(), "little") >> 85 & 1
        )

    large = gpu.empty(1024, 64)
    assert [bit(large), bit(large, shape=(4, 8), strides=(64, 1)), bit(gpu.empty(4, 64, device=1))] == [
        1,
        0,
        1,
    ]
    assert bit(Parameter(large, 0, (4, 64))) == 0


@with_gpus(120)
def test_a_tensor_map_as_an_argument(gpu):
    ops = gpu.module("blackwell")
    whole, out = gpu.empty(10, 64, dtype="float16"), gpu.empty(32, dtype="int32")
    a = Foreign(whole, 128, (9, 64), "float16")
    a_map, start = ops.runtime.tensor_map(a, (8, 32), swizzle=64, l2_promotion=128), address(whole) + 128
    sizes = {"shape": [64, 9], "strides": [128], "box": [32, 8], "steps": [1, 1]}
    assert gpu.calls("cuTensorMap") == [
        {"call": "cuTensorMapEncodeTiled", "context": 0, "type": 6, "modes": [0, 2, 2, 0], **sizes}
    ]
    with gpu.parameters("P112xP", "P") as seen:
        ops.given_map(a_map, out)
    assert seen == [[start, start, address(out)]]
    assert a_map.tobytes()[-8:] == start.to_bytes(8, "little")

    ops.runtime.tensor_map(whole, (1, 2, 16), shape=(2, 5, 32), strides=(32, 64, 1), dtype="uint8")
    (call,) = gpu.calls("cuTensorMap")
    assert (call["type"], call["shape"], call["strides"]) == (0, [32, 5, 2], [64, 32])
    for changes, words in [
        ({"box": (8,)}, "as many in all"),
        ({"shape": (11, 64)}, "reaches beyond the tensor"),
        ({"strides": (1, 10)}, "last axis must be contiguous"),
        ({"swizzle": 3}, "swizzle must be one of"),
        ({"dtype": "uint8"}, "give the shape"),
        ({"tensor": ops.runtime.empty((8, 32))}, "on a CUDA device"),
    ]:
        with raises(ValueError, words):
            ops.runtime.tensor_map(**{"tensor": whole, "box": (8, 32), **changes})
    with raises(RuntimeError, "box sides up to 256"):
        ops.runtime.tensor_map(whole, (300, 32))


@with_gpus(80, 90)
def test_tensor_maps(gpu):
    hopper = gpu.module("hopper")
    a, b = gpu.empty(64, 64, device=1), gpu.empty(32, 16, device=1)
    with gpu.parameters("P112xP", "P") as seen:
        hopper.transpose_tile(a, b)
    assert seen == [[address(a), address(a), address(b)]]
    (call,) = gpu.calls("cuTensorMap")
    sizes = {"shape": [64, 64], "strides": [256], "box": [32, 16], "steps": [1, 1]}
    assert call == {"call": "cuTensorMapEncodeTiled", "context": 1, "type": 7, "modes": [0, 0, 2, 0], **sizes}

    with gpu.failing("cuTensorMapEncodeTiled", 1), raises(RuntimeError, "tensor map of rank 2"):
        hopper.transpose_tile(a, b)
    assert gpu.calls("cuLaunch") == []


@with_gpus(120)
def test_a_tensor_map_with_a_dynamic_shape(gpu):
    blackwell = gpu.module("blackwell")
    blackwell.map_rows(gpu.empty(0, 64))
    assert gpu.calls("cuTensorMap") == []
    blackwell.map_rows(gpu.empty(3, 64))
    (call,) = gpu.calls("cuTensorMap")
    assert (call["type"], call["shape"], gpu.read("launches")) == (11, [64, 3], 1)


@with_gpus(80)
def test_workspaces_are_ordered_on_the_callers_stream(gpu):
    x, y = gpu.empty(2, 256), gpu.empty(2, 256)
    gpu.calls()
    with gpu.stream() as stream:
        gpu.ops.mirror_sum(x, y)
    calls = [call for call in gpu.calls() if "stream" in call]
    names = ["cuMemAllocFromPoolAsync", "cuLaunchKernelEx", "cuLaunchKernelEx", "cuMemFreeAsync"]
    assert [(call["call"], call["stream"]) for call in calls] == [(name, stream) for name in names]
    assert (calls[0]["bytes"], calls[0]["address"]) == (2048, calls[-1]["address"])


@with_gpus(80)
def test_a_result_is_freed_without_waiting_until_another_stream_is_used(gpu):
    x = gpu.empty(1000)
    gpu.calls()
    with gpu.parameters("P", "P", "P") as seen:
        y = gpu.ops.add(x, x)
    (made,) = gpu.calls("cuMemAlloc")
    assert (made["call"], made["bytes"], made["address"]) == ("cuMemAllocFromPoolAsync", 4000, seen[0][2])
    assert (y.shape, y.device) == ((1000,), "cuda:0")
    del y
    assert (gpu.read("live_allocations"), gpu.read("device_waits")) == (1, 0)

    with gpu.stream():
        y = gpu.ops.add(x, x)
    del y
    assert (gpu.read("live_allocations"), gpu.read("device_waits")) == (1, 1)


@with_gpus(80)
def test_an_input_that_overlaps_an_output_is_copied_on_the_callers_stream(gpu):
    x = gpu.empty(2, 256)
    gpu.calls()
    with gpu.stream() as stream, gpu.parameters("P", "P", "P") as seen:
        gpu.ops.mirror_sum(x, x)
    calls = [call for call in gpu.calls() if "stream" in call]
    assert {call["stream"] for call in calls} == {stream}
    work = [call["call"] for call in calls if "address" not in call]
    assert work == ["cuMemcpyDtoDAsync_v2", "cuLaunchKernelEx", "cuLaunchKernelEx"]
    assert calls[0]["address"] in seen[1] and seen[1].count(address(x)) == 1  # the copy, and the output
    assert gpu.read("live_allocations") == 1


@with_gpus(80)
def test_a_capture_survives_first_use_and_a_collected_tensor(gpu):
    x, dropped = gpu.empty(2, 256), gpu.empty(8)
    with gpu.capturing():
        gpu.ops.mirror_sum(x, x)
        del dropped
        with raises(RuntimeError, "cannot copy.*900"):
            x.numpy()
        with raises(RuntimeError, "cannot copy.*900"):
            gpu.ops.runtime.to_device(np.ones(8), "cuda")
    assert (gpu.read("launches"), gpu.read("live_allocations")) == (2, 1)


@with_gpus(80)
def test_a_device_without_memory_pools(gpu):
    gpu.write("has_pools", 0)
    x, y = gpu.empty(2, 256), gpu.empty(2, 256)
    gpu.calls()
    gpu.ops.mirror_sum(x, y)
    assert [call["call"] for call in gpu.calls("cuMem")] == ["cuMemAlloc_v2", "cuMemFree_v2"]
    with gpu.capturing(), raises(RuntimeError, "workspace.*900"):
        gpu.ops.mirror_sum(x, x)


@with_gpus(90)
def test_misaligned_tensors_work_or_never_reach_the_driver(gpu):
    base, out = gpu.empty(8192), gpu.empty(1024)
    with gpu.parameters("P") as seen:
        gpu.ops.add(Foreign(base, 4, [1024]), out, out)
        gpu.ops.widen(Foreign(base, 1, [8], "int8"), gpu.empty(8, dtype="float64"))
        gpu.ops.double_by_fours(Foreign(base, 16, [1024]), out)
    assert seen == [[address(base) + offset] for offset in (4, 1, 16)]

    gpu.calls()
    with raises(ValueError, "align"):
        gpu.ops.add(Foreign(base, 2, [1024]), out, out)
    with raises(ValueError, "align"):
        gpu.ops.bytes_as_floats(Foreign(base, 1, [1024], "uint8"), gpu.empty(256))
    with raises(ValueError, "16"):
        gpu.ops.double_by_fours(Foreign(base, 8, [1024]), out)
    with raises(ValueError, "16"):
        gpu.module("hopper").transpose_tile(Foreign(base, 4, [64, 64]), gpu.empty(32, 16))
    assert gpu.calls("cuLaunch") == []


@with_gpus(80)
def test_empty_tensors_launch_nothing(gpu):
    x, rows = gpu.ops.runtime.to_device(np.empty(0, "float32"), "cuda"), gpu.empty(0, 256)
    gpu.ops.add(x, x, x)
    gpu.ops.mirror_sum(rows, rows)
    assert x.numpy().shape == (0,)
    assert gpu.read("launches") == 0


@with_gpus(80, 90)
def test_threads_share_modules_and_keep_their_streams(gpu):
    start, streams = threading.Barrier(8), [gpu.new_stream(index % 2) for index in range(8)]

    def work(index):
        start.wait()
        x = gpu.empty(index + 1, 256, device=index % 2)
        with gpu.stream(streams[index], device=index % 2):
            for _ in range(50):
                gpu.ops.mirror_sum(x, x)

    threads = [threading.Thread(target=work, args=(index,)) for index in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    calls = gpu.calls()
    launches = sorted((call["grid"][0], call["stream"], call["context"]) for call in calls if "grid" in call)
    assert launches == [(index + 1, streams[index], index % 2) for index in range(8) for _ in range(100)]
    for once_a_device in ("cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuMemPoolCreate"):
        assert sum(call["call"] == once_a_device for call in calls) == 2


@with_gpus(80)
def test_calls_and_allocations_leak_nothing(gpu):
    gpu.write("trace", -1)
    x = gpu.empty(1, 256)

    def resident_bytes_after(calls, allocations):
        for _ in range(calls):
            gpu.ops.mirror_sum(x, x)
        for _ in range(allocations):
            gpu.empty(256)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_bytes_after(1000, 1000)
    assert resident_bytes_after(100_000, 10_000) - before < 256 << 10
    assert (gpu.read("launches"), gpu.read("live_allocations")) == (202_000, 1)


@with_gpus(80)
def test_exit_with_live_tensors_after_the_driver_has_gone(gpu):
    rig.survivors = [gpu.empty(8) for _ in range(3)]
    gpu.write("failing_call", b"cuCtxPushCurrent_v2", ctypes.c_char * 64)
    gpu.write("failure", rig.DEINITIALIZED)
    rig.survivors.pop()
    assert gpu.read("live_allocations") == 3


@with_gpus(80)
def test_a_forked_child_leaves_the_driver_alone(gpu):
    x = gpu.empty(8)
    gpu.calls()
    if os.fork() == 0:
        with raises(RuntimeError, "fork"):
            gpu.ops.add(x, x, x)
        del x
        os._exit(len(gpu.calls()))
    assert os.wait()[1] == 0


@with_gpus(80)
def test_cupys_current_stream_is_followed(gpu):
    asked = []

    class Array(Foreign):
        data = SimpleNamespace(device_id=0)

        def __dlpack__(self, stream=None):
            asked.append(stream)
            return super().__dlpack__()

    current = SimpleNamespace(ptr=gpu.new_stream())
    cuda = SimpleNamespace(get_current_stream={0: current}.get)
    sys.modules["cupy"] = SimpleNamespace(ndarray=Array, cuda=cuda)
    ours = gpu.empty(8)
    theirs = Array(ours, 0, [8])
    assert gpu.launch(gpu.ops.add, ours, theirs, ours)["stream"] == current.ptr
    assert gpu.launch(gpu.ops.add, ours, ours, ours)["stream"] == 0
    current.ptr = 0
    with gpu.stream():  # as jax-tvm-ffi leaves one set
        assert gpu.launch(gpu.ops.add, ours, theirs, ours)["stream"] == 0
    assert set(asked) == {-1}


@with_gpus(80)
def test_a_call_from_xla_leaves_no_stream_set(gpu):
    import tvm_ffi

    library = tvm_ffi.load_module(gpu.ops.__file__.replace(".py", ".kernels.so"))
    for_xla, x = library.runtime("reordered", "add", 0, 1, 2), gpu.empty(8)
    with gpu.stream() as stream:  # which jax-tvm-ffi sets, and does not put back
        assert gpu.launch(for_xla, x, x, x)["stream"] == stream
        assert gpu.launch(gpu.ops.add, x, x, x)["stream"] == 0
