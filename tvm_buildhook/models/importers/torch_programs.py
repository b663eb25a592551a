"""Imports a .pt2. PyTorch loads and decomposes it in another process, which describes the result in JSON."""

from __future__ import annotations

import functools
import inspect
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...util import resources
from ...util.errors import BuildError, unknown
from ...util.model_files import MOST_NODES
from .. import extents, values
from ..aten import OPERATORS, complex_numbers, numbers
from ..aten.complex_numbers import PARTS, Complex
from ..extents import Extent
from ..operators.layout import reshaped
from ..record import agreed, current, new_variable
from ..tensors import HALVES, Array, Tensor
from .refusals import REFUSED, Refusals, Reported
from .torch_guards import check_guards, check_ranges

Json = Any


def _holds(value: Any, wanted: Any) -> bool:
    return any(_holds(item, wanted) for item in value) if isinstance(value, list) else bool(wanted(value))


def _stored_type(declared: Json) -> tuple[list[int | str], str]:
    """Give the shape and dtype of the tensor that holds a value. A complex one has a last axis of size 2."""
    if not declared:
        raise BuildError("only tensors and numbers are supported")
    if "number" in declared:
        return [], numbers.DTYPES[declared["number"]]
    if declared["dtype"] in PARTS:
        return [*declared["shape"], 2], PARTS[declared["dtype"]]
    return declared["shape"], values.check_dtype(declared["dtype"])


def _from_stored(tensor: Tensor, declared: Json) -> Any:
    if "number" in declared:
        return numbers.item(tensor)
    return complex_numbers.from_pairs(tensor) if declared["dtype"] in PARTS else tensor


def _stored(value: Any) -> Tensor:
    if isinstance(value, Complex):
        return complex_numbers.as_pairs(value)
    if isinstance(value, str):
        raise BuildError("only tensors and numbers are supported")
    return numbers.as_tensor(value)


def _conformed(value: Any, declared: Json) -> Any:
    """Round a result that was computed in float32, and refuse one whose type is not PyTorch's."""
    if isinstance(value, Complex):
        if declared["dtype"] not in PARTS:
            raise BuildError(f"it is not supported from complex numbers to {declared['dtype']}")
        part = {**declared, "dtype": PARTS[declared["dtype"]]}
        return Complex(_conformed(value.real, part), _conformed(value.imag, part))
    if not isinstance(value, Tensor):
        return value
    if "number" in declared:
        return numbers.item(value)
    shape, kind = declared["shape"], values.check_dtype(declared["dtype"])
    if value.dtype == "float32" and kind in HALVES:
        value = value.astype(kind)
    if not shape and value.shape == (1,):  # along an axis, PyTorch takes a scalar for a vector of one
        value = reshaped(value, ())
    sizes = zip(value.shape, shape, strict=False)
    if (value.dtype, value.rank) != (kind, len(shape)) or any(
        extents.is_known(a, b) and a != b for a, b in sizes
    ):
        own = ", ".join(map(extents.text, value.shape))
        raise BuildError(f"it would give {value.dtype}[{own}], where PyTorch gives {kind}{shape}")
    return value


def _called(function: Any, arguments: Sequence[Any], facts: Mapping[str, Any]) -> Any:
    """An argument that the function does not declare must have its default value."""
    parameters = inspect.signature(function).parameters
    kinds = [parameter.kind.name for parameter in parameters.values()]
    room = math.inf if "VAR_POSITIONAL" in kinds else sum(kind.startswith("POSITIONAL") for kind in kinds)
    positional, named = list[Any](), {name: fact for name, fact in facts.items() if name in parameters}
    for name, value, is_keyword, is_default in arguments:
        if not is_keyword and len(positional) < room:
            positional.append(value)
        elif name in parameters:
            named[name] = value
        elif not is_default:
            raise BuildError(f"the argument {name} is supported only with its default value: leave it out")
    return function(*positional, **named)


