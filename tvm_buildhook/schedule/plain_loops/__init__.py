"""Gives a kernel of plain loops, as one writes them for Numba, what a kernel of te's gets.

formulas  reads products, stencils and reductions as stages, which the default schedules take
threads   shares the independent loops of any other kernel among a CPU's threads
masks     runs `while` loops there in the lanes of vectors

A GPU takes such a kernel as it is, since its default schedule writes the launches of any statement.
"""

from __future__ import annotations

from tvm import ir, s_tir, tirx

from ...tir.analysis.writes import Writes, buffers_in, has_effect
from ...tir.ir import PLAIN_DTYPES, dtype, nodes, operator, statements

_STATEMENTS = (
    *(tirx.For, tirx.While, tirx.IfThenElse, tirx.SeqStmt, tirx.Break, tirx.Continue, tirx.Return),
    *(tirx.BufferStore, tirx.Bind, tirx.AllocBuffer, tirx.AssertStmt, tirx.Evaluate),
)


def inside_root(func: tirx.PrimFunc) -> tuple[tirx.Stmt, list[tirx.Var]]:
    """Give its statements, and the buffers that a root block allocates for them."""
    root = func.body
    if (
        isinstance(root, s_tir.SBlockRealize)
        and root.block.name_hint == "root"
        and not root.block.match_buffers
    ):
        return root.block.body, list(root.block.alloc_buffers)
    return root, []


def are_plain(func: tirx.PrimFunc) -> bool:
    """Say whether it has loops over single elements, and nothing of a schedule but `T.parallel`."""
    body, _ = inside_root(func)
    loops = statements(body, tirx.For)
    return (
        bool(loops)
        and not func.attrs.get("tirx.is_scheduled")
        and all(x.kind in (tirx.ForKind.SERIAL, tirx.ForKind.PARALLEL) and not x.annotations for x in loops)
        and all(isinstance(stmt, _STATEMENTS) for stmt in statements(body, tirx.Stmt))
        and all(dtype(x.value) in PLAIN_DTYPES for x in statements(body, tirx.BufferStore))
        and all(not has_effect(x) or operator(x).endswith("_loop") for x in nodes(body, ir.Call))
        and not any("extern" in operator(call) or "llvm" in operator(call) for call in nodes(body, ir.Call))
        and all(x.ty.layout is None or x.ty.layout.is_trivial() for x in buffers_in(body))
        and all(x.scope() in ("global", "local") for x in buffers_in(body))
        and not Writes(body).exposed
    )
