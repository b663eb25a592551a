"""Layer norms, alone or with the sum that comes before them."""

from __future__ import annotations

from ....util.errors import BuildError
from ... import values
from ...record import agreed, require
from ...tensors import Tensor
from ..elementwise import equal, sqrt, widened
from ..indexing import places, taken
from ..layout import expanded, full, part_of
from ..norms import layer_norm, rms_norm
from ..reductions import mean, reduced
from ..table import operator
from .activations import with_bias


@operator("SimplifiedLayerNormalization")
def simplified_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, Tensor]:
    """It is RMSNormalization, with the inverse of the root mean square as a further result."""
    wide, axes = widened(x), range(values.axis_of(axis, x.rank), x.rank)
    inverse = 1 / sqrt(mean(wide * wide, axes) + epsilon)
    result = rms_norm(x, scale, axis=axis, epsilon=epsilon)
    return result, inverse.astype("float64" if stash_type == 11 else "float32")


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return with_bias(widened(x) + expanded(widened(skip), x.shape), bias).astype(x.dtype)


@operator("com.microsoft.SkipLayerNormalization")
def skip_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _skip_sum(x, skip, bias)
    return *layer_norm(total, scale, shift, epsilon=epsilon), total


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    result, inverse = simplified_norm(total := _skip_sum(x, skip, bias), scale, epsilon=epsilon)
    return result, full(inverse.shape, 0, inverse.dtype), inverse, total


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    return widened(taken(table, places(ids, table.shape[0], from_end=False), 0))


@operator("com.microsoft.EmbedLayerNormalization")
def embed_norm(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    """Its second result counts each row's tokens. `mask_index_type` says only whether a file reads that."""
    batch, length = ids.shape
    for other in filter(None, (segment_ids, mask)):
        for own, theirs in zip(ids.shape, other.shape, strict=True):
            agreed(own, theirs)
    if position_ids:
        placed = _rows(positions, position_ids)
    else:
        most = positions.shape[0]
        require(length <= most, "it has {} tokens, and embeddings of {} positions", length, most)
        placed = widened(part_of(positions, 0, 0, length))
    total = _rows(words, ids)
    total += expanded(placed, total.shape)
    if segment_ids and segments:
        total += expanded(_rows(segments, segment_ids), total.shape)
    elif segment_ids or segments:
        raise BuildError("it needs both segment_ids and segment_embedding, or neither")
    total = total.astype(words.dtype)
    counts = reduced("sum", equal(mask, 1).astype("int32"), [1]) if mask else full([batch], 0, "int32")
    return layer_norm(total, scale, shift, epsilon=epsilon)[0], counts, total
