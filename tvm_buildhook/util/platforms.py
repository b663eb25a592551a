"""The platform that a build is for, named by a wheel tag, by a triple, or by this machine."""

from __future__ import annotations

import os
import platform as host
import re
import sys
import sysconfig
from dataclasses import dataclass, replace
from typing import Any

from .errors import BuildError, unknown

Version = tuple[int, int]

_ARCHS = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_OLD_MANYLINUX = {"manylinux2014": "manylinux_2_17"}
_DEFAULT_MACOS = (11, 0)
_OLDEST_MACOS = {"x86_64": (10, 9), "aarch64": (11, 0)}


@dataclass(frozen=True)
class System:
    """An operating system with its C library. A text may have {arch}, {major} and {minor}."""

    os: str
    triple: str  # LLVM's, after the architecture
    spelling: str  # a pattern for the ways in which toolchains end it
    tag: str = ""  # a wheel's. Without one, only CMake builds for the system.
    usual_versions: tuple[Version, ...] = ((0, 0),)  # in a tag; the first is the oldest that works
    tag_archs: tuple[str, str] = ("x86_64", "aarch64")
    zig_target: str = ""
    library_suffix: str = ".so"
    object_suffix: str = ".o"
    libraries: tuple[str, ...] = ()  # the parts of its C library that a link must name


_PE: dict[str, Any] = {"library_suffix": ".dll", "object_suffix": ".obj"}
SYSTEMS = (
    GLIBC := System(
        *(
            "linux",
            "unknown-linux-gnu",
            r"linux(-gnu)?",
            "manylinux_{major}_{minor}_{arch}",
            ((2, 17), (2, 28)),
        ),
        zig_target="{arch}-linux-gnu.{major}.{minor}",
        libraries=("m", "dl", "pthread"),
    ),
    MUSL := System(
        *("linux", "unknown-linux-musl", r"linux-musl", "musllinux_{major}_{minor}_{arch}", ((1, 2),)),
        zig_target="{arch}-linux-musl",
    ),
    System("linux", "unknown-linux-android", r"linux-android\d*", libraries=("m", "dl")),
    MACOS := System(
        *(
            "macos",
            "apple-macosx",
            r"darwin[\d.]*|macosx?[\d.]*",
            "macosx_{major}_{minor}_{arch}",
            ((11, 0),),
        ),
        tag_archs=("x86_64", "arm64"),
        zig_target="{arch}-macos.{major}.{minor}",
        library_suffix=".dylib",
    ),
    System("windows", "pc-windows-gnu", r"mingw32|windows-gnu", **_PE),
    System(
        *("windows", "pc-windows-msvc", r"windows(-msvc[\d.]*)?", "win_{arch}"),
        tag_archs=("amd64", "arm64"),
        zig_target="{arch}-windows-gnu",
        **_PE,
    ),
)
_DSP = System("hexagon", "", "")
_USUAL_TAGS = tuple(
    system.tag.format(major=major, minor=minor, arch=arch)
    for system in SYSTEMS
    for major, minor in system.usual_versions
    for arch in system.tag_archs
    if system.tag
)


@dataclass(frozen=True)
class Platform:
    """An operating system and an architecture. Its repr goes into cache keys."""

    os: str  # "linux", "windows", "macos" or "hexagon"
    arch: str  # "x86_64", "aarch64" or "hexagon"
    triple: str  # LLVM's; on macOS it has the minimum version
    tag: str | None = None  # the wheel tag asked for; None leaves it to the built library

    @property
    def system(self) -> System:
        rest = self.triple.partition("-")[2]
        return _DSP if self.is_dsp else next(system for system in SYSTEMS if rest.startswith(system.triple))

    @property
    def is_dsp(self) -> bool:
        """A DSP has no Python, so its libraries are made only through CMake."""
        return self.os == _DSP.os

    @property
    def library_suffix(self) -> str:
        return self.system.library_suffix

    @property
    def object_suffix(self) -> str:
        return self.system.object_suffix

    @property
    def glibc(self) -> Version | None:
        """The newest glibc that the tag lets a library need."""
        match = re.match(r"manylinux_(\d+)_(\d+)_", self.tag or "")
        return (int(match[1]), int(match[2])) if match else None

    def tag_for(self, version: Version) -> str:
        """Give the tag of a library that needs that version of its system."""
        major, minor = version
        if self.system == MACOS and major >= 11 and minor:  # installers then know only major versions
            major, minor = major + 1, 0
        return self.system.tag.format(
            major=major, minor=minor, arch=self.system.tag_archs[self.arch == "aarch64"]
        )

    @property
    def macos(self) -> Version:
        """The oldest macOS that the code must run on."""
        return _macos_version(self.triple.partition("macosx")[2], "the triple")

    @classmethod
    def from_tag(cls, tag: str) -> Platform:
        """Read a wheel's platform tag."""
        family, _, rest = tag.partition("_")
        if family in _OLD_MANYLINUX:
            tag = f"{_OLD_MANYLINUX[family]}_{rest}"
        if family == "linux" and rest in GLIBC.tag_archs:  # which promises nothing of the C library
            return replace(cls.from_triple(f"{rest}-linux"), tag=tag)
        for system in SYSTEMS:
            archs = "|".join(system.tag_archs)
            pattern = system.tag.format(major=r"([1-9]\d?)", minor=r"(0|[1-9]\d?)", arch=f"({archs})")
            if not (system.tag and (match := re.fullmatch(pattern, tag))):
                continue
            *numbers, arch = match.groups()
            version, oldest = (
                (int(numbers[0]), int(numbers[1])) if numbers else (0, 0),
                system.usual_versions[0],
            )
            if system == MACOS:
                platform = _macos(_ARCHS[arch], version)
                if tag != (usable := platform.tag_for(platform.macos)):
                    raise BuildError(f'no Mac installs a wheel for platform "{tag}": use "{usable}"')
                return replace(platform, tag=tag)
            platform = cls.from_triple(f"{arch}-{system.triple}")
            if version < oldest:
                raise BuildError(f'platform "{tag}" is too old: the oldest is "{platform.tag_for(oldest)}"')
            if version[0] == oldest[0]:
                return replace(platform, tag=tag)
        if tag.endswith("universal2"):
            raise _universal(f'platform "{tag}"')
        raise BuildError(unknown("platform", tag, _USUAL_TAGS))

    @classmethod
    def from_triple(cls, triple: str) -> Platform:
        """Read a triple as compilers and CMake toolchains spell it, with or without a vendor."""
        machine, _, rest = triple.lower().partition("-")
        if machine == "hexagon":
            return cls("hexagon", "hexagon", f"hexagon-unknown-{'linux-musl' if 'linux' in rest else 'elf'}")
        for system in SYSTEMS if (arch := _ARCHS.get(machine, "")) else ():
            if not (match := re.search(rf"\b({system.spelling})$", rest)):
                continue
            if system == MACOS:  # Darwin's version is the kernel's on the build machine, and not a minimum
                return _macos(arch, _macos_version(re.sub(r"darwin.*|macosx?", "", match[1]), "the triple"))
            api_level = match[1].partition("android")[2]
            return cls(system.os, arch, f"{arch}-{system.triple}{api_level}")
        raise BuildError(
            f'unsupported triple "{triple}": the platforms are Linux, macOS and Windows on x86_64 or aarch64,'
            " and Hexagon"
        )


