"""Refuses the statements of which TVMScript's parser would drop a part.

It ignores a loop's `else`. And it ends a name with the body that gave it a value, so that a later use finds
an older value where Python finds the new one. Only an assignment to a local number outlives its body.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tvm import ir
from tvm.script.parser.core import doc
from tvm.script.parser.core.parser import Parser

from .patching import is_library, wrap

_COMPOUND = (doc.For, doc.While, doc.If, doc.With)
Binding = tuple[Any, str]
"""A frame of the parser's table, and a name in it."""


@dataclass
class _Open:
    """A compound statement that is being parsed."""

    node: Any
    table: Any
    depth: int
    hidden: set[Binding] = field(default_factory=set)  # by the names that its bodies have given values


_open: list[_Open] = []
_outdated: set[Binding] = set()


def install() -> None:
    wrap(Parser, "visit", _statement)
    wrap(Parser, "visit_body", _body)


def _binding(frames: list[Any], name: str) -> Binding:
    return next((frame for frame in reversed(frames) if name in frame.vars), None), name


def uses_of_names(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Give each use of a name, in the order in which they run, and whether it reads."""
    if isinstance(node, ast.Name):
        yield node.id, isinstance(node.ctx, ast.Load)
    elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        yield node.target.id, True
    parts = [*ast.iter_child_nodes(node)]
    targets = [*getattr(node, "targets", [getattr(node, "target", None)])]
    first = [getattr(node, key, None) for key in ("value", "iter")] if any(targets) else []
    for part in sorted(parts, key=lambda part: part not in first):
        yield from uses_of_names(part)


def _refuse_outdated(parser: Any, node: Any, parts: list[Any]) -> None:
    seen = set()
    for name, reads in (use for part in parts if part for use in uses_of_names(doc.from_doc(part))):
        if name not in seen and reads and _binding(parser.var_table.frames, name) in _outdated:
            parser.report_error(
                node,
                f"TVMScript would use '{name}' as it was before a loop or a branch gave it a value: "
                "start a local with another name before that, and assign to the local",
            )
        seen.add(name)


def _statement(visit: Callable[..., None], parser: Any, node: Any) -> None:
    is_ours = isinstance(node, doc.stmt) and parser.dispatch_tokens[-1] == "tirx"
    source = parser.diag.source.source_name
    if not is_ours or is_library(source) or "site-packages" in source:
        if isinstance(node, doc.FunctionDef) and not _open and parser.dispatch_tokens[-1] != "tirx":
            _outdated.clear()  # the functions of a module share its globals
        return visit(parser, node)
    if _outdated:
        heads = [getattr(node, key, None) for key in ("iter", "test")] + getattr(node, "items", [])
        _refuse_outdated(parser, node, heads if hasattr(node, "body") else [node])
    if isinstance(node, doc.For | doc.While) and node.orelse:
        parser.report_error(node, "TVMScript ignores the `else` of a loop: set a flag before `break`")
    table = parser.var_table
    if not isinstance(node, _COMPOUND):
        if _outdated and isinstance(node, doc.Assign):
            stored = (name for name, reads in uses_of_names(doc.from_doc(node)) if not reads)
            _outdated.difference_update(_binding(table.frames, name) for name in stored)
        return visit(parser, node)
    _open.append(statement := _Open(node, table, len(table.frames)))
    try:
        visit(parser, node)
    finally:
        _open.pop()
    _outdated.update(statement.hidden)
    if _outdated and isinstance(node, doc.While):  # its next turn
        _refuse_outdated(parser, node, [node.test, *node.body])
    elif _outdated and isinstance(node, doc.For):
        _refuse_outdated(parser, node, [node.target, *node.body])
    return None


def _body(visit: Callable[..., None], parser: Any, body: Any) -> None:
    visit(parser, body)
    table = parser.var_table
    if not _open or (statement := _open[-1]).table is not table:
        return
    for name in (name for frame in table.frames[statement.depth :] for name in frame.vars):
        # A block may name its axes and its views after what they stand for.
        if not isinstance(statement.node, doc.With) or isinstance(table.name2value[name][-1], ir.TensorLoad):
            frame, _ = binding = _binding(table.frames[: statement.depth], name)
            statement.hidden.update([binding] if frame else [])
