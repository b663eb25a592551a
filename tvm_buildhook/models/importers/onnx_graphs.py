"""Walks an ONNX graph, calling an operator for each node. It goes on after a refusal, to report them all."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import inspect
import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper

from ...util.errors import BuildError, unknown
from ...util.onnx_files import OnnxFile, subgraphs
from .. import extents
from ..extents import Extent
from ..flow import RanksDiffer, drop_from
from ..operators import OPERATORS
from ..operators.axes import with_any_axes
from ..operators.classical.labels import as_output, with_labels
from ..operators.control import Fork, Rest, Subgraph
from ..operators.narrow import NARROW
from ..operators.table import stray_attribute
from ..record import Misfit, current, new_variable
from ..tensors import Tensor
from .onnx_defaults import with_defaults
from .onnx_opsets import check_is_read, domain_of, opsets_of, upgrade_operands
from .onnx_tensors import any_dtype_name, dtype_name, initializer, stored_tensor
from .refusals import REFUSED, Refusals, Reported

_MOST_FORKS = 128  # each records the rest of the graph twice
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


@dataclass(frozen=True)
class _Scope:
    values: ChainMap[str, Any]  # each a tensor, a list of them, or None
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any]  # the attributes of the node whose function this is
    owner: Any = None  # that node, if the function is the standard's: a user knows nothing of what is inside


def _full_name(node: Any) -> str:
    return f"{domain_of(node)}.{node.op_type}".removeprefix(".")


def _names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        read = {*_names(graph.output), *(name for inner in graph.node for name in _names_read(inner))}
        made = {name for inner in graph.node for name in inner.output}
        yield from read - made - {*_names(graph.input), *_names(graph.initializer)}


def _needed_nodes(nodes: Sequence[Any], outputs: Sequence[str]) -> tuple[list[Any], set[str]]:
    """Give the nodes that the outputs depend on, in an order that works, and the names that are read."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needed: dict[int, set[int]] = {}  # each with the nodes that it reads from
    read = set(outputs)
    pending = [makers[name] for name in outputs if name in makers]
    while pending:
        if (at := pending.pop()) not in needed:
            read.update(names := list(_names_read(nodes[at])))
            needed[at] = {makers[name] for name in names if name in makers}
            pending += needed[at]
    order = sorted(needed)
    if any(other >= at for at in order for other in needed[at]):  # against the standard, but some tools do it
        try:
            order = list(graphlib.TopologicalSorter(needed).static_order())
        except graphlib.CycleError:
            raise BuildError("its nodes form a cycle") from None
    return [nodes[at] for at in order], read


def _type_of(value: Any) -> Any:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0]))
    if value is None:
        return onnx.TypeProto()
    shape = [n if isinstance(n, int) else None for n in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), shape)


