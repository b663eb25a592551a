"""A convolution whose taps are moved by offsets, and so fall between the pixels."""

from __future__ import annotations

import math
from typing import Any

from tvm import tirx

from ...tir.data import convert
from .. import extents
from ..extents import Extent
from ..record import agreed, require
from ..tensors import Tensor, compute, reduce
from .elementwise import absolute, clip, floor, where, widened
from .layout import positions, reshaped, unsqueeze
from .table import operator
from .windows import Window, convolution


def _neighbours(source: Tensor, length: Extent) -> tuple[Tensor, Tensor]:
    """Give the two pixels round each place along a new last axis, and their weights, which are 0 outside."""
    source = unsqueeze(source, [-1])
    whole = floor(source) + positions(2, source.dtype)
    is_inside = (whole >= 0) & (whole < length)
    pixels = clip(where(is_inside, whole, 0).astype("int64"), 0, length - 1)
    return pixels, where(is_inside, 1 - absolute(source - whole), 0)


@operator("DeformConv")
def deformable_convolution(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **options: Any,
) -> Tensor:
    """Read each tap between the pixels, as a channel of its own. A convolution of size 1 then weighs them."""
    axes, (batch, channels) = Window(**options).axes(x.shape[2:], w.shape[2:]), x.shape[:2]
    taps, counts, rank = extents.count(w.shape[2:]), [axis.count for axis in axes], len(axes)
    require(extents.equal(channels % offset_group, 0), "{} channels do not make whole groups", channels)
    require(extents.count(x.shape[2:]) > 0, "the image is empty")
    for tensor, depth in [(offsets, rank), (mask, 1)] if mask else [(offsets, rank)]:
        for own, wanted in zip(tensor.shape, (batch, offset_group * taps * depth, *counts), strict=True):
            agreed(own, wanted)
    image, offsets, shape = widened(x), widened(offsets), (batch, offset_group * taps, *counts)
    zero = tirx.const(0, image.dtype)

    def sources(at: int) -> Tensor:
        def element(n: Any, tap: Any, *position: Any) -> Any:
            usual = axes[at].at(position[at], extents.unravel(tap % taps, w.shape[2:])[at]) - axes[at].before
            return convert(usual, image.dtype) + offsets[(n, tap * rank + at, *position)]

        return compute(shape, element)

    neighbours = [_neighbours(sources(at), axis.length) for at, axis in enumerate(axes)]

    def term(i: Any, corner: Any) -> Any:
        channel = i[1] // taps
        own = i[0], channel // (channels // offset_group) * taps + i[1] % taps, *i[2:]
        found = [
            (pixels[(*own, k)], weights[(*own, k)])
            for (pixels, weights), k in zip(neighbours, corner, strict=True)
        ]
        weight = math.prod(weight for _, weight in found)
        value = image[(i[0], channel, *(pixel for pixel, _ in found))] * weight
        value = value * convert(mask[own], image.dtype) if mask else value
        return tirx.Select(tirx.EQ(weight, zero), zero, value)  # what is outside may be a NaN

    columns = reduce("sum", (batch, channels * taps, *counts), [2] * rank, term)
    filters = reshaped(w, (w.shape[0], w.shape[1] * taps, *[1] * rank))
    return convolution(columns, filters, bias, group=group).astype(x.dtype)
