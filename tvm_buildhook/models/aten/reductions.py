"""Operators that combine or order the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...tir.ir import Expr
from .. import extents, values
from ..extents import Extent
from ..operators import ordering
from ..operators.elementwise import equal, is_nan, maximum, where, widened
from ..operators.indexing import taken, taken_along, true_positions
from ..operators.layout import along, expanded, flattened, full, positions, replaced, reshaped, squeeze
from ..operators.ordering import ranking
from ..operators.reductions import cumulative, mean, over, position_of
from ..record import require
from ..tensors import Reducer, Tensor, compute
from .layout import with_axis
from .numbers import as_tensor, limits, operand
from .table import operator, operators

Axes = Sequence[int]


def _axes(x: Tensor, dims: Any) -> list[int]:
    """No axes stands for all."""
    return values.axes_of(dims, x.rank) if x.rank and dims not in (None, []) else list(range(x.rank))


def _kept(x: Tensor, axes: Axes, keepdim: bool) -> Tensor:
    return x if keepdim or not axes else squeeze(x, list(axes))


def _reduction(function: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
    def reduce(x: Tensor, dims: Any = None, keepdim: bool = False, *, dtype: str) -> Tensor:
        return _kept(function(operand(x, dtype), axes := _axes(x, dims)), axes, keepdim)

    return reduce


def _plain(reducer: Reducer) -> Callable[..., Tensor]:
    on_bools: Reducer = "max" if reducer == "sum" else "min"
    return _reduction(lambda x, axes: over(on_bools if x.dtype == "bool" else reducer, x, axes))


def _extreme(reducer: Reducer) -> Callable[..., Tensor]:
    def function(x: Tensor, axes: Axes) -> Tensor:
        require(extents.all_of(x.shape[axis] > 0 for axis in axes), "an empty axis has no extreme")
        return over(reducer, x, axes)

    return _reduction(function)


def _truth(reducer: Reducer) -> Callable[..., Tensor]:
    def function(x: Tensor, dims: Any = None, keepdim: bool = False, *, dtype: str) -> Tensor:
        axes = [] if dims == [] else _axes(x, dims)
        return _kept(over(reducer, x.astype("bool"), axes), axes, keepdim).astype(dtype)

    return function


@operator("var_mean.correction")
def variance_and_mean(x: Tensor, dims: Any, *, correction: Any = None, keepdim: bool = False) -> list[Tensor]:
    axes, x = _axes(x, dims), widened(x)
    deviation = x - (centre := mean(x, axes))
    count = operand(extents.count(x.shape[axis] for axis in axes), x.dtype)
    freedom = maximum(count - operand(1 if correction is None else correction, x.dtype), 0)
    return [
        _kept(result, axes, keepdim)
        for result in (over("sum", deviation * deviation, axes) / freedom, centre)
    ]


def _position(reducer: Reducer) -> Callable[..., Tensor]:
    def function(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None or not x.rank:
            return reshaped(function(flattened(x), 0, False), [1] * (x.rank * keepdim))
        return position_of(reducer, x, axis=dim, keepdims=keepdim)

    return function


def _extreme_and_position(reducer: Reducer) -> Callable[..., list[Tensor]]:
    return lambda x, dim, keepdim: [
        _extreme(reducer)(x, dim, keepdim, dtype=x.dtype),
        _position(reducer)(x, dim, keepdim),
    ]


def _scan(on_bools: Any, node: Any, identity: int) -> Callable[..., Tensor]:
    def function(x: Tensor, dim: int, *, dtype: str) -> Tensor:
        return cumulative(on_bools if dtype == "bool" else node, identity, *with_axis(operand(x, dtype), dim))

    return function


def _log_add_exp(a: Expr, b: Expr) -> Expr:
    large, small = tirx.Max(a, b), tirx.Min(a, b)
    return tirx.Select(tirx.abs(large) < math.inf, large + tirx.log1p(tirx.exp(small - large)), large)


@operator("topk")
def top_k(x: Tensor, k: Extent, dim: int, largest: bool, sorted: bool = True) -> list[Tensor]:
    x, axis = with_axis(x, dim)
    return list(ordering.top_k(x, [k], axis=axis, largest=largest))


@operator("sort.default", "sort.stable")
def sort(x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None) -> list[Tensor]:
    x, axis = with_axis(x, dim)
    return top_k(x, x.shape[axis], axis, descending)


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor, int], Tensor]) -> list[Tensor]:
    """Give the element that sorting would put at the place that `rank` gives, and where it is."""
    x, axis = with_axis(x, dim)
    require(x.shape[axis] > 0, "the axis is empty")
    at = taken_along(ranking(x, axis, x.shape[axis], descending=False), rank(x, axis), axis)
    return [_kept(result, [axis], keepdim) for result in (taken_along(x, at, axis), at)]


@operator("kthvalue.default")
def kth_value(x: Tensor, k: Extent, dim: int, keepdim: bool) -> list[Tensor]:
    def rank(x: Tensor, axis: int) -> Tensor:
        require(
            extents.all_of([k > 0, k <= x.shape[axis]]),
            "an axis of size {} has no element {}",
            x.shape[axis],
            k,
        )
        return expanded(as_tensor(k - 1), replaced(x.shape, axis, 1))

    return _ranked(x, dim, keepdim, rank)


@operator("median.dim")
def median(x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """It is the lower of two, or the first NaN."""

    def rank(x: Tensor, axis: int) -> Tensor:
        numbers = over("sum", equal(x, x).astype("int64"), [axis])
        return where(numbers < x.shape[axis], numbers, (numbers - 1) / 2)

    return _ranked(x, dim, keepdim, rank)


def _running_extreme(node: Any) -> Callable[..., list[Tensor]]:
    """Of equal elements, and of NaNs, it gives the place of the last."""

    def function(x: Tensor, dim: int) -> list[Tensor]:
        x, axis = with_axis(x, dim)
        numbers = x.astype("uint8") if x.dtype == "bool" else x
        best = cumulative(node, limits(numbers.dtype)[node is tirx.Min], numbers, axis)
        at = where(equal(best, numbers) | is_nan(numbers), along(positions(x.shape[axis]), axis, x.rank), 0)
        return [best.astype(x.dtype), cumulative(tirx.Max, 0, at, axis)]

    return function


def _runs(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Give the first of each run of equal elements in a vector, each element's run, and the runs' lengths."""
    (length,) = x.shape
    is_new = compute([length], lambda i: tirx.Or(i < 1, tirx.Not(tirx.EQ(x[i], x[extents.most(i - 1, 0)]))))
    (found,) = (starts := true_positions(is_new)).shape
    ends = compute(
        [found], lambda i: tirx.if_then_else(i + 1 < found, starts[i + 1], extents.expression(length))
    )
    return taken(x, starts, 0), cumulative(tirx.Add, 0, is_new.astype("int64"), 0) - 1, ends - starts


