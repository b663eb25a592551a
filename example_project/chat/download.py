"""Fetches SmolLM2-135M-Instruct into this project, and quantizes it to 4 bits with ORT GenAI's builder.

It needs onnxruntime-genai, onnx-ir, torch and transformers. The wheel needs none of them.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

with tempfile.TemporaryDirectory() as scratch:
    builder = [
        sys.executable,
        "-m",
        "onnxruntime_genai.models.builder",
        "-m",
        MODEL,
        "-p",
        "int4",
        "-e",
        "cpu",
    ]
    subprocess.run(
        [*builder, "-o", HERE / "models", "-c", scratch, "--extra_options", "hf_token=false"],
        env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"},
        check=True,
    )
shutil.copyfile(HERE / "models" / "tokenizer.json", HERE / "src" / "smol_chat" / "tokenizer.json")
