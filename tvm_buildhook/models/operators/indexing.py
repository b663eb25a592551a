"""Operators whose indices are data. None reads or writes outside its tensor, whatever they are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...tir.bounds.marks import OUTSIDE, checked
from ...tir.ir import Expr, seq, store
from ...util.errors import BuildError
from .. import extents, values
from ..extents import Extent
from ..folding import as_value
from ..record import agreed, require
from ..tensors import MOST_LISTED, Tensor, apply, by_loops, compute, listed
from .elementwise import equal, where
from .layout import along, flattened, part_of, positions, replaced, row_of, unsqueeze
from .reductions import cumulative, reduced
from .statements import for_each, when
from .table import choice, operator

_OUTSIDE = f"{OUTSIDE.before}{{}}{OUTSIDE.between}{{}}"
_COMBINERS: dict[str, Any] = {
    "none": lambda _, new: new, "add": tirx.Add, "mul": tirx.Mul, "max": tirx.Max, "min": tirx.Min,
}  # fmt: skip


def places(indices: Tensor, length: Extent, from_end: bool = True) -> Tensor:
    """Give indices, which may count from the end, as ones within an axis. Any other raises IndexError."""
    indices, lowest = indices.astype("int64"), -length if from_end else 0
    if (known := indices.known_values()) is not None and len(known) <= MOST_LISTED:
        given = values.sizes(indices)
        for index in given:
            require(
                extents.all_of([index >= lowest, index < length]), _OUTSIDE, index, length, is_of_index=True
            )
        inside = [as_value(extents.select(index < 0, index + length, index), "int64") for index in given]
        return listed(inside, indices.shape, "int64")
    is_empty = extents.equal(extents.count(indices.shape), 0)
    require(extents.any_of([length > 0, is_empty]), "an empty axis has no index", is_of_index=True)

    def place(i: Expr, n: Expr) -> Expr:
        return checked(tirx.Select(tirx.And(i < 0, i >= -n), i + n, i) if from_end else i, n, OUTSIDE)

    return apply(place, indices, length, inline=True)


def taken(x: Tensor, at: Tensor, axis: int) -> Tensor:
    """Gather by indices that are known to be in range."""
    end = axis + at.rank
    return compute(replaced(x.shape, axis, *at.shape), lambda *i: x[(*i[:axis], at[i[axis:end]], *i[end:])])


def taken_along(x: Tensor, at: Tensor, axis: int) -> Tensor:
    return compute(at.shape, lambda *i: x[replaced(i, axis, at[i])])


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = values.axis_of(axis, x.rank)
    return taken(x, places(indices, x.shape[axis]), axis)


def _places_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    for at, (own, most) in enumerate(zip(indices.shape, x.shape, strict=True)):
        require(
            at == axis or own <= most, "the indices have an axis of size {}, where the data has {}", own, most
        )
    return places(indices, x.shape[axis])


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = values.axis_of(axis, x.rank)
    return taken_along(x, _places_along(x, indices, axis), axis)


def _coordinates(indices: Tensor, lengths: Sequence[Extent]) -> list[Tensor]:
    if not extents.is_known(count := indices.shape[-1]) or count > len(lengths):
        raise BuildError(
            "the last size of its indices must be at most the data's rank, and fixed: give it in `sizes`"
        )
    return [places(row_of(indices, indices.rank - 1, at), lengths[at]) for at in range(count)]


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    for own, other in zip(x.shape[:batch_dims], indices.shape, strict=False):
        agreed(own, other)
    coordinates, outer = _coordinates(indices, x.shape[batch_dims:]), indices.rank - 1
    return compute(
        (*indices.shape[:-1], *x.shape[batch_dims + len(coordinates) :]),
        lambda *i: x[(*i[:batch_dims], *(part[i[:outer]] for part in coordinates), *i[outer:])],
    )


def scattered(
    x: Tensor, updates: Tensor, target: Callable[..., Sequence[Expr]], reduction: str = "none"
) -> Tensor:
    """Copy `x`, and put each update in turn at the place that `target` gives for its index."""
    combine = choice("reduction", reduction, _COMBINERS)
    if x.dtype == "bool" and reduction != "none":
        combine = tirx.Or if reduction in ("add", "max") else tirx.And
    return by_loops(
        x.shape,
        x.dtype,
        lambda out: seq(
            for_each(x.shape, lambda *i: store(out[i], x[i])),
            for_each(updates.shape, lambda *i: store(out[target(*i)], combine(out[target(*i)], updates[i]))),
        ),
    )


@operator("Scatter", "ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    at = _places_along(x, indices, axis := values.axis_of(axis, x.rank))
    for own, other in zip(indices.shape, updates.shape, strict=True):
        agreed(own, other)
    return scattered(x, updates, lambda *i: replaced(i, axis, at[i]), reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    coordinates, outer = _coordinates(indices, x.shape), indices.rank - 1
    for own, other in zip((*indices.shape[:-1], *x.shape[len(coordinates) :]), updates.shape, strict=True):
        agreed(own, other)
    return scattered(
        x, updates, lambda *i: (*(part[i[:outer]] for part in coordinates), *i[outer:]), reduction
    )


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    length = cache.shape[axis := values.axis_of(axis, cache.rank)]
    for own, other in zip(replaced(cache.shape, axis), replaced(update.shape, axis), strict=True):
        agreed(own, other)
    at = compute(
        (agreed(cache.shape[0], *(starts.shape if starts else ())), update.shape[axis]),
        lambda b, i: i + (starts[b] if starts else 0),
    )
    if choice("mode", mode, {"linear": False, "circular": True}):
        at = apply(tirx.FloorMod, at, length)
    at = places(at, length)
    return scattered(cache, update, lambda *i: replaced(i, axis, at[i[0], i[axis]]))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, choices: Tensor, *, axis: int = -1) -> Tensor:
    axis, length = values.axis_of(axis, indices.rank + 1), values.size(depth)
    require(length > 0, "its depth must be positive, not {}", length)
    agreed(2, *choices.shape)
    indices = unsqueeze(indices.astype("int64"), [axis])
    is_hot = equal(
        where(indices < 0, indices + length, indices), along(positions(length), axis, indices.rank)
    )
    return where(is_hot, row_of(choices, 0, 1), row_of(choices, 0, 0))


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    agreed(x.shape[batch_axis], *lengths.shape)
    lengths = places(lengths, x.shape[time_axis] + 1, from_end=False)

    def element(*i: Any) -> Expr:
        step, length = i[time_axis], lengths[i[batch_axis]]
        return x[replaced(i, time_axis, tirx.Select(step < length, length - 1 - step, step))]

    return compute(x.shape, element)


def true_positions(mask: Tensor) -> Tensor:
    """Give the places of the true elements of a flattened tensor. How many there are is read at run time."""
    mask = flattened(mask.astype("bool"))
    ones = mask.astype("int64")
    before = cumulative(tirx.Add, 0, ones, 0, exclusive=1)
    found = values.read_at_run_time(reduced("sum", ones), is_size=True)
    return by_loops(
        [found], "int64", lambda out: for_each(mask.shape, lambda i: when(mask[i], store(out[before[i]], i)))
    )


def coordinates_of(flat: Tensor, shape: Sequence[Extent]) -> Tensor:
    """Give flat places as one row of coordinates for each axis."""

    def element(axis: Any, i: Any) -> Expr:
        value = extents.expression(0)
        for at, coordinate in enumerate(extents.unravel(flat[i], shape)):
            value = extents.select(extents.equal(axis, at), coordinate, value)
        return value

    return compute((len(shape), *flat.shape), element)


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return coordinates_of(true_positions(x), x.shape or (1,))


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = flattened(x), 0
    axis = values.axis_of(axis, x.rank)
    return taken(
        x, true_positions(part_of(condition, 0, 0, extents.least(condition.shape[0], x.shape[axis]))), axis
    )
