"""Reads what these operators take: rows of features, and a fitted model's numbers in attributes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....util.errors import BuildError
from ... import extents, values
from ...record import current, require
from ...tensors import Array, Tensor, Weight
from ..layout import unsqueeze


def weight(name: str, given: Any, kind: Any = "float32") -> Tensor:
    array = np.asarray(given, kind)
    return Weight(array.shape, array.dtype.name, f"{current().operator}.{name}", lambda: array)


def array_of(given: Any, kind: str = "float32") -> Array:
    """Give an attribute that is a list of that kind, or a tensor of its own kind, as a vector."""
    if isinstance(given, Weight):
        return given.load().reshape(-1)
    if isinstance(given, Tensor):
        return np.array(values.fixed(given, "attribute"), given.dtype)
    return np.array(given, kind)


def matrix_of(name: str, given: Any, rows: int) -> Array:
    if rows < 1 or not len(given) or len(given) % rows:
        raise BuildError(f"its {len(given)} {name} do not make {rows} rows")
    return array_of(given).reshape(rows, -1)


def vector_of(name: str, given: Any, *lengths: int) -> Array:
    if len(array := array_of(given)) not in lengths:
        raise BuildError(f"it has {len(array)} {name}, and needs {' or '.join(map(str, sorted({*lengths})))}")
    return array


def rows_of(x: Tensor, features: int | None = None) -> Tensor:
    """A vector is one row."""
    require(x.rank in (1, 2), "its input must be a row or a matrix, and has rank {}", x.rank)
    if features is not None:
        found = x.shape[-1]
        require(extents.equal(found, features), "it takes rows of {} features, not of {}", features, found)
    return unsqueeze(x, [0]) if x.rank == 1 else x
