"""Searches for quicker schedules, and keeps those that are right and beat the default."""

from __future__ import annotations

import dataclasses
import re
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..config.modules import ModuleConfig
from ..config.settings import Extra
from ..plan.entries import Entry, Unit, Variant
from ..util.files import replacing
from . import replay, sizes
from .arguments import Arguments, Maker, Style, obstacle, shapes_of
from .bench import Examples, format_time
from .calls import Call, find_devices, time_calls
from .cases import Sample, tolerances
from .own import Check, load_checks
from .project import Project, Subject, overload_text, target_of
from .references import written_names
from .sandbox import CallFailed

if TYPE_CHECKING:
    from .search import Build

EXTRAS = (Extra("tune", "tune", "xgboost", ""), Extra("tune", "tune", "psutil", ""))
_FOLDER = "tuning"  # for a module that names none
_GAIN = 0.9  # a schedule must take less than this share of the time of what it replaces
_LEAST_SECONDS = 20  # that are worth starting a search with
_LEAST_SHARE = 0.05  # of a model's time, for one of its kernels to be tuned
_FINALISTS = 3

_search: Any = None  # in its sandbox


def _ask_search(method: str, *arguments: Any) -> Any:
    global _search
    if method == "open":
        from .search import Search

        _search = Search(*arguments)
        return None
    return getattr(_search, method)(*arguments)


@dataclass(frozen=True)
class _Job:
    """One kernel, at one set of sizes, on one device."""

    subject: Subject
    label: str
    device: str
    units: tuple[Unit, ...]  # one for each level
    shapes: Sequence[Any]  # of its tensors, and the values of its scalars
    check: Check
    example: tuple[Entry, Variant] | None  # unless it is a model's


@dataclass(frozen=True)
class _Runner:
    """Runs the builds of one kernel on its example, and knows what they must give."""

    project: Project
    job: _Job
    arguments: Arguments

    def calls(self, builds: Sequence[Build]) -> list[Call]:
        entries = [
            Entry(f"kernel_{at}", "", tuple(variant for variant, _ in build))
            for at, build in enumerate(builds)
        ]
        codes = {variant.units[0]: code for build in builds for variant, code in build}
        file = self.project.link(self.job.subject.built.request, entries, codes)
        return [Call(file, entry.name, self.arguments, self.job.device) for entry in entries]

    def expect(self, default: Call, variant: Variant) -> replay.Case:
        expected = self.project.sandbox.call(default.results, written_names(variant.signature))
        (limits,) = tolerances(
            [Sample("", None, self.arguments, expected)], variant, "float32", self.job.check
        )
        return replay.Case("", "", "", (), self.arguments, expected, *limits)

    def is_right(self, call: Call, case: replay.Case) -> bool:
        return replay.compare(case, self.project.sandbox.call(call.results, list(case.expected))).share <= 1

    def times(self, calls: Sequence[Call], seconds: float) -> list[list[float]]:
        return self.project.sandbox.call(time_calls, calls, seconds)


