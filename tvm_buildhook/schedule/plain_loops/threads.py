"""Runs the outermost independent loops of a kernel on threads, in each call that has enough work for them."""

from __future__ import annotations

import functools
from typing import Any

import tvm_ffi
from tvm import ir, sym, tirx

from ...tir.analysis.accesses import jumps_in
from ...tir.analysis.independence import Independence
from ...tir.bounds.placing import line_of
from ...tir.ir import (
    DIVISIONS,
    Expr,
    Stmt,
    below,
    choose,
    constant,
    loads,
    nodes,
    parts_of,
    rewrite,
    statements,
    uses,
    widen,
    with_new_variables,
)
from ..cpu.threads import is_large

_IF_LARGE = "tvm_buildhook.parallel_if_large"
_UNKNOWN_TURNS = 16  # a guess, for a loop whose length depends on the data or on another loop
_NODES_A_UNIT = 4  # of scalar code, which take about as long as one element of a vectorized map


def _changed(loop: Stmt, kind: Any, annotations: dict[str, bool]) -> Stmt:
    rest = loop.body, None, annotations, loop.step, loop.span
    return tirx.For(loop.loop_var, loop.min, loop.extent, kind, *rest)


def _is_harmless(extent: Expr) -> bool:
    """Say whether it may be computed in a call that never reaches its loop."""
    divisors = (node.b for node in nodes(extent, DIVISIONS))
    return all(map(constant, divisors)) and all(load.source.scope() == "local" for load in loads(extent))


def _work(stmt: Stmt, inner: list[Expr]) -> Expr:
    """Estimate it from what is known before the `inner` variables are."""
    if isinstance(stmt, tirx.For | tirx.While):
        extent = getattr(stmt, "extent", None)
        is_known = extent is not None and not uses(extent, *inner) and _is_harmless(extent)
        return (widen(extent, "int64") if is_known else _UNKNOWN_TURNS) * _work(stmt.body, inner)
    if isinstance(stmt, tirx.SeqStmt):
        return functools.reduce(tirx.Add, (_work(part, inner) for part in parts_of(stmt)))
    if isinstance(stmt, tirx.IfThenElse):
        return _work(stmt.then_case, inner)
    return tirx.const(len(nodes(stmt)) // _NODES_A_UNIT + 4 * len(nodes(stmt, ir.Call)), "int64")


def _is_large(loop: Stmt) -> Expr:
    inner = [each.loop_var for each in statements(loop, tirx.For)] + [
        x.var for x in statements(loop, tirx.Bind)
    ]
    inner += [store.buffer for store in statements(loop, tirx.BufferStore)]
    return is_large(sym.Analyzer().simplify(_work(loop, inner)))


def mark(func: tirx.PrimFunc) -> tuple[tirx.PrimFunc, str]:
    """Mark the loops. If there are none, say which access keeps the kernel on one thread."""
    independence, reasons = Independence(func), list[str]()

    def visit(loop: Stmt, mutator: Any) -> Stmt:
        if below(loop.extent, 2) or constant(_is_large(loop)) == 0:
            return loop
        about = f"its loop over '{loop.loop_var.name}'"
        if jumps_in(loop.body) or statements(loop, tirx.AssertStmt):
            reasons.append(f"{about} has an assertion, a `break` or a `continue`")
        elif (buffer := independence.shared_buffer(loop)) is not None:
            writer = next(
                x for x in independence.accesses(loop) if x.verb != "reads" and x.buffer.same_as(buffer)
            )
            place = f", which {line} writes" if (line := line_of(writer.stmt)) else ""
            reasons.append(f"two turns of {about} may meet in '{buffer.name}'{place}")
        else:
            return _changed(loop, tirx.ForKind.PARALLEL, {_IF_LARGE: True})
        return mutator.default_mutate(loop)

    body = tvm_ffi.structural_mutate(func.body, (tirx.For, visit))
    has_threads = any(loop.kind == tirx.ForKind.PARALLEL for loop in statements(body, tirx.For))
    return func.with_body(body), "" if has_threads else next(iter(reasons), "")


def test_work(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Write each marked loop twice. That comes last, so that every proof has seen it once."""

    def change(loop: Stmt) -> Stmt:
        if _IF_LARGE not in loop.annotations:
            return loop
        serial = with_new_variables(_changed(loop, tirx.ForKind.SERIAL, {}))
        return choose(_is_large(loop), lambda: _changed(loop, loop.kind, {}), lambda: serial)

    return func.with_body(rewrite(func.body, tirx.For, change))
