"""The one place where loops, scratch buffers and stores are made."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tvm import ir, tirx

from . import elementary
from .ir import Buffer, Expr, Load, Stmt, Var, constant, product, rewrite, seq, substitute, widen
from .machine import Machine

Span: TypeAlias = tuple[Expr, Expr]
"""The start of a range and its length."""
Point: TypeAlias = Mapping[Var, Expr]
"""Values for some of a stage's axes."""


class Writer:
    """Writes statements for one function.

    A body is a callback from the loop's index to a statement. Each call makes new variables, so that code
    which is written twice, for a vector loop and for its remainder say, shares no definition.
    """

    def __init__(self, machine: Machine, pinned: Sequence[Buffer]) -> None:
        self.machine = machine
        self.pinned = pinned
        self._homes: dict[Buffer, tuple[Buffer, list[int]]] = {}

    def index(self, value: Expr | int) -> Expr:
        return tirx.IntImm(self.machine.index, value) if isinstance(value, int) else value

    def whole(self, extent: Expr | int) -> Span:
        return self.index(0), self.index(extent)

    def loop(self, extent: Expr | int, body: Callable[[Expr], Stmt], kind: str = "serial") -> Stmt | None:
        extent = self.index(extent)
        if (count := constant(extent)) is not None and count <= 1:
            return body(self.index(0)) if count == 1 else None
        var = tirx.Var("i", self.machine.index)
        return tirx.For(var, self.index(0), extent, tirx.ForKind[kind.upper()], seq(body(var)))

    def nest(self, spans: Sequence[Span], body: Callable[[list[Expr]], Stmt]) -> Stmt | None:
        if not spans:
            return body([])
        start, length = spans[0]
        return self.loop(length, lambda i: self.nest(spans[1:], lambda rest: body([start + i, *rest])))

    def strips(self, span: Span, widths: Sequence[int], body: Callable[[Expr, int], Stmt]) -> Stmt:
        """Cover `span` with as many strips as fit of each width in turn. Each width divides the last."""
        start, length = span
        parts = []
        for width in sorted({*widths, 1}, reverse=True):

            def strip(i: Expr, start: Expr = start, width: int = width) -> Stmt:
                return body(start + i * width, width)

            count = length // width
            parts.append(self.loop(count, strip))
            start, length = start + count * width, length % width
        return seq(*parts)

    def vector(self, width: int, body: Callable[[Expr], Stmt]) -> Stmt:
        return self.loop(width, body, "vectorized")

    def bind(self, value: Expr, stmts: list[Stmt]) -> Expr:
        """Name `value` at the end of `stmts`, so that it is computed there and once. It is not negative."""
        if isinstance(value, (tirx.IntImm, ir.Var)):
            return value
        var = tirx.Var("at", value.ty)
        if not (isinstance(value, tirx.Mul) and constant(value.b)):
            # TVM's simplifier expands every name that it can see through, in each of its passes, and takes
            # seconds over nested minima and quotients. It cannot see through this call; LLVM can.
            value = tirx.call_llvm_intrin(self.machine.index, "llvm.smax", value, self.index(0))
        stmts.append(tirx.Bind(var, value))
        return var

    def registers(self, count: int, dtype: str) -> Buffer:
        """A small buffer of a fixed size, on the stack until LLVM moves it into registers."""
        return tirx.decl_buffer((self.index(count),), dtype, "acc", scope="local", layout=None)

    def scratch(self, count: Expr, dtype: str, name: str) -> Buffer:
        """A buffer of any size. TVM takes it from the heap unless it is a constant under 1 KiB."""
        return tirx.decl_buffer((tirx.max(count, self.index(1)),), dtype, name, scope="global", layout=None)

    def relocate(self, buffer: Buffer, without: Sequence[int] = ()) -> Stmt:
        """Allocate flat storage for `buffer` less the dimensions `without`. Later stores and loads use it."""
        dims = [dim for dim in range(len(buffer.shape)) if dim not in without]
        count = product((widen(buffer.shape[dim], self.machine.index) for dim in dims), self.machine.index)
        home = self.scratch(count, str(buffer.dtype), buffer.name)
        self._homes[buffer] = home, dims
        return tirx.AllocBuffer(home)

    def store(self, element: Load, value: Expr, point: Point | None = None) -> Stmt:
        """`element = value`, with the axes in both at `point`."""
        pair = substitute([element, value], point or {})
        element, value = rewrite(pair, ir.TensorLoad, self._at_home)
        if not self.machine.hexagon:
            value = rewrite(value, ir.Call, elementary.expand)
        return tirx.BufferStore(element.source, value, element.indices)

    def _at_home(self, load: Load) -> Load:
        if load.source not in self._homes:
            return load
        home, dims = self._homes[load.source]
        offset = self.index(0)
        for dim in dims:
            offset = offset * widen(load.source.shape[dim], self.machine.index) + load.indices[dim]
        return tirx.BufferLoad(home, [offset])
