"""Hides arithmetic on data from TVM's simplifier, which knows no wraparound, NaN or rounding.

It turns `x - x` into 0, `(x + c) - c` into `x`, and `not (a < b)` into `b <= a`, and believes that a cast
keeps a value. So each operand and result is wrapped in a call that it knows nothing of. The operations
themselves stay, for TVM to vectorize and lower, and the calls are removed just before code generation.
"""

from __future__ import annotations

from typing import Any

import tvm_ffi
from tvm import ir, s_tir, sym, tirx

from ..data import (
    INDEX_TYPES,
    READING,
    convert,
    data_variables,
    element,
    is_data,
    is_data_leaf,
    map_values,
    unexpanded,
    with_value,
)
from ..ir import (
    COMPARISONS,
    DIVISIONS,
    Expr,
    Var,
    constant,
    dtype,
    nodes,
    operator,
    own_operator,
    rewrite,
    same,
    statements,
)
from .positions import target_of

OPAQUE = "tbh_opaque"
WRAPPING = (tirx.Add, tirx.Sub, tirx.Mul)
SHIFTS = (tirx.LShift, tirx.RShift)
_OTHERS = (tirx.Min, tirx.Max, tirx.And, tirx.Or, tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor)
_BINARY = (*WRAPPING, *DIVISIONS, *SHIFTS, *COMPARISONS, *_OTHERS)
_OPERATIONS = (*_BINARY, tirx.Not, tirx.BitwiseNot, tirx.Cast, tirx.Select)


def opaque(value: Expr, position: int = 0) -> Expr:
    """Wrap `value`. The `position` makes the two operands of `x - x` differ."""
    op = own_operator(OPAQUE)
    return ir.Call(op, [_unwrapped(value), tirx.IntImm("int32", position)], ret_ty=value.ty)


def _unexpanded(let: tirx.Let) -> Expr:
    """Expanding its name would double a chain at each link."""
    return tirx.Let(let.var, unexpanded(let.value), let.body)


def _unwrapped(value: Expr) -> Expr:
    return value.args[0] if operator(value) == OPAQUE else value


def hiding_rules(variables: set[Var]) -> list[tuple[Any, Any]]:
    """Give the rules for `structural_map`. `variables` are those that hold data."""

    def operand(node: Expr, value: Expr, position: int) -> Expr:
        if position == 1 and isinstance(node, DIVISIONS + SHIFTS) and constant(value) is not None:
            return value  # TVM makes quicker code for a divisor that it knows
        if isinstance(node, tirx.Add) and "float" in dtype(node) and isinstance(_unwrapped(value), tirx.Mul):
            return _unwrapped(value)  # to be fused with the addition
        return opaque(value, position)

    def hide(node: Expr) -> Expr:
        if isinstance(node, tirx.Select):
            parts = [node.condition, node.true_value, node.false_value]
        elif isinstance(node, tirx.Cast):
            parts = [node.value]
        else:
            parts = [node.a, node.b] if isinstance(node, _BINARY) else [node.a]
        if not any(is_data_leaf(part, variables) for part in (node, *parts)):
            return node
        if isinstance(node, COMPARISONS) and all(map(_is_plain_integer, parts)):
            return node  # nothing in it can overflow, and TVM may know the answer from an assertion
        if isinstance(node, tirx.Select | tirx.And | tirx.Or):
            return opaque(node)  # a condition on indices stays in sight, so that TVM can decide it
        parts = [operand(node, part, position) for position, part in enumerate(parts)]
        return opaque(tirx.Cast(node.ty, *parts) if isinstance(node, tirx.Cast) else type(node)(*parts))

    def call(node: ir.Call) -> Expr:
        if operator(node) != "tensor_load":
            return node
        return ir.Call(node.op, [node.args[0], *map(_subscript, node.args[1:])], ret_ty=node.ty)

    return [
        (_OPERATIONS, hide),
        (ir.Call, call),
        (ir.TensorLoad, lambda load: tirx.BufferLoad(load.source, [*map(_subscript, load.indices)])),
        (tirx.BufferStore, lambda s: tirx.BufferStore(s.buffer, s.value, [*map(_subscript, s.indices)])),
    ]


def _is_plain_integer(value: Expr) -> bool:
    return isinstance(value, ir.Var | tirx.IntImm) and element(value) in INDEX_TYPES


def _subscript(index: Expr) -> Expr:
    """Show the sums in a subscript such as `start + i`, so that its stride is known. They cannot overflow."""
    bare = _unwrapped(index)
    if isinstance(bare, WRAPPING) and element(bare) in INDEX_TYPES:
        return type(bare)(_subscript(bare.a), _subscript(bare.b))
    return bare if isinstance(bare, ir.Var | tirx.IntImm) or not is_data(bare, set()) else index


def hide(func: tirx.PrimFunc, positions: set[Var]) -> tirx.PrimFunc:
    """`positions` are the locals whose values are parts of subscripts."""

    def show(stmt: tirx.BufferStore | tirx.Bind) -> tirx.Stmt:
        return with_value(stmt, _subscript(stmt.value)) if target_of(stmt) in positions else stmt

    func = map_values(func, *hiding_rules(data_variables(func)), (tirx.Let, _unexpanded))
    return func.with_body(rewrite(func.body, (tirx.BufferStore, tirx.Bind), show)) if positions else func


