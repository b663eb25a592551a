"""Operators on single elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from ...tir.data import convert, filled
from ...tir.ir import Stmt, dtype, seq, store
from ...util.errors import BuildError
from .. import values
from ..tensors import HALVES, Tensor, apply, broadcast_index, broadcast_shape, by_loops
from .statements import for_each, when, with_variable
from .table import OPERATORS, choice, operator


def as_factor(x: Tensor) -> Tensor:
    """Give a 16-bit float as a float32 that has its rounded value, and is stored in 16 bits."""
    return x.astype("float32", inline=True) if x.dtype in HALVES else x


def widened(x: Tensor) -> Tensor:
    """Give a 16-bit float as a float32. A chain of arithmetic is rounded only at its end."""
    return x.unrounded or as_factor(x)


def _arithmetic(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda x, *others: apply(function, widened(x), *map(widened, others)).astype(x.dtype)


def _each(function: Callable[..., Any]) -> Callable[..., Tensor]:
    return lambda *operands: apply(function, *operands)


def _in_float32(name: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function)
        def rounding_once(x: Tensor, *others: Tensor, **options: Any) -> Tensor:
            return function(widened(x), *map(widened, others), **options).astype(x.dtype)

        return operator(name)(rounding_once)

    return register


exp, log, sqrt, tanh, sigmoid, erf, floor, ceil, log1p = (
    _each(getattr(tirx, name))
    for name in ("exp", "log", "sqrt", "tanh", "sigmoid", "erf", "floor", "ceil", "log1p")
)
maximum, minimum, where, equal, rounded = map(
    _each, (tirx.Max, tirx.Min, tirx.Select, tirx.EQ, tirx.nearbyint)
)
logical_not = _each(tirx.Not)


def raised(x: Any, exponent: Any) -> Any:
    """tirx.power prints a warning for a constant exponent."""
    return tirx.call_intrin(dtype(x), "tirx.pow", x, exponent)


def absolute(x: Tensor) -> Tensor:
    return apply(tirx.abs, x) if x.is_float else maximum(x, -x) if x.dtype.startswith("int") else x


def is_nan(x: Tensor) -> Tensor:
    return apply(lambda x: tirx.Not(tirx.EQ(x, x)), x)


for _name in "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Log Log1p Sigmoid Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    OPERATORS[_name] = _arithmetic(getattr(tirx, _name.lower()))
OPERATORS.update(
    Add=_arithmetic(tirx.Add),
    Sub=_arithmetic(tirx.Sub),
    Mul=_arithmetic(tirx.Mul),
    Div=_arithmetic(tirx.Div),
    Neg=lambda x: -x,
    Less=_each(tirx.LT),
    LessOrEqual=_each(tirx.LE),
    Greater=_each(tirx.GT),
    GreaterOrEqual=_each(tirx.GE),
    Equal=equal,
    And=_each(tirx.And),
    Or=_each(tirx.Or),
    Not=logical_not,
    Xor=lambda a, b: logical_not(equal(a, b)),
    BitwiseAnd=_each(tirx.BitwiseAnd),
    BitwiseOr=_each(tirx.BitwiseOr),
    BitwiseXor=_each(tirx.BitwiseXor),
    BitwiseNot=_each(tirx.BitwiseNot),
    Where=where,
    Abs=absolute,
    IsNaN=is_nan,
    Reciprocal=lambda x: 1 / x,
    Erf=lambda x: erf(x) if x.is_float else erf(x.astype("float32")).astype(x.dtype),
    Floor=lambda x: floor(x) if x.is_float else x,
    Ceil=lambda x: ceil(x) if x.is_float else x,
    Round=rounded,
    Max=lambda *xs: functools.reduce(maximum, xs),
    Min=lambda *xs: functools.reduce(minimum, xs),
    Relu=lambda x: maximum(x, 0),
    Identity=lambda x: x,
)


@operator("Cast")
def cast(x: Tensor, *, to: str, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only float8, which only QuantizeLinear gives."""
    if x.dtype in HALVES and to == "float32":
        return widened(x)
    return apply(lambda x: convert(x, to), x) if to != x.dtype or x.unrounded else x


@operator("BitCast")
def bit_cast(x: Tensor, *, to: str) -> Tensor:
    if np.dtype(to).itemsize != np.dtype(x.dtype).itemsize or to == "bool":
        raise BuildError(f"the bits of {x.dtype} cannot be read as {to}")
    return apply(lambda x: tirx.reinterpret(to, x), x.astype("uint8") if x.dtype == "bool" else x)


