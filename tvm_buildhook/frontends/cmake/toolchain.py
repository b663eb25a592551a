"""What CMake's toolchain builds for, and the tvm-ffi that goes with it."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
from dataclasses import dataclass
from pathlib import Path

from ...util import resources
from ...util.errors import BuildError
from ...util.files import write_text
from ...util.platforms import Platform, this_machine
from .exchange import Query, Variables

_FFI_LIBRARIES = {"linux": "libtvm_ffi.so", "macos": "libtvm_ffi.dylib", "windows": "tvm_ffi.lib"}
_ONLY_IF_USED = {
    "linux": (("-Wl,--push-state,--as-needed",), ("-Wl,--pop-state",)),
    "macos": (("-Wl,-weak_library",), ()),
}


@dataclass(frozen=True)
class CMakeToolchain:
    triple: str
    is_msvc: bool  # it takes the options of cl and link
    archiver: str
    ffi_library: str  # empty if there is none for the platform

    @property
    def platform(self) -> Platform:
        return Platform.from_triple(self.triple)

    @classmethod
    def load(cls, path: Path) -> CMakeToolchain:
        return cls(**json.loads(path.read_bytes()))


def _dotted_version(match: re.Match[str]) -> str:
    """Apple's macro is 101500 for 10.15, but 1090 for 10.9."""
    digits = match[0]
    return f"{digits[:2]}.{int(digits[2:4] if len(digits) == 6 else digits[2])}"


def probed_platform(probe: bytes, compiler: str) -> Platform:
    """Read the text that cmake/probe.c leaves in its object."""
    triples = sorted({text.decode() for text in re.findall(rb"tvm-buildhook platform \[([\w-]+)\]", probe)})
    if not triples:
        raise BuildError(f"cannot tell what {compiler} builds for: its output is not an object file")
    if len(triples) > 1:
        raise BuildError("a module has one architecture: name only one in CMAKE_OSX_ARCHITECTURES")
    try:
        return Platform.from_triple(re.sub(r"(?<=macosx)\d+", _dotted_version, triples[0]))
    except BuildError as error:
        raise BuildError(f"the C compiler {compiler} builds for an {error}") from None


def _ffi_library(given: str, platform: Platform) -> str:
    if given == "NONE":
        return ""
    if given:
        if not (Path(given).is_absolute() and Path(given).is_file()):
            raise BuildError(f'TVMBuildHook_FFI_LIBRARY: "{given}" is not the full path of a file')
        return Path(given).as_posix()
    with contextlib.suppress(BuildError):  # a machine that we cannot build for may still build for others
        machine = this_machine()
        if (machine.os, machine.arch) == (platform.os, platform.arch) and (
            machine.os != "linux" or machine == platform
        ):
            return (resources.package_folder("tvm_ffi") / "lib" / _FFI_LIBRARIES[platform.os]).as_posix()
    return ""


def describe_toolchain(query: Query, record: Path) -> Variables:
    platform = probed_platform(Path(query["probe"]).read_bytes(), query["compiler"])
    library = _ffi_library(query["ffi_library"], platform)
    toolchain = CMakeToolchain(platform.triple, bool(query["msvc"]), query["archiver"], library)
    write_text(record, json.dumps(dataclasses.asdict(toolchain)))
    # A program that calls none of its functions must start where there is none.
    before, after = _ONLY_IF_USED[platform.os] if library and platform.os in _ONLY_IF_USED else ((), ())
    return {
        "ffi_libraries": [*before, *filter(None, [library]), *after],
        "ffi_include_dirs": [resources.package_folder("tvm_ffi") / "include"],
    }
