import tracemalloc
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlr
from bench.reference import make_problem, objective
from jaxlr import Params
from jaxlr.kernels import device_rows, host_rows, sums, traced_rows
from jaxlr.kernels.blocks import PlainBlock
from jaxlr.kernels.device_rows import DeviceRows
from jaxlr.kernels.host_rows import HostRows
from jaxlr.kernels.rows import Outcomes
from jaxlr.kernels.threads import thread_pool
from jaxlr.kernels.units import Units, pack
from jaxlr.solvers.descent.shuffle import shuffled
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.traced_lanes import TracedLanes
from tests.cases import X8, Y8, quick_jit


def test_saturated_logits_stay_finite_and_accurate():
    one = Params(jnp.ones(1), 0.0)
    assert jaxlr.loss(one, jnp.array([[20.0]]), jnp.zeros(1)) == pytest.approx(20)
    assert jaxlr.gradient(one, jnp.array([[20.0]]), jnp.zeros(1)).intercept == pytest.approx(1)
    assert sums.curvatures(jnp.float32(20)) == pytest.approx(2.061e-9, rel=1e-3)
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


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(("dtype", "digits"), [("float32", 4e-7), ("float64", 2e-14)])
def test_the_fused_row_loss_is_accurate_at_every_logit(dtype, digits, xp):
    z = np.linspace(-80, 80, 4001).astype(dtype)

    def losses(points):
        one = xp.ones(1, dtype)
        return sums.loss(PlainBlock(one[None], one), points)[0]

    with jax.enable_x64(True):
        fused = (losses if xp is np else jax.jit(losses))(np.stack([z, 0 * z], axis=1))
    np.testing.assert_allclose(fused, np.logaddexp(0, z.astype(float)), rtol=digits)


@pytest.mark.parametrize("count", [100, 1100, 20_001])
@pytest.mark.parametrize("form", ["in place", "by fold", "resampled", "device", "mesh"])
def test_every_form_of_rows_gives_numpys_sums(form, count, monkeypatch):
    monkeypatch.setattr(traced_rows, "block_rows", lambda rows, *_: min(rows, 256))
    monkeypatch.setattr(device_rows._Call, "is_small", count < 20_000)  # quick to compile
    monkeypatch.setattr(host_rows, "_MOST_ROWS", 300)
    monkeypatch.setattr(host_rows, "_WORK_PER_THREAD", 1000)
    (X, y), rng = make_problem(count, 4), np.random.default_rng(0)
    weights, points = rng.random(count), rng.normal(size=(3, 5))
    units, sets = Units(rng.normal(size=4), rng.uniform(0.5, 2, 4)), np.array([2, 0, 1])
    masks = (np.arange(count) % 3 != np.arange(3)[:, None]).view(np.uint8)
    masks[:, :7] = 1  # too few for a segment of their own
    if form == "resampled":
        masks = rng.poisson(size=masks.shape).astype(np.uint8)
    given = Outcomes(y > 0, weights), masks, units, X.dtype
    if form == "in place":
        rows = HostRows.of(X, given[0], None, units, X.dtype)
        masks, sets = np.ones((1, count)), 0 * sets
    elif form in ("device", "mesh"):
        mesh = jax.sharding.Mesh(jax.devices("cpu"), ("any",)) if form == "mesh" else None
        rows = DeviceRows.of(jax.device_put(X), *given, mesh)
    else:
        rows = HostRows.of(X, *given)

    design = np.column_stack([(X - units.centre) * units.gain, np.ones(count)])
    z, shares = points @ design.T, masks[sets] * weights
    losses, p = np.logaddexp(0, z) - y * z, 1 / (1 + np.exp(-z))
    with thread_pool():
        loss, gradient = rows.total(sums.loss_and_gradient, sets, points)
        by_set, _ = rows.total_by_set(
            sums.loss_and_gradient, sets[:1] if form == "in place" else sets, points
        )
        hessians, _ = rows.total(sums.hessian, sets, points)
        _, sampled = rows.sample(4).total(sums.loss, sets, points)
    np.testing.assert_allclose(loss, (losses * shares).sum(axis=1), rtol=1e-6)
    np.testing.assert_allclose(by_set, (shares @ losses.T)[: len(by_set)], rtol=1e-6)
    np.testing.assert_allclose(gradient / count, (p - y) * shares @ design / count, atol=2e-6)
    expected = np.einsum("li,ij,ik->ljk", p * (1 - p) * shares, design, design)
    np.testing.assert_allclose(hessians / count, expected / count, atol=2e-6)
    np.testing.assert_allclose(4 * sampled, shares.sum(axis=1), rtol=8 / count**0.5)


