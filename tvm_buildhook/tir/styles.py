"""Tells from a kernel's form which targets can take it."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..util.errors import BuildError
from .ir import constant, is_pure, loads, nodes, operator, statements


class Style(enum.Enum):
    UNSCHEDULED = "is unscheduled"
    # Unscheduled but for statements around its blocks, so that a GPU may be unable to take it.
    NEARLY_UNSCHEDULED = "is unscheduled, with other statements around its blocks"
    FOR_GPU = "has thread bindings"
    FOR_CPU = "has its own loops and no thread bindings"


PLAIN_LOOPS = "tvm_buildhook.plain_loops"
"""The attribute of a kernel that was written as plain loops. It says if those have become "formulas"."""
_LOOP_KINDS = {
    tirx.ForKind.PARALLEL: "a parallel",
    tirx.ForKind.VECTORIZED: "a vectorized",
    tirx.ForKind.UNROLLED: "an unrolled",
}


def starts_threads(node: Any) -> bool:
    if isinstance(node, tirx.For):
        return node.thread_binding is not None and not node.thread_binding.thread_tag.startswith("vthread")
    return node.attr_key in ("thread_extent", "tirx.device_entry")


def packed_callee(root: Any) -> str | None:
    """Name a packed function that is called under `root`. Only the CPU can call one."""
    for call in nodes(root, tvm.ir.Call):
        if operator(call) in ("tvm_call_packed", "tvm_call_cpacked"):
            return str(getattr(call.args[0], "value", call.args[0]))
    return None


def _departures(stmt: Any, loops: tuple[tirx.Var, ...]) -> Iterator[tuple[Style, str]]:
    """Say how `stmt` differs from blocks under loops that bind their axes one to one."""
    if isinstance(stmt, tirx.SeqStmt):
        for item in stmt.seq:
            yield from _departures(item, loops)
    elif isinstance(stmt, tirx.For):
        is_unit = constant(stmt.extent) == 1  # its axis may be a plain 0
        yield from _departures(stmt.body, loops if is_unit else (*loops, stmt.loop_var))
    elif isinstance(stmt, s_tir.SBlockRealize):
        axes = [value for value in stmt.iter_values if not isinstance(value, tirx.IntImm)]
        if not all(isinstance(axis, tirx.Var) for axis in axes) or not all(
            sum(axis.same_as(loop) for axis in axes) == 1 for loop in loops
        ):
            yield (
                Style.FOR_CPU,
                f'the axes of its block "{stmt.block.name_hint}" are not its loops, one to one',
            )
    elif isinstance(stmt, tirx.IfThenElse):
        yield Style.NEARLY_UNSCHEDULED, "it has a block under an `if`"
        for branch in (stmt.then_case, stmt.else_case):
            if branch is not None:
                yield from _departures(branch, loops)
    elif isinstance(stmt, tirx.AssertStmt):
        if loops or not all(is_variable(load.source) for load in loads(stmt.condition)):
            yield Style.FOR_CPU, "it has an assertion in a loop or about a tensor's elements"
        yield Style.NEARLY_UNSCHEDULED, "it has an assertion"
    elif isinstance(stmt, tirx.Bind | tirx.AllocBuffer | tirx.DeclBuffer):
        yield Style.NEARLY_UNSCHEDULED, "it defines a variable or a buffer outside its blocks"
    elif isinstance(stmt, tirx.Evaluate) and _does_nothing(stmt.value):
        yield Style.NEARLY_UNSCHEDULED, "it has an assumption or an empty statement"
    elif isinstance(stmt, tirx.BufferStore) and is_variable(stmt.buffer):
        yield Style.NEARLY_UNSCHEDULED, "it defines a variable or a buffer outside its blocks"
    elif isinstance(stmt, tirx.BufferStore):
        yield Style.FOR_CPU, "it stores outside any block"
    else:
        yield Style.FOR_CPU, f"it has a statement outside any block ({type(stmt).__name__})"


def _is_extern(block: s_tir.SBlock) -> bool:
    """Recognize a stage of te.extern, such as topi's scans. Its parallel loops are topi's, not a schedule."""
    return block.name_hint != "root" and not block.iter_vars and not statements(block.body, s_tir.SBlock)


def is_variable(buffer: tirx.Var) -> bool:
    """TVMScript makes `row = at + 1` a store to a local buffer of one element."""
    return buffer.ty.storage_scope == "local" and [getattr(n, "value", 0) for n in buffer.ty.shape] == [1]


def _only_computes(body: Any) -> bool:
    """Recognize a few stores of plain arithmetic. With no loop, there is nothing that could be a schedule."""
    stores = statements(body, tirx.BufferStore)
    others = (tirx.For, tirx.While, tirx.Evaluate, tirx.AttrStmt, s_tir.SBlock)
    return bool(stores) and not statements(body, others) and all(map(is_pure, nodes(body, tvm.ir.Call)))


def _does_nothing(value: Any) -> bool:
    return not isinstance(value, tvm.ir.Call) or operator(value) == "assume"


def _findings(kernel: tirx.PrimFunc, *callees: tirx.PrimFunc) -> Iterator[tuple[Style, str]]:
    """Give each sign that a kernel is not unscheduled, with the style that it points to."""
    bodies = [func.body for func in (kernel, *callees)]
    if any(map(starts_threads, statements(bodies, (tirx.For, tirx.AttrStmt)))):
        yield Style.FOR_GPU, "it has thread bindings"
    if kernel.attrs.get("tirx.is_scheduled"):
        yield Style.FOR_CPU, "it has the attribute tirx.is_scheduled"
    if PLAIN_LOOPS in kernel.attrs:
        yield Style.NEARLY_UNSCHEDULED, "it is written as plain loops"
    externs = [
        loop
        for block in statements(bodies, s_tir.SBlock)
        if _is_extern(block)
        for loop in statements(block, tirx.For)
    ]
    for loop in statements(bodies, tirx.For):
        if loop.kind == tirx.ForKind.PARALLEL and any(map(loop.same_as, externs)):
            yield Style.NEARLY_UNSCHEDULED, "it has a stage with loops of its own"
        elif loop.kind != tirx.ForKind.SERIAL or loop.annotations:
            yield Style.FOR_CPU, f"it has {_LOOP_KINDS.get(loop.kind, 'an annotated')} loop"
    if name := packed_callee(bodies):
        # Stages beside the call, such as a softmax before a top-k, still want the CPU's schedule.
        has_stages = any(block.iter_vars for block in statements(kernel.body, s_tir.SBlock))
        style = Style.NEARLY_UNSCHEDULED if has_stages else Style.FOR_CPU
        yield style, f'it calls the packed function "{name}", which runs on the CPU'
    root = kernel.body
    if isinstance(root, s_tir.SBlockRealize) and _is_extern(root.block) and not root.block.writes:
        yield Style.NEARLY_UNSCHEDULED, "it has a stage with loops of its own"
    elif isinstance(root, s_tir.SBlockRealize):
        is_root = not root.block.iter_vars and not root.block.writes
        yield from _departures(root.block.body if is_root else root, ())
    elif kernel.attrs.get("s_tir") and _only_computes(root):
        yield Style.NEARLY_UNSCHEDULED, "it has no blocks"
    else:
        yield Style.FOR_CPU, "it has no root block" if statements(root, s_tir.SBlock) else "it has no blocks"


def _classify(*functions: tirx.PrimFunc) -> tuple[Style, str]:
    order = [Style.FOR_GPU, Style.FOR_CPU, Style.NEARLY_UNSCHEDULED]
    return min(
        _findings(*functions), key=lambda found: order.index(found[0]), default=(Style.UNSCHEDULED, "")
    )


def style_of(*functions: tirx.PrimFunc) -> Style:
    """Classify a kernel, given first, together with the functions that it calls."""
    return _classify(*functions)[0]


def why_not_unscheduled(*functions: tirx.PrimFunc) -> str:
    """Give the reason for `style_of`, such as "it has a vectorized loop". An unscheduled kernel has none."""
    return _classify(*functions)[1]


def touched_outside_threads(root: Any) -> list[str]:
    """Name the buffers in device memory that are loaded or stored where no thread has started."""

    def enter(node: Any) -> Any:
        return tvm_ffi.WalkResult.SKIP if starts_threads(node) else None

    def take_address(call: tvm.ir.Call) -> Any:
        return tvm_ffi.WalkResult.SKIP if operator(call) == "address_of" else None

    def access(node: Any) -> None:
        buffer = node.buffer if isinstance(node, tirx.BufferStore) else node.source
        if tirx.is_buffer_var(buffer) and buffer.ty.storage_scope in ("global", ""):
            touched.append(buffer.name)

    touched: list[str] = []
    visitors = [
        ((tirx.For, tirx.AttrStmt), enter),
        (tvm.ir.Call, take_address),
        ((tirx.BufferStore, tvm.ir.TensorLoad), access),
    ]
    tvm_ffi.structural_walk(root, visitors, order="pre")
    return touched


def check_runs_on_device(func: tirx.PrimFunc) -> None:
    """TVM leaves a part outside the threads to the CPU, which crashes on the device's pointers."""
    if touched := touched_outside_threads(func.body):
        raise BuildError(
            f'"{touched[0]}" is used outside the thread bindings, where the CPU would touch device memory '
            "(bind every loop nest to threads, or leave the whole kernel unscheduled)"
        )
