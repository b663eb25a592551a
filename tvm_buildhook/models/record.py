"""The graph that an importer records: tensors, and between them the events that must happen in order."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tvm_ffi
from tvm import tirx

from ..plan.steps import Cell
from ..tir.ir import DIVISIONS, Buffer, Var, dtype, nodes, rewrite, same
from ..util.errors import BuildError
from . import extents
from .extents import Extent

_MOST_NODES = 16


class Misfit(BuildError):
    """No call could get past a node, since the sizes or ranks of its operands do not fit."""


@dataclass(frozen=True, eq=False)
class Event:
    tensors: tuple[Any, ...] = field(default=(), kw_only=True)  # which must be in memory for it


@dataclass(frozen=True, eq=False)
class Check(Event):
    condition: Extent
    text: str  # with {} for each value
    values: tuple[Extent, ...]
    is_of_index: bool


@dataclass(frozen=True, eq=False)
class Assign(Event):
    variable: Var
    value: Extent


@dataclass(frozen=True, eq=False)
class Read(Event):
    """Sets the variable to its tensor's one element."""

    variable: Var


@dataclass(frozen=True, eq=False)
class Draw(Event):
    """Sets the variable to 31 random bits."""

    variable: Var
    seed: int | None  # for as long as the module has none


@dataclass(frozen=True, eq=False)
class Allocate(Event):
    """Gives its tensor memory. Any further tensor is copied into that."""


@dataclass(frozen=True, eq=False)
class Append(Event):
    """Adds the bytes of its second tensor to the end of its first."""


@dataclass(frozen=True, eq=False)
class Call(Event):
    """Runs a PrimFunc."""

    name: str
    func: Any
    callees: Mapping[Any, Any]
    arguments: tuple[Any, ...]  # tensors and numbers


@dataclass(frozen=True, eq=False)
class CountGiven(Event):
    """Sets the variable to how many of its tensors, which are inputs with defaults, the call has."""

    variable: Var


@dataclass(frozen=True, eq=False)
class Default(Event):
    """Makes its second tensor stand for its first, which is an input, if the call left that out."""


@dataclass(frozen=True, eq=False)
class Recall(Event):
    """Sets the variable to the size of an axis of one of the state's cells."""

    variable: Var
    cell: int
    axis: int
    initial: Extent  # in a new state


@dataclass(frozen=True, eq=False)
class Load(Event):
    """Makes its tensor what the cell holds, which must have that shape. In a new state it is zeros."""

    cell: int


@dataclass(frozen=True, eq=False)
class Splice(Event):
    """Makes its first tensor the cell's next value: the first rows of the old one, then its second tensor."""

    cell: int
    keep: Extent


class StateArgument:
    """Stands for the state among a graph's inputs."""


class Label(Event):
    """A place to jump to."""


@dataclass(frozen=True, eq=False)
class Jump(Event):
    label: Label
    unless: Extent = False


class Labels(NamedTuple):
    labels: tuple[Any, ...]  # a classifier's: integers or strings
    are_of_columns: bool  # or else the output's elements are positions among them


@dataclass
class Graph:
    inputs: list[tuple[str, Any]] = field(default_factory=list)  # each a tensor, a variable or the state
    optional_inputs: set[Any] = field(default_factory=set)
    outputs: list[tuple[str, Any]] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)  # of the state
    labels: dict[int, Labels] = field(default_factory=dict)  # by output
    items: list[Any] = field(default_factory=list)  # tensors and events
    tensors: dict[Buffer, Any] = field(default_factory=dict)  # by the buffer that stands for each in formulas
    variables: list[Var] = field(default_factory=list)
    definitions: dict[Var, Extent] = field(default_factory=dict)  # of the variables that stand for long sizes
    defined: dict[int, list[Var]] = field(default_factory=dict)  # those, by the hash of their sizes
    loop_sizes: dict[str, set[tuple[int, int]]] = field(default_factory=dict)  # see flow.loop
    is_folding: bool = False
    progress: Callable[[str], None] = lambda _: None  # is told what is being worked on
    output_sizes: dict[tuple[int, int], str] = field(default_factory=dict)  # names, by output and axis
    axis_sizes: set[int] = field(default_factory=set)  # the hashes of those made since the last label
    is_conditional: bool = False  # a call may skip what is being recorded
    is_loose: bool = False  # each dynamic axis of an input is free, whatever its name
    has_hints: bool = False  # it is not loose, and some axes are equal only because their names say so
    doc: str = ""
    may_round_differently: bool = False  # a quicker algorithm, such as Winograd's, is allowed
    scratch: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # files that weights are in
    operator: str = "copy"  # the one that is being imported, after which kernels are named
    place: str = ""  # that operator and its node, for messages


