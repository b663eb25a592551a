"""Operators that make tensors of shapes, or move elements without looking at them."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ...tir.data import convert
from ...tir.ir import loads
from ...util.errors import BuildError
from .. import extents, values
from ..extents import Extent, Shape
from ..folding import literal
from ..record import agreed, require, shortened
from ..tensors import Formula, Tensor, View, broadcast_index, broadcast_shape, compute, of_sizes, scalar
from .elementwise import absolute, ceil, widened
from .table import choice, operator

_MOST_JOINED = 8  # by one kernel
_FAR = 2**31 - 1  # what exporters write for "to the end" is this or more


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def positions(length: Extent, kind: str = "int64") -> Tensor:
    return compute([length], lambda i: convert(i, kind))


def full(shape: Sequence[Extent], value: float, kind: str) -> Tensor:
    return compute(shape, lambda *_: literal(value, kind))


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """Give a vector the axes of size 1 by which it broadcasts along that axis."""
    return reshaped(x, (extents.count(x.shape), *[1] * (rank - axis - 1)))


def reshaped(x: Tensor, shape: Sequence[Extent]) -> Tensor:
    """Give `x` another shape, which the caller knows to have as many elements."""
    shape = tuple(map(extents.simplified, shape))
    old, new = ([axis for axis, n in enumerate(sizes) if n != 1] for sizes in (x.shape, shape))
    if len(old) == len(new) and all(
        extents.is_same(x.shape[a], shape[b]) for a, b in zip(old, new, strict=True)
    ):
        if len(shape) == x.rank and old == new:
            return x
        axes = dict(zip(old, new, strict=True))
        return compute(
            shape, lambda *i: x[[i[axes[axis]] if axis in axes else 0 for axis in range(x.rank)]], inline=True
        )
    if isinstance(x, Formula) and x.is_inlined and not loads(x.body):
        return compute(shape, lambda *i: x[extents.unravel(extents.ravel(i, shape), x.shape)])
    return View(shape, x.dtype, x)


def flattened(x: Tensor) -> Tensor:
    return reshaped(x, [extents.count(x.shape)])


@operator("Constant")
def constant(
    *,
    value: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Tensor:
    if isinstance(value, Tensor):
        return value
    given = next(x for x in (value_int, value_ints, value_float, value_floats) if x is not None)
    array = np.array(given, "float32" if value_int is None and value_ints is None else "int64")
    return values.constant("constant", array.dtype.name, array.shape, lambda: array, is_weight=False)


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return of_sizes(x.shape[start:end])


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return scalar(extents.count(x.shape), "int64")


def _shape_in(given: Any) -> list[Extent]:
    for extent in (shape := values.sizes(given)):
        require(extent >= 0, "{} is not a size", extent)
    return [extents.most(extent, 0) for extent in shape]


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    filler = values.single(value) if value else scalar(0, "float32")
    return compute(_shape_in(shape), lambda *_: filler[()])


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: str | None = None, k: int = 0) -> Tensor:
    return compute(x.shape, lambda i, j: convert(tirx.EQ(i + k, j), dtype or x.dtype))


def _steps_between(start: Tensor, limit: Tensor, delta: Tensor) -> Extent:
    """Count in float64, but where float32 is exact too, since some devices have nothing wider."""
    first = values.known(start)
    is_exact = values.known(delta) in ([1], [-1]) and first is not None and first[0] in (0, 1)
    start, limit, delta = (x if is_exact else x.astype("float64") for x in (start, limit, delta))
    steps = ceil((limit - start) / delta)
    require(values.size(absolute(steps) < 2.0**62), "its step must not be 0, and its ends must be finite")
    return values.size(steps)


@operator("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    kind = start.dtype
    start, limit, delta = (widened(values.single(x)) for x in (start, limit, delta))
    if start.is_float:
        length = _steps_between(start, limit, delta)
    else:
        first, last, step = map(values.size, (start, limit, delta))
        require(extents.any_of([step > 0, step < 0]), "its step must not be 0")
        length = -((first - last) // step)
    return (start + positions(extents.most(length, 0), start.dtype) * delta).astype(kind)


def _with_rest(x: Tensor, wanted: Sequence[Extent]) -> list[Extent]:
    """Put the size that is left over in the place of -1."""
    given = [extents.select(extent < 0, 1, extent) for extent in wanted]
    rest = extents.quotient(x.shape, given)
    return [extents.simplified(extents.select(extent < 0, rest, extent)) for extent in wanted]


def _with_zeros_copied(x: Tensor, given: Sequence[Extent]) -> list[Extent]:
    """A size of 0 stands for that of the same axis of `x`, also where it is 0 only in some calls."""
    wanted, only_if_empty = list(given), []
    for axis, (extent, own) in enumerate(zip(given, x.shape, strict=False)):
        if extents.is_known(extent) or not extents.implies_zero(extent, [own]):
            wanted[axis] = extents.select(extents.equal(extent, 0), own, extent)
            only_if_empty += [axis] * (not extents.is_known(extent) and extents.implies_zero(extent, x.shape))
    # A fixed size that became dynamic would slow all later kernels, for the sake of empty tensors alone.
    plain = [given[axis] if axis in only_if_empty else extent for axis, extent in enumerate(wanted)]
    if not only_if_empty or not any(
        extents.is_known(a) and not extents.is_known(b)
        for a, b in zip(_with_rest(x, plain), _with_rest(x, wanted), strict=True)
    ):
        return wanted
    for axis in only_if_empty:
        text = "with -1 in the shape, a size of 0 cannot stand for {} here: set allowzero"
        require(extents.equal(wanted[axis], given[axis]), text, x.shape[axis])
    return plain


@operator("Reshape")
def reshape(x: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    given = values.sizes(shape)
    final = _with_rest(x, given if allowzero else _with_zeros_copied(x, given))
    own, other = (", ".join(["{}"] * len(sizes)) for sizes in (x.shape, given))
    text = f"a tensor of shape [{own}] cannot take the shape [{other}]"
    require(sum(extents.least(extent, 0) for extent in given) >= -1, text, *x.shape, *given)
    require(extents.equal(extents.count(final), extents.count(x.shape)), text, *x.shape, *given)
    return reshaped(x, final)


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return reshaped(x, (extents.count(x.shape[:axis]), extents.count(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    if axes is None or values.known(axes) == []:
        axes = [axis for axis, extent in enumerate(x.shape) if extent == 1]
        for extent in (extent for extent in x.shape if not extents.is_known(extent)):
            require(
                tirx.NE(extent, extents.expression(1)),
                "with no axes given, a size of 1 here would change the rank",
            )
    axes = values.axes_of(axes, x.rank)
    for axis in axes:
        require(extents.equal(x.shape[axis], 1), "an axis of size {} cannot be dropped", x.shape[axis])
    kept = [axis for axis in range(x.rank) if axis not in axes]
    return compute(
        [x.shape[a] for a in kept],
        lambda *i: x[[i[kept.index(a)] if a in kept else 0 for a in range(x.rank)]],
        inline=True,
    )


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    rank, rest = x.rank + len(values.sizes(axes)), iter(x.shape)
    axes = values.axes_of(axes, rank)
    return reshaped(x, [1 if axis in axes else next(rest) for axis in range(rank)])


@operator("Transpose")
def transpose(x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    order = values.axes_of(list(range(x.rank))[::-1] if perm is None else perm, x.rank)
    if order == list(range(x.rank)):
        return x
    result = compute(
        [x.shape[axis] for axis in order],
        lambda *i: x[[i[order.index(axis)] for axis in range(x.rank)]],
        inline=True,
    )
    result.quantized = x.quantized and x.quantized.changed(lambda part: transpose(part, order))
    return result


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return transpose(x, order)


def expanded(x: Tensor, shape: Shape) -> Tensor:
    place = broadcast_index(x.shape, shape)
    return compute(shape, lambda *i: x[place(i)])


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = tuple(map(extents.simplified, _shape_in(shape)))
    broadcast_index(wanted, final := broadcast_shape(x.shape, wanted))
    return expanded(x, final)


@operator("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = _shape_in(repeats)
    require(len(counts) == x.rank, "{} axes cannot take {} repeats", x.rank, len(counts))
    return compute(
        [n * count for n, count in zip(x.shape, counts, strict=True)],
        lambda *index: x[
            [
                i if count == 1 else i % extents.most(n, 1)
                for i, n, count in zip(index, x.shape, counts, strict=True)
            ]
        ],
    )


@operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    # PyTorch lets an empty vector stand among tensors of any rank.
    parts = tuple(part for part in parts if part.shape != (0,)) or parts[:1]
    if len(parts) > _MOST_JOINED:
        groups = (parts[at : at + _MOST_JOINED] for at in range(0, len(parts), _MOST_JOINED))
        return concat(*(concat(*group, axis=axis) for group in groups), axis=axis)
    axis = values.axis_of(axis, parts[0].rank)
    require(len({part.rank for part in parts}) == 1, "its inputs must have the same rank")
    columns = list(zip(*(part.shape for part in parts), strict=True))
    shape = [sum(column) if at == axis else agreed(*column) for at, column in enumerate(columns)]
    parts = tuple(part for part in parts if part.shape[axis] != 0) or parts[:1]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))

    def element(*i: Any) -> Any:
        *others, value = (
            part[replaced(i, axis, i[axis] - start)] for part, start in zip(parts, starts, strict=False)
        )
        for other, end in zip(reversed(others), reversed(starts[:-1]), strict=False):
            value = tirx.if_then_else(i[axis] < end, other, value)
        return value

    return compute(shape, element)


def part_of(x: Tensor, axis: int, start: Extent, length: Extent, step: Extent = 1) -> Tensor:
    start = shortened(start)
    return compute(
        replaced(x.shape, axis, length), lambda *i: x[replaced(i, axis, start + i[axis] * step)], inline=True
    )


def row_of(x: Tensor, axis: int, at: Extent) -> Tensor:
    return compute(replaced(x.shape, axis), lambda *i: x[(*i[:axis], at, *i[axis:])], inline=True)


def flipped(x: Tensor, axis: int) -> Tensor:
    return part_of(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@operator("Split")
def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    total = x.shape[axis := values.axis_of(axis, x.rank)]
    if split is None or values.known(split) == []:
        each = extents.ceil_divide(total, outputs)
        lengths = [extents.clamp(total - each * at, 0, each) for at in range(outputs)]
        starts: Iterable[Extent] = (
            each * at for at in range(outputs)
        )  # a part that is past the end is empty
    else:
        lengths = _shape_in(split)
        require(outputs in (0, len(lengths)), "it has {} outputs, and {} parts", outputs, len(lengths))
        require(extents.equal(sum(lengths), total), "the parts add up to {}, not {}", sum(lengths), total)
        starts = itertools.accumulate(lengths, lambda a, b: shortened(a + b), initial=0)
    return tuple(part_of(x, axis, start, length) for start, length in zip(starts, lengths, strict=False))


def _bound(given: Extent, length: Extent, low: int, high: Extent) -> Extent:
    """Clamp an end of a slice, which may count from the axis's end. On an empty axis `high` may be lower."""
    if extents.is_known(given) and abs(given) >= _FAR and not extents.is_known(length):
        return high if given > 0 else extents.simplified(extents.least(low, high))
    return extents.simplified(extents.clamp(extents.select(given < 0, given + length, given), low, high))


