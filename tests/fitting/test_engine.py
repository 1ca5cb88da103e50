"""What the solver promises whatever the rows hold: accuracy, sharing, and a way to stop it."""

import io
import multiprocessing
import os
import signal
import sys
import threading

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_info

import jaxlr
from bench.reference import make_problem, newton, relative_gap, standard_deviations
from jaxlr import Status
from jaxlr.estimators import LogisticRegression
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.solvers.solution import Ending
from jaxlr.system import progress
from tests.cases import estimates
from tests.hard_problems import hard_problem

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning"),
    pytest.mark.usefixtures("quick_compiles"),
]


@pytest.mark.parametrize(("dtype", "code"), [("f4", 9999), ("f8", 999_999_999)])
def test_a_code_in_unused_rows_changes_nothing(dtype, code, fit, sweep):
    X, y = make_problem(2000, 3, dtype=dtype)
    X[800:, 0], used = code, np.arange(2000) < 800
    coef, intercept = newton(X[:800], y[:800], 1.0)
    raw = {"l2": 1.0, "standardize": False}
    in_time = sweep(X, y, folds=[(np.arange(800), np.arange(800, 2000))], **raw)
    estimator = LogisticRegression().fit(X, y, sample_weight=used)

    def solve(weights):
        return jaxlr.solve(X, y, l2=1.0, sample_weight=weights)

    with jax.enable_x64(dtype == "f8"):
        alone, lanes = solve(used), jax.vmap(solve)(np.stack([used, np.ones(2000, bool)]))
        assert alone.converged and lanes.converged[0] and in_time.status[0, 0] == Status.CONVERGED
        first = jax.tree.map(lambda values: values[0], lanes.params)
    for found in [
        estimates(fit(X, y, sample_weight=used, **raw)),
        estimates(sweep(X, y, sample_weight=used, **raw).model),
        np.append(in_time.intercept, in_time.coef),
        np.append(estimator.intercept_, estimator.coef_),
        estimates(alone.params),
        estimates(first),
    ]:
        np.testing.assert_allclose(found, [intercept, *coef], atol=2e-3)


def ill_conditioned(kind):
    rng = np.random.default_rng(0)
    if kind == "powers":
        age = rng.uniform(20, 80, 5000)
        y = np.sin(age / 5) > rng.logistic(size=5000)
        return (age[:, None] ** np.arange(1, 8)).astype("f4"), y, np.ones(5000)
    return *make_problem(5000, 7), np.where(np.arange(5000) == 17, 1e9, 1)


@pytest.mark.parametrize("kind", ["powers", "heavy row"])
def test_converged_means_a_small_gap_even_where_float32_cannot_show_it(kind, fit, sweep):
    X, y, weights = ill_conditioned(kind)
    model, folds = fit(X, y, l2=0, sample_weight=weights), np.arange(5000) % 3
    assert model.converged and relative_gap(X, y, model.coef, model.intercept, 0, weights) < 1e-6
    result = sweep(X, y, l2=0, sample_weight=weights, folds=folds)
    assert result.usable.all()
    for fold, lane in enumerate(zip(result.coef[:, 0], result.intercept[:, 0], strict=True)):
        assert relative_gap(X, y, *lane, 0, weights * (folds != fold)) < 1e-6
    if kind == "powers":
        assert model.training["rescued"] and result.rescued.all()
    solution = jaxlr.solve(X, y, sample_weight=weights)
    assert (
        solution.status == Status.STALLED or relative_gap(X, y, *solution.params, 0, weights) < 1e-6
    )


def is_separated(X, y):
    """By a linear program: some direction hurts no row and helps one."""
    signed = np.column_stack([X, np.ones(len(X))]) * (2 * y[:, None] - 1)
    return -linprog(-signed.sum(axis=0), -signed, np.zeros(len(X)), bounds=(-1, 1)).fun > 1e-7


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_unpenalised_lane_shows_whether_its_optimum_exists(dtype):
    verdicts = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X, y = make_problem(60, 3, seed, dtype=dtype)
        X[:, 2] = rng.random(60) < 0.08
        X[:, 1] += X[:, 2] * (seed % 2)
        draws = [np.append(rng.integers(60, size=50), [y.argmin(), y.argmax()]) for _ in range(40)]
        result = jaxlr.sweep(X, y, l2=0, folds=[(rows, np.arange(60)) for rows in draws])
        for rows, status, rescued in zip(
            draws, result.status[:, 0], result.rescued[:, 0], strict=True
        ):
            assert status == (
                Status.SEPARATED if is_separated(X[rows], y[rows]) else Status.CONVERGED
            )
            verdicts.append((status, rescued))
    assert verdicts.count((Status.CONVERGED, False)) > 50 < verdicts.count((Status.SEPARATED, True))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mixed", [False, True])
