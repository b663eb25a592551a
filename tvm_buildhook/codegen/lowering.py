"""From a scheduled kernel to its lowered host and device functions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import tvm
from tvm import tirx
from tvm.target import Target
from tvm.tirx.build import split_host_device_mods

from ..backends.base import Backend
from ..tir import bounds, meaning, passes, signature
from ..tir.styles import check_runs_on_device
from ..util.errors import BuildError
from .corrections import Corrections


@dataclass(frozen=True)
class Lowered:
    host: tvm.IRModule
    device: tvm.IRModule | None


def lower(
    name: str,
    func: tirx.PrimFunc,
    callees: Mapping[tvm.ir.GlobalVar, tirx.PrimFunc],
    target: Target,
    *,
    backend: Backend,
    device_suffix: str = "",
    has_checked_arguments: bool = False,
    is_host_only: bool = False,
) -> Lowered:
    config, target = backend.pass_config(target), backend.lowering_target(target)
    if backend.is_gpu:
        check_runs_on_device(func)
    functions = {var: signature.as_callee(callee) for var, callee in callees.items()}
    functions[tvm.ir.GlobalVar(name)] = signature.as_entry(func, name)
    corrections = Corrections(target, backend.is_gpu, meaning.is_prepared(func))
    pipeline, finalize_host, finalize_device = tirx.get_tir_pipeline(pipeline_of(func))
    with target, tvm.transform.PassContext(config=config, disabled_pass=backend.replaced_passes(func)):
        module = tvm.IRModule(functions)
        if bounds.is_marked(func):
            module = bounds.add_checks(module, target, backend.is_gpu)
        module = corrections.run(pipeline, module)
        if device_suffix:
            module = passes.suffix_device_functions(module, device_suffix)
        host, devices = split_host_device_mods(backend.rewrite_host(module))
        if has_checked_arguments:
            host = passes.drop_argument_checks(host)
        host = corrections.before_codegen(finalize_host()(passes.accept_any_alignment(host)), target.host)
        if not backend.is_gpu or is_host_only:
            return Lowered(host, None)
        if not devices:
            raise BuildError("it launches nothing on the device")
        (device,) = devices.values()
        device = corrections.before_codegen(finalize_device()(device), target)
        return Lowered(host, passes.respell_variables(passes.keep_locals_private(device)))


def pipeline_of(func: tirx.PrimFunc) -> str:
    """A function written without `s_tir=True` may use tile primitives, which only one pipeline lowers."""
    return "s_tir" if func.attrs.get("s_tir") or isinstance(func.body, tvm.s_tir.SBlockRealize) else "tirx"
