"""Turns what the sources offer into entries, and into the units of work behind them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm_ffi
from tvm import tirx

from ..backends.base import TVM, Backend
from ..cache.local import make_key
from ..plan import sizes
from ..plan.entries import Entry, Unit, Variant
from ..plan.request import Request
from ..plan.signatures import Signature
from ..tir.bounds.placing import STEP_OF_MODEL, line_of
from ..tir.ir import statements
from ..tir.styles import Style
from ..util.c_files import digests
from ..util.changes import FileChanged
from ..util.errors import BuildError, Failures, unknown
from ..util.inputs import file_digest
from ..util.names import ascii_name
from ..util.versions import source_environment
from . import routing
from .levels import Level
from .profiles import profile_of
from .routing import Candidate, Choice
from .safety import Findings
from .selection import in_order
from .signatures import parameter_names
from .survey import Survey


@dataclass(frozen=True)
class Task:
    """All that it takes to compile a unit."""

    unit: Unit
    function_name: str  # in its device code and in TVM's own messages
    candidate: Candidate
    level: Level
    database: Any
    has_checked_arguments: bool  # the dispatcher leaves nothing for TVM's own assertions to catch
    backend: Backend  # the level's, with this kernel's own options
    device_key: str  # like the unit's key, but the same for every platform that has this device


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@functools.cache
def _structure(candidate: Candidate) -> tuple[int, ...]:
    return tuple(tvm_ffi.structural_hash(func, map_free_vars=True) for func in candidate.definition.functions)


@functools.cache
def _fingerprint(candidate: Candidate) -> str:
    """The script has the variables' names, which reach device code. The hash has what it may leave out."""
    definition = candidate.definition
    scripts = [func.script(show_meta=True) for func in definition.functions]
    callees = [var.name_hint for var in definition.callees]
    return _digest(
        scripts, callees, _structure(candidate), [file_digest(file) for file in candidate.llvm_files]
    )


def _dispatcher_checks_all(choice: Choice) -> bool:
    signature, params = choice.signature, choice.candidate.definition.func.params
    known = signature.solve(range(len(params)))
    offsets = [param.ty.elem_offset for param in params if tirx.is_buffer_var(param)]
    return (
        not any(parameter.strides or parameter.kind == "opaque" for parameter in signature.parameters)
        and all(
            name in known for p in signature.parameters for size in p.shape for name in sizes.variables(size)
        )
        and all(isinstance(offset, tirx.IntImm) and offset.value == 0 for offset in offsets)
    )


Family = Mapping[Level, Choice]
"""One overload on one target."""


