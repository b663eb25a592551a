"""Plans a model's memory: intermediate tensors that are never needed at once share a storage."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

from ..plan import sizes
from ..plan.sizes import Given, Size
from ..plan.steps import Program, Step

_TYPICAL_SIZE = 64  # of an axis that has none yet. It only guides which storage fits a tensor best.


def _slots(step: Step) -> Iterator[int]:
    """Give the slots whose memory a step may use."""
    if step.kind == "run":
        yield from (size.parameter for size in step.sizes if isinstance(size, Given))
    if step.kind in ("allocate", "copy", "append"):
        yield step.slot
    if step.kind in ("view", "default", "copy", "append", "read", "return", "splice"):
        yield step.other


def _lifetimes(steps: Sequence[Step]) -> dict[int, range]:
    """Give the steps over which each allocated slot must keep its memory, in the order of their starts."""
    roots: dict[int, int] = {}
    lives: dict[int, range] = {}
    for at, step in enumerate(steps):
        if step.kind == "allocate":
            lives.setdefault(roots.setdefault(step.slot, step.slot), range(at, at))
        elif step.kind in ("view", "default") and step.other in roots:
            roots[step.slot] = roots[step.other]
        needed = [roots[slot] for slot in _slots(step) if slot in roots]
        if step.kind == "jump" and step.other <= at:  # what a loop found there, its next iteration needs too
            needed = [slot for slot, life in lives.items() if life.start < step.other < life.stop]
        lives.update({slot: range(lives[slot].start, at + 1) for slot in needed})
    return lives


def _conditional_slots(steps: Sequence[Step]) -> set[int]:
    """Give the slots that are allocated only where a call may jump past."""
    found, end = set(), 0
    for at, step in enumerate(steps):
        if step.kind == "jump":
            end = max(end, step.other)
        elif step.kind == "allocate" and at < end:
            found.add(step.slot)
    return found


def _bytes(step: Step) -> tuple[Size, int]:
    """Give an allocation's bytes, as a factor that is known only at run time and a number."""
    open_sizes: list[Size] = [size for size in step.sizes if not isinstance(size, int)]
    factor = (
        functools.reduce(functools.partial(sizes.apply, "*"), sorted(open_sizes, key=repr))
        if open_sizes
        else 1
    )
    return factor, math.prod(size for size in step.sizes if isinstance(size, int)) * step.dtype.bits // 8


def _typical(factor: Size, number: int) -> int:
    value = sizes.substitute(
        factor, {leaf: _TYPICAL_SIZE for leaf in sizes.leaves(factor) if isinstance(leaf, Given)}
    )
    return number * (value if isinstance(value, int) else 1)


@dataclasses.dataclass
class _Storage:
    free_from: int = 0
    typical: int = 0
    needs: dict[Size, int] = dataclasses.field(default_factory=dict)  # the largest number for each factor

    @property
    def bytes(self) -> Size:
        products = [sizes.apply("*", factor, number) for factor, number in self.needs.items()]
        return functools.reduce(functools.partial(sizes.apply, "max"), products) if products else 0


def plan(steps: Sequence[Step], slots: int, inputs: int) -> Program:
    """The first `inputs` slots are known when a call starts.

    Storages grow for sizes that use any other slot, and for the tensors of a branch that the call enters.
    """
    conditional = _conditional_slots(steps)
    needs = {step.slot: _bytes(step) for step in steps if step.kind == "allocate"}
    storages, chosen, grows = list[_Storage](), {}, any(step.kind == "append" for step in steps)
    for slot, life in _lifetimes(steps).items():
        (factor, number), typical = needs[slot], _typical(*needs[slot])
        free = [at for at, storage in enumerate(storages) if storage.free_from <= life.start]
        if not free:
            free = [len(storages)]
            storages.append(_Storage())
        # The smallest that is large enough, or else the one that must grow least.
        chosen[slot] = min(
            free, key=lambda at: (storages[at].typical < typical, abs(storages[at].typical - typical))
        )
        storage = storages[chosen[slot]]
        storage.free_from, storage.typical = life.stop, max(storage.typical, typical)
        is_late = any(isinstance(x, Given) and x.parameter >= inputs for x in sizes.leaves(factor))
        if is_late or slot in conditional:
            grows = True
        else:
            storage.needs[factor] = max(number, storage.needs.get(factor, 0))
    placed = [
        dataclasses.replace(step, storage=chosen[step.slot]) if step.kind in ("allocate", "append") else step
        for step in steps
    ]
    return Program(tuple(placed), slots, tuple(storage.bytes for storage in storages), grows)
