"""Gives a padded copy to a sliding window that tests its own bounds, as a handwritten convolution does.

The test is then made once for each element, and the sum gets vectors.
"""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, sym, tirx

from ...tir.data import INDEX_TYPES
from ...tir.ir import (
    COMPARISONS,
    Expr,
    constant,
    dtype,
    loads,
    nodes,
    operator,
    rewrite,
    same,
    substitute,
    uses,
    widen,
)
from ..stages import Axis, Stage


def take_out(stage: Stage) -> list[Stage]:
    """Give the stage, after the one that makes its copy."""
    if not stage.reduced:
        return [stage]
    kinds = ir.Call, tirx.Select
    choices = (
        x for x in nodes(stage.value, kinds) if isinstance(x, tirx.Select) or operator(x) == "if_then_else"
    )
    choice = next(choices, None)  # a later one may be under this one's guard
    if choice is None or len(loads(choice)) != 1 or not (found := _copy(stage, choice)):
        return [stage]
    copy, read = found
    return [copy, replace(stage, value=rewrite(stage.value, kinds, lambda x: read if same(x, choice) else x))]


def _copy(stage: Stage, choice: Expr) -> tuple[Stage, Expr] | None:
    """Give the stage that computes `choice` once for each element of its load, and the read of that."""
    (load,), old = loads(choice), [*stage.axes, *stage.reduced]
    axes, subscripts, values = list[Axis](), list[Expr](), dict[Expr, Expr]()
    for index in load.indices:
        moving = [axis for axis in old if uses(index, axis.var)]
        if not moving:
            continue
        var = tirx.Var("padded", moving[0].var.ty)
        if any(uses(subscripts, axis.var) for axis in moving):
            return None
        if len(moving) == 1:
            extent, subscript, values[moving[0].var] = moving[0].extent, moving[0].var, var
        elif len(moving) == 2 and (window := _window(index, *moving)):
            near, far, step = window
            subscript, values[near.var] = far.var * step + near.var, var - far.var * step
            extent = tirx.min(far.extent, 1) * ((far.extent - 1) * step + near.extent)
        else:
            return None
        axes.append(Axis(var, extent))
        subscripts.append(subscript)
    if all(isinstance(subscript, ir.Var) for subscript in subscripts):
        return None
    simplify, kind = sym.Analyzer().simplify, dtype(axes[0].var)

    def compared(test: Expr) -> Expr:
        is_index = dtype(test.a) in INDEX_TYPES and not loads(test)
        return type(test)(*(simplify(widen(side, kind)) for side in (test.a, test.b))) if is_index else test

    value = rewrite(substitute(choice, values), COMPARISONS, compared)
    value = rewrite(value, ir.TensorLoad, lambda x: tirx.BufferLoad(x.source, list(map(simplify, x.indices))))
    if uses(value, *(axis.var for axis in old)):
        return None
    buffer = tirx.decl_buffer([axis.extent for axis in axes], dtype(choice), "padded", layout=None)
    element = tirx.BufferLoad(buffer, [axis.var for axis in axes])
    return Stage(tuple(axes), (), element, value, None), tirx.BufferLoad(buffer, subscripts)


def _window(index: Expr, *pair: Axis) -> tuple[Axis, Axis, int] | None:
    """Read `index` as `far * step + near` and a constant, if that leaves no element out between its ends."""
    for near, far in (pair[::-1], pair):
        line = sym.detect_linear_equation(index, [near.var, far.var])
        step = constant(line[1]) if len(line) and constant(line[0]) == 1 else None
        if step is not None and 0 < step <= (constant(near.extent) or 0):
            return near, far, step
    return None
