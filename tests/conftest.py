import ctypes
import os
import sysconfig
from unittest import mock

import pytest
from filelock import FileLock
from support import Site, has_nvidia_gpu, make_frameworks_venv, make_venv, run

from tvm_buildhook import emulator
from tvm_buildhook.util.telemetry import OPT_OUTS

# Before any test's file imports a tool. pip and pyright would ask whether they have a newer release.
os.environ.update(OPT_OUTS, PIP_DISABLE_PIP_VERSION_CHECK="1", PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
os.environ["TBH_VERIFY_PASSES"] = "1"  # see tir/verifier.py
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy's threads spin as each of a run's many processes starts

SLOWEST_FOLDERS = ("libraries", "models", "meaning", "front_ends", "devices", "cmake", "cache", "machines")


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no core waits for one at the end. A folder stays together."""
    ranks = {name: rank for rank, name in enumerate(SLOWEST_FOLDERS)}
    items.sort(key=lambda item: ranks.get(item.path.parent.name, len(ranks)))


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _own_settings(shared_folder):
    """Builds share one cache for the run, and see none of the developer's settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("TVM_BUILDHOOK_")]:
            patch.delenv(name)
        patch.setenv("TVM_BUILDHOOK_CACHE_DIR", str(shared_folder / "cache"))
        yield


@pytest.fixture(scope="module", autouse=True)
def _unoptimized_where_caches_are_new(request):
    """These tests compile the runtime again and again, and are not about its code."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("cache", "machines"):
            patch.setenv("CFLAGS", "-O0")
        yield


@pytest.fixture(scope="session")
def cuda():
    """Loads the emulator here unless there is a GPU, and gives the variables that a child needs for it."""
    if has_nvidia_gpu():
        yield {}
        return
    with emulator.installed() as variables:
        with mock.patch.dict(os.environ, variables):
            ctypes.CDLL(variables["LD_LIBRARY_PATH"].split(os.pathsep)[0] + "/libcuda.so.1")
        yield variables


@pytest.fixture(autouse=True)
def _cuda_where_marked(request):
    """The children of other tests find no emulator."""
    if request.node.get_closest_marker("cuda"):
        for name, value in request.getfixturevalue("cuda").items():
            request.getfixturevalue("monkeypatch").setenv(name, value)


@pytest.fixture(scope="session")
def user_python(tmp_path_factory):
    """The Python of an author's user: the newest NumPy, and nothing of TVM's."""
    return make_venv(tmp_path_factory.mktemp("user") / "venv", "numpy")


@pytest.fixture(scope="session")
def ffi_python(tmp_path_factory):
    """The same with the newest tvm-ffi."""
    return make_venv(tmp_path_factory.mktemp("ffi") / "venv", "apache-tvm-ffi", "numpy")


@pytest.fixture(scope="session")
def install(user_python, ffi_python, tmp_path_factory):
    """Gives a new `Site` with the wheels in it."""
    return lambda *wheels: Site(user_python, tmp_path_factory.mktemp("site"), ffi_python).install(*wheels)


@pytest.fixture(scope="session")
def frameworks_python(shared_folder):
    """A Python with PyTorch and JAX, and no TVM."""
    with FileLock(shared_folder / "frameworks.lock"):
        return make_frameworks_venv(shared_folder / "frameworks")


@pytest.fixture(scope="session")
def python_with_both(frameworks_python, tmp_path_factory):
    """A Python that has the packages of the tests, and after them the frameworks."""
    both = make_venv(tmp_path_factory.mktemp("both") / "venv", "pip")
    theirs = run(
        frameworks_python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"
    ).stdout.strip()
    (packages,) = both.parent.parent.glob("lib/*/site-packages")
    folders = sysconfig.get_path("purelib"), theirs
    (packages / "both.pth").write_text(f"import site; list(map(site.addsitedir, {folders!r}))")
    return both
