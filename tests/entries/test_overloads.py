"""One name for many kernels: which one a call takes, and what cannot be built."""

import json
import re

import numpy as np
import pytest
from support import Project, cli, raises

HELPERS = """
from tvm import s_tir, te, tirx
n, m = te.var("n", "int64"), te.var("m", "int64")

def plus(amount, *shape, dtype="float32"):
    x = te.placeholder([tirx.const(s, "int64") if isinstance(s, int) else s for s in shape], dtype, "x")
    return te.create_prim_func([x, te.compute(x.shape, lambda *i: x(*i) + tirx.const(amount, dtype), "out")])

def scheduled(func):
    return func.with_attr("tirx.is_scheduled", True)
"""


def make(root, source, **keys):
    return Project.make(
        root, {"helpers.py": HELPERS, "kernels/k.py": f"from helpers import *\n{source}"}, **keys
    )


@pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan"])
def test_a_call_takes_the_fit_with_the_most_fixed_sizes(library, device):
    def check(device):
        from demo import ops

        for shape, dtype, amount in [
            ((3,), "f4", 1),
            ((4,), "f4", 2),
            ((4, 3), "f4", 3),
            ((3, 4), "f4", 4),
            ((4,), "i4", 5),
        ]:
            x = ops.runtime.to_device(np.zeros(shape, dtype), device)
            ops.which(x, out := ops.runtime.empty(shape, np.dtype(dtype), device))
            assert (out.numpy() == amount).all() and (ops.which(x=x).numpy() == amount).all()

    library.run(check, device)


def test_with_no_fit_the_error_lists_what_was_built(library):
    def check():
        from demo import ops

        built = ["(x: float32[n], out: float32[n])", "x: float32[n, 4]", "x: int32[n]", "cpu, opencl, vulkan"]
        with raises(TypeError, "which()", "'x'", "float64", *built):
            ops.which(np.zeros(3))
        with raises(ValueError, "which()", "'x'", "(1, 1, 1)", *built):
            ops.which(np.zeros((1, 1, 1), "f4"))
        with raises(ValueError, "which()", "'out'", "(5,)", "int32", *built):
            ops.which(np.zeros(3, "i4"), np.zeros(5, "i4"))

    library.run(check)


def test_leading_axes(library):
    def check():
        from demo import ops

        w = np.array([1, 2, 3], "f4")
        for shape in [(3,), (2, 3), (4, 2, 3), (2, 1, 2, 3), (2, 0, 3)] * 2:
            x = np.random.default_rng(0).uniform(1, 2, shape).astype("f4")
            for device in ("cpu", "opencl"):
                out, total = ops.norm(*(ops.runtime.to_device(a, device) for a in (x, w)))
                assert out.shape == shape and total.shape == shape[:-1]
                assert np.allclose(out.numpy(), x * w / x.sum(-1, keepdims=True))
            assert np.allclose(ops.norm(x, w).total, x.sum(-1)) and ops.norm(x, w).out.shape == shape
        x = np.ones((4, 2, 3), "f4")
        with raises(ValueError, "norm()", "'out'", "(2, 4, 3)", "float32[*rows, m]", "(4, 2, 3)"):
            ops.norm(x, w, np.empty((2, 4, 3), "f4"))
        with raises(ValueError, "'x'", "shape ()"):
            ops.norm(np.ones((), "f4"), w)
        assert np.allclose(ops.norm(x.transpose(1, 0, 2), w).total, np.full((2, 4), 3))

    library.run(check)


def test_help_and_inspect_show_overloads_results_and_docstrings(library, library_project):
    text = library.run("from demo import ops; help(ops)").stdout
    shown = cli("inspect", library_project.built).stdout
    stub = (library.folder / "demo" / "ops.pyi").read_text()
    for words in (
        "x: int32[n]",
        "x: float32[n, 4]",
        "float32[n - 1]",
        "Add up each row.",
        "A second paragraph.",
    ):
        assert words in text and words in shown and words in stub
    assert 'It may say "anything", \\ and */ too.' in text
    assert "the named tuple (new_w, new_v)" in text and "-> new_w, new_v" in shown
    (report,) = json.loads(cli("inspect", library_project.built, "--json").stdout)["libraries"]
    kernels = {kernel["name"]: kernel for kernel in report["kernels"]}
    assert len(kernels["which"]["overloads"]) == 5
    (size,) = kernels["thirds"]["parameters"][1]["shape"]
    assert [eval(size, {"n": n}) for n in (0, 1, 7, 99)] == [0, 1, 3, 5]
    roles = {name: kernel["overloads"][0]["parameters"][-1]["role"] for name, kernel in kernels.items()}
    assert (roles["diff"], roles["row_sums"], roles["accumulate"], roles["append"]) == (
        "output",
        "output",
        "inout",
        "inout",
    )


