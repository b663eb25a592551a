"""The default schedule for CPUs and Hexagon.

TVM's schedule primitives cannot choose between a serial and a parallel loop at run time, and they guard
every element of a tile whose extent is dynamic. So the loops are written anew instead:

    stages   reads each block as a formula over its axes, and sets aside what is not one
    fusion   inlines formulas, and groups those that can run row by row
    nests    writes the loops of maps and reductions; `matmul` writes those of contractions
    threads  cuts the outer loops into tasks
"""

from __future__ import annotations

from tvm import s_tir, tirx
from tvm.target import Target

from . import fusion, matmul, nests, stages
from .ir import Stmt, seq
from .loops import Writer
from .machine import describe

__all__ = ["schedule"]


def schedule(func: tirx.PrimFunc, target: Target) -> tirx.PrimFunc:
    """Return `func` with loops that suit `target`. Whatever no rule fits stays as it is written."""
    machine = describe(target)
    program = stages.read(func, machine.index)
    if program is None:
        return func
    steps = fusion.group(fusion.inline(program), machine)
    writer = Writer(machine, program.pinned)
    allocations, row_buffers = fusion.place(program, steps, writer)

    body: list[Stmt] = []
    for step in steps:
        if isinstance(step, stages.Verbatim):
            body.append(step.stmt)
        elif isinstance(step, fusion.Rows):
            body.append(nests.rows(writer, step, row_buffers[step]))
        elif product := matmul.match(step, machine):
            body.append(matmul.write(writer, product))
        else:
            body.append(nests.alone(writer, step))
    root = s_tir.SBlock([], [], [], "root", seq(*allocations, *body), alloc_buffers=list(program.pinned))
    return func.with_body(s_tir.SBlockRealize([], True, root)).with_attr("tirx.is_scheduled", True)
