"""Finds the accesses that may be out of bounds, and makes a kernel check them.

The CPU raises at the first that fails. A GPU cannot, so there a failed load gives zero, a failed store is
dropped, and each notes its index in a table that the host reads after the launches. embedded/faults.c is the
other end.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import ir, s_tir, sym, tirx
from tvm.target import Target

from ..util.files import relative_name
from . import meaning
from .data import filled
from .ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    Var,
    changed_block,
    dtype,
    loads,
    operator,
    seq,
    statements,
    substitute,
    uses,
)
from .meaning.opaque import opaque
from .passes import map_functions
from .styles import starts_threads

_ATTRIBUTE = "tvm_buildhook.checked"
_WORDS = 4  # in an entry of the table: an index and a size, each in two halves, as some devices lack int64


def line_of(stmt: Stmt) -> str:
    span = stmt.span
    return f"{relative_name(Path(str(span.source_name.name)), Path.cwd())}:{span.line}" if span else ""


def phrase(verb: str, buffer: Buffer, axis: int) -> str:
    return f"{verb} '{buffer.name}' out of bounds" + f" on axis {axis}" * (len(buffer.shape) > 1)


@dataclass(frozen=True)
class _Doubt:
    """An index that is not proved to be within its axis."""

    text: str
    index: Expr
    size: Expr
    is_reached: Expr  # within its statement

    @property
    def holds(self) -> Expr:
        # If TVM saw the index, it would solve the test for the loops' variables, and may then divide by zero.
        index = opaque(self.index)
        return tirx.And(index >= 0, index < self.size)


def _all(conditions: Sequence[Expr]) -> Expr:
    return functools.reduce(tirx.And, conditions) if conditions else tirx.const(True)


def _lanes(index: Expr) -> list[Expr]:
    """Give the scalars that must be in bounds for a vector of indices to be."""
    if isinstance(index, tirx.Ramp):
        return [index.base, index.base + index.stride * (index.lanes - 1)]
    if isinstance(index, tirx.Broadcast):
        return [index.value]
    count = index.ty.dtype.lanes
    return [index] if count == 1 else [tirx.Shuffle([index], [tirx.const(lane)]) for lane in range(count)]


def _atomic_cells(node: Expr) -> list[Load]:
    """Give the elements that `node` updates, if it calls an atomic intrinsic or external function."""
    if not operator(node) or not node.args:
        return []
    if "atomic" not in f"{operator(node)} {getattr(node.args[0], 'value', '')}".lower():
        return []
    return [argument.args[0] for argument in node.args if operator(argument) == "address_of"]


class _Checker:
    """Rewrites statements so that each doubt is tested before them. A subclass says what a failure does."""

    def __init__(self) -> None:
        self.count = 0
        self._untestable = [tirx.ForKind.VECTORIZED]  # the loops that are made serial if they have a test
        self._analyzer = sym.Analyzer()
        self._parents: dict[Buffer, Any] = {}  # the region that each matched buffer stands for
        self._doubts: list[_Doubt] = []  # of the statement at hand
        self._guards: list[Expr] = []
        self._place = ""
        self._is_on_device = False

    def fail(self, doubt: _Doubt) -> Stmt:
        return seq()

    def guarded(self, value: Expr, holds: Expr) -> Expr:
        return tirx.if_then_else(holds, value, filled(value, 0))

    def may_go_on(self, condition: Expr) -> Expr:
        return condition

    @contextlib.contextmanager
    def _assuming(self, condition: Expr) -> Iterator[None]:
        """Let proofs use `condition`, but for its parts that read memory, which a store may change."""
        parts = [condition]
        with contextlib.ExitStack() as scopes:
            for part in parts:
                if isinstance(part, tirx.And) or operator(part) == "likely":
                    parts += [part.a, part.b] if isinstance(part, tirx.And) else part.args
                elif dtype(part) == "bool" and not loads(part):
                    scopes.enter_context(
                        self._analyzer.constraint_scope(self._analyzer.rewrite_simplify(part))
                    )
            yield

    @contextlib.contextmanager
    def _looping(self, var: Var, start: Expr, extent: Expr) -> Iterator[None]:
        if not loads([start, extent]):
            self._analyzer.bind(var, ir.Range.from_min_extent(start, extent), True)
        with self._assuming(tirx.And(var >= start, var < start + extent)):
            yield

    def _name(self, var: Var, value: Expr) -> None:
        if isinstance(value.ty, ir.PrimType) and "int" in dtype(value) and not loads(value):
            self._analyzer.bind(var, value, True)

    def _test(self, verb: str, buffer: Buffer, indices: Sequence[Expr]) -> list[Expr]:
        """Note the doubts about one access, and give their conditions."""
        first = len(self._doubts)
        for axis, (lanes, size) in enumerate(zip(indices, buffer.shape, strict=False)):
            for index in _lanes(lanes):
                wide = "int64" if {dtype(index), dtype(size)} & {"int64", "uint64", "uint32"} else "int32"
                text = f"it {phrase(verb, buffer, axis)}" + f", at {self._place}" * bool(self._place)
                doubt = _Doubt(text, index.astype(wide), size.astype(wide), _all(self._guards))
                if loads(index) or not (
                    self._analyzer.can_prove(index >= 0) and self._analyzer.can_prove(index < size)
                ):
                    self._doubts.append(doubt)
        conditions = [doubt.holds for doubt in self._doubts[first:]]
        if (parent := self._parents.get(buffer)) is None:
            return conditions
        starts, outer = [part.min for part in parent.region], len(parent.region) - len(indices)
        inner = [start + index for start, index in zip(starts[outer:], indices, strict=True)]
        return conditions + self._test(verb, parent.source, [*starts[:outer], *inner])

    def _under(self, condition: Expr, value: Expr) -> Expr:
        if dtype(condition) != "bool":
            return self._value(value)
        self._guards.append(condition)
        with self._assuming(condition):
            value = self._value(value)
        self._guards.pop()
        return value

    def _value(self, root: Expr) -> Expr:
        """Give an expression that is safe to evaluate."""

        def element(load: Any) -> Expr:
            return tirx.BufferLoad(load.source, list(map(self._value, load.indices)))

        def visit(node: Any, mutator: Any) -> Expr:
            if isinstance(node, ir.Var):
                return node
            if isinstance(node, ir.TensorLoad):
                node = element(node)
                conditions = self._test("reads", node.source, node.indices)
                return self.guarded(node, _all(conditions)) if conditions else node
            if isinstance(node, tirx.And | tirx.Or):
                first = self._value(node.a)
                return type(node)(
                    first, self._under(first if isinstance(node, tirx.And) else tirx.Not(first), node.b)
                )
            if isinstance(node, tirx.Select) or operator(node) == "if_then_else":
                test, yes, no = (
                    node.args if operator(node) else (node.condition, node.true_value, node.false_value)
                )
                test = self._value(test)
                choose = tirx.if_then_else if operator(node) else tirx.Select
                return choose(test, self._under(test, yes), self._under(tirx.Not(test), no))
            if isinstance(node, tirx.Let):
                value, first = self._value(node.value), len(self._doubts)
                body = self._value(node.body)
                self._doubts[first:] = [
                    _Doubt(d.text, *substitute([d.index, d.size, d.is_reached], {node.var: value}))
                    for d in self._doubts[first:]
                ]
                return tirx.Let(node.var, value, body)
            if operator(node) == "address_of" and isinstance(node.args[0], ir.TensorLoad):
                return ir.Call(node.op, [element(node.args[0])], ret_ty=node.ty)
            node = mutator.default_mutate(node)
            cells = _atomic_cells(node)
            conditions = [c for cell in cells for c in self._test("writes", cell.source, cell.indices)]
            return self.guarded(node, _all(conditions)) if conditions else node

        kinds = (ir.Var, ir.TensorLoad, ir.Call, tirx.And, tirx.Or, tirx.Select, tirx.Let)
        return tvm_ffi.structural_mutate(root, (kinds, visit)) if loads(root) else root

    def _tests(self) -> Stmt:
        """Give the statements that test the doubts so far."""
        doubts, self._doubts = self._doubts, []
        self.count += len(doubts)
        return seq(
            *(tirx.IfThenElse(tirx.And(d.is_reached, tirx.Not(d.holds)), self.fail(d), None) for d in doubts)
        )

    def statement(self, stmt: Stmt) -> Stmt:
        if stmt is None:
            return None
        if not self._is_on_device and isinstance(stmt, tirx.For | tirx.AttrStmt) and starts_threads(stmt):
            self._is_on_device = True
            stmt = self.statement(stmt)
            self._is_on_device = False
            return stmt
        if isinstance(stmt, tirx.SeqStmt):
            return seq(*map(self.statement, stmt.seq))
        self._place = line_of(stmt)
        if isinstance(stmt, tirx.BufferStore):
            value, indices = self._value(stmt.value), list(map(self._value, stmt.indices))
            store = tirx.BufferStore(stmt.buffer, value, indices)
            conditions = self._test("writes", stmt.buffer, indices)
            return seq(self._tests(), tirx.IfThenElse(_all(conditions), store, None) if conditions else store)
        if isinstance(stmt, tirx.Bind):
            self._name(stmt.var, value := self._value(stmt.value))
            return seq(self._tests(), tirx.Bind(stmt.var, value))
        if isinstance(stmt, tirx.Evaluate) and operator(stmt.value) != "assume":
            value = self._value(stmt.value)
            return seq(self._tests(), tirx.Evaluate(value))
        if isinstance(stmt, tirx.IfThenElse):
            condition, tests = self._value(stmt.condition), self._tests()
            with self._assuming(condition):
                then = self.statement(stmt.then_case)
            with self._assuming(tirx.Not(condition)):
                return seq(tests, tirx.IfThenElse(condition, then, self.statement(stmt.else_case)))
        if isinstance(stmt, tirx.While):
            condition, tests = self._value(stmt.condition), self._tests()
            return seq(tests, tirx.While(self.may_go_on(condition), seq(self.statement(stmt.body), tests)))
        if isinstance(stmt, tirx.For):
            return self._loop(stmt)
        if isinstance(stmt, s_tir.SBlockRealize):
            return self._block(stmt)
        if isinstance(stmt, tirx.AttrStmt):
            is_thread = stmt.attr_key in ("thread_extent", "virtual_thread")
            with (
                self._looping(stmt.node.var, stmt.value * 0, stmt.value)
                if is_thread
                else contextlib.nullcontext()
            ):
                return tirx.AttrStmt(stmt.node, stmt.attr_key, stmt.value, self.statement(stmt.body))
        return stmt

    def _loop(self, loop: tirx.For) -> Stmt:
        start, extent = self._value(loop.min), self._value(loop.extent)
        tests = self._tests()
        before = self.count
        with self._looping(loop.loop_var, start, extent):
            body = self.statement(loop.body)
        kind, notes = loop.kind, dict(loop.annotations)
        if self.count > before:  # a test is no stage of a pipeline
            kind = tirx.ForKind.SERIAL if kind in self._untestable else kind
            notes = {key: note for key, note in notes.items() if not key.startswith("software_pipeline")}
        return seq(
            tests, tirx.For(loop.loop_var, start, extent, kind, body, loop.thread_binding, notes, loop.step)
        )

    def _block(self, realize: s_tir.SBlockRealize) -> Stmt:
        block, predicate = realize.block, self._value(realize.predicate)
        values, tests = [self._under(predicate, value) for value in realize.iter_values], self._tests()
        self._parents |= {match.buffer: match.source for match in block.match_buffers}
        with self._assuming(predicate):
            for axis, value in zip(block.iter_vars, values, strict=True):
                self._name(axis.var, value)
            block = changed_block(block, init=self.statement(block.init), body=self.statement(block.body))
        return seq(tests, s_tir.SBlockRealize(values, predicate, block))


class _OnCpu(_Checker):
    def __init__(self, has_reporter: bool) -> None:
        super().__init__()
        self._has_reporter = has_reporter
        if not has_reporter:  # TVM's runtime drops the error of a parallel loop that it runs on one thread
            self._untestable.append(tirx.ForKind.PARALLEL)

    def fail(self, doubt: _Doubt) -> Stmt:
        if not self._has_reporter:
            return tirx.AssertStmt(doubt.holds, ir.StringImm("IndexError"), [ir.StringImm(doubt.text)])
        return tirx.Evaluate(
            tirx.call_packed("tvm_buildhook.report_fault", doubt.text, doubt.index, doubt.size)
        )


class _OnGpu(_OnCpu):
    """Notes a thread's faults in a table. The code between launches runs on the CPU, and raises at once."""

    def __init__(self) -> None:
        super().__init__(has_reporter=True)
        self._table = tirx.decl_buffer((1,), "int32", "faults")  # its size is known only at the end
        self._texts: list[str] = []

    def fail(self, doubt: _Doubt) -> Stmt:
        if not self._is_on_device:
            return super().fail(doubt)
        self._texts.append(doubt.text)
        top = min(32, doubt.index.ty.dtype.bits - 1)
        words = [
            word.astype("int32") for value in (doubt.index, doubt.size + 1) for word in (value, value >> top)
        ]
        stores = {0: tirx.const(1), **dict(enumerate(words, _WORDS * len(self._texts)))}
        return seq(*(tirx.BufferStore(self._table, word, [at]) for at, word in stores.items()))

    def may_go_on(self, condition: Expr) -> Expr:
        """A loop that looks for a value would never find it among zeros."""
        is_sound = tirx.EQ(tirx.BufferLoad(self._table, [0]), tirx.const(0))
        return tirx.And(condition, is_sound) if self._is_on_device else condition

    def with_table(self, body: Stmt, device_type: int) -> Stmt:
        if not uses(body, self._table):
            return body
        entries = len(self._texts) + 1
        table = tirx.decl_buffer((_WORDS * entries,), "int32", "faults")

        def exchange(*texts: str) -> Stmt:
            return tirx.Evaluate(
                tirx.call_packed("tvm_buildhook.exchange_faults", device_type, table.data, entries, *texts)
            )

        def surround(inner: Stmt) -> Stmt:
            return seq(tirx.AllocBuffer(table), exchange(), inner, exchange("\n".join(self._texts)))

        body = substitute(body, {self._table: table})
        if isinstance(body, s_tir.SBlockRealize) and not body.block.iter_vars:
            return s_tir.SBlockRealize(
                [], body.predicate, changed_block(body.block, body=surround(body.block.body))
            )
        return surround(body)


