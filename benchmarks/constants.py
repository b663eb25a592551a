"""The import of a module with 1 GiB of constants, against the same module with none."""

from __future__ import annotations

import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import Row, build_in_place, in_turns, table, write_pyproject

ROUNDS = 15
EXTRA_MIB = 10

MODULES = (
    {"name": "weights.heavy", "sources": ["ops.py"], "constants": ["weights.bin"]},
    {"name": "weights.bare", "sources": ["ops.py"]},
)

KERNELS = """
from tvm import te

x = te.placeholder((64,), "float32", "x")
double = te.create_prim_func([x, te.compute((64,), lambda i: 2 * x[i], "out")])
"""

IMPORT = """
import importlib, sys, time
started = time.perf_counter()
module = importlib.import_module(sys.argv[1])
seconds = time.perf_counter() - started
assert len(list(module.runtime.constants.values())) == (sys.argv[1] == "weights.heavy")
print(seconds, int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024)
"""


def sample(site: Path, module: str, figure: int) -> float:
    printed = subprocess.check_output(
        [sys.executable, "-c", IMPORT, f"weights.{module}"], cwd=site, text=True
    )
    return float(printed.split()[figure])


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        write_pyproject(root := Path(folder), "weights", *MODULES)
        (root / "ops.py").write_text(KERNELS)
        with (root / "weights.bin").open("wb") as file:
            file.writelines([random.Random(0).randbytes(1 << 20)] * 1024)
        build_in_place(root)
        seconds, (heavy, bare) = (
            in_turns(partial(sample, root, "heavy", figure), partial(sample, root, "bare", figure), rounds)
            for figure, rounds in enumerate((ROUNDS, 3))
        )
    name, allowed = "import with 1 GiB of constants", [mib + EXTRA_MIB for mib in bare]
    return [
        Row(f"{name}, time", *seconds, "s", "with none", 1.2),
        Row(f"{name}, peak memory", heavy, allowed, "MiB", f"with none, plus {EXTRA_MIB} MiB", 1),
    ]


if __name__ == "__main__":
    print(table(measure()))
