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


TERMS = {
    "three factors": lambda x, w, a, b: x * w * b,
    "a distance": lambda x, w, a, b: (x - w) * (x - w) * 0.5,
    "operands of both sides": lambda x, w, a, b: tirx.abs(x * w - a) / (b * b + 1) + w * b * x,
}


@pytest.mark.parametrize("term", TERMS)
def test_a_term_that_is_no_plain_product_gets_tiles(term):
    def sums(x, w, a, b):
        r = te.reduce_axis((0, k))
        return te.compute((n, m), lambda i, j: te.sum(TERMS[term](x[i, r], w[j, r], a[i], b[j, r // 4]), r))

    func = kernel(sums, [(n, k), (m, k), (n,), (m, (k + 3) // 4)])
    assert "panels" in script(func)
    check(func, [{"n": 71, "m": 67, "k": 901}, {"n": 130, "m": 301, "k": 9}, {"n": 2, "m": 9, "k": 1}])


def attention(q, keys, values):
    scores = topi.nn.batch_matmul(q, keys)
    masked = te.compute(scores.shape, lambda h, i, j: tirx.Select(j <= i, scores[h, i, j], -np.inf))
    return topi.nn.batch_matmul(topi.nn.softmax(masked), values, transpose_b=False)


def test_attention_keeps_a_block_of_its_scores():
    assert sum(allocations(kernel(attention, [(9, 4096, 64)] * 3))) * 4 < 8 << 20
    func = kernel(attention, [(2, n, 16), (2, m, 16), (2, m, 24)])
    check(func, [{"n": 201, "m": 203}, {"n": 1, "m": 50}, {"n": 97, "m": 1}, {"n": 0, "m": 3}])


def test_attention_may_have_its_heads_after_its_tokens():
    def by_tokens(q, keys, values):
        c, j = te.reduce_axis((0, 16)), te.reduce_axis((0, keys.shape[0]))
        shape = q.shape[1], q.shape[0], keys.shape[0]
        p = topi.nn.softmax(te.compute(shape, lambda h, i, j: te.sum(q[i, h, c] * keys[j, h // 2, c], c)))
        return te.compute(q.shape, lambda i, h, c: te.sum(p[h, i, j] * values[j, h // 2, c], j))

    assert sum(allocations(kernel(by_tokens, [(4096, 4, 16), (4096, 2, 16), (4096, 2, 16)]))) * 4 < 8 << 20
    check(kernel(by_tokens, [(n, 4, 16), (m, 2, 16), (m, 2, 16)]), [{"n": 201, "m": 67}, {"n": 1, "m": 9}])


@pytest.mark.parametrize(
    ("stride", "gap", "is_copied"), [(1, 1, True), (2, 1, True), (4, 1, False), (2, 2, False)]
)
@pytest.mark.parametrize("choice", [tirx.if_then_else, tirx.Select])
def test_a_window_that_tests_its_bounds_gets_a_padded_copy(choice, stride, gap, is_copied):
    def convolve(x, w):
        r = te.reduce_axis((0, 3))

        def element(c, i):
            at = i * stride + r * gap - 1
            return te.sum(choice(tirx.all(at >= 0, at < m), x[c, at], -1.0) * w[c, r], r)

        return te.compute((5, (m + stride - 1) // stride), element)

    func = kernel(convolve, [(5, m), (5, 3)])
    assert ("padded" in script(func)) == is_copied
    check(func, [{"m": 0}, {"m": 1}, {"m": 203}])


def test_a_test_that_another_one_guards_stays_in_the_window():
    def convolve(x, w):
        r = te.reduce_axis((0, 3))

        def element(i):
            return te.sum(
                tirx.if_then_else(i + r < m, tirx.if_then_else(i + r > 0, x[i + r - 1], 0.0) * w[r], 0.0), r
            )

        return te.compute((m,), element)

    assert "padded" not in script(kernel(convolve, [(m,), (3,)]))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_columns_are_summed_a_few_rows_at_a_time(dtype):
    func = kernel(lambda x, w: topi.matmul(x, w) + 1, [(2, k), (k, m)], dtype)
    assert 512 in allocations(func)
    compiled = build(func)
    for terms, columns in ((301, 1301), (0, 5), (7, 512), (9, 0)):
        x, w, found = run(compiled, arguments(func, {"k": terms, "m": columns}))
        np.testing.assert_allclose(found, x @ w + 1, atol=1e-3)


@pytest.mark.parametrize("keeps", [lambda i, j: j <= i - 9, lambda i, j: j < 150 - 2 * i, lambda i, j: j > i])
def test_sums_that_a_mask_drops_may_be_skipped(keeps):
    def masked(a, b):
        sums = topi.matmul(a, b)
        return te.compute(sums.shape, lambda i, j: tirx.Select(keeps(i, j), sums[i, j] * 2, -1.0))

    check(kernel(masked, [(n, k), (k, m)]), [{"n": 130, "m": 301, "k": 20}, {"n": 50, "m": 70, "k": 1000}])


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


def test_a_long_run_is_copied_by_the_c_library():
    def rows(table):
        return te.compute((5, m), lambda i, j: table[i * 3 % 7, j])

    func = kernel(rows, [(7, m)], "float16")
    assert "memmove" in script(func)
    check(func, [{"m": 511}, {"m": 512}, {"m": 70_001}])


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


BYTES = {
    "shift": lambda byte, k: (byte >> (k % 2 * 4).astype("uint8")) & 15,
    "choice": lambda byte, k: tirx.if_then_else(k % 2 == 0, byte & 15, byte >> 4),
}


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("spelling", BYTES)
def test_two_weights_to_a_byte_are_read_as_a_vector(spelling, rows):
    x, w = te.placeholder((rows, 2 * k), "float32"), te.placeholder((m, k), "uint8")
    dense = te.compute((m, 2 * k), lambda j, k: BYTES[spelling](w[j, k // 2], k).astype("float32"))
    term = te.reduce_axis((0, 2 * k))
    func = te.create_prim_func(
        [x, w, te.compute((rows, m), lambda i, j: te.sum(x[i, term] * dense[j, term], term))]
    )

    assert "Shuffle" in script(func)
    arrays = arguments(func, {"m": 70, "k": 531})
    arrays[1] = np.random.default_rng(0).integers(0, 256, (70, 531), "uint8")
    np.testing.assert_allclose(run(build(func), arrays)[-1], run(build_as_written(func), arrays)[-1], 0, 2e-2)


def test_words_of_eight_columns_are_not_gathered():
    x, w = te.placeholder((k,), "float32"), te.placeholder((k, m), "uint32")
    term = te.reduce_axis((0, k))

    def element(j):
        return te.sum(
            x[term] * (w[term, j // 8] >> (j % 8 * 4).astype("uint32") & 15).astype("float32"), term
        )

    func = te.create_prim_func([x, w, te.compute((8 * m,), element)])
    assert not re.search("vpinsrd|vpgather", tvm.tirx.build(schedule(func, x86()), x86()).inspect_source("s"))
    check(func, [{"k": 67, "m": 131}])


def test_a_scalar_beside_shared_elements():
    check(kernel(lambda x, s: te.compute((64,), lambda i: x[i // 2] * s[()]), [(32,), ()]))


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


def _clamped(i, size):
    return te.min(te.max(i, 0), size - 1)


def smear(x):
    r = te.reduce_axis((0, 5))
    return te.compute(x.shape, lambda i, j, c: te.sum(x[_clamped(i - 1, n), _clamped(j + 2 - r, m), c], r))


def periodic(x):
    inner = te.compute(
        x.shape, lambda i, j: x[(i + 1) % n, (j - 3) % m] - x[i, (j + 1) % m] * x[i, j % 4 % m]
    )
    return topi.nn.softmax(inner)


@pytest.mark.parametrize(("formula", "shape"), [(smear, (n, m, 3)), (periodic, (n, m))])
def test_clamped_and_wrapped_subscripts_are_left_to_the_borders(formula, shape):
    func = kernel(formula, [shape])
    first, *rest = cpu._rewritten(func, CpuBackend().machine(x86())).steps
    assert sum(step.buffer.same_as(first.buffer) for step in rest) == 2
    check(func, [{"n": 3, "m": size} for size in (0, 1, 2, 4, 5, 77)] + [{"n": 300, "m": 301}])


def test_pixels_inside_the_borders_fill_vectors():
    assert "vectorized(T.int64(32))" in script(kernel(smear, [(n, m, 3)]))


def test_math_that_an_outer_loop_repeats_goes_in_a_table():
    def turned(x, angles):
        def element(i, j, c):
            guarded = te.if_then_else(c > 0, te.exp(angles[i, c - 1]), 0.0)
            return x[i, j, c] * te.cos(angles[i, c] * te.exp(-c.astype("float32"))) + guarded

        return te.compute(x.shape, element)

    func = kernel(turned, [(n, k, m), (n, m)])
    steps = cpu._rewritten(func, CpuBackend().machine(x86())).steps
    assert [len(step.axes) for step in steps] == [1, 2, 2, 3]
    check(func, [{"n": 5, "k": 3, "m": 37}, {"n": 2, "k": 0, "m": 3}])
