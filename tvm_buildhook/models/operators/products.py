"""Matrix products. Those of 16-bit floats multiply and add in float32."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from ...util.errors import BuildError
from .. import extents
from ..record import agreed
from ..tensors import Tensor, broadcast_index, broadcast_shape, reduce
from .elementwise import as_factor
from .integer_products import IntegerProduct
from .layout import expanded, moved, squeeze, transpose, unsqueeze
from .table import operator


def product(a: Tensor, b: Tensor) -> Tensor:
    """Multiply two stacks of matrices."""
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    in_a, in_b = (broadcast_index(x.shape[:-2], batch) for x in (a, b))
    return reduce(
        "sum",
        (*batch, a.shape[-2], b.shape[-1]),
        [agreed(a.shape[-1], b.shape[-2])],
        lambda i, k: tirx.Mul(a[(*in_a(i[:-2]), i[-2], *k)], b[(*in_b(i[:-2]), *k, i[-1])]),
        is_contraction=True,
    )


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.rank and (integers := IntegerProduct.of(a, b, (1, 0))):
        agreed(a.shape[-1], b.shape[0])
        total = integers.in_words(
            (*a.shape[:-1], b.shape[1]), a.rank - 1, lambda x, _: x, lambda i, _: i[:-1]
        )
        return integers.scaled(total, a.rank - 1)
    left, right = (unsqueeze(x, [axis] * (x.rank == 1)) for x, axis in ((a, 0), (b, 1)))
    result = product(as_factor(left), as_factor(right)).astype(a.dtype)
    return squeeze(result, dropped) if (dropped := [-2] * (a.rank == 1) + [-1] * (b.rank == 1)) else result


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if a.rank < 1 or b.rank != 2:
        raise BuildError("its second input must be a matrix, and its first must have an axis")

    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else (x if x.is_float else x.astype("float64")) * factor

    left = moved(a, a.rank - 1, a.rank - 2) if transA and a.rank > 1 else a
    result = scaled(matmul(as_factor(left), as_factor(transpose(b) if transB else b)), alpha)
    if c and beta:
        addend = expanded(scaled(as_factor(c), beta), result.shape)
        kind = addend.dtype if addend.is_float else result.dtype
        result = result.astype(kind) + addend.astype(kind)
    return result.astype(a.dtype)


def _labels(term: str, rank: int) -> list[str]:
    """Spell out the axes that "..." stands for, numbered from the last."""
    before, dots, after = term.partition("...")
    if (hidden := rank - len(before + after)) < 0 or (hidden and not dots):
        raise BuildError(f'the term "{term}" does not fit a tensor of rank {rank}')
    return [*before, *(f".{at}" for at in reversed(range(hidden))), *after]


def _contract(
    operands: Sequence[tuple[list[str], Tensor]], kept: Sequence[str], sizes: dict[str, Any]
) -> Tensor:
    summed = list(dict.fromkeys(label for labels, _ in operands for label in labels if label not in kept))
    places = [broadcast_index(x.shape, tuple(sizes[label] for label in labels)) for labels, x in operands]

    def term(index: Sequence[Any], step: Sequence[Any]) -> Any:
        point = dict(zip([*kept, *summed], [*index, *step], strict=True))
        first, *rest = (
            x[place([point[label] for label in labels])]
            for (labels, x), place in zip(operands, places, strict=True)
        )
        return tirx.Mul(first, *rest) if rest else first

    return reduce(
        "sum", [sizes[label] for label in kept], [sizes[label] for label in summed], term, len(operands) > 1
    )


@operator("Einsum")
def einsum(*tensors: Tensor, equation: str) -> Tensor:
    terms, arrow, wanted = "".join(equation.split()).partition("->")
    operands = [
        (_labels(term, x.rank), as_factor(x)) for term, x in zip(terms.split(","), tensors, strict=True)
    ]
    uses = collections.Counter(label for labels, _ in operands for label in labels)
    hidden = sorted((label for label in uses if label[0] == "."), reverse=True)
    if arrow:
        result = _labels(wanted, len(wanted.replace("...", "")) + len(hidden) * ("..." in wanted))
    else:
        result = hidden + sorted(label for label, count in uses.items() if count == 1 and label not in hidden)
    sizes: dict[str, extents.Extent] = {}
    for labels, x in operands:
        for label, extent in zip(labels, x.shape, strict=True):
            (sizes[label],) = broadcast_shape((sizes.get(label, 1),), (extent,))
    while len(operands) > 2:
        later = {*result, *(label for labels, _ in operands[2:] for label in labels)}
        kept = [label for label in dict.fromkeys(operands[0][0] + operands[1][0]) if label in later]
        operands[:2] = [(kept, _contract(operands[:2], kept, sizes))]
    return _contract(operands, result, sizes).astype(tensors[0].dtype)