class _Importer:
    def __init__(self, file: OnnxFile) -> None:
        self._file = file
        self._functions = {(f.domain, f.name, f.overload): f for f in file.model.functions}
        self.refusals = Refusals()
        self._forks = itertools.count()

    def graph(self, graph: Any, scope: _Scope, then: Rest = list) -> list[Any]:
        """Give what `then` makes of the graph's outputs."""
        names = _names(graph.output)
        nodes, read = _needed_nodes(graph.node, names)
        for stored in getattr(graph, "initializer", ()):
            if stored.name in read and stored.name not in scope.values.maps[0]:
                scope.values[stored.name] = REFUSED
                with self.refusals.importing("the weight", stored.name):
                    scope.values[stored.name] = initializer(self._file, stored)

        def finish(scope: _Scope) -> list[Any]:
            for name in names:
                if name not in scope.values and hasattr(graph, "initializer"):  # a function's may be optional
                    raise BuildError(f"nothing gives the output {name!r}")
            return then([scope.values.get(name) for name in names])

        return self._nodes(nodes, scope, finish)

    def _nodes(self, nodes: Sequence[Any], scope: _Scope, finish: Callable[[_Scope], list[Any]]) -> list[Any]:
        for at, node in enumerate(nodes):
            if isinstance(results := self._node(node, scope), Fork):
                return self._fork(results, nodes[at:], scope, finish)
            scope.values.update(_named(node, results))
        return finish(scope)

    def _fork(
        self, fork: Fork, nodes: Sequence[Any], scope: _Scope, finish: Callable[[_Scope], list[Any]]
    ) -> list[Any]:
        def rest(results: list[Any]) -> list[Any]:
            own = replace(scope, values=scope.values.new_child(_named(nodes[0], results)))
            return _unless_refused(self._nodes(nodes[1:], own, finish))

        if next(self._forks) >= _MOST_FORKS:
            raise BuildError(
                "too many of its If nodes give results of different ranks. Fix the sizes of its axes with "
                "`sizes`, or export it with `torch.onnx.export(..., dynamo=True)`"
            )
        return fork.followed_by(rest)

    def _node(self, node: Any, scope: _Scope) -> Sequence[Any] | Fork:
        shown = scope.owner or node
        preface = f"in its definition, {_full_name(node)}: " * (shown is not node)
        with self.refusals.importing(_full_name(shown), shown.name or "".join(shown.output[:1]), preface):
            return self._convert(node, scope)
        return [REFUSED] * len(node.output)

    def _convert(self, node: Any, scope: _Scope) -> Sequence[Any] | Fork:
        name, local = _full_name(node), self._functions.get((node.domain, node.op_type, node.overload))
        opset = scope.opsets.get(domain_of(node), 1)
        if not local:
            check_is_read(domain_of(node), opset)
        schema = None if local or name in OPERATORS else _schema(node, opset)
        if missing := [name for name in node.input if name and name not in scope.values]:
            raise BuildError(f"nothing gives its input {missing[0]!r}")
        inputs = [scope.values[name] if name else None for name in node.input]
        if any(value is REFUSED for value in inputs):
            for inner in (local,) if local else subgraphs(node):  # whose operators can still be looked up
                given = dict.fromkeys(_names(inner.input), REFUSED)
                self.graph(inner, _Scope(ChainMap(given, scope.values), scope.opsets, {}))
            raise Reported
        attributes = {}
        for attribute in node.attribute:
            if not attribute.ref_attr_name or attribute.ref_attr_name in scope.arguments:
                attributes[attribute.name] = scope.arguments.get(attribute.ref_attr_name, attribute)
        if local:
            return self._expand(local, inputs, attributes, replace(scope, owner=None))
        if schema:
            body = _definition(schema, node, attributes, inputs, opset)
            defaults = {key: a.default_value for key, a in schema.attributes.items() if a.default_value.type}
            return self._expand(
                body, inputs, defaults | attributes, replace(scope, owner=scope.owner or node)
            )
        options = {key: self._attribute(key, attribute, node, scope) for key, attribute in attributes.items()}
        upgrade_operands(name, opset, inputs, options)
        accepted = _parameters(OPERATORS[name])
        if "options" not in accepted and (strays := options.keys() - accepted):
            raise stray_attribute(strays)
        extra = {
            key: value for key, value in (("opset", opset), ("outputs", len(node.output))) if key in accepted
        }
        while inputs and inputs[-1] is None:
            inputs.pop()
        results = with_any_axes(
            name, functools.partial(with_labels, name, OPERATORS[name]), *inputs, **options, **extra
        )
        if isinstance(results, Fork):
            return results
        results = results if isinstance(results, tuple) else (results,)
        if any(node.output[len(results) :]):
            raise BuildError(
                f"only its first {len(results)} outputs are supported: export the model without the rest"
            )
        return results

    def _expand(
        self, body: Any, inputs: list[Any], attributes: Mapping[str, Any], scope: _Scope
    ) -> list[Any]:
        given = dict.fromkeys(body.input) | dict(zip(body.input, inputs, strict=False))
        arguments = {attribute.name: attribute for attribute in body.attribute_proto} | dict(attributes)
        return self.graph(
            body, _Scope(ChainMap(given), {**scope.opsets, **opsets_of(body)}, arguments, scope.owner)
        )

    def _attribute(self, key: str, attribute: Any, node: Any, scope: _Scope) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            ranks = [len(given.type.tensor_type.shape.dim) for given in value.input]
            return Subgraph(functools.partial(self._subgraph, value, scope), ranks, len(value.output))
        if attribute.type == AttributeProto.TENSOR:
            return stored_tensor(self._file, value, node.output[0], is_weight=False)
        if attribute.type == AttributeProto.STRINGS:
            return [item.decode() for item in value]
        if key in _DTYPE_ATTRIBUTES:
            value = onnx.TensorProto.DataType.Value(value) if isinstance(value, bytes) else value  # opset 1
            name_of = any_dtype_name if node.op_type == "QuantizeLinear" else dtype_name
            return name_of(value) if value else None
        return value.decode() if isinstance(value, bytes) else value

    def _subgraph(self, graph: Any, scope: _Scope, inputs: Sequence[Any], then: Rest) -> list[Any]:
        given = {value.name: tensor for value, tensor in zip(graph.input, inputs, strict=True)}
        own = replace(scope, values=ChainMap(given, scope.values))
        return self.graph(graph, own, lambda results: then(_unless_refused(results)))

    def model(self, scope: Callable[[], _Scope]) -> list[Any]:
        """Give the outputs. If their ranks depend on a branch, the ones that the file declares decide."""
        body, start = self._file.model.graph, len(current().items)
        with contextlib.suppress(Reported):
            with contextlib.suppress(RanksDiffer):
                return self.graph(body, scope(), _as_outputs)
            drop_from(start)
            return self.graph(body, scope(), functools.partial(_with_declared_ranks, body.output))
        return [REFUSED] * len(body.output)


def _as_outputs(results: list[Any]) -> list[Any]:
    return list(itertools.starmap(as_output, enumerate(results)))


def _with_declared_ranks(outputs: Sequence[Any], results: list[Any]) -> list[Any]:
    results = _as_outputs(results)
    for value, result in zip(outputs, results, strict=True):
        kind = value.type.tensor_type
        if isinstance(result, Tensor) and kind.HasField("shape") and result.rank != len(kind.shape.dim):
            raise Misfit(
                f"the output {value.name!r} would have rank {result.rank}, "
                f"and the file declares {len(kind.shape.dim)}"
            )
    return results


