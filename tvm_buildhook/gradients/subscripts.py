"""Solves a load's subscripts for the axes, so that each element can sum the shares of those who read it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import ir, sym, tirx

from ..schedule.stages import Axis
from ..tir.ir import DIVISIONS, Expr, Load, Var, constant, loads, nodes, rewrite, same, substitute, uses
from .rules import Guard, Share

INDEX = "int64"


@dataclass(frozen=True)
class Gather:
    """The sum of `term` over `reduced`."""

    reduced: tuple[Axis, ...]
    term: Expr


def gather(axes: Sequence[Axis], load: Load, value: Expr, point: Sequence[Expr]) -> Gather | None:
    """Sum `value` over the points of `axes` at which `load` reads the element at `point`.

    Give None where no formula finds those, as for a lookup by data.
    """
    solver = _Solver(axes, load, point)
    return solver.gather(value) if solver.solve() else None


class _Solver:
    def __init__(self, axes: Sequence[Axis], load: Load, point: Sequence[Expr]) -> None:
        self._free = {axis.var: axis.extent for axis in axes}
        self._extents = dict(self._free)  # of every variable that there has been
        self._values: dict[Var, Expr] = {}  # of those that are no longer free
        self._tests: list[Expr] = []
        self._load, self._point = load, point
        self._equations = [
            (index, own) for index, own in zip(load.indices, point, strict=True) if constant(own) is None
        ]

    def _new(self, extent: Expr) -> Var:
        var = tirx.Var("k", INDEX)
        self._free[var] = self._extents[var] = extent
        return var

    def _set(self, var: Var, value: Expr) -> None:
        del self._free[var]
        self._values = {old: substitute(x, {var: value}) for old, x in self._values.items()} | {var: value}
        self._equations = [(substitute(index, {var: value}), own) for index, own in self._equations]

    def _reversed(self, var: Var) -> Expr:
        """A window that counts forwards, in the gradient too, is one that the schedules know."""
        extent = self._free[var]
        self._set(var, value := extent - 1 - self._new(extent))
        return value

    def solve(self) -> bool:
        while self._split() or any(map(self._solve, range(len(self._equations)))):
            pass
        self._tests += [tirx.EQ(index, own) for index, own in self._equations]
        return not uses([index for index, _ in self._equations], *self._free)

    def _split(self) -> bool:
        """Give an axis two digits, where a subscript has its quotient or its remainder."""
        for node in nodes([index for index, _ in self._equations], DIVISIONS):
            var, base = node.a, node.b
            is_size = (constant(base) or 0) > 0 or any(same(base, n) for n in self._load.source.shape)
            if isinstance(var, ir.Var) and var in self._free and is_size:
                high, low = self._new(tirx.ceildiv(self._free[var], tirx.max(base, 1))), self._new(base)

                def digit(x: Expr, node: Expr = node, high: Var = high, low: Var = low) -> Expr:
                    is_alike = same([x.a, x.b], [node.a, node.b])
                    return (high if isinstance(x, tirx.Div | tirx.FloorDiv) else low) if is_alike else x

                self._equations = [(rewrite(index, DIVISIONS, digit), own) for index, own in self._equations]
                self._set(var, high * base + low)
                return True
        return False

    def _solve(self, number: int) -> bool:
        """Solve for the longest axis, since the others are left to a sum."""
        index, own = self._equations[number]
        moving = [var for var in self._free if uses(index, var)]
        line = list(sym.detect_linear_equation(index, moving)) if moving else []
        if not line or uses(line, *moving):
            return False
        slopes = {var: slope for var, slope in zip(moving, line, strict=False) if constant(slope) != 0}
        if not slopes:
            return False
        var = max(slopes, key=lambda x: (constant(self._free[x]) or math.inf, constant(slopes[x]) != 1))
        step = slopes.pop(var)
        unit = next((x for x, slope in slopes.items() if constant(slope) == 1), None)
        if constant(step) is None and (unit is None or not same(step, self._free[unit])):
            return False
        del self._equations[number]
        rest, step = own - line[-1], tirx.max(step, 1) if constant(step) is None else step
        unit = None if constant(step) in (1, -1) or (constant(step) or 0) < 0 else unit
        for other, slope in slopes.items():
            if other is not unit:
                rest -= slope * (self._reversed(other) if (constant(slope) or 0) > 0 else other)
        if unit is None:
            self._tests.append(tirx.EQ(rest % step, tirx.const(0, INDEX)))
            self._set(var, rest // step)
        else:  # only every `step`-th value of it can meet the element
            count = sym.Analyzer().simplify(tirx.ceildiv(self._free[unit], step))
            is_once = constant(count) == 1 or constant(step) is None
            turn = tirx.const(0, INDEX) if is_once else self._reversed(self._new(count))
            self._set(unit, rest % step + turn * step)
            self._set(var, rest // step - turn)
        return True

    def gather(self, value: Expr) -> Gather:
        analyzer = sym.Analyzer()
        sizes = zip(self._point, self._load.source.shape, strict=True)
        for var, extent in (*self._free.items(), *(pair for pair in sizes if constant(pair[0]) is None)):
            analyzer.bind(var, ir.Range.from_min_extent(tirx.const(0, INDEX), extent.astype(INDEX)))

        def plain(index: Expr) -> Expr:
            return index if loads(index) else sym.Analyzer().simplify(index)

        def doubtful(*tests: Expr) -> list[Expr]:
            return [test for test in tests if loads(test) or not analyzer.can_prove(test)]

        values = {var: plain(x) for var, x in self._values.items()}
        ranges = {var: doubtful(x >= 0, x < self._extents[var]) for var, x in values.items()}
        tests = [*(x for own in ranges.values() for x in own), *doubtful(*substitute(self._tests, values))]

        def placed(part: Any) -> Any:
            return substitute(part, values)

        factor = None
        if isinstance(value, tirx.Mul) and not loads(tests):  # a window's weights stay outside its tests
            weight = value.b.value if isinstance(value.b, tirx.Cast) else value.b
            is_sure = not uses(weight, *(var for var, own in ranges.items() if own))
            if isinstance(weight, ir.TensorLoad) and is_sure and uses(placed(weight), *self._free):
                value, factor = value.a, value.b
        by_index = [test for test in tests if not loads(test)]
        guards = [Guard(tirx.all(*by_index), True)] if by_index else []
        guards += [Guard(test, not isinstance(test, tirx.EQ)) for test in tests if loads(test)]
        term = Share(self._load, placed(value), tuple(guards)).guarded
        reduced = tuple(Axis(var, extent) for var, extent in self._free.items())
        return Gather(reduced, term if factor is None else tirx.Mul(term, placed(factor)))
