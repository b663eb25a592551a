"""Read a function in block form as a list of formulas. Only what is fully understood becomes one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tvm import ir, s_tir, sym, tirx

from ..tir.forms import MAX_NODES
from ..tir.ir import (
    DIVISIONS,
    Buffer,
    Expr,
    Load,
    Stmt,
    Var,
    among,
    constant,
    dtype,
    is_pure,
    loads,
    nodes,
    operator,
    rewrite,
    same,
    substitute,
    uses,
    widen,
)


@dataclass(frozen=True, eq=False)
class Axis:
    var: Var
    extent: Expr


@dataclass(frozen=True, eq=False)
class Stage:
    """`output = value` at each point of `axes`, and there for each point of `reduced` in turn.

    Each point of `axes` has an element of its own and reads no other's, so points may run in any order.
    Axes are in the order of the output's dimensions, and none has the constant extent 1.
    """

    axes: tuple[Axis, ...]
    reduced: tuple[Axis, ...]
    output: Load
    value: Expr
    init: Expr | None
    """The element's value before a reduction; None for a map."""
    epilogue: tuple[Load, Expr] | None = None
    """An element that a reduction works in, which is only in registers; and the output in terms of it."""
    partner: Stage | None = None
    """A second result over the same axes, as in an argmax. Each `value` reads the old values of both."""

    @property
    def parts(self) -> tuple[Stage, ...]:
        return (self, self.partner) if self.partner else (self,)

    @property
    def outputs(self) -> list[Load]:
        return [part.output for part in self.parts]

    @property
    def buffers(self) -> list[Buffer]:
        return [part.buffer for part in self.parts]

    @property
    def buffer(self) -> Buffer:
        return self.output.source

    @property
    def total(self) -> Load:
        """The element that a reduction works in."""
        return self.epilogue[0] if self.epilogue else self.output

    @property
    def result(self) -> Expr:
        """What a reduction stores, in terms of `total`."""
        return self.epilogue[1] if self.epilogue else self.output

    @property
    def formulas(self) -> list[Expr]:
        own = [self.value] if self.init is None else [self.value, self.init, self.result]
        return [*own, *self.partner.formulas] if self.partner else own

    @property
    def inputs(self) -> list[Load]:
        own = *self.buffers, self.total.source
        return [load for load in loads(self.formulas) if not among(load.source, own)]

    @property
    def is_shifted(self) -> bool:
        """Whether a subscript of its output has an offset, as in `cache[start + i]`."""
        variables = [axis.var for axis in self.axes]
        return not all(constant(i) is not None or among(i, variables) for i in self.output.indices)

    def dimension(self, axis: Axis) -> int:
        return next(dim for dim, index in enumerate(self.output.indices) if uses(index, axis.var))

    def changed(self, change: Callable[[list[Expr]], Sequence[Expr]]) -> Stage:
        """Apply a change to all of its expressions."""
        output, value, *rest = change([self.output, self.value, self.init, *(self.epilogue or ())])
        partner = self.partner and self.partner.changed(change)
        return Stage(self.axes, self.reduced, output, value, rest[0], tuple(rest[1:]) or None, partner)

    def term(self) -> Expr | None:
        """The `t` of a reduction `output = output <op> t` whose terms may be taken in any order."""
        if isinstance(self.value, (tirx.Add, tirx.Mul, tirx.Min, tirx.Max, tirx.And, tirx.Or)):
            for own, term in ((self.value.a, self.value.b), (self.value.b, self.value.a)):
                if same(own, self.total) and not loads(term, self.total.source):
                    return term
        return None


@dataclass(frozen=True, eq=False)
class Verbatim:
    """A statement that stays as it is written."""

    stmt: Stmt


@dataclass(frozen=True, eq=False)
class Rows:
    """Stages that share their first `depth` axes, and at each point of those read only that point's data."""

    stages: tuple[Stage, ...]
    depth: int
    private: tuple[Buffer, ...] = ()
    """Results that no other step uses, so that one row of them is enough."""


@dataclass(frozen=True)
class Program:
    steps: tuple[Stage | Verbatim, ...]
    temporaries: tuple[Buffer, ...]
    """Intermediate buffers that only stages use: free to be inlined, shrunk or moved."""
    shared: tuple[Buffer, ...]
    """Intermediate buffers that verbatim statements use as well."""
    others: tuple[Buffer, ...]
    """Intermediate buffers that no stage uses."""


@functools.lru_cache(4096)
def buffers_of(step: Stage | Verbatim | Rows) -> frozenset[Buffer]:
    """Give those that it needs from outside. Its other variables are among them."""
    if isinstance(step, Rows):
        return frozenset().union(*map(buffers_of, step.stages)).difference(step.private)
    if isinstance(step, Verbatim):
        return frozenset(nodes(step.stmt, ir.Var))
    found = frozenset(nodes([step.output, *step.formulas], ir.Var))
    return found - {step.total.source} if step.epilogue else found


def touches(step: Stage | Verbatim | Rows, buffer: Buffer) -> bool:
    return buffer in buffers_of(step)


