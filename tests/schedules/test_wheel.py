"""Default schedules through a real wheel, with the embedded runtime's threads and workspace."""

import numpy as np
import support

SOURCE = """
from tvm import te, topi

n, m, k = (te.var(name, "int64") for name in "nmk")
a, b = te.placeholder((n, k), name="a"), te.placeholder((k, m), name="b")
matmul = te.create_prim_func([a, b, topi.matmul(a, b)])
softmax = te.create_prim_func([a, topi.nn.softmax(a)])
"""


def as_a_user():
    import hashlib

    import numpy as np
    from demo import ops

    rng, digest = np.random.default_rng(0), hashlib.sha256()

    def misaligned(*shape):
        return rng.random(np.prod(shape) + 1, "float32")[1:].reshape(shape)

    for n, m, k in [(301, 67, 1100), (3, 5, 7), (1, 700, 300), (0, 5, 7), (300, 500, 0)]:
        a, b, out = misaligned(n, k), misaligned(k, m), misaligned(n, m)
        ops.matmul(a, b, out)
        np.testing.assert_allclose(out, a.astype("float64") @ b, rtol=1e-5)
        powers = np.exp(a.astype("float64"))
        ops.softmax(a, a)
        np.testing.assert_allclose(a, powers / powers.sum(1, keepdims=True), rtol=1e-5)
        digest.update(out.tobytes() + a.tobytes())
    ops.softmax(np.empty((40, 0), "float32"), np.empty((40, 0), "float32"))
    print(digest.hexdigest())


def test_results_are_right_and_the_same_on_any_number_of_threads(tmp_path, install):
    levels = {"levels": ["x86-64", "x86-64-v3"]}
    site = install(support.Project.make(tmp_path, {"kernels/ops.py": SOURCE}, cpu=levels).wheel())
    assert len({site.run(as_a_user, env={"TVM_NUM_THREADS": threads}).stdout for threads in (1, 3)}) == 1


def test_a_kernel_that_is_long_enough_to_be_flattened_by_steps(tmp_path, install):
    def check():
        from demo import ops

        x = expected = np.random.default_rng(0).standard_normal((300, 77), "float32")
        for _ in range(10):
            expected = np.exp(expected * 3) / np.exp(expected * 3).sum(1, keepdims=True)
        np.testing.assert_allclose(ops.chain(x), expected, rtol=1e-5)

    source = """
        from tvm import te, topi

        x = y = te.placeholder((te.var("n", "int64"), te.var("m", "int64")), name="x")
        for _ in range(10):
            y = topi.nn.softmax(y * 3.0)
        chain = te.create_prim_func([x, y])
    """
    project = support.Project.make(tmp_path, {"kernels/ops.py": source})
    install(project.wheel()).run(check)
    assert "slower" not in project.last.stderr
