"""What the graph passes do for speed: that each applies, and that the results are still right."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
from models.graphs import floats, model, random
from support import Project, cli

IMAGES = [(floats(2, 40, 13, 18),), (floats(1, 40, 1, 1),), (floats(1, 40, 4, 9),)]
CONVOLUTION = (
    "(float[n, 40, h, w] x) => (float[n, 35, ?, ?] y) { y = Conv <pads = [1, 2, 1, 0]> (x, filters) }"
)
FILTERS = floats(35, 40, 3, 3) / 19
MODELS = {
    "winograd": (model(CONVOLUTION, filters=FILTERS), IMAGES),
    "channels_last": (
        model(
            """(float[n, 40, h, w] x) => (float[n, 18, ?, ?] y, float[n, 24, ?, ?] side) {
                wide = Conv (x, pointwise, bias)
                side = Relu(wide)
                deep = Conv <group = 24, pads = [1, 1, 1, 1], strides = [2, 2]> (side, depthwise)
                pooled = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (deep)
                joined = Concat <axis = 1> (pooled, deep)
                y = Conv <group = 3, dilations = [2, 1], pads = [2, 1, 2, 1]> (joined, grouped)
            }""",
            pointwise=floats(24, 40, 1, 1) / 6,
            bias=floats(24),
            depthwise=floats(24, 1, 3, 3) / 3,
            grouped=floats(18, 16, 3, 3) / 12,
        ),
        IMAGES,
    ),
    "tied_embedding": (
        model(
            """(int64[n] ids) => (float[n, 50] y, float[n, 23] again) {
                rows = Gather(table, ids)
                y = Gemm <transB = 1> (rows, table)
                again = MatMul(y, table)
            }""",
            table=floats(50, 23) / 5,
        ),
        [(random.integers(0, 50, n),) for n in (1, 2, 300)],
    ),
    "attention": (
        model(
            """(float[2, n, 16] q, float[2, 16, m] k, float[2, m, 24] v, float[n, m] mask) => (float[2, n, 24] y) {
                scores = MatMul(q, k)
                masked = Add(scores, mask)
                weights = Softmax(masked)
                y = MatMul(weights, v)
            }"""
        ),
        [
            (floats(2, n, 16), floats(2, 16, m), floats(2, m, 24), floats(n, m))
            for n, m in ((200, 130), (1, 9))
        ],
    ),
    "integers": (
        model(
            "(uint8[n, 70] x, uint8 zero) => (int32[n, 45] y) { y = MatMulInteger(x, w, zero, w_zero) }",
            w=random.integers(-64, 64, (70, 45), "int8"),  # with larger ones ONNX Runtime may saturate
            w_zero=np.int8(0),
        ),
        [(random.integers(0, 256, (n, 70), "uint8"), np.array(131, "uint8")) for n in (1, 150)],
    ),
}


def build(folder, models, **keys):
    files = {f"{name}.onnx": graph.SerializeToString() for name, (graph, _) in models.items()}
    keys |= {
        "sources": [],
        "models": {name: f"{name}.onnx" for name in models},
        "cpu": {"levels": ["x86-64-v3"]},
    }
    project = Project.make(folder, files, **keys)
    wheel = project.wheel()
    assert "slower" not in project.last.stderr
    return wheel


def results(site, name, cases, device="cpu"):
    def call(name, device):
        import pathlib
        import pickle

        from demo import ops

        file, found = pathlib.Path("cases"), []
        for inputs in pickle.loads(file.read_bytes()):
            outputs = getattr(ops, name)(*(ops.runtime.to_device(x, device) for x in inputs))
            found.append([x.numpy() for x in (outputs if isinstance(outputs, tuple) else [outputs])])
        file.write_bytes(pickle.dumps(found))

    (site.folder / "cases").write_bytes(pickle.dumps(cases))
    site.run(call, name, device)
    return pickle.loads((site.folder / "cases").read_bytes())


def expected(graph, inputs):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs, strict=True)})


@pytest.fixture(scope="module")
def site(tmp_path_factory, install):
    return install(build(tmp_path_factory.mktemp("rewrites"), MODELS, targets=["cpu", "vulkan"]))


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("name", MODELS)
def test_results(site, name, device):
    graph, cases = MODELS[name]
    for inputs, found in zip(cases, results(site, name, cases, device), strict=True):
        for ours, theirs in zip(found, expected(graph, inputs), strict=True):
            np.testing.assert_allclose(ours, theirs, 0, 2e-5, strict=True)


def test_each_weight_is_stored_once_in_panels(site):
    (report,) = json.loads(cli("inspect", site.library(), "--json").stdout)["libraries"]
    shapes = {item["name"]: item["shape"] for item in report["constants"]}
    assert [shape for name, shape in shapes.items() if name.startswith("tied_embedding")] == [[4, 23, 16]]
    assert shapes["winograd/filters"] == [6, 6, 3, 40, 16]


def test_nan_spreads_over_winograds_tile_unless_the_math_is_strict(site, tmp_path, install):
    x = floats(1, 40, 20, 20)
    x[0, 3, 9, 10] = np.nan
    plain = np.isnan(expected(MODELS["winograd"][0], [x])[0])
    ((found,),) = results(site, "winograd", [(x,)])
    assert np.isnan(found)[plain].all()
    assert plain.sum() < np.isnan(found).sum() <= 35 * 8 * 8
    strict = install(build(tmp_path, {"winograd": MODELS["winograd"]}, **{"strict-math": True}))
    np.testing.assert_array_equal(np.isnan(results(strict, "winograd", [(x,)])[0][0]), plain)
