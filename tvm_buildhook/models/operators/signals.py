"""Fourier transforms, in n log n steps. A last axis has the real part, and perhaps the imaginary one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...tir.data import convert
from ...tir.ir import Expr
from .. import extents, flow, values
from ..extents import Extent
from ..record import agreed, require, shortened
from ..tensors import Tensor, compute, reduce, scalar
from .elementwise import equal, exp, floor, log, maximum, where, widened
from .layout import along, moved, padded, part_of, positions, reshaped, transpose, unsqueeze
from .table import operator

_LONGEST_DIRECT = (
    64  # beyond that, a product with a matrix of sines costs more than the passes that replace it
)
_LARGEST_RADIX = 256
_MOST_BITS = 30  # of a length


def _root(power: Any, order: Extent, part: Any, kind: str) -> Expr:
    """Give a part of exp(-2πi · power / order)."""
    turn = convert(power % order, kind) / convert(extents.expression(order), kind)
    angle = turn * tirx.const(-2 * math.pi, kind)
    sine = tirx.Select(extents.equal(2 * power % order, 0), tirx.const(0, kind), tirx.sin(angle))
    return extents.select(extents.equal(part, 0), tirx.cos(angle), sine)


def _times(a: Callable[[Any], Expr], b: Callable[[Any], Expr], part: Any) -> Expr:
    """Give a part of the product of two complex numbers, each a function from a part to its value."""
    crossed = a(1) * b(1 - part)
    return a(0) * b(part) + extents.select(extents.equal(part, 0), -crossed, crossed)


def _multiplied(x: Tensor, factors: Tensor) -> Tensor:
    """The factors are the same for each place on the first axis."""
    return compute(
        x.shape, lambda *i: _times(lambda p: x[(*i[:-1], p)], lambda p: factors[(*i[1:-1], p)], i[-1])
    )


def _conjugate(x: Tensor) -> Tensor:
    return compute(x.shape, lambda *i: tirx.Select(extents.equal(i[-1], 0), x[i], -x[i]))


def _filled(x: Tensor, length: Extent, parts: Extent) -> Tensor:
    return padded(x, [0, 0, 0], (x.shape[0], length, parts), tirx.const(0, x.dtype))


def _directly(x: Tensor, length: Extent, count: Extent) -> Tensor:
    def factor(t: Any, part: Any, f: Any, wanted: Any) -> Any:
        root = _root(t * f, length, (part + wanted) % 2, x.dtype)
        return tirx.Select(part > wanted, -root, root)

    factors = compute((*x.shape[-2:], count, 2), factor)
    return reduce(
        "sum",
        (*x.shape[:-2], count, 2),
        factors.shape[:2],
        lambda i, k: tirx.Mul(x[(*i[:-2], *k)], factors[(*k, *i[-2:])]),
        True,
    )


def _radix(length: int) -> int | None:
    """Give a factor that makes the passes few and about equal."""
    ideal = length ** (1 / math.ceil(math.log(length, _LONGEST_DIRECT // 2)))
    factors = [n for n in range(2, min(length, _LARGEST_RADIX) + 1) if length % n == 0]
    return min(factors, key=lambda n: abs(math.log(n / ideal)), default=None)


def _by_factors(x: Tensor, length: int, radix: int, count: int) -> Tensor:
    """Cooley and Tukey's way: make each signal a matrix, and transform its columns and then its rows."""
    batch, rest = x.shape[0], length // radix
    whole = _filled(x, length, x.shape[2])
    columns = compute((batch, rest, radix, x.shape[2]), lambda n, t, s, p: whole[n, s * rest + t, p])
    twiddles = compute((radix, rest, 2), lambda f, t, p: _root(f * t, length, p, x.dtype))
    rows = _multiplied(transpose(_directly(columns, radix, radix), [0, 2, 1, 3]), twiddles)
    found = _forward(reshaped(rows, (batch * radix, rest, 2)), rest, extents.ceil_divide(count, radix))
    return compute((batch, count, 2), lambda n, f, p: found[n * radix + f % radix, f // radix, p])


def _butterflies(x: Tensor, half: Extent, passes: Extent, is_inverse: bool) -> Tensor:
    """Transform a length of 2^passes. Each pass reads the same places, so a loop can run them.

    That leaves the frequencies in bit-reversed order, in which the inverse takes them. It does not divide.
    """

    def one_pass(
        iteration: Extent, carried: list[Tensor]
    ) -> tuple[Extent, Sequence[Tensor], Sequence[Tensor]]:
        (old,), bits = carried, passes - 1 - iteration if is_inverse else iteration
        sign = -1 if is_inverse else 1
        roots = compute((half, 2), lambda i, p: _root(sign * ((i >> bits) << bits), 2 * half, p, x.dtype))

        def forward(n: Any, i: Any, side: Any, p: Any) -> Expr:
            difference = _times(lambda q: old[n, i, q] - old[n, i + half, q], lambda q: roots[i, q], p)
            return tirx.Select(extents.equal(side, 0), old[n, i, p] + old[n, i + half, p], difference)

        def backward(n: Any, side: Any, i: Any, p: Any) -> Expr:
            turned = _times(lambda q: old[n, 2 * i + 1, q], lambda q: roots[i, q], p)
            return old[n, 2 * i, p] + tirx.Select(extents.equal(side, 0), turned, -turned)

        pairs = (2, half) if is_inverse else (half, 2)
        new = compute((x.shape[0], *pairs, 2), backward if is_inverse else forward)
        return True, [reshaped(new, x.shape)], []

    return flow.loop(passes, True, [x], one_pass, stacks_rows=False)[0]


def _by_convolution(x: Tensor, length: Extent, count: Extent) -> Tensor:
    """Bluestein's way, for any length: convolve with a chirp, through transforms of a power of two."""
    require(length <= 2**_MOST_BITS, "a transform of length {} is too long", length)
    doublings = [extents.select(length > 2**bit, 1, 0) for bit in range(_MOST_BITS)]
    half = shortened(1 + sum(doubles * 2**bit for bit, doubles in enumerate(doublings)))
    passes, kind = shortened(1 + sum(doublings)), x.dtype

    def chirp(t: Any, part: Any) -> Expr:
        return _root(t * t, 2 * length, part, kind)

    chirps = compute((2 * half, 2), lambda t, p: chirp(extents.least(t, 2 * half - t), p))
    signal = _butterflies(_multiplied(_filled(x, 2 * half, 2), chirps), half, passes, False)
    response = _butterflies(unsqueeze(_conjugate(chirps), [0]), half, passes, False)
    convolved = _butterflies(_multiplied(signal, reshaped(response, chirps.shape)), half, passes, True)
    size = scalar(2 * half, kind)
    return _multiplied(part_of(convolved, 1, 0, count), compute((count, 2), chirp)) / size


def _forward(x: Tensor, length: Extent, count: Extent) -> Tensor:
    """Give the first frequencies of [signal, time, part], where time may end early."""
    if not extents.is_known(length):
        return flow.branch(
            length <= _LARGEST_RADIX,
            lambda: [_directly(x, length, count)],
            lambda: [_by_convolution(x, length, count)],
        )[0]
    if length <= _LONGEST_DIRECT or (radix := _radix(length)) == length:
        return _directly(x, length, count)
    return _by_factors(x, length, radix, count) if radix else _by_convolution(x, length, count)


def _transform(x: Tensor, length: Extent, count: Extent, is_inverse: bool) -> Tensor:
    """Transform the last axis but one."""
    require(
        extents.all_of([x.shape[-1] > 0, x.shape[-1] < 3, length > 0]),
        "it needs a signal of real or complex numbers",
    )
    x, batch = part_of(x, x.rank - 2, 0, extents.least(x.shape[-2], length)), x.shape[:-2]
    x = _conjugate(x) if is_inverse else x
    if extents.is_known(length) and length <= _LONGEST_DIRECT:
        total = _directly(x, length, count)
    else:
        found = _forward(reshaped(x, (extents.count(batch), *x.shape[-2:])), length, count)

        def element(n: Any, f: Any, part: Any) -> Expr:
            """Rounding must not give a real frequency a phase."""
            is_zero = extents.all_of([x.shape[-1] < 2, part > 0, extents.equal(2 * f % length, 0)])
            return extents.select(is_zero, tirx.const(0, x.dtype), found[n, f, part])

        total = reshaped(compute((found.shape[0], count, 2), element), (*batch, count, 2))
    return _conjugate(total) / length if is_inverse else total


def _real_signal(x: Tensor, length: Extent) -> Tensor:
    """Invert a one-sided transform. Each frequency that has a mirror image stands for that too."""
    x = part_of(x, x.rank - 2, 0, extents.least(x.shape[-2], length // 2 + 1))
    shares = compute((x.shape[-2], 1), lambda f, _: extents.select(extents.equal(2 * f % length, 0), 1, 2))
    return part_of(_transform(x * shares.astype(x.dtype), length, length, True), x.rank - 1, 0, 1)


@operator("DFT")
def fourier_transform(
    x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Tensor:
    axis = values.axis_of((-2 if opset >= 20 else 1) if axis is None else axis, x.rank)
    require(axis < x.rank - 1, "its last axis has the parts of a number, and cannot be transformed")
    signal, is_to_real = moved(widened(x), axis, x.rank - 2), inverse and onesided
    length = values.size(length) if length else 2 * (x.shape[axis] - 1) if is_to_real else x.shape[axis]
    if is_to_real:
        require(length > 0, "a signal cannot have the length {}", length)
        result = _real_signal(signal, length)
    else:
        result = _transform(signal, length, length // 2 + 1 if onesided else length, bool(inverse))
    return moved(result, x.rank - 2, axis).astype(x.dtype)


@operator("MelWeightMatrix")
def mel_weights(
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    output_datatype: str = "float32",
) -> Tensor:
    """Each band is a triangle over three of the edges, which are whole frequencies of the transform."""
    count, size = values.size(bands), values.size(length)
    low, high, rate = (values.single(x).astype("float64") for x in (low, high, rate))
    steps = positions(count + 2, "float64") / (count + 2)
    hertz = (700 + low) * exp(log((700 + high) / (700 + low)) * steps) - 700
    edges = floor(hertz * (size + 1) / rate).astype("float32")
    start, top, end = (part_of(edges, 0, at, count) for at in range(3))
    at = along(positions(size // 2 + 1, "float32"), 0, 2)
    sides = where(at < top, (at - start) / maximum(top - start, 1), (end - at) / maximum(end - top, 1))
    return where(equal(at, top), 1, maximum(sides, 0)).astype(output_datatype)


def _above_the_cut(x: Tensor, length: Extent) -> Tensor:
    """Give a real frequency that is negative an imaginary part above 0, which is far below a rounding.

    PyTorch exports a phase as π if that part is above 0, and else as -π. Its own phase there is π, and
    vocoders are trained on that.
    """

    def element(n: Any, frame: Any, f: Any, part: Any) -> Expr:
        real = x[n, frame, f, 0]
        is_on_cut = extents.all_of([part > 0, extents.equal(2 * f % length, 0), real < 0])
        return tirx.Select(is_on_cut, real * tirx.const(-(2.0**-40), x.dtype), x[n, frame, f, part])

    return compute(x.shape, element)


@operator("STFT")
def short_time_transform(
    x: Tensor, step: Tensor, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Tensor:
    signal, stride = widened(unsqueeze(x, [2] * (x.rank == 2))), values.size(step)
    length = agreed(*([values.size(length)] if length else []), *(window.shape if window else []))
    require(
        extents.all_of([stride > 0, length <= x.shape[1]]),
        "a signal of {} has no frames of {}",
        x.shape[1],
        length,
    )
    shape = x.shape[0], (x.shape[1] - length) // stride + 1, length, signal.shape[2]
    frames = compute(shape, lambda n, frame, t, part: signal[n, frame * stride + t, part], inline=True)
    frames = frames * along(widened(window), 2, 4) if window else frames
    found = _transform(frames, length, length // 2 + 1 if onesided else length, False)
    return (_above_the_cut(found, length) if signal.shape[2] == 1 else found).astype(x.dtype)
