"""Whole models on a GPU, against PyTorch eager and compiled. Both steps need PyTorch and transformers.

    TORCH_PYTHON=... python benchmarks/gpu_models.py wheel FOLDER cuda vulkan

builds a wheel on any machine. Install it where the GPU is, and run `python benchmarks/gpu_models.py cuda`.
"""

from __future__ import annotations

import functools
import importlib
import runpy
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import EXPORTS, Row, build_wheel, export_models, in_turns, print_rows, seconds, write_pyproject

MODELS = ("resnet", "mobilenet", "vit", "lstm", "gpt2")


def write_project(folder: Path, targets: Sequence[str], flags: Sequence[str]) -> None:
    models = {f"models.{name}": f"{name}.onnx" for name in MODELS}
    write_pyproject(folder, "nets", {"name": "nets", "targets": targets, **models})
    export_models(folder, *flags, *models.values())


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
        write_project(folder := Path(rest[0]), rest[1:], flags)
        print(build_wheel(folder))
    else:
        print_rows(rows(command, bool(flags)))
