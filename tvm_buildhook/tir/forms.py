"""Brings the common ways to write an unscheduled kernel into the form that te makes."""

from __future__ import annotations

from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx

from .ir import (
    Buffer,
    Expr,
    Stmt,
    among,
    changed_block,
    constant,
    is_pure,
    loads,
    nodes,
    parts_of,
    rewrite,
    seq,
    substitute,
    uses,
)

# A chain of names that each use the last one twice would double in size at every link.
MAX_NODES = 2000


def normalize(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Put the values of variables in their place, and the intermediate buffers into the root block."""
    root = func.body
    if not isinstance(root, s_tir.SBlockRealize) or root.block.iter_vars:
        return func
    unchanged = [param for param in func.params if tirx.is_buffer_var(param) and _is_only_loaded(param, root)]
    body = rewrite(root.block.body, tirx.SeqStmt, lambda scope: _inline_names(name_scalars(scope), unchanged))
    statements: list[Stmt] = []
    buffers = list(root.block.alloc_buffers)
    for stmt in parts_of(body):
        is_plain = isinstance(stmt, tirx.AllocBuffer) and not stmt.annotations
        names = [earlier.var for earlier in statements if isinstance(earlier, tirx.Bind)]
        if (
            is_plain
            and stmt.buffer.scope() == "global"
            and not loads(stmt.buffer.shape)
            and not uses(stmt.buffer.shape, *names)
        ):
            buffers.append(stmt.buffer)
        else:
            statements.append(stmt)
    block = changed_block(root.block, body=seq(*statements), alloc_buffers=buffers)
    return func.with_body(s_tir.SBlockRealize([], root.predicate, block))


def _is_only_loaded(buffer: Buffer, root: Any) -> bool:
    """Whether nothing under `root` stores to `buffer`, takes its address or gives it a second name."""
    others: list[Any] = []
    visitors = [
        (tirx.BufferStore, lambda store: others.append(store.buffer)),
        (s_tir.MatchBufferRegion, lambda match: others.append(match.source.source)),
        (ir.Call, lambda call: None if is_pure(call) else others.extend(nodes(call, ir.Var))),
    ]
    tvm_ffi.structural_walk(root, visitors)
    return not among(buffer, others)


def name_scalars(scope: tirx.SeqStmt) -> list[Stmt]:
    """TVMScript makes `row = to[i]` a local buffer of one element. If that never changes, a name will do."""
    done, rest = [], list(scope.seq)
    while rest:
        stmt = rest.pop(0)
        if isinstance(stmt, tirx.AllocBuffer) and rest and isinstance(rest[0], tirx.BufferStore):
            buffer, store = stmt.buffer, rest[0]
            is_scalar = buffer.scope() == "local" and all(constant(n) == 1 for n in buffer.shape)
            if is_scalar and store.buffer.same_as(buffer) and _is_only_loaded(buffer, rest[1:]):
                stmt = tirx.Bind(tirx.Var(buffer.name, store.value.ty), store.value)
                rest = _with_value(rest[1:], buffer, stmt.var)
        done.append(stmt)
    return done


def _with_value(statements: list[Stmt], buffer: Buffer, value: Expr) -> list[Stmt]:
    def forget(block: s_tir.SBlock) -> s_tir.SBlock:
        return changed_block(block, reads=[read for read in block.reads if not read.source.same_as(buffer)])

    rules = [
        (ir.TensorLoad, lambda load: value if load.source.same_as(buffer) else load),
        (s_tir.SBlock, forget),
    ]
    return list(tvm_ffi.structural_map(statements, rules))


def _inline_names(statements: list[Stmt], unchanged: list[Buffer]) -> Stmt:
    """Only names that blocks use are replaced. Inside a block, argmax needs its own."""
    done, rest = [], statements
    while rest:
        stmt, *rest = rest
        if isinstance(stmt, tirx.Bind) and _may_move(stmt, rest, unchanged):
            rest = list(substitute(rest, {stmt.var: stmt.value}))
        else:
            done.append(stmt)
    return seq(*done)


def _may_move(bind: tirx.Bind, users: list[Stmt], unchanged: list[Buffer]) -> bool:
    found: list[Any] = []
    tvm_ffi.structural_walk(users, ((s_tir.SBlock, tirx.For, tirx.AllocBuffer), found.append))
    bounds = [(node.min, node.extent) for node in found if isinstance(node, tirx.For)]
    bounds += [node.buffer.shape for node in found if isinstance(node, tirx.AllocBuffer)]
    return (
        any(isinstance(node, s_tir.SBlock) for node in found)
        and is_pure(bind.value)
        and len(nodes(bind.value)) < MAX_NODES
        and all(among(load.source, unchanged) for load in loads(bind.value))
        and not (loads(bind.value) and uses(bounds, bind.var))
    )
