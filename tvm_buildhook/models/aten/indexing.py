"""Operators whose indices are data. Only subscripts, as in x[i], may count from the end."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...tir.ir import Stmt, seq, store
from .. import extents, values
from ..extents import Extent, Shape
from ..operators import indexing as base
from ..operators.elementwise import equal, maximum, where, widened
from ..operators.indexing import coordinates_of, places, scattered, taken, taken_along, true_positions
from ..operators.layout import (
    expanded,
    flattened,
    full,
    part_of,
    positions,
    replaced,
    reshaped,
    row_of,
    transpose,
    unsqueeze,
)
from ..operators.reductions import cumulative, reduced
from ..operators.statements import for_each, when, with_variable
from ..operators.table import choice
from ..record import agreed, require
from ..tensors import Tensor, apply, broadcast_shape, by_loops, compute
from .control import require_all
from .elementwise import common_dtype
from .layout import with_axis
from .numbers import as_tensor, limits, operand
from .table import operator, operators

Indices = Sequence[Tensor | None]


def within(indices: Tensor, length: Extent) -> Tensor:
    return places(indices, length, from_end=False)


@operator("embedding")
def embedding(
    table: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool
) -> Tensor:
    """The last three concern only gradients."""
    return taken(table, within(indices, table.shape[0]), 0)


@operator("index_select")
def index_select(x: Tensor, dim: int, indices: Tensor) -> Tensor:
    x, axis = with_axis(x, dim)
    return taken(x, within(flattened(indices), x.shape[axis]), axis)


def _within_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    indices, _ = with_axis(indices, 0)
    for at, (own, most) in enumerate(zip(indices.shape, x.shape, strict=True)):
        require(
            at == axis or own <= most, "the indices have an axis of size {}, where the data has {}", own, most
        )
    return within(indices, x.shape[axis])


@operator("gather")
def gather(x: Tensor, dim: int, indices: Tensor, *, sparse_grad: bool) -> Tensor:
    x, axis = with_axis(x, dim)
    if any(n == 0 for n in indices.shape):
        return full(indices.shape, 0, x.dtype)
    return taken_along(x, _within_along(x, indices, axis), axis)


def _combined(
    x: Tensor, updates: Tensor, target: Callable[..., Any], reduction: str | None, include_self: bool
) -> Tensor:
    names = {
        None: "none",
        "add": "add",
        "sum": "add",
        "mean": "add",
        "multiply": "mul",
        "prod": "mul",
        "amax": "max",
        "amin": "min",
    }
    if reduction:
        x, updates = widened(x), widened(updates)
    if not include_self:
        lowest, highest = limits(x.dtype)
        identity = {"add": 0, "mul": 1, "max": lowest, "min": highest}[names[reduction]]
        x = scattered(x, expanded(as_tensor(identity, x.dtype), updates.shape), target)
    result = scattered(x, updates, target, choice("reduction", reduction, names))  # type: ignore[arg-type]
    if reduction != "mean":
        return result
    counts = scattered(
        full(x.shape, int(include_self), "int32"), full(updates.shape, 1, "int32"), target, "add"
    )
    return apply(tirx.Div if x.is_float else tirx.FloorDiv, result, maximum(counts, 1).astype(x.dtype))


@operator("scatter", "scatter_reduce")
def scatter(
    x: Tensor, dim: int, indices: Tensor, source: Any, reduce: str | None = None, *, include_self: bool = True
) -> Tensor:
    if any(n == 0 for n in indices.shape):
        return x
    x, axis = with_axis(x, dim)
    at, updates = _within_along(x, indices, axis), as_tensor(source, x.dtype)
    for other, (wanted, most) in enumerate(zip(at.shape, updates.shape, strict=False)):
        require(wanted <= most, "the indices have an axis of size {}, where the source has {}", wanted, most)
        updates = part_of(updates, other, 0, wanted)
    return _combined(
        x, expanded(updates, at.shape), lambda *i: replaced(i, axis, at[i]), reduce, include_self
    )


@operator("index_reduce")
def index_reduce(
    x: Tensor,
    dim: int,
    indices: Tensor,
    source: Tensor,
    reduce: str | None = None,
    *,
    include_self: bool = True,
) -> Tensor:
    x, axis = with_axis(x, dim)
    at = within(flattened(indices), x.shape[axis])
    updates = expanded(source, replaced(x.shape, axis, *at.shape))
    return _combined(x, updates, lambda *i: replaced(i, axis, at[i[axis]]), reduce, include_self)


@operator("index_add")
def index_add(x: Tensor, dim: int, indices: Tensor, source: Tensor, *, alpha: Any) -> Tensor:
    terms = source if x.dtype == "bool" and alpha else operand(source, x.dtype) * operand(alpha, x.dtype)
    return index_reduce(x, dim, indices, terms, "add")


@operator("one_hot")
def one_hot(x: Tensor, classes: Extent) -> Tensor:
    if extents.is_known(classes) and classes < 0:
        classes = values.read_at_run_time(maximum(reduced("max", x), -1) + 1, is_size=True)
    return equal(unsqueeze(within(x, classes), [-1]), positions(classes)).astype("int64")


@operator("nonzero")
def nonzero(x: Tensor) -> Tensor:
    return transpose(coordinates_of(true_positions(x), x.shape))


def _is_mask(index: Tensor) -> bool:
    return index.dtype in ("bool", "uint8")


def _subscripted(x: Tensor, indices: Indices) -> tuple[Shape, Callable[..., list[Any]]]:
    """Give the shape of x[indices], and what finds the place in x of each of its elements."""
    given: list[Tensor | None] = []
    for index in indices:
        if index and _is_mask(index):
            for own, other in zip(index.shape, x.shape[len(given) :], strict=False):
                agreed(own, other)
            coordinates = base.non_zero(index)
            given += [row_of(coordinates, 0, at) for at in range(index.rank)]
        else:
            given.append(index and places(index, x.shape[len(given)]))
    picked = {axis: index for axis, index in enumerate(given) if index}
    common = broadcast_shape(*(index.shape for index in picked.values()))
    picked = {axis: expanded(index, common) for axis, index in picked.items()}
    others = [axis for axis in range(x.rank) if axis not in picked]
    # The indices' axes stand where the subscripts do if those are adjacent, and else come first.
    start = min(picked) if picked and max(picked) - min(picked) < len(picked) else 0
    sizes, end = [x.shape[axis] for axis in others], start + len(common)

    def place(*i: Any) -> list[Any]:
        rest = (*i[:start], *i[end:])
        return [picked[a][i[start:end]] if a in picked else rest[others.index(a)] for a in range(x.rank)]

    return (*sizes[:start], *common, *sizes[start:]), place


@operator("index.Tensor", "_unsafe_index")
def index(x: Tensor, indices: Indices) -> Tensor:
    shape, place = _subscripted(x, indices)
    return compute(shape, lambda *i: x[place(*i)])


@operator("index_put", "_unsafe_index_put")
def index_put(x: Tensor, indices: Indices, updates: Tensor, accumulate: bool) -> Tensor:
    updates, (*skipped, mask) = updates.astype(x.dtype), indices
    if mask and _is_mask(mask) and not any(skipped) and not accumulate and all(n == 1 for n in updates.shape):
        # x[mask] = number needs no count of the mask, for which a GPU would have to wait.
        sizes = [agreed(*pair) for pair in zip(mask.shape, x.shape[len(skipped) :], strict=False)]
        aligned = reshaped(mask.astype("bool"), sizes + [1] * (x.rank - len(skipped) - mask.rank))
        return where(aligned, reshaped(updates, ()), x)
    shape, place = _subscripted(x, indices)
    updates = reshaped(updates, updates.shape[max(updates.rank - len(shape), 0) :])
    return _combined(x, expanded(updates, shape), place, "add" if accumulate else None, True)


@operator("masked_select")
def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shape(x.shape, mask.shape)
    return taken(flattened(expanded(x, shape)), true_positions(expanded(mask, shape)), 0)


@operator("masked_scatter")
def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape, source = broadcast_shape(x.shape, mask.shape), flattened(source)
    ones = flattened(mask := expanded(mask.astype("bool"), shape)).astype("int64")
    require_all(
        reduced("sum", ones) <= source.shape[0], "the source has fewer elements than the mask selects"
    )
    at, x = reshaped(cumulative(tirx.Add, 0, ones, 0, exclusive=1), shape), expanded(x, shape)
    return (
        x
        if source.shape == (0,)
        else compute(shape, lambda *i: tirx.if_then_else(mask[i], source[at[i]], x[i]))
    )


def _counted(bins: Tensor, length: Extent, weights: Tensor) -> Tensor:
    return scattered(full([length], 0, weights.dtype), weights, lambda i: [bins[i]], "add")


@operator("bincount")
def bincount(x: Tensor, weights: Tensor | None, minlength: Extent, *, dtype: str) -> Tensor:
    x = x.astype("int64")
    length = extents.most(
        values.read_at_run_time(maximum(reduced("max", x), -1) + 1, is_size=True), minlength
    )
    return _counted(within(x, length), length, expanded(as_tensor(weights or 1, dtype), x.shape))


@operator("histc")
def histogram(x: Tensor, bins: int, min: float, max: float) -> Tensor:
    x = widened(flattened(x))
    low, high = as_tensor(min, x.dtype), as_tensor(max, x.dtype)
    if min == max and x.shape != (0,):
        low, high = reduced("min", x), reduced("max", x)
    margin = equal(low, high).astype(x.dtype)
    low, high = low - margin, high + margin
    require_all(high - low < math.inf, "its range is not finite")
    is_inside = (x >= low) & (x <= high)
    at = where(is_inside, (x - low) * bins / (high - low), 0).astype("int64")
    return _counted(
        apply(lambda i: extents.clamp(i, 0, bins - 1), at), bins, is_inside.astype("int64")
    ).astype(x.dtype)


@operator("searchsorted")
def search_sorted(
    ordered: Tensor,
    x: Any,
    *,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
    out_int32: bool = False,
) -> Tensor:
    kind, length = common_dtype(ordered, x), ordered.shape[-1]
    ordered, x = ordered.astype(kind), as_tensor(x, kind)
    ordered = gather(ordered, -1, sorter, sparse_grad=False) if sorter else ordered
    for own, other in zip(ordered.shape[:-1], x.shape, strict=False):
        agreed(own, other)
    precedes = tirx.LT if right or side == "right" else tirx.LE

    def search(out: Tensor, i: Any, low: Any, high: Any) -> Stmt:
        middle = (low + high) // 2
        is_before = precedes(x[i], ordered[(*i[: ordered.rank - 1], middle)])
        halving = when(is_before, store(high, middle), store(low, middle + 1))
        return seq(tirx.While(low < high, halving), store(out[i], low))

    def element(out: Tensor, *i: Any) -> Stmt:
        return with_variable(0, lambda low: with_variable(length, lambda high: search(out, i, low, high)))

    found = by_loops(x.shape, "int64", lambda out: for_each(x.shape, functools.partial(element, out)))
    return found.astype("int32") if out_int32 else found


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int,
) -> list[Tensor]:
    """Its further results are only for gradients. What is in no bag goes to one more, which is dropped."""
    rows, count = (
        widened(taken(table, within(indices, table.shape[0]), 0)),
        offsets.shape[0] - include_last_offset,
    )
    rows = rows * unsqueeze(widened(weights), [1]) if weights else rows
    bags = search_sorted(offsets, positions(*indices.shape), right=True) - 1
    bags = where(equal(indices, padding_idx), count, bags)
    empty = full([count + 1, table.shape[1]], 0, rows.dtype)
    return [
        part_of(
            index_reduce(empty, 0, bags, rows, ("sum", "mean", "amax")[mode], include_self=False), 0, 0, count
        )
    ]


@operator("repeat_interleave.Tensor")
def repeat_interleave(counts: Tensor, *, output_size: Extent | None, dtype: str) -> Tensor:
    """Give each place as many times as its count says."""
    counts = counts.astype("int64")
    require_all(counts >= 0, "a count is negative")
    if output_size is None:
        output_size = values.read_at_run_time(reduced("sum", counts), is_size=True)
    else:
        require_all(equal(reduced("sum", counts), output_size), "the counts do not add up to output_size")
    ends = apply(lambda end: extents.clamp(end, 0, output_size), cumulative(tirx.Add, 0, counts, 0))
    passed = cumulative(tirx.Add, 0, _counted(ends, output_size + 1, full(ends.shape, 1, "int64")), 0)
    return part_of(passed, 0, 0, output_size).astype(dtype)


operators(
    {
        "take": lambda x, indices: index(flattened(x), [indices]),
        "put": lambda x, indices, source, accumulate: reshaped(
            index_put(flattened(x), [flattened(indices)], flattened(source), accumulate), x.shape
        ),
        "bucketize": lambda x, bounds, *, right, out_int32: search_sorted(
            bounds, x, right=right, out_int32=out_int32
        ),
        "scatter_add": lambda x, dim, indices, source: scatter(x, dim, indices, source, "add"),
        "index_copy": lambda x, dim, indices, source: index_reduce(x, dim, indices, source),
    }
)
