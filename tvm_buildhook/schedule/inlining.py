"""Puts the stage that fills a temporary into its readers. What is legal is decided here, for every target."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import ir

from ..tir.ir import Buffer, Expr, Load, constant, loads, nodes, rewrite, substitute, uses
from .stages import Stage, Verbatim, buffers_of

Step = Stage | Verbatim
Merger = Callable[[Stage, Sequence[Stage]], Sequence[Stage] | None]
"""Gives what the readers become with the producer in them, or None to keep the producer."""

# Inlining a chain of formulas that each use the last one twice would double the size at every link.
_MAX_NODES = 600
# Each check of an index from the data repeats the checks within it, so these must stay much smaller.
_MAX_GATHER_NODES = 64


def inline(
    steps: Sequence[Step], temporaries: Sequence[Buffer], pays: Callable[[Stage, Sequence[Stage]], bool]
) -> list[Step]:
    """Put each map into its readers, where the target says that this `pays`."""

    def merged(producer: Stage, readers: Sequence[Stage]) -> list[Stage] | None:
        if producer.init is not None or not pays(producer, readers):
            return None
        inlined = [_inlined(producer, reader) for reader in readers]
        allowed = max(_MAX_GATHER_NODES, *map(_largest_gather, (producer, *readers)))
        fits = (len(nodes(x.formulas)) <= _MAX_NODES and _largest_gather(x) <= allowed for x in inlined)
        return inlined if all(fits) else None

    return merge(steps, temporaries, merged)


def merge(given: Sequence[Step], temporaries: Sequence[Buffer], merged: Merger) -> list[Step]:
    """Offer each temporary's one writer to `merged`, the last first, if it may move down to its readers."""
    steps: dict[int, Step] = dict(enumerate(given))
    users: dict[Buffer, set[int]] = {buffer: set() for buffer in temporaries}
    for at, step in steps.items():
        for buffer in buffers_of(step):
            users.get(buffer, set()).add(at)
    for at in reversed(range(len(given))):
        producer = steps[at]
        if not isinstance(producer, Stage) or producer.buffer not in users or not fills(producer):
            continue
        first, *places = sorted(users[producer.buffer])
        passed = [steps[later] for later in range(at + 1, max(places, default=at) + 1) if later in steps]
        readers = [step for place in places if isinstance(step := steps[place], Stage)]
        if first != at or not _may_move(producer, passed) or loads([x.output.indices for x in readers]):
            continue
        if (new := merged(producer, readers)) is not None:
            del steps[at]
            steps.update(zip(places, new, strict=True))
            for buffer in buffers_of(producer) & users.keys():
                users[buffer] = users[buffer] - {at} | set(places)
    return list(steps.values())


def _largest_gather(stage: Stage) -> int:
    """Give the size of the largest subscript that reads memory."""
    return max((len(nodes(i)) for load in stage.inputs for i in load.indices if loads(i)), default=0)


def fills(stage: Stage) -> bool:
    """Say whether it gives every element of its buffer a value, and needs no older one."""
    subscripts = zip(stage.output.indices, stage.buffer.shape, strict=True)
    is_partial = stage.is_shifted or any(constant(i) is not None and constant(n) != 1 for i, n in subscripts)
    first = stage.value if stage.init is None else stage.init
    return not (is_partial or stage.partner or uses(first, stage.buffer))


def _may_move(producer: Stage, passed: Sequence[Step]) -> bool:
    """Nothing on the way may change what it reads or wrote. The dispatcher keeps arguments apart."""
    needed = {producer.buffer, *(load.source for load in producer.inputs)}
    return all(
        needed.isdisjoint(step.buffers if isinstance(step, Stage) else buffers_of(step)) for step in passed
    )


def expanded(producer: Stage, load: Load) -> Expr:
    """Give a map's value at the element that `load` reads."""
    return substitute(
        producer.value, {axis.var: load.indices[producer.dimension(axis)] for axis in producer.axes}
    )


def _inlined(producer: Stage, reader: Stage) -> Stage:
    def expand(load: Load) -> Expr:
        return expanded(producer, load) if load.source.same_as(producer.buffer) else load

    return reader.changed(lambda parts: rewrite(parts, ir.TensorLoad, expand))
