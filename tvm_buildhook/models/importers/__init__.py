"""Reads each kind of model. An importer and its tools are loaded only if the module has that kind."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...config.modules import ModelFile
from ...planning.levels import Level
from ...sources.definitions import RelaxModel
from ...util.model_files import check_file, tool_versions

Recorder = Callable[[], object]  # records a model into the current graph


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    source: str  # as shown to the user
    record: Recorder
    levels: list[Level]
    file: ModelFile | None = None


def open_model(root: Path, model: ModelFile) -> tuple[list[Path], Recorder]:
    """Give the files that a model is in, and the function that records it."""
    check_file(path := root / model.path)
    if path.suffix.lower() == ".pt2":
        from .torch_programs import record_program

        return [path], functools.partial(record_program, path, model.sizes)
    tool_versions([path])  # which names a missing tool
    from ...util.onnx_files import OnnxFile
    from .onnx_graphs import record_onnx

    file = OnnxFile(path, root)
    return file.paths, functools.partial(record_onnx, file, model.sizes)


def relax_recorder(model: RelaxModel) -> Recorder:
    from .relax_functions import record_relax

    return functools.partial(record_relax, model.module, model.function)
