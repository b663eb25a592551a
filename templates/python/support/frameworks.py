"""How each array library's calls are made, and its results allocated."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from . import library as forms
from .tensors import numpy_dtype

MASKED = "has a mask or nulls, which a kernel cannot see: fill them in first"
_CUDA, _CUDA_MANAGED = 2, 13  # DLPack's numbers
_MOST_STRIDED_AXES = 8  # that the binding reads of a NumPy array


@contextlib.contextmanager
def on_stream(library: Any, device: tuple[int, int], stream: int) -> Iterator[None]:
    before = library.request("swap_stream", *device, stream)
    try:
        yield
    finally:
        library.request("swap_stream", *device, before)


class Framework:
    """Any library that speaks DLPack. Its results are our own tensors, unless it has a method `allocate`.

    That gives a new array and the value that `convert` would, or None for a dtype that the library lacks.
    """

    def convert(self, library: Any, array: Any, is_written: bool, may_copy: bool) -> Any:
        """Give a value that the binding can read, or None if the array is to be written and cannot be."""
        if getattr(array, "_tbh_tensor", False):
            library.reads_type(type(array), forms.OWN)
            return array._handle
        if hasattr(array, "__tvm_ffi_object__"):
            array = array.__tvm_ffi_object__()
        try:
            return array.__dlpack__(max_version=(1, 0))
        except (TypeError, ValueError):  # it knows only the old DLPack, which cannot say "read-only"
            is_read_only = not getattr(getattr(array, "flags", None), "writeable", True)
            return (
                None
                if is_written and is_read_only
                else (array.copy() if is_read_only else array).__dlpack__()
            )

    def calling(self, library: Any, model: Any) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()


class _TvmFfi(Framework):
    def convert(self, library: Any, array: Any, is_written: bool, may_copy: bool) -> Any:
        return array if library.reads_type(type(array), forms.TVM_FFI) else array.__dlpack__()


class _Masked(Framework):
    """Arrays whose DLPack would give the data and drop the mask."""

    def convert(self, library: Any, array: Any, is_written: bool, may_copy: bool) -> Any:
        raise BufferError(MASKED)


class _Immutable(Framework):
    """JAX's and Arrow's arrays, which DLPack's old form lets anyone write to."""

    def convert(self, library: Any, array: Any, is_written: bool, may_copy: bool) -> Any:
        if getattr(array, "null_count", 0):
            raise BufferError(MASKED)
        return None if is_written else super().convert(library, array, is_written, may_copy)


def is_packed_or_vector(dtype: str) -> bool:
    """Only our own tensors have these dtypes."""
    return bool(re.fullmatch(r"u?int[1-7]|float[46]_.*|.*x\d+", dtype)) and not dtype.startswith("complex")


class _NumPy(Framework):
    def _is_read(self, library: Any, dtype: Any) -> bool:
        """The binding reads arrays through NumPy's C interface, as an extension module would."""
        core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get(
            "numpy.core._multiarray_umath"
        )
        numpy = sys.modules["numpy"]
        if not library.reads_type(numpy.ndarray, forms.NUMPY, self, getattr(core, "_ARRAY_API", None)):
            return False
        return dtype.kind not in "OSUTMm" and bool(library.reads_dtype(numpy.dtype(dtype.type)))

    def convert(self, library: Any, array: Any, is_written: bool, may_copy: bool) -> Any:
        array = sys.modules["numpy"].asarray(array)
        if not self._is_read(library, array.dtype):
            if array.dtype.type.__module__ == "ml_dtypes":
                raise BufferError(f"NumPy does not pack the elements of {array.dtype}")
            return super().convert(library, array, is_written, may_copy)
        # DLPack has no other byte order, and no stride that is not a whole number of elements.
        is_odd = not array.flags.c_contiguous and (
            array.ndim > _MOST_STRIDED_AXES or any(stride % array.itemsize for stride in array.strides)
        )
        if array.dtype.byteorder != ">" and not is_odd:
            return array
        if may_copy and not is_written:
            return array.astype(array.dtype.newbyteorder("="), order="C")
        if not is_odd:
            raise BufferError("DLPack has only the machine's own byte order")
        return super().convert(library, array, is_written, may_copy)

    def allocate(
        self, entry: Any, index: int, shape: Sequence[int], dtype: str, device: tuple[int, int]
    ) -> Any:
        if is_packed_or_vector(dtype):
            return None
        array = sys.modules["numpy"].empty(shape, numpy_dtype(dtype))
        return array, self.convert(entry.library, array, True, False)


