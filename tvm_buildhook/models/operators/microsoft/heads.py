"""The steps that every attention shares, on tensors of the shape [batch, head, position, feature]."""

from __future__ import annotations

import numpy as np
from tvm import tirx

from ... import extents
from ...extents import Extent
from ...record import agreed, require
from ...tensors import Tensor, apply, compute, scalar
from ..elementwise import as_factor, exp, sqrt
from ..layout import moved, replaced, reshaped
from ..products import product
from ..reductions import over

LOWEST = float(np.finfo("float32").min)


def head_size(width: Extent, count: int) -> Extent:
    require(count > 0, "it cannot have {} heads", count)
    require(extents.equal(width % count, 0), "{} features do not make {} heads", width, count)
    return extents.simplified(width // count)


def split_heads(x: Tensor, count: int) -> Tensor:
    batch, length, width = x.shape
    size = head_size(width, count)
    return compute((batch, count, length, size), lambda b, h, s, f: x[b, s, h * size + f], inline=True)


def _for_each_head(x: Tensor, other: Tensor) -> Tensor:
    """Repeat keys or values for the heads that share them. Products would let a batch of 1 broadcast."""
    batch, count = agreed(other.shape[0], x.shape[0]), other.shape[1]
    group = 1 if extents.is_same(count, x.shape[1]) else count // x.shape[1]
    return compute((batch, count, *x.shape[2:]), lambda *i: x[replaced(i, 1, i[1] // group)], inline=True)


def scaled_scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """A scale of 0 stands for the usual one."""
    scores = product(as_factor(query), as_factor(moved(_for_each_head(key, query), 3, 2)))
    return scores * (scale or 1 / sqrt(scalar(query.shape[-1], scores.dtype)))


def softmax(scores: Tensor, sink: Tensor | float | None = None) -> Tensor:
    """A row that sees nothing gives zeros. A sink is one more score, whose weight is thrown away."""
    largest = apply(tirx.Max, over("max", scores, [3]), LOWEST if sink is None else sink, inline=True)
    powers = exp(scores - largest)
    total = over("sum", powers, [3])
    return powers / (apply(tirx.Max, total, 1, inline=True) if sink is None else total + exp(sink - largest))


def weighted_values(weights: Tensor, value: Tensor) -> Tensor:
    """Give them with the heads side by side again."""
    result = product(weights, as_factor(_for_each_head(value, weights))).astype(value.dtype)
    batch, count, length, size = result.shape
    return reshaped(moved(result, 1, 2), (batch, length, count * size))
