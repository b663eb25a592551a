"""Takes the scale of quantized weights out of their sum, so that what is left fits a bfloat16 dot product.

    sum(x[k] * (q[k] * scale[k // 32])) = sum over groups g of scale[g] * sum(x[32 * g + t] * q[32 * g + t])

That rounds otherwise than the formula does. Strict math has no such dot product, and so none of this.
Nor would it give the formula's infinities and NaNs, so a call first looks at how large its factors are.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import replace

from tvm import tirx

from ...tir.ir import Expr, constant, dtype, nodes, rewrite, substitute, uses
from ..contractions import moves_with
from ..stages import Axis, Stage
from . import dots
from .contractions import Contraction, size
from .loops import Writer
from .machine import Machine

LARGEST = 2.0**56  # of a factor. Two such and a weight of 8 bits cannot overflow, in any order.
_SMALLEST_GROUP = 16  # with fewer terms, to scale their sums costs what the dot products save


def take_out(contraction: Contraction, machine: Machine) -> tuple[Contraction, Expr] | None:
    """Give the same sum in words, with its groups as the first reduced axis, and for which sizes it holds."""
    if not dots.may_fit(contraction.left, machine):
        return None
    for weight, scale in itertools.permutations(_other_factors(contraction), 2):
        if found := _in_groups(replace(contraction, right=weight, scale=scale, others=None), machine):
            grouped = dots.in_words(found[0], machine)
            if grouped.dot and not grouped.dot.is_exact:
                return grouped, tirx.all(found[1], size(contraction.stage.reduced, machine.index) > 0)
    return None


def magnitudes(writer: Writer, grouped: Contraction, written: Contraction) -> list[Stage]:
    """Give the sums of the left factor's and the scale's absolute values, each into a new variable."""
    stages = []
    for of, factor in ((written, written.left), (grouped, grouped.scale)):
        axes = tuple(axis for axis in (*of.stage.axes, *of.stage.reduced) if uses(factor, axis.var))
        total = writer.registers(1, dtype(factor), "magnitude")[writer.index(0)]
        value = total + tirx.abs(factor) if axes else tirx.abs(factor)
        stages.append(Stage((), axes, total, value, tirx.const(0, dtype(factor)) if axes else None))
    return stages


def _other_factors(contraction: Contraction) -> list[Expr]:
    """Give the two beside the left one, if a term is a product of three and those suit every row."""
    right, others = contraction.right, contraction.others
    if others is None:
        return [right.a, right.b] if isinstance(right, tirx.Mul) else []
    if len(others) != 1 or moves_with(contraction.rows, others[0]):
        return []
    outline = nodes(contraction.term_of([tirx.Var("factor", right.ty)] * 3))
    is_product = sorted(type(node).__name__ for node in outline) == ["Mul", "Mul", "Var", "Var", "Var"]
    return [right, *others] if is_product else []


def _in_groups(contraction: Contraction, machine: Machine) -> tuple[Contraction, Expr] | None:
    first, *others = reduced = contraction.stage.reduced
    group, always = tirx.Var("group", machine.index), tirx.const(True)
    if not moves_with(reduced, contraction.scale):
        return _over(contraction, Axis(group, tirx.IntImm(machine.index, 1)), *reduced), always
    if others:
        is_long = (constant(size(others, machine.index)) or 0) >= _SMALLEST_GROUP
        is_shared = not moves_with(others, contraction.scale)
        return (contraction, always) if is_long and is_shared else None
    quotients = [node for node in nodes(contraction.scale, tirx.FloorDiv) if node.a.same_as(first.var)]
    length, term = math.gcd(*(constant(node.b) or 1 for node in quotients)), tirx.Var("term", machine.index)
    if length < _SMALLEST_GROUP:
        return None

    def split(node: Expr) -> Expr:
        divisor = constant(node.b) or 0
        if not node.a.same_as(first.var) or divisor <= 0 or divisor % length:
            return node
        groups = divisor // length
        return group // groups if isinstance(node, tirx.FloorDiv) else group % groups * length + term

    factors = rewrite(
        [contraction.left, contraction.right, contraction.scale], (tirx.FloorDiv, tirx.FloorMod), split
    )
    left, right, scale = substitute(factors, {first.var: group * length + term})
    if uses(scale, term):
        return None
    axes = Axis(group, first.extent // length), Axis(term, tirx.IntImm(machine.index, length))
    return _over(replace(contraction, left=left, right=right, scale=scale), *axes), first.extent % length < 1


def _over(contraction: Contraction, *reduced: Axis) -> Contraction:
    return replace(contraction, stage=replace(contraction.stage, reduced=reduced))
