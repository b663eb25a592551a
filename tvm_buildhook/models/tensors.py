"""A model's tensors. Most are formulas: an expression for the element at each index, over other tensors."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import ml_dtypes  # noqa: F401, by which NumPy knows bfloat16
import numpy as np
from tvm import ir, tirx

from ..tir.data import convert
from ..tir.ir import DIVISIONS, Buffer, Expr, Stmt, Var, among, dtype, loads, nodes, rewrite, substitute, uses
from ..tir.meaning.opaque import opaque
from . import extents, folding
from .broadcasting import can_broadcast
from .extents import Extent, Shape
from .folding import NotKnown, Value, literal
from .record import Misfit, current, require, require_size, shortened

Reducer = Literal["sum", "prod", "max", "min"]
Array = np.ndarray[Any, Any]

HALVES = ("float16", "bfloat16")
MOST_LISTED = 16  # elements of a tensor that is kept as a list of values
_MOST_FOLDED = 1024  # elements of a tensor that is looked at for its values
_MOST_INLINED_NODES = 24  # of a formula that reads no tensor
_MOST_SUBSCRIPT_NODES = 96
_NODES = {"sum": tirx.Add, "prod": tirx.Mul, "max": tirx.Max, "min": tirx.Min}


def _binary(node: Any, is_reflected: bool = False) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: apply(node, b, a) if is_reflected else apply(node, a, b)


@dataclass(frozen=True)
class Quantized:
    """The 8-bit integers for which a tensor is `(integers - zero) * scale`. All three have its rank."""

    integers: Tensor
    zero: Tensor | None
    scale: Tensor | None

    def changed(self, change: Callable[[Tensor], Tensor]) -> Quantized:
        return Quantized(change(self.integers), *(x and change(x) for x in (self.zero, self.scale)))


@dataclass(eq=False)
class Tensor:
    """A tensor of no subclass gets its elements from an argument or an event."""

    shape: Shape
    dtype: str
    buffer: Buffer = field(init=False)  # which stands for it in formulas
    unrounded: Tensor | None = field(init=False, default=None)  # a 16-bit float's value before rounding
    quantized: Quantized | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.shape = tuple(map(shortened, self.shape))
        for extent in self.shape:
            require_size(extent)
        self.buffer = tirx.decl_buffer([1] * self.rank, self.dtype, "tensor")
        current().tensors[self.buffer] = self
        current().items.append(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def root(self) -> Tensor:
        """Give the tensor whose memory it has."""
        return self

    def __getitem__(self, index: Any) -> Expr:
        index = tuple(index) if isinstance(index, tuple | list) else (index,)
        if len(index) != self.rank:
            raise Misfit(f"it needs a tensor of rank {len(index)}, and has one of rank {self.rank}")
        return self._at(index)

    def _at(self, index: tuple[Extent, ...]) -> Expr:
        return tirx.BufferLoad(self.buffer, list(map(extents.expression, index)))

    def element(self, index: tuple[int, ...]) -> Value:
        """Give an element's value, or raise NotKnown."""
        raise NotKnown

    def known_values(self) -> list[Value] | None:
        """Give all elements of a small tensor, if none depends on the data."""
        if not extents.is_known(*self.shape) or math.prod(self.shape) > _MOST_FOLDED:
            return None
        try:
            return [self.element(index) for index in np.ndindex(*self.shape)]
        except NotKnown:
            return None

    def astype(self, kind: str, inline: bool = False) -> Tensor:
        if kind == self.dtype:
            return self
        result = apply(lambda x: convert(x, kind), self, inline=inline)
        result.unrounded = self if self.dtype == "float32" and kind in HALVES else None
        return result

    __add__, __radd__ = _binary(tirx.Add), _binary(tirx.Add, True)
    __sub__, __rsub__ = _binary(tirx.Sub), _binary(tirx.Sub, True)
    __mul__, __rmul__ = _binary(tirx.Mul), _binary(tirx.Mul, True)
    __truediv__, __rtruediv__ = _binary(tirx.Div), _binary(tirx.Div, True)  # of integers, towards zero
    __lt__, __le__, __gt__, __ge__ = map(_binary, (tirx.LT, tirx.LE, tirx.GT, tirx.GE))
    __and__, __or__ = _binary(tirx.And), _binary(tirx.Or)

    def __neg__(self) -> Tensor:
        return self * -1 if self.is_float else 0 - self


