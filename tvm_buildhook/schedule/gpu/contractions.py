"""Recognizes the reductions that dlight has a tuned rule for."""

from __future__ import annotations

from dataclasses import replace

from tvm import ir, tirx

from ...tir.ir import Expr, Load, among, constant, dtype, itemsize, loads, nodes, operator, same, uses
from ..contractions import Contraction, moves_with, readings
from ..stages import Stage
from .reductions import reduction_of

# With fewer terms, dlight's matrix-vector rule leaves most of its threads idle.
_MIN_GEMV_TERMS = 64


def is_contraction(stage: Stage) -> bool:
    return as_matmul(stage) is not None or is_gemv(stage)


def _is_plain(stage: Stage) -> bool:
    is_empty = any(constant(axis.extent) == 0 for axis in (*stage.axes, *stage.reduced))
    return reduction_of(stage).reducer is not None and not stage.partner and not is_empty


def as_matmul(stage: Stage) -> Contraction | None:
    """Give the reading whose term reads memory only in its two sides, with the first as `left`."""
    if not _is_plain(stage):
        return None
    for found in (x for axis in reversed(stage.axes) for x in readings(stage, axis, _parts)):
        left, right = map(_narrowest, (found.left, found.right))
        is_shared = found.rows and all(moves_with([axis], left) for axis in found.rows)
        is_shared = is_shared and not loads(list(found.others or ()))
        if is_shared and all(
            dtype(x) != "bool" and moves_with([k], x) for x in (left, right) for k in stage.reduced
        ):
            if same(next(x for x in nodes(stage.value) if same(x, left) or same(x, right)), left):
                return replace(found, left=left, right=right)
            return replace(found, left=right, right=left, rows=found.columns, columns=found.rows)
    return None


def _parts(node: Expr) -> list[Expr]:
    """A tile is loaded whole, so no operand may be one that a condition keeps in bounds."""
    if isinstance(node, (ir.TensorLoad, tirx.Select, tirx.And, tirx.Or)) or operator(node) == "if_then_else":
        return []
    parts = node.args if isinstance(node, ir.Call) else [getattr(node, f, None) for f in ("a", "b", "value")]
    return [part for part in parts if isinstance(part, ir.Expr)]


def _narrowest(operand: Expr) -> Expr:
    """Tiles are kept in the narrower type, which is also the one that tensor cores take."""
    while isinstance(operand, tirx.Cast) and 0 < _width(operand.value) < _width(operand):
        operand = operand.value
    return operand


def _width(expr: Expr) -> int:
    return 0 if dtype(expr) == "bool" else itemsize(dtype(expr))


def is_gemv(stage: Stage) -> bool:
    """Say whether it is a sum, of fixed length, over a vector and the rows of matrices that may be packed."""
    if not _is_plain(stage) or not isinstance(reduction_of(stage).reducer.result[0], tirx.Add):
        return False
    if len(stage.axes) != 1 or len(stage.reduced) != 1:
        return False
    (row,), (column,), (term,) = stage.axes, stage.reduced, reduction_of(stage).terms
    length = constant(column.extent) or 0
    if length < _MIN_GEMV_TERMS or nodes(term, (tirx.Select, tirx.And, tirx.Or)):
        return False
    reads = gemv_reads(stage)
    if len(reads) < 2 or any(operator(call) == "if_then_else" for call in nodes(term, ir.Call)):
        return False

    def is_column(index: Expr) -> bool:
        packed = (
            isinstance(index, tirx.FloorDiv) and (constant(index.b) or 0) > 0 and length % index.b.value == 0
        )
        return bool((index.a if packed else index).same_as(column.var))

    vector, *matrices = ([i for i in read.indices if constant(i) != 0] for read in reads)
    return (
        not any(among(read.source, [other.source for other in reads[:at]]) for at, read in enumerate(reads))
        and all(dtype(read) != "bool" and not read.source.strides for read in reads)
        and all(read.indices and constant(read.indices[-1]) is None for read in reads)
        and same(vector, [column.var])
        and all(len(at) == 2 and at[0].same_as(row.var) and is_column(at[1]) for at in matrices)
    )


def gemv_reads(stage: Stage) -> list[Load]:
    """Give the term's distinct loads, with the vector's first."""
    reads: list[Load] = []
    for load in loads(reduction_of(stage).terms[0]):
        if not any(same(load, other) for other in reads):
            reads.append(load)
    return sorted(reads, key=lambda read: uses(read, stage.axes[0].var))
