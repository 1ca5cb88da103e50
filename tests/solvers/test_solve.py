import jax
import numpy as np
import pandas as pd
import pytest

import jaxlr
from bench.reference import lasso, make_problem, newton, objective, relative_gap
from jaxlr import Descent, Params, QuasiNewton, Status, solve
from tests.cases import X8, Y8, counting_traces, estimates, quick_jit

SEPARABLE = np.arange(8) > 3


def test_known_optima():
    solution = solve(X8, Y8)
    assert estimates(solution.params) == pytest.approx((-2.673380, 0.594084), abs=2e-5)
    assert solution.loss == pytest.approx(0.528099, abs=1e-6)
    assert solution.converged and solution.status == Status.CONVERGED
    assert estimates(solve(X8, Y8, l2=1.0).params) == pytest.approx((-2.280813, 0.506847), abs=2e-5)


def test_a_numeric_data_frame_is_taken_as_a_matrix():
    assert solve(pd.DataFrame(X8), pd.Series(Y8)).loss == solve(X8, Y8).loss


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": np.where(Y8, "yes", "no")}, "y as numbers"),
        ({"y": ["yes", "no"] * 4}, "y as numbers"),
        ({"X": pd.DataFrame(X8).assign(plan="basic")}, "X as numbers"),
        ({"l2": None}, "l2 as numbers"),
        ({"init": np.zeros(3)}, "init must be Params"),
        ({"validation": (X8,), "solver": Descent()}, "validation must be"),
    ],
)
def test_arguments_of_the_wrong_kind_are_refused_by_name(change, message):
    with pytest.raises(jaxlr.InputError, match=message):
        solve(**{"X": X8, "y": Y8} | change)


def test_history_starts_at_the_initial_loss_and_is_nan_after_the_stop():
    solution = solve(X8, Y8)
    curve, steps = np.asarray(solution.history.loss), int(solution.steps)
    assert curve[0] == pytest.approx(np.log(2)) and curve[steps] == solution.loss
    assert np.isfinite(curve[: steps + 1]).all() and np.isnan(curve[steps + 1 :]).all()


@pytest.mark.parametrize(
    ("X", "y", "l2", "status"),
    [
        (X8, SEPARABLE.astype(int), 0.0, Status.SEPARATED),
        (X8, SEPARABLE.astype(int), 1e-3, Status.CONVERGED),
        ((X8 > 5) * 1.0, np.array([0, 0, 0, 1, 1, 1, 1, 1]), 0.0, Status.SEPARATED),
        ((X8 <= 5) * 1.0, np.array([0, 0, 0, 1, 1, 1, 1, 1]), 0.0, Status.SEPARATED),
        (X8, np.zeros(8, int), 1.0, Status.SEPARATED),
        (np.where(X8 == 3, np.nan, X8), Y8, 1.0, Status.NON_FINITE),
        (np.where(X8 == 3, np.inf, X8), Y8, 1.0, Status.NON_FINITE),
        (X8, 2 * Y8 - 1, 1.0, Status.INVALID_INPUT),
        (X8, Y8, -1.0, Status.INVALID_INPUT),
        (X8, Y8, np.inf, Status.INVALID_INPUT),
    ],
)
def test_status_is_truthful(X, y, l2, status):
    solution = solve(X, y, l2=l2)
    assert (solution.status, solution.converged) == (status, status == Status.CONVERGED)


def test_a_small_job_gives_the_same_fit_inside_jit_where_it_is_optimised():
    solver = Descent(epochs=3, batch_size=4)
    alone, inside = solve(X8, Y8, solver=solver), jax.jit(lambda: solve(X8, Y8, solver=solver))()
    np.testing.assert_allclose(estimates(inside.params), estimates(alone.params), atol=1e-6)


def test_step_limit_and_unreachable_tolerance_are_not_called_converged():
    assert solve(X8, Y8, solver=QuasiNewton(max_steps=1)).status == Status.STEP_LIMIT
    X, y = make_problem(500, 4)
    assert solve(X, y, solver=QuasiNewton(tol=1e-30)).status == Status.STALLED


def test_a_saturated_start_still_arrives():
    solution = solve(X8, Y8, init=Params(np.array([-1e4]), 5e4))
    assert solution.converged and solution.loss == pytest.approx(0.528099, abs=1e-6)


def test_without_an_intercept():
    solution = solve(X8, Y8, l2=1.0, fit_intercept=False)
    assert solution.params.intercept == 0
    assert jaxlr.gradient(solution.params, X8, Y8, l2=1.0).coef == pytest.approx([0], abs=1e-5)


