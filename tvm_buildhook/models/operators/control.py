"""Branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...util.errors import BuildError
from .. import flow, values
from ..extents import Extent
from ..record import agreed, current
from ..tensors import Tensor, scalar
from .layout import flipped, moved, reshaped, row_of
from .sequences import Carrier
from .table import operator

Rest = Callable[[list[Any]], list[Any]]  # records what follows a node, for its results


@dataclass(frozen=True)
class Subgraph:
    record: Callable[..., list[Any]]
    ranks: Sequence[int]  # that it declares for its inputs
    outputs: int

    def __call__(self, *inputs: Any, then: Rest = list) -> list[Any]:
        return self.record(inputs, then)


@dataclass(frozen=True)
class Fork:
    """An If whose branches give results of different ranks. What follows it is recorded in each."""

    condition: Extent
    branches: tuple[Subgraph, Subgraph]

    def followed_by(self, rest: Rest) -> list[Any]:
        bodies = (functools.partial(branch, then=rest) for branch in self.branches)
        return list(flow.branch(self.condition, *bodies))


@operator("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Tensor, ...] | Fork:
    fork = Fork(values.size(condition), (then_branch, else_branch))
    try:
        return tuple(fork.followed_by(list))
    except flow.RanksDiffer:
        return fork


@operator("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *initial: Any, body: Subgraph
) -> tuple[Any, ...]:
    most, goes_on = count and values.size(count), values.size(condition) if condition else True
    first_variable = len(current().variables)
    tensors = [x for x in initial if isinstance(x, Tensor)]
    lists = {at: Carrier(x) for at, x in enumerate(initial) if not isinstance(x, Tensor)}

    def iterate(iteration: Extent, carried: list[Tensor]) -> tuple[Extent, list[Tensor], list[Any]]:
        state = zip((scalar(iteration, "int64"), scalar(True, "bool")), body.ranks, strict=False)
        rest = iter(carried)
        given = [lists[at].entering if at in lists else next(rest) for at in range(len(initial))]
        again, *results = body(*(reshaped(x, [1] * rank) for x, rank in state), *given)
        pieces = [piece for at in lists for piece in lists[at].added(results[at], first_variable)]
        updated = [x for at, x in enumerate(results[: len(initial)]) if at not in lists]
        return values.size(again), updated, [*pieces, *results[len(initial) :]]

    found = flow.loop(most, goes_on, tensors, iterate, stacks_rows=body.outputs > 1 + len(tensors))
    carried, rows = iter(found[: len(tensors)]), iter(found[len(tensors) :])
    final = [lists[at].leaving(rows) if at in lists else next(carried) for at in range(len(initial))]
    return (*final, *rows)


@operator("Scan")
def scan(
    *given: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    opset: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    if opset < 9:
        raise BuildError("its form before opset 9 is not supported")
    initial, scanned = given[:-num_scan_inputs], list(given[-num_scan_inputs:])
    for at, x in enumerate(scanned):
        x = moved(x, values.axis_of(scan_input_axes[at], x.rank), 0) if scan_input_axes else x
        scanned[at] = flipped(x, 0) if scan_input_directions and scan_input_directions[at] else x

    def iterate(iteration: Extent, carried: list[Tensor]) -> tuple[Extent, list[Tensor], list[Tensor]]:
        results = body(*carried, *(row_of(x, 0, iteration) for x in scanned))
        return True, results[: len(initial)], results[len(initial) :]

    results = flow.loop(agreed(*(x.shape[0] for x in scanned)), True, initial, iterate)
    for at, x in enumerate(results[len(initial) :]):
        x = flipped(x, 0) if scan_output_directions and scan_output_directions[at] else x
        results[len(initial) + at] = (
            moved(x, 0, values.axis_of(scan_output_axes[at], x.rank)) if scan_output_axes else x
        )
    return tuple(results)
