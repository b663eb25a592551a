"""Compiles one unit: schedule, lower, generate device code, emit the host object."""

from __future__ import annotations

import functools
import hashlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import tvm
from tvm import tirx

from ..backends.base import DeviceCode, DeviceSource
from ..blob.format import FunctionInfo
from ..cache.local import make_key
from ..plan.entries import Code, Outcome
from ..plan.request import Request
from ..planning.accesses import SORTS, widest_view
from ..planning.planner import Task
from ..schedule import Scheduler
from ..sources.foreign import Foreign
from ..tir import foreign
from ..tir.bounds.placing import place_checks
from ..tir.brevity import is_brief
from ..tir.styles import Style, touched_outside_threads
from ..util.errors import BuildError, describe
from . import host_object
from .lowering import Lowered, lower, pipeline_of

T = TypeVar("T")


@dataclass(frozen=True)
class _Generated:
    lowered: Lowered
    device: DeviceCode | None
    is_tuned: bool


def _forms(task: Task) -> Iterator[tuple[Callable[[], tirx.PrimFunc | None], bool]]:
    """Yield what makes each form of the kernel to try, best first, and whether that is a tuned one."""
    level, candidate, checks = task.level, task.candidate, task.candidate.safety.checks
    written, schedulers = checks.func, functools.partial(level.backend.schedulers, level.target)

    def with_tests(schedule: Scheduler, func: tirx.PrimFunc) -> tirx.PrimFunc | None:
        return None if (scheduled := schedule(func)) is None else checks.before(scheduled)

    if (
        candidate.style is Style.FOR_GPU
        and pipeline_of(written) == "s_tir"
        and touched_outside_threads(written.body)
    ):
        from ..schedule.gpu.partial import complete

        for scheduler in schedulers():
            yield (
                functools.partial(with_tests, functools.partial(complete, schedule=scheduler), written),
                False,
            )
        return
    if candidate.style in (Style.FOR_CPU, Style.FOR_GPU):
        yield lambda: checks.before(written), False
        return
    if not candidate.needs_schedule:
        yield lambda: checks.before(candidate.prepared), False
        return
    if task.database is not None:
        from ..schedule.tuned import tuned

        # Not left to the caller, which would go on: a record that does not apply is the author's to remove.
        best = tuned(task.database, candidate.name, candidate.definition.func, level.target, level.backend)
        if best is not None and not checks.is_empty:  # a record fits only the kernel without marks
            best = (own := place_checks(best)).before(own.func)
        yield lambda: best, True
    for scheduler in schedulers():
        yield functools.partial(lambda schedule: with_tests(schedule, candidate.prepared), scheduler), False


def _for_all_platforms(task: Task, request: Request, part: object, kind: type[T], make: Callable[[], T]) -> T:
    cache, key = request.device_cache, make_key(task.device_key, part)
    found = cache.get(key, kind) if cache else None
    if found is None:
        found = make()
        if cache:
            cache.put(key, found)
    return found


def _generate_foreign(task: Task, request: Request, kernel: Foreign) -> _Generated:
    backend, name, offer = task.backend, task.function_name, kernel.offer
    text = _for_all_platforms(
        task, request, "lowered", str, lambda: kernel.guest.lower(offer.number, name, offer.place)
    )
    tree, source = json.loads(text)
    checked = task.has_checked_arguments
    lowered = lower(
        name,
        foreign.function(tree),
        {},
        task.level.target,
        backend=backend,
        has_checked_arguments=checked,
        is_host_only=True,
    )
    if source is None:
        return _Generated(lowered, None, False)
    functions = tuple(
        FunctionInfo(name, tuple(map(tuple, types)), tuple(tags), tuple(extra))
        for name, types, tags, extra in source["functions"]
    )
    whole = DeviceSource(
        source["text"], functions, tuple(source["options"]), tuple(kernel.guest.report.include_dirs)
    )
    device = _for_all_platforms(
        task, request, "code", DeviceCode, lambda: backend.compile(whole, task.level.name)
    )
    return _Generated(lowered, device, False)


