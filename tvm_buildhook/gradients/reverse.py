"""Writes the backward kernel. It takes the inputs, and computes again whatever else it needs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import tvm_ffi
from tvm import ir, tirx

from ..schedule import block_form, inlining, stages
from ..schedule.cpu import argmax
from ..schedule.stages import Axis, Stage, Verbatim
from ..tir import forms
from ..tir.data import convert, filled
from ..tir.ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    constant,
    loads,
    nodes,
    same,
    seq,
    statements,
    substitute,
    uses,
    widen,
    within_root,
)
from ..tir.meaning.reductions import correct_extrema
from ..util.errors import BuildError
from .rules import Guard, Share, shares, wide, widened
from .subscripts import INDEX, gather

_MOST_NODES = 20_000  # of one stage's shares, which grow with the square of its formula


def _is_float(var: tirx.Var) -> bool:
    return tirx.is_buffer_var(var) and "float" in str(var.dtype)


def _like(buffer: Buffer, name: str, kind: object = None) -> Buffer:
    return tirx.decl_buffer(list(buffer.shape), str(kind or buffer.dtype), name)


def _element(name: str, axes: Sequence[Axis], value: Expr) -> Load:
    """Give the element of a new buffer that can hold `value` at each point of `axes`."""
    buffer = tirx.decl_buffer([axis.extent for axis in axes], value.ty.dtype, name)
    return tirx.BufferLoad(buffer, [axis.var for axis in axes])


def _read(func: tirx.PrimFunc) -> tuple[list[Stmt], list[Stage]]:
    """Give its assertions, and its stages, each of which gives a buffer its only values."""
    program = stages.read(
        argmax.split_all(correct_extrema(forms.normalize(func))), INDEX, lambda x: not x.partner
    )
    head, found = list[Stmt](), list[Stage]()
    for step in program.steps if program else [Verbatim(func.body)]:
        if isinstance(step, Stage):
            found.append(step)
        elif written := [x for x in nodes(step.stmt, tirx.Var) if tirx.is_buffer_var(x)]:
            written = [x.buffer for x in statements(step.stmt, tirx.BufferStore)] or written
            raise BuildError(
                f'"{written[-1].name}" is no formula, but a scan, a sort, or a loop whose bounds vary'
            )
        else:
            head.append(step.stmt)
    for at, stage in enumerate(found):
        is_read = any(stages.touches(other, stage.buffer) for other in found[at + 1 :])
        is_old = uses(stage.value if stage.init is None else stage.init, stage.buffer)
        if (
            is_old
            or any(stages.touches(x, stage.buffer) for x in found[:at])
            or (is_read and not inlining.fills(stage))
        ):
            raise BuildError(f'it changes "{stage.buffer.name}" in place')
    return head, found


class _Backward:
    def __init__(self, forward: Sequence[Stage], inputs: Sequence[Buffer]) -> None:
        self.steps: list[tuple[Stage, tuple[Guard, ...]]] = [(stage, ()) for stage in forward]
        self._active = set(filter(_is_float, inputs))
        for stage in forward:
            if _is_float(stage.buffer) and any(load.source in self._active for load in stage.inputs):
                self._active.add(stage.buffer)
        self._shares: dict[Buffer, list[tuple[Sequence[Axis], list[Share]]]] = {}

    def _sum(
        self, name: str, axes: Sequence[Axis], reduced: Sequence[Axis], term: Expr, kind: type = tirx.Add
    ) -> Expr:
        """Give the element of a new stage that reduces `term`."""
        if not reduced:
            return term
        total, start = _element(name, axes, term), filled(term, int(kind is tirx.Mul))
        self.steps.append((Stage(tuple(axes), tuple(reduced), total, kind(total, term), start), ()))
        return total

    def give(self, axes: Sequence[Axis], found: Iterator[Share]) -> None:
        """Note the shares that arise at each point of `axes`. Those of one element are solved together."""
        by_element: dict[object, list[Share]] = {}
        size = 0
        for share in found:
            if (size := size + len(nodes(share.value))) > _MOST_NODES:
                raise BuildError(
                    f'a formula that reads "{share.load.source.name}" is too long: cut it into stages'
                )
            by_element.setdefault(tvm_ffi.StructuralKey(share.load), []).append(share)
        for own in by_element.values():
            self._shares.setdefault(own[0].load.source, []).append((axes, own))

    def gradient(self, buffer: Buffer, home: Buffer = None) -> Stage:
        """Add up a buffer's shares, in `home` if there is one. Give the formula for an element of the sum."""
        name, kind = f"grad_{buffer.name}", wide(buffer.dtype)
        point = [tirx.const(0, INDEX) if constant(n) == 1 else tirx.Var("i", INDEX) for n in buffer.shape]
        axes = tuple(
            Axis(i, widen(n, INDEX)) for i, n in zip(point, buffer.shape, strict=True) if constant(i) is None
        )
        terms, scattered = [], []
        for readers, own in self._shares.get(buffer, ()):
            value = functools.reduce(tirx.Add, (share.guarded for share in own))
            if found := gather(readers, own[0].load, value, point):
                terms.append(self._sum(f"{name}_part", axes, found.reduced, found.term))
            else:
                scattered += [(readers, share) for share in own]
        value = functools.reduce(tirx.Add, terms) if terms else tirx.const(0, kind)
        total = tirx.BufferLoad(
            home if home is not None and str(home.dtype) == kind else _like(buffer, name, kind), point
        )
        stage = Stage(axes, (), total, value, None)
        if scattered or not isinstance(value.value if isinstance(value, tirx.Cast) else value, ir.TensorLoad):
            self.steps.append((stage, ()))
            for readers, share in scattered:
                element = tirx.BufferLoad(total.source, share.load.indices)
                self.steps.append(
                    (Stage(tuple(readers), (), element, tirx.Add(element, share.value), None), share.guards)
                )
            stage = replace(stage, value=total)
        if home is not None and not same(stage.value, element := tirx.BufferLoad(home, point)):
            self.steps.append((Stage(axes, (), element, convert(stage.value, str(home.dtype)), None), ()))
        return stage

    def start(self, result: Buffer, given: Buffer) -> None:
        axes = [Axis(tirx.Var("i", INDEX), widen(n, INDEX)) for n in result.shape]
        point = [axis.var for axis in axes]
        self.give(
            axes, iter([Share(tirx.BufferLoad(result, point), widened(tirx.BufferLoad(given, point)), ())])
        )

    def hand_down(self, stage: Stage) -> None:
        """Give the shares of what a stage reads. Every reader of its own result has given its own."""
        if stage.buffer not in self._active or stage.buffer not in self._shares:
            return
        gradient, active, name = (
            inlining.expanded(self.gradient(stage.buffer), stage.output),
            self._active,
            stage.buffer.name,
        )
        if stage.init is None:
            is_exact = str(stage.buffer.dtype) == wide(stage.buffer.dtype)
            self.give(
                stage.axes, shares(stage.value, gradient, active, stored=stage.output if is_exact else None)
            )
            return
        if (term := stage.term()) is None:
            raise BuildError(f'"{name}" is a reduction, but no sum, product, maximum or minimum')
        guards: tuple[Guard, ...] = ()
        total = functools.partial(self._sum, f"{name}_count", stage.axes, stage.reduced)
        if isinstance(stage.value, tirx.Add):
            self.give(stage.axes, shares(stage.init, gradient, active))
        elif any(load.source in active for load in loads(stage.init)):
            raise BuildError(f'"{name}" starts from an element: join the two in a stage of their own')
        elif isinstance(stage.value, tirx.Mul):  # the product of the others, of which any may be zero
            is_zero, one = tirx.EQ(term, filled(term, 0)), filled(gradient, 1)
            factor, zero = tirx.Select(is_zero, one, widened(term)), is_zero.astype(one.ty.dtype)
            guards = (Guard(tirx.EQ(total(zero), zero), False),)
            gradient = gradient * widened(stage.init) * (total(factor, tirx.Mul) / factor)
        else:  # equal extrema share it
            guards = (Guard(is_best := tirx.EQ(term, stage.output), False),)
            each = gradient / total(is_best.astype(gradient.ty.dtype))
            gradient = _element(f"{name}_share", stage.axes, each)
            self.steps.append((Stage(stage.axes, (), gradient, each, None), ()))
        self.give([*stage.axes, *stage.reduced], shares(term, gradient, active, guards))

    def written(self, results: Sequence[Buffer]) -> Stmt:
        """Write the steps that the results need."""
        needed, body, temporaries = set(results), list[Stmt](), dict[Buffer, None]()
        for stage, guards in reversed(self.steps):
            if stage.buffer in needed:
                tests = [guard.test for guard in guards]
                needed.update(load.source for load in loads([stage.formulas, stage.output.indices, tests]))
                body.append(block_form.write(stage, where=tests))
                temporaries[stage.buffer] = None
        return block_form.as_root(
            seq(*reversed(body)), [x for x in reversed(temporaries) if x not in set(results)]
        )


