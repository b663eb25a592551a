"""Operators with weights of 8 bits that give floats. What they multiply is quantized during the call."""

from __future__ import annotations

from typing import Any

from ... import values
from ...record import agreed
from ...tensors import Tensor
from ..elementwise import widened
from ..layout import reshaped, transpose
from ..products import product
from ..quantized import dequantize, integer_matmul, quantize_dynamically
from ..recurrent import lstm_with
from ..table import operator


@operator("com.microsoft.MatMulIntegerToFloat")
def integer_matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    total = integer_matmul(a, b, a_zero and values.single(a_zero), b_zero).astype("float32")
    result = total * (widened(a_scale) * widened(b_scale))
    return (result + widened(bias) if bias else result).astype(a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    whole, scale, zero = quantize_dynamically(a)
    return integer_matmul_to_float(whole, b, scale, b_scale, zero, b_zero, bias)


def _gate_weights(weights: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Give them as LSTM takes them. A scale is for a direction, or for one column in a direction."""
    directions = agreed(weights.shape[0], scale.shape[0], zero.shape[0])
    scale, zero = (reshaped(x, (directions, 1, x.shape[1] if x.rank > 1 else 1)) for x in (scale, zero))
    centred = weights.astype("float32", inline=True) - zero.astype("float32", inline=True)
    return transpose(centred * scale, [0, 2, 1])


@operator("com.microsoft.DynamicQuantizeLSTM")
def dynamic_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Any,
    lengths: Any,
    h: Any,
    c: Any,
    peepholes: Any,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    **options: Any,
) -> tuple[Tensor, ...]:
    def multiply(rows: Tensor, weights: Tensor) -> Tensor:
        return product(dequantize(*quantize_dynamically(rows)), weights)

    w, r = _gate_weights(w, w_scale, w_zero), _gate_weights(r, r_scale, r_zero)
    return lstm_with(multiply, x, w, r, b, lengths, h, c, peepholes, **options)
