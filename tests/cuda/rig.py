"""Runs a test in a new process that has emulated GPUs, and shows it the calls to their driver."""

import contextlib
import ctypes
import importlib
import inspect
import json
import os
import re
import struct
from ctypes import byref, c_int, c_void_p
from pathlib import Path

import numpy as np
import tvm_ffi

DEINITIALIZED, UNSUPPORTED_PTX, ILLEGAL_ADDRESS = 4, 222, 700


def with_gpus(*capabilities, wheel="site", package="gpukernels", runs_kernels=False):
    """Turn `def test(gpu)` into a test, where `gpu` is a Driver with those devices.

    `wheel` names the fixture that installs the `package`. Unless the GPU `runs_kernels`, a launch is only
    checked, so it needs no PTX and may have any instruction.
    """

    def decorate(body):
        def test(request):
            from tvm_buildhook.emulator import installed

            site, file = request.getfixturevalue(wheel), inspect.getfile(body)
            program = f"import tvm_ffi, runpy; runpy.run_path({file!r})[{body.__name__!r}].in_child()"
            with installed([f"sm_{capability}" for capability in capabilities]) as variables:
                assert (
                    site.run(program, env={"PYTHONPATH": Path(__file__).parents[1], **variables}).stderr == ""
                )

        def in_child():
            driver = Driver(package)
            driver.write("runs_kernels", runs_kernels)
            body(driver)
            assert driver.read("refusals") == 0
            driver.library.cuCtxGetCurrent(byref(context := c_void_p()))
            driver.library.cuThreadExchangeStreamCaptureMode(byref(mode := c_int()))
            assert (context.value, mode.value) == (None, 0)

        test.in_child = in_child
        return test

    return decorate


@contextlib.contextmanager
def raises(kind, pattern):
    """As pytest's, which is slow to import."""
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error)), error
    else:
        raise AssertionError(f"{kind.__name__} was not raised")


def address(tensor):
    return tvm_ffi.from_dlpack(tensor).data_ptr()


class Driver:
    def __init__(self, package="gpukernels"):
        self._package, self._seen = package, 0
        self.library, self._trace = ctypes.CDLL("libcuda.so.1"), os.memfd_create("trace")
        self.write("trace", self._trace)
        self.ops = self.module("ops")

    def module(self, name):
        return importlib.import_module(f"{self._package}.{name}")

    def read(self, name):
        return c_int.in_dll(self.library, f"emulator_{name}").value

    def write(self, name, value, kind=c_int):
        kind.in_dll(self.library, f"emulator_{name}").value = value

    def call(self, name, *arguments, device=0):
        """Call the driver as another library would. `calls` does not show it."""
        trace, context = self.read("trace"), c_void_p()
        self.write("trace", -1)
        self.library.cuInit(0)
        self.library.cuDevicePrimaryCtxRetain(byref(context), device)
        self.library.cuCtxPushCurrent_v2(context)
        result = self.library[name](*arguments)
        self.library.cuCtxPopCurrent_v2(None)
        self.write("trace", trace)
        assert result == 0, (name, result)

    def empty(self, *shape, dtype="float32", device=0):
        return self.ops.runtime.empty(shape, dtype, f"cuda:{device}")

    def copy(self, array, device=0):
        return self.ops.runtime.to_device(array, f"cuda:{device}")

    def calls(self, prefix="cu"):
        """Give the calls since the last time."""
        text = os.pread(self._trace, os.fstat(self._trace).st_size, self._seen)
        self._seen += len(text)
        return [call for call in map(json.loads, text.splitlines()) if call["call"].startswith(prefix)]

    def launch(self, kernel, *arguments):
        """Give the one launch that a call makes."""
        self.calls()
        kernel(*arguments)
        (launch,) = self.calls("cuLaunch")
        return launch

    @contextlib.contextmanager
    def parameters(self, *formats):
        """Collect each launch's parameters, read by their `struct` formats."""
        seen = []

        @ctypes.CFUNCTYPE(None, ctypes.POINTER(c_void_p))
        def hook(pointers):
            data = [ctypes.string_at(pointers[i], struct.calcsize(f)) for i, f in enumerate(formats)]
            seen.append(
                [value for f, item in zip(formats, data, strict=True) for value in struct.unpack(f, item)]
            )

        self.write("on_launch", ctypes.cast(hook, c_void_p).value, c_void_p)
        yield seen
        self.write("on_launch", None, c_void_p)

    @contextlib.contextmanager
    def failing(self, function, result):
        self.write("failing_call", function.encode(), ctypes.c_char * 64)
        self.write("failure", result)
        yield
        self.write("failure", 0)

    def new_stream(self, device=0):
        """Give one that does not wait for the default stream, as PyTorch's and CuPy's do not."""
        self.call("cuStreamCreate", byref(handle := c_void_p()), 1, device=device)
        return handle.value

    @contextlib.contextmanager
    def stream(self, handle=None, device=0):
        handle = handle or self.new_stream(device)
        with tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", device), handle):
            yield handle

    @contextlib.contextmanager
    def capturing(self):
        """Give a graph, which is whole after the block."""
        graph = c_void_p()
        with self.stream() as handle:
            self.call("cuStreamBeginCapture_v2", c_void_p(handle), 0)
            yield graph
        self.call("cuStreamEndCapture", c_void_p(handle), byref(graph))

    def replay(self, graph):
        self.call("cuGraphInstantiateWithFlags", byref(executable := c_void_p()), graph, 0)
        self.call("cuGraphLaunch", executable, None)
        self.call("cuGraphExecDestroy", executable)


class Foreign:
    """Another library's tensor on cuda:0, which starts `offset` bytes into one of ours."""

    def __init__(self, base, offset, shape, dtype="float32"):
        dtype = np.dtype(dtype)
        self.base = base
        memory = (ctypes.c_char * (int(np.prod(shape)) * dtype.itemsize)).from_address(address(base) + offset)
        self.array = np.frombuffer(memory, dtype).reshape(shape)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int.from_address(tensor + 8).value = 2  # its device type
        return capsule
