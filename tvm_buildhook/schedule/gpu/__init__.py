"""The default schedule for GPUs.

dlight's rules check few of their preconditions: they take a block's word that its axes are independent,
pad sums of any term, and assume that a reduction starts from its identity. So the threads are written here,
and dlight is given only the bare sums that its two tuned rules are right for.

    host        sets apart what stays between the launches: assertions, allocations and branches
    reductions  says how threads can share a stage's terms, with `selections` for an argmax
    fusion      groups the stages that one launch can compute, once `inlining` has taken the maps
    rows        writes a group's launch; `dlight` writes those of matmuls and matrix-vector products
    nests       writes the launches of all other statements, with threads where `dependence` allows them

`partial` applies all this to the rest of a kernel that has some threads already.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tvm import ir, tirx
from tvm.target import Target

from ...tir.ir import Buffer, Stmt, constant, dtype, nodes, parts_of, seq, statements, uses
from ...tir.styles import packed_callee
from ...util.errors import BuildError
from .. import Scheduler, inlining, stages
from ..block_form import as_root
from ..stages import Verbatim
from . import dlight, fusion, host, nests, rows
from .threads import idle, only_if


def schedulers(target: Target) -> list[Scheduler]:
    """Give our schedule, and then the same without dlight's rules."""
    return [functools.partial(schedule, target=target, with_dlight=choice) for choice in (True, False)]


def schedule(func: tirx.PrimFunc, target: Target, with_dlight: bool = True) -> tirx.PrimFunc:
    """Return `func` as a sequence of launches that fit `target`."""
    if name := packed_callee(func.body):
        raise BuildError(f'it calls the packed function "{name}", which runs on the CPU')
    temporaries, body = host.split_temporaries(host.flattened(func.body))
    index, limit = _index_type(func), int(target.attrs["max_num_threads"])
    writer = nests.Writer(func.with_body(body), index, limit)

    def write(step: fusion.Group | Verbatim) -> Stmt:
        if isinstance(step, fusion.Group):
            is_too_long = dlight.is_too_long(step, index)
            tuned = dlight.write(step, index, target) if with_dlight and constant(is_too_long) != 1 else None
            if tuned is None:
                return rows.write(step, index, limit)
            if constant(is_too_long) == 0:
                return tuned
            return seq(
                only_if(tirx.Not(is_too_long), tuned), only_if(is_too_long, rows.write(step, index, limit))
            )
        if host.is_branch(stmt := step.stmt):
            return tirx.IfThenElse(stmt.condition, launches(stmt.then_case, []), launches(stmt.else_case, []))
        return stmt if host.can_run(stmt) else writer.write(stmt)

    def launches(stmt: Stmt, temporaries: Sequence[Buffer]) -> Stmt:
        if statements(body, tirx.DeclBuffer):  # stages take different buffers for different memory
            return seq(*(write(Verbatim(part)) for part in parts_of(stmt)))
        program = stages.read(func.with_body(as_root(stmt)), index, lambda stage: not stage.is_shifted)
        written = program.steps if program else [*map(Verbatim, parts_of(stmt))]
        steps = inlining.inline(written, temporaries, lambda *_: True)  # memory costs more than arithmetic
        return seq(*map(write, fusion.group(steps, temporaries)))

    launched = launches(body, temporaries)
    if any(constant(n) == 0 for param in filter(tirx.is_buffer_var, func.params) for n in param.shape):
        launched = seq(launched, idle())
    used = [tirx.AllocBuffer(buffer) for buffer in temporaries if uses(launched, buffer)]
    return func.with_body(as_root(seq(*used, launched))).with_attr("tirx.is_scheduled", True)


def _index_type(func: tirx.PrimFunc) -> str:
    """Count in 32 bits where the kernel's sizes allow, since some devices have no more."""
    shapes = [list(var.shape) for var in nodes([func.params, func.body], ir.Var) if tirx.is_buffer_var(var)]
    sizes = [loop.extent for loop in statements(func.body, tirx.For)] + [n for shape in shapes for n in shape]
    is_wide = any(constant(n) is None and dtype(n) == "int64" for n in sizes)
    is_large = any(math.prod(constant(n) or 1 for n in shape) >= 2**30 for shape in shapes)
    return "int64" if is_wide or is_large else "int32"
