"""Exponentials, logarithms and powers."""

from __future__ import annotations

import math
from fractions import Fraction

from ..scalars import F32, I32
from ..spirv import Glsl
from ..values import Value, subroutine
from . import reals
from .floats import (
    decompose,
    exact_product,
    exact_sum,
    isfinite,
    isinf,
    isnan,
    iszero,
    polynomial,
    scale,
    signbit,
)

_EXPONENT_BITS = 11


def _ln2(x: Value) -> list[float]:
    """Give ln 2 in two parts. The first times any exponent is exact."""
    precision = x.type.fraction_bits + 1
    return reals.split(reals.ln(2), precision - _EXPONENT_BITS, precision)


def _times(high: Value, low: Value, factor: Fraction) -> tuple[Value, Value]:
    precision = high.type.fraction_bits + 1
    factor_high, factor_low = reals.split(factor, precision, precision)
    product, error = exact_product(high, high.like(factor_high))
    return product, error + (high * factor_low + low * factor_high)


def _exponent_range(x: Value) -> int:
    """A power of two beyond this one, either way, overflows or is zero."""
    return x.type.bias + x.type.fraction_bits + 3


def _expm1_near_zero(r: Value) -> Value:
    """For |r| up to ln(2) / 2."""
    degree = 7 if r.type == F32 else 13
    return (r * r).glsl(Glsl.Fma, polynomial(r, [1 / math.factorial(n) for n in range(2, degree + 1)]), r)


def exp_parts(x: Value, tail: Value | None = None) -> tuple[Value, Value]:
    """Write exp(x + tail) as (1 + p)·2^k."""
    high, low = _ln2(x)
    limit = _exponent_range(x) * high
    near = x.clamp(-limit, limit)
    k = (near * float(1 / reals.ln(2))).glsl(Glsl.RoundEven)
    r = k.glsl(Glsl.Fma, -low, k.glsl(Glsl.Fma, -high, near))
    if tail is not None:
        r = (abs(x) < limit).select(r + tail, r)
    return _expm1_near_zero(r), k.to(I32)


def _exp(x: Value, tail: Value | None = None) -> Value:
    p, k = exp_parts(x, tail)
    return scale(1 + p, k)


@subroutine
def exp(x: Value) -> Value:
    return _exp(x)


@subroutine
def expm1(x: Value) -> Value:
    p, k = exp_parts(x)
    power_of_two = scale(x.like(1), k)
    return (abs(k) < x.type.fraction_bits).select(p * power_of_two + (power_of_two - 1), scale(1 + p, k) - 1)


@subroutine
def exp2(x: Value) -> Value:
    x = x.clamp(-_exponent_range(x), _exponent_range(x))
    k = x.glsl(Glsl.RoundEven)
    return scale(1 + _expm1_near_zero((x - k) * float(reals.ln(2))), k.to(I32))


@subroutine
def exp10(x: Value) -> Value:
    return _exp(*_times(x, x.like(0), reals.ln(10)))


def _log_reduce(x: Value) -> tuple[Value, Value]:
    """Write |x| as (1 + f)·2^e, with 1 + f within a factor √2 of one."""
    mantissa, exponent = decompose(x)
    large = mantissa > math.sqrt(2)
    return large.select(mantissa * 0.5, mantissa) - 1, large.select(exponent + 1, exponent).to(x.type)


def _atanh_tail(s: Value) -> Value:
    """Give 2·atanh(s) / s - 2. With s = f / (2 + f), 2·atanh(s) is log(1 + f)."""
    terms = 5 if s.type == F32 else 11
    return s * s * polynomial(s * s, [2 / (2 * n + 3) for n in range(terms)])


def _log_near_one(f: Value) -> Value:
    s = f / (2 + f)
    return f - s * (f - _atanh_tail(s))


def _log_pair(x: Value) -> tuple[Value, Value]:
    """Give log|x| as a sum of two floats, for callers that go on to magnify its error."""
    f, exponent = _log_reduce(x)
    denominator, denominator_low = exact_sum(f.like(2), f)
    s = f / denominator
    product, product_low = exact_product(s, denominator)
    s_low = (f - product - product_low - s * denominator_low) / denominator
    ln2_high, ln2_low = _ln2(x)
    high, low = exact_sum(exponent * ln2_high, 2 * s)
    return exact_sum(high, low + (2 * s_low * (1 + s * s) + s * _atanh_tail(s) + exponent * ln2_low))


def _log_edges(x: Value, result: Value) -> Value:
    result = signbit(x).select(math.nan, isfinite(x).select(result, x))
    return iszero(x).select(-math.inf, result)


@subroutine
def log(x: Value) -> Value:
    f, exponent = _log_reduce(x)
    high, low = _ln2(x)
    return _log_edges(x, exponent * high + (_log_near_one(f) + exponent * low))


@subroutine
def log2(x: Value) -> Value:
    f, exponent = _log_reduce(x)
    return _log_edges(x, exponent + _log_near_one(f) * float(1 / reals.ln(2)))


@subroutine
def log10(x: Value) -> Value:
    high, low = _times(*_log_pair(x), 1 / reals.ln(10))
    return _log_edges(x, high + low)


@subroutine
def log1p(x: Value) -> Value:
    rounded = 1 + x
    lost = x - (rounded - 1)
    result = ((x > -1) & (x < 2.0**60)).select(log(rounded) + lost / rounded, log(rounded))
    return rounded.eq(1).select(x, result)


@subroutine
def power(x: Value, y: Value) -> Value:
    high, low = _log_pair(x)
    product, error = exact_product(high, y)
    size = _exp(product, error + low * y)

    grows = (abs(x) > 1) ^ signbit(y)
    size = (iszero(x) | isinf(x) | isinf(y)).select(grows.select(x.like(math.inf), 0), size)
    size = abs(x).eq(1).select(1, size)

    whole = y.glsl(Glsl.Floor).eq(y)
    odd = whole & (y * 0.5).glsl(Glsl.Floor).ne(y * 0.5)
    result = (signbit(x) & odd).select(-size, size)
    undefined = isnan(x) | isnan(y) | (x < 0) & isfinite(x) & ~whole
    return (iszero(y) | x.eq(1)).select(1, undefined.select(math.nan, result))
