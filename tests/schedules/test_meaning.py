"""The edges at which a schedule could change what a kernel means."""

import random

import numpy as np
import pytest
import tvm
import tvm_ffi
from schedules.harness import (
    arguments,
    assert_same,
    build,
    build_as_written,
    check,
    kernel,
    run,
    schedule,
    x86,
)
from tvm import te, topi
from tvm.script import tirx as T

n, m, k = (te.var(name, "int64") for name in "nmk")


@pytest.mark.parametrize(
    ("operator", "shapes", "reference"),
    [
        (topi.matmul, [(n, k), (k, m)], np.matmul),
        (topi.matmul, [(8, 0), (0, 24)], np.matmul),
        (topi.matmul, [(0, 8), (8, 24)], np.matmul),
        (lambda x: topi.sum(x, 1), [(n, k)], lambda x: x.sum(1)),
        (lambda x: topi.sum(x, 0), [(k, m)], lambda x: x.sum(0)),
        (lambda x: topi.sum(topi.nn.softmax(x)), [(n, k)], lambda x: np.float32(len(x) if x.size else 0)),
    ],
)
def test_empty_inputs(operator, shapes, reference):
    """NumPy is the oracle here: as written, a sum of nothing never stores its zero."""
    func = kernel(operator, shapes)
    compiled = build(func)
    for sizes in [(0, 40, 9), (40, 0, 9), (400, 400, 0), (0, 0, 0)]:
        *inputs, output = run(compiled, arguments(func, dict(zip("nmk", sizes, strict=True))))
        assert_same([output], [np.asarray(reference(*inputs))])


def test_a_negative_extent_is_an_empty_loop():
    def differences(x):
        r = te.reduce_axis((0, m - 3))
        return te.compute((n,), lambda i: te.sum(x[i, r + 3] - x[i, r], r))

    func = kernel(differences, [(n, m)])
    compiled = build(func)
    for length in (0, 2, 3, 50):
        x, total = run(compiled, arguments(func, {"n": 5, "m": length}))
        assert_same([total], [(x[:, 3:] - x[:, :-3]).sum(1)])


def test_a_load_that_select_guards_is_not_vectorized():
    def shifted(x):
        return te.compute((64,), lambda i: tvm.tirx.Select(i % 3 > 0, x[i - 1], 0.0))

    func = kernel(shifted, [(64,)])
    assert "T.vectorized" not in schedule(func, x86()).script()
    check(func)


def test_subscripts_that_need_64_bits_keep_them_on_hexagon():
    def scrambled(x):
        return te.compute((99,), lambda i: x[i.astype("int64") * tvm.tirx.const(2654435761, "int64") % 99])

    check(kernel(scrambled, [(99,)], "int32"), target=tvm.target.Target("hexagon"), compile_for=x86())


def two_outputs(x):
    doubled = x * 2.0
    return [doubled + 1.0, doubled - 1.0]


@pytest.mark.parametrize("operator", [lambda x: topi.exp(x) * x, two_outputs, topi.nn.softmax])
def test_the_first_output_may_be_the_input(operator):
    func = kernel(operator, [(n, m)])
    compiled = build(func)
    for sizes in ({"n": 3, "m": 13}, {"n": 301, "m": 517}):
        arrays = arguments(func, sizes)
        expected = run(compiled, arrays)[1:]
        actual = run(lambda x, *others: compiled(x, x, *others), [arrays[0], *arrays[2:]])
        assert_same(actual, expected)


@T.prim_func(s_tir=True)
def shared_loop(x: T.Buffer((9, 37), "float32"), y: T.Buffer((9, 37), "float32")):
    total = T.sblock_alloc_buffer((9,))
    for i in range(9):
        with T.sblock("zero"):
            vi = T.axis.spatial(9, i)
            total[vi] = 1.0
        for j in range(37):
            with T.sblock("sum"):
                vi, vj = T.axis.remap("SR", [i, j])
                total[vi] = total[vi] + x[vi, vj] * x[vi, vj]
        for j in range(37):
            with T.sblock("scale"):
                vi, vj = T.axis.remap("SS", [i, j])
                y[vi, vj] = x[vi, vj] / total[vi]


@T.prim_func(s_tir=True)
def accumulate(
    a: T.Buffer((9, 11), "float32"), b: T.Buffer((11, 37), "float32"), c: T.Buffer((9, 37), "float32")
):
    for r, j, i in T.grid(11, 37, 9):
        with T.sblock("c"):
            vr, vj, vi = T.axis.remap("RSS", [r, j, i])
            c[vi, vj] = a[vi, vr] * b[vr, vj] + c[vi, vj]


@T.prim_func(s_tir=True)
def horner(x: T.Buffer((37,), "float32"), c: T.Buffer((19,), "float32"), y: T.Buffer((37,), "float32")):
    for i, j in T.grid(37, 19):
        with T.sblock("y"):
            vi, vj = T.axis.remap("SR", [i, j])
            with T.init():
                y[vi] = 0.0
            y[vi] = y[vi] * x[vi] + c[vj]


