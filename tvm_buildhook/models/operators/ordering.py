"""Operators that sort. They need no packed function, so they run on any device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...tir.ir import Expr, Stmt, seq, store
from .. import extents, flow, values
from ..extents import Extent
from ..record import agreed, require
from ..tensors import Tensor, by_loops, compute, scalar
from .elementwise import maximum, minimum
from .indexing import coordinates_of, scattered, taken, taken_along, true_positions
from .layout import flatten, flattened, full, moved, positions, replaced, row_of, transpose
from .reductions import cumulative, reduced
from .statements import for_each, when, with_variable
from .table import operator


def _first_places(
    heap: Callable[[Any], Expr], precedes: Callable[[Expr, Expr], Expr], length: Extent, k: Extent
) -> Stmt:
    """Fill `heap` with the first k places of an order. While it is a heap, its root is the last of them."""

    def swap(a: Any, b: Any) -> Stmt:
        return with_variable(heap(a), lambda kept: seq(store(heap(a), heap(b)), store(heap(b), kept)))

    def sift(start: Extent, end: Extent) -> Stmt:
        def descend(at: Expr, child: Expr) -> Stmt:
            stop = store(at, extents.expression(end))
            return seq(
                when(child + 1 < end, when(precedes(heap(child), heap(child + 1)), store(child, child + 1))),
                when(precedes(heap(at), heap(child)), seq(swap(at, child), store(at, child)), stop),
            )

        return with_variable(
            start,
            lambda at: tirx.While(
                2 * at + 1 < end, with_variable(2 * at + 1, lambda child: descend(at, child))
            ),
        )

    filling = seq(
        for_each([k], lambda i: store(heap(i), i)),
        for_each([k // 2], lambda i: sift(k // 2 - 1 - i, k)),
        for_each(
            [length - k], lambda i: when(precedes(k + i, heap(0)), seq(store(heap(0), k + i), sift(0, k)))
        ),
        for_each([k - 1], lambda i: seq(swap(0, k - 1 - i), sift(0, k - 1 - i))),
    )
    return when(k > 0, filling)


def ranking(x: Tensor, axis: int, k: Extent, descending: bool) -> Tensor:
    """Give the places of the first k elements. Equal ones keep their order, and a NaN is the largest."""
    x = x.astype("uint8") if x.dtype == "bool" else x

    def row(out: Tensor, outer: Sequence[Any]) -> Stmt:
        def is_larger(a: Expr, b: Expr) -> Expr:
            return tirx.And(tirx.Not(tirx.LE(a, b)), tirx.EQ(b, b)) if x.is_float else tirx.GT(a, b)

        def precedes(i: Expr, j: Expr) -> Expr:
            a, b = (x[(*outer[:axis], at, *outer[axis:])] for at in ((i, j) if descending else (j, i)))
            return tirx.Or(is_larger(a, b), tirx.And(tirx.Not(is_larger(b, a)), i < j))

        return _first_places(lambda at: out[(*outer[:axis], at, *outer[axis:])], precedes, x.shape[axis], k)

    return by_loops(
        replaced(x.shape, axis, k),
        "int64",
        lambda out: for_each(replaced(x.shape, axis), lambda *outer: row(out, outer)),
    )


@operator("TopK")
def top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    axis, k = values.axis_of(axis, x.rank), values.size(k)
    require(
        extents.all_of([k >= 0, k <= x.shape[axis]]), "an axis of size {} has no top {}", x.shape[axis], k
    )
    order = ranking(x, axis, k, bool(largest))
    return taken_along(x, order, axis), order


def _inverse(order: Tensor) -> Tensor:
    return scattered(full(order.shape, 0, "int64"), positions(order.shape[0]), lambda i: [order[i]])


def _order_of_rows(rows: Tensor) -> Tensor:
    """Sort by each column in turn, from the last. Each sort keeps equal rows in their order."""
    length, width = rows.shape
    if width == 1:
        return ranking(row_of(rows, 1, 0), 0, length, descending=False)

    def by_column(done: Extent, carried: list[Tensor]) -> tuple[Extent, list[Tensor], list[Tensor]]:
        column = taken(row_of(rows, 1, width - 1 - done), carried[0], 0)
        return True, [taken(carried[0], ranking(column, 0, length, descending=False), 0)], []

    return flow.loop(width, True, [positions(length)], by_column, stacks_rows=False)[0]


@operator("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    x, axis = (flattened(x), 0) if axis is None else (x, values.axis_of(axis, x.rank))
    length = x.shape[axis]
    order = _order_of_rows(rows := flatten(moved(x, axis, 0)))
    ordered = taken(rows, order, 0)

    def differs(i: Any, j: Any) -> Expr:
        own, last = ordered[i, j], ordered[extents.most(i - 1, 0), j]
        return tirx.And(
            tirx.NE(own, last), tirx.Or(tirx.EQ(last, last), tirx.EQ(own, own))
        )  # all NaNs are one

    changes = compute(ordered.shape, differs)
    is_new = (positions(length) < 1) | (
        row_of(changes, 1, 0) if rows.shape[1] == 1 else reduced("max", changes, [1])
    )
    starts = true_positions(is_new)
    (found,), first = starts.shape, taken(order, starts, 0)
    counts = compute(
        [found],
        lambda i: tirx.if_then_else(i + 1 < found, starts[i + 1], extents.expression(length)) - starts[i],
    )
    groups = taken(cumulative(tirx.Add, 0, is_new.astype("int64"), 0) - 1, _inverse(order), 0)
    if not sorted:
        by_arrival = ranking(first, 0, found, descending=False)
        first = taken(first, by_arrival, 0)
        counts = taken(counts, by_arrival, 0)
        groups = taken(_inverse(by_arrival), groups, 0)
    return taken(x, first, axis), first, groups, counts


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Any = None,
    overlap: Any = None,
    least: Any = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    agreed(boxes.shape[0], scores.shape[0])
    agreed(boxes.shape[2], 4)
    length, zero = agreed(boxes.shape[1], scores.shape[2]), tirx.const(0, boxes.dtype)
    most = values.single(most) if most else scalar(0, "int64")
    overlap = values.single(overlap) if overlap else scalar(0, boxes.dtype)
    least = least and values.single(least)
    edges = []
    for a, b in ((row_of(boxes, 2, axis), row_of(boxes, 2, axis + 2)) for axis in (0, 1)):
        edges.append((a - b / 2, a + b / 2) if center_point_box else (minimum(a, b), maximum(a, b)))
    order = ranking(scores, 2, length, descending=True)

    def hides(n: Any, i: Expr, j: Expr) -> Expr:
        def area(first: Expr, second: Expr) -> Expr:
            sides = (
                tirx.Max(
                    tirx.Min(high[n, first], high[n, second]) - tirx.Max(low[n, first], low[n, second]), zero
                )
                for low, high in edges
            )
            return tirx.Mul(*sides)

        return area(i, j) / (area(i, i) + area(j, j) - area(i, j)) > overlap[()]

    def choose(kept: Tensor, n: Any, c: Any, count: Expr) -> Stmt:
        def consider(i: Any) -> Stmt:
            box, mark = order[n, c, i], kept[n, c, i]
            is_good = scores[n, c, box] > least[()] if least else tirx.const(True)
            rivals = for_each(
                [i],
                lambda j: when(
                    kept[n, c, j] > 0,
                    when(hides(n, box, order[n, c, j]), store(mark, tirx.const(0, "int32"))),
                ),
            )
            return seq(
                store(mark, tirx.And(is_good, count < most[()]).astype("int32")),
                when(mark > 0, rivals),
                store(count, count + mark.astype("int64")),
            )

        return for_each([length], consider)

    kept = by_loops(
        scores.shape,
        "int32",
        lambda kept: for_each(
            scores.shape[:2], lambda n, c: with_variable(0, lambda count: choose(kept, n, c, count))
        ),
    )
    found = transpose(coordinates_of(true_positions(kept), scores.shape))
    return compute(
        found.shape,
        lambda i, j: tirx.Select(j < 2, found[i, j], order[found[i, 0], found[i, 1], found[i, 2]]),
    )
