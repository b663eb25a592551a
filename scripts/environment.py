"""Sets up what the scripts beside this one need. It uses only the standard library."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
QUIET = {"PIP_DISABLE_PIP_VERSION_CHECK": "1"}  # pip would ask whether it has a newer release

# Debian's names for what the tests run on.
SYSTEM_PACKAGES = (
    "binutils",
    "g++",
    "gcc-aarch64-linux-gnu",
    "gcc-mingw-w64-x86-64-win32",
    "git",
    "libc6-arm64-cross",
    "libc6-dev-arm64-cross",
    "libegl1",
    "libstdc++6-arm64-cross",
    "libvulkan-dev",
    "lld",
    "llvm",
    "make",
    "mesa-vulkan-drivers",
    "musl-tools",
    "ocl-icd-libopencl1",
    "opencl-c-headers",
    "pocl-opencl-icd",
    "qemu-user",
    "spirv-headers",
    "spirv-tools",
    "vulkan-validationlayers",
    "wine",
    "wine64",
)


def run(*command: str | Path, env: dict[str, str] | None = None) -> None:
    """Run a command in the checkout, and end with its status if it fails."""
    words = list(map(str, command))
    print("+", shlex.join(words), flush=True)
    if status := subprocess.call(words, cwd=ROOT, env={**os.environ, **QUIET, **(env or {})}):
        raise SystemExit(status)


def make_venv(folder: Path) -> Path:
    """Give the Python of an environment, which is made unless it exists."""
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True, symlinks=sys.platform != "win32")
    return python


def _is_installed(package: str) -> bool:
    status = subprocess.run(["dpkg-query", "-W", "-f=${Status}", package], capture_output=True, text=True)
    return "ok installed" in status.stdout


def install_system_packages() -> None:
    wanted = [*SYSTEM_PACKAGES, *([] if shutil.which("rustc") else ["rustc"])]
    if not shutil.which("apt-get"):
        print(f"There is no apt-get here. The tests need your system's: {', '.join(wanted)}")
    elif missing := [package for package in wanted if not _is_installed(package)]:
        apt = [*(["sudo"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        run(*apt, "update")
        run(*apt, "install", "--yes", "--no-install-recommends", *missing)


def _from_conda_forge(folder: Path, package: str) -> bool:
    """Install a package into a folder, unless it is there. Say whether it is now."""
    installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)
    if installer and not (folder / "bin").exists():
        run(installer, "create", "--quiet", "--yes", "--prefix", folder, "-c", "conda-forge", package)
    return (folder / "bin").exists()


def install_conda_packages(python: Path) -> None:
    """Put the S3 server of the tests beside that Python, and a free-threaded one in its environment."""
    folder, link = ROOT / ".venv" / "minio", python.with_name("minio")
    if not (link.exists() or shutil.which("minio")):
        if _from_conda_forge(folder, "minio-server"):
            shutil.copy(folder / "bin" / "minio", link)
        else:
            print("There is no micromamba or conda here. The shared cache's tests need minio on PATH.")
    _from_conda_forge(ROOT / ".venv" / "python3.14t", "python-freethreading=3.14")  # or else uv fetches one


def development_python() -> Path:
    """Give the Python of .venv, with this checkout and all its tools installed."""
    python = make_venv(ROOT / ".venv")
    run(python, "-m", "pip", "install", "--quiet", "uv")
    groups = [word for group in ("test", "lint", "benchmarks") for word in ("--group", group)]
    install = ("-m", "uv", "pip", "install", "--quiet", "--python", python)
    run(python, *install, "-e", ".[cache,cluster,cross,cuda,tune]", *groups)
    return python
