"""Builds the example's wheel, installs it where there is no TVM, and runs it.

Its arguments go to `pip wheel`, as in `-C targets=cpu`.
"""

import shutil
import sys

from environment import ROOT, make_venv, run

folder = ROOT / "build" / "example"
shutil.rmtree(folder, ignore_errors=True)
python = make_venv(folder / "venv")
pip = (str(python), "-m", "pip", "--quiet")
# tvm-buildhook is not on PyPI, so pip's isolated build gets it from a folder.
run(*pip, "wheel", "--no-deps", "--wheel-dir", folder / "tools", ROOT)
wheel = (*pip, "wheel", "--no-deps", *sys.argv[1:])
run(*wheel, "--find-links", folder / "tools", "--wheel-dir", folder / "dist", ROOT / "example_project")
run(*pip, "install", *(folder / "dist").glob("*.whl"))
run(python, "-m", "example_kernels")
