"""Linear models. They compute in float32, whatever their input is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....util.errors import BuildError
from ...tensors import Array, Tensor
from ..layout import row_of
from ..products import product
from ..table import operator
from .labels import class_labels, label_at
from .operands import matrix_of, rows_of, vector_of, weight
from .scores import best_of, of_two_classes, transformed


def dot_products(x: Tensor, name: str, vectors: Array) -> Tensor:
    """Multiply each row with each of the vectors."""
    return product(rows_of(x, vectors.shape[1]).astype("float32"), weight(name, vectors.T))


def _scores(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    scores = dot_products(x, "coefficients", matrix_of("coefficients", coefficients, count))
    return scores + weight("intercepts", vector_of("intercepts", intercepts, count)) if intercepts else scores


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Any, Tensor]:
    """`multi_class` says how it was fitted, which `post_transform` already reflects."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    scores = _scores(x, coefficients, intercepts, count := len(intercepts or labels))
    if (count, len(labels)) == (1, 2):
        both = of_two_classes(scores, post_transform, is_probability=True)
        return label_at(row_of(scores, 1, 0) > 0, labels), both
    if count != len(labels) or count == 1:
        raise BuildError(f"it has scores for {count} classes and {len(labels)} labels, and needs two or more")
    return label_at(best_of(scores), labels), transformed(scores, post_transform)
