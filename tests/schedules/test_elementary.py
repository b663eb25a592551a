"""The vectorized exp, log and the like, against NumPy's in a wider type."""

import math

import numpy as np
import pytest
from schedules.harness import build, kernel, run, schedule, x86
from tvm import te, topi

REFERENCES = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}
ULPS = 3


def inputs(dtype):
    """Random bit patterns, the ranges where results change fastest, and the special values."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edge = 1.3 * math.log(info.max)
    special = np.array([0, 1, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal], dtype)
    spans = [np.linspace(-limit, limit, 50_001).astype(dtype) for limit in (0.1, 2, 12, edge)]
    return np.concatenate([special, -special, np.frombuffer(rng.bytes(400_000), dtype), *spans, special])


@pytest.mark.parametrize("level", ["x86-64", "x86-64-v3"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", REFERENCES)
def test_within_a_few_ulps_everywhere(name, dtype, level):
    assert_near(getattr(topi, name), REFERENCES[name], dtype, level)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("exponent", [2.0, 3.0, -1.0, 0.5, -0.5])
def test_usual_powers(exponent, dtype):
    def power(x):
        return te.compute(x.shape, lambda i: te.power(x[i], te.const(exponent, dtype)))

    assert "T.pow" not in schedule(kernel(power, [(64,)], dtype), x86()).script()
    # NumPy takes the square root for a lone exponent of a half.
    assert_near(power, lambda x: np.power(x, np.full_like(x, exponent)), dtype, "x86-64-v3")


def assert_near(operator, reference, dtype, level):
    x = inputs(dtype)
    _, got = run(build(kernel(operator, [x.shape], dtype), x86(level)), [x, x])
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.longdouble))
        rounded = exact.astype(dtype)
        ordinary = np.isfinite(rounded) & (x != 0)
        error = np.abs(got[ordinary] - exact[ordinary]) / np.spacing(np.abs(rounded[ordinary]))
    assert error.max() <= ULPS
    np.testing.assert_array_equal(got[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(got[x == 0]), np.signbit(rounded[x == 0]))


def test_softmax_with_masks_and_nan():
    x = np.random.default_rng(0).normal(0, 30, (4, 45)).astype("float32")
    x[0, ::2] = x[1, 1:] = x[2] = -np.inf
    x[3, 7] = np.nan
    _, got = run(build(kernel(topi.nn.softmax, [(4, te.var("m"))])), [x, x])
    with np.errstate(all="ignore"):
        powers = np.exp((x - x.max(1, keepdims=True)).astype("float64"))
        np.testing.assert_allclose(got, powers / powers.sum(1, keepdims=True), rtol=1e-6, atol=1e-44)
    assert not got[0, ::2].any()
