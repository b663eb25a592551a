"""Operators that make tensors of shapes, or move elements without looking at them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ...util.errors import BuildError
from .. import extents, values
from ..extents import Extent
from ..operators import layout as base
from ..operators.elementwise import bit_cast, cast, where
from ..operators.indexing import scattered
from ..operators.layout import expanded, part_of, positions, replaced, reshaped, row_of, transpose
from ..operators.table import choice
from ..record import agreed, require
from ..tensors import Tensor, View, apply, compute
from .numbers import FUNCTIONS, Number, as_tensor, kind_of, wide
from .table import operator, operators

Sizes = Sequence[Extent]


def with_axis(x: Tensor, dim: int) -> tuple[Tensor, int]:
    """PyTorch lets a scalar have the axes 0 and -1."""
    x = x if x.rank else reshaped(x, [1])
    return x, values.axis_of(dim, x.rank)


def _shape(sizes: Sizes) -> tuple[Extent, ...]:
    for size in sizes:
        require(size >= 0, "{} is not a size", size)
    return tuple(extents.simplified(extents.most(size, 0)) for size in sizes)


@operator("full.default")
def filled(shape: Sizes, value: Number, *, dtype: str) -> Tensor:
    return expanded(as_tensor(value, dtype), _shape(shape))


def _is_whole(x: Number) -> bool:
    return x.is_integer() if isinstance(x, float) else kind_of(x) != "float64"


@operator("arange.start_step")
def arange(start: Number, end: Number, step: Number = 1, *, dtype: str) -> Tensor:
    if dtype == "int64":
        start, end, step = map(FUNCTIONS["trunc"], (start, end, step))
    if "float64" in map(kind_of, (start, end, step)):
        length = FUNCTIONS["ceil"](FUNCTIONS["truediv"](FUNCTIONS["sub"](end, start), step))
    else:
        length = -FUNCTIONS["floordiv"](start - end, step)
    # PyTorch computes each float in float64, which some devices lack.
    kind = "int64" if "float" not in dtype or (_is_whole(start) and _is_whole(step)) else wide(dtype)
    if (
        kind == "float32"
        and isinstance(start, int | float)
        and isinstance(step, int | float)
        and extents.is_known(length)
    ):
        array = (start + np.arange(max(length, 0)) * step).astype(dtype)
        return values.constant("arange", dtype, array.shape, lambda: array, is_weight=False)
    steps = positions(_shape([length])[0], kind)
    return (as_tensor(start, kind) + steps * as_tensor(step, kind)).astype(dtype)


@operator("linspace")
def linspace(start: Number, end: Number, steps: int, *, dtype: str) -> Tensor:
    """The second half is counted from the end. An integer is cut from a float64 that was rounded once."""
    kind = wide(dtype) if "float" in dtype else "float64"
    first, last = (as_tensor(x, dtype).astype(kind) for x in (start, end))
    step, at = (last - first) / extents.most(steps - 1, 1), positions(steps)
    is_early = at < extents.most(steps // 2, 1)
    origin, count = where(is_early, first, last), where(is_early, at, at - (steps - 1)).astype(kind)
    if "float" in dtype:
        return apply(tirx.Add, origin, step * count)
    # Each half of the step has a product that is exact, so the result does not depend on fused multiply-adds.
    coarse = step.astype("float32").astype(kind)
    return apply(tirx.Add, origin + coarse * count, (step - coarse) * count).astype(dtype)


@operator("expand")
def expand(x: Tensor, sizes: Sizes, *, implicit: bool = False) -> Tensor:
    own = [1] * (len(sizes) - x.rank) + list(x.shape)
    return expanded(
        x, _shape([extents.select(extents.equal(n, -1), m, n) for m, n in zip(own, sizes, strict=True)])
    )


@operator("prims.broadcast_in_dim")
def broadcast_in_dim(x: Tensor, shape: Sizes, axes: Sequence[int]) -> Tensor:
    return expanded(
        reshaped(x, [x.shape[axes.index(a)] if a in axes else 1 for a in range(len(shape))]), tuple(shape)
    )


@operator("view.dtype", "prims.view_of_dtype")
def view_as_dtype(x: Tensor, *, dtype: str) -> Tensor:
    old, new = np.dtype(x.dtype).itemsize, np.dtype(dtype).itemsize
    if old == new:
        return bit_cast(x, to=dtype)
    require(extents.equal(x.shape[-1] * old % new, 0), "{} elements do not make whole ones", x.shape[-1])
    return View((*x.shape[:-1], x.shape[-1] * old // new), dtype, x)


@operator("squeeze.dims", "squeeze.dim", "prims.squeeze")
def squeeze(x: Tensor, dims: Any) -> Tensor:
    axes = values.axes_of(dims, x.rank) if x.rank else []
    for size in (x.shape[axis] for axis in axes if x.shape[axis] != 1):
        require(FUNCTIONS["ne"](size, 1), "a size of 1 here would change the rank")
    return reshaped(x, [n for axis, n in enumerate(x.shape) if axis not in axes or n != 1])


@operator("select.int")
def select(x: Tensor, dim: int, index: Extent) -> Tensor:
    axis = values.axis_of(dim, x.rank)
    return row_of(x, axis, _place(index, x.shape[axis]))


def _place(index: Extent, length: Extent) -> Extent:
    fits = extents.all_of([index >= -length, index < length])
    require(fits, "the index {} is outside an axis of size {}", index, length, is_of_index=True)
    return extents.simplified(extents.select(index < 0, index + length, index))


@operator("slice.Tensor")
def slice_(x: Tensor, dim: int, start: Extent | None, end: Extent | None, step: Extent) -> Tensor:
    require(step > 0, "its step must be positive")
    return base.slice_(x, [0 if start is None else start], [2**63 - 1 if end is None else end], [dim], [step])


def _overwritten(x: Tensor, part: Tensor, source: Callable[..., tuple[Any, Sequence[Any]]]) -> Tensor:
    """`source` gives, for an index, whether the part has its element, and where."""
    part = part.astype(x.dtype)

    def element(*i: Any) -> Any:
        is_inside, place = source(*i)
        return tirx.if_then_else(extents.expression(is_inside), part[place], x[i])

    return x if any(n == 0 for n in part.shape) else compute(x.shape, element)


@operator("slice_scatter")
def slice_scatter(
    x: Tensor, part: Tensor, dim: int, start: Extent | None, end: Extent | None, step: Extent
) -> Tensor:
    length = x.shape[axis := values.axis_of(dim, x.rank)]
    part = expanded(part, slice_(x, dim, start, end, step).shape)
    first = 0 if start is None else extents.clamp(extents.select(start < 0, start + length, start), 0, length)

    def source(*i: Any) -> tuple[Any, Sequence[Any]]:
        offset = i[axis] - first
        conditions = [offset >= 0, offset // step < part.shape[axis], extents.equal(offset % step, 0)]
        return extents.all_of(conditions), replaced(i, axis, offset // step)

    return _overwritten(x, part, source)


@operator("select_scatter")
def select_scatter(x: Tensor, part: Tensor, dim: int, index: Extent) -> Tensor:
    axis = values.axis_of(dim, x.rank)
    at = _place(index, x.shape[axis])
    return _overwritten(
        x, expanded(part, replaced(x.shape, axis)), lambda *i: (extents.equal(i[axis], at), replaced(i, axis))
    )


@operator("diagonal.default")
def diagonal(x: Tensor, offset: int, *dims: int) -> Tensor:
    starts = dict(zip(values.axes_of(dims, x.rank), (max(-offset, 0), max(offset, 0)), strict=True))
    length = extents.most(extents.least(*(x.shape[axis] - start for axis, start in starts.items())), 0)
    others = [axis for axis in range(x.rank) if axis not in starts]
    return compute(
        [*(x.shape[axis] for axis in others), length],
        lambda *i: x[[i[-1] + starts[a] if a in starts else i[others.index(a)] for a in range(x.rank)]],
    )


@operator("diagonal_scatter")
def diagonal_scatter(x: Tensor, part: Tensor, offset: int, *dims: int) -> Tensor:
    row, column = values.axes_of(dims, x.rank)

    def source(*i: Any) -> tuple[Any, Sequence[Any]]:
        others = (at for axis, at in enumerate(i) if axis not in (row, column))
        return extents.equal(i[column] - i[row], offset), (*others, i[row if offset >= 0 else column])

    return _overwritten(x, expanded(part, diagonal(x, offset, *dims).shape), source)


@operator("unfold")
def unfold(x: Tensor, dim: int, size: Extent, step: Extent) -> Tensor:
    if not x.rank:
        return expanded(x, (size,))
    length = x.shape[axis := values.axis_of(dim, x.rank)]
    require(size <= length, "an axis of size {} is too short for a window of {}", length, size)
    shape = (*replaced(x.shape, axis, (length - size) // step + 1), size)
    return compute(shape, lambda *i: x[replaced(i[:-1], axis, i[axis] * step + i[-1])])


def _storage(
    x: Tensor, order: Sequence[int] | None, shape: Sizes, strides: Sizes, offset: Extent | None
) -> tuple[Tensor, Callable[..., list[Extent]]]:
    """Give a tensor's elements as they lie in PyTorch's memory, and what finds an index's place in them."""
    if order is None:
        raise BuildError("its input is a part of another tensor: call contiguous() on that first")

    def place(*index: Extent) -> list[Extent]:
        return [
            sum(
                (i * stride for i, stride in zip(index, strides, strict=True)),
                0 if offset is None else offset,
            )
        ]

    (last,), count = place(*(n - 1 for n in shape)), extents.count(x.shape)
    require(
        extents.any_of([extents.equal(extents.count(shape), 0), last < count]),
        "it reaches element {} of {}",
        last,
        count,
    )
    return reshaped(transpose(x, order), [count]), place


