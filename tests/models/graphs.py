"""Small ONNX models that take the paths which the standard's own cases miss, each with inputs to try."""

import pickle
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from support import Project, run

random = np.random.default_rng(0)
ONE_LEVEL = {"levels": ["x86-64-v3"]}  # for tests of operators, whose formulas are the same at every level
GPUS = {"targets": ["cuda", "vulkan"], "cuda": {"archs": ["sm_80"]}}


def floats(*shape):
    return random.standard_normal(shape, "float32")


def ints(*values):
    return np.array(values, "int64")


def scalar(value, dtype="int64"):
    return np.array(value, dtype)


def model(text, opset=21, **weights):
    """Read a graph in ONNX's text form, after the graph's name."""
    parsed = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> graph {text}'
    )
    parsed.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return parsed


def _int4_weights():
    built = model(
        """(float[n, 6] x) => (float[n, 3] y) {
            w = DequantizeLinear <axis = 0, block_size = 2> (q, s)
            y = MatMul(x, w)
        }""",
        s=floats(3, 3),
    )
    built.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [6, 3], [i % 16 - 8 for i in range(18)])
    )
    return built


def _quantized_block():
    """Its scales are powers of two, so that every sum is exact and rounds alike everywhere."""

    def rounded(name, source):
        return (
            f"{name}q = QuantizeLinear({source}, scale, zero) {name} = DequantizeLinear({name}q, scale, zero)"
        )

    shapes = (32, 16, 3, 3), (32, 16, 1, 1)
    return model(
        f"""(float[1, 16, 8, 8] x) => (float[1, 32, 4, 4] y) {{
            {rounded("a", "x")}
            w0 = DequantizeLinear <axis = 0> (q0, s)  w1 = DequantizeLinear <axis = 0> (q1, s)
            main = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (a, w0)  {rounded("b", "main")}
            short = Conv <strides = [2, 2]> (a, w1)  {rounded("c", "short")}
            sum = Add(b, c)  {rounded("y", "sum")}
        }}""",
        scale=scalar(0.125, "float32"),
        zero=scalar(3, "int8"),
        s=np.full(32, 2**-6, "float32"),
        **{f"q{at}": np.random.default_rng(at).integers(-9, 9, x, "int8") for at, x in enumerate(shapes)},
    )