def is_proved(functions: Sequence[tirx.PrimFunc]) -> bool:
    """Say whether every access is within bounds, whatever the arguments."""
    checker = _Checker()
    for func in functions:
        checker.statement(func.body)
    return not checker.count


def mark(functions: Sequence[tirx.PrimFunc], has_reporter: bool) -> tirx.PrimFunc:
    """Ask for checks in the first function. The mark has the lines that they quote, for the cache's key."""
    places = dict.fromkeys(line_of(stmt) for func in functions for stmt in statements(func.body, tirx.Stmt))
    return functions[0].with_attr(_ATTRIBUTE, [has_reporter, " ".join(places)])


def is_marked(func: tirx.PrimFunc) -> bool:
    return _ATTRIBUTE in func.attrs


def add_checks(module: tvm.IRModule, target: Target, is_gpu: bool) -> tvm.IRModule:
    """Rewrite a marked kernel, which has its schedule by now, and the functions that it calls."""
    (kernel,) = filter(is_marked, module.functions.values())

    def check(func: tirx.PrimFunc) -> tirx.PrimFunc:
        if not is_gpu:
            return func.with_body(_OnCpu(bool(kernel.attrs[_ATTRIBUTE][0])).statement(func.body))
        if not is_marked(func):  # the table is the kernel's own
            return func
        checker = _OnGpu()
        return func.with_body(
            checker.with_table(checker.statement(func.body), target.get_target_device_type())
        )

    if meaning.is_prepared(kernel):
        module = map_functions(module, meaning.expand_reductions)
    passes = [
        tirx.transform.InlinePrivateFunctions(),
        s_tir.transform.CanonicalizeLoop(),
        s_tir.transform.LowerCrossThreadReduction(),  # which knows a reduction by its one store
        s_tir.transform.LowerInitBlock(),
    ]
    return map_functions(tvm.transform.Sequential(passes)(module), check)