def _named(node: Any, results: Sequence[Any]) -> dict[str, Any]:
    return {name: value for name, value in zip(node.output, results, strict=False) if name}


def _unless_refused(results: list[Any]) -> list[Any]:
    if any(result is REFUSED for result in results):
        raise Reported
    return results


def _names(values: Sequence[Any]) -> list[str]:
    """A graph describes its inputs and outputs, and a function only names them."""
    return [getattr(value, "name", value) for value in values]


@functools.cache
def _parameters(function: Any) -> set[str]:
    return set(inspect.signature(function).parameters)


def _schema(node: Any, opset: int) -> Any:
    """Give the schema of an operator that the standard defines through others."""
    if onnx.defs.has(node.op_type, opset, domain := domain_of(node)):
        schema = onnx.defs.get_schema(node.op_type, opset, domain)
        if schema.has_function or schema.has_context_dependent_function:
            return schema
    raise BuildError(
        "the operator is not supported: export the model without it, or define it as a function in the file"
    )


def _definition(schema: Any, node: Any, attributes: Mapping[str, Any], inputs: list[Any], opset: int) -> Any:
    versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    version = max((v for v in versions if v <= opset), default=min(versions))
    if schema.has_function:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    names = [name if value is not None else "" for name, value in zip(node.input, inputs, strict=True)]
    resolved = helper.make_node(node.op_type, names, node.output, domain=node.domain)
    for key, attribute in attributes.items():
        resolved.attribute.append(attribute)
        resolved.attribute[-1].name = key
    types = [_type_of(value).SerializeToString() for value in inputs]
    body = schema.get_context_dependent_function_with_opset_version(
        version, resolved.SerializeToString(), types
    )
    if not body:
        raise BuildError("the standard has no definition of it for these inputs: export the model without it")
    return onnx.FunctionProto.FromString(body)


def _input(value: Any, axes: dict[str, Extent]) -> Tensor:
    if not value.type.HasField("tensor_type"):
        raise BuildError("it is a sequence, a map or an optional: export the model with tensor inputs")
    if not value.type.tensor_type.HasField("shape"):
        raise BuildError("the file does not give its rank: give it a shape, whose sizes may all be names")
    shape = []
    for axis, dim in enumerate(value.type.tensor_type.shape.dim):
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            shape.append(dim.dim_value)
            continue
        name = dim.dim_param if dim.dim_param not in ("", "?", "None") else f"{value.name}_size_{axis}"
        if name in axes and not extents.is_known(axes[name]):
            current().has_hints = True
            while current().is_loose and name in axes:
                name = f"{name}_{len(axes)}"
        if name not in axes:
            axes[name] = new_variable(name)
        shape.append(axes[name])
    return Tensor(tuple(shape), dtype_name(value.type.tensor_type.elem_type))


def _check_output(value: Any, result: Any) -> None:
    if result is not REFUSED and not isinstance(result, Tensor):
        raise BuildError(
            "it is no tensor: end the model with a ConcatFromSequence, or give each item an output"
        )
    # Inside a model these are held in a wider type, which is not what such an output promises.
    if (number := value.type.tensor_type.elem_type) and (kind := any_dtype_name(number)) in NARROW:
        raise BuildError(f"it is {kind}: end the model with a DequantizeLinear")


def record_onnx(file: OnnxFile, sizes: Mapping[str, int]) -> dict[str, Extent]:
    """Give what each name of an input's axis stands for."""
    graph, importer, opsets, body = current(), _Importer(file), opsets_of(file.model), file.model.graph
    check_is_read("", opsets.get("", 1))
    if body.sparse_initializer:
        raise BuildError("it has sparse weights, which are not supported: store them as dense initializers")
    stored = {tensor.name for tensor in body.initializer}
    inputs, axes = [value for value in body.input if value.name not in stored], dict[str, Extent](sizes)
    named = {dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim} - {""}
    if strays := sizes.keys() - named:
        raise BuildError(
            f"sizes: {unknown('axis', min(strays), named) if named else 'no axis of its inputs has a name'}"
        )
    for value in inputs:
        tensor: Any = REFUSED
        with importer.refusals.importing("the input", value.name):
            tensor = _input(value, axes)
        graph.inputs.append((value.name, tensor))
    required = dict(graph.inputs)

    def run(importer: _Importer, optional: Mapping[str, Tensor]) -> list[Any]:
        return importer.model(lambda: _Scope(ChainMap({**required, **optional}), opsets, {}))

    def overridden(optional: Mapping[str, Tensor]) -> list[Any]:
        results = run(own := _Importer(file), optional)
        own.refusals.report()
        return results

    results = with_defaults(file, importer.refusals, functools.partial(run, importer, {}), overridden)
    for position, (value, result) in enumerate(zip(body.output, results, strict=True)):
        with importer.refusals.importing("the output", value.name):
            _check_output(value, result)
        graph.outputs.append((value.name, result))
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_param:
                graph.output_sizes[position, axis] = dim.dim_param
    importer.refusals.report()
    graph.doc = file.model.doc_string
    return axes