class _Importer:
    def __init__(self) -> None:
        self.refusals = Refusals()

    def graph(self, graph: Json, scope: dict[str, Any]) -> list[Any]:
        if len(graph["nodes"]) > MOST_NODES:
            raise BuildError(f"it has more than {MOST_NODES:,} nodes")
        for node in graph["nodes"]:
            scope[node["name"]] = REFUSED
            name = f"{node['module']}: {node['name']}".removeprefix(": ")
            with self.refusals.importing(
                node["operator"].rsplit(".", node["operator"].count(".") > 1)[0], name
            ):
                scope[node["name"]] = _conformed(self._node(node, scope), node["type"])
        return [self._value(output, scope) for output in graph["outputs"] if output is not None]

    def _node(self, node: Json, scope: Mapping[str, Any]) -> Any:
        name = node["operator"]
        if not (function := OPERATORS.get(name) or OPERATORS.get(name.rpartition(".")[0])):
            raise BuildError(
                "the operator is not supported: write it with others, or export the model to ONNX"
            )
        arguments = [(key, self._value(given, scope), *flags) for key, given, *flags in node["arguments"]]
        given = [value for _, value, *_ in arguments]
        if _holds(given, lambda value: value is REFUSED):
            raise Reported
        first = (node["type"] or [{}])[0] if not isinstance(node["type"], dict) else node["type"]
        kind = (first or {}).get("dtype", "")
        facts = {"dtype": PARTS.get(kind, kind), "memory_order": node.get("memory_order")}
        if name != "getitem" and (kind in PARTS or _holds(given, lambda value: isinstance(value, Complex))):
            function = complex_numbers.variant_of(name, function)
        return _called(function, arguments, facts)

    def _value(self, given: Json, scope: Mapping[str, Any]) -> Any:
        match given:
            case list():
                return [self._value(item, scope) for item in given]
            case {"node": name}:
                return scope[name]
            case {"graph": graph}:
                return functools.partial(self._subgraph, graph)
            case {"complex": [real, imag]}:
                return Complex(real, imag)
        return given

    def _subgraph(self, graph: Json, *given: Any) -> list[Tensor]:
        inputs = zip(graph["inputs"].items(), given, strict=True)
        results = self.graph(
            graph, {name: _conformed(x, declared) if declared else x for (name, declared), x in inputs}
        )
        if any(result is REFUSED for result in results):
            raise Reported
        return list(map(numbers.as_tensor, results))


def _input(name: str, declared: Json, axes: dict[str, Extent]) -> Any:
    shape, kind = _stored_type(declared)
    axes.update({n: new_variable(n) for n in dict.fromkeys(shape) if isinstance(n, str) and n not in axes})
    tensor = Tensor(tuple(axes[n] if isinstance(n, str) else n for n in shape), kind)
    current().inputs.append((name, tensor))
    return _from_stored(tensor, declared)


def _weight(file: Path, place: Json, declared: Json) -> Any:
    sizes, kind = _stored_type(declared)
    shape = tuple(map(int, sizes))

    def load() -> Array:
        return np.fromfile(file, kind, math.prod(shape), offset=place["offset"]).reshape(shape)

    return _from_stored(values.constant(place["name"], kind, shape, load, is_weight=True), declared)


def record_description(program: Json, weights: Path, sizes: Mapping[str, int]) -> None:
    graph, importer, axes = current(), _Importer(), dict[str, Extent](sizes)
    shapes = [(given["type"] or {}).get("shape", ()) for given in program["inputs"]]
    named = {n for shape in shapes for n in shape if isinstance(n, str)}
    if strays := sizes.keys() - named:
        raise BuildError(
            f"sizes: {unknown('axis', min(strays), named) if named else 'no axis of its inputs has a name'}"
        )
    scope: dict[str, Any] = dict.fromkeys(program["graph"]["inputs"], REFUSED)
    for given in program["inputs"]:
        with importer.refusals.importing("the input", name := given["name"]):
            scope[name] = given["fixed"] if "fixed" in given else _input(name, given["type"], axes)
    importer.refusals.report()
    graph.place = "the exported program"
    for given in program["inputs"]:
        if "fixed" not in given and given["type"].get("number") == "int":
            name, formula = given["name"], given["type"]["formula"]
            scope[name] = agreed(axes.setdefault(formula, scope[name]), scope[name])
    check_ranges(program["ranges"], axes)
    check_guards(program["guards"], program["inputs"], scope, axes)
    for name in scope.keys() - {given["name"] for given in program["inputs"]} - program["weights"].keys():
        importer.refusals.add("the input", name, "only dense tensors and numbers are supported")
    for name, place in program["weights"].items():
        with importer.refusals.importing("the weight", place["name"]):
            scope[name] = _weight(weights, place, program["graph"]["inputs"][name])
    results = importer.graph(program["graph"], scope)
    importer.refusals.report()
    graph.outputs = [
        (name, _stored(result)) for name, result in zip(program["outputs"], results, strict=True)
    ]
    types = {node["name"]: node["type"] for node in program["graph"]["nodes"]}
    outputs = (output for output in program["graph"]["outputs"] if output is not None)
    for position, output in enumerate(outputs):
        shape = types.get(output["node"], {}).get("shape", ()) if isinstance(output, dict) else ()
        graph.output_sizes |= {(position, axis): n for axis, n in enumerate(shape) if isinstance(n, str)}


def record_program(path: Path, sizes: Mapping[str, int]) -> None:
    folder = Path(current().scratch.enter_context(tempfile.TemporaryDirectory(prefix="tvm-buildhook-")))
    (folder / "operators.json").write_text(json.dumps(list(OPERATORS)))
    script = resources.folder("templates") / "python" / "describe_program.py"
    result = subprocess.run([sys.executable, script, path, folder], capture_output=True, errors="replace")
    if not (folder / "program.json").is_file():
        raise BuildError(f"PyTorch ended with status {result.returncode}: {result.stderr.strip()[-600:]}")
    program = json.loads((folder / "program.json").read_bytes())
    if "error" in program:
        raise BuildError(program["error"])
    record_description(program, folder / "weights.bin", sizes)