def _generate(task: Task, request: Request, func: tirx.PrimFunc, is_tuned: bool, form: int) -> _Generated:
    if kernel := task.candidate.definition.foreign:
        return _generate_foreign(task, request, kernel)
    backend, target = task.backend, task.level.target
    lowered = lower(
        task.function_name,
        func,
        task.candidate.safety.definition.callees,
        target,
        backend=backend,
        device_suffix=f"_{backend.name}" if request.renames_device_functions else "",
        has_checked_arguments=task.has_checked_arguments,
        has_own_drivers=request.runtime.has_drivers,
    )
    if lowered.device is None:
        return _Generated(lowered, None, is_tuned)
    generate = functools.partial(backend.generate, lowered.device, target, task.level.name)
    return _Generated(lowered, _for_all_platforms(task, request, form, DeviceCode, generate), is_tuned)


def _emit(task: Task, request: Request, generated: _Generated) -> Code:
    unit, backend, lowered, device = task.unit, task.level.backend, generated.lowered, generated.device
    host = backend.lowering_target(task.level.target).host
    is_carried = backend.is_carried(request.platform)
    prefix, function = "" if is_carried else request.symbol_prefix, f"__tvm_ffi_{task.function_name}"
    ir = host_object.clean(
        tvm.get_global_func("target.build.llvm")(lowered.host, host).inspect_source("ll"), function
    )
    names = {function: unit.function_symbol(prefix), "__tvm_ffi__library_ctx": unit.context_symbol(prefix)}
    dumps: dict[str, bytes] = {}
    if request.wants_dumps:
        scripts = [module.script() for module in (lowered.host, lowered.device) if module is not None]
        dumps = {"tir.py": "\n\n".join(scripts).encode(), "host.ll": ir.encode()}
        dumps.update(device.dumps if device else host_object.dumps(ir, dict(host.attrs)))
    provided = (*backend.builtins, *(SORTS if request.runtime.has_drivers and not is_carried else ()))
    return Code(
        host_object=host_object.emit(
            ir, dict(host.attrs), names, prefix, backend.runtime_prefix(request.platform)
        ),
        host_digest=hashlib.sha256(host_object.without_metadata(ir).encode()).hexdigest(),
        payload=device.payload if device else None,
        alignment=max(device.alignment, widest_view(task.candidate.definition.func)) if device else 1,
        is_tuned=generated.is_tuned,
        is_brief=not backend.is_gpu and is_brief(task.candidate.definition.func),
        packed_calls=tuple(sorted(task.candidate.accesses.packed_calls.difference(provided))),
        dumps=dumps,
    )


def _is_transient(error: Exception) -> bool:
    """Say whether the fault is the machine's and not the kernel's."""
    return isinstance(error, MemoryError | OSError) or bool(
        re.search("bad_alloc|(?i:out.of.memory)", str(error))
    )


def _reason(error: Exception) -> str:
    if isinstance(error, BuildError):
        return str(error)
    if free := re.search(r"variables \((.*?),?\) are used, but are not passed in", str(error)):
        return (
            f"nothing gives a value to {free[1]}: list a number among the kernel's parameters, as in "
            "te.create_prim_func([x, eps, out]), and use a reduce_axis only within its reduction"
        )
    text, count = re.subn(r"^InternalError: (Check failed: )?", "", describe(error))
    return f"it has a construct that TVM does not handle here, and TVM says only: {text}" if count else text


def compile_task(task: Task, request: Request, is_optional: bool) -> Outcome:
    """Give the code of the best schedule that compiles."""
    failures: list[Exception] = []
    code = None
    for form, (make, is_tuned) in enumerate(_forms(task)):
        try:
            if (func := make()) is not None:
                code = _emit(task, request, _generate(task, request, func, is_tuned, form))
                break
        except Exception as error:
            failures.append(error)
    is_cacheable = not any(map(_is_transient, failures))
    if code:
        return Outcome(
            code, _reason(failures[0]) if failures else "", is_cacheable, is_fallback=bool(failures)
        )
    cause = _reason(failures[-1]) if failures else "no default schedule applies to it: schedule it yourself"
    if is_optional and is_cacheable:
        # A target words its own limits, and another compiler's kernel has no schedule of ours.
        has_crashed = not all(isinstance(failure, BuildError) for failure in failures)
        return Outcome(None, cause, is_fallback=has_crashed and task.candidate.needs_schedule)
    raise BuildError(f"{task.candidate.source}: cannot compile {task.unit.label}: {cause}")