def _is_quicker(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    return all(measure(ours) < _GAIN * measure(theirs) for measure in (min, statistics.median))


class Tuner:
    def __init__(self, project: Project, given: Mapping[str, int], end: float) -> None:
        self._project, self._end = project, end
        self._declared = {module.name: module for module in project.modules}
        project.modules = tuple(dataclasses.replace(module, tuning_database="") for module in project.modules)
        self._subjects = project.subjects()
        self._examples, self._checks = Examples(project, self._subjects, given), load_checks(project.root)
        self._given, self._searcher = given, project.new_sandbox(has_tvm=True)
        self._opened: Subject | None = None

    def _jobs(self, subject: Subject, entry: Entry) -> Iterator[_Job | str]:
        """Yield each, or why there is none."""
        for signature, variants in entry.overloads:
            for device, variant in {
                target_of(d): (d, v) for d, v in reversed([*self._project.places(variants)])
            }.values():
                which, alike = (
                    overload_text(entry, signature),
                    [v for v in variants if v.target == variant.target],
                )
                label = f"{entry.name}{f'({which})' * bool(which)} on {device}"
                if why := obstacle(signature):
                    yield f"{label}: not tuned, since {why}"
                elif entry.is_model:
                    yield from self._jobs_of_model(subject, entry, alike, device, label)
                elif (profile := variant.units[0].profile) and profile.as_written:
                    yield f"{label}: not tuned, since it is compiled as it is written"
                else:
                    values = sizes.for_timing(variant, self._given)
                    label += f" for {sizes.text_of(values)}" * bool(values)
                    units, shapes = tuple(v.units[0] for v in alike), sizes.shapes_at(signature, values)
                    yield _Job(
                        subject,
                        label,
                        device,
                        units,
                        shapes,
                        self._checks.get(entry.name, Check()),
                        (entry, variant),
                    )

    def _jobs_of_model(
        self, subject: Subject, entry: Entry, variants: Sequence[Variant], device: str, label: str
    ) -> Iterator[_Job | str]:
        if names := sorted(
            set(sizes.names_in(variants[0].signature))
            & variants[0].signature.solve(variants[0].signature.inputs).keys()
        ):
            yield f"{label}: not tuned, since a model needs fixed sizes: set {', '.join(names)} in models.{entry.name}.sizes"
            return
        try:
            call = Call(
                subject.file, entry.name, self._examples.find(subject, entry, variants[0], device), device
            )
            steps = self._project.sandbox.call(call.time_by_step, 0.2)
        except CallFailed as failure:
            yield f"{label}: not tuned, since it does not run: {failure}"
            return
        spent = {
            number: sum(seconds for other, _, seconds in steps if other == number) for number, _, _ in steps
        }
        shapes = {number: shapes for number, shapes, _ in steps}
        for number in sorted(spent, key=lambda number: -spent[number]):
            units, share = (
                tuple(variant.units[number] for variant in variants),
                spent[number] / sum(spent.values()),
            )
            if share >= _LEAST_SHARE and (profile := units[0].profile) and not profile.as_written:
                yield _Job(
                    subject,
                    f"{label}: {profile.name} ({share:.0%} of its time)",
                    device,
                    units,
                    shapes[number],
                    Check(),
                    None,
                )

    def run(self) -> Iterator[str]:
        """Yield a line for each kernel. Each gets an equal share of the time that is left."""
        found = [
            job for s in self._subjects for entry in s.built.contents.entries for job in self._jobs(s, entry)
        ]
        yield from (why for why in found if isinstance(why, str))
        jobs = [job for job in found if isinstance(job, _Job)]
        for done, job in enumerate(jobs):
            left = self._end - time.monotonic()
            if done and left < _LEAST_SECONDS / 4:
                yield f"{job.label}: not tuned, since the time is up (name the kernels, or give more --minutes)"
                continue
            try:
                yield f"{job.label}: {self._tune(job, time.monotonic() + min(left, max(left / (len(jobs) - done), _LEAST_SECONDS)))}"
            except CallFailed as failure:
                self._searcher.close()
                self._opened = None
                yield f"{job.label}: not tuned, since {failure}"

    def _ask(self, method: str, *arguments: Any) -> Any:
        return self._searcher.call(_ask_search, method, *arguments)

    def _start(self, job: _Job) -> tuple[_Runner, Build, Build | None]:
        project = self._project
        project.progress.status(f"tuning {job.label}: timing the default")
        project.sandbox.seconds = self._searcher.seconds = None
        if self._opened is not job.subject:
            self._searcher.close()  # a module's sources get a process to themselves
            threads = project.sandbox.call(find_devices, job.subject.file)["threads"]
            self._ask(
                "open",
                job.subject.built.request,
                self._folder(job.subject.config),
                project.settings.jobs,
                threads,
            )
            self._opened = job.subject
        arguments = self._examples.find(job.subject, *job.example, job.device) if job.example else None
        shapes = shapes_of(job.example[1].signature, arguments) if job.example and arguments else job.shapes
        default, known = self._ask(
            "start", job.units, tuple(s if isinstance(s, tuple) else None for s in shapes)
        )
        signature = default[-1][0].signature
        if arguments is None:
            scalars = {p.name: value for p, value in zip(signature.parameters, shapes, strict=True)}
            arguments = Maker(signature, False, job.label, 0, scalars).make({}, Style("indices"))
        return _Runner(project, job, arguments), default, known

    def _tune(self, job: _Job, end: float) -> str:
        runner, default, known = self._start(job)
        (base,) = runner.calls([default])
        case = runner.expect(base, default[-1][0])
        usual = statistics.median(runner.times([base], 0.2)[0])
        self._project.sandbox.seconds = 10 + 40 * usual
        found: dict[int, tuple[float, Build]] = {}
        tried = wrong = 0
        times: list[float | None] = []
        end -= 2  # for the last comparison
        while (not tried or time.monotonic() < end) and (size := self._ask("propose", times)):
            times, jobs = [], self._project.settings.jobs
            while len(times) < size and (not tried or time.monotonic() < end):
                best = (
                    format_time(min((seconds for seconds, _ in found.values()), default=0)) if found else "-"
                )
                self._project.progress.status(
                    f"tuning {job.label}: {tried} tried, best {best}, default {format_time(usual)}, {max(end - time.monotonic(), 0):.0f} s left"
                )
                numbers = range(tried, tried + min(jobs, size - len(times)))
                builds = self._ask("compile", numbers, min(max(end - time.monotonic(), 10), 30))
                calls = iter(runner.calls([build for build in builds if build]) if any(builds) else ())
                for number, build in zip(numbers, builds, strict=True):
                    times.append(None)
                    try:
                        if build and runner.is_right(call := next(calls), case):
                            times[-1] = seconds = statistics.median(runner.times([call], 0.05)[0])
                            found[number] = seconds, build
                        else:
                            wrong += bool(build)
                    except CallFailed:
                        continue
                tried += len(numbers)
        tally = (
            f"{tried} tried"
            + f", {wrong} wrong" * bool(wrong)
            + f", {tried - wrong - len(found)} failed" * (tried > wrong + len(found))
        )
        best_first = sorted(found, key=lambda number: found[number][0])[:_FINALISTS]
        return f"{self._decide(runner, case, default, known, {number: found[number][1] for number in best_first})} ({tally})"

    def _decide(
        self,
        runner: _Runner,
        case: replay.Case,
        default: Build,
        known: Build | None,
        finalists: Mapping[int, Build],
    ) -> str:
        """Time them again by turns, since the best of many single timings is partly luck."""
        self._project.sandbox.seconds = None
        builds: dict[int | str, Build] = {"default": default, **({"known": known} if known else {})} | dict(
            finalists.items()
        )  # type: ignore[assignment]
        calls = dict(zip(builds, runner.calls(list(builds.values())), strict=True))
        samples = dict(zip(calls, runner.times(list(calls.values()), 1.5), strict=True))
        seconds = {key: statistics.median(each) for key, each in samples.items()}
        is_known_good = (
            bool(known)
            and _is_quicker(samples["known"], samples["default"])
            and runner.is_right(calls["known"], case)
        )
        best, usual = (
            min(finalists, key=lambda number: seconds[number], default=None),
            format_time(seconds["default"]),
        )
        if best is not None and _is_quicker(samples[best], samples["known" if is_known_good else "default"]):
            self._ask("record", best, seconds[best])
            self._declare(runner.job.subject.config)
            return f"kept a schedule: {format_time(seconds[best])}, and the default takes {usual}"
        if is_known_good:
            return (
                f"its recorded schedule stays: {format_time(seconds['known'])}, and the default takes {usual}"
            )
        if known:
            self._ask("record", None, 0)
            return f"removed its recorded schedule, which does not beat the default: {format_time(seconds['known'])} against {usual}"
        return f"the default stays: {usual}" + (
            f", and the best found takes {format_time(seconds[best])}" if best is not None else ""
        )

    def _folder(self, module: ModuleConfig) -> Path:
        return self._project.root / (self._declared[module.name].tuning_database or _FOLDER)

    def _declare(self, module: ModuleConfig) -> None:
        """Name the folder in the module's table, so that builds use it."""
        root, line = self._project.root, f'tuning-database = "{_FOLDER}"'
        if self._declared[module.name].tuning_database:
            return
        self._declared[module.name] = dataclasses.replace(module, tuning_database=_FOLDER)
        file = root / "pyproject.toml"
        text = file.read_bytes().decode() if file.is_file() else ""
        table = r"""^\[\[tool\.tvm-buildhook\.modules\]\].*\n(?:(?![ \t]*\[).*\n)*?"""
        if match := re.search(
            table + rf"""([ \t]*)name *= *["']{re.escape(module.name)}["'].*?(\r?\n)""", text, re.MULTILINE
        ):
            with replacing(file.resolve()) as partial:
                partial.write_bytes(
                    f"{text[: match.end()]}{match[1]}{line}{match[2]}{text[match.end() :]}".encode()
                )
            self._project.progress.say(f"added {line} to {module.name} in pyproject.toml: commit both")
        else:
            self._project.progress.say(f"builds use the schedule only once you add {line} to {module.name}")
