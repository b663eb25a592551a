"""Gets numbers out of tensors, as operators need them for axes and shapes, and puts arrays into tensors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..tir.ir import PLAIN_DTYPES, Var
from ..util.errors import BuildError
from . import extents, folding
from .extents import Extent
from .record import Misfit, Read, new_variable, record, require
from .tensors import MOST_LISTED, Array, Tensor, Weight, compute, listed


class AxesVary(BuildError):
    """Only a call knows these axes of a tensor of that rank."""

    def __init__(self, given: Tensor, rank: int) -> None:
        super().__init__("its axes must be known at build time: export the model with constant axes")
        self.given, self.rank = given, rank


def check_dtype(name: str) -> str:
    if name not in PLAIN_DTYPES:
        advice = (
            "encode the text as numbers first" if name == "string" else "use a float or an integer of NumPy's"
        )
        raise BuildError(f"the dtype {name} is not supported here: {advice}")
    return name


def constant(
    name: str,
    kind: str,
    shape: tuple[int, ...],
    load: Callable[[], Array],
    is_weight: bool,
    place: tuple[str, int] | None = None,
) -> Tensor:
    """Kernels hold a few integers, which describe the graph, and a lone float that is not a weight."""
    is_structure = check_dtype(kind) in ("int64", "bool") or not is_weight
    if is_structure and math.prod(shape) <= (1 if "float" in kind else MOST_LISTED):
        return listed(list(load().reshape(-1)), shape, kind)
    return Weight(shape, kind, name, load, place)


def read_at_run_time(tensor: Tensor, index: tuple[Extent, ...] = (), is_size: bool = False) -> Var:
    var, element = new_variable("size", is_size), compute((), lambda: tensor[index]).astype("int64")
    record(Read(var, tensors=(element,)))
    return var


def sizes(given: Any) -> list[Extent]:
    """Give the elements of an input or an attribute. Those that depend on the data are read in each call."""
    if not isinstance(given, Tensor):
        return list(given) if isinstance(given, list | tuple) else [given]
    if not extents.is_known(*given.shape):
        raise BuildError(
            "the length of a list of sizes or axes must be known at build time: fix that axis with `sizes`"
        )

    def element(index: tuple[int, ...]) -> Extent:
        try:
            return folding.as_extent(given.element(index))
        except folding.NotKnown:
            var = read_at_run_time(given, index)
            return var > 0 if given.dtype == "bool" else var

    given = given.astype("int64") if given.is_float else given
    return [element(index) for index in np.ndindex(*given.shape)]


def size(given: Tensor | int) -> Extent:
    return sizes(single(given) if isinstance(given, Tensor) else given)[0]


def single(given: Tensor) -> Tensor:
    """Give an operand that must have one element, whatever its rank, with no axes."""
    require(extents.equal(count := extents.count(given.shape), 1), "it needs one number, and has {}", count)
    return compute((), lambda: given[[0] * given.rank], inline=True) if given.rank else given


def known(given: Any) -> list[Any] | None:
    """Give the elements of an input or an attribute as Python's numbers, if the build can know them."""
    if not isinstance(given, Tensor):
        return list(given) if isinstance(given, list | tuple) else [given]
    values = given.known_values()
    if values is None or not all(map(folding.is_number, values)):
        return None
    return [value.item() for value in values]


def fixed(given: Any, what: str) -> list[Any]:
    if (values := known(given)) is None:
        raise BuildError(f"its {what} must be known at build time: export the model with that as a constant")
    return values


def axes_of(given: Any, rank: int) -> list[int]:
    """Give axes that may count from the end as ones that count from the start."""
    if (axes := known(given)) is None:
        raise AxesVary(given, rank)
    if not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise Misfit(f"{axes} are not distinct axes of a tensor of rank {rank}")
    return [axis % rank for axis in axes]


def axis_of(given: Any, rank: int) -> int:
    return axes_of(given, rank)[0]
