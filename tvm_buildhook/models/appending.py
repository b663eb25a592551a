"""Finds the outputs that are an input with rows added, so that only those rows need be computed and stored.

Such a formula is `old[i] if i[axis] < limit else ...`. A concatenation is one, and so is the cache of an
attention in which each sequence of the batch has its own limit.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, tirx

from ..tir.ir import Expr, Load, among, loads, nodes, operator, rewrite, same, substitute, uses
from . import extents, values
from .extents import Extent
from .moves import at_index
from .record import Assign, current, new_variable, record
from .tensors import Formula, Tensor, compute, new_axes, reduce

_MOST_EXPANDED_NODES = 400


@dataclass(frozen=True)
class Appending:
    formula: Formula
    axis: int
    limit: Expr  # which may differ along the other axes

    @property
    def is_by_data(self) -> bool:
        return not extents.is_size(self.limit) or uses(self.limit, *self.formula.axes)


def appending_to(old: Tensor, new: Tensor) -> Appending | None:
    if not isinstance(new, Formula) or new.reduced or new.is_inlined or operator(new.body) != "if_then_else":
        return None
    condition, first, _ = new.body.args
    if (
        not isinstance(condition, tirx.LT)
        or not among(condition.a, new.axes)
        or uses(condition.b, condition.a)
    ):
        return None
    axis = next(at for at, var in enumerate(new.axes) if var.same_as(condition.a))
    grows = same(first, old[new.axes]) and isinstance(old.shape[axis], ir.Var)
    return Appending(new, axis, condition.b) if grows else None


def to_front(items: Sequence[Any], axis: int) -> tuple[Any, ...]:
    return (items[axis], *items[:axis], *items[axis + 1 :])


def from_front(items: Sequence[Any], axis: int) -> tuple[Any, ...]:
    return (*items[1 : axis + 1], items[0], *items[axis + 1 :])


def _expanded(value: Expr) -> Expr:
    """Write it in terms of what small formulas are made of, so that each layer's copy of it is the same."""

    def definition(load: Load) -> Expr:
        source = current().tensors[load.source]
        if not isinstance(source, Formula) or source.reduced:
            return load
        return substitute(source.body, dict(zip(source.axes, load.indices, strict=True)))

    while loads(value) and len(nodes(value)) < _MOST_EXPANDED_NODES:
        if same(value, value := rewrite(value, ir.TensorLoad, definition)):
            break
    return value


class Appender:
    """Records the new rows of appendings, which must come in the order of the graph."""

    def __init__(self) -> None:
        self._axes = new_axes(32)
        self._least: list[tuple[object, list[Any], Extent]] = []

    def _least_limit(self, appending: Appending, scope: object) -> Extent:
        """To read it makes a device wait, so the layers of a model share one."""
        formula, limit = appending.formula, appending.limit
        used = [at for at, var in enumerate(formula.axes) if uses(limit, var)]
        axes, lengths = [formula.axes[at] for at in used], [formula.shape[at] for at in used]
        key = [_expanded(at_index(limit, axes, self._axes[: len(used)])), *map(extents.expression, lengths)]
        for other_scope, other_key, least in self._least:
            if other_scope == scope and same(other_key, key):
                return least
        least = values.read_at_run_time(reduce("min", (), lengths, lambda _, k: at_index(limit, axes, k)))
        self._least.append((scope, key, least))
        return least

    def new_rows(self, appending: Appending, old: Tensor, scope: object) -> tuple[Extent, Tensor]:
        """Give how many of the old rows stay, and the rows after those, with the growing axis first."""
        formula, axis, keep = appending.formula, appending.axis, old.shape[appending.axis]
        length, body = formula.shape[axis], formula.body.args[2]
        if appending.is_by_data or not extents.is_same(appending.limit, keep):
            most = extents.least(keep, length)
            least = extents.clamp(self._least_limit(appending, scope), 0, most)
            record(Assign(keep := new_variable("size"), least))
            body = formula.body
        shape = extents.simplified(length - keep), *to_front(formula.shape, axis)[1:]
        return keep, compute(
            shape, lambda row, *rest: at_index(body, formula.axes, from_front((keep + row, *rest), axis))
        )