def test_the_summary_says_which_kernels_miss_a_target(library_project):
    assert re.search(r"count_bytes: not built for vulkan, since it", library_project.last.stderr)


def test_identical_kernels_compile_once(tmp_path, install):
    def compiled(project):
        site = install(project.wheel(env={"TVM_BUILDHOOK_CACHE_DIR": tmp_path / "cache"}))
        return site, int(re.search(r"(\d+) compiled", project.last.stderr)[1])

    site, count = compiled(
        make(tmp_path, "a, b, c = plus(1, n), plus(1, m), plus(2, n)", targets=["cpu", "opencl"])
    )
    assert count == 4

    def check():
        from demo import ops

        for device in ("cpu", "opencl"):
            x = ops.runtime.to_device(np.zeros(2, "f4"), device)
            assert [f(x).numpy()[0] for f in (ops.a, ops.b, ops.c)] == [1, 1, 2]
        with raises(ValueError, "b()", "float32[m]"):
            ops.b(np.zeros(2, "f4"), np.zeros(3, "f4"))

    site.run(check)
    assert compiled(make(tmp_path, "renamed = plus(2, n)"))[1] == 0


def test_what_merged_before_merges_the_same_way(tmp_path, install):
    source = """
def kernels(target):
    newer = target.attrs["mcpu"] != "x86-64"
    return {
        "beats": [plus(1, 4), scheduled(plus(2, n))],
        "helps": [plus(1, n), scheduled(plus(2, 4))],
        "settled": [plus(1, 4, n), plus(2, n, 4), plus(3, 4, 4)],
        "by_level": [plus(2, n)] if newer else [plus(1, 4), plus(3, n, dtype="int32")],
    }
"""

    def check():
        from demo import ops

        def first(kernel, *shape, dtype="f4"):
            return kernel(np.zeros(shape, dtype)).flat[0]

        assert [first(ops.beats, 4), first(ops.beats, 5), first(ops.helps, 4), first(ops.helps, 5)] == [
            2,
            2,
            2,
            1,
        ]
        assert [first(ops.settled, *shape) for shape in ((4, 1), (1, 4), (4, 4))] == [1, 2, 3]
        assert [first(ops.by_level, 4), first(ops.by_level, 4, dtype="i4")] == [2, 3]

    install(make(tmp_path, source, cpu={"levels": ["x86-64", "x86-64-v2"]}).wheel()).run(check)


FAULTS = {
    "tie": ("[plus(1, 4, n), plus(2, n, 4)]", {}, ["tie", "float32[4, n]", "float32[n, 4]"]),
    "tie on a square": ("[plus(1, n, n), plus(2, n, m)]", {}, ["tie", "float32[n, n]"]),
    "twice": ("[plus(1, n), plus(2, m)]", {}, ["twice"]),
    "number": ("[plus(1, n), te.create_prim_func([te.compute((2,), lambda i: i)])]", {}, ["number and kind"]),
    "no PrimFunc": ("[plus(1, n), 3]", {}, ['"k"', "int, not a PrimFunc"]),
    "unknown kernel": ("plus(1, n)", {"leading_axes": {"kk": "n"}}, ["leading-axes", 'did you mean "k"']),
    "unknown size": (
        "plus(1, n)",
        {"leading_axes": {"k": "rows"}},
        ["leading-axes.k", '"rows"', "float32[n]"],
    ),
    "not leading": (
        "plus(1, m, n)",
        {"leading_axes": {"k": "n"}},
        ["leading-axes.k", "only be a first size"],
    ),
    "stored to": ("plus(1, n)", {"read_only": {"k": ["out"]}}, ["read-only.k", 'stores to "out"']),
}


@pytest.mark.parametrize(("value", "keys", "words"), FAULTS.values(), ids=FAULTS)
def test_faults(tmp_path, value, keys, words):
    message = make(tmp_path, f"k = {value}\n__all__ = ['k']", **keys).error()
    assert all(word in message for word in words), message
