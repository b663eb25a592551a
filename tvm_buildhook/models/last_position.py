"""Cuts an output down to its last position, and with it the product that makes it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import ir, tirx

from ..tir.ir import Expr, Load, loads, nodes, operator, rewrite
from ..util.errors import BuildError, unknown
from . import extents
from .extents import Extent, Shape
from .interface import file_names
from .moves import at_index, reshaped_index
from .paths import Outcome, Paths, drop_unread
from .record import Allocate, Graph, current, inserting, record, require
from .tensors import Formula, Tensor, View, new_axes

_MOST_MAPS = 8  # between the product and the output, such as a bias, a scale and a cap
Index = Callable[[Sequence[Extent]], Sequence[Extent]]


def _has_condition(value: Expr) -> bool:
    return bool(nodes(value, tirx.Select)) or any(
        operator(x) == "if_then_else" for x in nodes(value, ir.Call)
    )


def _follows_product(x: Tensor, maps: int) -> bool:
    if isinstance(x, View):
        return x.dtype == x.source.dtype and _follows_product(x.source, maps)
    if not isinstance(x, Formula) or x.reduced:
        return isinstance(x, Formula) and x.is_contraction
    return maps > 0 and not _has_condition(x.body) and any(_follows_product(s, maps - 1) for s in x.sources)


def _part(x: Tensor, shape: Shape, index: Index) -> Tensor:
    """Give the tensor that has `x[index(i)]` at each `i`. Back to a product, no more is computed."""
    axes, graph = new_axes(len(shape)), current()
    if not _follows_product(x, _MOST_MAPS):
        return Formula(shape, x.dtype, x[tuple(index(axes))], axes)
    if isinstance(x, View):
        return _part(x.source, shape, lambda i: reshaped_index(index(i), x.shape, x.source.shape))
    assert isinstance(x, Formula)

    def narrowed(load: Load) -> Expr:
        source = graph.tensors[load.source]
        if not _follows_product(source, _MOST_MAPS) or loads(list(load.indices)):
            return load
        return _part(source, shape, lambda i: [at_index(each, axes, i) for each in load.indices])[axes]

    body = at_index(x.body, x.axes, index(axes))
    body = body if x.reduced else rewrite(body, ir.TensorLoad, narrowed)
    graph.operator, graph.place = x.operator, x.place
    return Formula(shape, x.dtype, body, axes, x.reduced, x.reducer, is_contraction=x.is_contraction)


def _last(outcome: Outcome, paths: Paths) -> Tensor:
    x, graph = outcome.value, current()
    shape = (*x.shape[:-2], 1, x.shape[-1])
    if branches := paths.branches(outcome):
        with inserting(paths.end(outcome)):
            result = Tensor(shape, x.dtype)
        for branch in branches:
            value = _last(branch, paths)
            with inserting(paths.end(branch)):
                record(Allocate(tensors=(result, value)))
        return result
    with inserting(paths.end(outcome)):
        graph.place = "last-position"
        require(x.shape[-2] > 0, "there is no position")
        last = extents.simplified(x.shape[-2] - 1)
        return _part(x, shape, lambda i: (*i[:-2], last, i[-1]))


def keep_last_positions(graph: Graph, names: Sequence[str]) -> None:
    outputs, paths = file_names(graph)[1], Paths(graph)
    for name in names:
        if name not in outputs:
            raise BuildError(f"last-position: {unknown('output', name, outputs)}")
        own, tensor = graph.outputs[at := outputs.index(name)]
        if tensor.rank < 2:
            raise BuildError(f'last-position: the output "{name}" has no axis before its last')
        graph.outputs[at] = own, _last(Outcome(tensor), paths)
        drop_unread(graph, {outcome.handover for outcome in paths.walk(Outcome(tensor))})
