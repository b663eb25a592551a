"""Numeric tests on a real NVIDIA GPU: `GPU_TEST_WHEEL=gpukernels-….whl pytest tests/gpu`.

They need that wheel, apache-tvm-ffi, PyTorch and CuPy, and no TVM. Without the variable they build it.
"""

import importlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support import has_nvidia_gpu


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    if not has_nvidia_gpu():
        pytest.skip("needs an NVIDIA GPU")
    wheel = os.environ.get("GPU_TEST_WHEEL")
    if wheel is None:
        from cuda.tools import build_gpu_wheel

        wheel = build_gpu_wheel(tmp_path_factory.mktemp("wheel"))
    folder = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(Path(wheel)) as archive:
        archive.extractall(folder)
    sys.path.insert(0, str(folder))
    yield folder
    sys.path.remove(str(folder))


@pytest.fixture(scope="session")
def torch(site):
    return importlib.import_module("torch")


@pytest.fixture(scope="session")
def cupy(site):
    return importlib.import_module("cupy")


@pytest.fixture(scope="session")
def capability(torch):
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


@pytest.fixture(scope="session")
def ops(site):
    return importlib.import_module("gpukernels.ops")


@pytest.fixture(scope="session", params=["ops", "turing"], ids=["cubin", "ptx"])
def any_ops(site, request):
    return importlib.import_module(f"gpukernels.{request.param}")


@pytest.fixture(scope="session")
def hopper(capability):
    if capability < 90:
        pytest.skip("needs a GPU of sm_90 or later")
    return importlib.import_module("gpukernels.hopper")


@pytest.fixture
def run_python(site):
    """Run a program in a new process that can import the wheel."""

    def run(program):
        path = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
        env = {**os.environ, "PYTHONPATH": path}
        return subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)

    return run