def read(func: tirx.PrimFunc, index: str, takes: Callable[[Stage], bool]) -> Program | None:
    """Split `func` into steps with `index` as the type of every axis. None if `takes` accepts no stage."""
    body, allocated = func.body, []
    if isinstance(body, s_tir.SBlockRealize) and not body.block.iter_vars and _plain(body):
        body, allocated = body.block.body, list(body.block.alloc_buffers)
    sizes = [widen(n, index) for param in func.params if tirx.is_buffer_var(param) for n in param.shape]
    steps: list[Stage | Verbatim] = []
    for stmt in _statements(body):
        # These may give a buffer a second name, under which the statements after them change it.
        if isinstance(stmt, tirx.DeclBuffer) or (isinstance(stmt, tirx.Bind) and not is_pure(stmt.value)):
            return None
        found = _stages(stmt, index, [], {})
        if found and not all(map(takes, found)):
            found = None
        steps.extend([_clamped(stage, sizes) for stage in found] if found else [Verbatim(stmt)])
    ours = nodes([[step.output, *step.formulas] for step in steps if isinstance(step, Stage)], ir.Var)
    theirs = nodes([step.stmt for step in steps if isinstance(step, Verbatim)], ir.Var)
    used = [buffer for buffer in allocated if among(buffer, ours)]
    if not ours or any(len(buffer.strides) for buffer in used):
        return None
    return Program(
        tuple(steps),
        temporaries=tuple(buffer for buffer in used if not among(buffer, theirs)),
        shared=tuple(buffer for buffer in used if among(buffer, theirs)),
        others=tuple(buffer for buffer in allocated if not among(buffer, used)),
    )


