"""Short words for what TVM or a source raised."""

from __future__ import annotations

_MOST_LINES = 12
_MOST_COLUMNS = 400


def describe(error: BaseException) -> str:
    """TVM's messages can hold a whole function, of which the start and the end say the most."""
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    lines = [line[:_MOST_COLUMNS] for line in text.strip().splitlines() if line.strip()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES // 2 : -_MOST_LINES // 2] = ["..."]
    return f"{type(error).__name__}: " + "\n".join(lines) if lines else type(error).__name__
