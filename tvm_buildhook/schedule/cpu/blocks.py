"""Runs an attention for a block of queries at a time, each in one task."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tvm import ir, tirx

from ...tir.ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    among,
    dtype,
    rewrite,
    seq,
    substitute,
)
from ..attention import Attention
from ..stages import Axis, Stage
from . import contractions, threads
from .loops import Span, Writer, parts

_ROWS = 96  # enough to share each copy of the keys and values, and a multiple of each tile's height


def write(
    writer: Writer, blocks: Attention, write_all: Callable[[Writer, Sequence[Stage], Sequence[Buffer]], Stmt]
) -> Stmt:
    (*batch, rows), index = blocks.stages[0].axes[: blocks.depth], writer.machine.index
    head: list[Stmt] = []
    total, step = tirx.max(rows.extent, 1), writer.machine.tile[0]
    height = writer.bind(parts(total, parts(total, _ROWS) * step), head) * step

    def block(at: list[Expr]) -> Stmt:
        stmts: list[Stmt] = []
        span = writer.part(at[-1], height, rows.extent, stmts)
        return seq(*stmts, write_all(writer.on_one_thread(), *_restricted(blocks, at[:-1], span)))

    inner = (contractions.size([*s.axes[blocks.depth :], *s.reduced], index) for s in blocks.stages)
    extents, work = [*(axis.extent for axis in batch), parts(rows.extent, height)], sum(inner) * height // 8
    return seq(
        *head, threads.share(writer, extents, work, lambda spans: writer.nest(spans, block), large=True)
    )


def _restricted(blocks: Attention, batch: Sequence[Expr], rows: Span) -> tuple[list[Stage], list[Buffer]]:
    """Give the stages of one block, and the small buffers that take the private ones' place."""
    homes: dict[Buffer, tuple[Buffer, list[int]]] = {}
    for stage in blocks.stages:
        if among(stage.buffer, blocks.private):
            dims = [stage.dimension(axis) for axis in stage.axes[: blocks.depth]]
            shape = [
                tirx.IntImm(dtype(rows[1]), _ROWS),
                *(n for dim, n in enumerate(stage.buffer.shape) if dim not in dims),
            ]
            homes[stage.buffer] = (
                tirx.decl_buffer(shape, stage.buffer.dtype, stage.buffer.name, layout=None),
                dims,
            )

    def restrict(stage: Stage) -> Stage:
        *outer, old = stage.axes[: blocks.depth]
        row = tirx.Var("row", old.var.ty)

        def at_home(load: Load) -> Load:
            if load.source not in homes:
                return load
            home, dims = homes[load.source]
            return tirx.BufferLoad(home, [row, *(i for dim, i in enumerate(load.indices) if dim not in dims)])

        point = {axis.var: at for axis, at in zip(outer, batch, strict=True)} | {old.var: rows[0] + row}
        stage = stage.changed(lambda parts: substitute(rewrite(parts, ir.TensorLoad, at_home), point))
        return replace(stage, axes=(Axis(row, rows[1]), *stage.axes[blocks.depth :]))

    return list(map(restrict, blocks.stages)), [home for home, _ in homes.values()]
