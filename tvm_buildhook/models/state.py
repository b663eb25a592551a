"""Takes paired inputs and outputs off a graph's signature, and keeps them in the cells of a state.

A cache is stored with its growing axis first. So its rows stay where they are as it grows, and a kernel needs
to know nothing of its capacity.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tvm import ir

from ..plan.steps import Cell
from ..tir.ir import Var, substitute
from ..util.errors import BuildError
from ..util.pairs import find_pairs
from . import extents
from .appending import Appender, Appending, appending_to, from_front, to_front
from .interface import dtype_named, file_names
from .moves import read_in_place
from .paths import Outcome, Paths, drop_unread
from .record import Allocate, Graph, Load, Recall, Splice, StateArgument, inserting, record, require
from .state_sizes import Axis, Start, find_starts, names_hold
from .tensors import Computed, Formula, Listed, Tensor, View, Weight, compute, new_axes


@dataclass(frozen=True)
class _Pair:
    name: str  # of the input
    old: Tensor
    changes: Mapping[Outcome, Appending | None]  # on the paths that do not pass it on
    is_passed_on: bool  # by some path

    @property
    def growing_axis(self) -> int | None:
        return next((appending.axis for appending in self.changes.values() if appending), None)

    def axes(self) -> list[Axis]:
        values = [*(outcome.value for outcome in self.changes), *[self.old] * self.is_passed_on]
        return [
            Axis(self.name, size, [value.shape[at] for value in values], at == self.growing_axis)
            for at, size in enumerate(self.old.shape)
            if not extents.is_known(size)
        ]


@dataclass(frozen=True)
class _Layout:
    """How a cell is stored. It is the same in each variant of a model."""

    cell: Cell
    front: int  # the input's axis that is stored first
    starts: Sequence[Start | None]  # for each of the input's axes that is not fixed


def _is_placeholder(outcome: Outcome) -> bool:
    """Optimum's merged decoders give a constant with an empty batch for a cache that stays as it is."""
    value = outcome.value
    return (
        bool(outcome.handover)
        and isinstance(value, Weight | Listed)
        and value.rank == 4
        and value.shape[0] == 0
    )


def _pair(name: str, old: Tensor, output: str, new: Tensor, paths: Paths) -> _Pair:
    if (old.dtype, old.rank) != (new.dtype, new.rank):
        raise BuildError(
            f'state: the input "{name}" is {old.dtype} of rank {old.rank}, '
            f'but the output "{output}" is {new.dtype} of rank {new.rank}'
        )
    outcomes = [outcome for outcome in paths.walk(Outcome(new)) if not paths.branches(outcome)]
    changes: dict[Outcome, Appending | None] = {}
    for outcome in (x for x in outcomes if x.value is not old and not _is_placeholder(x)):
        for own, made in zip(old.shape, outcome.value.shape, strict=True):
            if extents.is_known(own, made) and own != made:
                raise BuildError(
                    f'state: the input "{name}" has an axis of size {own}, '
                    f'where the output "{output}" has {made}'
                )
        is_on_path = paths.scopes.get(outcome.value) == paths.scope(outcome)
        changes[outcome] = appending_to(old, outcome.value) if is_on_path else None
    return _Pair(name, old, changes, len(changes) < len(outcomes))


def _made_of(graph: Graph, inputs: Sequence[Tensor]) -> set[Tensor]:
    """Give the tensors that may depend on those inputs. One that an event fills counts too."""
    found = set(inputs)
    for item in graph.items:
        sources = (
            item.sources if isinstance(item, Computed) else [item.source] if isinstance(item, View) else ()
        )
        if not found.isdisjoint(sources):
            found.add(item)
        elif isinstance(item, Allocate):
            found.add(item.tensors[0])
    return found


def _given_sizes(graph: Graph) -> list[Var]:
    return [
        n
        for _, x in graph.inputs
        for n in (x.shape if isinstance(x, Tensor) else [x])
        if isinstance(n, ir.Var)
    ]


