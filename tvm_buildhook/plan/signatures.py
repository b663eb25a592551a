"""What a kernel takes and gives, and how a call's arguments determine its sizes."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from . import sizes
from .sizes import UNKNOWN, Given, Size


class DType(NamedTuple):
    """TVM's name, and DLPack's three numbers."""

    name: str
    code: int
    bits: int
    lanes: int

    @property
    def python_type(self) -> Literal["bool", "int", "float"]:
        """Name the type of a scalar argument."""
        return "bool" if self.code == 6 else "int" if self.code in (0, 1) else "float"


NO_DTYPE = DType("", 0, 0, 0)

# An output is proved to be written in full before any of it is read. Whatever else may be written is in-out.
Role = Literal["input", "output", "inout"]


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: Literal["tensor", "scalar", "state", "opaque"]
    dtype: DType = NO_DTYPE
    shape: tuple[Size, ...] = ()
    role: Role = "input"
    strides: tuple[int | None, ...] = ()  # if the kernel declares them: each a number, or None for any other
    has_leading_axes: bool = False  # its first size is the product of any number of axes
    works_in_place: bool = False  # an input whose very memory the kernel's one output may be
    depends_on_data: bool = False  # a model's output whose shape is known only once the model has run
    has_default: bool = False  # a model's input that may be left out, since the file has a value for it
    default: str = ""  # of a scalar that a call from Python may leave out, as Python's text

    @property
    def is_written(self) -> bool:
        return self.role != "input"

    @property
    def shape_text(self) -> list[int | str]:
        """Give each size as a number, or as text for people and the manifest."""
        shape = (UNKNOWN if sizes.is_long(size) else size for size in self.shape)
        texts = [size if isinstance(size, int) else sizes.text(size) for size in shape]
        return [f"*{texts[0]}", *texts[1:]] if self.has_leading_axes else texts

    @property
    def type_text(self) -> str:
        if self.kind == "tensor":
            return f"{self.dtype.name}[{', '.join(map(str, self.shape_text))}]"
        return self.dtype.name or ("State" if self.kind == "state" else "handle")


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]
    has_32_bit_sizes: bool = False

    def __str__(self) -> str:
        return f"({', '.join(f'{p.name}: {p.type_text}' for p in self.parameters)})"

    @property
    def fixed_sizes(self) -> int:
        return sum(isinstance(size, int) for parameter in self.parameters for size in parameter.shape)

    @property
    def has_leading_axes(self) -> bool:
        return any(parameter.has_leading_axes for parameter in self.parameters)

    @property
    def inputs(self) -> list[int]:
        """Give those that every call has."""
        return [at for at, p in enumerate(self.parameters) if not p.is_written and not p.has_default]

    @functools.cached_property
    def form(self) -> tuple[object, ...]:
        """Give what decides which calls fit: the same for signatures that differ only in their names."""
        names = dict.fromkeys(name for size, _ in self._places() for name in sizes.variables(size))
        numbered: dict[Size, Size] = {name: f"v{at}" for at, name in enumerate(names) if name != UNKNOWN}
        return tuple(
            (p.dtype, p.has_leading_axes, tuple(sizes.substitute(size, numbered) for size in p.shape))
            for p in self.parameters
        )

    def _places(self) -> Iterator[tuple[Size, Given]]:
        for index, parameter in enumerate(self.parameters):
            if parameter.kind == "scalar" and parameter.dtype.python_type == "int":
                yield parameter.name, Given(index, None)
            for axis, size in enumerate(parameter.shape):
                yield size, Given(index, axis)

    def solve(self, given: Collection[int]) -> dict[Size, Size]:
        """Give each variable that the arguments at those indices determine, in terms of those arguments."""
        places = [(size, place) for size, place in self._places() if place.parameter in given]
        places.sort(key=lambda pair: self.parameters[pair[1].parameter].is_written)
        found: dict[Size, Size] = {}
        for size, place in places:
            if isinstance(size, str) and size != UNKNOWN:
                found.setdefault(size, place)
        known = -1
        while known < len(found):
            known = len(found)
            for size, place in places:
                match [name for name in sizes.variables(size) if name not in found]:
                    case [name] if (
                        name != UNKNOWN and (value := sizes.isolate(size, name, place)) is not None
                    ):
                        found[name] = sizes.substitute(value, found)
        return found

    def shape_from(self, index: int, given: Collection[int]) -> tuple[Size, ...] | None:
        """Give a parameter's shape in terms of those arguments, or None if they do not determine it."""
        found = self.solve(given)
        shape = tuple(sizes.substitute(size, found) for size in self.parameters[index].shape)
        return None if any(map(sizes.variables, shape)) else shape

    def is_special_case_of(self, other: Signature) -> bool:
        """Say whether `other` fixes fewer sizes, but has this one's shapes for this one's inputs."""
        pairs = list(zip(self.parameters, other.parameters, strict=True))
        if other.fixed_sizes >= self.fixed_sizes or any(
            (a.dtype, len(a.shape), a.has_leading_axes) != (b.dtype, len(b.shape), b.has_leading_axes)
            for a, b in pairs
        ):
            return False
        own: dict[Size, Size] = {place: size for size, place in self._places()}
        found = {name: sizes.substitute(size, own) for name, size in other.solve(other.inputs).items()}
        return all(a.shape == tuple(sizes.substitute(size, found) for size in b.shape) for a, b in pairs)


def merge(signatures: Sequence[Signature]) -> Signature:
    """Give the first signature, with the roles that hold for all of them."""
    parameters = []
    for first, *others in zip(*(signature.parameters for signature in signatures), strict=True):
        is_same = all(other.role == first.role for other in others)
        default = next((each.default for each in (first, *others) if each.default), "")
        parameters.append(
            dataclasses.replace(first, role=first.role if is_same else "inout", default=default)
        )
    return Signature(tuple(parameters))
