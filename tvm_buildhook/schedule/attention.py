"""Finds two contractions with a softmax between them, for every target.

No query needs another's scores, so a target can take a block of queries at a time, and keep only its scores.
Each row is still computed whole, so its numbers do not change.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tvm import ir

from ..tir.ir import Buffer, among, constant, loads, nodes, operator
from .contractions import Contraction
from .stages import Axis, Rows, Stage, Verbatim, reading_axes, shares_axis, touches

Matcher = Callable[[Stage], Contraction | None]


@dataclass(frozen=True, eq=False)
class Attention(Rows):
    """The last axis that its stages share is that of the queries."""


def group(
    steps: Sequence[Stage | Verbatim], temporaries: Sequence[Buffer], match: Matcher
) -> list[Stage | Verbatim | Rows]:
    grouped: list[Stage | Verbatim | Rows] = []
    rest = list(steps)
    while rest:
        members, depth = _members(rest, temporaries, match)
        if not members:
            grouped.append(rest.pop(0))
            continue
        end = rest.index(list(members)[-1]) + 1
        others = [step for step in steps if step not in members]
        written = [stage.buffer for stage in members if among(stage.buffer, temporaries)]
        private = [buffer for buffer in written if not any(touches(step, buffer) for step in others)]
        grouped += [
            *(step for step in rest[:end] if step not in members),
            Attention(tuple(members.values()), depth, tuple(private)),
        ]
        rest = rest[end:]
    return grouped


def _members(
    steps: Sequence[Stage | Verbatim], temporaries: Sequence[Buffer], match: Matcher
) -> tuple[dict[Stage, Stage], int]:
    """Give the stages from the first to the map after a second contraction, with the shared axes first.

    Those that it skips can go before them.
    """
    first = isinstance(steps[0], Stage) and match(steps[0])
    if not first:
        return {}, 0
    shared = [*first.batch, *sorted(first.rows, key=lambda axis: constant(axis.extent) or math.inf)]
    members, depth = {first.stage: _led_by(first.stage, shared)}, len(shared)
    is_whole = False
    for step in steps[1:]:
        if not isinstance(step, Stage) or step.partner or not among(list(members)[-1].buffer, temporaries):
            break
        if any(touches(member, step.buffer) for member in members) or (is_whole and match(step)):
            break
        sources = [(load, own) for own in members.values() for load in loads(step.formulas, own.buffer)]
        is_apart = not any(touches(step, member.buffer) for member in members)
        if is_apart and among(step.buffer, temporaries) and not is_whole:
            continue
        if not sources:
            break
        load, source = sources[0]
        shared = reading_axes(step, load, source, source.axes[:depth])
        led = [*members.values(), _led_by(step, shared)]
        if len(set(shared)) < depth or not all(shares_axis(led, axis) for axis in range(depth)):
            break
        members[step] = led[-1]
        if is_whole and not step.reduced:
            break
        if second := match(step):
            # Layers of a network also follow each other, but each block would read all their weights again.
            has_softmax = any(operator(call) == "exp" for call in nodes([m.formulas for m in led], ir.Call))
            if not (is_whole := has_softmax and shared[-1] in second.rows):
                break
    return (members, depth) if is_whole else ({}, 0)


def _led_by(stage: Stage, axes: Sequence[Axis]) -> Stage:
    return replace(stage, axes=(*axes, *(axis for axis in stage.axes if axis not in axes)))
