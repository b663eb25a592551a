"""Models as PyTorch exports them, at small widths, and the example's pretrained one.

With MODELS_TEST_FULL_SIZE=1 there are more, at their real sizes, and GPT-2 is the pretrained distilgpt2.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from manual import readme_project
from onnxruntime.quantization import quantize_dynamic
from support import REPOSITORY, Project, Site, make_venv, raises, run

IS_FULL_SIZE = bool(os.environ.get("MODELS_TEST_FULL_SIZE"))
FILES = ["resnet.onnx", "gpt2_with_cache.onnx", "lstm.onnx", "gpt2.pt2"]
FILES += ["mobilenet.onnx", "vit.onnx", "resnet.pt2"] * IS_FULL_SIZE
TOOLS = Path(sys.executable).parent


@pytest.fixture(scope="module")
def python(python_with_both):
    return python_with_both


def build(python, root, models, **keys):
    Project.make(root, {}, sources=[], models=models, **keys)
    return run(python, "-m", "tvm_buildhook", "build", root, "-o", root / "site", timeout=1800)


@pytest.fixture(scope="module")
def exported(python, tmp_path_factory):
    root = tmp_path_factory.mktemp("exported")
    options = [] if IS_FULL_SIZE else ["--small"]
    run(python, Path(__file__).with_name("exports.py"), *options, *FILES, cwd=root, timeout=1800)
    build(python, root, {file.replace(".", "_"): file for file in FILES}, cpu={"levels": ["x86-64-v3"]})
    return root


@pytest.mark.parametrize("file", FILES)
def test_against_pytorch(exported, user_python, file):
    def check(file):
        from demo import ops

        arrays = np.load(f"../{file}.npz")
        for case in sorted({key.split()[0] for key in arrays}):
            inputs, outputs = (
                [arrays[key] for key in arrays if key.startswith(f"{case} {kind}")]
                for kind in ("input", "output")
            )
            found = getattr(ops, file.replace(".", "_"))(*inputs)
            for ours, theirs in zip(found if len(outputs) > 1 else [found], outputs, strict=True):
                assert np.abs(theirs).max() > 0.01
                np.testing.assert_allclose(ours, theirs, 0, 2e-4 * np.abs(theirs).max(), strict=True)

    Site(user_python, exported / "site").run(check, file)


def test_generating_with_a_cache(exported, user_python):
    def check():
        from demo import ops

        arrays = np.load("../gpt2_with_cache.onnx.npz")
        new, *cache = (arrays[key] for key in arrays if key.startswith("2 input"))  # whose cache is empty
        tokens = new
        for _ in range(12):
            logits, *cache = ops.gpt2_with_cache_onnx(new, *cache)
            new = logits[:, -1:].argmax(-1)
            assert new == ops.gpt2_pt2(tokens)[:, -1:].argmax(-1)
            tokens = np.concatenate([tokens, new], 1)
        with raises(ValueError, "must be from 0 to 512, not 513"):
            ops.gpt2_pt2(np.zeros((1, 513), "int64"))

    Site(user_python, exported / "site").run(check)


PROGRAMS = """
import torch
from transformers.modeling_outputs import BaseModelOutput

class Program(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)

def counting(self, x):
    self.calls.add_(1)
    return x + self.calls

functions = {
    "named": lambda _, x: {"positive": x[x > 0], "halves": BaseModelOutput(x[::2] + x[1::2])},
    "counting": counting,
    "unsupported": lambda _, x: (torch.special.bessel_j0(x), torch.special.airy_ai(x)),
}
for name, function in functions.items():
    sizes = ({0: 2 * torch.export.Dim("half")},)
    program = torch.export.export(Program(function), (torch.ones(8),), dynamic_shapes=sizes)
    torch.export.save(program, f"{name}.pt2")
