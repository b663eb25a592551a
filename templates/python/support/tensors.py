"""Our own tensors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

CPU = 1
READ_ONLY, IS_COPIED = 1, 2  # DLPack's flags
_NO_SYNCHRONIZATION = -1  # the stream that a DLPack consumer names for that


def numpy_dtype(name: str) -> Any:
    import numpy

    if not hasattr(numpy, name) and name != "bool":
        __import__("ml_dtypes")  # it teaches NumPy the names of bfloat16 and the like
    return numpy.dtype(name)


class Layout:
    """What the binding says of any value that it takes as a tensor."""

    __slots__ = ("address", "bits", "device", "dtype", "lanes", "shape", "strides")

    def __init__(self, library: Any, value: Any) -> None:
        fields = library.describe(value)  # the strides are None in C order
        self.shape, self.strides, self.dtype, self.bits, self.lanes, self.device, self.address = fields


def copy_to(library: Any, source: Any, device: tuple[int, int]) -> Tensor:
    """Give a new tensor on a device. One of the two is the CPU, or they are the same."""
    layout = Layout(library, source)
    tensor: Tensor = library.request("empty", *device, layout.dtype, *layout.shape)
    library.request("copy", tensor, source)
    return tensor


class _TensorBase:
    __slots__ = ("_handle", "_library")

    def __init__(self, library: Any, handle: Any) -> None:
        self._handle = handle
        self._library = library

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(Layout(self._library, self._handle).shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """The dtype's name, such as "float32"."""
        return str(Layout(self._library, self._handle).dtype)

    @property
    def device(self) -> str:
        """The device's name: "cpu", or a target's with the device's number, as `to_device` takes it."""
        device_type, index = self.__dlpack_device__()
        name = next(name for name, number in self._library.device_types.items() if number == device_type)
        return str(name) if device_type == CPU else f"{name}:{index}"

    def numpy(self) -> Any:
        """Wait for the kernels that write this tensor, and copy it into a new NumPy array.

        The lanes of a vector dtype, such as "float32x4", become a last axis.
        """
        import numpy

        layout = Layout(self._library, self._handle)
        if layout.bits % 8:
            raise TypeError(f"NumPy has no type that packs its elements as {layout.dtype} does")
        shape = layout.shape if layout.lanes == 1 else (*layout.shape, layout.lanes)
        array = numpy.empty(shape, numpy_dtype(layout.dtype.removesuffix(f"x{layout.lanes}")))
        self._library.request("copy", array.reshape(-1).view("uint8").__dlpack__(), self._handle)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("this makes a copy: for a view of CPU memory, use numpy.from_dlpack()")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        device: tuple[int, int] = Layout(self._library, self._handle).device
        return device

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Give the capsule that a DLPack consumer asks for, ready for its stream."""
        handle, here = self._handle, self.__dlpack_device__()
        flags = READ_ONLY if isinstance(self, Constant) else 0
        there = here if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
        if there != here and (copy is False or CPU not in (here[0], there[0])):
            raise BufferError(
                f"a tensor on {self.device} reaches another device only as a copy to or from the CPU"
            )
        if copy or there != here:
            try:
                handle, flags = copy_to(self._library, handle, there)._handle, IS_COPIED
            except (ValueError, RuntimeError) as error:
                raise BufferError(str(error)) from None
        is_versioned = max_version is not None and max_version[0] >= 1
        if flags == READ_ONLY and not is_versioned:
            raise BufferError("a constant is read-only, which only DLPack 1.0 and later can say")
        if there[0] in self._library.with_streams and stream != _NO_SYNCHRONIZATION:
            try:
                self._library.request("synchronize", *there)  # its last writer may have been on any stream
            except RuntimeError as error:
                if "captur" not in str(error).lower():  # while a graph is recorded, nothing runs
                    raise
        return self._library.export(handle, flags if is_versioned else None)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor cannot be pickled or copied: use its .numpy()")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.dtype}{list(self.shape)} on {self.device}>"


class Tensor(_TensorBase):
    """Memory on a device. It is freed with the last reference to it."""

    __slots__ = ()
    _tbh_tensor = True  # by which another package knows that its binding can read `_handle`

    def __tvm_ffi_object__(self) -> Any:
        """tvm-ffi's functions take it by this, with no wait for the device."""
        return __import__("tvm_ffi").from_dlpack(self._library.export(self._handle, None))


class Constant(_TensorBase):
    """A read-only tensor over the library's own pages."""

    __slots__ = ()


class Constants(Mapping[str, Constant]):
    def __init__(self, names: Sequence[str], library: Any) -> None:
        self._names = dict.fromkeys(names)
        self._library = library

    def __getitem__(self, name: str) -> Constant:
        if name not in self._names:
            raise KeyError(name)
        return Constant(self._library, self._library.request("constant", name)._handle)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self))