def derive(func: tirx.PrimFunc, names: Sequence[str]) -> tirx.PrimFunc:
    """Give the kernel from `grad_` of each float result, and the inputs, to `grad_` of each float input.

    `names` are those of the parameters.
    """
    head, forward = _read(func)
    stored = {stage.buffer for stage in forward}
    # A result becomes a temporary, which has no strides.
    renamed = {
        param: _like(param, name) if param in stored else tirx.Var(name, param.ty)
        for param, name in zip(func.params, names, strict=True)
        if tirx.is_buffer_var(param)
    }
    forward = [stage.changed(lambda parts: substitute(parts, renamed)) for stage in forward]
    inputs = [renamed.get(param, param) for param in func.params if param not in stored]
    results = [renamed[param] for param in func.params if param in stored]
    given, wanted = (
        {x: _like(x, f"grad_{x.name}") for x in filter(_is_float, xs)} for xs in (results, inputs)
    )
    if not given or not wanted:
        raise BuildError(f"it has no {'input' if given else 'result'} of floats")
    if taken := {x.name for x in (*given.values(), *wanted.values())} & {x.name for x in inputs}:
        raise BuildError(f'its parameter "{min(taken)}" has the name of a gradient')
    backward = _Backward(forward, inputs)
    for result, gradient in given.items():
        backward.start(result, gradient)
    for stage in reversed(forward):
        backward.hand_down(stage)
    for buffer, home in wanted.items():
        backward.gradient(buffer, home)
    params = [*given.values(), *inputs, *wanted.values()]
    made = tirx.PrimFunc(params, backward.written(list(wanted.values())))
    return within_root(made, lambda body: seq(*head, body)).with_attr({"s_tir": True, "tirx.noalias": True})
