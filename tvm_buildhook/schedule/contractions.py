"""Recognizes reductions whose terms join two sides: matmuls in any layout, convolutions, and distances.

A tile of such a result can share each side's values. Whether that pays is for each target to say.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from ..tir.ir import Expr, constant, dtype, loads, same, uses
from ..tir.meaning.opaque import reveal
from .stages import Axis, Stage

PANEL = 16
"""The columns of a weight that a model stores side by side. Every CPU level's vectors divide it."""
Axes = tuple[Axis, ...]
Parts = Callable[[Expr], Sequence[Expr]]
"""Gives the operands of an operation that a target's tiles can do, and nothing for any other."""


@dataclass(frozen=True)
class Contraction:
    """Each term joins `left` and `right`. Only `left` moves with `rows`, and only `right` with `columns`."""

    stage: Stage
    left: Expr
    right: Expr
    batch: Axes
    rows: Axes
    columns: Axes
    others: tuple[Expr, ...] | None = None
    """The further operands of a term that is no plain product, such as `x * w * s` or `abs(x - w)`."""

    @property
    def lefts(self) -> list[Expr]:
        """The operands that are the same for every column."""
        return [self.left, *(each for each in self.others or () if not moves_with(self.columns, each))]

    @property
    def rights(self) -> list[Expr]:
        return [self.right, *(each for each in self.others or () if moves_with(self.columns, each))]


def byte_of(word: Expr, at: Expr, kind: str) -> Expr:
    """Give one of the four int8 or uint8 in an int32, in the form in which a schedule can find the word."""
    bits = tirx.Cast("int32", at) * 8
    return word << 24 - bits >> 24 if kind == "int8" else word >> bits & 255


def word_of(factor: Expr, stage: Stage) -> tuple[Expr, str] | None:
    """If the last reduced axis only walks the bytes of a word in memory, give that word and their dtype."""
    axis, found = stage.reduced[-1], loads(factor)
    if constant(axis.extent) == 4 and found and dtype(found[0]) == "int32" and not uses(found[0], axis.var):
        for kind in ("int8", "uint8"):
            if same(*reveal([factor, byte_of(found[0], axis.var, kind)])):
                return found[0], kind
    return None


def moves_with(axes: Sequence[Axis], node: Expr) -> bool:
    return uses(node, *(axis.var for axis in axes))


def readings(stage: Stage, column: Axis, parts: Parts) -> Iterator[Contraction]:
    """Give the ways to read a stage with `column` among its columns, the simplest first."""
    if not stage.reduced or (term := stage.term()) is None:
        return
    for read in (_as_product, _as_formula):
        if (found := read(stage, term, column, parts)) and column in found.columns:
            yield found


def _sorted_axes(stage: Stage, left: Any, right: Any) -> tuple[Axes, Axes, Axes]:
    """Give the batch, the rows and the columns."""
    rows = tuple(axis for axis in stage.axes if not uses(right, axis.var))
    columns = tuple(axis for axis in stage.axes if not uses(left, axis.var) and axis not in rows)
    return tuple(axis for axis in stage.axes if axis not in rows and axis not in columns), rows, columns


def _as_product(stage: Stage, term: Expr, column: Axis, _: Parts) -> Contraction | None:
    if not isinstance(term, tirx.Mul):
        return None
    left, right = (term.b, term.a) if uses(term.a, column.var) else (term.a, term.b)
    return Contraction(stage, left, right, *_sorted_axes(stage, left, right))


def _operands(node: Expr, parts: Parts) -> list[Expr]:
    found: list[Expr] = []
    for part in parts(node):
        found += [new for new in _operands(part, parts) if not any(same(new, old) for old in found)]
    return found or [node]


def _as_formula(stage: Stage, term: Expr, column: Axis, parts: Parts) -> Contraction | None:
    """Nothing is regrouped, since that would round otherwise: a tile computes each term as it is written."""
    leaves = _operands(term, parts)
    sides = [[leaf for leaf in leaves if uses(leaf, column.var) == is_right] for is_right in (False, True)]
    batch, rows, columns = _sorted_axes(stage, *sides)
    operands = _operands(term, lambda x: parts(x) if moves_with(rows, x) and moves_with(columns, x) else ())
    operands.sort(key=lambda operand: not moves_with(stage.reduced, operand))
    lefts, rights = ([each for each in operands if moves_with(axes, each)] for axes in (rows, columns))
    if not lefts or not rights:
        return None
    others = tuple(each for each in operands if each is not lefts[0] and each is not rights[0])
    return Contraction(stage, lefts[0], rights[0], batch, rows, columns, others)
