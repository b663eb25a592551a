"""Loops for maps and reductions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tvm import ir, tirx

from ...tir.bounds.marks import marks_in
from ...tir.data import convert
from ...tir.ir import (
    Access,
    Expr,
    Stmt,
    Var,
    access,
    among,
    below,
    choose,
    constant,
    dtype,
    itemsize,
    nodes,
    product,
    rewrite,
    same,
    seq,
    substitute,
    uses,
)
from ..stages import Axis, Rows, Stage
from . import elementary, loops, pieces, runs, threads, vectors
from .loops import Point, Span, Writer

# Vectors that a reduction keeps in flight, to hide the latency of each one's chain of additions.
_CHAINS = 4
# The side of the squares in which a transposition is done, so that it uses whole cache lines.
_SQUARE = 16
_PARTS = 64
_LAYER, _LAYER_BYTES = 8, 2048  # rows of a matrix that are read side by side, and how much of each
_LONG_COPY = 1024  # bytes, from which the C library is quicker than a loop


def alone(writer: Writer, stage: Stage) -> Stmt:
    """One stage over all of its axes."""
    stage = vectors.merge_axes(stage, 0)
    if not stage.axes and stage.reduced and stage.term() is not None and writer.has_threads:
        is_long = threads.is_large(_work(writer, stage, 0))
        return choose(is_long, lambda: _in_parts(writer, stage), lambda: _fold(writer, stage, {}))
    granules = [1] * len(stage.axes)
    if stage.axes and not vectors.along_reduction(stage, writer.machine):
        granules[-1] = _layer_width(stage) or _CHAINS * writer.machine.vector_bytes // 4
    if (across := _transposed_axis(stage, stage.axes)) is not None:
        granules[across] = _SQUARE
    return threads.share(
        writer,
        [axis.extent for axis in stage.axes],
        _work(writer, stage, len(stage.axes)),
        lambda spans: box(writer, stage, {}, spans),
        granules,
    )


def _in_parts(writer: Writer, stage: Stage) -> Stmt:
    """A reduction to one value, from a fixed number of parts that threads share."""
    (first, *others), head = stage.reduced, list[Stmt]()
    partial = writer.scratch(writer.index(_PARTS), dtype(stage.total), "partial")
    size = writer.bind(tirx.max(loops.parts(first.extent, _PARTS), 1), head)
    combine, number = type(stage.value), tirx.Var("part", writer.machine.index)

    def part(number: Expr) -> Stmt:
        stmts: list[Stmt] = []
        start, length = writer.part(number, size, first.extent, stmts)
        own, term = partial.buffer[number], substitute(stage.term(), {first.var: start + first.var})
        reduced = Axis(first.var, tirx.max(length, 0)), *others
        return seq(*stmts, _fold(writer, Stage((), reduced, own, combine(own, term), _neutral(stage)), {}))

    last = replace(
        stage,
        reduced=(Axis(number, writer.bind(loops.parts(first.extent, size), head)),),
        value=combine(stage.total, partial.buffer[number]),
    )
    shared = writer.loop(last.reduced[0].extent, part, "parallel")
    return seq(*head, partial.acquire, shared, _fold(writer, last, {}), partial.release)


def rows(writer: Writer, group: Rows) -> Stmt:
    """A group of stages, one row at a time."""
    depth = group.depth
    stages = [vectors.merge_axes(stage, depth) for stage in group.stages]

    def row(coordinates: list[Expr]) -> Stmt:
        parts = []
        for stage in stages:
            spans = [writer.whole(axis.extent) for axis in stage.axes[depth:]]
            parts.append(box(writer, stage, _point(stage.axes[:depth], coordinates), spans))
        return seq(*parts)

    def task(spans: list[Span]) -> Stmt:
        storage = [
            writer.relocate(stage.buffer, [stage.dimension(axis) for axis in stage.axes[:depth]])
            for stage in group.stages
            if among(stage.buffer, group.private)
        ]
        return seq(*(s.acquire for s in storage), writer.nest(spans, row), *(s.release for s in storage))

    work = sum((_work(writer, stage, depth) for stage in stages), writer.index(0))
    return threads.share(writer, [axis.extent for axis in stages[0].axes[:depth]], work, task)


def _point(axes: Sequence[Axis], coordinates: Sequence[Expr]) -> dict[Expr, Expr]:
    return {axis.var: value for axis, value in zip(axes, coordinates, strict=True)}


def _work(writer: Writer, stage: Stage, depth: int) -> Expr:
    """An estimate of the work at one point of the first `depth` axes."""
    weight = 1 + 4 * (len(nodes(stage.value, ir.Call)) - len(marks_in(stage.value)))
    return (
        product([axis.extent for axis in (*stage.axes[depth:], *stage.reduced)], writer.machine.index)
        * weight
    )


def _transposed_axis(stage: Stage, axes: Sequence[Axis]) -> int | None:
    """The axis along which a map's input is contiguous, if that is not the output's last one."""
    if not stage.reduced and len(axes) > 1:
        for load in stage.inputs:
            if access(load, axes[-1].var) is Access.STRIDED:
                for position, axis in enumerate(axes[:-1]):
                    if access(load, axis.var) is Access.CONTIGUOUS:
                        return position
    return None


def box(writer: Writer, stage: Stage, fixed: Point, spans: Sequence[Span]) -> Stmt:
    """A stage whose first axes are `fixed`, over `spans` of the others."""
    axes = stage.axes[len(fixed) :]
    if vectors.along_reduction(stage, writer.machine):
        return writer.nest(spans, lambda at: _fold(writer, stage, {**fixed, **_point(axes, at)}))
    if not axes:
        return _strip(writer, stage, fixed, None, 1)

    def lines(spans: Sequence[Span]) -> Stmt:
        def line(outer: list[Expr]) -> Stmt:
            point = {**fixed, **_point(axes[:-1], outer)}
            return pieces.write(writer, stage, point, spans[-1], lambda *piece: _line(writer, point, *piece))

        return writer.nest(spans[:-1], line)

    across = _transposed_axis(stage, axes)
    if across is None:
        return lines(spans)
    sides = [_SQUARE if position in (across, len(axes) - 1) else 1 for position in range(len(axes))]

    def square(corner: list[Expr]) -> Stmt:
        parts = []
        for (start, length), side, i in zip(spans, sides, corner, strict=True):
            even = constant(length % side) == 0
            size = writer.index(side) if even else tirx.min(writer.index(side), length - i * side)
            parts.append((start + i * side, size))
        return lines(parts)

    counts = [(length + (side - 1)) // side for (_, length), side in zip(spans, sides, strict=True)]
    return writer.nest([writer.whole(count) for count in counts], square)


def _layer_width(stage: Stage) -> int | None:
    """How many results to keep in memory, if each one's terms lie far apart, as in a matrix's column."""
    last = stage.axes[-1]
    if len(stage.reduced) != 1 or below(stage.reduced[0].extent, 8 * _LAYER) or below(last.extent, 512):
        return None
    matrices = [load for load in stage.inputs if uses(load, last.var) and uses(load, stage.reduced[0].var)]
    is_in_panels = any(uses(load.indices[:-1], last.var) for load in matrices)
    if not matrices or is_in_panels or not vectors.is_contiguous(matrices, last.var):
        return None
    return min(_LAYER_BYTES // min(itemsize(dtype(load)) for load in matrices), 1024)


def _in_layers(writer: Writer, point: Point, stage: Stage, span: Span, width: int, is_long: bool) -> Stmt:
    """A few terms at a time for a long run of results, so that memory is read along its rows."""
    last, (terms,) = stage.axes[-1], stage.reduced
    every = [writer.whole(terms.extent)]
    kinds = [dtype(stage.total), *[runs.total_type(writer, stage)] * is_long]
    storage = [writer.scratch(writer.index(width), kind, "sums") for kind in kinds]

    def columns(number: Expr) -> Stmt:
        head: list[Stmt] = []
        start, length = writer.part(number, width, span[1], head)
        start = span[0] + start
        own, total = (each.buffer[last.var - start] for each in (storage[0], storage[-1]))
        update = with_total(stage, stage.value, own)

        def line(part: Stage) -> Stmt:
            return _strips(writer, point, part, (start, length), may_be_long=False)

        def assign(element: Expr, value: Expr) -> Stmt:
            return line(Stage((last,), (), element, convert(value, dtype(element)), None))

        def layers(rows: Span) -> Stmt:
            def layer(number: Expr) -> Stmt:
                stmts: list[Stmt] = []
                first, count = writer.part(number, _LAYER, rows[1], stmts)
                value = substitute(update, {terms.var: rows[0] + first + terms.var})
                return seq(*stmts, line(Stage((last,), (Axis(terms.var, count),), own, value, own)))

            return writer.loop(loops.parts(rows[1], _LAYER), layer)

        def run(box: list[Span], _: Expr) -> Stmt:
            added = total + convert(own, dtype(total))
            return seq(assign(own, _neutral(stage)), layers(*box), assign(total, added))

        return seq(
            *head,
            assign(total, stage.init),
            runs.each(writer, every, runs.LENGTH, run) if is_long else layers(*every),
            assign(stage.output, with_total(stage, stage.result, convert(total, kinds[0]))),
        )

    blocks = writer.loop(loops.parts(span[1], width), columns)
    return seq(*(each.acquire for each in storage), blocks, *(each.release for each in storage))


def _strips(writer: Writer, point: Point, stage: Stage, span: Span, may_be_long: bool = True) -> Stmt:
    last = stage.axes[-1].var
    widths = _widths(writer, stage, last, span[1])
    return writer.strips(
        span, widths, lambda at, n: _strip(writer, stage, {**point, last: at}, last, n, may_be_long)
    )


def _line(writer: Writer, point: Point, stage: Stage, span: Span) -> Stmt:
    last, value = stage.axes[-1].var, stage.value
    if not writer.machine.is_dsp and (width := _layer_width(stage)):
        layers = functools.partial(_in_layers, writer, point, stage, span, width)
        is_long = runs.are_needed(writer, stage, [writer.whole(stage.reduced[0].extent)], runs.LENGTH)
        return choose(is_long, lambda: layers(True), lambda: layers(False))
    strips = functools.partial(_strips, writer, point, stage, span)
    is_copy = isinstance(value, ir.TensorLoad) and not stage.reduced and not writer.machine.is_dsp
    if not is_copy or any(access(load, last) is not Access.CONTIGUOUS for load in (value, stage.output)):
        return strips()
    to, source = substitute([stage.output, value], {**point, last: span[0]})
    size = span[1] * itemsize(dtype(value))
    return choose(size >= _LONG_COPY, lambda: writer.copy(to, source, size), strips)


def _widths(writer: Writer, stage: Stage, var: Var, length: Expr) -> list[int]:
    """Widths of strips, widest first. A known length gets narrower vectors for its end, not scalars."""
    formulas = [stage.value, stage.init] if stage.reduced else [stage.value, stage.output]
    lanes, chains = vectors.lanes(writer.machine, formulas, var), 1
    if lanes == 1:
        return [1]
    if stage.reduced:
        lanes, chains = min(lanes, writer.machine.vector_bytes // itemsize(dtype(stage.total))), _CHAINS
    elif any(map(elementary.covers, nodes(stage.value, ir.Call))):
        chains = max(2 * writer.machine.vector_bytes // 4 // lanes, 1)  # a polynomial is one long chain too
    known = constant(length)
    if known is None:
        return [
            lanes * chains,
            lanes,
            lanes if writer.machine.is_dsp else min(lanes, writer.machine.vector_bytes // 4),
        ]
    return [width for width in (lanes * chains, lanes, lanes // 2, lanes // 4) if 1 < width <= known] or [1]


def _strip(
    writer: Writer, stage: Stage, point: Point, axis: Var | None, width: int, may_be_long: bool = True
) -> Stmt:
    """`width` neighbouring results along `axis`, from `point` on. Terms keep their order within a run."""

    def each(element: Expr, value: Expr, inner: Point, is_vector: bool = True) -> Stmt:
        def store(i: Expr) -> Stmt:
            moved = {} if axis is None else {axis: point[axis] + i}
            return writer.store(element, value, {**point, **moved, **inner, lane: i})

        if width == 1 or not is_vector:
            return writer.loop(width, store)
        return writer.vector(width, store, vectors.period([value], axis))

    lane = tirx.Var("lane", writer.machine.index)
    if stage.init is None:
        return each(stage.output, stage.value, {})
    sums = writer.registers(width, dtype(stage.total))
    total = tirx.BufferLoad(sums, [lane])
    terms = [writer.whole(each_axis.extent) for each_axis in stage.reduced]
    update, result = with_total(stage, [stage.value, stage.result], total)

    def add_up(box: Sequence[Span]) -> Stmt:
        return writer.nest(box, lambda at: each(total, update, _point(stage.reduced, at)))

    def in_runs() -> Stmt:
        wide = tirx.BufferLoad(writer.registers(width, kind := runs.total_type(writer, stage)), [lane])

        def run(box: list[Span], _: Expr) -> Stmt:
            return seq(
                each(total, _neutral(stage), {}), add_up(box), each(wide, wide + convert(total, kind), {})
            )

        return seq(
            tirx.AllocBuffer(wide.source),
            each(wide, convert(stage.init, kind), {}),
            runs.each(writer, terms, runs.LENGTH, run),
            each(total, convert(wide, dtype(total)), {}),
        )

    is_long = runs.are_needed(writer, stage, terms, runs.LENGTH) if may_be_long else tirx.const(False)
    return seq(
        tirx.AllocBuffer(sums),
        choose(is_long, in_runs, lambda: seq(each(total, stage.init, {}), add_up(terms))),
        each(
            stage.output,
            result,
            {},
            width > 1 and vectors.lanes(writer.machine, [stage.output, stage.result], axis) > 1,
        ),
    )


def with_total(stage: Stage, formulas: Any, total: Expr) -> Any:
    return rewrite(formulas, ir.TensorLoad, lambda load: total if same(load, stage.total) else load)


def _neutral(stage: Stage) -> Expr:
    """But for sums and products, the result is the same however many times it meets the initial value."""
    number = {tirx.Add: 0, tirx.Mul: 1}.get(type(stage.value))
    return stage.init if number is None else tirx.const(number, dtype(stage.total))


def _fold(writer: Writer, stage: Stage, point: Point) -> Stmt:
    """One result of a reduction, from partial results in the lanes of a few vectors."""
    term, combine, last = stage.term(), type(stage.value), stage.reduced[-1]
    widths = _widths(writer, stage, last.var, last.extent)
    if widths[0] == 1:
        return _strip(writer, stage, point, None, 1)
    kind, most = dtype(stage.total), vectors.period([term], last.var)
    partial, rest, zero = writer.registers(widths[0], kind), writer.registers(1, kind), writer.index(0)

    def line(outer: list[Expr], span: Span) -> Stmt:
        def strip(start: Expr, width: int) -> Stmt:
            def step(i: Expr) -> Stmt:
                total = tirx.BufferLoad(partial if width > 1 else rest, [i])
                at = {**point, **_point(stage.reduced, [*outer, start + i])}
                return writer.store(total, combine(total, term), at)

            return writer.vector(width, step, most)

        return writer.strips(span, widths, strip)

    def halve(half: int) -> Stmt:
        return writer.vector(half, lambda i: writer.store(partial[i], combine(partial[i], partial[i + half])))

    def add_up(box: Sequence[Span], start: Expr) -> Stmt:
        return seq(
            writer.vector(widths[0], lambda i: writer.store(partial[i], _neutral(stage), point)),
            writer.store(rest[zero], start, point),
            writer.nest(box[:-1], lambda outer: line(outer, box[-1])),
            *(halve(widths[0] >> shift) for shift in range(1, widths[0].bit_length())),
            writer.store(rest[zero], combine(rest[zero], partial[zero])),
        )

    def in_runs() -> Stmt:
        wide = writer.registers(1, runs.total_type(writer, stage))[zero]

        def run(box: list[Span], _: Expr) -> Stmt:
            added = wide + convert(rest[zero], dtype(wide))
            return seq(add_up(box, _neutral(stage)), writer.store(wide, added))

        return seq(
            tirx.AllocBuffer(wide.source),
            writer.store(wide, convert(stage.init, dtype(wide)), point),
            runs.each(writer, terms, length, run, lanes=widths[0]),
            writer.store(rest[zero], convert(wide, kind)),
        )

    terms = [writer.whole(axis.extent) for axis in stage.reduced]
    length = runs.LENGTH * widths[0]
    return seq(
        tirx.AllocBuffer(partial),
        tirx.AllocBuffer(rest),
        choose(runs.are_needed(writer, stage, terms, length), in_runs, lambda: add_up(terms, stage.init)),
        writer.store(stage.output, with_total(stage, stage.result, rest[zero]), point),
    )