def test_a_stack_of_data_sets_under_vmap_where_bad_ones_spoil_no_other():
    X, y = map(np.stack, zip(*(make_problem(200, 4, seed) for seed in range(12)), strict=True))
    X[3, 0, 0], y[5] = np.nan, X[5, :, 0] > 0
    solutions = jax.device_get(quick_jit(jax.vmap(solve))(X, y))
    assert (solutions.status[3], solutions.status[5]) == (Status.NON_FINITE, Status.SEPARATED)
    for index in set(range(12)) - {3, 5}:
        params = (part[index] for part in solutions.params)
        assert solutions.converged[index] and relative_gap(X[index], y[index], *params) < 1e-6


def test_a_stack_too_large_for_the_cache_keeps_its_order():
    X, y = map(np.stack, zip(*(make_problem(3000, 10, seed) for seed in range(11)), strict=True))
    l2s = np.geomspace(0.1, 1e3, 11)
    coef, intercept = quick_jit(jax.vmap(lambda X, y, l2: solve(X, y, l2=l2).params))(X, y, l2s)
    assert max(map(relative_gap, X, y, coef, intercept, l2s)) < 1e-6


def test_nested_vmaps_over_weights_and_penalties():
    X, y = make_problem(300, 4)
    weights, l2s = np.random.default_rng(0).integers(3, size=(2, 300)), np.array([0.1, 10, 1e3])

    def one(weight, l2):
        return solve(X, y, l2=l2, sample_weight=weight).params

    lanes = jax.vmap(jax.vmap(one, (None, 0)), (0, None))
    coef, intercept = jax.device_get(quick_jit(lanes)(weights, l2s))
    for f, c in np.ndindex(2, 3):
        assert relative_gap(X, y, coef[f, c], intercept[f, c], float(l2s[c]), weights[f]) < 1e-6


@pytest.mark.parametrize("solver", [QuasiNewton(), Descent(1.0, epochs=2000)])
def test_l1_gives_exact_zeros_and_the_optimum(solver):
    X, y = make_problem(400, 10)
    coef, intercept = jax.device_get(quick_jit(solve)(X, y, l1=12.0, solver=solver).params)
    best = lasso(X, y, 12.0)
    assert ((coef == 0) == (best[0] == 0)).all() and 0 < np.count_nonzero(coef) < 10
    assert objective(X, y, coef, intercept, l1=12) < objective(X, y, *best, l1=12) * (1 + 1e-6)


def test_float64_follows_the_callers_scope_and_reaches_nine_digits():
    X, y = make_problem(400, 10, dtype="f8")
    with jax.enable_x64(True):
        coef = solve(X, y).params.coef
        assert jax.eval_shape(solve, X.astype("f4"), y).params.coef.dtype == np.float32
    np.testing.assert_allclose(coef, newton(X, y)[0], rtol=1e-9)


def test_new_values_compile_nothing():
    def run(rate, l2, tol):
        solve(X8, Y8, l2=l2, solver=Descent(rate, epochs=5, batch_size=3, grad_tol=tol, seed=7))
        solve(X8, Y8, l2=l2, solver=QuasiNewton(tol=tol))

    with counting_traces() as first:
        run(0.1, 1.0, 1e-3)
    with counting_traces() as second:
        run(0.02, 7.0, 1e-5)
    assert first and not second


@pytest.mark.parametrize("solver", [QuasiNewton(), Descent(epochs=9, batch_size=4, loss_tol=1.0)])
def test_a_healthy_solve_runs_under_jaxs_strict_options(solver):
    def train(l2):
        return solve(X8, Y8, l2=l2, solver=solver).params

    with jax.debug_nans(True), jax.debug_infs(True), jax.numpy_rank_promotion("raise"):
        alone, lanes = train(1.0), quick_jit(jax.vmap(train))(np.ones(2))
        assert np.isfinite(estimates(jaxlr.gradient(alone, X8, Y8))).all()
        assert np.isfinite(jaxlr.hessian(alone, X8, Y8)).all()
    np.testing.assert_allclose(lanes.coef[1], alone.coef, rtol=1e-4)


@pytest.mark.parametrize("solver", [QuasiNewton(), Descent(epochs=3, batch_size=4)])
def test_no_dtype_is_promoted_implicitly(solver):
    with jax.numpy_dtype_promotion("strict"):
        solution = jax.eval_shape(solve, X8, Y8.astype(float), l2=1.0, solver=solver)
    assert solution.loss.dtype == np.float32
