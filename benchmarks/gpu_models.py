"""Whole models on a GPU, against PyTorch eager and compiled. Both steps need PyTorch and transformers.

    TORCH_PYTHON=... python benchmarks/gpu_models.py wheel FOLDER cuda vulkan

builds a wheel on any machine. Install it where the GPU is, and run `python benchmarks/gpu_models.py cuda`.
"""

from __future__ import annotations

import functools
import importlib
import os
import runpy
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import Row, in_turns, print_rows, seconds

EXPORTS = Path(__file__).resolve().parent.parent / "tests" / "models" / "exports.py"
MODELS = ("resnet", "mobilenet", "vit", "lstm", "gpt2")
PYPROJECT = """
[project]
name = "nets"
version = "1"
dependencies = ["apache-tvm-ffi>=0.1.5"]

[[tool.tvm-buildhook.modules]]
name = "nets"
targets = {}
"""


def build_wheel(folder: Path, targets: Sequence[str], small: Sequence[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    files = [f"{name}.onnx" for name in MODELS]
    subprocess.run([os.environ["TORCH_PYTHON"], EXPORTS, *small, *files], cwd=folder, check=True)
    models = "".join(f'models.{name} = "{name}.onnx"\n' for name in MODELS)
    (folder / "pyproject.toml").write_text(PYPROJECT.format(list(targets)) + models)
    build = "import tvm_buildhook.build as backend; print(backend.build_wheel('.'))"
    subprocess.run([sys.executable, "-c", build], cwd=folder, check=True)


def rows(device: str, is_small: bool) -> Iterator[Row]:
    torch, nets = importlib.import_module("torch"), importlib.import_module("nets")
    torch.set_grad_enabled(False)
    makers, place = runpy.run_path(str(EXPORTS))["MODELS"], "cuda" if torch.cuda.is_available() else "cpu"
    wait = torch.cuda.synchronize if place == "cuda" else None
    our_wait = wait if device == "cuda" else nets.runtime.empty((1,), "int32", device).numpy
    for name in MODELS:
        torch.manual_seed(0)  # for the weights that the wheel has
        model, ((x,), *_), _ = makers[name](is_small)
        own = x.cuda() if device == "cuda" else nets.runtime.to_device(x, device)
        calls = {name: functools.partial(getattr(nets, name), own)}
        found = torch.from_dlpack(nets.runtime.to_device(calls[name](), "cpu"))
        torch.testing.assert_close(found, model(x), rtol=0, atol=1e-3 * found.abs().max().item())
        if device == "cuda" and name != "lstm":  # which has a loop
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                calls[name]()
            calls[f"{name}, in a CUDA graph"] = graph.replay
        peers = {"PyTorch": model.to(place), "torch.compile": torch.compile(model)}
        for work, call in calls.items():
            for peer_name, peer in peers.items():
                samplers = seconds(call, our_wait), seconds(functools.partial(peer, x.to(place)), wait)
                yield Row(work, *in_turns(*samplers, 7), "s", peer_name, 1 if peer is model else None)


if __name__ == "__main__":
    flags = [word for word in sys.argv if word == "--small"]
    command, *rest = (word for word in sys.argv[1:] if word not in flags)
    if command == "wheel":
        build_wheel(Path(rest[0]), rest[1:], flags)
    else:
        print_rows(rows(command, bool(flags)))
