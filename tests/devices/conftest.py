import importlib

import pytest
from devices import harness
from support import has_nvidia_gpu


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return harness.load_site("devicekernels", tmp_path_factory.mktemp("devices"))


@pytest.fixture(params=["vulkan", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not has_nvidia_gpu():
        pytest.skip("needs an NVIDIA GPU")
    return request.param


@pytest.fixture
def ops(site, device):
    yield (harness.import_validated if device == "vulkan" else importlib.import_module)("devicekernels.ops")
    assert harness.validation().new_complaints() == []
