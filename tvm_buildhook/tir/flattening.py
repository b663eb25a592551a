"""Flattens a long kernel's subscripts one step at a time.

A fault of TVM's FlattenBuffer: at each subscript it goes through the variables of all loops so far, also
those that have ended. With sixty softmaxes in one kernel that takes minutes.
"""

from __future__ import annotations

import tvm
from tvm import ir, s_tir, tirx

from .ir import Stmt, changed_block, nodes, seq, statements

_DECLARATIONS = tirx.AllocBuffer, tirx.DeclBuffer
_MOST_LOOPS = 400  # that TVM's pass takes in about the time of its others


def flatten_by_steps(func: tirx.PrimFunc) -> tirx.PrimFunc | None:
    """Flatten a long kernel of the CPU's default schedule. Give None for any other."""
    if not isinstance(func.body, s_tir.SBlockRealize) or func.body.block.alloc_buffers:
        return None
    body = func.body.block.body
    if not isinstance(body, tirx.SeqStmt) or len(statements(body, tirx.For)) <= _MOST_LOOPS:
        return None
    declared = [step.buffer for step in body.seq if isinstance(step, _DECLARATIONS)]
    if statements(body, s_tir.SBlockRealize) or any(len(b.shape) != 1 or len(b.strides) for b in declared):
        return None
    steps = [step if isinstance(step, _DECLARATIONS) else _flattened(step) for step in body.seq]
    return func.with_body(s_tir.SBlockRealize([], True, changed_block(func.body.block, body=seq(*steps))))


def _flattened(step: Stmt) -> Stmt:
    own = {each.buffer for each in statements(step, _DECLARATIONS)}
    given = [var for var in dict.fromkeys(nodes(step, ir.Var)) if tirx.is_buffer_var(var) and var not in own]
    return tirx.transform.FlattenBuffer()(tvm.IRModule({"step": tirx.PrimFunc(given, step)}))["step"].body
