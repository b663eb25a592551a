"""Searches for arguments that a kernel takes, since a signature does not say all that it needs of them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..plan.entries import Variant
from ..plan.sizes import variables
from . import sizes
from .arguments import Arguments, Maker, Style, by_name, has_integers, sizes_of
from .own import Check
from .sandbox import CRASH, TIMEOUT, CallFailed
from .sizes import Sizes
from .tolerances import is_float

_FAULT = re.compile(r"'(\w+)' out of bounds(?: on axis (\d+))?.*the index is (\d+)")
_MOST_ELEMENTS = 1 << 23  # of a tensor whose size is raised
_SMALL = 64  # a kernel may well need a size to be more than this


@dataclass(frozen=True)
class Sample:
    label: str
    values: Sizes  # that make it again
    arguments: Arguments
    expected: Arguments
    refusal: CallFailed | None = None  # then it is no case
    remark: str = ""  # about what it took to find it

    @property
    def is_empty(self) -> bool:
        return 0 in self.values.values()

    @property
    def size(self) -> int:
        return sum(getattr(value, "size", 1) for value in self.arguments.values())

    @property
    def is_tiny(self) -> bool:
        """Then a call that takes minutes will never end."""
        return self.size < 1 << 16

    @property
    def is_fault(self) -> bool:
        """No index into an empty table is valid, so that says nothing."""
        kinds = ["IndexError", CRASH, *[TIMEOUT] * self.is_tiny]
        return self.refusal is not None and self.refusal.kind in kinds and not self.is_empty

    @property
    def is_settled(self) -> bool:
        return self.refusal is None or self.refusal.kind == TIMEOUT

    def has(self, test: Callable[[Any], Any]) -> bool:
        """Say whether some element of its float results passes a test."""
        return any(test(x.astype("float64")).any() for x in self.expected.values() if is_float(x))


@dataclass(frozen=True)
class Sampler:
    variant: Variant
    maker: Maker
    run: Callable[[Arguments], Arguments]  # gives the expected results, or raises CallFailed
    is_guarded: bool  # `run` refuses an index that is out of bounds, so that any integers can be tried

    def _try(self, values: Sizes, style: Style, given: Arguments | None) -> Sample:
        arguments = self.maker.make(values, style, given)
        actual = sizes_of(self.maker.signature, arguments)
        sample = Sample(sizes.text_of(actual or values) or "its fixed sizes", values, arguments, {})
        try:
            sample = replace(sample, expected=self.run(arguments))
        except CallFailed as refusal:
            return replace(sample, refusal=refusal)
        if sample.has(lambda x: ~np.isfinite(x)) and not style.is_positive:
            other = self._try(values, replace(style, is_positive=True), given)
            return sample if other.refusal or other.has(lambda x: ~np.isfinite(x)) else other
        return sample

    def _styles(self, values: Sizes, is_wide: bool) -> list[Style]:
        """Nothing says which integers are indices, or of what. So each size is tried as their bound."""
        if not has_integers(self.maker.signature):
            return [Style()]
        shapes = sizes.tensor_shapes(self.maker.signature, values)
        bounds = sorted({size for shape in shapes for size in shape if size > 1} or {1}, reverse=True)
        if not self.is_guarded:
            return [Style(bound=bounds[-1], is_wide=is_wide)]
        if self.variant.profile and self.variant.profile.scatters:
            return [Style(bound=bounds[0], is_wide=is_wide, is_distinct=True)]
        return [Style(is_wide=True)] * is_wide + [Style(bound=bound, is_wide=is_wide) for bound in bounds]

    def _raised(self, sample: Sample, fixed: Collection[str]) -> Sizes | None:
        """Raise the size that a fault names, if the kernel may fairly expect more than its signature says."""
        signature, values = self.maker.signature, sample.values
        match = _FAULT.search(str(sample.refusal)) if sample.is_fault else None
        shapes = {p.name: p.shape for p in signature.parameters}
        if match is None or not (axis := shapes.get(match[1], ())[int(match[2] or 0) :][:1]):
            return None
        groups = [{name for size in shape for name in variables(size)} for shape in shapes.values()]
        for name in (name for name in variables(axis[0]) if name in values and name not in fixed):
            step = math.lcm(*map(int, re.findall(rf"\b{name} // (\d+)", str(signature))))  # a packed axis
            is_unrelated = any(all({name, other} - group for group in groups) for other in values)
            if values[name] < _SMALL or step > 1 or is_unrelated or has_integers(signature):
                wanted = max(2 * values[name] + 9, int(match[3]) + 1 | 1)
                raised = {**values, name: -(-wanted // step) * step}
                if max(wanted, *map(math.prod, sizes.tensor_shapes(signature, raised))) <= _MOST_ELEMENTS:
                    return raised
        return None

    def _attempts(
        self, values: Sizes, is_wide: bool, fixed: Collection[str], given: Arguments | None
    ) -> Iterator[Sample]:
        """Yield them from the most telling to the least. The sizes that `fixed` names stay as they are."""
        styles, is_model = self._styles(values, is_wide), self.variant.program is not None
        for style in styles:
            yield (first := self._try(values, style, given))
        sample, why = first, f"{first.label} gives {first.refusal}"
        while raised := self._raised(sample, fixed):
            sample = self._try(raised, styles[-1], given)
            yield replace(sample, remark=f"Sizes were raised, since {why}")
        if has_integers(self.maker.signature):
            for style in (style for style in styles if style.is_wide and style.bound):
                yield self._try(values, replace(style, is_wide=False), given)  # a byte may be an index too
            remark = f"Some cases have no integers but 0 and 1, since {why}"
            for style in (Style(bound=2), Style(constant=1), Style(constant=0)):
                yield replace(self._try(values, style, given), remark=remark * (set(values.values()) != {1}))
        yield self._try(values, replace(styles[-1], is_positive=True), given)
        if first.is_empty or (first.is_fault and not is_model):
            return
        # An assertion, or a model, may want smaller sizes, or sizes in another relation.
        counts = list(values.values())
        smaller = [[max(count // 4, 1) for count in counts]] * is_model
        for others in (*smaller, counts[::-1], [min(counts, default=0)] * len(counts)):
            other = {
                name: values[name] if name in fixed else n for name, n in zip(values, others, strict=True)
            }
            if other != values and sizes.are_usable(self.maker.signature, other):
                yield from self._attempts(other, is_wide, values.keys(), given)

    def find(
        self, values: Sizes, is_wide: bool, fixed: Collection[str], given: Arguments | None = None
    ) -> Sample:
        """Give the first that is taken, or else the last refusal at those sizes."""
        for sample in self._attempts(values, is_wide, fixed, given):
            if sample.is_settled:
                return sample
            if sample.values == values:
                refused = sample
        return refused

    def given(self, check: Check) -> Iterator[Sample]:
        """Yield those of the author's cases that are for this overload."""
        for number, case in enumerate(check.cases):
            given = by_name(self.maker.signature, case)
            if (known := sizes_of(self.maker.signature, given)) is not None:
                (values,) = sizes.for_checks(self.variant, [known])
                yield replace(self.find(values, True, values, given), label=f"inputs[{number}]", values={})

    def for_checks(self, check: Check, chosen: Mapping[str, int]) -> list[Sample]:
        if check.cases:
            return list(self.given(check))
        own = [{**each, **chosen} for each in check.sizes] or ([dict(chosen)] if chosen else [])
        plans = sizes.for_checks(self.variant, own)
        # Wide integers say little as indices that are clamped, and indices say little as data.
        plans *= 2 if len(plans) == 1 and has_integers(self.maker.signature) else 1
        samples: list[Sample] = []
        fixed = {name for each in own for name in each}
        for at, values in enumerate(plans):
            samples.append(self.find(values, self.variant.program is not None or at % 2 == 0, fixed))
            if (refusal := samples[-1].refusal) and refusal.kind == TIMEOUT:
                break
        return samples
