"""Fits what the sources offer to what one build is for."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from ..plan.request import Request
from ..tir.styles import Style
from .routing import Candidate
from .survey import Level, Survey


def _plainest(offer: list[Candidate]) -> list[Candidate]:
    """An author's schedule beats the unscheduled kernel of its name, which is then its best reference."""
    plain = {(each.name, each.types) for each in offer if each.style is Style.UNSCHEDULED}
    return [each for each in offer if each.style is Style.UNSCHEDULED or (each.name, each.types) not in plain]


def _with_special_cases(offers: dict[Level, list[Candidate]], database: Any) -> dict[Level, list[Candidate]]:
    """A tuned schedule is for fixed sizes. So a kernel with dynamic ones gains an overload for those."""
    from ..schedule.tuned import shapes_of

    @functools.cache
    def cases(candidate: Candidate) -> list[Candidate]:
        funcs = database.special_cases(candidate.definition.func) if candidate.needs_schedule else ()
        return [replace(candidate, definition=replace(candidate.definition, func=func)) for func in funcs]

    def form(candidate: Candidate) -> object:
        return candidate.name, candidate.types, shapes_of(candidate.definition.func)

    def tuned(level: Level, offer: list[Candidate]) -> list[Candidate]:
        found = {form(case): case for candidate in offer for case in cases(candidate)}
        own = set(map(form, offer)) if found else ()
        return [
            case
            for key, case in found.items()
            if key not in own and database.part_for(case.definition.func, level.target, level.backend).records
        ]

    return {level: [*offer, *tuned(level, offer)] for level, offer in offers.items()}


def select(request: Request, survey: Survey) -> tuple[Survey, tuple[str, ...]]:
    """Give also every name that they offer."""
    offers = {level: [c for c in offer if request.wants(c.name)] for level, offer in survey.offers.items()}
    models = {level: [m for m in offer if request.wants(m[1].name)] for level, offer in survey.models.items()}
    if request.purpose == "reference":
        offers, models = {level: _plainest(offer) for level, offer in offers.items()}, {}
    elif survey.database is not None:
        offers = _with_special_cases(offers, survey.database)
    names = [candidate.name for offer in survey.offers.values() for candidate in offer]
    names += [model.name for offer in survey.models.values() for _, model in offer]
    return replace(survey, offers=offers, models=models), tuple(dict.fromkeys(names))
