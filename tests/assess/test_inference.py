import json
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import linprog, minimize
from scipy.special import expit

from jaxlr import Descent, JaxlrWarning, QuasiNewton, Status, fit
from jaxlr.assess.gram import dependent_columns
from jaxlr.assess.inference import Inference, infer
from jaxlr.tables.sampling import Sampling

X8, Y8 = np.arange(1.0, 9)[:, None], np.array([0, 0, 1, 0, 1, 0, 1, 1])
RAMP = np.arange(1.0, 7)[:, None], np.array([0, 0, 0, 1, 1, 1])
FLAG = np.array([0.0, 0, 0, 0, 0, 1, 1, 1])[:, None], np.array([1, 1, 0, 0, 0, 1, 1, 1])


def fit_firth(X, y, weights=None, fit_intercept=True):
    with warnings.catch_warnings(action="ignore", category=JaxlrWarning):
        model = fit(
            X, y, sample_weight=weights, fit_intercept=fit_intercept, firth=True, counts=True
        )
    return model.coef, model.intercept, model.converged


def sample(seed, rows=200, columns=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return X, rng.random(rows) < expit(X @ rng.normal(size=columns) / 2), rng.integers(0, 4, rows)


def infer_at_fit(X, y, **options):
    with warnings.catch_warnings(action="ignore", category=JaxlrWarning):
        return fit(X, y, l2=0, **options).inference


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_inference_equals_statsmodels_on_repeated_rows(seed, fit_intercept):
    X, y, weights = sample(seed)
    design = sm.add_constant(X, prepend=False) if fit_intercept else X
    theirs = sm.Logit(y.repeat(weights), design.repeat(weights, axis=0)).fit(disp=False)
    ours = infer(
        X,
        y,
        weights,
        theirs.params[:4],
        theirs.params[4:].sum(),
        fit_intercept,
        sampling=Sampling(counts=True),
    )
    assert ours.standard_errors == pytest.approx(theirs.bse)
    assert ours.z == pytest.approx(theirs.tvalues)
    assert ours.p_values == pytest.approx(theirs.pvalues, abs=0, rel=1e-6)
    assert np.c_[ours.lower, ours.upper] == pytest.approx(theirs.conf_int())
    assert (ours.deviance, ours.aic) == pytest.approx((-2 * theirs.llf, theirs.aic))
    null = -2 * theirs.llnull if fit_intercept else 2 * np.log(2) * weights.sum()
    assert ours.null_deviance == pytest.approx(null)
    assert Inference(**json.loads(json.dumps(ours.to_dict(), allow_nan=False))) == ours


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e6, 0), (1e-9, 0), (1, 1.7e9)])
def test_standard_errors_at_any_unit_or_offset(unit, offset):
    coef = 0.594084 / unit
    found = infer(X8 * unit + offset, Y8, None, np.array([coef]), -2.673380 - coef * offset)
    assert found.standard_errors[0] * unit == pytest.approx(0.432242, rel=1e-5)
    intercept_error = 0.432242 * offset if offset else 2.120728
    assert found.standard_errors[1] == pytest.approx(intercept_error, rel=1e-5)


def test_published_standard_errors(data_file):
    table = pd.read_csv(data_file("Default.csv"))
    X = np.c_[table.balance, table.income, table.student == "Yes"]
    coef = np.array([0.005736505, 3.03345e-6, -0.6467758])
    found = infer(X, table.default == "Yes", None, coef, -10.86905)
    expected = [0.0002319044, 8.202766e-6, 0.2362569, 0.4922726]
    assert found.standard_errors == pytest.approx(expected, rel=1e-5)


def test_invalid_inference_is_withheld_with_its_cause():
    optimum = np.array([0.594084]), -2.673380
    twice = np.c_[X8, X8], Y8, None, np.full(2, 0.297042), optimum[1]
    for found, cause, columns in [
        (infer(X8, Y8, None, *optimum, penalised=True), "penalty", []),
        (infer(*twice), "dependent", [0, 1]),
        (infer(np.c_[X8, X8 * 0 + 0.1], Y8, None, [0.594084, 0], -2.67338), "dependent", [1]),
        (infer_at_fit(*RAMP), "separation", [0]),
        (infer_at_fit(*FLAG), "separation", [0]),
        (infer_at_fit(np.c_[X8, X8, X8 > 7], Y8), "separation", [2]),
        (infer(*FLAG, None, [900.0], np.log(2 / 3), status=Status.SEPARATED), "separation", [0]),
        (infer_at_fit(*FLAG, solver=QuasiNewton(max_steps=4)), "not_converged", []),
        (infer(X8, Y8, None, np.zeros(1), 0.0), "not_converged", []),
        (infer(X8, Y8, None, np.array([1e4]), 0.0), "not_converged", []),
        (infer(np.ones((8, 2001)), Y8, None, np.zeros(2001), 0.0), "too_wide", []),
    ]:
        assert (found.cause, found.columns, found.p_values) == (cause, columns, [])
    assert "('a', 'b')" in infer(*twice, feature_names=["a", "b"]).withheld
    assert infer(*twice).withheld.endswith("For p-values, drop 'x1'.")


