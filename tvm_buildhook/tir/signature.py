"""Makes a kernel's parameters and attributes such that TVM can give it the calling convention of tvm-ffi."""

from __future__ import annotations

from tvm import ir, tirx

from ..util.errors import BuildError
from .ir import Buffer, Expr, among, dtype, substitute, widen

# The configuration decides where a kernel runs and how it is called, whatever it was written for.
_LEFTOVERS = ("target", "calling_conv", "tirx.is_host_func", "tirx.is_global_func", "tirx.is_entry_func")
_PACKED_PARAMETERS = ["self_handle", "args", "num_args", "result"]


def as_entry(func: tirx.PrimFunc, name: str) -> tirx.PrimFunc:
    if "calling_conv" in func.attrs and [param.name for param in func.params] == _PACKED_PARAMETERS:
        raise BuildError("it is lowered already (give the function as it was before MakePackedAPI)")
    for key in _LEFTOVERS:
        func = func.without_attr(key)
    return _reconcile_widths(func).with_attr("global_symbol", name)


def as_callee(func: tirx.PrimFunc) -> tirx.PrimFunc:
    return func.without_attr("target").without_attr("tirx.is_entry_func")


def _reconcile_widths(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """TVM fails on a buffer whose shape and strides mix int32 and int64. Then all become int64."""
    buffers = [param for param in func.params if tirx.is_buffer_var(param)]
    if not any(len(b.strides) and len({*map(dtype, (*b.shape, *b.strides))}) > 1 for b in buffers):
        return func
    sizes = [size for buffer in buffers for size in (*buffer.shape, *buffer.strides, buffer.elem_offset)]
    wide = {
        size: tirx.Var(size.name, "int64")
        for size in sizes
        if isinstance(size, ir.Var) and dtype(size) != "int64" and not among(size, func.params)
    }
    values = {old: tirx.Cast(dtype(old), new) for old, new in wide.items()}

    def widened(size: Expr) -> Expr:
        return widen(substitute(size, values), "int64")

    def redeclared(old: Buffer) -> Buffer:
        return tirx.decl_buffer(
            [*map(widened, old.shape)],
            old.dtype,
            old.name,
            strides=[*map(widened, old.strides)],
            elem_offset=widened(old.elem_offset),
            scope=old.scope(),
            data_alignment=old.data_alignment,
            offset_factor=old.offset_factor,
        )

    replaced = {buffer: redeclared(buffer) for buffer in buffers}
    body = substitute(substitute(func.body, replaced), values)
    return tirx.PrimFunc(
        [replaced.get(param, param) for param in func.params], body, func.ret_type, func.attrs
    )
