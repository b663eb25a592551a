"""Fused layers of a transformer with weights of 8 bits. Each is handed on to its float operator."""

from __future__ import annotations

from typing import Any

from ....util.errors import BuildError
from ...tensors import Tensor, apply
from ..table import OPERATORS, operator


def _real(x: Tensor, scale: Tensor | None, zero: Tensor | None) -> Tensor:
    """It is inlined, so that a lookup converts only the rows that it takes."""
    if not scale:
        raise BuildError("one of its quantized inputs has no scale")
    real = x.astype(scale.dtype, inline=True)
    if not zero:
        return apply(lambda x, scale: x * scale, real, scale, inline=True)
    return apply(
        lambda x, zero, scale: (x - zero) * scale,
        real,
        zero.astype(scale.dtype, inline=True),
        scale,
        inline=True,
    )


@operator("com.microsoft.QAttention")
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    *,
    outputs: int,
    **options: Any,
) -> Any:
    x, weights = _real(x, x_scale, x_zero), _real(weights, weight_scale, weight_zero)
    return OPERATORS["com.microsoft.Attention"](x, weights, bias, mask, past, outputs=outputs, **options)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantized_embed_norm(ids: Tensor, segment_ids: Tensor | None, *rest: Any, **options: Any) -> Any:
    """After the ids come three tables, the norm's two vectors, the mask, five scales and five zero points."""
    quantized, mask, scales, zeros = rest[:5], rest[5], rest[6:11], rest[11:]
    real = [x and _real(x, *pair) for x, *pair in zip(quantized, scales, zeros, strict=True)]
    return OPERATORS["com.microsoft.EmbedLayerNormalization"](ids, segment_ids, *real, mask, **options)
