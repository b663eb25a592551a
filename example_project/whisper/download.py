"""Fetches whisper-tiny, as Optimum exported it, into this project. It needs huggingface_hub."""

import os
import shutil
from pathlib import Path

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # before the import, which reads it

from huggingface_hub import hf_hub_download

HERE = Path(__file__).parent
FILES = {
    "onnx/encoder_model.onnx": "models",
    "onnx/decoder_model_merged.onnx": "models",
    "generation_config.json": "src/whisper_tiny",
    "tokenizer.json": "src/whisper_tiny",
}

(HERE / "models").mkdir(exist_ok=True)
for name, folder in FILES.items():
    shutil.copyfile(hf_hub_download("Xenova/whisper-tiny", name), HERE / folder / Path(name).name)
