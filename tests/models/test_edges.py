"""Graphs at the edges of the standard, each with the right result or the error that it must raise."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from models.graphs import floats, ints, model, outcomes, scalar
from support import Project, raises

INF = float("inf")


def f4(*values):
    return np.array(values, "float32")


def f4_scalars(*values):
    return [scalar(value, "float32") for value in values]


def zeros(*shape):
    return np.zeros(shape, "float32")


def standardized(x, axes, epsilon=1e-5):
    x = x.astype("float64")
    return ((x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)).astype("f4")


def nearest(n, m):
    """Give the pixels that the default mode and PyTorch's take."""
    centres = [Fraction((2 * i + 1) * n, 2 * m) - 1 for i in range(m)]
    return f4(*(max(-(-x // 1), 0) for x in centres)), f4(*(i * n // m for i in range(m)))


FAR, IMAGE = 1000 + floats(2, 4, 9, 50) / 10, floats(1, 2, 14, 14)
TOO_LONG, NEGATIVE = np.array([3, 1], "int32"), np.array([1, -1], "int32")

# Each has a model, and pairs of inputs and either the outputs or a part of the error's message.
EDGES = {
    "fused_size": (
        model(
            "(float[n] x, float[m] z) => (float[?] y) { p = Pad(x, s) y = Concat <axis = 0> (p, z) }",
            s=ints(-3, -3),
        ),
        [
            ((zeros(4), zeros(5)), "Pad node 'p': a tensor would have the size -2"),
            ((zeros(7), f4(1)), [f4(0, 1)]),
        ],
    ),
    "whole_powers": (
        model(
            """(int64[n] x, int32[n] p) => (int64[n] y, int64[1] fixed) {
                y = Pow(x, p)
                fixed = Pow(three, high)
            }""",
            three=ints(3),
            high=ints(39),
        ),
        [((ints(3, -2, 2, -1), np.array([39, 3, -1, -3], "int32")), [ints(3**39, -8, 0, -1), ints(3**39)])],
    ),
    "mean_of_large_integers": (
        model("(int32[n] x) => (int32[1] y) { y = ReduceMean(x) }"),
        [((np.array([2**30] * 3, "int32"),), [np.array([2**30], "int32")])],
    ),
    "place_of_a_nan": (
        model("(float[1, 1, n] x) => (int64[1, 1, ?] at) { y, at = MaxPool <kernel_shape = [2]> (x) }"),
        [((f4([[1, np.nan, 3, 4]]),), [ints([[1, 1, 3]])])],
    ),
    "slope_beyond_float16": (
        model("(float16[n] x) => (float16[n] y) { y = LeakyRelu <alpha = 131072.0> (x) }"),
        [((np.array([1, -0.25], "float16"),), [np.array([1, -32768], "float16")])],
    ),
    "reshape_copies_zeros": (
        model(
            """(float[a, b] x, float[n] z) => (float[?, ?] y, float[?, ?] same) {
                s = Shape(z)
                t = Concat <axis = 0> (s, rest)
                y = Reshape(x, t)
                columns = Shape <start = 1> (x)
                u = Concat <axis = 0> (columns, rest)
                same = Reshape(x, u)
            }""",
            rest=ints(-1),
        ),
        [((zeros(3, 0), zeros(0)), [zeros(3, 0)] * 2), ((zeros(3, 2), zeros(0)), [zeros(3, 2), zeros(2, 3)])],
    ),
    "integers_wrap": (
        model(
            """(float[n] x) => (float[?] y, int32[1] square, int64[1] long, int32[n] hashes) {
                s = Shape(x)
                c = Cast <to = 6> (s)
                m = Mul(c, factor)
                r = Mod(m, prime)
                y = Slice(x, zero, r)
                cc = Mul(c, c)
                square = Div(cc, prime)
                big = Mul(s, huge)
                long = Mod(big, long_prime)
                end = Squeeze(c)
                i = Range(first, end, one)
                spread = Mul(i, factor)
                hashes = Mod(spread, prime)
            }""",
            **{k: np.array([v], "int32") for k, v in {"factor": 100003, "prime": 17, "zero": 0}.items()},
            first=scalar(0, "int32"),
            one=scalar(1, "int32"),
            huge=ints(2**61 + 1),
            long_prime=ints(17),
        ),
        [
            (
                (zeros(70000),),
                [
                    zeros(12),
                    np.array([70000], "int32") ** 2 // 17,
                    ints(70000) * (2**61 + 1) % 17,
                    np.arange(70000, dtype="int32") * 100003 % 17,
                ],
            )
        ],
    ),
    "float_range": (
        model(
            """(float a, float b, float c) => (float[?] y, float[?] fixed) {
                y = Range(a, b, c)
                fixed = Range(zero, end, step)
            }""",
            **dict(zip(("zero", "end", "step"), f4_scalars(0, 0.3, 0.1), strict=True)),
        ),
        [
            (f4_scalars(0, 1, 0.01), [np.arange(101, dtype="f4") / 100, f4(0, 0.1, 0.2, 0.3)]),
            (f4_scalars(0, 1, 0), "its step must not be 0"),
            (f4_scalars(0, np.nan, 1), "its ends must be finite"),
        ],
    ),
    "shrink": (
        model("(uint8[n] x) => (uint8[n] y) { y = Shrink <lambd = 5.0, bias = 1.0> (x) }", 19),
        [((np.array([3, 20], "uint8"),), [np.array([0, 19], "uint8")])],
    ),
    "counter_with_an_axis": (
        model(
            """(float[3, 2] x, int64 count) => (float[?, 1, 2] y) {
                y = Loop(count, "") <body = b(int64[1] i, bool[1] on) => (bool[1] on, float[1, 2] row) {
                    row = Gather(x, i)
                }>
            }"""
        ),
        [((x := floats(3, 2), scalar(2)), [x[:2, None]])],
    ),
    "ties": (
        model(
            """(float[n] x, int64[1] size) => (float[?] y, float[?] z) {
                y = Resize(x, "", "", size)
                z = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">
                    (x, "", "", size)
            }"""
        ),
        [
            ((np.arange(n, dtype="f4"), ints(m)), nearest(n, m))
            for n, m in itertools.product(range(1, 33), repeat=2)
        ],
    ),
    "names_of_weights": (
        model(
            """(bool go, float[2] x) => (float[2] y) {
                a = Add(x, "w/2")
                y = If(go) <
                    then_branch = p() => (float[2] r) <float[2] w = {10, 20}> { r = Add(a, w) },
                    else_branch = q() => (float[2] r) <float[2] w = {100, 200}> { r = Add(a, w) }
                >
            }""",
            **{"w/2": f4(1, 2)},
        ),
        [((scalar(True, bool), zeros(2)), [f4(11, 22)]), ((scalar(False, bool), zeros(2)), [f4(101, 202)])],
    ),
    "norms_far_from_zero": (
        model(
            """(float[n, 4, h, w] x) => (float[n, 4, h, w] y, float[n, 4, h, w] z) {
                y = GroupNormalization <num_groups = 2> (x, gain, bias)
                z = MeanVarianceNormalization(x)
            }""",
            gain=f4(1, 1, 1, 1) / 100,
            bias=zeros(4),
        ),
        [
            (
                (FAR,),
                [
                    standardized(FAR.reshape(2, 2, -1), 2).reshape(FAR.shape) / 100,
                    standardized(FAR, (0, 2, 3), 0),
                ],
            )
        ],
    ),
    "a_pool_that_broadcasts": (
        model(
            """(float[1, 2, h, w] x) => (float[1, 2, ?, ?] y) {
                p = AveragePool <kernel_shape = [14, 14]> (x)
                y = Mul(x, p)
            }"""
        ),
        [
            ((IMAGE,), [IMAGE * IMAGE.mean((2, 3), keepdims=True)]),
            ((zeros(1, 2, 15, 14),), "does not broadcast"),
        ],
    ),
    "a_branch_that_would_need_terabytes": (
        model(
            """(float[n] x) => (float[n] y) {
                e = Exp(x)
                n = Size(x)
                small = Less(n, limit)
                z = If(small) <
                    then_branch = p() => (float[n] r) {
                        column = Unsqueeze(e, last)
                        all = Mul(column, e)
                        r = MatMul(all, e)
                        },
                    else_branch = q() => (float[n] r) { r = Neg(e) }
                >
                y = Add(z, e)
            }""",
            limit=scalar(100),
            last=ints(1),
        ),
        [((zeros(10**6),), [zeros(10**6)]), ((zeros(3),), [f4(4, 4, 4)])],
    ),
    "paths_that_cannot_fit": (
        model(
            """(bool go, int64 count, float[5] x) => (float[?] y) {
                a = If(go) <
                    then_branch = p() => (float[?] r) { r = Add(x, three) },
                    else_branch = q() => (float[?] r) { r = Neg(x) }
                >
                b = If(go) <
                    then_branch = p() => (float[?] r) { r = Identity(a) },
                    else_branch = q() => (float[?] r) {
                        r = Loop(count, "", a) <body = b(int64 i, bool on, float[?] v)
                        => (bool on, float[?] u) {
                            u = Reshape(v, pairs)
                        }>
                    }
                >
                y = Identity(b)
            }""",
            three=floats(3),
            pairs=ints(2, 2),
        ),
        [
            ((scalar(False, bool), scalar(0), x := floats(5)), [-x]),
            ((scalar(True, bool), scalar(0), x), "Add node 'r': the size 3 does not broadcast to 5"),
            ((scalar(False, bool), scalar(1), x), "Reshape node 'u': a tensor of shape [5]"),
        ],
    ),
    "constants_that_tvm_refuses": (
        model(
            """(float[n] x, float16[n] h) => (float[n] y, float[n] z, float16[n] c, float16[?] p) {
                zero = Constant <value = float {0}> ()
                y = Div(x, zero)
                never = Div(zero, zero)
                z = Add(x, never)
                c = Clip <min = 0.0, max = 3.4e38> (h)
                p = Pad <pads = [1, 0], value = -1e30> (h)
            }""",
            10,
        ),
        [
            (
                (f4(1, -1), np.array([INF, -1], "f2")),
                [
                    f4(INF, -INF),
                    f4(np.nan, np.nan),
                    np.array([INF, 0], "f2"),
                    np.array([-INF, INF, -1], "f2"),
                ],
            )
        ],
    ),
    "operands_that_are_short": (
        model(
            """(float[n] x, float[k] v, float[m] top) => (float[?] y) {
                p = Pad(x, s, v)
                y = Clip(p, "", top)
            }""",
            s=ints(1, 1),
        ),
        [
            ((f4(1), f4(), f4(2)), "it needs one number, and has 0"),
            ((f4(1), f4(5), f4(2, 3, 4)), "it needs one number, and has 3"),
            ((f4(1), f4(5), f4(2)), [f4(2, 1, 2)]),
        ],
    ),
    "defaults": (
        model(
            "(float[2] x, float[2] w = {1, 2}, int64[2] b = {0, 1}) => (float[2] y) {"
            "p = Mul(x, w) c = Cast <to = 1> (b) y = Add(p, c) }"
        ),
        [
            ((f4(3, 4),), [f4(3, 9)]),
            ((f4(3, 4), f4(5, 6)), [f4(15, 25)]),
            ((f4(3, 4), None, ints(7, 7)), [f4(10, 15)]),
            ((f4(3, 4), f4(5)), "'w' must be float32[2]"),
        ],
    ),
    "defaults_that_shape_the_graph": (
        model(
            "(float[2, 2] x, int64[1] axes = {1}, float w = {2}) => (float[2, 1] y) {"
            "s = ReduceSum(x, axes) y = Mul(s, w) }"
        ),
        [
            ((x := np.ones((2, 2), "f4"), None, *f4_scalars(3)), [f4([6], [6])]),
            ((x, ints(0)), "its axes must be known at build time"),
        ],
    ),
    "negative_real_frequencies_lie_above_the_cut": (
        model(
            """(float[1, 4, 1] x) => (bool[1, 1, 3, 2] y) {
                parts = STFT(x, four, "", four)  y = Greater(parts, zero)
            }""",
            four=scalar(4),
            zero=scalar(0, "float32"),
        ),
        [((f4(-3, 2, -1, 1).reshape(1, 4, 1),), [np.array([[[[0, 1], [0, 0], [0, 1]]]], bool)])],
    ),
    "lengths_of_an_lstm": (
        model(
            """(float[t, 2, 1] x, int32[2] n) => (float[t, 1, 2, 1] y) {
                y = LSTM <hidden_size = 1> (x, w, w, "", n)
            }""",
            w=floats(1, 4, 1),
        ),
        [((zeros(2, 2, 1), n), "is outside") for n in (TOO_LONG, NEGATIVE)]
        + [((zeros(3, 2, 1), TOO_LONG), [zeros(3, 1, 2, 1)])],
    ),
    "lengths_to_reverse": (
        model("(float[t, 2] x, int64[2] n) => (float[t, 2] y) { y = ReverseSequence(x, n) }"),
        [((zeros(2, 2), n.astype("int64")), "is outside") for n in (TOO_LONG, NEGATIVE)]
        + [((f4([1, 2], [3, 4]), ints(2, 1)), [f4([3, 2], [1, 4])])],
    ),
    "an_output_that_is_a_reshape": (
        model("(float[n] x) => (float[?, 2] y) { e = Neg(x) y = Reshape(e, pairs) }", pairs=ints(-1, 2)),
        [((zeros(n),), "Reshape node 'y'") for n in (1, 3)] + [((f4(1, 2),), [f4([-1, -2])])],
    ),
    "endless": (
        model(
            """(int64 count, float[2] x) => (float[2] y) {
                y = Loop(count, "", x) <body = b(int64 i, bool on, float[2] v) => (bool on, float[2] u) {
                    u = Neg(v)
                }>
            }"""
        ),
        [((scalar(3), f4(1, 2)), [f4(-1, -2)])],
    ),
}


def project_of(folder, models):
    files = {f"{name}.onnx": graph.SerializeToString() for name, graph in models.items()}
    return Project.make(folder, files, sources=[], models={name: f"{name}.onnx" for name in models})


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    models = {name: graph for name, (graph, _) in EDGES.items()}
    return install(project_of(tmp_path_factory.mktemp("edges"), models).wheel())


@pytest.fixture(scope="module")
def found(site):
    calls = [(name, inputs) for name, (_, cases) in EDGES.items() for inputs, _ in cases]
    results = iter(outcomes(site.python, site.folder, "demo.ops", calls))
    return {name: [next(results) for _ in cases] for name, (_, cases) in EDGES.items()}


@pytest.mark.parametrize("name", EDGES)
def test_the_result_or_the_error(found, name):
    for outcome, (_, expected) in zip(found[name], EDGES[name][1], strict=True):
        if isinstance(expected, str):
            assert isinstance(outcome, ValueError | IndexError) and expected in str(outcome)
            continue
        assert isinstance(outcome, list), outcome
        tolerance = 2e-3 if name == "norms_far_from_zero" else 1e-6  # a float32 near 1000 has no more digits
        for ours, right in zip(outcome, expected, strict=True):
            np.testing.assert_allclose(ours, right, 0, tolerance, strict=True)
            assert right.dtype.kind == "f" or (ours == right).all()  # which float64 cannot tell


def test_ctrl_c_ends_a_loop(site):
    def check():
        import signal

        from demo import ops

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with raises(KeyboardInterrupt):
            ops.endless(np.array(2**62), np.ones(2, "f4"))
        assert ops.endless(np.array(1), np.ones(2, "f4")).tolist() == [-1, -1]

    site.run(check, timeout=60)


def test_constants_that_are_short_are_refused_in_every_model(tmp_path):
    weights = {"none": f4(), "one": f4(1), "pads": ints(1, 1), "odd": ints(1), "boxes": floats(1, 1, 4)}
    weights |= {"scores": floats(1, 1, 1), "no_count": ints()}
    nodes = {
        "Pad(x, pads, none)": "it needs one number, and has 0",
        "Pad(x, odd)": "1 axes need twice as many pads, not 1",
        "Range(none, one, one)": "it needs one number, and has 0",
        "OneHot(odd, odd, one)": "the sizes 2 and 1 must be equal",
        'Resize(x, "", none)': "it needs scales or sizes",
        'Resize <coordinate_transformation_mode = "tf_crop_and_resize"> (x, one, one)': "sizes 2 and 1",
        "NonMaxSuppression(boxes, scores, no_count)": "it needs one number, and has 0",
        "Slice(x, pads, odd, odd)": "are not distinct axes",
        "Slice(x, odd, no_count)": "it needs a start, an end and a step for each axis",
        "Tile(x, no_count)": "1 axes cannot take 0 repeats",
    }
    models = {
        f"net{at}": model(f"(float[n] x) => (float[?] y) {{ y = {node} }}", **weights)
        for at, node in enumerate(nodes)
    }
    reports = project_of(tmp_path, models).error().split("cannot build the model")[1:]
    for report, complaint in zip(reports, nodes.values(), strict=True):
        assert complaint in report
