"""TileLang's environment, the cache, the other front ends, and what goes wrong."""

import os
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import Project, Site, cli, make_venv

from tests.cmake.rig import HEAD, CMakeProject

SOURCE = """
import tilelang
import tilelang.language as T
import torch
from numbers_of import FACTOR

@tilelang.jit(out_idx=[-1])
def make(size, factor):
    @T.prim_func
    def kernel(x: T.Tensor((size,), torch.float32), out: T.Tensor((size,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(size):
                out[i] = x[i] * factor

    return kernel

scaled, doubled = make(32, FACTOR), make(32, 2)

def reference(x: torch.Tensor) -> torch.Tensor:
    return torch.mul(x, FACTOR)
"""
FILES = {"kernels/ops.py": SOURCE, "numbers_of.py": "FACTOR = 3"}
CUDA = {"targets": ["cuda"], "cuda": {"archs": ["sm_80"]}}


def make(root, files=FILES, **keys):
    return Project.make(root, files, **{"compiler": "tilelang>=0.1.16", **keys})


def library_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return archive.read(next(name for name in archive.namelist() if ".kernels." in name))


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """That of an environment which two builds asked for at once."""
    folder = tmp_path_factory.mktemp("first")
    projects = [make(folder / name) for name in "ab"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(Project.wheel, projects)
    assert library_of(first) == library_of(second)
    (environment,) = Path(os.environ["TVM_BUILDHOOK_CACHE_DIR"]).glob("environments/*/finished")
    assert not list(environment.parent.glob("lib/*/site-packages/torch*"))
    return environment.with_name("bin") / "python"


def test_the_cache_and_the_sdist(tmp_path, python, install):
    project = make(tmp_path)
    project.wheel()
    project.wheel()
    assert "0 compiled" in project.last.stderr and "running the sources" not in project.last.stderr
    project.write({"numbers_of.py": "FACTOR = 5"})
    site = install(project.wheel())
    assert "1 compiled, 1 cached" in project.last.stderr
    site.run(
        "import numpy as np; from demo import ops; assert ops.scaled(np.ones(32, 'float32')).sum() == 160"
    )
    with tarfile.open(project.sdist()) as archive:
        assert {"demo-1.0/kernels/ops.py", "demo-1.0/numbers_of.py"} <= set(archive.getnames())


@pytest.mark.long
def test_the_same_bytes_from_another_place_and_for_another_platform(tmp_path, python):
    link = tmp_path / "elsewhere"
    link.symlink_to(python.parent.parent)
    cold = {"cache-dir": str(tmp_path / "cache"), "compiler-python": str(link / "bin" / "python")}
    project = make(tmp_path / "one", **CUDA)
    assert library_of(project.wheel()) == library_of(make(tmp_path / "other", **CUDA).wheel(cold))
    assert not (tmp_path / "cache" / "environments").exists()
    assert library_of(project.wheel({"platform": "win_amd64"})).startswith(b"MZ")


@pytest.mark.long
def test_an_editable_rebuild_keeps_the_users_environment(tmp_path, python):
    project, cache = make(tmp_path / "project"), {"TVM_BUILDHOOK_CACHE_DIR": tmp_path / "cache"}
    project.hook("build_editable", tmp_path / "dist", {"compiler-python": str(python)}, env=cache)
    site = Site(sys.executable, tmp_path / "site").install(*tmp_path.glob("dist/*.whl"))
    project.write({"numbers_of.py": "FACTOR = 5"})
    call = "import numpy as np; from demo import ops; assert ops.scaled(np.ones(32, 'float32')).sum() == 160"
    site.run(f"import site; site.addsitedir('.'); {call}", env=cache)
    assert not (tmp_path / "cache" / "environments").exists()


def test_headers_that_a_kernels_flags_name_are_inputs(tmp_path, python):
    source = SOURCE.replace("out_idx=[-1]", "out_idx=[-1], compile_flags='-include ./forced.h'")
    project = make(tmp_path, {**FILES, "kernels/ops.py": source, "forced.h": ""}, **CUDA)
    project.wheel()
    project.write({"forced.h": "#error it has changed"})
    assert "it has changed" in project.error()


def test_cmake(tmp_path, python):
    call = "add_tvm_module(ops SOURCES kernels/ops.py OPTIONS compiler=tilelang==0.1.16 cpu.levels=x86-64)"
    project = CMakeProject(tmp_path).write({**FILES, "CMakeLists.txt": HEAD + call})
    project.configure()
    project.build()
    assert "scaled(x: float32[32]" in cli("inspect", project.out / "libops.so").stdout


def test_a_source_that_hooks_into_the_compiler(tmp_path, python):
    hook = "@tilelang.register_cuda_postproc\ndef _edit(code, _):\n    return code + '\\n#error hooked'\n"
    assert "#error hooked" in make(tmp_path, {**FILES, "kernels/ops.py": SOURCE + hook}, **CUDA).error()


def test_one_build_reports_the_fault_of_each_source(tmp_path, python):
    faults = {
        '__all__ = ["make"]': ['"make" needs size, factor', "list the configurations"],
        "scaled(None)": ["kernels/1.py:21:", "cannot run while it is built"],
        "scaled.get_kernel_source()": ["kernels/2.py:21:", "has no get_kernel_source while it is built"],
        "import einops": ["No module named 'einops'", "compiler-python"],
        "odd = tilelang.compile(scaled.prim_func, target='hip')": ['"odd" names a target'],
    }
    files = {f"kernels/{at}.py": SOURCE + line for at, line in enumerate(faults)}
    message = make(tmp_path, FILES | files).error()
    assert all(word in message for words in faults.values() for word in words), message


@pytest.mark.long
def test_a_source_that_really_uses_pytorch_gets_a_whole_environment(tmp_path, python):
    """With no index, the build can only say which environment it wanted."""
    project = make(tmp_path, {**FILES, "kernels/ops.py": SOURCE + "torch.zeros(1)"})
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": tmp_path, "PIP_CONFIG_FILE": os.devnull}
    message = project.error(env=offline)
    assert all(
        words in message for words in ("-whole-", 'pip install "tilelang==0.1.16"', "compiler-python")
    ), message
    assert not [path for path in python.parents[2].glob("*-whole-*") if path.is_dir()]


@pytest.mark.parametrize(
    ("keys", "settings", "words"),
    [
        (
            {"compiler": "tilelang==0.1.9"},
            {},
            '"tilelang==0.1.9" is not supported: choose from tilelang 0.1.16',
        ),
        ({"compiler": "tilelnag"}, {}, 'did you mean "tilelang"'),
        ({"compiler": "tilelang 1"}, {}, "is not a requirement"),
        ({"targets": ["vulkan"]}, {}, 'not for "vulkan"'),
        ({"runtime": "tvm"}, {}, 'needs runtime = "embedded"'),
        ({}, {"compiler-python": sys.executable}, "has no tilelang"),
        ({}, {"compiler-python": "/no/such/python"}, "is not a program"),
    ],
)
def test_faults_in_the_configuration(tmp_path, keys, settings, words):
    assert words in make(tmp_path, **keys).error(settings)


def test_another_release_in_the_users_environment_is_refused_by_name(tmp_path):
    python = make_venv(tmp_path / "venv", "packaging")
    (site,) = (tmp_path / "venv").glob("lib/*/site-packages")
    Project(site).write({"tilelang-0.1.9.dist-info/METADATA": "Name: tilelang\nVersion: 0.1.9\n"})
    assert "has tilelang 0.1.9" in make(tmp_path / "project").error({"compiler-python": str(python)})
