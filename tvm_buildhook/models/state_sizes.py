"""Works out the sizes of a new state, from what the graph demands of its inputs and gives as its outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tvm import ir, tirx

from ..tir.ir import Var, nodes, substitute
from ..util.errors import BuildError
from . import extents
from .extents import Extent
from .record import Check, Graph


@dataclass(frozen=True)
class Axis:
    """An axis of a paired input whose size the file only names."""

    name: str  # of the input
    size: Var
    outcomes: Sequence[Extent]  # its size after a call, on each path
    grows: bool


@dataclass(frozen=True)
class Start:
    size: Extent  # in terms of the call's other inputs
    is_tied: bool  # every later call must give the same


def _value(extent: Extent, values: Mapping[Var, Extent]) -> Extent:
    changed = {var: extents.expression(values[var]) for var in _variables(extent) if var in values}
    return extents.simplified(substitute(extents.expression(extent), changed))


def _variables(extent: Extent) -> set[Var]:
    return set(nodes(extents.expression(extent), ir.Var))


def _equalities(condition: Extent, is_choice: bool = False) -> Iterator[tuple[Extent, Extent]]:
    """Give the sizes that a check wants equal, but not a 1 that may broadcast, or a 0 that is excused."""
    if isinstance(condition, tirx.And | tirx.Or):
        for part in (condition.a, condition.b):
            yield from _equalities(part, is_choice or isinstance(condition, tirx.Or))
    elif isinstance(condition, tirx.EQ):
        a, b = map(extents.simplified, (condition.a, condition.b))
        if not (is_choice and any(extents.is_known(side) and side < 2 for side in (a, b))):
            yield from ((a, b), (b, a))


def _changes(axis: Axis) -> bool:
    """Say whether it is sure not to keep its size."""
    alone = (size for size in axis.outcomes if _variables(size) == {axis.size})
    return axis.grows or any(_value(size, {axis.size: 2}) != 2 for size in alone)


def find_starts(graph: Graph, axes: Sequence[Axis], given: Collection[Var]) -> dict[Var, Start]:
    """`given` are the sizes of the call's other inputs."""
    starts = {axis.size: Start(0, False) for axis in axes if _changes(axis)}
    ties: dict[Var, Extent] = {var: var for var in given if var not in starts}
    known, own = set(ties), {axis.size for axis in axes} - starts.keys()
    checks = (item.condition for item in graph.items if isinstance(item, Check))
    demands = [
        (a, b) for check in checks for a, b in _equalities(check) if isinstance(a, ir.Var) and a in own
    ]
    while found := [
        (var, size) for var, size in demands if var not in ties and _variables(size) <= ties.keys()
    ]:
        for var, size in found:
            ties.setdefault(var, _value(size, ties))
    starts |= {var: Start(ties[var], True) for var in own & ties.keys()}
    for axis in (axis for axis in axes if axis.size not in starts):
        first, *others = outcomes = [_value(size, ties) for size in axis.outcomes]
        if all(extents.is_same(size, axis.size) for size in outcomes):
            raise BuildError(
                f'state: nothing tells the size "{axis.size.name}" of the input "{axis.name}": '
                "fix it with `sizes`"
            )
        starts[axis.size] = Start(first if not others and _variables(first) <= known else 0, False)
    return starts


def names_hold(
    graph: Graph, axes: Sequence[Axis], starts: Mapping[Var, Start], given: Collection[Var]
) -> bool:
    """Say whether the axes that the file gives one name seem to stay equal from call to call.

    Each layer's formula for a length may be another, so they are compared at an example. Calls check too.
    """
    example = {var: 3 + at for at, var in enumerate(graph.variables)}
    for var, size in graph.definitions.items():
        example[var] = _value(size, example)
    firsts: dict[Var, Sequence[Extent]] = {}
    for axis in (axis for axis in axes if not starts[axis.size].is_tied):
        found = [_value(size, example) for size in axis.outcomes]
        if axis.size in given or firsts.setdefault(axis.size, found) != found:
            return False
    return True
