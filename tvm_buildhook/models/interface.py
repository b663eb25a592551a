"""A model's signature: its inputs and then its outputs, under names that Python and C can use."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Sequence

from tvm import ir

from ..plan import sizes
from ..plan.signatures import DType, Parameter, Signature
from ..plan.sizes import Operation, Size
from ..planning.signatures import SizeReader, dtype_of
from ..util.errors import BuildError
from . import extents
from .record import Graph, StateArgument
from .tensors import Tensor


def dtype_named(name: str) -> DType:
    return dtype_of(ir.PrimType(name))


def parameter_names(inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
    names: list[str] = []
    for kind, given in (("input", inputs), ("output", outputs)):
        for position, name in enumerate(given):
            name = unicodedata.normalize("NFKC", name)
            if not name.isidentifier() or name.startswith("_tbh"):
                name = re.sub(
                    r".", lambda found: found[0] if f"_{found[0]}".isidentifier() else "_", name, flags=re.S
                )
                name = name.lstrip("_")
            if not name.isidentifier():
                name = f"{kind}_{position}"
            while keyword.iskeyword(name) or name == "__debug__" or name in names:
                name += "_"
            names.append(name)
    return names


def file_names(graph: Graph) -> tuple[list[str], list[str]]:
    """Give the names of the inputs and of the outputs: the file's, or where it has none the parameter's."""
    # PyTorch numbers the items of a tuple.
    given = [
        [name * (name != str(at)) for at, (name, _) in enumerate(x)] for x in (graph.inputs, graph.outputs)
    ]
    names = [own or made for own, made in zip([*given[0], *given[1]], parameter_names(*given), strict=True)]
    return names[: len(graph.inputs)], names[len(graph.inputs) :]


def signature_of(graph: Graph) -> tuple[Signature, SizeReader]:
    """Give the signature, and the reader that knows its name for each variable."""
    names = parameter_names(*([name for name, _ in values] for values in (graph.inputs, graph.outputs)))
    inputs = list(zip(names, (value for _, value in graph.inputs), strict=False))
    reader = SizeReader({value: name for name, value in inputs if isinstance(value, ir.Var)})

    for var, extent in graph.definitions.items():
        reader.define(var, extent)

    def shape_of(tensor: Tensor) -> tuple[Size, ...]:
        shape = (reader.read(extents.expression(extent)) for extent in tensor.shape)
        return tuple(sizes.with_definitions(size, reader.definitions) for size in shape)

    parameters = [
        Parameter(
            name,
            "tensor",
            dtype_named(value.dtype),
            shape_of(value),
            has_default=value in graph.optional_inputs,
        )
        if isinstance(value, Tensor)
        else Parameter(name, "state")
        if isinstance(value, StateArgument)
        else Parameter(name, "scalar", dtype_of(value.ty))
        for name, value in inputs
    ]
    known = Signature(tuple(parameters)).solve(range(len(parameters)))

    def is_known_at_the_start(size: Size) -> bool:
        is_too_long = isinstance(size, Operation) and len(size.operands) > sizes.MOST_EARLIER
        return known.keys() >= set(sizes.variables(size)) and not is_too_long

    for parameter in parameters:
        if not all(map(is_known_at_the_start, parameter.shape)):
            raise BuildError(
                f"its inputs do not determine the sizes in {parameter.name}: {parameter.type_text}"
            )
    for position, (name, (_, tensor)) in enumerate(zip(names[len(inputs) :], graph.outputs, strict=True)):
        shape = list(shape_of(tensor))
        late = [axis for axis, size in enumerate(shape) if not is_known_at_the_start(size)]
        for axis in late:
            shape[axis] = reader.read(
                extents.variable(graph.output_sizes.get((position, axis), f"{name}_size"))
            )
        parameters.append(
            Parameter(
                name, "tensor", dtype_named(tensor.dtype), tuple(shape), "output", depends_on_data=bool(late)
            )
        )
    return Signature(tuple(parameters)), reader
