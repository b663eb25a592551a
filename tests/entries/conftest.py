from pathlib import Path

import pytest
from support import Project

KERNELS = {"kernels/library.py": (Path(__file__).parent / "kernels" / "library.py").read_bytes()}
KEYS = {"leading_axes": {"norm": "rows"}, "read_only": {"count_bytes": ["text"]}}


@pytest.fixture(scope="session")
def library_project(tmp_path_factory):
    root = tmp_path_factory.mktemp("entries")
    project = Project.make(root, KERNELS, targets=["cpu", "opencl", "vulkan"], **KEYS)
    project.built = project.wheel()
    return project


@pytest.fixture(scope="session")
def library(library_project, install):
    """The kernels of kernels/library.py, installed as `demo.ops`."""
    return install(library_project.built)
