"""`init`: writes a new project from templates/project."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from pathlib import Path

from ..config.modules import ModelFile
from ..util import model_files, resources
from ..util.errors import BuildError
from ..util.files import replacing
from ..util.names import is_python_name
from .origin import find_origin

_TAKEN = frozenset(["kernels", "numpy", "tests", "tvm", "tvm_buildhook", "tvm_ffi"]) | sys.stdlib_module_names


def _model_files(model: Path) -> dict[str, Path]:
    """Give the model's files by their names in the project. The model's own comes first."""
    try:
        ModelFile(str(model))
        model_files.check_file(model)
        paths = [model]
        if model_files.extra_for(model) == "onnx":
            model_files.tool_versions(paths)
            from ..util.onnx_files import OnnxFile

            paths = OnnxFile(model, None).paths
    except BuildError as error:
        raise BuildError(f"--model {model}: {str(error).removeprefix('path: ')}") from None
    own = re.sub(r"[^\w.-]", "_", model.name, flags=re.ASCII)  # so that TOML and CMake take it as it is
    return {
        f"models/{own if path == model else path.relative_to(model.parent).as_posix()}": path
        for path in paths
    }


def _entry_name(model: Path) -> str:
    name = re.sub(r"\W", "_", model.stem, flags=re.ASCII).strip("_")
    return name if is_python_name(name) and name != "runtime" and not name.startswith("tbh") else "model"


def write_project(folder: Path, name: str | None, form: str, model: Path | None = None) -> str:
    """Write the project in that form, "backend" or "cmake", and say what to do next."""
    name = name or re.sub(r"\s+", "-", folder.resolve().name)
    package = re.sub(r"[-_.]+", "_", name).lower()
    if not re.fullmatch(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", name, re.ASCII) or not is_python_name(package):
        raise BuildError(f'"{name}" cannot name a Python project and its package: choose one with --name')
    if package in _TAKEN:
        raise BuildError(
            f'the package "{package}" would clash with another of that name: choose one with --name'
        )

    origin = find_origin(folder)
    model = model and Path(os.path.abspath(model))  # noqa: PTH100, since data files are found beside a link
    copies, entry = (_model_files(model), _entry_name(model)) if model else ({}, "")
    file = next(iter(copies), "kernels/ops.py")
    # Our own backend asks for a model's tools by itself.
    extra = f"[{model_files.extra_for(model)}]" if model and form == "cmake" else ""
    tool = json.dumps(f"tvm-buildhook{extra} @ {origin.url}", ensure_ascii=False)  # a TOML string too
    values = {
        "@NAME@": name,
        "@PACKAGE@": package,
        "@TOOL@": tool,
        "@ENTRY@": entry,
        "@FILE@": file,
        "@FOLDER@": file.partition("/")[0],
        "@KEY@": f'models.{entry} = "{file}"' if model else f'sources = ["{file}"]',
        "@KEYWORD@": f"MODELS {entry}={file}" if model else f"SOURCES {file}",
    }

    def fill(text: str) -> str:
        return re.sub("|".join(values), lambda match: values[match[0]], text)

    files = dict(origin.files)
    for part in ("common", "model" if model else "kernel", form):
        layer = resources.folder("templates") / "project" / part
        for template in sorted(layer.rglob("*.in")):
            relative = fill(template.relative_to(layer).as_posix()).removesuffix(".in")
            files[folder / relative] = fill(template.read_text(encoding="utf-8")).encode()
    for path in (*files, *(folder / copy for copy in copies)):
        if path.exists():
            raise BuildError(f"{path} exists already, and nothing was written")
    for path, content in files.items():
        with replacing(path) as partial:
            partial.write_bytes(content)
    for copy, original in copies.items():
        with replacing(folder / copy) as partial:
            shutil.copyfile(original, partial)
    return f"Wrote {name} in {folder}, to be built by {tool}.\nIts README.md says how to build and test it."
