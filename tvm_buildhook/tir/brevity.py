"""Finds the kernels that cannot take long on small tensors. Python's binding keeps the GIL for those."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, s_tir, tirx

from .ir import Expr, Stmt, nodes, operator, same

_PLAIN = (tirx.BufferStore, tirx.Bind, tirx.AllocBuffer, tirx.DeclBuffer, tirx.AssertStmt)


def _fits(stmt: Stmt, shapes: Sequence[list[Expr]]) -> bool:
    """Each of `shapes` is a tensor's, less the sizes that the loops round this statement run over."""
    if isinstance(stmt, tirx.For):
        places = [
            next((at for at, size in enumerate(shape) if same(size, stmt.extent)), None) for shape in shapes
        ]
        rest = [
            shape[:at] + shape[at + 1 :] for shape, at in zip(shapes, places, strict=True) if at is not None
        ]
        return bool(rest) and stmt.step is None and _fits(stmt.body, rest)
    if isinstance(stmt, tirx.SeqStmt):
        return all(_fits(part, shapes) for part in stmt.seq)
    if isinstance(stmt, tirx.IfThenElse):
        return all(_fits(case, shapes) for case in (stmt.then_case, stmt.else_case) if case is not None)
    if isinstance(stmt, s_tir.SBlockRealize):
        return all(_fits(part, shapes) for part in (stmt.block.init, stmt.block.body) if part is not None)
    return isinstance(stmt, _PLAIN)


def is_brief(func: tirx.PrimFunc) -> bool:
    """Say whether no statement runs more often than a tensor has elements, and nothing else is called."""
    shapes = [list(param.ty.shape) for param in func.params if tirx.is_buffer_var(param)]
    if not _fits(func.body, shapes):
        return False
    names = [operator(call) for call in nodes(func.body, ir.Call)]
    return not any(not name or "extern" in name or "packed" in name or "llvm" in name for name in names)
