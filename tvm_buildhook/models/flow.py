"""Branches and loops. A value that crosses one is copied into a tensor that every path sets."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ..tir.ir import Var, uses
from ..util.errors import BuildError
from . import extents
from .extents import Extent
from .record import (
    Allocate,
    Append,
    Assign,
    Check,
    Event,
    Jump,
    Label,
    Misfit,
    current,
    new_variable,
    record,
    require,
)
from .tensors import Tensor, View, compute


class RanksDiffer(BuildError):
    """The paths of a branch cannot join, since a tensor's rank must be known at build time."""


@dataclass(frozen=True)
class Piece:
    """In place of a row: a vector of any length, which goes at the end of a vector of all the pieces."""

    vector: Tensor


# A body takes the iteration's number and the carried tensors. It gives whether to go on, their new values,
# and the rows to add to the stacked results.
Body = Callable[[Extent, list[Tensor]], tuple[Extent, Sequence[Tensor], Sequence[Tensor | Piece]]]


def _check_alike(a: Tensor, b: Tensor, what: str) -> None:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        raise RanksDiffer(f"{what} is no tensor on some path: export the model so that it always is one")
    if (a.dtype, a.rank) != (b.dtype, b.rank):
        raise (RanksDiffer if a.dtype == b.dtype else BuildError)(
            f"{what} is {a.dtype} of rank {a.rank} on one path, and {b.dtype} of rank {b.rank} on another: "
            "export the model so that they agree"
        )


def _handing_over(
    targets: Sequence[Tensor], values: Sequence[Tensor], variables: Sequence[Var]
) -> list[Event]:
    """Set each target to its value, and the `variables` in its shape with it. All are set as if at once."""
    before: list[Event] = []
    events: list[Event] = []
    for target, value in zip(targets, values, strict=True):
        for own, given in zip(target.shape, value.shape, strict=True):
            if not extents.is_known(own) and any(map(own.same_as, variables)):
                before.append(Assign(kept := new_variable("size"), given))
                events.append(Assign(own, kept))
        events.append(Allocate(tensors=(target, value)))
    return [*before, *events]


@contextlib.contextmanager
def _conditionally() -> Iterator[None]:
    graph = current()
    outer, graph.is_conditional = graph.is_conditional, True
    try:
        yield
    finally:
        graph.is_conditional = outer


def drop_from(start: int) -> None:
    del current().items[start:]
    current().axis_sizes.clear()


def _forbid(condition: Extent, start: int, misfit: Misfit) -> None:
    """Drop the items from `start` on, which cannot run, and refuse the calls that would enter them."""
    if (is_skipped := extents.select(condition, False, True)) is False:
        raise misfit
    drop_from(start)
    record(Check(is_skipped, str(misfit).replace("{}", "{ }"), (), False))


def branch(condition: Extent, *bodies: Callable[[], Sequence[Tensor]]) -> Sequence[Tensor]:
    """Give the results of the first body if the condition holds, and else those of the second."""
    if extents.is_known(condition := extents.simplified(condition)):
        return bodies[0 if condition else 1]()
    graph, otherwise, end = current(), Label(), Label()
    start, first = len(graph.items), None
    try:
        with _conditionally():
            record(Jump(otherwise, condition))
            first = bodies[0]()
            middle = len(graph.items)
            record(Jump(end), otherwise)
            second = bodies[1]()
        for a, b in zip(first, second, strict=True):
            _check_alike(a, b, "a result")
    except RanksDiffer:
        drop_from(start)
        raise
    except Misfit as misfit:
        _forbid(condition if first is None else extents.select(condition, False, True), start, misfit)
        return bodies[first is None]()
    variables, results = [], []
    for a, b in zip(first, second, strict=True):
        shape = [
            m if extents.is_same(m, n) else new_variable("size")
            for m, n in zip(a.shape, b.shape, strict=True)
        ]
        variables += [n for n, m in zip(shape, a.shape, strict=True) if n is not m]
        results.append(Tensor(tuple(shape), a.dtype))
    record(*_handing_over(results, second, variables), end)
    graph.items[middle:middle] = _handing_over(results, first, variables)
    return results


