"""A wheel's platform tag, from the libraries that are in it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from ..util.errors import BuildError
from ..util.platforms import GLIBC, MUSL, Platform
from .binary import Needs, read_needs, require_platform

# Any glibc 2.N makes a valid tag, but below 2.34 auditwheel and distributions know only these.
_POLICIES = {"x86_64": (5, 12, 17, 24, 26, 27, 28, 31, 34), "aarch64": (17, 24, 26, 27, 28, 31, 34)}


def wheel_tag(platform: Platform, libraries: Sequence[Path]) -> str:
    """Give the platform's tag if the libraries fit it. If it has none, give the widest that they fit."""
    found = [(library.name, read_needs(library)) for library in libraries]
    for name, needs in found:
        require_platform(needs, platform, name)
        if platform.tag and (excess := _excess(needs, platform)):
            raise BuildError(f"{name} does not fit {platform.tag}: it needs {excess}")
    if platform.tag:
        return platform.tag
    version = max((needs.version for _, needs in found), default=(0, 0))
    if any(needs.libraries for _, needs in found) and platform.os == "linux":
        return f"linux_{platform.arch}"  # until `auditwheel repair` brings them along
    if platform.system == GLIBC:
        version = 2, next((minor for minor in _POLICIES[platform.arch] if minor >= version[1]), version[1])
        return platform.tag_for(version)
    return platform.tag_for(
        max(version, platform.macos if platform.os == "macos" else platform.system.usual_versions[0])
    )


def _excess(needs: Needs, platform: Platform) -> str | None:
    if platform.os == "macos" and needs.version > platform.macos:
        return "macOS {}.{}".format(*needs.version)
    if platform.glibc and needs.version > platform.glibc:
        return "glibc {}.{}".format(*needs.version)
    if (platform.glibc or platform.system == MUSL) and needs.libraries:
        return (
            f"{', '.join(needs.libraries)}. Build for linux_{platform.arch} and run `auditwheel repair`,"
            " or take that out of LDFLAGS"
        )
    return None
