"""Other domains' operators and rare graphs on GPUs. The CPU's results are tested in their own files."""

import numpy as np
import pytest
from devices.harness import CUDA
from models import test_classical, test_microsoft, test_microsoft_quantized, test_rare_graphs
from models.graphs import ONE_LEVEL, outcomes
from support import Project

pytestmark = pytest.mark.long

KINDS = {
    "floats": test_microsoft.MODELS,
    "quantized": test_microsoft_quantized.CASES,
    "classical": {name: (built, [(x,), (x[:1],)]) for name, (built, x) in test_classical.CASES.items()},
    "rare": test_rare_graphs.CASES,
}


@pytest.fixture(scope="module", params=KINDS)
def built(request, tmp_path_factory, install):
    cases = KINDS[request.param]
    files = {f"{name}.onnx": model.SerializeToString() for name, (model, _) in cases.items()}
    keys = {"targets": ["cpu", "cuda", "vulkan"], "cpu": ONE_LEVEL, "cuda": {"archs": ["sm_80"]}}
    models = {name: f"{name}.onnx" for name in cases}
    project = Project.make(tmp_path_factory.mktemp(request.param), files, sources=[], models=models, **keys)
    calls = [(name, inputs) for name in cases for inputs in cases[name][1]]
    return install(project.wheel(timeout=1800)), calls


@pytest.mark.parametrize("device", ["vulkan", CUDA])
def test_a_gpu_gives_what_the_cpu_does(built, device):
    site, calls = built
    found = (outcomes(site.python, site.folder, "demo.ops", calls, place) for place in (device, "cpu"))
    for (name, _), results, expected in zip(calls, *found, strict=True):
        assert isinstance(results, list), f"{name}: {results}"
        for ours, right in zip(results, expected, strict=True):
            if ours.dtype in ("int8", "uint8"):  # what is near a tie may round either way
                errors = abs(ours.astype(int) - right)
                assert errors.max() <= 1 and errors.mean() < 0.03, name
            else:
                tolerance = 1e-2 if ours.dtype == "float16" else 1e-4
                np.testing.assert_allclose(ours, right, tolerance, tolerance, err_msg=name, strict=True)
