"""Makes an overload's cases: arguments that its reference takes, with what that gives for them."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..plan.entries import Variant
from ..plan.signatures import Signature
from . import sizes
from .arguments import Arguments, Maker, Style, by_name, sizes_of, styles
from .own import Check
from .sandbox import TIMEOUT, CallFailed

# By the coarsest dtype that has a part in the result. An int8 is a model's quantized activation.
_RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 4e-2, "int8": 0.25}
_MODEL_FACTOR = 10  # since its steps' errors add up


@dataclass(frozen=True)
class Sample:
    label: str
    values: sizes.Sizes | None  # unless the author gave the arguments
    arguments: Arguments
    expected: Arguments
    refusal: CallFailed | None = None  # then it is no case

    @property
    def is_empty(self) -> bool:
        return any(not getattr(value, "size", 1) for value in self.arguments.values())


def _is_float(array: Any) -> bool:
    return bool(array.dtype.kind not in "iub")


def _is_finite(arrays: Arguments) -> bool:
    return all(np.isfinite(array.astype("float64")).all() for array in arrays.values() if _is_float(array))


class Sampler:
    def __init__(
        self,
        variant: Variant,
        maker: Maker,
        run: Callable[[Signature, Arguments], Arguments],
        is_guarded: bool,
    ) -> None:
        """`is_guarded` says that `run` refuses an index out of bounds, so that any integers can be tried."""
        self._variant, self._maker, self._run, self._is_guarded = variant, maker, run, is_guarded

    def _try(self, values: sizes.Sizes, style: Style, given: Arguments | None = None) -> Sample:
        signature, arguments = self._maker.signature, self._maker.make(values, style, given)
        values = sizes_of(signature, {k: v for k, v in arguments.items() if v is not None}) or values
        sample = Sample(sizes.text_of(values) or "its fixed sizes", values, arguments, {})
        try:
            return replace(sample, expected=self._run(signature, arguments))
        except CallFailed as refusal:
            return replace(sample, refusal=refusal)

    def _search(self, values: sizes.Sizes, given: Arguments | None = None) -> Sample:
        """Give the first that the reference takes, and of that the kind with finite results, or the first refusal."""
        ladder, first = styles(self._maker.signature), None
        # Wide integers say little as indices that are clamped, so every other case starts with indices.
        if not self._is_guarded or (sum(values.values()) % 2 and not self._maker.is_model):
            ladder[:2] = ladder[1::-1]
        for style in ladder:
            sample = self._try(values, style, given)
            if sample.refusal is None and not _is_finite(sample.expected):
                other = self._try(values, replace(style, is_positive=True), given)
                return other if other.refusal is None and _is_finite(other.expected) else sample
            if sample.refusal is None or sample.refusal.kind == TIMEOUT:
                return sample
            first = first or sample
        assert first is not None
        return first

    def _near(self, values: sizes.Sizes) -> Sample:
        """Sizes may be related in ways that the signature does not say, as a cache's and its new rows' are."""
        sample = self._search(values)
        if sample.refusal is None or sample.refusal.kind == TIMEOUT or sample.is_empty:
            return sample
        others = [
            dict(zip(values, reversed(values.values()), strict=True)),
            dict.fromkeys(values, min(values.values(), default=0)),
        ]
        tried = (
            self._search(other)
            for other in others
            if other != values and sizes.are_usable(self._maker.signature, other)
        )
        return next((each for each in tried if each.refusal is None), sample)

    def samples(self, check: Check, chosen: Mapping[str, int]) -> Iterator[Sample]:
        signature = self._maker.signature
        if check.inputs is None or callable(check.inputs):
            own = [{**each, **chosen} for each in check.sizes] or ([chosen] if chosen else [])
            for values in sizes.for_checks(self._variant, own):
                yield self._search(values) if own else self._near(values)
            return
        for number, case in enumerate(check.inputs):
            given = by_name(signature, case)
            if (known := sizes_of(signature, given)) is not None:
                (values,) = sizes.for_checks(self._variant, [known])
                yield replace(self._search(values, given), label=f"inputs[{number}]", values=None)


def _magnitude(array: Any) -> float:
    """Give the size of a typical element."""
    values = abs(array.astype("float64"))
    values = values[np.isfinite(values) & (values > 0)]
    return float(np.median(values)) if values.size else 0


def tolerances(
    samples: Sequence[Sample], variant: Variant, coarsest: str, check: Check
) -> Iterator[tuple[float, dict[str, float]]]:
    """Give each sample's relative tolerance, and an absolute one for each result.

    An element that cancels to nearly zero has the error of a typical one. A result of one element has no other, so
    the other samples count too.
    """
    dtypes = [
        p.dtype.name
        for p in variant.signature.parameters
        if p.kind == "tensor" and p.dtype.python_type == "float"
    ]
    dtypes += [coarsest] * (coarsest != "float32")
    least = max((_RTOL.get(name, _RTOL["int8"]) for name in dtypes), default=_RTOL["float32"])
    if variant.program and least <= _RTOL["float32"]:
        least *= _MODEL_FACTOR
    magnitudes = [{name: _magnitude(array) for name, array in sample.expected.items()} for sample in samples]
    for sample, own in zip(samples, magnitudes, strict=True):
        # A long sum in its written order has an error of its own.
        counts = [
            [getattr(x, "size", 1) for x in arrays.values()] for arrays in (sample.arguments, sample.expected)
        ]
        axes = [size for x in sample.arguments.values() for size in getattr(x, "shape", ())]
        terms = max([max(counts[0], default=0) // max(min(counts[1], default=1), 1), *axes])
        rtol = (
            max(least, min(least, _RTOL["float32"]) * math.sqrt(terms) / 100)
            if check.rtol is None
            else check.rtol
        )
        usual = {name: statistics.median([m[name] for m in magnitudes if m.get(name)] or [0]) for name in own}
        is_float = {p.name: p.dtype.python_type == "float" for p in variant.signature.parameters}
        yield (
            rtol,
            {
                name: rtol * max(own[name], usual[name]) * is_float[name]
                if check.atol is None
                else check.atol
                for name in own
            },
        )
