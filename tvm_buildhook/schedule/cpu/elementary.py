"""exp, sigmoid, tanh, log, erf and the usual powers as plain arithmetic, which vectorizes.

For a vector `llvm.exp`, LLVM calls libm once a lane. These are right to a few units in the last place over
the whole range, subnormals, infinities and NaN included, and do not depend on the user's libm.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tvm import tirx

from ...tir.ir import Expr, dtype, operator

_LN2 = 0.6931471805599453
# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469057e-4


@dataclass(frozen=True)
class _Format:
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int


_NARROW = ("float16", "bfloat16")
_FORMATS = {"float32": _Format("int32", 23, 127, 7, 4), "float64": _Format("int64", 52, 1023, 13, 10)}


class _Formula:
    """One expression under construction. Values used twice are named, or the tree would grow at each."""

    def __init__(self, kind: str) -> None:
        self.kind, self.format = kind, _FORMATS[kind]
        self._names: list[tuple[Expr, Expr]] = []

    def let(self, value: Expr) -> Expr:
        """Name a number. Not a condition: TVM's analyzer fails on a name for a vector of booleans."""
        self._names.append((tirx.Var("t", value.ty), value))
        return self._names[-1][0]

    def close(self, result: Expr) -> Expr:
        for var, value in reversed(self._names):
            result = tirx.Let(var, value, result)
        return result

    def real(self, value: float) -> Expr:
        return tirx.const(value, self.kind)

    def integer(self, value: int) -> Expr:
        return tirx.const(value, self.format.integer)

    def bits(self, value: Expr) -> Expr:
        return tirx.reinterpret(self.format.integer, value)

    def from_exponent(self, biased: Expr) -> Expr:
        return tirx.reinterpret(self.kind, biased << self.integer(self.format.fraction_bits))

    def polynomial(self, x: Expr, coefficients: Sequence[float]) -> Expr:
        result = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result * x + self.real(coefficient)
        return result

    def at_most(self, x: Expr, limit: float) -> Expr:
        """A minimum that keeps a NaN."""
        return self.let(tirx.Select(self.real(limit) < x, self.real(limit), x))

    def with_sign(self, magnitude: Expr, of: Expr) -> Expr:
        sign = self.bits(of) ^ self.bits(tirx.abs(of))
        return tirx.reinterpret(self.kind, self.bits(magnitude) | sign)

    def split_exp(self, x: Expr, offset: int) -> tuple[Expr, Expr]:
        """`n + offset` and `q` such that exp(x) = 2**n * (1 + q). The first must not be negative."""
        # Adding this rounds to an integer, and leaves that integer in the low bits.
        shifter = self.real(1.5 * 2.0**self.format.fraction_bits + offset)
        shifted = self.let(x * self.real(1 / _LN2) + shifter)
        n = self.let(shifted - shifter)
        r = self.let(n * self.real(-_LN2_LOW) + self.let(n * self.real(-_LN2_HIGH) + x))
        series = [1 / math.factorial(k) for k in range(2, self.format.exp_terms + 1)]
        exponent = self.bits(shifted) & self.integer(4 * self.format.bias + 3)
        return self.let(exponent), self.let(r * r * self.polynomial(r, series) + r)


def _exp(f: _Formula, x: Expr) -> Expr:
    bias = f.format.bias
    vanishes = x < f.real(-(bias + f.format.fraction_bits + 1) * _LN2)
    # Masked-out scores are common, and an underflow is slow on many processors: compute exp(0) for them.
    x = f.at_most(f.let(tirx.Select(vanishes, f.real(0), x)), (bias + 2) * _LN2)
    exponent, q = f.split_exp(x, 2 * bias)
    # 2**n in two factors, since it is itself out of range where the result is subnormal or nearly infinite.
    half = f.let(exponent >> f.integer(1))
    result = (q + f.real(1)) * f.from_exponent(half) * f.from_exponent(exponent - half)
    return tirx.Select(vanishes, f.real(0), result)


def _sigmoid(f: _Formula, x: Expr) -> Expr:
    small = f.let(_exp(f, f.let(tirx.abs(x) * f.real(-1))))
    return tirx.Select(x < f.real(0), small, f.real(1)) / (small + f.real(1))


