"""The derivative of each operation. Gradients are computed in float32, or in float64 beside that type."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from tvm import ir, tirx

from ..tir.data import convert, filled
from ..tir.ir import COMPARISONS, Buffer, Expr, Load, dtype, loads, operator
from ..util.errors import BuildError


@dataclass(frozen=True, eq=False)
class Guard:
    test: Expr
    is_lazy: bool  # it may keep an index within bounds, so what it guards must not be computed without it

    def on(self, value: Expr) -> Expr:
        return (tirx.if_then_else if self.is_lazy else tirx.Select)(self.test, value, filled(value, 0))


@dataclass(frozen=True, eq=False)
class Share:
    """What one use of an element adds to its gradient, where all the guards hold. The first is outermost."""

    load: Load
    value: Expr
    guards: tuple[Guard, ...]

    @property
    def guarded(self) -> Expr:
        value = self.value
        for guard in reversed(self.guards):
            value = guard.on(value)
        return value


def wide(kind: object) -> str:
    return "float64" if str(kind) == "float64" else "float32"


def widened(value: Expr) -> Expr:
    return value.astype(wide(dtype(value)))


def _sign(x: Expr) -> Expr:
    return tirx.Select(x > 0, filled(x, 1), tirx.Select(x < 0, filled(x, -1), filled(x, 0)))


def _unless(test: Expr, value: Expr) -> Expr:
    return tirx.Select(test, filled(value, 0), value)


def _of_base(g: Expr, _: Expr, a: Expr, b: Expr) -> Expr:
    if isinstance(b, tirx.FloatImm):
        return g * (b * (a if b.value == 2 else tirx.power(a, filled(a, b.value - 1)))) if b.value else b
    return _unless(tirx.EQ(b, filled(b, 0)), g * (b * tirx.power(a, b - 1)))


def _of_exponent(g: Expr, y: Expr, a: Expr, b: Expr) -> Expr:
    return _unless(tirx.And(tirx.EQ(a, filled(a, 0)), b >= 0), g * (y * tirx.log(a)))


def _passed(g: Expr, *_: Expr) -> Expr:
    return g


_REMAINDER = _passed, lambda g, y, a, b: g * tirx.nearbyint((y - a) / b)
# For each operand, its gradient from that of the result, the result, and the operands.
_RULES: dict[object, tuple[Callable[..., Expr], ...]] = {
    tirx.Cast: (_passed,),
    tirx.Add: (_passed, _passed),
    tirx.Sub: (_passed, lambda g, *_: -g),
    tirx.Mul: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    tirx.Div: (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    tirx.Mod: _REMAINDER,
    tirx.FloorMod: _REMAINDER,
    "fmod": _REMAINDER,
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, _passed),
    "pow": (_of_base, _of_exponent),
    "atan2": (lambda g, y, a, b: g * b / (a * a + b * b), lambda g, y, a, b: -g * a / (a * a + b * b)),
    "hypot": (lambda g, y, a, b: g * a / y, lambda g, y, a, b: g * b / y),
    "copysign": (lambda g, y, a, b: g * _sign(a) * _sign(y), lambda g, *_: filled(g, 0)),
    "fabs": (lambda g, y, x: g * _sign(x),),
    "sqrt": (lambda g, y, x: g / (2 * y),),
    "rsqrt": (lambda g, y, x: -0.5 * g * (y * y * y),),
    "exp": (lambda g, y, x: g * y,),
    "exp2": (lambda g, y, x: g * y * math.log(2),),
    "exp10": (lambda g, y, x: g * y * math.log(10),),
    "log": (lambda g, y, x: g / x,),
    "log2": (lambda g, y, x: g / (x * math.log(2)),),
    "log10": (lambda g, y, x: g / (x * math.log(10)),),
    "log1p": (lambda g, y, x: g / (1 + x),),
    "sigmoid": (lambda g, y, x: g * (y * (1 - y)),),
    "erf": (lambda g, y, x: g * (tirx.exp(-x * x) * (2 / math.sqrt(math.pi))),),
    "sin": (lambda g, y, x: g * tirx.cos(x),),
    "cos": (lambda g, y, x: -g * tirx.sin(x),),
    "tan": (lambda g, y, x: g * (1 + y * y),),
    "sinh": (lambda g, y, x: g * tirx.cosh(x),),
    "cosh": (lambda g, y, x: g * tirx.sinh(x),),
    "tanh": (lambda g, y, x: g * (1 - y * y),),
    "asin": (lambda g, y, x: g / tirx.sqrt(1 - x * x),),
    "acos": (lambda g, y, x: -g / tirx.sqrt(1 - x * x),),
    "atan": (lambda g, y, x: g / (1 + x * x),),
    "asinh": (lambda g, y, x: g / tirx.sqrt(x * x + 1),),
    "acosh": (lambda g, y, x: g / tirx.sqrt(x * x - 1),),
    "atanh": (lambda g, y, x: g / (1 - x * x),),
}
_STEPS = frozenset(["floor", "ceil", "trunc", "round", "nearbyint", tirx.FloorDiv])


def _compares_floats(test: Expr) -> bool:
    if isinstance(test, tirx.And | tirx.Or):
        return _compares_floats(test.a) and _compares_floats(test.b)
    return isinstance(test, COMPARISONS) and "float" in dtype(test.a)


def _operands(node: Expr) -> list[Expr]:
    if isinstance(node, ir.Call):
        return list(node.args)
    if isinstance(node, tirx.Select):
        return [node.condition, node.true_value, node.false_value]
    return [node.value] if isinstance(node, tirx.Cast) else [node.a, node.b]


def shares(
    node: Expr,
    gradient: Expr,
    active: Collection[Buffer],
    guards: tuple[Guard, ...] = (),
    stored: Load = None,
) -> Iterator[Share]:
    """Hand the gradient of `node` down to its loads of the `active` buffers. `stored` may hold its value."""

    def is_active(part: Expr) -> bool:
        return "float" in dtype(part) and any(load.source in active for load in loads(part))

    kind = operator(node) or type(node)
    if not is_active(node) or kind in _STEPS:
        return
    gradient = convert(gradient, wide(dtype(node)))
    if isinstance(node, ir.TensorLoad):
        yield from [Share(node, gradient, guards)] * (node.source in active)
        return
    operands = _operands(node)
    if kind in (tirx.Select, "if_then_else"):
        test, then, otherwise = operands
        is_lazy = kind is not tirx.Select and not _compares_floats(test)
        yield from shares(then, gradient, active, (*guards, Guard(test, is_lazy)))
        yield from shares(otherwise, gradient, active, (*guards, Guard(tirx.Not(test), is_lazy)))
    elif kind in (tirx.Max, tirx.Min):
        # A tie is shared. Beside a constant it gives nothing, as in a ReLU.
        is_shared = all(map(is_active, operands))
        loses = {tirx.Max: (tirx.LE, tirx.LT), tirx.Min: (tirx.GE, tirx.GT)}[kind][is_shared]
        part = tirx.Select(tirx.EQ(*operands), gradient * 0.5, gradient) if is_shared else gradient
        for own, other in (operands, operands[::-1]):
            yield from shares(own, part, active, (*guards, Guard(tirx.Not(loses(own, other)), False)))
    elif kind in _RULES:
        values = [
            widened(x) if "float" in dtype(x) else x for x in (node if stored is None else stored, *operands)
        ]
        for operand, rule in zip(operands, _RULES[kind], strict=True):
            if is_active(operand):
                yield from shares(operand, rule(gradient, *values), active, guards)
    else:
        name = getattr(operands[0], "value", "") if "extern" in str(kind) else kind
        raise BuildError(f'it calls "{name}", whose derivative is not known')
