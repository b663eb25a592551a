"""Calls under torch.compile and torch.export. The first test runs before any operator is registered."""

import subprocess
import sys

import pytest
import torch
from demo import ops
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    torch.compiler.reset()


class Model(torch.nn.Module):
    """It has a call of each kind."""

    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.randn(6))

    def forward(self, x):
        sums = ops.row_sums(ops.rms_norm(x, self.w, 1e-5).T.T)
        return ops.pair(ops.diff(sums), ops.square(sums[1:])), ops.repeat(sums[:1], x.shape[0] + 1)


def test_one_graph_serves_every_size():
    model = Model()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (7, 5, 9):  # with 5, `square` takes its overload for 4 elements
            x = torch.randn(rows, 6)
            assert_close(compiled(x), model(x))
            ops.square(x.numpy())
    with pytest.raises(RuntimeError, match="has no gradient"):
        compiled(x)[1].sum().backward()


def test_an_array_of_numpys_beside_a_tensor():
    x, w = torch.randn(3, 6), torch.randn(6)
    compiled = torch.compile(lambda x, w: ops.rms_norm(x, w, 1e-5), fullgraph=True, backend="aot_eager")
    assert_close(compiled(x, w.numpy()), ops.rms_norm(x, w, 1e-5))


def test_writes():
    def step(x, residual, cache, at):
        doubled = torch.empty_like(x)
        ops.square(ops.add_residual(x, residual), doubled)
        ops.append(cache, at, doubled[::2])
        return cache.sum()

    compiled = torch.compile(step, fullgraph=True)
    x, residual, cache = torch.ones(4), torch.zeros(4), torch.zeros(6)
    assert [compiled(x, residual, cache, at).item() for at in (0, 2, 4)] == [8, 40, 112]
    assert (residual.tolist(), cache.tolist()) == ([3] * 4, [4, 4, 16, 16, 36, 36])


def test_gradients():
    x, w = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in ((2, 3, 4), (4,)))
    compiled = torch.compile(lambda x, w: ops.rms_norm(x, w, 1e-3), fullgraph=True, dynamic=True)
    with torch._functorch.config.patch(donated_buffer=False):  # gradcheck runs a backward pass many times
        assert torch.autograd.gradcheck(compiled, (x, w))


def fills(x):
    ops.square(x, y := torch.empty_like(x))
    return y + x


def fills_a_view(x):
    ops.square(x, (y := torch.zeros(2, 4))[1])
    return y + x


def changes_in_place(x):
    ops.append(cache := x * 2, 0, torch.ones(2))
    return cache


def changes_and_returns(x):
    ops.add_residual(x, residual := torch.ones(4))
    return residual + x


def fills_by_the_operator(x):
    torch.ops.demo_ops.square.out(x, y := torch.empty_like(x))
    return y + x


def overwrites_a_history(x):
    ops.square(torch.ones(2), (y := x * 3)[:2])
    return y


def fills_with_a_backward_kernel(x):
    ops.row_sums(x.view(2, 2), (y := x * 3)[2:])
    return y


def fills_what_is_not_used(x):
    ops.square(x, (y := torch.zeros(2, 4))[1])
    return y[0] + x


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        *(
            (f, None)
            for f in (fills, fills_a_view, changes_in_place, changes_and_returns, fills_by_the_operator)
        ),
        (overwrites_a_history, [0, 0, 3, 3]),
        (fills_with_a_backward_kernel, [4, 4, 1, 1]),
        (fills_what_is_not_used, [1, 1, 1, 1]),
    ],
)
def test_the_gradient_of_a_write_is_right_or_raises(function, expected, backend):
    x = torch.ones(4, requires_grad=True)
    result = (torch.compile(function, fullgraph=True, backend=backend) if backend else function)(x)
    assert_close(result, function(x.detach()))
    if expected:
        assert torch.autograd.grad(result.sum(), x)[0].tolist() == expected
    else:
        with pytest.raises(RuntimeError, match="has no gradient for"):
            result.sum().backward()


