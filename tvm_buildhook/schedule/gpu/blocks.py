"""Launches an attention for a block of queries at a time, so that its memory grows only with its length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tvm import ir, tirx

from ...tir.data import unexpanded
from ...tir.ir import Buffer, Expr, Load, Stmt, among, below, constant, dtype, rewrite, seq, substitute, uses
from ..contractions import Contraction, readings
from ..stages import Axis, Rows, Stage

_MOST_SCORES = 1 << 24  # of a block, which are enough to fill any GPU
_TILE = 128  # queries, of which a block has a multiple


def match(stage: Stage) -> Contraction | None:
    found = (each for column in stage.axes[-1:] for each in readings(stage, column, lambda _: ()))
    return next((each for each in found if each.rows), None)


def write(attention: Rows, write_all: Callable[[Sequence[Stage], Sequence[Buffer]], Stmt]) -> Stmt:
    axes = attention.stages[0].axes
    queries = axes[attention.depth - 1]
    index = dtype(queries.var)
    room = tirx.const(_MOST_SCORES // _TILE, index)
    for axis in (axis for axis in axes if axis is not queries):
        room //= tirx.max(axis.extent, 1)
    most = tirx.max(room, 1) * _TILE
    if constant(queries.extent <= most) == 1 or below(queries.extent, _TILE + 1):
        return write_all([_in_order(stage) for stage in attention.stages], attention.private)
    block, start, length = (tirx.Var(name, index) for name in ("block", "start", "length"))
    stages, homes = _restricted(attention, start, length, tirx.min(most, queries.extent))
    body = seq(
        _on_the_host(start, block * most),
        _on_the_host(length, tirx.min(most, queries.extent - start)),
        write_all(stages, homes),
    )
    loop = tirx.For(block, block * 0, tirx.ceildiv(queries.extent, most), tirx.ForKind.SERIAL, body)
    return seq(*(tirx.AllocBuffer(home) for home in homes if uses(body, home)), loop)


def _on_the_host(name: Expr, value: Expr) -> Stmt:
    """Or else each thread would compute it again."""
    return tirx.Bind(name, unexpanded(value))


def _in_order(stage: Stage) -> Stage:
    """Put its axes back in the order of memory, which is the one that neighbouring threads should take."""
    return replace(stage, axes=tuple(sorted(stage.axes, key=stage.dimension)))


def _restricted(attention: Rows, start: Expr, length: Expr, height: Expr) -> tuple[list[Stage], list[Buffer]]:
    """Give the stages of one block, and the buffers of `height` queries that take the private ones' place."""
    homes: dict[Buffer, tuple[Buffer, int]] = {}
    for stage in attention.stages:
        dim = stage.dimension(stage.axes[attention.depth - 1])
        for buffer in (buffer for buffer in stage.buffers if among(buffer, attention.private)):
            shape = [height, *(n for at, n in enumerate(buffer.shape) if at != dim)]  # so no stride has it
            homes[buffer] = tirx.decl_buffer(shape, buffer.dtype, buffer.name), dim

    def restrict(stage: Stage) -> Stage:
        old = stage.axes[attention.depth - 1]
        new = Axis(tirx.Var(old.var.name, old.var.ty), length)

        def at_home(load: Load) -> Load:
            if load.source not in homes:
                return load
            home, dim = homes[load.source]
            return tirx.BufferLoad(home, [new.var, *(i for at, i in enumerate(load.indices) if at != dim)])

        moved = stage.changed(
            lambda parts: substitute(rewrite(parts, ir.TensorLoad, at_home), {old.var: start + new.var})
        )
        return replace(moved, axes=tuple(new if axis is old else axis for axis in _in_order(stage).axes))

    return list(map(restrict, attention.stages)), [home for home, _ in homes.values()]
