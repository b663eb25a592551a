"""A convolution whose taps are moved by offsets, and so fall between the pixels."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tvm import tirx

from ...tir.data import convert
from ...tir.ir import dtype
from .. import extents
from ..extents import Extent
from ..record import agreed, require
from ..tensors import Tensor, compute
from .elementwise import widened
from .layout import reshaped
from .table import operator
from .windows import Window, convolution


def _neighbours(source: Any, length: Extent) -> list[tuple[Any, Any]]:
    """Give the two pixels round a place, each with its weight, which is 0 outside the image."""
    kind, found = dtype(source), []
    for whole in (tirx.floor(source), tirx.floor(source) + 1):
        is_inside = tirx.And(whole >= 0, whole < convert(extents.expression(length), kind))
        pixel = convert(tirx.Select(is_inside, whole, tirx.const(0, kind)), "int64")
        weight = tirx.Select(is_inside, 1 - tirx.abs(source - whole), tirx.const(0, kind))
        found.append((extents.clamp(pixel, 0, length - 1), weight))
    return found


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
    image, offsets, zero = widened(x), widened(offsets), tirx.const(0, widened(x).dtype)

    def sample(n: Any, column: Any, *position: Any) -> Any:
        channel, tap = column // taps, column % taps
        own = channel // (channels // offset_group) * taps + tap
        corners = []
        for at, (axis, i, k) in enumerate(
            zip(axes, position, extents.unravel(tap, w.shape[2:]), strict=True)
        ):
            source = (
                convert(axis.at(i, k) - axis.before, image.dtype) + offsets[(n, own * rank + at, *position)]
            )
            corners.append(_neighbours(source, axis.length))
        total = zero
        for corner in itertools.product(*corners):
            places, weights = zip(*corner, strict=True)
            weight = math.prod(weights)
            total += tirx.Select(tirx.EQ(weight, zero), zero, image[(n, channel, *places)] * weight)
        return total * convert(mask[(n, own, *position)], image.dtype) if mask else total

    columns = compute((batch, channels * taps, *counts), sample)
    filters = reshaped(w, (w.shape[0], w.shape[1] * taps, *[1] * rank))
    return convolution(columns, filters, bias, group=group).astype(x.dtype)
