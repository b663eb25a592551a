import sys

import pytest
from support import REPOSITORY, run


@pytest.fixture(scope="session")
def own_dist(tmp_path_factory):
    """A folder with tvm-buildhook's sdist, and the wheel built from that."""
    folder = tmp_path_factory.mktemp("own")
    run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", folder, REPOSITORY)
    return folder
