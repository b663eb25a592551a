"""Strings and maps, which no tensor holds. A tensor of numbers stands for each, with a list of labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ....util.errors import BuildError
from ...record import Labels, current
from ...tensors import Tensor
from ..indexing import taken
from ..table import operator
from .operands import array_of, rows_of, weight

# These only move the elements of their first input, so they can move the positions of strings as well.
_MOVES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Gather", "Slice", "ai.onnx.ml.ArrayFeatureExtractor")


@dataclass(frozen=True, eq=False)
class Labelled:
    """It is no Tensor, so that no operator takes its numbers for what they stand for."""

    tensor: Tensor
    labels: tuple[Any, ...]
    is_map: bool = False  # the labels name its columns. Else its elements are positions among them.


def strings(items: Sequence[str], shape: Sequence[int]) -> Labelled:
    places = {label: at for at, label in enumerate(dict.fromkeys(items))}
    positions = array_of([places[item] for item in items], "int64").reshape(shape)
    return Labelled(weight("positions", positions, "int64"), tuple(places))


def class_labels(numbers: Sequence[int], names: Sequence[str]) -> Sequence[Any]:
    if bool(numbers) == bool(names):
        raise BuildError("it must have class labels, either as integers or as strings")
    if len(set(names)) < len(names):
        raise BuildError("two of its classes have the same name")
    return numbers or names


def label_at(position: Tensor, labels: Sequence[Any]) -> Tensor | Labelled:
    position = position.astype("int64")
    if isinstance(labels[0], str):
        return Labelled(position, tuple(labels))
    is_position = list(labels) == list(range(len(labels)))
    return position if is_position else taken(weight("labels", labels, "int64"), position, 0)


@operator("ai.onnx.ml.ZipMap")
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Labelled:
    labels = class_labels(classlabels_int64s, classlabels_strings)
    return Labelled(rows_of(x, len(labels)), tuple(labels), is_map=True)


def with_labels(name: str, function: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    """Call an operator, some of whose inputs may be labelled."""
    found = [x for x in inputs if isinstance(x, Labelled)]
    if not found or name == "Identity":
        return function(*inputs, **options)
    if any(x.is_map for x in found):
        raise BuildError("it reads the maps of a ZipMap: convert the model with the option zipmap=False")
    is_move = name in _MOVES and found == [inputs[0]]
    if not is_move and (name != "Concat" or len({x.labels for x in found}) > 1 or len(found) < len(inputs)):
        raise BuildError(
            "strings are supported only as the labels that a model predicts: fit the model on numbers"
        )
    tensors = (x.tensor if isinstance(x, Labelled) else x for x in inputs)
    return replace(found[0], tensor=function(*tensors, **options))


def as_output(position: int, result: Any) -> Any:
    """Give the tensor that stands for an output, and note any labels in the graph."""
    if not isinstance(result, Labelled):
        return result
    current().labels[position] = Labels(result.labels, result.is_map)
    return result.tensor
