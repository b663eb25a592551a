"""A mixture of experts whose weights have a few bits."""

from __future__ import annotations

from typing import Any

from ....tir.data import convert
from ....tir.ir import Expr
from ....util.errors import BuildError
from ... import extents
from ...tensors import Tensor, compute
from ..microsoft.experts import mixture_of_experts
from ..table import operator
from .blocks import check_blocks, field, shaped


def _weights(
    codes: Tensor, scales: Tensor | None, zeros: Tensor | None, bits: int, block_size: int
) -> Tensor:
    """With no blocks a row has one scale, and the zero points of the rows share bytes."""
    check_blocks(bits, block_size or 8)
    if not scales:
        raise BuildError("its weights have no scales")
    experts, rows, length = *codes.shape[:2], codes.shape[2] * 8 // bits
    shape = (experts, rows, extents.ceil_divide(length, block_size)) if block_size else (experts, rows)
    scales = shaped(scales, shape, "scales")
    zeros = zeros and shaped(zeros, (*shape[:-1], extents.ceil_divide(shape[-1] * bits, 8)), "zero points")

    def weight(expert: Any, row: Any, k: Any) -> Expr:
        block = (expert, row, k // block_size) if block_size else (expert, row)
        centred = field(codes, (expert, row, k), bits) - (
            field(zeros, block, bits) if zeros else 2 ** (bits - 1)
        )
        return convert(centred, "float32") * convert(scales[block], "float32")

    return compute((experts, rows, length), weight, inline=True)


@operator("com.microsoft.QMoE")
def quantized_experts(
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_scales: Tensor | None,
    first_bias: Tensor | None,
    second: Tensor,
    second_scales: Tensor | None = None,
    second_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_scales: Tensor | None = None,
    third_bias: Tensor | None = None,
    first_zeros: Tensor | None = None,
    second_zeros: Tensor | None = None,
    third_zeros: Tensor | None = None,
    shares: Tensor | None = None,
    *float_scales: Tensor | None,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    normalize_routing_weights: int = 0,
    **options: Any,
) -> Tensor:
    """Unlike MoE, ONNX Runtime always normalizes the shares that it makes of the logits."""
    if quant_type != "int" or weights_prepacked > 0 or float_scales:
        raise BuildError("its weights are arranged for a GPU: export the model for a CPU")
    first = _weights(
        first, first_scales, first_zeros, fc1_expert_weight_bits or expert_weight_bits, block_size
    )
    second = _weights(
        second, second_scales, second_zeros, fc2_expert_weight_bits or expert_weight_bits, block_size
    )
    layers = first, first_bias, second, second_bias, third, third_bias
    normalizes = normalize_routing_weights or not shares
    return mixture_of_experts(x, logits, *layers, shares, normalize_routing_weights=normalizes, **options)
