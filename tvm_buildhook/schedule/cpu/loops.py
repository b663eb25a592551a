"""The one place where loops, scratch buffers and stores are made."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tvm import ir, sym, tirx

from ...tir.data import INDEX_CELL
from ...tir.ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    Var,
    constant,
    dtype,
    nodes,
    operator,
    product,
    rewrite,
    seq,
    substitute,
    uses,
    widen,
)
from . import elementary
from .machine import Machine

Span: TypeAlias = tuple[Expr, Expr]
"""The start of a range and its length."""
Point: TypeAlias = Mapping[Var, Expr]
"""Values for some of a stage's axes."""
SHUFFLED_DIVISORS = (2, 4, 8)
"""Those of a subscript, as in `w[k // 2]`, for which a vector is one load and a shuffle."""


def parts(total: Expr, size: Expr | int) -> Expr:
    return (total + size - 1) // size


@dataclass(frozen=True, eq=False)
class Storage:
    """A buffer, and the statements that go before its first use and after its last."""

    buffer: Buffer
    acquire: Stmt
    release: Stmt


class Writer:
    """Writes statements for one function.

    A body is a callback from the loop's index to a statement. Each call makes new variables, so that code
    which is written twice, for a vector loop and for its remainder say, shares no definition.
    """

    def __init__(self, machine: Machine, data: set[Var]) -> None:
        self.machine, self.data = machine, data  # the variables that are no indices or sizes
        self.has_threads = not machine.is_dsp
        self._homes: dict[Buffer, tuple[Buffer, list[int]]] = {}
        self._names: dict[Var, Expr] = {}  # those from `bind` that TVM can see through

    def on_one_thread(self) -> Writer:
        """Give a writer for the inside of a task."""
        inner = copy.copy(self)
        inner.has_threads = False
        return inner

    def index(self, value: Expr | int) -> Expr:
        return tirx.IntImm(self.machine.index, value) if isinstance(value, int) else value

    def whole(self, extent: Expr | int) -> Span:
        return self.index(0), self.index(extent)

    def loop(self, extent: Expr | int, body: Callable[[Expr], Stmt], kind: str = "serial") -> Stmt:
        extent = self.index(extent)
        if (count := constant(extent)) is not None and count <= 1:
            return body(self.index(0)) if count == 1 else seq()
        var = tirx.Var("i", self.machine.index)
        return tirx.For(var, self.index(0), extent, tirx.ForKind[kind.upper()], body(var))

    def nest(self, spans: Sequence[Span], body: Callable[[list[Expr]], Stmt]) -> Stmt:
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

    def part(self, number: Expr, size: Expr | int, total: Expr, stmts: list[Stmt]) -> Span:
        """The `number`-th part of `total`, when it is cut into parts of `size`."""
        size = self.index(size)
        if constant(total) is not None and constant(total <= size) == 1:
            return self.whole(total)
        if isinstance(size, tirx.Mul) and constant(size.b):  # TVM is to see what the start is a multiple of
            start = self.bind(number * size.a, stmts) * size.b
        else:
            start = self.bind(number * size, stmts)
        if constant(total) and constant(total % size) == 0:
            return start, size
        # Not min(size, total - start): seeing that bound, LLVM would unroll whole nests of loops.
        return start, self.bind(tirx.min(start + size, total), stmts) - start

    def vector(self, width: int, body: Callable[[Expr], Stmt], most: int | None = None) -> Stmt:
        """One vector, or several if it may have only `most` lanes."""
        if most is None or width == 1:
            return self.loop(width, body, "vectorized")
        if width > most:
            starts = range(0, width, most)
            return seq(*(self.vector(most, lambda i, at=at: body(i + at), most) for at in starts))  # type: ignore[misc]
        head: list[Stmt] = []
        loop = self.loop(width, lambda i: self._spread(body(i), i, width, head), "vectorized")
        return seq(*head, loop)

    def _spread(self, stmt: Stmt, lane: Var, width: int, head: list[Stmt]) -> Stmt:
        """Read elements that several lanes share, as in `w[k // 2]`, with one load and a shuffle."""
        is_guarded = any(operator(call) == "if_then_else" for call in nodes(stmt, ir.Call))
        analyzer = sym.Analyzer()

        def spread(load: Load) -> Load:
            *outer, last = load.indices or [None]
            if not isinstance(last, tirx.FloorDiv) or not uses(last, lane) or uses(outer, lane):
                return load
            share, start = constant(last.b) or 0, analyzer.simplify(last.a - lane)
            if share not in SHUFFLED_DIVISORS or width <= share or uses(start, lane):
                return load
            if not analyzer.can_prove_equal(substitute(start, self._names) % share, 0):
                return load
            run = tirx.BufferLoad(load.source, [*outer, self.ramp(start // share, width // share)])
            # TVM takes no more lanes from a shuffle than go into it.
            shuffled = tirx.Shuffle([run] * share, [tirx.const(i // share) for i in range(width)])
            lanes = self.registers(width, dtype(load))
            head.extend([tirx.AllocBuffer(lanes), tirx.BufferStore(lanes, shuffled, [self.ramp(0, width)])])
            return lanes[lane]

        return stmt if is_guarded else rewrite(stmt, ir.TensorLoad, spread)

    def ramp(self, start: Expr | int, lanes: int) -> Expr:
        """The subscript of a vector that is written out."""
        return tirx.Ramp(self.index(start), self.index(1), lanes)

    def _address(self, element: Load) -> Expr:
        return tirx.call_intrin("handle", "tirx.address_of", rewrite(element, ir.TensorLoad, self._at_home))

    def prefetch(self, element: Load) -> Stmt:
        """Ask for it to be read into the second level of cache."""
        return tirx.Evaluate(tirx.call_intrin("void", "tirx.prefetch", self._address(element), 0, 2, 1))

    def copy(self, to: Load, source: Load, size: Expr) -> Stmt:
        """Copy `size` bytes, from those elements on."""
        return tirx.Evaluate(tirx.call_extern("handle", "memmove", *map(self._address, (to, source)), size))

    def bind(self, value: Expr, stmts: list[Stmt]) -> Expr:
        """Name `value` at the end of `stmts`, so that it is computed there and once."""
        if isinstance(value, (tirx.IntImm, ir.Var)):
            return value
        var = tirx.Var("at", value.ty)
        if isinstance(value, tirx.Mul) and constant(value.b) and isinstance(value.a, ir.Var):
            self._names[var] = value
        else:
            # TVM's passes and its code generator expand every name that they can see through, and take
            # seconds over nested minima and quotients. They cannot see through memory; LLVM can.
            cell = self.registers(1, self.machine.index, INDEX_CELL)
            stmts += [tirx.AllocBuffer(cell), tirx.BufferStore(cell, value, [self.index(0)])]
            value = cell[self.index(0)]
        stmts.append(tirx.Bind(var, value))
        return var

    def registers(self, count: int, dtype: str, name: str = "acc") -> Buffer:
        """A small buffer of a fixed size, on the stack until LLVM moves it into registers."""
        return tirx.decl_buffer((self.index(count),), dtype, name, scope="local", layout=None)

    def allocate(self, buffer: Buffer) -> Storage:
        """Memory for a buffer of any size: from the heap, unless it is a constant under 1 KiB."""
        shape = (tirx.max(self._count(buffer.shape), self.index(1)),)
        kind = str(buffer.dtype)
        memory = tirx.decl_buffer(shape, kind, buffer.name, scope=buffer.scope(), layout=None)
        # TVM shrinks a buffer to its estimate of the part in use, which is slow to make and means nothing
        # under the names from `bind`. It leaves alone a buffer that is reached through a view.
        acquire = seq(tirx.AllocBuffer(memory), tirx.DeclBuffer(buffer, data=memory.data))
        # A fault of TVM's StorageRewrite: its check that a statement may overwrite the buffer that it is the
        # last to read is blind to views. With this store as the last use, the question never comes up.
        release = tirx.BufferStore(memory, tirx.const(0, kind), [self.index(0)])
        return Storage(buffer, acquire, release)

    def scratch(self, count: Expr, dtype: str, name: str) -> Storage:
        """A new flat buffer."""
        return self.allocate(tirx.decl_buffer((count,), dtype, name, scope="global", layout=None))

    def relocate(self, buffer: Buffer, without: Sequence[int] = ()) -> Storage:
        """A flat buffer in the place of `buffer` less the dimensions `without`, for all later stores."""
        dims = [dim for dim in range(len(buffer.shape)) if dim not in without]
        home = self.scratch(self._count([buffer.shape[dim] for dim in dims]), str(buffer.dtype), buffer.name)
        self._homes[buffer] = home.buffer, dims
        return home

    def _count(self, shape: Sequence[Expr]) -> Expr:
        return product((widen(extent, self.machine.index) for extent in shape), self.machine.index)

    def store(self, element: Load, value: Expr, point: Point | None = None) -> Stmt:
        """`element = value`, with the axes in both at `point`."""
        pair = substitute([element, value], point or {})
        element, value = rewrite(pair, ir.TensorLoad, self._at_home)
        if not self.machine.is_dsp:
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
