from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import X8, Y8
from jaxlr.kernels.passes import loss_and_gradient_sums
from jaxlr.solvers.cholesky import inverse_root

import jaxlr
from bench.reference import make_problem, objective
from jaxlr import Params
from jaxlr.kernels import rows as row_blocks
from jaxlr.kernels.objective import Block, curvature, loss_sum, pack
from jaxlr.solvers.descent.shuffle import shuffled


def test_saturated_logits_stay_finite_and_accurate():
    one = Params(jnp.ones(1), 0.0)
    assert jaxlr.loss(one, jnp.array([[20.0]]), jnp.zeros(1)) == pytest.approx(20)
    assert jaxlr.gradient(one, jnp.array([[20.0]]), jnp.zeros(1)).intercept == pytest.approx(1)
    assert curvature(jnp.float32(20)) == pytest.approx(2.061e-9, rel=1e-3)
    assert jaxlr.gradient(one, jnp.array([[20.0]]), jnp.ones(1)).intercept == pytest.approx(
        -2.061e-9, rel=1e-3
    )
    X, wrong = jnp.array([[-1e4], [1e4]]), jnp.array([1, 0])
    assert jaxlr.loss(one, X, wrong) == 1e4
    assert pack(jaxlr.gradient(one, X, wrong)).tolist() == [1e4, 0]
    assert jaxlr.sigmoid(X[:, 0]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("intercept", "coef", "expected"), [(0, 0, (-0.625, 0)), (-1, 0.3, (0.085034, 0.077857))]
)
def test_gradient_matches_known_values_and_autodiff(intercept, coef, expected):
    params = Params(jnp.array([coef], float), jnp.array(intercept, float))
    assert pack(jaxlr.gradient(params, X8, Y8)) == pytest.approx(expected, abs=1e-6)
    assert pack(jax.grad(jaxlr.loss)(params, X8, Y8)) == pytest.approx(expected, abs=1e-6)


def test_loss_matches_numpy_with_weights_and_penalty():
    X, y = make_problem(300, 5, dtype="f8")
    rng = np.random.default_rng(0)
    coef, weights = rng.normal(size=5), rng.random(300)
    with jax.enable_x64(True):
        ours = jaxlr.loss(Params(coef, 0.4), X, y, l2=3.0, sample_weight=weights)
    assert ours == pytest.approx(objective(X, y, coef, 0.4, 3.0, weights=weights), rel=1e-13)


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 4e-7), ("float64", 2e-14)])
def test_the_fused_row_loss_is_accurate_at_every_logit(dtype, digits):
    z = np.linspace(-80, 80, 4001).astype(dtype)
    with jax.enable_x64(True):
        zero = jnp.zeros(1, dtype)
        fused = jax.vmap(lambda z: loss_sum(z[None], Block(zero, zero, zero + 1)))(z)
    np.testing.assert_allclose(fused, np.logaddexp(0, z.astype(float)), rtol=digits)


@pytest.mark.parametrize("count", [100, 1024, 1100, 20_001])
def test_blockwise_sums_equal_the_public_functions(count, monkeypatch):
    monkeypatch.setattr(row_blocks, "block_rows", lambda *_: 256)
    X, y = make_problem(count, 4)
    weights = np.random.default_rng(0).random(count, np.float32)
    params = Params(jnp.array([0.5, -1, 0, 2]), jnp.float32(0.3))
    rows = row_blocks.Rows(jnp.array(X), jnp.array(y, float), jnp.array(weights), count)
    conditioned = replace(rows, centre=jnp.zeros(4), gain=jnp.ones(4))
    for layout in (rows, conditioned.with_column_major_copy()):
        summed, slopes = jax.jit(lambda rows: loss_and_gradient_sums(rows, pack(params)))(layout)
        total = weights.sum(dtype=float)
        assert summed / total == pytest.approx(objective(X, y, *params, weights=weights), rel=1e-6)
        expected = pack(jaxlr.gradient(params, X, y, sample_weight=weights))
        np.testing.assert_allclose(slopes / total, expected, atol=2e-6)


@pytest.mark.parametrize(
    ("X", "y", "coef"), [(X8, Y8[:, None], [1.0]), (X8, Y8[:3], [1.0]), (X8, Y8, [1.0, 2.0])]
)
def test_shapes_that_would_broadcast_are_refused(X, y, coef):
    with pytest.raises(jaxlr.InputError):
        jaxlr.loss(Params(jnp.array(coef), 0.0), X, y)


@pytest.mark.parametrize("function", [jaxlr.loss, jaxlr.gradient, jaxlr.hessian])
def test_invalid_values_give_nan_and_invalid_kinds_an_error(function):
    call = partial(function, Params(jnp.ones(1), 0.0))
    for options in ({"y": 2 * Y8 - 1}, {"y": Y8, "l2": -1.0}, {"y": Y8, "sample_weight": Y8 - 0.1}):
        assert all(np.isnan(part).all() for part in jax.tree.leaves(call(X8, **options)))
    for X, l2 in ((X8 * 1j, 0.0), (X8[:, :0], 0.0), (X8, np.ones(1))):
        with pytest.raises(jaxlr.InputError):
            call(X, Y8, l2=l2)


@pytest.mark.parametrize("size", [1, 7, 40, 300])
def test_inverse_root_inverts_the_cholesky_factor(size):
    root = np.random.default_rng(0).normal(size=(size, 3 * size))
    with jax.enable_x64(True):
        invert = jax.jit(inverse_root)
        expected = np.linalg.inv(np.linalg.cholesky(root @ root.T))
        np.testing.assert_allclose(invert(root @ root.T), expected, atol=1e-12)
        assert np.isnan(invert(-root @ root.T)[-1, -1])


@pytest.mark.parametrize("count", [1, 2, 3, 17, 100, 4096, 50_001])
def test_each_epoch_uses_each_row_once(count):
    order = np.asarray(shuffled(jnp.arange(count + 3), count, 5, jnp.int32(2)))
    assert sorted(order) == [-1, -1, -1, *range(count)]


def test_orders_look_random():
    def orders(count, epochs):
        return jax.vmap(lambda epoch: shuffled(jnp.arange(count), count, 0, epoch))(epochs)

    first_rows = np.bincount(orders(10, jnp.arange(5000))[:, 0])
    assert abs(first_rows - 500).max() < 90
    one, other = np.asarray(orders(50_000, jnp.arange(2)))
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
    # Sorted rows must not give lopsided batches: their means spread as random ones would.
    spread = (one[: 195 * 256].reshape(-1, 256) / 50_000).mean(axis=1).std()
    assert spread == pytest.approx(np.sqrt(1 / 12 / 256), rel=0.25)


@pytest.mark.parametrize("lanes", [(64, 1), (1, 200), (20, 5)])
def test_sums_of_many_lanes_on_many_rows(lanes):
    """At these sizes the CPU compiler fuses and tiles operations, which it can get wrong."""
    X, y = make_problem(16_384, 3)
    rows = row_blocks.Rows(*jax.device_put((X, y * 1.0, np.ones(len(y)))), len(y), lanes=64)
    points = np.random.default_rng(0).normal(size=(*lanes, 4)).astype("f4")
    summed, slopes = jax.jit(jax.vmap(jax.vmap(partial(loss_and_gradient_sums, rows))))(points)
    design = np.column_stack([X, np.ones(len(y))])
    z = points @ design.T
    np.testing.assert_allclose(summed, (np.logaddexp(0, z) - y * z).sum(-1), rtol=1e-6)
    np.testing.assert_allclose(slopes, (1 / (1 + np.exp(-z)) - y) @ design, atol=0.02)
