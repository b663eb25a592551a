"""Keep intermediate results out of main memory: inline them, or make them one row at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tvm import ir, tirx

from ...tir.ir import (
    Buffer,
    Expr,
    among,
    loads,
    operator,
    rewrite,
    same,
    substitute,
    uses,
)
from .. import inlining
from ..inlining import Step
from ..stages import Rows, Stage, reading_axes, shares_axis, touches
from . import contractions, dots, vectors
from .machine import Machine

# The time to find a group, and to compile its one loop, grows faster than its length.
_MAX_STAGES = 12


def inline(steps: Sequence[Step], temporaries: Sequence[Buffer], machine: Machine) -> list[Step]:
    """Put the formula of each temporary that has one reader into that reader, where it costs no more."""
    return inlining.inline(
        steps, temporaries, lambda a, bs: len(bs) == 1 and _worth_inlining(a, bs[0], machine)
    )


def add_epilogues(steps: Sequence[Step], temporaries: Sequence[Buffer], machine: Machine) -> list[Step]:
    """Apply the map that follows a reduction, such as a bias, before the result is stored."""

    def merged(reduction: Stage, readers: Sequence[Stage]) -> list[Stage] | None:
        both = _with_epilogue(reduction, readers[0], machine) if len(readers) == 1 else None
        return [both] if both else None

    return inlining.merge(steps, temporaries, merged)


def _worth_inlining(producer: Stage, consumer: Stage, machine: Machine) -> bool:
    reads = loads(consumer.formulas, producer.buffer)
    if _is_view(producer.value):
        return True
    if not all(same(read, reads[0]) for read in reads):
        return False
    is_in_step = all(isinstance(i, (ir.Var, tirx.IntImm)) for i in reads[0].indices)
    if contraction := contractions.match(consumer, machine):
        if dots.may_fit(producer.value, machine):
            return True
        # The factor that is packed into panels is computed there, as quantized weights are.
        return (
            is_in_step
            and uses(contraction.rights, producer.buffer)
            and not uses(contraction.left, producer.buffer)
        )
    if consumer.axes and (condition := _padding_condition(inlining.expanded(producer, reads[0]))) is not None:
        return not uses(condition, consumer.axes[-1].var) or (is_in_step and not consumer.reduced)
    # Anything else must be computed once an element: not broadcast, and not under a sliding window.
    is_once = all(uses(reads[0], axis.var) for axis in (*consumer.axes, *consumer.reduced))
    return is_once and (is_in_step or not consumer.reduced)


def _padding_condition(value: Expr) -> Expr | None:
    """With channels last, one test of it serves many vectors, and so costs less than a padded copy."""
    is_padding = operator(value) == "if_then_else" and [len(loads(part)) for part in value.args] == [0, 1, 0]
    return value.args[0] if is_padding and isinstance(value.args[1], ir.TensorLoad) else None


def _is_view(value: Expr) -> bool:
    if isinstance(value, ir.TensorLoad):
        return all(isinstance(index, (ir.Var, tirx.IntImm)) for index in value.indices)
    return isinstance(value, (tirx.IntImm, tirx.FloatImm))


def _with_epilogue(reduction: Stage, follower: Stage, machine: Machine) -> Stage | None:
    if not reduction.reduced or not reduction.axes or follower.init is not None:
        return None
    if not contractions.match(reduction, machine) and vectors.along_reduction(reduction, machine):
        return None  # it makes one result at a time, and the map is quicker with vectors of its own
    read, *others = loads(follower.value, reduction.buffer)
    partners = reading_axes(follower, read, reduction, reduction.axes)
    is_one_to_one = len(set(partners)) == len(partners) == len(follower.axes) == len(reduction.axes)
    if not is_one_to_one or partners[-1] is not follower.axes[-1] or not all(same(read, x) for x in others):
        return None
    pairs = list(zip(partners, reduction.axes, strict=True))
    if not all(same(theirs.extent, own.extent) for theirs, own in pairs):
        return None
    value = rewrite(
        follower.value, ir.TensorLoad, lambda load: reduction.output if same(load, read) else load
    )
    output, value = substitute([follower.output, value], {theirs.var: own.var for theirs, own in pairs})
    return replace(reduction, output=output, epilogue=(reduction.output, value))


def group(steps: Sequence[Step | Rows], temporaries: Sequence[Buffer], machine: Machine) -> list[Step | Rows]:
    """Gather neighbouring stages into `Rows`, as a softmax's four or a layer norm's three."""
    grouped: list[Step | Rows] = []
    finished = {step for step in steps if isinstance(step, Rows)}
    for step in steps:
        last = grouped[-1] if grouped else None
        if isinstance(step, Stage) and isinstance(last, (Stage, Rows)) and last not in finished:
            members = (*last.stages, step) if isinstance(last, Rows) else (last, step)
            related = len(members) <= _MAX_STAGES and any(touches(last, load.source) for load in step.inputs)
            if related and (depth := _shared_depth(members, machine)):
                grouped[-1] = Rows(members, depth)
                continue
        grouped.append(step)

    def with_private(rows: Rows) -> Rows:
        written = [stage.buffer for stage in rows.stages if among(stage.buffer, temporaries)]
        return replace(rows, private=tuple(b for b in written if sum(touches(s, b) for s in grouped) == 1))

    return [
        with_private(step) if isinstance(step, Rows) and step not in finished else step for step in grouped
    ]


def _shared_depth(stages: Sequence[Stage], machine: Machine) -> int:
    if len({stage.buffer for stage in stages}) < len(stages):
        return 0
    if any(contractions.match(stage, machine) for stage in stages):
        return 0
    # Leave an axis for the lanes: to each reduction that needs one, and to the widest of a set of maps.
    limit = min(len(s.axes) - bool(s.reduced and not vectors.along_reduction(s, machine)) for s in stages)
    if not any(stage.reduced for stage in stages):
        limit = min(limit, max(len(stage.axes) for stage in stages) - 1)
    depth = 0
    while depth < limit and shares_axis(stages, depth):
        depth += 1
    return depth
