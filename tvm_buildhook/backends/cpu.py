"""The CPU: host code, compiled once for each level. Its driver's levels.c detects the same levels."""

from __future__ import annotations

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..util.errors import BuildError, unknown
from ..util.platforms import Platform
from .base import ProcessorBackend
from .hexagon import RUNTIME_PREFIX

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.target import Target
    from tvm.tirx import PrimFunc

    from ..schedule.cpu.machine import Machine


@dataclass(frozen=True)
class _Level:
    arch: str
    mcpu: str
    vector_bits: int
    features: tuple[str, ...] = ()


# Least capable first. The Arm levels enable only what levels.c checks, not all of their version.
LEVELS = {
    "x86-64": _Level("x86_64", "x86-64", 128),
    "x86-64-v2": _Level("x86_64", "x86-64-v2", 128),
    "x86-64-v3": _Level("x86_64", "x86-64-v3", 256),
    "x86-64-v4": _Level("x86_64", "x86-64-v4", 512),
    "armv8-a": _Level("aarch64", "generic", 128, ("+neon",)),
    "armv8.2-a": _Level("aarch64", "generic", 128, ("+neon", "+fullfp16", "+dotprod")),
    "armv8.6-a": _Level("aarch64", "generic", 128, ("+neon", "+fullfp16", "+dotprod", "+i8mm", "+bf16")),
}
# Levels with more dot products, by the level that they follow. A kernel that gains from one gets it unasked.
_ISA_EXTENSIONS = {
    "x86-64-v3": {"x86-64-v3-vnni": _Level("x86_64", "x86-64-v3", 256, ("+avxvnni",))},
    "x86-64-v4": {
        "x86-64-v4-vnni": _Level("x86_64", "x86-64-v4", 512, ("+avx512vnni",)),
        "x86-64-v4-bf16": _Level("x86_64", "x86-64-v4", 512, ("+avx512vnni", "+avx512bf16")),
    },
    "armv8.2-a": {"armv8.6-a": LEVELS["armv8.6-a"]},
}
_BASELINES = {"x86_64": "x86-64", "aarch64": "armv8-a", "hexagon": "hexagon"}
# Scalar code on a Hexagon platform. Its vector unit belongs to the hexagon target.
_HEXAGON = _Level("hexagon", "hexagonv66", 64)
# The quickest first: the feature that it needs, LLVM's intrinsic, and the dtypes of its factors.
_NEON_DOTS = (
    ("dotprod", "aarch64.neon.sdot", "int8", "int8"),
    ("dotprod", "aarch64.neon.udot", "uint8", "uint8"),
    ("i8mm", "aarch64.neon.usdot", "uint8", "int8"),
    ("bf16", "aarch64.neon.bfdot.v4f32.v16i8", "bfloat16", "bfloat16"),
)
_AVX2_DOTS = (
    ("avxvnni", "x86.avx512.vpdpbusd.256", "uint8", "int8"),
    ("avxvnni", "x86.avx512.vpdpwssd.256", "int16", "int16"),
    ("avx2", "x86.avx2.pmadd.wd", "int16", "int16"),
)
_AVX512_DOTS = (
    ("avx512vnni", "x86.avx512.vpdpbusd.512", "uint8", "int8"),
    ("avx512vnni", "x86.avx512.vpdpwssd.512", "int16", "int16"),
    ("avx512bw", "x86.avx512.pmaddw.d.512", "int16", "int16"),
    ("avx512bf16", "x86.avx512bf16.dpbf16ps.512", "bfloat16", "bfloat16"),
)
# Of LLVM's features, those that a tensor intrinsic could need. Most others only describe a processor's speed.
_VECTOR_FEATURE = re.compile(r"ss+e|avx|amx|fma|f16c|gfni|neon|dotprod|i8mm|bf16|fullfp16|sve|sme|hvx")


