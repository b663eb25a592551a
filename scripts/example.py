"""Builds an example's wheel, installs it where there is no TVM, and runs it.

    python scripts/example.py [minilm | chat | whisper FILE.wav] [options of `pip wheel`, as -C targets=cpu]

The default example is four kernels. The others are whole models, which it downloads.
"""

import shutil
import sys
from pathlib import Path

from environment import ROOT, make_venv, run

match sys.argv[1:]:
    case ["minilm", *options]:
        name, program = "minilm", [str(ROOT / "build" / "example" / "project" / "rank.py")]
    case ["chat", *options]:
        name, program = "chat", ["-m", "smol_chat"]
    case ["whisper", sound, *options] if Path(sound).is_file():
        name, program = "whisper", ["-m", "whisper_tiny", str(Path(sound).resolve())]
    case ["whisper", *_]:
        sys.exit("name a sound file after `whisper`")
    case _:
        name, program, options = "", ["-m", "example_kernels"], sys.argv[1:]
folder = ROOT / "build" / "example"
shutil.rmtree(folder, ignore_errors=True)
python = make_venv(folder / "venv")
pip = (str(python), "-m", "pip", "--quiet")
# tvm-buildhook is not on PyPI, so the project requires it by a URL, which cannot be relative.
project = shutil.copytree(ROOT / "example_project" / name, folder / "project")
pyproject = (project / "pyproject.toml").read_text(encoding="utf-8")
pyproject = pyproject.replace("file:///path/to/tvm-buildhook", ROOT.as_uri())
(project / "pyproject.toml").write_text(pyproject, encoding="utf-8")
if name:
    to_quantize = ["onnxruntime-genai", "onnx-ir", "torch", "transformers"] * (name == "chat")
    run(*pip, "install", "huggingface_hub", "onnxruntime", *to_quantize)
    run(python, project / "download.py")
run(*pip, "wheel", "--no-deps", *options, "--wheel-dir", folder / "dist", project)
run(*pip, "install", *(folder / "dist").glob("*.whl"))
run(python, *program)