class Planner:
    def __init__(self, request: Request, survey: Survey) -> None:
        self._request, self._survey = request, survey
        self._tools = {backend.name: backend.tool_versions(request.platform) for backend in request.backends}
        # A source that hooks into TVM can change the code of any kernel, through any of its inputs.
        inputs = uuid.uuid4() if survey.inputs.untracked else (survey.inputs, source_environment())
        self._hooks = inputs if survey.has_hooks else None, survey.installed_hooks
        self._headers = digests(request.c_files.headers, request.root)
        self._compiled: dict[object, list[tuple[Family, dict[Level, Unit]]]] = {}
        self._findings: dict[str, tuple[Candidate, Findings]] = {}
        self.notes: dict[str, None] = {}
        self.tasks: dict[Unit, Task] = {}

    def entry(self, name: str, rivals: Mapping[Level, list[Candidate]]) -> Entry | None:
        suited = {level: [c for c in group if c.suits(level.backend)] for level, group in rivals.items()}
        if not (suited := {level: group for level, group in suited.items() if group}):
            return None
        level, group = next(iter(suited.items()))
        names = tuple(parameter_names(routing.preferred(group, level.backend)[0].definition.func))
        choices = {level: routing.choose(group, names, level.backend) for level, group in suited.items()}
        families: dict[tuple[str, object], dict[Level, Choice]] = {}
        for level, chosen in choices.items():
            for choice in chosen:
                families.setdefault((level.backend.name, choice.signature.form), {})[level] = choice
        has_overloads = len(families) > len({target for target, _ in families})
        units = {key: self.units(family, has_overloads) for key, family in families.items()}
        variants = []
        for level, chosen in choices.items():
            for choice in chosen:
                unit = units[level.backend.name, choice.signature.form][level]
                variants.append(
                    Variant(
                        choice.signature,
                        level.backend.name,
                        level.name,
                        (unit,),
                        is_optional=choice.is_optional,
                    )
                )
        docs = (candidate.definition.doc for group in rivals.values() for candidate in group)
        return Entry(name, next(filter(None, docs), ""), tuple(variants))

    def units(self, family: Family, has_overloads: bool) -> dict[Level, Unit]:
        """Give the units of an earlier kernel that differs from this one only in its names, or new ones."""
        key = tuple(
            (level, _structure(choice.candidate), self._backend(level, choice).code_options())
            for level, choice in family.items()
        )
        for other, units in self._compiled.setdefault(key, []):
            if all(self._can_share(level, family[level], other[level]) for level in family):
                return units
        units = {level: self._unit(level, choice, has_overloads) for level, choice in family.items()}
        self._compiled[key].append((family, units))
        return units

    def _backend(self, level: Level, choice: Choice) -> Backend:
        definition = choice.candidate.definition
        return level.backend.for_kernel(
            definition.name, definition.func.attrs, self._request.module.include_dirs
        )

    def _has_checked_arguments(self, level: Level, choice: Choice) -> bool:
        request = self._request
        is_dispatched = request.runtime.checks_arguments and not level.backend.is_carried(request.platform)
        return is_dispatched and _dispatcher_checks_all(choice)

    def _can_share(self, level: Level, ours: Choice, theirs: Choice) -> bool:
        """TVM's own checks quote a kernel's parameters, so there the names must be the same too."""
        if self._to_compile(ours.candidate)[1] != self._to_compile(theirs.candidate)[1]:
            return False  # our checks quote lines too
        if _fingerprint(ours.candidate) == _fingerprint(theirs.candidate):
            return True
        functions = (choice.candidate.definition.functions for choice in (ours, theirs))
        return self._has_checked_arguments(level, ours) and tvm_ffi.structural_equal(
            *functions, map_free_vars=True
        )

    @functools.cache  # noqa: B019, since a planner lives as long as the process
    def _analysed(self, candidate: Candidate) -> tuple[Candidate, Findings]:
        """Give the first kernel that is the same as this one, as `kernels` may give each level its own."""
        if candidate.style not in (Style.FOR_CPU, Style.FOR_GPU):  # which takes no longer than a look-up
            return candidate, candidate.safety.findings
        stmts = statements([func.body for func in candidate.definition.functions], tirx.Stmt)
        key = make_key("findings", candidate.name, _fingerprint(candidate), list(map(line_of, stmts)))
        if key not in self._findings:
            cache = self._request.device_cache
            if (findings := cache.get(key, Findings) if cache else None) is None:
                findings = candidate.safety.findings
                if cache:
                    with contextlib.suppress(FileChanged):  # the build learns of that with the plan
                        cache.put(key, findings)
            self._findings[key] = candidate, findings
        return self._findings[key]

    @functools.cache  # noqa: B019
    def _to_compile(self, candidate: Candidate) -> tuple[Candidate, Findings]:
        """Give the kernel as this build has it. What is sure to go wrong is refused in any build."""
        first, findings = (
            (candidate, Findings()) if candidate.definition.foreign else self._analysed(candidate)
        )
        if findings.faults:
            line, fault = findings.faults[0]
            raise BuildError(f'{line or candidate.place}: the kernel "{candidate.name}" {fault}')
        if self._request.purpose == "reference":
            return self._analysed(replace(in_order(candidate), keeps_loops=True))
        if not self._request.is_checked and STEP_OF_MODEL not in candidate.definition.func.attrs:
            return replace(candidate, is_trusted=True), Findings()
        self.notes |= dict.fromkeys(f"{candidate.name}: {text}" for text in findings.in_order)
        return first, findings

    def _database(self, candidate: Candidate, level: Level) -> Any:
        """Give only the records that could serve this unit, so that no other changes its key."""
        if self._survey.database is None or not candidate.needs_schedule:
            return None
        part = self._survey.database.part_for(candidate.definition.func, level.target, level.backend)
        return part if part.records else None

    def _unit(self, level: Level, choice: Choice, has_overloads: bool) -> Unit:
        request, backend = self._request, self._backend(level, choice)
        candidate, findings = self._to_compile(choice.candidate)
        has_checked_arguments = self._has_checked_arguments(level, choice)
        # Profilers show a device function's name, and TVM's runtime needs each to be unique.
        name = (
            ascii_name(candidate.name)
            if backend.is_gpu or not has_checked_arguments or request.wants_dumps
            else "kernel"
        )
        if has_overloads and backend.is_gpu and request.runtime == TVM:
            name += f"_{_digest(choice.signature.form)[:8]}"
        database = self._database(candidate, level)
        traces = [record.trace for record in database.records] if database else []
        schedule = candidate.needs_schedule, traces
        checks = findings, findings.texts is not None and request.runtime.name
        content = name, _fingerprint(candidate), checks, backend.name, level.name, *traces
        context = (
            backend.code_options(),
            self._tools[backend.name],
            self._hooks,
            backend.is_gpu and self._headers,
            request.module.strict_math,
        )
        target = backend.target(level.name, request.platform)
        device_key = make_key("device", content, schedule, context, target, request.device_settings)
        is_profiled = request.purpose != "release"
        as_written = _fingerprint(choice.candidate) if is_profiled and not candidate.needs_schedule else None
        unit = Unit(
            key=make_key("unit", device_key, str(level.target), has_checked_arguments, request.code_settings),
            identifier=f"{name[:64]}_{re.sub(r'[^a-z0-9]', '_', level.name)}_{_digest(content)[:12]}",
            target=backend.name,
            level=level.name,
            label=_label(candidate.name, choice.signature if has_overloads else None, level),
            profile=profile_of(choice, as_written) if is_profiled else None,
        )
        task = Task(unit, name, candidate, level, database, has_checked_arguments, backend, device_key)
        self.tasks.setdefault(unit, task)
        return unit


