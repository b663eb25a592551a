"""ROCm: the blob holds an hsaco from TVM's code generator, for TVM's runtime to run."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..util import zig
from ..util.errors import BuildError
from .base import DeviceCode, GpuBackend
from .upstream import build_payload

if TYPE_CHECKING:
    from tvm import IRModule
    from tvm.target import Target

    from ..util.platforms import Platform


@dataclass(frozen=True)
class ROCmBackend(GpuBackend):
    name = "rocm"
    device_type = 10
    has_addresses = True
    pinned_device_type = 11

    arch: str = field(default="gfx90a", metadata={"help": "The one AMD GPU architecture that gets code."})

    def __post_init__(self) -> None:
        if not re.fullmatch(r"gfx(9|1\d)\d[0-9a-f]", self.arch):
            raise BuildError(f'arch: "{self.arch}" is not an AMD GPU architecture like "gfx90a" or "gfx1100"')

    @classmethod
    def tvm_kind(cls) -> str:
        return "hip"

    def levels(self, platform: Platform) -> tuple[str, ...]:
        return (self.arch,)

    def target(self, level: str, platform: Platform) -> dict[str, Any]:
        # LLVM compiles for waves of 32 from RDNA on, and TVM would schedule for 64 all the same.
        return {"kind": "rocm", "mcpu": level, "thread_warp_size": 64 if level.startswith("gfx9") else 32}

    def requirements(self) -> tuple[str, ...]:
        return (zig.REQUIREMENT,)

    def tool_versions(self, platform: Platform) -> dict[str, str]:
        return {"ziglang": zig.version('the target "rocm" needs a linker')}

    def generate(self, functions: IRModule, target: Target, level: str) -> DeviceCode:
        import tvm
        import tvm.support.rocm  # first, since it registers the same callbacks

        # TVM only logs an architecture that LLVM does not know, and compiles for a generic one.
        as_llvm = tvm.target.Target({"kind": "llvm", "mtriple": target.attrs["mtriple"]})
        if level not in map(str, tvm.target.codegen.llvm_get_cpu_archlist(as_llvm)):
            raise BuildError(f'rocm.arch: TVM\'s LLVM does not know "{level}"')
        # TVM's own callbacks look for a ROCm installation, and take any ld.lld, however old.
        tvm.register_global_func("tvm_callback_rocm_bitcode_path", lambda: [], override=True)
        tvm.register_global_func("tvm_callback_rocm_link", _link_hsaco, override=True)
        return self.with_dumps(build_payload(functions, target))

    def extract(self, payload: memoryview) -> Sequence[tuple[str, memoryview]]:
        return self.only_file(payload, "hsaco")


def _link_hsaco(code: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.o").write_bytes(code)
        try:
            zig.run(folder, "ld.lld", "--no-undefined", "-shared", "kernel.o", "-o", "kernel.hsaco")
        except BuildError as error:
            if not (missing := ", ".join(re.findall(r"undefined (?:\w+ )?symbol: (\S+)", str(error)))):
                raise
            raise BuildError(f"it calls {missing}, and ROCm's device libraries are not linked") from None
        return (folder / "kernel.hsaco").read_bytes()