def test_separation_is_found_where_its_rows_no_longer_pull(mixed, dtype):
    """Two columns differ in rows that a sampled Hessian misses, or a start lies far out."""
    X, y = make_problem(30_000, 3, dtype=dtype)
    flag = np.isin(np.arange(len(y)), [y.argmax(), y.argmin()][: 1 + mixed])
    expected = Status.CONVERGED if mixed else Status.SEPARATED
    pair = np.column_stack([X, X[:, 1].round() + flag, X[:, 1].round()]).astype(dtype)
    assert jaxlr.fit(pair, y, l2=0).status == expected
    repeated = np.column_stack([X, X[:, 0], flag]).astype(dtype)
    start = jaxlr.Params(np.array([0, 0, 0, 0, 900]), 0)
    assert jaxlr.fit(repeated, y, l2=0, init=start).status == expected
    rising = [-np.inf] * 4 + [0], np.inf
    assert jaxlr.fit(repeated, y, l2=0, init=start, bounds=rising).status == expected
    assert jaxlr.fit(repeated, y, penalty_factor=[1, 1, 1, 1, 0]).status == expected


def test_float32_does_not_take_a_saturated_column_for_a_settled_one():
    X, y, weights, _ = hard_problem(139, 3000, 12)
    trained = (np.arange(3000) % 3 != 1) & (weights > 0)
    assert not y[trained & (X[:, 10] != np.median(X[:, 10]))].any()
    options = {"l2": [0, 0.01, 3, 30, 1e4], "folds": np.arange(3000) % 3, "sample_weight": weights}
    assert jaxlr.sweep(X.astype("f4"), y, **options).status[1, 0] == Status.SEPARATED


@pytest.mark.parametrize("l2", [0, 2])
def test_a_tables_folds_share_one_design_and_equal_their_own_fits(l2, monkeypatch):
    (X, y), rng = make_problem(1500, 3, dtype="f8"), np.random.default_rng(0)
    table = pd.DataFrame(X, columns=["a", "b", "c"]).mask(rng.random(X.shape) < [0.2, 0.01, 0])
    table["plan"] = rng.choice([*"pqrstuv"], 1500, p=[0.5, 0.44, 0.028, *[0.008] * 4])
    if l2:
        table["town"] = [f"town {number}" for number in rng.integers(60, size=1500)]
    folds, designs, run = np.arange(1500) % 3, [], CrossValidation._run
    monkeypatch.setattr(CrossValidation, "_run", lambda *given: designs.append(1) or run(*given))
    result = jaxlr.sweep(table, y, l2=l2, folds=folds)
    assert len(designs) == 1
    for fold in range(3):
        alone = jaxlr.fit(table[folds != fold], y[folds != fold], l2=l2)
        scores = alone.predict_proba(table[folds == fold])
        assert result.scores[fold, 0] == pytest.approx(log_loss(y[folds == fold], scores), rel=1e-5)
    assert estimates(result.model) == pytest.approx(estimates(jaxlr.fit(table, y, l2=l2)), abs=1e-6)


@pytest.mark.parametrize("penalty", [{}, {"l1": None, "l2": 0}], ids=["l2", "l1"])
def test_the_default_grid_stops_once_wide_data_is_plainly_overfitted(penalty):
    X, y = make_problem(400, 150)
    result = jaxlr.sweep(X, y, **penalty)
    name, means = "l1" if penalty else "l2", result.scores.mean(axis=0)
    tried = result.candidates[name]
    assert result.coef.shape == (5, len(tried), 150) and len(tried) < 20 and result.usable.all()
    weaker = jaxlr.sweep(X, y, **penalty | {name: tried.min() / np.array([2, 10, 100])})
    assert weaker.scores.mean(axis=0).min() > means.min() == means[result.best]


def fit_in_a_worker(seed):
    return jaxlr.sweep(*make_problem(20_000, 30, seed)).model.coef


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_numpy_input_works_after_a_fork():
    expected = fit_in_a_worker(1)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(fit_in_a_worker, (1,)).get(60), expected)


def test_a_long_fit_shows_progress_and_ctrl_c_leaves_nothing_behind(monkeypatch, request):
    # A job in the background starts with the signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            super().write(text)
            if "fitting" in text:
                signal.raise_signal(signal.SIGINT)

    before = threading.active_count(), [pool["num_threads"] for pool in threadpool_info()]
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    with pytest.raises(KeyboardInterrupt):
        jaxlr.sweep(*make_problem(100_000, 30))
    assert "%" in terminal.getvalue() and terminal.getvalue().endswith("\r\x1b[K")
    assert (threading.active_count(), [pool["num_threads"] for pool in threadpool_info()]) == before


class BoundedSteps:
    """Gradient steps under the curvature's upper bound: a solver in one small class."""

    descends = is_compiled = False

    def run(self, batch):
        problem = batch.problem()
        here, bound = problem.base_rate, problem.moments.mean_square.sum(axis=1) / 4
        for _ in range(2000):
            here = problem.evaluate(here.point - here.gradient / (bound[:, None] + problem.ridge))
        return batch.fits(Ending.at(here.point, here.loss, 2000, Status.CONVERGED))

    def for_refit(self, candidate, fits):
        return self


def test_a_new_solver_plugs_into_sweep():
    X, y = make_problem(200, 3, dtype="f8")
    model = jaxlr.sweep(X, y, l2=[3, 1e4], solver=BoundedSteps()).model
    assert relative_gap(X, y, model.coef, model.intercept, 3 * standard_deviations(X) ** 2) < 1e-9
