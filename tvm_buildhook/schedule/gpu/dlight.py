"""Writes matmuls and matrix-vector products with dlight's rules.

A rule sees only a bare reduction from its identity, over stand-ins for the operands and the result. The real
operands, initial value and epilogue take the stand-ins' places afterwards. So the rule inlines nothing, and
the zeros that it pads with are zeros of the operands themselves.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx
from tvm.s_tir.dlight import gpu
from tvm.target import Target

from ...tir.ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    among,
    changed_block,
    combine,
    constant,
    dtype,
    rewrite,
    same,
    seq,
    store,
    substitute,
    uses,
    widen,
)
from .. import block_form
from ..block_form import as_root
from ..contractions import Contraction
from ..stages import Axis, Stage
from .contractions import as_matmul, gemv_reads, is_gemv
from .fusion import Group
from .reductions import reduction_of
from .threads import count, place

_MOST_TERMS = 1 << 15


def write(group: Group, index: str, target: Target) -> Stmt | None:
    """Give the group's launch, or None if neither rule suits it."""
    stage = group.stages[0]
    if matmul := as_matmul(stage):
        return _matmul(group, matmul, index, target)
    # The rule has every thread of a row store the result, which must then not depend on its old value.
    if is_gemv(stage) and not _reads_its_results(group):
        return _gemv(group, index, target)
    return None


def _reads_its_results(group: Group) -> bool:
    pairs = ((stage, reduction_of(stage)) for stage in group.stages)
    return any(uses([*each.terms, *each.inits], *stage.buffers) for stage, each in pairs)


def is_too_long(group: Group, index: str) -> Expr:
    """Say whether it is a sum of floats with few results, of which the rules would lose digits."""
    stage = group.stages[0]
    # TVM's own runtime gives one block to a launch that should have none, so a result must bear a second go.
    if not reduction_of(stage).is_float_sum or _reads_its_results(group):
        return tirx.const(False)
    terms = count(stage.reduced, index)
    return tirx.all(terms > _MOST_TERMS, terms > count(stage.axes, index))


def _matmul(group: Group, matmul: Contraction, index: str, target: Target) -> Stmt:
    stage = group.stages[0]
    (term,), reducer = reduction_of(stage).terms, reduction_of(stage).reducer
    parts = matmul.batch, matmul.rows, matmul.columns, stage.reduced
    sizes = [count(part, index) for part in parts]
    b, i, j, k = axes = [
        Axis(tirx.Var(name, index), size if constant(size) else tirx.Var(f"{name}_count", index))
        for name, size in zip("bijk", sizes, strict=True)
    ]
    left = _stand_in("left", dtype(matmul.left), [b, i, k])
    right = _stand_in("right", dtype(matmul.right), [b, j, k])
    total = _stand_in("total", dtype(term), [b, i, j])

    def at(element: Load, indices: Sequence[Expr]) -> dict[Expr, Expr]:
        """Give the stage's own axes at some indices of a stand-in."""
        named = dict(zip(element.indices, indices, strict=True))
        found = (
            place(named[axis.var], part) for axis, part in zip(axes, parts, strict=True) if axis.var in named
        )
        return {var: value for point in found for var, value in point.items()}

    def with_stand_ins(expr: Expr, mutator: Any) -> Expr:
        if same(expr, matmul.left):
            return left
        return right if same(expr, matmul.right) else mutator.default_mutate(expr)

    term = tvm_ffi.structural_mutate(term, (ir.Expr, with_stand_ins))
    term = substitute(term, at(left, left.indices) | at(right, right.indices))
    (update,) = combine(reducer, [total], [term])
    if not same(update, total + left.astype(dtype(term)) * right.astype(dtype(term))):
        update = tirx.if_then_else(k.var < k.extent, update, total)  # a padded term would count
    body = block_form.write(Stage((b, i, j), (k,), total, update, reducer.identity_element[0]), [left, right])
    body = _apply(gpu.Matmul(), target, [left, right, total], body, [])
    body = _replace(
        body,
        {
            left.source: lambda indices: substitute(matmul.left, at(left, indices)),
            right.source: lambda indices: substitute(matmul.right, at(right, indices)),
        },
        total.source,
        lambda indices, value: _finish(group, at(total, indices), value),
    )
    bindings = [tirx.Bind(a.extent, size) for a, size in zip(axes, sizes, strict=True) if not constant(size)]
    return seq(*bindings, body)


