"""Work in forked processes, which inherit TVM and the kernels for free. Without fork, it runs in place.

concurrent.futures cannot say which task took a process down, and that is the error that users need.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import IO, Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Died:
    exit_code: int


def end_with_the_build(pipe: int) -> IO[bytes]:
    """End this process and its forks when the build closes its end of a pipe, as its death does too.

    Give a stream of what the build writes until then, which a fork can read as well.
    """
    (relayed, relay), (lifeline, held) = os.pipe(), os.pipe()
    ours = [held]

    def pass_on() -> None:
        while data := os.read(pipe, 1 << 16):
            while data:
                data = data[os.write(relay, data) :]
        os._exit(1)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    def start_in_fork() -> None:
        while ours:
            os.close(ours.pop())
        threading.Thread(target=watch, daemon=True).start()

    threading.Thread(target=pass_on, daemon=True).start()
    if hasattr(os, "fork"):
        os.register_at_fork(after_in_child=start_in_fork)
    return os.fdopen(relayed, "rb")


def run_forked(function: Callable[[T], int], argument: T) -> int:
    """Give what the function returns, as an exit code: negative if a signal ended it."""
    if not hasattr(os, "fork"):
        return function(argument)
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(function(argument)))
    child.start()
    child.join()
    return child.exitcode or 0


def _serve(function: Callable[[int], object], pipe: Connection, inherited: list[Connection]) -> None:
    for other in inherited:
        other.close()  # or the parent's death would go unnoticed
    while True:
        try:
            index = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send(function(index))
        except Exception:
            pipe.send(RuntimeError(traceback.format_exc()))


def map_forked(function: Callable[[int], T], count: int, jobs: int) -> Iterator[tuple[int, T | Died]]:
    """Yield each index below `count` with `function(index)`, as they finish."""
    if not hasattr(os, "fork"):
        yield from enumerate(map(function, range(count)))
        return
    context = multiprocessing.get_context("fork")
    children: dict[Any, Any] = {}
    running: dict[Any, int] = {}
    waiting = iter(range(count))

    def feed(pipe: Any = None) -> None:
        """Give the next index to that child, or to a new one."""
        if (index := next(waiting, None)) is None:
            return
        if pipe is None:
            pipe, theirs = context.Pipe()
            child = context.Process(target=_serve, args=(function, theirs, [*children, pipe]))
            child.start()
            children[pipe] = child
            theirs.close()
        running[pipe] = index
        pipe.send(index)

    try:
        for _ in range(jobs):
            feed()
        while running:
            pipe: Any = wait(running)[0]
            index = running.pop(pipe)
            try:
                result = pipe.recv()
            except (EOFError, OSError):
                children[pipe].join()
                result, pipe = Died(children[pipe].exitcode), None
            if isinstance(result, RuntimeError):
                raise result
            feed(pipe)
            yield index, result
    finally:
        for child in children.values():
            child.kill()
            child.join()
