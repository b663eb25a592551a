"""Loops for contractions. The rows, and likewise the columns, are taken as one flat axis.

A task has a block of columns, whose part of the right factor lies in panels in the second level of cache.
A few rows of the left factor at a time pass all those panels, with a tile of sums in registers for each.
Then the epilogue takes those rows' sums to the output.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tvm import ir, tirx

from ...tir.ir import Expr, Stmt, choose, constant, dtype, itemsize, loads, product, seq, substitute
from ..stages import Stage
from . import contractions, dots, nests, pieces, runs, scales, threads, vectors
from .contractions import THIN, Contraction, locate, size
from .loops import Point, Span, Writer, parts
from .panels import Layer, Panels, StoredPanels

_BLOCK_BYTES = 192 << 10  # of a block's panels
_BLOCK_COLUMNS = 256
_LAYER_TERMS = 768  # in a copy of the panels
_RUN_TERMS = 1024  # that a tile's registers take in, before they are added to the sums
_SHARING_ROWS = 576  # that one copy serves
_TASK_TILES = 4  # below each other, where nothing is copied
_TASKS = 16  # that narrower blocks aim for, so that threads get about equal shares
_WORTH_TILES = 1 << 15  # multiply-adds of vectors
LeftReader = Callable[[int, Point, Expr], Expr]
"""A left operand by a tile's row, a term and its slot."""


def write(writer: Writer, contraction: Contraction) -> Stmt:
    machine, stage = writer.machine, contraction.stage
    if contraction.rows:
        end = stage.axes.index(contraction.rows[-1]) + 1
        start = max((at + 1 for at in range(end) if stage.axes[at] not in contraction.rows), default=0)
        contraction = contractions.match(vectors.merge_axes(stage, start, end), machine) or contraction
    rows, columns = size(contraction.rows, machine.index), size(contraction.columns, machine.index)
    pays = tirx.all(rows >= contraction.fewest_rows, columns >= THIN)
    lanes = machine.vector_bytes // itemsize(dtype(stage.total))
    work = size([*stage.axes, *stage.reduced], machine.index) // lanes
    if constant(work) is None and writer.has_threads:
        # Tiles that are written once, for threads, compile in half the time.
        pays = tirx.all(pays, work >= _WORTH_TILES)
    return choose(pays, lambda: _in_tiles(writer, contraction), lambda: nests.alone(writer, stage))


def _in_tiles(writer: Writer, contraction: Contraction) -> Stmt:
    subscripts = [index for load in loads(contraction.left) for index in load.indices]
    is_window = not all(isinstance(index, ir.Var | tirx.IntImm) for index in subscripts)

    def tiles(narrowed: Contraction) -> Stmt:
        if (
            narrowed.dot
            and writer.has_threads
            and not is_window
            and not isinstance(narrowed.left, ir.TensorLoad)
        ):
            return _with_left_copied(writer, narrowed)
        return _Tiling(writer, narrowed).write()

    def as_written() -> Stmt:
        return tiles(dots.in_words(contraction, writer.machine))

    found = scales.take_out(contraction, writer.machine)
    if not found:
        return as_written()
    head: list[Stmt] = []
    is_safe = tirx.all(
        found[1], *(_is_moderate(writer, x, head) for x in scales.magnitudes(writer, found[0], contraction))
    )
    return seq(*head, choose(is_safe, lambda: tiles(found[0]), as_written))


def _is_moderate(writer: Writer, factor: Stage, stmts: list[Stmt]) -> Expr:
    stmts += [tirx.AllocBuffer(factor.buffer), nests.alone(writer, factor)]
    return factor.output < scales.LARGEST


def _with_left_copied(writer: Writer, contraction: Contraction) -> Stmt:
    """Put the left factor into words once, which each block of columns would else do for itself."""
    axes, left = (*contraction.batch, *contraction.rows, *contraction.stage.reduced), contraction.left
    buffer = tirx.decl_buffer([axis.extent for axis in axes], dtype(left), "words", layout=None)
    storage, word = writer.allocate(buffer), tirx.BufferLoad(buffer, [axis.var for axis in axes])
    copy = nests.alone(writer, Stage(axes, (), word, left, None))
    return seq(
        storage.acquire, copy, _Tiling(writer, replace(contraction, left=word)).write(), storage.release
    )


