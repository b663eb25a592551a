"""Small questions about TIR expressions, and small ways to make statements."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import tvm_ffi
from tvm import ir, s_tir, sym, tirx

# TVM ships no types. These names at least say what is meant.
Expr: TypeAlias = Any
Stmt: TypeAlias = Any
Var: TypeAlias = Any
Buffer: TypeAlias = Any
Load: TypeAlias = Any

COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)
DIVISIONS = (tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_PURE = tirx.CallEffectKind.Pure.value
PLAIN_DTYPES = frozenset(
    ["bool", "bfloat16", "float16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


class Access(enum.Enum):
    """How a load moves through memory as one axis advances."""

    INVARIANT = enum.auto()
    CONTIGUOUS = enum.auto()
    STRIDED = enum.auto()
    IRREGULAR = enum.auto()


def dtype(expr: Expr) -> str:
    return str(expr.ty.dtype)


def itemsize(name: str) -> int:
    return int(tvm_ffi.dtype(name).itemsize)


def constant(expr: Expr) -> int | None:
    return int(expr.value) if isinstance(expr, tirx.IntImm) else None


def below(expr: Expr, limit: int) -> bool:
    """Whether `expr` is known, before the kernel runs, to be less than `limit`."""
    return isinstance(expr, tirx.IntImm) and expr.value < limit


def same(a: Any, b: Any) -> bool:
    return bool(tvm_ffi.structural_equal(a, b))


def among(item: Any, items: Iterable[Any]) -> bool:
    """`in` by identity: `==` on TVM's expressions builds a comparison."""
    return any(item.same_as(other) for other in items)


def nodes(root: Any, kind: Any = ir.Expr) -> list[Any]:
    """Every occurrence of a `kind` of node under `root`, leaving out the shapes of buffers."""
    found: list[Any] = []

    def visit(node: Any) -> Any:
        if isinstance(node, kind):
            found.append(node)
        return tvm_ffi.WalkResult.SKIP if isinstance(node, ir.Var) else None

    tvm_ffi.structural_walk(root, [(ir.Var, visit), (kind, visit)], order="pre")
    return found


def statements(root: Stmt, kinds: Any) -> list[Stmt]:
    """Give the statements of some kinds under `root`, outermost first."""
    found: list[Stmt] = []
    tvm_ffi.structural_walk(root, (kinds, found.append), order="pre")
    return found


def loads(root: Any, buffer: Buffer | None = None) -> list[Load]:
    return [load for load in nodes(root, ir.TensorLoad) if buffer is None or load.source.same_as(buffer)]


def uses(root: Any, *variables: Var) -> bool:
    return any(among(var, variables) for var in nodes(root, ir.Var))


def operator(node: Expr) -> str:
    """The name of the intrinsic that `node` calls, such as "exp", or "" if it is no such call."""
    if isinstance(node, ir.Call) and isinstance(node.op, ir.Op):
        return str(node.op.name).rpartition(".")[2]
    return ""


@functools.cache
def own_operator(name: str, effect: int = _PURE) -> ir.Op:
    """Give an operator that TVM vectorizes, and knows nothing else of. A later pass of ours removes it."""
    tvm_ffi.get_global_func("ir.RegisterOp")(f"tirx.{name}", "")
    for key, value in {"TCallEffectKind": effect, "TVectorizable": True, "TScriptPrinterName": name}.items():
        ir.register_op_attr(f"tirx.{name}", key, value)
    return ir.Op.get(f"tirx.{name}")


def is_pure(root: Expr) -> bool:
    """Whether this is scalar arithmetic on elements, which may be repeated, moved or dropped."""
    for node in nodes(root):
        if tirx.is_buffer_var(node) or isinstance(node, (ir.Op, ir.StringImm)):
            continue
        if (
            isinstance(node, tirx.Let)
            or not isinstance(node.ty, ir.PrimType)
            or dtype(node) not in PLAIN_DTYPES
        ):
            return False
        if isinstance(node, ir.Call) and not (
            operator(node) and node.op.get_attr("TCallEffectKind") == _PURE
        ):
            return False
    return True