@operator("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    node = choice("direction", direction, {"LEFT": tirx.LShift, "RIGHT": tirx.RShift})
    bits = 8 * np.dtype(x.dtype).itemsize
    fits = (count >= 0) & (count < bits)
    shifted = apply(node, x, where(fits, count, bits - 1))
    return shifted if direction == "RIGHT" and x.dtype.startswith("int") else where(fits, shifted, 0)


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    if not a.is_float:
        return apply(tirx.Mod if fmod else tirx.FloorMod, a, b)
    rest = apply(tirx.fmod, widened(a), b := widened(b))
    if not fmod:
        rest = where(
            equal(rest, 0), apply(tirx.copysign, 0, b), where(equal(rest < 0, b < 0), rest, rest + b)
        )
    return rest.astype(a.dtype)


def whole_power(x: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since float64 has too few digits."""
    shape = broadcast_shape(x.shape, exponent.shape)
    base, count = (broadcast_index(own.shape, shape) for own in (x, exponent))
    one = tirx.const(1, exponent.dtype)

    def element(out: Tensor, i: Any, square: Any, bits: Any) -> Stmt:
        step = seq(
            when(tirx.NE(bits & one, one - one), store(out[i], out[i] * square)),
            store(square, square * square),
            store(bits, bits >> one),
        )
        return seq(store(out[i], tirx.const(1, x.dtype)), tirx.While(bits > 0, step))

    def body(out: Tensor, *i: Any) -> Stmt:
        a, b = x[base(i)], exponent[count(i)]
        return with_variable(a, lambda square: with_variable(b, lambda bits: element(out, i, square, bits)))

    result = by_loops(shape, x.dtype, lambda out: for_each(shape, functools.partial(body, out)))
    inverse = where(equal(absolute(x), 1), where(equal(apply(tirx.BitwiseAnd, exponent, 1), 0), 1, x), x * 0)
    return where(exponent < 0, inverse, result)


def _has_exact_constant_power(x: Tensor, exponent: Tensor) -> bool:
    bases, counts = values.known(x), values.known(exponent)
    return bool(bases and counts and max(map(abs, bases)) ** min(max(*counts, 0), 53) < 2**53)


@operator("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    known = (
        values.known(exponent) if exponent.rank <= x.rank and all(n == 1 for n in exponent.shape) else None
    )
    if known in ([1], [2], [3]):
        return functools.reduce(Tensor.__mul__, [widened(x)] * int(known[0])).astype(x.dtype)
    if not x.is_float and not exponent.is_float and not _has_exact_constant_power(x, exponent):
        return whole_power(x, exponent)  # which is not folded, as the formula below is
    kind = "float32" if x.dtype in ("float32", *HALVES) else "float64"
    result = apply(raised, x.astype(kind), exponent.astype(kind))
    # The power of two integers is whole unless it is a fraction, whatever error the device's function has.
    if not x.is_float and not exponent.is_float:
        result = where(exponent < 0, result, rounded(result))
    return result.astype(x.dtype)


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    positive = apply(lambda x: tirx.Select(x > filled(x, 0), filled(x, 1), x), x)
    return positive if x.dtype.startswith("uint") else where(x < 0, -1, positive)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (equal(x, -math.inf) & bool(detect_negative)) | (equal(x, math.inf) & bool(detect_positive))


@operator("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    min, max = (values.single(end) if isinstance(end, Tensor) else end for end in (min, max))
    x = x if min is None else maximum(x, min)
    return x if max is None else minimum(x, max)


@_in_float32("Sum")
def sum_of(*xs: Tensor) -> Tensor:
    return functools.reduce(Tensor.__add__, xs)


@_in_float32("Mean")
def mean_of(*xs: Tensor) -> Tensor:
    return sum_of(*xs) / len(xs)


@_in_float32("Expm1")
def expm1(x: Tensor) -> Tensor:
    """Near 0 the subtraction would cancel, and tanh(x / 2) = (e^x - 1) / (e^x + 1) does not."""
    whole = exp(x)
    return where(absolute(x) < 0.5, tanh(x * 0.5) * (whole + 1), whole - 1)


@_in_float32("Softplus")
def softplus(x: Tensor) -> Tensor:
    return maximum(x, 0) + log1p(exp(-absolute(x)))


@_in_float32("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (absolute(x) + 1)


@_in_float32("Mish")
def mish(x: Tensor) -> Tensor:
    return x * tanh(softplus(x))


@_in_float32("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    if choice("approximation", approximate, {"none": False, "tanh": True}):
        return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (erf(x * math.sqrt(0.5)) + 1)


@_in_float32("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return elu(x, alpha=alpha) * gamma


@_in_float32("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x < 0, expm1(x) * alpha, x)


@_in_float32("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return maximum(x, 0) + minimum(expm1(x / alpha) * alpha, 0)


@_in_float32("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clip(x * alpha + beta, 0, 1)


@_in_float32("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("LeakyRelu", "PRelu")
def leaky_relu(x: Tensor, alpha: Any = 0.01) -> Tensor:
    scaled = x * alpha if isinstance(alpha, Tensor) else (widened(x) * alpha).astype(x.dtype)
    return where(x < 0, scaled, x)


@operator("Shrink")
def shrink(x: Tensor, *, lambd: float = 0.5, bias: float = 0.0) -> Tensor:
    """The standard's own definition casts -lambd to an unsigned type, and its runtimes do not."""
    wide = widened(x) if x.is_float else x.astype("float32" if np.dtype(x.dtype).itemsize < 4 else "float64")
    return where(wide < -lambd, wide + bias, where(wide > lambd, wide - bias, 0)).astype(x.dtype)


@_in_float32("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return where(x > alpha, x, 0)
