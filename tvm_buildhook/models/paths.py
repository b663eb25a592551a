"""Follows a model's output back into the branches that give it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from .record import Allocate, Event, Graph, Jump, Label
from .tensors import Computed, Tensor, View

Scope = tuple[Label, ...]  # the ends of the branches and loops that an item is in


@dataclass(frozen=True)
class Outcome:
    """What an output is on one path through the branches."""

    value: Tensor
    handover: Allocate | None = None  # which ends the innermost branch, if there is one


class Paths:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.scopes: dict[Any, Scope] = {}
        self._handovers: dict[Tensor, list[Allocate]] = {}
        scope: Scope = ()
        for item in graph.items:
            self.scopes[item] = scope = tuple(label for label in scope if label is not item)
            if isinstance(item, Jump) and item.label not in self.scopes:
                scope += (item.label,)
            elif isinstance(item, Allocate) and len(item.tensors) == 2:
                self._handovers.setdefault(item.tensors[0], []).append(item)

    def scope(self, outcome: Outcome) -> Scope:
        return self.scopes[outcome.handover] if outcome.handover else ()

    def end(self, outcome: Outcome) -> int:
        """Give the place among the items at which its path ends."""
        return self._graph.items.index(outcome.handover) if outcome.handover else len(self._graph.items)

    def branches(self, outcome: Outcome) -> list[Outcome]:
        """Give its two values, if it is the result of a branch that is taken whenever its own path is."""
        found, scope = self._handovers.get(outcome.value, []), self.scope(outcome)
        is_branch = len(found) == 2 and all(self.scopes[x] and self.scopes[x][:-1] == scope for x in found)
        return [Outcome(handover.tensors[1], handover) for handover in found] if is_branch else []

    def walk(self, outcome: Outcome) -> Iterator[Outcome]:
        yield outcome
        for inner in self.branches(outcome):
            yield from self.walk(inner)


def drop_unread(graph: Graph, copies: Collection[Allocate | None]) -> None:
    """Drop those of the copies whose results nothing needs. None may be in a loop."""
    needed, kept = {tensor for _, tensor in graph.outputs}, []
    for item in reversed(graph.items):
        if isinstance(item, Event):
            if item in copies and item.tensors[0] not in needed:
                continue
            needed.update(item.tensors)
        elif item in needed:
            needed.update(item.sources if isinstance(item, Computed) else ())
            needed.update([item.source] if isinstance(item, View) else ())
        kept.append(item)
    graph.items[:] = kept[::-1]