def rewrite(root: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to each `kind` of node, children first."""
    return tvm_ffi.structural_map(root, (kind, change))


def substitute(root: Any, values: Mapping[Var, Expr]) -> Any:
    return rewrite(root, ir.Var, lambda var: values.get(var, var))


def access(load: Load, var: Var) -> Access:
    moving = [dim for dim, index in enumerate(load.indices) if uses(index, var)]
    if not moving:
        return Access.INVARIANT
    lines = [sym.detect_linear_equation(load.indices[dim], [var]) for dim in moving]
    if not all(len(line) for line in lines):
        return Access.IRREGULAR
    innermost = all(constant(extent) == 1 for extent in list(load.source.shape)[moving[0] + 1 :])
    return Access.CONTIGUOUS if innermost and constant(lines[0][0]) == 1 else Access.STRIDED


def widen(expr: Expr, index: str) -> Expr:
    """Do the arithmetic of a subscript in the type `index`. A cast around it would hide its stride."""
    if dtype(expr) == index and not nodes(expr, tirx.Cast):
        return expr
    if isinstance(expr, tirx.IntImm) and abs(expr.value) < 2 ** (8 * itemsize(index) - 1):
        return tirx.IntImm(index, expr.value)
    if dtype(expr) in ("int32", "int64") and not loads(expr):
        if isinstance(expr, tirx.Cast) and dtype(expr.value) in (index, "int32"):
            return widen(expr.value, index)
        # Only the first three give the same low bits when their operands lose their high ones.
        if isinstance(expr, (tirx.Add, tirx.Sub, tirx.Mul)) or (
            index == "int64" and isinstance(expr, (tirx.FloorDiv, tirx.FloorMod, tirx.Min, tirx.Max))
        ):
            return type(expr)(widen(expr.a, index), widen(expr.b, index))
    return expr if dtype(expr) == index else tirx.Cast(index, expr)


def product(factors: Iterable[Expr], index: str) -> Expr:
    result = tirx.IntImm(index, 1)
    for factor in factors:
        result = result * factor
    return result


def unravel(flat: Expr, extents: Sequence[Expr]) -> list[Expr]:
    """The coordinates of the `flat`-th point of a box that is not empty, in row-major order."""
    coordinates = []
    for extent in reversed(extents[1:]):
        coordinates.append(tirx.truncmod(flat, extent))
        flat = tirx.truncdiv(flat, extent)
    return [flat, *reversed(coordinates)] if extents else []


def combine(reducer: tirx.CommReducer, left: Sequence[Expr], right: Sequence[Expr]) -> list[Expr]:
    """The reducer's results for two sets of operands."""
    values = dict(zip([*reducer.lhs, *reducer.rhs], [*left, *right], strict=True))
    return list(substitute(list(reducer.result), values))


def store(element: Load, value: Expr, span: Any = None) -> Stmt:
    return tirx.BufferStore(element.source, value, list(element.indices), span=span)


def parts_of(stmt: Stmt) -> list[Stmt]:
    """The inverse of `seq`."""
    return list(stmt.seq) if isinstance(stmt, tirx.SeqStmt) else [stmt]


def seq(*stmts: Stmt) -> Stmt:
    """The statements in turn. With none, a statement that does nothing."""
    flat: list[Stmt] = []
    for stmt in stmts:
        if not (isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.IntImm)):
            flat += parts_of(stmt)
    if len(flat) > 1:
        return tirx.SeqStmt(flat)
    return flat[0] if flat else tirx.Evaluate(0)


def changed_block(block: s_tir.SBlock, **changes: Any) -> s_tir.SBlock:
    names = "iter_vars reads writes name_hint body init alloc_buffers match_buffers annotations".split()  # noqa: SIM905
    return s_tir.SBlock(*(changes.get(name, getattr(block, name)) for name in names))


def within_root(func: tirx.PrimFunc, change: Callable[[Stmt], Stmt]) -> tirx.PrimFunc:
    """Change a function's statements, inside its root block if it has one."""
    root = func.body
    if not isinstance(root, s_tir.SBlockRealize) or root.block.iter_vars:
        return func.with_body(change(root))
    block = changed_block(root.block, body=change(root.block.body))
    return func.with_body(s_tir.SBlockRealize([], root.predicate, block))


def declared_in(stmt: Stmt) -> set[Buffer]:
    """Give the buffers that `stmt` allocates, and the views that it makes."""
    kinds = tirx.AllocBuffer, tirx.DeclBuffer, s_tir.MatchBufferRegion
    own = {node.buffer for node in statements(stmt, kinds)}
    return own.union(*(block.alloc_buffers for block in statements(stmt, s_tir.SBlock)))


def perfect_nest(stmt: Stmt) -> list[tirx.For]:
    """The loops at the top of `stmt` of which each is the whole body of the one before."""
    return [stmt, *perfect_nest(stmt.body)] if isinstance(stmt, tirx.For) else []


def under(nest: Sequence[tirx.For], body: Stmt) -> Stmt:
    """The loops of `nest` around another body."""
    for loop in reversed(nest):
        rest = loop.thread_binding, loop.annotations, loop.step
        body = tirx.For(loop.loop_var, loop.min, loop.extent, loop.kind, body, *rest)
    return body


def with_new_variables(stmt: Stmt) -> Stmt:
    """Copy a nest, so that it can stand beside the one that it was made from."""
    defined: list[Any] = []
    visitors = [
        (tirx.For, lambda loop: defined.append(loop.loop_var)),
        ((tirx.IterVar, tirx.Bind, tirx.Let), lambda it: defined.append(it.var)),
        (tirx.AllocBuffer, lambda allocation: defined.append(allocation.buffer)),
    ]
    tvm_ffi.structural_walk(stmt, visitors)
    return substitute(stmt, {var: tirx.Var(var.name, var.ty) for var in defined})


def choose(condition: Expr, then: Callable[[], Stmt], otherwise: Callable[[], Stmt]) -> Stmt:
    """A branch, of which only one side is written if the condition is already known."""
    if isinstance(condition, tirx.IntImm):
        return then() if condition.value else otherwise()
    return tirx.IfThenElse(condition, then(), otherwise())
