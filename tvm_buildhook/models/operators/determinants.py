"""Determinants, by Gauss's elimination. Each matrix takes one thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tvm import tirx

from ...tir.ir import Load, Stmt, dtype, seq, store
from ..extents import Extent
from ..record import agreed
from ..tensors import Tensor, by_loops, reduce
from .elementwise import widened
from .statements import for_each, when, with_variable
from .table import operator


def _triangulate(at: Callable[[Any, Any], Load], n: Extent) -> Stmt:
    def swap(k: Any, i: Any) -> Stmt:
        """One of the rows changes its sign, which keeps the determinant."""

        def element(j: Any) -> Stmt:
            return with_variable(
                at(k, j), lambda kept: seq(store(at(k, j), at(i, j)), store(at(i, j), -kept))
            )

        return when(tirx.abs(at(i, k)) > tirx.abs(at(k, k)), for_each([n], element))

    def clear(k: Any, i: Any) -> Stmt:
        def subtract(share: Any) -> Stmt:
            return for_each([n], lambda j: store(at(i, j), at(i, j) - share * at(k, j)))

        return when(
            tirx.NE(at(i, k), tirx.const(0, dtype(at(i, k)))), with_variable(at(i, k) / at(k, k), subtract)
        )

    def below(k: Any, step: Callable[[Any, Any], Stmt]) -> Stmt:
        return for_each([n], lambda i: when(i > k, step(k, i)))

    return for_each([n], lambda k: seq(below(k, swap), below(k, clear)))


@operator("Det")
def determinant(x: Tensor) -> Tensor:
    n, wide = agreed(x.shape[-2], x.shape[-1]), widened(x)

    def matrix(out: Tensor, *outer: Any) -> Stmt:
        copy = for_each([n, n], lambda *i: store(out[(*outer, *i)], wide[(*outer, *i)]))
        return seq(copy, _triangulate(lambda *i: out[(*outer, *i)], n))

    upper = by_loops(x.shape, wide.dtype, lambda out: for_each(x.shape[:-2], lambda *i: matrix(out, *i)))
    return reduce("prod", x.shape[:-2], [n], lambda i, k: upper[(*i, *k, *k)]).astype(x.dtype)
