"""The shapes of a kernel's parameters."""

from __future__ import annotations

from typing import Any

import tvm_ffi
from tvm import ir, sym, tirx

from .ir import DIVISIONS, among, constant, dtype

Shapes = tuple[tuple[int | None, ...] | None, ...]  # None is a dynamic size, or no tensor


def shapes_of(func: tirx.PrimFunc) -> Shapes:
    buffers = (param if tirx.is_buffer_var(param) else None for param in func.params)
    return tuple(None if buffer is None else tuple(map(constant, buffer.shape)) for buffer in buffers)


def with_shapes(func: tirx.PrimFunc, shapes: Shapes) -> tirx.PrimFunc | None:
    """Give a kernel for those shapes alone, as MetaSchedule needs it, or None if it cannot have them."""
    if [shape and len(shape) for shape in shapes] != [shape and len(shape) for shape in shapes_of(func)]:
        return None
    pairs = [(param, shape) for param, shape in zip(func.params, shapes, strict=True) if shape]
    values = {
        size: tirx.IntImm(dtype(size), value)
        for param, shape in pairs
        for size, value in zip(param.shape, shape, strict=True)
        if isinstance(size, ir.Var) and value is not None and not among(size, func.params)
    }
    analyzer = sym.Analyzer()
    sizes = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, *DIVISIONS)

    def fold(node: Any) -> Any:
        return node if constant(node.a) is None or constant(node.b) in (None, 0) else analyzer.simplify(node)

    fixed = tvm_ffi.structural_map(func, [(ir.Var, lambda var: values.get(var, var)), (sizes, fold)])
    return fixed if shapes_of(fixed) == shapes else None
