"""Default schedules give what NumPy gives."""

import numpy as np
import pytest
from devices.harness import numbers, softmax

SHAPES = [(3, 700), (300, 5), (1, 1), (0, 4)]
EMPTY_ROWS = (4, 0)


@pytest.mark.parametrize(("n", "m", "k"), [(35, 70, 100), (1, 1, 1), (3, 4, 0), (0, 4, 3)])
def test_contractions_count_no_padding(check, n, m, k):
    x, w = numbers(n, k, dtype="uint8", low=0, high=256), numbers(m, k, dtype="uint8", low=0, high=256)
    check("zero_point", [x, w], (x.astype("int32") - 128) @ (w.astype("int32") - 128).T)
    x, w = x.view("int8"), w.view("int8")
    check("dense_int8", [x, w], x.astype("int32") @ w.astype("int32").T)
    x, w, bias = numbers(n, k, high=-1), numbers(m, k, high=-1), numbers(m, low=-900)
    check("distances", [x, w], ((x[:, None] - w + 1) ** 2).sum(2))
    check("dense_relu", [x, w, bias], np.maximum(x @ w.T + bias, 0))
    if k:
        check("max_plus", [x, w], (x[:, None] + w).max(2))


def test_a_product_of_whole_tiles(check):
    x, w = numbers(64, 96), numbers(128, 96)
    check("dense_fixed", [x, w], x @ w.T)


def test_infinity_does_not_meet_the_padding(check):
    x, w = np.ones((3, 5), "float32"), np.ones((2, 5), "float32")
    x[1, 4] = np.inf
    check("dense_relu", [x, w, np.zeros(2, "float32")], (x[:, None] * w).sum(2))


def test_reductions_start_from_their_outputs(check):
    a, b, c = numbers(40, 20), numbers(20, 50), numbers(40, 50)
    check("gemm", [a, b], 2 * c + a @ b, before=[c])
    x, y = numbers(5, 300), numbers(5)
    check("add_row_sums", [x], y + x.sum(1), before=[y])
    check("accumulate", [x[0]], x[0] + x[1], before=[x[1]])


def test_more_matmuls_than_blocks_along_an_axis(check):
    x, w = numbers(70_000, 2, 3), numbers(70_000, 2, 3, low=0)
    check("batch_matmul", [x, w], x @ w.transpose(0, 2, 1))


