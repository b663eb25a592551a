"""GroupQueryAttention's caches, of which each row of the batch has filled its own share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tvm import tirx

from ... import extents
from ...extents import Extent
from ...record import agreed, require
from ...tensors import Tensor, compute
from ..indexing import places
from ..layout import part_of


@dataclass(frozen=True)
class Step:
    """Where a call's tokens are in their sequences."""

    firsts: Tensor  # for each row, the position of its first query
    lasts: Tensor  # and that of its last key
    total: Extent  # more than any position


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, room: Extent) -> Tensor:
    """Give each row's past up to its start, then what is new, then zeros."""
    batch, heads, length, size = new.shape
    agreed(batch, *starts.shape)
    if past:
        for axis in (0, 1, 3):
            agreed(new.shape[axis], past.shape[axis])

    def element(b: Any, h: Any, at: Any, f: Any) -> Any:
        zero = tirx.const(0, new.dtype)
        later = tirx.if_then_else(at < starts[b] + length, new[b, h, at - starts[b], f], zero)
        return tirx.if_then_else(at < starts[b], past[b, h, at, f], later) if past else later

    return compute((batch, heads, room, size), element)


class WholeCache:
    """Keeps every position. It grows, unless it has room for them already."""

    def __init__(self, step: Step, queries: Extent, new: Extent, past: Extent) -> None:
        text = "a total length of {} does not fit {} past and {} new keys"
        require(step.total <= past + new, text, step.total, past, new)
        # A layer that shares the cache of another brings no keys.
        text = "it has {} keys for {} queries"
        require(extents.any_of(extents.equal(new, n) for n in (queries, 0)), text, new, queries)
        starts = compute(
            step.lasts.shape, lambda b: extents.select(new > 0, step.firsts[b], step.lasts[b] + 1)
        )
        self._starts = places(starts, past + 1, from_end=False) + 0
        self._room, self.length = extents.most(past, step.total), step.total

    def position(self, row: Any, key: Any) -> Any:
        return key

    def updated(self, past: Tensor | None, new: Tensor) -> tuple[Tensor, Tensor]:
        """Give the `length` entries that the queries look at, and the cache for the next call."""
        present = _appended(past, new, self._starts, self._room)
        return part_of(present, 2, 0, self.length), present


class SlidingCache:
    """Keeps its size. When it overflows, it drops all but a window's worth of the latest positions."""

    def __init__(self, step: Step, queries: Extent, new: Extent, past: Extent, window: int) -> None:
        require(past >= window, "a cache of {} positions cannot hold a window of {}", past, window)
        stride = extents.most(past - window + 1, 1)

        def dropped(count: Any) -> Any:
            return extents.ceil_divide(extents.most(count - past, 0), stride) * stride

        firsts, rows = places(step.firsts, step.total, from_end=False), step.lasts.shape
        self._before = before = compute(rows, lambda b: dropped(firsts[b]))
        self._starts = firsts - before
        self._shifts = compute(rows, lambda b: extents.most(dropped(step.lasts[b] + 1) - before[b], 0))
        self._ends, self._room = step.lasts + 1 - before, past
        self.length = extents.least(past + agreed(queries, new), step.total)

    def position(self, row: Any, key: Any) -> Any:
        return self._before[row] + key

    def updated(self, past: Tensor | None, new: Tensor) -> tuple[Tensor, Tensor]:
        joined = _appended(past, new, self._starts, self.length)

        def element(b: Any, h: Any, at: Any, f: Any) -> Any:
            is_kept = (source := at + self._shifts[b]) < extents.least(self._ends[b], self.length)
            return tirx.if_then_else(is_kept, joined[b, h, source, f], tirx.const(0, new.dtype))

        return joined, compute((*new.shape[:2], self._room, new.shape[3]), element)
