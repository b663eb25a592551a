"""Operators on single elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from ...util.errors import BuildError
from .. import extents, values
from ..operators import elementwise as base
from ..operators.elementwise import absolute, equal, exp, is_nan, logical_not, maximum, minimum, where
from ..operators.layout import along, expanded
from ..tensors import Tensor, apply
from .control import require_all
from .numbers import as_tensor, kind_of, operand, wide
from .table import operator, operators


def _category(kind: str) -> int:
    return 2 if "float" in kind else int(kind != "bool")


def _promoted(a: str, b: str) -> str:
    if _category(a) != _category(b) or a == b:
        return max(a, b, key=_category)
    return "float64" if "float64" in (a, b) else "float32" if "float" in a else np.promote_types(a, b).name


def common_dtype(*operands: Any) -> str:
    """A tensor with axes outranks one without, and that a number, unless those are of a higher category."""
    ranks: list[list[str]] = [[], [], []]
    for x in operands:
        if isinstance(x, Tensor):
            ranks[not x.rank].append(x.dtype)
        else:
            ranks[2].append(kind_of(x).replace("float64", "float32"))
    return max((functools.reduce(_promoted, kinds) for kinds in ranks if kinds), key=_category)


def _in_result_dtype(
    function: Callable[..., Tensor], arity: int, convert: Any = operand
) -> Callable[..., Tensor]:
    if arity == 1:
        return lambda x, *, dtype: function(convert(x, dtype))
    return lambda a, b, *, dtype: function(convert(a, dtype), convert(b, dtype))


def _each(node: Any) -> Callable[..., Tensor]:
    return lambda *operands: apply(node, *operands)


def _comparison(node: Any) -> Callable[..., Tensor]:
    def compare(a: Any, b: Any) -> Tensor:
        kind = common_dtype(a, b)
        return apply(node, *(as_tensor(x, "uint8" if kind == "bool" else kind) for x in (a, b)))

    return compare


def _logical(node: Any) -> Callable[..., Tensor]:
    return lambda a, b: apply(node, as_tensor(a, "bool"), as_tensor(b, "bool"))


def _or_on_bools(logical: Any, node: Any) -> Callable[..., Tensor]:
    return lambda a, b: apply(logical if a.dtype == "bool" else node, a, b)


plus, times = _or_on_bools(tirx.Or, tirx.Add), _or_on_bools(tirx.And, tirx.Mul)
larger, smaller = _or_on_bools(tirx.Or, tirx.Max), _or_on_bools(tirx.And, tirx.Min)


def scaled(x: Any, factor: Any, kind: str) -> Tensor:
    is_one = isinstance(factor, int | float) and factor == 1
    return operand(x, kind) if is_one else times(operand(x, kind), operand(factor, kind))


def _truncated(x: Tensor) -> Tensor:
    return where(x < 0, base.ceil(x), base.floor(x))


def _division(a: Any, b: Any, kind: str) -> tuple[Tensor, Tensor]:
    """Give the dividend and the divisor. With nothing to divide, even an integer divisor may be zero."""
    a, b = operand(a, kind), operand(b, kind)
    if not b.is_float and not all(values.known(b) or [0]):
        is_empty = as_tensor(extents.equal(extents.count(a.shape), 0))
        require_all(b.astype("bool") | is_empty, "it divides an integer by zero")
    return a, b


@operator("div", "prims.div")
def divide(a: Any, b: Any, *, rounding_mode: str | None = None, dtype: str) -> Tensor:
    a, b = _division(a, b, dtype)
    quotient = apply(tirx.Div, a, b)
    if rounding_mode != "floor":
        return _truncated(quotient) if rounding_mode and a.is_float else quotient
    if not a.is_float:
        return apply(tirx.FloorDiv, a, b)
    # As in Python, it agrees with the remainder: 1 // 0.1 is 9, though 1 / 0.1 rounds to 10.
    rest = apply(tirx.fmod, a, b)
    is_short = logical_not(equal(rest, 0) | equal(rest < 0, b < 0))
    return where(equal(b, 0), quotient, base.rounded((a - rest) / b) - is_short.astype(a.dtype))


@operator("pow", "prims.pow")
def power(given: Any, exponent: Any, *, dtype: str) -> Tensor:
    if dtype == "bool":
        return apply(tirx.Or, operand(given, dtype), logical_not(operand(exponent, dtype)))
    x, known = operand(given, dtype), exponent if isinstance(exponent, int | float) else None
    if known in (1, 2, 3):
        return x if known == 1 else times(power(x, int(known) - 1, dtype=x.dtype), x)
    if not x.is_float:
        return base.whole_power(x, operand(exponent, dtype))
    if known in (0.5, -0.5):
        return base.sqrt(x) if known > 0 else apply(tirx.Div, 1, base.sqrt(x))
    return apply(base.raised, x, operand(exponent, dtype))


def _scaled_erfc(x: Tensor) -> Tensor:
    """Give exp(x²) erfc(x) by its continued fraction, which has converged from 1.5 on."""

    def fraction(x: Any) -> Any:
        terms = range(90 if x.ty.dtype.bits == 64 else 20, 0, -1)
        return functools.reduce(lambda rest, k: x + tirx.const(k / 2, str(x.ty)) / rest, terms, x)

    return apply(tirx.Div, 1 / math.sqrt(math.pi), apply(fraction, x))


def _erfc(x: Tensor) -> Tensor:
    return where(x > 1.5, exp(-(x * x)) * _scaled_erfc(x), 1 - base.erf(x))


def _erfcx(x: Tensor) -> Tensor:
    return where(x > 1.5, _scaled_erfc(x), exp(x * x) * (1 - base.erf(x)))


def _sign_bit(x: Tensor) -> Tensor:
    return apply(tirx.copysign, 1, base.widened(x)) < 0 if x.is_float else x.astype("int64") < 0


def hypot(a: Tensor, b: Tensor) -> Tensor:
    """Without the overflow of the squares."""
    a, b = absolute(a), absolute(b)
    large, ratio = maximum(a, b), minimum(a, b) / maximum(a, b)
    length = where(equal(large, 0), large, large * base.sqrt(ratio * ratio + 1))
    return where(equal(a, math.inf) | equal(b, math.inf), math.inf, length)


@operator("clamp", "hardtanh")
def clamp(x: Tensor, low: Any, high: Any, *, dtype: str) -> Tensor:
    result = as_tensor(x, dtype)
    result = result if low is None else larger(result, as_tensor(low, dtype))
    return result if high is None else smaller(result, as_tensor(high, dtype))


@operator("round.decimals")
def round_to(x: Tensor, *, decimals: int) -> Tensor:
    x, scale = base.widened(x), 10.0 ** abs(decimals)
    return base.rounded(x * scale) / scale if decimals >= 0 else base.rounded(x / scale) * scale


@operator("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    x = base.widened(x)
    return where(
        x < 0, base.expm1(scaled(x, input_scale, x.dtype)) * (alpha * scale), scaled(x, scale, x.dtype)
    )


@operator("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    steep = scaled(x, beta, x.dtype)
    return where(steep > threshold, base.widened(x), base.softplus(steep) / beta)


@operator("fake_quantize_per_channel_affine")
def fake_quantize(x: Tensor, scale: Any, zero: Any, axis: int | None, low: int, high: int) -> Tensor:
    scale, zero = (as_tensor(given, wide(x.dtype)) for given in (scale, zero))
    if axis is not None:
        scale, zero = (along(given, axis % x.rank, x.rank) for given in (scale, zero))
    levels = base.clip(base.rounded(base.widened(x) * (1 / scale)) + zero, low, high)
    return apply(tirx.Mul, levels - zero, scale)


@operator("native_dropout")
def dropout(x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    if p and train is not False:
        raise BuildError("it is in training mode, which needs random numbers: call eval() before the export")
    return [x, expanded(as_tensor(True), x.shape)]


def _shift(direction: str) -> Callable[..., Tensor]:
    return _in_result_dtype(functools.partial(base.bit_shift, direction=direction), 2)


def _on_floats(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.is_float else x


def _is_float_with(test: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: test(x if x.is_float else x.astype("float32"))


_MATH = """acos acosh asin asinh atan atanh cos cosh erf exp exp2 log log10 log1p log2 sigmoid sin sinh sqrt
tan tanh"""
_UNARY: dict[str, Callable[..., Tensor]] = {
    **{name: _each(getattr(tirx, name)) for name in _MATH.split()},
    "expm1": base.expm1,
    "erfc": _erfc,
    "special_erfcx": _erfcx,
    "rsqrt": lambda x: 1 / base.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "silu": lambda x: x * base.sigmoid(x),
    "mish": base.mish,
    "angle": lambda x: where(x < 0, math.pi, where(is_nan(x), x, 0)),
}
_BINARY: dict[str, Callable[..., Tensor]] = {
    "mul": times,
    "atan2": _each(tirx.atan2),
    "copysign": _each(tirx.copysign),
    "hypot": hypot,
}
_EXACT_BINARY: dict[str, Callable[..., Tensor]] = {
    "maximum": larger,
    "minimum": smaller,
    "fmax": lambda a, b: where(is_nan(a), b, where(is_nan(b), a, larger(a, b))),
    "fmin": lambda a, b: where(is_nan(a), b, where(is_nan(b), a, smaller(a, b))),
    "bitwise_and": _or_on_bools(tirx.And, tirx.BitwiseAnd),
    "bitwise_or": _or_on_bools(tirx.Or, tirx.BitwiseOr),
    "bitwise_xor": _or_on_bools(tirx.NE, tirx.BitwiseXor),
}
operators({f"{name} prims.{name}": _in_result_dtype(f, 1) for name, f in _UNARY.items()})
operators({f"{name} prims.{name}": _in_result_dtype(f, 2) for name, f in _BINARY.items()})
operators({f"{name} prims.{name}": _in_result_dtype(f, 2, as_tensor) for name, f in _EXACT_BINARY.items()})
operators(
    {
        f"{name} prims.{name}": _comparison(getattr(tirx, name.upper()))
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    }
)
operators(
    {
        "add prims.add": lambda a, b, *, alpha=1, dtype: plus(operand(a, dtype), scaled(b, alpha, dtype)),
        "sub prims.sub": lambda a, b, *, alpha=1, dtype: operand(a, dtype) - scaled(b, alpha, dtype),
        "floor_divide": lambda a, b, *, dtype: divide(a, b, rounding_mode="floor", dtype=dtype),
        "remainder prims.remainder": lambda a, b, *, dtype: base.modulo(*_division(a, b, dtype)),
        "fmod prims.fmod": lambda a, b, *, dtype: base.modulo(*_division(a, b, dtype), fmod=1),
        "neg prims.neg": lambda x: -x,
        "abs prims.abs": absolute,
        "sign prims.sign": lambda x: x if x.dtype == "bool" else where(is_nan(x), 0, base.sign(x)),
        "signbit prims.signbit": _sign_bit,
        "floor prims.floor": _on_floats(base.floor),
        "ceil prims.ceil": _on_floats(base.ceil),
        "trunc prims.trunc": _on_floats(_truncated),
        "round.default prims.round": _on_floats(base.rounded),
        "isnan": _is_float_with(is_nan),
        "isinf": _is_float_with(base.is_infinite),
        "prims.isfinite": _is_float_with(lambda x: absolute(x) < math.inf),
        "logical_and": _logical(tirx.And),
        "logical_or": _logical(tirx.Or),
        "logical_xor": _logical(tirx.NE),
        "logical_not": lambda x: logical_not(x.astype("bool")),
        "bitwise_not prims.bitwise_not": lambda x: apply(
            tirx.Not if x.dtype == "bool" else tirx.BitwiseNot, x
        ),
        "bitwise_left_shift __lshift__ prims.shift_left": _shift("LEFT"),
        "bitwise_right_shift __rshift__ prims.shift_right_arithmetic": _shift("RIGHT"),
        "where.self prims.where": lambda c, a, b, *, dtype: where(
            c.astype("bool"), as_tensor(a, dtype), as_tensor(b, dtype)
        ),
        "relu": lambda x: maximum(x, 0),
        "leaky_relu": lambda x, slope: base.leaky_relu(base.widened(x), slope),
        "gelu": lambda x, *, approximate: base.gelu(x, approximate=approximate),
        "fake_quantize_per_tensor_affine": lambda x, scale, zero, low, high: fake_quantize(
            x, scale, zero, None, low, high
        ),
    }
)
