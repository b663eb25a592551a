"""The `inspect` command: what a wheel or a library of any platform holds. None of its code is run."""

from __future__ import annotations

import json
from pathlib import Path

from .extract import write_payloads
from .libraries import find_libraries
from .report import describe
from .text import render

JSON_FORMAT = 1  # raised when a key changes its meaning or goes; not when one is added


def inspect(path: Path, *, as_json: bool, extract: Path | None) -> str:
    """Give the text to print. Nothing is extracted unless the whole input is sound."""
    reports, payloads = describe(find_libraries(path))
    written = [] if extract is None else [str(file) for file in write_payloads(payloads, extract)]
    if as_json:
        return json.dumps({"format": JSON_FORMAT, "libraries": reports, "extracted": written}, indent=2)
    return render(reports, None if extract is None else written)
