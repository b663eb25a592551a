"""The kernels of library.py, with the default schedules, against PyTorch.

TORCH_PYTHON names a Python that has PyTorch. on_gpu.py runs the same cases on a GPU.
"""

from __future__ import annotations

import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import (
    Row,
    build_in_place,
    geometric_mean,
    in_turns,
    print_rows,
    rows_from,
    seconds,
    table,
    write_pyproject,
)

WIDTH, HIDDEN, HEADS, HEAD, WORDS, TOKENS = 576, 1536, 9, 64, 49152, 512  # those of SmolLM2-135M
DTYPES = ("float32", "float16", "bfloat16")
ADDED_MEMORY = """
import resource, torch, torch.nn.functional as f, built
q, k, v = torch.randn(3, 9, 4096, 64)
call = {}
call(q[:, :8].clone(), k[:, :8].clone(), v[:, :8].clone())
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
call(q, k, v)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""

# A name that starts with the kernel's, its arguments, and the peer.
Case = tuple[str, Sequence[Any], Callable[..., Any]]


def quantized_cases(torch: Any, dtype: Any, rows: int, depth: int, width: int, q4: str) -> Iterator[Case]:
    """The peer multiplies by dense weights, which are made beforehand."""
    x, where = torch.randn(rows, depth).to(dtype), f"{rows} by {depth} by {width}"
    w, scale = torch.randint(-127, 128, (width, depth), dtype=torch.int8), (torch.rand(width) / 64).to(dtype)
    dense = (w * scale.float()[:, None]).to(dtype)
    yield f"matmul_q8, {where}", (x, w, scale), lambda x, *_, w=dense: torch.nn.functional.linear(x, w)
    words = torch.randint(-(2**31), 2**31, (width, depth // 8), dtype=torch.int32)
    scale = (torch.rand(width, depth // 32) / 8).to(dtype)
    nibbles = ((words[..., None] >> 4 * torch.arange(8)) & 15).flatten(1)
    dense = ((nibbles - 8) * scale.float().repeat_interleave(32, 1)).to(dtype)
    arguments = x, words.view(torch.uint32), scale
    yield f"{q4}, {where}", arguments, lambda x, *_, w=dense: torch.nn.functional.linear(x, w)


def cases(torch: Any, dtype: Any) -> Iterator[Case]:
    f = torch.nn.functional

    def random(*shape: int) -> Any:
        return torch.randn(shape).to(dtype)

    def norm_backward(g: Any, x: Any, w: Any, eps: float) -> Any:
        g, x = g.float(), x.float()
        scale = torch.rsqrt(x.square().mean(1, True) + eps)
        normal, weighted = x * scale, g * w
        dx = (weighted - normal * (weighted * normal).mean(1, True)) * scale
        return dx.to(dtype), (g * normal).sum(0).to(dtype)

    def rope(x: Any, cos: Any, sin: Any) -> Any:
        return x * cos + torch.cat([-x[..., HEAD // 2 :], x[..., : HEAD // 2]], -1) * sin

    def attention(q: Any, k: Any, v: Any) -> Any:
        return f.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=q.shape[1] > 1)[0]

    def append(new: Any, start: int, cache: Any) -> None:
        cache[:, start : start + new.shape[1]] = new

    def convolution(x: Any, w: Any, bias: Any) -> Any:
        return f.conv2d(x, w, bias, padding=1, groups=64 // w.shape[1]).relu_()

    x, w = random(TOKENS, WIDTH), random(WIDTH)
    yield "rms_norm", (x, w, 1e-5), lambda x, w, eps: f.rms_norm(x, w.shape, w, eps)
    yield "rms_norm_bwd", (random(TOKENS, WIDTH), x, w, 1e-5), norm_backward
    yield "swiglu", (random(TOKENS, HIDDEN), random(TOKENS, HIDDEN)), lambda gate, up: f.silu(gate) * up
    yield "rope", (random(HEADS, TOKENS, HEAD), random(TOKENS, HEAD), random(TOKENS, HEAD)), rope
    for new in (TOKENS, 1):
        past = random(HEADS, TOKENS, HEAD), random(HEADS, TOKENS, HEAD)
        yield f"attention, {new} of {TOKENS} tokens", (random(HEADS, new, HEAD), *past), attention
        yield (
            f"kv_append, {new} of 2048 tokens",
            (random(HEADS, new, HEAD), 7, random(HEADS, 2048, HEAD)),
            append,
        )
    yield from quantized_cases(torch, dtype, 128, WIDTH, HIDDEN, "matmul_q4")
    yield from quantized_cases(torch, dtype, 1, WIDTH, HIDDEN, "gemv_q4")
    yield "embedding", (torch.randint(WORDS, (TOKENS,)), random(WORDS, WIDTH)), f.embedding
    yield "argmax", (random(8, WORDS),), lambda x: x.argmax(1)
    yield "topk", (random(8, WORDS),), lambda x: x.topk(40).values
    for name, depth in (("conv2d", 64), ("depthwise", 1)):
        yield name, (random(1, 64, 56, 56), random(64, depth, 3, 3), random(64)), convolution


def check(torch: Any, found: Any, expected: Any) -> None:
    """Compare the first results. A peer that changes an argument in place has none."""
    if expected is not None:
        found, expected = (x[0] if isinstance(x, tuple) else x for x in (found, expected))
        tolerance = (1e-4 if expected.dtype == torch.float32 else 3e-2) * expected.abs().max().item()
        torch.testing.assert_close(found.cpu().to(expected.dtype), expected.cpu(), rtol=0, atol=tolerance)


def compare(torch: Any, case: Case) -> tuple[list[float], list[float]]:
    """Check that both give the same, and then time them. Both allocate their results."""
    name, arguments, peer = case
    kernel = getattr(importlib.import_module("built"), name.partition(",")[0])
    check(torch, kernel(*arguments), peer(*arguments))
    return in_turns(seconds(lambda: kernel(*arguments)), seconds(lambda: peer(*arguments)), 7)


def rows_in_this_process(pattern: str = "") -> Iterator[Row]:
    torch, ratios = importlib.import_module("torch"), []
    torch.set_num_threads(int(os.environ.get("TVM_NUM_THREADS", torch.get_num_threads())))
    for dtype in DTYPES:
        for case in list(cases(torch, getattr(torch, dtype))):
            if re.search(pattern, name := f"{case[0]}, {dtype}"):
                ratios.append(Row(name, *compare(torch, case), "s", "PyTorch", 1.2))
                yield ratios[-1]
    if ratios:
        yield geometric_mean(ratios, 0.7)
    for case in list(quantized_cases(torch, torch.float32, 1, 4096, 4096, "large_gemv_q4")):
        if re.search(pattern, case[0]):
            yield Row(case[0], *compare(torch, case), "s", "PyTorch, dense", 0.5)


def measure() -> list[Row]:
    python = os.environ.get("TORCH_PYTHON", sys.executable)
    with tempfile.TemporaryDirectory() as name:
        write_pyproject(folder := Path(name), "library", {"name": "built", "sources": ["library.py"]})
        shutil.copy(Path(__file__).with_name("library.py"), folder)
        build_in_place(folder)
        rows = rows_from([python, __file__, "cpu", "--json"], folder)
        peer = "lambda *x: f.scaled_dot_product_attention(*(y[None] for y in x), is_causal=True)"
        ours, theirs = (
            [float(subprocess.check_output([python, "-c", ADDED_MEMORY.format(call)], cwd=folder))]
            for call in ("built.attention", peer)
        )
    name = "attention of 4096 tokens, added memory"
    return [*rows, Row(name, ours, [32], "MiB", "the limit", 1), Row(name, ours, theirs, "MiB", "PyTorch")]


if __name__ == "__main__":
    if sys.argv[1:2] == ["cpu"]:
        print_rows(rows_in_this_process(*(word for word in sys.argv[2:] if word != "--json")))
    else:
        print(table(measure()))
