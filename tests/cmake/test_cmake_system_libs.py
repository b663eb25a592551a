"""Many modules in one program, under each linker, installed, and from C."""

import os
import re
import sys

import pytest
from support import run

from .rig import HEAD, ONE_LEVEL, CMakeProject, answer, kernels

ODD_PREFIX = 'é "1"; ${x} \\ ??/ '
LINKERS = ("bfd", "gold", "lld")
LISTS = f"""{HEAD}
string(APPEND CMAKE_C_FLAGS " -Wall -Wextra -Werror")
set(CMAKE_EXE_LINKER_FLAGS -Wl,--gc-sections,--as-needed)
set(CMAKE_SHARED_LINKER_FLAGS -Wl,--gc-sections,--as-needed)
set(both TARGETS cpu opencl {ONE_LEVEL})
add_tvm_module(one SOURCES 1.py ${{both}} SYSTEM_LIB)
add_tvm_module(odd-one SOURCES 2.py ${{both}} SYSTEM_LIB PREFIX [==[{ODD_PREFIX}]==])
add_tvm_module(bare SOURCES 3.py ${{both}} SYSTEM_LIB PREFIX "")
add_tvm_module(left SOURCES 4.py scalars.py ${{both}})
add_tvm_module(right SOURCES 1.py ${{both}} SHARED)

add_library(middle STATIC empty.c)
target_link_libraries(middle PRIVATE odd-one)
foreach(linker {" ".join(LINKERS)})
  add_library(holder_${{linker}} SHARED holder.c)
  target_link_libraries(holder_${{linker}} PUBLIC bare)
  add_executable(${{linker}} caller.c uses_holder.c)
  target_link_libraries(${{linker}} PRIVATE one middle holder_${{linker}})
  set_property(TARGET ${{linker}} holder_${{linker}} APPEND PROPERTY LINK_OPTIONS -fuse-ld=${{linker}})
endforeach()

add_library(own STATIC own.c)
set_property(TARGET own PROPERTY POSITION_INDEPENDENT_CODE ON)
target_link_libraries(left PRIVATE own)
add_executable(direct direct.c)
target_link_libraries(direct PRIVATE left right odd-one)

install(TARGETS one left EXPORT demo)
install(EXPORT demo NAMESPACE demo:: DESTINATION lib/cmake)
"""
SCALARS = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def größe(new: T.int32, I: T.float32, args: T.bool, default: T.Buffer((1,), "float32")):
    default[0] = T.if_then_else(args, T.call_extern("float32", "times", new, I), T.float32(0))
"""
DIRECT = """
#include <stdio.h>
#include "left.h"
#include "right.h"
#include "odd-one.h"

int main(void) {
  float one = 1, result = 0;
  int64_t size = 1;
  DLTensor in = {&one, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, NULL, 0}, out = in;
  out.data = &result;
#define SHOW(call) printf("%d ", call), printf("%g\\n", result)
  SHOW(left_add(&in, &in, &out));
  SHOW(right_add(&in, &in, &out));
  SHOW(odd_one_scale(&in, &out));
  SHOW(left_größe(3, 0.5, true, &out));
  in.dtype.bits = 64;
  SHOW(left_add(&in, &in, &out));
  puts(ODD_ONE_SYSTEM_LIB_PREFIX);
  return 0;
}
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {
        "CMakeLists.txt": LISTS,
        **{f"{number}.py": kernels(number) for number in (1, 2, 3, 4)},
        "scalars.py": SCALARS,
        "direct.c": DIRECT,
        "own.c": "float times(int a, float b) { return a * b; }",
        "empty.c": "int unused;",
        "holder.c": "void hold(void) {}",
        "uses_holder.c": "void hold(void); __attribute__((constructor)) static void use(void) { hold(); }",
    }
    project = CMakeProject(tmp_path_factory.mktemp("modules")).write(files)
    project.configure()
    project.build()
    return project


@pytest.mark.parametrize("linker", LINKERS)
def test_each_module_gives_its_own_answer(project, linker):
    shared = [f"@{project.out / name}" for name in ("libleft.so", "libright.so")]
    result = run(project.out / linker, "--opencl", "one_", ODD_PREFIX, "", *shared)
    assert result.stdout.splitlines() == [answer(number, opencl=True) for number in (1, 2, 3, 4, 1)]
    assert "SystemLib" not in result.stderr  # its warning about a name that is registered twice


def test_the_header_reaches_each_module_s_own_kernel(project):
    assert project.call("direct") == ["0 6", "0 3", "0 2", "0 1.5", "-1 1.5", ODD_PREFIX]


def test_a_program_needs_tvm_ffi_only_if_it_calls_it(project):
    def needs(name):
        return set(re.findall(r"NEEDED.*\[(\w+)", run("readelf", "-d", project.out / name).stdout))

    assert "libtvm_ffi" in needs("bfd")
    for name in ("direct", "libleft.so", "libholder_bfd.so", "libholder_gold.so", "libholder_lld.so"):
        assert needs(name) <= {"libleft", "libright", "libc", "libm", "libdl", "libpthread", "ld"}


