"""Says which contractions get tiles on a CPU."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tvm import ir, tirx

from ...tir.ir import Expr, Load, below, constant, dtype, itemsize, operator, product, same, unravel, uses
from .. import contractions
from ..contractions import PANEL
from ..stages import Axis, Stage
from .machine import Dot, Machine

# With fewer rows or columns than this, to copy a factor costs more than it saves.
THIN = 4
# With fewer terms, a tile takes longer to store than to compute.
_SHALLOW = 8
_MOST_RIGHTS = 3  # as for weights, their zero points and their scales


@dataclass(frozen=True)
class Contraction(contractions.Contraction):
    """A sum, whose `rights` go into panels."""

    dot: Dot | None = None
    """If there is one, the factors are words for it to multiply."""
    scale: Expr | None = None
    """A further factor of `right`, which moves with no reduced axis but the first."""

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
        if not isinstance(load, ir.TensorLoad) or not ("float" in dtype(load) or self.dot):
            return None
        var, width = self.columns[0].var, load.source.shape[-1]
        moving = [index for index in load.indices if uses(index, var)]
        if (
            (constant(width) or 1) % PANEL
            or len(load.source.strides)
            or not same(load.indices[-1], var % width)
        ):
            return None
        return load if len(moving) == 2 and same(moving[0], var // width) else None

    @property
    def fewest_rows(self) -> int:
        """For which tiles pay."""
        return 1 if contractions.word_of(self.right, self.stage) else THIN if self.panels is None else 2


def size(axes: Sequence[Axis], index: str) -> Expr:
    return product((axis.extent for axis in axes), index)


def locate(axes: Sequence[Axis], flat: Expr) -> dict[Expr, Expr]:
    coordinates = unravel(flat, [tirx.max(axis.extent, 1) for axis in axes])
    return {axis.var: value for axis, value in zip(axes, coordinates, strict=True)}


def match(stage: Stage, machine: Machine) -> Contraction | None:
    if not stage.axes or not isinstance(stage.value, tirx.Add):
        return None
    kind = dtype(stage.value)
    if kind == "bool" or (machine.is_dsp and ("int" not in kind or itemsize(kind) > 4)):
        return None
    for reading in contractions.readings(stage, stage.axes[-1], _parts):
        found = Contraction(**vars(reading))
        least = (found.rows, found.fewest_rows), (found.columns, THIN), (stage.reduced, _SHALLOW)
        fits = found.others is None or (kind in ("float32", "float64") and len(found.rights) <= _MOST_RIGHTS)
        if fits and not any(below(size(axes, machine.index), limit) for axes, limit in least):
            return found
    return None


def _parts(node: Expr) -> list[Expr]:
    """Give the operands of arithmetic that a tile can do on its vectors."""
    if isinstance(node, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div):
        return [node.a, node.b]
    return list(node.args) if operator(node) == "fabs" else []
