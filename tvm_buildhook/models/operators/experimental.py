"""Operators that left the standard, or entered it later. Old files have them, and ONNX Runtime runs them."""

from __future__ import annotations

from collections.abc import Sequence

from ..record import agreed, require
from ..tensors import Tensor
from .elementwise import softplus, tanh, widened
from .indexing import gather_nd
from .layout import along, arange, constant, part_of, slice_, triangle, unsqueeze
from .sampling import grid_sample
from .table import OPERATORS, operator


@operator("Affine")
def affine(x: Tensor, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return (widened(x) * alpha + beta).astype(x.dtype)


@operator("ScaledTanh")
def scaled_tanh(x: Tensor, alpha: float, beta: float) -> Tensor:
    return (tanh(widened(x) * beta) * alpha).astype(x.dtype)


@operator("ParametricSoftplus")
def parametric_softplus(x: Tensor, alpha: float, beta: float) -> Tensor:
    return (softplus(widened(x) * beta) * alpha).astype(x.dtype)


@operator("ImageScaler")
def scale_image(x: Tensor, *, bias: Sequence[float], scale: float = 1.0) -> Tensor:
    agreed(x.shape[1], len(bias))
    return (widened(x) * scale + along(constant(value_floats=bias), 1, x.rank)).astype(x.dtype)


@operator("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """`scale` is the size of the result, if the right and bottom borders do not decide that."""
    left, top, right, bottom = border
    for axis, start, end in ((2, top, bottom), (3, left, right)):
        length = scale[axis - 2] if scale else x.shape[axis] - start - end
        require(min(border) >= 0 and start + length <= x.shape[axis], "it crops beyond the image")
        x = part_of(x, axis, start, length)
    return x


OPERATORS.update(
    {
        "DynamicSlice": slice_,
        "Scale": lambda x, scale=1.0: affine(x, scale),
        "com.microsoft.ExpandDims": unsqueeze,
        "com.microsoft.GatherND": gather_nd,
        "com.microsoft.GridSample": grid_sample,
        "com.microsoft.Range": lambda start, end, step=None: arange(
            start, end, step or constant(value_int=1).astype(start.dtype)
        ),
        "com.microsoft.Trilu": triangle,
    }
)
