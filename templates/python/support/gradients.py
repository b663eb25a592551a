"""An entry's backward kernel, as the build bound its parameters to the forward kernel's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .entries import Entry


class Backward:
    """Every index here is that of a parameter of the forward kernel."""

    def __init__(self, forward: Entry) -> None:
        description = forward.description["backward"]
        self.entry: Entry = forward.library.entries[description["kernel"]]
        self._sources: list[tuple[str, int]] = description["parameters"]
        self.saved = [index for use, index in self._sources if use == "value"]
        self.reads = [index for use, index in self._sources if use == "result_gradient"]
        self.gives = [index for use, index in self._sources if use == "input_gradient"]

    def arguments(
        self, saved: Mapping[int, Any], gradients: Mapping[int, Any], zeros_like: Callable[[int], Any]
    ) -> list[Any]:
        """Give its arguments, with None for each that it can return. A missing gradient is zero."""
        arguments = []
        for position, (use, index) in enumerate(self._sources):
            if use == "value":
                arguments.append(saved[index])
            elif index in gradients:
                arguments.append(gradients[index])
            else:
                arguments.append(None if position in self.entry.usual_results else zeros_like(index))
        return arguments


def why_no_gradient(entry: Entry, backward: Backward | None, result: int, argument: int) -> str | None:
    """Say why a result's gradient cannot reach an argument, or None if it can."""
    if backward and result in backward.reads and argument in backward.gives:
        return None
    if backward:
        missing = entry.names[argument if result in backward.reads else result]
        reason = f"{backward.entry.name}() has no parameter 'grad_{missing}'"
    elif entry.description["backward"]:
        reason = "its backward kernel serves only a call that leaves out every result, or overwrites them all"
    else:
        reason = f"it has no backward kernel (set backward.{entry.name} = true in the module's table)"
    return f"{entry.name}(): '{entry.names[result]}' has no gradient for '{entry.names[argument]}': {reason}"
