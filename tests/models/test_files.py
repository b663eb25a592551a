"""Model files as they really come: with data beside them, damaged, or with what we cannot build."""

import json
import sys
import tarfile

import numpy as np
import onnx
import pytest
from models.graphs import floats, model
from support import Project, cli, raises, run

LAYERS = """(float[batch, 64] x) => (float[batch, 64] y) {
    a = MatMul(x, first)
    b = MatMul(a, second)
    c = MatMul(b, tied)
    y = Mul(c, gain)
}"""
KEYS = {"sources": [], "models": {"net": "models/net.onnx"}}


def save_layers(root, is_external):
    first, second, gain = floats(64, 64), floats(64, 64), floats(1)
    (root / "models").mkdir(exist_ok=True)
    (root / "models" / "net.data").unlink(missing_ok=True)
    built = model(LAYERS, first=first, second=second, tied=first.copy(), gain=gain)
    onnx.save(built, root / "models" / "net.onnx", save_as_external_data=is_external, location="net.data")
    return first @ second @ first * gain


def check_layers(site, expected):
    np.save(site.folder / "expected.npy", expected)

    def check():
        from demo import ops

        np.testing.assert_allclose(ops.net(np.eye(64, dtype="f4")), np.load("expected.npy"), atol=1e-3)

    site.run(check)


@pytest.mark.parametrize("is_external", [False, True])
def test_new_weights_compile_nothing_and_no_change_loads_no_tvm(tmp_path, install, is_external):
    project = Project.make(tmp_path, {}, **KEYS)
    expected = save_layers(tmp_path, is_external)
    check_layers(site := install(project.wheel()), expected)
    (report,) = json.loads(cli("inspect", "--json", site.library()).stdout)["libraries"]
    assert [constant["name"] for constant in report["constants"]] == ["net/first", "net/second", "net/gain"]
    assert [(m["steps"], m["units"], m["storages"]) for m in report["models"]] == [(3, 2, 2)]

    expected = save_layers(tmp_path, is_external)
    check_layers(install(project.wheel()), expected)
    assert "0 compiled, 2 cached" in project.last.stderr

    project.write({f"broken/{name}.py": "raise SystemExit('imported')" for name in ("tvm", "onnx", "torch")})
    check_layers(install(project.wheel(env={"PYTHONPATH": tmp_path / "broken"})), expected)


def test_the_sdist_and_the_requirements(tmp_path):
    project = Project.make(tmp_path, {}, **KEYS)
    save_layers(tmp_path, is_external=True)
    for kind in ("wheel", "sdist"):
        assert "'onnx>=" in project.hook(f"get_requires_for_build_{kind}").stdout
    with tarfile.open(project.sdist()) as sdist:
        assert {"demo-1.0/models/net.onnx", "demo-1.0/models/net.data"} <= set(sdist.getnames())


def test_names_and_fixed_sizes(tmp_path, install):
    built = model(
        """(float[n, m] a, float[n, m] b, float[n, m] c, float[n, m] d) => (float[n, m] e, float[n, m] f) {
            e = Sum(a, b, c, d)
            f = Neg(e)
        }"""
    )
    names = {"a": "/x.1", "b": "x:1", "c": "0", "d": "class", "e": '*/ "\\ {}', "f": "größe"}
    for value in (*built.graph.input, *built.graph.output):
        value.name = names[value.name]
    for node in built.graph.node:
        node.input[:], node.output[:] = ([names[name] for name in side] for side in (node.input, node.output))
    project = Project.make(
        tmp_path,
        {"m.onnx": built.SerializeToString()},
        sources=[],
        models={"net.path": "m.onnx", "net.sizes.n": 2},
    )

    def check():
        import inspect

        from demo import ops

        assert list(inspect.signature(ops.net).parameters) == [
            "x_1",
            "x_1_",
            "input_2",
            "class_",
            "output_0",
            "größe",
        ]
        assert ops.net(*np.ones((4, 2, 3), "f4")).größe.tolist() == [[-4] * 3] * 2
        with raises(ValueError, "float32[2, m]"):
            ops.net(*np.ones((4, 1, 3), "f4"))

    install(project.wheel()).run(check)


