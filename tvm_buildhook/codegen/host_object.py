"""Turns TVM's LLVM IR for one unit into an object that any number of others can be linked with.

As TVM writes it, the code reaches its runtime through weak, exported slots. tvm-ffi leaves those null,
and two libraries in one link or process share them. Here they become hidden references to our own.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import llvmlite.binding as llvm

from ..schedule import INTRINSIC_PREFIX
from ..tir.bounds.lowering import RAISE

# Debug information holds the kernel's line numbers, so moving a kernel would change its object.
_DEBUG_INFO = re.compile(r"^ *#dbg_.*\n|,? !dbg !\d+|^!llvm\.(?:dbg\.cu|module\.flags).*\n", re.MULTILINE)
_NO_CONSTRUCTORS = re.compile(r"^@llvm\.global_ctors = .*\[0 x.*\n", re.MULTILINE)
_MAIN = re.compile(r"^define weak [^\n]*@__tvm_ffi_main\(.*?^}\n", re.MULTILINE | re.DOTALL)
_SLOT = re.compile(r"^(@__(?:TVM\w+|tvm_ffi__library_ctx)) = linkonce .*$", re.MULTILINE)
_FLOAT16_HELPERS = ("__extendhfsf2", "__truncsfhf2")
_FLOAT16_DEFINITIONS = re.compile(rf"^define [^\n]*@(?:{'|'.join(_FLOAT16_HELPERS)})\(.*?^}}\n", re.M | re.S)
_USES_FLOAT16 = re.compile(r"^(?:define| ).*\bhalf\b", re.MULTILINE)
_QUOTIENT = re.compile(r"^  %([\w.]+) = (u(?:div|rem) (?:exact )?(i\d+) [^,]+, %.*)$", re.MULTILINE)
_RAISING = {
    "TVMFFIErrorSetRaisedFromCStr": "tbh_raise_text",
    "TVMFFIErrorSetRaisedFromCStrParts": "tbh_raise_parts",
    RAISE: RAISE,
}


def clean(ir: str, entry: str) -> str:
    """Drop what does not belong in a library of many kernels."""
    ir = _NO_CONSTRUCTORS.sub("", _DEBUG_INFO.sub("", ir))
    if entry != "__tvm_ffi_main":
        ir = _MAIN.sub("", ir)
    without_helpers = _FLOAT16_DEFINITIONS.sub("", ir)
    if not _USES_FLOAT16.search(without_helpers):
        ir = without_helpers
    # LLVM's strength reduction would work out each address that depends on such a quotient anew in every
    # turn of the innermost loop, for fear of a division by zero. It does not look behind a freeze.
    ir = _QUOTIENT.sub(r"  %quotient.\1 = \2\n  %\1 = freeze \3 %quotient.\1", ir)
    if "@__TVMBackendParallelBarrier" not in ir:  # so its tasks need not run at the same time
        ir = ir.replace("@__TVMBackendParallelLaunch", "@__TVMBackendParallelLoop")
    return _SLOT.sub(r"\1 = external hidden global ptr", ir.replace(f"@{INTRINSIC_PREFIX}", "@llvm."))


@functools.cache
def _target_machine(triple: str, cpu: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small"
    )


def emit(
    ir: str, target: dict[str, Any], names: dict[str, str], prefix: str, runtime_prefix: str = ""
) -> bytes:
    """Compile cleaned IR. `names` renames the entry and the context, and the slots get `prefix`.

    So do the functions that raise errors, unless there is a `runtime_prefix`.
    """
    module = llvm.parse_assembly(ir)
    for variable in module.global_variables:
        if variable.name in names:
            variable.name = names[variable.name]
        elif variable.is_declaration and variable.name.startswith("__TVM"):
            variable.name = f"{prefix}tbh_slot_{variable.name[2:]}"
    for function in module.functions:
        if function.is_declaration:
            if function.name in _RAISING:
                function.name = (runtime_prefix or prefix) + _RAISING[function.name]
            continue
        function.storage_class = "default"
        if function.name in names:
            function.name = names[function.name]
            function.linkage = "external"
            function.visibility = "hidden"
        else:
            # Above all the float16 helpers: each object's are compiled for its own CPU level, and of
            # several weak ones the linker would keep the first that it meets.
            function.linkage = "internal"
            if function.name in _FLOAT16_HELPERS and target["mtriple"].startswith("x86_64-apple"):
                # TVM's pass a float16 in a float register, but on Intel Macs LLVM calls them with an integer,
                # so results are garbage. Out of the way, they leave those calls to builtins.c.
                function.name = f"unused{function.name}"
    return bytes(_machine_of(target).emit_object(module))


def _machine_of(target: dict[str, Any]) -> Any:
    return _target_machine(target["mtriple"], target.get("mcpu", ""), ",".join(target.get("mattr", ())))


def dumps(ir: str, target: dict[str, Any]) -> dict[str, bytes]:
    """Give cleaned IR in its other forms, by file suffix. Emitting changes a module, so each has its own."""
    return {
        "host.bc": llvm.parse_assembly(ir).as_bitcode(),
        "host.s": _machine_of(target).emit_assembly(llvm.parse_assembly(ir)).encode(),
        "host.o": _machine_of(target).emit_object(llvm.parse_assembly(ir)),
    }


def without_metadata(ir: str) -> str:
    """Give the IR that matters for comparing code. Its alias tags are named after memory addresses."""
    return re.sub(r"^!.*\n", "", ir, flags=re.MULTILINE)
