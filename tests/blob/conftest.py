import shutil

import pytest


@pytest.fixture
def scratch(tmp_path):
    """A folder for gigabytes, which pytest would keep."""
    yield tmp_path
    shutil.rmtree(tmp_path)