def test_a_compiled_function_fills_its_callers_tensor():
    x, y = torch.ones(4, requires_grad=True), torch.empty(4)
    torch.compile(lambda x, y: ops.square(x, y), fullgraph=True)(x, y)
    with pytest.raises(RuntimeError, match="has no gradient for"):
        (y + x).sum().backward()


def test_an_unused_result_needs_no_gradient():
    x = torch.randn(3, requires_grad=True)
    results = torch.compile(ops.pair, fullgraph=True, backend="aot_eager")(x, torch.ones(3))
    assert_close(torch.autograd.grad(results.scaled.sum(), x)[0], x.exp())


def test_vmap():
    x = torch.randn(3, 4)
    assert_close(torch.compile(torch.vmap(ops.diff), fullgraph=True, backend="aot_eager")(x), x.diff())


def test_export(tmp_path):
    model, x = Model(), torch.randn(9, 6)
    for strict in (True, False):
        sizes = [{0: torch.export.Dim("rows", min=3)}]
        program = torch.export.export(model, (torch.randn(7, 6),), dynamic_shapes=sizes, strict=strict)
        assert "demo_ops.rms_norm.default" in str(program)
        assert_close(program.run_decompositions().module()(x), model(x))
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((x, model(x)), tmp_path / "data.pt")
    code = f"""
from demo import ops
import torch
ops.runtime.torch_ops()
x, expected = torch.load({str(tmp_path / "data.pt")!r}, weights_only=False)
torch.testing.assert_close(torch.export.load({str(tmp_path / "model.pt2")!r}).module()(x), expected)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "overload", "arguments"),
    [
        (
            "rms_norm",
            "default",
            (torch.rand(2, 3, 4, requires_grad=True), torch.rand(4, requires_grad=True), 0.1),
        ),
        ("rms_norm", "out", (torch.rand(3, 4), torch.rand(4), 0.1, torch.zeros(3, 4))),
        ("pair", "default", (torch.rand(3), torch.rand(3))),
        ("head", "default", (torch.rand(8),)),
        ("append", "default", (torch.zeros(5), 1, torch.rand(2))),
        ("add_residual", "returning_2", (torch.rand(4), torch.rand(4))),
        ("arange", "default", (5,)),
    ],
)
def test_opcheck(name, overload, arguments):
    operator = getattr(getattr(ops.runtime.torch_ops(), name), overload)
    assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_names_of_axes_are_hints():
    def length(a, b):
        return torch.zeros(ops.join(a, b).shape[0])

    compiled = torch.compile(length, fullgraph=True, dynamic=True, backend="aot_eager")
    assert [len(compiled(torch.ones(m), torch.ones(n))) for m, n in [(2, 3), (4, 4), (5, 2)]] == [5, 8, 7]


def test_each_call_draws_its_own_numbers():
    gap = torch.compile(lambda x: ops.noise(x) - ops.noise(x), fullgraph=True)
    x = torch.ones(4)
    assert gap(x).any() and not torch.equal(gap(x), gap(x))


def test_a_models_optional_input():
    x, w = torch.ones(1, 2), torch.tensor([3.0, 4.0])
    for scale in (ops.scale, torch.compile(ops.scale, fullgraph=True, backend="aot_eager")):
        assert (scale(x).tolist(), scale(x, w).tolist()) == ([[1, 2]], [[3, 4]])
        assert scale(x.clone().requires_grad_()).tolist() == [[1, 2]]
    ops.scale(x, y=(y := torch.zeros(1, 2)))
    assert y.tolist() == [[1, 2]]


def test_only_an_entry_that_reads_back_is_kept_out_of_cuda_graphs():
    operators = ops.runtime.torch_ops()
    for name in ("nonzero", "scale", "square"):
        packet = getattr(operators, name)
        for overload in packet.overloads():
            assert (torch.Tag.cudagraph_unsafe in getattr(packet, overload).tags) == (name == "nonzero")