def _asked_for(
    x: Tensor, distinct: Tensor, inverse: Tensor, counts: Tensor, flags: Sequence[bool]
) -> list[Tensor]:
    nothing = full([0], 0, "int64")
    return [distinct, reshaped(inverse, x.shape) if flags[0] else nothing, counts if flags[1] else nothing]


@operator("unique_consecutive")
def unique_consecutive(x: Tensor, return_inverse: bool, return_counts: bool, dim: int | None) -> list[Tensor]:
    require(
        dim is None or x.rank == 1, "it is supported only for the elements of a tensor, not along an axis"
    )
    return _asked_for(x, *_runs(flattened(x)), (return_inverse, return_counts))


@operator("_unique", "_unique2")
def unique(x: Tensor, sorted: bool, return_inverse: bool, return_counts: bool = False) -> list[Tensor]:
    """Unlike in ONNX, each NaN is distinct."""
    flat = flattened(x)
    order = ranking(flat, 0, flat.shape[0], descending=False)
    distinct, runs, counts = _runs(taken(flat, order, 0))
    inverse = taken(runs, ranking(order, 0, flat.shape[0], descending=False), 0)
    return _asked_for(x, distinct, inverse, counts, (return_inverse, return_counts))


@operator("unique_dim")
def unique_along(
    x: Tensor, dim: int, sorted: bool, return_inverse: bool, return_counts: bool
) -> list[Tensor]:
    require(x.rank == 1, "it is supported only for the elements of a tensor, not along an axis")
    return unique(x, sorted, return_inverse, return_counts)


operators(
    {
        "sum.default sum.dim_IntList prims.sum": _plain("sum"),
        "prod.default prod.dim_int prims.prod": _plain("prod"),
        "mean.default mean.dim": _reduction(mean),
        "amax max.default prims.amax": _extreme("max"),
        "amin min.default prims.amin": _extreme("min"),
        "any.default any.dim any.dims": _truth("max"),
        "all.default all.dim all.dims": _truth("min"),
        "argmax": _position("max"),
        "argmin": _position("min"),
        "max.dim": _extreme_and_position("max"),
        "min.dim": _extreme_and_position("min"),
        "var.correction": lambda x, dims, *, correction, keepdim: variance_and_mean(
            x, dims, correction=correction, keepdim=keepdim
        )[0],
        "prims.var": lambda x, dims, correction: variance_and_mean(x, dims, correction=correction)[0],
        "median.default": lambda x: (
            median(flattened(x), 0, False)[0] if 0 not in x.shape else as_tensor(math.nan, x.dtype)
        ),
        "cummax.default": _running_extreme(tirx.Max),
        "cummin.default": _running_extreme(tirx.Min),
        "cumsum.default": _scan(tirx.Or, tirx.Add, 0),
        "cumprod.default": _scan(tirx.And, tirx.Mul, 1),
        "logcumsumexp.default": lambda x, dim: cumulative(_log_add_exp, -math.inf, *with_axis(x, dim)),  # type: ignore[arg-type]
    }
)
