"""Activations that stand alone, some with a bias."""

from __future__ import annotations

from ...record import agreed
from ...tensors import Tensor
from ..elementwise import gelu, sigmoid, widened
from ..table import operator


def with_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Add a vector along the last axis. The sum of 16-bit floats is left in float32."""
    if bias is None:
        return widened(x)
    agreed(x.shape[-1], *bias.shape)
    return widened(x) + widened(bias)


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def bias_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(with_bias(x, bias)).astype(x.dtype)


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(with_bias(x, bias), approximate="tanh").astype(x.dtype)


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    wide = widened(x)
    return (wide * sigmoid(wide if alpha == 1 else wide * alpha)).astype(x.dtype)
