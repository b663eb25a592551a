import builtins as _tbh_builtins
import typing as _tbh_typing

class _tbh_Array(_tbh_typing.Protocol):
    """Anything with DLPack: an array of NumPy, PyTorch or CuPy, or a tensor from `runtime`."""

    @_tbh_builtins.property
    def __dlpack__(self) -> _tbh_typing.Callable[..., _tbh_builtins.object]: ...
