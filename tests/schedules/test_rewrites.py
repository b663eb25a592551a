"""Each rewrite of the CPU's schedule: that it applies, and that the kernel still gives what it says."""

import re

import numpy as np
import pytest
import tvm
from schedules.harness import arguments, build, build_as_written, check, kernel, run, schedule, x86
from tvm import te, tirx, topi
from tvm.script import tirx as T

from tvm_buildhook.backends.cpu import CpuBackend
from tvm_buildhook.schedule import cpu
from tvm_buildhook.schedule.cpu import dots
from tvm_buildhook.util.platforms import Platform

n, m, k = (te.var(name, "int64") for name in "nmk")


def script(func):
    return schedule(func, x86()).script()


def allocations(func):
    """Give the number of elements in each of a kernel's buffers, whose sizes must be fixed."""
    found = re.findall(r"alloc_buffer\(\(T\.int64\((\d+)\),\)", script(func))
    assert found
    return list(map(int, found))


def test_an_epilogue_needs_no_second_pass():
    def layer(x, w, bias, residual):
        return topi.nn.relu(topi.nn.dense(x, w) + bias) + residual

    func = kernel(layer, [(600, 40), (500, 40), (500,), (600, 500)])
    assert max(allocations(func)) < 600 * 500 / 4
    check(func)
    check(
        kernel(layer, [(n, k), (m, k), (m,), (n, m)]),
        [{"n": 70, "m": 67, "k": 900}, {"n": 2, "m": 9, "k": 1}],
    )


def attention(q, keys, values):
    scores = topi.nn.batch_matmul(q, keys)
    masked = te.compute(scores.shape, lambda h, i, j: tirx.Select(j <= i, scores[h, i, j], -np.inf))
    return topi.nn.batch_matmul(topi.nn.softmax(masked), values, transpose_b=False)


def test_attention_keeps_a_block_of_its_scores():
    assert sum(allocations(kernel(attention, [(9, 4096, 64)] * 3))) * 4 < 8 << 20
    func = kernel(attention, [(2, n, 16), (2, m, 16), (2, m, 24)])
    check(func, [{"n": 201, "m": 203}, {"n": 1, "m": 50}, {"n": 97, "m": 1}, {"n": 0, "m": 3}])


def test_a_row_is_cut_where_its_condition_changes():
    func = kernel(lambda x: topi.nn.pad(topi.concatenate([x, x * 2], 1), (0, 3), (0, 5)), [(7, 100)])
    assert "if_then_else" not in script(func) and "T.vectorized" in script(func)
    check(func)


def test_threads_share_a_reduction_to_one_value():
    func = kernel(lambda x: topi.sum(x * x), [(n, m)], "int32")
    assert "T.parallel" in script(func)
    check(func, [{"n": 1, "m": 200_001}, {"n": 4099, "m": 67}, {"n": 3, "m": 1}])


def test_a_store_at_an_offset_gets_vectors():
    @T.prim_func(s_tir=True)
    def append(new: T.Buffer((3, 5, 40), "float32"), start: T.int64, cache: T.Buffer((3, 20, 40), "float32")):
        for h, i, j in T.grid(3, 5, 40):
            with T.sblock("append"):
                a, b, c = T.axis.remap("SSS", [h, i, j])
                cache[a, start + b, c] = new[a, b, c]

    assert "T.vectorized" in script(append)
    new, cache = (tvm.runtime.tensor(x) for x in (np.ones((3, 5, 40), "f4"), np.zeros((3, 20, 40), "f4")))
    build(append)(new, 11, cache)
    np.testing.assert_array_equal(cache.numpy(), np.pad(new.numpy(), ((0, 0), (11, 4), (0, 0))))


