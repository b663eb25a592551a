"""Pairs a model's inputs with the outputs that replace them, by patterns of names."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping

from .errors import BuildError, unknown

# How exporters name an input and the output that replaces it.
_CONVENTIONS = {
    "past_key_values*": ("present*", "present_key_values*"),
    "past*": ("present*", "new_past*"),
    "*_in": ("*_out",),
    "in_*": ("out_*",),
    "input_*": ("output_*",),
    "*0": ("*n",),
    "*": ("*N", "*n", "*_n", "*_out", "*_new", "*_next", "new_*", "next_*", "out_*"),
}
# A plain model's "x_in" and "x_out" are no pair, so a name must also say that it is a state.
_STATE_WORDS = re.compile(
    r"past|(?<!hidden_)state|cache|hidden(?!_states)|memory|(^|_)[hc](\d*|x)($|_)", re.IGNORECASE
)


def _matches(given: str, made: str, inputs: Collection[str]) -> Iterator[tuple[str, str]]:
    """Give each input that fits the first pattern, and the name that the second then stands for."""
    pattern = re.compile("(.*)".join(map(re.escape, given.split("*"))), re.DOTALL)
    for name in inputs:
        if found := pattern.fullmatch(name):
            yield name, "".join(a + b for a, b in zip(made.split("*"), (*found.groups(), ""), strict=True))


def find_pairs(
    patterns: Mapping[str, str], inputs: Collection[str], outputs: Collection[str]
) -> dict[str, str]:
    """Give the output for each input that a pattern matches, in the order of the inputs."""
    pairs: dict[str, str] = {}
    for given, made in patterns.items():
        if not (found := list(_matches(given, made, inputs))):
            raise BuildError(f"state: {unknown('input', given, inputs)}")
        for name, output in found:
            if output not in outputs:
                raise BuildError(f'state: for the input "{name}": {unknown("output", output, outputs)}')
            if pairs.setdefault(name, output) != output:
                raise BuildError(f'state: the input "{name}" is paired with "{pairs[name]}" and "{output}"')
    return {name: pairs[name] for name in inputs if name in pairs}


def propose_pairs(inputs: Mapping[str, object], outputs: Mapping[str, object]) -> dict[str, str]:
    """Give patterns for the inputs and outputs whose names suggest a pair, and whose types are equal."""
    patterns: dict[str, str] = {}
    paired: dict[str, str] = {}
    for given, made in ((given, made) for given, choices in _CONVENTIONS.items() for made in choices):
        found = dict(_matches(given, made, inputs))
        fitting = {
            name: output
            for name, output in found.items()
            if outputs.get(output) == inputs[name]
            and _STATE_WORDS.search(name)
            and name not in paired
            and output not in paired.values()
        }
        paired |= fitting
        if len(fitting) > 1 and fitting == found:
            dot = "." * all(name.startswith(given.replace("*", ".")) for name in found)
            patterns[given.replace("*", f"{dot}*")] = made.replace("*", f"{dot}*")
        else:
            patterns |= fitting
    return patterns
