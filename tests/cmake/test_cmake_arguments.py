"""What stops at configure time."""

import sys

import pytest
from support import REPOSITORY, run

from tvm_buildhook import __version__
from tvm_buildhook.frontends.cmake.exchange import Query, write_variables
from tvm_buildhook.frontends.cmake.target import declare_module
from tvm_buildhook.frontends.cmake.toolchain import describe_toolchain, probed_platform
from tvm_buildhook.util.errors import BuildError

from .rig import HEAD, ONE_LEVEL, TOOLS, CMakeProject, answer, kernels


def probe(*triples):
    return b"\0".join(f"tvm-buildhook platform [{triple}]".encode() for triple in triples)


@pytest.fixture
def declare(tmp_path):
    """Ask what CMake would ask for each of the calls, and give the last answer."""
    (tmp_path / "a.py").touch()

    def ask(*calls, triple="x86_64-linux-gnu"):
        (tmp_path / "probe").write_bytes(probe(triple))
        tools = {"compiler": "cc", "msvc": "", "archiver": "ar", "ffi_library": ""}
        describe_toolchain(Query((("probe", str(tmp_path / "probe")), *tools.items())), tmp_path / "tools")
        build = str(tmp_path / "build")
        pairs = [("project", "demo"), ("generator", "Ninja"), ("source_dir", str(tmp_path))]
        pairs += [("binary_dir", build), ("top_binary_dir", build)]
        for call in calls:
            query = Query((*pairs, *(("argument", word) for word in call.split())))
            result = declare_module(query, tmp_path / "tools")
            write_variables(tmp_path / "answer", result)
            pairs.append(("other", str(result["job"])))
        return result

    return ask


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("ops", "SOURCES: is missing"),
        ("SOURCES a.py", "the first argument must name the target"),
        ("../ops SOURCES a.py", "the first argument must name the target"),
        ("ops a.py", '"a.py" follows the name'),
        ("ops SOURCES", "SOURCES needs a value"),
        ("ops SOURCE a.py", 'unknown keyword "SOURCE" (did you mean SOURCES?)'),
        ("ops SOURCES a.py TARGET cpu", 'unknown keyword "TARGET" (did you mean TARGETS?)'),
        ("ops SOURCES a.py TARGETS cpu SYSTEMLIB", "did you mean SYSTEM_LIB?"),
        ("ops SOURCES a.py OPTIONS schedule=none STATIC", 'unknown keyword "STATIC"'),
        ("ops SOURCES a.py system_lib", "did you mean SYSTEM_LIB?"),
        ("ops SOURCES b.py", 'SOURCES: there is no file "b.py"'),
        ("ops SOURCES *.py", "use file(GLOB"),
        ("ops SOURCES a.py DEPENDS .", 'DEPENDS: "." is a folder'),
        ("ops SOURCES a.py TARGETS cdua", 'TARGETS: unknown target "cdua" (did you mean "cuda"?)'),
        ("ops SOURCES a.py TARGETS CPU", 'did you mean "cpu"?'),
        ("ops SOURCES a.py TARGETS metal", 'TARGETS: "metal" needs RUNTIME tvm'),
        ("ops SOURCES a.py RUNTIME", "RUNTIME needs a value"),
        ("ops SOURCES a.py RUNTIME tmv", 'RUNTIME: unknown runtime "tmv"'),
        ("ops SOURCES a.py RUNTIME tvm embedded", '"embedded" follows RUNTIME'),
        ("ops SOURCES a.py RUNTIME tvm RUNTIME tvm", "RUNTIME is given twice"),
        ("ops SOURCES a.py RUNTIME tvm CONSTANTS a.py", "CONSTANTS: need RUNTIME embedded"),
        ("ops SOURCES a.py SHARED SYSTEM_LIB", "SYSTEM_LIB cannot go with SHARED"),
        ("ops SOURCES a.py SYSTEM_LIB PYTHON_MODULE a.b", "SYSTEM_LIB cannot go with PYTHON_MODULE"),
        ("ops SOURCES a.py PREFIX p", "PREFIX needs SYSTEM_LIB"),
        ("ops SOURCES a.py PYTHON_MODULE my-ops", 'PYTHON_MODULE: "my-ops" cannot be imported'),
        ("ops SOURCES a.py OPTIONS fast", '"fast" is not <key>=<value>'),
        ("ops SOURCES a.py OPTIONS cpu.level=x", 'did you mean "cpu.levels"?'),
        ("ops SOURCES a.py OPTIONS cpu.levels=x86-64,v9", 'OPTIONS cpu.levels: unknown CPU level "v9"'),
        ("ops SOURCES a.py OPTIONS schedule=none schedule=auto", '"schedule" is given twice'),
        ("ops SOURCES a.py OPTIONS targets=cuda", "has a keyword of its own: TARGETS"),
        ("ops SOURCES a.py OPTIONS platform=win_amd64", 'unknown option "platform"'),
    ],
)
def test_a_bad_call(declare, call, complaint):
    with pytest.raises(BuildError, match=r"^add_tvm_module\(") as error:
        declare(call)
    assert complaint in str(error.value)


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        ("a SYSTEM_LIB", "b SYSTEM_LIB PREFIX a_", 'the prefix "a_" is that of "a" already'),
        ("a", "a", "of that name already"),
        ("a-b", "a_b", 'in C it has the same name as the module "a-b"'),
        ("a PYTHON_MODULE p.ops", "b PYTHON_MODULE p.Ops.more", 'clashes with "p.ops"'),
    ],
)
def test_modules_that_clash(declare, first, second, complaint):
    with pytest.raises(BuildError, match=complaint):
        declare(f"{first} SOURCES a.py", f"{second} SOURCES a.py")


