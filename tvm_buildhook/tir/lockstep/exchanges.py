"""Writes shuffles and reductions across a block's threads.

A function comes in two forms. One has a subgroup's instructions, and the other goes through shared memory and
runs anywhere. A reduction is written once for both, in terms of the size of a subgroup.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import ir, tirx

from ...util.errors import BuildError
from ..ir import (
    Buffer,
    Expr,
    Stmt,
    among,
    combine,
    constant,
    dtype,
    loads,
    nodes,
    operator,
    rewrite,
    seq,
)
from .block import Block, barrier

# The external functions that a backend with subgroups must know.
SUBGROUP_SIZE = "subgroup_size"
SUBGROUP_SHUFFLE = "subgroup_shuffle"  # (value, distance) gives the value of the thread that far on

_SHUFFLES: dict[str, Callable[[Expr, Expr, int], Expr]] = {
    "tvm_warp_shuffle": lambda lane, source, width: source & (width - 1),
    "tvm_warp_shuffle_up": lambda lane, distance, width: lane - distance,
    "tvm_warp_shuffle_down": lambda lane, distance, width: lane + distance,
    "tvm_warp_shuffle_xor": lambda lane, bits, width: lane ^ bits,
}


def _external(node: Expr) -> str:
    return str(node.args[0].value) if operator(node) == "call_extern" else ""


def _fixed_block(func: tirx.PrimFunc) -> Block:
    if not (block := Block(func)).is_fixed:
        raise BuildError("its threads exchange values, so their number must be a constant")
    return block


def _width(shuffle: Expr) -> int:
    width = constant(shuffle.args[3])
    if not width or width & (width - 1):
        raise BuildError(f"the width of a shuffle must be a constant power of two, not {shuffle.args[3]}")
    return width


def needed_subgroup(func: tirx.PrimFunc) -> int:
    """Give the least size of subgroup that its own form runs on, or 0 if it has no use for one."""
    calls = nodes(func.body, ir.Call)
    widths = [_width(call) for call in calls if operator(call) in _SHUFFLES]
    return max(widths, default=int(any(_external(call) == SUBGROUP_SIZE for call in calls)))


def _distance(shuffle: Expr, block: Block) -> Expr:
    """A thread that asks beyond its part of the warp gets its own value."""
    width, thread = _width(shuffle), block.index()
    lane = thread & (width - 1)
    source = _SHUFFLES[operator(shuffle)](lane, shuffle.args[2].astype("int32"), width)
    return tirx.Select(
        tirx.all(source >= 0, source < width, thread - lane + source < block.size), source - lane, 0
    )


def _without_masks(func: tirx.PrimFunc) -> Stmt:
    def full(call: Expr) -> Expr:
        return (
            tirx.const(0xFFFFFFFF, "uint32").astype(dtype(call))
            if operator(call) == "tvm_warp_activemask"
            else call
        )

    return rewrite(func.body, ir.Call, full)


def with_subgroups(func: tirx.PrimFunc) -> tirx.PrimFunc:
    block = _fixed_block(func)

    def shuffle(call: Expr) -> Expr:
        if operator(call) not in _SHUFFLES:
            return call
        return tirx.call_extern(dtype(call), SUBGROUP_SHUFFLE, call.args[1], _distance(call, block))

    return func.with_body(rewrite(_without_masks(func), ir.Call, shuffle))


def without_subgroups(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Pass shuffles through shared memory. The barriers have the scope "warp", for `widen_barriers`."""
    if not needed_subgroup(func):
        return func
    block, slots = _fixed_block(func), dict[str, Buffer]()

    def exchange(call: Expr, before: list[Stmt]) -> Expr:
        if _external(call) == SUBGROUP_SIZE:
            return tirx.const(1, "int32")
        if _external(call) == SUBGROUP_SHUFFLE:  # of a reduction, in a branch that is never taken here
            return call.args[1]
        if operator(call) not in _SHUFFLES:
            return call
        kind, result = dtype(call).replace("bool", "int32"), tirx.Var("shuffled", call.ty)
        slot: Any = slots.setdefault(kind, _buffer("exchange", block.size, kind, "shared"))
        before += [tirx.BufferStore(slot, call.args[1].astype(kind), [block.index()]), barrier("warp")]
        before += [
            tirx.Bind(result, slot[block.index() + _distance(call, block)].astype(dtype(call))),
            barrier("warp"),
        ]
        return result

    def statement(stmt: Stmt, mutator: Any) -> Stmt:
        before: list[Stmt] = []
        if isinstance(stmt, tirx.IfThenElse):
            condition = rewrite(stmt.condition, ir.Call, lambda call: exchange(call, before))
            last = mutator.default_mutate(tirx.IfThenElse(condition, stmt.then_case, stmt.else_case))
        else:
            last = rewrite(stmt, ir.Call, lambda call: exchange(call, before))
        return seq(*before, last)

    kinds = tirx.BufferStore, tirx.Bind, tirx.Evaluate, tirx.IfThenElse
    body = tvm_ffi.structural_mutate(_without_masks(func), [(kinds, statement)])
    return func.with_body(seq(*map(tirx.AllocBuffer, slots.values()), body))