class _CuPy(Framework):
    def convert(self, library: Any, array: Any, is_written: bool, may_copy: bool) -> Any:
        if may_copy and not is_written and not array.flags.c_contiguous:
            with sys.modules["cupy"].cuda.Device(array.data.device_id):
                array = array.copy()
        # Without `stream=-1`, CuPy makes the default stream wait for its own, which breaks a graph capture.
        return array.__dlpack__(stream=-1)

    def allocate(
        self, entry: Any, index: int, shape: Sequence[int], dtype: str, device: tuple[int, int]
    ) -> Any:
        if is_packed_or_vector(dtype):
            return None
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(device[1]):
            array = cupy.empty(shape, numpy_dtype(dtype))
        return array, self.convert(entry.library, array, True, False)

    def calling(self, library: Any, model: Any) -> contextlib.AbstractContextManager[Any]:
        """The default stream is set too, since JAX may have left its own."""
        device_type, index = model.__dlpack_device__()
        stream = sys.modules["cupy"].cuda.get_current_stream(index).ptr
        return on_stream(
            library, (_CUDA if device_type == _CUDA_MANAGED else int(device_type), index), stream
        )

    @contextlib.contextmanager
    def beside(self, model: Any, other_stream: int) -> Iterator[None]:
        """Order what goes to another library's stream in this block within the work of CuPy's own."""
        cuda = sys.modules["cupy"].cuda

        def wait(waiting: int, awaited: int) -> None:
            if waiting != awaited:
                with cuda.Device(model.data.device_id):
                    event = cuda.Event(disable_timing=True)
                    cuda.runtime.eventRecord(event.ptr, awaited)
                    cuda.runtime.streamWaitEvent(waiting, event.ptr)

        own_stream = cuda.get_current_stream(model.data.device_id).ptr
        wait(other_stream, own_stream)
        try:
            yield
        finally:
            wait(own_stream, other_stream)


ANY_FRAMEWORK, NUMPY, CUPY, _WITH_MASK = Framework(), _NumPy(), _CuPy(), _Masked()
_FRAMEWORKS = (
    ("numpy.ma", "MaskedArray", _WITH_MASK),
    ("astropy.utils.masked", "Masked", _WITH_MASK),
    ("torch.masked", "MaskedTensor", _WITH_MASK),
    ("numpy", "ndarray", NUMPY),
    ("cupy", "ndarray", CUPY),
    ("tvm_ffi", "Tensor", _TvmFfi()),
    ("jax", "Array", _Immutable()),
    ("pyarrow", "Array", _Immutable()),
)
_by_type: dict[type, Framework] = {}


def framework_of(array: Any) -> Framework:
    """A library that is not loaded has no arrays, so none is imported."""
    kind = type(array)
    if kind not in _by_type:
        owners = (
            f
            for package, name, f in _FRAMEWORKS
            if isinstance(array, getattr(sys.modules.get(package), name, ()))
        )
        _by_type[kind] = next(owners, ANY_FRAMEWORK)
    return _by_type[kind]


def is_masked(array: Any) -> bool:
    nulls = getattr(array, "null_count", 0)  # Arrow's
    return framework_of(array) is _WITH_MASK or (isinstance(nulls, int) and nulls > 0)
