"""Tells a kernel's data from its indices.

TVM reasons about every integer as about an index: it never overflows, and is never divided by zero. That
is what makes loops simple, and it is wrong for the elements of a tensor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx

from .ir import Expr, Var, dtype, nodes, operator, own_operator

INDEX_TYPES = ("int32", "int64")
INDEX_CELL = "index_cell"
"""The name of a local buffer through which a schedule passes an index, to spare TVM's simplifier the work."""
READING = "tbh_reading"


def unexpanded(value: Expr) -> Expr:
    """TVM expands a name at each use, unless its value reads memory. This pretends to, until `release`."""
    return ir.Call(own_operator(READING, tirx.CallEffectKind.ReadState.value), [value], ret_ty=value.ty)


def is_data_leaf(node: Expr, variables: set[Var]) -> bool:
    """Whether `node` is data whatever its operands are. `variables` are those that hold data."""
    if isinstance(node, ir.Call):
        return operator(node) != "likely"
    if isinstance(node, ir.TensorLoad | tirx.Let) or (isinstance(node, ir.Var) and node in variables):
        return True
    return isinstance(node.ty, ir.PrimType) and dtype(node).partition("x")[0] not in (*INDEX_TYPES, "bool")


def is_data(value: Expr, variables: set[Var]) -> bool:
    return any(is_data_leaf(node, variables) for node in nodes(value))


def data_variables(func: tirx.PrimFunc) -> set[Var]:
    """Give the scalar arguments and the names for data, but for those that are a buffer's dimensions."""
    variables, dimensions = {param for param in func.params if isinstance(param.ty, ir.PrimType)}, set()

    def note_shape(var: Var) -> None:
        if tirx.is_buffer_var(var):
            dimensions.update(nodes([var.ty.shape, var.ty.strides, var.ty.elem_offset], ir.Var))

    def note_name(node: Any) -> None:
        is_cell = isinstance(node.value, ir.TensorLoad) and node.value.source.name == INDEX_CELL
        value = node.value.args[0] if operator(node.value) == READING else node.value
        if isinstance(node, tirx.Let) or (not is_cell and is_data(value, variables - dimensions)):
            variables.add(node.var)

    tvm_ffi.structural_walk(list(set(nodes(func, ir.Var))), (ir.Var, note_shape))
    visitors = [
        ((tirx.Bind, tirx.Let), note_name),
        (tirx.CommReducer, lambda reducer: variables.update([*reducer.lhs, *reducer.rhs])),
    ]
    tvm_ffi.structural_walk(func.body, visitors, order="pre")
    return variables - dimensions


def _reads_floats(value: Expr) -> bool:
    leaves = () if isinstance(value, ir.Var | tirx.IntImm) else nodes(value, (ir.Var, ir.TensorLoad))
    return any("float" in element(leaf) for leaf in leaves)


def map_values(func: tirx.PrimFunc, *rules: tuple[Any, Callable[[Any], Any]]) -> tirx.PrimFunc:
    """Apply the `rules` of a `structural_map` to what a function computes.

    TVM must see through loops' bounds, blocks' predicates and assertions, so those count only with floats.
    """

    def whole(node: Any, _: Any = None) -> Any:
        return tvm_ffi.structural_map(node, list(rules))

    def branch(stmt: tirx.IfThenElse, mutator: Any) -> tirx.Stmt:
        stmt = mutator.default_mutate(stmt)
        return tirx.IfThenElse(whole(stmt.condition), stmt.then_case, stmt.else_case)

    def repeat(stmt: tirx.While, mutator: Any) -> tirx.Stmt:
        return tirx.While(whole(stmt.condition), mutator.mutate(stmt.body))

    def assertion(stmt: tirx.AssertStmt, _: Any) -> tirx.Stmt:
        if not _reads_floats(stmt.condition):
            return stmt
        return tirx.AssertStmt(whole(stmt.condition), stmt.error_kind, stmt.message_parts, stmt.span)

    def block(stmt: s_tir.SBlockRealize, mutator: Any) -> tirx.Stmt:
        if not _reads_floats((stmt := mutator.default_mutate(stmt)).predicate):
            return stmt
        return s_tir.SBlockRealize(stmt.iter_values, whole(stmt.predicate), stmt.block, stmt.span)

    def loop(stmt: tirx.For, mutator: Any) -> tirx.Stmt:
        stmt = mutator.default_mutate(stmt)
        if stmt.thread_binding is not None or not _reads_floats(stmt.extent):
            return stmt
        rest = stmt.kind, stmt.body, None, stmt.annotations, stmt.step, stmt.span
        return tirx.For(stmt.loop_var, whole(stmt.min), whole(stmt.extent), *rest)

    callbacks = [
        (tirx.AssertStmt, assertion),
        (s_tir.SBlockRealize, block),
        (tirx.For, loop),
        ((tirx.BufferStore, tirx.Bind, tirx.Evaluate, tirx.CommReducer), whole),
        (tirx.IfThenElse, branch),
        (tirx.While, repeat),
    ]
    return func.with_body(tvm_ffi.structural_mutate(func.body, callbacks))


def with_value(stmt: tirx.BufferStore | tirx.Bind, value: Expr) -> tirx.Stmt:
    if isinstance(stmt, tirx.Bind):
        return tirx.Bind(stmt.var, value, stmt.span)
    return tirx.BufferStore(stmt.buffer, value, stmt.indices, span=stmt.span)


def like(value: Expr, kind: str) -> str:
    """Give the type `kind` with as many lanes as `value` has."""
    return "".join([kind, *dtype(value).partition("x")[1:]])


def convert(value: Expr, kind: str) -> Expr:
    """Cast each lane of `value` to `kind`. Unlike `astype` this folds no constant, and so refuses none."""
    return value if dtype(value) == like(value, kind) else tirx.Cast(like(value, kind), value)


def filled(like_value: Expr, number: float) -> Expr:
    """Give a constant of the type of `like_value`."""
    scalar, lanes = tirx.const(number, element(like_value)), like_value.ty.dtype.lanes
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def element(value: Expr) -> str:
    """Give the type of one lane of `value`, or "" for a pointer or a string."""
    return dtype(value).partition("x")[0] if isinstance(value.ty, ir.PrimType) else ""
