"""Makes the entry of one model."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tvm_ffi

from ..plan.entries import Entry, Variant
from ..plan.request import Request
from ..planning.levels import Level
from ..planning.planner import Planner
from ..planning.routing import Candidate, Choice
from ..planning.signatures import parameter_names
from ..sources.definitions import Definition
from ..util.errors import BuildError
from .importers import Model
from .interface import signature_of
from .labels import publish_labels
from .last_position import keep_last_positions
from .lowering import Lowering
from .packing import pack_weights
from .record import Call, Graph, recording
from .state import Keeper
from .weights import Weights


class _Kernels:
    """The distinct kernels of one program, in the order of their first use."""

    def __init__(self, request: Request, source: str) -> None:
        # What the module says of its own kernels does not hold for a model's.
        self._module = dataclasses.replace(request.module, schedule="auto", leading_axes={}, read_only={})
        self._source = source
        self._numbers: dict[int, list[int]] = {}  # by the kernels' hash
        self.choices: list[Choice] = []

    def number(self, call: Call) -> int:
        definition = Definition(call.name, call.func, call.callees, "")
        alike = self._numbers.setdefault(
            tvm_ffi.structural_hash(definition.functions, map_free_vars=True), []
        )
        for number in alike:
            other = self.choices[number].candidate.definition
            if tvm_ffi.structural_equal(other.functions, definition.functions, map_free_vars=True):
                return number
        candidate = Candidate(self._source, definition, self._module)
        alike.append(len(self.choices))
        self.choices.append(Choice(candidate, candidate.signature(tuple(parameter_names(call.func))), False))
        return alike[-1]


def _obstacle(request: Request, level: Level, choices: Sequence[Choice]) -> str | None:
    if level.backend.is_carried(request.platform):
        return "the library only carries its code"
    misfits = (choice.candidate for choice in choices if not choice.candidate.suits(level.backend))
    return next((f'"{misfit.name}" {misfit.style.value}' for misfit in misfits), None)


def make_entry(
    model: Model,
    request: Request,
    planner: Planner,
    weights: Weights,
    note: Callable[[str], None],
    progress: Callable[[str], None],
) -> Entry:
    """`note` is told of each target that cannot take the model."""
    if not request.runtime.has_drivers:
        raise BuildError('a model needs runtime = "embedded", and a platform that is no DSP')

    keeper = Keeper(model.file.state) if model.file and model.file.state else None

    def variants_of(graph: Graph, is_spare: bool = False) -> list[Variant]:
        """A spare serves only the calls that the first variants do not."""
        variants, complaint = list[Variant](), ""
        graph.progress = progress
        is_for_cpu = not all(level.backend.is_gpu for level in model.levels)
        graph.may_round_differently = is_for_cpu and not request.module.strict_math
        model.record()
        if not graph.outputs:
            raise BuildError("it has no output")
        if model.file and model.file.last_position:
            keep_last_positions(graph, model.file.last_position)
        if keeper and not keeper.keep_state(graph):
            return []
        signature, reader = signature_of(graph)
        labels = publish_labels(model.name, graph, signature, weights)
        graph.doc = "\n".join(filter(None, [graph.doc, *labels]))
        if is_for_cpu:
            pack_weights(graph)
        kernels, name = _Kernels(request, model.source), functools.partial(weights.name, model.name)
        program, choices = Lowering(graph, signature, reader, kernels.number, name).program(), kernels.choices
        for backend in dict.fromkeys(level.backend for level in model.levels):
            levels = [level for level in model.levels if level.backend == backend]
            if why := _obstacle(request, levels[0], choices):
                complaint = f"{model.name}: not built for {backend.name}, since {why}"
                if not is_spare:
                    note(complaint)
                continue
            families = []
            for done, choice in enumerate(choices):
                progress(f"checking kernel {done + 1} of {len(choices)} for {backend.name}")
                families.append(planner.units(dict.fromkeys(levels, choice), False))
            for level in levels:
                units = tuple(family[level] for family in families)
                variants.append(
                    Variant(signature, backend.name, level.name, units, program, is_spare, is_spare)
                )
        if not variants:
            raise BuildError(complaint)
        return variants

    with recording() as graph:
        variants, doc = variants_of(graph), graph.doc
    if graph.has_hints:  # which make for quicker code where they are true, but demand nothing of a call
        with recording() as graph:
            graph.is_loose = True
            try:
                variants += variants_of(graph, is_spare=bool(variants))
            except BuildError as error:
                if not variants:
                    raise
                why = " ".join(str(error).split())
                note(f"{model.name}: axes of one name must be equal, since otherwise {why}")
    places = [(level.backend.name, level.name) for level in model.levels]
    variants.sort(key=lambda variant: places.index((variant.target, variant.level)))
    return Entry(model.name, doc, tuple(variants))
