import pytest
from support import make_venv


@pytest.fixture(scope="session")
def oldest_cmake(tmp_path_factory):
    python = make_venv(tmp_path_factory.mktemp("cmake") / "venv", "cmake==3.20.*")
    return next(python.parent.parent.glob("lib/*/site-packages/cmake/data/bin/cmake"))
