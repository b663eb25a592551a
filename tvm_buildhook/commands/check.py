"""Compares each kernel and model, on each device, with a reference."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..plan.entries import Entry, Variant
from ..util.errors import BuildError, unknown
from ..util.progress import count
from . import replay, sizes
from .arguments import Arguments, by_name, obstacle, sizes_of, written_names
from .calls import Call
from .gradients import Comparison, Probe
from .own import FILE, Check, blaming
from .project import CPU, Overload, Project, Subject, file_of, target_of
from .references import MISTAKE, SECONDS, Reference, References, own_reference
from .replay import Case, Difference
from .samples import Sample, Sampler
from .sandbox import CRASH, TIMEOUT, CallFailed
from .saving import Saver, declines
from .tolerances import Tolerance, is_float, sensitivity

Status = Literal["ok", "FAILED", "not checked"]


@dataclass(frozen=True)
class Verdict:
    name: str
    device: str  # empty if it is about all
    status: Status
    text: str
    label: str  # the name, with what tells it from other overloads and modules

    def __str__(self) -> str:
        head = self.label + f" on {self.device}" * bool(self.device)
        return f"{head}: {self.status}: " + self.text.replace("\n", "\n    ")


@dataclass(frozen=True)
class Options:
    checks: Mapping[str, Check]
    sizes: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
    command: Sequence[str] = ()  # that repeats this run, but for a name, a device, sizes and the seed


def _refuse_misfits(entry: Entry, check: Check) -> None:
    signatures = [signature for signature, _ in entry.overloads]
    known = {name for signature in signatures for name in sizes.names_in(signature)}
    with blaming(entry.name):
        if strays := {name for each in check.sizes for name in each} - known:
            raise BuildError(
                f"sizes: {unknown('size', min(strays), known)}" if known else "its sizes are fixed"
            )
        for number, case in enumerate(check.cases):
            if all(sizes_of(signature, by_name(signature, case)) is None for signature in signatures):
                built = " or ".join(map(str, signatures))
                raise BuildError(f"inputs[{number}] does not have the dtypes and shapes of {built}")


def _fallback_verdicts(subject: Subject) -> Iterator[Verdict]:
    """Its results may well be right. But a build only remarks on this, and pip hides even that."""
    advice = (
        "This is a fault of tvm-buildhook: please report it. A kernel with a schedule of your own avoids it."
    )
    for name, fallbacks in subject.built.contents.fallbacks.items():
        for target in dict.fromkeys(fallback.target for fallback in fallbacks):
            lines = [fallback.text for fallback in fallbacks if fallback.target == target]
            yield Verdict(name, target, "FAILED", "\n".join([*lines, advice]), subject.prefix + name)


def check_project(project: Project, options: Options, saver: Saver | None = None) -> Iterator[Verdict]:
    subjects = project.subjects(for_all_targets=saver is not None)
    project.sandbox.seconds = SECONDS
    sizes.refuse_unknown(options.sizes, [entry for subject in subjects for entry in subject.entries])
    if project.is_whole and (strays := options.checks.keys() - project.names):
        raise BuildError(f"{FILE}: {unknown('kernel or model', min(strays), project.names)}")
    if saver:
        saver.labels += [overload.label for subject in subjects for overload in subject.overloads]
    for subject in subjects:
        checks = {entry.name: options.checks.get(entry.name, Check()) for entry in subject.entries}
        for entry in subject.entries:
            _refuse_misfits(entry, checks[entry.name])
        yield from _fallback_verdicts(subject)
        plain = [e.name for e in subject.entries if not e.is_model and not checks[e.name].reference]
        references = References(project, subject, plain)
        for overload in sorted(subject.overloads, key=lambda overload: overload.entry.is_model):
            entry, signature = overload.entry, overload.signature
            project.progress.status(f"checking {entry.name}")
            if why := obstacle(signature):
                yield Verdict(entry.name, "", "not checked", why, overload.label)
                continue
            find = references.of_model if entry.is_model else references.of_kernel
            function = checks[entry.name].reference
            reference = own_reference(signature, function) if function else find(entry, signature)
            trial = _Trial(project, overload, options, checks[entry.name], reference)
            yield from trial.verdicts(saver)
            if backward := subject.config.backward_kernels.get(entry.name):
                for verdict in trial.gradient_verdicts(backward):
                    yield replace(verdict, label=f"the gradient of {verdict.label}")


class _Trial:
    """Checks one overload. With no reference, it can still be seen to crash or to leave its buffers."""

    def __init__(
        self, project: Project, overload: Overload, options: Options, check: Check, reference: Reference | str
    ) -> None:
        self._project, self._overload, self._options, self._check = project, overload, options, check
        self._lack = reference if isinstance(reference, str) else ""
        self._reference = Reference("", lambda _: {}) if isinstance(reference, str) else reference
        self._tolerance = Tolerance(overload.variants, check, self._reference.coarsest)
        self._places = project.places(overload)
        self._loosened: dict[int, Case] = {}
        self._usable: list[Sample] = []

    def _run(self, arguments: Arguments, device: str, *, is_checked: bool = False) -> Arguments:
        call = self._project.call(self._overload, arguments, device, is_checked=is_checked)
        return self._project.sandbox.call(call.results, written_names(self._overload.signature))

    def _samples(self) -> list[Sample]:
        """Unless the reference guards its indices, a checked build of the kernel says which it takes."""
        overload, options, reference = self._overload, self._options, self._reference
        guard = None if reference.is_guarded else next(iter(self._places), None)
        refusals = ["IndexError"]  # any other error is the device's, and shows in the comparison
        if guard and not overload.entry.is_model:
            refusals += [CRASH, TIMEOUT, *declines(self._places[guard])]

        def run(arguments: Arguments) -> Arguments:
            try:
                if guard:
                    self._run(arguments, guard, is_checked=True)
            except CallFailed as failure:
                if failure.kind in refusals and not replay.is_lacking(str(failure)):
                    raise
            return reference.run(arguments)

        maker = overload.maker(self._check, options.sizes)
        maker = replace(maker, seed=options.seed, starts=reference.starts)
        is_guarded = reference.is_guarded or (guard is not None and overload.subject.has_checks)
        return Sampler(overload.variants[0], maker, run, is_guarded).for_checks(self._check, options.sizes)

    def _verdict(self, device: str, status: Status, *lines: str) -> Verdict:
        text = "\n".join(filter(None, lines))
        return Verdict(self._overload.entry.name, device, status, text, self._overload.label)

    def _failure(self, device: str, sample: Sample, *lines: str) -> Verdict:
        options = self._options
        values = sizes.text_of({**options.sizes, **sample.values})
        words = [*options.command, self._overload.entry.name, f"--seed={options.seed}"]
        words += [f"--device={device}"] * bool(device) + [f"--size={values}"] * bool(values)
        return self._verdict(
            device, "FAILED", *lines, f"To repeat it: {shlex.join(words)}" * bool(options.command)
        )

    def verdicts(self, saver: Saver | None) -> Iterator[Verdict]:
        samples, is_model = self._samples(), self._overload.entry.is_model
        taken = [sample for sample in samples if not sample.refusal]
        refused = [(sample, sample.refusal) for sample in samples if sample.refusal]
        for sample, refusal in refused:
            if (sample.is_fault and not is_model) or (refusal.kind == MISTAKE and not taken):
                advice = f"If it is not meant for such arguments, give it `sizes` or `inputs` in {FILE}."
                yield self._failure("", sample, f"for {sample.label}: {refusal}", advice)
                return
        remarks = [next((sample.remark for sample in taken if sample.remark and not sample.is_empty), "")]
        if left_out := [f"{s.label}: {why.brief}" for s, why in refused if not (s.is_empty and taken)]:
            remarks.append(f"{count(len(left_out), 'case')} could not be made, such as {left_out[0]}")
        if not (full := [s for s in taken if not s.is_empty] or taken * (not left_out)):
            why = remarks[-1] or "none of the inputs given is for it"
            yield self._verdict("", "not checked", why, f"Give it `inputs` or a `reference` in {FILE}.")
            return
        if all(s.has(np.isnan) and not s.has(lambda x: ~np.isnan(x)) for s in full):
            yield self._verdict("", "not checked", f"its results are all NaN: give it `inputs` in {FILE}")
            return
        self._usable = [sample for sample in full if not sample.is_empty]
        limits = self._tolerance.limits([(sample.arguments, sample.expected) for sample in taken])
        cases = [Case(s.label, s.arguments, s.expected, own) for s, own in zip(taken, limits, strict=True)]
        for device, variant in self._places.items():
            yield self._compare(device, variant, list(zip(taken, cases, strict=True)), remarks)
        if self._lack and not self._places:
            yield self._verdict("", "not checked", f"{self._lack}: give a reference in {FILE}")
        variants = [variant for variant in self._overload.variants if not self._why_unjudged(variant)]
        if saver and variants:
            saver.add(self._overload, variants, [self._loosen(case) for case in cases])

    def gradient_verdicts(self, name: str) -> Iterator[Verdict]:
        """Compare its backward kernel with finite differences, on the smallest cases that `verdicts` found.

        One with a reference of its own is held to that alone, as a straight-through estimator must be.
        """
        overload, forward = self._overload, self._overload.entry.name
        if self._options.checks.get(name, Check()).reference or not self._usable:
            return
        built = overload.subject.built
        if forward not in built.contents.backward:
            built = self._project.build([replace(built.request, only=(forward, name))])[0]
        entry = next((entry for entry in built.contents.entries if entry.name == name), None)
        samples = sorted(self._usable, key=lambda sample: (1 in sample.values.values(), sample.size))[:2]
        for device in (device for device in self._places if entry and target_of(device) in entry.targets):
            assert entry is not None
            names, probes = tuple(p.name for p in entry.parameters), list[tuple[Probe, Sample]]()
            for sample in samples:
                first, second = (
                    Call(file_of(built), each, sample.arguments, device) for each in (forward, name)
                )
                written, binding = written_names(overload.signature), built.contents.backward[forward]
                comparison = Comparison(first, second, written, names, binding, self._options.seed)
                try:
                    probes += [(probe, sample) for probe in self._project.sandbox.call(comparison.probes)]
                except CallFailed as failure:
                    if failure.kind == "TypeError" or replay.is_lacking(
                        str(failure)
                    ):  # it lacks such an overload
                        yield self._verdict(device, "not checked", failure.brief)
                    else:
                        yield self._failure(device, sample, f"for {sample.label}: {failure}")
                    break
            else:
                yield self._judge_gradient(device, name, probes)

    def _judge_gradient(self, device: str, name: str, probes: Sequence[tuple[Probe, Sample]]) -> Verdict:
        text = f"{count(len(probes), 'element')} of {name} against finite differences"
        if wrong := [(probe, sample) for probe, sample in probes if probe.is_wrong]:
            probe, sample = wrong[0]
            found = f"{probe.element} is {probe.found:.6g}, and should be about {probe.slope:.3g}"
            return self._failure(
                device, sample, f"wrong in {len(wrong)} of {text}", f"For {sample.label}: {found}"
            )
        if not any(probe.is_sharp for probe, _ in probes):
            return self._verdict(device, "not checked", f"finite differences are too rough to judge {name}")
        return self._verdict(device, "ok", text)

    def _why_unjudged(self, variant: Variant) -> str:
        is_itself = variant.target == CPU and variant.as_written in self._reference.digests
        return "its only reference is itself" if is_itself else self._lack

    def _loosen(self, case: Case) -> Case:
        """Allow also what the reference itself is unsure of. That takes more runs of it, so it comes last."""
        if self._tolerance.is_given or not any(map(is_float, case.arguments.values())):
            return case
        if id(case) not in self._loosened:
            more = sensitivity(self._reference.run, case.arguments, case.expected)
            # Arrays with no axes add up to a scalar, which a saved case would hold as a plain float.
            limits = {name: np.asarray(limit + more[name]) for name, limit in case.limits.items()}
            self._loosened[id(case)] = replace(case, limits=limits)
        return self._loosened[id(case)]

    def _difference(self, case: Case, device: str, is_as_written: bool) -> Difference:
        subject = self._overload.subject
        # Its results may be right though it leaves its buffers.
        if is_as_written and subject.has_checks and not subject.built.request.is_checked:
            self._run(case.arguments, device, is_checked=True)
        found = self._run(case.arguments, device)
        difference = replay.compare(case, found)
        return difference if difference.share <= 1 else replay.compare(self._loosen(case), found)

    def _compare(
        self, device: str, variant: Variant, cases: Sequence[tuple[Sample, Case]], remarks: Sequence[str]
    ) -> Verdict:
        found, refusals = [], []
        for sample, case in cases:
            try:
                found.append((self._difference(case, device, variant.as_written is not None), sample))
            except CallFailed as failure:
                if replay.is_lacking(str(failure)) or (failure.kind == TIMEOUT and not sample.is_tiny):
                    return self._verdict(device, "not checked", str(failure))
                if replay.is_declined(failure.kind, case, declines(variant)):
                    refusals.append(f"It refuses some cases, such as {sample.label}: {failure.brief}")
                    continue
                found.append((Difference(math.inf, math.inf, str(failure)), sample))
                if failure.kind == TIMEOUT:
                    break
        if refusals and all(sample.is_empty for _, sample in found):
            return self._verdict(device, "not checked", refusals[0], f"Give it `sizes` in {FILE}.")
        worst, sample = max(found, key=lambda each: each[0].share)
        ran = count(len(found), "case") + " on an emulated GPU" * self._project.is_emulated(device)
        tried = ran + f" against {self._reference.name}" * (not self._lack)
        if wrong := sum(difference.share > 1 for difference, _ in found):
            return self._failure(
                device, sample, f"wrong in {wrong} of {tried}", f"For {sample.label}: {worst.text}"
            )
        remarks = [*remarks, *refusals[:1]]
        if lack := self._why_unjudged(variant):
            text = f"it ran {ran} without a fault, but {lack}"
            is_ours = self._overload.subject.has_checks and not variant.program
            advice = f"Give it a reference in {FILE}" + ", or an unscheduled kernel of its name" * is_ours
            return self._verdict(device, "not checked", text, *remarks, f"{advice}.")
        share = f" ({worst.share:.0%} of its tolerance)" * (worst.share >= 0.005)
        return self._verdict(device, "ok", f"{tried}, worst difference {worst.size:.2g}{share}", *remarks)
