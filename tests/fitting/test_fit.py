from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import statsmodels.api as sm

import jaxlr
from bench.reference import lasso, make_problem, objective, relative_gap, standard_deviations
from jaxlr import ConvergenceWarning, InputError, JaxlrWarning, Status, fit
from tests.cases import WEIGHTS8, X8, Y8, counting_traces, estimates
from tests.hard_problems import hard_problem

X6, Y6 = X8[:6], np.array([0, 0, 0, 1, 1, 1])
FLAG, FLAG_Y = (X8 > 5) * 1.0, np.array([0, 0, 0, 1, 1, 1, 1, 1])
TWICE, RAW = np.hstack([X8, X8]), {"standardize": False}


@pytest.mark.parametrize(
    ("X", "y", "options", "expected"),
    [
        (X8, Y8, {"l2": 0}, (-2.673380, 0.594084)),
        (X8, Y8, RAW, (-2.280813, 0.506847)),
        (X8, Y8, {}, (-1.505987, 0.334664)),
        (TWICE, Y8, RAW, (-2.454397, 0.272711, 0.272711)),
        (X8, Y8, {"sample_weight": WEIGHTS8}, (-3.557337, 0.502028)),
        (X8.repeat(WEIGHTS8, 0), Y8.repeat(WEIGHTS8), {}, (-3.557337, 0.502028)),
        (X8, Y8, {"sample_weight": WEIGHTS8, **RAW}, (-6.106837, 0.925116)),
        (X8, np.isin(X8[:, 0], (6, 8)), {"l2": 1e9}, (-1.098612, 0)),
        (X6, Y6, RAW, (-3.922134, 1.120610)),
        (X6, Y6, {"firth": True}, (-3.951194, 1.128913)),
        (FLAG, FLAG_Y, {"firth": True}, (-0.336472, 2.282382)),
    ],
)
def test_known_fits(X, y, options, expected, fit):
    assert estimates(fit(X, y, **options)) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [("no", "yes"), ("No", "YES"), (False, True), (-1, 1), ("留存", "流失"), ("否", "是"), (2, 1)],
)
def test_any_two_labels(negative, positive):
    model = fit(X8, [positive if label else negative for label in Y8])
    assert estimates(model) == pytest.approx((-1.505987, 0.334664), abs=1e-6)
    assert model.positive == positive
    assert model.predict([[1], [8]]).tolist() == [negative, positive]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("X", [X8 * 1e6, X8 * 1e-9, X8 + 1.7e9, X8 * 1e25, X8 * 1e-25])
def test_units_do_not_matter(X, standardize, dtype):
    model = fit(X, Y8, l2=0, standardize=standardize, dtype=dtype)
    expected = 1 / (1 + np.exp(2.673380 - 0.594084 * X8[:, 0]))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)


def test_a_constant_column_gets_zero():
    X, y = np.tile(X8, (3, 1)), np.tile(Y8, 3)
    padded = fit(np.column_stack([X, np.full(24, 0.1)]), y)
    assert padded.coef[1] == 0
    assert estimates(padded)[:2] == pytest.approx(estimates(fit(X, y)))


def test_a_repeated_column_is_named():
    with pytest.warns(JaxlrWarning, match="'x0', 'x1'"):
        assert fit(TWICE, Y8, l2=0).coef.sum() == pytest.approx(0.594084, abs=1e-6)


@pytest.mark.parametrize(("X", "y"), [(X6, Y6), (FLAG, FLAG_Y)])
def test_separation_is_reported_and_gets_no_p_values(X, y, fit):
    with pytest.warns(ConvergenceWarning, match=r"separated \('x0'\)"):
        model = fit(X, y, l2=0)
    assert model.status == Status.SEPARATED and not model.converged
    assert "p_value" not in model.summary().rows[0] and "separated" in str(model.summary())


def test_columns_are_matched_by_name():
    model = fit(pd.DataFrame({"x": X8[:, 0], "z": [40, 10, 30, 20, 10, 40, 20, 30]}), Y8)
    first = pd.DataFrame({"z": [40], "x": [1.0], "extra": ["a"]})
    assert model.predict_proba(first) == pytest.approx([0.158740], abs=1e-6)
    with pytest.warns(JaxlrWarning, match="'z': 1 cell blank"):
        model.predict(first.assign(z=np.nan))


