"""The order of our passes over a kernel's arithmetic, before and after TVM's pipeline."""

from __future__ import annotations

from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.ir.transform import PassContext
from tvm.target import Target

from ..tir import arithmetic, bfloat16, lets, meaning, packed_arrays
from ..tir.flattening import flatten_by_steps
from ..tir.ir import nodes
from ..tir.passes import map_functions


@dataclass(frozen=True)
class Corrections:
    """They apply alike to a kernel and to the functions that it calls."""

    target: Target
    is_gpu: bool
    is_unscheduled: bool

    @property
    def _guards_arithmetic(self) -> bool:
        """An author's own GPU kernel keeps the device's arithmetic, which never traps."""
        return self.is_unscheduled or not self.is_gpu

    def run(self, pipeline: tvm.transform.Pass, module: tvm.IRModule) -> tvm.IRModule:
        module = map_functions(module, self._before_bfloat16)
        has_bfloat16 = bfloat16.is_native(self.target)
        rounds_each_step = self.is_unscheduled or (not has_bfloat16 and bfloat16.defeats_tvm(module))
        if rounds_each_step:
            module = map_functions(module, lambda func: bfloat16.legalize(func, has_bfloat16))
        module = map_functions(module, self._after_bfloat16)
        is_flat = False
        if self.is_unscheduled and not self.is_gpu and len(module.functions) == 1:
            ((name, func),) = module.functions.items()
            if is_flat := (flat := flatten_by_steps(func)) is not None:
                module = tvm.IRModule({name: flat})
        skipped = {
            "tirx.FlattenBuffer": is_flat,
            "s_tir.CompactBufferAllocation": is_flat,  # which would take as long, and find nothing
            "tirx.BF16ComputeLegalize": rounds_each_step,
            "tirx.FP8ComputeLegalize": self.is_unscheduled,
            "tirx.BF16StorageLegalize": not has_bfloat16,
            # It can put its name for a part of a `Let` before the name that this part uses.
            "tirx.CommonSubexprElim": nodes(list(module.functions.values()), tirx.Let),
        }
        outer = PassContext.current()
        disabled = [*outer.disabled_pass, *(name for name, skips in skipped.items() if skips)]
        with PassContext(config=dict(outer.config), disabled_pass=disabled):
            module = pipeline(tirx.transform.BindTarget(self.target)(module))
        module = module if has_bfloat16 else bfloat16.store_as_integers(module)
        return map_functions(module, packed_arrays.restore_dtypes)

    def _before_bfloat16(self, func: tirx.PrimFunc) -> tirx.PrimFunc:
        func = bfloat16.pass_scalars_as_float32(packed_arrays.hide_dtypes(func))
        if self.is_unscheduled:
            func = arithmetic.legalize_float8(meaning.expand_reductions(func), self.target)
        if self._guards_arithmetic:
            func = arithmetic.guard_division(arithmetic.step_narrow_floats(func))
        return func

    def _after_bfloat16(self, func: tirx.PrimFunc) -> tirx.PrimFunc:
        func = arithmetic.compute_bools_as_integers(func)
        if not self.is_gpu:
            func = arithmetic.complete_cpu_math(func)
        if self.is_unscheduled:
            return meaning.protect(func, self.is_gpu)
        return meaning.hide_casts(func if self.is_gpu else arithmetic.store_bools_as_bytes(func))

    def before_codegen(self, module: tvm.IRModule, target: Target) -> tvm.IRModule:
        """Finish the host's or the device's functions, which are for `target`."""
        uses_llvm = "mtriple" in target.attrs

        def finish(func: tirx.PrimFunc) -> tirx.PrimFunc:
            func = meaning.release(func, is_unscheduled=self.is_unscheduled, uses_llvm=uses_llvm)
            if self._guards_arithmetic:
                func = arithmetic.guard_index_division(func)
            return lets.pass_through_memory(func) if uses_llvm else func

        return map_functions(module, finish)
