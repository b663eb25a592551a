"""Softmax and the normalizations. For 16-bit floats they work in float32."""

from __future__ import annotations

import functools
from collections.abc import Callable

from tvm import tirx

from .. import extents, values
from ..extents import Extent
from ..record import agreed, require
from ..tensors import Formula, Tensor, apply, compute, new_axes, reduce
from .elementwise import absolute, equal, exp, log1p, raised, sqrt, where, widened
from .layout import along, flatten, flattened, padded, positions, replaced, reshaped, row_of
from .reductions import Axes, mean, over, position_of
from .table import OPERATORS, choice, operator


def _softmax(x: Tensor, axis: int) -> Tensor:
    powers = exp(x - over("max", x, [axis]))
    return powers / over("sum", powers, [axis])


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    shifted = x - over("max", x, [axis])
    # The largest term is 1. With it in the sum, a probability near 1 would have the logarithm 0.
    is_largest = equal(shifted, 0)
    ties = over("sum", is_largest.astype(x.dtype), [axis]) - 1
    return shifted - log1p(over("sum", where(is_largest, 0, exp(shifted)), [axis]) + ties)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return equal(position_of("max", x, axis=axis), along(positions(x.shape[axis]), axis, x.rank))


def _along_axis(
    function: Callable[[Tensor, int], Tensor], x: Tensor, *, axis: int | None = None, opset: int
) -> Tensor:
    axis = values.axis_of((-1 if opset >= 13 else 1) if axis is None else axis, x.rank)
    if opset >= 13 or axis == x.rank - 1:
        return function(widened(x), axis).astype(x.dtype)
    return reshaped(function(widened(flatten(x, axis=axis)), 1).astype(x.dtype), x.shape)


for _name, _function in (("Softmax", _softmax), ("LogSoftmax", _log_softmax), ("Hardmax", _hardmax)):
    OPERATORS[_name] = functools.partial(_along_axis, _function)


def _standardized(x: Tensor, axes: Axes, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Give `x` with mean 0 and variance 1, its mean, and the inverse of its standard deviation."""
    centre = mean(x, axes)
    # Each reader subtracts for itself, which is quicker than to keep the differences.
    centred = apply(tirx.Sub, x, centre, inline=True)
    inverse = 1 / sqrt(mean(centred * centred, axes) + epsilon)
    return centred * inverse, centre, inverse


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    normal, *statistics = _standardized(widened(x), range(values.axis_of(axis, x.rank), x.rank), epsilon)
    result = normal * widened(scale) + widened(bias) if bias else normal * widened(scale)
    stash = choice("stash_type", str(stash_type), {"1": "float32", "11": "float64", "16": "bfloat16"})
    return result.astype(x.dtype), *(tensor.astype(stash) for tensor in statistics)


@operator("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    wide = widened(x)
    normal = wide * (1 / sqrt(mean(wide * wide, range(values.axis_of(axis, x.rank), x.rank)) + epsilon))
    return (normal * scale.astype(wide.dtype)).astype(scale.dtype)


def _by_channel(x: Tensor, *vectors: Tensor) -> list[Tensor]:
    return [along(vector.astype(x.dtype), 1, x.rank) for vector in vectors]


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    scale, bias = _by_channel(wide := widened(x), scale, bias)
    return (_standardized(wide, range(2, x.rank), epsilon)[0] * scale + bias).astype(x.dtype)


def standardized_groups(x: Tensor, axis: int, count: Extent, axes: Axes, epsilon: float) -> Tensor:
    """Cut one axis into groups. Give each mean 0 and variance 1, over its part of that axis and `axes`."""
    channels, each = x.shape[axis], x.shape[axis] // extents.most(count, 1)
    require(extents.equal(each * count, channels), "{} channels do not make whole groups", channels)
    groups = compute(
        replaced(x.shape, axis, count, each),
        lambda *i: x[(*i[:axis], i[axis] * each + i[axis + 1], *i[axis + 2 :])],
    )
    _, centre, inverse = _standardized(groups, [axis + 1, *(at + (at > axis) for at in axes)], epsilon)
    centre, inverse = (_spread(row_of(tensor, axis + 1, 0), axis, each) for tensor in (centre, inverse))
    return (x - centre) * inverse


def _spread(by_group: Tensor, axis: int, each: Extent) -> Tensor:
    """Give each channel its group's value. It is stored, so that its readers need not divide."""
    axes = new_axes(by_group.rank)
    value = by_group[replaced(axes, axis, axes[axis] // extents.most(each, 1))]
    return Formula(replaced(by_group.shape, axis, by_group.shape[axis] * each), by_group.dtype, value, axes)


@operator("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    opset: int,
) -> Tensor:
    """The standard's own definition takes the variance as a difference, which cancels."""
    normal = standardized_groups(widened(x), 1, num_groups, range(2, x.rank), epsilon)
    for vector in (scale, bias):
        agreed(extents.count(vector.shape), x.shape[1] if opset >= 21 else num_groups)
    if opset < 21:
        scale, bias = (_spread(vector, 0, x.shape[1] // num_groups) for vector in (scale, bias))
    scale, bias = _by_channel(normal, scale, bias)
    return (normal * scale + bias).astype(x.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Axes = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    axes = values.axes_of(axes, x.rank) or range(x.rank)
    centred = apply(tirx.Sub, wide := widened(x), mean(wide, axes), inline=True)
    return (centred / (sqrt(mean(centred * centred, axes)) + epsilon)).astype(x.dtype)


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    centre: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    if not spatial and x.rank > 2 and scale.rank > 1:  # Each place in an image has numbers of its own.
        vectors = map(flattened, (scale, bias, centre, variance))
        return (reshaped(batch_norm(flatten(x), *vectors, epsilon=epsilon)[0], x.shape),)
    wide, running = widened(x), list[Tensor]()
    if training_mode:
        axes = [0, *range(2, x.rank)]
        centred = wide - (own_centre := mean(wide, axes))
        own = [reshaped(tensor, centre.shape) for tensor in (own_centre, mean(centred * centred, axes))]
        running = [
            old * momentum + new.astype(old.dtype) * (1 - momentum)
            for old, new in zip((centre, variance), own, strict=True)
        ]
        centre, variance = own
    scale, bias, centre, variance = _by_channel(wide, scale, bias, centre, variance)
    return ((wide - centre) * (scale / sqrt(variance + epsilon)) + bias).astype(x.dtype), *running


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide, axes = widened(x), values.axes_of(axis, x.rank)
    norm = (
        sqrt(over("sum", wide * wide, axes))
        if choice("p", str(p), {"1": 0, "2": 1})
        else over("sum", absolute(wide), axes)
    )
    return where(equal(norm, 0), 0, wide / norm).astype(x.dtype)


@operator("LRN")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    wide = widened(x)
    before, shape = replaced([0] * x.rank, 1, (size - 1) // 2), replaced(x.shape, 1, x.shape[1] + size - 1)
    squares = padded(wide * wide, before, shape, tirx.const(0, wide.dtype))
    total = reduce("sum", x.shape, [size], lambda i, k: squares[replaced(i, 1, i[1] + k[0])])
    return (wide / apply(raised, total * (alpha / size) + bias, beta)).astype(x.dtype)
