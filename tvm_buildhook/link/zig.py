"""The ziglang package as a toolchain for any platform.

`zig cc -shared` first builds a compiler runtime and, for Windows, a C runtime: minutes with a cold cache.
These steps avoid both. The routines that kernels and authors' C need of them are in `support_sources`.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..util import zig
from ..util.errors import BuildError
from ..util.platforms import MUSL, Platform
from . import symbols
from .base import C_FLAGS, Toolchain
from .plan import IMPORT_LIBRARY, LinkPlan, Step

_WINDOWS_MACHINES = {"x86_64": ("i386:x86-64", "x64"), "aarch64": ("arm64", "arm64")}


@dataclass(frozen=True)
class ZigToolchain(Toolchain):
    def compiler(self) -> tuple[str, ...]:
        if self.platform.os == "windows":
            # Plain clang, like the other steps of a DLL, needs no cache. It gets Windows 10's own C library.
            headers = (zig.home() / "lib" / "include", zig.home() / "lib/libc/include/any-windows-any")
            return (
                *(zig.program(), "clang", f"--target={self._target}", *C_FLAGS, "-nostdinc"),
                *(f"-isystem{folder}" for folder in headers),
                *("-D_WIN32_WINNT=0x0a00", "-D__MSVCRT_VERSION__=0xe00", "-D__USE_MINGW_ANSI_STDIO=0"),
            )
        # Without -mcpu, zig takes an Apple M1 or the like for granted.
        flags = ("-mcpu=baseline", "-fno-sanitize=undefined", "-fno-stack-protector")
        return (zig.program(), "cc", "-target", self._target, *C_FLAGS, *flags)

    def support_sources(self) -> tuple[str, ...]:
        for_windows = ["os/windows_crt.c"] if self.platform.os == "windows" else []
        return (*super().support_sources(), "wide_builtins.c", *for_windows)

    def archiver(self) -> tuple[str, ...]:
        return (zig.program(), "ar", *(["--format=darwin"] if self.platform.os == "macos" else []))

    def environment(self, scratch: Path) -> Mapping[str, str]:
        # A cold cache costs a second. A lasting one would grow with every link, outside our size limit.
        cache = os.environ.get("ZIG_GLOBAL_CACHE_DIR") or str(scratch / "zig")
        return {"ZIG_GLOBAL_CACHE_DIR": cache, "ZIG_LOCAL_CACHE_DIR": str(scratch / "zig")}

    def link_steps(self, plan: LinkPlan, objects: Sequence[str], output: str) -> list[Step]:
        if self.platform.os == "windows":
            return self._dll_steps(plan, objects, output)
        exports, listing = f"{output}.exports", f"{output}.objects"
        files = {listing: symbols.response_file(objects)}
        if self.platform.os == "macos":
            # This linker has no export list: it exports what is not hidden.
            options = ["-dead_strip", "-install_name", f"@rpath/{plan.output.name}"]
        else:
            files[exports] = symbols.version_script(plan)
            options = ["-lc", "--gc-sections", "-Bsymbolic", "--version-script", exports]
            options.append(f"-fsoname={plan.output.name}" if plan.kind == "shared" else "-fno-soname")
        is_musl = self.platform.system == MUSL  # where only the linker can tell what is unresolved
        options += ["-z", "defs"] if is_musl else ["-fallow-shlib-undefined"]
        command = (
            *(zig.program(), "build-lib", "-dynamic", "-target", self._target, "-OReleaseFast", "-fstrip"),
            *("-fno-compiler-rt", "-fno-ubsan-rt", *options),
            *(f"@{listing}", "--name", "library", f"-femit-bin={output}"),
        )
        return [Step(command, tuple(objects), output, files)]

    def _dll_steps(self, plan: LinkPlan, objects: Sequence[str], output: str) -> list[Step]:
        mingw = zig.home() / "lib" / "libc" / "mingw"
        ffi = symbols.module_definition(symbols.ffi_functions())
        steps, libraries = [], []
        for_dlltool, for_linker = _WINDOWS_MACHINES[self.platform.arch]
        for dll in ("tvm_ffi", "ucrtbase", "kernel32"):
            listing, library = f"{output}.{dll}.def", f"{output}.{dll}.lib"
            command = (zig.program(), "dlltool", "-m", for_dlltool, "-D", f"{dll}.dll", "-d", listing)
            if dll == "tvm_ffi":
                steps.append(Step((*command, "-l", library), (), library, {listing: ffi}))
            else:
                preprocess = (
                    *(zig.program(), "clang", f"--target={self._target}", "-E", "-P", "-w", "-xc"),
                    *(f"-I{mingw / 'def-include'}", str(mingw / "lib-common" / f"{dll}.def.in")),
                )
                steps.append(Step((*preprocess, "-o", listing), (), listing))
                steps.append(Step((*command, "-l", library), (listing,), library))
            libraries.append(library)

        exports, listing = f"{output}.def", f"{output}.objects"
        inputs = (*objects, *libraries)
        files = {
            exports: symbols.module_definition(plan.exports, plan.data_exports),
            listing: symbols.response_file(inputs),
        }
        options: tuple[str, ...] = (
            "-dll",
            "-noentry",
            "-nodefaultlib",
            f"-machine:{for_linker}",
            "-opt:ref",
            "-Brepro",
        )
        options += (f"-implib:{output}{IMPORT_LIBRARY}" if plan.kind == "shared" else "-noimplib",)
        link = (zig.program(), "lld-link", *options, f"-def:{exports}", f"@{listing}", f"-out:{output}")
        return [*steps, Step(link, inputs, output, files)]

    @property
    def _target(self) -> str:
        platform = self.platform
        version = (
            platform.macos if platform.os == "macos" else platform.glibc or platform.system.usual_versions[0]
        )
        return platform.system.zig_target.format(arch=platform.arch, major=version[0], minor=version[1])


def zig_toolchain(platform: Platform) -> ZigToolchain:
    if not platform.system.zig_target:
        raise BuildError(f"a library for {platform.triple} needs its own toolchain: use add_tvm_module()")
    version = zig.version(f"this machine has no C compiler for {platform.tag or platform.triple}")
    return ZigToolchain(platform, repr((platform, "ziglang", version)))