def _gemv(group: Group, index: str, target: Target) -> Stmt:
    stage = group.stages[0]
    (row,), (term,), reducer = stage.axes, reduction_of(stage).terms, reduction_of(stage).reducer
    partial, total = (_stand_in(name, dtype(term), [row]) for name in ("partial", "total"))
    # The rule fails on a shape whose type is not its subscripts'.
    copies = {
        read.source: tirx.decl_buffer(
            [widen(n, index) for n in read.source.shape], dtype(read), read.source.name
        )
        for read in gemv_reads(stage)
    }
    term, *reads = substitute([term, *gemv_reads(stage)], copies)
    body = seq(
        block_form.write(
            Stage((row,), stage.reduced, partial, partial + term, reducer.identity_element[0]), reads
        ),
        block_form.write(Stage((row,), (), total, partial, None)),
    )
    # The rule puts the vector in shared memory if it fits, but counts too little for the partial sums.
    room = int(target.attrs.get("max_shared_memory_per_block", 16384)) - 4096
    target = Target({**target.export(), "max_shared_memory_per_block": room})
    body = _apply(gpu.GEMV(), target, [*reads, total], body, [partial.source])
    operands = {copy: functools.partial(tirx.BufferLoad, buffer) for buffer, copy in copies.items()}
    return _replace(body, operands, total.source, lambda at, value: _finish(group, {row.var: at[0]}, value))


def _finish(group: Group, point: Mapping[Expr, Expr], total: Expr) -> Stmt:
    """Store what the group makes of the bare reduction's result at one point."""
    stage, *epilogue = group.stages
    output, inits, reducer = stage.output, reduction_of(stage).inits, reduction_of(stage).reducer
    if not same(list(inits), list(reducer.identity_element)):
        (total,) = combine(reducer, inits, [total])
    total = total.astype(dtype(output))
    stores = [
        store(each.output, rewrite(each.value, ir.TensorLoad, lambda x: total if same(x, output) else x))
        for each in epilogue
    ]
    if not among(output.source, group.private):
        stores.append(store(output, total))
    return substitute(seq(*stores), point)


def _stand_in(name: str, element: str, axes: Sequence[Axis]) -> Load:
    buffer = tirx.decl_buffer([axis.extent for axis in axes], element, name)
    return tirx.BufferLoad(buffer, [axis.var for axis in axes])


def _apply(
    rule: Any, target: Target, elements: Sequence[Load], body: Stmt, temporaries: Sequence[Buffer]
) -> Stmt:
    func = tirx.PrimFunc([element.source for element in elements], as_root(body, temporaries))
    with target:
        return rule.apply(func.with_attr("s_tir", True), target, False).mod["main"].body


def _replace(
    body: Stmt,
    operands: Mapping[Buffer, Callable[[Sequence[Expr]], Expr]],
    result: Buffer,
    finish: Callable[[Sequence[Expr], Expr], Stmt],
) -> Stmt:
    """Put the real loads and stores where the stand-ins' are."""

    def load(node: Load) -> Expr:
        return operands[node.source](node.indices) if node.source in operands else node

    def save(node: Stmt) -> Stmt:
        return finish(node.indices, node.value) if node.buffer.same_as(result) else node

    def block(node: Any) -> Any:
        reads = [region for region in node.reads if region.source not in operands]
        if not any(region.source.same_as(result) for region in node.writes):
            return changed_block(node, reads=reads)
        # The tensor-core rules ask here for padding between the rows of the result, which has none.
        return changed_block(node, reads=reads, writes=[], annotations={})

    rules = [(ir.TensorLoad, load), (tirx.BufferStore, save), (s_tir.SBlock, block)]
    return tvm_ffi.structural_map(body, rules)
