"""Schedules from a MetaSchedule database.

The files are read here, not by TVM's `JSONDatabase`, which replays every trace as it opens and so needs
every tensor intrinsic that any record names.
"""

from __future__ import annotations

import functools
import importlib
import json
import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

import tvm
import tvm_ffi
from tvm import s_tir
from tvm.s_tir.meta_schedule.database import Workload
from tvm.target import Target
from tvm.tirx import PrimFunc

from ..tir import meaning
from ..tir.shapes import shapes_of, with_shapes
from ..util.errors import BuildError

FILES = ("database_workload.json", "database_tuning_record.json")

# MetaSchedule records a candidate that failed to build or to run as taking 1e10 seconds.
_FAILED = 1e9
# Among a target's keys, this says that the record is known to beat the default only on that processor.
MEASURED = "measured"
_T = TypeVar("_T")


@dataclass(frozen=True)
class Record:
    workload: int
    trace: Any
    seconds: float
    target: dict[str, Any]
    origin: str
    """File and line, for messages."""

    def is_from(self, target: Target) -> bool:
        return self.target.get("kind") == target.kind.name and not any(_distance(self.target, target))

    @property
    def instructions(self) -> list[Any]:
        return list(self.trace[0])

    @property
    def intrinsics(self) -> list[str]:
        return [step[2][0] for step in self.instructions if step[0] == "Tensorize"]

    @property
    def has_intrinsics(self) -> bool:
        return any(step[0] == "Tensorize" or "async" in str(step[2]) for step in self.instructions)


class Judge(Protocol):
    """A backend, which knows what its targets can run."""

    def takes_record(self, tuned_for: Mapping[str, Any], target: Target, has_intrinsics: bool) -> bool: ...


@dataclass(frozen=True)
class Database:
    workloads: tuple[PrimFunc | None, ...]
    """None for one that is not a single PrimFunc."""
    records: tuple[Record, ...]

    @functools.cached_property
    def _comparables(self) -> dict[int, PrimFunc]:
        return {
            at: _comparable(workload) for at, workload in enumerate(self.workloads) if workload is not None
        }

    def workloads_of(self, func: PrimFunc) -> dict[int, PrimFunc]:
        bare = _comparable(func)
        return {
            at: self.workloads[at]
            for at, other in self._comparables.items()
            if tvm_ffi.structural_equal(other, bare)
        }

    def part_for(self, func: PrimFunc, target: Target, backend: Judge) -> Database:
        """Keep the records of that kernel which are right on `target`, best first."""
        part = part_for(self, func)
        records = [
            record
            for record in part.records
            if record.target.get("kind") == target.kind.name
            and (MEASURED not in record.target.get("keys", ()) or record.is_from(target))
            and backend.takes_record(record.target, target, record.has_intrinsics)
        ]
        # Times from different processors say little about each other, so the nearest processor comes first.
        records.sort(key=lambda record: (_distance(record.target, target), record.seconds))
        return replace(part, records=tuple(records))

    def special_cases(self, func: PrimFunc) -> list[PrimFunc]:
        """Give a kernel with dynamic sizes at each of the sizes that it was tuned for."""
        shapes = dict.fromkeys(shapes_of(workload) for workload in self._comparables.values())
        fixed = (with_shapes(func, each) for each in shapes if each != shapes_of(func))
        return [case for case in fixed if case is not None and self.workloads_of(case)]


def load_database(folder: Path) -> Database:
    """Read the work directory of a MetaSchedule run, writing nothing."""
    workloads = _read(folder / FILES[0], lambda entry, _: _workload(entry))
    records = _read(folder / FILES[1], lambda entry, origin: read_record(entry, origin, len(workloads)))
    return Database(tuple(workloads), tuple(record for record in records if record.seconds < _FAILED))


def tuned(database: Database, name: str, func: PrimFunc, target: Target, backend: Judge) -> PrimFunc | None:
    """`func` under the best schedule recorded for it that is right on `target`, or None if there is none.

    A kernel is recognised by its parameters and body. Names and attributes do not matter.
    """
    part = database.part_for(func, target, backend)
    for record in part.records:
        named = _with_block_names(func, part.workloads[record.workload])
        result = _replay(record, name, meaning.prepare_in_place(named))
        if _threads(result) <= target.attrs.get("max_num_threads", math.inf):
            return result.with_attr("tirx.is_scheduled", True)
    return None


def part_for(database: Database, func: PrimFunc) -> Database:
    """Give a database of only what `tuned` could use for that kernel."""
    matches = database.workloads_of(func)
    numbers = {at: number for number, at in enumerate(matches)}
    records = [replace(r, workload=numbers[r.workload]) for r in database.records if r.workload in numbers]
    return Database(tuple(matches.values()), tuple(records))


