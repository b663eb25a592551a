"""Turns a model's raw scores into what it gives: its `post_transform`, and a second class's score."""

from __future__ import annotations

import math
from collections.abc import Callable

from ....util.errors import BuildError
from ...tensors import Tensor
from ..elementwise import absolute, exp, log, sigmoid, sqrt, where
from ..layout import concat
from ..reductions import over, position_of
from ..table import choice


def _softmax(x: Tensor) -> Tensor:
    powers = exp(x - over("max", x, [1]))
    return powers / over("sum", powers, [1])


def _softmax_of_nonzero(x: Tensor) -> Tensor:
    largest, counts = over("max", x, [1]), absolute(x) > 1e-7
    powers = where(counts, exp(x - largest), 0)
    return where(counts, powers, x * exp(-largest)) / over("sum", powers, [1])


def _probit(x: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse of erf, as in ONNX Runtime. It has about three digits."""
    centered, a = x * 2 - 1, 0.147
    logarithm = log((1 - centered) * (1 + centered))
    middle = logarithm * 0.5 + 2 / (math.pi * a)
    # The difference of the root and `middle`, in a form that does not cancel near a probability of 1/2.
    part = logarithm / -a
    root = sqrt(middle * middle + part)
    size = sqrt(where(middle > 0, part / (root + middle), root - middle) * 2)
    return where(centered < 0, -size, size)


# In the order of ONNX Runtime's numbers for them. The standard's text has 1 and 2 the other way round.
TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "LOGISTIC": sigmoid,
    "SOFTMAX": _softmax,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Tensor, transform: str) -> Tensor:
    """ONNX Runtime applies only PROBIT to a single column."""
    function = choice("post_transform", transform, TRANSFORMS)
    return scores if scores.shape[1] == 1 and transform != "PROBIT" else function(scores)


def of_two_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """Give both classes' scores from the second's. Of the transforms, only LOGISTIC applies."""
    choice("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        raise BuildError("PROBIT of one score for two classes is not defined: give each class a score")
    if transform == "LOGISTIC":
        return sigmoid(concat(-score, score, axis=1))
    return concat(1 - score if is_probability else -score, score, axis=1)


def best_of(scores: Tensor) -> Tensor:
    return position_of("max", scores, axis=1, keepdims=0)
