"""Writes the launches of any statement. What cannot be shared out runs in order, in one thread."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, s_tir, tirx

from ...tir.analysis.accesses import jumps_in
from ...tir.ir import (
    Expr,
    Stmt,
    among,
    below,
    dtype,
    loads,
    nodes,
    parts_of,
    rewrite,
    seq,
    statements,
    store,
    substitute,
    uses,
    widen,
    with_new_variables,
)
from ...util.errors import BuildError
from ..stages import Axis
from .dependence import Nest
from .threads import BLOCK, allocated_in, axis_of, count, flatten, in_scope, thread_for_each, when

# A scatter of this many elements is over before the launches that would look for repeated positions.
_SHORT_SCATTER = 32
OWNERS = "tbh_owners"


class Writer:
    def __init__(self, kernel: tirx.PrimFunc, index: str, limit: int) -> None:
        self._kernel, self._index, self._limit = kernel, index, limit
        declarations = statements(kernel.body, tirx.DeclBuffer)
        self._views = [var for node in declarations for var in (node.buffer, *nodes(node.data, ir.Var))]

    def write(self, stmt: Stmt) -> Stmt:
        # What becomes of an assertion inside a block is up to each target, as in a scheduled kernel.
        in_blocks = statements(statements(stmt, s_tir.SBlock), tirx.AssertStmt)
        if not all(among(assertion, in_blocks) for assertion in statements(stmt, tirx.AssertStmt)):
            raise BuildError("it has an assertion in a loop or about a tensor's elements")
        return seq(*map(self._nest, self._distributed(stmt)))

    def is_over_steps(self, stmt: Stmt) -> bool:
        """Say whether only each turn of it has work to share, as in a loop over time. The host runs that."""
        if not isinstance(stmt, tirx.For) or loads([stmt.min, stmt.extent]) or jumps_in(stmt.body):
            return False
        parts, whole = parts_of(stmt.body), Nest(self._kernel, stmt, self._views)
        if not all(isinstance(part, tirx.For) for part in parts) or whole.parallel_loops() or whole.scatter():
            return False
        shared = (self._axes(Nest(self._kernel, part, self._views).parallel_loops()) for part in parts)
        return not all(below(count(axes, self._index), BLOCK) for axes in shared)

    def _distributed(self, stmt: Stmt) -> list[Stmt]:
        """Give each nest under an `if` its own test, where the nests cannot change its outcome."""
        stored = [node.buffer for node in statements(stmt, tirx.BufferStore)]
        if not isinstance(stmt, tirx.IfThenElse) or uses(stmt.condition, *stored, *self._views):
            return [stmt]
        parts = [(stmt.condition, part) for part in parts_of(stmt.then_case)]
        if stmt.else_case is not None:
            parts += [(tirx.Not(stmt.condition), part) for part in parts_of(stmt.else_case)]
        if any(isinstance(part, tirx.Bind | tirx.AllocBuffer | tirx.DeclBuffer) for _, part in parts):
            return [stmt]
        return [when(test, nest) for test, part in parts for nest in self._distributed(part)]

    def _nest(self, stmt: Stmt) -> Stmt:
        nest = Nest(self._kernel, stmt, self._views)
        parallel = nest.parallel_loops()
        subscripts = nest.scatter()
        doubtful = [x for x in nest.loops if not among(x, parallel) and uses(subscripts, x.loop_var)]
        size = count(self._axes(doubtful), self._index)
        if below(size, _SHORT_SCATTER + 1):
            return self._launch(stmt, parallel)
        return self._scatter(stmt, subscripts, parallel, doubtful, size > _SHORT_SCATTER)

    def _scatter(
        self,
        stmt: Stmt,
        subscripts: Sequence[tuple[Expr, Expr]],
        parallel: Sequence[Stmt],
        doubtful: Sequence[Stmt],
        is_long: Expr,
    ) -> Stmt:
        """Run the `doubtful` loops in parallel only if the call's data gives each iteration its own element.

        Each iteration writes its number in a table, at its element's place, and then looks whether it stayed.
        """
        every = [*doubtful, *parallel]
        moved = [index for index, _ in subscripts if uses(index, *(loop.loop_var for loop in doubtful))]
        numbered = [loop for loop in every if uses(moved, loop.loop_var)]
        others = [loop.loop_var for loop in every if not among(loop, numbered)]
        kept = [(index, extent) for index, extent in subscripts if not uses(index, *others)]
        table = tirx.decl_buffer([extent for _, extent in kept], "int32", OWNERS)
        owner = tirx.BufferLoad(table, [index for index, _ in kept])
        offsets = [widen(loop.loop_var - loop.min, self._index) for loop in numbered]
        number = flatten(offsets, self._axes(numbered)).astype("int32")
        repeats = tirx.BufferLoad(tirx.decl_buffer((1,), "int32", "repeats"), [0])

        def probe(action: Stmt) -> Stmt:
            return rewrite(stmt, tirx.BufferStore, lambda _: action)

        attempt = seq(
            self._launch(probe(store(owner, number)), every, first=store(repeats, tirx.const(0))),
            self._launch(probe(when(owner != number, store(repeats, tirx.const(1)))), every),
            self._launch(when(repeats == 0, stmt), every),
        )
        in_order = self._launch(when(tirx.any(tirx.Not(is_long), repeats != 0), stmt), parallel)
        return seq(
            tirx.AllocBuffer(table), tirx.AllocBuffer(repeats.source), when(is_long, attempt), in_order
        )

    def _axes(self, loops: Sequence[Stmt]) -> list[Axis]:
        return [axis_of(loop, self._index) for loop in loops]

    def _launch(self, stmt: Stmt, loops: Sequence[Stmt], first: Stmt | None = None) -> Stmt:
        """Launch `stmt` with a thread for each iteration of `loops`. Each thread runs `first` before it."""
        axes = dict(zip((loop.loop_var for loop in loops), self._axes(loops), strict=True))

        def in_thread(loop: Stmt) -> Stmt:
            var = loop.loop_var
            if var in axes:
                return substitute(loop.body, {var: loop.min + axes[var].var.astype(dtype(var))})
            return tirx.For(var, loop.min, loop.extent, tirx.ForKind.SERIAL, loop.body, step=loop.step)

        body = rewrite(stmt, tirx.For, in_thread)
        body = substitute(body, {buffer: in_scope(buffer, "local") for buffer in allocated_in(body)})
        body = with_new_variables(body)  # a nest may be launched in several forms
        body = body if first is None else seq(first, body)
        return thread_for_each(list(axes.values()), body, self._index, self._limit)
