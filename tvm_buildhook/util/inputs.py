"""What a module's sources looked at while they ran, and whether it is still the same.

Editable installs carry a copy of this file, so it imports only the standard library.
"""

from __future__ import annotations

import glob
import hashlib
import os
import re
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal

Kind = Literal[
    "content", "stamp", "configuration", "listing", "matches", "presence", "link", "module", "variable",
    "location",
]  # fmt: skip


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def matches(root: Path, pattern: str) -> list[Path]:
    """Give the files that a name or glob stands for."""
    if (root / pattern).is_file():  # first, since a real name may hold [ or *
        return [root / pattern]
    names = sorted(glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    return [root / name for name in names if (root / name).is_file() and "__pycache__" not in name]


def observe(kind: Kind, name: str, root: Path) -> str | None:
    """Give what an input is now, or None if there is no such thing."""
    path = root / name
    try:
        if kind == "content":
            return file_digest(path) if path.is_file() else None
        if kind == "stamp":  # for a file that is too large to read each time
            status = path.stat()
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if kind == "configuration":  # our tables of a TOML file, and no other tool's
            tables = re.split(rb"\n(?=\s*\[)", path.read_bytes())
            return hashlib.sha256(b"".join(t.strip() for t in tables if b"buildhook" in t)).hexdigest()
        if kind == "matches":
            return ascii([str(match) for match in matches(root, name)])
        if kind == "listing":
            entries = sorted(path.iterdir())
            return ascii([(e.name, e.is_dir(), e.is_file(), e.is_symlink()) for e in entries])
        if kind == "link":
            return ascii((path.is_symlink() and str(path.readlink()), os.path.realpath(path)))
        if kind == "presence":
            return "folder" if path.is_dir() else f"{path.stat().st_size} bytes"
    except OSError:
        return None
    if kind == "module":  # where the interpreter's own path leads
        spec = PathFinder.find_spec(name)
        return ascii(spec.origin or list(spec.submodule_search_locations or ())) if spec else None
    if kind == "variable":  # hashed, since it may be a secret
        value = os.environ.get(name)
        return None if value is None else hashlib.sha256(ascii(value).encode()).hexdigest()
    return str(root)  # "location", for a source that knows where the project is


@dataclass(frozen=True)
class Input:
    kind: Kind
    name: str  # a path inside the project is relative, so that a copy of the project has the same inputs
    seen: str | None

    def changed(self, root: Path) -> bool:
        return observe(self.kind, self.name, root) != self.seen


@dataclass(frozen=True)
class Inputs:
    items: tuple[Input, ...]
    untracked: str | None  # what else the sources may depend on; if anything, every build runs them

    def unchanged(self, root: Path) -> bool:
        return self.untracked is None and not any(item.changed(root) for item in self.items)

    def files(self, root: Path) -> list[Path]:
        return [root / item.name for item in self.items if item.kind == "content" and item.seen]
