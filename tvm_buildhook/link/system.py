"""The machine's own C compiler, on Linux and macOS."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..util.errors import BuildError
from ..util.platforms import MUSL, Platform, Version, this_machine
from . import symbols
from .base import C_FLAGS, Toolchain, linker_options
from .plan import LinkPlan, Step

# Compilers read these by themselves.
_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH", "SDKROOT", "DEVELOPER_DIR")


@dataclass(frozen=True)
class SystemToolchain(Toolchain):
    cc: tuple[str, ...]
    cflags: tuple[str, ...]
    ldflags: tuple[str, ...]

    def compiler(self) -> tuple[str, ...]:
        return (*self._driver(), *C_FLAGS, *self.cflags)

    def link_steps(self, plan: LinkPlan, objects: Sequence[str], output: str) -> list[Step]:
        exports, listing = f"{output}.exports", f"{output}.objects"
        if self.platform.os == "macos":
            names = symbols.macho_exports(plan)
            options = [
                "-dynamiclib",
                f"-Wl,-exported_symbols_list,{exports},-S,-x",
                *("-install_name", f"@rpath/{plan.output.name}"),
                *(f"-Wl,-U,_{name}" for name in symbols.ffi_functions()),
            ]
        else:
            names = symbols.version_script(plan)
            options = [
                "-shared",
                "-s",
                "-static-libgcc",
                f"-Wl,--version-script={exports},--no-undefined-version",
                *([f"-Wl,-soname,{plan.output.name}"] if plan.kind == "shared" else []),
                *(["-Wl,-z,defs"] if self.platform.system == MUSL else []),  # see `read_needs`
            ]
        options.append(",".join(["-Wl", *linker_options(self.platform)]))
        libraries = [f"-l{name}" for name in self.platform.system.libraries]
        command = (*self._driver(), *self.cflags, *options, f"@{listing}", *self.ldflags, *libraries)
        files = {exports: names, listing: symbols.response_file(objects)}
        return [Step((*command, "-o", output), tuple(objects), output, files)]

    def archiver(self) -> tuple[str, ...]:
        return _words("AR") or ("ar",)

    def environment(self, scratch: Path) -> Mapping[str, str]:
        return {"ZERO_AR_DATE": "1"}  # for Apple's tools

    def _driver(self) -> tuple[str, ...]:
        if self.platform.os != "macos":
            return self.cc
        arch = "arm64" if self.platform.arch == "aarch64" else self.platform.arch
        return (*self.cc, "-arch", arch, "-mmacosx-version-min={}.{}".format(*self.platform.macos))


def find_compiler(platform: Platform) -> tuple[str, ...] | None:
    """Give the command of a compiler on this machine whose libraries suit the platform."""
    machine = this_machine()
    # Apple's compiler serves both architectures. MSVC needs an environment that only its own shell has.
    if platform.os != machine.os or platform.os == "windows":
        return None
    if platform.os == "linux":
        if platform.triple != machine.triple:
            return None
        if platform.glibc and not ((glibc := _glibc()) and glibc <= platform.glibc):
            return None
    if asked := _words("CC"):
        if not (program := shutil.which(asked[0])):
            raise BuildError(f'CC is "{os.environ["CC"]}", but there is no program "{asked[0]}"')
        return (str(Path(program).absolute()), *asked[1:])
    program = shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
    return (str(Path(program).absolute()),) if program else None


def system_toolchain(platform: Platform, cc: tuple[str, ...]) -> SystemToolchain:
    cflags, ldflags = _words("CPPFLAGS") + _words("CFLAGS"), _words("LDFLAGS")
    try:
        answer = subprocess.run([*cc, "--version"], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"the C compiler {cc[0]} does not run: {error.strerror}") from None
    if answer.returncode:
        raise BuildError(f"`{shlex.join(cc)} --version` failed; set CC to a C compiler\n{answer.stderr}")
    program = Path(cc[0]).stat()
    variables = [os.environ.get(name) for name in _VARIABLES]
    facts = (platform, cc, answer.stdout, program.st_size, program.st_mtime_ns, _glibc())
    return SystemToolchain(platform, repr((*facts, cflags, ldflags, variables)), cc, cflags, ldflags)


def _words(variable: str) -> tuple[str, ...]:
    try:
        words = shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise BuildError(f'{variable} is "{os.environ[variable]}": {error}') from None
    # The steps run in another folder than the one that these were written for.
    return tuple(
        word[:2] + str(Path(word[2:]).absolute()) if word[:2] in ("-I", "-L") and word[2:] else word
        for word in words
    )


def _glibc() -> Version | None:
    if sys.platform != "linux":
        return None
    try:
        major, minor, *_ = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ").split(".")
    except (OSError, ValueError):  # another C library
        return None
    return int(major), int(minor)
