"""The time that the default schedules take to compile, in CPU-seconds of all of a build's processes."""

from __future__ import annotations

import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import CHECKOUT, Row, in_turns, table, write_pyproject

FIRST_RELEASE = "d10fd58"
MODULE = {"name": "built", "sources": ["source.py"], "cpu.levels": ["x86-64-v3"]}
# The first release has no overloads, no sort, and no argmax of bfloat16.
LIBRARY = """
import library

def kernels(target):
    lists = {name: found for name, found in library.kernels(target).items() if isinstance(found, list)}
    names = lists.keys() - {"topk", "argmax"}
    return {f"{name}_{at}": func for name in names for at, func in enumerate(lists[name])}
"""
SOFTMAXES = """
from tvm import te, topi

x = y = te.placeholder((te.var("n", "int64"), te.var("m", "int64")), "float32", "x")
for _ in range({}):
    y = topi.nn.softmax(y)
chain = te.create_prim_func([x, y])
"""


def build(source: str, tool: Path = CHECKOUT) -> float:
    with tempfile.TemporaryDirectory() as name:
        write_pyproject(Path(name), "built", MODULE)
        Path(name, "source.py").write_text(source)
        shutil.copy(CHECKOUT / "benchmarks" / "library.py", name)
        command = ["env", f"PYTHONPATH={tool}", sys.executable, "-m", "tvm_buildhook", "build"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*command, "-C", "cache-dir=cache"], cwd=name, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT)
        subprocess.run(["tar", "-x"], input=archive, cwd=name, check=True)
        library = in_turns(lambda: build(LIBRARY), lambda: build(LIBRARY, Path(name)), 1)
    few, many, most = ([build(SOFTMAXES.format(count))] for count in (3, 30, 90))
    return [
        Row("library.py for one level", *library, "s", "the first release", 0.33),
        Row("30 chained softmaxes", many, few, "s", "3 of them", 10),
        Row("90 chained softmaxes", most, many, "s", "30 of them", 3),
    ]


if __name__ == "__main__":
    print(table(measure()))
