"""Keeps, of what the sources offer, what one build is for."""

from __future__ import annotations

from dataclasses import replace

from ..plan.request import Request
from ..tir.styles import Style
from .routing import Candidate
from .survey import Survey


def _plainest(offer: list[Candidate]) -> list[Candidate]:
    """An author's schedule beats the unscheduled kernel of its name, which is then its best reference."""
    plain = {(each.name, each.types) for each in offer if each.style is Style.UNSCHEDULED}
    return [each for each in offer if each.style is Style.UNSCHEDULED or (each.name, each.types) not in plain]


def select(request: Request, survey: Survey) -> tuple[Survey, tuple[str, ...]]:
    """Give also every name that they offer."""
    offers = {level: [c for c in offer if request.wants(c.name)] for level, offer in survey.offers.items()}
    models = {level: [m for m in offer if request.wants(m[1].name)] for level, offer in survey.models.items()}
    if request.purpose == "reference":
        offers, models = {level: _plainest(offer) for level, offer in offers.items()}, {}
    names = [candidate.name for offer in survey.offers.values() for candidate in offer]
    names += [model.name for offer in survey.models.values() for _, model in offer]
    return replace(survey, offers=offers, models=models), tuple(dict.fromkeys(names))
