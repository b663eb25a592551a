"""Derived gradients, against central differences in float64."""

import numpy as np
import pytest
from gradients.formulas import FORMULAS, SIZES, kernel, m, n, over
from schedules import harness
from tvm import te, tirx, topi

from tvm_buildhook.gradients.reverse import derive
from tvm_buildhook.planning.signatures import parameter_names
from tvm_buildhook.schedule import stages
from tvm_buildhook.util.errors import BuildError


def derived(func):
    return derive(func, parameter_names(func))


@pytest.mark.parametrize("name", FORMULAS)
def test_against_differences(name):
    func, count = kernel(name), len(FORMULAS[name][0])
    forward, backward = harness.build(func), harness.build(derived(func))
    for sizes in SIZES:
        arrays = harness.arguments(func, sizes)
        inputs, weights = arrays[:count], arrays[count:]
        found = harness.run(backward, [*weights, *inputs, *(np.full_like(x, np.nan) for x in inputs)])
        for x, gradient in zip(inputs, found[-count:], strict=True):
            expected = np.zeros_like(x)
            for at in np.ndindex(x.shape):
                for step in (1e-6, -1e-6):
                    start, x[at] = x[at], x[at] + step
                    results, x[at] = harness.run(forward, arrays)[count:], start
                    expected[at] += (
                        sum((y * w).sum() for y, w in zip(results, weights, strict=True)) / step / 2
                    )
            np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["attention", "cross_entropy", "layouts", "pools", "filter", "convolution", "strided"]
)
def test_these_need_no_scatter(name):
    steps = stages.read(derived(kernel(name)), "int64", lambda _: True).steps
    assert all(isinstance(step, stages.Stage) for step in steps)


def test_ties_zeros_and_branches_not_taken():
    """These are PyTorch's values: of amax, prod, relu, abs, maximum, and where."""
    product = te.comm_reducer(lambda a, b: a * b, lambda kind: tirx.const(1, kind))
    x = np.float32([[2, 2, 0], [0, 0, -1]])
    cases = [
        (lambda x: topi.max(x, 1), [[0.5, 0.5, 0], [0.5, 0.5, 0]]),
        (lambda x: over(product, [2], [3], lambda i, k: x[i, k]), [[0, 0, 4], [0, 0, 0]]),
        (lambda x: topi.sqrt(topi.nn.relu(x * 2.0)), [[0.5, 0.5, 0], [0, 0, 0]]),
        (topi.abs, [[1, 1, 0], [0, 0, -1]]),
        (lambda x: topi.maximum(x, x * x), [[4, 4, 0.5], [0.5, 0.5, -2]]),
        (
            lambda x: te.compute(x.shape, lambda *i: tirx.Select(x[i] > 0, te.log(x[i]), x[i])),
            [[0.5, 0.5, 1], [1, 1, 1]],
        ),
    ]
    for formula, expected in cases:
        backward = derived(harness.kernel(formula, [(2, 3)]))
        ones = np.ones_like(harness.arguments(backward)[0])
        np.testing.assert_allclose(harness.run(harness.build(backward), [ones, x, x * 0])[-1], expected, 1e-6)


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x: topi.cumsum(x, 1), '"out_buf" is no formula'),
        (
            lambda x: te.compute(x.shape, lambda *i: tirx.call_pure_extern("float32", "j0f", x[i])),
            'calls "j0f"',
        ),
        (lambda x: topi.argmax(x, 1), "no result of floats"),
        (
            lambda x: over(
                te.comm_reducer(lambda a, b: tirx.hypot(a, b), lambda kind: tirx.const(0, kind)),
                [n],
                [m],
                lambda i, k: x[i, k],
            ),
            '"total" is a reduction, but no sum',
        ),
    ],
)
def test_refusals(formula, words):
    with pytest.raises(BuildError, match=words):
        derived(harness.kernel(formula, [(n, m)]))
