"""Runs a model in its own framework. This is for a sandbox, and imports a framework only to use it."""

from __future__ import annotations

import contextlib
import os
import re
import runpy
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..plan.request import Request
from ..util import resources
from ..util.errors import Failures
from .replay import dtype_named

_HALVES = ("bfloat16", "float16")  # the coarsest first


class Opened(NamedTuple):
    framework: str
    run: Callable[[Sequence[Any]], Sequence[Any]]
    coarsest: str = "float64"  # of the dtypes that it computes in


def _without_labels(graph: Any, name: str, result: Any) -> Any:
    """Give a classifier's maps as rows, and its strings as positions among its labels, as ours does."""
    is_maps = isinstance(result, list)
    if not is_maps and np.asarray(result).dtype.kind not in "OU":
        return result
    makers = {output: node for node in graph.node for output in node.output}
    stored = {tensor.name: tensor.string_data for tensor in graph.initializer}
    while not (found := stored.get(name)):
        lists = (a.strings or a.ints for a in makers[name].attribute if a.name.startswith("classlabels_"))
        if found := next(filter(None, lists), None):
            break
        name = makers[name].input[0]
    labels = list(dict.fromkeys(x.decode() if isinstance(x, bytes) else x for x in found))
    if is_maps:
        return np.array([[row[label] for label in labels] for row in result], "f4").reshape(-1, len(labels))
    return np.array([labels.index(label) for label in result.flat], "int64").reshape(result.shape)


def _open_onnx(path: Path) -> Opened:
    import onnx

    model = onnx.load(path, load_external_data=False)
    weights = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in weights]
    # One rounding the other way is a whole step of an 8-bit value, which the next layer spreads.
    is_quantized = any(re.search("^(Dynamic)?Quantize|^QLinear", node.op_type) for node in model.graph.node)
    has_bytes = is_quantized or any(node.op_type.endswith("Integer") for node in model.graph.node)
    types = {tensor.data_type for tensor in model.graph.initializer}
    types |= {a.i for node in model.graph.node if node.op_type == "Cast" for a in node.attribute}
    halves = [name for name in _HALVES if getattr(onnx.TensorProto, name.upper()) in types]
    coarsest = "int8" if is_quantized else next(iter(halves), "float64")

    def opened(framework: str, session: Any) -> Opened:
        def run(inputs: Sequence[Any]) -> list[Any]:
            results = zip(
                model.graph.output, session.run(None, dict(zip(names, inputs, strict=True))), strict=True
            )
            return [_without_labels(model.graph, output.name, result) for output, result in results]

        return Opened(framework, run, coarsest)

    if find_spec("onnxruntime"):
        import onnxruntime

        onnxruntime.disable_telemetry_events()  # some of its builds for Windows ignore the variable
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node):
            options.intra_op_num_threads = 1  # more would add in another order, and so change tied labels
        # Without this entry, which takes effect as an optimization, its 8-bit sums saturate on AVX2.
        options.add_session_config_entry("session.x64quantprecision", "1")
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if has_bytes else levels.ORT_DISABLE_ALL
        with contextlib.suppress(Exception):  # it lacks some operators and dtypes of the standard
            session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
            return opened("ONNX Runtime", session)
    from onnx.reference import ReferenceEvaluator

    return opened("onnx.reference", ReferenceEvaluator(onnx.load(path)))


def _open_program(path: Path) -> Opened:
    import torch

    exporter = runpy.run_path(str(resources.folder("templates") / "python" / "describe_program.py"))
    program = exporter["load_program"](str(path))
    module, tree = program.module(), torch.utils._pytree
    specs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]

    def tensor(array: Any) -> Any:
        """Through its bytes, since PyTorch takes no bfloat16 from NumPy."""
        array = np.asarray(array)
        dtype = getattr(torch, array.dtype.name)
        if not array.size:
            return torch.empty(array.shape, dtype=dtype)
        return torch.frombuffer(bytearray(array.tobytes()), dtype=dtype).reshape(array.shape)

    def argument(spec: Any, given: Iterator[Any]) -> Any:
        if hasattr(spec, "value"):  # the export fixed it, so a call does not give it
            return spec.value
        value = next(given)
        return tensor(value) if type(spec).__name__ == "TensorArgument" else np.asarray(value).item()

    def run(inputs: Sequence[Any]) -> list[Any]:
        given = iter(inputs)
        flat = [argument(spec, given) for spec in specs]
        positional, named = tree.tree_unflatten(flat, program.call_spec.in_spec)
        with torch.no_grad():
            results = [
                torch.as_tensor(x) for x in tree.tree_leaves(module(*positional, **named)) if x is not None
            ]
        return [(x.double() if x.is_floating_point() else x).numpy() for x in results]

    dtypes = {str(x.dtype).removeprefix("torch.") for x in program.state_dict.values()}
    return Opened("PyTorch", run, next((name for name in _HALVES if name in dtypes), "float64"))


def _open_relax(request: Request, name: str) -> Opened:
    import tvm
    import tvm_ffi

    from ..planning.survey import survey_module

    os.chdir(request.root)
    survey = survey_module(request, lambda _: None, failures := Failures())
    failures.report()
    (model,) = (model for offer in survey.models.values() for _, model in offer if model.name == name)
    machine = tvm.relax.VirtualMachine(tvm.compile(model.module, "llvm"), tvm.cpu())

    def argument(kind: Any, given: Any) -> Any:
        if isinstance(kind, tvm.relax.TupleType):
            return [argument(field, given) for field in kind.fields]
        if isinstance(kind, tvm.relax.ShapeType):
            return tvm_ffi.Shape([next(given) for _ in kind.values])
        return tvm.runtime.tensor(next(given)) if isinstance(kind, tvm.relax.TensorType) else next(given)

    def leaves(value: Any) -> list[Any]:
        if hasattr(value, "numpy"):
            dtype_named(str(value.dtype))  # which teaches NumPy the narrow floats
            return [value.numpy()]
        return [leaf for item in value for leaf in leaves(item)]

    def run(inputs: Sequence[Any]) -> list[Any]:
        given = iter(inputs)
        return leaves(
            machine[model.function](*(argument(p.ty, given) for p in model.module[model.function].params))
        )

    return Opened("TVM's virtual machine", run)


_opened: dict[str, Opened] = {}


def _open(request: Request, name: str) -> Opened:
    if name not in _opened:
        if (file := request.module.models.get(name)) is None:
            _opened[name] = _open_relax(request, name)
        else:
            path = request.root / file.path
            _opened[name] = _open_program(path) if path.suffix.lower() == ".pt2" else _open_onnx(path)
    return _opened[name]


def describe_model(request: Request, name: str) -> tuple[str, str]:
    """Give its framework, and the coarsest dtype that it computes in."""
    opened = _open(request, name)
    return opened.framework, opened.coarsest


def run_model(request: Request, name: str, inputs: Sequence[Any]) -> list[Any]:
    return list(map(np.asarray, _open(request, name).run(inputs)))
