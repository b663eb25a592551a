"""The operators of Relax that we do not leave to TVM.

It lowers the first kind with no check of their indices, the second with a variance that cancels, and the
third into calls of its runtime. The rest are quicker as our formulas: a reshape copies nothing, a transposed
weight is read as it lies, and a convolution chooses its layout.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...util.errors import BuildError
from .. import values
from ..operators import elementwise, indexing, layout, norms, ordering, products, reductions, windows
from ..operators.table import choice
from ..record import require
from ..tensors import Tensor, apply, broadcast_shape, of_sizes

_REDUCTIONS = {"update": "none", **{name: name for name in ("add", "mul", "max", "min")}}


def _flat_unless(axis: int | None, x: Tensor) -> tuple[Tensor, int]:
    return (layout.flattened(x), 0) if axis is None else (x, values.axis_of(axis, x.rank))


def _take(attrs: Any, x: Tensor, indices: Any) -> Tensor:
    x, axis = _flat_unless(attrs.axis, x)
    indices = (
        indices.astype("int64") if isinstance(indices, Tensor) else layout.row_of(of_sizes([indices]), 0, 0)
    )
    last = x.shape[axis] - 1
    modes: dict[str, Callable[[], Tensor]] = {
        "fast": lambda: indices,
        "clip": lambda: elementwise.clip(indices, 0, last),
        "wrap": lambda: apply(tirx.FloorMod, indices, last + 1),
    }
    return indexing.gather(x, choice("mode", str(attrs.mode), modes)(), axis=axis)


def _stacked(indices: Sequence[Tensor]) -> Tensor:
    shape = broadcast_shape(*(part.shape for part in indices))
    return layout.concat(
        *(layout.unsqueeze(layout.expanded(part.astype("int64"), shape), [-1]) for part in indices), axis=-1
    )


def _index_put(attrs: Any, x: Tensor, indices: Sequence[Tensor], updates: Tensor) -> Tensor:
    at = _stacked(indices)
    updates = layout.expanded(updates, (*at.shape[:-1], *x.shape[len(indices) :]))
    return indexing.scatter_nd(x, at, updates, reduction="add" if attrs.accumulate else "none")


def _in_dtype(x: Tensor, kind: Any) -> Tensor:
    return x.astype(values.check_dtype(str(kind))) if str(kind or "") not in ("", "void") else x


def _scan(combine: Any, identity: int, attrs: Any, x: Tensor) -> Tensor:
    x, axis = _flat_unless(attrs.axis, _in_dtype(x, attrs.dtype))
    return reductions.cumulative(combine, identity, x, axis, exclusive=bool(attrs.exclusive))


def _sorted(attrs: Any, x: Tensor) -> tuple[Tensor, Tensor]:
    return ordering.top_k(x, [x.shape[attrs.axis]], axis=attrs.axis, largest=attrs.descending)


def _top_k(attrs: Any, x: Tensor) -> Any:
    found, places = ordering.top_k(
        x, [attrs.k if attrs.k > 0 else x.shape[attrs.axis]], axis=attrs.axis, largest=attrs.largest
    )
    places = _in_dtype(places, attrs.dtype)
    return {"both": (found, places), "values": found, "indices": places}[str(attrs.ret_type)]


def _unique(_: Any, x: Tensor, is_sorted: Any, *options: Any) -> Any:
    found, *others = ordering.unique(x, sorted=is_sorted, axis=options[3] if options[3:] else None)
    wanted = [other for other, is_wanted in zip(others, options, strict=False) if is_wanted]
    return (found, *wanted) if wanted else found


def _matmul(attrs: Any, a: Tensor, b: Tensor) -> Tensor:
    kind = _in_dtype(a, attrs.out_dtype).dtype
    return products.matmul(a.astype(kind, inline=True), b.astype(kind, inline=True))


def _convolution(attrs: Any, x: Tensor, w: Tensor) -> Tensor:
    def arranged(tensor: Tensor, own: str, wanted: str) -> Tensor:
        if sorted(own) != sorted(wanted):
            raise BuildError(f"a layout in blocks, as {own} or {wanted} is, is not supported")
        return layout.transpose(tensor, [own.index(axis) for axis in wanted])

    kind, axes = _in_dtype(x, attrs.out_dtype).dtype, "DHW"[5 - x.rank :]
    given = {"strides": attrs.strides, "dilations": attrs.dilation, "pads": attrs.padding}
    if is_transposed := hasattr(attrs, "output_padding"):
        given["output_padding"] = attrs.output_padding
    options: dict[str, Any] = {name: list(map(int, numbers)) for name, numbers in given.items()}
    image = arranged(x, str(attrs.data_layout), f"NC{axes}").astype(kind, inline=True)
    filters = arranged(w, str(attrs.kernel_layout), ("IO" if is_transposed else "OI") + axes)
    convolve = windows.transposed_convolution if is_transposed else windows.convolution
    result = convolve(image, filters.astype(kind, inline=True), group=int(attrs.groups), **options)
    return arranged(result, f"NC{axes}", str(attrs.out_layout))


def _group_norm(attrs: Any, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """An instance norm has a group for each channel."""
    axis, axes = values.axis_of(attrs.channel_axis, x.rank), values.axes_of([*map(int, attrs.axes)], x.rank)
    count, others = getattr(attrs, "num_groups", x.shape[axis]), [at for at in axes if at != axis]
    normal = norms.standardized_groups(
        elementwise.widened(x), axis, 1 if axis in axes else count, others, attrs.epsilon
    )
    scale, bias = (layout.along(vector.astype(normal.dtype), axis, x.rank) for vector in (scale, bias))
    return (normal * scale + bias).astype(x.dtype)


def _assert(_: Any, condition: Any, *rest: Any) -> tuple[()]:
    require(values.size(condition), "an assertion of the model's does not hold")
    return ()


def _refuse(*_: Any) -> None:
    raise BuildError("the operator is not supported, since TVM does not keep its indices in range")


RELAX_OPERATORS: dict[str, Callable[..., Any]] = {
    "take": _take,
    "gather_elements": lambda attrs, x, at: indexing.gather_elements(x, at, axis=attrs.axis),
    "gather_nd": lambda attrs, x, at: indexing.gather_nd(x, at, batch_dims=attrs.batch_dims),
    "index_tensor": lambda _, x, indices: indexing.gather_nd(x, _stacked(indices)),
    "index_put": _index_put,
    "scatter_elements": lambda attrs, *xs: indexing.scatter_elements(
        *xs, axis=attrs.axis, reduction=_REDUCTIONS[attrs.reduction]
    ),
    "scatter_nd": lambda attrs, *xs: indexing.scatter_nd(*xs, reduction=_REDUCTIONS[attrs.reduction]),
    "dynamic_strided_slice": lambda _, x, starts, ends, steps: layout.slice_(x, starts, ends, None, steps),
    **dict.fromkeys(
        [
            "nn.nll_loss",
            "grad.nll_loss_backward",
            "grad.take_backward",
            "reverse_sequence",
            "vision.roi_align",
            "vision.roi_pool",
        ],
        _refuse,
    ),
    **dict.fromkeys(["nn.group_norm", "nn.instance_norm"], _group_norm),
    "cumsum": functools.partial(_scan, tirx.Add, 0),
    "cumprod": functools.partial(_scan, tirx.Mul, 1),
    "sort": lambda attrs, x: _sorted(attrs, x)[0],
    "argsort": lambda attrs, x: _in_dtype(_sorted(attrs, x)[1], attrs.dtype),
    "topk": _top_k,
    "unique": _unique,
    "nonzero": lambda _, x: indexing.non_zero(x),
    "shape_of": lambda _, x: list(x.shape),
    "tensor_to_shape": lambda _, x: values.sizes(x),
    "shape_to_tensor": lambda _, shape: of_sizes(shape),
    "assert_op": _assert,
    "reshape": lambda _, x, shape: layout.reshape(x, shape, allowzero=1),
    "permute_dims": lambda attrs, x: layout.transpose(
        x, None if attrs.axes is None else [int(axis) for axis in attrs.axes]
    ),
    "matmul": _matmul,
    **{f"nn.conv{rank}d{kind}": _convolution for rank in (1, 2, 3) for kind in ("", "_transpose")},
    "ewise_fma": lambda _, a, b, c: a * b + c,
    **dict.fromkeys(["builtin.stop_lift_params", "hint_on_device", "wrap_param"], lambda _, x: x),
}
