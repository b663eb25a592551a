"""The default schedule for CPUs and DSPs.

TVM's schedule primitives cannot choose between a serial and a parallel loop at run time, and they guard
every element of a tile whose extent is dynamic. So the loops are written anew instead:

    argmax       splits an argmax into two plain reductions
    stages       reads each block as a formula over its axes, and sets aside what is not one
    padding      takes a sliding window's test of its bounds out of the sum
    fusion       chooses what to inline, gives reductions their epilogues, and groups what can run by rows
    zero_points  takes them out of products of 8-bit integers
    invariants   puts in a table the math that an outer loop would repeat
    borders      leaves clamped and wrapped subscripts to the borders
    blocks       takes an attention a block of queries at a time
    nests        writes the loops of maps and reductions, which `pieces` cuts where a condition changes
    matmul       writes those of `contractions`, with `panels` of one factor and `dots` for narrow numbers
    scales       takes them out of the sums of quantized weights, for those dots
    runs         cuts long sums, so that they keep their digits
    threads      cuts the outer loops into tasks
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tvm import tirx

from ...tir.data import data_variables
from ...tir.ir import Buffer, Stmt, among, seq
from .. import STRICT_MATH, Scheduler, attention, stages
from ..block_form import as_root
from ..stages import Rows, Stage, Verbatim
from . import (
    argmax,
    blocks,
    borders,
    contractions,
    dots,
    fusion,
    invariants,
    matmul,
    nests,
    padding,
    scales,
    zero_points,
)
from .loops import Writer
from .machine import Dot, Machine

__all__ = ["dots_of", "schedule", "schedulers"]


def schedulers(machine: Machine) -> list[Scheduler]:
    """Give our schedule, and then the loops as they are written."""
    return [lambda func: schedule(func, machine), lambda func: func]


def schedule(func: tirx.PrimFunc, machine: Machine) -> tirx.PrimFunc:
    """Return `func` with loops that suit `machine`. Whatever no rule fits stays as it is written."""
    machine = _allowed(machine, func)
    if (program := _rewritten(func, machine)) is None:
        return func
    writer = Writer(machine, data_variables(func))
    steps = attention.group(program.steps, program.temporaries, lambda x: contractions.match(x, machine))
    body = _write_all(writer, steps, program.temporaries, program.shared)
    return func.with_body(as_root(body, program.others)).with_attr("tirx.is_scheduled", True)


def dots_of(func: tirx.PrimFunc, machine: Machine) -> list[Dot | None]:
    """Give the instruction that `schedule` would take for each contraction of narrow numbers."""
    kinds = {str(param.dtype) for param in func.params if tirx.is_buffer_var(param)}
    if kinds.isdisjoint(("int8", "uint8", "int16", "int32", "bfloat16")):
        return []
    program = _rewritten(func, machine := _allowed(machine, func))
    found = (
        contractions.match(s, machine) for s in (program.steps if program else ()) if isinstance(s, Stage)
    )
    return [(scales.take_out(c, machine) or [dots.in_words(c, machine)])[0].dot for c in found if c]


def _allowed(machine: Machine, func: tirx.PrimFunc) -> Machine:
    return replace(
        machine, dots=tuple(d for d in machine.dots if d.is_exact or STRICT_MATH not in func.attrs)
    )


def _rewritten(func: tirx.PrimFunc, machine: Machine) -> stages.Program | None:
    if (
        program := stages.read(argmax.split_all(func), machine.index, lambda stage: not stage.partner)
    ) is None:
        return None
    program = _split(program, padding.take_out)
    steps = fusion.inline(program.steps, program.temporaries, machine)
    steps = fusion.add_epilogues(steps, program.temporaries, machine)
    program = _split(replace(program, steps=tuple(steps)), lambda stage: zero_points.take_out(stage, machine))
    return _split(_split(program, invariants.take_out), borders.cut)


def _split(program: stages.Program, split: Callable[[Stage], list[Stage]]) -> stages.Program:
    """Put several stages in the place of each. What they fill besides its result is a new temporary."""
    steps, temporaries = list[Stage | Verbatim](), list(program.temporaries)
    for step in program.steps:
        parts = split(step) if isinstance(step, Stage) else []
        steps += parts or [step]
        temporaries += [part.buffer for part in parts if not part.buffer.same_as(parts[-1].buffer)]
    return replace(program, steps=tuple(steps), temporaries=tuple(temporaries))


def _write_all(
    writer: Writer,
    given: Sequence[Stage | Rows | Verbatim],
    temporaries: Sequence[Buffer],
    shared: Sequence[Buffer] = (),
) -> Stmt:
    """Each buffer has memory from its first use to its last."""
    steps = fusion.group(given, temporaries, writer.machine)
    users: dict[Buffer, list[int]] = {buffer: [] for buffer in (*temporaries, *shared)}
    for at, step in enumerate(steps):
        for buffer in stages.buffers_of(step):
            users.get(buffer, []).append(at)
    before: list[list[Stmt]] = [[] for _ in steps]
    after: list[list[Stmt]] = [[] for _ in steps]
    for buffer, places in users.items():
        if places:
            storage = writer.allocate(buffer) if among(buffer, shared) else writer.relocate(buffer)
            before[places[0]].append(storage.acquire)
            after[places[-1]].append(storage.release)
    return seq(*(seq(*before[at], _write(writer, step), *after[at]) for at, step in enumerate(steps)))


def _write(writer: Writer, step: Stage | Rows | Verbatim) -> Stmt:
    if isinstance(step, Verbatim):
        return step.stmt
    if isinstance(step, attention.Attention):
        return blocks.write(writer, step, _write_all)
    if isinstance(step, Rows):
        return nests.rows(writer, step)
    contraction = contractions.match(step, writer.machine)
    return matmul.write(writer, contraction) if contraction else nests.alone(writer, step)
