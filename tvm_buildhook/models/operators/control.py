"""Branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...util.errors import BuildError
from .. import extents, flow, values
from ..extents import Extent
from ..record import agreed, current
from ..tensors import Tensor, scalar
from .carriers import BranchCarrier, LoopCarrier, is_sequence
from .layout import flipped, moved, reshaped, row_of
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
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Any, ...] | Fork:
    fork = Fork(extents.simplified(values.size(condition)), (then_branch, else_branch))
    if extents.is_known(fork.condition):
        return tuple(fork.followed_by(list))
    carriers = [BranchCarrier() for _ in range(then_branch.outputs)]

    def leave(results: list[Any]) -> list[Any]:
        return [x for carrier, result in zip(carriers, results, strict=True) for x in carrier.leaving(result)]

    try:
        found = iter(fork.followed_by(leave))
    except flow.RanksDiffer:
        return fork
    return tuple(carrier.joined(found) for carrier in carriers)


@operator("Loop")
def loop(
    count: Tensor | None = None, condition: Tensor | None = None, *initial: Any, body: Subgraph
) -> tuple[Any, ...]:
    most, goes_on = count and values.size(count), values.size(condition) if condition else True
    lists = {at: LoopCarrier(x) for at, x in enumerate(initial) if is_sequence(x)}
    plain, start = [at for at in range(len(initial)) if at not in lists], len(current().items)

    def leave(results: list[Any]) -> list[Any]:
        """Give the condition, what is carried, and then what is stacked."""
        again, *rest = results
        order = sorted(lists, key=lambda at: lists[at].is_stacked)
        vectors = [x for at in order for x in lists[at].leaving(rest[at])]
        return [again, *(rest[at] for at in plain), *vectors, *rest[len(initial) :]]

    def iterate(iteration: Extent, carried: list[Tensor]) -> tuple[Extent, list[Tensor], list[Any]]:
        state = zip((scalar(iteration, "int64"), scalar(True, "bool")), body.ranks, strict=False)
        own, vectors = iter(carried), iter(carried[len(plain) :])
        given = [lists[at].entering(vectors) if at in lists else next(own) for at in range(len(initial))]
        again, *results = body(*(reshaped(x, [1] * rank) for x, rank in state), *given, then=leave)
        middle, end = len(carried), len(plain) + 2 * len(lists)
        return values.size(again), results[:middle], [*map(flow.Piece, results[middle:end]), *results[end:]]

    while True:
        tensors = [
            *(initial[at] for at in plain),
            *(x for each in lists.values() for x in each.before_loop()),
        ]
        has_rows = body.outputs > 1 + len(initial) or any(each.is_stacked for each in lists.values())
        found = flow.loop(most, goes_on, tensors, iterate, has_rows)
        if all(each.is_settled for each in lists.values()):
            break
        flow.drop_from(start)
    own, vectors, rows = (iter(found[at:]) for at in (0, len(plain), len(tensors)))
    final = [
        lists[at].after_loop(rows if lists[at].is_stacked else vectors) if at in lists else next(own)
        for at in range(len(initial))
    ]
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
        raise BuildError("its form before opset 9 is not supported: export the model for a newer opset")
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
