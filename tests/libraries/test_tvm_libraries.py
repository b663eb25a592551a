"""TVM's own LLM and topi kernels, against NumPy."""

import json

import numpy as np
import pytest
from devices.harness import CUDA, numbers, softmax
from kit.wheels import PACKED
from support import cli

WHEEL = "library"
KV, Q, D, PAGE, THETA, SCALE = 2, 4, 64, 16, 1e4, 0.125
LONG = [] if PACKED.exists() else [pytest.mark.long]  # a kit has them built already
GPUS = ["vulkan", pytest.param("opencl", marks=LONG), pytest.param("cuda", marks=[*CUDA.marks, *LONG])]
everywhere = pytest.mark.parametrize("device", ["cpu", *GPUS])


@pytest.fixture(params=GPUS)
def device(request):
    return request.param


def halves(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float16")


def ints(*values):
    return np.array(values, "int32")


def close(actual, expected):
    np.testing.assert_allclose(actual.astype("float32"), expected, atol=1e-2, rtol=1e-2)


def frequencies(kind):
    d = np.arange(D)
    plain = THETA ** -((d // 2 * 2 if kind in ("gptj", "llama4") else 2 * d % D) / D)
    if kind.startswith("llama"):
        smooth = np.clip((64 * plain / (2 * np.pi) - 1) / 3, 0, 1)
        return (1 - smooth) * plain / 8 + smooth * plain
    if kind == "yarn":
        low, high = (D * np.log(64 / (turns * 2 * np.pi)) * 0.05 for turns in (32, 1))
        ramp = np.clip((d - max(low, 0)) / (min(high, D - 1) - max(low, 0)), 0, 1)
        return plain / 4 * ramp + plain * (1 - ramp)
    return plain


def rope(x, positions, kind, is_interleaved=False, slower=1):
    angles = np.multiply.outer(positions, frequencies(kind) / slower)[:, None]
    pairs = np.stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
    turned = pairs if is_interleaved else np.concatenate([-x[..., D // 2 :], x[..., : D // 2]], -1)
    return np.cos(angles) * x + np.sin(angles) * turned


def attention(q, k, v, is_seen=True):
    """Give one sequence's output, and the base-2 logarithm of each row's sum."""
    k, v = (np.repeat(x.astype("float32"), Q // x.shape[1], 1) for x in (k, v))
    scores = np.where(is_seen, np.einsum("qhd,khd->hqk", q.astype("float32"), k) * SCALE, -np.inf)
    return np.einsum("hqk,khd->qhd", softmax(scores, -1), v), np.log2(np.exp(scores).sum(-1)).T


def causal(queries, keys):
    return np.tri(queries, keys, keys - queries, bool)


class Batch:
    """Two sequences, of 37 and 9 tokens, in shuffled pages."""

    lengths, page_starts, page_numbers = (37, 9), ints(0, 3, 4), ints(4, 0, 2, 1)

    def __init__(self, *queries):
        self.pages, self.q, self.starts = (
            halves(5, 2, KV, PAGE, D),
            halves(sum(queries), Q, D),
            ints(0, *np.cumsum(queries)),
        )
        self.positions = np.concatenate(
            [np.arange(n - m, n) for m, n in zip(queries, self.lengths, strict=True)]
        ).astype("int32")
        self.outputs = np.zeros_like(self.q), np.zeros(self.q.shape[:2], "float32")
        self.k, self.v = (
            [
                self.pages[numbers, part].swapaxes(1, 2).reshape(-1, KV, D)[:n]
                for numbers, n in zip(([4, 0, 2], [1]), self.lengths, strict=True)
            ]
            for part in (0, 1)
        )

    def paged(self, has_window=False):
        last = ints([5, 9], [0, 0], [0, 0]) if has_window else ints(5, 9)
        return (
            self.pages,
            self.page_starts,
            self.page_numbers,
            last,
            ints(0, 0),
            self.positions,
            *self.outputs,
        )

    def ragged(self):
        return (
            self.q,
            self.starts,
            np.concatenate(self.k),
            np.concatenate(self.v),
            ints(0, 37, 46),
            self.positions,
        )

    def check(self, outputs, mask=lambda *_: True, kind=None):
        for at, (k, v) in enumerate(zip(self.k, self.v, strict=True)):
            rows = slice(*self.starts[at : at + 2])
            q = self.q[rows]
            if kind:
                q, k = rope(q, self.positions[rows], kind), rope(k, np.arange(len(k)), kind)
            for actual, expected in zip(outputs, attention(q, k, v, mask(len(q), len(k))), strict=True):
                close(actual[rows], expected)


def test_all_of_them_build_for_every_gpu(site, device):
    kernels = json.loads(cli("inspect", site.library("library"), "--json").stdout)
    kernels = kernels["libraries"][0]["kernels"]
    assert len(kernels) == 32
    for kernel in kernels:
        assert device in {variant["target"] for variant in kernel["variants"]}, kernel["name"]


@everywhere
@pytest.mark.parametrize("kind", ["default", "gptj", "llama3", "llama4", "yarn", "interleaved"])
def test_rope(call, kind):
    qkv, positions = halves(5, Q + 2 * KV, D), ints(0, 3, 50, 7, 200)
    *_, q, k, v = call(
        f"rope_{kind}", qkv, positions, *(np.zeros((5, n, D), "float16") for n in (Q, KV, KV)), 1
    )
    turned = rope(qkv, positions, kind.replace("interleaved", "llama4"), kind in ("gptj", "interleaved"))
    close(np.concatenate([q, k], 1), turned[:, : Q + KV])
    close(v, qkv[:, Q + KV :])


@everywhere
@pytest.mark.parametrize("length", [3, 5])
def test_long_rope(call, length):
    """Past the original length of 4 it takes the first half of the factors, and before that the second."""
    qkv, positions = halves(length, Q + 2 * KV, D), ints(0, 3, 50, 7, 200)[:length]
    factors = np.linspace(1, 4, D, dtype="float32")
    *_, q, k, v, _ = call(
        "rope_long", qkv, positions, *(np.zeros((length, n, D), "float16") for n in (Q, KV, KV)), factors
    )
    turned = rope(qkv, positions, "default", slower=np.tile(factors.reshape(2, -1)[int(length <= 4)], 2))
    close(np.concatenate([q, k], 1), np.sqrt(3) * turned[:, : Q + KV])
    close(v, qkv[:, Q + KV :])


@everywhere
@pytest.mark.parametrize("kind", [None, "default"])
def test_decode(call, kind):
    batch = Batch(1, 1)
    batch.check(call("decode", batch.q, *batch.paged(), int(bool(kind)), 1.0, THETA, SCALE)[-2:], kind=kind)


@everywhere
def test_prefill(call):
    batch = Batch(20, 3)
    batch.check(call("prefill", batch.q, batch.starts, *batch.paged(), 1, 0, 1.0, THETA, SCALE)[-2:], causal)
    batch.check(
        call("ragged", *batch.ragged(), ints(0, 0), *batch.outputs, 1, 1, 1.0, THETA, SCALE)[-2:],
        causal,
        "default",
    )


# Each sequence ends in a root with two children.
TREES = ints(0, 3, 6), ints([0, 3], [1, 2], [2, 3], [0, 3], [1, 2], [2, 3])


def tree_mask(queries, keys):
    is_seen = causal(queries, keys)
    is_seen[2, -2] = False
    return is_seen


@everywhere
def test_trees(call):
    batch = Batch(3, 3)
    batch.check(call("tree", *batch.ragged(), *TREES, *batch.outputs, 0, 1.0, THETA, SCALE)[-2:], tree_mask)


def sequences():
    q, k, v = halves(2, 21, Q, D), halves(2, 21, KV, D), halves(2, 21, KV, D)[::-1].copy()
    return q, k, v, np.zeros_like(q), np.zeros(q.shape[:3], "float16")


def test_whole_sequences(call):
    for q, k, v, found, _ in zip(*call("sequence", *sequences()), strict=True):
        close(found, attention(q, k, v, causal(21, 21))[0])


def test_latent_attention(call):
    q, pages = halves(5, Q, 2 * D), halves(3, PAGE, 2 * D)
    outputs = np.zeros((5, Q, D), "float16"), np.zeros((5, Q), "float32")
    actual = call("mla", q, ints(0, 5), pages, ints(0, 2), ints(2, 0), ints(7), *outputs, 1, SCALE)[-2:]
    k = pages[[2, 0]].reshape(-1, 1, 2 * D)[:23]
    for pair in zip(actual, attention(q, k, k[..., :D], causal(5, 23)), strict=True):
        close(*pair)


@everywhere
def test_merge(call):
    v, other = halves(3, Q, D), halves(3, Q, D)[::-1].copy()
    s, t = numbers(3, Q), numbers(3, Q)[::-1].copy()
    merged, sums, *_ = call("merge", v, s, other, t)
    close(sums, np.logaddexp2(s, t))
    close(merged, v * np.exp2(s - sums)[..., None] + other * np.exp2(t - sums)[..., None])


@everywhere
def test_pages(call):
    pages, k, v, places = halves(3, 2, KV, PAGE, D), halves(3, KV, D), -halves(3, KV, D), ints(33, 2, 17)
    expected = pages.copy()
    expected[places // PAGE, :, :, places % PAGE] = np.stack([k, v], 1)
    close(call("append", pages, k, v, places)[0], expected)
    close(
        np.stack(call("fetch", expected, places, 0 * k[None], 0 * v[None], 0)[-2:]), np.stack([k, v])[:, None]
    )

    expected = pages.copy()
    expected[2, :, :, :5] = pages[0, :, :, :5]
    close(call("copy_page", pages, 0, 2, 5)[0], expected)

    expected = pages.copy()
    expected[[0, 0, 2], :, :, [1, 2, 0]] = pages[[0, 1, 2], :, :, [5, 4, 9]]
    close(call("compact", pages, ints(0, 2, 3), ints([5, 20, 41], [1, 2, 32]), 2)[0], expected)


@everywhere
def test_latent_pages(call, device):
    pages, rows, places = halves(3, PAGE, D), halves(3, D), ints(33, 2, 17)
    expected = pages.copy()
    expected[places // PAGE, places % PAGE] = rows
    close(call("append_mla", pages, rows, places)[0], expected)
    close(call("fetch_mla", expected, places, 0 * rows[None], 0)[-1], rows[None])
    if device != "cpu":
        close(call("copy_page_mla", pages, 0, 2, 5)[0][2], np.concatenate([pages[0, :5], pages[2, 5:]]))


@pytest.mark.parametrize("length", [1, 100, 512, 3000])
def test_block_scans(call, length):
    for x in (np.ones((1, length), "int32"), numbers(3, length, dtype="int32")):
        np.testing.assert_array_equal(call("cumsum_2d", x, 0 * x)[-1], x.cumsum(1))
    x = numbers(2, length, 3, dtype="int32")
    np.testing.assert_array_equal(call("cumsum_3d", x, 0 * x)[-1], x.cumsum(1))


@everywhere
def test_sampling(call, device):
    weights = numbers(3, 1500, low=1, high=9)
    probabilities = weights / weights.sum(1, keepdims=True)
    sums, rows, tokens = (
        probabilities.cumsum(1),
        np.array([[2], [0], [1], [0]]),
        np.array([[0], [300], [777], [1499]]),
    )
    draws, empty = sums[rows, tokens] - probabilities[rows, tokens] / 2, -np.ones_like(tokens)
    np.testing.assert_array_equal(call("sample_index", sums, draws, rows, empty)[-1], tokens)
    if device != "cpu":
        np.testing.assert_array_equal(call("multinomial", probabilities, draws, rows, empty)[-1], tokens)


def test_topi_scans(call):
    for shape in ((3, 700), (1, 1), (2, 256)):
        x = numbers(*shape)
        np.testing.assert_array_equal(call("cumsum", x, 0 * x)[-1], x.cumsum(1))
    x = numbers(300, 5, dtype="int32")
    np.testing.assert_array_equal(call("cumsum_columns", x, 0 * x)[-1], x.cumsum(0) - x)
    x = numbers(7, 100, dtype="int32")
    np.testing.assert_array_equal(call("cumsum_flat", x, 0 * x.ravel())[-1], x.cumsum())


def test_topi_sorts(call):
    x = np.random.default_rng(0).permutation(2100).reshape(3, 700).astype("float32")
    for part in (x, x[:2, :50]):
        np.testing.assert_array_equal(call("sort", part, 0 * part)[-1], np.sort(part))
    ordered = np.sort(x[0, :100])
    np.testing.assert_array_equal(
        call("searchsorted", ordered, x[:, :7], np.zeros((3, 7), "int64"))[-1], ordered.searchsorted(x[:, :7])
    )


def test_topi_scatters(call):
    x, updates, indices = numbers(9, 40), numbers(5, 40), numbers(5, 40, dtype="int64", low=0, high=9)
    for name, given, place in (
        ("scatter_elements", indices, (indices, np.arange(40))),
        ("scatter_nd", indices[:1, :5], indices[0, :5]),
    ):
        expected = x.copy()
        np.add.at(expected, place, updates)
        np.testing.assert_array_equal(call(name, x, given, updates, 0 * x)[-1], expected)
