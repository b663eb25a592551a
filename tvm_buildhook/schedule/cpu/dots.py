"""Puts the narrow numbers of a contraction into 32-bit words, for an instruction that multiplies several."""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np
from tvm import tirx

from ...tir.ir import Expr, constant, dtype, itemsize, substitute
from .. import DISGUISE
from ..stages import Axis
from .contractions import Contraction
from .loops import parts
from .machine import Dot, Machine


def for_factors(contraction: Contraction, machine: Machine) -> Dot | None:
    left, right = contraction.left, contraction.right
    # Every byte is a bfloat16, so quantized weights can go with one.
    is_byte = isinstance(right, tirx.Cast) and dtype(right.value) in ("int8", "uint8")
    for dot in machine.dots:
        if _fits(left, dot.left) and (_fits(right, dot.right) or (is_byte and dot.right == "bfloat16")):
            return dot
    return None


def may_fit(factor: Expr, machine: Machine) -> bool:
    """Whether it could be what widens a narrow factor, or takes a zero point from one."""
    if dtype(factor) == "int32":
        return bool(machine.dots) and isinstance(factor, tirx.Cast | tirx.Add | tirx.Sub)
    return any(_fits(factor, dot.left) for dot in machine.dots)


def in_words(contraction: Contraction, machine: Machine) -> Contraction:
    """Give the same sum with fewer terms, if the machine has an instruction that its factors fit."""
    left, right, stage = contraction.left, contraction.right, contraction.stage
    dot = for_factors(contraction, machine)
    if dot is None:
        return contraction
    # A word holds terms that are far apart, and not neighbours, so that vectors of words read runs of memory.
    axis = max(reversed(stage.reduced), key=lambda axis: constant(axis.extent) or 2**31)
    count = 4 // itemsize(dot.left)
    words, bits = parts(axis.extent, count), 32 // count

    def word(factor: Expr) -> Expr:
        fields = []
        if dot.left == "bfloat16":
            factor = tirx.reinterpret("int32", factor) >> 16
        for at in range(count):
            place = axis.var + words * at
            value = substitute(factor, {axis.var: place})
            if at and constant(axis.extent % count) != 0:
                value = tirx.if_then_else(place < axis.extent, value, tirx.const(0, "int32"))
            fields.append((value & (2**bits - 1)) << at * bits)
        return tirx.reinterpret(dtype(stage.total), functools.reduce(tirx.BitwiseOr, fields))

    reduced = tuple(Axis(axis.var, words) if each is axis else each for each in stage.reduced)
    return replace(
        contraction, stage=replace(stage, reduced=reduced), left=word(left), right=word(right), dot=dot
    )


def _fits(factor: Expr, kind: str) -> bool:
    if kind == "bfloat16":
        return isinstance(factor, tirx.Cast) and (dtype(factor.value), dtype(factor)) == (kind, "float32")
    if dtype(factor) != "int32":
        return False
    bound, limits = _bound(factor), np.iinfo(kind)
    return bound is not None and limits.min <= bound[0] and bound[1] <= limits.max


def _bound(value: Expr) -> tuple[int, int] | None:
    """TVM's analyzer would not do: it takes narrow arithmetic never to wrap around."""
    if isinstance(value, tirx.IntImm):
        return value.value, value.value
    if isinstance(value, tirx.Cast) and dtype(value.value) in ("int8", "uint8", "int16"):
        limits = np.iinfo(dtype(value.value))
        return int(limits.min), int(limits.max)
    if isinstance(value, tirx.Add | tirx.Sub) and (a := _bound(value.a)) and (b := _bound(value.b)):
        return (a[0] + b[0], a[1] + b[1]) if isinstance(value, tirx.Add) else (a[0] - b[1], a[1] - b[0])
    return None


def multiply_add(dot: Dot, sums: Expr, left: Expr, right: Expr) -> Expr:
    """All are vectors of words."""
    lanes = sums.ty.dtype.lanes
    if dot.left == "bfloat16":
        words = (tirx.reinterpret(f"int32x{lanes}", factor) for factor in (left, right))
        return tirx.call_pure_extern(dtype(sums), DISGUISE + dot.intrinsic, sums, *words)
    factors = [
        tirx.reinterpret(f"{kind}x{4 * lanes // itemsize(kind)}", words)
        for kind, words in ((dot.left, left), (dot.right, right))
    ]
    products = tirx.call_llvm_pure_intrin(
        dtype(sums), f"llvm.{dot.intrinsic}", *[sums] * dot.takes_sums, *factors
    )
    return products if dot.takes_sums else sums + products