class Keeper:
    """Gives a state to each recording of one model. The first decides how it is stored."""

    def __init__(self, patterns: Mapping[str, str]) -> None:
        self._patterns = patterns
        self._layouts: list[_Layout] = []
        self._given: list[Var] = []  # the sizes of the other inputs, in the first recording

    def keep_state(self, graph: Graph) -> bool:
        """Give False, and give up, if the graph counts on names of axes that would not stay true."""
        graph.operator, graph.place = "state", "the state"
        paths = Paths(graph)
        pairs, handovers = self._take_pairs(graph, paths)
        if not self._layouts and not self._lay_out(graph, pairs) and graph.has_hints:
            return False
        with inserting(0):
            cells = self._load(graph, pairs)
            aliases = {
                pair.old: _with_axis_restored(cell, layout.front)
                for pair, cell, layout in zip(pairs, cells, self._layouts, strict=True)
                if cell is not pair.old
            }
            record(*(copies := [Allocate(tensors=alias) for alias in aliases.items()]))
        caches = [
            cell for cell, layout in zip(cells, self._layouts, strict=True) if layout.cell.kind == "cache"
        ]
        read_in_place(graph, {*caches, *self._store(graph, paths, pairs)}, aliases)
        drop_unread(graph, {*handovers, *copies})
        graph.cells = [layout.cell for layout in self._layouts]
        graph.doc = "\n".join(filter(None, [graph.doc, *_descriptions(graph.cells)]))
        required = sum(value not in graph.optional_inputs for _, value in graph.inputs)
        graph.inputs = [(name + "_" * (name == "state"), value) for name, value in graph.inputs]
        graph.inputs.insert(required, ("state", StateArgument()))
        return True

    def _take_pairs(self, graph: Graph, paths: Paths) -> tuple[list[_Pair], set[Allocate | None]]:
        """Also give the copies by which branches hand the paired outputs over."""
        input_names, output_names = file_names(graph)
        inputs = {
            name: x for name, (_, x) in zip(input_names, graph.inputs, strict=True) if isinstance(x, Tensor)
        }
        outputs = {name: x for name, (_, x) in zip(output_names, graph.outputs, strict=True)}
        names = find_pairs(self._patterns, inputs, outputs)
        for name in (name for name in names if inputs[name] in graph.optional_inputs):
            raise BuildError(f'state: the input "{name}" has a value in the file, and a new state is zeros')
        graph.inputs = [
            given for name, given in zip(input_names, graph.inputs, strict=True) if name not in names
        ]
        kept = [at for at, name in enumerate(output_names) if name not in names.values()]
        graph.outputs = [(output_names[at], graph.outputs[at][1]) for at in kept]
        graph.labels = {kept.index(at): labels for at, labels in graph.labels.items() if at in kept}
        graph.output_sizes = {
            (kept.index(at), axis): n for (at, axis), n in graph.output_sizes.items() if at in kept
        }
        pairs = [_pair(name, inputs[name], output, outputs[output], paths) for name, output in names.items()]
        return pairs, {x.handover for output in names.values() for x in paths.walk(Outcome(outputs[output]))}

    def _lay_out(self, graph: Graph, pairs: Sequence[_Pair]) -> bool:
        """Say whether the names of the axes hold."""
        self._given, axes = _given_sizes(graph), [axis for pair in pairs for axis in pair.axes()]
        starts = find_starts(graph, axes, set(self._given))
        recurrent = _made_of(graph, [pair.old for pair in pairs])
        has_cache = any(pair.growing_axis is not None for pair in pairs)
        for pair in pairs:
            cell = Cell(pair.name, "recurrent", dtype_named(pair.old.dtype), pair.old.rank)
            if pair.growing_axis is not None:
                cell = replace(cell, kind="cache")
            elif has_cache and pair.is_passed_on and recurrent.isdisjoint(x.value for x in pair.changes):
                cell = replace(cell, kind="constant")
            own = [None if extents.is_known(size) else starts[size] for size in pair.old.shape]
            self._layouts.append(_Layout(cell, pair.growing_axis or 0, own))
        return names_hold(graph, axes, starts, set(self._given))

    def _load(self, graph: Graph, pairs: Sequence[_Pair]) -> list[Tensor]:
        """Give the sizes their values, and give what each cell holds."""
        given = _given_sizes(graph)
        renamed, done = dict(reversed(list(zip(self._given, given, strict=True)))), set(given)
        cells = []
        for number, (pair, layout) in enumerate(zip(pairs, self._layouts, strict=True)):
            shape, order = list(pair.old.shape), range(pair.old.rank)
            for axis, start in enumerate(layout.starts):
                if start is None:
                    continue
                var, size = shape[axis], substitute(extents.expression(start.size), renamed)
                if start.is_tied and var not in given:
                    graph.definitions = {var: size, **graph.definitions}
                    shape[axis] = extents.simplified(size)
                elif var not in done:
                    record(Recall(var, number, to_front(order, layout.front).index(axis), size))
                    done.add(var)
            cells.append(Tensor(to_front(shape, layout.front), pair.old.dtype) if layout.front else pair.old)
            record(Load(number, tensors=(cells[-1],)))
        return cells

    def _store(self, graph: Graph, paths: Paths, pairs: Sequence[_Pair]) -> list[Tensor]:
        """Record each change of a cell, and give the caches as they are after their appendings."""
        appendings, caches, appender = [], [], Appender()
        for number, (pair, layout) in enumerate(zip(pairs, self._layouts, strict=True)):
            for outcome, appending in pair.changes.items():
                if appending and layout.cell.kind == "cache" and appending.axis == layout.front:
                    appendings.append((number, pair.old, appending))
                    continue
                with inserting(paths.end(outcome)):
                    _store_whole(number, pair.old, outcome.value, layout.front)
        for number, old, appending in sorted(appendings, key=lambda each: graph.items.index(each[2].formula)):
            new, axis = appending.formula, appending.axis
            graph.place = new.place
            with inserting(graph.items.index(new)):
                _require_sizes(old, new, [at for at in range(old.rank) if at != axis])
                keep, rows = appender.new_rows(appending, old, paths.scopes[new])
                caches.append(cache := Tensor(to_front(new.shape, axis), new.dtype))
                record(Splice(number, keep, tensors=(cache, rows)))
            new.change(cache[to_front(new.axes, axis)])
        return caches