def _forward_bound(given: Extent, length: Extent, is_start: bool) -> Extent:
    """A start past the axis, or an end before it, takes nothing even if it is not clamped."""
    if extents.is_known(given) and abs(given) < _FAR and (given >= 0) == is_start:
        return given if is_start else length + given
    return _bound(given, length, 0, length)


@operator("Slice")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts, ends = values.sizes(starts), values.sizes(ends)
    axes = values.axes_of(list(range(len(starts))) if axes is None else axes, x.rank)
    steps = values.sizes(steps or [1] * len(axes))
    require(
        len(axes) == len(starts) == len(ends) == len(steps),
        "it needs a start, an end and a step for each axis",
    )
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        require(extents.any_of([step > 0, step < 0]), "its step must not be 0")
        n, is_forward, stride = x.shape[axis], step > 0, extents.clamp(step, -(2**48), 2**48)
        first = extents.select(
            is_forward, _forward_bound(start, n, is_start=True), _bound(start, n, 0, n - 1)
        )
        last = extents.select(is_forward, _forward_bound(end, n, is_start=False), _bound(end, n, -1, n - 1))
        length = -((first - last) // stride) if stride != 1 else last - first
        x = part_of(x, axis, first, extents.most(length, 0), stride)
    return x


def padded(
    x: Tensor, before: Sequence[Extent], shape: Sequence[Extent], value: Any, stays_with_reader: bool = False
) -> Tensor:
    """Put `x` at those offsets in a tensor that is filled with an expression."""
    edges = [
        (start > 0, extents.simplified(start + n < whole))
        for start, n, whole in zip(before, x.shape, shape, strict=True)
    ]

    def element(*index: Any) -> Any:
        inner = [i - start for i, start in zip(index, before, strict=True)]
        is_inside = extents.all_of(
            condition
            for i, n, (has_start, has_end) in zip(inner, x.shape, edges, strict=True)
            for condition in (has_start is False or i >= 0, has_end is False or i < n)
        )
        return x[inner] if is_inside is True else tirx.if_then_else(is_inside, x[inner], value)

    return compute(shape, element, stays_with_reader=stays_with_reader)


def _reflected(i: Any, n: Extent) -> Any:
    within = i % (period := extents.most(2 * n - 2, 1))
    return extents.least(within, period - within)


@operator("Pad")
def pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Tensor:
    axes, amounts = values.axes_of(list(range(x.rank)) if axes is None else axes, x.rank), values.sizes(pads)
    require(len(amounts) == 2 * len(axes), "{} axes need twice as many pads, not {}", len(axes), len(amounts))
    given = dict(zip(axes, zip(amounts[: len(axes)], amounts[len(axes) :], strict=True), strict=True))
    before = [given.get(axis, (0, 0))[0] for axis in range(x.rank)]
    shape = [n + sum(given.get(axis, ())) for axis, n in enumerate(x.shape)]
    if mode == "constant":
        filler = values.single(value)[()] if isinstance(value, Tensor) else literal(value or 0, x.dtype)
        return padded(x, before, shape, filler)
    modes = {
        "edge": lambda i, n: extents.clamp(i, 0, n - 1),
        "reflect": _reflected,
        "wrap": lambda i, n: i % extents.most(n, 1),
    }
    source = choice("mode", mode, modes)

    def extended(x: Tensor, axis: int, start: Extent) -> Tensor:
        return compute(
            replaced(x.shape, axis, shape[axis]),
            lambda *i: x[replaced(i, axis, source(i[axis] - start, x.shape[axis]))],
        )

    for axis, (start, end) in given.items():
        if start == 0 and end == 0:
            continue
        cut = extents.most(-start, 0)
        x = part_of(x, axis, cut, x.shape[axis] - cut - extents.most(-end, 0))
        require(
            extents.any_of([x.shape[axis] > 0, extents.equal(shape[axis], 0)]),
            "an empty axis has nothing to repeat",
        )
        x = extended(x, axis, extents.most(start, 0))
    return x


@operator("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    limit = values.single(k)[()] if k else 0

    def element(*i: Any) -> Any:
        diagonal = i[-1] - i[-2]
        return tirx.Select(diagonal >= limit if upper else diagonal <= limit, x[i], tirx.const(0, x.dtype))

    return compute(x.shape, element)


def _block_order(mode: str, channel: Any, y: Any, x: Any) -> Any:
    return choice("mode", mode, {"DCR": (y, x, channel), "CRD": (channel, y, x)})


@operator("DepthToSpace")
def depth_to_space(data: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), b = data.shape, blocksize
    require(extents.equal(depth % (b * b), 0), "{} channels do not make whole blocks", depth)
    parts = _block_order(mode, depth // (b * b), b, b)
    return compute(
        (batch, depth // (b * b), height * b, width * b),
        lambda n, c, y, x: data[n, extents.ravel(_block_order(mode, c, y % b, x % b), parts), y // b, x // b],
    )


@operator("SpaceToDepth")
def space_to_depth(data: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    (batch, depth, height, width), b = data.shape, blocksize
    if b < 1:
        raise BuildError(f"{b} is not the size of a block")
    require(
        extents.equal(height % b + width % b, 0),
        "an image of {} by {} does not make whole blocks",
        height,
        width,
    )

    def element(n: Any, c: Any, y: Any, x: Any) -> Any:
        found = dict(
            zip(_block_order(mode, *"cyx"), extents.unravel(c, _block_order(mode, depth, b, b)), strict=True)
        )
        return data[n, found["c"], y * b + found["y"], x * b + found["x"]]

    return compute((batch, depth * b * b, height // b, width // b), element)
