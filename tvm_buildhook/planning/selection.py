"""Fits what the sources offer to what one build is for."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from ..plan.request import Request
from ..tir.conflicts import serial
from ..tir.shapes import shapes_of
from ..tir.styles import Style
from .levels import Level
from .routing import Candidate
from .survey import Survey


def in_order(candidate: Candidate) -> Candidate:
    """Run its parallel and vectorized loops one step after another, so that a race shows as a difference."""
    if candidate.style is not Style.FOR_CPU:
        return candidate
    func = serial(candidate.definition.func)
    if func.body.same_as(candidate.definition.func.body):
        return candidate
    func = func.with_attr("tirx.is_scheduled", True)
    return replace(candidate, definition=replace(candidate.definition, func=func))


def _form(candidate: Candidate) -> object:
    return candidate.name, candidate.types, shapes_of(candidate.definition.func)


def _covers(general: Candidate, other: Candidate) -> bool:
    ours, theirs = (
        [n for shape in shapes_of(c.definition.func) for n in shape or ()] for c in (general, other)
    )
    is_alike = (general.name, general.types) == (other.name, other.types)
    return is_alike and all(a in (None, b) for a, b in zip(ours, theirs, strict=True))


def _plainest(offer: list[Candidate]) -> list[Candidate]:
    """An author's schedule beats the unscheduled kernel of its name, which is then its best reference."""
    plain = {_form(each): each for each in offer if each.style is Style.UNSCHEDULED}.values()
    others = (each for each in offer if each.style is not Style.UNSCHEDULED)
    return [*plain, *(each for each in others if not any(_covers(p, each) for p in plain))]


def _with_special_cases(kernels: dict[Level, list[Candidate]], database: Any) -> dict[Level, list[Candidate]]:
    """A tuned schedule is for fixed sizes. So a kernel with dynamic ones gains an overload for those."""

    @functools.cache
    def cases(candidate: Candidate) -> list[Candidate]:
        funcs = database.special_cases(candidate.definition.func) if candidate.needs_schedule else ()
        return [replace(candidate, definition=replace(candidate.definition, func=func)) for func in funcs]

    def tuned(level: Level, offer: list[Candidate]) -> list[Candidate]:
        found = {_form(case): case for candidate in offer for case in cases(candidate)}
        own = set(map(_form, offer)) if found else ()
        return [
            case
            for key, case in found.items()
            if key not in own and database.part_for(case.definition.func, level.target, level.backend).records
        ]

    return {level: [*offer, *tuned(level, offer)] for level, offer in kernels.items()}


def select(request: Request, survey: Survey) -> tuple[Survey, tuple[str, ...]]:
    """Give the part of the survey that this build wants, and every name that the sources offer."""
    kernels = {level: [c for c in offer if request.wants(c.name)] for level, offer in survey.kernels.items()}
    models = {level: [m for m in offer if request.wants(m[1].name)] for level, offer in survey.models.items()}
    if request.purpose == "reference":
        kernels, models = {level: _plainest(offer) for level, offer in kernels.items()}, {}
    elif survey.database is not None:
        kernels = _with_special_cases(kernels, survey.database)
    names = [candidate.name for offer in survey.kernels.values() for candidate in offer]
    names += [model.name for offer in survey.models.values() for _, model in offer]
    return replace(survey, kernels=kernels, models=models), tuple(dict.fromkeys(names))
