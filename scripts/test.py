"""Installs what the tests need, and runs them. Its arguments go to pytest."""

import os
import sys

from environment import development_python, install_conda_packages, install_system_packages, run

install_system_packages()
python = development_python()
install_conda_packages(python)
path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
run(
    python,
    "-m",
    "pytest",
    "--numprocesses=auto",
    "--maxprocesses=8",
    "--dist=loadfile",
    "--no-loadscope-reorder",  # tests/conftest.py puts the slowest first
    *sys.argv[1:],
    # Without bytecode, each of the many builds would first compile all of TVM's Python.
    env={"PATH": path, "PYTHONDONTWRITEBYTECODE": ""},
)
