"""Files as their makers publish them, against ONNX Runtime. With `-m long -rP` it prints each error."""

import difflib
import functools
import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from models.graphs import ONE_LEVEL, model, outcomes
from support import REPOSITORY, Project, cli, make_venv, run

VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
WORDS = "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001


OPTIMUM = ("optimum-onnx",)
VISION = *OPTIMUM, "timm", "torch==2.14.1"  # since torchvision does not import beside the build for CPUs
GENAI = ("onnxruntime-genai",)
CLASSICAL = "skl2onnx", "onnxmltools", "xgboost-cpu", "lightgbm"
# For each function of makers.py: its packages, and the error allowed, relative to an output's largest value.
MAKERS = {
    "optimum_whisper": ((), 1e-4),
    "optimum_t5": (OPTIMUM, 1e-4),
    "optimum_detr": (VISION, 1e-4),
    "kokoro": ((), 1e-3),
    "optimizer_minilm": ((), 1e-4),
    "optimizer_gpt2": (OPTIMUM, 1e-4),
    "four_bits_minilm": ((), 1e-4),
    "four_bits_smollm2": (OPTIMUM, 1e-4),
    "dynamic_minilm": ((), None),
    "dynamic_lstm": ((), None),
    "static_resnet": ((), None),
    "genai_smollm2": (GENAI, 1e-4),
    "genai_smollm2_int4": (GENAI, 1e-4),
    "genai_families": (GENAI, 1e-4),
    "classical": (CLASSICAL, 1e-4),
}


