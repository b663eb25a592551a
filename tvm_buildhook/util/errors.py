"""The one error that front ends show as a message. Anything else is our bug, and keeps its traceback."""

from __future__ import annotations

import contextlib
import difflib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_MOST_LINES = 12
_MOST_COLUMNS = 400
is_verbose = ContextVar("is_verbose", default=False)


class BuildError(Exception):
    """A fault that the user can fix. The message names the file, the key or kernel, and the fix."""


class Failures:
    """Collects the faults of steps that do not depend on each other, so that one build reports them all."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except BuildError as error:
            self.messages.append(str(error))

    def report(self) -> None:
        if self.messages:
            raise BuildError("\n\n".join(dict.fromkeys(self.messages)))


def unknown(what: str, value: str, choices: Iterable[str]) -> str:
    """Word the complaint about a value that is not among `choices`."""
    known = sorted(choices)
    is_meant = value.lower() == "gpu"  # it is no slip for "cpu"
    close = [] if is_meant else difflib.get_close_matches(value.lower(), known, n=1)
    hint = f'did you mean "{close[0]}"?' if close else f"choose from {', '.join(known)}"
    return f'unknown {what} "{value}" ({hint})'


def reported(function: Callable[P, T]) -> Callable[P, T]:
    """Make a front end's entry point end with a message and status 1, for a fault that is not our bug."""

    @functools.wraps(function)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except (BuildError, OSError) as error:
            print(f"tvm-buildhook: error: {error}", file=sys.stderr, flush=True)
            raise SystemExit(1) from None

    return wrapper


def describe(error: BaseException) -> str:
    """TVM's messages can hold a whole function, of which the start and the end say the most."""
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = [line for line in text.strip().splitlines() if line.strip()]
    if not is_verbose.get() and (len(lines) > _MOST_LINES or any(len(x) > _MOST_COLUMNS for x in lines)):
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["..."]
        lines = [*(line[:_MOST_COLUMNS] for line in lines), "(-C verbose=true shows the whole message)"]
    return f"{type(error).__name__}: " + "\n".join(lines) if lines else type(error).__name__
