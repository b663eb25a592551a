"""The arguments for a kernel's `T.TensorMap()` parameters."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from .arguments import POINTER
from .frameworks import framework_of
from .tensors import CPU, Layout

_MAP_BYTES = 128
# Each choice is at the place of the driver's number for it.
_MAP_MODES = {"interleave": (0, 16, 32), "swizzle": (0, 32, 64, 128), "l2_promotion": (0, 64, 128, 256)}
_MAP_DEVICES = (2, 13)  # DLPack's, for CUDA's own and managed memory


class TensorMap(ctypes.c_void_p):
    """The address of a `CUtensorMap`, which keeps its tensor alive. `tobytes()` gives a copy to upload."""

    def __init__(self, tensor: object) -> None:
        self._tensor, self._memory = tensor, ctypes.create_string_buffer(2 * _MAP_BYTES)
        super().__init__(-(-ctypes.addressof(self._memory) // _MAP_BYTES) * _MAP_BYTES)

    def tobytes(self) -> bytes:
        return ctypes.string_at(self, _MAP_BYTES)


def encode_tensor_map(
    library: Any,
    array: Any,
    dtype: str | None,
    axes: Sequence[Sequence[int] | None],
    modes: Mapping[str, int],
    fill_nan: bool,
) -> TensorMap:
    """`axes` has the shape, the strides, the box and the steps, as far as they were given."""
    array = array.detach() if getattr(array, "requires_grad", False) else array  # or PyTorch exports nothing
    value = framework_of(array).convert(library, array, False, False)
    tensor = Layout(library, value)
    if tensor.device[0] not in _MAP_DEVICES:
        raise ValueError("tensor_map(): the tensor must be on a CUDA device")
    element = Layout(library, library.request("empty", CPU, 0, str(dtype), 0)) if dtype else tensor
    bits, own_bits = element.bits * element.lanes, tensor.bits * tensor.lanes
    own_strides = tensor.strides or _strides_in_order(tensor.shape)
    shape, strides, box, steps = (None if axis is None else list(map(operator.index, axis)) for axis in axes)
    if shape is None:
        if bits != own_bits:
            raise ValueError(
                f"tensor_map(): give the shape as which a tensor of {tensor.dtype} is one of {element.dtype}"
            )
        shape, strides = list(tensor.shape), strides or list(own_strides)
    strides = strides or _strides_in_order(shape)
    box, steps = box or [], steps or [1] * len(shape)
    if not 1 <= len(shape) <= 5 or {len(strides), len(box), len(steps)} != {len(shape)}:
        raise ValueError(f"tensor_map(): there must be 1 to 5 axes, and as many in all: {shape=}, {box=}")
    if (strides[-1] != 1 and shape[-1] > 1) or min(*shape, *strides) < 0:
        raise ValueError(f"tensor_map(): the last axis must be contiguous, and none negative: {strides=}")
    if _map_span(shape, strides) * bits > _map_span(tensor.shape, own_strides) * own_bits:
        raise ValueError(f"tensor_map(): {shape=} with {strides=} reaches beyond the tensor")
    for name, choices in _MAP_MODES.items():
        if modes[name] not in choices:
            raise ValueError(f"tensor_map(): {name} must be one of {choices}, not {modes[name]!r}")
    result, pitches = TensorMap((array, value)), [stride * bits // 8 for stride in strides[:-1]]
    library.request(
        *("builtin", _MAP_DEVICES[0], "runtime.cuTensorMapEncodeTiled"),
        *((POINTER, result.value), element.dtype, len(shape), (POINTER, tensor.address)),
        *(number for axis in (shape, pitches, box, steps) for number in reversed(axis)),
        *(choices.index(modes[name]) for name, choices in _MAP_MODES.items()),
        int(fill_nan),
    )
    return result


def _strides_in_order(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _map_span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
