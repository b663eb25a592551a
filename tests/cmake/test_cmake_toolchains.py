"""Toolchain files: the platform is the compiler's."""

import re
import shutil

import pytest
from platforms.foreign import download_ffi
from support import run

from tvm_buildhook.frontends.cmake.archive import add_members
from tvm_buildhook.frontends.cmake.toolchain import CMakeToolchain
from tvm_buildhook.util.resources import package_folder

from .rig import HEAD, ONE_LEVEL, CMakeProject, answer, kernels

LISTS = f"""{HEAD}
add_tvm_module(one SOURCES 1.py {ONE_LEVEL} SYSTEM_LIB)
add_tvm_module(two SOURCES 2.py {ONE_LEVEL} SYSTEM_LIB)
add_tvm_module(shared SOURCES 2.py {ONE_LEVEL})
add_executable(caller caller.c)
target_link_libraries(caller PRIVATE one two)
target_link_options(caller PRIVATE LINKER:--gc-sections)
"""


def cross_build(folder, toolchain, *options, lists=LISTS, env=None):
    files = {"CMakeLists.txt": lists, "toolchain.cmake": toolchain, "1.py": kernels(1), "2.py": kernels(2)}
    project = CMakeProject(folder / "project").write(files)
    env = {"TVM_BUILDHOOK_PLATFORM": "manylinux_2_28_x86_64", **(env or {})}  # which must not count
    project.configure(f"-DCMAKE_TOOLCHAIN_FILE={project.root / 'toolchain.cmake'}", *options, env=env)
    project.build(env=env)
    return project


def test_linux_on_arm(tmp_path):
    """The file does not name the processor, as many do not."""
    toolchain = "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)"
    lists = re.sub(r"add_tvm_module\(two.*| two", "", LISTS)
    ffi = download_ffi("manylinux_2_28_aarch64", tmp_path)
    project = cross_build(tmp_path, toolchain, f"-DTVMBuildHook_FFI_LIBRARY={ffi}", lists=lists)
    command = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", project.out / "caller")
    result = run(*command, "one_", f"@{project.out / 'libshared.so'}")
    assert result.stdout.splitlines() == [answer(1), answer(2)]


@pytest.mark.long
def test_windows_with_mingw(tmp_path):
    toolchain = "set(CMAKE_SYSTEM_NAME Windows)\nset(CMAKE_C_COMPILER x86_64-w64-mingw32-gcc)"
    dll = download_ffi("win_amd64", tmp_path)
    project = cross_build(tmp_path, toolchain, f"-DTVMBuildHook_FFI_LIBRARY={dll.with_suffix('.lib')}")
    shutil.copy(dll, project.out)
    wine = {"WINEPREFIX": tmp_path / "wine", "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
    try:
        result = run("wine", "caller.exe", "one_", "two_", "@libshared.dll", cwd=project.out, env=wine)
    finally:
        run("wineserver", "--kill", env=wine, check=False)  # the one of this prefix
        run("wineserver", "--wait", env=wine, check=False)
        shutil.rmtree(tmp_path / "wine", ignore_errors=True)
    assert result.stdout.splitlines() == [answer(1), answer(2), answer(2)]

    # Microsoft's archiver has other options, and LLVM has one that takes them.
    native, library = project.out / "one.tvm" / "native", tmp_path / "kernels.lib"
    names = (native / "kernels.txt").read_text().split()
    for name in names:
        add_members(CMakeToolchain("x86_64-pc-windows-msvc", True, "llvm-lib", ""), library, native, [name])
    index = run("llvm-nm", "--print-armap", library).stdout
    assert sorted(re.findall(r"^one_tbh_unit_\w+ in (?:.*/)?(\S+)", index, re.MULTILINE)) == sorted(names)


def test_a_system_lib_for_macos_links(tmp_path):
    """Nothing here can run it. The link shows that the archive is whole and its constructor is kept."""
    zig = package_folder("ziglang") / "zig"
    # To link CMake's test program, zig would spend a minute on its runtime libraries.
    no_link = 'case " $* " in *" -c "*) ;; *) exit 1;; esac\n'
    scripts = {
        "cc": f'{no_link}exec "{zig}" cc -target aarch64-macos.13.0 -fno-sanitize=all',
        "ar": f'exec "{zig}" ar',
        "ranlib": f'exec "{zig}" ranlib',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f'#!/bin/sh\n{script} "$@"\n')
        (tmp_path / name).chmod(0o755)
    toolchain = f"""
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_COMPILER "{tmp_path}/cc")
set(CMAKE_AR "{tmp_path}/ar")
set(CMAKE_RANLIB "{tmp_path}/ranlib")
set(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool)
"""
    lists = f"""{HEAD}
add_tvm_module(one SOURCES 1.py {ONE_LEVEL} SYSTEM_LIB)
get_target_property(libraries one INTERFACE_LINK_LIBRARIES)
file(WRITE "${{CMAKE_BINARY_DIR}}/libraries" "${{libraries}}")
"""
    project = cross_build(tmp_path, toolchain, lists=lists, env={"ZIG_GLOBAL_CACHE_DIR": tmp_path / "zig"})
    (anchor,) = re.findall(r"-Wl,-u,(\w+)", (project.out / "libraries").read_text())
    options = ("-arch", "arm64", "-platform_version", "macos", "13.0", "13.0", "-dylib", "-dead_strip")
    link = ("ld.lld", "-flavor", "darwin", *options, "-undefined", "dynamic_lookup", "-u", anchor)
    run(*link, "libone.a", "-o", "held.dylib", cwd=project.out)
    undefined = run("llvm-nm", "--undefined-only", project.out / "held.dylib").stdout.split()
    assert "_dlsym" in undefined  # with which the constructor looks for tvm-ffi
    assert not [name for name in undefined if "tbh" in name or "TVM" in name]
