"""Lets formulas read a tensor where it is, through any transposes, broadcasts and reshapes of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tvm import ir

from ..tir.ir import Expr, Load, Var, loads, rewrite, substitute
from . import extents
from .extents import Extent, Shape
from .record import Graph
from .tensors import Formula, Tensor, View, has_long_subscripts, new_axes


def reshaped_index(index: Sequence[Extent], shape: Shape, other: Shape) -> list[Extent]:
    """Give the same element's index in another shape. Only axes that merge or split are mixed."""
    for size in range(2, len(shape) + len(other)):
        for own in range(max(1, size - len(other)), min(size, len(shape) + 1)):
            theirs = size - own
            is_inner = own < len(shape) and theirs < len(other)
            if is_inner and extents.is_same(extents.count(shape[own:]), extents.count(other[theirs:])):
                outer = extents.unravel(extents.ravel(index[:own], shape[:own]), other[:theirs])
                return [*outer, *reshaped_index(index[own:], shape[own:], other[theirs:])]
    return extents.unravel(extents.ravel(index, shape), other)


def at_index(body: Expr, axes: Sequence[Var], index: Sequence[Extent]) -> Expr:
    """Give a formula's element, with its subscripts simplified."""

    def simplified(load: Load) -> Load:
        return load.source[tuple(extents.expression(extents.simplified(i)) for i in load.indices)]

    point = dict(zip(axes, map(extents.expression, index), strict=True))
    return rewrite(substitute(body, point), ir.TensorLoad, simplified)


def read_in_place(graph: Graph, stored: Collection[Tensor], aliases: Mapping[Tensor, Formula]) -> None:
    """Have the readers of each move of a `stored` tensor read that instead. An alias is such a move."""
    moves = {tensor.buffer: (move.axes, move.body) for tensor, move in aliases.items()}

    def forward(load: Load) -> Expr:
        if load.source not in moves:
            return load
        axes, body = moves[load.source]
        return at_index(body, axes, list(load.indices))

    for item in graph.items:
        if isinstance(item, Formula):
            if any(source.buffer in moves for source in item.sources):
                item.change(rewrite(item.body, ir.TensorLoad, forward))
            if item.reduced or not isinstance(item.body, ir.TensorLoad):
                continue
            axes, body = item.axes, item.body
        elif isinstance(item, View) and item.source.buffer in moves and item.dtype == item.source.dtype:
            axes, (source_axes, source) = new_axes(item.rank), moves[item.source.buffer]
            body = at_index(source, source_axes, reshaped_index(axes, item.shape, item.source.shape))
        else:
            continue
        if graph.tensors[body.source] in stored and len(loads(body)) == 1 and not has_long_subscripts(body):
            moves[item.buffer] = axes, body
