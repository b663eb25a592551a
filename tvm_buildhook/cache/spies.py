"""Reports what running Python code asks of the system.

Audit events tell most of it. A few functions that have none are wrapped, and `source_text` finds the others.
"""

from __future__ import annotations

import contextlib
import glob
import inspect
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from ..util.inputs import Kind

_UNWATCHABLE_EVENTS = (
    "subprocess.",
    "socket.",
    "os.system",
    "os.exec",
    "os.spawn",
    "os.posix_spawn",
    "ctypes.dl",
)
_HARMLESS_EVENTS = ("os.walk", "os.putenv", "os.unsetenv")
# What each function tells about the path that it is given.
_PATH_FUNCTIONS: dict[str, tuple[Kind, ...]] = {
    **dict.fromkeys(["stat", "exists", "isdir", "isfile"], ("presence",)),
    **dict.fromkeys(["lstat", "lexists", "islink"], ("presence", "link")),
    **dict.fromkeys(["readlink", "realpath"], ("link",)),
}
_LOCATION_FUNCTIONS = ("getcwd", "abspath")
_UNWATCHABLE_FUNCTIONS = ("access", "cpu_count")  # which TVM's own Python may call for a source


class Listener(Protocol):
    def is_listening(self) -> bool: ...
    def paused(self) -> contextlib.AbstractContextManager[None]: ...
    def on_path(self, kind: Kind, name: object) -> None: ...
    def on_program(self, event: str) -> None: ...
    def on_write(self, name: str) -> None: ...
    def on_variable(self, name: str) -> None: ...
    def asking_source(self) -> str | None: ...
    def on_location(self) -> None: ...
    def on_unwatchable(self, action: str) -> None: ...
    def untrack(self, reason: str) -> None: ...


class _Status:
    """A file's status, of which we record the type and the size. Its other fields change for no reason."""

    def __init__(self, status: os.stat_result, report: Callable[[str], None]) -> None:
        self._status, self._report = status, report
        # Every test of a file's type reads st_mode. A source that names it is found by its text.
        self.st_size, self.st_mode = status.st_size, status.st_mode

    def __getattr__(self, name: str) -> Any:
        self._report(f"reads {name}")
        return getattr(self._status, name)

    def _whole(self) -> os.stat_result:
        self._report("reads a file's whole status")
        return self._status

    def __getitem__(self, index: int) -> object:
        return self._whole()[index]

    def __repr__(self) -> str:
        return repr(self._whole())

    def __eq__(self, other: object) -> bool:
        return self._whole() == other


class Spies(contextlib.ExitStack):
    """They report within a `with` block."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener

    def __enter__(self) -> Spies:
        sys.addaudithook(self._audit)  # which stays for the life of the process
        for owner, name in _system_functions():
            self._spy_on_call(owner, name, self._note_for(name))
        self._spy_on_environment()
        return self

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        listener = self._listener
        if not listener.is_listening():
            return
        if event == "open" and not isinstance(arguments[0], int):
            if arguments[2] & (os.O_WRONLY | os.O_RDWR):
                listener.on_write(os.fsdecode(arguments[0]))
                listener.on_unwatchable(f"writes {os.fsdecode(arguments[0])}")
            else:
                listener.on_path("content", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            listener.on_path("listing", arguments[0] or ".")
        elif event.startswith(_UNWATCHABLE_EVENTS):
            listener.on_program(event)
        elif event.startswith("os.") and event not in _HARMLESS_EVENTS:
            for name in arguments[: {"os.remove": 1, "os.rename": 2}.get(event, 0)]:
                listener.on_write(os.fsdecode(name))
            listener.on_unwatchable(f"calls {event}")

    def _note_for(self, function: str) -> Callable[..., None]:
        listener = self._listener

        def note(*arguments: Any, **keywords: Any) -> None:
            if function in _LOCATION_FUNCTIONS:
                listener.on_location()
            elif function in _UNWATCHABLE_FUNCTIONS:
                listener.on_unwatchable(f"calls os.{function}")
            else:
                path = arguments[0] if arguments else keywords.get("path", keywords.get("filename"))
                for kind in _PATH_FUNCTIONS[function if keywords.get("follow_symlinks", True) else "lstat"]:
                    listener.on_path(kind, path)

        return note

    def _spy_on_environment(self) -> None:
        listener, environ = self._listener, type(os.environ)

        def note_lookup(_: object, name: object) -> None:
            if isinstance(name, str):
                listener.on_variable(name)

        self._spy_on_call(environ, "__getitem__", note_lookup)
        self._spy_on_call(
            environ, "__iter__", lambda _: listener.untrack("a source reads the whole environment")
        )

    def _spy_on_call(self, owner: object, name: str, note: Callable[..., None]) -> None:
        listener, original = self._listener, getattr(owner, name)

        def spy(*arguments: Any, **keywords: Any) -> Any:
            if not listener.is_listening():
                return original(*arguments, **keywords)
            note(*arguments, **keywords)
            with listener.paused():  # or realpath's look at each folder on the way would make inputs of them
                result = original(*arguments, **keywords)
            is_watched = isinstance(result, os.stat_result) and listener.asking_source()
            return _Status(result, listener.on_unwatchable) if is_watched else result

        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
        setattr(owner, name, staticmethod(spy) if is_static else spy)


def _system_functions() -> Iterator[tuple[object, str]]:
    """Give each function to wrap, with the object on which callers look it up."""
    # The pathlib of Python 3.10, and the glob of 3.13, keep their own references.
    owners = [os, os.path, getattr(pathlib, "_normal_accessor", None), getattr(glob, "_StringGlobber", None)]
    for owner in owners:
        for name in (*_PATH_FUNCTIONS, *_LOCATION_FUNCTIONS, *_UNWATCHABLE_FUNCTIONS):
            function = getattr(owner, name, None)
            # Those in Python call the others, except on Windows.
            if inspect.isbuiltin(function) or (function and (name == "realpath" or os.name == "nt")):
                yield owner, name
