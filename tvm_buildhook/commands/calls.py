"""What runs in a sandbox, on a module that has just been built."""

from __future__ import annotations

import ctypes
import functools
import importlib
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from ..emulator.counts import counting
from . import replay

_SECONDS_A_BATCH = 0.01  # of calls between two readings of the clock


class _Operand(ctypes.Structure):
    """An argument of a model's unit, as a TVMFFIAny: a pointer to a DLTensor, an integer or a float."""

    _fields_ = (("type_index", ctypes.c_int32), ("value", ctypes.c_int64))

    def shape_or_value(self) -> Any:
        if self.type_index == 3:
            return ctypes.c_double.from_buffer(self, 8).value
        if self.type_index not in (7, 70):
            return self.value
        tensor = self.value + (24 if self.type_index == 70 else 0)  # past an object's header
        rank, shape = ctypes.c_int32.from_address(tensor + 16), ctypes.c_void_p.from_address(tensor + 24)
        return tuple((ctypes.c_int64 * rank.value).from_address(shape.value or 0))


_OBSERVER = ctypes.CFUNCTYPE(None, ctypes.c_int32, ctypes.POINTER(_Operand), ctypes.c_int32)


@functools.cache
def _load(file: Path) -> Any:
    """Import a generated module without its package, and apart from any other of its name."""
    package = ModuleType(f"_built_{len(sys.modules)}")
    package.__path__, sys.modules[package.__name__] = [str(file.parent)], package
    return importlib.import_module(f"{package.__name__}.{file.stem}")


def find_devices(file: Path) -> dict[str, Any]:
    found: dict[str, Any] = _load(file).runtime.info()
    return found


@dataclass(frozen=True)
class Call:
    file: Path  # of the module
    name: str
    arguments: dict[str, Any]
    device: str

    def results(self, written: Sequence[str]) -> dict[str, Any]:
        return replay.run(_load(self.file), self.name, self.arguments, written, self.device)

    def _prepare(self, names: Sequence[str]) -> tuple[list[Callable[[], object]], Callable[[], object], Any]:
        """Give what calls each of those entries, what waits for the device, and the function for requests."""
        module = _load(self.file)
        values = [replay.on_device(module, value, self.device) for value in self.arguments.values()]
        calls = [functools.partial(getattr(module, name), *values) for name in names]
        request = module.runtime._request
        wait = functools.partial(request, "synchronize", *module.runtime._device(self.device))
        for call in (*calls, wait):
            call()
        return list(calls), wait, request

    def _by_step(self, read: Callable[[], Any]) -> Callable[[], list[list[Any]]]:
        """Give what runs a model once. That lists each step's unit, its arguments' shapes or values, and what
        `read` gave before and after it."""
        (call,), wait, request = self._prepare([self.name])

        def run() -> list[list[Any]]:
            steps, errors = list[list[Any]](), list[Exception]()

            @_OBSERVER  # type: ignore[untyped-decorator]
            def observe(unit: int, operands: Any, count: int) -> None:
                if unit >= 0:
                    steps.append([unit, [operands[at].shape_or_value() for at in range(count)]])
                try:
                    if self.device != "cpu":
                        wait()
                except Exception as error:  # which cannot pass through C
                    errors.append(error)
                steps[-1].append(read())

            request("observe_steps", ctypes.cast(observe, ctypes.c_void_p).value)
            try:
                call()
                wait()
            finally:
                request("observe_steps", 0)
            if errors:
                raise errors[0]
            return steps

        return run

    def time_by_step(self, seconds: float) -> list[tuple[int, list[Any], float]]:
        """Give each step of a model: its unit's number, its arguments' shapes or values, and its time."""
        run, runs = self._by_step(time.perf_counter), list[Any]()
        end = time.perf_counter() + seconds
        while len(runs) < 3 or time.perf_counter() < end:
            runs.append(run())
        return [
            (same[0][0], same[0][1], statistics.median(stop - start for _, _, start, stop in same))
            for same in zip(*runs, strict=False)
        ]

    def counts(self) -> tuple[dict[str, int], list[tuple[int, list[Any], dict[str, int]]]]:
        """Give what an emulated GPU does for one call, and for each step of a model."""
        run = self._by_step(lambda: read())
        with counting() as read:
            steps = run()
            return read(), [
                (unit, shapes, {key: after[key] - before[key] for key in after})
                for unit, shapes, before, after in steps
            ]


def time_calls(calls: Sequence[Call], seconds: float) -> list[list[float]]:
    """Give samples of the time of each call. They take turns on the same memory, to meet the same noise."""
    functions, wait, _ = calls[0]._prepare([call.name for call in calls])

    def batch(call: Callable[[], object], count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    batches = []
    for call in functions:
        count = 1
        while (spent := batch(call, count) * count) < _SECONDS_A_BATCH / 2:
            count *= 4
        batches.append(functools.partial(batch, call, max(1, round(count * _SECONDS_A_BATCH / spent))))
    samples: list[list[float]] = [[] for _ in calls]
    end = time.perf_counter() + seconds
    while len(samples[0]) < 3 or time.perf_counter() < end:
        for own, measure in zip(samples, batches, strict=True):
            own.append(measure())
    return samples
