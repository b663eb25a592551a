"""What the link asks of a toolchain."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..util.platforms import Platform
from .plan import LinkPlan, Step
from .symbols import response_file

C_FLAGS = (
    "-std=c11",
    "-O2",
    "-g0",
    "-DNDEBUG",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffunction-sections",
    "-fdata-sections",
)
SUPPORT_SOURCES = ("builtins.c",)  # of templates/runtime: what kernels call, and not every toolchain brings


def linker_options(platform: Platform) -> list[str]:
    """Give a shared library's options for the linker itself: ours, or that of a CMake toolchain."""
    if platform.os == "macos":
        return ["-dead_strip"]
    if platform.os == "windows":
        return ["--gc-sections"]
    # Without -Bsymbolic, two modules that one program links would share their exported data.
    return [
        "-Bsymbolic",
        "--gc-sections",
        "--as-needed",
        "--build-id=none",
        *("-z", "noexecstack", "-z", "relro", "-z", "now"),
    ]


@dataclass(frozen=True)
class Toolchain:
    """A C compiler and a linker for one platform."""

    platform: Platform
    identity: str  # differs when the same plan could give another library; has no path of a build

    def compiler(self) -> tuple[str, ...]:
        """Give the command that compiles C, up to its include path, definitions and files."""
        raise NotImplementedError

    def link_steps(self, plan: LinkPlan, objects: Sequence[str], output: str) -> list[Step]:
        """Give the steps that link `objects`. Their other files go beside `output`."""
        raise NotImplementedError

    def archiver(self) -> tuple[str, ...]:
        raise NotImplementedError

    def archive_step(self, objects: Sequence[str], output: str) -> Step:
        if self.platform.os == "macos":  # Apple's archiver reads no file of names, and has no option D
            return Step((*self.archiver(), "rcs", output, *objects), tuple(objects), output)
        listing = f"{output}.objects"
        command = (*self.archiver(), "rcsD", output, f"@{listing}")
        return Step(command, tuple(objects), output, {listing: response_file(objects)})

    def support_sources(self) -> tuple[str, ...]:
        """Name the files of templates/runtime that every link needs, each compiled on its own."""
        return SUPPORT_SOURCES

    def environment(self, scratch: Path) -> Mapping[str, str]:
        """Give the variables to set for the steps."""
        return {}