def _buffer(name: str, size: int, kind: str, scope: str) -> Buffer:
    return tirx.decl_buffer((size,), kind, name, scope=scope, layout=None)


def expand_reductions(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Write out each `tvm_thread_allreduce`, in the place of TVM's pass, which knows no subgroups here."""
    slots: dict[tuple[int, str], Buffer] = {}

    def expand(attr: Stmt) -> Stmt:
        def call(stmt: Stmt) -> Stmt:
            is_reduction = operator(stmt.value) == "tvm_thread_allreduce"
            return (
                _reduce(attr.node, list(stmt.value.args), _fixed_block(func), slots) if is_reduction else stmt
            )

        return rewrite(attr.body, tirx.Evaluate, call) if attr.attr_key == "reduce_scope" else attr

    body = rewrite(func.body, tirx.AttrStmt, expand)
    return func.with_body(seq(*map(tirx.AllocBuffer, slots.values()), body))


def _reduce(reducer: Any, arguments: list[Expr], block: Block, slots: dict[tuple[int, str], Buffer]) -> Stmt:
    """Halve in shared memory until one subgroup holds what is left, and finish with shuffles.

    The arguments are a count, that many values, a condition, that many results, and the threads' axes.
    """
    count = int(arguments[0].value)
    values, condition = arguments[1 : 1 + count], arguments[1 + count]
    results = [loads(x)[0] for x in arguments[2 + count : 2 + 2 * count]]
    named = nodes(arguments[2 + 2 * count :], ir.Var)
    axes = [var for var, extent in block.axes.items() if extent > 1]
    across, others = ([var for var in axes if among(var, named) == side] for side in (True, False))
    size, place = math.prod(block.axes[var] for var in across), block.index(across)
    first = block.index(others) * size
    kinds = [dtype(value).replace("bool", "int32") for value in values]
    shared: list[Any] = [
        slots.setdefault(key, _buffer("partial", block.size, key[1], "shared")) for key in enumerate(kinds)
    ]
    own = [_buffer("reduced", 1, dtype(value), "local") for value in values]
    is_one_run = size & (size - 1) == 0 and all(among(var, across) for var in axes[: len(across)])
    group = tirx.call_extern("int32", SUBGROUP_SIZE) if is_one_run else tirx.const(1, "int32")

    def keep(new: list[Expr]) -> list[Stmt]:
        names = [tirx.Var("next", value.ty) for value in new]
        return [
            *map(tirx.Bind, names, new),
            *(tirx.BufferStore(a, b, [0]) for a, b in zip(own, names, strict=True)),
        ]

    def join(theirs: list[Expr]) -> list[Stmt]:
        names = [tirx.Var("theirs", value.ty) for value in theirs]
        return [*map(tirx.Bind, names, theirs), *keep(combine(reducer, [cell[0] for cell in own], names))]

    def publish() -> list[Stmt]:
        return [
            tirx.BufferStore(a, b[0].astype(a.dtype), [first + place])
            for a, b in zip(shared, own, strict=True)
        ]

    def published(at: Expr) -> list[Expr]:
        return [a[first + at].astype(b.dtype) for a, b in zip(shared, own, strict=True)]

    def shuffled(distance: Expr) -> list[Expr]:
        return [tirx.call_extern(cell.dtype, SUBGROUP_SHUFFLE, cell[0], distance) for cell in own]

    def when(test: Expr, *body: Stmt) -> Stmt:
        return tirx.IfThenElse(test, seq(*body), None)

    steps = [1 << bit for bit in reversed(range((size - 1).bit_length()))]
    halvings = (
        when(
            step >= group,
            when(tirx.all(place < step, place + step < size), *join(published(place + step)), *publish()),
            barrier(),
        )
        for step in steps
    )
    shuffles = (when(step < group, *join(shuffled((place ^ step) - place))) for step in steps if is_one_run)
    starts = [tirx.if_then_else(condition, *x) for x in zip(values, reducer.identity_element, strict=True)]
    return seq(
        *map(tirx.AllocBuffer, own),
        *keep(starts),
        when(
            size > group, barrier(), *publish(), barrier(), *halvings, *keep(published(place & (group - 1)))
        ),
        *shuffles,
        *(
            tirx.BufferStore(result.source, cell[0].astype(result.source.dtype), result.indices)
            for result, cell in zip(results, own, strict=True)
        ),
    )
