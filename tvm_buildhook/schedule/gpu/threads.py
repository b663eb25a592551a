"""Small ways to write a launch."""

from __future__ import annotations

from collections.abc import Sequence

from tvm import ir, s_tir, tirx

from ...tir.ir import (
    Buffer,
    Expr,
    Load,
    Stmt,
    Var,
    constant,
    dtype,
    itemsize,
    product,
    rewrite,
    seq,
    statements,
    substitute,
    widen,
)
from ...tir.lockstep.block import barrier
from ...tir.meaning.opaque import opaque
from ..stages import Axis

# Enough for a multiprocessor to fill with whole blocks, on any GPU.
BLOCK = 256


def axis_of(loop: Stmt, index: str) -> Axis:
    """An extent such as `n - 1` may be negative, and two of those would make a positive count."""
    extent = widen(loop.extent, index)
    is_size = isinstance(loop.extent, ir.Var)
    return Axis(tirx.Var(loop.loop_var.name, index), extent if is_size else tirx.max(extent, 0))


def accumulator(element: str) -> str:
    """Give a type that holds `element` and that threads can exchange, which takes 32 bits or more."""
    return element if itemsize(element) >= 4 else "float32" if "float" in element else "int32"


def count(axes: Sequence[Axis], index: str) -> Expr:
    return product((axis.extent for axis in axes), index)


def place(flat: Expr, axes: Sequence[Axis]) -> dict[Var, Expr]:
    """Give the coordinates of the `flat`-th point, in the form that TVM can join into one index again."""
    if len(axes) > 1 and not all(isinstance(axis.extent, ir.Var | tirx.IntImm) for axis in axes):
        flat = opaque(flat)  # TVM's analysis of subscripts fails a check of its own on a divisor like `m + 3`
    point = {}
    for at, axis in enumerate(axes):
        size, stride = count(axes[at:], dtype(flat)), count(axes[at + 1 :], dtype(flat))
        point[axis.var] = ((flat % size if at else flat) // stride).astype(dtype(axis.var))
    return point


def flatten(point: Sequence[Expr], axes: Sequence[Axis]) -> Expr:
    """The inverse of `place`."""
    return sum(x * count(axes[at + 1 :], dtype(x)) for at, x in enumerate(point))


def bind(var: Var, extent: Expr | int, tag: str, body: Stmt) -> Stmt:
    """Run `body` with `var` as the index `tag`, such as "threadIdx.x"."""
    zero = tirx.IntImm(dtype(var), 0)
    thread = tirx.IterVar(None, tirx.Var(tag, dtype(var)), tirx.IterVar.ThreadIndex, tag)
    return tirx.For(var, zero, zero + extent, tirx.ForKind.THREAD_BINDING, body, thread)


def when(condition: Expr, body: Stmt) -> Stmt:
    return body if constant(condition) == 1 else tirx.IfThenElse(condition, body, None)


def only_if(condition: Expr, launch: Stmt) -> Stmt:
    """Give a launch no blocks unless the condition holds. Under an `if`, TVM would put no barrier in it."""

    def change(loop: Stmt) -> Stmt:
        if loop.thread_binding is None or loop.thread_binding.thread_tag != "blockIdx.x":
            return loop
        extent = tirx.Select(condition, loop.extent, tirx.IntImm(dtype(loop.extent), 0))
        return tirx.For(
            loop.loop_var, loop.min, extent, loop.kind, loop.body, loop.thread_binding, loop.annotations
        )

    return rewrite(launch, tirx.For, change)


def thread_for_each(axes: Sequence[Axis], body: Stmt, index: str, limit: int) -> Stmt:
    """Launch `body` with a thread for each point of `axes`."""
    points, size = count(axes, index), min(BLOCK, limit)
    if constant(points) == 0:
        return seq()
    size = min(size, constant(points) or size)
    block, thread = tirx.Var("block", index), tirx.Var("thread", index)
    flat = block * size + thread
    body = when(flat < points, substitute(body, place(flat, axes)))
    return bind(block, tirx.ceildiv(points, size), "blockIdx.x", bind(thread, size, "threadIdx.x", body))


def idle() -> Stmt:
    """Give a launch that does nothing, since a kernel of empty tensors must have device code too."""
    return thread_for_each([], barrier(), "int32", 1)


def register(name: str, element: str) -> Load:
    """Give a variable of each thread's own, to be allocated."""
    return tirx.BufferLoad(tirx.decl_buffer((1,), element, name, scope="local"), [0])


def element_of(store: Stmt) -> Load:
    return tirx.BufferLoad(store.buffer, store.indices)


def allocated_in(stmt: Stmt) -> list[Buffer]:
    own = [node.buffer for node in statements(stmt, tirx.AllocBuffer)]
    return own + [buffer for block in statements(stmt, s_tir.SBlock) for buffer in block.alloc_buffers]


def in_scope(buffer: Buffer, scope: str) -> Buffer:
    return tirx.decl_buffer(
        list(buffer.shape), buffer.dtype, buffer.name, strides=list(buffer.strides), scope=scope
    )


def allocate(buffers: Sequence[Buffer], scope: str, body: Stmt) -> Stmt:
    """Allocate the buffers in `scope`, whichever they were declared with."""
    moved = {buffer: in_scope(buffer, scope) for buffer in buffers}
    return seq(*map(tirx.AllocBuffer, moved.values()), substitute(body, moved))
