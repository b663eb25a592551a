"""Writes stages as te would: each a block under its own loops. It is the inverse of `stages.read`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import ir, s_tir, tirx

from ..tir.ir import Buffer, Expr, Load, Stmt, dtype, loads, same, store, substitute
from .stages import Stage


def as_root(body: Stmt, temporaries: Sequence[Buffer] = ()) -> Stmt:
    """Wrap `body` in a root block, which makes it a function's body."""
    return s_tir.SBlockRealize(
        [], True, s_tir.SBlock([], [], [], "root", body, alloc_buffers=list(temporaries))
    )


def _region(element: Load) -> Any:
    """A subscript that reads memory counts as its whole axis."""
    ranges = [
        ir.Range.from_min_extent(index, tirx.IntImm(dtype(index), 1))
        if not loads(index)
        else ir.Range.from_min_extent(tirx.IntImm(dtype(size), 0), size)
        for index, size in zip(element.indices, element.source.shape, strict=True)
    ]
    return tirx.BufferRegion(element.source, ranges)


def write(
    stage: Stage, reads: Sequence[Load] | None = None, where: Sequence[Expr] = (), span: Any = None
) -> Stmt:
    """It stores `where` each test holds in turn. `reads` orders its inputs, and `span` places its errors."""
    every, output = [*stage.axes, *stage.reduced], stage.output
    iters = [
        tirx.IterVar(
            ir.Range.from_min_extent(tirx.IntImm(dtype(axis.var), 0), axis.extent),
            axis.var,
            tirx.IterVar.CommReduce if axis in stage.reduced else tirx.IterVar.DataPar,
        )
        for axis in every
    ]
    regions: list[Any] = []
    for region in map(_region, [*stage.inputs, *loads([where, output.indices])] if reads is None else reads):
        regions += [region] * (not any(same(region, other) for other in regions))
    start = None if stage.init is None or same(stage.init, output) else store(output, stage.init, span)
    body = store(output, stage.value, span)
    for test in reversed(where):
        body = tirx.IfThenElse(test, body, None)
    block = s_tir.SBlock(iters, regions, [_region(output)], output.source.name, body, start)
    block = substitute(block, {axis.var: tirx.Var(f"v{axis.var.name}", axis.var.ty) for axis in every})
    counters = [tirx.Var(axis.var.name, axis.var.ty) for axis in every]
    body = s_tir.SBlockRealize(counters, True, block)
    for counter, axis in zip(reversed(counters), reversed(every), strict=True):
        body = tirx.For(counter, tirx.IntImm(dtype(counter), 0), axis.extent, tirx.ForKind.SERIAL, body)
    return body
