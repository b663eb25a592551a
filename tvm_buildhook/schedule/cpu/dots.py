"""Puts the narrow numbers of a contraction into 32-bit words, for an instruction that multiplies several."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
from tvm import tirx

from ...tir.ir import Expr, constant, dtype, itemsize, substitute
from .. import INTRINSIC_PREFIX
from ..contractions import word_of
from ..stages import Axis
from . import vectors
from .contractions import Contraction
from .loops import parts
from .machine import Dot, Machine

Range = tuple[int, int]
_WHOLE_BFLOAT16 = -256, 256  # every whole number between these is one


def may_fit(factor: Expr, machine: Machine) -> bool:
    """Whether it could be what widens a narrow factor, or takes a zero point from one."""
    if dtype(factor) == "int32":
        return bool(machine.dots) and isinstance(factor, tirx.Cast | tirx.Add | tirx.Sub)
    return _is_bfloat16(factor) and any(dot.left == "bfloat16" for dot in machine.dots)


def in_words(contraction: Contraction, machine: Machine) -> Contraction:
    """Give the same sum with fewer terms, if the machine has an instruction that its factors fit."""
    left, right, stage = contraction.left, contraction.right, contraction.stage
    dot = next((dot for dot in machine.dots if _suits(dot, left, right)), None)
    if dot is None or contraction.others is not None:
        return contraction
    # A word holds terms that are far apart, and not neighbours, so that vectors of words read runs of memory.
    axes = stage.reduced[contraction.scale is not None :]
    axis = max(reversed(axes), key=lambda axis: constant(axis.extent) or 2**31)
    order = list(stage.reduced)
    if len(axes) > 1 and word_of(right, stage):  # but those that share a word already stay together
        order.insert(-1, axis := order.pop())
    count = 4 // itemsize(dot.left)
    words, bits = parts(axis.extent, count), 32 // count

    def word(factor: Expr, clears: bool) -> Expr:
        """A part that would pass the axis's end starts earlier, and `clears` the terms that it repeats."""
        fields = []
        if count == 4 and axis is stage.reduced[-1] and (stored := word_of(factor, stage)):
            return stored[0]
        if dot.left == "bfloat16":
            factor = tirx.reinterpret("int32", factor) >> 16
        for at in range(count):
            place, mask = axis.var + words * at, tirx.const(2**bits - 1, "int32")
            if at and constant(axis.extent % count) != 0:
                place = axis.var + tirx.min(words * at, axis.extent - words)
                mask = tirx.Select(place >= words * at, mask, tirx.const(0, "int32")) if clears else mask
            fields.append((substitute(factor, {axis.var: place}) & mask) << at * bits)
        return tirx.reinterpret(dtype(stage.total), functools.reduce(tirx.BitwiseOr, fields))

    # Zeros on one side are enough, unless the other may be infinite.
    of_left, of_right = word(left, True), word(right, _bound(right) is None)
    if vectors.is_contiguous(right, axis.var) and not vectors.is_contiguous(of_right, axis.var):
        return contraction  # its parts would start inside an element of packed weights
    reduced = tuple(Axis(axis.var, words) if each is axis else each for each in order)
    if len(axes) > 1 and constant(words) == 1:
        reduced = tuple(each for each in order if each is not axis)
        of_left, of_right = substitute([of_left, of_right], {axis.var: words - 1})
    return replace(contraction, stage=replace(stage, reduced=reduced), left=of_left, right=of_right, dot=dot)


def _suits(dot: Dot, left: Expr, right: Expr) -> bool:
    if dot.left == "bfloat16":
        return _is_bfloat16(left) and (_is_bfloat16(right) or _bound(right) is not None)
    pairs = (left, dot.left), (right, dot.right)
    return dtype(left) == "int32" and all(_is_within(_bound(factor), _limits(kind)) for factor, kind in pairs)


def _is_bfloat16(factor: Expr) -> bool:
    return isinstance(factor, tirx.Cast) and (dtype(factor.value), dtype(factor)) == ("bfloat16", "float32")


def _limits(kind: str) -> Range | None:
    """Give whole numbers between which a dtype has them all."""
    if "int" in kind:
        return int(np.iinfo(kind).min), int(np.iinfo(kind).max)
    return _WHOLE_BFLOAT16 if "float" in kind else None


def _is_within(inner: Range | None, outer: Range | None) -> bool:
    return inner is not None and outer is not None and outer[0] <= inner[0] and inner[1] <= outer[1]


def _bound(value: Expr) -> Range | None:
    """Give the range of a value that is known to be a whole number.

    TVM's analyzer would not do: it takes narrow arithmetic never to wrap around.
    """
    found = None
    if isinstance(value, tirx.IntImm | tirx.FloatImm) and float(value.value).is_integer():
        found = int(value.value), int(value.value)
    elif isinstance(value, tirx.Cast):
        found = _bound(value.value)
    elif isinstance(value, tirx.BitwiseAnd) and (mask := _bound(value.b)) and mask[0] >= 0:
        found = 0, mask[1]
    elif isinstance(value, tirx.RShift) and (a := _bound(value.a)) and (count := constant(value.b) or 0) > 0:
        found = a[0] >> count, a[1] >> count
    elif isinstance(value, tirx.Add | tirx.Sub) and (a := _bound(value.a)) and (b := _bound(value.b)):
        found = (a[0] + b[0], a[1] + b[1]) if isinstance(value, tirx.Add) else (a[0] - b[1], a[1] - b[0])
    elif isinstance(value, tirx.Select) and (a := _bound(value.true_value)):
        found = (b := _bound(value.false_value)) and (min(a[0], b[0]), max(a[1], b[1]))
    limits = _limits(dtype(value))
    return found if _is_within(found, limits) else limits if "int" in dtype(value) else None


def multiply_add(dot: Dot, sums: Expr, left: Expr, right: Expr) -> Expr:
    """All are vectors of words."""
    lanes = sums.ty.dtype.lanes
    if dot.left == "bfloat16":
        words = (tirx.reinterpret(f"int32x{lanes}", factor) for factor in (left, right))
        return tirx.call_pure_extern(dtype(sums), INTRINSIC_PREFIX + dot.intrinsic, sums, *words)
    factors = [
        tirx.reinterpret(f"{kind}x{4 * lanes // itemsize(kind)}", words)
        for kind, words in ((dot.left, left), (dot.right, right))
    ]
    products = tirx.call_llvm_pure_intrin(
        dtype(sums), f"llvm.{dot.intrinsic}", *[sums] * dot.takes_sums, *factors
    )
    return products if dot.takes_sums else sums + products
