"""Dynamic sizes, control flow and errors, against ONNX Runtime, on every device that is here."""

import pickle
import re

import numpy as np
import onnxruntime
import pytest
from devices.harness import CUDA
from models.graphs import GRAPHS, ONE_LEVEL, project_with
from support import cli, has_long_tests, raises

LONG = pytest.mark.long
DEVICES = [
    "cpu",
    "vulkan",
    pytest.param("opencl", marks=LONG),
    pytest.param("cuda", marks=[*CUDA.marks, LONG]),
]


@pytest.fixture(scope="module")
def site(request, tmp_path_factory, install):
    targets = ["cpu", "vulkan", *["cuda", "opencl"] * has_long_tests(request)]
    keys = {"targets": targets, "cpu": ONE_LEVEL, "cuda": {"archs": ["sm_80"]}}
    site = install(project_with(tmp_path_factory.mktemp("graphs"), GRAPHS, **keys).wheel())
    for name, (model, cases) in GRAPHS.items():
        session = onnxruntime.InferenceSession(model.SerializeToString())
        names = [value.name for value in session.get_inputs()]
        pairs = [(case, session.run(None, dict(zip(names, case, strict=True)))) for case in cases]
        (site.folder / f"{name}.pickle").write_bytes(pickle.dumps(pairs))
    return site


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", GRAPHS)
def test_results(site, name, device):
    def check(name, device):
        import pathlib
        import pickle

        from demo import ops

        def there(array):
            return array if device == "cpu" else ops.runtime.to_device(array, device)

        for inputs, expected in pickle.loads(pathlib.Path(f"{name}.pickle").read_bytes()):
            returned = getattr(ops, name)(*map(there, inputs))
            filled = [there(np.ones_like(array)) for array in expected]
            assert getattr(ops, name)(*map(there, inputs), *filled) is None
            for found in (returned if len(expected) > 1 else [returned], filled):
                for ours, theirs in zip(found, expected, strict=True):
                    np.testing.assert_allclose(
                        ours if device == "cpu" else ours.numpy(), theirs, 1e-4, 1e-4, strict=True
                    )

    site.run(check, name, device)


@pytest.mark.cuda
def test_an_index_out_of_range(site):
    def check():
        from demo import ops

        for index in (10, -11, 2**62, -(2**63)):
            ids = np.array([1, index, 2])
            for device in ops.runtime.info()["targets"]:
                with raises(
                    IndexError,
                    f"embedding(): Gather node 'y': the index {index} is outside an axis of size 10",
                ):
                    ops.embedding(ops.runtime.to_device(ids, device)).numpy()
        with raises(IndexError, "the index 4 is outside an axis of size 4"):
            ops.scatter(np.zeros((4, 2), "f4"), np.array([[4]]), np.zeros((1, 2), "f4"))
        with raises(IndexError, "an empty axis"):
            ops.scatter(
                *(
                    ops.runtime.to_device(x, "vulkan")
                    for x in (np.zeros((0, 2), "f4"), np.array([[0]]), np.zeros((1, 2), "f4"))
                )
            )

    site.run(check)


def test_sizes_that_do_not_fit(site):
    def check():
        from demo import ops

        x, one = np.ones((4, 6), "f4"), np.array([1])
        with raises(ValueError, "Add node 'z'", "the size 3 does not broadcast to 4"):
            ops.either_size_may_be_one(x, x[:3])
        for shape in ([5, -1], [-1, -1], [2**40, 2**40], [-2, -12]):
            with raises(ValueError, "shapes_that_are_inputs()"):
                ops.shapes_that_are_inputs(x, np.array(shape), one, one, one)
        with raises(ValueError, "its step must not be 0"):
            ops.shapes_that_are_inputs(x, np.array([4, 6]), one, one, one * 0)
        for k in (7, -1):
            with raises(ValueError, f"an axis of size 6 has no top {k}"):
                ops.sizes_from_the_data(x, one * k)
        with raises(ValueError, "'places' has shape (2, 3), but for this data it must have (2, 24)"):
            ops.sizes_from_the_data(x, one, np.zeros((2, 3), "i8"))
        with raises(ValueError, "'keys' must be float32[1, past, 8]"):
            ops.cache(np.ones((1, 1, 8), "f4"), x)

    site.run(check)


def test_results_are_named_and_may_be_passed_in_part(site):
    def check():
        from demo import ops

        x, same = np.array([[1, -2, 3]], "f4"), np.zeros((1, 3), "f4")
        found = ops.sizes_from_the_data(x[:, ::-1], k=np.array([2]), same=same)
        assert found._fields == ("places", "best", "order") and all(type(a) is np.ndarray for a in found)
        assert (found.best.tolist(), same.tolist()) == ([[3, 1]], [[3, -2, 1]]) and found.best.flags.writeable

        room, new = np.ones((1, 4, 8), "f4"), np.full((1, 1, 8), 2, "f4")
        ops.cache(new, room[:, :3], present=room)  # a cache that grows where it is
        assert room[0, :, 0].tolist() == [1, 1, 1, 2]
        assert "present: float32[1, past + new, 8], written" in ops.cache.__doc__

    site.run(check)


def test_many_calls_from_many_threads_leak_nothing(site):
    def check():
        import pathlib
        from concurrent.futures import ThreadPoolExecutor

        from demo import ops

        def call(number):
            x = np.arange(number % 97 * 8 + 8, dtype="f4").reshape(1, -1, 8) % 5
            assert (ops.cache(x[:, :1], x).present[:, :-1] == x).all()
            assert ops.sizes_from_the_data(x[0], np.array([1])).places.shape[1] == np.count_nonzero(x)
            with raises(IndexError):
                ops.scatter(x[0, :, :2].copy(), np.array([[999]]), x[0, :1, :2].copy())

        def resident_after(calls):
            with ThreadPoolExecutor(4) as threads:
                for start in range(0, calls, 100):
                    list(threads.map(call, range(start, start + 100)))
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * 4096

        before = resident_after(2000)
        assert resident_after(10_000) - before < 1 << 20

    site.run(check)


def test_inspect(site):
    text = cli("inspect", site.library()).stdout
    assert "embedding(ids: int64[n], y*: float32[n, 4]) -> y" in text
    assert "weights: 160 B in 1 tensor" in text
    assert re.search(r"planned memory: at most .*\bh\b.* bytes in \d blocks", text)
    assert "places*: int64[2, found]" in text and "and more as the data demands" in text
