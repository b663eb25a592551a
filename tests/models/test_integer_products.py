"""Products of 8-bit activations and weights, in each spelling, against NumPy's exact integers."""

import itertools

import numpy as np
import onnx.reference
import pytest
from devices.harness import CUDA
from models.graphs import GPUS, ONE_LEVEL, model, outcomes, scalar
from platforms.foreign import Machine, build_caller, download_ffi, unpack
from support import Project, run

random = np.random.default_rng(0)


def codes(dtype, *shape):
    """Half of them are the dtype's limits, where an instruction that saturates would be wrong."""
    limits = np.iinfo(dtype)
    spread = random.integers(limits.min - 128, limits.max + 129, shape)
    return np.array(np.clip(spread, limits.min, limits.max), dtype)


def powers(*shape):
    """Scales by which float32 multiplies exactly."""
    return np.array(2.0 ** random.integers(-7, -4, shape), "float32")


def integer_matmul(left, right, depth, columns, zero):
    text = f"""({left}[2, n, {depth}] x, {left} p) => (int32[2, n, {columns}] y) {{
        y = MatMulInteger(x, w, p, q)
    }}"""
    calls = [(codes(left, 2, n, depth), codes(left)) for n in (0, 1, 40)]
    return model(text, w=codes(right, depth, columns), q=zero), calls


def convolutions(dtype):
    """A first layer, a depthwise one and a pointwise one, as quantizers write them."""
    layers = [
        ("pads=[1, 2, 0, 1], strides=[2, 1]", (20, 3, 3, 3)),
        ("group=20, pads=[1, 1, 1, 1]", (20, 1, 3, 3)),
        ("group=1", (70, 20, 1, 1)),
    ]
    lines, weights = [], {"s": scalar(0.125, "float32"), "z": codes(dtype) // 2}
    for at, (options, shape) in enumerate(layers):
        weights |= {f"w{at}": codes("int8", *shape), f"s{at}": powers(shape[0]) / 8}
        weights[f"b{at}"] = np.round(random.standard_normal(shape[0], "float32"))
        lines.append(
            f"""q{at} = QuantizeLinear(x{at}, s, z)  a{at} = DequantizeLinear(q{at}, s, z)
            f{at} = DequantizeLinear <axis=0> (w{at}, s{at})
            x{at + 1} = Conv <{options}> (a{at}, f{at}, b{at})"""
        )
    text = f"(float[n, 3, h, w] x0) => (float[n, 70, ?, ?] x3) {{ {' '.join(lines)} }}"
    images = (9 * random.standard_normal(shape, "float32") for shape in ((1, 3, 2, 1), (2, 3, 21, 19)))
    return model(text, **weights), [(image,) for image in images]


CASES = {
    "symmetric": integer_matmul("uint8", "int8", 1600, 80, np.zeros(80, "int8")),
    "asymmetric": integer_matmul("int8", "uint8", 37, 19, codes("uint8", 19)),
    "convolutions": convolutions("int8"),
    "gemm": (
        model(
            """(uint8[n, 30] x) => (float[n, 24] y, float[n, 30] v) {
                a = DequantizeLinear(x, s, z)  f = DequantizeLinear <axis=0> (w, t, q)
                y = Gemm <transB=1> (a, f)
                b = QuantizeLinear(y, s, z)  c = DequantizeLinear(b, s, z)  v = MatMul(c, f)
            }""",
            s=scalar(0.5, "float32"),
            z=scalar(101, "uint8"),
            w=codes("int8", 24, 30),
            t=powers(24),
            q=codes("int8", 24) // 8,
        ),
        [(codes("uint8", n, 30),) for n in (1, 9)],
    ),
    "groups_and_a_vector": (
        model(
            """(uint8[n, 4, 5] x, int8[k] v) => (float[n, 10, 5] y, float[n, 12, 5] u, int32[9] r) {
                a = DequantizeLinear(x, s, z)  f = DequantizeLinear <axis=0> (w, t, q)
                y = Conv <group=2, pads=[1, 1]> (a, f)
                g = DequantizeLinear(each, s, z)  u = Conv <group=4, pads=[2, 0]> (a, g)
                r = MatMulInteger(v, matrix)
            }""",
            s=scalar(0.5, "float32"),
            z=scalar(101, "uint8"),
            w=codes("int8", 10, 2, 3),
            t=powers(10),
            q=codes("int8", 10),
            each=codes("uint8", 12, 1, 3),
            matrix=codes("uint8", 7, 9),
        ),
        [(codes("uint8", n, 4, 5), codes("int8", 7)) for n in (1, 9)],
    ),
    "dilated": (
        model(
            """(uint8[1, 6, n] x) => (int32[1, 9, ?] y) {
                y = ConvInteger <dilations=[2], pads=[3, 1]> (x, w, p, q)
            }""",
            p=scalar(200, "uint8"),
            w=codes("uint8", 9, 6, 3),
            q=scalar(77, "uint8"),
        ),
        [(codes("uint8", 1, 6, n),) for n in (1, 300)],
    ),
}


def wheel(root, names, settings=None, **keys):
    files = {f"{name}.onnx": CASES[name][0].SerializeToString() for name in names}
    return Project.make(root, files, sources=[], models={n: f"{n}.onnx" for n in names}, **keys).wheel(
        settings
    )


def calls_of(names):
    for name in names:
        graph, calls = CASES[name]
        for inputs in calls:
            named = {given.name: x for given, x in zip(graph.graph.input, inputs, strict=True)}
            yield name, inputs, onnx.reference.ReferenceEvaluator(graph).run(None, named)


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpus", marks=[*CUDA.marks, pytest.mark.long])])
def test_results_are_exact(tmp_path, install, device):
    site = install(wheel(tmp_path, CASES, **({"cpu": ONE_LEVEL} if device == "cpu" else GPUS)))
    calls = list(calls_of(CASES))
    for each in [device] if device == "cpu" else GPUS["targets"]:
        returned = outcomes(site.python, site.folder, "demo.ops", [call[:2] for call in calls], each)
        for (name, _, expected), found in zip(calls, returned, strict=True):
            assert isinstance(found, list), found
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours, theirs, name, strict=True)


