"""Records what the kernel sources depend on, so that a later build can skip running them.

Files, folders, links and environment variables are recorded as they are used. Whatever else a source asks
of the system, or may ask of native code, makes the module *untracked*: every build then runs its sources.
Its kernels are cached all the same.
"""

from __future__ import annotations

import ast
import contextlib
import inspect
import os
import re
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..util import resources
from ..util.changes import TICK, Watch, current_watch
from ..util.files import relative_name
from ..util.inputs import Input, Inputs, Kind, file_digest, observe
from ..util.telemetry import OPT_OUTS
from .monkey_patches import files_behind
from .source_text import WATCHABLE_IMPORTS, scan
from .spies import Spies

# These look at files and dates to import a module, to find a function's text for TVMScript, or to write a
# log. Nothing that they see on the way reaches a kernel.
_MACHINERY = frozenset(
    ["importlib._bootstrap", "importlib._bootstrap_external", "inspect", "linecache", "logging"]
)
# A folder's stamp changes with each file in it, so these are compared at each look instead.
_WITHOUT_STAMP = ("listing", "presence", "link")
_KNOWN_PACKAGES = WATCHABLE_IMPORTS | sys.stdlib_module_names | {"tvm_ffi", "tvm_buildhook"}


def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), str(resources.PACKAGE)]
    folders += [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages", ".zip"))]
    return tuple(os.path.join(folder, "") for folder in folders)  # noqa: PTH118


class Tracker:
    def __init__(
        self, root: Path, imports: frozenset[str] = frozenset(), hooks: frozenset[str] = frozenset()
    ) -> None:
        """Another compiler has more `imports` that can be watched, and more `hooks`."""
        self.root = root
        self._watchable, self._hooks = WATCHABLE_IMPORTS | imports, hooks
        self._libraries = imports | {"tvm", "tvm_ffi"}
        self.has_hooks = False
        self.installed_hooks: list[str] = []
        self._installed = _installed_folders()
        self._seen: dict[tuple[Kind, str], str | None] = {}
        self._untracked: str | None = None
        self._imports: dict[str, str] = {}  # each top-level package, and a file that imports it
        self._own_files: set[str] = set()
        self._own_packages: set[str] = set()
        self._installed_modules: set[str] = set()
        self._installed_users: set[str] = set()  # the files of those that import TVM
        self._found_on_path: list[str] = []
        self._active = self._has_run_program = False
        self._started = time.time_ns() - TICK
        self._files = Watch()
        self._new_files: set[Path] = set()  # written since the sources started, perhaps by their native code
        self._written: dict[Path, str | None] = {}  # each with its digest before that

    def inputs(self) -> Inputs:
        for name, file in self._imports.items():
            if name not in self._watchable and name not in self._own_packages:
                self.untrack(f"{file} imports {name}")
        for name in sorted(self._installed_modules):  # such as the other half of a namespace package
            if name.partition(".")[0] in self._own_packages - self._watchable:
                self.untrack(f"a source imports the installed module {name}")
        for name in self._found_on_path:  # only now is sys.path as a later build will have it
            self._record("module", name)
        current_watch().merge(self._files)
        return Inputs(tuple(Input(*key, seen) for key, seen in self._seen.items()), self._untracked)

    def untrack(self, reason: str) -> None:
        self._untracked = self._untracked or reason

    def is_installed(self, path: str) -> bool:
        """Such files are not recorded: in an isolated build they are gone before anyone could look again."""
        return (path + os.sep).startswith(self._installed)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with Spies(self):
            self._active = True
            try:
                yield
            finally:
                self._active = False
        self._note_patches()
        self._forget_own_files()

    def _forget_own_files(self) -> None:
        """What a source does to a file is no accident. One that does anything is untracked already."""
        for path in self._new_files if self._untracked else ():
            if self._has_run_program or not path.exists() or not path.is_relative_to(self.root):
                self._files.forget(path)
        for path, before in self._written.items():
            self._files.forget(path)
            if before is not None and before == observe("content", str(path), self.root):
                self._files.note_rewritten(path)

    def _note_patches(self) -> None:
        """A function that a source has put into the compiler is a hook like any other."""
        files = files_behind(self._libraries)
        self.has_hooks |= not files.isdisjoint(self._own_files)
        self.installed_hooks += [file_digest(Path(file)) for file in sorted(files & self._installed_users)]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        active, self._active = self._active, False
        try:
            yield
        finally:
            self._active = active

    def _record(self, kind: Kind, name: str) -> None:
        if (kind, name) in self._seen and (kind not in _WITHOUT_STAMP or self._untracked):
            return
        with self.paused():
            now = observe(kind, name, self.root)
        if self._seen.setdefault((kind, name), now) != now:
            self._files.note_changed(self.root / name)

    def _pin_location(self) -> None:
        """Note that a copy of the project somewhere else might see other inputs."""
        self._record("location", "")

    def note_path(self, kind: Kind, name: str | os.PathLike[str]) -> None:
        with self.paused():
            path = spelt = Path(name).absolute()
            if ".." in spelt.parts:  # after a symbolic link, ".." is not what it looks like
                path = Path(os.path.realpath(spelt))
            if self.is_installed(str(path)):
                return
            if kind == "link" or path != spelt:
                self._record("link", relative_name(spelt, self.root))
            if not path.is_relative_to(self.root):
                self._pin_location()
            if kind == "content" and os.path.exists(path) and not (path.is_file() or path.is_dir()):  # noqa: PTH110
                self.untrack(f"a source reads {path}, which is not a regular file")
            if kind == "content":
                self._files.add(spelt)
                if os.path.isfile(spelt) and spelt.stat().st_mtime_ns >= self._started:  # noqa: PTH113
                    self._new_files.add(spelt)
            self._record(kind, relative_name(path, self.root))

    def note_files(self, files: Iterable[Path]) -> None:
        """Note files that native code will read."""
        for file in files:
            if self.is_installed(str(file)):
                self.untrack(f"a kernel may read {file}, which is installed")
            self.note_path("content", file)

    def note_own_module(self, name: str, path: str, tree: ast.AST) -> None:
        """Look through one of the user's own modules for what cannot be watched."""
        self.note_own_name(name)
        self._own_files.add(path)  # spelt as its frames will have it
        file, findings = relative_name(Path(path), self.root), scan(tree, str(self.root), self._hooks)
        self._imports.update(dict.fromkeys(findings.imports, file))
        self.has_hooks |= findings.has_hooks
        if findings.knows_location:
            self._pin_location()
        for used in findings.unwatchable:
            self.untrack(f"{file} uses {used}")

    def note_own_name(self, name: str) -> None:
        self._own_packages.add(name.partition(".")[0])

    def note_installed_module(self, name: str, file: Path) -> None:
        self._installed_modules.add(name)
        if file.suffix == ".py" and name.partition(".")[0] not in _KNOWN_PACKAGES:
            with self.paused(), contextlib.suppress(OSError, SyntaxError, ValueError):
                text = file.read_bytes()
                if re.search(rb"(import|from) +tvm", text):
                    self._installed_users.add(str(file))
                    self._files.add(file)  # its digest may become a part of every key
                    if scan(ast.parse(text), "").has_hooks:
                        self.installed_hooks.append(file_digest(file))

    def note_module_on_path(self, name: str) -> None:
        """Note a module that PYTHONPATH or a .pth file led to. In another environment it may be another."""
        self._found_on_path.append(name)

    # What the spies report.

    def asking_source(self) -> str | None:
        """Name the user's file for which the current call is made, unless it is only Python's machinery."""
        frame = inspect.currentframe()
        while frame and frame.f_globals.get("__name__") not in _MACHINERY:
            if frame.f_code.co_filename in self._own_files:
                return relative_name(Path(frame.f_code.co_filename), self.root)
            frame = frame.f_back
        return None

    def is_listening(self) -> bool:
        return self._active

    def on_path(self, kind: Kind, name: object) -> None:
        if not isinstance(name, str | bytes | os.PathLike) or "\0" in os.fsdecode(name):
            return  # a descriptor's file was noted when it was opened
        with self.paused():
            path = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
        if self.is_installed(path):
            self.on_unwatchable(f"looks at {path}, which is installed")
        elif kind != "link" or self.asking_source():
            self.note_path(kind, os.fsdecode(name))

    def on_program(self, event: str) -> None:
        self._has_run_program = True
        self.untrack(f"a source calls {event}")

    def on_write(self, name: str) -> None:
        with self.paused():
            if (path := Path(name).absolute()) not in self._written and self.asking_source():
                self._written[path] = observe("content", str(path), self.root)

    def on_variable(self, name: str) -> None:
        if name not in OPT_OUTS:  # which the build sets itself
            self._record("variable", name)
        with self.paused():
            if str(self.root) in os.environ.get(name, ""):
                self._pin_location()

    def on_location(self) -> None:
        if self.asking_source():
            self._pin_location()

    def on_unwatchable(self, action: str) -> None:
        if self._active and (file := self.asking_source()):
            self.untrack(f"{file} {action}")
