"""Compares each kernel and model, on each device, with a reference."""

from __future__ import annotations

import json
import math
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..plan.entries import Entry, Variant
from ..plan.signatures import Signature
from ..util.errors import BuildError, unknown
from ..util.progress import count
from . import replay, sizes
from .arguments import Arguments, Maker, by_name, obstacle, sizes_of
from .calls import Call
from .cases import Sample, Sampler, tolerances
from .own import FILE, Check, blaming
from .project import CPU, Project, Subject, overload_text
from .references import Reference, References, own_reference, written_names
from .replay import Case, Difference
from .sandbox import CRASH, CallFailed

Status = Literal["ok", "FAILED", "not checked"]
_INDEX = "cases.json"
_SECONDS = 300  # for one call
_ADVICE = f"If it is not meant for such inputs, give it `sizes` or `inputs` in {FILE}."


@dataclass(frozen=True)
class Verdict:
    name: str
    device: str  # empty if it is about all
    status: Status
    text: str
    overload: str = ""

    def __str__(self) -> str:
        head = f"{self.name}{f'({self.overload})' * bool(self.overload)}{f' on {self.device}' * bool(self.device)}"
        return f"{head}: {self.status}: " + self.text.replace("\n", "\n    ")


@dataclass(frozen=True)
class Options:
    checks: Mapping[str, Check]
    sizes: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    command: Sequence[str] = ()  # that repeats this run, but for a name, a device, sizes and the seed


@dataclass(frozen=True)
class _Overload:
    subject: Subject
    entry: Entry
    signature: Signature
    variants: Sequence[Variant]

    def verdict(self, device: str, status: Status, text: str) -> Verdict:
        return Verdict(self.entry.name, device, status, text, overload_text(self.entry, self.signature))


