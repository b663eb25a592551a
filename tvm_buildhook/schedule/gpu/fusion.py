"""Keeps intermediate results out of device memory: groups what one launch can compute."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...tir.ir import Buffer, Expr, Var, among, loads, same, substitute
from ..stages import Rows, Stage, Verbatim, touches
from .contractions import is_contraction
from .reductions import reduction_of


@dataclass(frozen=True, eq=False)
class Group:
    """Reductions over the same axes, whose points are called rows, and maps that need only one row's results.

    Each stage has the first one's `axes` among its own, as the same variables. A lone map is a group too.
    """

    stages: tuple[Stage, ...]
    private: tuple[Buffer, ...] = ()
    """Results that no other step uses, and so need never be stored."""


def group(
    steps: Sequence[Stage | Rows | Verbatim], temporaries: Sequence[Buffer]
) -> list[Group | Rows | Verbatim]:
    """Gather neighbouring stages, as a softmax's three, or a matmul and its activation."""
    grouped: list[Group | Rows | Verbatim] = []
    for step in steps:
        last = grouped[-1] if grouped else None
        if not isinstance(step, Stage):
            grouped.append(step)
        elif isinstance(last, Group) and (member := _as_member(last.stages, step)):
            grouped[-1] = Group((*last.stages, member))
        else:
            grouped.append(Group((step,)))

    def with_private(group: Group) -> Group:
        def is_private(buffer: Buffer) -> bool:
            own_users = sum(touches(stage, buffer) for stage in group.stages)
            return among(buffer, temporaries) and own_users == sum(touches(step, buffer) for step in steps)

        results = [buffer for stage in group.stages if stage.reduced for buffer in stage.buffers]
        return replace(group, private=tuple(filter(is_private, results)))

    return [with_private(step) if isinstance(step, Group) else step for step in grouped]


def _as_member(members: Sequence[Stage], stage: Stage) -> Stage | None:
    """Give `stage` over the axes of `members`, if it can run in their launch."""
    first = members[0]
    if not first.reduced or any(touches(member, buffer) for member in members for buffer in stage.buffers):
        return None
    if any(touches(stage, member.buffers[0]) for member in members if not member.reduced):
        return None
    results = [output for member in members if member.reduced for output in member.outputs]
    pairs = [(result, read) for result in results for read in loads(stage.formulas, result.source)]
    names: dict[Var, Var] = {}
    if pairs:
        names = {theirs: ours for ours, theirs in zip(*(load.indices for load in pairs[0]), strict=True)}
    elif stage.reduced:  # such as the sum of squares beside a sum
        names = {theirs.var: ours.var for ours, theirs in zip(first.axes, stage.axes, strict=False)}
    shared = {axis.var: names[axis.var] for axis in stage.axes if axis.var in names}
    rows = {axis.var: axis for axis in first.axes}
    if len(shared) != len(rows) or set(shared.values()) != set(rows):
        return None
    if not all(same(axis.extent, rows[shared[axis.var]].extent) for axis in stage.axes if axis.var in shared):
        return None
    if not all(same(result, substitute(read, shared)) for result, read in pairs):
        return None
    rest = tuple(axis for axis in stage.axes if axis.var not in shared)
    if not _suits(members, stage, [axis.extent for axis in rest]):
        return None
    return replace(stage.changed(lambda parts: substitute(parts, shared)), axes=(*first.axes, *rest))


def _suits(members: Sequence[Stage], stage: Stage, rest: Sequence[Expr]) -> bool:
    """Say whether the threads that suit `members` suit `stage`, whose own axes have the extents `rest`."""
    first = members[0]
    if is_contraction(first):
        return len(members) == 1 and not stage.reduced and not rest
    if not stage.reduced and not rest:
        return True
    if reduction_of(first).reducer is None or (
        stage.reduced and (rest or reduction_of(stage).reducer is None or is_contraction(stage))
    ):
        return False
    return same(
        list(rest) or [axis.extent for axis in stage.reduced], [axis.extent for axis in first.reduced]
    )
