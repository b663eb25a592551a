"""The one error that front ends show as a message. Anything else is our bug, and keeps its traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class BuildError(Exception):
    """A fault that the user can mend. The message names the file, the key or kernel, and the fix."""


def unknown(what: str, value: str, choices: Iterable[str]) -> str:
    """Word the complaint about a value that is not among `choices`."""
    known = sorted(choices)
    close = difflib.get_close_matches(value.lower(), known, n=1)
    hint = f'did you mean "{close[0]}"?' if close else f"choose from {', '.join(known)}"
    return f'unknown {what} "{value}" ({hint})'
