"""Libraries built with runtime = "tvm", under the real TVM and without it."""

# ruff: noqa: F821  # `np` and `raises` are given to the functions that a Site runs

import json
import sys

import pytest
from support import ADD, REPOSITORY, Project, Site, cli, run, write_files

from tvm_buildhook.blob.format import DevicePayload, ShaderPayload

PARALLEL = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def reverse(x_handle: T.handle, y_handle: T.handle):
    m = T.int64()
    x = T.match_buffer(x_handle, (m,), "float32")
    y = T.match_buffer(y_handle, (m,), "float32")
    scratch = T.alloc_buffer((m,), "float32")
    for i in T.parallel(m):
        scratch[i] = x[i]
    for i in T.parallel(m):
        y[i] = scratch[m - 1 - i]
"""
THREADED = """
from tvm.script import tirx as T

@T.prim_func(s_tir=True)
def twice(x: T.Buffer((256,), "float32"), y: T.Buffer((256,), "float32")):
    for block in T.thread_binding(4, "blockIdx.x"):
        for thread in T.thread_binding(64, "threadIdx.x"):
            y[block * 64 + thread] = x[block * 64 + thread] * T.float32(2)
"""
WIDE_ADD = ADD.replace("float32", "float64")
CPU_FILES = {"kernels/add.py": ADD, "kernels/parallel.py": PARALLEL, "kernels/wide.py": WIDE_ADD}
# Each target's kind in the blob, and DLPack's code for its device.
DEVICES = {
    "cuda": ("cuda", 2),
    "opencl": ("opencl", 4),
    "vulkan": ("vulkan", 7),
    "rocm": ("hip", 10),
    "metal": ("metal", 8),
    "webgpu": ("webgpu", 15),
}


@pytest.fixture(scope="module")
def cpu_site(tmp_path_factory, install):
    """Built by the command line, as the other is by the backend."""
    levels = {"levels": ["x86-64", "x86-64-v2"]}
    project, site = (
        Project.make(tmp_path_factory.mktemp("cpu"), CPU_FILES, runtime="tvm", cpu=levels),
        install(),
    )
    cli("build", project.root, "-o", site.folder)
    return site


@pytest.fixture(scope="module")
def gpu_wheel(tmp_path_factory):
    files = {"kernels/add.py": ADD, "kernels/threaded.py": THREADED}
    options = {"runtime": "tvm", "targets": ["cpu", *DEVICES], "cuda": {"archs": ["sm_80", "sm_90"]}}
    return Project.make(tmp_path_factory.mktemp("gpu"), files, **options).wheel()


def test_cpu_kernels_run_on_tvm_s_threads(cpu_site):
    def check(library):
        import sys

        from demo import ops

        tvm = sys.modules["tvm"]  # the module imported it
        x, y = np.arange(100_001, dtype="float32")[1:], np.zeros(100_000, "float32")
        ops.reverse(x, y)
        assert (y == x[::-1]).all()
        with raises(TypeError, "add()", "b: float32[n]", "b: float64[n]"):
            ops.add(x, y.astype("int32"), y)
        with raises(TypeError, "add()", "an output is missing"):
            ops.add(x, y)
        wide = np.arange(101.0)
        ops.add(wide[:-1], wide[:-1], wide[1:])
        assert (wide[1:] == 2 * np.arange(100)).all()
        assert ops.runtime.info()["runtime"] == "tvm" and ops.runtime.info()["cpu_level"] == "x86-64-v2"
        assert [name for name in dir(ops.runtime) if name[0] != "_"] == ["info", "torch_ops"]

        a, out = tvm.runtime.tensor(x), tvm.runtime.empty(x.shape)
        tvm.runtime.load_module(library)["add"](a, a, out)
        assert (out.numpy() == 2 * x).all()

        # After the first call, TVM's tensors go straight to the library.
        ops.add(a, a, out)
        called = []
        sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
        ops.add(a, a, out)
        sys.setprofile(None)
        assert called == ["add"]

    cpu_site.run(check, str(cpu_site.library()), python=sys.executable)
    symbols = run("nm", "--dynamic", cpu_site.library()).stdout
    assert "__tvm_ffi__library_bin" in symbols and "pthread_create" not in symbols


def test_without_tvm_it_raises(cpu_site):
    def check(library):
        import tvm_ffi

        with raises(ImportError, 'runtime = "tvm"', "No module named 'tvm'"):
            from demo import ops  # noqa: F401
        x = np.zeros(1000, "float32")
        with raises(RuntimeError, "reverse()", "built for TVM's runtime", "import tvm"):
            tvm_ffi.load_module(library).reverse(x, x)

    cpu_site.run(check, str(cpu_site.library()))


def test_a_missing_loader_is_named(gpu_wheel, install):
    def check():
        for _ in range(2):
            with raises(ImportError, "need a TVM runtime that registers ffi.Module.load_from_bytes."):
                from demo import ops  # noqa: F401

    site = install(gpu_wheel)
    assert "need TVM's runtime (No module named 'tvm')" in site.run("import demo.ops", check=False).stderr
    site.run(check, python=site.ffi_python)
    site.run(check, python=sys.executable)


def test_each_loader_gets_upstream_s_bytes(gpu_wheel, install):
    def check(devices, source):
        import ctypes
        import pathlib
        import struct

        import tvm
        import tvm_ffi

        launches, payloads = [], {}
        for target, (kind, _) in devices.items():

            def load(data, target=target):
                payloads.setdefault(target, []).append(bytes(data))
                return tvm_ffi.system_lib("empty")

            tvm_ffi.register_global_func(f"ffi.Module.load_from_bytes.{kind}", load, override=True)
            # Failing the module's imports, host code finds a device function among the global ones.
            launch = lambda *values, target=target: launches.append((target, *values[2:]))  # noqa: E731
            tvm_ffi.register_global_func(f"twice_kernel_{target}", launch)
        tvm_ffi.register_global_func("__tvm_set_device", lambda *_: None, override=True)
        from demo import ops

        def on_device(code):
            """Relabel a NumPy array's DLTensor. Nothing reads its data."""
            capsule = np.zeros(256, "float32").__dlpack__()
            pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(address + 8).value = code
            return tvm_ffi.from_dlpack(capsule)

        for _, code in devices.values():
            ops.twice(on_device(code), on_device(code))
        assert launches == [(target, 4, 64) for target in devices], launches

        # TVM's own payload, for the same kernel under the same name.
        pathlib.Path("threaded.py").write_text(source)
        from threaded import twice

        for target in ("opencl", "metal", "webgpu"):
            built = tvm.tirx.build(twice, tvm.target.Target(target, host="llvm"))
            blob = tvm.get_global_func("runtime.ModulePackImportsToTensor")(built).numpy().tobytes()
            start = blob.index(struct.pack("<Q", len(target)) + target.encode()) + 16 + len(target)
            pathlib.Path(f"{target}.upstream").write_bytes(blob[start:])
        for target, found in payloads.items():
            assert len(found) == 2
            pathlib.Path(f"{target}.ours").write_bytes(found[1])

    site = install(gpu_wheel)
    site.run(check, DEVICES, THREADED, python=sys.executable)

    def read(target, whose="ours"):
        reader = ShaderPayload if target in ("vulkan", "metal", "webgpu") else DevicePayload
        return reader.parse((site.folder / f"{target}.{whose}").read_bytes())

    for target in ("opencl", "metal", "webgpu"):
        ours, upstream = read(target), read(target, "upstream")
        assert ours.fmt == upstream.fmt
        assert repr(ours.functions).replace(f"_kernel_{target}", "_kernel") == repr(upstream.functions)
    ours, upstream = (bytes(read("metal", whose).shaders[0][1]) for whose in ("ours", "upstream"))
    assert ours.replace(b"_kernel_metal", b"_kernel") == upstream
    assert (read("cuda").fmt, read("vulkan").fmt, read("rocm").fmt) == ("fatbin", "vulkan", "hsaco")
    (site.folder / "twice.hsaco").write_bytes(read("rocm").code)
    headers = run("llvm-readelf", "--file-header", "--dyn-syms", site.folder / "twice.hsaco").stdout
    assert all(word in headers for word in ("DYN", "AMDGPU", "twice_kernel_rocm.kd"))