"""


@pytest.mark.long
def test_what_only_programs_have(python, tmp_path):
    def check():
        import torch
        from demo import ops

        x = torch.tensor([1.0, -2, 3, 4])
        for function in (
            ops.named,
            torch.compile(lambda x: ops.named(x), fullgraph=True, backend="aot_eager"),
        ):
            found = function(x)
            assert (found.positive.tolist(), found.halves_last_hidden_state.tolist()) == ([1, 3, 4], [-1, 7])
            assert type(found.positive) is torch.Tensor
        with raises(ValueError, "the size 3 is not of the form 2*"):
            ops.named(x[:3])

    run(python, "-c", PROGRAMS, cwd=tmp_path)
    build(python, tmp_path, {"named": "named.pt2"})
    Site(python, tmp_path / "site").run(check)
    assert "'torch==2.13.0'" in Project(tmp_path).hook("get_requires_for_build_wheel").stdout
    assert 'install tvm-buildhook with its extra "torch"' in Project(tmp_path).error()
    (tmp_path / "short.pt2").write_bytes((tmp_path / "named.pt2").read_bytes()[:999])
    for name, complaints in {
        "counting": ["it changes calls in place"],
        "unsupported": ["bessel_j0", "airy_ai"],
        "short": ["is cut short"],
    }.items():
        with pytest.raises(AssertionError, match="(?s)tvm-buildhook: error: .*" + ".*".join(complaints)):
            build(python, tmp_path, {"net": f"{name}.pt2"})


@pytest.fixture(scope="module")
def example(python, tmp_path_factory):
    folder = shutil.copytree(
        REPOSITORY / "example_project" / "minilm", tmp_path_factory.mktemp("example") / "minilm"
    )
    run(python, folder / "download.py")
    return folder


@pytest.mark.long
def test_the_example(example, tmp_path):
    wheel = Project(example).wheel()
    python = make_venv(tmp_path / "venv", wheel, "onnxruntime")
    lines = run(python, example / "rank.py").stdout.splitlines()
    assert "compiler" in lines[1] + lines[2] and "soup" in lines[4] and "difference" in lines[5]

    def check():
        import minilm

        tokens = minilm.tokenize(["One sentence.", "And a longer one, so that the first is padded."])
        there = {name: minilm.nets.runtime.to_device(array, "vulkan") for name, array in tokens.items()}
        np.testing.assert_allclose(
            minilm.nets.encode(**there).numpy(), minilm.nets.encode(**tokens), atol=1e-4
        )

    Site(python, tmp_path).run(check)


def _tokens(ids):
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


@pytest.mark.long
def test_the_example_in_cpp(example):
    found = [f"-DTVMBuildHook_DIR={REPOSITORY / 'cmake'}", f"-DTVMBuildHook_PYTHON={sys.executable}"]
    run(TOOLS / "cmake", "-B", "build", *found, cwd=example)
    run(TOOLS / "cmake", "--build", "build", cwd=example)
    count, _, *values, _ = run(example / "build" / "encode").stdout.split()
    (expected,) = onnxruntime.InferenceSession(example / "models/minilm.onnx").run(
        None, _tokens(np.array([[101, 7592, 2088, 102]]))
    )
    assert int(count) == expected.size
    np.testing.assert_allclose(list(map(float, values)), expected.flat[:3], atol=2e-4)


@pytest.mark.long
def test_minilm_in_int8(example, user_python, tmp_path):
    """A rounding that falls the other way spreads, so the measure is the error of quantizing itself."""
    quantize_dynamic(example / "models/minilm.onnx", tmp_path / "int8.onnx")
    build(sys.executable, tmp_path, {"encode": "int8.onnx"})
    np.savez(
        tmp_path / "tokens.npz", **(tokens := _tokens(np.random.default_rng(0).integers(1000, 9000, (2, 9))))
    )
    Site(user_python, tmp_path / "site").run(
        "import numpy as np; from demo import ops; np.save('../ours', ops.encode(**np.load('../tokens.npz')))"
    )
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # or its sums saturate on AVX2
    exact, theirs = (
        onnxruntime.InferenceSession(path, options).run(None, tokens)[0]
        for path in (example / "models/minilm.onnx", tmp_path / "int8.onnx")
    )
    assert np.abs(np.load(tmp_path / "ours.npy") - theirs).mean() < np.abs(exact - theirs).mean()


def test_the_readme(python, tmp_path):
    root = readme_project(tmp_path / "project").root
    run(python, "export.py", cwd=root)
    run(python, "-m", "tvm_buildhook", "build", "-o", "site", cwd=root)
    checks = """
assert torch.allclose(y, x * torch.nn.functional.silu(x), atol=1e-6) and scores.shape == (1, 10)
"""
    Site(python, root / "site").run((root / "use_with_torch.py").read_text() + checks)
