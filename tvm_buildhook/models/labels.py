"""Gives a classifier's users the labels that its outputs stand for: as constants, and in its docstring."""

from __future__ import annotations

import json
from collections.abc import Iterator

import numpy as np

from ..plan.signatures import Signature
from .record import Graph
from .weights import Weights

_MOST_SHOWN = 20


def publish_labels(model: str, graph: Graph, signature: Signature, weights: Weights) -> Iterator[str]:
    """Make a constant for each output that has labels, and give a line about it."""
    for position, (labels, are_of_columns) in graph.labels.items():
        output = signature.parameters[len(graph.inputs) + position].name
        name, are_strings = f"{model}/{output}/labels", any(isinstance(label, str) for label in labels)
        text = json.dumps(labels, ensure_ascii=False)
        weights.add(name, np.frombuffer(text.encode(), "uint8") if are_strings else np.array(labels, "int64"))
        what = f"The columns of {output} are" if are_of_columns else f"{output} has positions among"
        shown = ", ".join(map(repr, labels[:_MOST_SHOWN])) + ", ..." * (len(labels) > _MOST_SHOWN)
        yield f'{what} the labels {shown}. The constant "{name}" has them{", as JSON" * are_strings}.'