class Checker:
    def __init__(self, project: Project, options: Options, *, is_saving: bool = False) -> None:
        self._project, self._options = project, options
        self._subjects = project.subjects(for_all_targets=is_saving)
        self.cases: list[Case] | None = [] if is_saving else None
        project.sandbox.seconds = _SECONDS
        entries = [entry for subject in self._subjects for entry in subject.built.contents.entries]
        sizes.refuse_unknown(options.sizes, entries)
        known = {
            name for s in self._subjects for name in (*s.built.contents.compiled.plan.names, *s.config.models)
        }
        for name in options.checks.keys() - known if not project.notes and not project.is_narrowed else ():
            raise BuildError(f"{FILE}: {unknown('kernel or model', name, known)}")

    def _check_of(self, entry: Entry) -> Check:
        return self._options.checks.get(entry.name, Check())

    def verdicts(self) -> Iterator[Verdict]:
        for subject in self._subjects:
            entries = subject.built.contents.entries
            plain = [e.name for e in entries if not e.is_model and not self._check_of(e).reference]
            references = References(self._project, subject, plain)
            for entry in sorted(entries, key=lambda entry: entry.is_model):
                self._project.progress.status(f"checking {entry.name}")
                if function := self._check_of(entry).reference:
                    reference: Reference | str = own_reference(entry, function)
                else:
                    reference = references.of_model(entry) if entry.is_model else references.of_kernel(entry)
                self._refuse_misfits(entry)
                for signature, variants in entry.overloads:
                    yield from self._check(_Overload(subject, entry, signature, variants), reference)

    def _refuse_misfits(self, entry: Entry) -> None:
        check, signatures = self._check_of(entry), [signature for signature, _ in entry.overloads]
        with blaming(entry.name):
            for name in {name for each in check.sizes for name in each}:
                if name not in (known := {name for s in signatures for name in sizes.names_in(s)}):
                    raise BuildError(f"sizes: {unknown('size', name, known)}")
            for number, case in enumerate(check.inputs if isinstance(check.inputs, Sequence) else ()):
                if all(sizes_of(signature, by_name(signature, case)) is None for signature in signatures):
                    built = " or ".join(map(str, signatures))
                    raise BuildError(f"inputs[{number}] does not have the dtypes and shapes of {built}")

    def _samples(self, overload: _Overload, reference: Reference) -> list[Sample]:
        check, options, variant = self._check_of(overload.entry), self._options, overload.variants[0]
        adjust = check.inputs if callable(check.inputs) else None
        maker = Maker(
            overload.signature,
            overload.entry.is_model,
            overload.entry.name,
            options.seed,
            options.sizes,
            adjust,
            reference.kept,
        )
        sampler = Sampler(variant, maker, reference.run, reference.is_checked or overload.entry.is_model)
        return list({sample.label: sample for sample in sampler.samples(check, options.sizes)}.values())

    def _repeat(self, overload: _Overload, sample: Sample, device: str) -> str:
        words = [*self._options.command, overload.entry.name, *(["--device", device] if device else [])]
        if values := {**self._options.sizes, **(sample.values or {})}:
            words += ["--size", sizes.text_of(values)]
        return f"\nTo repeat it: {shlex.join([*words, '--seed', str(self._options.seed)])}" * bool(
            self._options.command
        )

    def _check(self, overload: _Overload, reference: Reference | str) -> Iterator[Verdict]:
        if why := obstacle(overload.signature):
            yield overload.verdict("", "not checked", why)
            return
        if isinstance(reference, str):
            yield from self._only_run(overload, reference)
            return
        samples = self._samples(overload, reference)
        taken, refused = [s for s in samples if not s.refusal], [s for s in samples if s.refusal]
        if reference.is_checked and (fault := next(filter(_is_fault, refused), None)):
            text = f"for {fault.label}, {reference.name} gives {fault.refusal}\n{_ADVICE}"
            yield overload.verdict("", "FAILED", text + self._repeat(overload, fault, ""))
            return
        left_out = (
            f"{reference.name} does not take {refused[0].label}: {_brief(refused[0].refusal)}"
            if refused
            else ""
        )
        if not taken:
            if (
                refused
                and refused[0].refusal
                and refused[0].refusal.kind == "TypeError"
                and reference.is_checked
            ):
                yield from self._only_run(overload, "no kernel with these types is written for the CPU")
            else:
                yield overload.verdict("", "not checked", left_out or "none of the inputs given is for it")
            return
        cases = self._cases(overload, taken, reference)
        for device, variant in self._project.places(overload.variants):
            profile = None if variant.program else variant.units[0].profile
            if device == CPU and profile and profile.as_written in reference.digests:
                text = f"it ran {count(len(taken), 'case')} within its buffers, but it is its own reference"
                yield overload.verdict(
                    device,
                    "not checked",
                    f"{text}: add an unscheduled kernel of its name, or a reference in {FILE}",
                )
                continue
            verdict = self._compare(overload, device, list(zip(taken, cases, strict=True)), reference)
            if refused and verdict.status == "ok":
                verdict = replace(
                    verdict, text=f"{verdict.text}\n{count(len(refused), 'case')} left out, since {left_out}"
                )
            yield verdict

    def _cases(self, overload: _Overload, samples: Sequence[Sample], reference: Reference) -> list[Case]:
        limits = tolerances(samples, overload.variants[0], reference.coarsest, self._check_of(overload.entry))
        names, targets = (
            (overload.subject.config.name, overload.entry.name),
            list({v.target: 0 for v in overload.variants}),
        )
        which = overload_text(overload.entry, overload.signature)
        cases = [
            Case(*names, s.label + f" ({which})" * bool(which), targets, s.arguments, s.expected, *limit)
            for s, limit in zip(samples, limits, strict=True)
        ]
        if self.cases is not None:
            self.cases += [
                case
                for case, s in zip(cases, samples, strict=True)
                if not (s.is_empty and overload.entry.is_model)
            ]
        return cases

    def _run(self, overload: _Overload, arguments: Arguments, device: str) -> Arguments:
        call = Call(overload.subject.file, overload.entry.name, arguments, device)
        return self._project.sandbox.call(call.results, written_names(overload.signature))

    def _compare(
        self, overload: _Overload, device: str, cases: Sequence[tuple[Sample, Case]], reference: Reference
    ) -> Verdict:
        found, skipped = [], ""
        for sample, case in cases:
            try:
                found.append(
                    (replay.compare(case, self._run(overload, case.arguments, device)), sample, case)
                )
            except CallFailed as failure:
                if (
                    overload.entry.is_model
                    and sample.is_empty
                    and failure.kind in ("ValueError", "IndexError")
                ):
                    skipped = f"\nIt refuses {sample.label}: {_brief(failure)}"
                else:
                    found.append((Difference(math.inf, math.inf, str(failure)), sample, case))
        if not found:
            return overload.verdict(device, "not checked", skipped.strip())
        worst, sample, case = max(found, key=lambda each: each[0].share)
        if worst.share <= 1:
            where = f" ({worst.share:.2g} of the tolerance) for {sample.label}" if worst.size else ""
            text = f"{count(len(found), 'case')} against {reference.name}, worst difference {worst.size:.2g}{where}"
            return overload.verdict(device, "ok", text + skipped)
        wrong = sum(each[0].share > 1 for each in found)
        lines = [
            f"{wrong} of {count(len(found), 'case')} against {reference.name}",
            f"For {sample.label}: {worst.text}",
        ]
        if math.isfinite(worst.size):
            lines.append(
                f"The worst difference is {worst.size:.3g}, with rtol={case.rtol:.2g} and atol={max(case.atol.values()):.2g}."
            )
        return overload.verdict(device, "FAILED", "\n".join(lines) + self._repeat(overload, sample, device))

    def _only_run(self, overload: _Overload, why: str) -> Iterator[Verdict]:
        """With nothing to compare it with, a kernel can still be seen to crash or to leave its buffers."""
        why = f"{why}: give a reference in {FILE}"
        for device, _ in self._project.places(overload.variants):
            run = Reference("", lambda _, arguments, on=device: self._run(overload, arguments, on) and {})  # type: ignore[misc]
            samples = self._samples(overload, run)
            if fault := next(filter(_is_fault, samples), None):
                text = f"for {fault.label}: {fault.refusal}\n{_ADVICE}"
                yield overload.verdict(device, "FAILED", text + self._repeat(overload, fault, device))
            else:
                ran = count(sum(not sample.refusal for sample in samples), "case")
                yield overload.verdict(device, "not checked", f"it ran {ran}, but {why}")
        if not any(self._project.places(overload.variants)):
            yield overload.verdict("", "not checked", why)


