"""Lets formulas read a tensor where it is, through any transposes, broadcasts and reshapes of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tvm import ir, tirx

from ..tir.ir import DIVISIONS, Expr, Load, Var, constant, loads, nodes, rewrite, substitute
from . import extents
from .extents import Extent, Shape
from .record import Graph
from .tensors import Formula, Tensor, View, has_long_subscripts, new_axes

_DEEPEST_DEFINITION = 4  # of sizes in terms of other sizes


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


def _unless_empty(shape: Shape, stored: Tensor, definitions: Mapping[Var, Extent]) -> Shape:
    """Simplify the shape of a move of `stored`, for the calls in which it has elements.

    To a Reshape a size of 0 means something else, so its formulas have cases for that.
    """
    plain: dict[Var, Expr] = {}

    def is_positive(size: Expr) -> bool:
        return extents.implies_zero(extents.simplified(size), stored.shape)

    def simplify(node: Expr) -> Expr:
        if isinstance(node, tirx.EQ) and constant(node.b) == 0 and is_positive(node.a):
            return extents.expression(False)
        if isinstance(node, tirx.Max) and constant(node.b) == 1 and is_positive(node.a):
            return node.a
        if isinstance(node, tirx.FloorDiv) and is_positive(node.b):
            return extents.expression(extents.quotient([node.a], [node.b]))
        return extents.expression(extents.simplified(node)) if isinstance(node, tirx.Select) else node

    def simplified(size: Extent, depth: int) -> Extent:
        for var in nodes(size := extents.expression(size), ir.Var):
            if var in definitions and var not in plain and depth < _DEEPEST_DEFINITION:
                found = extents.expression(simplified(definitions[var], depth + 1))
                plain[var] = var if nodes(found, (tirx.Select, *DIVISIONS)) else found
        kinds = tirx.EQ, tirx.Max, tirx.FloorDiv, tirx.Select
        return extents.simplified(rewrite(substitute(size, plain), kinds, simplify))

    return tuple(simplified(size, 0) for size in shape)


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
            root = graph.tensors[source.source]
            shapes = (_unless_empty(x.shape, root, graph.definitions) for x in (item, item.source))
            body = at_index(source, source_axes, reshaped_index(axes, *shapes))
        else:
            continue
        if graph.tensors[body.source] in stored and len(loads(body)) == 1 and not has_long_subscripts(body):
            moves[item.buffer] = axes, body
