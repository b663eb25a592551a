"""Runs a module's sources, and collects what they offer to each level of each target."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tvm import tirx

from .. import tvm_patches
from ..backends import BACKENDS
from ..cache.tracking import Tracker
from ..plan.request import Request
from ..sources import definitions
from ..sources.definitions import Data, Definition, Found, RelaxModel
from ..sources.foreign import Foreign, Guest, start_guest
from ..sources.running import Sources
from ..tir import foreign
from ..tvm_patches import defaults
from ..tvm_patches.comparisons import Comparisons
from ..util.errors import Failures
from ..util.files import relative_name
from ..util.inputs import Inputs
from .gradients import add_derived
from .levels import Level, levels_of
from .plain_loops import scheduled_form
from .routing import Candidate, no_target_error


@dataclass(frozen=True)
class Survey:
    kernels: dict[Level, list[Candidate]]
    models: dict[Level, list[tuple[str, RelaxModel]]]  # each with its source
    data: list[Data]
    inputs: Inputs
    has_hooks: bool  # a source changed how TVM compiles
    installed_hooks: list[str]  # the digests of the installed modules that did
    database: Any  # MetaSchedule's, or None


def _run_source(
    request: Request, path: Path, sources: Sources, levels: list[Level], failures: Failures
) -> Iterator[tuple[Level, Candidate | Data | RelaxModel]]:
    """Give what one source offers. Each of its kernels must suit some declared target."""
    source, module = relative_name(path, request.root), sources.load(path)

    def offered(found: list[Found]) -> list[Candidate | Data | RelaxModel]:
        return [
            Candidate(source, item, request.module) if isinstance(item, Definition) else item
            for item in found
        ]

    with sources.running(path):
        if is_by_target := definitions.has_kernels_function(module):
            offers = {
                level: offered(definitions.from_kernels_function(module, level.target)) for level in levels
            }
        else:
            offers = dict.fromkeys(levels, offered(definitions.from_variables(module)))
    pairs = [(level, item) for level, items in offers.items() for item in items]
    # kernels() was not called for the targets that this build leaves out, and they might take anything.
    if not is_by_target or request.backends == request.module.backends:
        candidates = [(level, item) for level, item in pairs if isinstance(item, Candidate)]
        suited = {
            candidate.name
            for level, candidate in candidates
            for backend in ([level.backend] if is_by_target else request.module.backends)
            if candidate.suits(backend) or scheduled_form(candidate, backend).suits(backend)
        }
        for _, candidate in candidates:
            if candidate.name not in suited and request.wants(candidate.name):
                failures.messages.append(str(no_target_error(candidate)))
    yield from pairs


def _check_defaults(kernels: dict[Level, list[Candidate]], failures: Failures) -> None:
    overloads: dict[str, list[tirx.PrimFunc]] = {}
    for candidate in dict.fromkeys(each for candidates in kernels.values() for each in candidates):
        overloads.setdefault(candidate.name, []).append(candidate.definition.func)
    for name, functions in overloads.items():
        with failures.caught():
            defaults.check_defaults(name, functions)


def _load_database(request: Request, tracker: Tracker) -> Any:
    if not request.module.tuning_database:
        return None
    from ..schedule.tuned import FILES, load_database

    folder = request.root / request.module.tuning_database
    for file in FILES:
        tracker.note_path("content", folder / file)
    return load_database(folder)


def _files_of_kernels(request: Request, kernels: dict[Level, list[Candidate]]) -> list[Path]:
    """Give the files that compiling reads, which no source need have opened."""
    files: dict[Path, None] = {}
    for level, candidates in kernels.items():
        for each in candidates:
            backend = level.backend.for_kernel(
                each.name, each.definition.func.attrs, request.module.include_dirs
            )
            files |= dict.fromkeys((*each.llvm_files, *backend.headers()))
    return list(files)


def _survey_foreign(
    request: Request, guest: Guest, levels: list[Level], tracker: Tracker, failures: Failures
) -> Survey:
    report, by_place = guest.report, {(level.backend.name, level.name): level for level in levels}
    kernels: dict[Level, list[Candidate]] = {level: [] for level in levels}
    for offer in report.offers:
        level, outline = by_place[offer.place], offer.outline
        is_optional = not level.backend.is_gpu and any(BACKENDS[name].is_gpu for name in offer.targets)
        func = foreign.outline(outline.parameters, outline.digest).with_attr(outline.attributes)
        definition = Definition(offer.name, func, {}, outline.doc, Foreign(guest, offer, is_optional))
        kernels[level].append(Candidate(offer.source, definition, request.module))
    add_derived(request, kernels, failures)
    data = [Data(*pair) for pair in guest.arrays()]
    tracker.note_files(_files_of_kernels(request, kernels))
    ours = tracker.inputs()
    inputs = Inputs((*report.inputs.items, *ours.items), report.inputs.untracked or ours.untracked)
    return Survey(kernels, {level: [] for level in levels}, data, inputs, report.has_hooks, [], None)


def survey_module(request: Request, announce: Callable[[str], None], failures: Failures) -> Survey:
    """A source that fails offers nothing, and its fault goes to `failures`."""
    tvm_patches.install()
    tracker, levels = Tracker(request.root), levels_of(request)
    if request.environment and request.sources:
        return _survey_foreign(
            request, start_guest(request, request.environment, announce), levels, tracker, failures
        )
    sources, comparisons, data = Sources(tracker), Comparisons(tracker, failures), list[Data]()
    kernels: dict[Level, list[Candidate]] = {level: [] for level in levels}
    models: dict[Level, list[tuple[str, RelaxModel]]] = {level: [] for level in levels}
    with comparisons.watching(), tracker.watching():
        for path in request.sources:
            announce(f"running {relative_name(path, request.root)}")
            offered = []
            with failures.caught():
                offered = list(_run_source(request, path, sources, levels, failures))
            for level, item in offered:
                if isinstance(item, Data):
                    data.append(item)
                elif isinstance(item, RelaxModel):
                    models[level].append((relative_name(path, request.root), item))
                else:
                    kernels[level].append(item)
    _check_defaults(kernels, failures)
    comparisons.refuse_guesses({each.definition.func for offer in kernels.values() for each in offer})
    announce(f"reading the kernels of {request.module.name}")
    if request.purpose != "reference":
        for level, offer in kernels.items():
            offer[:] = [scheduled_form(candidate, level.backend) for candidate in offer]
    add_derived(request, kernels, failures)
    tracker.note_files(_files_of_kernels(request, kernels))
    database = _load_database(request, tracker)
    hooks = tracker.has_hooks, tracker.installed_hooks
    return Survey(kernels, models, data, tracker.inputs(), *hooks, database)
