"""Times kernels and models."""

from __future__ import annotations

import dataclasses
import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..plan.entries import Entry, Variant
from ..util.errors import BuildError
from . import sizes
from .arguments import Arguments, Maker, has_integers, obstacle, shapes_of, sizes_of, styles
from .calls import Call, time_calls
from .own import FILE, Check, load_checks
from .project import Project, Subject, file_of, overload_text
from .sandbox import CallFailed

_SECONDS = 0.5  # for each timing
_MOST_STEPS = 25  # in the table
Record = dict[str, Any]


def has_indices(entry: Entry) -> bool:
    signatures = [signature for signature, _ in entry.overloads if has_integers(signature)]
    return any(
        p.dtype.name in ("int32", "int64") and p.role != "output" for s in signatures for p in s.parameters
    )


class Examples:
    """Finds arguments to time an entry with. A checked build tells which integers a kernel can take."""

    def __init__(self, project: Project, subjects: Sequence[Subject], given: Mapping[str, Any]) -> None:
        self._project, self._given, self._checks = project, given, load_checks(project.root)
        self._entries = [entry for subject in subjects for entry in subject.built.contents.entries]
        sizes.refuse_unknown(given, self._entries)

    @functools.cached_property
    def _checked(self) -> dict[str, Path]:
        names = tuple(entry.name for entry in self._entries if has_indices(entry) and not entry.is_model)
        pairs = self._project.requests(dataclasses.replace(self._project.settings, only=names, checked=True))
        built = self._project.build([request for _, request in pairs])
        return {config.name: file_of(module) for (config, _), module in zip(pairs, built, strict=True)}

    def find(self, subject: Subject, entry: Entry, variant: Variant, device: str) -> Arguments:
        """Raise `CallFailed` if it takes none."""
        inputs, failure = self._checks.get(entry.name, Check()).inputs, None
        maker = Maker(
            variant.signature,
            entry.is_model,
            entry.name,
            0,
            self._given,
            inputs if callable(inputs) else None,
        )
        file = (
            self._checked[subject.config.name] if has_indices(entry) and not entry.is_model else subject.file
        )
        for style in styles(variant.signature)[has_indices(entry) and not entry.is_model :] or styles(
            variant.signature
        ):
            arguments = maker.make(sizes.for_timing(variant, self._given), style)
            try:
                self._project.sandbox.call(Call(file, entry.name, arguments, device).results, ())
                return arguments
            except CallFailed as error:
                failure = failure or error
        assert failure is not None
        raise failure


def _per_second(amount: int | None, seconds: float) -> float | None:
    return amount / seconds / 1e9 if amount else None


def _steps(project: Project, call: Call, variant: Variant) -> Iterator[Record]:
    for number, shapes, seconds in project.sandbox.call(call.time_by_step, _SECONDS):
        profile = variant.units[number].profile
        assert profile is not None
        operations = sizes.evaluate(profile.operations, shapes)
        yield {
            "name": profile.name,
            "shapes": [list(shape) for shape in shapes if isinstance(shape, tuple)],
            "seconds": seconds,
            "flops": operations,
            "gflop_per_s": _per_second(operations, seconds),
        }


def _measure(
    project: Project, call: Call, entry: Entry, variant: Variant, weights: Mapping[str, int]
) -> Record:
    signature, arguments = variant.signature, call.arguments
    (samples,) = project.sandbox.call(time_calls, [call], _SECONDS)
    seconds = statistics.median(samples)
    moved = sum(getattr(value, "nbytes", 0) for value in arguments.values())
    operations, steps = sizes.operations_of(variant, shapes_of(signature, arguments)), None
    if variant.program:
        steps = list(_steps(project, call, variant))
        moved += sum(weights[name] for name in {s.text for s in variant.program.steps if s.kind == "weight"})
        operations = sum(step["flops"] or 0 for step in steps)
    return {
        "sizes": sizes_of(signature, {name: value for name, value in arguments.items() if value is not None}),
        "seconds": seconds,
        "least_seconds": min(samples),
        "bytes": moved,
        "flops": operations,
        "gb_per_s": _per_second(moved, seconds),
        "gflop_per_s": _per_second(operations, seconds),
        "steps": steps,
    }


