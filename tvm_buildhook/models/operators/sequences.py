"""Sequences and optionals. A sequence is a Python list, unless only a call can know its length."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tvm import tirx

from ...tir.ir import uses
from ...util.errors import BuildError
from .. import extents, flow, values
from ..extents import Extent
from ..record import Misfit, current, require
from ..tensors import Tensor, of_sizes, scalar
from .layout import concat, flattened, moved, part_of, replaced, reshaped, row_of, split, squeeze, unsqueeze
from .reductions import cumulative, reduced
from .table import OPERATORS, operator


@dataclass(frozen=True)
class Counted:
    """A sequence whose length is a size. `item` records the steps that fetch a tensor of it."""

    length: Extent
    item: Callable[[Extent], Tensor]


@dataclass(frozen=True)
class Growing:
    """A sequence that a loop carries, as an iteration sees it."""

    added: list[Tensor] | Counted = field(default_factory=list)


def _counted(items: Any) -> Counted:
    if isinstance(items, Growing):
        raise BuildError("a loop may only append to a sequence that it carries. Read it after the loop")
    if isinstance(items, Counted):
        return items

    def among(start: int, end: int, at: Extent) -> Tensor:
        if start == end:
            raise Misfit("the sequence is empty")
        if (middle := (start + end) // 2) == start:
            return items[start]  # type: ignore[no-any-return]
        halves = (lambda: [among(start, middle, at)]), (lambda: [among(middle, end, at)])
        return flow.branch(at < middle, *halves)[0]

    return Counted(len(items), functools.partial(among, 0, len(items)))


def _in_turn(a: Counted, b: Counted) -> Counted:
    return Counted(
        a.length + b.length,
        lambda at: flow.branch(at < a.length, lambda: [a.item(at)], lambda: [b.item(at - a.length)])[0],
    )


def _joined(a: Any, b: list[Tensor] | Counted) -> Any:
    if isinstance(a, Growing):
        return Growing(_joined(a.added, b))
    if isinstance(a, list) and isinstance(b, list):
        return a + b
    return _in_turn(_counted(a), _counted(b)) if a and b else a or b


def _each(items: Counted, rows: Callable[[Tensor], Sequence[Tensor | flow.Piece]]) -> list[Tensor]:
    return flow.loop(items.length, True, [], lambda at, _: (True, [], rows(items.item(at))))


class Carrier:
    """Takes a sequence through a loop, as two vectors: the new tensors' elements, and a table of shapes."""

    def __init__(self, initial: Any) -> None:
        if initial is None:
            raise BuildError("a carried value must be a tensor or a sequence, not an empty optional")
        self._initial, self.entering = initial, Growing()
        self._shape: list[Extent | None] | None = None  # with None where the tensors may differ

    def added(self, result: Any, first_variable: int) -> list[flow.Piece]:
        """The graph's variables from `first_variable` on are the loop's own."""
        if not isinstance(result, Growing):
            raise BuildError("a loop may only append to a sequence that it carries")
        samples: list[Tensor] = []

        def pieces(x: Tensor) -> list[flow.Piece]:
            samples.append(x)
            return [flow.Piece(flattened(x)), flow.Piece(of_sizes([extents.count(x.shape), *x.shape]))]

        if isinstance(result.added, Counted):
            vectors = _each(result.added, pieces)
        else:
            columns = zip(*map(pieces, result.added), strict=True)
            vectors = [concat(*(piece.vector for piece in column), axis=0) for column in columns]
        if len({x.rank for x in samples}) > 1:
            raise BuildError("the tensors that a loop appends to a sequence must have one rank")
        inner = current().variables[first_variable:]
        shape = [
            n
            if all(extents.is_same(n, m) for m in others) and not uses(extents.expression(n), *inner)
            else None
            for n, *others in zip(*(x.shape for x in samples), strict=True)
        ]
        self._shape = shape if samples else None
        return list(map(flow.Piece, vectors))

    def leaving(self, vectors: Iterator[Tensor]) -> Any:
        if (shape := self._shape) is None:
            return self._initial
        data, table = next(vectors), next(vectors)
        table = reshaped(table, [length := table.shape[0] // (1 + len(shape)), 1 + len(shape)])
        starts = cumulative(tirx.Add, 0, row_of(table, 1, 0), 0, exclusive=1)

        def item(at: Extent) -> Tensor:
            sizes = [
                values.read_at_run_time(table, (at, axis), is_size=True) if n is None else n
                for axis, n in enumerate(shape, 1)
            ]
            if any(n is None for n in shape):
                start = values.read_at_run_time(starts, (at,), is_size=True)
            else:
                start = at * extents.count(sizes)
            return reshaped(part_of(data, 0, start, extents.count(sizes)), sizes)

        return _joined(self._initial, Counted(length, item))


def _position(given: Tensor, length: int) -> int:
    (position,) = values.fixed(given, "position")
    if not -length <= position <= length:
        raise BuildError(f"a sequence of {length} has no position {position}")
    return int(position + length * (position < 0))


def _listed(items: Any) -> list[Tensor]:
    if not isinstance(items, list):
        raise BuildError("the length of its sequence must be known at build time")
    return items


@operator("SequenceAt")
def item_at(items: Any, position: Tensor) -> Tensor:
    whole, at = _counted(items), values.size(position)
    fits = extents.all_of([at >= -whole.length, at < whole.length])
    require(fits, "a sequence of {} has no position {}", whole.length, at)
    return whole.item(extents.simplified(extents.select(at < 0, at + whole.length, at)))


@operator("SequenceInsert")
def insert(items: Any, item: Tensor, position: Tensor | None = None) -> Any:
    if position is None:
        return _joined(items, [item])
    at = _position(position, len(_listed(items)))
    return [*items[:at], item, *items[at:]]


@operator("SequenceErase")
def erase(items: Any, position: Tensor | None = None) -> list[Tensor]:
    rest = list(_listed(items))
    del rest[_position(position, len(items)) if position else -1]
    return rest


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, parts: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor] | Counted:
    if parts and parts.rank:
        return list(split(x, parts, axis=axis, outputs=0))
    each, total = values.size(parts or 1), x.shape[axis := values.axis_of(axis, x.rank)]
    require(each > 0, "its parts cannot have the size {}", each)

    def item(at: Extent) -> Tensor:
        piece = part_of(x, axis, at * each, extents.least(each, total - at * each) if parts else 1)
        return piece if parts or keepdims else squeeze(piece, [axis])

    count = extents.simplified(extents.ceil_divide(total, each))
    return list(map(item, range(count))) if extents.is_known(count) else Counted(count, item)


@operator("ConcatFromSequence")
def concat_from_sequence(items: Any, *, axis: int, new_axis: int = 0) -> Tensor:
    if isinstance(items, list):
        return concat(*(unsqueeze(item, [axis] * new_axis) for item in items), axis=axis)
    require((whole := _counted(items)).length > 0, "the sequence is empty")
    if new_axis:
        (stack,) = _each(whole, lambda x: [x])
        return moved(stack, 0, values.axis_of(axis, stack.rank))
    first = whole.item(0)
    others = replaced(first.shape, axis := values.axis_of(axis, first.rank))

    def rows(x: Tensor) -> list[Tensor | flow.Piece]:
        for own, wanted in zip(replaced(x.shape, axis), others, strict=True):
            require(extents.equal(own, wanted), "the sizes {} and {} must be equal", wanted, own)
        return [flow.Piece(flattened(moved(x, axis, 0))), scalar(x.shape[axis], "int64")]

    data, lengths = _each(whole, rows)
    total = values.read_at_run_time(reduced("sum", lengths), is_size=True)
    return moved(reshaped(data, [total, *others]), 0, axis)


@operator("SequenceMap")
def map_sequence(first: Any, *others: Any, body: Callable[..., list[Any]]) -> tuple[list[Tensor], ...]:
    rows = [
        body(*(x if isinstance(x, Tensor) else _listed(x)[at] for x in (first, *others)))
        for at in range(len(_listed(first)))
    ]
    return tuple(map(list, zip(*rows, strict=True)))


OPERATORS.update(
    SequenceEmpty=lambda dtype=None: [],
    SequenceConstruct=lambda *items: list(items),
    SequenceLength=lambda items: scalar(_counted(items).length, "int64"),
    Optional=lambda item=None, type=None: item,
    OptionalHasElement=lambda item=None: scalar(item is not None, "bool"),
    OptionalGetElement=lambda item: item,
)
