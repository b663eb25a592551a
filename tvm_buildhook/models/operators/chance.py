"""Random operators. An element follows from a key and its position alone, so every device gives the same.

The generator is SplitMix64, whose state at any position is known without the ones before. The runtime draws a
new key each time that a node runs.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from ...tir.data import convert
from ...tir.meaning.opaque import opaque
from ...util.errors import BuildError
from .. import extents, values
from ..extents import Shape
from ..record import Draw, new_variable, record, require
from ..tensors import Formula, Tensor, apply, compute, scalar
from .elementwise import log, minimum, sqrt, where, widened
from .layout import unsqueeze
from .reductions import position_of
from .table import OPERATORS, operator, stray_attribute

_STEP = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)  # each a shift and a factor


def _word(number: int) -> Any:
    return tirx.const(number, "uint64")


def _bits(shape: Shape, seed: float | None) -> Tensor:
    own_seed = None if seed is None else struct.unpack("<i", struct.pack("<f", seed))[0]
    record(*(draws := [Draw(new_variable("key"), own_seed) for _ in range(2)]))
    high, low = (convert(opaque(draw.variable), "uint64") for draw in draws)
    key = Formula((), "uint64", high * _word(1 << 32) + low, ())
    state = compute(
        shape,
        lambda *i: key[()] + convert(extents.expression(extents.ravel(i, shape)), "uint64") * _word(_STEP),
    )
    for shift, factor in _ROUNDS:
        state = apply(lambda x, n=shift, k=factor: (x ^ (x >> _word(n))) * _word(k), state)
    return state


def fractions(shape: Shape, kind: str, seed: float | None = None) -> Tensor:
    """Give numbers that are uniform in [0, 1), as float32 unless `kind` is float64."""
    kind, digits = ("float64", 53) if kind == "float64" else ("float32", 24)
    return apply(lambda x: convert(x >> _word(64 - digits), kind), _bits(shape, seed)) * 2.0**-digits


def uniform(shape: Shape, kind: str, low: float = 0, high: float = 1, seed: float | None = None) -> Tensor:
    u = fractions(shape, kind, seed)
    found = ((1 - u) * low + u * high).astype(kind)
    below = np.nextafter(*np.array([high, low], kind))  # since rounding may reach `high`
    return minimum(found, float(below)) if low < high else found


def normal(shape: Shape, kind: str, mean: float = 0, scale: float = 1, seed: float | None = None) -> Tensor:
    """By Box and Muller's transform."""
    radius = sqrt(log(1 - fractions(shape, kind, seed)) * -2)
    angle = (fractions(shape, kind, seed) - 0.5) * math.tau
    return (radius * apply(tirx.cos, angle) * scale + mean).astype(kind)


def _register(name: str, function: Callable[..., Tensor], *parameters: str) -> None:
    def of_shape(*, shape: Sequence[Any], dtype: str | None = None, **options: Any) -> Tensor:
        if strays := options.keys() - {"seed", *parameters}:
            raise stray_attribute(strays)
        if "float" not in (kind := values.check_dtype(dtype or "float32")):
            raise BuildError(f"it gives floats, not {kind}")
        return function(tuple(shape), kind, **options)

    OPERATORS[name] = of_shape
    OPERATORS[f"{name}Like"] = lambda x, dtype=None, **options: of_shape(
        shape=x.shape, dtype=dtype or x.dtype, **options
    )


_register("RandomUniform", uniform, "low", "high")
_register("RandomNormal", normal, "mean", "scale")


@operator("Bernoulli")
def bernoulli(p: Tensor, *, dtype: str | None = None, seed: float | None = None) -> Tensor:
    """The standard's definition through other operators has the comparison the wrong way round."""
    return (fractions(p.shape, p.dtype, seed) < widened(p)).astype(dtype or p.dtype)


@operator("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: str | None = None, sample_size: int = 1, seed: float | None = None
) -> Tensor:
    """A class is the largest, with Gumbel noise added, as often as its probability says."""
    batch, classes = logits.shape
    u = fractions((batch, sample_size, classes), logits.dtype, seed)
    scores = unsqueeze(widened(logits), [1]) - log(-log(where(u > 0, u, 2.0**-54)))
    return position_of("max", scores, axis=2, keepdims=0).astype(dtype or "int32")


@operator("Dropout")
def dropout(
    x: Tensor, ratio: Any = None, training_mode: Any = False, *, seed: int | None = None, opset: int
) -> tuple[Tensor, Tensor]:
    mask_kind, is_training = "bool" if opset >= 10 else x.dtype, values.size(training_mode)
    if (extents.is_known(is_training) and not is_training) or (ratio and values.known(ratio) == [0]):
        return x, apply(lambda _: convert(tirx.const(True), mask_kind), x)
    wide = widened(x)
    ratio = values.single(ratio).astype(wide.dtype) if ratio else scalar(0.5, wide.dtype)
    ratio = where(scalar(is_training, "bool"), ratio, 0 * ratio)
    require(values.size((ratio >= 0) & (ratio < 1)), "its ratio must be at least 0 and less than 1")
    is_kept = fractions(x.shape, x.dtype, seed) >= ratio
    return (wide * is_kept.astype(wide.dtype) / (1 - ratio)).astype(x.dtype), is_kept.astype(mask_kind)
