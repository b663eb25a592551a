"""Share a box of independent points among threads, if there is enough work in it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tvm import tirx

from ...tir.ir import Expr, Stmt, choose, constant, product, seq, unravel
from .loops import Span, Writer, parts

# Work is counted in elements of a simple map, such as an addition: about a fifth of a nanosecond each.
# Below this much, waking a thread takes longer than it saves.
_WORTH_THREADS = 1 << 17
# A task is large enough to hide the divisions that place it, and small enough to be shared evenly.
_TASK = 1 << 13


def is_large(work: Expr) -> Expr:
    return work >= _WORTH_THREADS


def share(
    writer: Writer,
    extents: Sequence[Expr],
    work: Expr,
    body: Callable[[list[Span]], Stmt],
    granules: Sequence[int] = (),
    large: bool = False,
) -> Stmt:
    """Cover the box `extents` with calls of `body` on parts of it, given the `work` at each point.

    Parts are cut at multiples of `granules` along each axis. The cuts depend on the shapes alone, so
    results do not depend on the number of threads. If the work is known only at run time, the body is
    written twice, with threads and without, unless the caller has made sure that it is `large`.
    """

    def serial() -> Stmt:
        return body([writer.whole(extent) for extent in extents])

    if not writer.has_threads or not extents:
        return serial()
    index, one = writer.machine.index, writer.index(1)
    steps = granules or [1] * len(extents)
    setup: list[Stmt] = []
    work = writer.bind(work, setup)
    worthwhile = is_large(product(extents, index) * work)
    if large and constant(worthwhile) is None:
        worthwhile = tirx.const(True)
    if constant(worthwhile) == 0:
        return serial()

    multiples: list[Expr] = []  # of each granule, in a part
    counts: list[Expr] = []
    room = _TASK // tirx.max(work, one)
    for extent, step in zip(reversed(extents), reversed(steps), strict=True):
        multiple = writer.bind(tirx.max(tirx.min(room // step, parts(extent, step)), one), setup)
        multiples.insert(0, multiple)
        counts.insert(0, writer.bind(parts(extent, multiple * step), setup))
        room = room // tirx.max(tirx.min(multiple * step, extent), one)
    tasks = writer.bind(product(counts, index), setup)

    def task(number: Expr) -> Stmt:
        stmts: list[Stmt] = []
        spans = []
        for axis, part in enumerate(unravel(number, counts)):
            extent, size = extents[axis], multiples[axis] * steps[axis]
            if constant(counts[axis]) == 1:
                spans.append(writer.whole(extent))
                continue
            start = (
                writer.bind(part * multiples[axis], stmts) * steps[axis]
            )  # TVM sees what it is a multiple of
            even = constant(size) == 1 or constant(extent % size) == 0
            spans.append((start, size if even else writer.bind(tirx.min(size, extent - start), stmts)))
        return seq(*stmts, body(spans))

    def parallel() -> Stmt:
        return writer.loop(tasks, task, "parallel")

    if large and constant(tasks) is None:
        return seq(*setup, parallel())
    return seq(*setup, choose(tirx.all(worthwhile, tasks > 1), parallel, serial))
