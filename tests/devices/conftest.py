import importlib

import pytest
from devices import harness


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return harness.load_site("devicekernels", tmp_path_factory.mktemp("devices"))


@pytest.fixture(params=["vulkan", "opencl"])
def device(request):
    return request.param


@pytest.fixture
def ops(site, device):
    yield (harness.import_validated if device == "vulkan" else importlib.import_module)("devicekernels.ops")
    assert harness.validation().new_complaints() == []
