"""Attention and MultiHeadAttention, which take the same masks, and whose caches grow at the end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from ....util.errors import BuildError
from ... import extents
from ...extents import Extent
from ...record import agreed, require
from ...tensors import Tensor, apply, compute, scalar
from ..elementwise import as_factor, where
from ..layout import concat, expanded, part_of, row_of, split, unsqueeze
from ..products import matmul
from ..table import operator
from .activations import with_bias
from .heads import LOWEST, head_size, scaled_scores, softmax, split_heads, weighted_values

_SHARED_CACHE = (
    "a cache that is updated in place is not supported: export it with no past_present_share_buffer"
)


def _within_ends(mask: Tensor, batch: Extent, keys: Extent) -> Tensor:
    """Read a mask that lists where each row ends. If it is twice as long, it then lists where each starts."""
    (count,) = mask.shape
    is_plain, has_starts, has_offsets = (extents.equal(count, n) for n in (batch, 2 * batch, 3 * batch + 2))
    text = "a mask of {} numbers does not fit a batch of {}"
    require(extents.any_of([is_plain, has_starts, has_offsets]), text, count, batch)

    def element(b: Any, _: Any, key: Any) -> Any:
        end, start = (mask[at].astype("int64") for at in (b, extents.select(has_starts, batch + b, b)))
        return tirx.And(key < end, key >= (0 if is_plain is True else extents.select(has_starts, start, 0)))

    return compute((batch, 1, keys), element)


def _unpadded(mask: Tensor, batch: Extent, queries: Extent, keys: Extent) -> Tensor:
    """Say which keys are no padding, as [batch, query or 1, key]."""
    if mask.rank == 1:
        return _within_ends(mask, batch, keys)
    if mask.rank == 2:  # One of a single column hides nothing.
        is_column = scalar(extents.equal(mask.shape[1], 1), "bool")
        return unsqueeze((expanded(mask, (batch, keys)) > 0) | is_column, [1])
    if mask.rank == 3:
        return expanded(mask, (batch, queries, keys)) > 0
    raise BuildError(f"a mask of rank {mask.rank} is not supported: pass it as attention_bias")


@dataclass(frozen=True)
class _Scoring:
    mask: Tensor | None
    bias: Tensor | None
    scale: float
    hidden: float  # what is added to the score of padding
    is_causal: bool

    def scores(self, query: Tensor, key: Tensor, past: Extent) -> Tensor:
        scores = scaled_scores(query, key, self.scale)
        batch, _, queries, keys = scores.shape
        addend = None
        if self.mask:
            unpadded = unsqueeze(_unpadded(self.mask, batch, queries, keys), [1])
            addend = where(unpadded, 0, scalar(self.hidden, scores.dtype))
        if self.is_causal:  # The last query sees every key, even if there are more keys than queries.
            is_seen = compute((queries, keys), lambda i, j: tirx.Or(j <= past + i, i >= queries - 1), True)
            addend = apply(tirx.Select, is_seen, addend or 0, scalar(LOWEST, scores.dtype), inline=True)
        if self.bias:
            bias = expanded(as_factor(self.bias), scores.shape)
            addend = apply(tirx.Add, bias, addend, inline=True) if addend else bias
        return scores + addend if addend else scores


@operator("com.microsoft.Attention")
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    outputs: int,
) -> tuple[Tensor, ...]:
    if past_present_share_buffer or past_length:
        raise BuildError(_SHARED_CACHE)
    if do_rotary:
        raise BuildError("do_rotary is not supported: export RotaryEmbedding and MultiHeadAttention instead")
    packed = with_bias(matmul(x, weights), bias).astype(x.dtype)
    widths = qkv_hidden_sizes or [head_size(packed.shape[-1], 3)] * 3
    query, key, value = (split_heads(part, num_heads) for part in split(packed, widths, axis=2, outputs=3))
    if past:
        agreed(2, past.shape[0])
        key, value = (concat(row_of(past, 0, at), new, axis=2) for at, new in enumerate((key, value)))
    scoring = _Scoring(mask, attention_bias, scale, mask_filter_value, bool(unidirectional))
    result = weighted_values(softmax(scoring.scores(query, key, past.shape[3] if past else 0)), value)
    if outputs == 1 or not extents.is_same(key.shape[3], value.shape[3]):  # which one tensor cannot hold
        return (result,)
    return result, concat(unsqueeze(key, [0]), unsqueeze(value, [0]), axis=0)


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    if past_length or cache_indirection:
        raise BuildError(_SHARED_CACHE)
    if not key or not value:
        raise BuildError("packed queries, keys and values are for GPUs: optimize the model for a CPU")
    width = query.shape[-1]
    if bias:
        agreed(2 * width + value.shape[-1] * (num_heads if value.rank == 4 else 1), *bias.shape)

    def heads_of(x: Tensor, start: Extent) -> Tensor:
        if x.rank == 4:  # It is from the cache of a cross attention, and has its bias already.
            agreed(num_heads, x.shape[1])
            return compute((x.shape[0], num_heads, *x.shape[2:]), lambda *i: x[i], inline=True)
        own = bias and part_of(bias, 0, start, x.shape[-1])
        return split_heads(with_bias(x, own).astype(x.dtype) if own else x, num_heads)

    query, key, value = (heads_of(x, at * width) for at, x in enumerate((query, key, value)))
    if past_key and past_value:
        key, value = concat(past_key, key, axis=2), concat(past_value, value, axis=2)
    elif past_key or past_value:
        raise BuildError("it needs both past_key and past_value, or neither")
    scoring = _Scoring(mask, attention_bias, scale, mask_filter_value, bool(unidirectional))
    scores = scoring.scores(query, key, past_key.shape[2] if past_key else 0)
    return weighted_values(softmax(scores), value), key, value, scores.astype(query.dtype)
