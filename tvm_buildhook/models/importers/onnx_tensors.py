"""Makes tensors of those that an ONNX file stores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from ...util.errors import BuildError
from ...util.files import relative_name
from ...util.onnx_files import OnnxFile, byte_count
from .. import values
from ..operators.classical.labels import Labelled, strings
from ..operators.narrow import NARROW, unpacked
from ..tensors import Array, Tensor


def any_dtype_name(number: int) -> str:
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise BuildError(f"{number} is not the number of a dtype")
    return str(onnx.helper.tensor_dtype_to_np_dtype(number)).replace("object", "string")


def dtype_name(number: int) -> str:
    return values.check_dtype(any_dtype_name(number))


def stored_tensor(file: OnnxFile, stored: Any, name: str, is_weight: bool) -> Tensor:
    own, place = any_dtype_name(stored.data_type), file.place(stored)
    kind = "uint8" if (is_packed := own in NARROW) else values.check_dtype(own)
    shape = (byte_count(stored),) if is_packed else tuple(stored.dims)

    def load() -> Array:
        try:
            if place:
                return np.fromfile(place[0], kind, math.prod(shape), offset=place[1]).reshape(shape)
            if is_packed:
                return np.frombuffer(stored.raw_data or bytes([*stored.int32_data]), kind).reshape(shape)
            return np.asarray(onnx.numpy_helper.to_array(stored))
        except ValueError as error:
            raise BuildError(f"the tensor {name!r} is damaged: {error}") from None

    in_project = (relative_name(place[0], file.root), place[1]) if place and file.root else None
    tensor = values.constant(name, kind, shape, load, is_weight, in_project)
    return unpacked(tensor, tuple(stored.dims), own) if is_packed else tensor


def initializer(file: OnnxFile, stored: Any) -> Tensor | Labelled:
    """One of strings is a classifier's labels."""
    if stored.data_type == onnx.TensorProto.STRING:
        return strings([item.decode() for item in stored.string_data], tuple(stored.dims))
    return stored_tensor(file, stored, stored.name, is_weight=True)
