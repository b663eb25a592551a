"""`check` compares each backward kernel, derived or written, with finite differences."""

from pathlib import Path

import pytest
from commands.test_check import having, verdicts
from gradients.formulas import FORMULAS
from support import Project, cli

KERNELS = """
from tvm import te

n, m = te.var("n", "int64"), te.var("m", "int64")


def map_of(formula, *names, dtype="float32"):
    *inputs, result = names
    inputs = [te.placeholder((n,), dtype, name) for name in inputs]
    result = te.compute((n,), lambda i: formula(*(x[i] for x in inputs)), result)
    return te.create_prim_func([*inputs, result])


def kernels(target):
    ids, table = te.placeholder((n,), "int32", "ids"), te.placeholder((m, 4), "float32", "table")
    types = ("float32", "bfloat16")
    return {
        "embed": te.create_prim_func([ids, table, te.compute((n, 4), lambda i, j: table[ids[i], j], "out")]),
        "bent": map_of(lambda x: te.max(x, 0.0) * te.tanh(x), "x", "y"),
        "wave": [map_of(te.cos, "x", "y", dtype=dtype) for dtype in types],
        "wrong_sign": [map_of(lambda g, x: g * te.sin(x), "grad_y", "x", "grad_x", dtype=t) for t in types],
        "stairs": map_of(te.floor, "x", "y"),
        "straight": map_of(lambda g: g, "grad_y", "grad_x"),
    }
"""
CHECKS = """
from tvm_buildhook.testing import Check

straight = Check(reference=lambda grad_y: grad_y)
"""


def gradient_verdicts(result):
    found = verdicts(result).items()
    return {
        head.removeprefix("the gradient of "): status for head, (status, _) in found if "gradient" in head
    }


def test_a_wrong_sign_fails(tmp_path):
    backward = {"embed": True, "bent": True, "bent_vjp": True, "wave": "wrong_sign", "stairs": "straight"}
    Project.make(tmp_path, {"kernels/ops.py": KERNELS, "checks.py": CHECKS}, backward=backward)
    result = cli("check", tmp_path, check=False)
    assert gradient_verdicts(result) == {
        **dict.fromkeys(["embed on cpu", "bent on cpu", "bent_vjp on cpu"], "ok"),
        **dict.fromkeys(["wave(x: float32[n]) on cpu", "wave(x: bfloat16[n]) on cpu"], "FAILED"),
    }, result.stdout + result.stderr
    assert result.returncode == 1 and "grad_x[" in result.stdout
    assert gradient_verdicts(cli("check", tmp_path, "bent")) == {"bent on cpu": "ok"}


@pytest.mark.long
@pytest.mark.parametrize("device", ["cpu", "vulkan", "opencl", "cuda"])
def test_every_formula_on_every_device(tmp_path, device):
    source = Path(__file__).with_name("formulas.py").read_text()
    Project.make(
        tmp_path, {"kernels/ops.py": source}, targets=[device], backward=dict.fromkeys(FORMULAS, True)
    )
    result = cli("check", tmp_path, "--device", device, timeout=1800)
    assert list(gradient_verdicts(result).values()) == ["ok"] * len(FORMULAS)
    assert not having(verdicts(result), "not checked")
