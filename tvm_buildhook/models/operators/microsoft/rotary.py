"""Rotary position embeddings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import tirx

from ... import extents, values
from ...record import agreed, require
from ...tensors import Tensor, apply, compute
from ..elementwise import widened
from ..indexing import places, taken
from ..layout import concat, part_of, positions, reshaped, unsqueeze
from ..table import choice, operator
from .heads import head_size


def _rows(table: Tensor, at: Tensor) -> Tensor:
    """`at` has a position for each token, or for each of its pairs of features."""
    at = places(at, table.shape[0], from_end=False)
    return taken(table, at, 0) if at.rank == 2 else compute(at.shape, lambda *i: table[at[i], i[2]])


def rotated(
    x: Tensor, at: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool, head_axis: int = 1
) -> Tensor:
    """Turn pairs of each head's first features, by the tables' rows that `at[batch, position]` names."""
    _, half = (agreed(*sizes) for sizes in zip(cos.shape, sin.shape, strict=True))
    size = x.shape[3]
    require(2 * half <= size, "its tables turn {} features, and a head has {}", 2 * half, size)
    cos, sin = (unsqueeze(widened(_rows(table, at)), [head_axis]) for table in (cos, sin))
    starts, step = ((0, 1), 2) if is_interleaved else ((0, half), 1)
    first, second = (part_of(widened(x), 3, start, half, step) for start in starts)
    real, imaginary = first * cos - second * sin, first * sin + second * cos

    def alternating(*i: Any) -> Any:
        pair = (*i[:3], i[3] // 2)
        return tirx.Select(extents.equal(i[3] % 2, 0), real[pair], imaginary[pair])

    turned = [compute((*real.shape[:3], 2 * half), alternating)] if is_interleaved else [real, imaginary]
    return concat(*turned, part_of(widened(x), 3, 2 * half, size - 2 * half), axis=3).astype(x.dtype)


def _embedded(
    x: Tensor,
    at: Tensor,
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
    return reshaped(rotated(heads, at, cos, sin, bool(interleaved), head_axis), x.shape)


@operator("com.microsoft.RotaryEmbedding")
def rotary_embedding(x: Tensor, ids: Tensor, cos: Tensor, sin: Tensor, **options: Any) -> Tensor:
    if ids.rank == 2:
        shape = agreed(x.shape[0], ids.shape[0]), agreed(x.shape[-2], ids.shape[1])
        at = compute(shape, lambda *i: ids[i], inline=True)
    else:  # It has only the first position.
        at = unsqueeze(values.single(ids) + positions(x.shape[-2]), [0])
    return _embedded(x, at, cos, sin, **options)


@operator("com.microsoft.MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Tensor,
    ids: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    mrope_section: Sequence[int],
    mrope_layout: int = 0,
    scale: float = 1.0,
    **options: Any,
) -> Tensor:
    """A token has a time, a row and a column. Each pair of features turns by one of the three."""
    times, rows, columns = mrope_section
    is_mixed = choice("mrope_layout", str(mrope_layout), {"0": False, "1": True})
    agreed(3, ids.shape[0])
    pairs = agreed(times + rows + columns, cos.shape[1])

    def stream(pair: Any) -> Any:
        if is_mixed:
            end = extents.select(extents.equal(pair % 3, 1), 3 * rows, 3 * columns)
            return extents.select(pair < end, pair % 3, 0)
        return extents.select(pair < times, 0, extents.select(pair < times + rows, 1, 2))

    shape = agreed(x.shape[0], ids.shape[1]), agreed(x.shape[-2], ids.shape[2]), pairs
    at = compute(shape, lambda b, s, pair: ids[stream(pair), b, s])
    if scale != 1:
        cos, sin = (apply(tirx.Mul, widened(table), scale, inline=True) for table in (cos, sin))
    return _embedded(x, at, cos, sin, **options)