def test_one_prefix_may_start_another(declare):
    assert declare("ops SYSTEM_LIB SOURCES a.py", "ops_v2 SYSTEM_LIB SOURCES a.py")["type"] == "STATIC"


def test_the_platform_is_never_a_setting_s(declare, monkeypatch):
    monkeypatch.setenv("TVM_BUILDHOOK_PLATFORM", "win_amd64")
    monkeypatch.setenv("_PYTHON_HOST_PLATFORM", "nonsense")
    assert declare("ops SOURCES a.py PYTHON_MODULE p.ops")["library_suffix"] == ".so"


def test_a_dll_needs_no_import_library(declare):
    assert declare("ops SOURCES a.py", triple="x86_64-windows-gnu")["ffi_scope"] == "INTERFACE"


def test_platforms_of_the_probe():
    assert probed_platform(probe("x86_64-macosx1090"), "cc").triple == "x86_64-apple-macosx10.9.0"
    assert probed_platform(probe("aarch64-macosx130300"), "cc").triple == "aarch64-apple-macosx13.3.0"
    assert probed_platform(probe("hexagon-unknown"), "cc").triple == "hexagon-unknown-elf"
    with pytest.raises(BuildError, match="CMAKE_OSX_ARCHITECTURES"):
        probed_platform(probe("x86_64-macosx110000", "aarch64-macosx110000"), "cc")
    with pytest.raises(BuildError, match='cc builds for an unsupported triple "i386-linux-gnu"'):
        probed_platform(probe("i386-linux-gnu"), "cc")


def test_cmake_shows_the_complaint_and_the_call(tmp_path):
    files = {"CMakeLists.txt": f"{HEAD}add_tvm_module(ops SOURCES a.py TARGETS öpencl)", "a.py": ""}
    result = CMakeProject(tmp_path).write(files).configure(check=False)
    assert result.returncode and "CMakeLists.txt:4 (add_tvm_module)" in result.stderr
    assert 'add_tvm_module(ops): TARGETS: unknown target "öpencl" (did you mean "opencl"?)' in result.stderr


def test_finding_the_python_and_the_version(tmp_path, user_python):
    lists = HEAD.replace("CONFIG", "${VERSION} CONFIG")
    project = CMakeProject(tmp_path).write({"CMakeLists.txt": lists})
    result = project.configure(f"-DTVMBuildHook_PYTHON={user_python}", check=False)
    assert result.returncode and "Set TVMBuildHook_PYTHON" in " ".join(result.stderr.split())
    # The first on PATH sees the tool and not its dependencies, and is passed over.
    path = f"{user_python.parent}:{TOOLS}:/usr/bin:/bin"
    project.configure(
        "-DTVMBuildHook_PYTHON=", f"-DVERSION={__version__}", env={"PATH": path, "PYTHONPATH": REPOSITORY}
    )
    assert project.configure("-DVERSION=999", check=False).returncode


def test_a_generated_source_beside_tvm_ffi_s_own_package(tmp_path):
    """The project enables only C++."""
    ffi = run(sys.executable, "-m", "tvm_ffi.config", "--cmakedir").stdout.strip()
    files = {
        "CMakeLists.txt": f"""
cmake_minimum_required(VERSION 3.20)
project(demo LANGUAGES CXX)
find_package(TVMBuildHook CONFIG REQUIRED)
find_package(TVMBuildHook CONFIG REQUIRED)
find_package(tvm_ffi CONFIG REQUIRED PATHS "{ffi}")
set(made "${{CMAKE_BINARY_DIR}}/made/ops.py")
add_custom_command(OUTPUT "${{made}}" COMMAND cp "${{CMAKE_SOURCE_DIR}}/in.txt" "${{made}}")
add_tvm_module(ops SOURCES "${{made}}" {ONE_LEVEL} SYSTEM_LIB)
add_executable(caller caller.c)
target_link_libraries(caller PRIVATE ops tvm_ffi::shared)
""",
        "in.txt": kernels(1),
    }
    project = CMakeProject(tmp_path).write(files)
    project.configure(f"-DPython_EXECUTABLE={sys.executable}")
    project.build()
    assert project.call("caller", "ops_") == [answer(1)]