@operator("as_strided", "prims.as_strided")
def as_strided(
    x: Tensor, shape: Sizes, strides: Sizes, offset: Extent | None, *, memory_order: Any
) -> Tensor:
    flat, place = _storage(x, memory_order, shape, strides, offset)
    return compute(_shape(shape), lambda *i: flat[place(*i)])


@operator("as_strided_scatter", "prims.as_strided_scatter")
def as_strided_scatter(
    x: Tensor, part: Tensor, shape: Sizes, strides: Sizes, offset: Extent | None, *, memory_order: Any
) -> Tensor:
    flat, place = _storage(x, memory_order, shape, strides, offset)
    stored = scattered(flat, expanded(part.astype(x.dtype), tuple(shape)), place)
    return transpose(
        reshaped(stored, [x.shape[axis] for axis in memory_order]), np.argsort(memory_order).tolist()
    )


@operator("split_with_sizes")
def split(x: Tensor, sizes: Sizes, dim: int) -> list[Tensor]:
    agreed(x.shape[axis := values.axis_of(dim, x.rank)], sum(sizes))
    starts = itertools.accumulate(lengths := _shape(sizes), initial=0)
    return [part_of(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]


@operator("flip", "prims.rev")
def flip(x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in values.axes_of(dims, x.rank) if x.rank else ():
        x = base.flipped(x, axis)
    return x


@operator("roll")
def roll(x: Tensor, shifts: Sizes, dims: Sequence[int]) -> Tensor:
    if not dims:
        return reshaped(roll(base.flattened(x), shifts, [0]), x.shape)

    def rolled(x: Tensor, axis: int, shift: Extent) -> Tensor:
        return compute(
            x.shape, lambda *i: x[replaced(i, axis, (i[axis] - shift) % extents.most(x.shape[axis], 1))]
        )

    for shift, dim in zip(shifts, dims, strict=True):
        x = rolled(*with_axis(x, dim), shift)
    return x


@operator("repeat")
def repeat(x: Tensor, counts: Any) -> Tensor:
    return base.tile(reshaped(x, [1] * (len(counts) - x.rank) + list(x.shape)), counts)


@operator("pad")
def pad(x: Tensor, amounts: Sizes, mode: str, value: Number = None) -> Tensor:
    """The amounts are in pairs, from the last axis."""
    name = choice(
        "mode", mode, {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
    )
    axes = [x.rank - 1 - at for at in range(len(amounts) // 2)]
    if mode == "constant":
        return base.pad(
            x, [*amounts[::2], *amounts[1::2]], as_tensor(0 if value is None else value, x.dtype), axes
        )
    for axis, before, after in zip(axes, amounts[::2], amounts[1::2], strict=True):
        length = x.shape[axis]
        if mode != "replicate":
            most = extents.most(before, after)
            require(
                most <= length - (mode == "reflect"),
                "an axis of size {} is too short to be padded by {}",
                length,
                most,
            )
        # A negative amount cuts the padded tensor, except that a circle is cut first.
        added = [n if mode == "circular" else extents.most(n, 0) for n in (before, after)]
        x = part_of(
            base.pad(x, added, None, [axis], mode=name),
            axis,
            added[0] - before,
            *_shape([length + before + after]),
        )
    return x


def _window(*coefficients: float) -> Callable[..., Tensor]:
    def window(length: Extent, periodic: bool = True, *, dtype: str) -> Tensor:
        angles = positions(length, wide(dtype)) * (2 * math.pi) / extents.most(length - (not periodic), 1)
        terms = [apply(tirx.cos, angles * k) * factor for k, factor in enumerate(coefficients)]
        return where(as_tensor(extents.equal(length, 1)), 1, sum(terms[1:], terms[0]))

    return window


def _triangle(upper: int) -> Callable[..., Tensor]:
    return lambda x, offset: base.triangle(x, as_tensor(offset), upper=upper)


operators(
    {
        "alias clone detach lift_fresh_copy prims.view_of prims.clone prims.device_put": lambda x: x,
        "_to_copy prims.convert_element_type": lambda x, *, dtype: cast(x, to=dtype),
        "copy.default": lambda x, source: expanded(cast(source, to=x.dtype), x.shape),
        "full_like": lambda x, value, *, dtype: filled(x.shape, value, dtype=dtype),
        "fill.Scalar fill.Tensor": lambda x, value: filled(x.shape, value, dtype=x.dtype),
        "scalar_tensor": lambda value, *, dtype: as_tensor(value, dtype),
        "empty.memory_format": lambda shape, *, dtype: filled(shape, 0, dtype=dtype),
        "empty_strided empty_permuted": lambda shape, order, *, dtype: filled(shape, 0, dtype=dtype),
        "prims.iota": lambda length, *, start, step, dtype: arange(
            start, start + length * step, step, dtype=dtype
        ),
        "view.default _unsafe_view prims.reshape": lambda x, shape: base.reshape(x, shape, allowzero=1),
        "permute prims.transpose": transpose,
        "unsqueeze": lambda x, dim: base.unsqueeze(x, [dim]),
        "cat prims.cat": lambda parts, dim, *, dtype: base.concat(
            *(x.astype(dtype) for x in parts), axis=dim if any(x.shape != (0,) for x in parts) else 0
        ),
        "constant_pad_nd": lambda x, amounts, value: pad(x, amounts, "constant", value),
        "reflection_pad1d reflection_pad2d reflection_pad3d": lambda x, amounts: pad(x, amounts, "reflect"),
        "replication_pad1d replication_pad2d replication_pad3d": lambda x, amounts: pad(
            x, amounts, "replicate"
        ),
        "tril": _triangle(upper=0),
        "triu": _triangle(upper=1),
        "hamming_window.default hamming_window.periodic": _window(0.54, -0.46),
        "blackman_window": _window(0.42, -0.5, 0.08),
    }
)
