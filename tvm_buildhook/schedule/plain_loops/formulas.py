"""Turns plain loops into the blocks that te would have made of the same computation.

Each store becomes a stage with loops of its own, where `stages.read` finds that this changes no result.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx

from ...tir import forms
from ...tir.data import filled
from ...tir.ir import (
    Buffer,
    Load,
    Stmt,
    among,
    constant,
    dtype,
    is_pure,
    nodes,
    parts_of,
    rewrite,
    same,
    seq,
    statements,
    store,
    substitute,
    uses,
    widen,
)
from ...tir.styles import is_variable
from .. import block_form, stages
from ..stages import Stage, touches
from . import inside_root


class _NoFormula(Exception):
    pass


def _element(stmt: Stmt) -> Load:
    return tirx.BufferLoad(stmt.buffer, stmt.indices)


def _without_names(scope: Stmt) -> Stmt:
    """Put the value of each variable that is set once in its place, unless what it reads may change."""
    done, rest = [], forms.name_scalars(scope)
    while rest:
        stmt, *rest = rest
        if isinstance(stmt, tirx.Bind):
            users = [at for at, later in enumerate(rest) if uses(later, stmt.var)]
            *before, last = rest[: max(users, default=0) + 1] or [seq()]
            passed = before if isinstance(last, tirx.BufferStore) else [*before, last]  # a store reads first
            is_outdated = uses(stmt.value, *(each.buffer for each in statements(passed, tirx.BufferStore)))
            if is_outdated or not is_pure(stmt.value) or len(nodes(stmt.value)) > forms.MAX_NODES:
                return scope
            rest = list(substitute(rest, {stmt.var: stmt.value}))
        else:
            done.append(stmt)
    return seq(*done)


def _as_store(branch: Stmt) -> Stmt:
    """Make one store of an `if` that chooses an element's value, or a variable's."""
    then, otherwise = branch.then_case, branch.else_case
    if not isinstance(then, tirx.BufferStore):
        return branch
    element, value = _element(then), then.value
    if isinstance(otherwise, tirx.BufferStore) and same(_element(otherwise), element):
        return store(element, tirx.if_then_else(branch.condition, value, otherwise.value), then.span)
    if otherwise is not None or not is_variable(then.buffer):
        return branch
    if isinstance(value, tirx.Add) and same(value.a, element):  # which stays a sum: -0.0 changes no number
        term = tirx.if_then_else(
            branch.condition, value.b, filled(value, -0.0 if "float" in dtype(value) else 0)
        )
        return store(element, tirx.Add(element, term), then.span)
    return store(element, tirx.if_then_else(branch.condition, value, element), then.span)


class _Blocks:
    """Gives each store a block, each loop the start 0, and each variable an element for every turn."""

    def __init__(self, temporaries: Sequence[Buffer]) -> None:
        self.temporaries = list(temporaries)
        self.spans: list[Any] = []  # of the stores, in their order

    def write(self, stmt: Stmt, loops: Sequence[Stmt] = ()) -> Stmt:
        done, rest = [], parts_of(stmt)
        while rest:
            part, *rest = rest
            if isinstance(part, tirx.For):
                var = part.loop_var
                body = part.body if constant(part.min) == 0 else substitute(part.body, {var: var + part.min})
                body = self.write(body, [*loops, part])
                done.append(tirx.For(var, var * 0, part.extent, tirx.ForKind.SERIAL, body, step=part.step))
            elif isinstance(part, tirx.AllocBuffer) and (not loops or is_variable(part.buffer)):
                rest = self._expanded(part.buffer, loops, rest)
            elif isinstance(part, tirx.BufferStore):
                self.spans.append(part.span)
                done.append(s_tir.SBlockRealize([], True, s_tir.SBlock([], [], [], "store", part)))
            else:
                raise _NoFormula
        return seq(*done)

    def _expanded(self, buffer: Buffer, loops: Sequence[Stmt], users: list[Stmt]) -> list[Stmt]:
        """It may take no more memory than a result that these loops store."""
        point = [loop.loop_var for loop in loops]
        results = [each for each in statements(users, tirx.BufferStore) if each.buffer.scope() != "local"]
        if not any(all(uses(each.indices, var) for var in point) for each in results):
            raise _NoFormula
        shape = [tirx.max(loop.extent, 0) if _may_be_negative(loop) else loop.extent for loop in loops]
        self.temporaries.append(home := tirx.decl_buffer(shape or buffer.shape, buffer.dtype, buffer.name))

        def moved(node: Any) -> Any:
            if isinstance(node, ir.TensorLoad):
                return tirx.BufferLoad(home, point or node.indices) if node.source.same_as(buffer) else node
            is_own = node.buffer.same_as(buffer)
            return (
                tirx.BufferStore(home, node.value, point or node.indices, span=node.span) if is_own else node
            )

        return list(rewrite(users, (ir.TensorLoad, tirx.BufferStore), moved))


def _may_be_negative(loop: Stmt) -> bool:
    return not isinstance(loop.extent, ir.Var) and (constant(loop.extent) or -1) < 0


def _started(reduction: Stage, earlier: Sequence[Stage]) -> tuple[int, Stage] | None:
    """Find the map that starts a reduction. Give its place, and the reduction with that first value."""
    at = next((at for at in reversed(range(len(earlier))) if touches(earlier[at], reduction.buffer)), None)
    if at is None or (start := earlier[at]).init is not None or len(start.axes) != len(reduction.axes):
        return None
    point = {theirs.var: own.var for theirs, own in zip(start.axes, reduction.axes, strict=True)}
    output, value = substitute([start.output, start.value], point)
    is_alike = same(
        [output, *(x.extent for x in start.axes)], [reduction.output, *(x.extent for x in reduction.axes)]
    )
    is_outdated = uses(value, *(stage.buffer for stage in earlier[at:]))
    return (at, replace(reduction, init=value)) if is_alike and not is_outdated else None


def _stays_inside(stage: Stage) -> bool:
    """A schedule stores each result of a reduction, also where the loops had no term and made no access."""
    extents = {axis.var: axis.extent for axis in stage.axes}
    return all(
        same(extents[i], widen(n, "int64")) if i in extents else constant(i) in range(constant(n) or 0)
        for i, n in zip(stage.output.indices, stage.buffer.shape, strict=True)
    )


def _read(func: tirx.PrimFunc) -> tirx.PrimFunc:
    body, allocated = inside_root(func)
    if statements(body, (tirx.While, tirx.Evaluate, tirx.AssertStmt)):
        raise _NoFormula
    rules = [(tirx.SeqStmt, _without_names), (tirx.IfThenElse, _as_store)]
    blocks = _Blocks(allocated)
    body = blocks.write(tvm_ffi.structural_map(body, rules))
    program = stages.read(
        func.with_body(block_form.as_root(body, blocks.temporaries)), "int64", lambda _: True
    )
    found, spans = list[Stage](), list[Any]()
    for step, span in zip(program.steps if program else [None], blocks.spans, strict=False):
        if not isinstance(step, Stage):
            raise _NoFormula
        if step.reduced and (started := _started(step, found)):
            at, step = started
            del found[at], spans[at]
        elif step.reduced and not _stays_inside(step):
            raise _NoFormula
        found.append(step)
        spans.append(span)
    # Several stores to one tensor, as to the fields of a record, are quicker in the one pass that they have.
    results = [stage.buffer for stage in found if not stage.reduced and among(stage.buffer, func.params)]
    if not found or len(set(results)) < len(results):
        raise _NoFormula
    body = seq(*(block_form.write(stage, span=span) for stage, span in zip(found, spans, strict=True)))
    return func.with_body(block_form.as_root(body, blocks.temporaries))


def as_formulas(func: tirx.PrimFunc) -> tirx.PrimFunc | None:
    try:
        return _read(func)
    except _NoFormula:
        return None
