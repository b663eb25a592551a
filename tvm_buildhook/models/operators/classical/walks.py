"""The kernel that takes rows down the trees of a forest, and combines the weights of their leaves."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ....tir.data import convert
from ....tir.ir import Expr, Load, Stmt, seq, store
from ... import extents
from ...folding import literal
from ...record import require
from ...tensors import Array, Tensor, apply, by_loops, new_axes
from ..indexing import taken
from ..statements import for_each, with_variable
from .operands import weight
from .trees import Forest, Leaf, Table, tabulate

_TREES_AT_ONCE = 8  # each step waits for three loads, and a processor overlaps those of different trees
_ROWS_OF_TASK = 16  # which go down the same trees while those are in the cache

# Each with its node, the same for the build, and the value that changes nothing.
COMBINERS: dict[str, tuple[Any, Any, float]] = {
    "SUM": (tirx.Add, np.add, 0.0),
    "MIN": (tirx.Min, np.minimum, math.inf),
    "MAX": (tirx.Max, np.maximum, -math.inf),
}


def _keys(x: Tensor, table: Table) -> Tensor:
    """Give the columns that the table tests."""
    features, signs = zip(*table.columns, strict=True)
    require(min(features) >= 0, "it tests the feature {}", min(features))
    require(
        x.shape[1] > max(features), "it tests the feature {}, and a row has {}", max(features), x.shape[1]
    )
    kind = x.dtype.replace("float", "int")
    largest, infinity = np.iinfo(kind).max, int(np.array(np.inf, x.dtype).view(kind))

    def key(value: Expr, sign: Expr) -> Expr:
        bits = tirx.reinterpret(kind, value)
        size = bits & tirx.const(largest, kind)
        is_lowest = tirx.Or(size > tirx.const(infinity, kind), tirx.EQ(sign, tirx.const(0, kind)))
        return tirx.Select(is_lowest, tirx.const(-largest, kind), tirx.Select(bits < 0, -size, size) * sign)

    picked = taken(x, weight("features", features, "int32").astype("int64", inline=True), 1)
    return apply(key, picked, weight("signs", signs, kind))


def _leaf_weights(leaves: Sequence[Leaf], count: int, combiner: str) -> tuple[Array, Array | None]:
    """Give a row of weights for each leaf. If none has two, as in boosting, give one each and its target."""
    _, combine, neutral = COMBINERS[combiner]
    leaves = [tuple(pair for pair in leaf if pair[1] != neutral) for leaf in leaves]
    if count > 1 and max(map(len, leaves)) <= 1:
        targets, weights = zip(*(leaf[0] if leaf else (0, neutral) for leaf in leaves), strict=True)
        return np.array(weights)[:, None], np.array(targets)
    rows = np.full((len(leaves), count), neutral)
    for row, leaf in zip(rows, leaves, strict=True):
        for target, value in leaf:
            row[target] = combine(row[target], value)
    return rows, None


def _with_variables(initial: Sequence[Expr], body: Callable[[list[Load]], Stmt]) -> Stmt:
    if not initial:
        return body([])
    return with_variable(
        initial[0], lambda first: _with_variables(initial[1:], lambda rest: body([first, *rest]))
    )


def _within(index: Expr, length: int) -> Expr:
    """The table's indices are all in range. This proves it, for less than a check would cost."""
    return tirx.Min(convert(index, "int64"), extents.expression(length - 1))


def combined_leaves(x: Tensor, forest: Forest, count: int, combiner: str = "SUM") -> Tensor:
    """Give `count` scores for each row. Trees are taken in order, so that ties fall as in ONNX Runtime."""
    groups = -(-len(forest.roots) // _TREES_AT_ONCE) or 1
    lanes = -(-len(forest.roots) // groups)
    table = tabulate(forest, x.dtype, groups * lanes)
    keys, rows, (combine, _, neutral) = _keys(x, table), x.shape[0], COMBINERS[combiner]

    # A node is two words: its threshold, and its child above its column.
    column, threshold, child = table.nodes.T
    shift = len(table.columns).bit_length()
    kind = "uint32" if keys.dtype == "int32" and len(child) << shift < 2**32 else "uint64"
    nodes = weight("nodes", np.stack([threshold, child << shift | column], 1).astype(kind), kind)
    mask, bits = tirx.const(2**shift - 1, kind), tirx.const(shift, kind)
    values, targets = _leaf_weights(table.leaves, count, combiner)
    weights = weight("weights", values, x.dtype)
    target_of = None if targets is None else weight("targets", targets, "uint32")

    def field(at: Expr, number: int) -> Expr:
        return nodes[_within(at, len(child)), number]

    def step(row: Expr, at: Load, word: Load) -> Stmt:
        passes = keys[row, _within(word & mask, len(table.columns))] > convert(field(at, 0), keys.dtype)
        return seq(store(at, (word >> bits) + convert(passes, kind)), store(word, field(at, 1)))

    def add(out: Tensor, row: Expr, at: Load) -> Stmt:
        leaf = _within(convert(field(at, 0), "uint32"), len(values))

        def update(column: Any) -> Stmt:
            total = out[row, _within(target_of[leaf], count) if target_of else column]
            return store(total, combine(total, weights[leaf, column]))

        return for_each([values.shape[1]], update)

    def walk(out: Tensor, row: Expr, variables: list[Load]) -> Stmt:
        places, words = variables[:lanes], variables[lanes:]
        is_unfinished = tirx.NE(functools.reduce(tirx.BitwiseOr, words) & mask, tirx.const(0, kind))
        steps = seq(*(step(row, at, word) for at, word in zip(places, words, strict=True)))
        return seq(tirx.While(is_unfinished, steps), *(add(out, row, at) for at in places))

    def task(out: Tensor, start: Expr) -> Stmt:
        def visit(group: Expr, i: Expr) -> Stmt:
            roots = [group * lanes + lane for lane in range(lanes)]
            initial = [*(convert(root, kind) for root in roots), *(nodes[root, 1] for root in roots)]
            return _with_variables(initial, lambda variables: walk(out, start + i, variables))

        length = extents.least(rows - start, _ROWS_OF_TASK)
        return seq(
            for_each([length, count], lambda i, j: store(out[start + i, j], literal(neutral, x.dtype))),
            for_each([groups, length], visit),
        )

    def body(out: Tensor) -> Stmt:
        (number,), tasks = new_axes(1), extents.expression(extents.ceil_divide(rows, _ROWS_OF_TASK))
        work = task(out, number * _ROWS_OF_TASK)
        return tirx.For(number, extents.expression(0), tasks, tirx.ForKind.PARALLEL, work)

    return by_loops((rows, count), x.dtype, body)
