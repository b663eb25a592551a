"""Imports a .pt2. PyTorch's own exporter turns it into ONNX, in another process."""

from __future__ import annotations

import ast
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ...util import resources
from ...util.errors import BuildError
from ..extents import Extent, all_of, equal
from ..record import current, require


def _size(node: ast.expr, axes: Mapping[str, Extent]) -> Extent:
    """Work out a size that PyTorch derives from another, such as 2*s0 + 1."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return _size(left, axes) + _size(right, axes)
        case ast.BinOp(left, ast.Sub(), right):
            return _size(left, axes) - _size(right, axes)
        case ast.BinOp(left, ast.Mult(), right):
            return _size(left, axes) * _size(right, axes)
        case ast.Constant(int(number)):
            return number
    return axes[ast.unparse(node)]


def record_program(path: Path, sizes: Mapping[str, int]) -> None:
    from ...util.onnx_files import OnnxFile  # not at the top: an sdist is made without onnx
    from .onnx_graphs import record_onnx

    folder = Path(current().scratch.enter_context(tempfile.TemporaryDirectory(prefix="tvm-buildhook-")))
    script = resources.folder("templates") / "python" / "torch_to_onnx.py"
    result = subprocess.run([sys.executable, script, path, folder], capture_output=True, errors="replace")
    if not (folder / "facts.json").is_file():
        raise BuildError(f"PyTorch ended with status {result.returncode}: {result.stderr.strip()[-600:]}")
    facts = json.loads((folder / "facts.json").read_bytes())
    if "error" in facts:
        raise BuildError(facts["error"])
    axes, graph = record_onnx(OnnxFile(folder / "model.onnx", None), sizes), current()
    graph.outputs = [
        (name, tensor) for name, (_, tensor) in zip(facts["outputs"], graph.outputs, strict=True)
    ]
    # The program is right only for the sizes that it was exported for, and they must be checked first.
    body, graph.items, graph.place = graph.items, [], "the exported program"
    for name, (low, high) in facts["ranges"].items():
        if name in axes:
            limits = f"from {low} to {high}" if high is not None else f"at least {low}"
            require(
                all_of([axes[name] >= low, high is None or axes[name] <= high]),
                f"the size {name} must be {limits}, not {{}}",
                axes[name],
            )
    for name in sorted(axes.keys() & facts["ranges"].keys()):
        formula = ast.parse(name, mode="eval").body
        for base in {node.id for node in ast.walk(formula) if isinstance(node, ast.Name)} - axes.keys():
            start = _size(formula, {base: 0})  # no axis has that size itself, so this one gives it
            axes[base] = (axes[name] - start) // (_size(formula, {base: 1}) - start)
        require(
            equal(axes[name], _size(formula, axes)), f"the size {{}} is not of the form {name}", axes[name]
        )
    graph.items += body
