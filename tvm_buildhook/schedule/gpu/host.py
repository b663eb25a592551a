"""Prepares the statements between launches, which the host runs. It cannot touch device memory."""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from ...tir.ir import (
    Buffer,
    Stmt,
    among,
    constant,
    dtype,
    loads,
    nodes,
    parts_of,
    seq,
    store,
    substitute,
    uses,
)
from .threads import allocate, in_scope


def can_run(stmt: Stmt) -> bool:
    if isinstance(stmt, tirx.AllocBuffer | tirx.DeclBuffer):
        return True
    return not any(map(tirx.is_buffer_var, nodes(stmt, ir.Var)))


def is_branch(stmt: Stmt) -> bool:
    """Say whether `stmt` is an `if` that the host can decide."""
    return isinstance(stmt, tirx.IfThenElse) and not loads(stmt.condition)


def flattened(stmt: Stmt) -> Stmt:
    """Unwrap what only holds statements. What a launch defines for later ones goes in device memory."""
    done, rest = [], parts_of(stmt)
    while rest:
        part, *rest = rest
        if isinstance(part, tirx.AttrStmt) and part.attr_key == "pragma_scope":  # a label of topi's
            rest = [*parts_of(part.body), *rest]
        elif _is_wrapper(part):
            rest = [*parts_of(allocate(list(part.block.alloc_buffers), "global", part.block.body)), *rest]
        elif isinstance(part, tirx.AllocBuffer):
            buffer = in_scope(part.buffer, "global")
            done.append(tirx.AllocBuffer(buffer))
            rest = list(substitute(rest, {part.buffer: buffer}))
        elif isinstance(part, tirx.Bind) and loads(part.value):
            kept = tirx.BufferLoad(tirx.decl_buffer((1,), dtype(part.var), part.var.name), [0])
            done += [tirx.AllocBuffer(kept.source), store(kept, part.value)]
            rest = list(substitute(rest, {part.var: kept}))
        elif is_branch(part):
            branches = (
                seq() if case is None else flattened(case) for case in (part.then_case, part.else_case)
            )
            done.append(tirx.IfThenElse(part.condition, *branches))
        else:
            done.append(part)
    return seq(*done)


def split_temporaries(stmt: Stmt) -> tuple[list[Buffer], Stmt]:
    """Give the buffers that could as well be allocated before `stmt`, and the rest of it."""
    parts = parts_of(stmt)
    names = [part.var for part in parts if isinstance(part, tirx.Bind)]
    movable = [x for x in parts if isinstance(x, tirx.AllocBuffer) and not uses(x.buffer.shape, *names)]
    return [part.buffer for part in movable], seq(*(part for part in parts if not among(part, movable)))


def _is_wrapper(stmt: Stmt) -> bool:
    if not isinstance(stmt, s_tir.SBlockRealize) or constant(stmt.predicate) != 1:
        return False
    return not stmt.block.iter_vars and not stmt.block.match_buffers and stmt.block.init is None
