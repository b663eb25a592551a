"""Computes a math function once, in a table, where its operands do not move with one of the outer axes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from ...tir import vector_math
from ...tir.bounds.marks import marks_in
from ...tir.ir import Expr, constant, dtype, loads, nodes, operator, product, same, uses
from ..stages import Axis, Stage

_LARGEST_TABLE = 1 << 20  # of fixed size, in elements, beside a reduction's result


def take_out(stage: Stage) -> list[Stage]:
    """Give the stage, after those that fill its tables."""
    every, tables = [*stage.axes, *stage.reduced], list[Stage]()
    if not _is_costly(stage.value):
        return [stage]

    def visit(node: Expr, mutator: Any) -> Expr:
        if isinstance(node, ir.TensorLoad | ir.Var) or not _is_costly(node):
            return node
        used = [axis for axis in every if uses(node, axis.var)]
        repeats = [axis for axis in every if axis not in used]
        # LLVM itself moves what does not change in the innermost loops.
        is_repeated = used and repeats and every.index(repeats[0]) < every.index(used[-1])
        if is_repeated and _fits(stage, used) and not uses(node, stage.total.source) and not marks_in(node):
            if not (table := next((x for x in tables if same(x.value, node)), None)):
                tables.append(table := _table(node, used, repeats))
            return table.output
        is_choice = isinstance(node, tirx.Select | tirx.And | tirx.Or) or operator(node) == "if_then_else"
        return node if is_choice and loads(node) else mutator.default_mutate(node)  # it may guard an index

    value = tvm_ffi.structural_mutate(stage.value, (ir.Expr, visit))
    return [*(part for table in tables for part in take_out(table)), replace(stage, value=value)]


def _is_costly(node: Expr) -> bool:
    return any(map(vector_math.covers, nodes(node, ir.Call)))


def _fits(stage: Stage, used: list[Axis]) -> bool:
    """A table is no larger than the result or an operand, or else it is small."""
    holders = [stage.output, *stage.inputs]
    size = constant(product((axis.extent for axis in used), dtype(used[0].var)))
    is_held = any(all(any(i.same_as(axis.var) for i in x.indices) for axis in used) for x in holders)
    return is_held or (size is not None and size <= _LARGEST_TABLE)


def _table(value: Expr, used: list[Axis], repeats: list[Axis]) -> Stage:
    """It is empty where the stage is, which then reads nothing."""
    first, *others = used
    is_run = product((tirx.min(axis.extent, 1) for axis in repeats), dtype(first.var))
    buffer = tirx.decl_buffer([axis.extent for axis in used], dtype(value), "table", layout=None)
    axes = Axis(first.var, first.extent * is_run) if loads(value) else first, *others
    return Stage(axes, (), tirx.BufferLoad(buffer, [axis.var for axis in used]), value, None)