GRAPHS = {
    "either_size_may_be_one": (
        model("(float[a, b] x, float[c, d] y) => (float[?, ?] z) { z = Add(x, y) }"),
        [
            (floats(*x), floats(*y))
            for x, y in [((3, 4), (3, 4)), ((1, 4), (3, 1)), ((3, 1), (1, 5)), ((0, 1), (1, 2))]
        ],
    ),
    "last_row_broadcasts": (
        model(
            "(float[n, 3] x) => (float[n, 3] y) { last = Slice(x, start, end) y = Sub(x, last) }",
            start=ints(-1),
            end=ints(2**63 - 1),
        ),
        [(floats(n, 3),) for n in (5, 1, 0)],
    ),
    "backwards_from_before_the_start": (
        model(
            "(float[n, 3] x) => (float[?, 3] y) { y = Slice(x, far, far, axis, step) }",
            far=ints(-(2**63)),
            axis=ints(0),
            step=ints(-1),
        ),
        [(floats(n, 3),) for n in (2, 0)],
    ),
    "shapes_that_are_inputs": (
        model(
            """(float[n, m] x, int64[2] shape, int64[1] start, int64[1] end, int64[1] step)
            => (float[?, ?] y) {
                other = Reshape(x, shape)
                y = Slice(other, start, end, axis, step)
            }""",
            axis=ints(1),
        ),
        [
            (floats(4, 6), ints(-1, 8), ints(1), ints(2**63 - 1), ints(3)),
            (floats(4, 6), ints(0, -1), ints(-1), ints(-(2**63)), ints(-2)),
            (floats(4, 6), ints(2, 12), ints(5), ints(2), ints(1)),
        ],
    ),
    "sizes_from_the_data": (
        model(
            """(float[n, m] x, int64[1] k)
            => (int64[2, found] places, float[n, k] best, int64[n, k] order, float[n, m] same) {
                positive = Greater(x, zero)
                places = NonZero(positive)
                best, order = TopK(x, k)
                same = Identity(x)
            }""",
            zero=scalar(0, "float32"),
        ),
        [(floats(3, 40), ints(7)), (-abs(floats(2, 2)), ints(2)), (floats(1, 300).round(), ints(300))],
    ),
    "branches_of_other_shapes": (
        model(
            """(bool go, float[n] x) => (float[?] y, float[n] z) {
                twice = Add(x, x)
                y, z = If(go) <
                    then_branch = a() => (float[?] p, float[?] q) {
                        p = Concat <axis = 0> (twice, x)
                        q = Identity(w3)
                    },
                    else_branch = b() => (float[?] p, float[?] q) { p = Neg(twice) q = Mul(w3, w3) }
                >
            }""",
            w3=floats(3),
        ),
        [(scalar(go, bool), floats(3)) for go in (True, False)],
    ),
    "loop_that_grows_and_swaps": (
        model(
            """(int64 count, bool go, float[n] a, float[n] b)
            => (float[n] c, float[n] d, float[?] all, float[?, n] rows) {
                c, d, all, rows = Loop(count, go, a, b, a) <
                    body = body(int64 i, bool on, float[?] p, float[?] q, float[?] seen)
                        => (bool again, float[?] q, float[?] sum, float[?] more, float[?] p) {
                        sum = Add(p, q)
                        more = Concat <axis = 0> (seen, sum)
                        top = ReduceMax <keepdims = 0> (sum)
                        again = Less(top, limit)
                    }
                >
            }""",
            limit=scalar(50, "float32"),
        ),
        [(scalar(count), scalar(True, bool), abs(floats(3)), abs(floats(3))) for count in (1, 4, 100)],
    ),
    "nested_loops_and_a_branch": (
        model(
            """(int64 count, float[n, 4] x) => (float[n, 4] y) {
                kept = Exp(x)
                y = Loop(count, "", x) <
                    body = outer(int64 i, bool on, float[?, 4] p) => (bool still, float[?, 4] r) {
                        still = Identity(on)
                        q = Loop(i, "", p) <
                            body = inner(int64 j, bool on2, float[?, 4] u)
                                => (bool still2, float[?, 4] v) {
                                still2 = Identity(on2)
                                t = MatMul(u, w)
                                s = Add(t, kept)
                                v = Tanh(s)
                            }
                        >
                        rest = Mod(i, two)
                        odd = Cast <to = 9> (rest)
                        r = If(odd) <
                            then_branch = a() => (float[?, 4] e) { e = Softmax(q) },
                            else_branch = b() => (float[?, 4] e) { e = MatMul(q, w) }
                        >
                    }
                >
            }""",
            w=floats(4, 4),
            two=scalar(2),
        ),
        [(scalar(count), floats(n, 4)) for count, n in ((0, 2), (1, 1), (5, 3))],
    ),
    "outputs_that_nothing_computes": (
        model(
            """(float[n, 2] x)
            => (float[n, 2] y, float[?] flat, float[n, 2] again, float[3] w, int64[2] shape) {
                y = Relu(x)
                flat = Reshape(y, all)
                again = Identity(y)
                shape = Shape(x)
            }""",
            all=ints(-1),
            w=floats(3),
        ),
        [(floats(4, 2),), (floats(0, 2),)],
    ),
    "embedding": (
        model("(int64[n] ids) => (float[n, 4] y) { y = Gather(table, ids) }", table=floats(10, 4)),
        [(ints(0, 9, -10, -1),), (ints(),)],
    ),
    "scatter": (
        model(
            """(float[n, 2] x, int64[m, 1] at, float[m, 2] new) => (float[n, 2] y) {
                y = ScatterND <reduction = "add"> (x, at, new)
            }"""
        ),
        [(floats(4, 2), ints([0], [-1], [0]), floats(3, 2))],
    ),
    "cache": (
        model(
            """(float[1, new, 8] x, float[1, past, 8] keys)
            => (float[1, new, 8] y, float[1, total, 8] present) {
                present = Concat <axis = 1> (keys, x)
                scores = Einsum <equation = "bqd,bkd->bqk"> (x, present)
                weights = Softmax(scores)
                y = MatMul(weights, present)
            }"""
        ),
        [(floats(1, new, 8), floats(1, past, 8)) for new, past in ((5, 0), (1, 5), (40, 70))],
    ),
    "images_of_any_size": (
        model(
            """(float[n, 4, h, w] x) => (float[n, 6, ?, ?] y) {
                a = Conv <pads = [1, 1, 1, 1], group = 2> (x, w1)
                b = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (a)
                c = ConvTranspose <strides = [2, 2]> (b, w2)
                d = Resize <mode = "linear"> (c, "", scales)
                y = AveragePool <kernel_shape = [3, 3], auto_pad = "SAME_UPPER", strides = [2, 2]> (d)
            }""",
            w1=floats(6, 2, 3, 3),
            w2=floats(6, 6, 3, 3),
            scales=np.array([1, 1, 1.5, 0.7], "float32"),
        ),
        [(floats(2, 4, 9, 12),), (floats(1, 4, 2, 3),)],
    ),
    "sequences_of_other_lengths": (
        model(
            """(float[t, n, 3] x, int32[n] lengths)
            => (float[t, 2, n, 4] y, float[2, n, 4] h, float[2, n, 4] c) {
                y, h, c = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, lengths)
            }""",
            w=floats(2, 16, 3),
            r=floats(2, 16, 4),
            b=floats(2, 32),
        ),
        [(floats(6, 3, 3), np.array([6, 2, 1], "int32"))],
    ),
    "halves": (
        model(
            """(float[1, 2, n] x) => (float[1, 2, n] y) {
                a = Cast <to = 10> (x)
                b = Conv <pads = [1, 1]> (a, w)
                c = Relu(b)
                y = Cast <to = 1> (c)
            }""",
            w=np.arange(-6, 6, dtype="float16").reshape(2, 2, 3),
        ),
        [((floats(1, 2, 40) * 4).round(),)],
    ),
    "mean_of_large_halves": (
        model("(float16[n] a, float16[n] b) => (float16[n] y) { y = Mean(a, b, b) }"),
        [(np.array([60000, 2048], "float16"), np.array([60000, 2], "float16"))],
    ),
    "quantized_block_with_a_shortcut": (_quantized_block(), [(floats(1, 16, 8, 8),)]),
    "int4_weights": (_int4_weights(), [(floats(2, 6),)]),
    "a_branch_names_its_output_as_the_if_does": (
        model(
            """(float[n] x, bool c) => (float[n] y) {
                y = If(c) <
                    then_branch = t() => (float[n] y) { y = Relu(x) },
                    else_branch = e() => (float[n] y) { y = Neg(x) }
                >
            }"""
        ),
        [(floats(3), scalar(c, "bool")) for c in (True, False)],
    ),
    "widened_integers_keep_their_sign": (
        model(
            """(float[5] x, int32[n] i) => (float[n] y, bool[n] below) {
                y = Gather(x, i)
                wide = Cast <to = 7> (i)
                below = Less(wide, bound)
            }""",
            bound=ints(-3),
        ),
        [(floats(5), np.array([-5, -2, 0, 4], "int32"))],
    ),
    "names_of_axes_are_hints": (
        model(
            """(float[n, n] x, float[n] y, float[n] other) => (float[n, n] z, float[n] joined) {
                z = Add(x, y)
                joined = Concat <axis = 0> (y, other)
            }"""
        ),
        [(floats(*x), floats(y), floats(z)) for x, y, z in [((3, 3), 3, 3), ((2, 5), 5, 0), ((4, 2), 1, 3)]],
    ),
    "branches_of_different_rank": (
        model(
            """(float[n, m] x) => (float[?] y, int64 rank) {
                width = Shape <start = 1> (x)
                is_one = Equal(width, one)
                z = If(is_one) <
                    then_branch = t() => (float[?] a) { a = Squeeze(x, one) },
                    else_branch = e() => (float[?, ?] b) { b = Identity(x) }
                >
                shape = Shape(z)
                rank = Size(shape)
                soft = Softmax(z)
                y = Reshape(soft, flat)
            }""",
            one=ints(1),
            flat=ints(-1),
        ),
        [(floats(3, m),) for m in (1, 2)],
    ),
    "a_loop_appends_chunks_to_a_list": (
        model(
            """(float[2, n] x, int64 count, int64 at) => (float[2, ?] y, float[2, ?] item, int64 length) {
                first = SequenceConstruct(x)
                all = Loop(count, , first) <body = b(int64 i, bool go, seq(float[2, ?]) list)
                => (bool again, seq(float[2, ?]) longer) {
                    again = Identity(go)
                    start = Mul(i, three)
                    end = Add(start, three)
                    chunk = Slice(x, start, end, one)
                    negative = Neg(chunk)
                    middle = SequenceInsert(list, negative)
                    longer = SequenceInsert(middle, chunk)
                }>
                y = ConcatFromSequence <axis = -1> (all)
                item = SequenceAt(all, at)
                length = SequenceLength(all)
            }""",
            one=ints(1),
            three=ints(3),
        ),
        [(floats(2, 7), scalar(count), scalar(at)) for count, at in [(3, -1), (4, 1), (0, 0)]],
    ),
    "nested_loops_stack_the_rows_of_a_split": (
        model(
            """(float[n, 3] x) => (float[3, ?] y) {
                rows = SplitToSequence <keepdims = 0> (x)
                count = SequenceLength(rows)
                none = SequenceEmpty()
                all = Loop(count, , none) <body = b(int64 i, bool go, seq(float[3]) list)
                => (bool again, seq(float[3]) longer) {
                    again = Identity(go)
                    longer = Loop(i, , list) <body = c(int64 j, bool on, seq(float[3]) inner)
                    => (bool more, seq(float[3]) grown) {
                        more = Identity(on)
                        a = SequenceAt(rows, i)
                        b = SequenceAt(rows, j)
                        gap = Sub(a, b)
                        grown = SequenceInsert(inner, gap)
                    }>
                }>
                y = ConcatFromSequence <axis = 1, new_axis = 1> (all)
            }"""
        ),
        [(floats(n, 3),) for n in (2, 5)],
    ),
    "a_loop_reads_the_list_that_a_branch_adds_to": (
        model(
            """(float[n, 2] x) => (float[?, 2] y) {
                count = Shape <end = 1> (x)
                none = SequenceEmpty()
                all = Loop(count, , none) <body = b(int64 i, bool go, seq(float[2]) list)
                => (bool again, seq(float[2]) longer) {
                    again = Identity(go)
                    row = Gather(x, i)
                    length = SequenceLength(list)
                    is_later = Greater(length, zero)
                    longer = If(is_later) <
                        then_branch = t() => (seq(float[2]) a) {
                            last = SequenceAt(list, end)
                            sum = Add(last, row)
                            a = SequenceInsert(list, sum)
                        },
                        else_branch = e() => (seq(float[2]) b) { b = SequenceConstruct(row, row) }
                    >
                }>
                y = ConcatFromSequence <axis = 0, new_axis = 1> (all)
            }""",
            zero=scalar(0),
            end=scalar(-1),
        ),
        [(floats(n, 2),) for n in (1, 4)],
    ),
    "axes_that_are_inputs": (
        model("(float[n, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum <keepdims = 0> (x, axes) }"),
        [(floats(2, 3), ints(axis)) for axis in (0, -1)],
    ),
    "a_function_of_the_files": (
        model(
            """(float[n] x) => (float[n] y) { y = local.Twice <slope = 0.5> (x) }
            <domain: "local", opset_import: ["": 21]>
            Twice <slope> (a) => (c) { b = LeakyRelu <alpha: float = @slope> (a) c = Add(b, b) }"""
        ),
        [(floats(5),)],
    ),
}


def project_with(root, names, package="demo", **keys):
    files = {f"{name}.onnx": GRAPHS[name][0].SerializeToString() for name in names}
    return Project.make(
        root, files, package, sources=[], models={name: f"{name}.onnx" for name in names}, **keys
    )


def outcomes(python, folder, module, calls, device="cpu"):
    """Give the results or the error of each pair of a model's name and its inputs."""
    (file := folder / "calls.pickle").write_bytes(pickle.dumps(calls))
    run(python, "-X", "faulthandler", Path(__file__).with_name("caller.py"), module, device, file, cwd=folder)
    return pickle.loads(file.read_bytes())
