"""Bad input gets a clear error, or a failure status, at every entry point. One shape throughout."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression as Oracle

import jaxlr
from jaxlr import Descent, InputError, Params, QuasiNewton, Status
from jaxlr.estimators import LogisticRegression, LogisticRegressionCV

rng = np.random.default_rng(0)
X, W = rng.normal(size=(60, 3)), rng.uniform(0.5, 2, 60)
Y = 1.0 * (rng.logistic(size=60) < X @ [1.5, -1, 0])
GOOD = {"X": X, "y": Y, "sample_weight": W, "l2": 1.0}
START = Params(np.array([0.5, -0.2, 0.1]), 0.1)
BEST = Oracle(solver="newton-cholesky", tol=1e-12).fit(X, Y, W)


def spoiled(values, value):
    values = values.copy()
    values.flat[7] = value
    return values


NON_FINITE = {
    "NaN in X": {"X": spoiled(X, np.nan)},
    "infinity in X": {"X": spoiled(X, np.inf)},
    "NaN weight": {"sample_weight": spoiled(W, np.nan)},
    "infinite weight": {"sample_weight": spoiled(W, np.inf)},
    "no weight": {"sample_weight": 0 * W},
    "NaN penalty": {"l2": np.nan},
}
OUT_OF_RANGE = {
    "third label": {"y": spoiled(Y, 2)},
    "infinite label": {"y": spoiled(Y, np.inf)},
    "negative weight": {"sample_weight": spoiled(W, -1)},
    "negative penalty": {"l2": -1.0},
}
MISSHAPEN = {
    "short y": {"y": Y[1:]},
    "y in two columns": {"y": np.c_[Y, 1 - Y]},
    "short weights": {"sample_weight": W[1:]},
    "weights in a column": {"sample_weight": W[:, None]},
    "no rows": {"X": X[:0], "y": Y[:0], "sample_weight": W[:0]},
    "X in one dimension": {"X": X[:, 0]},
    "X in three dimensions": {"X": X[:, :, None]},
    "X transposed": {"X": X.T},
}
UNUSABLE = {
    "no X": {"X": None},
    "no y": {"y": None},
    "no columns": {"X": X[:, :0]},
    "a path for X": {"X": "table.csv"},
    "text in X": {"X": np.full(X.shape, "a")},
    "complex X": {"X": X + 1j},
    "ragged X": {"X": [[1, 2], [3]] * 30},
    "text weights": {"sample_weight": ["a"] * 60},
    "overflowing weights": {"sample_weight": W * 1e307},
    "text penalty": {"l2": "strong"},
    "infinite penalty": {"l2": np.inf},
}
BAD = NON_FINITE | OUT_OF_RANGE | MISSHAPEN | UNUSABLE


@pytest.mark.parametrize("case", BAD)
def test_calls_on_the_host_raise_an_input_error(case):
    for call in (jaxlr.fit, jaxlr.sweep, jaxlr.search_learning_rate):
        with pytest.raises(InputError):
            call(**GOOD | BAD[case])
    for call in (jaxlr.check_gradient, jaxlr.step_size_study):
        with pytest.raises(InputError):
            call(START, **GOOD | BAD[case])


@pytest.mark.parametrize("case", BAD)
def test_the_estimators_raise_a_value_error(case):
    X, y, weights, l2 = (GOOD | BAD[case]).values()
    C = l2 if isinstance(l2, str) else 1 / l2
    for estimator in (LogisticRegression(C=C), LogisticRegressionCV(Cs=[C])):
        with pytest.raises(ValueError):
            estimator.fit(X, y, weights)


@pytest.mark.parametrize("solver", [QuasiNewton(), Descent(epochs=5)], ids=["newton", "descent"])
@pytest.mark.parametrize("case", NON_FINITE | OUT_OF_RANGE)
def test_solve_reports_bad_values_as_a_status(case, solver):
    solution = jaxlr.solve(**GOOD | BAD[case], solver=solver)
    assert solution.status == (Status.NON_FINITE if case in NON_FINITE else Status.INVALID_INPUT)
    assert not solution.converged


@pytest.mark.parametrize("function", [jaxlr.loss, jaxlr.gradient, jaxlr.hessian])
@pytest.mark.parametrize("case", NON_FINITE)
def test_the_objective_does_not_hide_a_non_finite_value(case, function):
    parts = jax.tree.leaves(function(START, **GOOD | BAD[case]))
    assert not all(np.isfinite(part).all() for part in parts)


@pytest.mark.parametrize("case", MISSHAPEN)
def test_array_functions_refuse_shapes_that_might_broadcast(case):
    for function in (jaxlr.loss, jaxlr.gradient, jaxlr.hessian):
        with pytest.raises(InputError):
            function(START, **GOOD | BAD[case])
    with pytest.raises(InputError):
        jaxlr.solve(**GOOD | BAD[case])


@pytest.fixture(scope="module")
def scorers():
    models = jaxlr.fit(X, Y), jaxlr.fit(pd.DataFrame(X), Y), LogisticRegression().fit(X, Y)
    names = "predict", "predict_proba", "decision_function"
    return [getattr(model, name) for model in models for name in names]


@pytest.mark.parametrize("case", [name for name in BAD if set(BAD[name]) == {"X"}])
def test_predictions_refuse_an_unusable_matrix(case, scorers):
    for score in scorers:
        with pytest.raises(InputError if isinstance(score.__self__, jaxlr.Model) else ValueError):
            score(BAD[case]["X"])


FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=Y)


@pytest.mark.parametrize(
    "table",
    [
        *(None, "table.csv", X, FRAME[:0], FRAME.drop(columns="y")),
        *(FRAME.assign(y=y) for y in (np.nan, 1, spoiled(Y, 2))),
        FRAME.assign(a=spoiled(X[:, 0], np.inf)),
        FRAME.rename(columns={"a": "b"}),
    ],
)
def test_describe_says_why_a_table_is_unusable(table):
    try:
        refusals = jaxlr.describe(table, "y").refusals
    except InputError as error:
        refusals = [error]
    assert refusals


def right_in(dtype, given=GOOD):
    """Call the entry points in one precision, and hold each to an independent answer."""
    given = given | {"X": given["X"].astype(dtype, copy=False)}
    error = 1e-8 if dtype == np.float64 else 3e-3
    swept = jaxlr.sweep(**given, standardize=False).model
    for model in (jaxlr.fit(**given, standardize=False), swept):
        assert model.coef == pytest.approx(BEST.coef_[0], abs=error)
        assert model.predict_proba(X) == pytest.approx(expit(BEST.decision_function(X)), abs=error)
    estimator = LogisticRegression().fit(given["X"], given["y"], given["sample_weight"])
    assert estimator.coef_ == pytest.approx(BEST.coef_, abs=3e-3)
    assert jaxlr.check_gradient(START, **given).verdict == "ok"
    assert jaxlr.step_size_study(START, **given).float64_error.min() < 1e-9
    coef = jaxlr.solve(**given).params.coef
    assert coef.dtype == np.float32
    assert coef == pytest.approx(BEST.coef_[0], abs=3e-3)


def test_threads_keep_their_own_precision():
    for dtype in (np.float32, np.float64):
        right_in(dtype)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(right_in, [np.float32, np.float64] * 8))


def test_arrays_that_the_callers_jit_has_captured_keep_their_precision():
    given = GOOD | {"X": X.copy(), "y": Y.copy(), "sample_weight": W.copy()}
    captor = jax.jit(lambda params: jaxlr.loss(params, **given))
    captor(START)
    right_in(np.float64, given)
