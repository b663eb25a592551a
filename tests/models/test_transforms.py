"""Each way to a Fourier transform, against NumPy."""

import numpy as np
from models.graphs import model, outcomes, scalar
from support import Project


def dft(shape, attributes="", length=None):
    text = f"(float[{shape}] x) => (float[?, ?, ?] y) {{ y = DFT {attributes} (x{', n' * bool(length)}) }}"
    return model(text, **({"n": scalar(length)} if length else {}))


# Each with what NumPy calls it, and the shapes to try.
CASES = {
    "three_passes": (dft("b, 1200, 2", "<inverse = 1>"), np.fft.ifft, [(2, 1200, 2)]),
    "padded_or_cut": (
        dft("b, t, 1", "<onesided = 1>", 150),
        lambda x: np.fft.rfft(x.real, 150),
        [(3, 90, 1), (1, 200, 1), (0, 5, 1)],
    ),
    "any_length": (dft("b, t, 2"), np.fft.fft, [(2, n, 2) for n in (1, 256, 257, 512, 513, 100_003)]),
    "to_real": (dft("b, 41, 2", "<inverse = 1, onesided = 1>"), np.fft.irfft, [(2, 41, 2)]),
}


def test_results(tmp_path, install):
    files = {f"{name}.onnx": case[0].SerializeToString() for name, case in CASES.items()}
    models = {name: f"{name}.onnx" for name in CASES}
    site = install(Project.make(tmp_path, files, sources=[], models=models).wheel())
    random = np.random.default_rng(0)
    calls = [(name, [random.standard_normal(shape, "f4")]) for name in CASES for shape in CASES[name][2]]
    for (name, (x,)), found in zip(calls, outcomes(site.python, site.folder, "demo.ops", calls), strict=True):
        assert isinstance(found, list), found
        expected = CASES[name][1](x @ np.array([1, 1j])[: x.shape[-1]])
        parts = [expected.real, expected.imag][: 1 + np.iscomplexobj(expected)]
        tolerance = 3e-6 * abs(expected).max(initial=0)
        np.testing.assert_allclose(found[0], np.stack(parts, -1), 0, tolerance, err_msg=name)
        if name == "padded_or_cut":
            assert not found[0][:, [0, -1], 1].any()
