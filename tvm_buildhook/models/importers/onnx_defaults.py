"""Inputs that are also initializers, which a call may pass or leave out.

What the build does with a weight is what makes a model quick. So the graph is recorded twice: with the
initializers as constants, and for the calls that pass any of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ...util.errors import BuildError
from ...util.onnx_files import OnnxFile
from .. import flow
from ..extents import Extent
from ..record import Check, CountGiven, Default, Misfit, current, new_variable, record
from ..tensors import MOST_LISTED, Tensor
from .onnx_tensors import stored_tensor
from .refusals import Refusals

_FIRST_VERSION = 4  # of the format. Before it, every initializer had to be listed among the inputs.


def _count_given(tensors: Sequence[Tensor]) -> Extent:
    record(CountGiven(count := new_variable("given"), tensors=tuple(tensors)))
    return count


def _describes_the_graph(tensor: Tensor) -> bool:
    return "float" not in tensor.dtype and math.prod(tensor.shape) <= MOST_LISTED


def _with_any_given(
    inputs: Mapping[str, Tensor], passing: Callable[[Collection[str]], list[Any]]
) -> list[Any]:
    """If the build must know some of the integers, as it must axes, the other inputs can still be passed."""
    graph = current()
    start, graph.is_conditional = len(graph.items), False
    try:
        return passing(inputs)
    except BuildError as error:
        flow.drop_from(start)
        complaint = f"an input with a default was passed, but then {' '.join(str(error).split())}"
    fixed = [tensor for tensor in inputs.values() if _describes_the_graph(tensor)]
    record(Check(_count_given(fixed) < 1, complaint, (), False))
    try:
        return passing([name for name, tensor in inputs.items() if tensor not in fixed])
    except BuildError:
        raise Misfit(complaint) from None


def with_defaults(
    file: OnnxFile,
    refusals: Refusals,
    usual: Callable[[], list[Any]],
    overridden: Callable[[Mapping[str, Tensor]], list[Any]],
) -> Sequence[Any]:
    """Add those inputs to the model's, and give its results."""
    graph, body, defaults = current(), file.model.graph, dict[str, Tensor]()
    stored = {tensor.name: tensor for tensor in body.initializer}
    for name in (value.name for value in body.input if file.model.ir_version >= _FIRST_VERSION):
        if name in stored:
            with refusals.importing("the weight", name):
                defaults[name] = stored_tensor(file, stored[name], name, is_weight=True)
    start, results = len(graph.items), usual()
    if not defaults or not all(isinstance(result, Tensor) for result in results):
        return results
    flow.drop_from(start)  # that was only to learn of refusals
    inputs = {name: Tensor(value.shape, value.dtype) for name, value in defaults.items()}
    graph.inputs += inputs.items()
    graph.optional_inputs.update(inputs.values())

    def passing(names: Collection[str]) -> list[Any]:
        record(*(Default(tensors=(inputs[name], defaults[name])) for name in names))
        return overridden({name: inputs[name] for name in names})

    return flow.branch(_count_given([*inputs.values()]) < 1, usual, lambda: _with_any_given(inputs, passing))
