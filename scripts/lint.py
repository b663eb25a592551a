"""Runs ruff on all code, and mypy on the source."""

from environment import development_python, run

python = development_python()
run(python, "-m", "ruff", "check")
run(python, "-m", "ruff", "format", "--check")
run(python, "-m", "mypy")