@pytest.mark.parametrize(
    ("name", "target", "features", "expected"),
    [
        (
            "SAheart.csv",
            "chd",
            ["tobacco", "ldl", "age", "famhist"],
            (-4.204275, 0.08070059, 0.1675842, 0.04404247, 0.9241167),
        ),
        (
            "Default.csv",
            "default",
            ["balance", "income", "student"],
            (-10.86905, 0.005736505, 3.03345e-6, -0.6467758),
        ),
        (
            "binary.csv",
            "admit",
            ["gre", "gpa", "rank"],
            (-3.989979, 0.002264426, 0.8040375, -0.6754429, -1.340204, -1.551464),
        ),
    ],
)
def test_published_coefficients(data_file, name, target, features, expected):
    table = jaxlr.read_table(data_file(name))
    columns = jaxlr.ColumnOptions(categorical=("rank",) * ("rank" in features))
    model = fit(table[features], table[target], l2=0, columns=columns)
    assert estimates(model) == pytest.approx(expected, rel=1e-6)


def test_the_summary_matches_statsmodels():
    X, y = make_problem(500, 6, dtype="f8")
    theirs = sm.Logit(y, sm.add_constant(X * 3 + 1, prepend=False)).fit(disp=0, tol=1e-12)
    ours = pd.DataFrame(fit(X * 3 + 1, y, l2=0).summary().rows)
    assert ours.standardised[:-1].abs().is_monotonic_decreasing
    ours = ours.set_index("feature").loc[[*(f"x{j}" for j in range(6)), "(intercept)"]]
    expected = [theirs.params, np.exp(theirs.params), theirs.bse, theirs.pvalues]
    columns = ["coef", "odds_ratio", "standard_error", "p_value", "lower", "upper"]
    np.testing.assert_allclose(ours[columns].T, [*expected, *theirs.conf_int().T], rtol=1e-6)


def test_firths_equations_hold_on_many_rows():
    X, y = make_problem(50_000, 20, dtype="f8")
    design, p = sm.add_constant(X), fit(X, y, firth=True).predict_proba(X)
    leverages = np.sum(np.linalg.qr(design * np.sqrt(p * (1 - p))[:, None])[0] ** 2, axis=1)
    np.testing.assert_allclose((y - p + leverages * (0.5 - p)) @ design, 0, atol=1e-5)


def test_bootstrap_intervals_are_near_walds():
    X, y = make_problem(500, 6, dtype="f8")
    wald, model = fit(X, y, l2=0).inference, fit(X, y, l2=1e-3, bootstrap=200)
    width = np.subtract(model.bootstrap["upper"], model.bootstrap["lower"])[:-1]
    np.testing.assert_allclose(width, np.subtract(wald.upper, wald.lower)[:-1], rtol=0.3)
    assert "200 bootstrap refits" in str(model.summary())


@pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("dtype", "allowed"), [("f4", 1e-6), ("f8", 1e-11)])
def test_hard_problems_reach_the_optimum(dtype, allowed, standardize, fit):
    for seed in range(60):
        X, y, weights, l2 = hard_problem(seed, 3000, 12)
        X = X.astype(dtype)
        model = fit(X, y, l2=l2, sample_weight=weights, standardize=standardize)
        if model.status == Status.SEPARATED:
            assert l2 == 0 and model.inference.cause in ("separation", "dependent")
            continue
        assert model.converged, seed
        ridge = l2 * standard_deviations(X, weights) ** (2 * standardize)
        assert relative_gap(X, y, model.coef, model.intercept, ridge, weights) < allowed, seed


@pytest.mark.parametrize("share", [1, 0.02])
def test_a_code_for_unknown_does_not_hide_a_columns_signal(share, fit):
    X, y = make_problem(3000, 12)
    X[:, 0] = (X[:, 0] + 2 * y) * (np.random.default_rng(0).random(3000) < share)
    X[np.flatnonzero(y)[:3], 0] = 999_999
    model = fit(X, y, standardize=False)
    assert relative_gap(X, y, model.coef, model.intercept, 1.0) < 1e-6


def test_a_million_sorted_rows_with_rare_positives_in_float32():
    X, y = make_problem(1_000_000, 6, positives=0.001, rare=True, ordered=True)
    model = fit(X, y)
    assert relative_gap(X, y, model.coef, model.intercept, 1.0) < 1e-6
    assert model.training["loss"] == pytest.approx(objective(X, y, model.coef, model.intercept, 1))


def test_more_columns_than_rows(fit):
    X, y = make_problem(120, 700)
    model = fit(X, y)
    assert relative_gap(X, y, model.coef, model.intercept, 1.0) < 1e-6
    sparse, best = fit(X, y, l2=0, l1=2), lasso(X, y, 2)
    assert np.count_nonzero(sparse.coef) == pytest.approx(np.count_nonzero(best[0]), abs=1)
    ours = objective(X, y, sparse.coef, sparse.intercept, l1=2)
    assert ours < objective(X, y, *best, l1=2) * (1 + 1e-6)


