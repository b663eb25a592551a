"""A module as its callers and its compiler see it: entries, made of steps over units."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..util.inputs import Inputs
from .signatures import Parameter, Signature, merge
from .sizes import Size
from .steps import Kind, Program


@dataclass(frozen=True)
class Profile:
    """What `check` and `bench` know of a unit."""

    name: str
    operations: Size | None  # of arithmetic in a call, in terms of its arguments, if they can be counted
    as_written: str | None  # a digest of the kernel, unless the unit has a schedule of ours
    scatters: bool = False  # it overwrites parts of a tensor, so that equal indices would race
    has_narrow_sums: bool = False  # it accumulates in 16 bits
    has_assertions: bool = False


@dataclass(frozen=True)
class Unit:
    """One PrimFunc for one level of one target: what is compiled and cached. Entries may share it."""

    key: str  # in the cache
    identifier: str  # in symbols and file names. Like the key it follows the content, but not the tools.
    target: str
    level: str
    label: str = field(compare=False)  # for messages, after the first kernel that uses it
    profile: Profile | None = field(default=None, compare=False)  # a release has none

    def function_symbol(self, prefix: str) -> str:
        return f"{prefix}tbh_unit_{self.identifier}"

    def context_symbol(self, prefix: str) -> str:
        return f"{prefix}tbh_context_{self.identifier}"


@dataclass(frozen=True)
class Variant:
    """What an entry runs for one signature, at one level of one target."""

    signature: Signature
    target: str
    level: str
    units: tuple[Unit, ...]
    program: Program | None = None  # a model's. A kernel has one unit, which gets the arguments as they are.
    is_optional: bool = False  # if it does not compile, the entry goes without it
    is_loose: bool = False  # a model's, for the calls in which axes of one name differ in size

    @property
    def profile(self) -> Profile | None:
        """Give a kernel's profile. A model has none."""
        return None if self.program else self.units[0].profile

    @property
    def as_written(self) -> str | None:
        return self.profile.as_written if self.profile else None


@dataclass(frozen=True)
class Entry:
    """A name that can be called: a kernel or a model."""

    name: str
    doc: str
    variants: tuple[Variant, ...]  # by target and level, and within a level those that win first

    @property
    def is_model(self) -> bool:
        return self.variants[0].program is not None

    @property
    def kind(self) -> str:
        return "model" if self.is_model else "kernel"

    def has_step(self, kind: Kind) -> bool:
        return any(step.kind == kind for each in self.variants if each.program for step in each.program.steps)

    @functools.cached_property
    def targets(self) -> list[str]:
        return list(dict.fromkeys(variant.target for variant in self.variants))

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """Give the names, kinds and roles that hold for every overload, with the types of the first."""
        return merge([variant.signature for variant in self.variants]).parameters

    @functools.cached_property
    def overloads(self) -> list[tuple[Signature, list[Variant]]]:
        """Give each signature that callers can tell from the others, with its variants. None is loose."""
        groups: dict[object, list[Variant]] = {}
        for variant in (variant for variant in self.variants if not variant.is_loose):
            groups.setdefault(variant.signature.form, []).append(variant)
        return [(merge([variant.signature for variant in group]), group) for group in groups.values()]

    @functools.cached_property
    def results(self) -> list[int]:
        """Give the written parameters that a call can leave out, in every overload."""
        signatures = [signature for signature, _ in self.overloads]
        return [
            index
            for index in range(len(signatures[0].parameters))
            if all(
                s.parameters[index].depends_on_data
                or (s.parameters[index].is_written and s.shape_from(index, s.inputs) is not None)
                for s in signatures
            )
        ]


@dataclass(frozen=True)
class Array:
    """A constant that the worker made. Its bytes travel as a file, which is named by their digest."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    digest: str
    place: tuple[str, int] | None = None  # unless they are in one of the plan's inputs, at that offset


@dataclass(frozen=True)
class Plan:
    """What a module's sources turned out to hold."""

    entries: tuple[Entry, ...]
    arrays: tuple[Array, ...]
    inputs: Inputs
    notes: tuple[str, ...]  # for the summary
    names: tuple[str, ...] = ()  # of all that the sources offer, also what the build leaves out

    @property
    def units(self) -> list[Unit]:
        variants = (variant for entry in self.entries for variant in entry.variants)
        return list(dict.fromkeys(unit for variant in variants for unit in variant.units))

    @property
    def required_units(self) -> set[Unit]:
        """Give those without which the build fails."""
        variants = (variant for entry in self.entries for variant in entry.variants)
        return {unit for variant in variants if not variant.is_optional for unit in variant.units}

    @property
    def digests(self) -> list[str]:
        """Name the files that its arrays need from a cache."""
        return list(dict.fromkeys(array.digest for array in self.arrays if array.place is None))


@dataclass(frozen=True)
class Code:
    """A compiled unit."""

    host_object: bytes
    host_digest: str  # the same for levels whose host code is the same
    payload: bytes | None
    alignment: int
    is_tuned: bool
    is_brief: bool  # it runs on the CPU, and cannot take long on small tensors
    packed_calls: tuple[str, ...]  # the functions that it expects in tvm-ffi's registry
    dumps: Mapping[str, bytes]


@dataclass(frozen=True)
class Outcome:
    """What came of compiling a unit."""

    code: Code | None  # None for an optional unit that failed
    note: str = ""  # why it failed, or why it has a slower schedule than it should
    is_cacheable: bool = True  # False after a fault of the machine's, which the next build may not meet
    is_fallback: bool = False  # the note is a fault of our schedules, and no limit of the target