@dataclass(eq=False)
class Weight(Tensor):
    """A constant that goes in the blob. Kernels load it, so that its values are no part of them."""

    name: str
    load: Callable[[], Array]
    place: tuple[str, int] | None = None  # a file of the project that has its bytes, and their offset

    @functools.cached_property
    def _array(self) -> Array:
        return self.load()

    def element(self, index: tuple[int, ...]) -> Value:
        if math.prod(self.shape) > _MOST_FOLDED or not all(
            0 <= i < n for i, n in zip(index, self.shape, strict=True)
        ):
            raise NotKnown
        return self._array[index]


@dataclass(eq=False)
class View(Tensor):
    """The memory of another tensor, in another shape."""

    source: Tensor
    place: str = field(init=False, default_factory=lambda: current().place)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.source = self.source.root

    @property
    def root(self) -> Tensor:
        return self.source

    def element(self, index: tuple[int, ...]) -> Value:
        if not extents.is_known(*self.shape, *self.source.shape) or self.dtype != self.source.dtype:
            raise NotKnown
        return self.source.element(
            tuple(extents.unravel(extents.ravel(index, self.shape), self.source.shape))
        )


@dataclass(eq=False)
class Computed(Tensor):
    """A tensor that a kernel of ours makes."""

    operator: str = field(init=False, default_factory=lambda: current().operator)
    place: str = field(init=False, default_factory=lambda: current().place)
    body: Any  # an expression or a statement

    @functools.cached_property
    def sources(self) -> list[Tensor]:
        found = (current().tensors.get(load.source) for load in loads(self.body))
        return list(dict.fromkeys(tensor for tensor in found if tensor not in (None, self)))

    def change(self, body: Any) -> None:
        self.body = body
        vars(self).pop("sources", None)


@dataclass(eq=False)
class Loops(Computed):
    """A tensor that statements fill, as a scan or a sort needs."""


@dataclass(eq=False)
class Formula(Computed):
    axes: tuple[Var, ...]
    reduced: tuple[tuple[Var, Extent], ...] = ()
    reducer: Reducer = "sum"
    is_inlined: bool = False  # its readers get the formula, and not a load
    is_contraction: bool = False  # a sum of products, which is what a kernel is built round
    stays_with_reader: bool = False  # even if that is a contraction
    _elements: dict[tuple[int, ...], Value] = field(init=False, default_factory=dict)

    def _at(self, index: tuple[Extent, ...]) -> Expr:
        if not self.is_inlined:
            return super()._at(index)
        return substitute(self.body, dict(zip(self.axes, map(extents.expression, index), strict=True)))

    def element(self, index: tuple[int, ...]) -> Value:
        if index not in self._elements:
            _fold(self, index)
        if (value := self._elements[index]) is None:
            raise NotKnown
        return value

    def _evaluate(self, index: tuple[int, ...]) -> Value:
        lengths = [extent for _, extent in self.reduced]
        if not extents.is_known(*lengths) or not 0 < math.prod(lengths) <= MOST_LISTED:
            raise NotKnown
        steps = itertools.product(*map(range, lengths))
        terms = [
            substitute(
                self.body, {var: extents.expression(i) for (var, _), i in zip(self.reduced, at, strict=True)}
            )
            for at in steps
        ]
        return folding.evaluate(
            functools.reduce(_NODES[self.reducer], terms),
            dict(zip(self.axes, index, strict=True)),
            lambda buffer, at: current().tensors[buffer].element(at),
        )


class _Needed(Exception):
    """Has a formula and an index, whose element must be worked out first."""


def _fold(formula: Formula, index: tuple[int, ...]) -> None:
    """Work out an element with no recursion, since a chain of formulas may be of any length."""
    graph, pending = current(), [(formula, index)]
    if graph.is_folding:
        raise _Needed(formula, index)
    graph.is_folding = True
    try:
        while pending:
            formula, index = pending[-1]
            try:
                formula._elements[index] = formula._evaluate(index)
            except _Needed as needed:
                pending.append(needed.args)
                continue
            except NotKnown:
                formula._elements[index] = None
            pending.pop()
    finally:
        graph.is_folding = False


@dataclass(eq=False)
class Listed(Formula):
    """A few values that are known at build time, or that follow from the model's sizes."""

    values: tuple[Value, ...] = ()

    def _at(self, index: tuple[Extent, ...]) -> Expr:
        if self.values and extents.is_known(*index):
            return folding.as_expression(self.element(index), self.dtype)
        return super()._at(index)

    def element(self, index: tuple[int, ...]) -> Value:
        if not self.values:
            raise NotKnown
        return self.values[extents.clamp(extents.ravel(index, self.shape), 0, len(self.values) - 1)]


