"""Gives each local of a TVMScript function a type that holds all that is stored in it.

TVM's parser takes the type of the first value, so that `s = 0` would round what `s += x[i]` adds. What comes
later is not known at that point, so a function is parsed again until the types of its locals have settled.
"""

from __future__ import annotations

import ast
import collections
import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from tvm import ir, tirx
from tvm.script.parser.core import dispatch, doc, entry
from tvm.tirx.script import builder
from tvm.tirx.script.parser import entry as tirx_entry
from tvm.tirx.script.parser import parser as tirx_parser

from ..tir.data import element
from ..tir.ir import Expr, constant, nodes
from ..tir.meaning.opaque import may_overflow
from . import weak
from .patching import is_called_by_author, is_library, wrap, wrap_everywhere
from .weak import FLOATS, Value, Weak, bits_of, type_of

Function = Callable[..., Any]


@dataclass
class _Local:
    """What is known of one local, from all the passes so far."""

    typed: set[str] = field(default_factory=set)  # the types of the values that are not weak
    untyped: set[str] = field(default_factory=set)  # and those that TVM gives the weak ones
    constants: set[int] = field(default_factory=set)
    is_constant: bool = True
    may_overflow: bool = False
    data_bits: int = 0
    meets_64_bits: bool = False

    def note(self, value: Value) -> None:
        if found := weak.find(value):
            found.on_use()
        kind = type_of(value)
        is_index = kind in ("int32", "int64") and weak.is_index(value)
        (self.untyped if is_index or weak.is_weak_float(value) else self.typed).add(kind)
        self.data_bits = max(self.data_bits, found.data_bits if found else 0)
        if (number := constant(value)) is not None:
            self.constants.add(number)
        else:
            self.is_constant = False
            self.may_overflow |= kind == "int32" and is_index and any(map(may_overflow, _int32s_in(value)))

    @property
    def is_weak(self) -> bool:
        has_floats = not self.untyped.isdisjoint(FLOATS)
        return self.typed.isdisjoint(FLOATS) if has_floats else not self.typed

    @property
    def dtype(self) -> str:
        """A local that starts as a Python number has at least 32 bits, so that it can hold a long sum."""
        integers = _common_integer(self.typed.difference(FLOATS), self.constants)
        if floats := (self.typed | self.untyped).intersection(FLOATS):
            is_wide = (self.is_weak and self.meets_64_bits) or (integers and bits_of(integers) >= 32)
            if is_wide or "float64" in floats:
                return "float64"
            return floats.pop() if len(floats) == 1 and not self.untyped and not integers else "float32"
        if not self.untyped:
            return integers
        if self.is_weak:
            return (
                "int64" if "int64" in self.untyped or (self.meets_64_bits and self.may_overflow) else "int32"
            )
        if integers.startswith("u") and bits_of(integers) >= 32:
            return integers
        return _common_integer({integers, *self.untyped}, self.constants)

    @property
    def weakness(self) -> object:
        return self.is_weak, self.is_constant and frozenset(self.constants)


def _int32s_in(value: Expr) -> list[Expr]:
    return [value, *(shift for shift in nodes(value, tirx.LShift) if element(shift) == "int32")]