def test_an_instruction_for_bytes_reads_the_weights_where_they_are(tmp_path):
    wheel(tmp_path / "project", ["symmetric"], {"dump-dir": str(tmp_path)}, cpu=ONE_LEVEL)
    code = {
        level: "".join(file.read_text() for file in tmp_path.glob(f"demo.ops/*.x86-64-{level}.tir.py"))
        for level in ("v3", "v3-vnni")
    }
    assert "pmadd" in code["v3"] and "panels" in code["v3"]
    assert "vpdpbusd" in code["v3-vnni"] and "panels" not in code["v3-vnni"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("arch", "cpus", "instructions"),
    [
        ("x86_64", ["Nehalem", "Haswell"], ["vpmaddwd", "vpdpbusd"]),
        ("aarch64", ["cortex-a53", "cortex-a76", "max"], ["sdot", "usdot"]),
    ],
)
def test_results_are_exact_with_each_instruction(tmp_path, arch, cpus, instructions):
    tag, names = f"manylinux_2_28_{arch}", ["symmetric", "asymmetric", "dilated"]
    levels = {"levels": ["x86-64", "x86-64-v3", "armv8-a", "armv8.2-a"]}
    built = wheel(tmp_path / "project", names, {"platform": tag}, cpu=levels)
    library = next(unpack(built, tmp_path / "site").glob("demo/ops.kernels.*"))
    assert set(instructions) <= set(run(f"{arch}-linux-gnu-objdump", "-d", library).stdout.split())
    parts = build_caller(tag, tmp_path), download_ffi(tag, tmp_path), library
    launcher = f"qemu-{arch}", *["-L", "/usr/aarch64-linux-gnu"] * (arch == "aarch64")
    for cpu, (name, inputs, (expected,)) in itertools.product(cpus, list(calls_of(names))):
        found = np.ones_like(expected)
        assert Machine(launcher, *parts).with_cpu(cpu).call((name, *inputs, found)) == [""]
        np.testing.assert_array_equal(found, expected, f"{name} on {cpu}")
