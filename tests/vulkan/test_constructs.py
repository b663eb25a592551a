"""Each construct of TIR, and each of dlight's rules, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("kernel", ["collatz", "collatz_shared", "collatz_local"])
def test_while(run, kernel):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    (counts,) = run(kernel, [np.arange(1, 65, dtype="int32")], [np.ones(64, "int32")])
    assert counts.tolist() == [steps(n) for n in range(1, 65)]


def test_step_break_continue_and_return(run, random):
    x = random.integers(-50, 100, (16, 40), "int32")
    odd = x[:, 1::2]
    expected = (np.maximum(odd, 0) * (np.cumsum(odd > 90, axis=1) == 0)).sum(1)
    expected[5] = 0
    assert_array_equal(run("jumps", [x], [np.ones(16, "int32")])[0], expected)


def test_if_then_else_runs_one_arm(run, random):
    x = random.integers(-5, 5, 64, "int32")
    out, counts = run("guarded", [x], [np.zeros(64, "int32"), np.zeros(2, "int32")])
    assert counts.tolist() == [(x > 0).sum(), (x <= 0).sum()]
    assert sorted(out) == list(range(-counts[1], counts[0]))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_atomics(run, random, dtype):
    bins = random.integers(0, 8, 512, "int32")
    weights = (random.integers(-9, 99, 512) << (33 if "64" in dtype else 0)).astype(dtype)
    assert_array_equal(
        run(f"histogram_{dtype}", [bins, weights], [np.zeros(8, dtype)])[0], np.bincount(bins, weights)
    )


def test_vectors(run, random):
    x, index = random.standard_normal(400, "float32"), random.integers(0, 400, 128, "int32")
    (out,) = run("vectors", [x, index], [np.zeros((4, 128), "float32")])
    assert_allclose(out[0], np.exp(x[:128]) + x[1:129], atol=1e-5)
    assert_array_equal(out[1], np.where(x[:384:3] > 0, x[index], x[:16].repeat(8)))
    assert_array_equal(out[2], np.pad(2 * x[:48], (0, 80)))
    assert_array_equal(out[3, :64].reshape(16, 4), [x[[101, 2 * i, 100, 2 * i + 1]] for i in range(16)])


def test_reinterpret(run, random):
    x = random.standard_normal(32, "float32")
    views = [x.view(dtype) for dtype in ("uint32", "uint8", "int64", "uint16")]
    for got, view in zip(
        run("reinterpret", [x], [np.zeros_like(view) for view in views]), views, strict=True
    ):
        assert_array_equal(got, view)


def test_shared_memory_of_mixed_types(run, random):
    x, small = random.standard_normal(32, "float32"), random.integers(-128, 128, 32, "int8")
    (out,) = run("mixed_shared", [x, small], [np.zeros_like(x)])
    assert_array_equal(out, np.where(np.roll(x, -2) > 0, x[::-1], np.roll(small, -1)))


@pytest.mark.parametrize("flag", [False, True])
def test_scalars_of_every_width(run, flag):
    scalars = [flag, -100, 65000, -(2**31), -(2**50) - 1, -1.5, 0.15625, 0.1]
    assert run("scalars", [], [np.ones(8)], scalars)[0].tolist() == scalars


@pytest.mark.parametrize("count", [16, 17])
def test_many_scalars(ops, random, count):
    x = np.arange(-4, 4)
    on_device = ops.runtime.to_device(x, "vulkan")
    calls = [(random.integers(-99, 99, count), ops.runtime.empty((8,), "int64", "vulkan")) for _ in range(20)]
    for coefficients, out in calls:
        getattr(ops, f"polynomial{count}")(on_device, out, *coefficients.tolist())
    for coefficients, out in calls:
        assert_array_equal(out.numpy(), np.polyval(coefficients, x))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int16", "int64"])
def test_arithmetic(run, random, dtype):
    x, y = random.integers(-10, 11, (2, 300)).astype(dtype)
    assert_array_equal(run(f"axpy_{dtype}", [x, y], [np.zeros_like(x)])[0], x * x + y)


@pytest.mark.parametrize(
    ("kernel", "rows", "dtype"),
    [
        ("matmul", 37, "float32"),
        ("matmul_float16", 70, "float16"),
        ("gemv", 1, "float32"),
        ("low_batch_gemv", 3, "float32"),
    ],
)
def test_rules_for_products(run, random, kernel, rows, dtype):
    x, w = (random.integers(-3, 4, shape).astype(dtype) for shape in [(1, rows, 256), (128, 256)])
    assert_array_equal(run(kernel, [x, w], [np.ones((1, rows, 128), dtype)])[0], x @ w.T)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        ("reduction", lambda x: x.sum(1)),
        ("general_reduction", lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("transpose", lambda x: x.T.copy()),
        ("fallback", np.negative),
    ],
)
def test_rules_for_one_matrix(run, random, kernel, reference):
    x = random.random((48, 512), "float32")
    assert_allclose(run(kernel, [x], [np.zeros_like(reference(x))])[0], reference(x), rtol=1e-5)


def test_rule_for_rms_norm(run, random):
    x, w = random.standard_normal((1, 5, 512)).astype("float16"), random.random(512).astype("float16")
    expected = x / np.sqrt(np.square(x, dtype="float64").mean(2, keepdims=True) + 1e-5) * w
    assert_allclose(run("rms_norm", [x, w], [np.zeros_like(x)])[0], expected, rtol=2e-3, atol=1e-4)
