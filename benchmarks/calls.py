"""Starting, calling and running built kernels, against NumPy, bare tvm-ffi and TVM's JIT for this CPU."""

from __future__ import annotations

import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from harness import Row, build_in_place, in_turns, table, write_pyproject

ROUNDS = 41
THREADS = 2
EXAMPLE = Path(__file__).resolve().parent.parent / "example_project" / "kernels"

MODULE = {"name": "built", "sources": ["scheduled.py"]}

# Both sides get the same schedules: the example's own for matmul, and our default ones for the rest.
SOURCE = f"""
import sys
sys.path.insert(0, {str(EXAMPLE)!r})
import add, matmul, normalize
from tvm import te
from tvm.script import tirx as T
from tvm_buildhook.backends.cpu import CpuBackend
from tvm_buildhook.tir import vector_math

vector_math.marked = lambda call: call  # stock TVM lacks our math functions, so both sides take C's

@T.prim_func(s_tir=True)
def launch(marks: T.Buffer((32,), "int32")):
    for i in T.parallel(2):
        marks[i * 16] = 1

def twice(dtype, rank):
    x = te.placeholder([te.var(f"n{{axis}}", "int64") for axis in range(rank)], dtype, "x")
    return te.create_prim_func([x, te.compute(x.shape, lambda *at: x[at] + x[at], "y")])

SIX = [twice(dtype, rank) for dtype in ("float16", "float32", "float64") for rank in (1, 2)]

def kernels(target):
    plain = {{"add": add.add, "softmax": normalize.softmax[0], "rms_norm": normalize.rms_norm}}
    schedule = CpuBackend().schedulers(target)[0]
    scheduled = {{name: schedule(f).with_attr("tirx.is_scheduled", 1) for name, f in plain.items()}}
    return {{**scheduled, **matmul.kernels(target), "launch": launch, "six": SIX, "one": SIX[-1]}}
"""

START = """
import time
started = time.perf_counter()
import numpy
print(time.perf_counter() - started)
a = numpy.ones(8, "float32")
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""
JIT_START = f"""
import sys, tvm
sys.path.insert(0, {str(EXAMPLE)!r})
import add
tvm.compile(add.add, "llvm")(*map(tvm.runtime.tensor, (a, a, a)))
"""


def python(folder: Path, *arguments: str, program: str = sys.executable) -> str:
    # An installed wheel has its bytecode, so let Python write it.
    environment = {**os.environ, "TVM_NUM_THREADS": str(THREADS), "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.check_output([program, *arguments], cwd=folder, env=environment, text=True)


def start_rows(folder: Path) -> list[Row]:
    def start(code: str, program: str = sys.executable, figure: int = 1) -> float:
        return float(python(folder, "-c", START.format(code), program=program).split()[figure])

    name, ours = "import to first result", "import built; built.add(a, a)"
    start(ours)
    rows = [Row(name, *in_turns(partial(start, ours), partial(start, JIT_START), 3), "s", "TVM's JIT")]
    for program, where in (
        (sys.executable, "without PyTorch"),
        (os.environ.get("TORCH_PYTHON"), "with PyTorch installed"),
    ):
        if program:
            samples = in_turns(partial(start, ours, program), partial(start, "pass", program, 0), ROUNDS)
            rows.append(Row(f"{name}, {where}", *samples, "s", "import numpy", 0.1))
    return rows


def size_row(folder: Path) -> Row:
    write_pyproject(folder, "small", {"name": "small", "sources": ["add.py"]})
    shutil.copy(EXAMPLE / "add.py", folder)
    wheel = python(folder, "-c", "import tvm_buildhook.build as b; print(b.build_wheel('.'))").splitlines()[
        -1
    ]
    return Row(
        "a wheel of one small kernel", [(folder / wheel).stat().st_size / 1000], [100], "kB", "the limit", 1
    )


def wait_until_idle() -> None:
    """TVM's threads spin for a long while after a launch, and would take a core from ours."""
    while True:
        started = time.process_time()
        time.sleep(0.02)
        if time.process_time() - started < 0.002:
            return


def timer(function: Callable[..., Any], arguments: list[Any]) -> Callable[[], float]:
    names = {f"x{index}": argument for index, argument in enumerate(arguments)}
    return sampler(timeit.Timer(f"f({', '.join(names)})", globals={"f": function, **names}))


