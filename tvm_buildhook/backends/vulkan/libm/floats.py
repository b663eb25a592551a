"""Functions on the parts of a float. Special values are told by their bits, which drivers leave alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..scalars import I32
from ..spirv import Glsl
from ..values import Value, Variable, subroutine


def _sign_bit(x: Value) -> int:
    return 1 << (x.type.bits - 1)


def _magnitude(x: Value) -> Value:
    return x.bits & _sign_bit(x) - 1


def _infinity(x: Value) -> int:
    return _sign_bit(x) - (1 << x.type.fraction_bits)


def isnan(x: Value) -> Value:
    return _magnitude(x) > _infinity(x)


def isinf(x: Value) -> Value:
    return _magnitude(x).eq(_infinity(x))


def isfinite(x: Value) -> Value:
    return _magnitude(x) < _infinity(x)


def iszero(x: Value) -> Value:
    return _magnitude(x).eq(0)


def signbit(x: Value) -> Value:
    return x.bits >= _sign_bit(x)


def copysign(x: Value, sign: Value) -> Value:
    return (_magnitude(x) | sign.bits & _sign_bit(x)).bitcast(x.type)


def floor(x: Value) -> Value:
    return copysign(x.glsl(Glsl.Floor), x)  # a device may lose the sign of a zero


def ceil(x: Value) -> Value:
    return copysign(x.glsl(Glsl.Ceil), x)


def trunc(x: Value) -> Value:
    """Lavapipe's Trunc is only as precise as a float32."""
    return copysign(abs(x).glsl(Glsl.Floor), x)


@subroutine
def nearbyint(x: Value) -> Value:
    """Lavapipe's RoundEven is wrong for some float64 values. A sum with no fraction bits rounds rightly."""
    size, whole = abs(x), 2.0**x.type.fraction_bits
    return copysign((size < whole).select(size + whole - whole, size), x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.glsl(Glsl.Fma, x, coefficient)
    return result


def exact_sum(x: Value, y: Value) -> tuple[Value, Value]:
    """Give the rounded sum and its error."""
    total = x + y
    y_part = total - x
    return total, (x - (total - y_part)) + (y - y_part)


def exact_product(x: Value, y: Value) -> tuple[Value, Value]:
    """Give the rounded product and its error. Vulkan's Fma need not be fused, so this multiplies halves."""
    mask = -(1 << (x.type.fraction_bits // 2 + 1))
    x_high, y_high = ((value.bits & mask).bitcast(x.type) for value in (x, y))
    x_low, y_low = x - x_high, y - y_high
    product = x * y
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def scale(x: Value, exponent: Value, steps: int = 2) -> Value:
    """Multiply by a power of two, in steps that are each a normal float."""
    for left in range(steps, 0, -1):
        step = exponent if left == 1 else exponent / left
        x *= ((step + x.type.bias).bits.to(x.type.unsigned) << x.type.fraction_bits).bitcast(x.type)
        exponent -= step
    return x


def decompose(x: Value) -> tuple[Value, Value]:
    """Write the size of a finite x, not zero, as m·2^e with m in [1, 2)."""
    width, bias = x.type.fraction_bits, x.type.bias
    subnormal = _magnitude(x) < 1 << width
    # As an integer it is normal, even on a device that flushes subnormal operands.
    bits = subnormal.select(_magnitude(x).to(x.type).bits, _magnitude(x))
    exponent = (bits >> width).to(I32) - bias
    mantissa = (bits & (1 << width) - 1 | bias << width).bitcast(x.type)
    return mantissa, subnormal.select(exponent - (bias + width - 1), exponent)


@subroutine
def ldexp(x: Value, exponent: Value) -> Value:
    limit = 3 * (x.type.bias - 1)
    return scale(x, exponent.clamp(-limit, limit).to(I32), steps=3)


def sqrt(x: Value) -> Value:
    return (x < 0).select(math.nan, x.glsl(Glsl.Sqrt))


@subroutine
def hypot(x: Value, y: Value) -> Value:
    _, exponent = decompose(abs(x).max(abs(y)))
    small_x, small_y = scale(x, -exponent), scale(y, -exponent)
    length = scale((small_x * small_x + small_y * small_y).glsl(Glsl.Sqrt), exponent)
    return (isinf(x) | isinf(y)).select(math.inf, length)


@subroutine
def fmod(x: Value, y: Value) -> Value:
    """Long division, a bit at a time, so the remainder is exact however large the quotient."""
    (dividend, x_exponent), (divisor, y_exponent) = decompose(x), decompose(y)
    rest, left = Variable.holding(dividend), Variable.holding(x_exponent - y_exponent)
    with x.builder.loop(lambda: (left.get() >= 0).id, lambda: left.set(left.get() - 1)):
        current = rest.get()
        rest.set((current >= divisor).select(current - divisor, current) * 2)
    result = (_magnitude(x) < _magnitude(y)).select(x, copysign(scale(rest.get(), y_exponent - 1), x))
    return (~isfinite(x) | isnan(y) | iszero(y)).select(math.nan, result)


@subroutine
def nextafter(x: Value, y: Value) -> Value:
    outward = (_magnitude(y) > _magnitude(x)) & ~(signbit(x) ^ signbit(y))
    bits = iszero(x).select(y.bits & _sign_bit(x) | 1, outward.select(x.bits + 1, x.bits - 1))
    same = x.bits.eq(y.bits) | iszero(x) & iszero(y)
    return (isnan(x) | isnan(y)).select(math.nan, same.select(y.bits, bits).bitcast(x.type))
