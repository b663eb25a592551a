"""SparseAttention, which is GroupQueryAttention with a mask of blocks. It spares no work here."""

from __future__ import annotations

from typing import Any

from tvm import tirx

from ... import extents, values
from ...extents import Extent
from ...record import agreed, require
from ...tensors import Tensor, compute, reduce
from ..layout import flattened
from ..table import operator
from .grouped_attention import group_query_attention
from .heads import LOWEST


def _dense(starts: Tensor, columns: Tensor, blocks: Extent) -> Tensor:
    """Read layouts of compressed rows, and give 1 for each of the first blocks that is there."""

    def is_there(index: Any, step: Any) -> Any:
        (layout, row, column), (at,) = index, step
        start, end, own = (
            x.astype("int64") for x in (starts[layout, row], starts[layout, row + 1], columns[layout, at])
        )
        return extents.all_of([at >= start, at < end, tirx.EQ(own, column)]).astype("int32")

    return reduce(
        "max", (agreed(starts.shape[0], columns.shape[0]), blocks, blocks), columns.shape[1:], is_there
    )


@operator("com.microsoft.SparseAttention")
def sparse_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor,
    past_value: Tensor,
    starts: Tensor,
    columns: Tensor,
    total_length: Tensor,
    lengths: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    num_heads: int,
    sparse_block_size: int,
    **options: Any,
) -> tuple[Tensor, ...]:
    size, queries, lengths = sparse_block_size, query.shape[1], flattened(lengths)
    require(size > 0 and starts.shape[0] > 0, "it needs a layout, with blocks of a positive size")
    total, most = extents.most(values.size(total_length), 0), (starts.shape[1] - 1) * size
    require(total <= most, "a total length of {} is more than the {} of its layouts", total, most)
    layouts = _dense(starts, columns, extents.ceil_divide(total, size))

    def bias(b: Any, head: Any, at: Any, seen: Any) -> Any:
        position = extents.clamp(lengths[b].astype("int64") - queries, 0, total - queries) + at
        is_there = layouts[head % starts.shape[0], position // size, seen // size] > 0
        return tirx.Select(is_there, tirx.const(0, "float32"), tirx.const(LOWEST, "float32"))

    mask = compute((*lengths.shape, num_heads, queries, total), bias, inline=True)
    inputs = query, key, value, past_key, past_value, lengths - 1, total_length, cos, sin, None, mask
    return group_query_attention(*inputs, num_heads=num_heads, **options)
