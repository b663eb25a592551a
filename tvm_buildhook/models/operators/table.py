"""The table of operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ...util.errors import BuildError

F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Callable[..., Any]] = {}


def operator(*names: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return register


def stray_attribute(names: Iterable[str]) -> BuildError:
    return BuildError(f"the attribute {min(names)} is not supported: export the model without it")


def choice(what: str, value: str, choices: dict[str, Any]) -> Any:
    if value not in choices:
        known = ", ".join(choices)
        raise BuildError(f'the {what} "{value}" is not supported: export the model with one of {known}')
    return choices[value]
