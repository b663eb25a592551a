"""Operators that we do not build, for which the same tools can write something that we do."""

from __future__ import annotations

import functools
from typing import Any, NoReturn

from ....util.errors import BuildError
from ..table import OPERATORS

_ADVICE = {
    "it is laid out for one CPU: have ONNX Runtime save the graph at the level ORT_ENABLE_EXTENDED": (
        "nchwc.AveragePool nchwc.Conv nchwc.GlobalAveragePool nchwc.GlobalMaxPool nchwc.MaxPool "
        "nchwc.ReorderInput nchwc.ReorderOutput nchwc.Upsample NhwcFusedConv"
    ),
    "a whole search is not supported: export the decoder alone, and call it in a loop": (
        "BeamSearch GreedySearch Sampling WhisperBeamSearch DecoderMaskedMultiHeadAttention"
    ),
    "it is for GPUs: optimize the model for a CPU, or build the file from before the optimizer": (
        "BiasAdd BiasSoftmax BiasSplitGelu DecoderMaskedSelfAttention GemmFastGelu GroupNorm NhwcConv "
        "PackedAttention PackedMultiHeadAttention PagedAttention RelativePositionBias SkipGroupNorm "
        "GatedDeltaNet VarlenCausalConvWithState MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight "
        "QOrderedAttention QOrderedGelu QOrderedLayerNormalization QOrderedMatMul"
    ),
}


def _refuse(advice: str, *inputs: Any, **options: Any) -> NoReturn:
    raise BuildError(advice)


for _advice, _names in _ADVICE.items():
    OPERATORS.update(
        {f"com.microsoft.{name}": functools.partial(_refuse, _advice) for name in _names.split()}
    )
