"""add_tvm_module() with a Hexagon toolchain: two system-libs in one program, with no tvm-ffi."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from hexagon.emulator import HERE, QEMU, ZIG
from support import REPOSITORY, run


@pytest.fixture
def source(tmp_path):
    source = shutil.copytree(HERE / "program", tmp_path / "program")
    shutil.copy(HERE / "libc.c", tmp_path)
    shutil.copy(HERE / "project" / "kernels" / "scheduled.py", source)
    np.save(source / "bias.npy", np.arange(4096, dtype="int32") ** 2)
    return source


def configure(source, triple, **options):
    settings = {
        "CMAKE_TOOLCHAIN_FILE": source / "hexagon.cmake",
        "TVMBuildHook_DIR": REPOSITORY / "cmake",
        "TVMBuildHook_PYTHON": sys.executable,
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    environment = {"ZIG": ZIG.parent, "TRIPLE": triple}
    return run("cmake", "-S", source, "-B", source / "build", *definitions, env=environment, **options)


@pytest.mark.parametrize(
    "triple", ["hexagon-unknown-elf", pytest.param("hexagon-unknown-linux-musl", marks=pytest.mark.long)]
)
def test_system_libs_share_a_session(source, triple):
    configure(source, triple)
    run("cmake", "--build", source / "build")
    values = np.random.default_rng(0).integers(-1000, 1000, 4096, "int32")
    command = [*QEMU, source / "build" / "program"]
    result = subprocess.run(command, input=values.tobytes(), capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    np.testing.assert_array_equal(
        np.frombuffer(result.stdout, "int32"), values + 2 * np.load(source / "bias.npy") + 7
    )
    no_session, no_vtcm, wrong_shape = result.stderr.decode().split("\n", 2)
    assert no_session.startswith("RuntimeError: add(): T.parallel needs a session")
    assert no_vtcm.startswith("MemoryError: add(): VTCM is exhausted")
    assert "add(): " in wrong_shape
    assert "shape" in wrong_shape


@pytest.mark.parametrize(
    ("words", "complaint"), [("TARGETS vulkan", 'not "vulkan"'), ("RUNTIME tvm", 'not "tvm"')]
)
def test_what_a_dsp_cannot_have(source, words, complaint):
    with (source / "CMakeLists.txt").open("a") as file:
        file.write(f"add_tvm_module(more SOURCES scalar.py {words} SYSTEM_LIB)\n")
    assert complaint in configure(source, "hexagon-unknown-elf", check=False).stderr
