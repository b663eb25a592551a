"""Turns arguments that need care into values that the binding can read."""

from __future__ import annotations

import contextlib
import ctypes
import numbers
from collections.abc import Sequence
from typing import Any

from . import entries
from .entries import Entry
from .frameworks import ANY_FRAMEWORK, MASKED, framework_of, is_masked
from .library import FLOAT, INT
from .runtime import State

# tvm-ffi's type indices. The binding takes a tuple of one, a value, and what keeps that alive.
POINTER, _LIST, _OTHER_OBJECT, _BIG_INTEGER = 4, 71, 74, 78
_OBJECT_HEADER_WORDS = 3


def check_unmasked(entry: Entry, index: int, array: Any) -> None:
    if is_masked(array):
        raise entry.refuse(TypeError, index, MASKED)


def number_in(entry: Entry, index: int, value: Any) -> Any:
    """Take NumPy's scalars, and tensors with no axes, as the numbers that they hold."""
    if type(value) not in (int, float, bool) and getattr(value, "shape", None) == ():
        check_unmasked(entry, index, value)
        value = (
            value.numpy().item() if not hasattr(value, "item") and hasattr(value, "numpy") else value.item()
        )
    # The dtype comes first, since to compare a symbolic size would tie a trace to the answer.
    if (
        isinstance(value, int)
        and entries.scalar_dtypes(entry, index) == ("uint64",)
        and 1 << 63 <= value < 1 << 64
    ):
        return value - (1 << 64)  # which a uint64 takes as the same bits
    return value


def _as_it_is(value: Any) -> Any:
    """Give a number, or else what lets the dispatcher say that this is of the wrong kind."""
    if value is None or type(value) in (bool, float):
        return value
    if not isinstance(value, numbers.Real):
        is_list = isinstance(value, (list, tuple))
        return "text" if isinstance(value, str) else (_LIST if is_list else _OTHER_OBJECT, 0)
    if not isinstance(value, numbers.Integral):
        return float(value)
    if -(1 << 63) <= (whole := int(value)) < 1 << 63:
        return whole
    count = whole.bit_length() // 64 + 1
    words = [*[0] * _OBJECT_HEADER_WORDS, count, *(whole >> 64 * at for at in range(count))]
    memory = (ctypes.c_uint64 * len(words))(*words)  # which keeps the low bits of each
    return _BIG_INTEGER, ctypes.addressof(memory), memory


def _scalar(entry: Entry, index: int, value: Any) -> Any:
    if isinstance(value, numbers.Real):  # so that the binding reads the next of this type by itself
        entry.library.reads_type(type(value), INT if isinstance(value, numbers.Integral) else FLOAT)
        return _as_it_is(value)
    return _as_it_is(number_in(entry, index, value))


def _handle(entry: Entry, index: int, value: Any) -> Any:
    if isinstance(value, ctypes.c_void_p):
        return POINTER, value.value or 0, value
    if hasattr(value, "__tvm_ffi_opaque_ptr__"):
        return POINTER, value.__tvm_ffi_opaque_ptr__(), value
    if hasattr(value, "__cuda_stream__"):
        return POINTER, value.__cuda_stream__()[1], value
    if hasattr(value, "__dlpack__"):
        return _tensor(entry, index, value, False)
    if hasattr(value, "__chandle__"):  # an object of tvm-ffi's, whose header has its type
        return ctypes.c_int32.from_address(value.__chandle__() + 8).value, value.__chandle__(), value
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise entry.refuse(TypeError, index, f"must be a ctypes.c_void_p or an array, not {type(value).__name__}")


def _tensor(entry: Entry, index: int, array: Any, may_copy: bool) -> Any:
    if not hasattr(array, "__dlpack__") and not hasattr(array, "__tvm_ffi_object__"):
        return _as_it_is(array)
    try:
        tensor = framework_of(array).convert(entry.library, array, index in entry.written, may_copy)
    except BufferError as error:
        check_unmasked(entry, index, array)
        found = f"of dtype {array.dtype} " if hasattr(array, "dtype") else ""
        raise entry.refuse(TypeError, index, f"{found}cannot be passed: {error}") from None
    if tensor is None:
        raise entry.refuse(ValueError, index, "is written by the kernel, but is read-only")
    return tensor


def prepare(entry: Entry, index: int, value: Any, may_copy: bool = False) -> Any:
    if index in entry.tensors:
        return _tensor(entry, index, value, may_copy)
    if entry.roles[index] == "state":
        return value._handle if isinstance(value, State) else None  # which the model refuses
    return (_scalar if entry.roles[index] == "scalar" else _handle)(entry, index, value)


def call_with_dlpack(entry: Entry, arguments: Sequence[Any], left_out: tuple[int, ...]) -> Any:
    """Make a call with the arrays of any libraries that do not trace it."""
    arrays = [arguments[index] for index in entry.tensors if arguments[index] is not None]
    with contextlib.ExitStack() as contexts:
        for framework, array in {framework_of(array): array for array in reversed(arrays)}.items():
            contexts.enter_context(framework.calling(entry.library, array))
        values = [prepare(entry, index, value, bool(left_out)) for index, value in enumerate(arguments)]
        owner = framework_of(arrays[0]) if arrays else ANY_FRAMEWORK
        results = entry.run(owner if hasattr(owner, "allocate") else None, False, *values)
    return entry.returned(left_out, results) if left_out else results
