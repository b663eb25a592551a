"""ONNX Runtime's quantized operators, and rare forms of standard ones, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from devices.harness import CUDA
from models.graphs import GPUS, ONE_LEVEL, model, outcomes, scalar
from onnx import TensorProto
from support import Project

random = np.random.default_rng(0)


def floats(*shape, dtype="float32"):
    return random.standard_normal(shape).astype(dtype)


def scales(*shape, dtype="float32"):
    return np.array(random.uniform(0.01, 0.03, shape), dtype)


def codes(*shape, dtype="uint8"):
    return random.integers(0, 256, shape, "uint8").view(dtype)


def small(*shape):
    """Weights of 7 bits, since on some CPUs ONNX Runtime saturates the sum of two products."""
    return codes(*shape, dtype="int8") // 2


def nibbles(name, kind, *shape):
    low = -8 * (kind == TensorProto.INT4)
    return onnx.helper.make_tensor(
        name, kind, shape, np.ravel(random.integers(low, low + 16, shape)).tolist()
    )


def graph(inputs, nodes, *stored, opset=21, **weights):
    """Each result whose name starts with y is an output. `ms.` stands for ONNX Runtime's domain."""
    built = model(f"({inputs}) => () {{ {nodes.replace('ms.', 'com.microsoft.')} }}", opset, **weights)
    built.opset_import.add(domain="com.microsoft", version=1)
    built.graph.initializer.extend(stored)
    for name in (name for node in built.graph.node for name in node.output if name.startswith("y")):
        built.graph.output.add(name=name)
    return built


