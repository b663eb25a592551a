"""Support vector machines, as LIBSVM defines them. They compute in float32, whatever their input is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ....tir.ir import Expr, Stmt, seq, store
from ....util.errors import BuildError
from ...tensors import Tensor, by_loops, compute, reduce, scalar
from ..elementwise import clip, equal, exp, power, sigmoid, tanh, where
from ..layout import positions, row_of, unsqueeze
from ..products import product
from ..reductions import reduced
from ..statements import for_each, when, with_variable
from ..table import choice, operator
from .labels import class_labels, label_at
from .linear import dot_products
from .operands import matrix_of, rows_of, vector_of, weight
from .scores import TRANSFORMS, best_of, of_two_classes, transformed

# LIBSVM's own limits. Its probabilities are not the exact solution, so they depend on these.
_LEAST_PROBABILITY, _MOST_ROUNDS, _TOLERANCE = 1e-7, 100, 0.005


def _similarities(
    x: Tensor, support_vectors: Sequence[float], count: int, kernel: str, parameters: Sequence[float]
) -> Tensor:
    """Give the kernel function of each row and each support vector."""
    vectors = matrix_of("support_vectors", support_vectors, count)
    gamma, offset, degree = vector_of("kernel_params", parameters or [0, 0, 0], 3).tolist()

    def squared_distances() -> Tensor:
        rows, columns = rows_of(x, vectors.shape[1]).astype("float32"), weight("vectors", vectors.T)

        def term(i: Sequence[Any], k: Sequence[Any]) -> Expr:
            difference = rows[i[0], k[0]] - columns[k[0], i[1]]
            return difference * difference

        return reduce("sum", (rows.shape[0], count), [vectors.shape[1]], term, is_contraction=True)

    def affine() -> Tensor:
        return dot_products(x, "vectors", vectors) * weight("gamma", gamma) + weight("coef0", offset)

    kernels = {
        "LINEAR": lambda: dot_products(x, "vectors", vectors),
        "POLY": lambda: power(affine(), scalar(degree, "float32")),
        "RBF": lambda: exp(squared_distances() * weight("gamma", -gamma)),
        "SIGMOID": lambda: tanh(affine()),
    }
    result: Tensor = choice("kernel_type", kernel, kernels)()
    return result


@operator("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    n_supports: int = 0,
    support_vectors: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    """With no support vectors it is a linear model, whatever its kernel."""
    if choice("post_transform", post_transform, TRANSFORMS) is not TRANSFORMS["NONE"]:
        raise BuildError("runtimes differ on whether its post_transform applies: make that a node of its own")
    if n_supports:
        x = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params)
    score = dot_products(x, "coefficients", matrix_of("coefficients", coefficients, 1))
    score = score + weight("rho", vector_of("rho", rho, 1))
    return (score > 0).astype("float32") * 2 - 1 if one_class else score


def _coupled(beats: Tensor) -> Tensor:
    """Give each class's probability from that of its beating each other, by Wu, Lin and Weng's second method.

    That minimizes p·Qp, one element at a time, over the p whose sum is 1.
    """
    rows, count, _ = beats.shape
    diagonal = reduced("sum", beats * beats, [1])
    q = compute(
        beats.shape,
        lambda n, i, j: tirx.Select(tirx.EQ(i, j), diagonal[n, i], -beats[n, i, j] * beats[n, j, i]),
    )
    zero, one = tirx.const(0, "float32"), tirx.const(1, "float32")

    def solve(out: Tensor, n: Any, rounds: Any, loss: Any, error: Any) -> Stmt:
        def p(i: Any) -> Any:
            return out[n, 0, i]

        def qp(i: Any) -> Any:
            return out[n, 1, i]

        def improve(i: Any, step: Any) -> Stmt:
            total = one + step
            return seq(
                store(p(i), p(i) + step),
                store(loss, (loss + step * (step * q[n, i, i] + qp(i) * 2)) / total / total),
                for_each(
                    [count],
                    lambda j: seq(
                        store(qp(j), (qp(j) + step * q[n, i, j]) / total), store(p(j), p(j) / total)
                    ),
                ),
            )

        measure = seq(
            store(loss, zero),
            store(error, zero),
            for_each([count], lambda i: store(qp(i), zero)),
            for_each([count, count], lambda i, j: store(qp(i), qp(i) + q[n, i, j] * p(j))),
            for_each([count], lambda i: store(loss, loss + p(i) * qp(i))),
            for_each([count], lambda i: store(error, tirx.Max(error, tirx.abs(qp(i) - loss)))),
        )
        sweep = for_each(
            [count], lambda i: with_variable((loss - qp(i)) / q[n, i, i], lambda step: improve(i, step))
        )
        advance = when(
            error < _TOLERANCE / count, store(rounds, rounds * 0), seq(sweep, store(rounds, rounds - 1))
        )
        return seq(
            for_each([count], lambda i: store(p(i), one / count)),
            tirx.While(rounds > 0, seq(measure, advance)),
        )

    def row(out: Tensor, n: Any) -> Stmt:
        return with_variable(
            tirx.const(_MOST_ROUNDS, "int32"),
            lambda rounds: with_variable(
                zero, lambda loss: with_variable(zero, lambda error: solve(out, n, rounds, loss, error))
            ),
        )

    return row_of(
        by_loops((rows, 2, count), "float32", lambda out: for_each([rows], lambda n: row(out, n))), 1, 0
    )


def _probabilities(scores: Tensor, count: int, slopes: Sequence[float], offsets: Sequence[float]) -> Tensor:
    pairs = scores.shape[1]
    odds = scores * weight("prob_a", vector_of("prob_a", slopes, pairs))
    odds = odds + weight("prob_b", vector_of("prob_b", offsets, pairs))
    first_wins = clip(sigmoid(-odds), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    numbers = np.zeros((count, count), "int64")
    numbers[np.triu_indices(count, 1)] = range(pairs)
    pair = weight("pairs", numbers + numbers.T, "int64")

    def beats(n: Any, i: Any, j: Any) -> Expr:
        chance = first_wins[n, pair[i, j]]
        return tirx.Select(i < j, chance, tirx.Select(i > j, 1 - chance, tirx.const(0, "float32")))

    return _coupled(compute((scores.shape[0], count, count), beats))


@operator("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    support_vectors: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str = "NONE",
) -> tuple[Any, Tensor]:
    """Each pair of classes has a score, and votes by it. The probabilities have no say in the label."""
    count = len(labels := class_labels(classlabels_ints, classlabels_strings))
    if not sum(vectors_per_class):
        raise BuildError("it has no support vectors: write it as a LinearClassifier")
    if len(vectors_per_class) != count or count < 2:
        raise BuildError(f"it has vectors for {len(vectors_per_class)} classes, and {count} labels")
    owners = np.repeat(range(count), vectors_per_class)[:, None]
    first, second = np.triu_indices(count, 1)
    # A vector has a coefficient against each class but its own.
    against = vector_of("coefficients", coefficients, (count - 1) * len(owners)).reshape(count - 1, -1).T
    by_pair = np.where(
        owners == first, against[:, second - 1], np.where(owners == second, against[:, first], 0)
    )
    similar = _similarities(x, support_vectors, len(owners), kernel_type, kernel_params)
    scores = product(similar, weight("coefficients", by_pair)) + weight(
        "rho", vector_of("rho", rho, len(first))
    )
    winners = where(scores > 0, weight("first", first, "int32"), weight("second", second, "int32"))
    votes = reduced("sum", equal(unsqueeze(winners, [2]), positions(count, "int32")).astype("int32"), [1])
    label = label_at(best_of(votes), labels)
    if prob_a or prob_b:
        return label, transformed(_probabilities(scores, count, prob_a, prob_b), post_transform)
    if count == 2:
        return label, of_two_classes(scores, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(scores, post_transform)
