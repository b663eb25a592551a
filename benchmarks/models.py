"""MiniLM's start against ONNX Runtime's, and its build against TVM's. Also a 3 GiB model's build.

It downloads the model, and so needs huggingface_hub. With TORCH_PYTHON it also starts where PyTorch is.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before the import, which reads it

import numpy as np
import onnx
from builds import LEVEL, OURS, run
from harness import Row, in_turns, table, write_pyproject
from huggingface_hub import hf_hub_download

MODULE = {"name": "nets", "models.run": "model.onnx", "cpu.levels": [LEVEL]}

STOCK_TVM = f"""
import onnx, tvm
from tvm.relax.frontend.onnx import from_onnx
target = {{"kind": "llvm", "mcpu": "{LEVEL}"}}
tvm.compile(from_onnx(onnx.load("model.onnx")), tvm.target.Target(target)).export_library("model.so")
"""

# NumPy is loaded before the clock starts, as the caller has it anyway.
START = """
import time, numpy as np
ids = np.arange(1000, 1016)[None]
tokens = dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
started = time.perf_counter()
{}
seconds = time.perf_counter() - started
print(seconds, int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024)
"""
OUR_START = "import nets; nets.run(**tokens)"
THEIR_START = "import onnxruntime; onnxruntime.InferenceSession('model.onnx').run(None, tokens)"


def start_rows(root: Path, python: str, where: str, targets: tuple[float, ...]) -> list[Row]:
    def start(code: str, figure: int) -> float:
        return float(subprocess.check_output([python, "-c", START.format(code)], cwd=root).split()[figure])

    return [
        Row(
            f"MiniLM, import to first result, {where}, {what}",
            *in_turns(partial(start, OUR_START, figure), partial(start, THEIR_START, figure), rounds),
            unit,
            "ONNX Runtime",
            targets[figure],
        )
        for figure, (what, unit, rounds) in enumerate((("time", "s", 9), ("peak memory", "MiB", 3)))
    ]


def users_python(root: Path) -> str:
    """Install both as pip would, with bytecode."""
    uv, python = [sys.executable, "-m", "uv", "--quiet"], str(root / "venv" / "bin" / "python")
    subprocess.run([*uv, "venv", "--python", sys.executable, root / "venv"], check=True)
    install = ["pip", "install", "--compile-bytecode", "--python", python, "onnxruntime"]
    subprocess.run([*uv, *install, *root.glob("dist/*.whl")], check=True)
    return python


def cold_build(root: Path, code: str, figure: int) -> float:
    with tempfile.TemporaryDirectory() as cache:
        return run(code, root, Path(cache))[figure]


def large_model_row(root: Path) -> Row:
    layers, width = 12, 8192
    lines = " ".join(f"x{at + 1} = MatMul(x{at}, w{at})" for at in range(layers))
    head = '<ir_version: 10, opset_import: ["": 21]> graph'
    model = onnx.parser.parse_model(
        f"{head} (float[n, {width}] x0) => (float[n, {width}] x{layers}) {{ {lines} }}"
    )
    with (root / "model.data").open("wb") as file:
        for at in range(layers):
            weight = model.graph.initializer.add(
                name=f"w{at}", data_type=onnx.TensorProto.FLOAT, dims=[width] * 2
            )
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "model.data", "offset": file.tell()}.items():
                weight.external_data.add(key=key, value=str(value))
            np.roll(np.eye(width, dtype="float32"), at, 1).tofile(file)
    (root / "model.onnx").write_bytes(model.SerializeToString())
    peak = cold_build(root, OURS, 1)
    shutil.unpack_archive(next(root.glob("dist/*.whl")), root / "site", "zip")
    check = f"x = np.arange({width}, dtype='f4')[None]\n"
    check += f"assert (nets.run(x) == np.roll(x, {sum(range(layers))})).all()"
    subprocess.run(
        [sys.executable, "-c", f"import nets, numpy as np; {check}"], cwd=root / "site", check=True
    )
    return Row(
        "3 GiB model, peak memory of its build", [peak], [7 * 1024], "MiB", "twice the weights and 1 GiB", 1
    )


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        write_pyproject(root := Path(name), "nets", MODULE)
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), root / "model.onnx")
        builds = in_turns(partial(cold_build, root, OURS, 0), partial(cold_build, root, STOCK_TVM, 0), 3)
        rows = [Row("MiniLM, cold build to a wheel", *builds, "s", "TVM, to a bare .so", 3)]
        rows += start_rows(root, users_python(root), "without PyTorch", (0.25, 1))
        shutil.unpack_archive(next(root.glob("dist/*.whl")), root, "zip")
        if with_torch := os.environ.get("TORCH_PYTHON"):
            rows += start_rows(root, with_torch, "with PyTorch installed", (0.25, 1))
    with tempfile.TemporaryDirectory() as name:
        write_pyproject(Path(name), "nets", MODULE)
        return [*rows, large_model_row(Path(name))]


if __name__ == "__main__":
    print(table(measure()))
