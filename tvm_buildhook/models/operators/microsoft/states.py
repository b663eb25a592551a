"""Layers that carry a state of fixed size from call to call, in place of a cache, and their gates."""

from __future__ import annotations

from ....util.errors import BuildError
from ... import extents, flow
from ...extents import Extent
from ...record import agreed, require
from ...tensors import Tensor, compute, scalar
from ..elementwise import exp, sigmoid, softplus, sqrt, widened
from ..layout import concat, expanded, full, moved, part_of, reshaped, row_of, unsqueeze
from ..norms import rms_norm
from ..reductions import reduced
from ..table import choice, operator
from ..windows import convolution
from .activations import quick_gelu, with_bias
from .heads import head_size, split_heads

_WINDOW = "state_window is not supported: export it without that option"


@operator("com.microsoft.CausalConvWithState")
def causal_convolution(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    past: Tensor | None = None,
    *,
    ndim: int = 1,
    dilation: int = 1,
    activation: str = "none",
    state_window: int = 0,
) -> tuple[Tensor, Tensor]:
    if state_window:
        raise BuildError(_WINDOW)
    if ndim != 1 or not extents.is_known(w.shape[0]):
        raise BuildError("it needs one axis and a fixed number of channels: export it as a Conv")
    batch, channels, length = x.shape
    kept = (w.shape[2] - 1) * dilation
    state = expanded(past, (batch, channels, agreed(kept, past.shape[2]))) if past else None
    joined = concat(state or full((batch, channels, kept), 0, x.dtype), x, axis=2)
    result = convolution(joined, w, bias, group=w.shape[0], dilations=[dilation])
    if choice("activation", activation, {"none": False, "silu": True, "swish": True}):
        result = quick_gelu(result, alpha=1)
    return result, part_of(joined, 2, length, kept)


def _repeated(x: Tensor, heads: int) -> Tensor:
    """Repeat each head in turn, until there are so many."""
    group = head_size(heads, x.shape[1])
    return compute((x.shape[0], heads, *x.shape[2:]), lambda b, h, *i: x[(b, h // group, *i)], inline=True)


@operator("com.microsoft.LinearAttention")
def linear_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    update_rule: str = "gated_delta",
    scale: float = 0.0,
    chunk_size: int = 64,
    state_window: int = 0,
) -> tuple[Tensor, Tensor]:
    """It takes a token at a time, so `chunk_size`, which only tunes a kernel, has no use."""
    if state_window:
        raise BuildError(_WINDOW)
    rules = {"linear": (0, 0), "gated": (1, 0), "delta": (0, 1), "gated_delta": (1, 1)}
    is_gated, is_delta = choice("update_rule", update_rule, rules)
    if (is_gated and not decay) or (is_delta and not beta):
        raise BuildError(f'the update_rule "{update_rule}" lacks its decay or its beta')
    given = filter(None, (query, key, value, decay, beta))
    batch, length = (agreed(*sizes) for sizes in zip(*(x.shape[:2] for x in given), strict=True))
    kind, size, heads = query.dtype, head_size(query.shape[2], q_num_heads), max(q_num_heads, kv_num_heads)
    if not extents.is_known(size, key.shape[2]):
        raise BuildError("the last sizes of its query and key must be fixed: give them in `sizes`")
    query = _repeated(split_heads(widened(query), q_num_heads), heads)
    key = _repeated(split_heads(widened(key), head_size(key.shape[2], size)), kv_num_heads)
    value = split_heads(widened(value), kv_num_heads)
    shape = (batch, kv_num_heads, size, value.shape[3])
    factors = split_heads(exp(widened(decay)), kv_num_heads) if decay and is_gated else None
    rates = unsqueeze(moved(widened(beta), 2, 1), [3]) if beta and is_delta else None

    def iterate(token: Extent, carried: list[Tensor]) -> tuple[Extent, list[Tensor], list[Tensor]]:
        def column(x: Tensor) -> Tensor:
            return unsqueeze(row_of(x, 2, token), [3])

        state = carried[0] * column(factors) if factors else carried[0]
        new = row_of(value, 2, token)
        if rates:
            new = (new - reduced("sum", state * column(key), [2])) * row_of(rates, 2, token)
        state = expanded(state + column(key) * unsqueeze(new, [2]), shape)
        return True, [state], [reduced("sum", _repeated(state, heads) * column(query), [2])]

    initial = expanded(widened(past), shape) if past else full(shape, 0, value.dtype)
    present, rows = flow.loop(length, True, [initial], iterate)
    result = (moved(rows, 0, 1) * (scale or 1 / sqrt(scalar(size, rows.dtype)))).astype(kind)
    return reshaped(result, (batch, length, heads * shape[3])), present.astype(past.dtype if past else kind)


@operator("com.microsoft.LinearAttentionGate")
def linear_attention_gate(
    a: Tensor, bias: Tensor, scale: Tensor, b: Tensor | None = None
) -> tuple[Tensor, ...]:
    decay = (softplus(with_bias(a, bias)) * widened(scale)).astype(a.dtype)
    return (decay, sigmoid(widened(b)).astype(b.dtype)) if b else (decay,)


@operator("com.microsoft.GatedRMSNorm")
def gated_norm(
    x: Tensor, scale: Tensor, gate: Tensor, *, activation: str = "silu", epsilon: float = 1e-5
) -> Tensor:
    (size,), width = scale.shape, x.shape[-1]
    require(extents.equal(width % size, 0), "{} features do not make groups of {}", width, size)
    groups = reshaped(x, (*x.shape[:-1], width // size, size))
    normal = reshaped(rms_norm(widened(groups), widened(scale), epsilon=epsilon), x.shape)
    gate = expanded(widened(gate), x.shape)
    is_silu = choice("activation", activation, {"silu": True, "swish": True, "sigmoid": False})
    return (normal * (quick_gelu(gate, alpha=1) if is_silu else sigmoid(gate))).astype(x.dtype)


@operator("com.microsoft.GatedAdd")
def gated_add(x: Tensor, y: Tensor, gate: Tensor, gate_weight: Tensor | None = None) -> Tensor:
    if gate_weight:
        raise BuildError("gate_weight is for GPUs: export it for a CPU")
    return (widened(x) + expanded(widened(y) * widened(gate), x.shape)).astype(x.dtype)