def sampler(clock: timeit.Timer) -> Callable[[], float]:
    """Make a sampler of the seconds that a statement takes, over a batch of about 20 ms."""
    clock.timeit(3)
    count = max(3, int(0.02 / (clock.timeit(10) / 10)))

    def sample() -> float:
        wait_until_idle()
        return min(clock.repeat(3, count)) / count

    return sample


def entry_rows(ops: Any) -> list[Row]:
    """`one` is the last overload of `six`, on its own."""
    import numpy as np
    import tvm_ffi

    x, y = np.ones((2, 4)), np.empty((2, 4))
    tensors = [tvm_ffi.from_dlpack(x), tvm_ffi.from_dlpack(y)]
    rows = [
        Row(
            f"choosing among six overloads, {kind}",
            *in_turns(timer(ops.six, arguments), timer(ops.one, arguments), ROUNDS),
            "s",
            "one overload",
            1.1,
        )
        for kind, arguments in (("NumPy arrays", [x, y]), ("tvm-ffi tensors", tensors))
    ]
    samples = in_turns(timer(ops.one, [x]), timer(np.square, [x]), ROUNDS)
    return [*rows, Row("a small returning call, NumPy arrays", *samples, "s", "np.square", 1.5)]


def rows_in_this_process() -> list[Row]:
    import numpy as np
    import tvm
    import tvm_ffi

    sys.path.insert(0, "")
    ops = importlib.import_module("built")
    width = {"x86-64-v4": 512, "x86-64-v3": 256}.get(ops.runtime.info()["cpu_level"], 128)
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": cpu, "vector-width": width})
    functions = importlib.import_module("scheduled").kernels(target)
    del functions["six"]  # the JIT has no overloads
    module = tvm.IRModule({name: f.with_attr("global_symbol", name) for name, f in functions.items()})
    jit = tvm.tirx.build(module, target)

    def tensors(*shapes: tuple[int, ...]) -> list[Any]:
        return [tvm.runtime.tensor(np.random.default_rng(0).random(shape, "float32")) for shape in shapes]

    def row(name: str, kernel: str, peer: Any, peer_name: str, arguments: list[Any], most: float) -> Row:
        samples = in_turns(timer(getattr(ops, kernel), arguments), timer(peer[kernel], arguments), ROUNDS)
        return Row(name, *samples, "s", peer_name, most)

    small, bare = tensors((8,), (8,), (8,)), tvm_ffi.load_module("./built.kernels.so")
    rows = [
        row(
            "call of an 8-element add, NumPy arrays",
            "add",
            bare,
            "bare tvm-ffi",
            [t.numpy() for t in small],
            1.3,
        ),
        row("call of an 8-element add, tvm-ffi tensors", "add", bare, "bare tvm-ffi", small, 1.3),
    ]
    rows += entry_rows(ops)
    work = {
        "add": tensors(*[(1 << 20,)] * 3),
        "matmul": tensors((512, 512), (512, 256), (512, 256)),
        "softmax": tensors((1024, 1024), (1024, 1024)),
        "rms_norm": tensors((1024, 1024), (1024,), (1024, 1024)),
    }
    rows += [row(f"{name}, same schedule", name, jit, "TVM's JIT", work[name], 1.05) for name in work]
    marks = [tvm.runtime.tensor(np.zeros(32, "int32"))]
    rows.append(row("empty parallel launch", "launch", jit, "TVM's pool", marks, 1))

    wait_until_idle()
    idle = []
    for _ in range(3):
        ops.launch(*marks)
        started = time.process_time()
        time.sleep(1)
        idle.append(time.process_time() - started)
    return [*rows, Row("CPU time in the second after a launch", idle, [1] * 3, "s", "one busy thread", 0.01)]


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pyproject(folder, "built", MODULE)
        (folder / "scheduled.py").write_text(SOURCE)
        build_in_place(folder)
        measured = json.loads(python(folder, str(Path(__file__).resolve()), "--here"))
        (folder / "small").mkdir()
        return [size_row(folder / "small"), *start_rows(folder), *(Row(**fields) for fields in measured)]


if __name__ == "__main__":
    print(
        json.dumps(list(map(vars, rows_in_this_process())))
        if sys.argv[1:] == ["--here"]
        else table(measure())
    )
