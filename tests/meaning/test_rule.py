"""A kernel means what NumPy would compute from its stages, on every target and whoever scheduled it."""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from meaning import sweep
from support import Project, Site

from tvm_buildhook import tvm_patches

tvm_patches.install()  # as a build does before it runs the same file
CASES = importlib.import_module("meaning.kernels").CASES


def _call_all(target):
    import pickle
    from pathlib import Path

    from demo import ops

    results = {}
    for name, (inputs, expected) in pickle.loads(Path("cases").read_bytes()).items():
        arguments = [*inputs, np.full(expected.shape, 85).astype(expected.dtype)]
        arguments = [ops.runtime.to_device(x, target) if isinstance(x, np.ndarray) else x for x in arguments]
        try:
            getattr(ops, name)(*arguments)
            results[name] = arguments[-1].numpy()
        except Exception as error:
            results[name] = repr(error)
    Path("results").write_bytes(pickle.dumps(results))


def _build(folder, is_by_author, **keys):
    source = Path(__file__).with_name("kernels.py").read_text() + f"\nBY_AUTHOR = {is_by_author}\n"
    project = Project.make(folder, {"kernels/ops.py": source}, cuda={"archs": ["sm_80"]}, **keys)
    return project.wheel(), project.last.stderr


WAYS = ["cpu", "as written", "cuda", "vulkan", "cpu by author", "vulkan by author"]
LONG_WAYS = [pytest.param(way, marks=pytest.mark.long) for way in ("opencl", "cuda by author")]


@pytest.fixture(scope="module", params=[*WAYS, *LONG_WAYS])
def results(request, tmp_path_factory):
    target, schedule = (
        ("cpu", "none") if request.param == "as written" else (request.param.split()[0], "auto")
    )
    folder = tmp_path_factory.mktemp("rule")
    wheel, log = _build(folder / "project", "author" in request.param, targets=[target], schedule=schedule)
    assert "slower" not in log
    site = Site(Path(sys.executable), folder / "site").install(wheel)
    (site.folder / "cases").write_bytes(pickle.dumps({name: case[1:] for name, case in CASES.items()}))
    site.run(_call_all, target, env=request.getfixturevalue("cuda") if target == "cuda" else None)
    return pickle.loads((site.folder / "results").read_bytes())


@pytest.mark.parametrize("name", CASES)
def test_case(results, name):
    actual, expected = results[name], CASES[name][2]
    assert not isinstance(actual, str), actual
    if expected.dtype.name == "bfloat16":
        actual, expected = actual.astype("float32"), expected.astype("float32")
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.long
def test_every_case_compiles_for_hexagon(tmp_path):
    _, log = _build(tmp_path, False, targets=["hexagon"])
    assert f"{len(CASES)} kernels for hexagon" in log
    assert "slower" not in log


@pytest.mark.cuda
@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 24), marks=pytest.mark.long)])
def test_random_graphs(tmp_path, seeds):
    verdicts = sweep.sweep(list(seeds), tmp_path, targets := (*sweep.TARGETS, "cuda"))
    assert len(verdicts) == len(seeds) * len(targets)
    assert {key: verdict for key, verdict in verdicts.items() if verdict != "ok"} == {}
