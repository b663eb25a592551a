"""Recognizes sums of products: matmuls in any layout, batched ones, convolutions, and their like."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, tirx

from ...tir.ir import Expr, Load, below, constant, dtype, itemsize, operator, product, same, unravel, uses
from ..stages import Axis, Stage
from .machine import Dot, Machine

# With fewer rows or columns than this, to copy a factor costs more than it saves.
THIN = 4
# With fewer terms, a tile takes longer to store than to compute.
_SHALLOW = 8
_MOST_RIGHTS = 3  # as for weights, their zero points and their scales
Axes = tuple[Axis, ...]


@dataclass(frozen=True)
class Contraction:
    """`stage` is a sum of `left * right`. Only `left` moves with `rows`, and only `right` with `columns`."""

    stage: Stage
    left: Expr
    right: Expr
    batch: Axes
    rows: Axes
    columns: Axes
    dot: Dot | None = None
    """If there is one, the factors are words for it to multiply."""
    scale: Expr | None = None
    """A further factor of `right`, which moves with no reduced axis but the first."""
    others: tuple[Expr, ...] | None = None
    """The further operands of a term that is no plain product, such as `x * w * s` or `abs(x - w)`."""

    @property
    def lefts(self) -> list[Expr]:
        """The operands that are the same for every column."""
        return [self.left, *(each for each in self.others or () if not moves_with(self.columns, each))]

    @property
    def rights(self) -> list[Expr]:
        """The operands that go into panels."""
        return [self.right, *(each for each in self.others or () if moves_with(self.columns, each))]

    def term_of(self, values: Sequence[Expr]) -> Expr:
        """Give the term with these in the place of `lefts`, and then of `rights`."""
        if self.others is None:
            return values[0] * values[1]
        pairs = list(zip([*self.lefts, *self.rights], values, strict=True))

        def change(node: Expr) -> Expr:
            for operand, value in pairs:
                if same(node, operand):
                    return value
            return (tirx.abs if operator(node) else type(node))(*map(change, _parts(node)))

        return change(self.stage.term())

    @property
    def panels(self) -> Load | None:
        """The load of `right`, if that is stored in panels already, as `w[j // 16, k, j % 16]`."""
        load = self.right.value if isinstance(self.right, tirx.Cast) else self.right
        if self.others is not None or len(self.columns) > 1:
            return None
        if not isinstance(load, ir.TensorLoad) or "float" not in dtype(load):
            return None
        var, width = self.columns[0].var, load.source.shape[-1]
        moving = [index for index in load.indices if uses(index, var)]
        if (constant(width) or 1) % 16 or len(load.source.strides) or not same(load.indices[-1], var % width):
            return None
        return load if len(moving) == 2 and same(moving[0], var // width) else None

    @property
    def fewest_rows(self) -> int:
        """For which tiles pay."""
        return THIN if self.panels is None else 2


def moves_with(axes: Sequence[Axis], node: Expr) -> bool:
    return uses(node, *(axis.var for axis in axes))


def size(axes: Sequence[Axis], index: str) -> Expr:
    return product((axis.extent for axis in axes), index)


def locate(axes: Sequence[Axis], flat: Expr) -> dict[Expr, Expr]:
    coordinates = unravel(flat, [tirx.max(axis.extent, 1) for axis in axes])
    return {axis.var: value for axis, value in zip(axes, coordinates, strict=True)}


def match(stage: Stage, machine: Machine) -> Contraction | None:
    if (
        not (stage.reduced and stage.axes and isinstance(stage.value, tirx.Add))
        or (term := stage.term()) is None
    ):
        return None
    kind = dtype(term)
    if kind == "bool" or (machine.is_dsp and ("int" not in kind or itemsize(kind) > 4)):
        return None
    for read in (_as_product, _as_formula):
        if (found := read(stage, term)) and stage.axes[-1] in found.columns:
            least = (found.rows, found.fewest_rows), (found.columns, THIN), (stage.reduced, _SHALLOW)
            if not any(below(size(axes, machine.index), limit) for axes, limit in least):
                return found
    return None


def _sorted_axes(stage: Stage, left: Any, right: Any) -> tuple[Axes, Axes, Axes]:
    """Give the batch, the rows and the columns."""
    rows = tuple(axis for axis in stage.axes if not uses(right, axis.var))
    columns = tuple(axis for axis in stage.axes if not uses(left, axis.var) and axis not in rows)
    return tuple(axis for axis in stage.axes if axis not in rows and axis not in columns), rows, columns


def _as_product(stage: Stage, term: Expr) -> Contraction | None:
    if not isinstance(term, tirx.Mul):
        return None
    left, right = (term.b, term.a) if uses(term.a, stage.axes[-1].var) else (term.a, term.b)
    return Contraction(stage, left, right, *_sorted_axes(stage, left, right))


def _parts(node: Expr) -> list[Expr]:
    """Give the operands of arithmetic that a tile can do on its vectors."""
    if isinstance(node, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div):
        return [node.a, node.b]
    return list(node.args) if operator(node) == "fabs" else []


def _operands(node: Expr, splits: Callable[[Expr], bool]) -> list[Expr]:
    found: list[Expr] = []
    for part in _parts(node) if splits(node) else ():
        found += [new for new in _operands(part, splits) if not any(same(new, old) for old in found)]
    return found or [node]


def _as_formula(stage: Stage, term: Expr) -> Contraction | None:
    """Nothing is regrouped, since that would round otherwise: a tile computes each term as it is written."""
    if dtype(term) not in ("float32", "float64"):
        return None
    last, leaves = stage.axes[-1].var, _operands(term, lambda _: True)
    sides = [[leaf for leaf in leaves if uses(leaf, last) == is_right] for is_right in (False, True)]
    batch, rows, columns = _sorted_axes(stage, *sides)
    operands = _operands(term, lambda node: moves_with(rows, node) and moves_with(columns, node))
    operands.sort(key=lambda operand: not moves_with(stage.reduced, operand))
    lefts, rights = ([each for each in operands if moves_with(axes, each)] for axes in (rows, columns))
    if not lefts or not 0 < len(rights) <= _MOST_RIGHTS:
        return None
    others = tuple(each for each in operands if each is not lefts[0] and each is not rights[0])
    return Contraction(stage, lefts[0], rights[0], batch, rows, columns, others=others)
