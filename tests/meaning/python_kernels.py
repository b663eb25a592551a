"""Kernels that lean on Python: its numbers, its locals and its `if`. The build runs this file as a source."""

import math

import numpy as np
from tvm import te, tirx, topi
from tvm.script import tirx as T

CASES = {}
"""By the kernel's name: its function, its inputs, and the result that it must return."""


def kernels(target):
    return {name: func for name, (func, _, _) in CASES.items()}


def graph(name, operator, expected, x):
    tensor = te.placeholder((te.var("n"),), str(x.dtype), "x")
    CASES[name] = te.create_prim_func([tensor, operator(tensor)]), [x], np.asarray(expected)


def formula(name, element, expected, x):
    graph(name, lambda t: te.compute(t.shape, lambda i: element(t, i)), expected, x)


doubles, at = np.array([1.0, -3.0, 7.0]), np.arange(3)
singles, halves = doubles.astype("float32"), doubles.astype("float16")
tenths = np.where(doubles > 0, 0.1, 0.2)

# Numbers in te
formula("choice", lambda x, i: te.if_then_else(x[i] > 0, 0.1, 0.2) * x[i], tenths * doubles, doubles)
formula("select", lambda x, i: -tirx.Select(x[i] > 0, 0.1, 0.2) * x[i], -tenths * doubles, doubles)
formula("root", lambda x, i: x[i] * te.sqrt(2.0) / te.sqrt(3), doubles * 2**0.5 / 3**0.5, doubles)
formula("ramp", lambda x, i: x[i] + te.max(i * 0.1, 0.15), doubles + np.maximum(at * 0.1, 0.15), doubles)
formula("power", lambda x, i: x[i] * te.power(0.1, i / 2.0), doubles * 0.1 ** (at / 2), doubles)
formula("angle", lambda x, i: tirx.atan2(0.1, x[i]), np.arctan2(0.1, doubles), doubles)
formula("huge", lambda x, i: x[i] * 1e300 + 2**70, doubles * 1e300 + 2**70, doubles)
formula("cast_ramp", lambda x, i: (i * 0.1).astype("float64"), at * 0.1, doubles)
formula(
    "typed_ramp", lambda x, i: x[i] * (i * 0.1).astype("float32"), doubles * np.float32(at * 0.1), doubles
)
formula("typed_constant", lambda x, i: x[i] * te.const(0.1, "float32"), doubles * np.float32(0.1), doubles)
formula("untyped_constants", lambda x, i: x[i] * (te.const(0.1) + 0.2), doubles * (0.1 + 0.2), doubles)
formula("single", lambda x, i: x[i] * te.sqrt(4.0) + i * 0.5, np.float32(singles * 2 + at * 0.5), singles)
formula("single_limit", lambda x, i: te.min(x[i], 1e300), singles, singles)
formula("half", lambda x, i: x[i] * 0.1 + i * 0.5, halves * 0.1 + np.float16(at * 0.5), halves)
graph("range", lambda _: topi.arange(0.0, 0.25, 0.1, "float64"), at * 0.1, doubles)
graph("half_tensor", lambda x: x * 0.1, halves * 0.1, halves)
graph("stages", lambda x: x * te.compute(x.shape, lambda i: i * 0.1), doubles * (at * 0.1), doubles)


def _sum_of_stages(x):
    k = te.reduce_axis((0, 3), "k")
    roots = topi.sqrt(te.compute((1, 3), lambda _, j: j * 0.1))
    return x * topi.sum(roots, 1) * te.compute((1,), lambda _: te.sum(k * 0.1, k))


graph("sum_of_stages", _sum_of_stages, doubles * np.sqrt(at * 0.1).sum() * (at * 0.1).sum(), doubles)

