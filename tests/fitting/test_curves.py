"""Curves and pairs, against tables whose true log odds are known."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import log_loss

import jaxlr
from jaxlr import ColumnOptions, InputError
from jaxlr.fitting.data import Dataset
from jaxlr.tables.saving import encoding_from_json, encoding_to_json
from tests.shaped_tables import BOTH, bent_table, labels

CURVES = ColumnOptions(curves=True)


def pairs_of(model):
    return {frozenset(row["pair"]) for row in model.summary().rows if "pair" in row}


def test_curves_and_pairs_come_close_to_the_truth():
    (X, y, _), (new, new_y, truth) = bent_table(4000), bent_table(4000, seed=1)
    lines, curves, both = (
        jaxlr.sweep(X, y, columns=options).model for options in (None, CURVES, BOTH)
    )
    best = log_loss(new_y, 1 / (1 + np.exp(-truth)))
    excess = [log_loss(new_y, model.predict_proba(new)) - best for model in (lines, curves, both)]
    assert excess[0] > 0.1 and excess[0] - excess[1] > 0.05 and excess[2] < 0.015
    assert pairs_of(both) == {frozenset(["plan", "usage"])}


def test_an_unpenalised_curve_is_the_regression_on_hinges_at_its_knots():
    X, y, _ = bent_table(1500)
    model = jaxlr.fit(X[["usage"]], y, l2=0, columns=CURVES)
    knots = model.summary().rows[0]["curve"]["x"]
    x = X.usage.clip(knots[0], knots[-1]).to_numpy()
    hinges = sm.add_constant(np.maximum(x[:, None] - knots[:-1], 0))
    expected = sm.Logit(y, hinges).fit(disp=0).predict()
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-6)


def test_straight_data_lose_nothing_and_get_no_pair():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 6)), columns=[*"abcdef"])
    y = labels(X.a - 0.5 * X.b, rng)
    lines, both = (jaxlr.sweep(X[:1000], y[:1000], columns=c).model for c in (None, BOTH))
    losses = [log_loss(y[1000:], model.predict_proba(X[1000:])) for model in (lines, both)]
    assert losses[1] < losses[0] + 0.003 and not pairs_of(both)


@pytest.mark.filterwarnings("ignore:The best l2")
def test_noise_does_not_raise_the_validation_score():
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.normal(size=(400, 25))), rng.random(400) < 0.5
    assert jaxlr.sweep(X, y, columns=BOTH).scores.mean(axis=0).min() > np.log(2) - 0.01


def test_a_fold_learns_nothing_from_the_rows_that_it_holds_out():
    X, y, _ = bent_table(2000)
    uses = np.arange(2000) < 1500
    other = X.assign(usage=np.where(uses, X.usage, 3 * X.usage))
    first, second = (
        encoding_to_json(Dataset.of(frame, labels, columns=BOTH).encoding(uses, False, 0))
        for frame, labels in [(X, y), (other, np.where(uses, y, ~y))]
    )
    assert first == second and first["pairs"]


def test_repeated_rows_of_a_group_are_not_taken_for_evidence():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(150), 20)
    X = pd.DataFrame(rng.normal(size=(150, 5))[groups] + 0.01 * rng.normal(size=(3000, 5)))
    y = (rng.random(150) < 0.5)[groups]
    assert not pairs_of(jaxlr.fit(X, y, columns=BOTH, groups=groups))


def test_skew_ties_and_few_values():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "skewed": rng.lognormal(0, 3, 4000),
            "zeros": rng.exponential(1, 4000) * (rng.random(4000) < 0.1),
            "three": rng.integers(3, size=4000),
            "flag": rng.integers(2, size=4000),
        }
    )
    truth = 0.4 * np.log(X.skewed) + 1.5 * (X.three == 1) - 1
    model = jaxlr.fit(X, labels(truth, rng), columns=CURVES)
    knots = {row["column"]: row["curve"]["x"] for row in model.summary().rows if "curve" in row}
    assert knots["three"] == [0, 1, 2] and len(knots["zeros"]) > 8 and "flag" not in knots
    assert np.corrcoef(model.decision_function(X), truth)[0, 1] > 0.98


def test_a_curve_is_flat_beyond_the_training_range():
    X, y, _ = bent_table(2000)
    model = jaxlr.fit(X, y, columns=BOTH)
    far = X.iloc[[0] * 4].assign(usage=[-1e300, X.usage.min(), X.usage.max(), 1e300])
    logits = model.decision_function(far)
    assert logits[0] == logits[1] and logits[2] == logits[3]


def test_a_pair_is_found_though_neither_column_tells_alone():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(2000, 8)), columns=[*"abcdefgh"]).assign(
        copy=lambda t: t.c + 1
    )
    model = jaxlr.fit(X, labels(2 * X.c * X.f, rng), columns=ColumnOptions(interactions="auto"))
    assert pairs_of(model) in ({frozenset("cf")}, {frozenset(["copy", "f"])})


@pytest.mark.parametrize("given", [[("plan", "usage")], "usage:plan", ["plan:usage", "USAGE:plan"]])
def test_ways_to_name_a_pair(given):
    X, y, _ = bent_table(500)
    model = jaxlr.fit(X, y, columns=ColumnOptions(interactions=given))
    assert pairs_of(model) == {frozenset(["plan", "usage"])}


def test_a_pair_of_categories_fits_each_cell_its_own_rate():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a:1": rng.choice([*"xyz"], 900), "b": rng.choice([*"pq"], 900)})
    y = labels(1.5 * ((X["a:1"] == "x") == (X.b == "p")) - 1, rng)
    model = jaxlr.fit(X, y, l2=0, columns=ColumnOptions(interactions=["a:1:b"]))
    rates = pd.Series(y).groupby([X["a:1"], X.b]).transform("mean")
    assert model.predict_proba(X) == pytest.approx(rates.to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interactions": ("plan", "usage")}, "pairs of columns"),
        ({"interactions": True}, "pairs of columns"),
        ({"interactions": [("plan", "usage", "age")]}, "pairs of columns"),
        ({"interactions": ["plan:usag"]}, "Did you mean 'usage'"),
        ({"interactions": ["age:age"]}, "two columns"),
        ({"interactions": ["age:plan"], "drop": ("age",)}, "leaves out"),
        ({"curves": "no"}, "True or False"),
    ],
)
def test_bad_options_are_explained(options, message):
    X, y, _ = bent_table(200)
    with pytest.raises(InputError, match=message):
        jaxlr.fit(X, y, columns=ColumnOptions(**options))


def test_the_summary_shows_a_curve_or_a_pair_as_one_row():
    X, y, _ = bent_table(3000)
    model = jaxlr.fit(X, y, columns=BOTH)
    rows = {(row["column"], row["level"]): row for row in model.summary().rows}
    assert [level for column, level in rows if column == "age"] == ["(curve)", "(missing)"]
    age, curve = rows["age", "(curve)"], rows["age", "(curve)"]["curve"]
    assert age["odds_ratio"] is None and "(curve)" in repr(model.summary())
    at_knots = model.contributions(X.iloc[[0] * len(curve["x"])].assign(age=curve["x"]))
    assert curve["log_odds"] == pytest.approx(at_knots.age.tolist())
    assert curve["rate"][6] < curve["rate"][1]
    spread = model.contributions(X).std(ddof=0)
    for column, level in [("age", "(curve)"), ("usage:plan", "(pair)")]:
        assert rows[column, level]["influence"] == pytest.approx(spread[column])
    strongest = rows["town", "(target encoded)"]["levels"][0]
    in_town = (X.town == strongest["level"]).to_numpy()
    assert (strongest["rows"], strongest["rate"]) == pytest.approx(
        (in_town.sum(), y[in_town].mean())
    )
    assert strongest["log_odds"] == pytest.approx(model.contributions(X).town[in_town].iloc[0])


def test_the_plot_draws_the_summarys_curve():
    X, y, _ = bent_table(500)
    model = jaxlr.fit(X, y, columns=CURVES)
    curve = next(row["curve"] for row in model.summary().rows if row["column"] == "age")
    (axes,) = jaxlr.plot_curves(model, "age").axes
    assert axes.lines[0].get_ydata().tolist() == curve["log_odds"]
    assert len(jaxlr.plot_curves(model).axes) == 2
    with pytest.raises(InputError, match="has no curve"):
        jaxlr.plot_curves(model, "plan")


def test_a_saved_model_scores_the_same_and_a_damaged_one_is_refused(tmp_path):
    X, y, _ = bent_table(2000)
    model = jaxlr.fit(X, y, columns=BOTH)
    model.save(tmp_path / "model.json")
    loaded = jaxlr.load(tmp_path / "model.json")
    assert np.array_equal(loaded.decision_function(X), model.decision_function(X))
    assert loaded.summary().rows == model.summary().rows
    matrix = model.encoding.transform(X)[0]
    assert matrix @ model.coef + model.intercept == pytest.approx(model.decision_function(X))
    for damage in (
        lambda saved: saved["encoders"][0]["knots"].reverse(),
        lambda saved: saved["pairs"][0]["first"]["means"].pop(),
        lambda saved: saved["pairs"][0]["first"].update(column="plan"),
    ):
        damage(saved := json.loads(json.dumps(encoding_to_json(model.encoding))))
        with pytest.raises(InputError, match="damaged"):
            encoding_from_json(saved)


@pytest.mark.parametrize("l2", [0, None])
@pytest.mark.parametrize(("bound", "sign"), [((0, None), 1), ((None, 0), -1)])
def test_a_direction_makes_a_curve_monotone_in_every_row(bound, sign, l2):
    X, y, _ = bent_table(3000)
    model = jaxlr.sweep(X, y, l2=l2, columns=BOTH, bounds={"age": bound, "usage": bound}).model
    for column in ("age", "usage"):
        logits = [model.decision_function(X[:50].assign(**{column: x})) for x in range(10, 90, 2)]
        assert (sign * np.diff(logits, axis=0) >= -1e-12).all()
    age = next(row["curve"] for row in model.summary().rows if row["column"] == "age")
    assert np.ptp(age["log_odds"]) > 0.5 and min(abs(np.diff(age["log_odds"]))) < 1e-9


def test_a_pair_may_not_undo_a_direction():
    X, y, _ = bent_table(300)
    with pytest.raises(InputError, match="could undo"):
        jaxlr.fit(X, y, columns=ColumnOptions(interactions="age:plan"), bounds={"age": (0, None)})


@pytest.mark.parametrize("rule", [{"bounds": {"age": (0.1, 1)}}, {"penalty_factor": {"age": 0}}])
def test_a_rule_for_one_coefficient_keeps_its_column_straight(rule):
    rows = jaxlr.fit(*bent_table(300)[:2], columns=CURVES, **rule).summary().rows
    assert [row["column"] for row in rows if "curve" in row] == ["usage"]


def test_what_an_offset_explains_makes_no_pair():
    X, y, truth = bent_table(3000)
    assert not pairs_of(jaxlr.fit(X, y, columns=BOTH, offset=truth))
