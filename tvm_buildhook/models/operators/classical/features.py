"""The steps of a pipeline that prepare a model's features."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....tir.bounds.marks import Fault, checked
from ....util.errors import BuildError
from ... import extents
from ...record import agreed
from ...tensors import Array, Tensor, apply
from ..elementwise import absolute, equal, is_nan, sqrt, where
from ..indexing import places, taken
from ..layout import concat, flattened, full, part_of, positions, reshaped, unsqueeze
from ..reductions import over, reduced
from ..table import choice, operator
from .operands import array_of, rows_of, weight

_UNKNOWN = Fault("IndexError", "a value is in no category: it would be number ", ", and there are ")
_NO_STRINGS = "strings are not supported as features: encode them as integers before the model"


def _by_feature(x: Tensor, name: str, given: Sequence[Any], kind: str) -> Tensor:
    """Give one number for all features, or one for each."""
    if len(given) != 1:
        rows_of(x, len(given))
    return weight(name, given if len(given) != 1 else given[0], kind)


@operator("ai.onnx.ml.Scaler")
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    x = x.astype(kind := "float64" if x.dtype == "float64" else "float32")
    centered = x - _by_feature(x, "offset", offset, kind)
    return (centered * _by_feature(x, "scale", scale, kind)).astype("float32")


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    rows = rows_of(x).astype("float32")
    norms = {
        "MAX": lambda: over("max", where(is_nan(rows), -math.inf, rows), [1]),  # with its sign
        "L1": lambda: over("sum", absolute(rows), [1]),
        "L2": lambda: sqrt(over("sum", rows * rows, [1])),
    }
    size = choice("norm", norm, norms)()
    return reshaped(rows / where(equal(size, 0), 1, size), x.shape)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return ((x if x.is_float else x.astype("float64")) > threshold).astype(x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    new, other = (imputed_value_floats, imputed_value_int64s)[:: 1 if x.is_float else -1]
    if other or not new:
        raise BuildError(f"its imputed values must be of its input's kind, which is {x.dtype}")
    old = replaced_value_float if x.is_float else replaced_value_int64
    return where(is_nan(x) if math.isnan(old) else equal(x, old), _by_feature(x, "values", new, x.dtype), x)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    x = unsqueeze(x, [0]) if x.rank == 1 else x
    flat = flattened(indices)
    return taken(x, places(flat, x.shape[-1], from_end=False), x.rank - 1)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each input is cut to its dimension, or filled up with zeros."""
    if len(inputs) != len(inputdimensions):
        raise BuildError(f"it has {len(inputs)} inputs, and {len(inputdimensions)} inputdimensions")
    rows = [
        reshaped(x, (x.shape[0], extents.count(x.shape[1:]))) if x.rank > 1 else rows_of(x) for x in inputs
    ]
    count, parts = agreed(*(x.shape[0] for x in rows)), []
    for x, wanted in zip(rows, inputdimensions, strict=True):
        kept = extents.least(x.shape[1], wanted)
        parts += [part_of(x, 1, 0, kept).astype("float32"), full((count, wanted - kept), 0, "float32")]
    return concat(*parts, axis=1)


def _position_among(x: Tensor, keys: Array, matches_nan: bool = False) -> Tensor:
    """Give the place of each element's first key, or the number of keys if it has none."""
    column, table = unsqueeze(x, [x.rank]), weight("keys", keys, x.dtype)
    matches = equal(column, table)
    if matches_nan and np.isnan(keys).any():
        matches = matches | (is_nan(column) & is_nan(table))
    return reduced("min", where(matches, positions(len(keys), "int32"), len(keys)), [x.rank])


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    if cats_strings or not cats_int64s:
        raise BuildError(_NO_STRINGS if cats_strings else "it has no categories")
    if (count := len(cats_int64s)) > len(set(cats_int64s)):
        raise BuildError("it has a category twice")
    at = _position_among(x.astype("int64"), array_of(cats_int64s, "int64")).astype("int64")
    if not zeros:
        at = apply(lambda at, count: checked(at, count, _UNKNOWN), at, count)
    return equal(unsqueeze(at, [x.rank]), positions(count)).astype("float32")


@operator("ai.onnx.ml.LabelEncoder")
def label_encoder(
    x: Tensor,
    *,
    keys_int64s: Sequence[int] = (),
    keys_floats: Sequence[float] = (),
    keys_tensor: Tensor | None = None,
    keys_strings: Sequence[str] = (),
    values_int64s: Sequence[int] = (),
    values_floats: Sequence[float] = (),
    values_tensor: Tensor | None = None,
    values_strings: Sequence[str] = (),
    classes_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_float: float = -0.0,
    default_tensor: Tensor | None = None,
    default_string: str = "",
    opset: int,
) -> Tensor:
    """Only the default of the values' kind counts. ONNX Runtime finds a key that is NaN from opset 4 on."""
    if keys_strings or values_strings or classes_strings:
        raise BuildError(_NO_STRINGS)
    keys = array_of(keys_tensor or keys_floats or keys_int64s, "float32" if keys_floats else "int64")
    found = array_of(values_tensor or values_floats or values_int64s, "float32" if values_floats else "int64")
    if len(keys) != len(found) or not len(keys) or keys.dtype != x.dtype:
        raise BuildError(f"it needs keys of its input's dtype, {x.dtype}, and a value for each")
    default = default_float if found.dtype.kind == "f" else default_int64
    table = np.append(found, array_of(default_tensor or [default], found.dtype.name))
    return taken(
        weight("values", table, found.dtype), _position_among(x, keys, opset >= 4).astype("int64"), 0
    )