def uses_registered_intrinsics(database: Database) -> bool:
    """Say whether a record names a tensor intrinsic that this process has, and another might not."""
    names = (name for record in database.records for name in record.intrinsics)
    return any(s_tir.TensorIntrin.get(name, allow_missing=True) is not None for name in names)


def _comparable(func: PrimFunc) -> PrimFunc:
    """Where the tuning ran, te has simplified arithmetic that here it has left as written."""

    def simplify(store: Any) -> Any:
        return tvm.tirx.BufferStore(store.buffer, tvm.sym.Analyzer().simplify(store.value), store.indices)

    return PrimFunc(func.params, tvm_ffi.structural_map(func.body, (tvm.tirx.BufferStore, simplify)))


def _read(path: Path, parse: Callable[[Any, str], _T]) -> list[_T]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise BuildError(
            f"tuning-database: cannot read {path} ({error.strerror}); "
            f"name the work_dir of a MetaSchedule run, which holds {' and '.join(FILES)}"
        ) from None
    entries = []
    for number, line in enumerate(lines, 1):
        origin = f"{path}:{number}"
        try:
            if line.strip():
                entries.append(parse(json.loads(line), origin))
        except (ValueError, TypeError, LookupError, RuntimeError) as error:
            raise BuildError(
                f"tuning-database: {origin} is damaged, or comes from another version of TVM "
                f"({_reason(error)}); tune again with apache-tvm {tvm.__version__}"
            ) from None
    return entries


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def _workload(entry: Any) -> PrimFunc | None:
    functions = list(Workload.from_json(entry).mod.functions.values())
    return functions[0] if len(functions) == 1 and isinstance(functions[0], PrimFunc) else None


def read_record(entry: Any, origin: str, workloads: int) -> Record:
    workload, ((instructions, decisions), seconds, target, _) = entry
    if workload not in range(workloads):
        raise ValueError(f"{FILES[0]} has no workload {workload}")
    trace = [[[kind, ins, attrs, outs] for kind, ins, attrs, outs in instructions], decisions]
    return Record(workload, trace, statistics.fmean(seconds or [_FAILED]), dict(target or {}), origin)


def architecture(attrs: Any) -> str:
    # A target that names no triple was the machine that tuned, of which no more is known.
    return str(attrs.get("mtriple", "")).partition("-")[0].replace("arm64", "aarch64")


def _distance(recorded: dict[str, Any], target: Target) -> tuple[bool, bool]:
    other_model = any(recorded.get(key) != target.attrs.get(key) for key in ("mcpu", "arch"))
    return architecture(recorded) not in ("", architecture(target.attrs)), other_model


def _with_block_names(func: PrimFunc, workload: PrimFunc) -> PrimFunc:
    """`func` with its blocks named as those of the equal `workload`, since a trace finds blocks by name."""
    names: list[str] = []
    tvm_ffi.structural_walk(workload.body, (s_tir.SBlock, lambda b: names.append(b.name_hint)), order="post")
    remaining = iter(names)

    def rename(b: Any) -> Any:
        parts = b.body, b.init, b.alloc_buffers, b.match_buffers, b.annotations
        return s_tir.SBlock(b.iter_vars, b.reads, b.writes, next(remaining), *parts)

    return func.with_body(tvm_ffi.structural_map(func.body, (s_tir.SBlock, rename), order="post"))


def _replay(record: Record, name: str, func: PrimFunc) -> PrimFunc:
    if any(s_tir.TensorIntrin.get(intrinsic, allow_missing=True) is None for intrinsic in record.intrinsics):
        # This registers all of TVM's own, and takes most of a minute.
        importlib.import_module("tvm.s_tir.tensor_intrin")
    schedule = s_tir.Schedule(tvm.IRModule({"main": func}))
    try:
        s_tir.Trace.apply_json_to_schedule(record.trace, schedule)
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise BuildError(
            f'tuning-database: the schedule at {record.origin} does not apply to kernel "{name}" '
            f"({_reason(error)}); remove that line, or tune again with apache-tvm {tvm.__version__}"
        ) from None
    return schedule.mod["main"]


def _threads(func: PrimFunc) -> int:
    """The most threads in a block, over the kernels that `func` launches."""
    body = func.body.block.body if isinstance(func.body, s_tir.SBlockRealize) else func.body
    most = 1
    for nest in body.seq if isinstance(body, tvm.tirx.SeqStmt) else [body]:
        loops: list[Any] = []
        tvm_ffi.structural_walk(nest, (tvm.tirx.For, loops.append))
        extents: dict[str, int] = {}
        for loop in loops:
            tag = "" if loop.thread_binding is None else str(loop.thread_binding.thread_tag)
            if tag.startswith("threadIdx") and isinstance(loop.extent, tvm.tirx.IntImm):
                extents[tag] = max(extents.get(tag, 1), int(loop.extent))
        most = max(most, math.prod(extents.values()))
    return most
