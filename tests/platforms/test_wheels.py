"""Finished wheels for each platform, from this machine. Those that can be run are, on several processors."""

import hashlib
import json
import math
import re
import runpy
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from platforms.foreign import Machine, build_caller, download_ffi, unpack
from support import run

from tvm_buildhook.backends.cpu import host_target
from tvm_buildhook.util.platforms import Platform
from tvm_buildhook.util.resources import folder, package_folder

KERNELS = ("level", "halves", "mathematics", "gather", "large_frame", "own_c", "twice")
LINUX_TAGS = [f"manylinux_2_{glibc}_{arch}" for glibc in (17, 28) for arch in ("x86_64", "aarch64")]
MUSL_TAGS = ["musllinux_1_2_x86_64", "musllinux_1_2_aarch64"]
WINDOWS_TAGS = ["win_amd64", "win_arm64"]
MAC_TAGS = ["macosx_11_0_arm64", "macosx_10_15_x86_64"]


@pytest.fixture(scope="module")
def library_for(wheel_for, tmp_path_factory):
    def library(tag):
        return next(unpack(wheel_for(tag), tmp_path_factory.mktemp("wheel")).glob("portable/ops.kernels.*"))

    return library


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    """Give a machine that runs a library, with or without an emulator."""
    caller = build_caller("manylinux_2_17_x86_64", tmp_path_factory.mktemp("x86"))
    ffi = package_folder("tvm_ffi") / "lib" / "libtvm_ffi.so"
    return lambda library, *launcher: Machine(launcher, caller, ffi, library)


@pytest.fixture(scope="module")
def arm(library_for, tmp_path_factory):
    folder, tag = tmp_path_factory.mktemp("arm"), "manylinux_2_28_aarch64"
    caller, ffi = build_caller(tag, folder), download_ffi(tag, folder)
    launcher = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
    return lambda tag: Machine(launcher, caller, ffi, library_for(tag))


def bits(array):
    """Tell -0 from 0, but not one NaN from another."""
    return np.where(np.isnan(array), np.nan, array).astype(array.dtype).view(f"u{array.itemsize}")


def float16_cases():
    """Give the arguments of `halves`: each float16, and the values on and beside each tie between two."""
    half = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    steps = np.append(half[:0x7C00].astype(np.float64), 65536)
    ties = (steps[:-1] + steps[1:]) / 2
    odd = [0, np.inf, np.nan, 1e30, 1e-30, 1e-42]

    def around_ties(dtype):
        exact = ties.astype(dtype)
        values = np.concatenate(
            [exact, np.nextafter(exact, 0), np.nextafter(exact, np.inf), odd], dtype=dtype
        )
        return np.concatenate([values, -values])

    single, double = around_ties(np.float32), around_ties(np.float64)
    half = np.resize(half, len(single))
    return half, np.zeros_like(single), single, np.zeros_like(half), double, np.zeros_like(half)


def check_float16(half, widened, single, from_single, double, from_double):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(bits(widened), bits(half.astype(np.float32)))
        np.testing.assert_array_equal(bits(from_single), bits(single.astype(np.float16)))
        np.testing.assert_array_equal(bits(from_double), bits(double.astype(np.float16)))


def check_kernels(machine):
    """Compare each kernel with NumPy, and give the index of the CPU level that ran."""
    level, halves = np.full(1, -1, np.int32), float16_cases()
    x, y = np.float32([2.5]), np.zeros(16, np.float32)
    index = np.arange(8, dtype=np.int32) * 500
    gathered, framed = np.zeros_like(index), np.zeros_like(index)
    errors = machine.call(
        ("level", level),
        ("halves", *halves),
        ("mathematics", x, y),
        ("gather", index + 1000, np.zeros_like(index)),
        ("gather", index, gathered),
        ("large_frame", index, framed),
        ("level", x),
        ("own_c", failing_line := np.full(1, -1, np.int32)),
    )
    assert errors[:3] + errors[4:6] == [""] * 5
    assert "the index is too large" in errors[3]
    assert "int32" in errors[6] and "level" in errors[6]
    assert failing_line[0] == 0
    check_float16(*halves)
    v = 2.5
    expected = [
        *(math.exp(v), math.log(v), math.sin(v), math.cos(v), math.tanh(v), math.erf(v), v**v, 2, 2),
        *(math.hypot(v, v), math.atan2(v, 1), math.sinh(v), 10**v, math.log1p(v), v, 20),
    ]
    np.testing.assert_allclose(y, expected, rtol=1e-5)
    np.testing.assert_array_equal([gathered, framed], [index**2, index**2])
    return level[0]