@pytest.mark.parametrize("target", [x86("x86-64-v2"), x86(), x86("x86-64-v4")], ids=["sse", "avx2", "avx512"])
def test_weights_that_are_in_panels_are_not_copied(target):
    def product(x, w):
        term = te.reduce_axis((0, 50), "k")
        return te.compute((n, 90), lambda i, j: te.sum(x[i, term] * w[j // 16, term, j % 16], term))

    func = kernel(product, [(n, 50), (6, 50, 16)])
    assert "panels" not in schedule(func, target).script() and "prefetch" in schedule(func, target).script()
    check(func, [{"n": 1}, {"n": 131}], target, compile_for=x86("x86-64"))


NIBBLES = {
    "division": lambda w, j, k: w[j, k // 8] >> (k % 8 * 4).astype("uint32"),
    "shifts": lambda w, j, k: w[j, k >> 3] >> ((k & 7) << 2).astype("uint32"),
}


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("spelling", NIBBLES)
def test_weights_are_dequantized_inside_the_product(spelling, rows):
    x, w = te.placeholder((rows, 256), "float32"), te.placeholder((1000, 32), "uint32")
    scale = te.placeholder((1000, 8), "float32")
    dense = te.compute(
        (1000, 256),
        lambda j, k: ((NIBBLES[spelling](w, j, k) & 15).astype("float32") - 8) * scale[j, k // 32],
    )
    func = te.create_prim_func([x, w, scale, topi.nn.dense(x, dense)])

    assert str(1000 * 256) not in script(func)
    assert re.search(r"vpsrlvd.*ymm", tvm.tirx.build(schedule(func, x86()), x86()).inspect_source("s"))
    arrays = arguments(func)
    arrays[1] = np.random.default_rng(0).integers(0, 2**32, (1000, 32), "uint32")
    np.testing.assert_allclose(run(build(func), arrays)[-1], run(build_as_written(func), arrays)[-1], 0, 2e-3)


def by_fields(dot, sums, left, right):
    """Stands for an instruction that this processor may lack."""
    bits, lanes = np.iinfo(dot.left).bits, sums.ty.dtype.lanes

    def field(word, at, kind):
        value = (word << tirx.Broadcast(32 - bits - at, lanes)) >> tirx.Broadcast(32 - bits, lanes)
        return value & tirx.Broadcast(2**bits - 1, lanes) if kind[0] == "u" else value

    return sum((field(left, at, dot.left) * field(right, at, dot.right) for at in range(0, 32, bits)), sums)


def quantized_product(left, right):
    x, w = te.placeholder((n, k), left), te.placeholder((k, m), right)
    x_zero, w_zero, term = (
        te.placeholder((n,), left),
        te.placeholder((m,), right),
        te.reduce_axis((0, k), "k"),
    )

    def element(i, j):
        a, p, b, q = (value.astype("int32") for value in (x[i, term], x_zero[i], w[term, j], w_zero[j]))
        return te.sum((a - p) * (b - q), term)

    return te.create_prim_func([x, w, x_zero, w_zero, te.compute((n, m), element)])


@pytest.mark.parametrize(
    ("level", "left", "right", "instruction"),
    [
        ("x86-64-v3", "uint8", "int8", r"vpmaddwd.*ymm"),
        ("x86-64-v3-vnni", "uint8", "int8", r"vex.*vpdpbusd.*ymm"),
        ("x86-64-v4-vnni", "int8", "uint8", r"vpdpbusd.*zmm"),
        ("armv8.2-a", "uint8", "int8", r"\bsdot"),
    ],
)
def test_dot_products_of_bytes_with_zero_points(monkeypatch, level, left, right, instruction):
    platform = Platform.from_tag(f"manylinux_2_28_{'aarch64' if 'arm' in level else 'x86_64'}")
    target, func = tvm.target.Target(CpuBackend().target(level, platform)), quantized_product(left, right)
    assert re.search(instruction, tvm.tirx.build(schedule(func, target), target).inspect_source("s"))
    if level != "x86-64-v3":
        monkeypatch.setattr(dots, "multiply_add", by_fields)
    compiled, rng = build(func, target, x86()), np.random.default_rng(0)
    for rows, columns, terms in ((67, 131, 3203), (130, 70, 65), (3, 5, 0)):
        shapes = {(rows, terms): left, (terms, columns): right, (rows,): left, (columns,): right}
        x, w, p, q = (
            rng.choice([-128, -1, 0, 127, 77], shape).astype(kind) for shape, kind in shapes.items()
        )
        *_, found = run(compiled, [x, w, p, q, np.ones((rows, columns), "int32")])
        np.testing.assert_array_equal(found, (x.astype("int32") - p[:, None]) @ (w.astype("int32") - q))


def test_arithmetic_that_may_not_fit_gets_no_narrow_instruction():
    def product(a, b):
        return topi.matmul(topi.cast(a, "int32") + 1, topi.cast(b, "int32"))

    machine = CpuBackend().machine(x86())
    assert cpu.dots_of(kernel(product, [(64, 64)] * 2, "int16"), machine) == [None]
    assert cpu.dots_of(kernel(product, [(64, 64)] * 2, "int8"), machine) == [machine.dots[0]]