def this_machine() -> Platform:
    """Give the platform that this Python runs on, whatever the environment asks for."""
    if sys.platform == "win32":
        # An emulated Python loads libraries of its own architecture, not of the machine's.
        return Platform.from_triple(f"{sysconfig.get_platform().removeprefix('win-')}-windows")
    is_musl = "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    return Platform.from_triple(f"{host.machine()}-{'linux-musl' if is_musl else sys.platform}")


def host_platform() -> Platform:
    """Give the default platform: this machine's, or what cibuildwheel and its like ask for."""
    machine = this_machine()
    asked = os.environ.get("_PYTHON_HOST_PLATFORM", "")
    if asked.startswith("macosx") or (machine.os == "macos" and not asked):
        return _host_macos(machine, asked)
    try:
        platform = Platform.from_tag(re.sub("[-.]", "_", asked)) if asked else machine
    except BuildError as error:
        raise BuildError(f"_PYTHON_HOST_PLATFORM: {error}") from None
    if platform.os != "linux" or (platform.tag or "").startswith(("manylinux", "musllinux")):
        return platform
    # The manylinux and musllinux images name their own policy.
    policy = os.environ.get("AUDITWHEEL_PLAT", "")
    if policy.startswith(platform.system.tag.partition("_")[0]) and policy.endswith(platform.arch):
        try:
            return Platform.from_tag(policy)
        except BuildError as error:
            raise BuildError(f"AUDITWHEEL_PLAT: {error}") from None
    return replace(platform, tag=None)


def _host_macos(machine: Platform, asked: str) -> Platform:
    asked_version, _, asked_arch = asked.partition("-")[2].partition("-")
    flags = os.environ.get("ARCHFLAGS", "")
    archs = set(re.findall(r"-arch\s+(\S+)", flags))
    origin = f'ARCHFLAGS="{flags}"' if archs else f'_PYTHON_HOST_PLATFORM="{asked}"'
    name, *others = archs or {asked_arch or machine.arch}
    if others or name == "universal2":
        raise _universal(origin)
    if name not in _ARCHS:
        raise BuildError(f"{origin}: {unknown('architecture', name, ('arm64', 'x86_64'))}")
    if target := os.environ.get("MACOSX_DEPLOYMENT_TARGET"):
        return _macos(_ARCHS[name], _macos_version(target, "MACOSX_DEPLOYMENT_TARGET"))
    return _macos(_ARCHS[name], _macos_version(asked_version, "_PYTHON_HOST_PLATFORM"))


def _macos(arch: str, version: Version) -> Platform:
    major, minor = max(version, _OLDEST_MACOS[arch])
    return Platform("macos", arch, f"{arch}-apple-macosx{major}.{minor}.0")


def _macos_version(text: str | None, origin: str) -> Version:
    if not text:
        return _DEFAULT_MACOS
    if match := re.fullmatch(r"(\d+)(?:\.(\d+))?(?:\.\d+)?", text):
        return int(match[1]), int(match[2] or 0)
    raise BuildError(f'{origin}: "{text}" is not a macOS version, such as 11.0')


def _universal(origin: str) -> BuildError:
    return BuildError(f"{origin} asks for a universal wheel: build one for arm64 and one for x86_64")