def _label(name: str, signature: Signature | None, level: Level) -> str:
    where = level.name if level.name == level.backend.name else f"{level.backend.name} ({level.name})"
    return f'kernel "{name}"{f" {signature}" if signature else ""} for {where}'


def _check_options(request: Request, entries: Mapping[str, Entry], defined: Mapping[str, object]) -> None:
    module = request.module
    tables: dict[str, Mapping[str, object]] = {
        "leading-axes": module.leading_axes,
        "read-only": module.read_only,
    }
    for backend in module.backends:
        tables |= {f"{backend.name}.{key}": table for key, table in backend.kernel_tables().items()}
    for key, table in tables.items():
        if request.is_whole and (strays := table.keys() - defined.keys()):
            raise BuildError(f"{module.name}: {key}: {unknown('kernel', min(strays), defined)}")
    for name in module.leading_axes.keys() & entries.keys():
        signatures = [signature for signature, _ in entries[name].overloads]
        if not any(signature.has_leading_axes for signature in signatures):
            raise BuildError(
                f'{module.name}: leading-axes.{name}: no tensor has "{module.leading_axes[name]}" '
                f"as its first size, in {name}{signatures[0]}"
            )


def plan_entries(
    request: Request, survey: Survey, planner: Planner, models: Sequence[Entry], failures: Failures
) -> tuple[Entry, ...]:
    """Give the kernels' entries together with those of the models."""
    by_name: dict[str, dict[Level, list[Candidate]]] = {}
    for level, offer in survey.kernels.items():
        for candidate in offer:
            by_name.setdefault(candidate.name, {}).setdefault(level, []).append(candidate)
    entries = {model.name: model for model in models}
    for name, rivals in sorted(by_name.items()):
        with failures.caught():
            if name in entries:
                raise BuildError(f'{request.module.name}: "{name}" is both a kernel and a model: rename one')
            routing.check_agreement(list(dict.fromkeys(c for group in rivals.values() for c in group)))
            if entry := planner.entry(name, rivals):
                entries[name] = entry
    if failures.messages:  # the checks below would only repeat them in other words
        return tuple(entries.values())
    for backend in request.backends if request.has_all_entries else ():
        if not any(backend.name in entry.targets for entry in entries.values()):
            why = (
                "none of its kernels suits it"
                if by_name or models
                else "its sources define no public PrimFunc"
            )
            raise BuildError(f'{request.module.name}: the target "{backend.name}" gets no kernel: {why}')
    _check_options(request, entries, by_name)
    return tuple(entries[name] for name in sorted(entries))
