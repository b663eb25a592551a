"""Runs a test in a new process whose CUDA driver is fake_libcuda.c."""

import contextlib
import ctypes
import importlib
import inspect
import json
import re
import struct
from pathlib import Path

import numpy as np
import tvm_ffi

DEINITIALIZED, UNSUPPORTED_PTX, ILLEGAL_ADDRESS = 4, 222, 700


def with_gpus(*capabilities, wheel="site", package="gpukernels"):
    """Turn `def test(gpu)` into a test, where `gpu` is a Driver with those devices.

    `wheel` names the fixture that installs the `package`.
    """

    def decorate(body):
        def test(request, fake_driver):
            site, file = request.getfixturevalue(wheel), inspect.getfile(body)
            program = (
                f"import runpy; runpy.run_path({file!r})[{body.__name__!r}].in_child({str(fake_driver)!r})"
            )
            assert site.run(program, env={"PYTHONPATH": Path(__file__).parents[1]}).stderr == ""

        def in_child(library):
            driver = Driver(library, capabilities, package)
            body(driver)
            assert driver.read("violations") == 0
            assert driver.library.fake_capture_mode() == driver.library.fake_context_depth() == 0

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
    def __init__(self, library, capabilities, package="gpukernels"):
        self._package = package
        self.library = ctypes.CDLL(library)  # the runtime now finds this one by its soname
        self.library.fake_trace.restype = ctypes.POINTER(ctypes.c_char)
        self.write("device_count", len(capabilities))
        (ctypes.c_int * len(capabilities)).in_dll(self.library, "fake_capabilities")[:] = capabilities
        self.ops = self.module("ops")

    def module(self, name):
        return importlib.import_module(f"{self._package}.{name}")

    def read(self, name):
        return ctypes.c_int.in_dll(self.library, f"fake_{name}").value

    def write(self, name, value, kind=ctypes.c_int):
        kind.in_dll(self.library, f"fake_{name}").value = value

    def empty(self, *shape, dtype="float32", device=0):
        return self.ops.runtime.empty(shape, dtype, f"cuda:{device}")

    def calls(self, prefix="cu"):
        """Give the calls since the last time."""
        trace = self.library.fake_trace()
        lines = ctypes.string_at(trace).splitlines()
        trace[0] = b"\0"
        return [call for call in map(json.loads, lines) if call["call"].startswith(prefix)]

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

        @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_void_p))
        def hook(pointers):
            data = [ctypes.string_at(pointers[i], struct.calcsize(f)) for i, f in enumerate(formats)]
            seen.append(
                [value for f, item in zip(formats, data, strict=True) for value in struct.unpack(f, item)]
            )

        self.write("on_launch", ctypes.cast(hook, ctypes.c_void_p).value, ctypes.c_void_p)
        yield seen
        self.write("on_launch", None, ctypes.c_void_p)

    @contextlib.contextmanager
    def failing(self, function, result):
        self.library.fake_fail(function.encode(), result)
        yield
        self.library.fake_fail(b"", 0)

    def stream(self, handle, device=0):
        return tvm_ffi.use_raw_stream(tvm_ffi.device("cuda", device), handle)

    @contextlib.contextmanager
    def capturing(self, handle):
        self.write("capturing_stream", handle, ctypes.c_void_p)
        with self.stream(handle):
            yield
        self.write("capturing_stream", None, ctypes.c_void_p)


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
