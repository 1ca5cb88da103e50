"""Derivatives of a fit, against finite differences of fits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.reference import make_problem
from jaxlr import Descent, InputError, solve
from tests.cases import X8, Y8, estimates, quick_jit

pytestmark = pytest.mark.usefixtures("quick_compiles")

RNG = np.random.default_rng(0)
X, Y = make_problem(80, 6, dtype="f8")
AT = {
    "X": X + 3,
    "y": 0.05 + 0.9 * Y,
    "sample_weight": RNG.uniform(0.5, 2, 80),
    "l2": np.float64(0.7),
}


def outputs(inputs, **fixed):
    solution = solve(**inputs, **fixed)
    return jnp.append(jnp.append(*solution.params), solution.loss)


def coef(l2, X=X8, y=Y8):
    return solve(X, y, l2=l2).params.coef[0]


slope_in_l2 = quick_jit(jax.grad(coef))


def test_the_known_derivative_in_l2():
    slopes = quick_jit(jax.jacfwd(lambda l2: solve(X8, Y8, l2=l2).params))(1.0)
    assert estimates(slopes) == pytest.approx((0.313237, -0.069608), abs=2e-5)
    assert slope_in_l2(1.0, X8) == pytest.approx(-0.069608, abs=1e-5)


@pytest.mark.parametrize(("lasso", "fit_intercept"), [({"l1": np.float64(3)}, True), ({}, False)])
def test_each_input_against_differences(lasso, fit_intercept):
    at, function = AT | lasso, partial(outputs, fit_intercept=fit_intercept)
    with jax.enable_x64(True):
        both = quick_jit(jax.jacrev(lambda inputs: (function(inputs),) * 2, has_aux=True))
        jacobian, found_at = both(at)
        for name, value in at.items():
            move = RNG.normal(size=np.shape(value))
            ahead, behind = np.array(
                [both(at | {name: value + h * move})[1] for h in (1e-4, -1e-4)]
            )
            found = np.tensordot(jacobian[name], move, move.ndim)
            np.testing.assert_allclose(found, (ahead - behind) / 2e-4, rtol=1e-4, atol=2e-6)
        zeros = np.asarray(found_at)[:-1] == 0
    assert 0 < zeros.sum() < 6
    assert not np.asarray(jacobian["X"])[:-1][zeros].any()


def test_under_vmap_only_the_failed_lanes_are_nan():
    labels, l2s = np.array([Y8, Y8, np.arange(8) > 3, Y8]), np.array([1.0, 0, 0, -1])
    each = jax.vmap(lambda l2, y: coef(l2, y=y))
    slopes = np.asarray(quick_jit(jax.grad(lambda l2s: each(l2s, labels).sum()))(l2s))
    assert slopes[0] == pytest.approx(-0.069608, abs=1e-4) and slopes[1] < slopes[0]
    assert np.isnan(slopes[2:]).all()


def test_an_optimum_that_is_not_unique_has_no_derivative():
    slope = partial(slope_in_l2, X=np.hstack([X8, X8]))
    assert np.isnan(slope(0.0)) and slope(2.0) == pytest.approx(-0.069608 / 4, abs=1e-4)


def test_the_second_derivative_equals_the_differences_of_the_first():
    below, above = (slope_in_l2(l2, X8) for l2 in (0.95, 1.05))
    second = quick_jit(jax.jacfwd(jax.grad(coef)))(1.0)
    assert second == pytest.approx(float(above - below) / 0.1, rel=0.01)


def test_a_far_column_keeps_its_digits_in_float32():
    assert slope_in_l2(1.0, X8 + 1000) == pytest.approx(-0.069608, abs=1e-4)


def test_descent_is_refused_in_plain_words():
    def loss(l2):
        return solve(X8, Y8, l2=l2, solver=Descent(epochs=2)).loss

    for differentiate in (jax.grad, jax.jacfwd):
        with pytest.raises(InputError, match="no derivative"):
            differentiate(loss)(1.0)