def test_a_system_lib_that_comes_before_tvm_ffi(project, install):
    def check(path):
        import ctypes

        holder = ctypes.CDLL(path)
        import tvm_ffi

        assert holder.bare_runtime_register() == 0
        ones = np.ones(4, "float32")  # noqa: F821
        tvm_ffi.system_lib("").add(ones, ones, ones)
        assert ones.tolist() == [5] * 4

    install().run(check, str(project.out / "libholder_bfd.so"))


def test_a_static_library_defines_only_prefixed_names(project):
    listing = run("nm", "--defined-only", "--extern-only", project.out / "libone.a").stdout
    strong = re.findall(r"^\w+ [^WV] (\S+)$", listing, re.MULTILINE)
    assert {"__tvm_ffi_one_add", "one___tvm_dev_mblob"} <= set(strong)
    assert [name for name in strong if not name.startswith(("one_", "__tvm_ffi_one_"))] == []


def test_a_plug_in_that_holds_a_system_lib_may_be_closed(project, install):
    def check(path):
        import _ctypes
        import ctypes

        import tvm_ffi

        _ctypes.dlclose(ctypes.CDLL(path)._handle)
        ones = np.ones(4, "float32")  # noqa: F821
        tvm_ffi.system_lib("").add(ones, ones, ones)
        assert ones.tolist() == [5] * 4

    install().run(check, str(project.out / "libholder_bfd.so"))


def test_installed_targets_serve_another_project(project, tmp_path, install):
    run(project.cmake, "--install", project.out, "--prefix", tmp_path / "first place")
    prefix = (tmp_path / "first place").rename(tmp_path / "moved here")
    for file in prefix.rglob("*.cmake"):
        assert not any(folder in file.read_text() for folder in (str(project.root), sys.prefix))
    lists = f"""{HEAD}
include("{prefix}/lib/cmake/demo.cmake")
add_executable(caller caller.c includes.c)
target_link_libraries(caller PRIVATE demo::one demo::left)
add_tvm_module(rival SOURCES 2.py {ONE_LEVEL} SYSTEM_LIB PREFIX one_)
add_executable(clash EXCLUDE_FROM_ALL caller.c)
target_link_libraries(clash PRIVATE demo::one rival)
foreach(name first copy other)
  add_library(${{name}} SHARED empty.c)
endforeach()
target_link_libraries(first PRIVATE demo::one)
target_link_libraries(copy PRIVATE demo::one)
target_link_libraries(other PRIVATE rival)
"""
    files = {"CMakeLists.txt": lists, "includes.c": "#include <one.h>\n#include <left.h>", "2.py": kernels(2)}
    consumer = CMakeProject(tmp_path / "consumer").write({**files, "empty.c": "int unused;"})
    consumer.configure()
    consumer.build()
    assert consumer.call("caller", "one_", f"@{prefix}/lib/libleft.so") == [answer(1), answer(4)]

    # No configure step sees both of these prefixes, so the refusal is the linker's.
    clash = consumer.build("--target", "clash", check=False)
    assert clash.returncode and re.search(r"multiple definition of .__tvm_ffi_one_add", clash.stdout)

    def add_after_loading(*paths):
        import ctypes

        import tvm_ffi

        for path in paths:
            ctypes.CDLL(path)
        ones = np.ones(4, "float32")  # noqa: F821
        tvm_ffi.system_lib("one_").add(ones, ones, ones)

    first, copy, other = (str(consumer.out / f"lib{name}.so") for name in ("first", "copy", "other"))
    install().run(add_after_loading, first, copy)
    assert (
        "two different system-libs"
        in install().run(add_after_loading, first, other, copy, check=False).stderr
    )


@pytest.mark.long
def test_output_is_the_same_in_any_folder(tmp_path):
    lists = f"""{HEAD}
add_tvm_module(static SOURCES 1.py CONSTANTS 1.py {ONE_LEVEL} SYSTEM_LIB)
add_tvm_module(shared SOURCES 1.py {ONE_LEVEL})
"""
    # An archiver that records dates, as on many systems.
    archiver = tmp_path / "ar"
    archiver.write_text('#!/bin/sh\nkeys=$1; shift; exec ar "${keys}U" "$@"\n')
    archiver.chmod(0o755)
    outputs = []
    for folder, mask in (("one", 0o022), ("another place", 0o077)):
        project = CMakeProject(tmp_path / folder).write({"CMakeLists.txt": lists, "1.py": kernels(1)})
        project.configure("-DCMAKE_BUILD_TYPE=Debug", f"-DCMAKE_AR={archiver}")
        project.build(env={"SOURCE_DATE_EPOCH": 1_000_000_000}, umask=mask)
        names = ("libstatic.a", "libshared.so", "static.tvm/include/static.h")
        outputs.append([(project.out / name).read_bytes() for name in names])
    assert outputs[0] == outputs[1]
    assert not any(os.fsencode(tmp_path) in output for output in outputs[0])
