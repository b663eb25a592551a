"""Cuts a row where a condition on its index changes, as in padding, a concatenation or a causal mask.

Each piece then has no such condition, and so gets vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import ir, sym, tirx

from ...tir.data import is_data
from ...tir.ir import Expr, Stmt, Var, constant, nodes, operator, same, seq, substitute, uses, widen
from ..stages import Stage
from .loops import Point, Span, Writer

_ORDERS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE)
# A cut at a known place adds one piece. At any other, each later cut has to be written on both its sides.
_BUDGET, _UNKNOWN_CUT = 8, 4


def write(
    writer: Writer,
    stage: Stage,
    point: Point,
    span: Span,
    body: Callable[[Stage, Span], Stmt],
    budget: int = _BUDGET,
) -> Stmt:
    """Cover `span` of a map's last axis with calls of `body`. Its other axes are at `point`."""
    (start, length), var = span, stage.axes[-1].var
    if constant(length) == 0:
        return seq()
    for test in nodes(stage.value, _ORDERS) if budget > 0 and not stage.reduced else ():
        if (found := _turning_point(writer, test, var)) is None:
            continue
        stmts: list[Stmt] = []
        place, holds_before = substitute(found[0], point), found[1]
        before = writer.bind(tirx.min(tirx.max(place - start, 0), length), stmts)
        left = budget - (_UNKNOWN_CUT if constant(before) is None else 1)
        for holds, piece in (
            (holds_before, (start, before)),
            (not holds_before, (start + before, length - before)),
        ):
            decided = stage.changed(lambda parts, holds=holds, test=test: _decided(parts, test, holds))  # type: ignore[misc]
            stmts.append(write(writer, decided, point, piece, body, left))
        return seq(*stmts)
    return body(stage, span)


def _turning_point(writer: Writer, test: Expr, var: Var) -> tuple[Expr, bool] | None:
    """Give the first value of `var` at which a test has its later answer, and its earlier one."""
    if not uses(test, var) or is_data(test, writer.data):
        return None
    small, large = (test.a, test.b) if isinstance(test, (tirx.LT, tirx.LE)) else (test.b, test.a)
    # The test holds where this is negative.
    excess = widen(small, writer.machine.index) - widen(large, writer.machine.index)
    line = sym.detect_linear_equation(excess - int(isinstance(test, (tirx.LE, tirx.GE))), [var])
    if not len(line) or constant(line[0]) not in (1, -1):
        return None
    return (0 - line[1], True) if constant(line[0]) == 1 else (line[1] + 1, False)


def _decided(root: Any, test: Expr, holds: bool) -> Any:
    def logic(node: Expr) -> Expr:
        for known, other in ((node.a, node.b), (node.b, node.a)):
            if constant(known) is not None:
                return other if bool(known.value) == isinstance(node, tirx.And) else known
        return node

    def choice(node: Expr, condition: Expr, then: Expr, otherwise: Expr) -> Expr:
        return node if constant(condition) is None else then if condition.value else otherwise

    rules = [
        (_ORDERS, lambda node: tirx.const(holds) if same(node, test) else node),
        ((tirx.And, tirx.Or), logic),
        (tirx.Not, lambda node: node if constant(node.a) is None else tirx.const(not node.a.value)),
        (tirx.Select, lambda node: choice(node, node.condition, node.true_value, node.false_value)),
        (ir.Call, lambda node: choice(node, *node.args) if operator(node) == "if_then_else" else node),
    ]
    return tvm_ffi.structural_map(root, rules)
