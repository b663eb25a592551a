"""Weights of a few bits, with a scale for each block. They stay packed, and are unpacked as they are read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ....tir.data import convert
from ....tir.ir import Expr
from ....util.errors import BuildError
from ... import extents, values
from ...extents import Extent
from ...record import agreed, require
from ...tensors import Tensor, View, Weight, compute, reduce
from ..elementwise import as_factor, clip, where
from ..indexing import places, taken
from ..layout import full, replaced, reshaped
from ..narrow import Narrow
from ..products import matmul
from ..table import choice, operator
from .words import centred_field, in_panels, in_words

# What each 4-bit code of bitsandbytes stands for. FP4's upper half is its lower one, negated.
_FP4 = [sign * twelfths / 12 for sign in (1, -1) for twelfths in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
]  # fmt: skip


def shaped(x: Tensor, shape: Sequence[Extent], what: str) -> Tensor:
    """Some tools store these flat. A weight stays one, since a view could not be rearranged for speed."""
    own, wanted = extents.count(x.shape), extents.count(shape)
    require(extents.equal(own, wanted), f"its {what} must have {{}} elements, not {{}}", wanted, own)
    if isinstance(x, Weight) and x.shape != tuple(shape):
        return Weight(tuple(shape), x.dtype, x.name, lambda: x.load().reshape(shape), x.place)
    return reshaped(x, shape)


def check_blocks(bits: int, block_size: int) -> None:
    if bits not in (2, 4, 8):
        raise BuildError(f"weights of {bits} bits are not supported: quantize to 2, 4 or 8")
    if block_size < 1 or block_size * bits % 8:
        raise BuildError(f"a block of {block_size} weights of {bits} bits does not fill whole bytes")


def field(packed: Tensor, index: Sequence[Any], bits: int, is_high_first: bool = False) -> Expr:
    """Read one of the numbers that share the bytes along the last axis."""
    if packed.dtype != "uint8":
        raise BuildError(f"packed numbers must be uint8, not {packed.dtype}")
    each, at = 8 // bits, extents.expression(index[-1])
    byte = convert(packed[(*index[:-1], at // each)], "int32")
    place = each - 1 - at % each if is_high_first else at % each
    return byte if each == 1 else (byte >> convert(place * bits, "int32")) & (2**bits - 1)


def _real(x: Expr) -> Expr:
    return convert(x, "float32")


def _projected(a: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return _finished(a, matmul(as_factor(a), weights), bias)


def _finished(a: Tensor, result: Tensor, bias: Tensor | None) -> Tensor:
    return (result + as_factor(bias) if bias else result).astype(a.dtype)


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """`accuracy_level` is the least that will do, and float32 meets each level."""
    if weight_prepacked:
        raise BuildError("its weights are arranged for a GPU: export the model for a CPU")
    check_blocks(bits, block_size)
    bias = bias and shaped(bias, (N,), "bias")
    if 0 in b.shape:  # which stands for a projection that is left out
        return _projected(a, full((K, N), 0, "float32"), bias)
    blocks = extents.ceil_divide(K, block_size)
    codes = shaped(b, (N, blocks * block_size * bits // 8), "weights")
    scales = shaped(scales, (N, blocks), "scales")
    if zeros:
        columns = blocks if zeros.is_float else extents.ceil_divide(blocks * bits, 8)
        zeros = shaped(zeros, (N, columns), "zero points")
    if groups:
        require(groups.shape[0] >= K, "g_idx must have {} elements, not {}", K, groups.shape[0])
        groups = places(groups, blocks, from_end=False)

    def weight(k: Any, n: Any) -> Expr:
        block = n, groups[k] if groups else k // block_size
        code = field(codes, (n, k), bits)
        if zeros and zeros.is_float:
            return (_real(code) - _real(zeros[block])) * _real(scales[block])
        return _real(code - (field(zeros, block, bits) if zeros else 2 ** (bits - 1))) * _real(scales[block])

    each = 32 // bits
    # The dot products of bfloat16 need to see that the weights are small integers.
    is_usual = not (
        groups or (zeros and zeros.is_float) or a.dtype == "bfloat16" or K % each or block_size % each
    )
    if not is_usual or not a.rank or not (words := in_words(codes)):
        return _projected(a, compute((K, N), weight, inline=not groups), bias)
    x, scale_at = as_factor(a), in_panels(scales)
    agreed(a.shape[-1], K)

    def term(i: Sequence[Any], step: Sequence[Any]) -> Expr:
        (word, at), block = step, (i[-1], step[0] // (block_size // each))
        zero = _real(field(zeros, block, bits)) if zeros else tirx.const(2 ** (bits - 1), "float32")
        factor = centred_field(words(i[-1], word), at, bits, zero) * _real(scale_at(*block))
        return tirx.Mul(x[(*i[:-1], word * each + at)], factor)

    return _finished(a, reduce("sum", (*a.shape[:-1], N), [K // each, each], term, is_contraction=True), bias)


@operator("com.microsoft.MatMulBnb4")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """`training_mode` concerns only gradients."""
    if not transB:  # which ONNX Runtime's kernel for a CPU disregards
        raise BuildError("transB = 0 is for the backward pass: export the model for inference")
    check_blocks(4, block_size)
    levels = np.array(choice("quant_type", str(quant_type), {"0": _FP4, "1": _NF4}), "float32")
    table = Weight(levels.shape, "float32", "bnb4_levels", lambda: levels)
    # The blocks run on from one row into the next, unless they happen to end with it.
    rows = (N, K) if K % block_size == 0 else (1, N * K)
    codes = shaped(b, (rows[0], extents.ceil_divide(rows[1], 2)), "weights")
    scales = shaped(scales, (rows[0], extents.ceil_divide(rows[1], block_size)), "absmax")

    def weight(k: Any, n: Any) -> Expr:
        row, at = (n, k) if rows == (N, K) else (0, n * K + k)
        code = field(codes, (row, at), 4, is_high_first=True)
        return table[convert(code, "int64")] * _real(scales[row, at // block_size])

    return _projected(a, compute((K, N), weight, inline=True))


def _unpacked(packed: Tensor, bits: int, length: Extent, is_tied: bool = False) -> Tensor:
    agreed(packed.shape[-1], extents.ceil_divide(length * bits, 8))
    each, shape = 32 // bits, (*packed.shape[:-1], length)
    if not is_tied or not (words := in_words(packed)):
        return compute(shape, lambda *i: field(packed, i, bits), inline=True)
    return compute(
        shape,
        lambda n, k: (words(n, k // each) >> convert(k % each * bits, "int32")) & (2**bits - 1),
        inline=True,
    )


@operator("com.microsoft.GatherBlockQuantized")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    check_blocks(bits, block_size)
    axis, blocked = (values.axis_of(given, data.rank) for given in (gather_axis, quantize_axis))
    # A reshaped weight is one that a product has too. Stored as that has it, it is in the library once.
    middle, is_tied = 0, isinstance(data, View) and data.rank == scales.rank == 2
    if not isinstance(data, Narrow):
        if blocked != data.rank - 1:
            raise BuildError("uint8 data must be quantized along its last axis")
        data, middle = _unpacked(data, bits, data.shape[-1] * 8 // bits, is_tied), 2 ** (bits - 1)
        zeros = zeros and _unpacked(zeros, bits, scales.shape[-1])
    blocks = replaced(data.shape, blocked, extents.ceil_divide(data.shape[blocked], block_size))
    for parameter in filter(None, (scales, zeros)):
        for own, wanted in zip(parameter.shape, blocks, strict=True):
            agreed(own, wanted)
    length = data.shape[axis]
    require(length > 0, "an empty axis has no index")
    # Unlike Gather, it gives zeros for an index that is out of range.
    is_inside = (indices >= -length) & (indices < length)
    at = clip(where(indices < 0, indices + length, indices).astype("int64"), 0, length - 1)
    scale_at = in_panels(scales) if is_tied else lambda *block: scales[block]

    def weight(*i: Any) -> Expr:
        block = replaced(i, blocked, i[blocked] // block_size)
        centred = convert(data[i], "int32") - (convert(zeros[block], "int32") if zeros else middle)
        return tirx.Mul(_real(centred), _real(scale_at(*block)))

    found = taken(compute(data.shape, weight, inline=True), at, axis)
    is_inside = reshaped(is_inside, (*indices.shape, *[1] * (data.rank - axis - 1)))
    return where(is_inside, found, 0).astype(scales.dtype)
