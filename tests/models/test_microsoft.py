"""ONNX Runtime's own operators on floats, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from models.graphs import ONE_LEVEL, floats, ints, model, outcomes, random, scalar
from support import Project, module_table

from tvm_buildhook.models.fusion import Group, fuse
from tvm_buildhook.models.importers.onnx_graphs import record_onnx
from tvm_buildhook.models.record import recording
from tvm_buildhook.util.errors import BuildError
from tvm_buildhook.util.onnx_files import OnnxFile


def microsoft(text, **weights):
    built = model(text.replace("ms.", "com.microsoft."), **weights)
    built.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return built


def int32(*values):
    return np.array(values, "int32")


def below(limit, *shape):
    return random.integers(0, limit, shape, "int32")


def grouped(length, room, total, lasts, width=64):
    """Give the inputs that every GroupQueryAttention here starts with."""
    past = [floats(len(lasts), 2, room, 16) for _ in "kv"]
    return floats(len(lasts), length, width), *past, int32(*lasts), scalar(total, "int32")


def in_place(length, total, lasts):
    """ONNX Runtime leaves the end of a cache that it updates in place, so that must be zeros already."""
    x, keys, values, *rest = grouped(length, 64, total, lasts, 128)
    is_past = np.arange(64)[:, None] <= int32(*lasts)[:, None, None, None] - length
    return x, keys * is_past, values * is_past, *rest


def in_onnx_runtime(name, case):
    session = onnxruntime.InferenceSession(MODELS[name][0].SerializeToString())
    inputs = {x.name: array for x, array in zip(session.get_inputs(), case, strict=True)}
    if name != "sparse":
        return session.run(None, inputs)
    binding = session.io_binding()  # since that operator wants each present where its past is
    held = {key: onnxruntime.OrtValue.ortvalue_from_numpy(array.copy()) for key, array in inputs.items()}
    for key, value in held.items():
        binding.bind_ortvalue_input(key, value)
    binding.bind_output("y")
    for key in "kv":
        binding.bind_ortvalue_output(key, held[f"p{key}"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


GROUPED = "float[b, 2, p, 16] pk, float[b, 2, p, 16] pv, int32[b] lasts, int32 total"
CACHED = "float[b, s, ?] y, float[b, 2, ?, 16] k, float[b, 2, ?, 16] v"
# A padded prompt, a token, a later prompt, and two of those in a cache that has room to spare.
STEPS = [(7, 0, 7, [6, 2]), (1, 7, 8, [7, 3]), (3, 5, 8, [7]), (4, 9, 4, [3]), (1, 9, 5, [4, 0])]
TABLES = {"cos": floats(20, 8), "sin": floats(20, 8)}
VECTORS = {"g": floats(6), "shift": floats(6), "bias": floats(6)}
PROJECTION = {"w": floats(6, 24) / 2, "bias": floats(24)}

MODELS = {
    "activations": (
        microsoft(
            """(float[n, 6] x) => (float[n, 6] a, float[n, 6] b, float[n, 6] c) {
                a = ms.BiasGelu(x, bias)
                fast = ms.FastGelu(x, bias)  b = ms.Gelu(fast)
                quick = ms.QuickGelu(x)  c = ms.QuickGelu <alpha = 0.5> (quick)
            }""",
            bias=floats(6),
        ),
        [(floats(50, 6) * 2,)],
    ),
    "products": (
        microsoft(
            """(float[k, 2, 3, m] x, float[n, 2, 3, k] z, float[m, 6] r, float[b, 2, 5, 5] image)
            => (float[2, 3, m, n] a, float[m, 4] g, float[b, 2, 5, 5] c) {
                a = ms.FusedMatMul <alpha = 0.5, transA = 1, transB = 1, transBatchA = 1, transBatchB = 1>
                    (x, z)
                g = ms.FusedGemm <transB = 1, beta = 2.0, activation = "Selu", activation_alpha = 0.5,
                                  activation_gamma = 3.0> (r, w, bias)
                c = ms.FusedConv <pads = [1, 1, 1, 1], activation = "Clip", activation_params = [-1.0, 2.0]>
                    (image, filters, "", image)
            }""",
            w=floats(4, 6),
            bias=floats(4),
            filters=floats(2, 2, 3, 3) / 3,
        ),
        [(floats(5, 2, 3, 4), floats(7, 2, 3, 5), floats(4, 6), floats(2, 2, 5, 5))],
    ),
    "norms": (
        microsoft(
            """(float[b, s, 6] x, float[c, s, 6] skip)
            => (float[b, s, 6] y, float[b, s, 1] centre, float[b, s, 1] inverse, float[b, s, 6] sum,
                float[b, s, 6] z, float[b, s, 1] rms, float[b, s, 6] again) {
                y, centre, inverse, sum = ms.SkipLayerNormalization <epsilon = 0.1> (x, skip, g, shift, bias)
                z, "", rms, again = ms.SkipSimplifiedLayerNormalization (y, sum, g, bias)
            }""",
            **VECTORS,
        ),
        [(floats(2, 3, 6), floats(batch, 3, 6)) for batch in (2, 1)],
    ),
    "bert": (
        microsoft(
            """(int32[b, s] ids, int32[b, s] kinds, int32[b, s] mask) => (float[b, s, 8] y, int32[b] ends) {
                x, ends = ms.EmbedLayerNormalization (ids, kinds, words, places, segments, g, shift, mask)
                y = ms.Attention <num_heads = 2> (x, w, bias, ends)
            }""",
            words=floats(9, 6),
            places=floats(120, 6),
            segments=floats(2, 6),
            **(VECTORS | PROJECTION),
        ),
        [(below(9, *shape), below(2, *shape), below(2, *shape) | int32(1, *[0] * (shape[1] - 1)))
         for shape in ((3, 5), (1, 1), (2, 110))],
    ),
    "gpt": (
        microsoft(
            """(int32[b, s] ids, int32[c, s] at, int32[b, t] mask, float[2, b, 2, p, 4] past)
            => (float[b, s, 8] y, float[2, b, 2, ?, 4] present, float[b, s, 6] sum) {
                x, ends, sum = ms.EmbedLayerNormalization (ids, "", words, places, "", g, shift, "", at)
                y, present = ms.Attention <num_heads = 2, unidirectional = 1, mask_filter_value = -2.0>
                    (x, w, bias, mask, past)
            }""",
            words=floats(9, 6),
            places=floats(12, 6),
            **(VECTORS | PROJECTION),
        ),
        [
            (below(9, 2, s), below(12, c, s), below(2, 2, t), floats(2, 2, 2, p, 4))
            for s, c, t, p in ((4, 2, 4, 0), (1, 1, 5, 4), (3, 1, 5, 2), (3, 2, 1, 2))
        ],
    ),
    "ends_and_starts": (
        microsoft(
            """(float[b, s, 6] x, int32[n] mask, float[c, h, s, s] added) => (float[b, s, 12] y) {
                y = ms.Attention <num_heads = 2, qkv_hidden_sizes = [6, 6, 12], scale = 0.3>
                    (x, w, bias, mask, "", added)
            }""",
            **PROJECTION,
        ),
        [
            (floats(2, 5, 6), int32(4, 2), floats(2, 2, 5, 5)),
            (floats(2, 5, 6), int32(4, 9, 1, 3), floats(1, 2, 5, 5)),
            (floats(2, 5, 6), int32(4, 2, 0, 5, 10, 0, 5, 10), floats(1, 1, 5, 5)),
        ],
    ),
    "multi_head": (
        microsoft(
            """(float[b, s, 8] q, float[b, n, 8] key, float[b, n, 8] value, int32[b, s, t] mask,
                float[b, 2, p, 4] pk, float[b, 2, p, 4] pv)
            => (float[b, s, 8] y, float[b, 2, ?, 4] k, float[b, 2, ?, 4] v, float[b, s, 8] cross) {
                y, k, v = ms.MultiHeadAttention <num_heads = 2, unidirectional = 1, mask_filter_value = -3e38>
                    (q, key, value, bias, mask, "", pk, pv)
                cross = ms.MultiHeadAttention <num_heads = 2> (y, k, v, bias)
            }""",
            bias=floats(24),
        ),
        [
            (floats(2, s, 8), *floats(2, 2, n, 8), below(2, 2, s, p + n), *floats(2, 2, 2, p, 4))
            for s, n, p in ((4, 4, 0), (1, 1, 4), (3, 5, 2))
        ],
    ),
    "rotary": (
        microsoft(
            """(float[b, s, 32] x, int64[b, s] at, float[b, 3, s, 20] heads, int64[1] first)
            => (float[b, s, 32] y, float[b, 3, s, 20] z) {
                y = ms.RotaryEmbedding (x, at, cos, sin)
                z = ms.RotaryEmbedding <interleaved = 1, num_heads = 3, rotary_embedding_dim = 16>
                    (heads, first, cos, sin)
            }""",
            **TABLES,
        ),
        [(floats(2, s, 32), random.integers(0, 20, (2, s)), floats(2, 3, s, 20), ints(4)) for s in (1, 6)],
    ),
    "llama": (
        microsoft(
            f"""(float[b, s, 128] x, {GROUPED}) => ({CACHED}) {{
                y, k, v = ms.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
                    (x, "", "", pk, pv, lasts, total, cos, sin)
            }}""",
            **TABLES,
        ),
        [grouped(*step, width=128) for step in STEPS],
    ),
    "window_and_sinks": (
        microsoft(
            f"""(float[b, s, 64] x, {GROUPED}, float[b, s, 32] key, float[b, s, 32] value, int64[b, s] at,
                 float[1, 4, s, t] added) => ({CACHED}) {{
                y, k, v = ms.GroupQueryAttention <num_heads = 4, kv_num_heads = 2, do_rotary = 1, scale = 0.4,
                    rotary_interleaved = 1, local_window_size = 3, softcap = 2.0>
                    (x, key, value, pk, pv, lasts, total, cos, sin, at, added, sinks)
            }}""",
            sinks=floats(4),
            **TABLES,
        ),
        [
            (*grouped(s, p, t, ends), *floats(2, len(ends), s, 32), random.integers(0, 9, (len(ends), s)),
             floats(1, 4, s, t))
            for s, p, t, ends in STEPS
        ],
    ),
    "sliding_cache": (
        microsoft(
            f"""(float[b, s, 128] x, {GROUPED}, float[1, 1, s, t] added)
            => (float[b, s, ?] y, float[b, 2, 3, 16] k) {{
                y, keys, values = ms.GroupQueryAttention
                    <num_heads = 4, kv_num_heads = 2, local_window_size = 3, sliding_window_cache = 1>
                    (x, "", "", pk, pv, lasts, total, "", "", "", added)
                k = Slice(keys, start, window, axis)  # what comes after the window may be anything
            }}""",
            start=ints(0),
            window=ints(3),
            axis=ints(2),
        ),
        [
            (*grouped(s, room, t, ends, 128), floats(1, 1, s, t))
            for room in (3, 5)
            for s, t, ends in ((4, 4, [3]), (9, 9, [8, 8]), (1, 9, [8, 5, 4]), (7, 13, [12]))
        ],
    ),
    "sparse": (
        microsoft(
            f"""(float[b, s, 128] x, {GROUPED}) => ({CACHED}) {{
                lengths = Add(lasts, one)
                y, k, v = ms.SparseAttention <num_heads = 4, kv_num_heads = 2, sparse_block_size = 16,
                    do_rotary = 1> (x, "", "", pk, pv, starts, columns, total, lengths, cos, sin)
            }}""",
            one=int32(1),
            starts=int32([0, 1, 3, 5, 8], [0, 1, 2, 4, 6]),
            columns=int32([0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 2, 0, 3, -1, -1]),
            cos=floats(64, 8),
            sin=floats(64, 8),
        ),
        [in_place(*step) for step in ((60, 60, [59]), (1, 51, [50, 50]), (1, 34, [33]), (5, 50, [49]))],
    ),
    "three_positions": (
        microsoft(
            """(float[b, s, 32] x, int64[3, b, s] at) => (float[b, s, 32] y, float[b, s, 32] z) {
                y = ms.MRotaryEmbedding
                    <num_heads = 2, mrope_section = [5, 2, 1], mrope_layout = 1, scale = 2.0>
                    (x, at, cos, sin)
                z = ms.MRotaryEmbedding <num_heads = 2, mrope_section = [2, 5, 1]> (x, at, cos, sin)
            }""",
            **TABLES,
        ),
        [(floats(2, 3, 32), random.integers(0, 20, (3, 2, 3)))],
    ),
    "experts": (
        microsoft(
            """(float[n, 8] x, float[n, 4] logits) => (float[n, 8] y) {
                y = ms.MoE <k = 2, normalize_routing_weights = 1, activation_type = "swiglu",
                    swiglu_fusion = 1, swiglu_limit = 2.0, activation_alpha = 1.7, activation_beta = 1.0>
                    (x, logits, up, up_bias, down, down_bias)
            }""",
            up=floats(4, 20, 8),
            up_bias=floats(4, 20),
            down=floats(4, 8, 10),
            down_bias=floats(4, 8),
        ),
        [(floats(n, 8), floats(n, 4)) for n in (1, 9)],
    ),
    "causal_convolution": (
        microsoft(
            """(float[b, 4, s] x, float[b, 4, 4] past) => (float[b, 4, s] y, float[b, 4, 4] present) {
                y, present = ms.CausalConvWithState <activation = "silu", dilation = 2> (x, w, bias, past)
            }""",
            w=floats(4, 1, 3),
            bias=floats(4),
        ),
        [(floats(2, 4, s), floats(2, 4, 4)) for s in (1, 7)],
    ),
    "delta_rule": (
        microsoft(
            """(float[b, s, 8] q, float[b, s, 8] k, float[b, s, 12] v, float[b, 4, 4, 3] past,
                float[b, s, 4] a, float[b, s, 1] gate) => (float[b, s, 12] y, float[b, 4, 4, 3] present) {
                decay, beta = ms.LinearAttentionGate (a, bias, rates, a)
                found, present = ms.LinearAttention <q_num_heads = 2, kv_num_heads = 4>
                    (q, k, v, past, decay, beta)
                normal = ms.GatedRMSNorm (found, g, v)
                y = ms.GatedAdd (normal, v, gate)
            }""",
            bias=floats(4),
            rates=-abs(floats(4)),
            g=floats(3),
        ),
        [
            (*floats(2, 2, s, 8) / 2, floats(2, s, 12), floats(2, 4, 4, 3), floats(2, s, 4), floats(2, s, 1))
            for s in (1, 5)
        ],
    ),
}  # fmt: skip
USUAL = [name for name in MODELS if name != "sparse"]  # which takes long to build
ON_VULKAN = ["llama"]
MISFITS = [
    ("bert", (int32([1, 9]), int32([0, 0]), int32([1, 1])), IndexError, "the index 9 is outside"),
    ("bert", (below(2, 1, 121),) * 3, ValueError, "it has 121 tokens, and embeddings of 120 positions"),
    ("ends_and_starts", (floats(2, 1, 6), int32(1, 1, 1), floats(1, 1, 1, 1)), ValueError, "a mask of 3"),
    ("llama", grouped(1, 3, 4, [4], 128), IndexError, "the index 4 is outside an axis of size 4"),
    ("llama", grouped(2, 3, 5, [0], 128), IndexError, "the index -1 is outside"),
    ("llama", grouped(1, 3, 9, [8], 128), ValueError, "a total length of 9 does not fit"),
    ("sliding_cache", (*grouped(1, 2, 1, [0], 128), floats(1, 1, 1, 1)), ValueError, "a window of 3"),
    ("llama", grouped(1, 20, 21, [20], 128), IndexError, "the index 20 is outside an axis of size 20"),
]


def project_of(root, names):
    files = {f"{name}.onnx": built.SerializeToString() for name, (built, _) in MODELS.items()}
    return Project.make(
        root, files, sources=[], models={name: f"{name}.onnx" for name in names}, cpu=ONE_LEVEL
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    project = project_of(tmp_path_factory.mktemp("microsoft"), USUAL)
    with (project.root / "pyproject.toml").open("a") as file:
        models = {name: f"{name}.onnx" for name in ON_VULKAN}
        file.write(module_table("demo.gpu", sources=[], models=models, targets=["vulkan"]))
    return install(project.wheel())


@pytest.mark.parametrize(
    ("module", "device", "names"), [("demo.ops", "cpu", USUAL), ("demo.gpu", "vulkan", ON_VULKAN)]
)
def test_results(site, module, device, names):
    compare(site, module, device, names)


@pytest.mark.long
def test_sparse_attention(tmp_path, install):
    compare(install(project_of(tmp_path, ["sparse"]).wheel()), "demo.ops", "cpu", ["sparse"])


def compare(site, module, device, names):
    calls = [(name, case) for name in names for case in MODELS[name][1]]
    found = outcomes(site.python, site.folder, module, calls, device)
    for (name, case), results in zip(calls, found, strict=True):
        assert isinstance(results, list), f"{name}: {results}"
        for ours, theirs in zip(results, in_onnx_runtime(name, case), strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 2e-5, err_msg=name, strict=True)


def test_inputs_that_do_not_fit(site):
    found = outcomes(site.python, site.folder, "demo.ops", [misfit[:2] for misfit in MISFITS])
    for error, (_, _, kind, text) in zip(found, MISFITS, strict=True):
        assert isinstance(error, kind) and text in str(error)


def kernels_of(built, folder):
    onnx.save(built, path := folder / "net.onnx")
    with recording() as graph:
        record_onnx(OnnxFile(path, folder), {})
        return [item for item in fuse(graph.items, (x for _, x in graph.outputs)) if isinstance(item, Group)]


@pytest.mark.parametrize("name", ["bert", "gpt", "ends_and_starts", "window_and_sinks", "sliding_cache"])
def test_an_attention_is_one_kernel(name, tmp_path):
    assert sum(bool(kernel.scores) for kernel in kernels_of(MODELS[name][0], tmp_path)) == 1


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ("Attention <num_heads = 2, do_rotary = 1> (x, w)", "export RotaryEmbedding"),
        ("Attention <num_heads = 2, past_present_share_buffer = 1> (x, w)", "updated in place"),
        ("MultiHeadAttention <num_heads = 3> (x, x, x)", "8 features do not make 3 heads"),
        ('GroupQueryAttention <num_heads = 2, kv_num_heads = 1, k_quant_type = "PER_TENSOR">'
         '(x, "", "", "", "", n, n)', "a quantized cache"),
        ('FusedGemm <activation = "Mish"> (w, w)', 'the activation "Mish" .* one of Clip, Elu'),
        ("FusedGemm <gamma = 1.0> (w, w)", "gamma"),
        ("nchwc.ReorderInput (x)", "ORT_ENABLE_EXTENDED"),
    ],
)  # fmt: skip
def test_refusals(node, text, tmp_path):
    graph = f"(float[1, 2, 8] x, float[8, 24] w, int32[1] n) => (float[?] y) {{ y = ms.{node} }}"
    with pytest.raises(BuildError, match=text):
        kernels_of(microsoft(graph), tmp_path)
