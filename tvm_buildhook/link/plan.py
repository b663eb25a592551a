"""What to link, and the steps that a toolchain makes of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# A "module" is a shared library that is only opened by its path, as a wheel's is. The others are for linking.
Kind = Literal["module", "shared", "static"]
IMPORT_LIBRARY = ".lib"  # goes beside a "shared" DLL


@dataclass(frozen=True)
class CSource:
    """A C file. Its object is left at `output`, and may be one of `objects` in a later plan."""

    path: Path
    output: Path
    defines: tuple[tuple[str, str], ...] = ()
    include_dirs: tuple[Path, ...] = ()  # before the plan's
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class LinkPlan:
    """One library. Symbols have their C names, without Mach-O's underscore."""

    sources: tuple[CSource, ...]
    include_dirs: tuple[Path, ...]
    objects: tuple[Path, ...]
    exports: tuple[str, ...]
    data_exports: tuple[str, ...]
    output: Path
    kind: Kind = "module"


@dataclass(frozen=True)
class Step:
    """A command, run in the link's folder once `files` are written there."""

    command: tuple[str, ...]
    inputs: tuple[str, ...]
    output: str
    files: Mapping[str, str] = field(default_factory=dict)
