"""Operators from integers to integers, with scales that the file gives. Most go through float32."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ....util.errors import BuildError
from ... import values
from ...tensors import Tensor
from ..elementwise import floor, leaky_relu, sigmoid, where
from ..layout import concat, expanded, moved, transpose
from ..quantized import dequantize, integer_matmul, quantize, quantized_convolution, saturated
from ..reductions import global_average_pool
from ..table import OPERATORS, operator
from ..windows import average_pool, max_pool, window_sums

Zero = Tensor | None


def _real(x: Tensor, scale: Tensor, zero: Zero) -> Tensor:
    return dequantize(x, values.single(scale), zero and values.single(zero))


def _like(like: Tensor, x: Tensor, scale: Tensor, zero: Zero) -> Tensor:
    return quantize(x, values.single(scale), zero and values.single(zero), output_dtype=like.dtype)


def _binary(name: str) -> Callable[..., Tensor]:
    def convert(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Zero,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Zero,
        scale: Tensor,
        zero: Zero = None,
    ) -> Tensor:
        return _like(a, OPERATORS[name](_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)), scale, zero)

    return convert


OPERATORS.update({f"com.microsoft.QLinear{name}": _binary(name) for name in ("Add", "Mul")})


@operator("com.microsoft.QLinearSigmoid")
def quantized_sigmoid(x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None) -> Tensor:
    return _like(x, sigmoid(_real(x, x_scale, x_zero)), scale, zero)


@operator("com.microsoft.QLinearLeakyRelu")
def quantized_leaky_relu(
    x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None, *, alpha: float = 0.01
) -> Tensor:
    return _like(x, leaky_relu(_real(x, x_scale, x_zero), alpha), scale, zero)


@operator("com.microsoft.QLinearSoftmax")
def quantized_softmax(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Zero,
    scale: Tensor,
    zero: Zero = None,
    *,
    axis: int = -1,
    **options: Any,
) -> Tensor:
    """Its attribute `opset` is that of the Softmax it replaced. A parameter would get the model's."""
    shares = OPERATORS["Softmax"](_real(x, x_scale, x_zero), axis=axis, **options)
    steps = floor(1 / values.single(scale))  # a whole number in ONNX Runtime
    return saturated(shares * steps, zero and values.single(zero), x.dtype)


@operator("com.microsoft.QLinearConcat")
def quantized_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    triples = zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    return concat(*(_like(zero, _real(*triple), scale, zero) for triple in triples), axis=axis)


@operator("com.microsoft.QLinearWhere")
def quantized_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Zero,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Zero,
    scale: Tensor,
    zero: Zero = None,
) -> Tensor:
    return _like(x, where(condition, _real(x, x_scale, x_zero), _real(y, y_scale, y_zero)), scale, zero)


def _on_image(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    return moved(function(moved(x, x.rank - 1, 1)), 1, x.rank - 1) if channels_last else function(x)


@operator("com.microsoft.QLinearAveragePool")
def quantized_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Zero,
    scale: Tensor,
    zero: Zero = None,
    *,
    channels_last: int = 0,
    count_include_pad: int = 0,
    **options: Any,
) -> Tensor:
    def pool(image: Tensor) -> Tensor:
        real = _real(image, x_scale, x_zero)
        if not count_include_pad:
            return _like(x, average_pool(real, **options), scale, zero)
        # Unlike AveragePool, it also counts the part of a window that is beyond the padding.
        return _like(x, window_sums(real, **options) / math.prod(options["kernel_shape"]), scale, zero)

    return _on_image(pool, x, channels_last)


@operator("com.microsoft.QLinearGlobalAveragePool")
def quantized_global_average_pool(
    x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None, *, channels_last: int = 0
) -> Tensor:
    def pool(image: Tensor) -> Tensor:
        return _like(x, global_average_pool(_real(image, x_scale, x_zero)), scale, zero)

    return _on_image(pool, x, channels_last)


@operator("com.microsoft.NhwcMaxPool")
def max_pool_with_channels_last(x: Tensor, **options: Any) -> Tensor:
    return _on_image(lambda image: max_pool(image, **options)[0], x, True)


@operator("com.microsoft.QLinearConv")
def convolution_in_either_layout(x: Tensor, *rest: Any, channels_last: int = 0, **options: Any) -> Tensor:
    return _on_image(lambda image: quantized_convolution(image, *rest, **options), x, channels_last)


@operator("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Zero,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Zero = None,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Zero = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if (a.rank, b.rank) != (2, 2):
        raise BuildError("it needs two matrices")
    if bool(scale) != bool(zero):
        raise BuildError("give both y_scale and y_zero_point for integers, or neither for floats")
    a, b = transpose(a) if transA else a, transpose(b) if transB else b
    total = integer_matmul(a, b, a_zero and values.single(a_zero), b_zero)
    total = (total + expanded(c, total.shape) if c else total).astype("float32")
    factor = values.single(a_scale) * alpha * b_scale
    if scale and zero:
        return saturated(total * (factor / values.single(scale)), values.single(zero), zero.dtype)
    return total * factor
