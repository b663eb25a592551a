"""Kernels with the default CPU schedule, built into a wheel, against NumPy on as many threads."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import Row, build_wheel, in_turns, table, write_pyproject

KERNELS = """
from tvm import te, topi


def make(operator, *shapes):
    inputs = [te.placeholder(shape, "float32", f"x{i}") for i, shape in enumerate(shapes)]
    return te.create_prim_func([*inputs, operator(*inputs)])


def layer_norm(x, scale, shift):
    return topi.nn.layer_norm(x, scale, shift, [1])


n, m, k = (te.var(name, "int64") for name in "nmk")
matmul_static = make(topi.matmul, (512, 512), (512, 512))
matmul_dynamic = make(topi.matmul, (n, k), (k, m))
softmax_static = make(topi.nn.softmax, (4096, 1024))
softmax_dynamic = make(topi.nn.softmax, (n, m))
layer_norm_static = make(layer_norm, (4096, 1024), (1024,), (1024,))
layer_norm_dynamic = make(layer_norm, (n, m), (m,), (m,))
"""


# NumPy at its best: in place, with no temporary of the full size.
def softmax(x, out):
    np.subtract(x, x.max(1, keepdims=True), out=out)
    np.exp(out, out=out)
    out /= out.sum(1, keepdims=True)


def layer_norm(x, scale, shift, out):
    np.subtract(x, x.mean(1, keepdims=True), out=out)
    out *= 1 / np.sqrt(np.einsum("ij,ij->i", out, out)[:, None] / x.shape[1] + 1e-5)
    out *= scale
    out += shift


# The kernel, the row's name, NumPy's version, the inputs' shapes, and the most that the ratio may be.
WORK = [
    ("matmul", "512³ matmul", np.matmul, [(512, 512)] * 2, 2),
    ("softmax", "4096 by 1024 softmax", softmax, [(4096, 1024)], 1),
    ("layer_norm", "4096 by 1024 layer norm", layer_norm, [(4096, 1024), (1024,), (1024,)], 1),
]


def best_time(call: Callable[[], object]) -> float:
    # OpenBLAS's threads spin for a while after a call, and would take a core from the other side's turn.
    time.sleep(0.15)
    times: list[float] = []
    while sum(times) < 0.2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def sample() -> None:
    """Print the samples of every row. Both thread counts are fixed at start-up, so this is a process."""
    from plain import ops

    rng, rows = np.random.default_rng(0), []
    for kernel, name, peer, shapes, target in WORK:
        inputs = [rng.standard_normal(shape, "float32") for shape in shapes]
        out, expected = np.empty_like(inputs[0]), np.empty_like(inputs[0])
        for form in ("static", "dynamic"):
            out[:] = np.nan
            calls = partial(getattr(ops, f"{kernel}_{form}"), *inputs, out), partial(peer, *inputs, expected)
            samples = in_turns(*(partial(best_time, call) for call in calls), rounds=5)
            np.testing.assert_allclose(out, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
            rows.append([f"Unscheduled {name}, {form}", *samples, target])
    print(json.dumps(rows))


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_pyproject(root := Path(folder), "plain", {"name": "plain.ops", "sources": ["ops.py"]})
        (root / "ops.py").write_text(KERNELS)
        with zipfile.ZipFile(build_wheel(root)) as wheel:
            wheel.extractall(root / "site")

        # OPENBLAS_CORETYPE and its like would hold NumPy to another processor's kernels.
        env = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
        env["PYTHONPATH"] = os.pathsep.join([str(root / "site"), str(Path(__file__).resolve().parent)])
        rows = []
        for threads, words in (("1", "one thread"), ("2", "two threads")):
            env.update(TVM_NUM_THREADS=threads, OPENBLAS_NUM_THREADS=threads)
            output = subprocess.check_output(
                [sys.executable, "-c", "import unscheduled; unscheduled.sample()"], env=env
            )
            for name, ours, peer, target in json.loads(output):
                rows.append(Row(f"{name}, {words}", ours, peer, "s", "NumPy", target))
        return rows


if __name__ == "__main__":
    print(table(measure()))
