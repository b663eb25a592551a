"""Stores each weight that a contraction reads in the order in which a CPU's tiles take it.

That is panels of columns, a term after a term, and one copy serves every CPU level. Whatever else reads the
weight, such as the lookup in a tied embedding, reads that copy too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir

from ..schedule.contractions import PANEL
from ..tir.ir import Expr, Load, loads, rewrite, uses
from . import extents
from .record import Event, Graph
from .tensors import Array, Formula, Loops, View, Weight


@dataclass(frozen=True)
class _Layout:
    order: tuple[int, ...]  # of the weight's axes
    column: int | None  # the axis that is cut into panels. The place within one comes last.

    def shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        sizes = (-(-shape[axis] // PANEL) if axis == self.column else shape[axis] for axis in self.order)
        return (*sizes, *[PANEL] * (self.column is not None))

    def index(self, index: Sequence[Expr]) -> list[Expr]:
        parts = [index[axis] // PANEL if axis == self.column else index[axis] for axis in self.order]
        return [
            *map(extents.simplified, parts if self.column is None else [*parts, index[self.column] % PANEL])
        ]

    def array(self, array: Array) -> Array:
        if self.column is None:
            return array.transpose(self.order)
        packed = np.zeros(self.shape(array.shape), array.dtype)
        panels = np.moveaxis(packed, self.order.index(self.column), 0)
        source = array.transpose([*(axis for axis in self.order if axis != self.column), self.column])
        for at, panel in enumerate(panels):
            part = source[..., at * PANEL : (at + 1) * PANEL]
            panel[..., : part.shape[-1]] = part
        return packed


def _layout(formula: Formula, load: Load, shape: Sequence[int]) -> _Layout | None:
    var, steps = formula.axes[-1], [step for step, _ in formula.reduced]
    columns = [axis for axis, index in enumerate(load.indices) if uses(index, var)]
    if len(columns) != 1 or uses(load.indices[columns[0]], *steps):
        return None

    def last_step(axis: int) -> int:
        return max((at for at, step in enumerate(steps) if uses(load.indices[axis], step)), default=-1)

    order = tuple(sorted(range(len(shape)), key=lambda axis: (last_step(axis), axis in columns)))
    starts_a_panel = extents.simplified(load.indices[columns[0]] % PANEL - var % PANEL) == 0
    is_wide = extents.is_known(formula.shape[-1]) and formula.shape[-1] >= PANEL // 2
    return _Layout(order, columns[0] if starts_a_panel and is_wide else None)


def pack_weights(graph: Graph) -> None:
    kept = {tensor for _, tensor in graph.outputs}  # as they are, for what takes them whole
    for item in graph.items:
        if isinstance(item, Event):
            kept.update(item.tensors)
        elif isinstance(item, View):
            kept.add(item.source)
        elif isinstance(item, Loops):
            kept.update(item.sources)
    formulas, packed = [item for item in graph.items if isinstance(item, Formula)], {}
    count = len(graph.items)
    for formula in (each for each in formulas if each.is_contraction and each.axes):
        for load in loads(formula.body):
            weight = graph.tensors[load.source]
            if not isinstance(weight, Weight) or weight in kept or weight.buffer in packed:
                continue
            if 0 not in weight.shape and (layout := _layout(formula, load, weight.shape)):
                packed[weight.buffer] = _repacked(weight, layout), layout

    # Each takes the place of its original, which is before its readers.
    before = {graph.tensors[buffer]: weight for buffer, (weight, _) in packed.items()}
    graph.items[:] = [x for item in graph.items[:count] for x in (before.get(item), item) if x is not None]

    def move(load: Load) -> Expr:
        if load.source not in packed:
            return load
        weight, layout = packed[load.source]
        return weight[layout.index(list(load.indices))]

    for formula in formulas:
        if any(source.buffer in packed for source in formula.sources):
            formula.change(rewrite(formula.body, ir.TensorLoad, move))


def _repacked(weight: Weight, layout: _Layout) -> Weight:
    return Weight(layout.shape(weight.shape), weight.dtype, weight.name, lambda: layout.array(weight.load()))