def bench(project: Project, given: Mapping[str, Any]) -> Iterator[Record]:
    """Yield a record for each overload on each device. One that could not be timed has an "error"."""
    subjects = project.subjects()
    examples = Examples(project, subjects, given)
    for subject in subjects:
        weights = {constant.name: constant.nbytes for constant in subject.built.contents.constants}
        for entry in subject.built.contents.entries:
            for signature, variants in entry.overloads:
                for device, variant in project.places(variants):
                    project.progress.status(f"timing {entry.name} on {device}")
                    record = {
                        "module": subject.config.name,
                        "name": entry.name,
                        "overload": overload_text(entry, signature),
                        "signature": str(signature),
                        "device": device,
                        "description": project.devices[device],
                    }
                    try:
                        if why := obstacle(signature):
                            raise CallFailed(BuildError.__name__, why)
                        call = Call(
                            subject.file, entry.name, examples.find(subject, entry, variant, device), device
                        )
                        record |= _measure(project, call, entry, variant, weights)
                    except CallFailed as failure:
                        record["error"] = str(failure)
                    project.progress.clear()
                    yield record


def format_time(seconds: float) -> str:
    unit, scale = next(
        ((u, s) for u, s in (("s", 1), ("ms", 1e-3), ("us", 1e-6)) if seconds >= s), ("ns", 1e-9)
    )
    return f"{_figure(seconds / scale)} {unit}"


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def _step_line(text: str, steps: Sequence[Record], total: float) -> str:
    seconds = _seconds(steps)
    speed = _figure(_per_second(sum(step["flops"] or 0 for step in steps), seconds))
    return f"    {seconds / total:6.1%} {format_time(seconds):>9} {speed:>8} {len(steps):5}  {text}"


def _seconds(steps: Sequence[Record]) -> float:
    return float(sum(step["seconds"] for step in steps))


def _step_lines(steps: Sequence[Record]) -> Iterator[str]:
    """Steps that do the same work share a line, and the dearest come first."""
    groups: dict[str, list[Record]] = {}
    for step in steps:
        shapes = " ".join("x".join(map(str, shape)) or "1" for shape in step["shapes"])
        groups.setdefault(f"{step['name']}  {shapes}", []).append(step)
    rows = sorted(groups.items(), key=lambda row: -_seconds(row[1]))
    if rest := [step for _, group in rows[_MOST_STEPS:] for step in group]:
        rows[_MOST_STEPS:] = [("the rest, which --json lists", rest)]
    yield f"    {'share':>6} {'time':>9} {'GFLOP/s':>8} {'steps':>5}  kernel, and the shapes of its tensors"
    yield from (_step_line(text, group, _seconds(steps)) for text, group in rows)


HEADING = f"{'entry':24} {'device':10} {'time':>9} {'GB/s':>8} {'GFLOP/s':>8}  sizes"


def lines_of(record: Record) -> Iterator[str]:
    head, overload = (
        f"{record['name']:24} {record['device']:10}",
        f"  ({record['overload']})" * bool(record["overload"]),
    )
    if "error" in record:
        yield f"{head} not timed{overload}: {record['error']} (choose with --size, or give inputs in {FILE})"
        return
    speeds = (f"{_figure(record[key]):>8}" for key in ("gb_per_s", "gflop_per_s"))
    values = sizes.text_of(record["sizes"]) or "fixed"
    yield f"{head} {format_time(record['seconds']):>9} {' '.join(speeds)}  {values}{overload}"
    if record["steps"]:
        yield from _step_lines(record["steps"])
