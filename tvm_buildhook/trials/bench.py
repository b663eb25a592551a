"""Times kernels and models."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..plan.entries import Variant
from ..util.errors import BuildError
from . import sizes
from .arguments import Arguments, obstacle, shapes_of, sizes_of
from .calls import Call, time_calls
from .own import FILE, Check, load_checks
from .project import Overload, Project
from .samples import Sampler
from .sandbox import CallFailed

_SECONDS = 0.5  # for each timing
_MOST_STEPS = 25  # in the table
Record = dict[str, Any]


def find_example(
    project: Project, overload: Overload, device: str, check: Check, given: Mapping[str, int]
) -> Arguments:
    """Give arguments to time an entry with, or raise `CallFailed`."""
    if why := obstacle(overload.signature):
        raise CallFailed(BuildError.__name__, why)
    variant = project.places(overload)[device]

    def run(arguments: Arguments) -> Arguments:
        call = project.call(overload, arguments, device, is_checked=True)
        return project.sandbox.call(call.results, ())

    sampler = Sampler(variant, overload.maker(check, given), run, overload.subject.has_checks)
    sample = None if given else max(sampler.given(check), key=lambda s: _bytes(s.arguments), default=None)
    fixed = {**(check.sizes[-1] if check.sizes else {}), **given}
    sample = sample or sampler.find(sizes.for_timing(variant, fixed), overload.entry.is_model, fixed)
    if sample.refusal:
        raise sample.refusal
    return sample.arguments


def _bytes(arguments: Arguments) -> int:
    return sum(getattr(value, "nbytes", 0) for value in arguments.values())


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


def _measure(project: Project, call: Call, variant: Variant, weights: Mapping[str, int]) -> Record:
    signature, arguments = variant.signature, call.arguments
    (samples,) = project.sandbox.call(time_calls, [call], _SECONDS)
    seconds = statistics.median(samples)
    moved = _bytes(arguments)
    operations, steps = sizes.operations_of(variant, shapes_of(signature, arguments)), None
    if variant.program:
        steps = list(_steps(project, call, variant))
        moved += sum(weights[name] for name in {s.text for s in variant.program.steps if s.kind == "weight"})
        operations = sum(step["flops"] or 0 for step in steps)
    return {
        "sizes": sizes_of(signature, arguments),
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
    subjects, checks = project.subjects(), load_checks(project.root)
    sizes.refuse_unknown(given, [entry for subject in subjects for entry in subject.entries])
    for overload in (overload for subject in subjects for overload in subject.overloads):
        name, subject = overload.entry.name, overload.subject
        weights = {constant.name: constant.nbytes for constant in subject.built.contents.constants}
        for device, variant in project.places(overload).items():
            project.progress.status(f"timing {name} on {device}")
            record = {
                "module": subject.config.name,
                "name": name,
                "overload": overload.text,
                "signature": str(overload.signature),
                "device": device,
                "description": project.devices[device],
            }
            try:
                arguments = find_example(project, overload, device, checks.get(name, Check()), given)
                record |= _measure(project, project.call(overload, arguments, device), variant, weights)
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
    head = f"{record['name']:24} {record['device']:10}"
    overload = f"  ({record['overload']})" if record["overload"] else ""
    if "error" in record:
        yield f"{head} not timed{overload}: {record['error']} (choose with --size, or give inputs in {FILE})"
        return
    speeds = (f"{_figure(record[key]):>8}" for key in ("gb_per_s", "gflop_per_s"))
    values = sizes.text_of(record["sizes"]) or "fixed"
    yield f"{head} {format_time(record['seconds']):>9} {' '.join(speeds)}  {values}{overload}"
    if record["steps"]:
        yield from _step_lines(record["steps"])
