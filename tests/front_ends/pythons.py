"""Other versions of Python."""

import shutil
import sys
from pathlib import Path

from support import run


def python_of(version):
    """Give pyenv's interpreter if there is one. Otherwise uv finds or fetches one."""
    if (beside := Path(sys.executable).parents[1] / f"python{version}" / "bin" / "python").exists():
        return beside  # from scripts/environment.py
    root = run("pyenv", "root").stdout.strip() if shutil.which("pyenv") else "/nowhere"
    return next(Path(root).glob(f"versions/{version}.*/bin/python"), version)
