"""Takes the zero points out of a product of 8-bit integers, so that its factors fit an 8-bit instruction.

    sum((a + p) * (b + q)) = sum(a * b) + p * sum(b + q) + q * sum(a)

That is exact, since all of it wraps around alike. An offset of 128 also turns either sign into the other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tvm import tirx

from ...tir.ir import Expr, constant, dtype, substitute
from ..contractions import moves_with, word_of
from ..stages import Axis, Stage
from . import contractions
from .machine import Machine

_SHIFTS = {("int8", "uint8"): 128, ("uint8", "int8"): -128}


def _byte_and_offset(factor: Expr, stage: Stage) -> tuple[Expr, Expr, str] | None:
    """Also give the byte's dtype."""
    offset = tirx.const(0, "int32")
    if isinstance(factor, tirx.Add | tirx.Sub) and not moves_with(stage.reduced, factor.b):
        factor, offset = factor.a, factor.b if isinstance(factor, tirx.Add) else 0 - factor.b
    if stored := word_of(factor, stage):
        return factor, offset, stored[1]
    is_byte = isinstance(factor, tirx.Cast) and dtype(factor.value) in ("int8", "uint8")
    return (factor, offset, dtype(factor.value)) if is_byte and dtype(factor) == "int32" else None


def take_out(stage: Stage, machine: Machine) -> list[Stage]:
    """Give the stage, after those for the new sums."""
    dots = [dot for dot in machine.dots if dot.left in ("int8", "uint8")]
    if not dots or not (found := contractions.match(stage, machine)):
        return [stage]
    if not (left := _byte_and_offset(found.left, stage)) or not (
        right := _byte_and_offset(found.right, stage)
    ):
        return [stage]
    (a, p, kind_of_a), (b, q, kind_of_b) = left, right
    shifts = [[_SHIFTS.get(pair, 0) for pair in ((kind_of_a, d.left), (kind_of_b, d.right))] for d in dots]
    of_a, of_b = min(shifts, key=lambda pair: sum(map(bool, pair)))
    a, p, b, q = a + of_a, p - of_a, b + of_b, q - of_b
    sums, init = list[Stage](), stage.init
    for offset, other, skipped in ((p, found.right, found.rows), (q, a, found.columns)):
        if constant(offset) != 0:
            axes = [axis for axis in stage.axes if axis not in skipped]
            buffer = tirx.decl_buffer([axis.extent for axis in axes], "int32", "sum", layout=None)
            total = tirx.BufferLoad(buffer, [axis.var for axis in axes])
            sums.append(_sum(axes, stage.reduced, total, other))
            init = init + offset * total
    return [*sums, replace(stage, value=tirx.Add(stage.total, tirx.Mul(a, b)), init=init)]


def _sum(axes: Sequence[Axis], reduced: tuple[Axis, ...], total: Expr, term: Expr) -> Stage:
    own = tuple(Axis(tirx.Var(axis.var.name, axis.var.ty), axis.extent) for axis in axes)
    total, term = substitute([total, term], {old.var: new.var for old, new in zip(axes, own, strict=True)})
    return Stage(own, reduced, total, tirx.Add(total, term), tirx.const(0, "int32"))
