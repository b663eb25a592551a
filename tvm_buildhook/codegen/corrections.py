"""Our passes, in their order before and after TVM's pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import tvm
from tvm import s_tir, tirx
from tvm.ir.transform import PassContext
from tvm.target import Target

from ..schedule.plain_loops import threads
from ..tir import arithmetic, bfloat16, float8, lanes, lets, meaning, packed_arrays, vector_math
from ..tir.flattening import flatten_by_steps
from ..tir.ir import nodes, statements
from ..tir.passes import check_private_memory, map_functions
from ..tir.verifier import run_passes

Passes = Iterator[Callable[[tirx.PrimFunc], tirx.PrimFunc]]


def _store_bools_in_vectors_as_bytes(func: tirx.PrimFunc) -> tirx.PrimFunc:
    """Only a kernel with vectors, since some GPUs have no bytes."""
    has_vectors = any(loop.kind == tirx.ForKind.VECTORIZED for loop in statements(func.body, tirx.For))
    return arithmetic.store_bools_as_bytes(func) if has_vectors else func


@dataclass(frozen=True)
class Corrections:
    """They apply alike to a kernel and to the functions that it calls."""

    target: Target
    is_gpu: bool
    is_unscheduled: bool

    def _before_pipeline(self, has_bfloat16: bool) -> Passes:
        if not self.is_unscheduled:
            yield threads.test_work
        yield packed_arrays.hide_dtypes
        yield bfloat16.pass_scalars_as_float32
        if not self.is_unscheduled:
            yield meaning.prepare_as_written
        yield meaning.expand_reductions
        yield partial(
            float8.legalize, is_native=float8.is_native(self.target), is_unscheduled=self.is_unscheduled
        )
        yield arithmetic.step_narrow_floats
        yield arithmetic.guard_division
        if self.is_unscheduled or not has_bfloat16:  # a device's own instructions round each step too
            yield partial(bfloat16.legalize, is_native=has_bfloat16)
        yield arithmetic.compute_bools_as_integers
        if not self.is_gpu:
            yield arithmetic.complete_cpu_math
        if not self.is_unscheduled:
            yield _store_bools_in_vectors_as_bytes if self.is_gpu else arithmetic.store_bools_as_bytes
        yield partial(meaning.protect, is_gpu=self.is_gpu)
        yield lets.prepare_for_vectors

    def _before_codegen(self, uses_llvm: bool) -> Passes:
        yield partial(meaning.release, uses_llvm=uses_llvm)
        if self.is_unscheduled and not self.is_gpu:
            yield vector_math.expand
        if self.is_unscheduled or not self.is_gpu:  # a GPU's division never traps
            yield arithmetic.guard_index_division
        yield lets.pass_through_memory if uses_llvm else lanes.choose_by_lane

    def run(self, pipeline: tvm.transform.Pass, module: tvm.IRModule) -> tvm.IRModule:
        has_bfloat16 = bfloat16.is_native(self.target)
        module = map_functions(module, lambda func: run_passes(func, self._before_pipeline(has_bfloat16)))
        is_flat = False
        if self.is_unscheduled and not self.is_gpu and len(module.functions) == 1:
            ((name, func),) = module.functions.items()
            if is_flat := (flat := flatten_by_steps(func)) is not None:
                module = tvm.IRModule({name: flat})
        # The pipeline writes out the arithmetic of tile primitives, which our own passes have not seen.
        has_tiles = statements([func.body for func in module.functions.values()], tirx.TilePrimitiveCall)
        # TVM would take a name that no pass has, so each pass is asked for its own.
        skipped = {
            tirx.transform.FlattenBuffer: is_flat,
            s_tir.transform.CompactBufferAllocation: is_flat,  # which would take as long, and find nothing
            tirx.transform.BF16ComputeLegalize: not has_tiles,
            tirx.transform.FP8ComputeLegalize: not has_tiles,
            tirx.transform.BF16StorageLegalize: True,
            tirx.transform.FP8StorageLegalize: True,
            # It can put its name for a part of a `Let` before the name that this part uses.
            tirx.transform.CommonSubexprElim: nodes(list(module.functions.values()), tirx.Let),
        }
        outer = PassContext.current()
        disabled = [*outer.disabled_pass, *(make().info.name for make, skips in skipped.items() if skips)]
        with PassContext(config=dict(outer.config), disabled_pass=disabled):
            module = pipeline(tirx.transform.BindTarget(self.target)(module))
        absent = ("bfloat16",) * (not has_bfloat16) + ("float8",) * (not float8.is_native(self.target))
        module = bfloat16.store_as_integers(module, absent)
        return map_functions(module, packed_arrays.restore_dtypes)

    def before_codegen(self, module: tvm.IRModule, target: Target) -> tvm.IRModule:
        """Finish the host's or the device's functions, which are for `target`."""
        if self.is_gpu and target.same_as(self.target):
            check_private_memory(module)
        return map_functions(
            module, lambda func: run_passes(func, self._before_codegen("mtriple" in target.attrs))
        )
