"""A call with PyTorch's tensors. torch.compile traces this file, up to the operator."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

from .arguments import number_in, prepare
from .entries import Entry
from .frameworks import CUPY, NUMPY, framework_of
from .torch_operators import Operators, unpacked
from .torch_private import has_data, is_unobserved, needs_gradient, torch
from .torch_tensors import check_dense, pytorch_of


def operators_of(library: Any) -> Operators:
    with library.registering:
        if library.operators is None:
            library.operators = Operators(library.module, list(library.entries.values()), _torch_results)
            pytorch_of(library).can_return = True
    operators: Operators = library.operators
    return operators


def _operator(entry: Entry, left_out: tuple[int, ...]) -> Any:
    if left_out in entry.operators:
        return entry.operators[left_out]
    with entry.library.registering:
        return operators_of(entry.library).operator(entry, left_out)


def overload_path(entry: Entry, left_out: tuple[int, ...]) -> str:
    """Give its name within torch.ops, since a tracer's constant cannot be an operator."""
    return str(_operator(entry, left_out).overload)


def _from_numpy(array: Any) -> Any:
    """PyTorch takes no read-only array, and none of the dtypes of ml_dtypes."""
    array = array if array.flags.writeable else array.copy()
    return torch.from_numpy(array.view(f"int{min(8 * array.itemsize, 64)}")).view(
        getattr(torch, array.dtype.name)
    )


def _as_torch(entry: Entry, index: int, array: Any) -> Any:
    if not hasattr(array, "__dlpack__"):
        raise entry.refuse(TypeError, index, f"must be a tensor, not {type(array).__name__}")
    if torch.compiler.is_dynamo_compiling():  # it traces NumPy's arrays as tensors
        return torch.as_tensor(array)
    if hasattr(array, "flags") and not array.flags.c_contiguous:  # PyTorch has no negative strides
        if index in entry.written:
            raise entry.refuse(ValueError, index, "must be contiguous")
        array = array.copy()
    value = prepare(entry, index, array, True)
    try:
        if getattr(array, "_tbh_tensor", False):
            return torch.from_dlpack(array.__dlpack__(stream=-1))
        if framework_of(array) is not NUMPY:
            return torch.from_dlpack(value)
        if index in entry.written and not array.flags.writeable:
            raise entry.refuse(ValueError, index, "is written by the kernel, but is read-only")
        return _from_numpy(value if hasattr(value, "dtype") else array)
    except (AttributeError, BufferError, RuntimeError) as error:
        raise entry.refuse(ValueError, index, f"cannot be passed with PyTorch's tensors: {error}") from None


def _is_eager() -> bool:
    return not torch.compiler.is_dynamo_compiling() and is_unobserved()


def _can_skip_dispatcher(entry: Entry, values: Sequence[Any]) -> bool:
    if entry.has_handle:
        return True
    if not _is_eager():
        return False
    for index in entry.tensors:
        value = values[index]
        if isinstance(value, torch.Tensor):
            is_exact = type(value) is torch.Tensor or type(value) is torch.nn.Parameter
            if not is_exact or not has_data(value):
                return False
    return True


def _torch_results(entry: Entry, values: Sequence[Any], left_out: tuple[int, ...]) -> list[Any]:
    if _can_skip_dispatcher(entry, values):
        results: list[Any] = _operator(entry, left_out).call_directly(values)
        return results
    overload = torch.ops
    for name in overload_path(entry, left_out).split("."):
        overload = getattr(overload, name)
    return unpacked(overload(*[value for index, value in enumerate(values) if index not in left_out]))


def _in_order_with_cupy(arguments: Sequence[Any], function: Callable[..., Any], *given: Any) -> Any:
    """A kernel goes to PyTorch's stream, which knows nothing of what CuPy's does to an argument."""
    array = next((argument for argument in arguments if framework_of(argument) is CUPY), None)
    # A capture cannot wait for work outside it.
    if array is None or torch.cuda.is_current_stream_capturing():
        return function(*given)
    with CUPY.beside(array, torch.cuda.current_stream(array.data.device_id).cuda_stream):
        return function(*given)


def _fill(entry: Entry, arguments: Sequence[Any]) -> Any:
    """Make the call that returns no tensor. It takes other libraries' arrays too, and no strided view."""
    if "cupy" in sys.modules:
        return _in_order_with_cupy(arguments, pytorch_of(entry.library).run, entry, arguments, False)
    return pytorch_of(entry.library).run(entry, arguments, False)


def call_with_torch(entry: Entry, arguments: Sequence[Any], left_out: tuple[int, ...]) -> Any:
    values = list(arguments)
    foreign = []  # the tensor parameters that have another library's array, or no array
    for index, role in enumerate(entry.roles):
        is_tensor = isinstance(values[index], torch.Tensor)
        if role == "scalar":
            has_gradient = is_tensor and values[index].requires_grad and torch.is_grad_enabled()
            if has_gradient and (left_out or not _is_eager()):
                raise entry.refuse(TypeError, index, "is a number, so it can have no gradient: detach it")
            values[index] = number_in(entry, index, values[index])
        elif is_tensor:
            check_dense(entry, index, values[index])
        elif index in entry.tensors and index not in left_out:
            foreign.append(index)
    if not left_out and _can_skip_dispatcher(entry, values):
        if not needs_gradient(arguments):
            return _fill(entry, values)
        return operators_of(entry.library).fill(entry, arguments, lambda: _fill(entry, values))
    for index in foreign:
        if values[index] is not None or index not in entry.optional:
            values[index] = _as_torch(entry, index, values[index])
    if foreign and not torch.compiler.is_dynamo_compiling() and "cupy" in sys.modules:
        results = _in_order_with_cupy(arguments, _torch_results, entry, values, left_out)
        return entry.returned(left_out, results)
    return entry.returned(left_out, _torch_results(entry, values, left_out))