_current = ContextVar[Graph]("graph")


def current() -> Graph:
    return _current.get()


@contextlib.contextmanager
def recording() -> Iterator[Graph]:
    token = _current.set(Graph())
    try:
        with current().scratch:
            yield current()
    finally:
        _current.reset(token)


def record(*events: Event) -> None:
    current().items += events
    if any(isinstance(event, Label) for event in events):
        current().axis_sizes.clear()


@contextlib.contextmanager
def inserting(at: int) -> Iterator[None]:
    """Put what is recorded in this block before the item at that index."""
    graph = current()
    end = len(graph.items)
    graph.axis_sizes.clear()
    yield
    graph.items[at:] = [*graph.items[end:], *graph.items[at:end]]


def new_variable(name: str, is_size: bool = True) -> Var:
    current().variables.append(var := extents.variable(name, is_size))
    return var


def _name_for(extent: Extent) -> Var:
    def with_safe_divisor(node: Any) -> Any:
        """The steps may work it out before the check that would refuse the call."""
        low, high = extents.limits(node.b)
        return (
            type(node)(node.a, extents.select(extents.equal(node.b, 0), 1, node.b))
            if low <= 0 <= high
            else node
        )

    graph = current()
    alike = graph.defined.setdefault(tvm_ffi.structural_hash(extent), [])
    safe = rewrite(extent, DIVISIONS, with_safe_divisor)
    if not (found := [var for var in alike if same(graph.definitions[var], safe)]):
        alike.append(var := new_variable("size", is_size=False))
        extents.make_like(var, extent)
        graph.definitions[var], found = safe, [var]
    return found[0]


def shortened(extent: Extent) -> Extent:
    """Simplify a size, and put variables in place of its long parts.

    TVM copies those wherever they are used, so sizes made of sizes would grow exponentially. Sums and
    products stay in sight for longer, since a reshape cancels their factors.
    """
    extent = extents.simplified(extent)
    if extents.is_known(extent) or len(nodes(extent)) <= _MOST_NODES or not extents.is_size(extent):
        return extent

    def shorten(node: Any, most: int = _MOST_NODES) -> Any:
        return _name_for(node) if dtype(node) == "int64" and len(nodes(node)) > most else node

    return shorten(rewrite(extent, (*DIVISIONS, tirx.Min, tirx.Max, tirx.Select), shorten), 4 * _MOST_NODES)


def require(condition: Extent, text: str, *values: Extent, is_of_index: bool = False) -> None:
    """Refuse the model if the condition is false, or else the calls for which it is."""
    condition, values = extents.simplified(condition), tuple(map(extents.simplified, values))
    if condition is False and not is_of_index:
        raise Misfit(text.format(*map(extents.text, values)))
    if condition is not True:
        place = current().place.replace("{}", "{ }")
        record(Check(condition, f"{place}: {text}", values, is_of_index))


def require_size(extent: Extent) -> None:
    """Check an axis of a new tensor. The runtime would see only those of tensors that are stored."""
    if extents.is_known(extent) or not is_axis_size(extent):
        require(extent >= 0, "a tensor would have the size {}", extent)
    if not extents.is_known(extent):
        current().axis_sizes.add(tvm_ffi.structural_hash(extent))


def is_axis_size(extent: Extent) -> bool:
    return tvm_ffi.structural_hash(extent) in current().axis_sizes


def agreed(first: Extent, *others: Extent) -> Extent:
    """Give the one size that these must all be."""
    for other in others:
        require(extents.equal(first, other), "the sizes {} and {} must be equal", first, other)
    return extents.simplest(first, *others)
