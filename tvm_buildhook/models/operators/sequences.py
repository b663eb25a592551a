"""Sequences and optionals. A sequence is a Python list, unless only a call can know its length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...util.errors import BuildError
from .. import extents, flow, values
from ..extents import Extent
from ..record import Misfit, require
from ..tensors import Tensor, scalar
from .layout import concat, flattened, moved, part_of, replaced, reshaped, split, squeeze, unsqueeze
from .reductions import reduced
from .table import OPERATORS, operator


class Empty(list[Tensor]):
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype


@dataclass(frozen=True)
class Counted:
    """A sequence whose length is a size. `item` records the steps that fetch a tensor of it."""

    length: Extent
    item: Callable[[Extent], Tensor]
    dtype: str


@dataclass(frozen=True)
class Growing:
    """A sequence that a loop carries, as an iteration sees it."""

    earlier: Callable[[], Any]  # gives it as the iteration found it, which tells the loop that it is read
    added: list[Tensor] | Counted


def dtype_of(items: Any) -> str:
    if isinstance(items, Growing):
        return dtype_of(items.added)
    return str(items.dtype if isinstance(items, Empty | Counted) else items[0].dtype)


def whole(items: Any) -> list[Tensor] | Counted:
    return whole(joined(items.earlier(), items.added)) if isinstance(items, Growing) else items


def _counted(given: Any) -> Counted:
    if isinstance(items := whole(given), Counted):
        return items

    def item(at: Extent) -> Tensor:
        if not items:
            raise Misfit("the sequence is empty")
        return flow.switch(at, range(len(items)), lambda place: [items[place]])[0]

    return Counted(len(items), item, dtype_of(items))


def _in_turn(a: Counted, b: Counted) -> Counted:
    return Counted(
        a.length + b.length,
        lambda at: flow.branch(at < a.length, lambda: [a.item(at)], lambda: [b.item(at - a.length)])[0],
        a.dtype,
    )


def joined(a: Any, b: list[Tensor] | Counted) -> Any:
    if isinstance(a, Growing):
        return Growing(a.earlier, joined(a.added, b))
    if not a or not b:
        return b or a
    return a + b if isinstance(a, list) and isinstance(b, list) else _in_turn(_counted(a), _counted(b))


def _part(items: list[Tensor] | Counted, start: Extent, end: Extent) -> list[Tensor] | Counted:
    if extents.is_same(start, end):
        return Empty(dtype_of(items))
    if isinstance(items, list) and extents.is_known(start, end):
        return items[start:end]
    source = _counted(items)
    return Counted(end - start, lambda at: source.item(start + at), source.dtype)


def each(items: Counted, rows: Callable[[Tensor], Sequence[Tensor | flow.Piece]]) -> list[Tensor]:
    return flow.loop(items.length, True, [], lambda at, _: (True, [], rows(items.item(at))))


def _place(position: Tensor | int, length: Extent, may_be_the_end: bool = False) -> Extent:
    at = values.size(position)
    fits = extents.all_of([at >= -length, at < length + may_be_the_end])
    require(fits, "a sequence of {} has no position {}", length, at)
    return extents.simplified(extents.select(at < 0, at + length, at))


@operator("SequenceAt")
def item_at(items: Any, position: Tensor) -> Tensor:
    source = _counted(items)
    return source.item(_place(position, source.length))


@operator("SequenceInsert")
def insert(items: Any, item: Tensor, position: Tensor | None = None) -> Any:
    if position is None:
        return joined(items, [item])
    at = _place(position, length := _counted(items := whole(items)).length, may_be_the_end=True)
    return joined(joined(_part(items, 0, at), [item]), _part(items, at, length))


@operator("SequenceErase")
def erase(items: Any, position: Tensor | int = -1) -> Any:
    at = _place(position, length := _counted(items := whole(items)).length)
    return joined(_part(items, 0, at), _part(items, at + 1, length))


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, parts: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor] | Counted:
    if parts and parts.rank:
        return list(split(x, parts, axis=axis, outputs=0))
    size, total = values.size(parts or 1), x.shape[axis := values.axis_of(axis, x.rank)]
    require(size > 0, "its parts cannot have the size {}", size)

    def item(at: Extent) -> Tensor:
        piece = part_of(x, axis, at * size, extents.least(size, total - at * size) if parts else 1)
        return piece if parts or keepdims else squeeze(piece, [axis])

    count = extents.simplified(extents.ceil_divide(total, size))
    if not extents.is_known(count):
        return Counted(count, item, x.dtype)
    return list(map(item, range(count))) or Empty(x.dtype)


@operator("ConcatFromSequence")
def concat_from_sequence(items: Any, *, axis: int, new_axis: int = 0) -> Tensor:
    require(_counted(items := whole(items)).length > 0, "the sequence is empty")
    if isinstance(items, list):
        return concat(*(unsqueeze(item, [axis] * new_axis) for item in items), axis=axis)
    if new_axis:
        (stack,) = each(items, lambda x: [x])
        return moved(stack, 0, values.axis_of(axis, stack.rank))
    first = items.item(0)
    others = replaced(first.shape, axis := values.axis_of(axis, first.rank))

    def rows(x: Tensor) -> list[Tensor | flow.Piece]:
        for own, wanted in zip(replaced(x.shape, axis), others, strict=True):
            require(extents.equal(own, wanted), "the sizes {} and {} must be equal", wanted, own)
        return [flow.Piece(flattened(moved(x, axis, 0))), scalar(x.shape[axis], "int64")]

    data, lengths = each(items, rows)
    total = values.read_at_run_time(reduced("sum", lengths), is_size=True)
    return moved(reshaped(data, [total, *others]), 0, axis)


@operator("SequenceMap")
def map_sequence(*given: Any, body: Callable[..., list[Any]]) -> tuple[list[Tensor], ...]:
    given = tuple(x if isinstance(x, Tensor) else whole(x) for x in given)
    if any(isinstance(x, Counted | Empty) for x in given):
        raise BuildError("its sequence must have a fixed length, other than 0: export it as a Loop")
    rows = [body(*(x if isinstance(x, Tensor) else x[at] for x in given)) for at in range(len(given[0]))]
    return tuple(map(list, zip(*rows, strict=True)))


OPERATORS.update(
    SequenceEmpty=lambda dtype="float32": Empty(dtype),
    SequenceConstruct=lambda *items: list(items),
    SequenceLength=lambda items: scalar(_counted(items).length, "int64"),
    Optional=lambda item=None, type=None: item,
    OptionalHasElement=lambda item=None: scalar(item is not None, "bool"),
    OptionalGetElement=lambda item: item,
)
