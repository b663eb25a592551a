"""Products and convolutions, with the step before or after them that an optimizer has merged in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tvm import tirx

from ....util.errors import BuildError
from ...record import agreed
from ...tensors import Tensor, apply
from ..elementwise import sqrt, widened
from ..layout import expanded, moved, unsqueeze
from ..products import gemm, matmul
from ..reductions import reduced
from ..table import OPERATORS, choice, operator
from ..windows import convolution

# Each with its attributes, in the order in which FusedConv lists their values.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "ParametricSoftplus": ("alpha", "beta"),
    "Relu": (),
    "ScaledTanh": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def _attributes_of(activation: str) -> tuple[str, ...]:
    return choice("activation", activation, _ACTIVATIONS) if activation else ()


def _activated(x: Tensor, activation: str, attributes: dict[str, float]) -> Tensor:
    return OPERATORS[activation](x, **attributes) if activation else x


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, has_rows_first: int, is_transposed: int) -> Tensor:
        x = moved(x, 0, x.rank - 2) if has_rows_first else x
        return moved(x, x.rank - 1, x.rank - 2) if is_transposed and x.rank > 1 else x

    result = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return result if alpha == 1 else (widened(result) * alpha).astype(a.dtype)


@operator("com.microsoft.CDist")
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    agreed(a.shape[1], b.shape[1])
    gaps = apply(tirx.Sub, unsqueeze(a, [1]), b, inline=True)
    squares = reduced("sum", apply(tirx.Mul, gaps, gaps, inline=True), [2])
    return sqrt(squares) if choice("metric", metric, {"euclidean": True, "sqeuclidean": False}) else squares


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **options: Any,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    attributes = {
        name: value for name in _attributes_of(activation) if (value := given.get(name)) is not None
    }
    return _activated(gemm(a, b, c, **options), activation, attributes)


@operator("com.microsoft.FusedConv")
def fused_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **options: Any,
) -> Tensor:
    names = _attributes_of(activation)
    if names and len(names) != len(activation_params):
        raise BuildError(f"{activation} needs {len(names)} activation_params, not {len(activation_params)}")
    result = convolution(x, w, bias, **options)
    if addend:
        result = (widened(result) + expanded(widened(addend), result.shape)).astype(x.dtype)
    return _activated(result, activation, dict(zip(names, activation_params, strict=False)))
