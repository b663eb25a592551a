"""Each driver on its own, through its table, under AddressSanitizer and ThreadSanitizer."""

import struct
from pathlib import Path

import pytest
from devices.harness import Validation
from support import run

from tvm_buildhook.backends.cuda import fatbin
from tvm_buildhook.backends.cuda.archs import Arch
from tvm_buildhook.backends.cuda.nvrtc import compile_source
from tvm_buildhook.backends.cuda.toolkit import DEFAULT_VERSION, Toolkit
from tvm_buildhook.backends.vulkan.abi import Shader
from tvm_buildhook.emulator import installed
from tvm_buildhook.util import resources
from tvm_buildhook.util.resources import runtime_include_dirs

HERE = Path(__file__).parent
OPENCL = b"""
kernel void increment(global const uint* from, global uint* to) {
  to[get_group_id(0)] = from[get_group_id(0)] + 1;
}"""
CUDA = """
extern "C" __global__ void increment(const unsigned* from, unsigned* to) {
  to[blockIdx.x] = from[blockIdx.x] + 1;
}"""
# The vendors' libraries were not built for the sanitizers, which cannot see how those order their threads.
SANITIZER_OPTIONS = {"TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0 ignore_noninstrumented_modules=1"}


def string(data):
    return struct.pack("<Q", len(data)) + data


@pytest.fixture(scope="module", params=["address,undefined", "thread"])
def scenarios(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    sanitize = (f"-fsanitize={request.param}", "-fno-sanitize-recover=all", "-g")
    cc = (
        "cc",
        "-std=c11",
        "-Wall",
        "-Wextra",
        "-Werror",
        *sanitize,
        *(f"-I{x}" for x in runtime_include_dirs()),
    )
    emulator, source = folder / "libcuda.so.1", resources.folder("templates") / "emulator" / "emulator.c"
    run(*cc, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", emulator, "-lm")
    run(
        *(*cc, HERE / "scenarios.c", emulator, "-o", folder / "scenarios"),
        *(f"-Wl,-rpath,{folder}", "-pthread", "-ldl"),
    )

    def run_scenario(driver, *arguments):
        validation = Validation()
        # PoCL and lavapipe leave memory of their own behind.
        leaks = {"ASAN_OPTIONS": f"detect_leaks={int(driver in ('cpu', 'cuda'))}"}
        environment = {**SANITIZER_OPTIONS, **leaks, **validation.environment}
        with installed(["sm_80"]) as variables:
            del variables["LD_LIBRARY_PATH"]  # the driver is the one with the sanitizers
            run(folder / "scenarios", driver, *arguments, env=environment | variables, timeout=120)
        assert validation.new_complaints() == []
        assert bool(validation.text()) == (driver == "vulkan")

    return run_scenario


def code_of_increment(driver, folder):
    if driver == "opencl":
        return string(OPENCL)
    if driver == "cuda":
        toolkit, arch = Toolkit(DEFAULT_VERSION), Arch.named("sm_80")
        return string(fatbin.pack(toolkit, {}, {arch: compile_source(toolkit, CUDA, arch).ptx.encode()}))
    run("spirv-as", "--target-env", "vulkan1.1", HERE / "increment.spvasm", "-o", folder / "increment.spv")
    shader = Shader(0, (folder / "increment.spv").read_bytes())
    return struct.pack("<Q", 1) + string(b"increment") + string(shader.to_bytes())


def test_copies_and_fills_on_the_cpu(scenarios):
    scenarios("cpu", "threads")


@pytest.mark.parametrize("driver", ["cuda", "opencl", "vulkan"])
def test_copies_fills_and_launches_keep_their_order(scenarios, driver, tmp_path):
    (tmp_path / "code").write_bytes(code_of_increment(driver, tmp_path))
    scenarios(driver, "threads", tmp_path / "code")


@pytest.mark.parametrize("driver", ["opencl", "vulkan"])
def test_views(scenarios, driver):
    scenarios(driver, "views")


@pytest.mark.parametrize(
    "scenario", ["default_stream", "other_stream", "without_pools", "foreign_capture", "own_capture"]
)
def test_cuda_results(scenarios, scenario):
    scenarios("cuda", scenario)