def n_bits(bits, block, k, n, zeros=None, dtype="float32", is_flat=False, has_groups=False):
    blocks = -(-k // block)
    weights = {"b": codes(n, blocks, block * bits // 8), "s": scales(n, blocks, dtype=dtype)}
    if zeros:
        weights["z"] = codes(n, -(-blocks * bits // 8)) if zeros == "packed" else floats(n, blocks) + 7
    if is_flat:
        weights = {name: x if name == "b" else x.ravel() for name, x in weights.items()}
    if has_groups:
        weights["g"] = random.permutation(np.arange(k, dtype="int32") // block)
    optional = ", ".join(name if name in weights else '""' for name in "zg")
    built = graph(
        f"{dtype.removesuffix('32')}[2, m, {k}] x",
        f"y = ms.MatMulNBits <K={k}, N={n}, bits={bits}, block_size={block}> (x, b, s, {optional}, c)",
        c=floats(n, dtype=dtype),
        **weights,
    )
    return built, [(floats(2, m, k, dtype=dtype),) for m in (1, 9)]


STEPS = {
    "s1": scalar(0.031, "float32"), "s2": scalar(0.047, "float32"), "s3": scalar(0.0713, "float32"),
    "fine": scalar(1 / 256, "float32"), "u1": scalar(120, "uint8"), "u2": scalar(99, "uint8"),
    "i1": scalar(-7, "int8"),
}  # fmt: skip

CASES = {
    "four_bits": n_bits(4, 32, 96, 40, "packed", is_flat=True),
    "two_bits": n_bits(2, 16, 80, 5, "packed"),
    "eight_bits_in_halves": n_bits(8, 32, 40, 16, dtype="float16"),
    "tied_embedding_in_panels": (
        graph(
            "int64[n] at",
            """table = Reshape(b, flat)  x = ms.GatherBlockQuantized <block_size=32> (table, at, s)
            y = ms.MatMulNBits <K=64, N=128, block_size=32> (x, b, s)""",
            b=codes(128, 2, 16),
            s=scales(128, 2),
            flat=np.array([128, 32]),
        ),
        [(np.array([70]),), (np.arange(0, 128, 9),)],
    ),
    "float_zero_points_and_groups": n_bits(4, 16, 48, 8, "float", has_groups=True),
    "bnb4": (
        graph(
            "float[m, 32] x, float[m, 7] v",
            """y1 = ms.MatMulBnb4 <K=32, N=17, block_size=16, quant_type=1> (x, b1, s1)
            y2 = ms.MatMulBnb4 <K=7, N=9, block_size=16, quant_type=0> (v, b2, s2)""",
            b1=codes(272),
            s1=scales(34) * 50,
            b2=codes(32),
            s2=scales(4) * 50,
        ),
        [(floats(3, 32), floats(3, 7))],
    ),
    "gather": (
        graph(
            "int64[n, m] at",
            """y1 = ms.GatherBlockQuantized <block_size=16> (b, at, s, z)
            y2 = ms.GatherBlockQuantized <block_size=16, bits=2> (b, at, s6)
            y3 = ms.GatherBlockQuantized <block_size=16> (unsigned, at, s)
            y4 = ms.GatherBlockQuantized <block_size=16, gather_axis=1> (signed, at, s, zeros)""",
            nibbles("unsigned", TensorProto.UINT4, 5, 35),
            nibbles("signed", TensorProto.INT4, 5, 35),
            nibbles("zeros", TensorProto.INT4, 5, 3),
            b=codes(5, 24),
            s=scales(5, 3),
            s6=scales(5, 6),
            z=codes(5, 2),
        ),
        [(np.array([[0, 4, -1], [-5, 20, -(2**62)]]),)],
    ),
    "other_widths": (
        graph(
            "float[n, 3] x",
            """y1 = ms.QuantizeLinear (x, tiny, wide)
            q = ms.QuantizeLinear (x, s, signed)  y2 = ms.DequantizeLinear (q, s, signed)
            r = QuantizeLinear <precision=0> (x, s, unsigned)  y3 = DequantizeLinear (r, s, unsigned)""",
            nibbles("signed", TensorProto.INT4, 3),
            nibbles("unsigned", TensorProto.UINT4, 3),
            opset=23,
            tiny=scalar(2**-15, "float32"),
            wide=scalar(-300, "int16"),
            s=scales(3) * 8,
        ),
        [(floats(40, 3),)],
    ),
    "elementwise": (
        graph(
            "uint8[n, 3, m] a, uint8[m] b, int8[n, m] c, bool[m] on",
            """y1 = ms.QLinearAdd (a, s1, u1, b, s2, u2, s3, u1)
            y2 = ms.QLinearMul (c, s1, i1, c, s2, i1, s3, i1)
            y3 = ms.QLinearSigmoid (a, s1, u1, fine, "")
            y4 = ms.QLinearLeakyRelu <alpha=0.3> (c, s1, "", s2, i1)
            y5 = ms.QLinearWhere (on, a, s1, u1, b, s2, u2, s3, u1)
            y6 = ms.QLinearConcat <axis=-1> (s2, u2, a, s1, u1, a, s2, u2)
            y7 = ms.QLinearSoftmax <opset=13, axis=1> (a, s1, u1, fine, none)
            y8 = ms.QLinearSoftmax <opset=11> (a, s3, u1, fine, none)
            y9 = ms.QLinearSoftmax <opset=11, axis=1> (a, s3, u1, fine, none)""",
            none=scalar(0, "uint8"),
            **STEPS,
        ),
        [(codes(4, 3, 19), codes(19), codes(4, 19, dtype="int8"), codes(19) > 127)],
    ),
    "images": (
        graph(
            "uint8[1, 4, h, w] a, uint8[1, h, w, 4] b",
            """y1 = ms.QLinearAveragePool
                <kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>
                (a, s1, u1, s2, u2)
            y2 = ms.QLinearAveragePool <kernel_shape=[2, 3], pads=[1, 1, 0, 1], channels_last=1>
                (b, s1, u1, s2, u2)
            y3 = ms.QLinearGlobalAveragePool <channels_last=1> (b, s1, u1, fine, u2)
            c = ms.QLinearConv <channels_last=1> (b, s1, u1, k, fine, none, s3, u2)
            y4 = ms.NhwcMaxPool <kernel_shape=[2, 2]> (c)""",
            k=small(3, 4, 1, 1),
            none=scalar(0, "int8"),
            **STEPS,
        ),
        [(codes(1, 4, 6, 7), codes(1, 6, 7, 4))],
    ),
    "products": (
        graph(
            "uint8[n, 12] a, float[2, n, 12] x",
            """y1 = ms.QGemm <transB=1, alpha=0.5> (a, s1, u1, turned, s, z, c, s3, u2)
            y2 = ms.QGemm (a, s1, u1, b, s2, i1)
            y3 = ms.MatMulIntegerToFloat (a, b, s1, s, u1, z, bias)
            y4 = ms.DynamicQuantizeMatMul (x, b, s, z, bias)""",
            b=small(12, 5),
            turned=small(5, 12),
            s=scales(5),
            z=small(5) // 8,
            c=codes(5).astype("int32") * 9,
            bias=floats(5),
            **STEPS,
        ),
        [(codes(n, 12), floats(2, n, 12)) for n in (1, 7)],
    ),
    "dynamic_lstm": (
        graph(
            "float[t, n, 3] x",
            """y1, y2, y3 = ms.DynamicQuantizeLSTM <hidden_size=4, direction="bidirectional">
                (x, w, r, b, "", "", "", "", ws, wz, rs, rz)""",
            w=small(2, 3, 16),
            r=small(2, 4, 16),
            b=floats(2, 32),
            ws=scales(2, 16),
            wz=np.zeros((2, 16), "int8"),
            rs=scales(2),
            rz=np.array([3, -2], "int8"),
        ),
        [(floats(5, 2, 3),)],
    ),
    "transformer": (
        graph(
            "int32[n, t] ids, int32[n, t] mask",
            """y1, y2 = ms.QEmbedLayerNormalization
                (ids, mask, words, places, kinds, gain, shift, mask, s1, s2, s3, s1, s2, u1, u2, u1, u2, u1)
            q = QuantizeLinear (y1, s3, u1)
            y3 = ms.QAttention <num_heads=2> (q, w, bias, s3, s, y2, u1, i1)""",
            words=codes(9, 8),
            places=codes(6, 8),
            kinds=codes(2, 8),
            gain=codes(8),
            shift=codes(8),
            w=small(8, 24),
            s=scales(24) / 8,
            bias=floats(24),
            **STEPS,
        ),
        [(np.array([[8, 0, 3], [1, 2, 5]], "int32"), np.array([[1, 1, 0], [1, 1, 1]], "int32"))],
    ),
    "activations": (
        graph(
            "float[t, n, 3] x",
            """y1 = LSTM <hidden_size=4, activations=["HardSigmoid", "ScaledTanh", "Elu"],
                activation_alpha=[0.3, 1.5], activation_beta=[0.4, 0.7]> (x, w, r)
            y2 = RNN <hidden_size=1, direction="bidirectional", activations=["LeakyRelu", "Affine"],
                activation_alpha=[0.2, 0.6], activation_beta=[0.1]> (x, w1, r1)""",
            w=floats(1, 16, 3),
            r=floats(1, 16, 4),
            w1=floats(2, 1, 3),
            r1=floats(2, 1, 1),
        ),
        [(floats(5, 2, 3),)],
    ),
    "narrow_types": (
        graph(
            "float[n, 9] x",
            """a = QuantizeLinear <output_dtype=22> (x, s)  y1 = DequantizeLinear (a, s)
            b = QuantizeLinear <output_dtype=21> (x, s)  y2 = DequantizeLinear (b, s)
            c = QuantizeLinear (x, s, z)  y3 = DequantizeLinear (c, s, z)
            d = QuantizeLinear <output_dtype=17> (x, small)  y4 = DequantizeLinear (d, small)
            e = QuantizeLinear <output_dtype=19, saturate=0> (x, tiny)  y5 = DequantizeLinear (e, tiny)
            f = DequantizeLinear (pairs, s)  g = DequantizeLinear (floats, s)
            h = Add(f, g)  y6 = Mul(x, h)""",
            onnx.helper.make_tensor("z", TensorProto.INT2, [], [-1]),
            onnx.helper.make_tensor("pairs", TensorProto.INT2, [9], [1, -2, 0, -1, -2, 1, 1, 0, -1]),
            onnx.helper.make_tensor("floats", TensorProto.FLOAT8E4M3FN, [9], floats(9) * 9),
            opset=25,
            s=scalar(0.25, "float32"),
            small=scalar(2**-8, "float32"),
            tiny=scalar(2**-15, "float32"),
        ),
        [(floats(40, 9) * np.logspace(-5, -0.5, 9, dtype="float32"),), (np.float32([range(-4, 5)]),)],
    ),
    "experts": (
        graph(
            "float[n, 32] x, float[n, 4] logits",
            """y1 = ms.QMoE <k=2, block_size=16, activation_type="swiglu", swiglu_fusion=1>
                (x, logits, up, s1, bias, down, s2, "", "", "", "", z1, z2)
            y2 = ms.QMoE <k=2, expert_weight_bits=8, activation_type="silu">
                (x, logits, down, rows, "", down, rows, "", "", "", "", "", "", "", logits)""",
            up=codes(4, 128, 16),
            down=codes(4, 32, 32),
            s1=scales(4, 128, 2),
            s2=scales(4, 32, 4),
            z1=codes(4, 128, 1),
            z2=codes(4, 32, 2),
            rows=scales(4, 32) / 8,
            bias=floats(4, 128),
        ),
        [(floats(n, 32), floats(n, 4)) for n in (1, 5)],
    ),
    "operators_of_old_files": (
        graph(
            "float[1, 2, h, w] x, float[n, 3] a, int32 end",
            """b = ImageScaler <scale=0.5, bias=[1.0, -2.0]> (x)  c = Crop <border=[1, 0, 0, 2]> (b)
            d = Affine <alpha=0.5, beta=1.0> (c)  e = ScaledTanh <alpha=2.0, beta=0.5> (d)
            f = ParametricSoftplus <alpha=2.0, beta=3.0> (e)  y1 = Scale <scale=3.0> (f)
            g = Crop <border=[1, 1, 0, 0], scale=[2, 3]> (x)
            y2 = BatchNormalization <spatial=0> (g, s, m, m, s)
            i = ms.CDist <metric="euclidean"> (a, points)  j = ms.Trilu <upper=0> (i)
            y3 = ms.ExpandDims (j, one)  k = ms.Range (one, end)  y4 = Cast <to=1> (k)""",
            opset=7,
            s=scales(2, 2, 3) * 50,
            m=floats(2, 2, 3),
            points=floats(4, 3),
            one=scalar(1, "int32"),
        ),
        [(floats(1, 2, 4, 5), floats(5, 3), scalar(4, "int32"))],
    ),
    "resized_integers": (
        graph(
            "uint8[1, 2, h, w] a, int8[1, 2, h, w] b",
            """y1 = Resize <mode="linear"> (a, "", twice)  y2 = Resize <mode="linear"> (b, "", twice)""",
            twice=np.array([1, 1, 2, 2], "float32"),
        ),
        [(codes(1, 2, 4, 5), codes(1, 2, 4, 5, dtype="int8"))],
    ),
    "pools_larger_than_the_image": (
        graph(
            "float[1, 2, n] x",
            """y1 = MaxPool <kernel_shape=[5], strides=[3]> (x)
            y2 = AveragePool <kernel_shape=[6], strides=[2], pads=[1, 1], count_include_pad=1> (x)""",
        ),
        [(floats(1, 2, n),) for n in (1, 2, 3, 4, 5, 9)],
    ),
}


def project(root, models, **keys):
    files = {f"{name}.onnx": built.SerializeToString() for name, built in models.items()}
    keys |= {"cpu": ONE_LEVEL} if keys.get("targets", ["cpu"]) == ["cpu"] else {}
    return Project.make(root, files, sources=[], models={name: f"{name}.onnx" for name in models}, **keys)


ON_GPUS = ["four_bits", "gather", "other_widths"]


@pytest.fixture(scope="module")
def sites(tmp_path_factory, install):
    def site(names, **keys):
        models = {name: CASES[name][0] for name in names}
        return install(project(tmp_path_factory.mktemp("quantized"), models, **keys).wheel())

    return site(CASES), site(ON_GPUS, **GPUS)


@pytest.mark.parametrize("device", ["cpu", "vulkan", CUDA])
def test_results(sites, device):
    site, names = (sites[0], CASES) if device == "cpu" else (sites[1], ON_GPUS)
    calls = [(name, inputs) for name in names for inputs in CASES[name][1]]
    returned = iter(outcomes(site.python, site.folder, "demo.ops", calls, device))
    for name in names:
        compare(name, [next(returned) for _ in CASES[name][1]])


def compare(name, results):
    built, cases = CASES[name]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1  # or each thread quantizes its own rows of an LSTM's state
    session = onnxruntime.InferenceSession(built.SerializeToString(), options)
    for inputs, found in zip(cases, results, strict=True):
        assert isinstance(found, list), found
        expected = session.run(
            None, {value.name: x for value, x in zip(built.graph.input, inputs, strict=True)}
        )
        for output, ours, theirs in zip(built.graph.output, found, expected, strict=True):
            place = f"{name}: {output.name}"
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), place
            if ours.dtype.kind == "f":
                tolerance = 1e-2 if ours.dtype == "float16" else 2e-5
                np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=place)
            else:  # what is near a tie may round either way
                errors = abs(ours.astype(int) - theirs)
                assert errors.max() <= 1 and errors.mean() < 0.03, place


def test_refusals_say_what_to_do(tmp_path):
    built = graph(
        "float[1, 1, 16] x",
        """y1 = ms.MatMulNBits <K=16, N=1, bits=3, block_size=16> (x, b, s)
        y2 = ms.MatMulNBits <K=16, N=1, block_size=16, weight_prepacked=1> (x, b, s)
        y3 = ms.MatMulNBits <K=16, N=2, block_size=16> (x, b, s)
        y4 = RNN <hidden_size=1, activations=["Affine"]> (x, x, r)""",
        b=codes(1, 1, 8),
        s=scales(1),
        r=floats(1, 1, 1),
    )
    error = project(tmp_path, {"wrong": built}).error()
    for words in ("to 2, 4 or 8", "for a CPU", "must have 16 elements, not 8", "set activation_alpha"):
        assert words in error


def test_an_output_of_4_bits_is_refused(tmp_path):
    built = graph("float[2] x", "y = QuantizeLinear (x, s, z)", nibbles("z", TensorProto.INT4), s=scales())
    built.graph.output[0].type.tensor_type.elem_type = TensorProto.INT4
    assert "end the model with a DequantizeLinear" in project(tmp_path, {"wrong": built}).error()
