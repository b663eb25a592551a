"""Rewrites what TVM's pipeline leaves of a Hexagon kernel."""

from __future__ import annotations

import math
from typing import Any

import tvm
import tvm_ffi
from tvm import tirx

from ...tir.ir import operator, rewrite
from ...tir.passes import map_functions

_DEVICE = (16, 0)  # kDLHexagon
_BYTES = (1, 8)  # uint8's type code and bits
_LARGEST_ON_STACK = 2048  # the default matmul's accumulator, which LLVM keeps in registers


def rewrite_host(host: tvm.IRModule) -> tvm.IRModule:
    def apply_steps(func: tirx.PrimFunc) -> tirx.PrimFunc:
        body = func.body
        for step in (_wait_for_every_queue, _lower_dma, _lower_vtcm, _spare_the_stack, _avoid_table_lookups):
            body = step(body)
        return func.with_body(body)

    return map_functions(host, apply_steps)


def _lower_vtcm(body: tirx.Stmt) -> tirx.Stmt:
    """TVM declares a VTCM buffer over a call of `nd_mem_alloc_with_scope`, in a form that it cannot lower.

    Each becomes a call of the device API's `alloc_nd`, and one of `free_nd` at the end of its scope.
    """

    def lower(scope: tirx.SeqStmt) -> tirx.Stmt:
        statements: list[tirx.Stmt] = []
        frees: list[tirx.Stmt] = []
        for statement in scope.seq:
            if (
                isinstance(statement, tirx.DeclBuffer)
                and operator(statement.data) == "nd_mem_alloc_with_scope"
            ):
                buffer, element = statement.buffer, statement.buffer.ty.dtype.dtype
                # In bytes, because the call has no way to say that the elements are vectors.
                size = tirx.const((element.bits * element.lanes + 7) // 8, "int64")
                for extent in statement.data.args[2].args:
                    size = size * extent.astype("int64")
                shape = tirx.tvm_stack_make_shape(size)
                call = tirx.call_packed(
                    "device_api.hexagon.alloc_nd", *_DEVICE, *_BYTES, "global.vtcm", 1, shape
                )
                data = tvm.ir.Call(call.op, call.args, ret_ty=statement.data.ty)
                statement = tirx.DeclBuffer(buffer, data=data)
                free = tirx.call_packed("device_api.hexagon.free_nd", *_DEVICE, "global.vtcm", buffer.data)
                frees.insert(0, tirx.Evaluate(free))
            statements.append(statement)
        return tirx.SeqStmt([*statements, *frees]) if frees else scope

    return rewrite(body, tirx.SeqStmt, lower)


def _lower_dma(body: tirx.Stmt) -> tirx.Stmt:
    """Lowered for the llvm kind, these would call "device_api.cpu"."""

    def lower(call: tvm.ir.Call) -> Any:
        if (name := operator(call)) in ("dma_copy", "dma_wait", "dma_start_group", "dma_end_group"):
            return tirx.call_packed(f"device_api.hexagon.{name}", *call.args)
        return call

    return rewrite(body, tvm.ir.Call, lower)


def _spare_the_stack(body: tirx.Stmt) -> tirx.Stmt:
    """TVM puts a local buffer of any size on the stack, and a DSP's thread has 16 KiB. Use a workspace."""

    def move(allocation: tirx.AllocBuffer) -> tirx.Stmt:
        buffer, element = allocation.buffer, allocation.buffer.ty.dtype.dtype
        count = math.prod(getattr(extent, "value", 0) for extent in buffer.ty.shape)
        size = count * element.bits * element.lanes // 8
        if buffer.ty.storage_scope != "local" or size <= _LARGEST_ON_STACK:
            return allocation
        memory = tirx.decl_buffer(buffer.ty.shape, str(element), buffer.name, scope="global", layout=None)
        return tirx.SeqStmt([tirx.AllocBuffer(memory), tirx.DeclBuffer(buffer, data=memory.data)])

    return rewrite(body, tirx.AllocBuffer, move)


def _wait_for_every_queue(body: tirx.Stmt) -> tirx.Stmt:
    """TVM waits for an asynchronous stage only where a later one reads its result.

    So it never waits for a write-back, and overwrites the source while the engine may still be reading it.
    """
    calls: list[Any] = []
    tvm_ffi.structural_walk(body, (tvm.ir.Call, calls.append))
    copied, awaited = (
        {
            call.args[0].value
            for call in calls
            if operator(call) == name and isinstance(call.args[0], tirx.IntImm)
        }
        for name in ("dma_copy", "dma_wait")
    )
    unawaited = copied - awaited

    def queue_of(statement: Any) -> int | None:
        if isinstance(statement, tirx.AttrStmt) and statement.attr_key == "async_commit_queue_scope":
            return int(statement.value)
        return None

    def drop_group(statement: tirx.Evaluate) -> tirx.Stmt:
        call = statement.value
        is_group = operator(call) in ("dma_start_group", "dma_end_group")
        return (
            tirx.Evaluate(0) if is_group and getattr(call.args[0], "value", None) in unawaited else statement
        )

    def wait(commit: tirx.AttrStmt) -> tirx.Stmt:
        if (queue := queue_of(commit)) not in unawaited:
            return commit
        return tirx.SeqStmt([commit, tirx.Evaluate(tirx.call_intrin("int32", "tirx.dma_wait", queue, 0))])

    return rewrite(rewrite(body, tirx.Evaluate, drop_group), tirx.AttrStmt, wait) if unawaited else body


def _avoid_table_lookups(body: tirx.Stmt) -> tirx.Stmt:
    """TVM turns a gather from up to 256 bytes into HVX's table look-up, but writes invalid LLVM IR for it.

    It crashes on a table of unknown size. Both kinds become loads of one lane each.
    """

    def gather(load: tvm.ir.TensorLoad) -> Any:
        element, index = load.source.ty.dtype.dtype, load.indices[0]
        lanes, size = index.ty.dtype.lanes, getattr(load.source.ty.shape[0], "value", None)
        if element.bits != 8 or lanes == 1 or isinstance(index, tirx.Ramp):
            return load
        if size is not None and size > 256:
            return load
        if isinstance(index, tirx.Broadcast):
            return tirx.Broadcast(load.source[index.value], lanes)
        indices = tirx.Var("indices", index.ty)
        loads = [load.source[tirx.Shuffle([indices], [lane])] for lane in range(lanes)]
        return tirx.Let(indices, index, tirx.Shuffle(loads, list(range(lanes))))

    return rewrite(body, tvm.ir.TensorLoad, gather)
