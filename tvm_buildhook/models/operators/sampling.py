"""Operators that read an image between its pixels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ...util.errors import BuildError
from .. import extents, values
from ..extents import Extent
from ..record import agreed, require
from ..tensors import Formula, Tensor, apply, new_axes, reduce, scalar
from .elementwise import absolute, ceil, clip, floor, maximum, minimum, rounded, where, widened
from .indexing import places, taken
from .layout import along, constant, positions, replaced, row_of, unsqueeze
from .reductions import over
from .table import choice, operator

Ratio = tuple[Extent, Extent]

_ROUNDINGS = {
    "round_prefer_floor": lambda x: ceil(x - 0.5),
    "round_prefer_ceil": lambda x: floor(x + 0.5),
    "floor": floor,
    "ceil": ceil,
}


def _pixels(coordinates: Tensor, length: Extent) -> Tensor:
    """Give whole coordinates as indices within an axis that is not empty. That holds for a NaN too."""
    return clip(clip(coordinates, -1, 2.0**62).astype("int64"), 0, length - 1)


def _weight(distance: Tensor, is_cubic: bool, a: float = -0.75) -> Tensor:
    d = absolute(distance)
    if not is_cubic:
        return maximum(1 - d, 0)
    return where(
        d <= 1,
        (d * (a + 2) - (a + 3)) * d * d + 1,
        where(d < 2, ((d * a - 5 * a) * d + 8 * a) * d - 4 * a, 0),
    )


def _small_ratio(scale: Tensor) -> Ratio | None:
    """Give a known scale as a fraction, if float32 would compute the same with it."""
    if not (known := values.known(scale)):
        return None
    require(0 < known[0] < math.inf, f"{known[0]} is not a scale")
    ratio = float(known[0]).as_integer_ratio()
    return ratio if max(ratio) <= 64 else None


def _scaled(length: Extent, scale: Tensor) -> Extent:
    if not extents.is_known(length) and (ratio := _small_ratio(scale)):
        return length * ratio[0] // ratio[1]
    return values.size(floor(scale * length))


def _extreme(sign: int, a: Ratio, b: Ratio) -> Ratio:
    """Give the larger of two fractions, or with a negative sign the smaller."""
    is_first = (a[0] * b[1] - b[0] * a[1]) * sign > 0
    return extents.select(is_first, a[0], b[0]), extents.select(is_first, a[1], b[1])


def _nearest_pixels(mode: str, rounding: str, length: Extent, count: Extent, scale: Ratio) -> Tensor:
    """Work in whole numbers, since a position that falls on a tie must not be rounded off it."""
    (above, below), (i,) = scale, new_axes(1)
    centre = (2 * i + 1) * below
    positions = {
        "asymmetric": (i * below, above),
        "half_pixel": (centre - above, 2 * above),
        "half_pixel_symmetric": (centre - above + length * above - count * below, 2 * above),
        "pytorch_half_pixel": (extents.select(count > 1, centre - above, 0), 2 * above),
        "tf_half_pixel_for_nn": (centre, 2 * above),
        "align_corners": (i * (length - 1), count - 1),
    }
    place, unit = choice("coordinate_transformation_mode", mode, positions)
    unit = extents.most(unit, 1)
    offsets = {"floor": 0, "ceil": 2 * unit - 1, "round_prefer_ceil": unit, "round_prefer_floor": unit - 1}
    if rounding == "by_scale":
        offset = extents.select(above < below, offsets["ceil"], 0)
    else:
        offset = choice("nearest_mode", rounding, offsets)
    pixel = extents.clamp((2 * place + offset) // (2 * unit), 0, length - 1)
    return Formula((count,), "int64", extents.expression(pixel), (i,))  # a table, to divide once for each


def _source_coordinates(
    mode: str, length: Extent, count: Extent, scale: Tensor, region: Sequence[Tensor]
) -> Tensor:
    x, last, steps = positions(count, "float32"), scalar(length - 1, "float32"), extents.most(count - 1, 1)
    is_single = scalar(extents.equal(count, 1), "bool")

    def cropped(start: Tensor, end: Tensor) -> Tensor:
        return where(is_single, (start + end) * 0.5 * last, start * last + x * (end - start) * last / steps)

    modes = {
        "asymmetric": lambda: x / scale,
        "half_pixel": lambda: (x + 0.5) / scale - 0.5,
        "half_pixel_symmetric": lambda: (1 - count / (scale * length)) * length / 2 + (x + 0.5) / scale - 0.5,
        "pytorch_half_pixel": lambda: where(is_single, 0, (x + 0.5) / scale - 0.5),
        "tf_half_pixel_for_nn": lambda: (x + 0.5) / scale,
        "align_corners": lambda: x * last / steps,
        "tf_crop_and_resize": lambda: cropped(*region),
    }
    source: Tensor = choice("coordinate_transformation_mode", mode, modes)()
    return source


def _interpolated(
    x: Tensor,
    axis: int,
    source: Tensor,
    shrink: Tensor | None,
    is_cubic: bool,
    a: float,
    exclude_outside: int,
) -> Tensor:
    """With `shrink`, the filter is widened by its inverse."""
    length, reach = x.shape[axis], 2 if is_cubic else 1
    radius = values.size(ceil(reach / shrink)) if shrink else reach
    taps = unsqueeze(floor(source), [1]) + (positions(2 * radius, "float32") - (radius - 1))
    distance = taps - unsqueeze(source, [1])
    weights = _weight(distance * shrink if shrink else distance, is_cubic, a)
    if exclude_outside:
        weights = where((taps >= 0) & (taps < length), weights, 0)
    weights = (weights / over("sum", weights, [1]) if shrink or exclude_outside else weights).astype(x.dtype)
    at = _pixels(taps, length)
    return reduce(
        "sum",
        replaced(x.shape, axis, *source.shape),
        [2 * radius],
        lambda i, k: tirx.Mul(x[replaced(i, axis, at[i[axis], k[0]])], weights[i[axis], k[0]]),
    )


def _as_real(x: Tensor) -> Tensor:
    return widened(x) if x.is_float else x.astype("float32" if np.dtype(x.dtype).itemsize < 4 else "float64")


def _whole(x: Tensor, kind: str, is_truncated: bool) -> Tensor:
    """Round as ONNX Runtime does, but keep a flat region from losing 1 where its weights sum to 0.9999999."""
    slack, limits = 2**-12, np.iinfo(kind)
    whole = where(x < 0, ceil(x - slack), floor(x + slack)) if is_truncated else floor(x + 0.5)
    return clip(whole, float(limits.min), float(limits.max))


def _is_given(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.shape != (0,)


@operator("Resize")
def resize(
    x: Tensor,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    opset: int,
    mode: str = "nearest",
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    transformation = coordinate_transformation_mode
    is_nearest = choice("mode", mode, {"nearest": True, "linear": False, "cubic": False})
    if x.dtype == "bool" and not is_nearest:
        raise BuildError('between booleans only the mode "nearest" is supported: cast them to floats first')
    if opset < 11:
        roi, scales, transformation = None, roi, "asymmetric"
    axes = values.axes_of(list(range(x.rank)) if axes is None else axes, x.rank)
    lengths, is_cropping = [x.shape[axis] for axis in axes], transformation == "tf_crop_and_resize"
    if _is_given(sizes):
        counts = values.sizes(sizes)
        agreed(len(axes), len(counts))
        ratios: list[Any] = [
            (1, 1) if extents.is_same(m, n) else (m, n) for m, n in zip(counts, lengths, strict=True)
        ]
        policies = {"stretch": 0, "not_larger": -1, "not_smaller": 1}
        if sign := choice("keep_aspect_ratio_policy", keep_aspect_ratio_policy, policies):
            above, below = ratio = functools.reduce(functools.partial(_extreme, sign), ratios)
            ratios = [ratio] * len(axes)
            counts = [(2 * above * n + below) // extents.most(2 * below, 1) for n in lengths]
        factors = [scalar(m, "float32") / n for m, n in ratios]
    else:
        require(_is_given(scales), "it needs scales or sizes")
        agreed(len(axes), *scales.shape)
        factors = [row_of(scales, 0, at) for at in range(len(axes))]
        ratios, counts = list(map(_small_ratio, factors)), list(map(_scaled, lengths, factors))
    if is_cropping:
        agreed(2 * len(axes), *(roi.shape if roi else [0]))
    result = x if is_nearest else _as_real(x)
    for at, (axis, length, count, scale) in enumerate(zip(axes, lengths, counts, factors, strict=True)):
        require(
            extents.all_of([count >= 0, extents.any_of([length > 0, count < 1])]),
            "an axis of size {} cannot become one of {}",
            length,
            count,
        )
        if not is_cropping and values.known(scale) == [1]:
            continue
        if is_nearest and ratios[at] and not is_cropping:
            rounding = nearest_mode if opset >= 11 else "by_scale"
            result = taken(result, _nearest_pixels(transformation, rounding, length, count, ratios[at]), axis)
            continue
        region = (
            [row_of(roi, 0, place).astype("float32") for place in (at, at + len(axes))] if is_cropping else []
        )
        source = _source_coordinates(transformation, length, count, scale, region)
        if is_nearest:
            whole = (
                choice("nearest_mode", nearest_mode, _ROUNDINGS)(source)
                if opset >= 11
                else where(scale < 1, ceil(source), floor(source))
            )
            result = taken(result, _pixels(whole, length), axis)
        else:
            shrink, is_cubic = minimum(scale, 1) if antialias else None, mode == "cubic"
            result = _interpolated(result, axis, source, shrink, is_cubic, cubic_coeff_a, exclude_outside)
        if is_cropping:
            result = where(
                along((source < 0) | (source > length - 1), axis, x.rank), extrapolation_value, result
            )
    if result.is_float and not x.is_float:
        result = _whole(result, x.dtype, is_truncated=mode == "linear" and not antialias)
    return result.astype(x.dtype)


@operator("Upsample")
def upsample(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    factors = scales if isinstance(scales, Tensor) else constant(value_floats=scales)
    return resize(x, factors, opset=10, mode=mode.replace("bilinear", "linear"))


def _reflected(coordinate: Tensor, length: Extent, align_corners: int) -> Tensor:
    low, span = (0, length - 1) if align_corners else (-0.5, length)
    period = scalar(2 * extents.most(span, 1), coordinate.dtype)
    within = apply(tirx.fmod, absolute(coordinate - low), period)
    return minimum(within, period - within) + low


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Tensor:
    taps = choice("mode", mode.removeprefix("bi"), {"nearest": 1, "linear": 2, "cubic": 4})
    choice("padding_mode", padding_mode, dict.fromkeys(["zeros", "border", "reflection"]))
    image, grid, rank = widened(x) if x.is_float else x.astype("float32"), widened(grid), x.rank - 2
    agreed(grid.shape[-1], rank)
    indices, weights = [], []
    for axis, length in enumerate(x.shape[2:]):
        require(length > 0, "the image is empty")
        unit = row_of(grid, grid.rank - 1, rank - 1 - axis) + 1
        source = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        source = unsqueeze(source, [-1])
        whole = (
            rounded(source) if taps == 1 else floor(source) + (positions(taps, grid.dtype) - (taps // 2 - 1))
        )
        weight = _weight(whole - source if taps > 1 else whole * 0, taps == 4)
        if padding_mode == "zeros":
            weight = where((whole >= 0) & (whole < length), weight, 0)
        elif padding_mode == "reflection":
            whole = _reflected(whole, length, align_corners)
        indices.append(_pixels(whole, length))
        weights.append(weight.astype(image.dtype))

    def term(i: Sequence[Any], step: Sequence[Any]) -> Any:
        points = [(i[0], *i[2:], k) for k in step]
        weight = math.prod(w[point] for w, point in zip(weights, points, strict=True))
        pixel = image[(*i[:2], *(at[point] for at, point in zip(indices, points, strict=True)))]
        return tirx.Select(tirx.EQ(weight, zero), zero, pixel * weight)  # what is outside may be a NaN

    zero = tirx.const(0, image.dtype)
    return reduce(
        "sum", (agreed(x.shape[0], grid.shape[0]), x.shape[1], *grid.shape[1:-1]), [taps] * rank, term
    ).astype(x.dtype)


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    opset: int,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str | None = None,
) -> Tensor:
    is_centred = (coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "")) == "half_pixel"
    is_mean = choice("mode", mode, {"avg": True, "max": False})
    image = widened(x)
    images = places(images, x.shape[0])
    agreed(boxes.shape[1], 4)
    corners = widened(boxes) * spatial_scale - 0.5 * is_centred
    indices, weights, counts, steps = [], [], [], []
    for column, bins, length in ((1, output_height, x.shape[2]), (0, output_width, x.shape[3])):
        require(length > 0, "the image is empty")
        start, end = (along(row_of(corners, 1, at), 0, 4) for at in (column, column + 2))
        size = (end - start if is_centred else maximum(end - start, 1)) / bins
        count = size * 0 + sampling_ratio if sampling_ratio else maximum(ceil(size), 0)
        steps += [sampling_ratio or extents.most(values.size(over("max", count, range(4))), 1), 2]
        sample = along(positions(steps[-2], image.dtype), 2, 4)  # the axes are box, bin, sample and tap
        source = start + along(positions(bins, image.dtype), 1, 4) * size + (sample + 0.5) * size / count
        inner = clip(source, 0, length - 1)
        whole = floor(inner) + positions(2, image.dtype)
        weights.append(
            where((sample < count) & (source >= -1) & (source <= length), _weight(whole - inner, False), 0)
        )
        indices.append(_pixels(whole, length))
        counts.append(count)

    def term(i: Sequence[Any], k: Sequence[Any]) -> Any:
        y, x = (i[0], i[2], *k[:2]), (i[0], i[3], *k[2:])
        value = image[images[i[0]], i[1], indices[0][y], indices[1][x]] * (weights[0][y] * weights[1][x])
        is_sample = extents.all_of(
            at.astype(image.dtype) < count[i[0], 0, 0, 0] for at, count in zip(k[::2], counts, strict=True)
        )
        return value if is_mean else tirx.Select(is_sample, value, tirx.const(-math.inf, image.dtype))

    shape = agreed(boxes.shape[0], *images.shape), x.shape[1], output_height, output_width
    result, samples = reduce("sum" if is_mean else "max", shape, steps, term), counts[0] * counts[1]
    return where(samples > 0, result / samples if is_mean else result, 0).astype(x.dtype)
