"""Gives TVMScript the statements of Python that it refuses or gets wrong.

It never enters a range that counts down, cannot swap two elements, ends a variable with the branches that set
it, and lists a block's own variables among what the block reads.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

import tvm
from tvm import s_tir, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.script.parser.core import dispatch, doc
from tvm.script.parser.core.parser import Parser
from tvm.tirx.script import builder

from ..tir.ir import changed_block, constant, declared_in, rewrite
from .patching import is_library, wrap
from .scoping import uses_of_names
from .script_locals import declare_unset
from .weak import plain

Function = Callable[..., Any]


def install() -> None:
    wrap(Parser, "visit_body", _body)
    wrap(IRBuilder, "get", _with_regions_mended)
    for kind, wrapper in (("For", _loop), ("Assign", _assign)):
        visit = dispatch.get("tirx", kind)
        dispatch.register("tirx", kind)(lambda *xs, visit=visit, wrapper=wrapper: wrapper(visit, *xs))


def _is_call(node: Any, name: str) -> bool:
    return isinstance(node, doc.Call) and getattr(node.func, "id", "") == name and not node.keywords


def _loop(visit: Function, parser: Any, node: Any) -> None:
    """TVM's loops count up. So one over the turns takes the place of any that may not."""
    is_reversed = _is_call(node.iter, "reversed")
    call = node.iter.args[0] if is_reversed else node.iter
    if (
        not _is_call(call, "range")
        or not (is_reversed or len(call.args) == 3)
        or is_library(parser.diag.source.source_name)
    ):
        return visit(parser, node)  # type: ignore[no-any-return]
    bounds = [plain(parser.eval_expr(argument)) for argument in call.args]
    start, stop, step = [0, *bounds, 1][len(bounds) > 1 :][:3]
    known = step if isinstance(step, int) else constant(step)
    if known == 0:
        parser.report_error(call, "the step of a range must not be 0")
    if known and known > 0 and not is_reversed:
        return visit(parser, node)  # type: ignore[no-any-return]
    if known:
        count = ((stop - start if known > 0 else start - stop) + (abs(known) - 1)) // abs(known)
    else:
        count = tirx.if_then_else(step > 0, stop - start + step - 1, stop - start + step + 1) // step
    if is_reversed:
        start, step = start + (count - 1) * step, -step
    with (
        parser.var_table.with_frame(),
        builder.serial(0, max(count, 0) if isinstance(count, int) else count) as turn,
    ):
        IRBuilder.name(node.target.id, turn)
        parser.var_table.add(node.target.id, start + turn * step)
        parser.visit_body(node.body)
    return None


def _assign(visit: Function, parser: Any, node: Any) -> None:
    """Compute all the values of `x[i], x[j] = x[j], x[i]`, and then store them."""
    targets = getattr(node.targets[0], "elts", ())
    if not any(isinstance(target, doc.Subscript) for target in targets):
        return visit(parser, node)  # type: ignore[no-any-return]
    place = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
    names = [f"value_{node.lineno}_{node.col_offset}_{at}" for at in range(len(targets))]
    held = doc.Tuple([doc.Name(name, doc.Store(), *place) for name in names], doc.Store(), *place)
    parser.visit(doc.Assign([held], node.value, *place))
    for target, name in zip(targets, names, strict=True):
        parser.visit(doc.Assign([target], doc.Name(name, doc.Load(), *place), *place))
    return None


def _always_set(body: list[ast.stmt]) -> set[str]:
    found: set[str] = set()
    for stmt in body:
        if isinstance(stmt, ast.If):
            found |= _always_set(stmt.body) & _always_set(stmt.orelse)
        elif isinstance(stmt, ast.Assign):
            found.update(name for name, reads in uses_of_names(stmt) if not reads)
    return found


def _body(visit: Function, parser: Any, body: Any) -> None:
    """Declare a variable before the branches that all set it, if what follows them reads it."""

    def statements() -> Any:
        for at, stmt in enumerate(body):
            if isinstance(stmt, doc.If) and stmt.orelse and parser.dispatch_tokens[-1] == "tirx":
                for name in sorted(_always_set([doc.from_doc(stmt)]) - parser.var_table.get().keys()):
                    later = (use for each in body[at + 1 :] for use in uses_of_names(doc.from_doc(each)))
                    is_read = next((reads for other, reads in later if other == name), False)
                    if is_read and not isinstance(parser.eval_expr(stmt.test), bool):
                        declare_unset(parser, stmt, name)
            yield stmt

    visit(parser, body if is_library(parser.diag.source.source_name) else statements())


def _with_regions_mended(get: Function, made_by: Any) -> Any:
    def block(node: Any) -> Any:
        own = declared_in(node.body)
        reads, writes = ([x for x in regions if x.source not in own] for regions in (node.reads, node.writes))
        is_same = len(reads) + len(writes) == len(node.reads) + len(node.writes)
        return node if is_same else changed_block(node, reads=reads, writes=writes)

    def mended(func: Any) -> Any:
        if not isinstance(func, tirx.PrimFunc):
            return func
        body = rewrite(func.body, s_tir.SBlock, block)
        return func if body.same_as(func.body) else func.with_body(body, func.span)

    made = get(made_by)
    for var, func in list(made.functions.items()) if isinstance(made, tvm.IRModule) else ():
        if (new := mended(func)) is not func:
            made[var] = new
    return mended(made)
