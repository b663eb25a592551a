from pathlib import Path

import pytest
from support import Project


@pytest.fixture(scope="session")
def calls_wheel(tmp_path_factory):
    source = (Path(__file__).parent / "kernels" / "calls.py").read_bytes()
    keys = {"targets": ["cpu", "opencl"], "cpu": {"levels": ["x86-64", "x86-64-v3"]}}
    return Project.make(tmp_path_factory.mktemp("calls"), {"kernels/calls.py": source}, **keys).wheel()


@pytest.fixture(scope="session")
def calls(calls_wheel, install):
    """The kernels of kernels/calls.py, installed as `demo.ops`."""
    return install(calls_wheel)
