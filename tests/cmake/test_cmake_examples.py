"""The example in its CMake forms, built by the tool as it is installed from its own wheel."""

import os
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest
from support import REPOSITORY, Project, run

from .rig import HEAD, TOOLS, CMakeProject, kernels


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Give the environment in which the installed tool comes before the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "uv", "--quiet", "pip", "install", "--no-deps", "--target", folder, REPOSITORY,
        "--python", sys.executable)  # fmt: skip
    return {"PYTHONPATH": folder, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def example(tmp_path):
    ignored = shutil.ignore_patterns("build", "dist", "__pycache__")
    return shutil.copytree(REPOSITORY / "example_project", tmp_path / "example", ignore=ignored)


def test_the_example_through_scikit_build_core(installed, example, install):
    """The wheel is built from the sdist, which must hold the kernels of the parent folder."""
    run(sys.executable, "-m", "build", "--no-isolation", cwd=example / "cmake", env=installed)
    (wheel,) = example.glob("cmake/dist/*.whl")
    assert "-py3-none-" in wheel.name
    site = install(wheel)
    run(sys.executable, "-m", "uv", "pip", "install", "--target", site.folder, "--no-deps", "ml_dtypes")
    lines = run(site.python, "-m", "example_kernels", cwd=site.folder).stdout.splitlines()
    assert sum(line.endswith(" ok") for line in lines) >= 4 * 3  # on the CPU, OpenCL and Vulkan
    dynamic = run("readelf", "-d", site.library("example_kernels")).stdout
    assert "PATH" not in dynamic and "tvm_ffi" not in dynamic


def test_the_generated_module_is_our_backend_s(installed, tmp_path):
    def files(wheel):
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if ".dist-info/" not in name and name[-1] != "/"]
            return {name: None if name.endswith(".so") else archive.read(name) for name in names}

    project = Project.make(tmp_path, {"kernels/1.py": kernels(1)})
    ours = files(project.wheel())
    pyproject = (tmp_path / "pyproject.toml").read_text()
    project.write(
        {
            "pyproject.toml": pyproject.replace("tvm_buildhook.build", "scikit_build_core.build"),
            "CMakeLists.txt": f"{HEAD}add_tvm_module(ops SOURCES kernels/1.py OPTIONS cpu.levels=x86-64 "
            "PYTHON_MODULE demo.ops)",
        }
    )
    run(
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--wheel",
        "-o",
        "theirs",
        cwd=tmp_path,
        env=installed,
    )
    assert files(next(tmp_path.glob("theirs/*.whl"))) == ours


def test_an_environment_that_is_not_on_path(installed, tmp_path):
    """The package's folder leads to its Python."""
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    shutil.copytree(installed["PYTHONPATH"], packages, dirs_exist_ok=True)
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "CMakeLists.txt").write_text(HEAD)
    found = f"-DTVMBuildHook_DIR={packages}/tvm_buildhook/cmake"
    run(TOOLS / "cmake", "-B", "build", found, cwd=tmp_path, env={"PATH": "/usr/bin:/bin", "PYTHONPATH": ""})


@pytest.mark.parametrize(
    ("language", "printed"), [("c", "add: 11 22 33\n"), ("cpp", "add: 11 22 33\nsoftmax: 0.09 0.245 0.665\n")]
)
def test_an_example_starts_where_it_is_installed(installed, example, tmp_path, language, printed):
    options = {"cwd": example / language, "env": installed}
    folder = run(sys.executable, "-m", "tvm_buildhook", "cmake-dir", **options).stdout.strip()
    assert folder.startswith(str(installed["PYTHONPATH"]))
    run(TOOLS / "cmake", "-S", ".", "-B", "build", f"-DTVMBuildHook_DIR={folder}", **options)
    run(TOOLS / "cmake", "--build", "build", **options)
    run(TOOLS / "cmake", "--install", "build", "--prefix", tmp_path / "prefix", **options)
    shutil.rmtree(example)
    program = tmp_path / "prefix/bin/example"
    assert run("env", "-i", program).stdout == printed
    assert not re.search("tvm|python|PATH", run("readelf", "-d", program).stdout)


def test_a_program_that_calls_tvm_ffi_gets_it_from_the_target(example):
    """The program is the C++ example of release 0.1.0."""
    shutil.copy(Path(__file__).with_name("with_tvm_ffi.cc"), example / "cpp/main.cc")
    project = CMakeProject(example / "cpp")
    project.configure()
    project.build()
    assert project.call("example") == ["add: 11 22 33", "softmax: 0.09 0.245 0.665"]