def test_inspect_extracts_each_kind(gpu_wheel, tmp_path):
    report = cli("inspect", gpu_wheel, "--json", "--extract", tmp_path).stdout
    assert '"hip"' in json.dumps(json.loads(report))
    suffixes = {path.suffix for path in tmp_path.rglob("*") if path.is_file()}
    assert suffixes == {".fatbin", ".cl", ".spv", ".hsaco", ".metal", ".wgsl"}


def test_cuda_archs_whose_host_code_differs_are_refused(tmp_path):
    source = f"""
def kernels(target):
    threads = 64 if target.attrs["arch"] == "sm_80" else 128
    import tvm.s_tir
    schedule = tvm.s_tir.Schedule(_add)
    block, thread = schedule.split(*schedule.get_loops(schedule.get_sblock("out")), [None, threads])
    schedule.bind(block, "blockIdx.x")
    schedule.bind(thread, "threadIdx.x")
    return {{"add": schedule.mod["main"]}}
{ADD.replace("add =", "_add =")}
"""
    options = {"runtime": "tvm", "targets": ["cuda"], "cuda": {"archs": ["sm_80", "sm_89", "sm_90"]}}
    message = Project.make(tmp_path, {"kernels/add.py": source}, **options).error()
    assert '"add" has different host code for the archs [sm_80] and [sm_89, sm_90]' in message


