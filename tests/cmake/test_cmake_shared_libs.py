"""Where a shared library goes, how it is linked, and what it may leave unresolved."""

import re

import pytest
from support import Site, run

from .rig import HEAD, ONE_LEVEL, CMakeProject, kernels

MODULE = f"{HEAD}add_tvm_module(ops SOURCES ops.py {ONE_LEVEL} PYTHON_MODULE demo.ops)\n"
CALLS_OUT = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def add(a: T.Buffer((1,), "float32"), b: T.Buffer((1,), "float32"), out: T.Buffer((1,), "float32")):
    out[0] = T.call_extern("float32", "elsewhere", a[0] + b[0])
"""


def one_plus_one(python, folder):
    def add():
        import numpy as np
        from demo import ops

        a, out = np.ones(1, "float32"), np.zeros(1, "float32")
        ops.add(a, a, out)
        print(out[0])

    return float(Site(python, folder).run(add).stdout)


@pytest.mark.long
def test_each_configuration_is_beside_its_module(tmp_path, user_python):
    project = CMakeProject(tmp_path, generator="Ninja Multi-Config")
    project.write({"CMakeLists.txt": MODULE, "ops.py": kernels(1)})
    project.configure("-DCMAKE_DEBUG_POSTFIX=d", "-DCMAKE_RELEASE_POSTFIX=r")
    for number, config in enumerate(["Debug", "Release", "Debug"], 1):
        project.write({"ops.py": kernels(number)})
        project.build("--config", config)
        assert one_plus_one(user_python, project.out / "ops.tvm" / "python") == 2 + number
    run(project.cmake, "--install", project.out, "--config", "Debug", "--prefix", tmp_path / "prefix")
    assert one_plus_one(user_python, tmp_path / "prefix") == 5

    project.configure("-DCMAKE_CROSS_CONFIGS=all", "-DCMAKE_CONFIGURATION_TYPES=Debug;Release")
    project.build("--target", "all:all")
    for config in ("Debug", "Release"):
        assert one_plus_one(user_python, project.out / "ops.tvm" / f"python-{config}") == 5


def test_a_projects_own_output_folder_and_the_link_options(tmp_path, user_python):
    project = CMakeProject(tmp_path, generator="Unix Makefiles")
    project.write({"CMakeLists.txt": MODULE, "ops.py": kernels(1)})
    project.configure(
        "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY_RELEASE={tmp_path}/lib"
    )
    project.build()
    site = Site(user_python, project.out / "ops.tvm" / "python")
    assert one_plus_one(user_python, site.folder) == 3
    headers = run("readelf", "--wide", "--program-headers", "--dynamic", "--notes", site.library()).stdout
    assert re.search(r"GNU_STACK .* RW  0x", headers) and "GNU_RELRO" in headers
    assert "SYMBOLIC" in headers and "BIND_NOW" in headers and "Build ID" not in headers


@pytest.mark.parametrize("kind", ["STATIC", "SHARED"])
def test_a_python_module_must_resolve_every_symbol(tmp_path, user_python, kind):
    files = {"ops.py": CALLS_OUT, "more.c": "float elsewhere(float x) { return 10 * x; }"}
    project = CMakeProject(tmp_path).write({**files, "CMakeLists.txt": MODULE})
    project.configure()
    for _ in range(2):  # the failure leaves no library that would pass for finished
        failed = project.build(check=False)
        assert failed.returncode and "nothing defines elsewhere" in failed.stdout
        assert "target_link_libraries(ops PRIVATE ...)" in failed.stdout

    more = f"add_library(more {kind} more.c)\ntarget_link_libraries(ops PRIVATE more)\n"
    project.write({"CMakeLists.txt": MODULE + more}).build()
    assert one_plus_one(user_python, project.out / "ops.tvm" / "python") == 20


def test_a_plain_library_may_leave_a_symbol_to_its_program(tmp_path):
    lists = f"{HEAD}add_tvm_module(ops SOURCES ops.py {ONE_LEVEL})"
    project = CMakeProject(tmp_path).write({"CMakeLists.txt": lists, "ops.py": CALLS_OUT})
    project.configure()
    assert "warning: libops.so loads only into a program that defines elsewhere" in project.build().stdout
    assert (project.out / "libops.so").is_file()