def test_all_that_is_unsupported_is_listed_at_once(tmp_path):
    text = """(float[n] x, int64[k] axes, bool go, seq(float[2]) list)
    => (float[n] e, float[?] f, float[?] g, int64 h) {
        a = TfIdfVectorizer(x)
        b = TfIdfVectorizer(a)
        c = local.Unheard(b)
        e = If(go) <
            then_branch = p() => (float[n] r) { r = TfIdfVectorizer(c) },
            else_branch = q() => (float[n] s) { s = Neg(x) }
        >
        f = ReduceSum(x, axes)
        g = Relu <alpha = 1.0> (x)
        h = SequenceLength(list)
    }"""
    message = Project.make(tmp_path, {"models/net.onnx": model(text).SerializeToString()}, **KEYS).error()
    unsupported = (
        "the operator is not supported: export the model without it, or define it as a function in the file"
    )
    assert message.splitlines() == [
        'models/net.onnx: cannot build the model "net": it has what cannot be built:',
        "  the input ('list'): it is a sequence, a map or an optional: export the model with tensor inputs",
        f"  TfIdfVectorizer ('a', 'b', 'r'): {unsupported}",
        f"  local.Unheard ('c'): {unsupported}",
        "  ReduceSum ('f'): the length of a list of sizes or axes must be known at build time: "
        "fix that axis with `sizes`",
        "  Relu ('g'): the attribute alpha is not supported: export the model without it",
    ]


def _with_location(root, location):
    built = onnx.load(root / "models/net.onnx", load_external_data=False)
    built.graph.initializer[0].external_data[0].value = location
    (root / "models/net.onnx").write_bytes(built.SerializeToString())


def _link_out(root):
    (root / "models/net.data").rename(root / "elsewhere")
    (root / "models/net.data").symlink_to(root / "elsewhere")


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
DAMAGES = {
    "there is no file": lambda root: (root / "models/net.onnx").unlink(),
    "is cut short, or is not an ONNX model": lambda root: (path := root / "models/net.onnx").write_bytes(
        path.read_bytes()[:200]
    ),
    "is not an ONNX model": lambda root: (root / "models/net.onnx").write_bytes(b""),
    "net.onnx is a Git LFS pointer": lambda root: (root / "models/net.onnx").write_bytes(POINTER),
    "net.data is a Git LFS pointer": lambda root: (root / "models/net.data").write_bytes(POINTER),
    "'net.data' is missing": lambda root: (root / "models/net.data").unlink(),
    "'net.data' is cut short": lambda root: (root / "models/net.data").write_bytes(bytes(20_000)),
    "'../pyproject.toml' is outside the model's folder": lambda root: _with_location(
        root, "../pyproject.toml"
    ),
    "pyproject.toml' is outside the model's folder": lambda root: _with_location(
        root, str(root / "pyproject.toml")
    ),
    "'net.data' is outside the model's folder": _link_out,
}


@pytest.mark.parametrize("complaint", DAMAGES)
def test_a_damaged_file_gets_a_short_error(tmp_path, complaint):
    project = Project.make(tmp_path, {}, **KEYS)
    save_layers(tmp_path, is_external=True)
    DAMAGES[complaint](tmp_path)
    message = project.error()
    assert complaint in message and message.startswith("models/net.onnx: ") and "\n" not in message


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"models": {"net": "net.pt"}}, 'models.net.path: "net.pt" must be an .onnx file, or a .pt2'),
        ({"models": {"net.sizes.batch": 1}}, "models.net.path: is missing"),
        ({"models": {"net.path": "models/net.onnx", "net.sizes.bacth": 1}}, 'did you mean "batch"?'),
        ({"models": {"runtime": "models/net.onnx"}}, 'the model name "runtime" is reserved'),
        ({"runtime": "tvm"}, 'models: need runtime = "embedded"'),
    ],
)
def test_a_wrong_table(tmp_path, keys, complaint):
    project = Project.make(tmp_path, {}, **{**KEYS, **keys})
    save_layers(tmp_path, is_external=False)
    assert complaint in project.error()


def test_a_dsp_takes_no_model(tmp_path):
    project = Project.make(tmp_path, {}, **KEYS, targets=["cpu", "hexagon"])
    save_layers(tmp_path, is_external=False)
    assert "net: not built for hexagon, since the library only carries its code" in project.error()


def test_init_writes_a_project_that_passes_its_test(tmp_path, install):
    save_layers(tmp_path, is_external=True)
    cli("init", tmp_path / "made", "--model", tmp_path / "models" / "net.onnx")
    site = install(Project(tmp_path / "made").wheel())
    assert (
        "1 passed"
        in run(
            sys.executable, "-m", "pytest", "tests", cwd=tmp_path / "made", env={"PYTHONPATH": site.folder}
        ).stdout
    )
