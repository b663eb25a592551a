"""Which axis of a stage goes into vector lanes, and how many lanes there are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvm import ir, sym, tirx

from ...tir.ir import (
    DIVISIONS,
    Access,
    Expr,
    Load,
    Var,
    access,
    among,
    below,
    constant,
    dtype,
    itemsize,
    loads,
    nodes,
    operator,
    rewrite,
    same,
    uses,
    widen,
)
from ...tir.meaning.opaque import OPAQUE
from ..stages import Axis, Stage
from . import elementary
from .loops import SHUFFLED_DIVISORS
from .machine import Machine

# Intrinsics that become vector instructions. For any other, LLVM would call libm lane by lane.
_INSTRUCTIONS = frozenset(
    ["fabs", "sqrt", "rsqrt", "floor", "ceil", "trunc", "nearbyint", "reinterpret", OPAQUE]
)
_SHORTEST_PERIOD, _LONGEST_PERIOD = 8, 64


def lanes(machine: Machine, formulas: Sequence[Expr], var: Var) -> int:
    """How many values of `var` to take at once. With 1, the loop is left to LLVM's own vectorizer."""
    if period(formulas, var):
        formulas = within_period(formulas, var)
    # TVM's StorageRewrite fails on a buffer of booleans that is only ever stored to as vectors.
    if any(dtype(formula) == "bool" for formula in formulas):
        return 1
    if any(_guards_a_load(select) for select in nodes(formulas, tirx.Select)):
        return 1
    types = set()
    for load in loads(formulas):
        kind = access(load, var)
        if kind is Access.IRREGULAR or (machine.is_dsp and kind is Access.STRIDED):
            return 1
        if kind is not Access.INVARIANT:
            types.add(dtype(load))
    for node in nodes(formulas, (ir.Call, tirx.Cast, *DIVISIONS)):
        if not uses(node, var):
            continue
        if isinstance(node, ir.Call):
            if operator(node) == "if_then_else" and not uses(node.args[0], var):
                continue
            if operator(node) not in _INSTRUCTIONS and not elementary.covers(node):
                return 1
        elif machine.is_dsp and not isinstance(node, tirx.Cast):
            return 1
        if loads(node) or machine.is_dsp:
            types.add(dtype(node))
    types.update(dtype(formula) for formula in formulas)
    sizes = [itemsize(name) for name in types]
    if machine.is_dsp:
        fits = all("int" in name for name in types) and max(sizes) <= 4
        return machine.vector_bytes // min(sizes) if fits else 1
    # Fill a register with the narrowest type, unless the widest would then take more than four.
    return machine.vector_bytes // max(min(sizes), max(sizes) // 4)


def _is_periodic(node: Expr, var: Var) -> bool:
    """Whether it divides `var`, or `var` and a multiple of the divisor, by an even number."""
    if (constant(node.b) or 1) % 2 or not uses(node.a, var):
        return False
    if node.a.same_as(var):
        return True
    slope, *offset = sym.detect_linear_equation(node.a, [var]) or [None]
    return constant(slope) == 1 and bool(sym.Analyzer().can_prove_equal(offset[0] % node.b, 0))


def period(formulas: Sequence[Expr], var: Var) -> int | None:
    """The most lanes that a vector may have, if a subscript has `var // 8` or `var % 16` in it.

    A vector that starts at a multiple of it then reads packed weights as a run, or once for all lanes.
    """
    subscripts = [load.indices for load in loads(formulas)]
    periodic = [node for node in nodes(subscripts, DIVISIONS) if _is_periodic(node, var)]
    lasts = [last for indices in subscripts for last in indices[-1:] if isinstance(last, tirx.FloorDiv)]

    def is_shuffled(node: Expr) -> bool:
        return node.b.value in SHUFFLED_DIVISORS and (node.b.value < _SHORTEST_PERIOD or among(node, lasts))

    long = [node.b.value for node in periodic if not is_shuffled(node)]
    return max(math.gcd(_LONGEST_PERIOD, *long), _SHORTEST_PERIOD) if periodic else None


