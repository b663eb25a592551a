"""Hexagon: whole kernels for Qualcomm's DSPs, with HVX.

On a Hexagon platform they link into the library as the CPU's do. Elsewhere the library carries them, as
one shared library that has its own runtime.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...blob.format import DevicePayload
from ...util import zig
from ...util.errors import BuildError
from ..base import EMBEDDED, Backend, Carried, ProcessorBackend, Runtime
from .library import NEEDS_ZIG, TRIPLE, build_payload

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.target import Target

    from ...cache.local import Cache
    from ...schedule.cpu.machine import Machine
    from ...util.platforms import Platform

# The sizes that TVM's own tags assume. It has none for v67 and v71, which get their predecessors'.
_VTCM_BYTES = {"v66": 1 << 18, "v67": 1 << 18, "v68": 4 << 20} | dict.fromkeys(
    ("v69", "v71", "v73", "v75"), 8 << 20
)
_FIRST_WITH_QFLOAT = "v68"
RUNTIME_PREFIX = "tbh_hexagon_"  # all modules on a DSP share one runtime, whatever their own prefixes
_RUNTIME = Runtime(
    EMBEDDED.name,
    "hexagon/platform.c",
    checks_arguments=False,
    headers=("api/errors.h", "hexagon/include/tbh_hexagon_port.h", "hexagon/include/tbh_hexagon.h"),
    system_lib_headers=(),
)


@dataclass(frozen=True)
class HexagonBackend(ProcessorBackend):
    name = "hexagon"
    device_type = 16
    builtins = tuple(
        f"device_api.hexagon.{name}"
        for name in ("alloc_nd", "free_nd", "dma_copy", "dma_wait", "dma_start_group", "dma_end_group")
    )

    arch: str = field(
        default="v68",
        metadata={"help": "The DSP's version. Its code runs on later ones.", "choices": tuple(_VTCM_BYTES)},
    )
    floats: str = field(
        default="ieee",
        metadata={
            "help": '"qfloat" puts vectors of floats on HVX, whose results are not those of IEEE 754.',
            "choices": ("ieee", "qfloat"),
        },
    )

    def __post_init__(self) -> None:
        if self.floats == "qfloat" and self.arch < _FIRST_WITH_QFLOAT:
            raise BuildError(
                f'floats: "qfloat" needs arch = "{_FIRST_WITH_QFLOAT}" or later, not "{self.arch}"'
            )

    @classmethod
    def own_runtime(cls, name: str, platform: Platform, backends: Sequence[Backend]) -> Runtime | None:
        if platform.arch != "hexagon":
            return None
        if name != _RUNTIME.name:
            raise BuildError(f'on Hexagon the runtime is "{_RUNTIME.name}", not "{name}"')
        for backend in backends:
            if backend.is_gpu:
                raise BuildError(f'on Hexagon the targets are "hexagon" and "cpu", not "{backend.name}"')
        return _RUNTIME

    def levels(self, platform: Platform) -> tuple[str, ...]:
        return (self.arch,)

    def target(self, level: str, platform: Platform) -> dict[str, Any]:
        # Unless it is told otherwise, LLVM turns qfloat on from v68.
        qfloat = "+hvx-qfloat" if self.floats == "qfloat" else "-hvx-qfloat"
        return {
            "kind": "hexagon",
            "mtriple": TRIPLE if self.is_carried(platform) else platform.triple,
            "mcpu": f"hexagon{level}",
            "mattr": [f"+hvx{level}", "+hvx-length128b", qfloat, "-hvx-ieee-fp"],
            "num-cores": 4,
            "vtcm-capacity": _VTCM_BYTES[level],
        }

    def requirements(self) -> tuple[str, ...]:
        return (zig.REQUIREMENT,)

    def tool_versions(self, platform: Platform) -> dict[str, str]:
        return {"ziglang": zig.version(NEEDS_ZIG)} if self.is_carried(platform) else {}

    def machine(self, target: Target) -> Machine:
        from ...schedule.cpu.machine import Machine

        return Machine(128, (4, 1), is_dsp=True)

    def runtime_prefix(self, platform: Platform) -> str:
        return RUNTIME_PREFIX

    def lowering_target(self, target: Target) -> Target:
        """TVM's rules for the hexagon kind break `T.exp` and more. The llvm kind has the same generator."""
        from tvm.target import Target

        config = {key: target.attrs[key] for key in ("mtriple", "mcpu", "mattr")}
        config |= {"kind": "llvm", "vector-width": 1024}
        return Target(config, host=config)

    def pass_config(self, target: Target) -> dict[str, Any]:
        return {"tirx.use_async_copy": True, "tirx.vtcm_capacity": _VTCM_BYTES[self.arch]}

    def rewrite_host(self, host: IRModule) -> IRModule:
        from .passes import rewrite_host

        return rewrite_host(host)

    def is_carried(self, platform: Platform) -> bool:
        return platform.arch != "hexagon"

    def bundle(self, kernels: Carried, cache: Cache) -> bytes:
        return build_payload(kernels, cache)

    def extract(self, payload: memoryview) -> Sequence[tuple[str, memoryview]]:
        return [("kernels.so", memoryview(DevicePayload.parse(payload).code))]
