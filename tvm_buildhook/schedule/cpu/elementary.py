"""Replaces calls of math functions with what vectorizes: arithmetic for the usual powers, or our own."""

from __future__ import annotations

import math
from collections.abc import Callable

from tvm import tirx

from ...tir import vector_math
from ...tir.data import filled
from ...tir.ir import Expr, dtype, operator
from ...tir.lets import named


def _root(x: Expr) -> Expr:
    """The power of a half, which differs from the square root at -0 and -inf."""
    return tirx.Select(tirx.EQ(x, filled(x, -math.inf)), filled(x, math.inf), tirx.abs(tirx.sqrt(x)))


_POWERS: dict[float, Callable[[Expr], Expr]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: lambda x: filled(x, 1) / x,
    0.5: _root,
    -0.5: lambda x: filled(x, 1) / _root(x),
}


def _power_for(call: Expr) -> Callable[[Expr], Expr] | None:
    is_known = operator(call) == "pow" and isinstance(call.args[1], tirx.FloatImm)
    return _POWERS.get(call.args[1].value) if is_known else None


def covers(call: Expr) -> bool:
    return _power_for(call) is not None or vector_math.covers(call)


def expand(call: Expr) -> Expr:
    """Give `call` itself if it is not covered."""
    if operator(call) == "nearbyint" and dtype(call) == "float32":
        return tirx.round(call.args[0])  # the same instruction, but of the two TVM vectorizes only this
    if power := _power_for(call):
        kind = dtype(call)
        return named(call.args[0].astype("float64" if kind == "float64" else "float32"), power).astype(kind)
    return vector_math.marked(call) if vector_math.covers(call) else call