@T.prim_func(s_tir=True)
def overwritten_input(x: T.Buffer((40,), "float32"), y: T.Buffer((40,), "float32")):
    saved = T.sblock_alloc_buffer((40,))
    for i in range(40):
        with T.sblock("save"):
            vi = T.axis.spatial(40, i)
            saved[vi] = x[vi]
    for i in range(40):
        with T.sblock("reverse"):
            vi = T.axis.spatial(40, i)
            x[vi] = saved[39 - vi]
    for i in range(30):
        with T.sblock("part"):
            vi = T.axis.spatial(30, i)
            y[vi] = x[vi] + y[vi]


@T.prim_func(s_tir=True)
def recurrence(x: T.Buffer((40,), "float32")):
    for i in range(40):
        with T.sblock("x"):
            vi = T.axis.spatial(40, i)
            x[vi] = x[vi] + x[T.max(vi - 1, 0)]


@T.prim_func(s_tir=True)
def carried_between_blocks(x: T.Buffer((40,), "float32"), y: T.Buffer((40,), "float32")):
    for i in range(40):
        with T.sblock("x"):
            vi = T.axis.spatial(40, i)
            x[vi] = y[T.max(vi - 1, 0)] + 1.0
        with T.sblock("y"):
            vi = T.axis.spatial(40, i)
            y[vi] = x[vi] * 0.5


@T.prim_func(s_tir=True)
def histogram(x: T.Buffer((40,), "int32"), counts: T.Buffer((7,), "int32")):
    for i in range(40):
        with T.sblock("count"):
            vi = T.axis.spatial(40, i)
            counts[x[vi]] = counts[x[vi]] + 1


@T.prim_func(s_tir=True)
def triangle(x: T.Buffer((20, 20), "float32"), y: T.Buffer((20, 20), "float32")):
    for i in range(20):
        for j in range(i):
            with T.sblock("y"):
                vi = T.axis.spatial(20, i)
                vj = T.axis.spatial(20, j)
                y[vi, vj] = x[vj, vi]


@T.prim_func(s_tir=True)
def guarded(x: T.Buffer((40,), "float32"), y: T.Buffer((40,), "float32")):
    for i in range(40):
        with T.sblock("y"):
            vi = T.axis.spatial(40, i)
            T.where(i % 3 == 0)
            y[vi] = x[vi]


@pytest.mark.parametrize(
    "func", [shared_loop, accumulate, horner, overwritten_input], ids=lambda f: f.attrs["global_symbol"]
)
def test_scripts_are_vectorized_and_keep_their_meaning(func):
    scheduled = schedule(func, x86()).script()
    assert "T.vectorized" in scheduled
    assert "T.axis" not in scheduled
    check(func)


@pytest.mark.parametrize(
    "func",
    [recurrence, carried_between_blocks, histogram, triangle, guarded],
    ids=lambda f: f.attrs["global_symbol"],
)
def test_what_no_rule_fits_stays_as_written(func):
    assert tvm_ffi.structural_equal(schedule(func, x86()), func)


def test_a_chain_of_squares_does_not_double_at_each_link():
    def chain(x):
        for _ in range(24):
            x = topi.minimum(x * x, 1.0)
        return x

    func = kernel(chain, [(16,)])
    assert len(schedule(func, x86()).script()) < 100_000
    check(func)


STEPS = [
    lambda x, other: x * 0.5 + other,
    lambda x, other: topi.tanh(x),
    lambda x, other: topi.transpose(x),
    lambda x, other: topi.flip(x, 0),
    lambda x, other: x - topi.max(other, 1, keepdims=True),
    lambda x, other: x + topi.sum(other, 0) * 0.1,
    lambda x, other: topi.nn.softmax(x, 0),
    lambda x, other: topi.nn.softmax(x, 1),
    lambda x, other: topi.matmul(x, other) * 0.1,
    lambda x, other: topi.cumsum(x, 1) * 0.1,
    lambda x, other: topi.strided_slice(topi.nn.pad(x, [1, 2]), [0, 1], [x.shape[0], x.shape[1] + 1]),
]


@pytest.mark.parametrize("seed", range(16))
def test_random_graphs(seed):
    """Inlining, grouping and the reuse of memory, in combinations that nobody chose."""
    rng = random.Random(seed)

    def graph(x):
        made = [x]
        for _ in range(6):
            made.append(rng.choice(STEPS)(rng.choice(made[-2:]), rng.choice(made)))
        return [made[-1], made[3] + 1.0]

    side = rng.choice([5, 16, 37, 200])
    func = kernel(graph, [(side, side)])
    arrays = arguments(func)
    for got, want in zip(run(build(func), arrays), run(build_as_written(func), arrays), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4 * np.abs(want).max())
