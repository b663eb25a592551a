"""Takes sequences through branches and loops, as two vectors: all their elements, and a table of shapes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tvm import tirx

from ...tir.ir import uses
from .. import extents, flow, values
from ..extents import Extent
from ..record import current
from ..tensors import Tensor, of_sizes
from .layout import concat, flattened, full, part_of, reshaped, row_of
from .reductions import cumulative
from .sequences import Counted, Empty, Growing, dtype_of, each, joined, whole


class _Packing:
    """It must be made before the branch or the loop, whose own variables mean nothing outside it."""

    def __init__(self) -> None:
        self._first_variable = len(current().variables)
        self.shape: tuple[Extent | None, ...] | None = (
            None  # of the tensors so far, with None where they differ
        )
        self.dtype = ""

    def _pieces(self, x: Tensor) -> list[flow.Piece]:
        if self.shape is not None and len(self.shape) != x.rank:
            raise flow.RanksDiffer(
                "the tensors of a sequence that it carries differ in rank: give them one rank"
            )
        inner = current().variables[self._first_variable :]
        self.dtype, self.shape = (
            x.dtype,
            tuple(
                n
                if n is not None and extents.is_same(n, own) and not uses(extents.expression(n), *inner)
                else None
                for n, own in zip(x.shape if self.shape is None else self.shape, x.shape, strict=True)
            ),
        )
        return [flow.Piece(flattened(x)), flow.Piece(of_sizes([extents.count(x.shape), *x.shape]))]

    def packed(self, items: list[Tensor] | Counted) -> list[Tensor]:
        if isinstance(items, Counted):
            return each(items, self._pieces)
        if not items:
            self.dtype = self.dtype or dtype_of(items)
            return [full([0], 0, self.dtype), full([0], 0, "int64")]
        columns = zip(*map(self._pieces, items), strict=True)
        return [concat(*(piece.vector for piece in column), axis=0) for column in columns]

    def unpacked(self, data: Tensor, table: Tensor) -> Empty | Counted:
        if (shape := self.shape) is None:
            return Empty(data.dtype)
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

        return Counted(length, item, data.dtype)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | Counted | Growing)


class BranchCarrier:
    """Takes one result out of the branches of an If."""

    def __init__(self) -> None:
        self._packing = _Packing()
        self._form: Any = None  # Tensor, list, or what a sequence that a loop carries starts with

    def leaving(self, result: Any) -> list[Any]:
        form = result.earlier if isinstance(result, Growing) else list if is_sequence(result) else Tensor
        if self._form not in (None, form):
            raise flow.RanksDiffer("a result is of another kind in each branch")
        self._form = form
        if form is Tensor:
            return [result]
        return self._packing.packed(result if form is list else result.added)

    def joined(self, results: Iterator[Tensor]) -> Any:
        if self._form is Tensor:
            return next(results)
        items = self._packing.unpacked(next(results), next(results))
        return items if self._form is list else Growing(self._form, items)


class LoopCarrier:
    """Takes a sequence through a loop. What an iteration appends is stacked, as long as none does more.

    Otherwise the vectors are carried, so each iteration copies them. That and the tensors' shape show only
    as the body is recorded, so the loop is recorded until `is_settled`.
    """

    def __init__(self, initial: Any) -> None:
        self._initial, self._packing = initial, _Packing()
        self._needs_whole = self._is_whole = False
        self._assumed: Any = None

    def before_loop(self) -> list[Tensor]:
        """Give the first values of the tensors to carry."""
        self._is_whole = self._needs_whole
        vectors = self._packing.packed(whole(self._initial)) if self._is_whole else []
        self._assumed = self._unknown_axes()
        return vectors

    def _unknown_axes(self) -> list[bool] | None:
        return None if self._packing.shape is None else [n is None for n in self._packing.shape]

    def _earlier(self) -> Any:
        """Until the vectors are carried this gives what the first iteration sees, which tells their form."""
        self._needs_whole = True
        return self._items

    def entering(self, carried: Iterator[Tensor]) -> Growing:
        self._vectors = [next(carried), next(carried)] if self._is_whole else []
        self._items = self._packing.unpacked(*self._vectors) if self._is_whole else self._initial
        return Growing(self._earlier, Empty(dtype_of(self._initial)))

    def leaving(self, result: Any) -> list[Tensor]:
        """Give the new values of the carried vectors, or else the pieces to stack."""
        if not isinstance(result, Growing) or result.earlier != self._earlier:
            self._needs_whole = True
            return self._packing.packed(whole(result))
        added = self._packing.packed(result.added)
        if not self._is_whole:
            return added
        return [concat(old, new, axis=0) for old, new in zip(self._vectors, added, strict=True)]

    @property
    def is_stacked(self) -> bool:
        return not self._is_whole

    @property
    def is_settled(self) -> bool:
        return not self._needs_whole or (self._is_whole and self._assumed == self._unknown_axes())

    def after_loop(self, results: Iterator[Tensor]) -> Any:
        items = self._packing.unpacked(next(results), next(results))
        return items if self._is_whole else joined(self._initial, items)
