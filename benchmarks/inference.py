"""Whole models against ONNX Runtime with all its optimizations, and their share of the processor's peak.

TORCH_PYTHON names a Python that can run tests/models/exports.py. MiniLM and distilgpt2 are downloaded.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, or it reports to its maker
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before the import, which reads it

import numpy as np
import onnxruntime
from harness import (
    Row,
    build_in_place,
    export_models,
    geometric_mean,
    in_turns,
    print_rows,
    rows_from,
    seconds,
    table,
    write_pyproject,
)

random = np.random.default_rng(0)
IMAGE, IDS = random.standard_normal((1, 3, 224, 224), "float32"), random.integers(1000, 9000, (1, 128))
TOKENS = [IDS, IDS * 0 + 1, IDS * 0]
# Each file's stem, what a call is, its inputs, and the multiply-adds that its formulas have as written.
FLOAT_MODELS = {
    "minilm": ("MiniLM, 128 tokens", TOKENS, 6 * 128 * (12 * 384**2 + 2 * 128 * 384)),
    "resnet": ("ResNet-18", [IMAGE], 1.814e9),
    "mobilenet": ("MobileNetV2", [IMAGE], 0.301e9),
    "vit": ("ViT-B/16", [IMAGE], 12 * 197 * (12 * 768**2 + 2 * 197 * 768) + 196 * 768**2),
    "lstm": (
        "LSTM, 64 steps",
        [random.standard_normal((1, 64, 128), "float32")],
        64 * 2 * 1024 * (384 + 768),
    ),
}
INT8_MODELS = {
    "minilm_int8": ("MiniLM in int8, 128 tokens", TOKENS, 0),
    **{
        f"{stem}_int8_{form}": (f"{FLOAT_MODELS[stem][0]} in int8, {form}", [IMAGE], 0)
        for stem in ("resnet", "mobilenet")
        for form in ("QDQ", "QOperator")
    },
}
OTHER_MODELS = INT8_MODELS | {
    "gpt2_with_cache": (
        "distilgpt2, a token after 128",
        [IDS[:, :1], *random.standard_normal((12, 1, 12, 128, 64), "float32")],
        0,
    ),
}
RELAX = """
import onnx
from tvm.relax.frontend.onnx import from_onnx

run = from_onnx(onnx.load("resnet.onnx"), {"%s": %s})
"""


def peak_flops() -> float:
    """Give what one core can do."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder, "peak")
        subprocess.run(
            ["cc", "-O3", "-march=native", "-ffp-contract=fast", source, "-o", program], check=True
        )
        return 1e9 * float(subprocess.check_output([program]))


def rows_in_this_process(pattern: str = "") -> Iterator[Row]:
    options, floats = onnxruntime.SessionOptions(), []
    options.intra_op_num_threads = int(os.environ["TVM_NUM_THREADS"])
    for stem, (name, inputs, operations) in (FLOAT_MODELS | OTHER_MODELS).items():
        if not re.search(pattern, stem):
            continue
        model = importlib.import_module(stem).run
        session = onnxruntime.InferenceSession(f"{stem}.onnx", options)
        named = {given.name: array for given, array in zip(session.get_inputs(), inputs, strict=True)}
        found, expected = model(*inputs), session.run(None, named)[0]
        error = np.abs((found[0] if isinstance(found, tuple) else found) - expected).max()
        assert error < (0.3 if "int8" in stem else 1e-3) * np.abs(expected).max(), (name, error)
        samplers = seconds(lambda: model(*inputs)), seconds(lambda: session.run(None, named))  # noqa: B023
        row = Row(name, *in_turns(*samplers, 7), "s", "ONNX Runtime", 1.1 if stem in INT8_MODELS else 1.15)
        if operations:
            floats.append(row)
            # A busy neighbour lowers the peak too, so it is measured beside each model.
            peak = peak_flops() * options.intra_op_num_threads
            share = 2 * operations / row.middle[0] / peak
            row = dataclasses.replace(row, name=f"{name} ({share:.0%} of {peak / 1e9:.0f} GFLOP/s)")
        yield row
    if floats:
        yield geometric_mean(floats, 0.9)
    if re.search(pattern, "relax"):
        calls = [functools.partial(importlib.import_module(stem).run, IMAGE) for stem in ("relax", "resnet")]
        np.testing.assert_allclose(calls[0](), calls[1](), rtol=1e-3, atol=1e-4)
        yield Row("ResNet-18 from Relax", *in_turns(*map(seconds, calls), 7), "s", "ours from ONNX", 1.1)


def quantize(folder: Path, stem: str) -> None:
    """Activations are unsigned and weights signed, which is what ONNX Runtime is quickest at."""
    from onnxruntime import quantization

    source, _, form = stem.partition("_int8_")
    name = onnxruntime.InferenceSession(path := folder / f"{source}.onnx").get_inputs()[0].name
    samples = types.SimpleNamespace(get_next=functools.partial(next, iter([{name: IMAGE}]), None))
    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(
        path, folder / f"{stem}.onnx", samples, quantization.QuantFormat[form], **options
    )


def measure() -> list[Row]:
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory() as name:
        folder, stems = Path(name), [*FLOAT_MODELS, *OTHER_MODELS]
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
        quantize_dynamic(folder / "minilm.onnx", folder / "minilm_int8.onnx")
        export_models(
            folder, *(f"{stem}.onnx" for stem in stems if "minilm" not in stem and stem not in INT8_MODELS)
        )
        for stem in INT8_MODELS.keys() - {"minilm_int8"}:
            quantize(folder, stem)
        image = onnxruntime.InferenceSession(folder / "resnet.onnx").get_inputs()[0].name
        (folder / "source.py").write_text(RELAX % (image, list(IMAGE.shape)))
        modules = [{"name": stem, "models.run": f"{stem}.onnx"} for stem in stems]
        write_pyproject(folder, "nets", *modules, {"name": "relax", "sources": ["source.py"]})
        build_in_place(folder)
        return rows_from([sys.executable, __file__, "", "--json"], folder)


if __name__ == "__main__":
    if sys.argv[1:]:
        print_rows(rows_in_this_process(sys.argv[1]))
    else:
        print(table(measure()))