def fold_constant_casts(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """topi writes a constant size as `ceil(log2(128.0))`, which would make data of all that depends on it."""

    def fold(cast: tirx.Cast) -> Expr:
        if element(cast) not in INDEX_TYPES or operator(cast.value) != "ceil" or nodes(cast, ir.Var):
            return cast
        return sym.Analyzer().simplify(cast)

    return func.with_body(rewrite(func.body, tirx.Cast, fold))


def treat_indices_as_data(value: Expr, *, keeps_guards: bool = False) -> Expr:
    """In a stored value, wrap arithmetic on indices that could overflow, as a hash does, or divide by 0.

    A schedule's own guards, such as `block * 256 + thread < n`, must stay in sight for TVM to vectorize.
    """

    def visit(node: Expr, mutator: Any) -> Expr:
        if isinstance(node, ir.TensorLoad) or operator(node) == "tensor_load":
            return node
        if isinstance(node, COMPARISONS):
            return node if keeps_guards and element(node.a) in INDEX_TYPES else mutator.default_mutate(node)
        node = mutator.default_mutate(node)
        if isinstance(node, ir.Call) or element(node) not in INDEX_TYPES or is_data(node, set()):
            return node
        if isinstance(node, DIVISIONS):
            return node if constant(node.b) else type(node)(node.a, opaque(node.b))
        return type(node)(opaque(node.a), node.b) if may_overflow(node) else node

    kinds = (ir.TensorLoad, ir.Call, tirx.Mul, tirx.LShift, *DIVISIONS, *COMPARISONS)
    return tvm_ffi.structural_mutate(value, (kinds, visit))


def treat_hashes_as_data(root: Any) -> Any:
    """Let a hash of an index wrap around wherever it stands. Its large, odd factor is no stride."""

    def mark(product: tirx.Mul) -> Expr:
        for factor, other in ((product.b, product.a), (product.a, product.b)):
            number = constant(factor) or 0
            if abs(number) > 2**24 and number % 2 and element(other) in INDEX_TYPES:
                return tirx.Mul(opaque(other), factor)
        return product

    def hide_dividend(node: Expr) -> Expr:
        is_hash = isinstance(node.a, WRAPPING) and is_data(node.a, set())
        return type(node)(opaque(node.a), node.b) if is_hash else node

    def hide_in_subscripts(access: Any) -> Any:
        """A schedule simplifies those, and would take `x * 45 % 45` for 0."""
        indices = rewrite(access.indices, DIVISIONS, hide_dividend)
        if same(indices, access.indices):
            return access
        if isinstance(access, ir.TensorLoad):
            return tirx.BufferLoad(access.source, indices, access.span)
        return tirx.BufferStore(access.buffer, access.value, indices, span=access.span)

    rules = [(tirx.Mul, mark), ((ir.TensorLoad, tirx.BufferStore), hide_in_subscripts)]
    return tvm_ffi.structural_map(root, rules)


def treat_long_shifts_as_data(root: Any) -> Any:
    """Give NumPy's result where data is shifted by an index that may reach its width."""
    if all(constant(shift.b) is not None for shift in nodes(root, SHIFTS)):
        return root
    analyzer = sym.Analyzer()

    def note(var: Var, start: Expr, extent: Expr) -> None:
        low, high = map(analyzer.const_int_bound, (start, start + extent - 1))
        analyzer.update(var, sym.ConstIntBound(low.min_value, max(low.min_value, high.max_value)), True)

    for stmt in statements(root, (tirx.For, s_tir.SBlock)):
        if isinstance(stmt, tirx.For):
            note(stmt.loop_var, stmt.min, stmt.extent)
        for axis in getattr(stmt, "iter_vars", ()):
            note(axis.var, axis.dom.min, axis.dom.extent)

    def mark(shift: Expr) -> Expr:
        if constant(shift.b) is not None or not is_data(shift.a, set()) or is_data(shift.b, set()):
            return shift
        bound = analyzer.const_int_bound(shift.b)
        fits = bound.min_value >= 0 and bound.max_value < shift.ty.dtype.bits
        return shift if fits else type(shift)(shift.a, opaque(shift.b))

    return rewrite(root, SHIFTS, mark)


def may_overflow(index: Expr) -> bool:
    """Sizes are taken to stay 256 times below their type's range, so that `2 * i` stays in sight."""
    analyzer = sym.Analyzer()
    for var in {var for var in nodes(index, ir.Var) if "int" in element(var)}:
        analyzer.update(var, sym.ConstIntBound(0, 2 ** (var.ty.dtype.bits - 8)))
    bound, limit = analyzer.const_int_bound(index), 2 ** (index.ty.dtype.bits - 1) - 1
    return not -limit < bound.min_value <= bound.max_value < limit


def reveal(root: Any, wrap_around: Any = None) -> Any:
    """Remove the calls. `wrap_around` rewrites each sum, difference and product of 32- or 64-bit data."""

    def remove(call: ir.Call) -> Expr:
        if operator(call) not in (OPAQUE, READING):
            return call
        value = call.args[0]
        if wrap_around and isinstance(value, WRAPPING) and element(value).lstrip("u") in INDEX_TYPES:
            value = wrap_around(value)
        return convert(value, element(call))  # TVM may have narrowed an index under the call

    return rewrite(root, ir.Call, remove)


def wrap_for_llvm(node: Expr) -> Expr:
    """TVM tells LLVM that no such operation overflows. At twice the width that is true; LLVM narrows it."""
    is_signed = element(node).startswith("int") or isinstance(node, tirx.Sub)
    return _computed_in(node, f"{'int' if is_signed else 'uint'}{2 * node.ty.dtype.bits}")


def wrap_for_c(node: Expr) -> Expr:
    """In C only unsigned integers wrap around."""
    return _computed_in(node, f"uint{node.ty.dtype.bits}")


def _computed_in(node: Expr, kind: str) -> Expr:
    return convert(type(node)(convert(node.a, kind), convert(node.b, kind)), element(node))