octets, large = np.array([3, 200, 255], "uint8"), np.array([2**40 + 1, -5, 2**24 + 1])
formula("octets", lambda x, i: (x[i] + 100) // 2, (octets + 100) // 2, octets)
graph("octet_tensor", lambda x: x * 2, octets * 2, octets)
formula("beyond_octets", lambda x, i: x[i] + 300, octets.astype("int32") + 300, octets)
formula("pixels", lambda x, i: x[i] / 255.0, octets / np.float32(255), octets)
formula("signs", lambda x, i: x[i].astype("int8") < x[i], octets.astype("int8") < octets, octets)
words = octets.astype("uint32")
formula("word_hash", lambda x, i: x[i] * 2654435761, words * 2654435761, words)
formula("long_hash", lambda x, i: x[i] + 2**63, np.uint64(octets) + 2**63, np.uint64(octets))
formula("long_index", lambda x, i: x[i] + i * 2_000_000_000, large + at * 2_000_000_000, large)
formula(
    "long_choice",
    lambda x, i: x[i] + te.if_then_else(x[i] > 0, 2**20, 1) * 2**20,
    large + np.array([2**40, 2**20, 2**40]),
    large,
)
formula("long_half", lambda x, i: (x[i] * 0.5).astype("int64"), (large * 0.5).astype("int64"), large)
formula("long_test", lambda x, i: x[i] > 16777216.5, large > 16777216.5, large)
formula("signed_max", lambda x, i: te.max(x[i], (x[i] * 0).astype("uint32")), [0, 5], np.int32([-1, 5]))
formula("sign", lambda x, i: ((x[i] > 0) - (x[i] < 0)) * x[i], abs(doubles), doubles)
formula("shift_by_index", lambda x, i: x[i] >> i * 20, np.int32([2**30, 2**10, 0]), np.int32([2**30] * 3))


def _count(x):
    k, positive = te.reduce_axis((0, 3)), te.compute((3,), lambda i: x[i] > 0)
    return topi.sum(positive) + te.compute((), lambda: te.sum(x[k] > -5, k))


graph("count", _count, 5, doubles)


# Locals in TVMScript
def script(name, func, expected, x):
    CASES[name] = func, [x], np.asarray(expected)


def _total(start, given, result):
    @T.prim_func(s_tir=True)
    def total(x: T.Buffer((3,), given), y: T.Buffer((1,), result)):
        s = start
        for i in range(3):
            s += x[i]
        y[0] = s

    return total


for start, x, result in [
    (0.0, np.array([1e8, 1, 0.5]), "float64"),
    (0.0, np.array([1e8, 1, 1e40]), "float64"),
    (0, large, "int64"),
    (0.0, large, "float64"),
    (0, np.float32([1.5, 2.5, 0.25]), "float32"),
    (0, octets, "int32"),
    (0.0, np.float16([2048, 1, 1]), "float32"),
    (-1, np.uint32([2**32 - 1, 0, 0]), "int64"),
    (T.float32(0), np.array([1e8, 1, 0.5]), "float64"),
    (False, octets, "uint8"),
]:
    total = np.array([int(start) if isinstance(start, int) else 0, *x.tolist()]).sum(keepdims=True)
    script(f"total_{len(CASES)}", _total(start, str(x.dtype), result), total.astype(result), x)


def _stepper(dtype):
    @T.prim_func(s_tir=True)
    def step(x: T.Buffer((3,), dtype), y: T.Buffer((3,), dtype)):
        dt = 0.1
        half = dt / 2
        t = 0
        for i in range(3):
            if x[i] < half:
                t = 0.25
            y[i] = x[i] * dt + t

    return step


for x in (doubles, singles, halves):
    script(f"step_{x.dtype}", _stepper(str(x.dtype)), x * 0.1 + np.array([0, 0.25, 0.25], x.dtype), x)


@T.inline
def _add_to(total, term):
    twice = term + term
    total += twice


@T.prim_func(s_tir=True)
def _through_others(x: T.Buffer((3,), "float64"), y: T.Buffer((3,), "float64")):
    a = 0
    b = 0
    c = 0
    for i in range(3):
        y[i] = c
        c = b
        b = a
        _add_to(a, x[i] * 0.1)
    y[0] = c + T.Cast("float64", 0.1)
    y[1] = b
    y[2] = T.max(a, T.exp(0.1))


@T.prim_func(s_tir=True)
def _counting(x: T.Buffer((3,), "int64"), y: T.Buffer((4,), "int64")):
    p = 1
    a, b = 0, 1
    for i in range(50):
        p *= 2
        a, b = b, a + b
        y[0] = i * 100_000_000
    y[1] = p
    y[2] = a
    declared: T.int32 = x[0]
    y[3] = declared


@T.prim_func(s_tir=True)
def _masking(x: T.Buffer((3,), "uint8"), y: T.Buffer((3,), "int32")):
    step = 100
    limit = 0
    for i in range(3):
        limit += 150
        y[i] = (x[i] + step) + T.if_then_else(x[i] < limit and i in (0, 2) and 7 not in (i, limit), 1000, 0)


@T.prim_func(s_tir=True)
def _doubling(x: T.Buffer((3,), "float64"), k: T.float64, y: T.Buffer((3,), "float64")):
    for i in range(3):
        k *= 2
        at = i
        if i == 2:
            i = 0
        y[at] = x[i] * k


@T.prim_func(s_tir=True)
def _bits(x: T.Buffer((40,), "int64"), y: T.Buffer((2,), "int64")):
    mask = 0
    total = 0
    for i in range(40):
        if x[i]:
            mask = mask | (1 << i)
        total += i * 1_000_000_000
    y[0] = mask
    y[1] = total


@T.prim_func(s_tir=True)
def _names_used_again(x: T.Buffer((3,), "float64"), y: T.Buffer((3,), "float64")):
    at = 0  # as is a global
    for at in range(3):
        with T.sblock("nans"):
            large = T.axis.spatial(3, at)
            T.where(x[at] != x[at])
            y[large] = 1
    at = 2
    while x[at]:
        assert x[at] == x[at], "NaN"
        y[at] = x[at]
        at -= 1


script("bits", _bits, [2**40 - 2, 780 * 10**9], np.arange(40))
script("names_used_again", _names_used_again, [1.0, 0, 7], np.array([np.nan, 0, 7]))
script("through_others", _through_others, [0.2 + 0.1, 0.2 - 0.6, math.exp(0.1)], doubles)
script("counting", _counting, [4_900_000_000, 2**50, 12586269025, 1], large)
script("masking", _masking, np.int32([1103, 44, 1099]), octets)
CASES["doubling"] = _doubling, [doubles, 1.0], np.array([2.0, -12, 8])


# Python's statements and functions. Each kernel is also run as the Python that it is.
def _kept(function):
    _kept.functions.append(function)
    return function


_kept.functions, _kept.dispatch_token = [], "tirx"  # the parser asks the innermost decorator for its dialect


@T.prim_func(s_tir=True)
@_kept
def _functions(x: T.Buffer((8,), "float64"), y: T.Buffer((8, 12), "float64")):
    for i in range(len(x)):
        y[i, 0] = abs(x[i]) ** 1.5 + x[i] ** 3 + 2 ** x[i] + i**2
        y[i, 1] = min(x[i], 0.5, x[0]) + max((x[i], 1))
        y[i, 2], y[i, 3] = x[i] % 1.5, x[i] % x[7 - i]
        y[i, 4], y[i, 5] = x[i] // -0.7, 3 // x[i]
        y[i, 6] = int(x[i]) + 10 * round(x[i]) + 100 * math.floor(x[i]) + float(i) / 3
        y[i, 7] = math.atan2(x[i], 2) + np.tanh(x[i]) + math.log(abs(x[i]), 3) + math.sqrt(2)
        y[i, 8] = np.maximum(np.ceil(x[i]), -2) + math.isnan(x[i])


@T.prim_func(s_tir=True)
@_kept
def _statements(x: T.Buffer((8,), "int64"), y: T.Buffer((8,), "int64")):
    for i in range(7, -1, -1):
        if x[i] > 3:
            step = x[i] * 2**33
        elif x[i] > 0:
            step = 1
        else:
            step = -x[i]
        y[i] = step + y[min(i + 1, 7)]
    for i in range(6, 0, -2):
        y[i], y[i - 1] = y[i - 1], y[i] + i
    for i in reversed(range(1, 8, 3)):
        y[0] = y[0] * 2 + i
    for k in range(8):
        for i in range(x[k], 2, x[7 - k] * 2 - 1):
            y[k] += i


for func, x, y in [
    (_functions, np.array([2.5, -2.5, 0.75, -3.0, 4.5, -0.1, 7.0, 1.5]), np.zeros((8, 12))),
    (_statements, np.array([9, -4, 2, 0, -1, 7, 1, -3]), np.zeros(8, "int64")),
]:
    (function := _kept.functions.pop(0))(x, y)
    script(function.__name__[1:], func, y, x)


@T.prim_func(s_tir=True)
def _local_in_a_block(x: T.Buffer((3,), "float64"), y: T.Buffer((3,), "float64")):
    for i in range(3):
        with T.sblock("y"):
            at = T.axis.spatial(3, i)
            twice = x[at] * 2
            y[at] = twice * twice


script("local_in_a_block", _local_in_a_block, 4 * doubles**2, doubles)


# Python's branches
def _first_is_zero(x, i):
    is_first = (
        i == 0  # on a line of its own
    )
    return 0.0 if is_first else x[i]


def _sum_but_one(x, i):
    k = te.reduce_axis((0, 3), "k")
    return te.sum(x[k] if k != i else 0.0, k)


def _from_table(x, i):
    for key, value in enumerate([5.0, 6.0]):
        if i == key:
            return value
    return x[i]


def _matrix(element):
    return lambda x: te.compute((3, 3), lambda i, j: element(x, i, j))


formula("first", _first_is_zero, [0.0, -3, 7], doubles)
formula("sum_but_one", _sum_but_one, doubles.sum() - doubles, doubles)
formula("from_table", _from_table, [5.0, 6, 7], doubles)
formula("element", lambda x, i: 0.1 if x[i] == 1 else x[i], [0.1, -3, 7], doubles)
formula("is_nan", lambda x, i: 0.0 if (v := x[i] * 2) != v else v, [0.0, 2], np.array([np.nan, 1]))
formula("among", lambda x, i: x[i] if i not in (0, 2) else -x[i], -abs(doubles), doubles)
formula("both", lambda x, i: x[i] * ((i == 1 or i == 2) and not x[i] == 7), [0.0, -3, 0], doubles)  # noqa: SIM201
formula("size", lambda x, i: 0.0 if x.shape[0] == 1 else x[i], [0.0], doubles[:1])
graph("diagonal", _matrix(lambda x, i, j: x[i] if i == j else 0.0), np.diag(doubles), doubles)
graph("corner", _matrix(lambda x, i, j: x[i] if (i, j) == (0, 0) else 0.0), np.diag([1.0, 0, 0]), doubles)
for name, pick in {
    "filter": lambda i, j: [axis for axis in (i, j) if axis != j].pop(),
    "filter_in": lambda i, j: [axis for axis in (j, i) if axis not in (j,)].pop(),
    "index": lambda i, j: (j, 0, i)[(j, 0, i).index(i)],
    "dict": lambda i, j: {j: j}.get(i, i),
}.items():
    graph(
        f"by_{name}", _matrix(lambda x, i, j, pick=pick: x[pick(i, j)]), np.tile(doubles, (3, 1)).T, doubles
    )
