"""Circular functions and their inverses."""

from __future__ import annotations

import math

from ..builder import Builder
from ..scalars import F32, I32, U32, Scalar
from ..spirv import Glsl, Op, StorageClass
from ..values import Value, Variable, subroutine
from . import reals
from .floats import copysign, decompose, isfinite, isinf, isnan, polynomial, signbit, sqrt

_NEAR_BITS = 12  # below 2 to this power, subtracting multiples of π/2 in a few parts is exact enough
_LIMB = 16  # a product of two limbs and two carries fits 32 bits, so float32 needs no Int64
_MASK = (1 << _LIMB) - 1
_LEADING_ZEROS = 4 * _LIMB  # of the table, so that the window of the smallest far argument starts inside it


def _window_limbs(scalar: Scalar) -> int:
    """Enough for the argument's bits, the worst cancellation, and the result's bits."""
    return 6 if scalar == F32 else 12


def _two_over_pi(builder: Builder, scalar: Scalar) -> int:
    """Declare the bits of 2/π. Each entry has a limb in its upper half, and the next in its lower."""
    count = (_LEADING_ZEROS + scalar.bias) // _LIMB + _window_limbs(scalar)
    number = int(2 / reals.pi() * 2 ** ((count + 1) * _LIMB - _LEADING_ZEROS))
    entries = [builder.constant(U32, number >> (count - 1 - index) * _LIMB) for index in range(count)]
    array = builder.array_type(U32, count)
    return builder.variable(
        StorageClass.Private, array, builder.new_global(Op.ConstantComposite, array, *entries)
    )


def _reduce_far(x: Value) -> tuple[Value, Value]:
    """Payne and Hanek's method: multiply by just those bits of 2/π that matter modulo 4."""
    builder, width, count = x.builder, x.type.fraction_bits, _window_limbs(x.type)
    table = builder.once(("2/pi", x.type), lambda: _two_over_pi(builder, x.type))
    word = builder.scalar_type(U32)
    start = (decompose(x)[1] + (_LEADING_ZEROS - width - 2)).bits
    window = []  # like all limbs here, least significant first
    for index in reversed(range(count)):
        pointer = builder.element(StorageClass.Private, word, table, (start / _LIMB + index).id)
        entry = Value(builder, builder.effect(Op.Load, word, pointer), U32)
        window.append(entry << start % _LIMB >> _LIMB)

    significand = x.bits & (1 << width) - 1 | 1 << width
    product = [start.like(0)] * count
    for row in range(width // _LIMB + 1):
        limb, carry = (significand >> row * _LIMB).to(U32) & _MASK, start.like(0)
        for column in range(row, count):
            total = limb * window[column - row] + product[column] + carry
            product[column], carry = total & _MASK, total >> _LIMB

    # The top two bits count quadrants. From half a quadrant on, measure back from the next one.
    point = _LIMB - 2
    back = (product[-1] >> point - 1 & 1).eq(1)
    quadrant = (product[-1] + (1 << point - 1)) >> point
    fraction = x.like(0)
    for index, limb in enumerate(product):
        mask = _MASK if index < count - 1 else (1 << point) - 1
        fraction = fraction * 2.0**-_LIMB + (back.select(~limb, limb) & mask).to(x.type)
    r = fraction * (math.pi / 2 * 2.0**-point)
    return back.select(-r, r), quadrant.to(I32)


def _reduce(x: Value) -> tuple[Value, Value]:
    """Write |x| as r + q·π/2, with |r| up to π/4. Only the last two bits of q are given."""
    precision = x.type.fraction_bits + 1
    r = abs(x)
    k = (r * (2 / math.pi)).glsl(Glsl.RoundEven)
    for part in reals.split(reals.pi() / 2, *[precision - _NEAR_BITS] * 3, precision):
        r = k.glsl(Glsl.Fma, -part, r)
    angle, quadrant = Variable.holding(r), Variable.holding(k.to(I32))

    def far() -> None:
        r, q = _reduce_far(x)
        angle.set(isfinite(x).select(r, math.nan))
        quadrant.set(q)

    x.builder.branch((abs(x) >= 2.0**_NEAR_BITS).id, far)
    return angle.get(), quadrant.get()


def _sine(r: Value, quadrant: Value) -> Value:
    """Give sin(r + quadrant·π/2)."""
    terms = range(1, 6 if r.type == F32 else 9)
    square = r * r
    sine = r + r * square * polynomial(square, [(-1) ** n / math.factorial(2 * n + 1) for n in terms])
    cosine = 1 + square * polynomial(square, [(-1) ** n / math.factorial(2 * n) for n in terms])
    size = (quadrant & 1).eq(0).select(sine, cosine)
    return (quadrant & 2).eq(0).select(size, -size)


@subroutine
def sin(x: Value) -> Value:
    result = _sine(*_reduce(x))
    return signbit(x).select(-result, result)


@subroutine
def cos(x: Value) -> Value:
    r, quadrant = _reduce(x)
    return _sine(r, quadrant + 1)


@subroutine
def tan(x: Value) -> Value:
    r, quadrant = _reduce(x)
    result = _sine(r, quadrant) / _sine(r, quadrant + 1)
    return signbit(x).select(-result, result)


@subroutine
def atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    small, large = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    # Vulkan promises nothing of a division by the largest floats.
    shrink = (large > 2.0**100).select(x.like(0.25), 1)
    ratio = isinf(large).select(isinf(small).to(x.type), small * shrink / (large * shrink))
    ratio = (large > 0).select(ratio, 0)

    turned = ratio > math.sqrt(2) - 1  # tan(π/8)
    t = turned.select((ratio - 1) / (ratio + 1), ratio)
    terms = range(1, 10 if x.type == F32 else 21)
    angle = t + t * (t * t) * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in terms])
    angle = turned.select(math.pi / 4 + angle, angle)
    angle = steep.select(math.pi / 2 - angle, angle)
    angle = signbit(x).select(math.pi - angle, angle)
    return (isnan(x) | isnan(y)).select(math.nan, copysign(angle, y))


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


@subroutine
def asin(x: Value) -> Value:
    return atan2(x, sqrt((1 - x) * (1 + x)))


@subroutine
def acos(x: Value) -> Value:
    return atan2(sqrt((1 - x) * (1 + x)), x)
