"""Calls with PyTorch's tensors, with no compiler."""

import contextlib
import importlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from demo import ops
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def reference(x, w, eps):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * w


def norm_inputs(*shape):
    return [torch.randn(sizes, dtype=torch.float64, requires_grad=True) for sizes in (shape, shape[-1:])]


@pytest.mark.parametrize("turn", ["first call", "quick path"])
def test_results(turn):
    x, w = torch.randn(2, 3, 8), torch.randn(8)
    assert_close(ops.rms_norm(x, w, 1e-5), reference(x, w, 1e-5))
    assert_close(
        ops.rms_norm(x.transpose(0, 1), w.numpy()[::-1], 1), reference(x.transpose(0, 1), w.flip(0), 1)
    )
    assert_close(ops.diff(w), w.diff())
    assert_close(ops.pair(w, w).both, 2 * w)
    assert_close(ops.repeat(w[:1], torch.tensor(3)), w[:1].repeat(3))
    assert ops.square(torch.ones(0)).shape == (0,)
    assert ops.square(w).resize_(100).shape == (100,)  # the memory is PyTorch's own


def test_an_argument_changes_in_place():
    x, residual = torch.ones(4), torch.ones(4)
    assert ops.add_residual(x, residual).tolist() == [4] * 4
    assert (residual.tolist(), residual._version > 0) == ([2] * 4, True)
    assert ops.add_residual(x).residual.tolist() == [1] * 4


def test_filling_takes_parameters():
    x, out = torch.nn.Parameter(torch.arange(3.0)), torch.empty(2)
    with torch.no_grad():
        ops.diff(x, out)
    assert (out.numpy().tolist(), out._version) == ([1, 1], 1)
    assert ops.diff(x, out) is None
    assert (out.tolist(), out.requires_grad) == ([1, 1], True)


def test_a_leaf_is_written_only_where_no_gradient_is_lost():
    leaf, x = torch.nn.Parameter(torch.ones(4)), torch.ones(4, requires_grad=True)
    for out in (leaf, leaf[:]):
        with pytest.raises(RuntimeError, match="'out' is a leaf"):
            ops.square(x, out)
        ops.square(torch.full((4,), 3.0), out)
    (leaf * leaf).sum().backward()
    assert leaf.grad.tolist() == [18] * 4


def test_a_number_that_needs_a_gradient_in_a_fill():
    eps, out = torch.tensor(1.0, requires_grad=True), torch.empty(4)
    ops.rms_norm(torch.ones(4), torch.ones(4), eps, out)
    with pytest.raises(RuntimeError, match="'out' has no gradient for 'eps'"):
        (out + eps).sum().backward()


def test_a_fill_under_transforms():
    def filled(kernel, x, *rest):
        kernel(x, *rest, out := torch.empty_like(x))
        return out

    x, w = (tensor.detach() for tensor in norm_inputs(3, 4))
    assert_close(
        torch.func.jacrev(lambda x: filled(ops.rms_norm, x, w, 0.1))(x),
        torch.func.jacrev(reference)(x, w, 0.1),
    )
    with pytest.raises(RuntimeError, match="has no gradient"):
        torch.func.grad(lambda x: (filled(ops.square, x) + x).sum())(torch.ones(3))
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda x: filled(ops.square, x), (torch.ones(3),), (torch.ones(3),))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_masks_are_refused():
    plain = torch.ones(2)
    for masked in (torch.masked.masked_tensor(plain, plain > 1), np.ma.array(plain.numpy(), mask=[0, 1])):
        for arguments in [(masked, plain), (plain, masked)]:
            for kernel in (ops.square, ops.pair):
                with pytest.raises(TypeError, match="has a mask"):
                    kernel(*arguments)
        with pytest.raises(TypeError, match="has a mask"):
            ops.runtime.to_device(masked, "cpu")


def test_autograd_sees_a_write():
    w, x = torch.ones(3, requires_grad=True), torch.ones(3)
    loss = (w * x).sum()
    ops.square(torch.zeros(3), x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_filling_mixes_libraries_and_refuses_strides():
    out = np.empty(3, "float32")
    ops.square(torch.arange(3.0), out)
    assert out.tolist() == [0, 1, 4]
    with pytest.raises(ValueError, match="'x' must be contiguous"):
        ops.square(torch.arange(6.0)[::2], torch.empty(3))


@pytest.mark.parametrize("out", [None, torch.empty(3)])
def test_cupys_stream_and_pytorchs_wait_for_each_other(monkeypatch, out):
    """There is no GPU, so these are stand-ins for the streams, and for CuPy's array over the CPU's memory."""

    class Array:
        data, flags = SimpleNamespace(device_id=0), SimpleNamespace(c_contiguous=True)

        def __dlpack__(self, stream=None):
            return np.ones(3, "float32").__dlpack__()

    log, is_capturing = [], False
    cuda = SimpleNamespace(
        get_current_stream=lambda _: SimpleNamespace(ptr="CuPy's"),
        Device=lambda _: contextlib.nullcontext(),
        Event=lambda **_: SimpleNamespace(ptr=1),
        runtime=SimpleNamespace(
            eventRecord=lambda _, stream: log.append(f"after {stream}"),
            streamWaitEvent=lambda stream, _: log.append(f"goes {stream}"),
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=cuda))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream="PyTorch's"))
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: is_capturing)
    for is_capturing in (False, True):  # noqa: B007
        ops.pair(torch.ones(3), Array(), out, torch.empty(3))
    assert log == ["after CuPy's", "goes PyTorch's", "after PyTorch's", "goes CuPy's"]


