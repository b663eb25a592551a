"""Recognizes sums of products: matmuls in any layout, batched ones, and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import ir, tirx

from ...tir.ir import Expr, Load, below, constant, dtype, itemsize, product, same, unravel, uses
from ..stages import Axis, Stage
from .machine import Dot, Machine

# With fewer rows or columns than this, to copy a factor costs more than it saves.
THIN = 4
# With fewer terms, a tile takes longer to store than to compute.
_SHALLOW = 8


@dataclass(frozen=True)
class Contraction:
    """`stage` is a sum of `left * right`. Only `left` moves with `rows`, and only `right` with `columns`."""

    stage: Stage
    left: Expr
    right: Expr
    batch: tuple[Axis, ...]
    rows: tuple[Axis, ...]
    columns: tuple[Axis, ...]
    dot: Dot | None = None
    """If there is one, the factors are words for it to multiply."""
    scale: Expr | None = None
    """A further factor of `right`, which moves with no reduced axis but the first."""

    @property
    def panels(self) -> Load | None:
        """The load of `right`, if that is stored in panels already, as `w[j // 16, k, j % 16]`."""
        load = self.right.value if isinstance(self.right, tirx.Cast) else self.right
        if not isinstance(load, ir.TensorLoad) or "float" not in dtype(load) or len(self.columns) > 1:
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


def size(axes: Sequence[Axis], index: str) -> Expr:
    return product((axis.extent for axis in axes), index)


def locate(axes: Sequence[Axis], flat: Expr) -> dict[Expr, Expr]:
    coordinates = unravel(flat, [tirx.max(axis.extent, 1) for axis in axes])
    return {axis.var: value for axis, value in zip(axes, coordinates, strict=True)}


def match(stage: Stage, machine: Machine) -> Contraction | None:
    term = stage.term()
    if not (
        stage.reduced and stage.axes and isinstance(stage.value, tirx.Add) and isinstance(term, tirx.Mul)
    ):
        return None
    kind = dtype(term)
    if kind == "bool" or (machine.is_dsp and ("int" not in kind or itemsize(kind) > 4)):
        return None
    left, right = (term.b, term.a) if uses(term.a, stage.axes[-1].var) else (term.a, term.b)
    rows = tuple(axis for axis in stage.axes if not uses(right, axis.var))
    columns = tuple(axis for axis in stage.axes if not uses(left, axis.var) and axis not in rows)
    if stage.axes[-1] not in columns:
        return None
    batch = tuple(axis for axis in stage.axes if axis not in rows and axis not in columns)
    found = Contraction(stage, left, right, batch, rows, columns)
    least = (rows, found.fewest_rows), (columns, THIN), (stage.reduced, _SHALLOW)
    return None if any(below(size(axes, machine.index), limit) for axes, limit in least) else found
