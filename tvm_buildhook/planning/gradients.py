"""Adds the backward kernels that a module asks us to derive to what its sources offer."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from ..plan.request import Request
from ..sources.definitions import Definition
from ..tir.styles import Style, style_of, why_not_unscheduled
from ..util.errors import BuildError, Failures
from . import routing
from .levels import Level
from .plain_loops import as_formulas, is_plain
from .routing import Candidate
from .signatures import parameter_names


def _is_formula(candidate: Candidate) -> bool:
    definition = candidate.definition
    return not definition.foreign and style_of(*definition.functions) in (
        Style.UNSCHEDULED,
        Style.NEARLY_UNSCHEDULED,
    )


def _why_no_formula(candidate: Candidate) -> str:
    if candidate.definition.foreign:
        return "it is another compiler's"
    if candidate.why_serial is not None or is_plain(candidate):
        return "its loops cannot be read as formulas"
    return why_not_unscheduled(*candidate.definition.functions)


@functools.cache
def _derived(forward: Candidate, name: str, names: tuple[str, ...]) -> Candidate:
    from ..gradients.reverse import derive

    doc = f"Gives the gradients of the inputs of {forward.name} from those of its results."
    size = forward.module.leading_axes.get(forward.name)
    definition = Definition(name, derive(forward.definition.func, names), {}, doc)
    return Candidate(
        forward.source, definition, replace(forward.module, leading_axes={name: size} if size else {})
    )


def _for_each_level(
    kernels: dict[Level, list[Candidate]], forward: str, name: str
) -> Iterator[tuple[Level, Candidate]]:
    """A kernel with a schedule has the gradient of the unscheduled one of its name and types."""
    offers = {level: [each for each in offer if each.name == forward] for level, offer in kernels.items()}
    raised = {level: [as_formulas(each) or each for each in offer] for level, offer in offers.items()}
    formulas = {level: list(filter(_is_formula, offer)) for level, offer in raised.items()}
    names: tuple[str, ...] = ()
    for level, offer in offers.items():
        suited = routing.preferred([each for each in offer if each.suits(level.backend)], level.backend)
        for types in dict.fromkeys(each.types for each in suited):
            names = names or tuple(parameter_names(suited[0].definition.func))
            alike = (
                [x for x in group if x.types == types] for group in (formulas[level], *formulas.values())
            )
            if not (found := next(filter(None, alike), None)):
                why = _why_no_formula(next(each for each in suited if each.types == types))
                raise BuildError(f"{why}, and no unscheduled kernel has its name and types")
            yield from ((level, _derived(each, name, names)) for each in found)


def add_derived(request: Request, kernels: dict[Level, list[Candidate]], failures: Failures) -> None:
    module = request.module
    derived = {
        forward: name for forward, name in module.backward_kernels.items() if module.backward[forward] is True
    }
    # A derived kernel may have one of its own, whose name is longer.
    for forward, name in sorted(derived.items(), key=lambda pair: len(pair[0])):
        if request.only and not any(wanted.startswith(name) for wanted in request.only):
            continue
        with failures.caught():
            try:
                if any(each.name == name for offer in kernels.values() for each in offer):
                    raise BuildError(f'another kernel has the name "{name}"')
                if forward in module.models:
                    raise BuildError("it is a model")
                for level, candidate in list(_for_each_level(kernels, forward, name)):
                    kernels[level].append(candidate)
            except BuildError as error:
                raise BuildError(
                    f"{module.name}: backward.{forward}: cannot be derived, since {error}. "
                    "You can write its backward kernel, and give that name in the place of true"
                ) from None
