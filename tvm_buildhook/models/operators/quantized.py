"""Operators on integers that stand for real numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import extents, values
from ..record import agreed
from ..tensors import Quantized, Tensor, compute
from .elementwise import clip, equal, maximum, minimum, rounded, where, widened
from .integer_products import centred
from .layout import along, replaced, reshaped
from .narrow import NARROW, declared_dtype, narrowed
from .products import matmul
from .reductions import reduced
from .table import choice, operator
from .windows import convolution


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Make a scale or a zero point broadcast against the tensor that it is for."""
    if not block_size:
        is_single = extents.count(parameter.shape) == 1
        return (
            reshaped(parameter, ()) if is_single else along(parameter, values.axis_of(axis, x.rank), x.rank)
        )
    axis = values.axis_of(axis, x.rank)
    blocks = replaced(x.shape, axis, extents.ceil_divide(x.shape[axis], block_size))
    for own, wanted in zip(parameter.shape, blocks, strict=True):
        agreed(own, wanted)
    return compute(x.shape, lambda *i: parameter[replaced(i, axis, i[axis] // block_size)], inline=True)


def _standing_for(result: Tensor, x: Tensor, zero: Tensor | None, scale: Tensor | None = None) -> Tensor:
    """Let a product of `result` multiply the integers that it is made of."""
    are_bytes = x.dtype in ("int8", "uint8") and (zero or x).dtype == x.dtype
    if are_bytes and result.dtype in ("int32", "float32") and (zero or x).rank <= x.rank:
        parts = Quantized(x, zero, scale and widened(scale))
        result.quantized = parts.changed(
            lambda part: reshaped(part, (1,) * (x.rank - part.rank) + part.shape)
        )
    return result


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return _standing_for(centred(x, zero), x, zero)


def saturated(scaled: Tensor, zero: Tensor | None, kind: str) -> Tensor:
    whole = rounded(scaled) + zero.astype(scaled.dtype) if zero else rounded(scaled)
    limits = np.iinfo(kind)
    return clip(whole, int(limits.min), int(limits.max)).astype(kind)


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
    saturate: int = 1,
    precision: int = 0,
) -> Tensor:
    kind = declared_dtype(zero) if zero else output_dtype or "uint8"
    precisions = {"0": scale.dtype, "1": "float32", "10": "float16", "11": "float64", "16": "bfloat16"}
    divided_as = choice("precision", str(precision), precisions)
    scaled = widened(x.astype(divided_as) / _spread(scale, x, axis, block_size).astype(divided_as))
    zero = zero and _spread(zero, x, axis, block_size)
    if kind not in NARROW:
        return saturated(scaled, zero, values.check_dtype(kind))
    scaled = scaled if "float" in kind else rounded(scaled)
    return narrowed(scaled + zero.astype(scaled.dtype) if zero else scaled, kind, bool(saturate))


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: str | None = None,
) -> Tensor:
    zero, scale = zero and _spread(zero, x, axis, block_size), _spread(scale, x, axis, block_size)
    result = centred(x, zero).astype("float32", inline=True) * scale.astype("float32", inline=True)
    return _standing_for(result.astype(output_dtype or scale.dtype), x, zero, scale)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = minimum(reduced("min", x), 0), maximum(reduced("max", x), 0)
    scale = where(equal(high, low), 1, (high - low) / 255)
    zero = saturated(-low / scale, None, "uint8")
    return quantize(x, scale, zero), scale, zero


def _for_rows(parameter: Tensor | None) -> Tensor | None:
    return (
        along(parameter, 0, 2) if parameter and parameter.rank == 1 and parameter.shape[0] != 1 else parameter
    )


@operator("MatMulInteger", "com.microsoft.MatMulInteger16")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(_centred(a, _for_rows(a_zero)), _centred(b, b_zero))


def _requantized(total: Tensor, first: Tensor, second: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    return saturated(
        total.astype("float32") * (widened(first) * widened(second) / widened(scale)), zero, zero.dtype
    )


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Any, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Any, zero: Any
) -> Tensor:
    return _requantized(
        integer_matmul(a, b, a_zero, b_zero),
        _for_rows(a_scale) or a_scale,
        b_scale,
        _for_rows(scale) or scale,
        _for_rows(zero) or zero,
    )


@operator("ConvInteger")
def integer_convolution(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    return convolution(_centred(x, x_zero), _centred(w, w_zero and along(w_zero, 0, w.rank)), bias, **options)


@operator("QLinearConv")
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    return _requantized(
        integer_convolution(x, w, x_zero, w_zero, bias, **options),
        x_scale,
        along(w_scale, 1, x.rank),
        scale,
        zero,
    )