def within_period(formulas: Any, var: Var) -> Any:
    """Give formulas that move through memory as these do in one vector."""
    block = tirx.Var("block", var.ty)

    def change(node: Expr) -> Expr:
        is_quotient = isinstance(node, (tirx.Div, tirx.FloorDiv))
        return (block if is_quotient else var) if _is_periodic(node, var) else node

    return rewrite(formulas, DIVISIONS, change)


def is_contiguous(formula: Expr | Sequence[Expr], var: Var) -> bool:
    """Whether vectors along `var` read whole runs of memory."""
    kinds = {access(load, var) for load in loads(within_period(formula, var))}
    return kinds <= {Access.CONTIGUOUS, Access.INVARIANT}


def _guards_a_load(select: Expr) -> bool:
    """In scalar code TVM loads only on the chosen side, so kernels use `Select` to stay inside an array."""
    if same(loads(select.true_value), loads(select.false_value)):
        return False
    guarded = loads([select.true_value, select.false_value])
    if not loads(select.condition):
        return bool(guarded)
    return not all(isinstance(index, (ir.Var, tirx.IntImm)) for load in guarded for index in load.indices)


def along_reduction(stage: Stage, machine: Machine) -> bool:
    """Whether a reduction is better with its terms in the lanes than with its results."""
    if not stage.reduced or (term := stage.term()) is None:
        return False
    if not stage.axes:
        return True

    def score(axis: Axis) -> tuple[bool, bool, int]:
        kinds = [access(load, axis.var) for load in loads(within_period(term, axis.var))]
        return (
            lanes(machine, [stage.value], axis.var) > 1,
            not below(axis.extent, 8),
            kinds.count(Access.CONTIGUOUS) - 2 * kinds.count(Access.STRIDED),
        )

    return score(stage.reduced[-1]) >= score(stage.axes[-1])


def merge_axes(stage: Stage, keep: int, end: int | None = None) -> Stage:
    """Join the axes from the innermost, or from `end`, back to the first `keep`, while every access runs on.

    Rows of three elements then fill vectors as well as long ones do.
    """
    end = len(stage.axes) if end is None else end
    while end - keep > 1 and (joined := _join(stage, *stage.axes[end - 2 : end])):
        stage = replace(joined[0], axes=(*stage.axes[: end - 2], joined[1], *stage.axes[end:]))
        end -= 1
    while len(stage.reduced) > 1 and (joined := _join(stage, *stage.reduced[-2:])):
        stage = replace(joined[0], reduced=(*stage.reduced[:-2], joined[1]))
    return stage


def _join(stage: Stage, outer: Axis, inner: Axis) -> tuple[Stage, Axis] | None:
    index = dtype(inner.var)
    axis = Axis(tirx.Var(inner.var.name, index), outer.extent * inner.extent)

    def join(load: Load) -> Load:
        buffer, indices = load.source, list(load.indices)
        dims = [[d for d, i in enumerate(indices) if uses(i, each.var)] for each in (outer, inner)]
        if len(dims[0]) != 1 or len(dims[1]) != 1 or len(buffer.strides):
            return load
        first, last = dims[0][0], dims[1][0]
        slope, *offset = sym.detect_linear_equation(indices[first], [outer.var]) or [None]
        if constant(slope) != 1 or not indices[last].same_as(inner.var):
            return load
        span = [widen(extent, index) for extent in list(buffer.shape)[first + 1 : last + 1]]
        if not span or not same(_volume(span), inner.extent) or uses(indices[first + 1 : last], *moving):
            return load
        # The subscript now runs past its dimension, into the rows that follow it in memory.
        indices[first], indices[last] = widen(offset[0], index), axis.var
        return tirx.BufferLoad(buffer, indices)

    moving = [each.var for each in (*stage.axes, *stage.reduced)]
    joined = stage.changed(lambda parts: rewrite(parts, ir.TensorLoad, join))
    return None if uses([joined.output, *joined.formulas], outer.var, inner.var) else (joined, axis)


def _volume(extents: Sequence[Expr]) -> Expr:
    """The product, nested as `_join` nests the extents that it joins."""
    return extents[0] if len(extents) == 1 else extents[0] * _volume(extents[1:])
