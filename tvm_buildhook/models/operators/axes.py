"""Axes that only a call gives. The operator is recorded for each choice of them, and the call picks one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ...util.errors import BuildError
from .. import extents, flow, values
from ..extents import Extent
from ..folding import as_value
from ..record import current, require, shortened
from ..tensors import listed

_MOST_CHOICES = 120
_ORDERED = ("Pad", "Slice", "DynamicSlice")  # whose other inputs have an element for each axis


def _key(axes: Sequence[Extent], rank: int, is_ordered: bool) -> Extent:
    """Give a number that only the same axes have. Axes that repeat have none of the choices' numbers."""
    if is_ordered:
        return extents.ravel(axes, [rank] * len(axes))
    return sum(extents.select(extents.equal(axis, at), 2**at, 0) for axis in axes for at in range(rank))


def with_any_axes(name: str, function: Callable[..., Any], /, *inputs: Any, **options: Any) -> Any:
    start = len(current().items)
    try:
        return function(*inputs, **options)
    except values.AxesVary as error:
        given, rank = error.given, error.rank
        # Some files list every constant as an input. Choices for each would multiply the time of the build.
        if given in current().optional_inputs or given not in inputs[1:]:
            raise
    flow.drop_from(start)
    axes, is_ordered = values.sizes(given), name in _ORDERED
    if (count := (math.perm if is_ordered else math.comb)(rank, len(axes))) > _MOST_CHOICES:
        raise BuildError(f"a call could give its axes in {count} ways: export the model with constant axes")
    text = f"[{', '.join(['{}'] * len(axes))}] are not distinct axes of a tensor of rank {rank}"
    require(extents.all_of([count > 0, *(c for a in axes for c in (a >= -rank, a < rank))]), text, *axes)
    key = shortened(_key([axis % rank for axis in axes], rank, is_ordered))
    choices = (itertools.permutations if is_ordered else itertools.combinations)(range(rank), len(axes))
    keyed = sorted((_key(choice, rank, is_ordered), choice) for choice in choices)
    require(extents.any_of(extents.equal(key, own) for own, _ in keyed), text, *axes)

    def chosen(at: int) -> list[Any]:
        numbers = [as_value(axis, given.dtype) for axis in keyed[at][1]]
        fixed = listed(numbers, given.shape, given.dtype)
        return [function(inputs[0], *(fixed if x is given else x for x in inputs[1:]), **options)]

    return flow.switch(key, [own for own, _ in keyed], chosen)[0]