def _descriptions(cells: Sequence[Cell]) -> Iterator[str]:
    for kind, verb in (("cache", "grows in place"), ("recurrent", "replaces"), ("constant", "passes on")):
        if names := [cell.name for cell in cells if cell.kind == kind]:
            shown = ", ".join(names) if len(names) < 5 else f"{names[0]} and {len(names) - 1} others"
            yield f"What a call {verb} in its state: {shown}."


def _with_axis_restored(stored: Tensor, axis: int) -> Formula:
    axes = new_axes(stored.rank)
    return Formula(from_front(stored.shape, axis), stored.dtype, stored[to_front(axes, axis)], axes)


def _require_sizes(old: Tensor, new: Tensor, axes: Sequence[int]) -> None:
    for own, made in ((old.shape[axis], new.shape[axis]) for axis in axes):
        require(extents.equal(own, made), "a size of {} in the state cannot become {}", own, made)


def _store_whole(cell: int, old: Tensor, new: Tensor, front: int) -> None:
    _require_sizes(old, new, [at for at, size in enumerate(old.shape) if extents.is_known(size)])
    rows = compute(to_front(new.shape, front), lambda *i: new[from_front(i, front)]) if front else new
    record(Splice(cell, 0, tensors=(Tensor(rows.shape, rows.dtype), rows)))
