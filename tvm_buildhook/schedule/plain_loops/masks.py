"""Runs the `while` loops of several turns of an independent loop together, each in a lane of a vector.

LLVM never does. A lane whose own loop has ended keeps its variables, until all have ended.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tvm import ir, tirx

from ...tir.data import filled
from ...tir.ir import (
    DIVISIONS,
    Buffer,
    Expr,
    Load,
    Stmt,
    constant,
    dtype,
    loads,
    nodes,
    operator,
    parts_of,
    rewrite,
    same,
    seq,
    statements,
    store,
    substitute,
    with_new_variables,
)
from ...tir.styles import is_variable

_LANES = 16  # several vectors on most levels, which hides the latency of each one's chain
_INSTRUCTIONS = ("fabs", "sqrt", "floor", "ceil", "trunc")


def _split(loop: Stmt) -> tuple[list[Stmt], Stmt, list[Stmt]] | None:
    parts = parts_of(loop.body)
    at = next((at for at, part in enumerate(parts) if isinstance(part, tirx.While)), None)
    return None if at is None else (parts[:at], parts[at], parts[at + 1 :])


def suits(loop: Stmt) -> bool:
    """Say whether it has a `while` that only does arithmetic on variables, and on elements that stay put."""
    if loop.step is not None or not (found := _split(loop)):
        return False
    repeated, own = found[1], {x.buffer for x in statements(loop, tirx.AllocBuffer)}
    branches = statements(repeated, tirx.IfThenElse)
    choices = [[x.then_case, x.else_case] for x in branches] + nodes(
        repeated, (tirx.Select, tirx.And, tirx.Or)
    )
    elements = [load for load in loads(repeated) if not is_variable(load.source)]
    kinds = tirx.SeqStmt, tirx.BufferStore, tirx.AllocBuffer, tirx.IfThenElse
    return (
        all(map(is_variable, own))
        and not statements(loop, tirx.Bind)
        and all(isinstance(stmt, kinds) for stmt in statements(repeated.body, tirx.Stmt))
        and all(x.buffer in own and dtype(x.value) != "bool" for x in statements(repeated, tirx.BufferStore))
        and all(operator(call) in _INSTRUCTIONS for call in nodes(repeated, ir.Call))
        and all("float" in dtype(x) or constant(x.b) for x in nodes(repeated, DIVISIONS))
        and all(is_variable(load.source) for load in loads([repeated.condition, choices]))
        and not loads([load.indices for load in elements])
    )


class _Lanes:
    def __init__(self, loop: Stmt) -> None:
        self.lane = tirx.Var("lane", loop.loop_var.ty)
        self.arrays: list[Buffer] = []
        self._homes = {
            x.buffer: self.new(x.buffer.dtype, x.buffer.name) for x in statements(loop, tirx.AllocBuffer)
        }

    def new(self, kind: object, name: str) -> Load:
        """Give a lane's element of a new array."""
        self.arrays.append(tirx.decl_buffer((_LANES,), str(kind), name, scope="local", layout=None))
        return tirx.BufferLoad(self.arrays[-1], [self.lane])

    def moved(self, root: Any) -> Any:
        """Give each variable's use to a lane's element."""

        def move(node: Any) -> Any:
            if isinstance(node, tirx.AllocBuffer):
                return seq()
            if isinstance(node, ir.TensorLoad):
                return self._homes.get(node.source, node)
            return store(self._homes[node.buffer], node.value) if node.buffer in self._homes else node

        return rewrite(root, (tirx.AllocBuffer, ir.TensorLoad, tirx.BufferStore), move)

    def each(self, body: Stmt, count: Expr = None) -> Stmt:
        """Run `body` in all lanes at once, or in the first `count` one after another."""
        kind = tirx.ForKind.VECTORIZED if count is None else tirx.ForKind.SERIAL
        extent = tirx.const(_LANES, dtype(self.lane)) if count is None else count
        return with_new_variables(tirx.For(self.lane, extent * 0, extent, kind, body))

    def masked(self, body: Stmt, mask: Load) -> Iterator[Stmt]:
        for stmt in parts_of(body):
            if isinstance(stmt, tirx.BufferStore):
                element = tirx.BufferLoad(stmt.buffer, stmt.indices)
                yield self.each(store(element, tirx.Select(mask > 0, stmt.value, element)))
            elif isinstance(stmt, tirx.IfThenElse):
                taken, other = self.new("int32", "taken"), self.new("int32", "other")
                yield self.each(store(taken, tirx.Select(stmt.condition, mask, filled(mask, 0))))
                yield self.each(store(other, mask - taken))
                yield from self.masked(stmt.then_case, taken)
                yield from self.masked(seq() if stmt.else_case is None else stmt.else_case, other)


def write(loop: Stmt) -> Stmt:
    """Give a loop of the same kind over strips of its turns."""
    lanes, strip, found = _Lanes(loop), tirx.Var("strip", loop.loop_var.ty), _split(loop)
    assert found is not None
    turn = {loop.loop_var: loop.min + strip * _LANES + lanes.lane}
    before, repeated, after = substitute([seq(*found[0]), found[1], seq(*found[2])], turn)
    active, copies = lanes.new("int32", "active"), list[tuple[Load, Expr]]()

    def copy(value: Expr) -> Expr:
        """A lane reads an element once, and only if its loop runs."""
        if is_variable(value.source):
            return value
        if not any(same(value, other) for _, other in copies):
            copies.append((lanes.new(dtype(value), "copy"), value))
        return next(own for own, other in copies if same(value, other))

    body = lanes.moved(rewrite(repeated.body, ir.TensorLoad, copy))
    test = lanes.moved(repeated.condition)
    goes_on = store(active, tirx.Select(test, active, filled(active, 0)))
    steps = seq(*lanes.masked(body, active), lanes.each(goes_on))
    start = seq(store(active, filled(active, 1)), *(store(own, value) for own, value in copies))
    count = tirx.min(loop.extent - strip * _LANES, _LANES)
    is_any = functools.reduce(tirx.BitwiseOr, (active.source[at] for at in range(_LANES))) > 0
    body = seq(
        *map(tirx.AllocBuffer, lanes.arrays),
        *(lanes.each(store(own := x[lanes.lane], filled(own, 0))) for x in lanes.arrays),
        lanes.each(seq(lanes.moved(before), tirx.IfThenElse(test, start, None)), count),
        tirx.While(is_any, steps),
        lanes.each(lanes.moved(after), count),
    )
    return tirx.For(strip, strip * 0, tirx.ceildiv(loop.extent, _LANES), loop.kind, body)