def new_axes(count: int) -> tuple[Var, ...]:
    return tuple(tirx.Var("i", "int64") for _ in range(count))


def listed(values: Sequence[Value], shape: Shape, kind: str) -> Tensor:
    axes = new_axes(len(shape))
    flat = extents.expression(extents.ravel(axes, shape))
    *others, value = [folding.as_expression(item, kind) for item in values] or [tirx.const(0, kind)]
    for at, other in reversed(list(enumerate(others))):
        value = tirx.Select(tirx.EQ(flat, extents.expression(at)), other, value)
    return Listed(shape, kind, value, axes, is_inlined=True, values=tuple(values))


def of_sizes(sizes: Sequence[Extent]) -> Tensor:
    return listed([folding.as_value(size, "int64") for size in sizes], (len(sizes),), "int64")


def scalar(value: Any, kind: str) -> Tensor:
    """Make a tensor with no axes of a number or a size."""
    if isinstance(value, int | float):
        return listed([folding.rounded_to(value, kind)], (), kind)
    return compute((), lambda: convert(value, kind))


def _is_move(value: Expr) -> bool:
    return isinstance(value, ir.TensorLoad) and len(loads(value)) == 1


def has_long_subscripts(value: Expr) -> bool:
    """Such a formula gets a kernel of its own, or the subscripts of a chain would grow without end."""
    return len(nodes([list(load.indices) for load in loads(value)])) > _MOST_SUBSCRIPT_NODES


class _Image(Formula):
    """A convolution's result, or what is made of one, with the axis after the batch moved to the end."""


def _reads_channels_last(value: Expr, axes: Sequence[Var]) -> bool:
    images = (x for x in loads(value) if isinstance(current().tensors.get(x.source), _Image))
    return len(axes) > 2 and any(len(x.indices) >= len(axes) and uses(x.indices[-1], axes[1]) for x in images)


def has_channels_last(x: Tensor) -> bool:
    """Say whether the axis after the batch is the last in memory, as it is in a convolution's result."""
    return _reads_channels_last(x[(axes := new_axes(x.rank))], axes)


def with_channels_last(x: Tensor) -> Tensor:
    axes = new_axes(x.rank)
    return x if has_channels_last(x) else _formula(x.shape, x[axes], axes, True)


def _formula(
    shape: Shape, value: Expr, axes: tuple[Var, ...], channels_last: bool | None, **fields: Any
) -> Tensor:
    """By default its channels are last if they are in what it reads, so that no step turns the image."""
    if not (_reads_channels_last(value, axes) if channels_last is None else channels_last):
        return Formula(shape, dtype(value), value, axes, **fields)
    stored = _Image(
        (shape[0], *shape[2:], shape[1]), dtype(value), value, (axes[0], *axes[2:], axes[1]), **fields
    )
    return compute(shape, lambda n, c, *rest: stored[(n, *rest, c)])


def compute(
    shape: Iterable[Extent],
    element: Callable[..., Any],
    inline: bool = False,
    stays_with_reader: bool = False,
) -> Tensor:
    """Make the tensor that has `element(*index)` at each index."""
    axes = new_axes(len(shape := tuple(shape)))
    value = extents.expression(element(*axes))
    reads_nothing = not loads(value)
    inline = inline or _is_move(value) or (reads_nothing and len(nodes(value)) <= _MOST_INLINED_NODES)
    inline = inline and not has_long_subscripts(value)
    tensor = _formula(
        shape, value, axes, False if inline else None, is_inlined=inline, stays_with_reader=stays_with_reader
    )
    return _listed_if_possible(tensor) if reads_nothing else tensor


def _listed_if_possible(tensor: Tensor) -> Tensor:
    is_small = extents.is_known(*tensor.shape) and math.prod(tensor.shape) <= MOST_LISTED
    if not is_small:
        return tensor
    if (values := tensor.known_values()) is not None:
        return listed(values, tensor.shape, tensor.dtype)
    if not isinstance(tensor, Formula) or not tensor.is_inlined or tensor.dtype != "int64":
        return tensor
    # It may overflow, so it is data: a kernel would take arithmetic on the model's sizes for a size.
    hidden = rewrite(tensor.body, ir.Var, lambda var: var if among(var, tensor.axes) else opaque(var))
    return Formula(tensor.shape, tensor.dtype, hidden, tensor.axes)


