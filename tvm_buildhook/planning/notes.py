"""Says which kernels miss a declared target or get no schedule, and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tvm import tirx

from ..plan.entries import Entry
from ..tir.ir import statements
from ..tir.styles import Style, why_not_unscheduled
from .routing import Candidate
from .survey import Survey


def _reason(candidate: Candidate) -> str:
    return why_not_unscheduled(*candidate.definition.functions) or 'the module has schedule = "none"'


def _findings(survey: Survey, entries: Sequence[Entry]) -> Iterator[tuple[str, str, str]]:
    """Give for each note a kernel's name, what it misses, and why."""
    backends = dict.fromkeys(level.backend for level in survey.kernels)
    offered: dict[tuple[str, str], dict[Candidate, None]] = {}
    for level, offer in survey.kernels.items():
        for candidate in offer:
            offered.setdefault((candidate.name, level.backend.name), {})[candidate] = None
    for entry in entries:
        for backend in backends:
            candidates = offered.get((entry.name, backend.name), {})
            if not candidates:
                yield entry.name, f"not built for {backend.name}", "kernels() gives none for it"
            served = {candidate.types for candidate in candidates if candidate.suits(backend)}
            for candidate in candidates:
                if candidate.types not in served:
                    yield entry.name, f"not built for {backend.name}", _reason(candidate)
                elif candidate.why_serial:
                    yield entry.name, "stays on one thread", candidate.why_serial
                elif (
                    candidate.style is Style.FOR_CPU
                    and candidate.why_serial is None
                    and candidate.suits(backend)
                    and candidate.module.schedule == "auto"
                    and not _has_schedule(candidate)
                ):
                    yield entry.name, f"given no schedule for {backend.name}", _reason(candidate)


def _has_schedule(candidate: Candidate) -> bool:
    loops = statements([func.body for func in candidate.definition.functions], tirx.For)
    is_marked = bool(candidate.definition.func.attrs.get("tirx.is_scheduled"))
    return is_marked or not loops or any(loop.kind != tirx.ForKind.SERIAL for loop in loops)


def routing_notes(survey: Survey, entries: Sequence[Entry]) -> tuple[str, ...]:
    groups: dict[tuple[str, str], dict[str, None]] = {}
    for name, what, why in _findings(survey, entries):
        groups.setdefault((what, why), {})[name] = None
    return tuple(f"{', '.join(names)}: {what}, since {why}" for (what, why), names in groups.items())
