from pathlib import Path

import pytest
from support import Project

KERNELS = {"kernels/k.py": Path(__file__).with_name("kernels.py").read_bytes()}


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    return Project.make(tmp_path_factory.mktemp("interfaces"), KERNELS, targets=["cpu", "opencl"])


@pytest.fixture(scope="session")
def wheel(project):
    return project.wheel()