def reduce(
    reducer: Reducer,
    shape: Iterable[Extent],
    lengths: Iterable[Extent],
    term: Callable[[tuple[Var, ...], tuple[Var, ...]], Expr],
    is_contraction: bool = False,
    channels_last: bool | None = None,
) -> Tensor:
    """Make the tensor that has, at each index, `term(index, step)` reduced over the steps in `lengths`."""
    shape, lengths = tuple(shape), tuple(map(extents.simplified, lengths))
    axes, steps = new_axes(len(shape)), new_axes(len(lengths))
    if not steps:
        return compute(shape, lambda *index: term(index, ()))
    value = term(axes, steps)
    reduced = tuple(zip(steps, lengths, strict=True))
    channels_last = bool(channels_last) if is_contraction else channels_last
    tensor = _formula(
        shape, value, axes, channels_last, reduced=reduced, reducer=reducer, is_contraction=is_contraction
    )
    return tensor if loads(value) else _listed_if_possible(tensor)


def by_loops(shape: Iterable[Extent], kind: str, body: Callable[[Tensor], Stmt]) -> Tensor:
    """Make a tensor that `body(tensor)` fills."""
    place = len(current().items)
    tensor = Loops(tuple(shape), kind, None)
    tensor.body = body(tensor)
    items = current().items
    items.append(items.pop(items.index(tensor, place)))  # to come after any tensor that the body made
    return tensor


def broadcast_shape(*shapes: Shape) -> Shape:
    def join(a: Extent, b: Extent) -> Extent:
        if b == 1 or extents.is_same(a, b):
            return a
        broadcasts = can_broadcast(a, b), can_broadcast(b, a)
        if all(broadcasts):
            return extents.select(extents.equal(a, 1), b, a)
        return b if broadcasts[0] else a if broadcasts[1] else extents.simplest(a, b)

    columns = itertools.zip_longest(*(reversed(shape) for shape in shapes), fillvalue=1)
    return tuple(reversed([extents.simplified(functools.reduce(join, column)) for column in columns]))


def broadcast_index(own: Shape, shape: Shape) -> Callable[[Sequence[Extent]], list[Extent]]:
    """Give what turns an index within `shape` into one within `own`, which must broadcast to it."""
    if (skipped := len(shape) - len(own)) < 0:
        raise Misfit(f"a tensor of rank {len(own)} does not broadcast to one of rank {len(shape)}")
    are_broadcast = []
    for extent, wanted in zip(own, shape[skipped:], strict=True):
        is_equal = extents.equal(extent, wanted)
        broadcasts = extent == 1 or (is_equal is not True and can_broadcast(extent, wanted))
        are_broadcast.append(bool(broadcasts) and extents.equal(extent, 1))
        require(
            extents.any_of([is_equal, are_broadcast[-1]]),
            "the size {} does not broadcast to {}",
            extent,
            wanted,
        )
    return lambda index: [
        extents.select(is_one, 0, i) for is_one, i in zip(are_broadcast, index[skipped:], strict=True)
    ]


def settled(value: Expr) -> Expr:
    """Leave TVM no constants to fold, since it refuses an overflow and a division by zero."""
    if isinstance(value.ty, ir.PrimType) and not nodes(value, (ir.Var, ir.TensorLoad)):
        with contextlib.suppress(NotKnown):
            return folding.as_expression(folding.evaluate(value, {}, lambda *_: None), dtype(value))
    if (
        isinstance(value, DIVISIONS)
        and isinstance(value.b, tirx.IntImm | tirx.FloatImm)
        and not value.b.value
    ):
        zero = np.array(value.b.value, dtype(value))
        return type(value)(value.a, Weight((), dtype(value), "zero", lambda: zero)[()])
    return value


def apply(function: Callable[..., Expr], *operands: Any, inline: bool = False) -> Tensor:
    """Apply a function to each element, with broadcasting. A number takes the type of the last tensor."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape, kind = broadcast_shape(*(tensor.shape for tensor in tensors)), tensors[-1].dtype
    places = {tensor: broadcast_index(tensor.shape, shape) for tensor in tensors}

    def read(operand: Any, index: Sequence[Extent]) -> Expr:
        if isinstance(operand, Tensor):
            return operand[places[operand](index)]
        return literal(operand, kind) if isinstance(operand, int | float) else convert(operand, kind)

    def element(*index: Extent) -> Expr:
        return settled(function(*(read(operand, index) for operand in operands)))

    return compute(shape, element, inline)
