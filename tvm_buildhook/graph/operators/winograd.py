"""Winograd's 3 by 3 convolution, which makes 4 by 4 results with 36 multiplications in place of 144.

Along each axis, six inputs and three weights are taken as polynomials, evaluated at five points and at
infinity, multiplied there, and interpolated. It rounds otherwise than the plain sum: see docs/schedules.md.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from tvm import tirx

from .. import extents
from ..extents import Extent
from ..record import current
from ..tensors import Array, Tensor, Weight, reduce, with_channels_last
from .layout import padded, transpose

_RESULTS, _INPUTS = 4, 6
# Points near 1 in size keep the matrices' elements alike, and so the error small.
_POINTS = tuple(map(Fraction, ("0", "3/4", "-3/4", "3/2", "-3/2")))
_FEWEST_CHANNELS = 32  # with fewer, the transforms cost more than they save
_FEWEST_TILES = 9  # with fewer, so does loading weights that are four times as large


def _powers(count: int) -> list[list[Fraction]]:
    """Give the matrix that evaluates a polynomial of `count` coefficients at each point."""
    return [
        *([point**k for k in range(count)] for point in _POINTS),
        [Fraction(k == count - 1) for k in range(count)],
    ]


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """Give the coefficients of the monic polynomial, lowest first."""
    found = [Fraction(1), *[Fraction(0)] * (_INPUTS - 1)]
    for root in roots:
        found = [lower - root * own for lower, own in zip([Fraction(0), *found], found, strict=False)]
    return found


def _matrices() -> tuple[Array, Array, Array]:
    """Give the transforms of inputs, weights and products. The first and last are exact in float32."""
    others = [[other for other in _POINTS if other != point] for point in _POINTS]
    scales = [
        math.prod([point - other for other in rest]) for point, rest in zip(_POINTS, others, strict=True)
    ]
    weights = [[power / scale for power in row] for row, scale in zip(_powers(3), [*scales, 1], strict=True)]
    inputs = [_with_roots(roots) for roots in (*others, _POINTS)]
    return np.array(inputs, "float32"), np.array(weights, "float64"), np.array(_powers(_RESULTS), "float32").T


def suits(x: Tensor, w: Tensor, counts: Sequence[Extent]) -> bool:
    """Say whether it is allowed and quicker, for a convolution of one group with no stride or dilation."""
    if not current().may_round_differently or not isinstance(w, Weight) or w.shape[2:] != (3, 3):
        return False
    tiles = extents.count(extents.ceil_divide(count, _RESULTS) for count in counts)
    is_large = not extents.is_known(tiles) or tiles >= _FEWEST_TILES
    return x.dtype == "float32" and min(w.shape[:2]) >= _FEWEST_CHANNELS and is_large


def _transformed(matrix: Array, weights: Array) -> Array:
    """Give [point, point, filter, channel]. The sums have a fixed order, for reproducible bytes."""
    result = weights.transpose(2, 3, 0, 1).astype("float64")
    for _ in range(2):
        result = np.stack([row[0] * result[0] + row[1] * result[1] + row[2] * result[2] for row in matrix], 1)
    return result.astype("float32")


def convolve(x: Tensor, w: Any, before: Sequence[Extent], counts: Sequence[Extent]) -> Tensor:
    """`before` is the padding above and to the left, and `counts` are the result's height and width."""
    of_inputs, of_weights, of_products = _matrices()
    batch, (filters, channels), (height, width) = x.shape[0], w.shape[:2], counts
    down, across = (extents.simplified(extents.ceil_divide(count, _RESULTS)) for count in counts)
    extended = (batch, channels, *(tiles * _RESULTS + 2 for tiles in (down, across)))
    image = padded(
        with_channels_last(x), [0, 0, *before], extended, tirx.const(0, x.dtype), stays_with_reader=True
    )
    forth = Weight(of_inputs.shape, x.dtype, "winograd/inputs", lambda: of_inputs)
    back = Weight(of_products.shape, x.dtype, "winograd/products", lambda: of_products)
    weights = Weight(
        (_INPUTS, _INPUTS, filters, channels), x.dtype, w.name, lambda: _transformed(of_weights, w.load())
    )

    def summed(
        shape: Sequence[Extent], length: int, factors: Callable[..., Any], is_contraction: bool = False
    ) -> Tensor:
        return reduce(
            "sum",
            shape,
            [length],
            lambda i, k: tirx.Mul(*factors(*i, *k)),
            is_contraction,
            channels_last=False,
        )

    # A tile is at (y, x), a point at (a, b), and a pixel at (i, j).
    columns = summed(
        (batch, down, _INPUTS, extended[-1], channels),
        _INPUTS,
        lambda n, y, a, j, c, k: (forth[a, k], image[n, c, y * _RESULTS + k, j]),
    )
    tiles = summed(
        (batch, down, _INPUTS, across, _INPUTS, channels),
        _INPUTS,
        lambda n, y, a, x, b, c, k: (forth[b, k], columns[n, y, a, x * _RESULTS + k, c]),
    )
    products = summed(
        (*tiles.shape[:-1], filters),
        channels,
        lambda n, y, a, x, b, f, c: (tiles[n, y, a, x, b, c], weights[a, b, f, c]),
        is_contraction=True,
    )
    rows = summed(
        (batch, height, across, _INPUTS, filters),
        _INPUTS,
        lambda n, i, x, b, f, k: (back[i % _RESULTS, k], products[n, i // _RESULTS, k, x, b, f]),
    )
    result = summed(
        (batch, height, width, filters),
        _INPUTS,
        lambda n, i, j, f, k: (back[j % _RESULTS, k], rows[n, i, j // _RESULTS, k, f]),
    )
    return transpose(result, [0, 3, 1, 2])
