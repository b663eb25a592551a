"""Convolutions and pools, over any number of axes after the batch and the channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from ...util.errors import BuildError
from .. import extents, values
from ..extents import Extent, Shape
from ..record import agreed, require
from ..tensors import Reducer, Tensor, apply, compute, has_channels_last, reduce
from . import winograd
from .elementwise import absolute, as_factor, raised, widened
from .indexing import places, scattered
from .integer_products import IntegerProduct
from .layout import along, full, moved, padded, reshaped
from .reductions import over
from .table import choice, operator

Numbers = Sequence[int] | None


@dataclass(frozen=True)
class _Axis:
    """How a window moves along one axis of the larger image."""

    length: Extent
    window: Extent
    stride: int
    dilation: int
    before: Extent
    after: Extent
    count: Extent  # of its positions

    def at(self, position: Any, offset: Any) -> Any:
        """Give a place in the padded image."""
        return position * self.stride + offset * self.dilation


@dataclass(frozen=True)
class Window:
    """The attributes that all these operators have."""

    kernel_shape: Sequence[int] = ()
    strides: Sequence[int] = ()
    dilations: Sequence[int] = ()
    pads: Sequence[int] = ()
    auto_pad: str = "NOTSET"
    ceil_mode: int = 0

    @property
    def keeps_size(self) -> bool:
        kinds = {"": False, "NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
        return bool(choice("auto_pad", self.auto_pad, kinds))

    def settings(self, rank: int) -> list[tuple[int, int, int, int]]:
        """Give each axis's stride, dilation, and padding at both ends."""
        if any(step < 1 for step in (*self.strides, *self.dilations)):
            raise BuildError("its strides and dilations must be positive")
        pads = self.pads if self.pads and self.auto_pad != "VALID" else [0] * 2 * rank
        return list(
            zip(
                self.strides or [1] * rank,
                self.dilations or [1] * rank,
                pads[:rank],
                pads[rank:],
                strict=True,
            )
        )

    def halves(self, padding: Extent) -> tuple[Extent, Extent]:
        total = extents.simplified(extents.most(padding, 0))
        return (total // 2, total - total // 2)[:: 1 if self.auto_pad == "SAME_UPPER" else -1]

    def axes(self, image: Shape, sizes: Sequence[Extent] = (), is_pool: bool = False) -> list[_Axis]:
        axes = []
        for length, size, setting in zip(
            image, sizes or self.kernel_shape, self.settings(len(image)), strict=True
        ):
            stride, dilation, before, after = setting
            span = (size - 1) * dilation + 1
            if self.keeps_size:
                count = extents.ceil_divide(length, stride)
                before, after = self.halves((count - 1) * stride + span - length)
            else:
                room = length + before + after - span
                fits = room > -stride if self.ceil_mode else room >= 0
                if is_pool:
                    fits = extents.any_of([fits, extents.all_of([room > -2 * stride, length > 0])])
                require(fits, "an axis of size {} is too short for a window of {}", length, span)
                count = room // stride + 1
                if is_pool and stride > 1:  # ONNX Runtime rounds towards 0, so a lone window may overhang
                    count = extents.select(room < 0, room + stride - 1, room) // stride + 1
                if self.ceil_mode:  # but no window may start in the padding at the end
                    last = extents.ceil_divide(length + before, stride)
                    count = extents.least(extents.ceil_divide(room, stride) + 1, last)
            axes.append(_Axis(length, size, stride, dilation, before, after, extents.simplified(count)))
        return axes


def _surrounded(x: Tensor, axes: Sequence[_Axis], value: Any) -> Tensor:
    if all(
        a.before == 0 and extents.simplified(a.at(a.count - 1, a.window - 1) < a.length) is True for a in axes
    ):
        return x
    shape = (*x.shape[:2], *(extents.most(a.at(a.count - 1, a.window - 1) + 1, 0) for a in axes))
    value = tirx.const(value, x.dtype) if np.isscalar(value) else value
    return padded(x, [0, 0, *(a.before for a in axes)], shape, value, stays_with_reader=True)


def _places(axes: Sequence[_Axis], position: Sequence[Any], offset: Sequence[Any]) -> list[Any]:
    return [axis.at(i, k) for axis, i, k in zip(axes, position, offset, strict=True)]


def _with_bias(result: Tensor, bias: Tensor | None) -> Tensor:
    return result + along(bias.astype(result.dtype), 1, result.rank) if bias else result


@operator("Conv")
def convolution(
    x: Tensor, w: Tensor, bias: Tensor | None = None, *, group: int = 1, **options: Any
) -> Tensor:
    axes = Window(**options).axes(x.shape[2:], w.shape[2:])
    agreed(x.shape[1], w.shape[1] * group)
    require(extents.equal(w.shape[0] % group, 0), "{} filters do not make whole groups", w.shape[0])
    batch, counts, depth, each = x.shape[0], [axis.count for axis in axes], w.shape[1], w.shape[0] // group
    integers = IntegerProduct.of(x, w, (0, *range(2, w.rank), 1))
    if integers and group == 1:
        result = integers.in_words(
            (batch, w.shape[0], *counts),
            1,
            lambda image, zero: moved(_surrounded(image, axes, zero), 1, x.rank - 1),
            lambda i, offset: (i[0], *_places(axes, i[2:], offset)),
        )
        return _with_bias(integers.scaled(result, 1), bias)
    if group == 1 and all(a.stride == a.dilation == 1 for a in axes) and winograd.suits(x, w, counts):
        return _with_bias(winograd.convolve(x, w, [axis.before for axis in axes], counts), bias)
    if integers:
        image, filters = integers.factors(lambda image, zero: _surrounded(image, axes, zero))
    else:
        image, filters = as_factor(_surrounded(x, axes, 0)), as_factor(w)
    is_last = has_channels_last(x)
    # The terms are taken in the order in which the image has them.
    lengths = (*w.shape[2:], depth) if is_last else w.shape[1:]

    def term(n: Any, group: Any, filter_: Any, position: Sequence[Any], step: Sequence[Any]) -> Any:
        c, offset = (step[-1], step[:-1]) if is_last else (step[0], step[1:])
        pixel = image[(n, group * depth + c, *_places(axes, position, offset))]
        return tirx.Mul(pixel, filters[(filter_, c, *offset)])

    if group == 1 or depth == 1:
        result = reduce(
            "sum",
            (batch, w.shape[0], *counts),
            lengths,
            lambda i, k: term(i[0], i[1] // each if group > 1 else 0, i[1], i[2:], k),
            is_contraction=True,
            channels_last=is_last or group == 1,
        )
    else:
        shape = (batch, *counts, group, each)
        result = reduce(
            "sum", shape, lengths, lambda i, k: term(i[0], i[-2], i[-2] * each + i[-1], i[1:-2], k), True
        )
        result = moved(reshaped(result, (batch, *counts, w.shape[0])), x.rank - 1, 1)
    return _with_bias(integers.scaled(result, 1) if integers else result, bias).astype(x.dtype)


def _overlaid(columns: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """Add up windows, given as [batch, channel, *offset, *position], into the image that they cover."""

    def term(index: Sequence[Any], step: Sequence[Any]) -> Any:
        offsets, positions, conditions = [], [], []
        for axis, i, k in zip(axes, index[2:], step, strict=True):
            place = i + axis.before
            # Without dilation only one offset in each stride can reach this place.
            offsets.append(offset := place % axis.stride + k * axis.stride if axis.dilation == 1 else k)
            start = place - offset * axis.dilation
            positions.append(start // axis.stride)
            conditions += [
                start >= 0,
                positions[-1] < axis.count,
                offset < axis.window,
                extents.equal(start % axis.stride, 0),
            ]
        return tirx.if_then_else(
            extents.all_of(conditions),
            columns[(*index[:2], *offsets, *positions)],
            tirx.const(0, columns.dtype),
        )

    steps = [extents.ceil_divide(a.window, a.stride) if a.dilation == 1 else a.window for a in axes]
    return reduce("sum", (*columns.shape[:2], *(axis.length for axis in axes)), steps, term)


@operator("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    output_padding: Numbers = None,
    output_shape: Numbers = None,
    **options: Any,
) -> Tensor:
    rank, window, axes = x.rank - 2, Window(**options), []
    for at, (stride, dilation, before, after) in enumerate(window.settings(rank)):
        count, size = x.shape[2 + at], w.shape[2 + at]
        whole = (
            stride * (count - 1) + (size - 1) * dilation + 1 + (output_padding[at] if output_padding else 0)
        )
        length = whole - before - after
        if output_shape or window.keeps_size:
            length = output_shape[at - rank] if output_shape else extents.least(count * stride, whole)
            before, after = window.halves(whole - length)
        axes.append(_Axis(length, size, stride, dilation, before, after, count))
    depth = agreed(x.shape[1], w.shape[0]) // group
    require(extents.equal(w.shape[0] % group, 0), "{} channels do not make whole groups", w.shape[0])
    image, filters = as_factor(x), as_factor(w)

    def term(i: Sequence[Any], k: Sequence[Any]) -> Any:
        channel = i[1] * depth + k[0]
        return tirx.Mul(image[(i[0], channel, *i[-rank:])], filters[(channel, *i[2:-rank])])

    columns = reduce("sum", (x.shape[0], group, *w.shape[1:], *x.shape[2:]), [depth], term, True)
    columns = reshaped(columns, (x.shape[0], group * w.shape[1], *columns.shape[3:]))
    return _with_bias(_overlaid(columns, axes), bias).astype(x.dtype)


@operator("Col2Im")
def columns_to_image(x: Tensor, image: Tensor, block: Tensor, **options: Any) -> Tensor:
    window = values.fixed(block, "block_shape")
    axes = Window(**options).axes(tuple(values.sizes(image)), window)
    channels, counts = x.shape[1] // math.prod(window), [axis.count for axis in axes]
    agreed(x.shape[1], channels * math.prod(window))
    agreed(x.shape[2], extents.count(counts))
    return _overlaid(reshaped(x, (x.shape[0], channels, *window, *counts)), axes)


def _pooled(reducer: Reducer, x: Tensor, axes: Sequence[_Axis], padding: Any) -> Tensor:
    image, shape = _surrounded(x, axes, padding), (*x.shape[:2], *(axis.count for axis in axes))
    return reduce(
        reducer, shape, [axis.window for axis in axes], lambda i, k: image[(*i[:2], *_places(axes, i[2:], k))]
    )


def window_sums(x: Tensor, **options: Any) -> Tensor:
    return _pooled("sum", x, Window(**options).axes(x.shape[2:], is_pool=True), 0)


@operator("MaxPool")
def max_pool(x: Tensor, *, storage_order: int = 0, **options: Any) -> tuple[Tensor, Tensor]:
    axes, image = Window(**options).axes(x.shape[2:], is_pool=True), x.shape[2:]
    largest = _pooled("max", x, axes, -math.inf if x.is_float else int(np.iinfo(x.dtype).min))

    def first_place(i: Sequence[Any], k: Sequence[Any]) -> Any:
        place = [at - axis.before for at, axis in zip(_places(axes, i[2:], k), axes, strict=True)]
        value = x[(*i[:2], *place)]
        is_inside = extents.all_of(
            extents.all_of([at >= 0, at < n]) for at, n in zip(place, image, strict=True)
        )
        is_largest = tirx.if_then_else(
            is_inside, tirx.Or(tirx.EQ(value, largest[i]), tirx.NE(value, value)), tirx.const(False)
        )
        return extents.select(is_largest, extents.ravel(place, image), extents.count(image))

    first = reduce("min", largest.shape, [axis.window for axis in axes], first_place)

    def flat_place(*i: Any) -> Any:
        place = (
            extents.ravel(extents.unravel(first[i], image)[::-1], image[::-1]) if storage_order else first[i]
        )
        return extents.ravel(i[:2], x.shape[:2]) * extents.count(image) + place

    return largest, compute(largest.shape, flat_place)


@operator("MaxUnpool")
def max_unpool(x: Tensor, indices: Tensor, shape: Tensor | None = None, **options: Any) -> Tensor:
    window = Window(**options)
    settings = zip(x.shape[2:], window.kernel_shape, window.settings(x.rank - 2), strict=True)
    own = (
        *x.shape[:2],
        *((n - 1) * stride + size - before - after for n, size, (stride, _, before, after) in settings),
    )
    for extent, other in (
        *zip(x.shape, indices.shape, strict=True),
        *zip(own, values.sizes(shape or own), strict=True),
    ):
        agreed(extent, other)  # runtimes disagree on what the indices mean in another shape
    at = places(indices, extents.count(own))
    return reshaped(scattered(full([extents.count(own)], 0, x.dtype), x, lambda *i: [at[i]]), own)


@operator("AveragePool")
def average_pool(x: Tensor, *, count_include_pad: int = 0, **options: Any) -> Tensor:
    axes = Window(**options).axes(x.shape[2:], is_pool=True)
    if count_include_pad and options.get("ceil_mode") and any(axis.dilation > 1 for axis in axes):
        raise BuildError(
            "with dilations, ceil_mode and count_include_pad together, runtimes disagree on its result: "
            "pad its input with a Pad instead"
        )

    def counted(axis: _Axis, position: Any) -> Any:
        low, high = (
            (0, axis.before + axis.length + axis.after)
            if count_include_pad
            else (axis.before, axis.before + axis.length)
        )
        first, end = (
            extents.ceil_divide(edge - position * axis.stride, axis.dilation) for edge in (low, high)
        )
        return extents.least(end, axis.window) - extents.most(first, 0)

    total = _pooled("sum", widened(x), axes, 0)
    counts = compute(total.shape[2:], lambda *i: math.prod(map(counted, axes, i)))
    return (total / counts.astype(total.dtype)).astype(x.dtype)


@operator("LpPool")
def lp_pool(x: Tensor, *, p: int = 2, **options: Any) -> Tensor:
    total = window_sums(apply(raised, absolute(widened(x)), p), **options)
    return apply(raised, total, 1 / p).astype(x.dtype)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return apply(raised, over("sum", apply(raised, absolute(widened(x)), p), range(2, x.rank)), 1 / p).astype(
        x.dtype
    )
