"""What a build says of kernels that fail, and of formulas that do not mean what they seem to."""

import re

from support import ADD, Project, cli

BROKEN = """\
from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def {name}(x: T.Buffer((8,), "int32")):
    for i in T.thread_binding(x[{value}], "blockIdx.x"):
        x[i] = x[i] + 1
"""


def test_one_build_reports_every_kernel_and_one_can_be_built_alone(tmp_path):
    files = {
        f"kernels/{name}.py": BROKEN.format(name=name, value=at) for at, name in enumerate(["one", "two"])
    }
    error = Project.make(tmp_path, {**files, "kernels/add.py": ADD}, targets=["opencl"]).error()
    for name in ("one", "two"):
        assert f'kernels/{name}.py:5: cannot compile kernel "{name}"' in error
    assert "1 kernel" in cli("build", tmp_path, "add").stderr


def test_every_source_is_reported_and_verbose_shows_all(tmp_path):
    files = {
        "kernels/long.py": 'raise ValueError("\\n".join(f"line {at}." for at in range(40)))',
        "kernels/options.py": "import sys\nraise ValueError(sys.argv)",
    }
    project = Project.make(tmp_path, files)
    brief, whole = project.error(), project.error({"verbose": "true"})
    assert "kernels/options.py:2" in brief and "['kernels/options.py']" in brief
    assert "line 20." not in brief and "-C verbose=true" in brief and "line 20." in whole


FORMULAS = """\
import math, numpy as np
from tvm import te, topi
n, k, eps = te.var("n", "int64"), te.reduce_axis((0, 3), "k"), te.var("eps", "float32")
x, table = te.placeholder((n,), "float32", "x"), np.ones(3, "float32")
def shaped(formula, rows=n):
    return (rows, 3), formula
"""


def said_of(folder, formulas):
    """Give what a build says of each formula, which has a line of its own."""
    lines = [
        f"f{at} = te.create_prim_func([x, te.compute(*shaped(lambda i, j: {formula}))])"
        for at, formula in enumerate(formulas)
    ]
    Project.make(folder, {"kernels/ops.py": FORMULAS + "\n".join(lines)})
    said = cli("build", folder, check=False).stderr
    parts = re.split(r"(?<!from )kernels/ops.py:(\d+):", said)
    by_line = dict(zip(map(int, parts[1::2]), parts[2::2], strict=True))
    return [by_line.get(number, "") for number, _ in enumerate(formulas, FORMULAS.count("\n") + 1)]


def test_plain_python_in_a_formula_gets_a_hint(tmp_path):
    hints = {
        "x[i] ** 2": "te.power",
        "max(x[i], 0)": "te.max",
        "x[i] if x[i] > 0 else 0.0": "te.if_then_else",
        "te.sum(x[k], k) / 3": "a te.compute of its own",
        "i / n": "a // b",
        "math.cos(x[i])": "te.exp",
        "np.log(x[i])": "te.exp",
        "float(i)": "astype",
        "sum(x[at] for at in range(n))": "te.reduce_axis",
        "table[j]": "const_vector",
        "[1.0, 2.0, 3.0][j]": "const_vector",
        "x * 2": "one element",
    }
    for said, hint in zip(said_of(tmp_path, hints), hints.values(), strict=True):
        assert hint in said.partition("\n  hint: ")[2]


def test_a_variable_with_no_value_is_named(tmp_path):
    assert "nothing gives a value to eps" in said_of(tmp_path, ["x[i] * eps"])[0]


def test_a_certain_fault_gets_a_warning(tmp_path):
    outside = "reads 'x' out of bounds: the index is "
    warnings = {
        "x[i] - x[i - 1]": outside + "-1,",
        "te.sum(x[i + k], k)": outside + "n + 1,",
        "te.sum(x[i + k], k), n - 2": "",
        "te.if_then_else(i == 0, 0.0, x[i - 1])": "",
        "x[[at for at in (i, j) if at != j][0]]": "",
        "x[(j, i)[(j, i).index(i)]]": "",
        "x[0] if n == 1 else x[i]": "",
    }
    for said, warning in zip(said_of(tmp_path, warnings), warnings.values(), strict=True):
        assert warning in said if warning else not said


def test_a_scan_of_te_says_what_to_write(tmp_path):
    source = """
        from tvm import te

        x, state = te.placeholder((4,)), te.placeholder((4,))
        first, update = te.compute((1,), lambda _: x[0]), te.compute((4,), lambda t: state[t - 1] + x[t])
        running = te.create_prim_func([x, te.scan(first, update, state, [x])])
    """
    assert "write the recurrence as plain loops" in Project.make(tmp_path, {"kernels/k.py": source}).error()
