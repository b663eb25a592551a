"""The versions of TVM and its companions that we build with."""

from __future__ import annotations

import functools
import sys
import sysconfig
from importlib import metadata

from .errors import BuildError

TVM = "0.27.0.post1"
TVM_FFI = "0.1.14.post1"


def _installed(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def compiler_versions() -> dict[str, str | None]:
    """Give the versions of the packages that can change what a kernel compiles to."""
    return {name: _installed(name) for name in ("apache-tvm", "apache-tvm-ffi", "llvmlite")}


@functools.cache
def tool_versions() -> dict[str, str | None]:
    """Add those that can change only what a source computes."""
    return compiler_versions() | {name: _installed(name) for name in ("ml_dtypes", "numpy")}


def source_environment() -> tuple[object, ...]:
    """Give what a source can learn of its Python without being watched."""
    return sys.version_info[:2], sysconfig.get_platform(), tool_versions()


def check_tvm() -> None:
    """Refuse a TVM that we do not know, and a tvm-ffi that it is known to crash with."""
    tvm, ffi = (tool_versions()[name] for name in ("apache-tvm", "apache-tvm-ffi"))
    if tvm != TVM:
        fault = f"apache-tvm {tvm} is not supported" if tvm else "apache-tvm is not installed"
    elif not (ffi or "").startswith("0.1.14.post"):
        fault = (
            f"apache-tvm {tvm} does not work with apache-tvm-ffi {ffi} (with 0.1.15 and 0.1.16 it crashes)"
        )
    else:
        return
    raise BuildError(f"{fault}. Run: python -m pip install apache-tvm=={TVM} apache-tvm-ffi=={TVM_FFI}")
