"""Cuts a stage whose subscripts are clamped or wrapped into its two borders and the inside.

Inside, the subscripts are plain, so that it gets vectors.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from tvm import ir, sym, tirx

from ...tir.data import INDEX_TYPES
from ...tir.ir import Expr, Load, below, constant, dtype, nodes, rewrite, substitute, uses, widen
from ..stages import Axis, Stage

_SHORT = 8  # An axis of fewer elements, as a pixel's channels, is joined with the one before it.


def cut(stage: Stage) -> list[Stage]:
    axis = next((axis for axis in reversed(stage.axes) if not below(axis.extent, _SHORT)), None)
    if axis is None or not nodes([x.indices for x in stage.inputs], (tirx.Min, tirx.Max, tirx.FloorMod)):
        return [stage]
    inside = _Inside(stage, axis)
    plain = stage.changed(lambda parts: rewrite(parts, ir.TensorLoad, inside.load))
    if not inside.starts and not inside.ends:
        return [stage]
    zero, simplify = tirx.const(0, dtype(axis.var)), sym.Analyzer().simplify
    start = simplify(tirx.min(functools.reduce(tirx.max, inside.starts, zero), axis.extent))
    end = simplify(tirx.max(functools.reduce(tirx.min, inside.ends, axis.extent), start))

    def part(whole: Stage, first: Expr, length: Expr) -> Stage:
        moved = whole.changed(lambda parts: substitute(parts, {axis.var: axis.var + first}))
        return replace(moved, axes=tuple(Axis(x.var, length) if x is axis else x for x in stage.axes))

    # Where the inside is not empty, it starts at the largest of its bounds, which is the simpler expression.
    first = simplify(functools.reduce(tirx.max, inside.starts, zero))
    parts = part(stage, zero, start), part(plain, first, end - start), part(stage, end, axis.extent - end)
    return [each for each in parts if not any(constant(x.extent) == 0 for x in each.axes)] or [stage]


class _Inside:
    """Collects the bounds on one axis within which no clamp and no remainder changes its operand."""

    def __init__(self, stage: Stage, axis: Axis) -> None:
        self._stage, self._var = stage, axis.var
        self.starts: list[Expr] = []
        self.ends: list[Expr] = []

    def load(self, load: Load) -> Load:
        kinds = tirx.Min, tirx.Max, tirx.FloorMod
        return tirx.BufferLoad(load.source, rewrite(load.indices, kinds, self._plain))

    def _plain(self, node: Expr) -> Expr:
        own, limit = (node.a, node.b) if uses(node.a, self._var) else (node.b, node.a)
        is_wrap = isinstance(node, tirx.FloorMod)
        if dtype(node) not in INDEX_TYPES or (is_wrap and not self._wraps_round(node)):
            return node
        if (reach := self._reach(own - limit)) is None or uses(limit, self._var):
            return node
        if not isinstance(node, tirx.Max):
            self.ends.append((0 if is_wrap else 1) - reach[1])
        if not isinstance(node, tirx.Min):
            self.starts.append(0 - reach[0] - (widen(limit, dtype(self._var)) if is_wrap else 0))
        return own

    def _wraps_round(self, node: Expr) -> bool:
        """Tell a periodic boundary, `(i + 1) % n`, from a packed subscript, `i % 8`."""
        own = next(axis.extent for axis in self._stage.axes if axis.var.same_as(self._var))
        return uses(node.a, self._var) and bool(
            sym.Analyzer().can_prove_equal(widen(node.b, dtype(own)), own)
        )

    def _reach(self, gap: Expr) -> tuple[Expr, Expr] | None:
        """Give the least and the most that `gap` exceeds the axis by, over the terms of a reduction."""
        stage = self._stage
        if nodes(gap, (ir.Call, ir.TensorLoad)):
            return None
        line = list(
            sym.detect_linear_equation(
                widen(gap, dtype(self._var)), [self._var, *(k.var for k in stage.reduced)]
            )
        )
        slopes = list(map(constant, line[:-1]))
        if slopes[:1] != [1] or None in slopes or uses(line[-1], *(axis.var for axis in stage.axes)):
            return None
        spans = [(slope or 0, k.extent - 1) for slope, k in zip(slopes[1:], stage.reduced, strict=True)]
        least, most = (sum((s * n for s, n in spans if s * sign > 0), line[-1]) for sign in (-1, 1))
        return least, most