def test_a_plain_matrix_is_read_where_it_lies():
    X, y = make_problem(20_000, 200)
    tracemalloc.start()
    jaxlr.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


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


@pytest.mark.parametrize("lanes", [Lanes(), TracedLanes()], ids=["numpy", "jax"])
@pytest.mark.parametrize("size", [1, 7, 40, 300])
def test_inverse_root_inverts_the_cholesky_factor(size, lanes):
    root = np.random.default_rng(0).normal(size=(size, 3 * size))
    invert = quick_jit(lanes.inverse_root) if isinstance(lanes, TracedLanes) else lanes.inverse_root
    with jax.enable_x64(True):
        good, bad = np.asarray(invert(np.stack([root @ root.T, -root @ root.T])))
    np.testing.assert_allclose(good, np.linalg.inv(np.linalg.cholesky(root @ root.T)), atol=1e-12)
    assert np.isnan(bad[-1, -1])


@pytest.mark.parametrize("count", [1, 2, 3, 17, 100, 4096, 50_001])
def test_each_epoch_uses_each_row_once(count):
    order = np.asarray(quick_jit(shuffled, static_argnums=1)(np.arange(count + 3), count, 5, 2))
    assert sorted(order) == [-1, -1, -1, *range(count)]


def test_orders_look_random():
    def orders(count, epochs):
        each = jax.vmap(partial(shuffled, np.arange(count), count, 0))
        return np.asarray(quick_jit(each)(np.arange(epochs)))

    first_rows = np.bincount(orders(10, 5000)[:, 0])
    assert abs(first_rows - 500).max() < 90
    one, other = orders(50_000, 2)
    assert abs(np.corrcoef(one, other)[0, 1]) < 0.02
    # Sorted rows must not give lopsided batches: their means spread as random ones would.
    spread = (one[: 195 * 256].reshape(-1, 256) / 50_000).mean(axis=1).std()
    assert spread == pytest.approx(np.sqrt(1 / 12 / 256), rel=0.25)


@pytest.mark.parametrize("lanes", [(64, 1), (1, 200), (20, 5)])
def test_sums_of_many_lanes_on_many_rows(lanes):
    """At these sizes the CPU compiler fuses and tiles operations, which it can get wrong."""
    X, y = make_problem(16_384, 3)
    arrays, units = jax.device_put((X, y * 1.0, np.ones(len(y)))), Units(np.zeros(3), np.ones(3))
    rows = traced_rows.TracedRows(*arrays, masks=None, units=jax.device_put(units), lanes=64)
    points = np.random.default_rng(0).normal(size=(*lanes, 4)).astype("f4")
    one_lane = partial(rows.total, sums.loss_and_gradient, 0)
    summed, slopes = jax.jit(jax.vmap(jax.vmap(one_lane)))(points)
    design = np.column_stack([X, np.ones(len(y))])
    z = points @ design.T
    np.testing.assert_allclose(summed, (np.logaddexp(0, z) - y * z).sum(-1), rtol=1e-6)
    np.testing.assert_allclose(slopes, (1 / (1 + np.exp(-z)) - y) @ design, atol=0.02)