def _common_integer(types: set[str], constants: set[int]) -> str:
    """Give the narrowest type that holds them all, or "" if there are no types."""
    if not (kinds := types - {"bool"}):
        return "bool" if types else ""
    for kind in (f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", "")):
        ends = (end for each in kinds for end in (tirx.min_value(each).value, tirx.max_value(each).value))
        if all(weak.fits(number, kind) for number in (*ends, *constants)):
            return kind
    raise ValueError("no type holds both uint64 and signed integers: cast them, or annotate this local")


@dataclass
class _Declared:
    """A local in one pass."""

    local: _Local
    load: Expr
    needed: str  # the type
    weakness: object
    is_relied_on: bool = False  # some expression would be another, were the local not weak

    @property
    def has_settled(self) -> bool:
        is_same = self.weakness == self.local.weakness or not self.is_relied_on
        return is_same and element(self.load) == self.needed


class _Pass:
    def __init__(self, locals_: dict[object, _Local]) -> None:
        self._locals = locals_
        self._counts = collections.Counter[object]()
        self.declared: dict[Any, _Declared] = {}  # by buffer
        self.macros: dict[Any, int] = {}  # with their counts of calls before it, which name their blocks

    def declare(self, place: object, name: str, value: Value) -> Expr:
        self._counts[place] += 1
        local = self._locals.setdefault((place, self._counts[place]), _Local())
        if value is not None:
            local.note(value)
        load = builder.local_scalar(local.dtype or "float32")
        load = getattr(load, "scalar", load)
        tirx_parser.IRBuilder.name(name, load.source)
        declared = self.declared[load.source] = _Declared(local, load, element(load), local.weakness)

        def in_64_bits() -> Expr:
            local.meets_64_bits = declared.is_relied_on = True
            declared.needed = local.dtype
            return weak.cast(load, "float64" if element(load) in FLOATS else "int64")

        def on_use() -> None:
            declared.is_relied_on = True

        if local.is_weak:
            constants = sorted(local.constants) if local.is_constant and local.dtype not in FLOATS else ()
            data_bits = max([local.data_bits, *map(bits_of, local.typed)])
            weak.mark(load, Weak(in_64_bits, data_bits, constants, on_use))
        if value is not None:
            builder.buffer_store(load.source, value, [0])
        return load


_passes: list[_Pass] = []


def install() -> None:
    wrap_everywhere(entry.parse, _parse)
    wrap(tirx_parser, "bind_assign_value", _bind)
    wrap(builder, "buffer_store", _store)
    wrap(tirx_entry.TIRInline, "parse_macro", _parse_macro)
    for kind, wrapper in (("Assign", _assign), ("FunctionDef", _function), ("For", _loop)):
        visit = dispatch.get("tirx", kind)
        dispatch.register("tirx", kind)(lambda *xs, visit=visit, wrapper=wrapper: wrapper(visit, *xs))


def declare_unset(parser: Any, node: Any, name: str) -> None:
    """Start a local that has no value yet."""
    place = parser.diag.source.source_name, node.lineno, node.col_offset, name
    parser.var_table.add(name, _passes[-1].declare(place, name, None))


def _parse(parse: Function, *arguments: Any, **options: Any) -> Any:
    """Types only widen from one pass to the next, so this ends."""
    locals_: dict[object, _Local] = {}
    while True:
        _passes.append(current := _Pass(locals_))
        try:
            result = parse(*arguments, **options)
            if all(declared.has_settled for declared in current.declared.values()):
                return result
        except Exception:
            if all(declared.has_settled for declared in current.declared.values()):
                raise
        finally:
            _passes.pop()
        for macro, count in current.macros.items():
            macro.call_count = count


def _parse_macro(parse: Function, macro: Any, parser: Any) -> None:
    if _passes:
        _passes[-1].macros.setdefault(macro, macro.call_count)
    parse(macro, parser)


def _as_expression(value: Any) -> Value:
    if isinstance(value, float):
        return weak.literal(value)
    if isinstance(value, int):
        return tirx.const(value, "uint64" if value >= 2**63 else None)
    return weak.plain(value)


def _is_scalar(value: Value) -> bool:
    kind = type_of(value)
    is_known = kind in FLOATS or kind == "bool" or kind.lstrip("u") in ("int8", "int16", "int32", "int64")
    return is_known and ir.is_prim_expr(value) and value.ty.is_scalar()


def _bind(bind: Function, parser: Any, node: Any, name: str, value: Any, **options: Any) -> Any:
    source = parser.diag.source.source_name
    is_declaration = isinstance(value, builder.scalar_wrapper | tirx.IterVar) or (
        isinstance(value, ir.Var)
        and (name in (options.get("prim_var_declarations") or ()) or not parser.var_table.exist(value))
    )
    if not _passes or is_declaration or is_library(source) or not _is_scalar(first := _as_expression(value)):
        return bind(parser, node, name, value, **options)
    load = _passes[-1].declare((source, node.lineno, node.col_offset, name), name, first)
    if parser.var_table.contains_in_current_frame(name) and ir.is_prim_var(parser.var_table.get()[name]):
        parser.var_table.add(name, load, allow_shadowing=True)  # a parameter or a loop's variable
    return load


def _store(store: Function, buffer: Any, value: Any, indices: Any) -> None:
    if not tirx.is_buffer_var(buffer) or not is_called_by_author():
        return store(buffer, value, indices)  # type: ignore[no-any-return]
    kind = str(buffer.ty.dtype).partition("x")[0]
    declared = _passes[-1].declared.get(buffer) if _passes else None
    if declared and _is_scalar(expression := _as_expression(value)):
        declared.local.note(expression)
        declared.needed = declared.local.dtype
        if not declared.local.is_weak:
            weak.unmark(declared.load)
        if declared.needed != kind:
            return None  # there will be another pass, and TVM would warn of this one's cast
    return store(buffer, weak.before_store(weak.plain(value), kind), indices)  # type: ignore[no-any-return]


def _is_local(value: Any) -> bool:
    return isinstance(value, ir.TensorLoad) and [*map(constant, value.source.shape)] == [1]


def _assign(visit: Function, parser: Any, node: Any) -> None:
    """TVM takes `a, b = b, a + b` for two new locals, which end with the loop's body."""
    table, target = parser.var_table, node.targets[0]
    names = [item.id for item in getattr(target, "elts", ()) if isinstance(item, doc.Name)]
    known = table.get() if names and not is_library(parser.diag.source.source_name) else {}
    old = {name: known[name] for name in names if _is_local(known.get(name))}
    if not old:
        return visit(parser, node)  # type: ignore[no-any-return]
    with table.with_frame():
        visit(parser, node)
        new = {name: table.get()[name] for name in table.frames[-1].vars}
    for name, value in new.items():
        if name in old and _is_local(value):
            builder.buffer_store(old[name].source, value, [0])
        else:
            table.add(name, value)
    return None


def _function(visit: Function, parser: Any, node: Any) -> None:
    visit(parser, _with_locals(parser, node, tirx_parser._signature_prim_var_dtypes(node)))


def _loop(visit: Function, parser: Any, node: Any) -> None:
    targets = getattr(node.target, "elts", [node.target])
    visit(parser, _with_locals(parser, node, [item.id for item in targets if isinstance(item, doc.Name)]))


def _with_locals(parser: Any, scope: Any, variables: Iterable[str]) -> Any:
    """TVM takes an assignment to a parameter or a loop's variable, in an inner scope, for a new local too."""
    if is_library(parser.diag.source.source_name) or not variables:
        return scope
    scope, assigned = copy.copy(scope), [_assigned(doc.from_doc(stmt)) for stmt in scope.body]
    body, pending = [], set(variables)
    for stmt, names in zip(scope.body, assigned, strict=True):
        for name in sorted(pending & names) if hasattr(stmt, "body") else ():
            body += doc.to_doc(ast.increment_lineno(ast.parse(f"{name} = {name}"), stmt.lineno - 1)).body
        body.append(stmt)
        pending -= names
    scope.body = body
    return scope


def _assigned(stmt: ast.stmt) -> set[str]:
    """Give the names that `stmt` assigns to, but for a block's axes."""
    targets = [
        target
        for node in ast.walk(stmt)
        if isinstance(node, ast.Assign | ast.AugAssign) and ".axis." not in ast.unparse(node.value)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