@dataclass(frozen=True)
class CpuBackend(ProcessorBackend):
    name = "cpu"
    device_type = 1
    has_addresses = True

    wanted_levels: tuple[str, ...] = field(
        default=("x86-64", "x86-64-v3", "x86-64-v4", "armv8-a", "armv8.2-a"),
        metadata={
            "key": "levels",
            "help": "The instruction sets to compile each kernel for; the best that a machine has is used."
            f" Those of another architecture are ignored. Any of {', '.join(LEVELS)}.",
        },
    )

    def __post_init__(self) -> None:
        for level in self.wanted_levels:
            if level not in LEVELS:
                raise BuildError(f"levels: {unknown('CPU level', level, LEVELS)}")

    def levels(self, platform: Platform) -> tuple[str, ...]:
        ours = (name for name, level in LEVELS.items() if level.arch == platform.arch)
        return tuple(name for name in ours if name in self.wanted_levels) or (_BASELINES[platform.arch],)

    def isa_extensions(self, level: str, platform: Platform) -> tuple[str, ...]:
        return tuple(name for name in _ISA_EXTENSIONS.get(level, ()) if name not in self.levels(platform))

    def uses_extension(self, func: PrimFunc, target: Target, extended: Target) -> bool:
        from ..schedule.cpu import dots_of

        return dots_of(func, self.machine(target)) != dots_of(func, self.machine(extended))

    def target(self, level: str, platform: Platform) -> dict[str, Any]:
        levels = collections.ChainMap(LEVELS, *_ISA_EXTENSIONS.values())
        chosen = _HEXAGON if platform.arch == "hexagon" else levels[level]
        # Left alone, TVM takes every x86-64 processor to have 512-bit vectors.
        target = {
            "kind": "llvm",
            "mtriple": platform.triple,
            "mcpu": chosen.mcpu,
            "vector-width": chosen.vector_bits,
        }
        return {**target, "mattr": list(chosen.features)} if chosen.features else target

    def machine(self, target: Target) -> Machine:
        from tvm.target.codegen import target_has_features

        from ..schedule.cpu.machine import Dot, Machine

        def dots(*rows: tuple[str, str, str, str]) -> tuple[Dot, ...]:
            return tuple(Dot(*dot) for feature, *dot in rows if target_has_features(feature, target))

        triple = str(target.attrs.get("mtriple", ""))
        if triple.startswith("hexagon"):
            # Without HVX, LLVM takes most of a minute to split 128-byte vectors into register pairs.
            return Machine(8, (4, 1), is_dsp=True)
        if triple.startswith(("aarch64", "arm64")):
            return Machine(16, (6, 4), dots=dots(*_NEON_DOTS))
        if target_has_features("avx512bw", target):
            return Machine(64, (6, 4), dots=dots(*_AVX512_DOTS))
        if target_has_features("avx2", target):
            return Machine(32, (6, 2), dots=dots(*_AVX2_DOTS))
        # SSE has no fused multiply-add, so products need registers too.
        return Machine(16, (3, 3), dots=dots(("sse2", "x86.sse2.pmadd.wd", "int16", "int16")))

    def rewrite_host(self, host: IRModule) -> IRModule:
        from ..tir import meaning, passes, styles

        def rewrite(func: PrimFunc) -> PrimFunc:
            # A DSP's stack is small, and an author's own schedule may count on the runtime's alignment.
            is_ours = meaning.is_prepared(func) or styles.PLAIN_LOOPS in func.attrs
            only_scalars = not is_ours or self.machine(func.attrs["target"]).is_dsp
            return passes.keep_small_locals_on_stack(func, only_scalars)

        return passes.map_functions(host, rewrite)

    def takes_record(self, tuned_for: Mapping[str, Any], target: Target, has_intrinsics: bool) -> bool:
        from tvm.target import Target

        from ..schedule.tuned import architecture

        theirs, ours = architecture(tuned_for), architecture(target.attrs)
        if not has_intrinsics:
            return (theirs == "hexagon") == (ours == "hexagon")
        if theirs not in ("", ours):
            return False
        return _vector_features(Target(dict(tuned_for))) <= _vector_features(target)

    def runtime_prefix(self, platform: Platform) -> str:
        return RUNTIME_PREFIX if platform.is_dsp else ""


def _vector_features(target: Target) -> set[str]:
    from tvm.target.codegen import llvm_get_cpu_features

    named = {str(feature)[1:] for feature in target.attrs.get("mattr", []) if feature.startswith("+")}
    return set(filter(_VECTOR_FEATURE.match, named | set(map(str, llvm_get_cpu_features(target)))))


def host_target(platform: Platform) -> dict[str, Any]:
    """Describe the target of code that every processor of the platform runs, such as a GPU's host code."""
    return CpuBackend().target(_BASELINES[platform.arch], platform)
