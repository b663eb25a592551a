"""Decides which definitions of each kernel each target gets, and in which order a call tries them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tvm import tirx

from ..backends import BACKENDS
from ..backends.base import Backend
from ..backends.cpu import CpuBackend
from ..config.modules import ModuleConfig
from ..plan.signatures import Signature
from ..schedule import STRICT_MATH
from ..sources.definitions import Definition
from ..sources.places import Place, place_of
from ..tir import meaning
from ..tir.styles import PLAIN_LOOPS, Style, style_of
from ..util.errors import BuildError
from . import overlap
from .accesses import Accesses, find_accesses, find_llvm_files
from .safety import Safety, make_safe
from .signatures import kind_of, signature_of, with_leading_axes


@dataclass(frozen=True, eq=False)
class Candidate:
    source: str  # as shown to the user
    definition: Definition
    module: ModuleConfig
    keeps_loops: bool = False  # it is compiled as written, whatever the module says
    is_trusted: bool = False  # it gets no bounds checks, and keeps every parallel loop
    why_serial: str | None = None  # of plain loops on a CPU. It is empty if they have threads, or need none.

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def place(self) -> Place:
        return place_of(self.definition.func, self.name, self.source)

    @functools.cached_property
    def style(self) -> Style:
        if foreign := self.definition.foreign:
            return Style.FOR_GPU if BACKENDS[foreign.offer.place[0]].is_gpu else Style.FOR_CPU
        style = style_of(*self.definition.functions)
        return (
            Style.FOR_CPU if style is Style.NEARLY_UNSCHEDULED and self.module.schedule == "none" else style
        )

    @property
    def needs_schedule(self) -> bool:
        is_wanted = self.module.schedule == "auto" and not self.keeps_loops
        return is_wanted and self.style in (Style.UNSCHEDULED, Style.NEARLY_UNSCHEDULED)

    @functools.cached_property
    def safety(self) -> Safety:
        if self.is_trusted:
            return Safety.trusting(self.definition)
        return make_safe(self.definition, self.needs_schedule)

    @functools.cached_property
    def prepared(self) -> tirx.PrimFunc:
        """Give an unscheduled kernel as the default schedules take it."""
        func = meaning.prepare(self.safety.definition.func)
        return func.with_attr(STRICT_MATH, True) if self.module.strict_math else func

    @functools.cached_property
    def accesses(self) -> Accesses:
        return find_accesses(self.definition.func, self.definition.callees)

    @functools.cached_property
    def llvm_files(self) -> list[Path]:
        files = find_llvm_files(self.definition.functions)
        for file in files:
            if not file.is_file():
                raise BuildError(
                    f'{self.source}: "{self.name}" imports "{file}", which is not in {Path.cwd()}'
                )
        return files

    @functools.cached_property
    def types(self) -> tuple[object, ...]:
        """Give its tensors' dtypes and ranks. An integer fits any scalar, so those tell nothing apart."""
        buffers = [param.ty for param in self.definition.func.params if tirx.is_buffer_var(param)]
        return tuple((str(buffer.dtype), len(buffer.shape)) for buffer in buffers)

    def suits(self, backend: Backend) -> bool:
        if self.style in (Style.FOR_CPU, Style.FOR_GPU):
            return backend.is_gpu == (self.style is Style.FOR_GPU)
        return self.needs_schedule or isinstance(backend, CpuBackend)

    def is_optional(self, backend: Backend) -> bool:
        if self.definition.foreign:
            return self.definition.foreign.is_optional
        return self.style is Style.NEARLY_UNSCHEDULED and backend.is_gpu

    def rank(self, backend: Backend) -> int:
        """Of kernels with the same dtypes and ranks, the lowest wins: the author's schedule beats ours."""
        if self.style is Style.NEARLY_UNSCHEDULED:
            return 2 if backend.is_gpu else 0
        return int(self.style is Style.UNSCHEDULED)

    @functools.cache  # noqa: B019, since candidates live as long as the process
    def signature(self, names: tuple[str, ...]) -> Signature:
        """Give its signature, under the parameter names that all kernels of its name share."""
        func, key = self.definition.func, "read-only"
        try:
            read_only = self.module.read_only.get(self.name, ())
            is_formulas = self.style is Style.UNSCHEDULED or func.attrs.get(PLAIN_LOOPS) == "formulas"
            inits_always_run = self.needs_schedule and is_formulas
            signature = signature_of(func, self.accesses, names, read_only, inits_always_run)
            if self.definition.foreign:
                signature = self.definition.foreign.with_outputs(signature)
            key, variable = "leading-axes", self.module.leading_axes.get(self.name)
            return with_leading_axes(signature, variable) if variable else signature
        except BuildError as error:
            raise BuildError(f"{self.module.name}: {key}.{self.name}: {error}") from None


