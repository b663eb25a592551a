"""A call with JAX's arrays, as a custom call of XLA's. jax-tvm-ffi hands us its buffers and its stream."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

from .arguments import call_with_dlpack, check_unmasked, number_in
from .entries import Entry
from .gradients import Backward, why_no_gradient
from .shapes import result_types

_LEFT_OUT = 2**31 - 1  # as an argument's place
_ATTRIBUTE_DTYPES = {bool: "bool", int: "int64", float: "float64"}


@functools.cache
def _jax_target(entry: Entry, operands: tuple[int, ...], attributes: tuple[int, ...]) -> str:
    """Register the calls that pass those parameters as operands, and those as attributes."""
    if not entry.library.is_embedded:
        raise TypeError(f'{entry.name}(): results need runtime = "embedded"')
    try:
        bridge = __import__("jax_tvm_ffi")
    except ImportError as error:
        message = f"{entry.name}(): a call with JAX's arrays needs `pip install jax-tvm-ffi` ({error})"
        raise ImportError(message, name="jax_tvm_ffi") from None
    # An argument that is written in place comes twice, as an operand and as a result. The later one counts.
    places = {index: place for place, index in enumerate([*operands, *entry.written, *attributes])}
    places = dict.fromkeys(entry.optional, _LEFT_OUT) | places
    order = [~places[i] if i in operands and i not in entry.tensors else places[i] for i in sorted(places)]
    address = ctypes.cast(entry.library.file["__tvm_ffi_runtime"], ctypes.c_void_p).value
    function = __import__("tvm_ffi").Function.__from_extern_c__(address)("reordered", entry.name, *order)
    name = f"{entry.library.module}.{entry.name}.{'_'.join(map(str, order))}"
    groups = ["args", "rets", *(f"attrs.scalar_{index}" for index in attributes)]
    # XLA never forgets a name, and a module may be reloaded. The bridge counts all that it has registered.
    name += f".{bridge.registered_count()}"
    for platform in ("cpu", "gpu"):
        bridge.register_ffi_target(name, function, groups, platform=platform)
    return name


def _custom_call(entry: Entry, arguments: Sequence[Any]) -> list[Any]:
    """Give a new array for each written parameter, whether it is passed or None."""
    jax, numpy, values = sys.modules["jax"], sys.modules["numpy"], list(arguments)
    left_out = [index for index in entry.written if values[index] is None]
    traced = [i for i, x in enumerate(values) if i not in entry.tensors and isinstance(x, jax.Array)]
    known = [None if index in traced else value for index, value in enumerate(values)]
    try:
        types = dict(zip(left_out, result_types(entry, known, left_out), strict=True))
    except TypeError as error:
        names = " and ".join(f"'{entry.names[index]}'" for index in traced)
        raise TypeError(
            f"{error}\nA shape cannot depend on {names} unless it is static." if traced else str(error)
        ) from None
    for index, (shape, dtype) in types.items():
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise entry.refuse(TypeError, index, f"is of dtype {dtype}, for which JAX needs jax_enable_x64")
        if entry.roles[index] == "inout":
            values[index] = jax.numpy.zeros(shape, dtype)
    operands = tuple(i for i, x in enumerate(values) if i in traced or (i in entry.tensors and x is not None))
    attributes = tuple(i for i in range(len(values)) if i not in entry.tensors and i not in traced)
    call = jax.ffi.ffi_call(
        _jax_target(entry, operands, attributes),
        [jax.ShapeDtypeStruct(*(types.get(i) or (values[i].shape, values[i].dtype))) for i in entry.written],
        input_output_aliases={operands.index(i): at for at, i in enumerate(entry.written) if i in operands},
        has_side_effect=entry.description["is_random"],  # or XLA would make one call of two
        vmap_method="sequential",  # nothing says that a kernel's rows are independent
    )
    scalars = {
        f"scalar_{i}": numpy.dtype(_ATTRIBUTE_DTYPES[type(values[i])]).type(values[i]) for i in attributes
    }
    return list(call(*(values[index] for index in operands), **scalars))


def _differentiable_call(entry: Entry, values: Sequence[Any]) -> list[Any]:
    jax = sys.modules["jax"]
    if not any(isinstance(value, jax.core.Tracer) for value in values):
        return _custom_call(entry, values)
    left_out = tuple(index for index in entry.written if values[index] is None)
    backward = Backward(entry) if entry.description["backward"] and left_out == entry.usual_results else None
    arrays = {index: value for index, value in enumerate(values) if isinstance(value, jax.Array)}
    static = [None if index in arrays else value for index, value in enumerate(values)]

    def with_arrays(arrays: dict[int, Any]) -> list[Any]:
        return [arrays.get(index, value) for index, value in enumerate(static)]

    def forward(primals: dict[int, Any]) -> tuple[list[Any], Any]:
        arrays = {index: primal.value for index, primal in primals.items()}
        results = _differentiable_call(entry, with_arrays(arrays))
        arrays.update(zip(entry.written, results, strict=True))
        saved = {index: arrays[index] for index in backward.saved if index in arrays} if backward else {}
        # JAX traces what is kept for the backward pass, but for a dictionary's keys.
        perturbed = dict.fromkeys(index for index, primal in primals.items() if primal.perturbed)
        types = {(index, array.shape, array.dtype.name): None for index, array in arrays.items()}
        return results, (saved, perturbed, types)

    def run_backward(kept: Any, gradients: Sequence[Any]) -> tuple[dict[int, Any]]:
        saved, perturbed, types = kept
        zero = jax.custom_derivatives.SymbolicZero
        incoming = {i: x for i, x in zip(entry.written, gradients, strict=True) if not isinstance(x, zero)}
        for message in filter(
            None, (why_no_gradient(entry, backward, r, i) for r in incoming for i in perturbed)
        ):
            raise TypeError(message)
        found = {}
        if backward:
            zeros = {index: functools.partial(jax.numpy.zeros, *rest) for index, *rest in types}
            arguments = backward.arguments(
                dict(enumerate(with_arrays(saved))), incoming, lambda i: zeros[i]()
            )
            found = dict(zip(backward.gives, _differentiable_call(backward.entry, arguments), strict=True))
        return ({index: found.get(index) for index in arrays},)

    function = jax.custom_vjp(lambda arrays: _custom_call(entry, with_arrays(arrays)))
    function.defvjp(forward, run_backward, symbolic_zeros=True)
    return list(function(arrays))


def _jax_value(entry: Entry, index: int, value: Any) -> Any:
    jax = sys.modules["jax"]
    if entry.roles[index] in ("opaque", "state"):
        kind = "state" if entry.roles[index] == "state" else "handle"
        raise entry.refuse(TypeError, index, f"is a {kind}, which JAX cannot pass")
    if index in entry.tensors:
        if isinstance(value, jax.Array) or (value is None and index in (*entry.written, *entry.optional)):
            return value
        if not hasattr(value, "__dlpack__"):
            raise entry.refuse(TypeError, index, f"must be a tensor, not {type(value).__name__}")
        check_unmasked(entry, index, value)
        return jax.numpy.asarray(value)
    if isinstance(value, jax.core.Tracer) and value.shape == ():
        return value.astype("float32") if value.dtype.name in ("float16", "bfloat16") else value
    value = number_in(entry, index, value)
    if type(value) not in _ATTRIBUTE_DTYPES:
        raise entry.refuse(TypeError, index, f"must be a number, not {type(value).__name__}")
    return value


def call_aliasing(entry: Entry, *arguments: Any) -> Any:
    """Return every written argument as a new array. XLA reuses the memory of one that is not needed again."""
    __import__("jax")
    values = [_jax_value(entry, index, argument) for index, argument in enumerate(arguments)]
    return entry.returned(entry.written, _differentiable_call(entry, values))


def call_with_jax(entry: Entry, arguments: Sequence[Any], left_out: tuple[int, ...]) -> Any:
    jax = sys.modules["jax"]
    passed = [index for index in entry.written if index not in left_out]
    if not left_out and not any(
        isinstance(argument, jax.Array if index in passed else jax.core.Tracer)
        for index, argument in enumerate(arguments)
    ):
        return call_with_dlpack(entry, arguments, ())  # JAX's arrays are only read, and have their values
    if passed:
        raise entry.refuse(
            ValueError,
            passed[0],
            "is written by the kernel, but JAX's arrays are read-only: leave it out, or call "
            f'runtime.aliasing("{entry.name}"), which returns its new value',
        )
    return call_aliasing(entry, *arguments)
