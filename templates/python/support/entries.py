"""An entry: a name that can be called."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from sys import modules
from typing import Any


class _Required:
    def __repr__(self) -> str:
        return "<required>"


REQUIRED = _Required()  # the default of a parameter that follows an output, since Python demands one


def is_tracing() -> Any:
    """Say whether torch.compile is reading this code, which must then not call the binding."""
    compiler = getattr(modules.get("torch"), "compiler", None)
    if not (is_compiling := getattr(compiler, "is_dynamo_compiling", None)):
        return False
    if is_compiling():
        return True
    if f"{__package__}.torch_tracing" not in modules:  # after a trace, this would make PyTorch recompile
        vars(modules[__package__])["is_tracing"] = is_compiling  # which is quicker to ask
    return False


def tuple_attribute(entry: Entry, indices: tuple[int, ...]) -> str:
    """Name the attribute that has those results' named tuple. A tracer's constant cannot be a class."""
    attribute = f"tuple_of_{'_'.join(map(str, indices))}"
    if not hasattr(entry, attribute):
        names = [entry.names[index] for index in indices]
        fields = [f"result_{at}" if name[0] == "_" else name for at, name in enumerate(names)]
        kind = collections.namedtuple(f"{entry.name}_results", fields, rename=True)  # type: ignore[misc]
        kind.__reduce__ = lambda results: (tuple, (list(results),))  # type: ignore  # pickle cannot import it
        setattr(entry, attribute, kind)
    return attribute


def scalar_dtypes(entry: Entry, index: int) -> tuple[str, ...]:
    return tuple({each["parameters"][index]["dtype"] for each in entry.description["overloads"]})


def _import_calls() -> Any:
    from . import calls

    return calls


_calls = functools.cache(_import_calls)  # an import takes a microsecond, but a tracer cannot see into a cache


class Entry:
    def __init__(
        self, library: Any, name: str, names: Sequence[str], roles: Sequence[str], results: tuple[int, ...]
    ) -> None:
        """A role is "input", "optional", "output", "inout", "scalar", "state" or "opaque".

        `results` can always be left out.
        """
        self.name, self.names, self.roles, self.usual_results = name, names, roles, results
        others = "scalar", "state", "opaque"
        self.tensors = tuple(index for index, role in enumerate(roles) if role not in others)
        self.has_handle = "state" in roles or "opaque" in roles  # for which PyTorch's operators have no type
        self.written = tuple(index for index, role in enumerate(roles) if role in ("output", "inout"))
        self.optional = tuple(index for index, role in enumerate(roles) if role == "optional")
        self.library = library
        self.call, self.run = library.bind_entry(name, self)  # see interfaces/python/calls.c
        self.operators: dict[tuple[int, ...], Any] = {}  # PyTorch's, by the arguments that they leave out
        self._tuples: dict[tuple[int, ...], Any] = {}
        library.entries[name] = self

    def general(self, *arguments: Any) -> Any:
        """Make a call that is being traced, or that the binding has handed back."""
        return (_import_calls if is_tracing() else _calls)().call(self, arguments)

    def __call__(self, *arguments: Any) -> Any:
        return (self.general if is_tracing() else self.call)(*arguments)

    @functools.cached_property
    def description(self) -> Any:
        return self.library.kernels[self.name]

    def refuse(self, kind: type[Exception], index: int, complaint: str) -> Exception:
        return kind(f"{self.name}(): argument '{self.names[index]}' {complaint}")

    def tuple_of(self, indices: tuple[int, ...]) -> Any:
        return getattr(self, tuple_attribute(self, indices))

    def returned(self, indices: tuple[int, ...], results: Sequence[Any]) -> Any:
        if len(results) > 1:
            return self.tuple_of(indices)(*results)
        return results[0] if results else None

    def named(self, indices: tuple[int, ...], results: Sequence[Any]) -> Any:
        """Do as `returned` for several results, more quickly than a tracer could follow."""
        if indices not in self._tuples:
            self._tuples[indices] = self.tuple_of(indices)
        return tuple.__new__(self._tuples[indices], results)
