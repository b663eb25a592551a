"""RNN, GRU and LSTM. The inputs' share of every step is one product, and a loop does the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...util.errors import BuildError
from .. import flow
from ..extents import Extent
from ..record import agreed
from ..tensors import Tensor
from .elementwise import clip as clipped
from .elementwise import where, widened
from .experimental import affine, scaled_tanh
from .indexing import places
from .layout import along, concat, expanded, flipped, full, part_of, row_of, transpose, unsqueeze
from .products import product
from .table import OPERATORS, choice, operator

Activation = Callable[[Tensor], Tensor]
Multiply = Callable[[Tensor, Tensor], Tensor]  # takes inputs or a state, and weights

# Each with the defaults of the alpha and the beta that it takes. None is where runtimes disagree.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float | None, ...]]] = {
    **{name.lower(): (OPERATORS[name], ()) for name in ("Sigmoid", "Tanh", "Relu", "Softsign", "Softplus")},
    "affine": (affine, (None, None)),
    "scaledtanh": (scaled_tanh, (None, None)),
    "hardsigmoid": (OPERATORS["HardSigmoid"], (0.2, 0.5)),
    "leakyrelu": (OPERATORS["LeakyRelu"], (0.01,)),
    "thresholdedrelu": (OPERATORS["ThresholdedRelu"], (None,)),
    "elu": (OPERATORS["Elu"], (1.0,)),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Only those that take an alpha or a beta use one up."""
    given, found = {"alpha": iter(alphas), "beta": iter(betas)}, list[Activation]()
    for name in names:
        function, defaults = choice("activation", name.lower(), _ACTIVATIONS)
        numbers = {key: next(given[key], default) for key, default in zip(given, defaults, strict=False)}
        if missing := [key for key, number in numbers.items() if number is None]:
            raise BuildError(
                f"runtimes disagree on the default {missing[0]} of {name}: set activation_{missing[0]}"
            )
        found.append(functools.partial(function, **numbers))
    return found


@dataclass(frozen=True)
class _Direction:
    number: int
    size: Extent  # of the state
    weights: Tensor  # for the state, with a column for each unit of each gate
    bias: Tensor  # likewise
    activations: Sequence[Activation]
    limit: float | None
    multiply: Multiply

    def gate(self, gates: Tensor, at: int, count: int = 1) -> Tensor:
        return part_of(gates, gates.rank - 1, at * self.size, count * self.size)

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.limit is None else clipped(x, -self.limit, self.limit))

    def from_state(self, state: Tensor, at: int, count: int) -> Tensor:
        return self.multiply(state, self.gate(self.weights, at, count)) + self.gate(self.bias, at, count)


Cell = Callable[..., Sequence[Tensor]]  # takes a direction, the input's share and the states


def _run(
    cell: Cell,
    gates: int,
    defaults: Sequence[str],
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    multiply: Multiply = product,
    /,
    *,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
    clip: float | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
) -> tuple[Tensor, ...]:
    reversals = choice(
        "direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    )
    kind, x = x.dtype, widened(transpose(x, [1, 0, 2]) if layout else x)
    steps, batch, size = *x.shape[:2], r.shape[2]
    lengths = lengths and places(lengths, steps + 1, from_end=False)
    for weights in (w, r):
        agreed(weights.shape[0], len(reversals))
        agreed(weights.shape[1], gates * size)
    biases = expanded(widened(b) if b else full((), 0, x.dtype), (len(reversals), 2 * gates * size))
    starts = [
        expanded(
            widened(transpose(state, [1, 0, 2]) if layout else state) if state else full((), 0, x.dtype),
            (len(reversals), batch, size),
        )
        for state in initial
    ]
    functions = _activations(activations or [*defaults] * 2, activation_alpha, activation_beta)

    def one_way(number: int, is_reversed: bool) -> list[Tensor]:
        bias = row_of(biases, 0, number)
        own = functions[number * len(defaults) :]
        way = _Direction(
            number,
            size,
            transpose(row_of(widened(r), 0, number)),
            part_of(bias, 0, gates * size, gates * size),
            own,
            clip,
            multiply,
        )
        shares = multiply(x, transpose(row_of(widened(w), 0, number))) + part_of(bias, 0, 0, gates * size)

        def iterate(
            iteration: Extent, states: list[Tensor]
        ) -> tuple[Extent, Sequence[Tensor], Sequence[Tensor]]:
            step = steps - 1 - iteration if is_reversed else iteration
            updated = cell(way, row_of(shares, 0, step), *states)
            if not lengths:
                return True, updated, updated[:1]
            is_live = along(lengths, 0, 2) > step
            return (
                True,
                [where(is_live, *pair) for pair in zip(updated, states, strict=True)],
                [where(is_live, updated[0], 0)],
            )

        *states, outputs = flow.loop(steps, True, [row_of(start, 0, number) for start in starts], iterate)
        if lengths:
            states = [where(along(lengths, 0, 2) > 0, state, 0) for state in states]
        return [
            unsqueeze(flipped(outputs, 0) if is_reversed else outputs, [1]),
            *(unsqueeze(state, [0]) for state in states),
        ]

    outputs, *states = zip(*(one_way(*pair) for pair in enumerate(reversals)), strict=True)
    results = [concat(*outputs, axis=1), *(concat(*parts, axis=0) for parts in states)]
    if layout:
        results = [
            transpose(results[0], [2, 0, 1, 3]),
            *(transpose(state, [1, 0, 2]) for state in results[1:]),
        ]
    return tuple(result.astype(kind) for result in results)


@operator("RNN")
def rnn(
    x: Tensor, w: Tensor, r: Tensor, b: Any = None, lengths: Any = None, h: Any = None, **options: Any
) -> tuple[Tensor, ...]:
    def cell(way: _Direction, share: Tensor, h: Tensor) -> list[Tensor]:
        return [way.activate(0, share + way.from_state(h, 0, 1))]

    return _run(cell, 1, ["Tanh"], x, w, r, b, lengths, [h], **options)


@operator("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(way: _Direction, share: Tensor, h: Tensor) -> list[Tensor]:
        own = way.from_state(h, 0, 3 if linear_before_reset else 2)
        update, reset = (way.activate(0, way.gate(share, at) + way.gate(own, at)) for at in (0, 1))
        proposal = reset * way.gate(own, 2) if linear_before_reset else way.from_state(reset * h, 2, 1)
        return [(1 - update) * way.activate(1, way.gate(share, 2) + proposal) + update * h]

    return _run(cell, 3, ["Sigmoid", "Tanh"], x, w, r, b, lengths, [h], **options)


def lstm_with(
    multiply: Multiply,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(way: _Direction, share: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        gates = share + way.from_state(h, 0, 4)

        def opening(at: int, c: Tensor) -> Tensor:
            gate = way.gate(gates, at)
            if peepholes:
                gate = gate + way.gate(row_of(widened(peepholes), 0, way.number), at) * c
            return way.activate(0, gate)

        entering = opening(0, c)
        staying = 1 - entering if input_forget else opening(2, c)
        c = staying * c + entering * way.activate(1, way.gate(gates, 3))
        return [opening(1, c) * way.activations[2](c), c]

    if peepholes:
        agreed(peepholes.shape[0], r.shape[0])
        agreed(peepholes.shape[1], 3 * r.shape[2])
    return _run(cell, 4, ["Sigmoid", "Tanh", "Tanh"], x, w, r, b, lengths, [h, c], multiply, **options)


OPERATORS["LSTM"] = functools.partial(lstm_with, product)