def _clamped(stage: Stage, sizes: Sequence[Expr]) -> Stage:
    """Raise to zero each extent that could be negative, such as `n - 1`. The `sizes` of arguments cannot."""

    def natural(extent: Expr) -> bool:
        if isinstance(extent, (tirx.Add, tirx.Mul)) and natural(extent.a) and natural(extent.b):
            return True
        return extent.value >= 0 if isinstance(extent, tirx.IntImm) else any(same(extent, n) for n in sizes)

    def clamp(axes: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(a if natural(a.extent) else Axis(a.var, tirx.max(a.extent, 0)) for a in axes)

    return replace(stage, axes=clamp(stage.axes), reduced=clamp(stage.reduced))


def _statements(stmt: Stmt) -> list[Stmt]:
    return (
        [part for item in stmt.seq for part in _statements(item)]
        if isinstance(stmt, tirx.SeqStmt)
        else [stmt]
    )


def _plain(realize: Stmt) -> bool:
    return constant(realize.predicate) == 1 and not realize.block.match_buffers


def _stages(stmt: Stmt, index: str, axes: Sequence[Axis], renamed: dict[Var, Expr]) -> list[Stage] | None:
    """The stages of a statement, under loops that became `axes` and whose variables were `renamed`."""
    if isinstance(stmt, s_tir.SBlockRealize):
        return _block(stmt, index, axes, renamed)
    if not isinstance(stmt, tirx.For) or stmt.kind != tirx.ForKind.SERIAL:
        return None
    if stmt.step is not None and constant(stmt.step) != 1:
        return None
    bounds = [stmt.min, stmt.extent]
    if not is_pure(bounds) or loads(bounds) or uses(bounds, *renamed):
        return None
    var, value = stmt.loop_var, tirx.IntImm(index, 0)
    if constant(stmt.extent) != 1:
        value = tirx.Var(var.name, index)
        axes = [*axes, Axis(value, widen(stmt.extent, index))]
    stages: list[Stage] = []
    value += widen(stmt.min, index)
    for part in _statements(stmt.body):
        found = _stages(part, index, axes, renamed | {var: value.astype(dtype(var))})
        if not found or not all(_separable(first, second, axes) for first in stages for second in found):
            return None
        stages += found
    return stages


def _separable(first: Stage, second: Stage, axes: Sequence[Axis]) -> bool:
    """Whether two stages under the same loops can have a nest each: no iteration sees another's data."""
    for writer, other in ((part, b) for a, b in ((first, second), (second, first)) for part in a.parts):
        for load in loads([other.output, *other.formulas], writer.buffer):
            dims = [writer.dimension(axis) for axis in axes if axis in writer.axes]
            if len(dims) < len(axes) or not all(
                same(load.indices[d], writer.output.indices[d]) for d in dims
            ):
                return False
    return True


def _block(realize: Stmt, index: str, axes: Sequence[Axis], renamed: dict[Var, Expr]) -> list[Stage] | None:
    """The stage of one block, or several if it is a reduction with independent results."""
    block = realize.block
    if not _plain(realize) or block.alloc_buffers:
        return None
    bindings = zip(block.iter_vars, realize.iter_values, strict=True)
    bound = {it.var: substitute(value, renamed) for it, value in bindings}
    # The block's `init` runs where every reduction axis is at the start of its domain.
    reduction = [it for it in block.iter_vars if it.iter_type == tirx.IterVar.CommReduce]
    starts = [widen(bound[it.var], index) - widen(it.dom.min, index) for it in reduction]
    starts = [start if isinstance(start, ir.Var) else sym.Analyzer().simplify(start) for start in starts]
    if not all(constant(start) == 0 or among(start, (axis.var for axis in axes)) for start in starts):
        return None
    bound = {var: value.astype(dtype(var)) for var, value in bound.items()}

    updates = _assignments(block.body, renamed | bound, index)
    inits = [] if block.init is None else _assignments(block.init, renamed | bound, index)
    if not updates or inits is None or (len(updates) > 1 and not inits):
        return None
    if inits and not same([output for output, _ in inits], [output for output, _ in updates]):
        return None
    stages = []
    for position, (output, value) in enumerate(updates):
        init = inits[position][1] if inits else None
        if (stage := _stage(axes, output, value, init)) is None:
            return None
        if inits and not all(among(axis.var, starts) == (axis in stage.reduced) for axis in axes):
            return None
        stages.append(stage)
    if not any(uses([a.output, *a.formulas], b.buffer) for a, b in itertools.permutations(stages, 2)):
        return stages
    return _paired(block, *stages) if len(stages) == 2 else None


def _paired(block: Stmt, first: Stage, second: Stage) -> list[Stage] | None:
    pair, (*_, store) = replace(first, partner=second), _statements(block.body)
    reads = loads([pair.formulas, first.output.indices])
    is_pair = (
        first.reduced
        and not first.buffer.same_as(second.buffer)
        and same(first.output.indices, second.output.indices)
        and all(same(x.indices, first.output.indices) for x in reads if among(x.source, pair.buffers))
        and not uses([store.value, first.init, second.init], first.buffer)  # they would see its new value
        and not uses([first.init, second.init], second.buffer)
    )
    return [pair] if is_pair else None


def _assignments(body: Stmt, values: dict[Var, Expr], index: str) -> list[tuple[Load, Expr]] | None:
    """The element and the value of each store, in a body of bindings followed by stores."""
    found: list[tuple[Load, Expr]] = []
    for stmt in _statements(body):
        if isinstance(stmt, tirx.Bind) and not found and is_pure(stmt.value):
            values = values | {stmt.var: substitute(stmt.value, values)}
            if len(nodes(values[stmt.var])) > MAX_NODES:
                return None
        elif isinstance(stmt, tirx.BufferStore):
            pair = substitute([tirx.BufferLoad(stmt.buffer, stmt.indices), stmt.value], values)
            if not is_pure(pair):
                return None
            output, value = rewrite(
                rewrite(rewrite(pair, ir.Call, _as_select), (tirx.RShift, tirx.BitwiseAnd), _as_division),
                ir.TensorLoad,
                lambda load: tirx.BufferLoad(load.source, [widen(i, index) for i in load.indices]),
            )
            found.append((output, value))
        else:
            return None
    return found


def _as_select(call: Expr) -> Expr:
    """A choice between two fields of one element guards nothing, so a vector may compute both sides."""
    if operator(call) != "if_then_else":
        return call
    _, then, otherwise = call.args
    may_fail = any(not constant(node.b) for node in nodes([then, otherwise], DIVISIONS))
    is_plain = loads(then) and not may_fail and not nodes([then, otherwise], (ir.Call, tirx.Select))
    return tirx.Select(*call.args) if is_plain and same(loads(then), loads(otherwise)) else call


def _as_division(node: Expr) -> Expr:
    """Spell `k >> 3` as `k // 8` and `k & 7` as `k % 8`, which is how the rules know packed elements."""
    number, value = constant(node.b) or 0, node.a.value if isinstance(node.a, tirx.Cast) else node.a
    if not isinstance(value, ir.Var) or dtype(node) not in ("int32", "int64") or not 0 < number < 128:
        return node
    if isinstance(node, tirx.RShift):
        return node.a // 2**number if number < 8 else node
    return node if number & (number + 1) else node.a % (number + 1)


def _stage(axes: Sequence[Axis], output: Load, value: Expr, init: Expr | None) -> Stage | None:
    spatial: list[Axis] = []
    for subscript in output.indices:
        if moving := [axis for axis in axes if uses(subscript, axis.var)]:
            slope, *_ = sym.detect_linear_equation(subscript, [moving[0].var]) or [None]
            if len(moving) > 1 or moving[0] in spatial or constant(slope) != 1:
                return None
            spatial += moving
    reduced = tuple(axis for axis in axes if axis not in spatial)
    stage = Stage(tuple(spatial), reduced, output, value, init)
    if not all(same(load, output) for load in loads([stage.formulas, output.indices], output.source)):
        return None
    if init is None:
        return replace(stage, init=output) if reduced else stage
    if not reduced:
        started = rewrite(value, ir.TensorLoad, lambda load: init if same(load, output) else load)
        return replace(stage, value=started, init=None)
    return None if uses(init, *(axis.var for axis in reduced)) else stage
