"""Tells Make and Ninja, which know only the dates of files, what a module was made from."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ...plan.request import Request
from ...util import resources
from ...util.files import replacing
from ...util.inputs import Inputs
from ...util.versions import tool_versions

# What some reader of depfiles misreads, however it is escaped.
_UNSPELLABLE = re.compile(r"""[\x00-\x1f\\;|*?=%()\[\]'"`&<>^]|(?<!^[A-Za-z]):""")

# tvm-ffi reads this while any source runs, and it changes no kernel.
_LIBRARIES_OWN = {"TVM_FFI_SKIP_DLPACK_C_EXCHANGE_API"}

# The kinds of input that `find_needs` accounts for. With any other, the command runs at every build.
_KNOWN = ("content", "listing", "presence", "link", "variable", "location")


@dataclass(frozen=True)
class Needs:
    files: tuple[Path, ...]
    folders: tuple[Path, ...]  # a folder's date changes when a file appears in it
    always: bool  # there is an input that has no date, so every build must look at it


def _tool_files(request: Request) -> list[Path]:
    """A package's record is in a folder named after its version, so an upgrade removes it."""
    names = [
        *tool_versions(),
        *(name for backend in request.backends for name in backend.tool_versions(request.platform)),
    ]
    files = [resources.PACKAGE / "__init__.py"]
    for name in ("tvm-buildhook", *names):
        for package in metadata.distributions(name=name):
            record = re.search(r"^[^/\n]*\.dist-info/RECORD", package.read_text("RECORD") or "", re.MULTILINE)
            files += [Path(str(package.locate_file(record[0])))] if record else []
    return files


def _folders_of_links(path: Path) -> list[Path]:
    """A link that is pointed at an older file shows only in the date of its own folder."""
    return [step.parent for step in (path, *path.parents) if step.is_symlink()]


def find_needs(request: Request, inputs: Inputs, constants: Sequence[Path]) -> Needs:
    root = request.root
    files, folders = [*request.sources, *request.depends, *constants, *inputs.files(root)], []
    for item in inputs.items:
        path = root / item.name
        if re.fullmatch("<.*>", item.name):  # TVMScript looks for the text of every frame, such as <string>
            continue
        if item.kind == "listing" and item.seen is not None:
            folders.append(path)
        elif item.kind == "link":
            folders += _folders_of_links(path)
        elif item.kind == "presence" and path.is_file():
            files.append(path)
        elif item.kind in ("content", "listing", "presence") and not path.is_file():
            folders.append(next((folder for folder in path.parents if folder.is_dir()), path))
    variables = {item.name for item in inputs.items if item.kind == "variable"} - _LIBRARIES_OWN
    folders += [folder for path in (*files, *folders) for folder in _folders_of_links(path)]
    return Needs(
        tuple(path for path in dict.fromkeys([*files, *_tool_files(request)]) if path.is_file()),
        tuple(dict.fromkeys(folders)),
        always=bool(variables or inputs.untracked) or any(item.kind not in _KNOWN for item in inputs.items),
    )


def _spell(path: Path) -> str:
    return re.sub(r"[ #]", r"\\\g<0>", path.as_posix()).replace("$", "$$")


def write(depfile: Path, stamp: Path, paths: Iterable[Path]) -> None:
    """A path that cannot be spelt becomes one that does not exist, which has the command run every time."""
    names = (_spell(Path(_UNSPELLABLE.sub("_unspellable_", path.as_posix()))) for path in paths)
    with replacing(depfile) as partial:
        partial.write_bytes(os.fsencode(" \\\n  ".join([f"{_spell(stamp)}:", *names]) + "\n"))
