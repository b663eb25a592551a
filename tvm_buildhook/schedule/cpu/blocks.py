"""Runs two contractions and the softmax between them for a block of rows at a time, as attention needs.

Only one block's scores are ever in memory. Each row is still computed whole, so its numbers do not change.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tvm import ir, tirx

from ...tir.ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    among,
    constant,
    dtype,
    loads,
    nodes,
    operator,
    rewrite,
    seq,
    substitute,
)
from ..stages import Axis, Rows, Stage, Verbatim, touches
from . import contractions, fusion, threads
from .loops import Span, Writer, parts
from .machine import Machine

_ROWS = 96  # enough to share each copy of the keys and values, and a multiple of each tile's height


@dataclass(frozen=True, eq=False)
class Blocks(Rows):
    """The last axis that the stages share is taken in blocks."""


def group(
    steps: Sequence[Stage | Verbatim], temporaries: Sequence[Buffer], machine: Machine
) -> list[Stage | Verbatim | Rows]:
    grouped: list[Stage | Verbatim | Rows] = []
    rest = list(steps)
    while rest:
        members, depth = _members(rest, temporaries, machine)
        if not members:
            grouped.append(rest.pop(0))
            continue
        end = rest.index(list(members)[-1]) + 1
        others = [step for step in steps if step not in members]
        written = [stage.buffer for stage in members if among(stage.buffer, temporaries)]
        private = [buffer for buffer in written if not any(touches(step, buffer) for step in others)]
        grouped += [
            *(step for step in rest[:end] if step not in members),
            Blocks(tuple(members.values()), depth, tuple(private)),
        ]
        rest = rest[end:]
    return grouped


def _members(
    steps: Sequence[Stage | Verbatim], temporaries: Sequence[Buffer], machine: Machine
) -> tuple[dict[Stage, Stage], int]:
    """Give the stages from the first to a second contraction, and each with the shared axes first.

    Those that it skips can go before them.
    """
    first = isinstance(steps[0], Stage) and contractions.match(steps[0], machine)
    if not first:
        return {}, 0
    shared = [*first.batch, *sorted(first.rows, key=lambda axis: constant(axis.extent) or math.inf)]
    members, depth = {first.stage: _led_by(first.stage, shared)}, len(shared)
    for step in steps[1:]:
        if not isinstance(step, Stage) or not among(list(members)[-1].buffer, temporaries):
            break
        if any(touches(member, step.buffer) for member in members):
            break
        sources = [(load, own) for own in members.values() for load in loads(step.formulas, own.buffer)]
        if not any(touches(step, member.buffer) for member in members) and among(step.buffer, temporaries):
            continue
        if not sources:
            break
        load, source = sources[0]
        shared = fusion.reading_axes(step, load, source, source.axes[:depth])
        members[step] = _led_by(step, shared)
        led = list(members.values())
        if len(set(shared)) < depth or not all(fusion.shares_axis(led, axis) for axis in range(depth)):
            break
        if second := contractions.match(step, machine):
            # Layers of a network also follow each other, but each block would read all their weights again.
            has_softmax = any(operator(call) == "exp" for call in nodes([m.formulas for m in led], ir.Call))
            return (members, depth) if has_softmax and shared[-1] in second.rows else ({}, 0)
    return {}, 0


def _led_by(stage: Stage, axes: Sequence[Axis]) -> Stage:
    return replace(stage, axes=(*axes, *(axis for axis in stage.axes if axis not in axes)))


def write(
    writer: Writer, blocks: Blocks, write_all: Callable[[Writer, Sequence[Stage], Sequence[Buffer]], Stmt]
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


def _restricted(blocks: Blocks, batch: Sequence[Expr], rows: Span) -> tuple[list[Stage], list[Buffer]]:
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