@dataclass(frozen=True)
class Choice:
    candidate: Candidate
    signature: Signature
    is_optional: bool  # the build does not depend on it, so a failure to compile it is only reported


def no_target_error(candidate: Candidate) -> BuildError:
    fix = {
        Style.FOR_GPU: "add a GPU target",
        Style.FOR_CPU: 'add the target "cpu", or write it in block form to get a GPU schedule',
        Style.UNSCHEDULED: 'with schedule = "none" that needs the target "cpu"',
    }[candidate.style]
    module = candidate.module
    return BuildError(
        f"{candidate.source}: no target of {module.name} ({', '.join(module.targets)}) can take the kernel "
        f'"{candidate.name}", which {candidate.style.value}: {fix}\n  from {candidate.place}'
    )


def preferred(overloads: Sequence[Candidate], backend: Backend) -> list[Candidate]:
    return [
        a
        for a in overloads
        if not any(a.types == b.types and b.rank(backend) < a.rank(backend) for b in overloads)
    ]


def choose(overloads: Sequence[Candidate], names: tuple[str, ...], backend: Backend) -> list[Choice]:
    """Order the definitions of one name for one level: a call takes the first that fits."""
    signatures = {overload: overload.signature(names) for overload in overloads}
    superseded = set(overloads).difference(preferred(overloads, backend))

    def preference(overload: Candidate) -> tuple[int, int, bool]:
        signature = signatures[overload]
        return (
            overload.rank(backend) * (overload in superseded),
            -signature.fixed_sizes,
            signature.has_leading_axes,
        )

    def is_taken(shapes: overlap.Shapes, like: Candidate, others: Sequence[Candidate]) -> bool:
        return any(
            other.types == like.types and overlap.takes_all(signatures[other], shapes) for other in others
        )

    kept: list[Candidate] = []
    for overload in sorted(overloads, key=preference):
        own = [parameter.shape for parameter in signatures[overload].parameters]
        if overload not in superseded or not is_taken(own, overload, kept):
            kept.append(overload)
    for first, second in itertools.combinations(
        [overload for overload in kept if overload not in superseded], 2
    ):
        if preference(first) == preference(second):
            shapes = overlap.common_shapes(signatures[first], signatures[second])
            better = [other for other in kept if preference(other) < preference(first)]
            if shapes is not None and not is_taken(shapes, first, better):
                raise _tie_error(first, second, names, backend)
    return [
        Choice(overload, signatures[overload], overload in superseded or overload.is_optional(backend))
        for overload in kept
    ]


def _tie_error(first: Candidate, second: Candidate, names: tuple[str, ...], backend: Backend) -> BuildError:
    ours, theirs = first.signature(names), second.signature(names)
    if ours.form == theirs.form:
        return BuildError(
            f'the kernel "{first.name}" is defined twice for {backend.name}, in {first.source} and in '
            f"{second.source}, as {first.name}{ours}: rename or remove one"
        )
    return BuildError(
        f'two overloads of the kernel "{first.name}" tie on {backend.name}: one call can fit both {ours} in '
        f"{first.source} and {theirs} in {second.source}, and neither has more fixed sizes. "
        "Rename or remove one, or add an overload for the calls that they share"
    )


def check_agreement(overloads: Sequence[Candidate]) -> None:
    """Kernels of one name share a function, so their parameters must agree in number and kind."""
    first, *others = overloads
    ours = ", ".join(map(kind_of, first.definition.func.params))
    for other in others:
        if ours != (theirs := ", ".join(map(kind_of, other.definition.func.params))):
            raise BuildError(
                f'the parameters of the kernel "{first.name}" must agree in number and kind, '
                f"but it takes ({ours}) in {first.source} and ({theirs}) in {other.source}"
            )