def test_convolution_and_attention(check):
    x, w = numbers(2, 3, 6, 5), numbers(4, 3, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    check("conv2d", [x, w], np.einsum("bcyxij,ocij->boyx", windows, w, order="C"))
    q, k, v = numbers(5, 8), numbers(41, 8), numbers(41, 8, low=0)
    check("attention", [q, k, v], softmax(q @ k.T / 8, 1) @ v)


def test_matrix_vector_products(check):
    x, w, scale = numbers(576), numbers(19, 72, dtype="uint32", low=0, high=2**32), numbers(19, 18)
    nibbles = (w[:, :, None] >> np.arange(0, 32, 4, dtype="uint32") & 15).reshape(19, 576)
    check("gemv", [x, w, scale], (nibbles.astype("float32") * scale.repeat(32, 1)) @ x + 1)
    x, w = numbers(1, 100), numbers(37, 100)
    check("gemv_fixed", [x, w], x @ w.T)


@pytest.mark.parametrize("shape", [*SHAPES, EMPTY_ROWS])
def test_reductions(check, shape):
    x = numbers(*shape)
    check("softmax", [x], softmax(x, 1))
    check("softmax_of_columns", [x], softmax(x, 0))
    check("softmax_short", [numbers(shape[0], 40)], softmax(numbers(shape[0], 40), 1))
    check("total_int8", [x.astype("int8") * 30], np.array((x.astype("int8") * 30).sum(dtype="int8")))
    check("all_rows", [x > -4], (x > -4).all(1))
    digits, expected = numbers(*shape, dtype="uint32", low=0), np.zeros(shape[0], "uint32")
    for column in digits.T:
        expected = expected * 3 + column
    check("horner", [digits], expected)
    lower = np.tril(x).sum(1) + 7
    check("lower_sums", [x], lower)


@pytest.mark.parametrize("shape", SHAPES)
def test_several_results_and_scans(check, shape):
    x = numbers(*shape)
    check("moments", [x], x.max(1), (x * x).sum(1), x - x.mean(1, keepdims=True))
    check("cumsum", [x], (x + 1).cumsum(1) * 2)


@pytest.mark.parametrize("shape", SHAPES[:3])
def test_positions_of_extremes_keep_their_rule_for_ties(check, shape):
    x = numbers(*shape)
    check("argmax", [x], x.argmax(1))
    check("first_largest", [x], x.argmax(1), x.max(1))
    check("last_argmin", [x.astype("int8")], shape[0] - 1 - x[::-1].argmin(0))


def test_an_empty_axis_has_no_extreme(check):
    check("argmax", [numbers(4, 0)], np.full(4, -1))
    check("last_argmin", [numbers(0, 4, dtype="int8")], np.full(4, -1))


@pytest.mark.parametrize("m", [0, 5])
def test_concatenate(check, m):
    old, new = numbers(2, m, 4), numbers(2, 3, 4)
    check("concatenate", [old, new], np.concatenate([old, new], 1))


def test_a_maximum_that_starts_from_the_least_int32(check):
    x = numbers(3, 9, dtype="int32")
    check("largest_int32", [x], x.max(0))


def test_a_kernel_of_no_elements(check):
    check("nothing", [numbers(0, 3)], numbers(0, 3))


@pytest.mark.parametrize(
    "to",
    [[], [2, -1, 2, 0], np.arange(-1, 70_000)[::-1], np.arange(3000) % 50 - 1, [*range(500), 7]],
    ids=["none", "few", "distinct", "repeated", "repeated once"],
)
def test_the_last_store_of_a_scatter_stays(check, to):
    to = np.array(to, "int32")
    x, y = numbers(len(to), 3, high=10**6), numbers(70_000, 3)
    expected = y.copy()
    expected[to[to >= 0]] = x[to >= 0]
    check("put", [x, to], expected, before=[y])


def test_iterations_that_depend_on_each_other(check):
    x = numbers(2000, dtype="int32", low=0, high=100)
    check("histogram", [x], np.bincount(x, minlength=100), before=[np.zeros(100, "int32")])
    check("count_atomically", [x], np.bincount(x, minlength=100), before=[np.zeros(100, "int32")])
    a, b = numbers(2, 70_000, dtype="int32")
    check("butterflies", [], np.r_[a + b, a - b], before=[np.r_[a, b]])
    x = numbers(50, 70, dtype="int32")
    check("running_sums", [], x.cumsum(0), before=[x])


def test_statements_around_the_blocks(check):
    x = numbers(16, 16)
    check("tutorial", [x], x @ x + 1)
    x, y = numbers(8), numbers(64)
    check("append", [x], np.r_[y[:56], x], before=[y], scalars=[56])
    with pytest.raises(RuntimeError, match="the cache is full"):
        check("append", [x], y, scalars=[57])
    check("push", [x], np.r_[y[:3], x + 11, y[11:]], np.int32([11]), before=[y, np.int32([3])])
    x, y = numbers(30, 20), numbers(600)
    check("flat_or_negated", [x], x.ravel(), scalars=[0])
    check("flat_or_negated", [x], -y, before=[y], scalars=[1])


@pytest.mark.parametrize("device", ["vulkan"])
def test_a_long_attention_keeps_only_a_block_of_its_scores(check):
    """All of them would be more than the 128 MiB that lavapipe can bind."""
    q, k, v = numbers(8500, 8), numbers(4001, 8), numbers(4001, 8)[::-1].copy()
    check("attention", [q, k, v], softmax(q @ k.T / 8, 1) @ v)