class _Tiling:
    def __init__(self, writer: Writer, contraction: Contraction) -> None:
        self.writer, self.of, self.stage = writer, contraction, contraction.stage
        machine = writer.machine
        self.dtype = dtype(self.stage.total)
        self.rows, self.columns = (
            size(contraction.rows, machine.index),
            size(contraction.columns, machine.index),
        )
        self.lanes = machine.vector_bytes // itemsize(self.dtype)
        self.height, vectors_wide = machine.tile
        if (columns := constant(self.columns)) is not None:
            vectors_wide = min(vectors_wide, -(-columns // self.lanes))
        if (rows := constant(self.rows)) is not None:
            self.height = -(-rows // -(-rows // self.height))
        self.width = vectors_wide * self.lanes
        self.stored = contraction.panels
        left, (first, *others) = contraction.left, self.stage.reduced
        is_plain = isinstance(left, ir.TensorLoad) and vectors.is_contiguous(left, self.stage.reduced[-1].var)
        self.copies_left = not is_plain
        self.inner = size(others, machine.index)
        uncut = [writer.whole(axis.extent) for axis in self.stage.reduced[self.stored is None :]]
        self.has_long_layers = constant(runs.are_needed(writer, self.stage, uncut, _RUN_TERMS)) != 0
        self.head: list[Stmt] = []
        self.depth, self.layers = tirx.max(first.extent, 1), writer.index(1)  # the first is of one layer
        if self.stored is None:
            step = 1 if others else 32  # for vectors of terms to start where packed weights do
            layers = parts(self.depth, tirx.max(_LAYER_TERMS // tirx.max(self.inner, 1), 1))
            depth = parts(self.depth, layers * step)
            self.depth = self.depth if constant(layers) == 1 else writer.bind(depth, self.head) * step
            self.layers = writer.bind(parts(tirx.max(first.extent, 1), self.depth), self.head)

    def _evenly(self, total: Expr, most: Expr) -> Expr:
        """The size of about equal parts, so that threads that get as many of them finish together."""
        total = tirx.max(total, 1)
        return self.writer.bind(parts(total, parts(total, tirx.max(most, 1))), self.head)

    def write(self) -> Stmt:
        writer, index, terms = self.writer, self.writer.machine.index, tirx.max(self.depth * self.inner, 1)
        tiles = writer.index(_SHARING_ROWS // self.height if self.stored is None else _TASK_TILES)
        self.tall = self._evenly(parts(self.rows, self.height), tiles) * self.height
        batch, panels = [axis.extent for axis in self.of.batch], parts(self.columns, self.width)
        most = tirx.min(_BLOCK_BYTES // itemsize(self.dtype) // terms, _BLOCK_COLUMNS) // self.width
        if writer.has_threads:
            most = tirx.min(most, product([*batch, parts(self.rows, self.tall), panels], index) // _TASKS)
        self.wide = self._evenly(panels, tirx.max(most, 64 // self.width * self.copies_left)) * self.width
        # Each row costs a multiply-add a vector, and a copy about as much as eight rows.
        work = (self.tall + 8) * size(self.stage.reduced, index) * (self.wide // self.lanes)
        sizes = self._scratch_sizes()

        def task(spans: list[Span]) -> Stmt:
            storage = {name: writer.scratch(count, self.dtype, name) for name, count in sizes.items()}
            self.scratch = {name: each.buffer for name, each in storage.items()}
            blocks = writer.nest(spans, self._block)
            return seq(*(s.acquire for s in storage.values()), blocks, *(s.release for s in storage.values()))

        extents = [*batch, parts(self.columns, self.wide), parts(self.rows, self.tall)]
        return seq(*self.head, threads.share(writer, extents, work, task, large=True))

    def _scratch_sizes(self) -> dict[str, Expr]:
        """TVM moves allocations out of loops, so a size must do without the names that `bind` makes."""

        def at_most(value: Expr, limit: Expr | int) -> Expr:
            return self.writer.index(limit) if constant(value) is None else value

        most = (
            size(self.stage.reduced, self.writer.machine.index)
            if self.stored is not None
            else _LAYER_TERMS + 32
        )
        terms, wide = (
            at_most(self.depth * self.inner, tirx.max(self.inner, most)),
            at_most(self.wide, _BLOCK_COLUMNS),
        )
        kept = self.height if constant(self.layers) == 1 else at_most(self.tall, _SHARING_ROWS)
        sizes = {"sums": kept * wide, "rows": terms * self.height}
        sizes["panels"] = at_most(
            terms * self.wide, tirx.max(terms * max(64, self.width), _BLOCK_BYTES // itemsize(self.dtype))
        )
        if self.of.scale is not None:
            sizes["scales"] = at_most(self.depth * self.wide, sizes["panels"])
        sizes |= {f"operand_{at}": sizes["panels"] for at in range(1, len(self.of.rights))}
        is_needed = {"rows": self.copies_left, "panels": self.stored is None}
        return {name: count for name, count in sizes.items() if is_needed.get(name, True)}

    def _block(self, at: list[Expr]) -> Stmt:
        writer, head = self.writer, list[Stmt]()
        batch = {axis.var: value for axis, value in zip(self.of.batch, at[:-2], strict=True)}
        columns = writer.part(at[-2], self.wide, self.columns, head)
        rows = writer.part(at[-1], self.tall, self.rows, head)

        def layer(number: Expr) -> Stmt:
            stmts: list[Stmt] = []
            first = self.stage.reduced[0].extent
            terms = (
                writer.whole(first)
                if constant(self.layers) == 1
                else writer.part(number, self.depth, first, stmts)
            )
            own = Layer(writer, self.of, terms)
            panels = None
            if self.stored is None:
                panels = Panels(own, self.scratch["panels"], self.width, self.lanes, batch)
                stmts.append(panels.fill(columns))
            if self.of.scale is not None:
                stmts.append(self._scales(own, batch).fill(columns))
            stmts += [further.fill(columns) for further in self._further_panels(own, batch)]

            def tile_row(i: Expr) -> Stmt:
                setup: list[Stmt] = []
                start, height = writer.part(i, self.height, rows[1], setup)
                span = rows[0] + start, height
                # Between layers, all the rows' sums are kept.
                home = writer.bind(tirx.if_then_else(self.layers > 1, start, 0) * self.wide, setup)

                def finish(i: Expr) -> Stmt:
                    return self._finish(batch, span[0] + i, columns, home + i * self.wide)

                turn = span[0] // self.height, parts(self.rows, self.height)
                right = panels or StoredPanels(
                    own, self.width, self.lanes, batch, columns[0], self.wide, turn
                )
                needed = self._needed(batch, span, columns, setup)
                return seq(
                    *setup,
                    self._tiles(right, span, needed, home, number > 0),
                    choose(number + 1 >= self.layers, lambda: writer.loop(height, finish), seq),
                )

            return seq(*stmts, writer.loop(parts(rows[1], self.height), tile_row))

        return seq(*head, writer.loop(self.layers, layer))

    def _scales(self, layer: Layer, batch: Point) -> Panels:
        return Panels(layer.of_scales, self.scratch["scales"], self.width, self.lanes, batch)

    def _further_panels(self, layer: Layer, batch: Point) -> list[Panels]:
        return [
            Panels(layer.of_operand(operand), self.scratch[f"operand_{at}"], self.width, self.lanes, batch)
            for at, operand in enumerate(self.of.rights[1:], 1)
        ]

    def _needed(self, batch: Point, rows: Span, columns: Span, stmts: list[Stmt]) -> Expr:
        """Count the block's columns whose sums the epilogue reads in those rows."""
        if len(self.of.rows) == len(self.of.columns) == 1:
            ends = [{**batch, self.of.rows[0].var: row} for row in (rows[0], rows[0] + rows[1] - 1)]
            if (end := pieces.needed_end(self.writer, self.stage, ends)) is not None:
                return self.writer.bind(tirx.max(tirx.min(end - columns[0], columns[1]), 0), stmts)
        return columns[1]

    def _in_row(self, operand: Expr, batch: Point, rows: Span, i: Expr | int, stmts: list[Stmt]) -> Expr:
        """Rows past the edge repeat the last."""
        point = locate(self.of.rows, rows[0] + tirx.min(self.writer.index(i), rows[1] - 1))
        return substitute(
            operand, {**batch, **{var: self.writer.bind(at, stmts) for var, at in point.items()}}
        )

    def _in_place(self, operand: Expr, batch: Point, rows: Span, stmts: list[Stmt]) -> LeftReader:
        formulas = [self._in_row(operand, batch, rows, i, stmts) for i in range(self.height)]
        return lambda i, term, slot: substitute(formulas[i], term)

    def _left_rows(self, layer: Layer, batch: Point, rows: Span, stmts: list[Stmt]) -> LeftReader:
        writer, reduced = self.writer, self.stage.reduced
        if not self.copies_left:
            return self._in_place(self.of.left, batch, rows, stmts)
        copy, count = self.scratch["rows"], layer.count

        def fill(i: Expr) -> Stmt:
            setup: list[Stmt] = []
            place = copy[i * count + layer.slot([axis.var for axis in reduced])]
            stage = Stage(reduced, (), place, self._in_row(self.of.left, batch, rows, i, setup), None)
            return seq(*setup, nests.box(writer, stage, {}, layer.spans))

        stmts.append(writer.loop(self.height, fill))
        return lambda i, term, slot: copy[i * count + slot]

    def _tiles(
        self, panels: Panels | StoredPanels, rows: Span, columns: Expr, home: Expr, adds: Expr
    ) -> Stmt:
        """The sums of a few rows with all of a block's columns. They go to `home`, or are added there."""
        writer, width, lanes, head = self.writer, self.width, self.lanes, list[Stmt]()
        layer, sums = panels.layer, self.scratch["sums"]
        lefts = [self._left_rows(layer, panels.batch, rows, head)]
        lefts += [self._in_place(operand, panels.batch, rows, head) for operand in self.of.lefts[1:]]
        further = self._further_panels(layer, panels.batch)
        places = [(i, j) for i in range(self.height) for j in range(0, width, lanes)]

        def tile(panel: Expr) -> Stmt:
            totals = writer.registers(self.height * width, self.dtype)
            stmts = [tirx.AllocBuffer(totals)]
            right, prefetch = panels.reader(panel, stmts)
            rights = [right, *(each.reader(panel, stmts)[0] for each in further)]

            def total(i: int, j: int) -> Expr:
                return totals[writer.ramp(i * width + j, lanes)]

            def accumulate(term: Point, slot: Expr) -> Stmt:
                steps = [prefetch(slot)]
                for i, j in places:
                    operands = [tirx.Broadcast(left(i, term, slot), lanes) for left in lefts]
                    operands += [right(term, slot, j) for right in rights]
                    if self.of.dot:
                        value = dots.multiply_add(self.of.dot, total(i, j), *operands)
                    else:
                        value = total(i, j) + self.of.term_of(operands)
                    steps.append(writer.store(total(i, j), value))
                return seq(*steps)

            def store(group: Expr | None, is_added: bool) -> Stmt:
                steps = []
                for i, j in places:
                    place, value = (
                        sums[writer.ramp(home + i * self.wide + panel * width + j, lanes)],
                        total(i, j),
                    )
                    if group is not None:
                        value *= self._scales(layer, panels.batch).element(
                            panel, group, writer.ramp(j, lanes)
                        )
                    steps.append(writer.store(place, place + value if is_added else value))
                return seq(*steps)

            def add_up(terms: Stmt, group: Expr | None, adds: Expr) -> Stmt:
                zero = tirx.Broadcast(tirx.const(0, self.dtype), lanes)
                end = choose(adds, lambda: store(group, True), lambda: store(group, False))
                return seq(*(writer.store(total(i, j), zero) for i, j in places), terms, end)

            def group(number: Expr) -> Stmt:
                return add_up(layer.each_of_group(number, accumulate), number, tirx.any(adds, number > 0))

            def run(box: list[Span], is_later: Expr) -> Stmt:
                return add_up(layer.each(accumulate, box), None, tirx.any(adds, is_later))

            if self.of.scale is not None:
                return seq(*stmts, writer.loop(layer.span[1], group))
            if self.has_long_layers:
                return seq(*stmts, runs.each(writer, layer.spans, _RUN_TERMS, run, even_if_empty=True))
            return seq(*stmts, add_up(layer.each(accumulate), None, adds))

        return seq(*head, writer.loop(parts(columns, width), tile))

    def _finish(self, batch: Point, row: Expr, columns: Span, home: Expr) -> Stmt:
        """Apply the epilogue to one row of sums, along each run of the output's last axis."""
        writer, stmts, (start, count) = self.writer, list[Stmt](), columns
        point = {**batch, **{var: writer.bind(at, stmts) for var, at in locate(self.of.rows, row).items()}}
        stage = vectors.merge_axes(
            replace(self.stage, axes=self.of.columns, reduced=(), value=self.stage.total), 0
        )
        *outer, last = stage.axes

        def run(number: Expr, span: Span) -> Stmt:
            setup: list[Stmt] = []
            there = {**point, **{var: writer.bind(at, setup) for var, at in locate(outer, number).items()}}
            total = self.scratch["sums"][home - start + number * last.extent + last.var]
            is_zero = getattr(stage.init, "value", None) == 0
            value = nests.with_total(stage, stage.result, total if is_zero else stage.init + total)
            line = Stage((last,), (), substitute(stage.output, there), substitute(value, there), None)
            return seq(*setup, nests.box(writer, line, {}, [span]))

        if not outer:
            return seq(*stmts, run(writer.index(0), columns))
        length = tirx.max(last.extent, 1)
        first = writer.bind(start // length, stmts)
        runs = writer.bind(parts(start + count, length) - first, stmts)

        def part(i: Expr) -> Stmt:
            setup: list[Stmt] = []
            begin = writer.bind(tirx.max(start - (first + i) * length, 0), setup)
            end = writer.bind(tirx.min(start + count - (first + i) * length, length), setup)
            return seq(*setup, run(first + i, (begin, end - begin)))

        return seq(*stmts, writer.loop(runs, part))
