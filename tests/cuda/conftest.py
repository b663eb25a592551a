import subprocess
from pathlib import Path

import pytest
from cuda.tools import CUDA_INCLUDE, build_gpu_wheel


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_gpu_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def site(wheel, install):
    return install(wheel)


@pytest.fixture(scope="session")
def fake_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    source = Path(__file__).with_name("fake_libcuda.c")
    subprocess.run(["cc", *flags, f"-I{CUDA_INCLUDE}", source, "-o", library], check=True)
    return library
