"""Runs the files of cases/ where PyTorch and JAX are installed, and TVM is not."""

import shutil
from pathlib import Path

import pytest
from models.graphs import model
from support import REPOSITORY, Project, Site, make_venv, run

HERE = Path(__file__).parent
MODELS = {
    "scale": "(float[n, 2] x, float[2] w = {1, 2}) => (float[n, 2] y) { y = Mul(x, w) }",
    "nonzero": "(float[n] x) => (float[m] y) { k = Cast<to=9>(x)  y = Compress(x, k) }",
    "join": "(float[n] a, float[n] b) => (float[m] y) { y = Concat<axis=0>(a, b) }",
    "noise": "(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }",
}
KEYS = {
    "models": {name: f"{name}.onnx" for name in MODELS},
    "leading_axes": {"rms_norm": "rows"},
    "backward": {"rms_norm": True, "pair": "pair_backward", "row_sums": "row_sums_backward"},
}


@pytest.fixture(scope="module")
def site(frameworks_python, tmp_path_factory):
    kernels = {"kernels/layers.py": (HERE / "kernels" / "layers.py").read_bytes()}
    kernels |= {f"{name}.onnx": model(text).SerializeToString() for name, text in MODELS.items()}
    wheel = Project.make(tmp_path_factory.mktemp("project"), kernels, **KEYS).wheel()
    site = Site(frameworks_python, tmp_path_factory.mktemp("site")).install(wheel)
    shutil.copytree(site.folder / "demo", site.folder / "vendor" / "demo")
    return site


def run_cases(site, files, tmp_path, *options, python=None, **variables):
    for file in files:
        shutil.copy(file, site.folder)
    options = ["--quiet", "--tb=short", "--basetemp", tmp_path / "cases", *options]
    env = {"TORCHINDUCTOR_CACHE_DIR": tmp_path / "inductor", "TORCHINDUCTOR_COMPILE_THREADS": 1, **variables}
    names = [file.name for file in files if file.parent.name == "cases"]
    run(python or site.python, "-m", "pytest", *options, *names, cwd=site.folder, env=env)


@pytest.mark.parametrize("cases", sorted((HERE / "cases").glob("*.py")), ids=lambda path: path.stem)
def test_cases(site, cases, tmp_path):
    run_cases(site, [cases], tmp_path)


# One name of each group that torch_private.py looks up, and DLPack's table of C functions.
OBSERVERS, AUTOGRAD = "_C._len_torch_dispatch_stack", "_C._AutoDispatchBelowAutograd"
OTHERS = "_C._dynamo.guards._empty_strided_cpu Tensor.__dlpack_c_exchange_api__"
# The cases that then differ. An operator takes strides but no number with a gradient, and torch.func raises.
DIFFERENT = {
    OBSERVERS: ["refuses_strides", "a_number_that_needs_a_gradient"],
    AUTOGRAD: ["function_transforms", "a_fill_under_transforms", "no_gradient_is_silently_wrong"],
}


@pytest.mark.parametrize(
    ("hidden", "files"),
    [
        pytest.param(OTHERS, ["torch_eager"], marks=pytest.mark.long),
        (f"{OBSERVERS} {AUTOGRAD}", ["torch_eager"]),
        pytest.param(OBSERVERS, ["torch_eager", "torch_compiled"], marks=pytest.mark.long),
        pytest.param(AUTOGRAD, ["torch_eager", "torch_compiled"], marks=pytest.mark.long),
    ],
)
def test_without_pytorchs_private_names(site, hidden, files, tmp_path):
    files = [HERE / "without_private_names.py", *(HERE / "cases" / f"{name}.py" for name in files)]
    left_out = [f"not {case}" for name in hidden.split() for case in DIFFERENT.get(name, ())]
    options = ["-p", "without_private_names", "-k", " and ".join(left_out)]
    run_cases(site, files, tmp_path, *options, HIDDEN=hidden)


def test_an_import_uses_nothing_of_pytorchs(site):
    code = """
        import sys, types, numpy
        sys.modules["torch"] = types.SimpleNamespace(Tensor=type("Tensor", (), {}))
        from demo import ops
        assert ops.square(numpy.full(1, 3, "f4")) == 9
    """
    site.run(code)


@pytest.mark.long
@pytest.mark.parametrize(("release", "files"), [("2.8.0", ["eager"]), ("2.14.1", ["eager", "compiled"])])
def test_other_releases_of_pytorch(site, release, files, tmp_path):
    """Each is a download of gigabytes."""
    python = make_venv(tmp_path / "venv", "pip", "pytest", "numpy", "expecttest")
    run(python, "-m", "pip", "install", "--no-compile", f"torch=={release}", timeout=3000)
    run_cases(site, [HERE / "cases" / f"torch_{name}.py" for name in files], tmp_path, python=python)
    shutil.rmtree(tmp_path / "venv")


@pytest.mark.long
def test_the_training_example(site, tmp_path):
    example = shutil.copytree(REPOSITORY / "example_project" / "pytorch", tmp_path / "example")
    site.install(Project(example).wheel())
    assert "step 9" in site.run((example / "train.py").read_text()).stdout
