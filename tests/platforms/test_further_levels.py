"""Levels with more dot products, which only the kernels that use them are compiled for."""

import json

import ml_dtypes
import numpy as np
import pytest
from platforms.foreign import Machine, build_caller, download_ffi, unpack
from support import Project, cli, run

SOURCE = """
from tvm import te, topi

def product(left, right, total):
    n = te.var("n", "int64")
    x, w = te.placeholder((n, 75), left, "x"), te.placeholder((75, 70), right, "w")
    return te.create_prim_func([x, w, topi.matmul(topi.cast(x, total), topi.cast(w, total))])

def kernels(target):
    return {
        "bytes": product("uint8", "int8", "int32"),
        "floats": [
            product("bfloat16", "bfloat16", "float32"),
            product("bfloat16", "int8", "float32"),
            product("float32", "float32", "float32"),
        ],
        "plain": product("float32", "float32", "float32"),
    }
"""
ARM = "manylinux_2_28_aarch64"


def built(folder, level, settings=None, **keys):
    """Give the library, and the levels of each kernel."""
    project = Project.make(folder, {"kernels/ops.py": SOURCE}, cpu={"levels": [level]}, **keys)
    library = next(unpack(project.wheel(settings), folder / "site").glob("demo/ops.kernels.*"))
    (report,) = json.loads(cli("inspect", library, "--json").stdout)["libraries"]
    entries = report["kernels"]
    return library, {entry["name"]: {v["level"] for v in entry["variants"]} - {level} for entry in entries}


def test_x86(tmp_path):
    library, levels = built(tmp_path, "x86-64-v4")
    assert levels == {"bytes": {"x86-64-v4-vnni"}, "floats": {"x86-64-v4-bf16"}, "plain": set()}
    code = run("objdump", "-d", library).stdout
    assert "vpdpbusd" in code and "vdpbf16ps" in code


@pytest.mark.parametrize("is_strict", [False, True], ids=["default", "strict"])
def test_arm(tmp_path, is_strict):
    library, levels = built(tmp_path, "armv8.2-a", {"platform": ARM}, **{"strict-math": is_strict})
    assert levels == {"bytes": {"armv8.6-a"}, "floats": set() if is_strict else {"armv8.6-a"}, "plain": set()}
    launcher = ("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu")
    machine = Machine(launcher, build_caller(ARM, tmp_path), download_ffi(ARM, tmp_path), library)
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (41, 75), "uint8"), rng.integers(-128, 128, (75, 70), "int8")
    x, w = (rng.standard_normal(each.shape).astype(ml_dtypes.bfloat16) for each in (a, b))
    x[0], x[1, 5], x[2, 74] = 2.0**-130, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        expected, quantized = (x.astype("float64") @ each.astype("float64") for each in (w, b))
    for cpu, flushes in (("cortex-a76", False), ("max", not is_strict)):
        integers, narrow, mixed, wide = (np.ones((41, 70), kind) for kind in ("i4", "f4", "f4", "f4"))
        calls = (
            ("bytes", a, b, integers),
            ("floats", x, w, narrow),
            ("floats", x, b, mixed),
            ("floats", *map(np.float32, (x, w)), wide),
        )
        assert machine.with_cpu(cpu).call(*calls) == [""] * 4
        np.testing.assert_array_equal(integers, a.astype("int32") @ b)
        np.testing.assert_allclose([narrow, wide], [expected] * 2, 0, 2e-5)
        np.testing.assert_allclose(mixed, quantized, 0, 2e-3)
        assert wide[0].all() and narrow[0].any() == mixed[0].any() != flushes
