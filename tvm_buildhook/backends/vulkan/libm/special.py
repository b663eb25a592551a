"""Hyperbolic functions and the error function."""

from __future__ import annotations

import math

from ..scalars import F32
from ..spirv import Glsl
from ..values import Value, subroutine
from . import reals
from .exponential import exp, exp_parts, expm1, log, log1p
from .floats import copysign, polynomial, scale

_LARGE = 2.0**28  # beside its square, one is lost even in a float64


def _half_exp(x: Value) -> Value:
    """Give exp(x) / 2, which is finite a little longer than exp(x)."""
    p, k = exp_parts(x)
    return scale(1 + p, k - 1)


@subroutine
def sinh(x: Value) -> Value:
    t = expm1(abs(x))
    return copysign((abs(x) < 20).select(0.5 * (t + t / (t + 1)), _half_exp(abs(x))), x)


@subroutine
def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return (abs(x) < 20).select(half + 0.25 / half, half)


@subroutine
def tanh(x: Value) -> Value:
    t = expm1(2 * abs(x).clamp(0, 20))
    # A device's division may be inexact, and the second form still reaches one and never passes it.
    return copysign((t < 2).select(t / (t + 2), 1 - 2 / (t + 2)), x)


@subroutine
def asinh(x: Value) -> Value:
    a = abs(x)
    moderate = log1p(a + a * a / (1 + (1 + a * a).glsl(Glsl.Sqrt)))
    return copysign((a < _LARGE).select(moderate, log(a) + float(reals.ln(2))), x)


@subroutine
def acosh(x: Value) -> Value:
    t = x - 1
    moderate = log1p(t + (t * (t + 2)).glsl(Glsl.Sqrt))
    return (x < 1).select(math.nan, (x < _LARGE).select(moderate, log(x) + float(reals.ln(2))))


@subroutine
def atanh(x: Value) -> Value:
    a = abs(x)
    edge = a.eq(1).select(x.like(math.inf), math.nan)
    return copysign((a < 1).select(0.5 * log1p(2 * a / (1 - a)), edge), x)


@subroutine
def erf(x: Value) -> Value:
    near_terms, far_terms, saturation = (11, 7, 4.0) if x.type == F32 else (18, 16, 6.0)
    factor = 2 / math.sqrt(math.pi)
    taylor = [factor * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(near_terms)]
    a, shift = abs(x).clamp(0, saturation), 2.0
    scaled = polynomial((a - shift) / (a + shift), reals.scaled_erfc(far_terms, 1.0, saturation, shift))
    return copysign((a < 1).select(a * polynomial(a * a, taylor), 1 - exp(-a * a) * scaled), x)
