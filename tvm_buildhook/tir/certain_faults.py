"""Finds the accesses that are out of bounds whatever the arguments, for any build to warn of."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import tvm_ffi
from tvm import ir, s_tir, sym, tirx

from .bounds import line_of, phrase
from .ir import Buffer, Expr, Stmt, constant, loads, operator, same, statements, substitute, uses

_MOST_LOOPS = 4  # in one index, of which each doubles the work


def _faults(
    body: Stmt, stray: Callable[[Expr, Expr], Expr | None], skips_choices: bool
) -> list[tuple[str, str]]:
    """`stray` takes an index and a size, and gives a value of the index that is outside, or None."""
    found, owners = [], [body]

    def access(verb: str, buffer: Buffer, indices: Sequence[Expr]) -> None:
        for axis, (index, size) in enumerate(zip(indices, buffer.shape, strict=False)):
            if (value := stray(index, size)) is not None:
                text = f"{phrase(verb, buffer, axis)}: the index is {value}, and the size is {size}"
                found.append((line_of(owners[-1]), re.sub(r"T\.int64\((-?\d+)\)", r"\1", text)))

    def enter(stmt: Stmt) -> None:
        owners.append(stmt)
        if isinstance(stmt, tirx.BufferStore):
            access("writes", stmt.buffer, stmt.indices)

    def skip(node: Expr) -> object:
        is_choice = not isinstance(node, ir.Call) or operator(node) == "if_then_else"
        is_skipped = skips_choices if is_choice else operator(node) == "address_of"
        return tvm_ffi.WalkResult.SKIP if is_skipped else None

    visitors = [
        (tirx.Stmt, enter),
        (ir.TensorLoad, lambda load: access("reads", load.source, load.indices)),
        ((ir.Call, tirx.Select, tirx.And, tirx.Or), skip),
    ]
    tvm_ffi.structural_walk(body, visitors, order="pre")
    return found


def _stray_constant(index: Expr, size: Expr) -> Expr | None:
    value = constant(index)
    is_outside = index.same_as(size) if value is None else value < 0 or 0 < (constant(size) or 0) <= value
    return index if is_outside else None


def _faults_at_ends(body: Stmt) -> list[tuple[str, str]]:
    """Try each index in its loops' first and last turns, if nothing but the loops decides what runs."""
    loops = {loop.loop_var: loop for loop in statements(body, tirx.For)}
    blocks = statements(body, s_tir.SBlockRealize)
    axes = {a.var: value for b in blocks for a, value in zip(b.block.iter_vars, b.iter_values, strict=True)}
    limits = [end for loop in loops.values() for end in (loop.min, loop.extent) if constant(end) is None]
    if (
        statements(body, (tirx.IfThenElse, tirx.While))
        or any(constant(block.predicate) != 1 for block in blocks)
        or any(loop.step is not None or constant(loop.extent) == 0 for loop in loops.values())
        or loads(limits)
        or uses(limits, *loops, *axes)
    ):
        return []
    ranges = {**loops, **{axis.var: axis.dom for block in blocks for axis in block.block.iter_vars}}

    def stray_end(index: Expr, size: Expr) -> Expr | None:
        own = ranges.get(index)
        if own is not None and constant(own.min) == 0 and same(own.extent, size):
            return None  # as most are, which need no proof
        index, analyzer = substitute(index, axes), sym.Analyzer()
        turns = {var: (at.min, at.min + at.extent - 1) for var, at in loops.items() if uses(index, var)}
        if not 0 < len(turns) <= _MOST_LOOPS or index.ty.dtype.lanes != 1 or loads(index):
            return None
        corners = (dict(zip(turns, corner, strict=True)) for corner in itertools.product(*turns.values()))
        ends = (analyzer.simplify(substitute(index, corner)) for corner in corners)
        return next((end for end in ends if analyzer.can_prove(tirx.any(end < 0, end >= size))), None)

    return _faults(body, stray_end, skips_choices=True)


def certain_faults(functions: Sequence[tirx.PrimFunc]) -> Iterator[tuple[str, str]]:
    """Give the place of each, if it is known, and its text."""
    for func in functions:
        yield from _faults(func.body, _stray_constant, skips_choices=False)
        yield from _faults_at_ends(func.body)
