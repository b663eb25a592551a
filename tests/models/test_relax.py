"""Relax functions in a source."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import Project, cli, raises

SOURCE = """
import numpy as np
from tvm import relax
from tvm.relax.frontend import nn
from tvm.script import ir as I, relax as R, tirx as T


@T.prim_func(s_tir=True)
def shift(x_handle: T.handle, y_handle: T.handle):
    n = T.int64()
    x, y = T.match_buffer(x_handle, (n, 4), "float32"), T.match_buffer(y_handle, (n, 4), "float32")
    for i, j in T.grid(n, 4):
        with T.sblock("y"):
            vi, vj = T.axis.remap("SS", [i, j])
            y[vi, vj] = x[vi, vj] + T.Cast("float32", vi)


class _Net(nn.Module):
    def __init__(self):
        self.embed, self.norm, self.linear = nn.Embedding(10, 8), nn.LayerNorm(8), nn.Linear(8, 4)

    def forward(self, ids: nn.Tensor):
        x = nn.op.relu(self.linear(self.norm(self.embed(ids))))
        x = nn.op.tensor_ir_op(shift, "shift", [x], nn.Tensor.placeholder(x.shape, "float32"))
        return nn.op.softmax(x), nn.op.cumsum(x, 0), nn.op.argsort(x, -1)


_module, _parameters = _Net().export_tvm({"forward": {"ids": nn.spec.Tensor(["n"], "int32")}})
_weights = {
    name: np.cos(np.arange(np.prod(p.shape), dtype="float32")).reshape(p.shape)
    for name, p in _parameters
}
net = relax.transform.BindParams("forward", _weights)(_module)


@I.ir_module
class Script:
    @T.prim_func(private=True, s_tir=True)
    def double(x_handle: T.handle):
        n = T.int64()
        x = T.match_buffer(x_handle, (n,), "float32")
        for i in T.parallel(n):
            x[i] = x[i] * T.float32(2)

    @R.function(private=True)
    def square(x: R.Tensor(("m",), "float32")):
        return R.multiply(x, x)

    @R.function
    def choose(x: R.Tensor(("n",), "float32"), go: R.Tensor((), "bool")):
        if go:
            y = Script.square(x)
        else:
            y = R.negative(x)
        return y

    @R.function
    def distinct(x: R.Tensor(("n",), "float32"), size: R.Shape(["k"])):
        m, k = T.int64(), T.int64()
        found = R.match_cast(R.unique(x), R.Tensor((m,), "float32"))
        return R.add(found, R.const(1, "float32")), R.ones((k,), "float32")

    @R.function
    def norms(x: R.Tensor((2, 4, "n"), "float32"), gain: R.Tensor((4,), "float32")):
        by_group = R.nn.group_norm(x, gain, gain, num_groups=2, channel_axis=1, axes=[2])
        return by_group, R.nn.instance_norm(x, gain, gain, channel_axis=1, axes=[2])

    @R.function
    def on_the_cpu(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.call_tir_inplace(Script.double, (x,), [0], R.Tensor((n,), "float32"))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project.make(
        tmp_path_factory.mktemp("relax"), {"kernels/nets.py": SOURCE}, targets=["cpu", "opencl", "vulkan"]
    )
    project.built = project.wheel()
    return project


@pytest.mark.parametrize("device", ["cpu", "opencl", "vulkan"])
def test_results(project, install, device):
    def check(device):
        from demo import ops

        def call(function, *arguments):
            found = function(
                *(ops.runtime.to_device(x, device) if hasattr(x, "shape") else x for x in arguments)
            )
            return [x.numpy() for x in found] if isinstance(found, tuple) else found.numpy()

        def weight(*shape):
            return np.cos(np.arange(np.prod(shape), dtype="float32")).reshape(shape)

        far = 1000 + weight(2, 4, 50) / 10
        for found, count in zip(call(ops.norms, far, np.ones(4, "float32")), (2, 4), strict=True):
            groups = far.reshape(2, count, -1).astype("float64")
            normal = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
            np.testing.assert_allclose(found, normal.reshape(far.shape) + 1, atol=1e-2)

        ids = np.array([3, 0, 9, 3, 1], "int32")
        x = weight(10, 8)[ids]
        x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight(8) + weight(8)
        x = np.maximum(x @ weight(4, 8).T + weight(4), 0) + np.arange(5)[:, None]
        expected = np.exp(x) / np.exp(x).sum(1, keepdims=True), x.cumsum(0), x.argsort(1, kind="stable")
        for ours, theirs in zip(call(ops.forward, ids), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)

        x = np.array([3, 1, 3, -2], "float32")
        assert [call(ops.choose, x, np.array(go)).tolist() for go in (True, False)] == [
            [9, 1, 9, 4],
            [-3, -1, -3, 2],
        ]
        assert [part.tolist() for part in call(ops.distinct, x, 2)] == [[-1, 2, 4], [1, 1]]

    install(project.built).run(check, device)


def test_what_only_the_cpu_does(project, install):
    def check():
        from demo import ops

        x = np.ones(3, "float32")
        assert (ops.on_the_cpu(x).tolist(), x.tolist()) == ([2] * 3, [1] * 3)
        with raises(IndexError, "the index 10 is outside an axis of size 10"):
            ops.forward(np.array([10], "int32"))
        with raises(ValueError, "negative size"):
            ops.distinct(x, -1)
        assert ops.__all__ == ["choose", "distinct", "forward", "norms", "on_the_cpu", "shift", "runtime"]

    install(project.built).run(check)
    assert 'on_the_cpu: not built for vulkan, since "double" has its own loops' in project.last.stderr


def test_refusals_are_listed_at_once(tmp_path):
    source = """
        from tvm.script import relax as R

        @R.function
        def net(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
            a = R.call_pure_packed("mine", x, ty_args=R.Tensor((2,), "float32"))
            b = R.add(x, y)
            return a, b
    """
    message = Project.make(tmp_path, {"kernels/nets.py": source}).error()
    assert "call_pure_packed ('a'): the operator is not supported" in message
    assert "add ('b'): its shapes are not known" in message


@pytest.mark.parametrize("names", [["dense", "attention", "moves"], pytest.param([], marks=pytest.mark.long)])
def test_operators_are_right_and_fuse_with_their_neighbours(tmp_path, names):
    Project.make(tmp_path, {"kernels/zoo.py": Path(__file__).with_name("relax_zoo.py").read_text()})
    assert f"{len(names) or 7} passed, 0 failed, 0 not checked" in cli("check", tmp_path, *names).stdout
    records = json.loads(cli("bench", tmp_path, "dense", "attention", "--size", "n=8", "--json").stdout)
    assert {record["name"]: len(record["steps"]) for record in records} == {"attention": 1, "dense": 4}
