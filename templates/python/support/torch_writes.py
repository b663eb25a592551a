"""Tells autograd of the tensors that a call is given to write."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .entries import Entry
from .gradients import why_no_gradient
from .torch_private import NODE_BASE, base_of, torch


def _is_leaf_with_gradient(tensor: Any) -> bool:
    base = base_of(tensor)
    return bool(base.is_leaf and base.requires_grad)


@functools.cache
def _written_node() -> Any:
    """Give the class of the nodes that take the place of a written tensor's history."""

    def forward(context: Any, tensor: Any, refuse: Any, messages: Sequence[str], *sources: Any) -> Any:
        context.mark_dirty(tensor)
        context.refuse, context.messages = refuse, messages
        context.shapes = [source.shape for source in sources]
        return tensor

    def backward(context: Any, gradient: Any) -> tuple[Any, ...]:
        needs = zip(context.needs_input_grad[3:], context.messages, context.shapes, strict=True)
        refused = [
            context.refuse(gradient, text).expand(shape) if is_needed else None
            for is_needed, text, shape in needs
        ]
        # What was overwritten gets zeros. With None, the rest of a view's base would get nothing either.
        return (torch.zeros_like(gradient), None, None, *refused)

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Written", (NODE_BASE,), methods)


class Writes:
    """Made before the kernel runs, for a call in which some argument needs a gradient."""

    def __init__(self, entry: Entry, values: Sequence[Any]) -> None:
        self._entry, self._values = entry, values
        floats = [i for i, x in enumerate(values) if isinstance(x, torch.Tensor) and x.is_floating_point()]
        # To step a leaf, as an optimizer does, loses nothing: later gradients are those of its new value.
        leaves = [i for i in floats if i in entry.written and _is_leaf_with_gradient(values[i])]
        self._written = [i for i in floats if i in entry.written and i not in leaves]
        self._sources = [i for i in floats if entry.roles[i] != "output" and i not in leaves]
        self._needing = [i for i in self._sources if values[i].requires_grad]
        if leaves and self._needing:
            raise entry.refuse(
                RuntimeError,
                leaves[0],
                f"is a leaf that requires a gradient, so it cannot be written from "
                f"'{entry.names[self._needing[0]]}', which needs one too: use torch.no_grad()",
            )

    def fill_from_results(self, call: Callable[[list[Any]], Sequence[Any]]) -> bool:
        """Copy the results of the returning call, which the backward kernel serves. Say if that fits."""
        entry, values = self._entry, self._values
        returns_all = len(entry.description["results"]) == len(entry.written)
        if not (self._needing and entry.description["backward"] and returns_all):
            return False
        for index, role in enumerate(entry.roles):
            is_tensor = isinstance(values[index], torch.Tensor)
            if role == "inout" or is_tensor != (index in entry.tensors):
                return False
        results = call([None if index in entry.written else value for index, value in enumerate(values)])
        pairs = list(zip([values[index] for index in entry.written], results, strict=True))
        if any((a.shape, a.dtype, a.device) != (b.shape, b.dtype, b.device) for a, b in pairs):
            return False  # they choose another overload, or are an error that the usual call words
        for given, result in pairs:
            given.copy_(result)
        return True

    def record(self, refuse: Callable[[Any, str], Any]) -> None:
        """After the kernel has run, have each written tensor raise if a gradient is to flow through it."""
        sources = [self._values[index] for index in self._sources]
        for index in self._written:
            messages = [why_no_gradient(self._entry, None, index, source) for source in self._sources]
            _written_node().apply(self._values[index], refuse, messages, *sources)
