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
from ..util.pairs import propose_pairs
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


def _proposed_state(model: Path) -> dict[str, str]:
    """Only an ONNX file has names that tell."""
    if model_files.extra_for(model) != "onnx":
        return {}
    from ..util.onnx_files import OnnxFile

    graph = OnnxFile(model, None).model.graph
    weights = {tensor.name for tensor in graph.initializer}
    inputs, outputs = (
        {
            value.name: (value.type.tensor_type.elem_type, len(value.type.tensor_type.shape.dim))
            for value in values
            if value.name not in weights and re.fullmatch(r"[\w./:-]+", value.name, re.ASCII)
        }
        for values in (graph.input, graph.output)
    )
    return propose_pairs(inputs, outputs)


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
    state = _proposed_state(model) if model else {}
    table = "{ " + ", ".join(f'"{given}" = "{made}"' for given, made in state.items()) + " }"
    source = f'{{ path = "{file}", state = {table} }}' if state else f'"{file}"'
    options = "".join(f'\n  OPTIONS "models.{entry}.state.{given}={made}"' for given, made in state.items())
    values = {
        "@NAME@": name,
        "@PACKAGE@": package,
        "@TOOL@": tool,
        "@ENTRY@": entry,
        "@FILE@": file,
        "@FOLDER@": file.partition("/")[0],
        "@KEY@": f"models.{entry} = {source}" if model else f'sources = ["{file}"]',
        "@KEYWORD@": f"MODELS {entry}={file}{options}" if model else f"SOURCES {file}",
        "@STATE@": f', ops.runtime.new_state("{entry}")' * bool(state),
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
    lines = [
        f"Wrote {name} in {folder}, to be built by {tool}.",
        "Its README.md says how to build and test it.",
    ]
    if state:
        lines.append(
            f"By their names, these inputs and outputs are its state: {table}. Remove any that is not."
        )
    return "\n".join(lines)