def test_every_kind_of_array_gives_the_same_fit():
    X, y = make_problem(500, 6)
    expected = estimates(fit(X, y))
    for form in (jnp.array(X), np.asfortranarray(X), X.tolist(), scipy.sparse.csr_array(X)):
        np.testing.assert_allclose(estimates(fit(form, jnp.array(y))), expected, atol=1e-4)
    np.testing.assert_allclose(estimates(fit(X[::-1], y[::-1])), expected, atol=1e-4)


def test_rows_without_a_label_are_left_out_and_counted():
    with pytest.warns(JaxlrWarning, match="2 rows without a label"):
        model = fit(np.vstack([X8, [[np.nan], [50]]]), [*Y8, np.nan, None])
    assert estimates(model) == pytest.approx((-1.505987, 0.334664), abs=1e-6)
    assert (model.training["rows"], model.training["rows_without_label"]) == (8, 2)


@pytest.mark.parametrize("options", [{"class_weight": "balanced"}, {"undersample": 0.2}])
def test_rebalancing_keeps_the_base_rate(options):
    X, y = make_problem(3000, 12, positives=0.1, dtype="f8")
    assert fit(X, y, **options).predict_proba(X).mean() == pytest.approx(0.1, abs=0.01)


def test_numpy_input_compiles_nothing():
    with counting_traces() as traces:
        fit(*make_problem(2900, 12), l2=3)
    assert not traces


def test_threads_keep_their_own_precision_and_the_callers_is_untouched():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda dtype: fit(X8.astype(dtype), Y8), ["f4", "f8"] * 8))
    for model, dtype in zip(models, ["float32", "float64"] * 8, strict=True):
        assert model.history.loss.dtype == dtype
        assert estimates(model) == pytest.approx((-1.505987, 0.334664), abs=1e-4)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("train", [fit, lambda *a, **k: jaxlr.sweep(*a, folds=2, **k)])
@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (np.where(X8 == 3, np.nan, X8), Y8, {}, r"X\[2, 0\] is nan"),
        (np.where(X8 == 3, np.inf, X8), Y8, {"sample_weight": WEIGHTS8}, r"X\[2, 0\] is inf"),
        (X8[:, 0], Y8, {}, "reshape"),
        (X8, Y8[:7], {}, "7 labels"),
        (X8[:, :0], Y8, {}, "at least one column"),
        (X8.astype(str), Y8, {}, "data frame"),
        (X8 * 1j, Y8, {}, "complex"),
        (X8, np.zeros(8), {}, "exactly two"),
        (X8, np.arange(8) % 3, {}, "0, 1, 2"),
        (X8, Y8, {"sample_weight": -WEIGHTS8}, "row 1 is -3"),
        (X8, Y8, {"sample_weight": WEIGHTS8[:3]}, "8 rows"),
        (X8, Y8, {"sample_weight": Y8}, "weight zero"),
        (X8, Y8, {"l2": -1}, "l2 must"),
        (X8, Y8, {"l1": np.nan}, "l1 must"),
        (X8, Y8, {"solver": "lbfgs"}, "solver must"),
        (X8, Y8, {"dtype": "float16"}, "dtype must"),
        (pd.DataFrame(X8), pd.Series(Y8)[::-1], {}, "different orders"),
    ],
)
def test_bad_input_gets_a_clear_error(train, X, y, options, message):
    with pytest.raises(InputError, match=message):
        train(X, y, **options)


@pytest.mark.parametrize("X", [[[np.nan]], [[1, 2]], [1], [["a"]]])
def test_bad_rows_are_not_scored(X):
    with pytest.raises(InputError):
        fit(X8, Y8).predict_proba(X)


def test_a_warning_points_at_the_callers_line():
    table = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6], "same": "a"})
    for call in (jaxlr.fit, partial(jaxlr.sweep, folds=2)):
        with pytest.warns(jaxlr.JaxlrWarning) as caught:
            call(table, [0, 0, 0, 1, 1, 1], l2=0)
        assert len(caught) > 1 and {each.filename for each in caught} == {__file__}


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "offset"])
def test_a_columns_name_in_place_of_its_values_is_explained(name):
    table = pd.DataFrame({"x": [1, 2, 3, 4]})
    with pytest.raises(jaxlr.InputError, match=rf"{name} takes .* table\['x'\]"):
        jaxlr.fit(table, **{"y": [0, 1, 0, 1], name: "x"})
