"""Rotary position embeddings."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from ... import extents, values
from ...record import agreed, require
from ...tensors import Tensor, compute
from ..elementwise import widened
from ..indexing import places, taken
from ..layout import concat, part_of, positions, reshaped, unsqueeze
from ..table import operator
from .heads import head_size


def rotated(
    x: Tensor, at: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool, head_axis: int = 1
) -> Tensor:
    """Turn pairs of each head's first features, by the tables' rows that `at[batch, position]` names."""
    rows, half = (agreed(*sizes) for sizes in zip(cos.shape, sin.shape, strict=True))
    size, at = x.shape[3], places(at, rows, from_end=False)
    require(2 * half <= size, "its tables turn {} features, and a head has {}", 2 * half, size)
    cos, sin = (unsqueeze(widened(taken(table, at, 0)), [head_axis]) for table in (cos, sin))
    starts, step = ((0, 1), 2) if is_interleaved else ((0, half), 1)
    first, second = (part_of(widened(x), 3, start, half, step) for start in starts)
    real, imaginary = first * cos - second * sin, first * sin + second * cos

    def alternating(*i: Any) -> Any:
        pair = (*i[:3], i[3] // 2)
        return tirx.Select(extents.equal(i[3] % 2, 0), real[pair], imaginary[pair])

    turned = [compute((*real.shape[:3], 2 * half), alternating)] if is_interleaved else [real, imaginary]
    return concat(*turned, part_of(widened(x), 3, 2 * half, size - 2 * half), axis=3).astype(x.dtype)


@operator("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    position_ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """`scale` and `is_packed_batching` concern extending the tables, which ONNX Runtime never does."""
    turned = 2 * cos.shape[1]
    if x.rank == 4:
        heads, head_axis = x, 1
    else:
        batch, length, width = x.shape
        size = head_size(width, num_heads) if num_heads else turned
        require(extents.equal(width % size, 0), "{} features do not make heads of {}", width, size)
        heads, head_axis = reshaped(x, (batch, length, num_heads or width // size, size)), 2
    wanted = rotary_embedding_dim or heads.shape[3]
    text = "to turn {} features its tables need half as many columns, not {}"
    require(extents.equal(wanted, turned), text, wanted, cos.shape[1])
    if position_ids.rank == 2:
        agreed(x.shape[0], position_ids.shape[0])
        agreed(x.shape[-2], position_ids.shape[1])
        at = compute((x.shape[0], x.shape[-2]), lambda *i: position_ids[i], inline=True)
    else:  # It has only the first position.
        at = unsqueeze(values.single(position_ids) + positions(x.shape[-2]), [0])
    return reshaped(rotated(heads, at, cos, sin, bool(interleaved), head_axis), x.shape)
