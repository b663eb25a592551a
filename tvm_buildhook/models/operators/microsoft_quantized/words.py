"""Stores a matrix of a few bits as a CPU reads it best: in 32-bit words, with many rows side by side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from tvm import tirx

from ....tir.data import convert
from ....tir.ir import Expr
from ... import extents
from ...tensors import Array, Tensor, Weight

_PANEL = 64  # rows, which is as many sums as a CPU's registers hold
Reader = Callable[[Any, Any], Expr]  # takes a row and a column


def in_panels(matrix: Tensor) -> Reader:
    """A product with one vector then reads memory straight through, as the processor's prefetching needs."""
    rows, columns = matrix.shape
    if not isinstance(matrix, Weight) or not rows or rows % _PANEL:
        return lambda row, column: matrix[row, column]

    def load() -> Array:
        return matrix.load().reshape(rows // _PANEL, _PANEL, columns).transpose(0, 2, 1)

    panels = Weight((rows // _PANEL, columns, _PANEL), matrix.dtype, matrix.name, load)
    return lambda row, column: panels[row // _PANEL, column, row % _PANEL]


def in_words(packed: Tensor) -> Reader | None:
    """Read a matrix of bytes four at a time, if it is a weight and its rows are whole words."""
    stored = packed.root
    if not isinstance(stored, Weight) or stored.dtype != "uint8" or packed.rank != 2:
        return None
    if not extents.is_known(*packed.shape) or packed.shape[1] % 4:
        return None

    def load() -> Array:
        return np.ascontiguousarray(stored.load()).reshape(packed.shape).view("<i4")

    return in_panels(
        Weight((packed.shape[0], packed.shape[1] // 4), "int32", stored.name, load, stored.place)
    )


def centred_field(word: Expr, at: Expr, bits: int, zero: Expr) -> Expr:
    """Give one of the numbers in a word, less `zero`, as an exact float32.

    The number stays where it is in its half of the word, under an exponent that makes its lowest bit worth 1.
    That takes two instructions, where a shift, a mask, a subtraction and a conversion take four.
    """
    place = convert(at * bits % 16, "int32")
    half = word >> convert(at * bits // 16 * 16, "int32")
    exponent = (127 + 23 - place) << 23
    number = tirx.reinterpret("float32", half & (tirx.const(2**bits - 1, "int32") << place) | exponent)
    return number - (tirx.reinterpret("float32", exponent) + zero)
