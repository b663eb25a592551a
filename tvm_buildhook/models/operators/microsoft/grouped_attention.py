"""GroupQueryAttention, in which heads share keys, and each row of the batch has a length of its own."""

from __future__ import annotations

import math
from typing import Any

from ....util.errors import BuildError
from ... import extents, values
from ...extents import Extent, Shape
from ...record import agreed, require
from ...tensors import Tensor, compute, scalar
from ..elementwise import as_factor, tanh, where
from ..indexing import places
from ..layout import along, expanded, part_of, positions, reshaped, split, unsqueeze
from ..table import choice, operator
from .caches import SlidingCache, Step, WholeCache
from .heads import head_size, scaled_scores, softmax, split_heads, weighted_values
from .rotary import rotated


def _heads(query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, shared: int) -> list[Tensor]:
    counts = heads, shared, shared
    require(shared > 0 and heads % shared == 0, "{} heads do not make {} groups", heads, shared)
    if key and value:
        parts: tuple[Tensor, ...] = query, key, value
    elif key or value:
        raise BuildError("it needs both key and value, or neither")
    else:
        size = head_size(query.shape[-1], sum(counts))
        parts = split(query, [size * count for count in counts], axis=2, outputs=3)
    return [split_heads(part, count) for part, count in zip(parts, counts, strict=True)]


def _step(seqlens_k: Tensor, total: Extent, batch: Extent, queries: Extent) -> Step:
    """A prompt starts at 0, and may have padding after it. Later tokens end where `seqlens_k` says."""
    require(queries <= total, "{} queries are more than the total length of {}", queries, total)
    agreed(batch, extents.count(seqlens_k.shape))
    total = extents.simplified(extents.most(total, 0))
    lasts = places(reshaped(seqlens_k, [batch]), total, from_end=False) + 0
    is_prompt = extents.equal(queries, total)
    return Step(
        compute([batch], lambda b: extents.select(is_prompt, 0, lasts[b] + 1 - queries)), lasts, total
    )


def _positions(given: Tensor | None, step: Step, queries: Extent) -> Tensor:
    if not given:
        return unsqueeze(step.firsts, [1]) + positions(queries)
    shape = agreed(*step.firsts.shape, given.shape[0]), agreed(queries, given.shape[1])
    is_prompt = extents.equal(queries, step.total)  # of whose ids only the very first counts
    return compute(shape, lambda b, s: extents.select(is_prompt, given[0, 0] + s, given[b, s]))


def _seen(step: Step, cache: WholeCache | SlidingCache, queries: Extent, causal: int, window: int) -> Tensor:
    """Say which keys each query sees. One that is padding sees what the last token does."""
    if window >= 0 and not causal:
        raise BuildError("local_window_size needs causal = 1")

    def element(b: Any, _: Any, query: Any, key: Any) -> Any:
        last = extents.least(step.firsts[b] + query, step.lasts[b]) if causal else step.lasts[b]
        at = cache.position(b, key)
        # This follows from the rest, but reads no data. So a schedule can skip the scores that fail it.
        may_be_seen = not causal or key + queries <= query + step.total
        return extents.all_of([may_be_seen, at <= last, window < 0 or at > last - window])

    return compute((*step.firsts.shape, 1, queries, cache.length), element, inline=True)


def _bias_of_keys(bias: Tensor, step: Step, cache: WholeCache | SlidingCache, shape: Shape) -> Tensor:
    whole = expanded(as_factor(bias), (*shape[:3], step.total))
    if isinstance(cache, WholeCache):
        return whole
    return compute(
        shape, lambda *i: whole[(*i[:3], extents.least(cache.position(i[0], i[3]), step.total - 1))], True
    )


@operator("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    attention_bias: Tensor | None = None,
    head_sink: Tensor | None = None,
    *others: Tensor | None,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> tuple[Tensor, ...]:
    if any(others[:2]) or kv_cache_bit_width or {k_quant_type, v_quant_type} != {"NONE"}:
        raise BuildError("a quantized cache is not supported: export it with a cache of floats")
    if any(others):
        raise BuildError(
            "q_norm_weight, k_norm_weight and query_seqlens are not supported: export it for a CPU"
        )
    if bool(past_key) != bool(past_value):
        raise BuildError("it needs both past_key and past_value, or neither")
    if sliding_window_cache and (local_window_size < 1 or qk_output):
        raise BuildError("sliding_window_cache needs a local_window_size, and no qk_output")
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    queries, new = query.shape[2], agreed(key.shape[2], value.shape[2])
    past = agreed(past_key.shape[2], past_value.shape[2]) if past_key and past_value else 0
    step = _step(seqlens_k, values.size(total_length), query.shape[0], queries)
    sizes = step, queries, new, past
    cache = SlidingCache(*sizes, local_window_size) if sliding_window_cache else WholeCache(*sizes)
    if do_rotary:
        if not cos or not sin:
            raise BuildError("do_rotary needs cos_cache and sin_cache")
        at = _positions(position_ids, step, queries)
        query = rotated(query, at, cos, sin, bool(rotary_interleaved))
        key = rotated(key, part_of(at, 1, 0, new), cos, sin, bool(rotary_interleaved))
    key, present_key = cache.updated(past_key, key)
    value, present_value = cache.updated(past_value, value)

    scores = scaled_scores(query, key, scale)
    if softcap > 0:
        scores = tanh(scores / softcap) * softcap
    if attention_bias:
        scores += _bias_of_keys(attention_bias, step, cache, scores.shape)
    seen = _seen(step, cache, queries, causal, local_window_size)
    sink = along(as_factor(head_sink), 1, 4) if head_sink else 0.0 if smooth_softmax == 1 else None
    weights = softmax(where(seen, scores, scalar(-math.inf, scores.dtype)), sink)
    shown = choice("qk_output", str(qk_output), {"0": [], "1": [where(seen, scores, 0)], "2": [weights]})
    return (
        weighted_values(weights, value),
        present_key,
        present_value,
        *(x.astype(query.dtype) for x in shown),
    )
