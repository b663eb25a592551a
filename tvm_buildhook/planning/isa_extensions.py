"""Compiles for a level that extends another, as VNNI does, only the units that would use the extension."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tvm.target import Target

from ..cache.local import make_key
from ..plan.entries import Entry, Unit, Variant
from ..plan.request import Request
from .levels import Level
from .planner import Task


def add_isa_extensions(
    request: Request, entries: Sequence[Entry], tasks: dict[Unit, Task]
) -> tuple[Entry, ...]:
    """A variant of such a level keeps the other units of the level before it. `tasks` gets the new ones."""
    backends = {backend.name: backend for backend in request.backends}

    @functools.cache
    def best(unit: Unit, name: str) -> Unit:
        task = tasks[unit]
        config = task.backend.target(name, request.platform)
        level, candidate = Level(task.level.backend, name, Target(config, host=config)), task.candidate
        if not candidate.needs_schedule or task.database is not None:
            return unit
        if not task.backend.uses_extension(candidate.prepared, task.level.target, level.target):
            return unit
        extended = replace(
            unit,
            key=make_key("unit", unit.key, str(level.target)),
            identifier=f"{unit.identifier}_{re.sub(r'[^a-z0-9]', '_', name)}",
            level=name,
            label=unit.label.replace(f"({unit.level})", f"({name})"),
        )
        tasks[extended] = replace(task, unit=extended, level=level)
        return extended

    def variants(entry: Entry) -> Iterator[Variant]:
        for (target, level), group in itertools.groupby(entry.variants, lambda v: (v.target, v.level)):
            yield from (last := list(group))
            for name in backends[target].isa_extensions(level, request.platform):
                better = [replace(v, level=name, units=tuple(best(u, name) for u in v.units)) for v in last]
                if [v.units for v in better] != [v.units for v in last]:
                    yield from (last := better)

    return tuple(replace(entry, variants=tuple(variants(entry))) for entry in entries)