def _tanh(f: _Formula, x: Expr) -> Expr:
    exponent, q = f.split_exp(f.at_most(f.let(tirx.abs(x) * f.real(2)), 40), f.format.bias)
    power = f.let(f.from_exponent(exponent))
    expm1 = f.let(power * q + f.let(power - f.real(1)))
    return f.with_sign(expm1 / (expm1 + f.real(2)), x)


def _log(f: _Formula, x: Expr) -> Expr:
    width, bias = f.format.fraction_bits, f.format.bias
    subnormal = x < f.real(2.0 ** (1 - bias))
    normal = tirx.Select(subnormal, x * f.real(2.0**width), x)
    # x = 2**n * (1 + m), with 1 + m between sqrt(1/2) and sqrt(2).
    root_half = f.integer(((bias - 2) << width) + int(math.sqrt(2) * 2**width))
    offset = f.let(f.bits(tirx.abs(normal)) - root_half)
    exponent = (offset >> f.integer(width)).astype("int32").astype(f.kind)
    n = f.let(exponent - tirx.Select(subnormal, f.real(width), f.real(0)))
    m = f.let(tirx.reinterpret(f.kind, (offset & f.integer(2**width - 1)) + root_half) - f.real(1))
    # log(1 + m) = 2 atanh(s), and 2 s = m - s m.
    s = f.let(m / (m + f.real(2)))
    square = f.let(s * s)
    tail = square * f.polynomial(square, [2 / (2 * k + 3) for k in range(f.format.log_terms)])
    result = n * f.real(_LN2_HIGH) + f.let(f.let(s * (tail - m) + n * f.real(_LN2_LOW)) + m)
    infinity = f.real(math.inf)
    # The square root is what the logarithm is for infinity, NaN and negative numbers.
    special = tirx.Select(tirx.EQ(x, f.real(0)), f.real(-math.inf), tirx.sqrt(x))
    return tirx.Select(tirx.And(f.real(0) < x, x < infinity), result, special)


# erf(x) = y / sqrt(1 + y * y) with y = x + x * p(x * x). These make the largest relative error of erf least.
_ERF = (
    0.128379151,
    0.342222601,
    0.0804573372,
    0.0126533536,
    0.00137962284,
    0.000146160644,
    6.28305907e-06,
    2.05386209e-06,
    -1.37176428e-07,
    1.35932998e-08,
)


def _erf(f: _Formula, x: Expr) -> Expr:
    x = f.at_most(f.let(tirx.Select(x < f.real(-6), f.real(-6), x)), 6)
    y = f.let(x * f.polynomial(f.let(x * x), _ERF) + x)
    return y / tirx.sqrt(y * y + f.real(1))


def _root(f: _Formula, x: Expr) -> Expr:
    """The power of a half, which differs from the square root at -0 and -inf."""
    return tirx.Select(tirx.EQ(x, f.real(-math.inf)), f.real(math.inf), tirx.abs(tirx.sqrt(x)))


_Function = Callable[[_Formula, Expr], Expr]
_FUNCTIONS: dict[str, _Function] = {"exp": _exp, "sigmoid": _sigmoid, "tanh": _tanh, "log": _log, "erf": _erf}
_POWERS: dict[float, _Function] = {
    2: lambda f, x: x * x,
    3: lambda f, x: x * x * x,
    -1: lambda f, x: f.real(1) / x,
    0.5: _root,
    -0.5: lambda f, x: f.real(1) / _root(f, x),
}


def _function_for(call: Expr) -> _Function | None:
    name = operator(call)
    if name == "pow" and isinstance(call.args[1], tirx.FloatImm):
        found = _POWERS.get(call.args[1].value)
    else:
        found = _FUNCTIONS.get(name)
    kinds = (*_NARROW, "float32") if name == "erf" else (*_NARROW, *_FORMATS)
    return found if found and dtype(call) in kinds else None


def covers(call: Expr) -> bool:
    return _function_for(call) is not None


def expand(call: Expr) -> Expr:
    """The formula for `call`, or `call` itself if there is none."""
    if (function := _function_for(call)) is None:
        return call
    kind = dtype(call)
    formula = _Formula("float32" if kind in _NARROW else kind)
    x = formula.let(call.args[0].astype(formula.kind))
    return formula.close(function(formula, x)).astype(kind)
