"""Multiplies 8-bit activations by 8-bit weights as integers, whichever way a file spells that.

Both lie four to a 32-bit word along the summed axis, as dot product instructions take them, the activations
unsigned and the weights signed. Their zero points, p and q, come out of the sum exactly:

    sum((a - p) * (w - q)) = sum(a * w) - p * sum(w) - q * sum(a - p)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import ir, tirx

from ...schedule.contractions import PANEL, byte_of
from ...tir.data import convert
from ...tir.ir import Expr, same
from .. import extents
from ..extents import Extent
from ..tensors import (
    Array,
    Computed,
    Formula,
    Quantized,
    Tensor,
    View,
    Weight,
    apply,
    reduce,
    scalar,
)
from .layout import along, padded, replaced, reshaped

_MOST_TERMS = 2**31 // 255**2  # whose sum cannot overflow, as the real numbers' would not
Arrange = Callable[[Tensor, Expr], Tensor]
"""Takes the activations, and the number with which to pad them."""
Place = Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]]
"""Takes the result's index and an offset in the window, and gives the activations' index but for its last."""


def _in_memory(x: Tensor) -> tuple[Tensor, list[int]]:
    """If `x` only reorders a tensor's axes, give that one, and which of its axes each of `x`'s is."""
    if isinstance(x, Formula) and x.is_inlined and isinstance(x.body, ir.TensorLoad):
        source, indices = x.sources[0], list(x.body.indices)
        order = [at for axis in x.axes for at, index in enumerate(indices) if same(index, axis)]
        if len(order) == source.rank == x.rank and all(
            extents.is_same(n, source.shape[at]) for n, at in zip(x.shape, order, strict=False)
        ):
            return source, order
    return x, list(range(x.rank))


def _varies_only_along(x: Quantized, axis: int | None) -> bool:
    parameters = filter(None, (x.zero, x.scale))
    return all(n == 1 or at == axis for parameter in parameters for at, n in enumerate(parameter.shape))


def _is_all(x: Tensor, value: int) -> bool:
    is_move = isinstance(x, Formula) and not x.reduced and isinstance(x.body, ir.TensorLoad)
    stored = (x.sources[0] if isinstance(x, Formula) and is_move else x).root
    found = stored.load() if isinstance(stored, Weight) else x.known_values()
    return found is not None and bool(np.all(np.equal(found, value)))


def centred(x: Tensor, zero: Tensor | None) -> Tensor:
    x = x.astype(kind := "float32" if x.is_float else "int32", inline=True)
    if zero is None or (_is_all(zero, 0) and zero.rank <= x.rank):
        return x
    return apply(tirx.Sub, x, zero.astype(kind, inline=True), inline=True)


def _unsigned(x: Tensor) -> Tensor:
    return x if x.dtype == "uint8" else apply(lambda x: convert(convert(x, "int32") + 128, "uint8"), x)


def _as_words(x: Tensor, zero: Expr, count: int) -> Tensor:
    x = padded(x, [0] * x.rank, (*x.shape[:-1], 4 * count), zero)
    stored, order = _in_memory(x)
    is_ours = isinstance(stored.root, Computed)  # an argument need not be aligned as words are
    return View((*x.shape[:-1], count), "int32", stored if is_ours and order == sorted(order) else x)


@dataclass(frozen=True)
class IntegerProduct:
    x: Quantized
    w: Quantized
    weight: Weight
    order: list[int]  # of the weight's axes: the result's columns, those of a window, and the depth

    @staticmethod
    def of(x: Tensor, w: Tensor, order: Sequence[int]) -> IntegerProduct | None:
        """`order` is of `w`'s axes."""
        if not x.quantized or not w.quantized or x.dtype != w.dtype or len(order) != w.rank:
            return None
        weight, axes = _in_memory(w.quantized.integers)
        if not isinstance(weight, Weight) or w.shape[order[0]] < PANEL // 2:
            return None
        terms = math.prod(w.shape[axis] for axis in order[1:])
        is_plain = _varies_only_along(x.quantized, None) and _varies_only_along(w.quantized, order[0])
        if not is_plain or not 0 < terms <= _MOST_TERMS:
            return None
        return IntegerProduct(x.quantized, w.quantized, weight, [axes[axis] for axis in order])

    def _activations(self, arrange: Arrange) -> tuple[Tensor, Tensor]:
        """Give them unsigned, and likewise their zero point."""
        zero = _unsigned(reshaped(self.x.zero, ()) if self.x.zero else scalar(0, self.x.integers.dtype))
        return arrange(_unsigned(self.x.integers), zero[()]), zero

    def factors(self, arrange: Arrange) -> tuple[Tensor, Tensor]:
        """Give both as int32, for a sum whose terms share no words, as a depthwise convolution's."""
        return centred(*self._activations(arrange)), centred(self.w.integers, self.w.zero)

    def scaled(self, total: Tensor, column: int) -> Tensor:
        if not self.x.scale or not self.w.scale:
            return total
        return total.astype("float32") * (
            reshaped(self.x.scale, ()) * along(self.w.scale, column, total.rank)
        )

    def _signed_weights(self) -> Array:
        array = self.weight.load().transpose(self.order)
        signed = array if array.dtype == "int8" else (array ^ 128).view("int8")
        return np.ascontiguousarray(np.pad(signed, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % 4)]))

    def in_words(self, shape: Sequence[Extent], column: int, arrange: Arrange, place: Place) -> Tensor:
        """Give the sums. `arrange` must put the activations' depth last."""
        weight, rank = self.weight, len(shape)
        columns, *window, depth = (weight.shape[axis] for axis in self.order)
        lengths = (*window, -(-depth // 4), 4)
        activations, p = self._activations(arrange)
        rows = _as_words(activations, p[()], lengths[-2])
        words = Weight(
            (columns, *lengths[:-1]), "int32", weight.name, lambda: self._signed_weights().view("<i4")
        )
        sums = Weight(
            (columns,),
            "int32",
            f"{weight.name}.sums",
            lambda: self._signed_weights().reshape(columns, -1).sum(1, "int32"),
        )

        def activation(i: Sequence[Any], k: Sequence[Any]) -> Expr:
            return byte_of(rows[(*place(i, k[:-2]), k[-2])], k[-1], "uint8")

        def term(i: Sequence[Any], k: Sequence[Any]) -> Expr:
            return tirx.Mul(activation(i, k), byte_of(words[(i[column], *k[:-1])], k[-1], "int8"))

        p = p.astype("int32", inline=True)
        total = reduce("sum", shape, lengths, term, is_contraction=True, channels_last=column < rank - 1)
        total -= p * along(sums, column, rank)
        middle, q = 128 * (weight.dtype == "uint8"), self.w.zero or scalar(0, weight.dtype)
        if _is_all(q, middle):
            return total
        of_rows = reduce("sum", replaced(shape, column, 1), lengths, lambda i, k: activation(i, k) - p[()])
        return total - (along(q, column, rank).astype("int32") - middle) * of_rows
