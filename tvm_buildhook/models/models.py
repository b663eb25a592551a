"""A module's models. The rest of this package is slow to import, so a module without any never loads it."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import time
from collections.abc import Callable, Iterator

from ..plan.entries import Array, Entry
from ..plan.request import Request
from ..planning.planner import Planner
from ..planning.survey import Survey
from ..util.errors import BuildError, Failures
from ..util.files import relative_name
from ..util.inputs import Input, Inputs, file_digest
from .importers import Model, open_model, relax_recorder


@contextlib.contextmanager
def _blaming(source: str, name: str) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise BuildError(f'{source}: cannot build the model "{name}": {error}') from None


def _every_second(announce: Callable[[str], None], text: str) -> Callable[[str], None]:
    last = time.monotonic()

    def add(detail: str) -> None:
        nonlocal last
        if time.monotonic() > last + 1:
            last = time.monotonic()
            announce(f"{text}: {detail}")

    return add


def _joined(first: Entry, second: Entry) -> Entry:
    """Join two entries of one name, since kernels() gives each level a model of its own."""
    if {(v.target, v.level) for v in first.variants} & {(v.target, v.level) for v in second.variants}:
        raise BuildError("another model has that name: rename one")
    if first.variants[0].signature.form != second.variants[0].signature.form:
        raise BuildError("it must have the same inputs and outputs for every target")
    return dataclasses.replace(first, variants=(*first.variants, *second.variants))


class Models:
    def __init__(self, request: Request, survey: Survey) -> None:
        self._request, self._has_kernels = request, any(survey.kernels.values())
        self.weights: tuple[Array, ...] = ()
        self.notes: list[str] = []
        items, found = list(survey.inputs.items), dict[object, Model]()
        failures = Failures()
        for name, file in request.module.models.items():
            with failures.caught(), _blaming(file.path, name):
                paths, record = open_model(request.root, file)
                items += [Input("content", relative_name(p, request.root), file_digest(p)) for p in paths]
                found[name] = Model(name, file.path, record, list(survey.kernels), file)
        failures.report()
        for level, offer in survey.models.items():
            for source, model in offer:
                if model not in found:
                    found[model] = Model(model.name, source, relax_recorder(model), [])
                found[model].levels.append(level)
        self._models = list(found.values())
        self.inputs = Inputs(tuple(dict.fromkeys(items)), survey.inputs.untracked)

    def plan(
        self, planner: Planner, put: Callable[[memoryview], str], announce: Callable[[str], None]
    ) -> list[Entry]:
        """Give the entries, and set `weights` and `notes`. `put` stores bytes, and gives their digest."""
        if not self._models:
            return []
        entries = self._plan(planner, put, announce)
        served = {target for entry in entries for target in entry.targets}
        if self.notes and not self._has_kernels and len(served) < len(self._request.backends):
            raise BuildError(f"{self._request.module.name}: a target gets nothing: {'; '.join(self.notes)}")
        self._models.clear()
        gc.collect()  # the files' contents, which each process that compiles would inherit
        return entries

    def _plan(
        self, planner: Planner, put: Callable[[memoryview], str], announce: Callable[[str], None]
    ) -> list[Entry]:
        from .entries import make_entry
        from .weights import Weights

        weights, entries = Weights(self._request.root, put), dict[str, Entry]()
        failures = Failures()
        for model in self._models:
            announce(text := f"importing the model {model.name} from {model.source}")
            with failures.caught(), _blaming(model.source, model.name):
                entry = make_entry(
                    model, self._request, planner, weights, self.notes.append, _every_second(announce, text)
                )
                entries[model.name] = _joined(entries[model.name], entry) if model.name in entries else entry
        failures.report()
        self.weights = tuple(weights.arrays.values())
        return list(entries.values())
