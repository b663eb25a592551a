"""The wheel's entry point for PyInstaller, which would not find a library that ctypes opens."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path


def hook_dirs() -> list[str]:
    """Give the support package of each module in the wheel. Each has a hook that names its library."""
    return [
        str(Path(file.locate()).parent)
        for point in metadata.entry_points(group="pyinstaller40")
        if point.module == __name__ and point.dist
        for file in point.dist.files or ()
        if file.match("_*_support/hook-*.py")
    ]
