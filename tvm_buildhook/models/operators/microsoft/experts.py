"""A mixture of experts. Each token reads only the weights of those that it is sent to."""

from __future__ import annotations

import functools
import math
from typing import Any

from tvm import tirx

from ....util.errors import BuildError
from ... import extents
from ...record import agreed, require
from ...tensors import Tensor, compute, reduce
from ..elementwise import as_factor, clip, gelu, sigmoid, widened
from ..indexing import taken, taken_along
from ..layout import expanded, part_of, reshaped, unsqueeze
from ..reductions import over, reduced
from ..table import OPERATORS, choice, operator
from .activations import quick_gelu
from .heads import head_size


def _best(logits: Tensor, k: int) -> Tensor:
    """Give each token's first k experts. They are few, so counting those ahead of each spares a sort."""
    tokens, count = logits.shape
    require(extents.all_of([k > 0, k <= count]), "it cannot choose {} of {} experts", k, count)

    def is_ahead(i: Any, step: Any) -> Any:
        own, other = logits[i], logits[i[0], step[0]]
        return tirx.Or(other > own, tirx.And(tirx.EQ(other, own), step[0] < i[1])).astype("int64")

    ranks = reduce("sum", logits.shape, [count], is_ahead)
    return reduce(
        "max", (tokens, k), [count], lambda i, e: extents.select(tirx.EQ(ranks[i[0], e[0]], i[1]), e[0], 0)
    )


def _layer(x: Tensor, chosen: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """Apply to each `x[token, choice]` the layer of the expert `chosen[token, choice]`."""
    factors = as_factor(weights)
    result = reduce(
        "sum",
        (*chosen.shape, weights.shape[1]),
        [agreed(x.shape[2], weights.shape[2])],
        lambda i, k: tirx.Mul(x[i[0], i[1], k[0]], factors[chosen[i[:2]], i[2], k[0]]),
        is_contraction=True,
    )
    if bias is None:
        return result
    for own, other in zip(bias.shape, weights.shape[:2], strict=True):
        agreed(own, other)
    return result + widened(taken(bias, chosen, 0))


def _swiglu(x: Tensor, alpha: float, beta: float, limit: float) -> Tensor:
    gate, linear = (part_of(x, 2, start, head_size(x.shape[2], 2), 2) for start in (0, 1))
    gate = clip(gate, None, limit)
    return gate * sigmoid(gate * alpha) * (clip(linear, -limit, limit) + beta)


@operator("com.microsoft.MoE")
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    first: Tensor,
    first_bias: Tensor | None,
    second: Tensor,
    second_bias: Tensor | None = None,
    third: Tensor | None = None,
    third_bias: Tensor | None = None,
    shares: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
) -> Tensor:
    """`shares` is QMoE's, and takes the place of the softmax of the logits."""
    if third or third_bias or swiglu_fusion != (activation_type == "swiglu"):
        raise BuildError('a gate is supported only as "swiglu" with swiglu_fusion = 1: export it for a CPU')
    if use_sparse_mixer:
        raise BuildError("use_sparse_mixer is not supported: export the router as ordinary operators")
    activations = {
        "identity": OPERATORS["Identity"],
        "relu": OPERATORS["Relu"],
        "gelu": functools.partial(gelu, approximate="tanh"),
        "silu": functools.partial(quick_gelu, alpha=1),
        "swiglu": functools.partial(
            _swiglu, alpha=activation_alpha, beta=activation_beta, limit=swiglu_limit
        ),
    }
    activation = choice("activation", activation_type, activations)
    agreed(logits.shape[1], first.shape[0], second.shape[0])
    tokens, width = agreed(logits.shape[0], extents.count(x.shape[:-1])), agreed(x.shape[-1], second.shape[1])
    chosen = _best(widened(logits), k)
    shares = (
        expanded(widened(shares), logits.shape) if shares else OPERATORS["Softmax"](widened(logits), opset=13)
    )
    shares = taken_along(shares, chosen, 1)
    if normalize_routing_weights:
        shares /= over("sum", shares, [1])
    shares = clip(shares, 0, None)  # ONNX Runtime leaves out an expert whose share is negative
    rows = as_factor(reshaped(x, (tokens, width)))
    inputs = compute((tokens, k, width), lambda token, _, feature: rows[token, feature], inline=True)
    results = _layer(activation(_layer(inputs, chosen, first, first_bias)), chosen, second, second_bias)
    return reshaped(reduced("sum", results * unsqueeze(shares, [2]), [1]).astype(x.dtype), x.shape)
