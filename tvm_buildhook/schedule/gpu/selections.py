"""Reads an argmax or its like: a block that keeps the best value so far, and that value's position."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tvm import ir, s_tir, sym, tirx

from ...tir.ir import (
    Expr,
    Load,
    Stmt,
    constant,
    dtype,
    loads,
    nodes,
    operator,
    parts_of,
    rewrite,
    same,
    substitute,
    uses,
    widen,
)
from ...tir.meaning.opaque import reveal
from ..stages import Axis, Verbatim
from .formulas import Formula, accumulator
from .threads import axis_of, element_of, flatten

_ORDERS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
_DECISIONS = (*_ORDERS, tirx.EQ, tirx.NE, tirx.And, tirx.Or, tirx.Not, tirx.Select, tirx.Min, tirx.Max)


def read(step: Formula | Verbatim, index: str) -> Formula | Verbatim:
    """Give the step as a formula if it is such a block, and else as it is."""
    pair = _pair_reduction(step.stmt, index) if isinstance(step, Verbatim) else None
    if pair is None or not pair.reduced:
        return step
    return _as_selection(pair, 1, index) or _as_selection(pair, -1, index) or step


def _pair_reduction(stmt: Stmt, index: str) -> Formula | None:
    """Read a nest of one block that updates two results at once."""
    loops = []
    while isinstance(stmt, tirx.For) and constant(stmt.min) == 0 and stmt.step is None:
        loops.append(stmt)
        stmt = stmt.body
    if not isinstance(stmt, s_tir.SBlockRealize) or stmt.block.init is None or constant(stmt.predicate) != 1:
        return None
    extents = [loop.extent for loop in loops]
    if loads(extents) or uses(extents, *(loop.loop_var for loop in loops)) or stmt.block.match_buffers:
        return None
    axes = {loop.loop_var: axis_of(loop, index) for loop in loops}
    values = {var: axis.var.astype(dtype(var)) for var, axis in axes.items()}
    spatial: list[Axis] = []
    reduced: list[Axis] = []
    for it, value in zip(stmt.block.iter_vars, stmt.iter_values, strict=True):
        values[it.var] = substitute(value, values).astype(dtype(it.var))
        if value in axes:
            (reduced if it.iter_type == tirx.IterVar.CommReduce else spatial).append(axes.pop(value))
    parts = parts_of(stmt.block.body)
    while parts and isinstance(parts[0], tirx.Bind):
        binding = parts.pop(0)
        values[binding.var] = substitute(binding.value, values)
    inits = parts_of(stmt.block.init)
    if any(constant(axis.extent) != 1 for axis in axes.values()) or not len(parts) == len(inits) == 2:
        return None
    if not all(isinstance(part, tirx.BufferStore) for part in (*parts, *inits)):
        return None

    def expand(expr: Expr) -> Expr:
        def widened(load: Load) -> Load:
            return tirx.BufferLoad(load.source, [widen(i, index) for i in load.indices])

        return rewrite(substitute(expr, values), ir.TensorLoad, widened)

    outputs, started = ([expand(element_of(store)) for store in each] for each in (parts, inits))
    subscripts = [i for i in outputs[0].indices if constant(i) is None]
    if (
        not same(outputs, started)
        or not same(outputs[0].indices, outputs[1].indices)
        or not same(subscripts, [axis.var for axis in spatial])
        or uses(parts[1].value, parts[0].buffer)  # it would see the first result's new value
    ):
        return None
    updates = tuple(expand(reveal(part.value)) for part in parts)
    return Formula(tuple(spatial), tuple(reduced), tuple(outputs), updates, tuple(i.value for i in inits))


def _as_selection(pair: Formula, order: int, index: str) -> Formula | None:
    """Give the pair a reducer, if it only ever compares and picks. `order` puts the position first."""
    outputs, updates, inits = (each[::order] for each in (pair.outputs, pair.terms, pair.inits))
    position, term = (_candidate(update, own) for update, own in zip(updates, outputs, strict=True))
    if position is None or term is None or uses(term, *pair.buffers):
        return None
    flat = flatten([axis.var for axis in pair.reduced], pair.reduced)
    if constant(inits[0]) not in (-1, 0) or nodes(inits[1], ir.Var):
        return None
    if not sym.Analyzer().can_prove_equal(widen(position, index), flat):
        return None
    types = [accumulator(dtype(output)) for output in outputs]
    earlier, later = ([tirx.Var(f"{name}{at}", t) for at, t in enumerate(types)] for name in "ab")
    operands = list(zip([*outputs, position, term], [*earlier, *later], strict=True))
    results = [_decision(update, operands) for update in updates]
    if any(result is None for result in results):
        return None
    if not any(uses(test, earlier[1]) and uses(test, later[1]) for test in nodes(results, _ORDERS)):
        return None
    # The written rule may settle a tie by which came first, so two threads' results meet in that order.
    swapped = substitute(results, dict(zip([*earlier, *later], [*later, *earlier], strict=True)))
    ordered = [tirx.Select(earlier[0] <= later[0], a, b) for a, b in zip(results, swapped, strict=True)]
    terms, inits = (
        tuple(x.astype(t) for x, t in zip(xs, types, strict=True)) for xs in ([position, term], inits)
    )
    reducer = tirx.CommReducer(earlier, later, ordered, list(inits))
    return Formula(pair.axes, pair.reduced, outputs, terms, inits, reducer)


def _candidate(update: Expr, own: Load) -> Expr | None:
    """Give what `update` takes when it does not keep `own`."""
    if isinstance(update, tirx.Select):
        choices = [update.true_value, update.false_value]
    else:
        choices = [update.a, update.b] if isinstance(update, tirx.Min | tirx.Max) else []
    others = [choice for choice in choices if not same(choice, own)]
    return others[0] if len(others) == 1 else None


def _decision(expr: Expr, operands: Sequence[tuple[Expr, Expr]]) -> Expr | None:
    """Write `expr` anew over other operands, if it does nothing but compare and pick them."""
    for old, new in operands:
        if same(expr, old):
            return new
    if isinstance(expr, tirx.Select):
        children, build = [expr.condition, expr.true_value, expr.false_value], tirx.Select
    elif isinstance(expr, _DECISIONS):
        children, build = [expr.a] if isinstance(expr, tirx.Not) else [expr.a, expr.b], type(expr)
    elif isinstance(expr, tirx.Cast) and dtype(expr) == f"u{dtype(expr.value)}":  # to make -1 the last index
        children, build = [expr.value], functools.partial(tirx.Cast, expr.ty)
    elif operator(expr) == "isnan":
        children, build = list(expr.args), tirx.isnan
    else:
        return None
    rebuilt = [_decision(child, operands) for child in children]
    return None if any(child is None for child in rebuilt) else build(*rebuilt)
