"""Schedules the stages that a kernel's author left without threads, as those round topi's GPU scans."""

from __future__ import annotations

import itertools

from tvm import ir, s_tir, tirx

from ...tir.ir import Expr, Stmt, changed_block, constant, nodes, parts_of, rewrite, seq, statements, under
from ...tir.meaning.opaque import opaque
from ...tir.styles import starts_threads, touched_outside_threads
from .. import Scheduler
from ..block_form import as_root
from .threads import allocated_in


def _has_threads(stmt: Stmt) -> bool:
    return any(map(starts_threads, statements(stmt, (tirx.For, tirx.AttrStmt))))


def _needs_threads(stmt: Stmt) -> bool:
    """Say whether it touches device memory with no threads, and sets nothing that the host goes on to use."""
    others = set(filter(tirx.is_buffer_var, nodes(stmt, ir.Var))) - set(allocated_in(stmt))
    return (
        not isinstance(stmt, tirx.Bind)
        and not _has_threads(stmt)
        and bool(touched_outside_threads(stmt))
        and all(buffer.ty.storage_scope in ("global", "") for buffer in others)
    )


def _hide_quotient(quotient: tirx.FloorDiv) -> Expr:
    """TVM divides by zero as it bounds `blockIdx.x // blocks`, in a scan's temporary of dynamic length."""
    is_at_risk = isinstance(quotient.a, ir.Var) and constant(quotient.b) is None
    return tirx.FloorDiv(opaque(quotient.a), quotient.b) if is_at_risk else quotient


def complete(func: tirx.PrimFunc, schedule: Scheduler) -> tirx.PrimFunc:
    def launched(stages: list[Stmt]) -> list[Stmt]:
        scheduled = schedule(func.with_body(as_root(seq(*stages))))
        return stages if scheduled is None else parts_of(scheduled.body.block.body)

    def visit(stmt: Stmt) -> Stmt:
        runs = itertools.groupby(parts_of(stmt), _needs_threads)
        return seq(
            *(part for is_bare, run in runs for part in (launched(list(run)) if is_bare else map(enter, run)))
        )

    def enter(stmt: Stmt) -> Stmt:
        if not _has_threads(stmt):
            return stmt
        if isinstance(stmt, tirx.For | tirx.AttrStmt) and starts_threads(stmt):
            return rewrite(stmt, tirx.FloorDiv, _hide_quotient)
        if isinstance(stmt, s_tir.SBlockRealize):
            block = changed_block(stmt.block, body=visit(stmt.block.body))
            return s_tir.SBlockRealize(stmt.iter_values, stmt.predicate, block)
        if isinstance(stmt, tirx.IfThenElse):
            cases = (None if case is None else visit(case) for case in (stmt.then_case, stmt.else_case))
            return tirx.IfThenElse(stmt.condition, *cases)
        if isinstance(stmt, tirx.AttrStmt):
            return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, visit(stmt.body))
        return under([stmt], visit(stmt.body)) if isinstance(stmt, tirx.For) else stmt

    return func.with_body(visit(func.body))