@pytest.mark.parametrize("form", ["function", "operator"])
def test_negated_views(form):
    diff = ops.diff if form == "function" else ops.runtime.torch_ops().diff
    x, out = torch.tensor([1.0, 3, 9]), torch.empty(2)
    assert diff(torch.complex(x, x).conj().imag).tolist() == diff(x._neg_view()).tolist() == [-2, -6]
    diff(x, out._neg_view())
    assert out.tolist() == [-2, -6]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("out", [None, torch.empty(2, 2)])
@pytest.mark.parametrize(
    "make",
    [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, lambda x: torch.nested.nested_tensor(list(x))],
)
def test_only_dense_tensors(make, out):
    with pytest.raises(TypeError, match=r"square\(\): argument 'x' is a .* tensor"):
        ops.square(make(torch.eye(2)), out)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_misfits(device):
    x = torch.ones(3, device=device)
    for kind, word, call in [
        (TypeError, "'x'", lambda: ops.square(x.half())),
        (ValueError, "'y'", lambda: ops.pair(x, x[1:])),
        (ValueError, "negative", lambda: ops.diff(x[:0])),
        (TypeError, "'cache'", lambda: ops.append(None, 0, x[:2])),
        (TypeError, "cannot be left out", lambda: ops.convert(x)),
        (TypeError, "'y'", lambda: ops.pair(x, [1, 2, 3])),
    ]:
        with pytest.raises(kind, match=word):
            call()


def test_meta_tensors():
    x = torch.empty(2, 5, 8, device="meta")
    assert ops.rms_norm(x, x[0, 0], 1e-5).shape == x.shape
    assert (ops.head(x[0, 0]).shape, ops.head(x[0, 0]).is_meta) == ((3,), True)
    assert ops.square(x[0], x[1]) is None


def test_autocast_casts_nothing():
    x = torch.ones(2, 2)
    with torch.autocast("cpu"):
        assert ops.square(x).dtype == torch.float32
        with pytest.raises(TypeError, match="bfloat16"):
            ops.square(x @ x)


def test_gradients():
    assert torch.autograd.gradcheck(lambda x, w: ops.rms_norm(x, w, 1e-3), norm_inputs(2, 3, 4))
    assert torch.autograd.gradcheck(lambda x, w: torch.ops.demo_ops.rms_norm(x, w, 1e-3), norm_inputs(3, 4))
    x = torch.randn(3, requires_grad=True)
    assert_close(torch.autograd.grad(ops.pair(x, torch.ones(3)).scaled.sum(), x)[0], x.exp())
    grid = torch.ones(3, 2, requires_grad=True)
    assert_close(torch.autograd.grad(ops.row_sums(grid), grid, x)[0], x[:, None].expand(3, 2))


def test_no_gradient_is_silently_wrong():
    x, plain = torch.randn(4, requires_grad=True), torch.ones(4)
    first = torch.autograd.grad(ops.rms_norm(x, plain, 1.0).sum(), x, create_graph=True)[0]
    for result, words in [
        (ops.square(x), "backward.square"),
        (ops.pair(plain, x).scaled, "grad_y"),
        (ops.pair(x, plain).both, "grad_both"),
        (first, "backward.rms_norm_vjp"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            (result + x).sum().backward()
    with pytest.raises(TypeError, match="'eps' is a number"):
        ops.rms_norm(plain, plain, x[0])
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(ops.square, (plain,), (plain,))


def test_vmap():
    x = torch.randn(5, 4)
    assert_close(torch.vmap(ops.diff, in_dims=1)(x), x.T.diff())
    assert_close(torch.vmap(ops.pair, in_dims=(0, None))(x, x[0]).both, x + x[0])
    assert torch.vmap(ops.diff)(x[:0]).shape == (0, 3)
    out = torch.empty(4, 5)
    torch.vmap(lambda x, out: ops.square(x, out) or x, in_dims=(0, 1))(x, out)
    assert_close(out, x.T**2)
    with pytest.raises(ValueError, match="'out' is written"):
        torch.vmap(lambda x: ops.square(x, torch.empty(4)) or x)(x)


def test_function_transforms():
    x, w = norm_inputs(3, 4)

    def gradients(norm):
        per_sample = torch.vmap(torch.func.grad(lambda w, x: norm(x, w, 0.1).sum()), in_dims=(None, 0))
        return per_sample(w, x), torch.func.jacrev(norm)(x, w, 0.1)

    assert_close(gradients(ops.rms_norm), gradients(reference))


def test_a_vendored_copy_has_its_own_operators():
    from vendor.demo import ops as copy

    assert copy.runtime.torch_ops() is torch.ops.vendor_demo_ops
    assert ops.runtime.torch_ops() is torch.ops.demo_ops
    assert torch.ops.vendor_demo_ops.arange(3).tolist() == [0, 1, 2]
    assert importlib.reload(copy).runtime.torch_ops() is torch.ops.vendor_demo_ops_2
