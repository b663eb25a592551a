"""Calls with JAX's arrays."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from demo import ops

X = jnp.asarray(np.random.default_rng(0).normal(size=(2, 3, 4)), "float32")
W = X[0, 0] + 2


def assert_close(found, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, strict=True), found, expected
    )


def reference(x, w, eps):
    return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * w


def test_a_missing_bridge_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax_tvm_ffi", None)
    with pytest.raises(ImportError, match="pip install jax-tvm-ffi"):
        ops.head(W)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_results(transform):
    found = transform(ops.rms_norm)(X, np.asarray(W), 0.5)  # under jit the number is traced too
    assert isinstance(found, jax.Array)
    assert_close(found, reference(X, W, 0.5))
    assert_close(transform(ops.diff)(W), jnp.diff(W))
    assert_close(transform(ops.pair)(W, W).both, 2 * W)
    assert_close(transform(ops.add_residual)(W).residual, W)
    assert_close(transform(lambda x: ops.repeat(x, 3))(W[:1]), W[:1].repeat(3))


def test_vmap():
    assert_close(jax.vmap(jax.vmap(ops.diff))(X), jnp.diff(X))
    assert_close(jax.jit(jax.vmap(ops.rms_norm, (1, None, None), 1))(X, W, 0.5), reference(X, W, 0.5))


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, lambda f: jax.vmap(f, (0, None))])
def test_gradients(transform):
    def gradients(norm):
        return transform(jax.grad(lambda x, w: (norm(x, w, 0.5) ** 3).sum(), (0, 1)))(X, W)

    assert_close(gradients(ops.rms_norm), gradients(reference))


def test_gradients_of_other_forms():
    assert_close(jax.grad(jax.jit(lambda x: ops.pair(x, W).scaled.sum()))(W), jnp.exp(W) * W)
    assert_close(jax.grad(lambda x: ops.row_sums(x).sum())(X[0]), jnp.ones_like(X[0]))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (ops.square, "backward.square"),
        (lambda y: ops.pair(W, y).scaled, "grad_y"),
        (lambda x: ops.pair(x, W).both, "grad_both"),
        (lambda x: ops.rms_norm(W, W, x[0]), "grad_eps"),
    ],
)
def test_no_gradient_is_silently_wrong(function, words):
    with pytest.raises(TypeError, match=words):
        jax.grad(lambda x: function(x).sum())(W)


def test_aliasing():
    cache, append = jnp.zeros(4), ops.runtime.aliasing("append")
    with pytest.raises(ValueError, match=r"'cache' is written.*aliasing\(\"append\"\)"):
        ops.append(cache, 1, jnp.ones(2))
    assert append(cache, at=1, x=jnp.ones(2)).tolist() == [0, 1, 1, 0]
    assert cache.tolist() == [0] * 4
    address = cache.unsafe_buffer_pointer()
    cache = jax.jit(append, donate_argnums=0)(cache, 2, jnp.ones(2))
    assert (cache.tolist(), cache.unsafe_buffer_pointer()) == ([0, 0, 1, 1], address)
    assert_close(tuple(ops.runtime.aliasing("add_residual")(W, W)), (2 * W, 4 * W))


def test_an_array_can_be_read_into_numpy():
    out = np.empty(4, "float32")
    ops.square(W, out)
    assert_close(out, W * W)


def test_misfits():
    for kind, words, call in [
        (TypeError, "int32", lambda: ops.square(jnp.arange(3))),
        (ValueError, "'y'", lambda: ops.pair(W, W[1:])),
        (TypeError, "'count' unless it is static", lambda: jax.jit(ops.repeat)(W[:1], 3)),
        (TypeError, "'eps' must be a number", lambda: ops.rms_norm(W, W, W)),
    ]:
        with pytest.raises(kind, match=words):
            call()


def test_names_of_axes_are_hints():
    assert jax.jit(ops.join)(jnp.ones(2), jnp.zeros(3)).tolist() == [1, 1, 0, 0, 0]


def test_each_call_draws_its_own_numbers():
    assert jax.jit(lambda x: ops.noise(x) - ops.noise(x))(jnp.ones(4)).any()


def test_a_models_optional_input():
    x, w = jnp.ones((1, 2)), jnp.array([3.0, 4.0])
    assert [jax.jit(ops.scale)(x, given).tolist() for given in (None, w)] == [[[1, 2]], [[3, 4]]]