@pytest.fixture(scope="module")
def python_with(frameworks_python, tmp_path_factory):
    """Gives a Python with some packages, and after them the frameworks. The tools disagree on versions."""

    @functools.cache
    def make(packages):
        if not packages:
            return frameworks_python
        python = make_venv(folder := tmp_path_factory.mktemp("tools") / "venv", "pip")
        theirs = run(frameworks_python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").stdout
        (next(folder.glob("lib/*/site-packages")) / "frameworks.pth").write_text(theirs)
        run(python, "-m", "pip", "install", "--no-compile", *packages)
        return python

    return make


def errors_in(root, python):
    """Build the files that a maker wrote. Give each one's largest error, and that of its quantizing."""
    files = {f"net{at}": path for at, path in enumerate(sorted(root.rglob("*.onnx.calls")))}
    models = {name: str(path.relative_to(root).with_suffix("")) for name, path in files.items()}
    Project.make(root, {}, sources=[], models=models, cpu=ONE_LEVEL)
    assert "a slower schedule" not in cli("build", root, "-o", root / "site", timeout=1800).stderr
    for name, path in files.items():
        calls, errors = pickle.loads(path.read_bytes()), []
        found = outcomes(python, root / "site", "demo.ops", [(name, inputs) for inputs, *_ in calls])
        for results, (_, expected, unquantized) in zip(found, calls, strict=True):
            assert isinstance(results, list), f"{models[name]}: {results}"
            for ours, theirs, exact in zip(results, expected, unquantized or expected, strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), models[name]
                if theirs.size:
                    errors.append([abs(x - theirs).max() / (abs(theirs).max() or 1) for x in (ours, exact)])
        yield models[name], *np.max(errors, 0)


@pytest.mark.long
@pytest.mark.parametrize("maker", MAKERS)
def test_what_a_tool_writes(maker, python_with, user_python, tmp_path):
    """Among quantized activations a tie that falls the other way spreads, up to the error of quantizing."""
    packages, tolerance = MAKERS[maker]
    run(python_with(packages), Path(__file__).with_name("makers.py"), maker, cwd=tmp_path, timeout=1800)
    errors = list(errors_in(tmp_path, user_python))
    for file, error, of_quantizing in errors:
        print(f"{maker}: {file}: {error:.1e}" + f", and quantizing {of_quantizing:.1e}" * (not tolerance))
    assert errors and all(error <= (tolerance or of_quantizing) for _, error, of_quantizing in errors)
    shutil.rmtree(tmp_path)  # some take gigabytes


def download(python, repository, name):
    code = "import sys, huggingface_hub as hub; print(hub.hf_hub_download(*sys.argv[1:]))"
    return run(python, "-c", code, repository, name).stdout.strip()


def results(python, root, file, calls):
    Project.make(root, {}, sources=[], models={"net": "net.onnx"}, cpu=ONE_LEVEL)
    shutil.copyfile(file, root / "net.onnx")
    cli("build", root, "-o", root / "site", timeout=900)
    return outcomes(python, root / "site", "demo.ops", [("net", call) for call in calls])


def compare(file, calls, found, tolerance):
    session = onnxruntime.InferenceSession(file)
    names = [value.name for value in session.get_inputs()]
    for call, ours in zip(calls, found, strict=True):
        for a, b in zip(ours, session.run(None, dict(zip(names, call, strict=True))), strict=True):
            np.testing.assert_allclose(a, b, 0, tolerance, strict=True)


def test_silero_vad(tmp_path, user_python):
    """It writes `squeeze(dim)` as branches of different rank."""
    run(sys.executable, "-m", "pip", "download", "--no-deps", "silero-vad==6.2.0", cwd=tmp_path)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        file = wheel.extract("silero_vad/data/silero_vad.onnx", tmp_path)
    noise = np.random.default_rng(0).standard_normal
    calls = [
        (noise((batch, length), "f4") / 10, noise((2, batch, 128), "f4") / 10, np.array(rate))
        for batch, length, rate in [(1, 576, 16000), (3, 576, 16000), (2, 288, 8000)]
    ]
    compare(file, calls, results(user_python, tmp_path, file, calls), 1e-5)


def test_an_opset_before_7(tmp_path, user_python):
    text = """(float[2, 3, 4] x, float[3] y) => (float[2, 3, 4] z) {
        a = Add <broadcast = 1, axis = 1> (x, y)
        z = Relu(a)
    }"""
    onnx.save(model(text, opset=6), tmp_path / "old.onnx")
    x, y = np.arange(-12, 12, dtype="f4").reshape(2, 3, 4), np.array([9, 1, -9], "f4")
    ((found,),) = results(user_python, tmp_path, tmp_path / "old.onnx", [(x, y)])
    np.testing.assert_array_equal(found, np.maximum(x + y[:, None], 0))


def test_an_opset_that_we_have_not_read(tmp_path):
    file = model("(float[2] x) => (float[2] y) { y = Relu(x) }", opset=30).SerializeToString()
    project = Project.make(tmp_path, {"net.onnx": file}, sources=[], models={"net": "net.onnx"})
    assert "it has opset 30 of ai.onnx" in project.error()


@pytest.mark.long
def test_whisper_hears_what_piper_says(tmp_path, user_python, python_with_both):
    file = download(python_with_both, *VOICE)
    config = Path(download(python_with_both, VOICE[0], f"{VOICE[1]}.json"))
    numbers = json.loads(config.read_bytes())["phoneme_id_map"]
    ids = np.array([[n for sign in f"^{'_'.join(['', *PHONEMES, ''])}$" for n in numbers[sign]]])
    calls = [(ids, np.array([ids.size]), np.array(scales, "f4")) for scales in ([0, 1, 0], [0.667, 1, 0.8])]
    plain, (lively,) = results(user_python, tmp_path, file, calls)
    compare(file, calls[:1], [plain], 5e-3)  # with no noise
    assert np.isfinite(lively).all() and not np.array_equal(lively, plain[0])

    example = shutil.copytree(REPOSITORY / "example_project" / "whisper", tmp_path / "whisper")
    run(python_with_both, example / "download.py")
    python = make_venv(tmp_path / "venv", Project(example).wheel())
    np.save(tmp_path / "sound.npy", plain[0].ravel())
    save = "import numpy, soundfile; soundfile.write('sound.wav', numpy.load('sound.npy'), 22050)"
    run(python, "-c", save, cwd=tmp_path)
    heard = run(python, "-m", "whisper_tiny", tmp_path / "sound.wav").stdout
    # The smallest Whisper mishears a few words of this voice.
    assert difflib.SequenceMatcher(None, heard.lower().strip(" .\n"), WORDS.lower().strip(".")).ratio() > 0.75