@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_separation_is_found_exactly_where_a_linear_programme_finds_it(tol):
    outcomes = []
    for seed in range(80):
        X, y, _ = sample(seed, rows=24, columns=3)
        X = np.c_[X, np.arange(24) < 3, np.arange(24) > 18]
        signed = np.c_[X, np.ones(24)] * (2 * y - 1)[:, None]
        separated = linprog(-signed.sum(0), -signed, np.zeros(24), bounds=(-1, 1)).fun < -1e-7
        assert (infer_at_fit(X, y, solver=QuasiNewton(tol)).cause == "separation") == separated
        outcomes.append(separated)
    assert 20 < sum(outcomes) < 70


def test_the_summary_does_not_pass_the_intercepts_odds_off_as_a_ratio():
    intercept = fit(X8, Y8, l2=0).summary().rows[-1]
    assert intercept["effect"] == "odds, not a ratio"
    assert intercept["odds_ratio"] == pytest.approx(np.exp(-2.673380))


def test_a_short_descent_names_only_the_column_that_separates():
    found = infer_at_fit(np.c_[X8, X8 > 7], Y8, solver=Descent(epochs=5))
    assert (found.cause, found.columns) == ("separation", [1])


def test_a_start_so_far_out_that_the_solver_sees_no_slope_gets_no_p_values():
    X, y, _ = sample(0)
    flag = y & (np.arange(len(y)) < 9)
    assert infer_at_fit(np.c_[X, flag], y, init=([0, 0, 0, 0, 900], 0)).p_values == []


def test_an_outlier_on_its_own_side_is_not_separation():
    X, y = np.r_[X8, [[1e9]]], np.r_[Y8, 1]
    found = infer(X, y, None, np.array([0.5940843]), -2.6733796)
    assert found.standard_errors == pytest.approx([0.432242, 2.120728], rel=1e-5)


def test_dependent_columns_are_grouped_whatever_their_units():
    X, _, weights = sample(0, rows=3000, columns=5)
    a, b, c, d, e = X.T
    level = e > 0
    nearly_d = d + 1e-4 * np.sin(np.arange(3000))
    X = np.c_[a, b, (a - 2 * b) * 1e-9, c * 1e6, c + 1.7e9, d, nearly_d, level, ~level, 0 * a + 0.1]
    assert dependent_columns(X) == [[0, 1, 2], [3, 4], [7, 8], [9]]
    assert dependent_columns(X[:, 5:9], fit_intercept=False) == []
    assert dependent_columns(np.c_[a, np.where(weights, a, b)], weights) == [[0, 1]]


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1, 1.7e9)])
@pytest.mark.parametrize(
    ("data", "expected"), [(RAMP, (-3.951194, 1.128913)), (FLAG, (-0.336472, 2.282382))]
)
def test_firth_gives_the_known_finite_estimates(data, expected, unit, offset):
    coef, intercept, converged = fit_firth(data[0] * unit + offset, data[1])
    assert converged
    assert (intercept + coef[0] * offset, coef[0] * unit) == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weighted_firth_maximises_the_penalised_likelihood_of_repeated_rows(fit_intercept):
    X, y, weights = sample(1, rows=30, columns=2)
    design = (np.c_[X, np.ones(30)] if fit_intercept else X).repeat(weights, axis=0)

    def cost(theta):
        z = design @ theta
        information = design.T * (expit(z) * expit(-z)) @ design
        fit = np.sum(np.logaddexp(0, z) - y.repeat(weights) * z)
        return fit - np.linalg.slogdet(information)[1] / 2

    expected = minimize(cost, np.zeros(design.shape[1])).x
    coef, intercept, _ = fit_firth(X, y, weights, fit_intercept)
    assert np.append(coef, intercept) == pytest.approx(np.append(expected, 0)[:3], abs=1e-4)


def test_firth_shares_the_effect_of_repeated_columns_and_ignores_constant_ones():
    coef, intercept, _ = fit_firth(np.c_[RAMP[0], RAMP[0], np.full(6, 0.1)], RAMP[1])
    assert [*coef, intercept] == pytest.approx([0.564457, 0.564457, 0, -3.951194], abs=2e-6)


def test_firth_on_the_endometrial_study(data_file):
    table = pd.read_csv(data_file("endometrial.csv"))
    X, y = table[["NV", "PI", "EH"]].to_numpy(float), table.HG.to_numpy()
    assert infer_at_fit(X, y).columns == [0]
    coef, intercept, _ = fit_firth(X, y)
    estimates = np.append(coef, intercept)
    assert estimates == pytest.approx([2.929273, -0.03475176, -2.604164, 3.77456], rel=1e-6)
    covariance = np.linalg.inv(-sm.Logit(y, np.c_[X, np.ones(len(y))]).hessian(estimates))
    found = infer(X, y, None, coef, intercept, firth=True)
    assert found.standard_errors == pytest.approx(np.sqrt(np.diag(covariance)))