def switch(key: Extent, starts: Sequence[int], body: Callable[[int], Sequence[Tensor]]) -> Sequence[Tensor]:
    """Give what `body` does for the place of the last of the ascending `starts` that the key reaches."""

    def among(first: int, end: int) -> Sequence[Tensor]:
        if (middle := (first + end) // 2) == first:
            return body(first)
        return branch(key < starts[middle], lambda: among(first, middle), lambda: among(middle, end))

    return among(0, len(starts))


def _stack(
    row: Tensor | Piece, iteration: Var, inner: Sequence[Var]
) -> tuple[Callable[[Extent], Tensor], list[Event]]:
    """Append a row. Give what makes the result of so many rows, and the events that precede the loop."""
    stack, shape = Tensor((0,), "uint8"), []
    start: list[Event] = [Allocate(tensors=(stack,))]
    if isinstance(row, Piece):
        total, vector = new_variable("size"), row.vector
        record(Append(tensors=(stack, vector)), Assign(total, total + vector.shape[0]))
        return lambda _: View((total,), vector.dtype, stack), [*start, Assign(total, 0)]
    for extent in row.shape:
        if not extents.is_known(extent) and uses(extent, *inner):
            first = new_variable("size")
            fits = extents.any_of([iteration < 1, extents.equal(first, extent)])
            require(fits, "one iteration gives a result of size {}, and another of size {}", first, extent)
            record(Assign(first, extent))
            start.append(Assign(extent := first, 0))
        shape.append(extent)
    record(Append(tensors=(stack, row)))
    return lambda length: View((length, *shape), row.dtype, stack), start


def loop(
    count: Extent | None, goes_on: Extent, initial: Sequence[Tensor], body: Body, stacks_rows: bool = True
) -> list[Tensor]:
    """Run `body` at most `count` times. Give the carried tensors, and then the stacked ones.

    When an outer loop records this one again, it starts from the sizes that changed the last time.
    """
    graph = current()
    if not graph.is_conditional:
        graph.loop_sizes.clear()
    changing = graph.loop_sizes.setdefault(graph.place, set())
    start, first_variable = len(graph.items), len(graph.variables)
    for tensor in initial:
        _check_alike(tensor, tensor, "a carried value")
    while True:  # until every size that an iteration changes is a variable
        drop_from(start)
        iteration, flag, top, end = new_variable("iteration"), new_variable("goes_on"), Label(), Label()
        variables = {place: new_variable("size") for place in sorted(changing)}
        carried = [
            Tensor(tuple(variables.get((at, axis), n) for axis, n in enumerate(tensor.shape)), tensor.dtype)
            for at, tensor in enumerate(initial)
        ]
        record(
            Assign(iteration, 0),
            Assign(flag, goes_on),
            *_handing_over(carried, initial, [*variables.values()]),
        )
        entry = len(graph.items)
        record(top, Jump(end, extents.all_of([flag > 0, count is None or iteration < count])))
        try:
            with _conditionally():
                again, updated, rows = body(iteration, carried)
        except Misfit as misfit:
            if stacks_rows:  # whose type only the body could tell
                raise
            _forbid(extents.all_of([goes_on, count is None or count > 0]), start, misfit)
            return list(initial)
        for old, new in zip(carried, updated, strict=True):
            _check_alike(old, new, "a carried value")
        differing = {
            (at, axis)
            for at, (old, new) in enumerate(zip(carried, updated, strict=True))
            for axis in range(old.rank)
            if not extents.is_same(old.shape[axis], new.shape[axis])
        }
        if differing <= changing:
            break
        changing |= differing
    stacks = [_stack(row, iteration, graph.variables[first_variable:]) for row in rows]
    # A new value may be an old one's memory, which is about to be overwritten.
    moved = [(old, new) for old, new in zip(carried, updated, strict=True) if old is not new]
    values = [
        compute(new.shape, lambda *i, new=new: new[i]) if new.root in carried else new for _, new in moved
    ]
    record(Assign(flag, again), *_handing_over([old for old, _ in moved], values, [*variables.values()]))
    record(Assign(iteration, iteration + 1), Jump(top), end)
    graph.items[entry:entry] = [event for _, events in stacks for event in events]
    is_counted = count is not None and goes_on is True and extents.simplified(again) is True
    length = extents.most(count, 0) if is_counted else iteration
    return [*carried, *(result(length) for result, _ in stacks)]
