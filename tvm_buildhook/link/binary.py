"""What a linked library needs of the machine that loads it, read from its headers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import objfile
from ..objfile import macho, pe
from ..util.errors import BuildError
from ..util.platforms import MUSL, Platform, Version
from .plan import LinkPlan
from .symbols import ffi_functions

# The parts of glibc, which every manylinux has.
_GLIBC = frozenset(
    {
        *("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1"),
        *("libmvec.so.1", "libresolv.so.2", "ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"),
    }
)
# Versions that are named after a feature, with the release that has it.
_GLIBC_FEATURES = {
    "GLIBC_ABI_DT_RELR": (2, 36),
    "GLIBC_ABI_DT_X86_64_PLT": (2, 43),
    "GLIBC_ABI_GNU2_TLS": (2, 43),
}

# A sanitizer's functions come from the program that is built with it.
_SANITIZERS = ("__asan_", "__tsan_", "__ubsan_", "__msan_", "__sanitizer_")


@dataclass(frozen=True)
class Needs:
    os: str
    arch: str
    version: Version = (0, 0)  # of glibc or macOS
    libraries: tuple[str, ...] = ()  # on Linux, those that are not part of the C library
    unresolved: tuple[str, ...] = ()  # symbols that nothing is known to define
    is_for_musl: bool = False


def _map(library: Path) -> memoryview:
    with library.open("rb") as file:
        return objfile.map_file(file)


def read_needs(library: Path) -> Needs:
    """An author's C may call libtvm_ffi's functions, which then stay undefined until the library is loaded.

    Linkers can only allow that for all symbols at once, and so let a kernel's misspelt extern through.
    """
    try:
        found = objfile.read_linkage(_map(library))
    except BuildError as error:
        raise BuildError(f"{library}: {error}") from None
    versions = [
        _GLIBC_FEATURES.get(name) or _glibc_version(name) for of, name in found.versions if of in _GLIBC
    ]
    musl = [name for name in found.libraries if name == "libc.so" or name.startswith("libc.musl-")]
    others = tuple(name for name in found.libraries if name not in _GLIBC and name not in musl)
    unresolved = [
        name for name in found.unresolved.difference(ffi_functions()) if not name.startswith(_SANITIZERS)
    ]
    # Another library need not version its symbols, which hides where one is from. Nor does musl.
    is_known = not musl and all(name.startswith("libtvm_ffi.") for name in others)
    version = max(versions, default=found.oldest_os)
    return Needs(
        found.os, found.arch, version, others, tuple(sorted(unresolved)) if is_known else (), bool(musl)
    )


def require_platform(needs: Needs, platform: Platform, name: str) -> None:
    has_other_libc = needs.is_for_musl != (platform.system == MUSL) and (
        needs.is_for_musl or needs.version > (0, 0)
    )
    if (needs.os, needs.arch) != (platform.os, platform.arch) or has_other_libc:
        raise BuildError(
            f"{name} was linked for {'musl' if needs.is_for_musl else needs.os} on {needs.arch},"
            " but the platform is"
            f" {platform.tag or platform.triple}: check CC, CFLAGS and LDFLAGS"
        )


def unresolved_error(name: str, symbols: Sequence[str], platform: Platform, advice: str) -> BuildError:
    return BuildError(
        f"cannot link {name}: nothing defines {', '.join(symbols)} on {platform.tag or platform.triple}."
        f" A kernel can call the C library, tvm-ffi and the module's c-sources;"
        f" for another library, use {advice}"
    )


def check_library(library: Path, plan: LinkPlan, platform: Platform) -> None:
    """Refuse a library that would fail to load."""
    name, needs = plan.output.name, read_needs(library)
    require_platform(needs, platform, name)
    missing = set(needs.unresolved)
    if needs.os == "macos":  # zig's linker does not check that an export exists
        missing |= {*plan.exports, *plan.data_exports} - macho.exports(_map(library))
    if missing:
        raise unresolved_error(name, sorted(missing), platform, "add_tvm_module()")
    if needs.os == "windows" and pe.has_constructors(_map(library)):
        raise BuildError(
            f"cannot link {name}: a C source has a constructor or a destructor, which would not run on "
            "Windows. Do its work at the first call instead"
        )


def _glibc_version(name: str) -> Version:
    numbers = name.removeprefix("GLIBC_").split(".")
    if not numbers[0].isdigit():
        raise BuildError(f"a library needs {name}, which belongs to no known manylinux: check LDFLAGS")
    return int(numbers[0]), int(numbers[1])
