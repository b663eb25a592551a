"""The dtypes of quantized models that no kernel has. Such numbers stay packed, and are read as wider ones."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from tvm import tirx

from ...tir.data import convert
from .. import extents, values
from ..tensors import Formula, Tensor, Weight, apply, compute, new_axes
from .elementwise import absolute, cast, clip, rounded, where
from .table import operator

_FLOATS = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
NARROW = {"int4": "int8", "uint4": "uint8", "int2": "int8", "uint2": "uint8"} | dict.fromkeys(
    _FLOATS, "float32"
)
_EXPONENT_BITS = 0x7F800000  # of a float32


@dataclass(eq=False)
class Narrow(Formula):
    declared: str = ""  # the dtype that it has in the file


def declared_dtype(x: Tensor) -> str:
    return x.declared if isinstance(x, Narrow) else x.dtype


@operator("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast(x, to=values.check_dtype(declared_dtype(like)))


def _declared(x: Tensor, kind: str) -> Tensor:
    return Narrow(x.shape, x.dtype, x[(axes := new_axes(x.rank))], axes, is_inlined=True, declared=kind)


def unpacked(packed: Tensor, shape: tuple[int, ...], kind: str) -> Tensor:
    """Read a vector of bytes, in each of which the first number has the lowest bits."""
    if kind in _FLOATS:
        numbers = np.arange(256, dtype="uint8").view(kind).astype("float32")
        table = Weight(numbers.shape, "float32", kind, lambda: numbers)
        found = compute(
            shape, lambda *i: table[convert(packed[extents.ravel(i, shape)], "int64")], inline=True
        )
        return _declared(found, kind)
    bits, lowest = ml_dtypes.iinfo(kind).bits, int(ml_dtypes.iinfo(kind).min)

    def element(*index: Any) -> Any:
        flat = extents.expression(extents.ravel(index, shape))
        byte = convert(packed[flat // (8 // bits)], "int32")
        for bit in (4, 2)[: 4 // bits]:
            byte = tirx.Select(extents.equal(flat // (bit // bits) % 2, 0), byte, byte >> bit)
        field = byte & (2**bits - 1)
        return convert((field ^ -lowest) + lowest if lowest else field, NARROW[kind])

    return _declared(compute(shape, element, inline=True), kind)


def narrowed(x: Tensor, kind: str, saturates: bool) -> Tensor:
    """Give the nearest number of that dtype. For integers `x` must be whole already, and always saturates."""
    if kind not in _FLOATS:
        limits = ml_dtypes.iinfo(kind)
        return _declared(clip(x, int(limits.min), int(limits.max)).astype(NARROW[kind]), kind)
    x, form = x.astype("float32"), ml_dtypes.finfo(kind)
    largest = float(form.max)
    power = apply(lambda x: tirx.reinterpret("float32", tirx.reinterpret("int32", x) & _EXPONENT_BITS), x)
    step = clip(power, float(form.smallest_normal), 2.0 ** (form.maxexp - 1)) * float(form.eps)
    nearest = rounded(x / step) * step
    if saturates:
        return _declared(clip(nearest, -largest, largest), kind)
    beyond = float(np.array(np.inf).astype(kind))  # NaN, unless the dtype has infinities
    return _declared(where(absolute(nearest) > largest, nearest * beyond, nearest), kind)
