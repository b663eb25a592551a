"""The kernels of science.py against Numba's parallel loops, and derived gradients against PyTorch's."""

from __future__ import annotations

import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import (
    Row,
    build_in_place,
    geometric_mean,
    in_turns,
    print_rows,
    rows_from,
    seconds,
    write_pyproject,
)

HERE = Path(__file__).resolve().parent
DERIVED = ("rms_norm", "cross_entropy", "attention")


def numba_rows(ops, threads: int) -> Iterator[Row]:
    """Each peer has its loops in their best order, float32 constants, and leave to reorder its sums."""
    import numba
    from numba import prange

    numba.set_num_threads(threads)
    f = np.float32

    def product(a, b, out):
        for i in prange(len(a)):
            out[i] = 0
            for k in range(len(b)):
                for j in range(b.shape[1]):
                    out[i, j] += a[i, k] * b[k, j]

    def diffuse(u, out):
        for i in prange(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                out[i, j] = f(0.25) * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])

    def forces(at, out):
        for i in prange(len(out)):
            total = f(0)
            for j in range(len(out)):
                total += np.exp(-((at[0, i] - at[0, j]) ** 2 + (at[1, i] - at[1, j]) ** 2))
            out[i] = total

    def decay(x, out):
        for i in prange(len(x)):
            level = f(0)
            for j in range(x.shape[1]):
                out[i, j] = level = f(0.9) * level + x[i, j]

    def escape(c, out):
        for i in prange(len(out)):
            re, im, turns = f(0), f(0), 0
            while turns < 50 and re * re + im * im < 4:
                re, im = re * re - im * im + c[0, i], f(2) * re * im + c[1, i]
                turns += 1
            out[i] = turns

    def periodic(u, out):
        n, m = u.shape
        for i in prange(n):
            above, below = u[(i + n - 1) % n], u[(i + 1) % n]
            for j in range(m):
                left, right = j - 1 if j else m - 1, j + 1 if j < m - 1 else 0
                out[i, j] = above[j] + below[j] + u[i, left] + u[i, right] - f(4) * u[i, j]

    def smear(image, out):
        n, m, _ = image.shape
        for i in prange(n):
            for j in range(m):
                for c in range(3):
                    total = f(0)
                    for k in range(9):
                        total += image[i, min(max(j + k - 4, 0), m - 1), c]
                    out[i, j, c] = total

    rng, grid = np.random.default_rng(0), (700, 900)
    for peer, *shapes in [
        (product, (300, 400), (400, 500), (300, 500)),
        (diffuse, grid, grid),
        (forces, (2, 1500), (1500,)),
        (decay, grid, grid),
        (escape, (2, 100_000), (100_000,)),
        (periodic, grid, grid),
        (smear, (480, 640, 3), (480, 640, 3)),
    ]:
        *inputs, out = (rng.standard_normal(shape, "float32") for shape in shapes)
        expected, compiled = out.copy(), numba.njit(peer, parallel=threads > 1, fastmath=True)
        ours = functools.partial(getattr(ops, peer.__name__), *inputs, out)
        samples = in_turns(seconds(ours), seconds(functools.partial(compiled, *inputs, expected)), 5)
        assert np.isclose(out, expected, 1e-3, 1e-3).mean() > 0.999, peer.__name__  # an orbit may be chaotic
        yield Row(peer.__name__, *samples, "s", "Numba", 1.1)


def gradient_rows(ops, threads: int) -> Iterator[Row]:
    import torch
    from torch.nn import functional

    def randn(*shape):
        return torch.randn(shape, requires_grad=True)

    def both_ways(function, arguments, given):
        leaves = [x for x in arguments if getattr(x, "requires_grad", False)]
        return torch.autograd.grad(function(*arguments), leaves, given)

    def attention(*heads):
        return functional.scaled_dot_product_attention(*(x[None] for x in heads), is_causal=True)[0]

    torch.set_num_threads(threads)
    peers = [
        (lambda x, w, eps: functional.rms_norm(x, w.shape, w, eps), randn(512, 768), randn(768), 1e-5),
        (functools.partial(functional.cross_entropy, reduction="none"), randn(256, 8000), torch.arange(256)),
        (attention, *(randn(8, 256, 64) for _ in range(3))),
    ]
    for name, (peer, *arguments) in zip(DERIVED, peers, strict=True):
        given = torch.randn_like(peer(*arguments))
        calls = [functools.partial(both_ways, each, arguments, given) for each in (getattr(ops, name), peer)]
        torch.testing.assert_close(*(call() for call in calls), rtol=1e-3, atol=1e-3)
        yield Row(f"{name}, forward and backward", *in_turns(*map(seconds, calls), 5), "s", "PyTorch", 0.7)


def sample() -> None:
    from plain import ops

    threads = int(os.environ["TVM_NUM_THREADS"])
    rows = list(numba_rows(ops, threads))
    print_rows([*rows, geometric_mean(rows, 0.5), *gradient_rows(ops, threads)])


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        keys = {"name": "plain.ops", "sources": ["science.py"], **{f"backward.{x}": True for x in DERIVED}}
        write_pyproject(folder := Path(name), "plain", {**keys, "cpu.levels": ["x86-64-v3", "x86-64-v4"]})
        for file in ("science.py", "library.py"):
            shutil.copy(HERE / file, folder)
        build_in_place(folder)
        return rows_from([os.environ["TORCH_PYTHON"], __file__, "--json"], folder)


if __name__ == "__main__":
    sample() if "--json" in sys.argv else print_rows(measure())
