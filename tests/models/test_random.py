"""Random operators: their distributions, and when their numbers repeat."""

import pytest
from devices.harness import CUDA
from models.graphs import ONE_LEVEL, model
from support import Project, cli, raises

MODELS = {
    "uniform": "(float[n] x) => (float[n] y) { y = RandomUniformLike <low = -2.0, high = 6.0> (x) }",
    "halves": "(float[n] x) => (float16[n] y) { y = RandomUniformLike <dtype = 10> (x) }",
    "normal": """(float[n] x) => (float[n] y, float[n] z) {
        y = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
        z = RandomNormalLike(x)
    }""",
    "coin": "(float[n] p) => (float[n] y) { y = Bernoulli(p) }",
    "die": "(float[2, k] logits) => (int32[2, 40000] y) { y = Multinomial <sample_size = 40000> (logits) }",
    "drop": "(float[n] x, float r, bool on) => (float[n] y, bool[n] kept) { y, kept = Dropout(x, r, on) }",
    "own_seed": "() => (float[2, 3] y) { y = RandomNormal <shape = [2, 3], seed = 5.0> () }",
    "looped": """(int64 count) => (float[?, 1] y) {
        y = Loop(count, "") <body = b(int64 i, bool go) => (bool again, float[1] u) {
            again = Identity(go)
            u = RandomUniform <shape = [1]> ()
        }>
    }""",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    files = {f"{name}.onnx": model(text).SerializeToString() for name, text in MODELS.items()}
    keys = {"targets": ["cpu", "cuda", "opencl", "vulkan"], "cpu": ONE_LEVEL, "cuda": {"archs": ["sm_80"]}}
    models = {name: f"{name}.onnx" for name in MODELS}
    return Project.make(tmp_path_factory.mktemp("random"), files, sources=[], models=models, **keys)


@pytest.fixture(scope="module")
def site(project, install):
    return install(project.wheel())


def test_distributions(site):
    def check():
        import math

        import numpy as np
        from demo import ops

        def follows(sample, cdf):
            """Kolmogorov and Smirnov's test, at the level 0.001."""
            found = np.vectorize(cdf)(np.sort(sample).astype("f8"))
            return np.abs(found - np.arange(len(found)) / len(found)).max() < 1.95 / len(found) ** 0.5

        def are_unrelated(a, b):
            return abs(np.corrcoef(a, b)[0, 1]) < 4 / len(a) ** 0.5

        ops.runtime.seed(1)
        x = np.ones(200_000, "f4")
        u, again, (y, z) = ops.uniform(x), ops.uniform(x), ops.normal(x)
        assert follows(u, lambda t: (t + 2) / 8) and not follows(u, lambda t: (t + 2) / 8.1)
        assert follows(y, lambda t: (1 + math.erf((t - 3) / 2 / 2**0.5)) / 2)
        assert are_unrelated(y, z) and are_unrelated(u, again) and are_unrelated(u[1:], u[:-1])
        assert follows(ops.looped(np.array(20_000))[:, 0], lambda t: t)
        assert ops.halves(x).max() == np.nextafter(np.float16(1), np.float16(0))
        for p in (0, 0.1, 1):
            assert abs(ops.coin(x * p).mean() - p) <= 4 * (p * (1 - p) / len(x)) ** 0.5
        chances = np.array([[0.1, 0.0, 0.6, 0.3], [0.25] * 4])
        with np.errstate(divide="ignore"):
            thrown = ops.die((np.log(chances) + 50).astype("f4"))
        shares = np.array([np.bincount(row, minlength=4) / len(row) for row in thrown])
        assert (abs(shares - chances) <= 4 * np.sqrt(chances * (1 - chances) / 40000)).all()
        y, kept = ops.drop(x, np.array(0.75, "f4"), np.array(True))
        assert abs(kept.mean() - 0.25) < 0.004 and (y == 4 * kept).all()
        assert all((a == 1).all() for a in ops.drop(x, np.array(0.75, "f4"), np.array(False)))
        with raises(ValueError, "its ratio must be at least 0 and less than 1"):
            ops.drop(x, np.array(1, "f4"), np.array(True))

    site.run(check)


@pytest.mark.parametrize("device", ["opencl", "vulkan", CUDA])
def test_a_seed_gives_the_same_numbers_on_every_device(site, device):
    def check(device):
        import numpy as np
        from demo import ops

        x, found = np.ones(1000, "f4"), []
        for place, seed in [("cpu", 2**64 - 1), (device, 2**64 - 1), (device, 7)]:
            ops.runtime.seed(seed)
            there = ops.runtime.to_device(x, place)
            results = ops.uniform(there), *ops.normal(there)
            found.append([a if isinstance(a, np.ndarray) else a.numpy() for a in results])
        np.testing.assert_allclose(found[0], found[1], atol=1e-4)
        assert np.isclose(found[1], found[2]).mean() < 0.01
        with raises(ValueError, "does not fit in 64 bits"):
            ops.runtime.seed(2**64)

    site.run(check, device)


def test_without_a_seed_processes_differ_unless_the_node_has_one(site):
    def check():
        import multiprocessing

        import numpy as np
        from demo import ops

        def draw():
            drawn = ops.own_seed().numpy(), ops.own_seed().numpy(), ops.uniform(np.ones(4, "f4"))
            rows.put(np.concatenate(drawn, None))

        rows = (context := multiprocessing.get_context("fork")).Queue()
        for _ in range(2):
            context.Process(target=draw).start()
        a, b = rows.get(timeout=30), rows.get(timeout=30)
        assert (a[:12] == b[:12]).all() and (a[:6] != a[6:12]).all() and (a[12:] != b[12:]).all()

    site.run(check)


def test_check_compares_no_random_numbers(project):
    assert "it draws random numbers" in cli("check", project.root, "uniform", "--device", "cpu").stdout