def _brief(failure: CallFailed | None) -> str:
    return " ".join(str(failure).split())[:200]


def _is_fault(sample: Sample) -> bool:
    """No input of an empty table is valid, so that says nothing."""
    return sample.refusal is not None and sample.refusal.kind in ("IndexError", CRASH) and not sample.is_empty


def prepare_folder(folder: Path) -> None:
    if folder.exists() and (
        not folder.is_dir() or (any(folder.iterdir()) and not (folder / _INDEX).is_file())
    ):
        raise BuildError(f"--save: {folder} holds other files: name a new folder")


def save_cases(cases: Sequence[Case], verdicts: Sequence[Verdict], scratch: Path, folder: Path) -> None:
    """Write them with the script that runs them. The index comes last, and replaces that of an earlier run."""
    entries: dict[tuple[str, str], list[tuple[str, Case]]] = {}
    for number, case in enumerate(cases):
        replay.save(case, scratch / (file := f"case-{number}.npz"))
        entries.setdefault((case.module, case.name), []).append((file, case))
    index = [
        {
            "module": module,
            "name": name,
            "targets": sorted({t for _, case in own for t in case.targets}),
            "files": [file for file, _ in own],
        }
        for (module, name), own in entries.items()
    ]
    saved = {name for _, name in entries}
    notes = list({v.name: f"{v.name}: {v.text}" for v in verdicts if v.name not in saved}.values())
    shutil.copyfile(replay.__file__, scratch / "__main__.py")
    (scratch / _INDEX).write_text(json.dumps({"entries": index, "notes": notes}, indent=1))
    for old in folder.glob("case-*.npz"):
        old.unlink()
    shutil.copytree(scratch, folder, dirs_exist_ok=True, copy_function=shutil.move)
    folder.chmod(folder.stat().st_mode | 0o055)
