"""Reads the examples in the README and docs/."""

import re

from support import REPOSITORY, Project, cli


def blocks_of(page):
    """Give each code block's language, the file that its first line names if any, and its text."""
    pattern = r"^```(\w*)\n(?:# ([\w/]+\.(?:py|toml))\n)?(.*?)^```"
    return re.findall(pattern, (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL)


def files_of(*pages):
    return {name: text for page in pages for _, name, text in blocks_of(page) if name}


def readme_project(root):
    """Do as the README says. It names a model, which docs/models.md exports."""
    cli("init", root, "--name", "mykernels")
    (table,) = (text for language, _, text in blocks_of("README.md") if language == "toml")
    written = (root / "pyproject.toml").read_text()
    edited = re.sub(r"\[\[tool\.tvm-buildhook\.modules\]\].*?\n\n", table, written, flags=re.DOTALL)
    project = Project(root)
    project.write({**files_of("README.md", "docs/models.md"), "pyproject.toml": edited})
    return project
