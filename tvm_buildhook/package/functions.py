"""Writes an entry's Python function. It has the signature and the docstring, and torch.compile traces it."""

from __future__ import annotations

import itertools

from ..plan.entries import Entry
from .docstrings import docstring


def render(entry: Entry, returns: bool) -> str:
    parameters, handle = entry.parameters, f"_tbh_entry_{entry.name}"
    names = tuple(parameter.name for parameter in parameters)
    with_defaults = itertools.dropwhile(
        lambda p: not (p.is_written or p.has_default or p.default), parameters
    )
    defaults = {p.name: "=None" if p.is_written or p.has_default else "=_tbh.REQUIRED" for p in with_defaults}
    defaults |= {p.name: f"={p.default}" for p in parameters if p.default}
    roles = tuple(
        "optional" if p.has_default else p.role if p.kind == "tensor" else p.kind for p in parameters
    )
    facts = ", ".join(map(repr, (entry.name, names, roles, tuple(entry.results))))
    return "\n".join(
        [
            f"{handle} = _tbh.Entry(_tbh_library, {facts})",
            "",
            "",
            f"def {entry.name}({', '.join(name + defaults.get(name, '') for name in names)}):",
            docstring(entry, returns),
            '    if "torch" in _tbh_modules and _tbh.is_tracing():',
            f"        return {handle}.general({', '.join(names)})",
            f"    return {handle}.call({', '.join(names)})",
            "",
        ]
    )