def test_an_unknown_amd_gpu_is_refused(tmp_path):
    options = {"runtime": "tvm", "targets": ["rocm"], "rocm": {"arch": "gfx1999"}}
    assert 'does not know "gfx1999"' in Project.make(tmp_path, {"kernels/add.py": ADD}, **options).error()


def test_system_libs(tmp_path, ffi_python):
    """Two of them, in one shared library that Python opens."""
    lists = """
cmake_minimum_required(VERSION 3.20)
project(demo LANGUAGES C)
string(APPEND CMAKE_C_FLAGS " -Wall -Wextra -Werror")
find_package(TVMBuildHook CONFIG REQUIRED)
set(common RUNTIME tvm OPTIONS cpu.levels=x86-64 SYSTEM_LIB)
add_tvm_module(plain SOURCES kernels/parallel.py ${common})
add_tvm_module(device SOURCES kernels/add.py TARGETS cpu opencl ${common})
add_library(holder SHARED empty.c)
target_link_libraries(holder PRIVATE plain device)
"""
    write_files(tmp_path, {**CPU_FILES, "CMakeLists.txt": lists, "empty.c": "int unused;"})
    cmake = (sys.executable, "-m", "cmake")
    found = (f"-DTVMBuildHook_DIR={REPOSITORY / 'cmake'}", f"-DTVMBuildHook_PYTHON={sys.executable}")
    run(*cmake, "-B", "build", *found, cwd=tmp_path)
    run(*cmake, "--build", "build", cwd=tmp_path)

    def check(path, has_tvm):
        import ctypes

        import tvm_ffi

        ctypes.CDLL(path)  # before TVM: it is asked for at ffi.SystemLib
        x, y = np.arange(5000, dtype="float32"), np.zeros(5000, "float32")
        if not has_tvm:
            with raises(RuntimeError, "built for TVM's runtime"):
                tvm_ffi.system_lib("plain_").reverse(x, y)
            return
        import tvm

        tvm.runtime.system_lib("plain_").reverse(x, y)
        assert (y == x[::-1]).all()
        with raises(RuntimeError, "ffi.Module.load_from_bytes.opencl"):
            tvm.runtime.system_lib("device_")
        payloads, empty = [], tvm_ffi.system_lib("empty")

        @tvm_ffi.register_global_func("ffi.Module.load_from_bytes.opencl")
        def load(data):
            payloads.append(bytes(data))
            return empty

        tvm.runtime.system_lib("device_").add(x, x, y)
        assert (y == 2 * x).all() and len(payloads) == 1 and b"__kernel void add_kernel" in payloads[0]

    for python in (sys.executable, ffi_python):
        Site(python, tmp_path).run(check, str(tmp_path / "build" / "libholder.so"), python == sys.executable)
