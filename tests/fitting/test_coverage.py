"""95% intervals hold the truth about 95 times in 100, however the rows were sampled."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import jaxlr
from jaxlr.assess.metrics import evaluate

pytestmark = pytest.mark.usefixtures("quick_compiles")

TRUTH = np.array([0.8, -0.5, -0.4])
KINDS = ["independent", "grouped", "weighted", "counted"]


def sample(kind, seed, rows=800):
    """Each row's label follows `TRUTH` exactly, though the rows of a group mostly share a draw."""
    rng, options = np.random.default_rng(seed), {}
    X, draws = rng.normal(size=(rows, 2)), rng.random(rows)
    if kind == "grouped":
        groups = options["groups"] = np.arange(rows) // 8
        X[:, 1], draws = X[groups, 1], np.where(rng.random(rows) < 0.8, draws[groups], draws)
    y = draws < expit(X @ TRUTH[:2] + TRUTH[2])
    if kind == "weighted":
        options["sample_weight"] = rng.integers(1, 40, rows) ** 2
    if kind == "counted":
        cases = np.column_stack([X.round(), draws < expit(X.round() @ TRUTH[:2] + TRUTH[2])])
        cases, counts = np.unique(cases, axis=0, return_counts=True)
        return cases[:, :2], cases[:, 2] > 0, {"sample_weight": counts, "counts": True}
    return X, y, options


@pytest.mark.parametrize("kind", KINDS)
def test_coefficient_intervals_cover(kind):
    covered = []
    for seed in range(400):
        X, y, options = sample(kind, seed)
        inference = jaxlr.fit(X, y, l2=0, **options).inference
        covered.append((inference.lower < TRUTH) & (inference.upper > TRUTH))
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.03)


@pytest.mark.parametrize("kind", KINDS)
def test_metric_intervals_cover(kind):
    def scores(seed, rows):
        X, y, options = sample(kind, seed, rows)
        weights = options.pop("sample_weight", None)
        return evaluate(y, X @ TRUTH[:2] + TRUTH[2], weights, 0.4, **options)

    truth, trials = scores(10**6, 400_000), [scores(seed, 800) for seed in range(600)]
    for name in truth.intervals:
        lower, upper = np.array([trial.intervals[name] for trial in trials]).T
        covered = (lower < getattr(truth, name)) & (getattr(truth, name) < upper)
        assert covered.mean() == pytest.approx(0.95, abs=0.03), name


@pytest.mark.parametrize("kind", KINDS)
def test_the_bootstrap_agrees_with_the_standard_errors(kind):
    X, y, options = sample(kind, 0, 2000)
    model = jaxlr.fit(X, y, l2=0, bootstrap=600, **options)
    widths = np.subtract(model.bootstrap["upper"], model.bootstrap["lower"])
    assert widths == pytest.approx(3.92 * np.array(model.inference.standard_errors), rel=0.12)


def test_the_bootstrap_works_with_validation_rows():
    (X, y, _), (X_new, y_new, _) = sample("independent", 0), sample("independent", 1)
    solver = jaxlr.Descent(1.0, epochs=200, patience=5)
    model = jaxlr.fit(X, y, solver=solver, validation=(X_new, y_new), bootstrap=50)
    assert (model.bootstrap["lower"][:2] < model.coef).all()
    assert (model.coef < model.bootstrap["upper"][:2]).all()


def test_clustered_errors_are_those_of_statsmodels():
    X, y, options = sample("grouped", 0)
    design = np.column_stack([X, np.ones(len(X))])
    expected = sm.Logit(y, design).fit(disp=0, cov_type="cluster", cov_kwds=options).bse
    given = jaxlr.fit(X, y, l2=0, groups=[f"g{k}" for k in options["groups"]])
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(customer_id=options["groups"])
    with pytest.warns(jaxlr.JaxlrWarning):
        found = jaxlr.fit(frame, y, l2=0)
    for model in given, found:
        assert model.inference.standard_errors == pytest.approx(expected, rel=2e-3)
    assert jaxlr.fit(X, y, l2=0, groups=np.arange(800) % 5).inference.cause == "few_groups"


@pytest.mark.parametrize("firth", [False, True])
def test_the_scale_of_amounts_changes_nothing(firth):
    X, y, options = sample("weighted", 0)
    weights, design = options["sample_weight"], np.column_stack([X, np.ones(len(X))])
    glm = sm.GLM(y * 1.0, design, sm.families.Binomial(), var_weights=weights).fit(cov_type="HC0")
    small, large = (
        jaxlr.fit(X, y, l2=0, firth=firth, sample_weight=weights * scale).inference
        for scale in (1e-6, 1e3)
    )
    assert small.standard_errors == pytest.approx(glm.bse, rel=1e-2 if firth else 1e-6)
    assert small.lower + small.p_values == pytest.approx(large.lower + large.p_values, rel=1e-5)


def test_counts_must_be_whole():
    X, y, _ = sample("independent", 0)
    with pytest.raises(jaxlr.InputError, match="whole numbers"):
        jaxlr.fit(X, y, sample_weight=np.full(800, 0.5), counts=True)


def test_folds_keep_groups_whole():
    """A column for each group could only help if some of its rows had trained."""
    groups = np.arange(300) // 5
    result = jaxlr.sweep(np.eye(60)[groups], groups % 2, l2=[1], groups=groups)
    assert result.scores.mean() == pytest.approx(np.log(2), abs=0.01)


def test_firth_intervals_are_the_published_profile_ones(data_file):
    frame = pd.read_csv(data_file("endometrial.csv"))
    inference = jaxlr.fit(frame[["NV", "PI", "EH"]], frame.HG, firth=True).inference
    assert inference.lower[:3] == pytest.approx([0.6097, -0.1245, -4.3652], abs=1e-4)
    assert inference.upper[:3] == pytest.approx([7.8546, 0.0405, -1.2327], abs=1e-4)
    assert inference.p_values[:2] == pytest.approx([0.00912, 0.3875], rel=2e-3)


def test_firth_intervals_cover_on_few_rows():
    covered = []
    for seed in range(150):
        X, y, _ = sample("independent", seed, 30)
        inference = jaxlr.fit(X, y, firth=True).inference
        covered.append((inference.lower < TRUTH) & (inference.upper > TRUTH))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.03)
