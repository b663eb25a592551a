"""Building 64 scheduled matmuls into a wheel, against `tvm.compile` and `export_library` to a bare .so."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import Row, table

ROUNDS = 5
LEVEL = "x86-64-v3"

PYPROJECT = f"""
[project]
name = "many"
version = "1"

[[tool.tvm-buildhook.modules]]
name = "many.ops"
sources = ["matmuls.py"]
cpu.levels = ["{LEVEL}"]
"""

SOURCE = """
from tvm import s_tir, te

def matmul(m, n, k):
    a, b = te.placeholder((m, k), "float32", "a"), te.placeholder((k, n), "float32", "b")
    r = te.reduce_axis((0, k), "r")
    out = te.compute((m, n), lambda i, j: te.sum(a[i, r] * b[r, j], axis=r), "out")
    schedule = s_tir.Schedule(te.create_prim_func([a, b, out]))
    block = schedule.get_sblock("out")
    i, j, r = schedule.get_loops(block)
    (rows, row), (columns, column) = schedule.split(i, [None, 4]), schedule.split(j, [None, 16])
    schedule.reorder(rows, columns, r, row, column)
    schedule.reverse_compute_at(schedule.cache_write(block, 0, "local"), columns)
    schedule.parallel(rows)
    schedule.unroll(row)
    schedule.vectorize(column)
    schedule.decompose_reduction(block, r)
    return schedule.mod["main"]

def kernels(target):
    return {{f"matmul_{{i}}": matmul(64 + 4 * i, 256, 256 if i else {first_depth}) for i in range({count})}}
"""

OURS = "import tvm_buildhook.build as backend; backend.build_wheel('dist')"
PEER = f"""
import tvm, matmuls
target = tvm.target.Target({{"kind": "llvm", "mcpu": "{LEVEL}"}})
functions = {{name: f.with_attr("global_symbol", name) for name, f in matmuls.kernels(target).items()}}
tvm.compile(tvm.IRModule(functions), target).export_library("peer.so")
"""


def write_project(root: Path, count: int, first_depth: int = 256) -> Path:
    (root / "many").mkdir(parents=True, exist_ok=True)
    (root / "many" / "__init__.py").touch()
    (root / "pyproject.toml").write_text(PYPROJECT + '\n[tool.setuptools]\npackages = ["many"]\n')
    (root / "matmuls.py").write_text(SOURCE.format(count=count, first_depth=first_depth))
    return root


def run(code: str, root: Path, cache: Path, expected: str = "") -> tuple[float, float]:
    """Give the seconds that a new Python takes, and the peak MiB of the largest process under it."""
    environment = {**os.environ, "TVM_BUILDHOOK_CACHE_DIR": str(cache), "TVM_BUILDHOOK_JOBS": "2"}
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", code],
        cwd=root,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    assert process.stdout is not None
    output = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if status != 0 or expected not in output:
        raise RuntimeError(f"the build failed, or did not say {expected!r}:\n{output}")
    return seconds, usage.ru_maxrss / 1024


def one_round(folder: Path) -> dict[str, tuple[float, float]]:
    root, cache = write_project(folder / "project", 64), folder / "cache"
    copy = Path(shutil.copytree(root, folder / "copy"))
    return {
        "cold": run(OURS, root, cache, " 64 compiled"),
        "peer": run(PEER, root, cache),
        "same": run(OURS, root, cache, " 0 compiled"),
        "copy": run(OURS, copy, cache, " 0 compiled"),
        "edit": run(OURS, write_project(root, 64, first_depth=128), cache, " 1 compiled"),
        "grown": run(OURS, write_project(folder / "grown", 640), folder / "other cache", " 640 compiled"),
    }


def measure() -> list[Row]:
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(one_round(Path(folder)))

    def row(name: str, ours: str, peer: str, target: float, figure: int = 0) -> Row:
        samples = ([results[key][figure] for results in rounds] for key in (ours, peer))
        peer_name = "TVM, to a bare .so" if peer == "peer" else "64 kernels"
        return Row(name, next(samples), next(samples), ("s", "MiB")[figure], peer_name, target)

    return [
        row("cold build of 64 matmuls", "cold", "peer", 0.8),
        row("no-change rebuild", "same", "peer", 0.15),
        row("no-change rebuild, in a fresh copy", "copy", "peer", 0.15),
        row("one kernel edited", "edit", "peer", 0.5),
        row("640 kernels, time", "grown", "cold", 11),
        row("640 kernels, peak memory", "grown", "cold", 11, figure=1),
    ]


if __name__ == "__main__":
    print(table(measure()))