def best_level_here():
    flags = set(re.search(r"^flags.*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0].split())
    return len(flags & {"sse4_2", "avx2", "avx512vl"})


@pytest.mark.parametrize("tag", [None, "manylinux_2_17_x86_64", "manylinux_2_28_x86_64"])
def test_x86_wheel_runs(x86, library_for, tag):
    assert check_kernels(x86(library_for(tag))) == best_level_here()


@pytest.mark.parametrize(("cpu", "level"), [("core2duo", 0), ("Nehalem", 1), ("Haswell", 2)])
def test_x86_levels(x86, library_for, cpu, level):
    assert check_kernels(x86(library_for(None), "qemu-x86_64").with_cpu(cpu)) == level


@pytest.mark.parametrize("feature", ["xsave", "f16c", "fma", "bmi2", "movbe", "abm"])
def test_level_needs_each_of_its_features(x86, library_for, feature):
    """Without xsave, it is the system that cannot support AVX."""
    level = np.full(1, -1, np.int32)
    assert x86(library_for(None), "qemu-x86_64").with_cpu(f"Haswell,-{feature}").call(("level", level)) == [
        ""
    ]
    assert level[0] == 1


@pytest.mark.parametrize(
    ("glibc", "cpu", "level"), [(17, "cortex-a53", 0), (28, "neoverse-n1", 1), (28, "max", 2)]
)
def test_arm_levels(arm, glibc, cpu, level):
    assert check_kernels(arm(f"manylinux_2_{glibc}_aarch64").with_cpu(cpu)) == level


def test_windows_on_arm_probes_its_stack_page_by_page(tmp_path):
    """Nothing here runs its DLLs, so the routine runs in a Linux program, where each page traps once."""
    text = (folder("templates") / "runtime/os/windows_crt.c").read_text()
    (tmp_path / "probe.inc").write_text(text.partition("#ifdef __aarch64__")[2].partition("#else")[0])
    source = Path(__file__).with_name("stack_probe.c")
    run("aarch64-linux-gnu-gcc", "-static", f"-I{tmp_path}", source, "-o", tmp_path / "probe")
    assert run("qemu-aarch64", tmp_path / "probe").stdout.split() == ["1", "2", "3", "4"]


def test_windows_wheel_runs(library_for, wine, tmp_path):
    caller, ffi = build_caller("win_amd64", tmp_path), download_ffi("win_amd64", tmp_path)
    level = check_kernels(Machine(("wine",), caller, ffi, library_for("win_amd64"), wine))
    assert level == best_level_here()


@pytest.mark.parametrize("tag", [*LINUX_TAGS, *MUSL_TAGS, *WINDOWS_TAGS, *MAC_TAGS])
def test_tag_and_exports(wheel_for, library_for, exports_of, tag):
    assert wheel_for(tag).name == f"portable-1.0-py3-none-{tag}.whl"
    exports = exports_of(library_for(tag))
    assert exports >= {"__tvm_dev_mblob", *(f"__tvm_ffi_{name}" for name in KERNELS)}
    assert exports == exports_of(library_for(None))


@pytest.mark.parametrize("tag", [None, *LINUX_TAGS])
def test_auditwheel_agrees(wheel_for, library_for, tag):
    wheel = wheel_for(tag)
    found = json.loads(run(sys.executable, "-m", "auditwheel", "show", "--json", wheel).stdout)["overall_tag"]
    ours = wheel.stem.rpartition("-")[2]
    if tag:
        (glibc, arch), (allowed, our_arch) = (name.split("_", 3)[2:] for name in (found, ours))
        assert int(glibc) <= int(allowed) and arch == our_arch
    else:
        assert found == ours

    headers = run("llvm-readelf", "--program-headers", "--dynamic", "--sections", library_for(tag)).stdout
    assert re.search(r"GNU_STACK .* RW  0x", headers)
    assert not re.search(r"libtvm_ffi|TEXTREL|\.symtab|\.debug_", headers)


@pytest.mark.parametrize("tag", WINDOWS_TAGS)
def test_dll_needs_only_windows(library_for, tag):
    listing = run("llvm-readobj", "--coff-imports", library_for(tag)).stdout
    assert set(re.findall(r"Name: (\S+)", listing)) == {"ucrtbase.dll", "kernel32.dll"}


@pytest.mark.parametrize("tag", MAC_TAGS)
def test_macos_headers(library_for, tag):
    _, major, minor, arch = tag.split("_", 3)
    headers = run("llvm-objdump", "--macho", "--private-headers", library_for(tag)).stdout
    assert re.search(rf"MH_MAGIC_64 +{arch.upper()} .* DYLIB", headers)
    assert re.search(rf"minos {major}\.{minor}\n", headers)
    assert re.findall(r"LC_LOAD_DYLIB\n.*\n +name (\S+)", headers) == ["/usr/lib/libSystem.B.dylib"]


def test_macos_imports_come_from_the_system(library_for):
    binds = run("llvm-objdump", "--macho", "--bind", "--lazy-bind", library_for(MAC_TAGS[0])).stdout
    assert "libSystem" in binds and "flat-namespace" not in binds


def test_apple_silicon_signature_covers_the_file(library_for):
    """macOS kills a process that maps an arm64 page whose hash is not in the signature."""
    library = library_for(MAC_TAGS[0])
    headers = run("llvm-objdump", "--macho", "--private-headers", library).stdout
    start = int(re.search(r"LC_CODE_SIGNATURE\n.*\n +dataoff (\d+)", headers)[1])
    content = library.read_bytes()
    magic, first_kind, first_offset = struct.unpack_from(">I8xII", content, start)
    assert (magic, first_kind) == (0xFADE0CC0, 0)
    directory = content[start + first_offset :]
    flags, hashes, pages, limit, log_page = struct.unpack_from(">12xII8xII3xB", directory)
    assert flags & 0x2 and limit == start  # ad hoc, and of everything before it
    page = 1 << log_page
    digests = [hashlib.sha256(content[at : min(at + page, limit)]).digest() for at in range(0, limit, page)]
    assert directory[hashes : hashes + 32 * pages] == b"".join(digests)


def test_float16_under_the_intel_mac_calling_convention(x86, tmp_path):
    """No Mac is at hand, but LLVM can put a Mac's code in an ELF object."""
    import tvm

    from tvm_buildhook.codegen import host_object

    target = host_target(Platform.from_tag(MAC_TAGS[1]))
    target["mtriple"] += "-elf"
    halves = runpy.run_path(str(Path(__file__).with_name("project") / "kernels" / "ops.py"))["halves"]
    ir = tvm.tirx.build(halves, target=tvm.target.Target(target)).inspect_source("ll")
    ir = host_object.clean(ir, "__tvm_ffi_halves")
    (tmp_path / "halves.o").write_bytes(host_object.emit(ir, target, {"__tvm_ffi_halves": "inner"}, ""))
    (tmp_path / "outer.c").write_text(
        "int inner(void*, void*, int, void*);"
        "int __tvm_ffi_halves(void* a, void* b, int c, void* d) { return inner(a, b, c, d); }"
    )
    builtins = folder("templates") / "runtime" / "builtins.c"
    run(
        "cc", "-shared", "-fPIC", "-D__APPLE__", "outer.c", "halves.o", builtins, "-o", "mac.so", cwd=tmp_path
    )
    arrays = float16_cases()
    assert x86(tmp_path / "mac.so").call(("halves", *arrays)) == [""]
    check_float16(*arrays)
