"""Compares a backward kernel with finite differences of its forward kernel. It runs in a sandbox."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from ..plan.backward import Backward
from .arguments import Arguments
from .calls import Call
from .tolerances import is_float

_MOST_ELEMENTS, _FEWEST_ELEMENTS = 32, 4  # of one input that are moved, each in four calls
_WORK = 1 << 20  # elements of arguments that those calls may take together, each way


@dataclass(frozen=True)
class Probe:
    """What the two ways say of the derivative by one element."""

    element: str
    found: float
    slope: float
    error: float  # how far the slope itself may be off

    @property
    def is_wrong(self) -> bool:
        return not abs(self.found - self.slope) <= self.error

    @property
    def is_sharp(self) -> bool:
        """Say whether it could tell a wrong sign."""
        return self.error < abs(self.slope) or self.error == 0


@dataclass(frozen=True)
class Comparison:
    forward: Call
    backward: Call  # whose arguments are yet to be made
    written: Sequence[str]  # the forward kernel's results
    names: tuple[str, ...]  # of the backward kernel's parameters
    binding: Backward
    seed: int

    @functools.cached_property
    def results(self) -> Arguments:
        return self.forward.results(self.written)

    def _gradients(self, weights: Arguments) -> Arguments:
        """Run the backward kernel. A result that it leaves alone stays zero, as in a framework's call."""
        own, values = list(self.forward.arguments), self.forward.arguments | self.results
        arguments, written = {}, {}
        for name, (use, at) in zip(self.names, self.binding.parameters, strict=True):
            if use == "input_gradient":
                written[name], arguments[name] = own[at], np.zeros_like(values[own[at]])
            else:
                arguments[name] = (values if use == "value" else weights)[own[at]]
        found = replace(self.backward, arguments=arguments).results(list(written))
        return {source: found[name] for name, source in written.items()}

    def _slope(self, name: str, at: tuple[int, ...], step: float, weights: Arguments) -> tuple[float, float]:
        """Give the difference quotient of the weighted results, and its rounding error."""
        moved = self.forward.arguments[name].copy()
        start = float(moved[at])
        moved[at] = start + step
        step = float(moved[at]) - start
        found = replace(self.forward, arguments=self.forward.arguments | {name: moved}).results(list(weights))
        change = noise = 0.0
        for result, weight in weights.items():
            old, new, weight = (x.astype("float64") for x in (self.results[result], found[result], weight))
            differs = (old != new) & ~np.isnan(old)
            change += ((new - old) * weight)[differs].sum()
            # An element that cancels has the error of a typical one, and the largest may hide a change.
            sizes = np.where(np.isfinite(old), abs(old), 0)
            rounding = ((sizes + np.median(sizes)) * weight)[differs]
            noise += self._precision * (
                2 * np.sqrt((rounding**2).sum()) + (sizes * abs(weight)).max(initial=0)
            )
        return change / step, noise / abs(step)

    @property
    def _precision(self) -> float:
        arrays = filter(is_float, self.forward.arguments.values())
        return max(float(ml_dtypes.finfo(array.dtype).eps) for array in arrays)

    def _probes(self) -> Iterator[Probe]:
        rng, own = np.random.default_rng(self.seed), list(self.forward.arguments)
        weighted = [own[at] for use, at in self.binding.parameters if use == "result_gradient"]
        weights = {
            name: rng.standard_normal(self.results[name].shape).astype(self.results[name].dtype)
            for name in weighted
        }
        size = sum(getattr(value, "size", 1) for value in self.forward.arguments.values())
        count = min(max(_WORK // size, _FEWEST_ELEMENTS), _MOST_ELEMENTS)
        for name, gradient in self._gradients(weights).items():
            values, gradient = self.forward.arguments[name].astype("float64"), gradient.astype("float64")
            if not values.size:
                continue
            # The corners, where windows end; the largest gradient, in case most are zero; and any others.
            chosen = [0, values.size - 1, abs(gradient).argmax(), *rng.permutation(values.size)[: count - 3]]
            for flat in dict.fromkeys(map(int, chosen)):
                at = tuple(map(int, np.unravel_index(flat, values.shape)))
                step = self._precision ** (1 / 3) * max(abs(values[at]), np.median(abs(values)) or 1)
                # Both sides of two steps, so that a curve, a kink or a jump shows as their spread.
                slopes, noise = np.transpose(
                    [self._slope(name, at, step * k, weights) for k in (1, -1, 0.5, -0.5)]
                )
                if np.isfinite(slopes).all():
                    slope = slopes.mean()
                    error = np.ptp(slopes) + noise.mean() + abs(slope) * self._precision**0.5
                    yield Probe(f"grad_{name}{list(at)}", gradient[at], slope, error)

    def probes(self) -> list[Probe]:
        with np.errstate(all="ignore"):
            return list(self._probes())
