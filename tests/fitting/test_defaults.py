"""Default settings give no absurd probability, inflated score or misleading odds ratio."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

import jaxlr
from jaxlr import ColumnOptions, InputError, JaxlrWarning
from jaxlr.cli.main import main

pytestmark = [
    pytest.mark.filterwarnings("ignore:The best l2"),
    pytest.mark.usefixtures("quick_compiles"),
]


def table(rows, effect=1.0, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 2)).round(3), columns=["x", "z"])
    return frame.assign(y=(effect * frame.x - 0.5 > rng.logistic(size=rows)) * 1), rng


def parts(frame):
    return frame.drop(columns="y"), frame.y


@pytest.fixture
def train(tmp_path):
    def run(frame, *flags):
        frame.to_csv(tmp_path / "table.csv", index=False)
        where = ["train", str(tmp_path / "table.csv"), "--out", str(tmp_path)]
        assert main([*where, "--target", "y", *flags]) == 0
        return json.loads((tmp_path / "metrics.json").read_text("utf-8"))

    return run


def codes(record):
    return [finding["code"] for finding in record["findings"]]


@pytest.mark.filterwarnings("ignore:.*1 cell blank")
@pytest.mark.parametrize(
    "options", [{}, {"l2": 0.001}, {"l2": 0, "l1": 0.01}, {"standardize": False}]
)
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize(
    ("usual", "rare"),
    [("normal", np.nan), ("levels", "odd"), ("levels", None), (0, 1), (0, 250.0), (7, 9)],
)
def test_a_few_rows_move_a_score_only_a_little(usual, rare, rows, options):
    frame, rng = table(3000)
    frame["y"] = (4 * frame.x - 5 > rng.logistic(size=3000)) * 1
    drawn = {"normal": frame.z, "levels": rng.choice(["a", "b"], 3000)}
    frame["z"] = drawn.get(usual, float(usual) if usual not in drawn else None)
    frame.loc[frame.x[frame.y == 1].nsmallest(rows).index, "z"] = rare
    model = jaxlr.sweep(*parts(frame), **options).model
    new = pd.DataFrame({"x": -0.5, "z": [frame.z[0], rare]})
    assert model.predict_proba(new).max() < 0.01


def test_indicators_are_penalised_on_their_own_scale_and_numbers_on_their_deviation():
    frame, rng = table(2000)
    frame = frame.assign(x=50 * frame.x, plan=rng.choice([*"abc"], 2000, p=[0.9, 0.06, 0.04]))
    model, numbers = jaxlr.fit(*parts(frame), l2=20), frame[["x", "z"]]
    X = np.hstack([numbers / numbers.std(ddof=0), pd.get_dummies(frame.plan)])
    expected = LogisticRegression(C=1 / 20, solver="newton-cholesky", tol=1e-12).fit(X, frame.y)
    np.testing.assert_allclose(
        model.coef * [*numbers.std(ddof=0), 1, 1, 1], expected.coef_[0], atol=1e-7
    )


def test_each_fold_is_penalised_as_a_fit_to_its_rows_would_be():
    frame, rng = table(600)
    frame = frame.assign(flag=np.arange(600) < 33, rare=np.arange(600) % 19 // 18 * frame.z)
    ids = rng.integers(3, size=600)
    result = jaxlr.sweep(*parts(frame), l2=[0.01], folds=ids)
    for fold in range(3):
        own = jaxlr.fit(*parts(frame[ids != fold]), l2=0.01)
        np.testing.assert_allclose(result.coef[fold, 0], own.coef, atol=1e-6)


def test_one_heavy_row_is_still_one_row():
    frame, rng = table(3000, 4)
    odd = frame.x[frame.y == 1].idxmin()
    frame.loc[odd, "z"] = np.nan
    weights = 1000 * np.where(frame.index == odd, 50, rng.uniform(1, 2, 3000))
    model = jaxlr.fit(*parts(frame), sample_weight=weights, columns=ColumnOptions(min_level_rows=0))
    assert 0 < model.coef[-1] <= 1


def copied_noise():
    frame, rng = table(700, 0)
    frame["shop"] = [f"s{k}" for k in rng.integers(100, size=700)]
    return pd.concat([frame] * 3).sample(frac=1, random_state=0).reset_index(drop=True)


def test_copies_stay_on_one_side(train):
    record = train(copied_noise())
    assert record["out_of_fold"]["roc_auc"] < 0.56
    assert "1,400 of 2,100 rows are copies" in str(record["findings"])
    undone = train(copied_noise(), "--no-auto-group")
    assert undone["out_of_fold"]["roc_auc"] > 0.6 and "copies" not in codes(undone)


def test_an_oversampled_array_scores_as_the_noise_that_it_is():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(500, 100)), np.arange(500) < 40
    rows = np.append(np.arange(500), rng.integers(40, size=420))
    with pytest.warns(JaxlrWarning, match="420 of 920 rows are copies"):
        kept = jaxlr.sweep(X[rows], y[rows], l2=[1], metric="roc_auc")
    split = jaxlr.sweep(X[rows], y[rows], l2=[1], metric="roc_auc", auto_group=False)
    assert kept.scores.mean() < 0.62 < 0.85 < split.scores.mean()


@pytest.mark.parametrize("kind", ["bool", "uint8", "int16", "float16", "float32", "sparse"])
def test_copies_are_found_in_any_kind_of_matrix(kind):
    rng = np.random.default_rng(0)
    X, y = np.tile(rng.random((200, 61)) < 0.15, (2, 1)), np.tile(rng.random(200) < 0.5, 2)
    with pytest.warns(JaxlrWarning, match="200 of 400 rows are copies"):
        jaxlr.sweep(csr_array(X) if kind == "sparse" else X.astype(kind), y, l2=[1])


def test_copies_under_new_ids_join_those_ids(train):
    frame = copied_noise().assign(customer_id=np.arange(2100))
    frame.loc[:5, "customer_id"] = 0
    assert train(frame)["out_of_fold"]["roc_auc"] < 0.56


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("levels", [2, 4, 9])
def test_rows_that_repeat_by_nature_are_split_as_usual(train, levels, noise):
    rng = np.random.default_rng(levels)
    cells = rng.integers(levels, size=(2000, 3))
    frame = pd.DataFrame(np.char.add("v", cells.astype(str)), columns=[*"abc"])
    frame["y"] = (cells.sum(1) - 1.5 * levels + 1 > noise * rng.logistic(size=2000)) * 1
    record = train(frame)
    assert record["validation"]["design"] == "kfold" and "copies" not in codes(record)


def people(count=200, rows=10, seed=0):
    frame, rng = table(count * rows, seed=seed)
    person = np.repeat(np.arange(count), rows)
    frame["y"] = (2 * rng.normal(size=count)[person] - 1 > rng.logistic(size=len(frame))) * 1
    return frame, person


@pytest.mark.parametrize(
    ("name", "form", "rows"),
    [
        ("email", "u{}@example.com", 10),
        ("contact", "u{}@example.com", 40),
        ("reach", "+44 20 7946 0{:03}", 40),
        ("household", "Family {}", 30),
        ("company", "Firm {}", 10),
        ("who", "N{}x", 10),
    ],
)
def test_a_column_that_names_the_cases_groups_them(train, tmp_path, name, form, rows):
    frame, person = people(rows=rows)
    frame[name] = [form.format(k) for k in person]
    record = train(frame)
    assert record["validation"]["group"] == name and record["out_of_fold"]["roc_auc"] < 0.56
    assert "--no-auto-group" in record["reading"][-1]
    assert form.format(7).lower() not in (tmp_path / "model.json").read_text().lower()
    with pytest.warns(JaxlrWarning) as warned:
        assert jaxlr.sweep(*parts(frame), metric="roc_auc").scores.mean(0).max() < 0.58
    assert any(f"same {name!r} are one case" in str(each.message) for each in warned)


@pytest.mark.parametrize(("name", "rows"), [("town", 14), ("c7", 40)])
def test_a_predictor_of_many_levels_stays_one(train, name, rows):
    frame, town = people(rows=rows)
    record = train(frame.assign(**{name: [f"T{k}" for k in town]}))
    assert record["validation"]["design"] == "kfold" and record["test"]["roc_auc"] > 0.7


def test_a_model_file_holds_no_label_of_a_few_rows():
    frame, rng = table(3000)
    frame["town"] = [f"t{k}" for k in rng.zipf(1.3, 3000)]
    frame["plan"] = ["solo", *rng.choice(["a", "b"], 2999)]
    frame["size"] = ["xs"] * 4 + [*rng.choice(["m", "l"], 2996)]
    encoders = jaxlr.fit(*parts(frame)).encoding.encoders
    assert frame.town.value_counts()[encoders["town"].levels].min() >= 10
    assert encoders["plan"].suffixes == ["=a", "=b"]
    assert encoders["size"].rows[-1] == 4 and encoders["size"].rates[-1] is None


def test_patience_does_not_flatter_the_scores():
    """On noise no honest score beats the base rate's, and the luckiest of many stops would."""
    gains = []
    for seed in range(2):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(120, 3)), np.arange(120) % 2
        solver = jaxlr.Descent(2.0, batch_size=8, epochs=40, patience=40)
        with warnings.catch_warnings(action="ignore"):
            gains.append(np.log(2) - jaxlr.sweep(X, y, l2=[0], solver=solver).scores.mean())
    assert np.mean(gains) < 0


def by_level(model):
    return {(row["column"], row["level"]): row for row in model.summary().rows}


def test_odds_ratios_are_against_a_named_baseline(data_file):
    frame = pd.read_csv(data_file("binary.csv"))
    X, y = frame.drop(columns="admit"), frame.admit
    rows = by_level(jaxlr.fit(X.astype({"rank": "category"}), y, l2=0))
    gpa, second = rows["gpa", None], rows["rank", "2"]
    ends = gpa["odds_ratio"], gpa["odds_lower"], gpa["odds_upper"]
    assert ends == pytest.approx((2.2345, 1.166, 4.282), abs=1e-3)
    assert (rows["gre", None]["unit"], round(rows["gre", None]["odds_ratio"], 3)) == (100, 1.254)
    assert (second["reference"], second["rows"], second["rate"]) == ("1", 151, 54 / 151)
    assert second["odds_ratio"] == pytest.approx(0.5089, abs=1e-4)

    ordered = X.assign(rank=pd.Categorical(X["rank"], [4, 3, 2, 1]))
    chosen = ColumnOptions(reference={"rank": 4})
    for l2 in (0, 1e-7):
        for model in jaxlr.fit(ordered, y, l2=l2), jaxlr.fit(X, y, l2=l2, columns=chosen):
            first = by_level(model)["rank", "1"]
            assert first["reference"] == "4"
            assert first["odds_ratio"] == pytest.approx(4.718, abs=2e-3)
    with pytest.raises(InputError, match="no level '7'"):
        jaxlr.fit(X, y, columns=ColumnOptions(reference={"rank": 7}))


def test_a_summary_adds_up_to_the_logit_and_ranks_whole_columns():
    frame, rng = table(4000, 0.6)
    level = rng.integers(12, size=4000)
    frame["y"] = (0.6 * frame.x + 2 * (level % 2) - 1 > rng.logistic(size=4000)) * 1
    frame["plan"] = [f"p{k:02}" for k in level]
    model = jaxlr.fit(*parts(frame), bootstrap=100)
    rows = model.summary().rows
    assert [row["column"] for row in rows] == ["plan"] * 11 + ["x", "z", "(intercept)"]
    effects = {row["level"] or row["column"]: row["coef"] for row in rows}
    logits = frame.plan.map(effects).fillna(0) + effects["x"] * frame.x + effects["z"] * frame.z
    np.testing.assert_allclose(logits + effects["(intercept)"], model.decision_function(frame))
    assert all(row["odds_lower"] < row["odds_ratio"] < row["odds_upper"] for row in rows)


def test_telco_effects_can_be_quoted(data_file, train, capsys):
    frame = pd.read_csv(data_file("Telco-Customer-Churn.csv")).rename(columns={"Churn": "y"})
    record = train(frame, "--reference", "Contract=Two year")
    rows = pd.DataFrame(record["coefficients"]).set_index("column")
    billing = rows.loc["PaperlessBilling"]
    assert (billing.level, billing.reference) == ("Yes", "No") and 1.3 < billing.odds_ratio < 1.5
    assert set(rows.reference["Contract"]) == {"Two year"}
    assert rows.unreliable["MonthlyCharges"] and not rows.unreliable["tenure"]
    assert any("MonthlyCharges" in finding["message"] for finding in record["findings"])
    assert "Month-to-month vs Two year" in capsys.readouterr().out


def test_a_curve_that_other_columns_determine_is_marked_too():
    frame, rng = table(2000)
    frame = frame.assign(near=frame.x + 0.02 * rng.normal(size=2000), y=frame.y | (frame.z > 1))
    model = jaxlr.fit(*parts(frame), l2=30, columns=ColumnOptions(curves=True))
    assert {row["column"] for row in model.summary().rows if row["unreliable"]} == {"x", "near"}


def test_the_terminal_shows_intervals_and_what_shares_are_of(train, capsys):
    frame, rng = table(500)
    train(frame.assign(w=rng.uniform(1, 9, 500)), "--weight", "w", "--l2", "0")
    shown = capsys.readouterr().out
    assert f"{frame.y.mean():.1%} of rows" in shown and "of weight" in shown
    assert "95% from" in shown and " p " in shown


@pytest.mark.parametrize("values", [[-9999], [999], [-1], [-9999, -8888]])
def test_a_code_is_found_and_can_be_declared(train, tmp_path, values):
    frame, rng = table(2000)
    is_code = rng.random(2000) < 0.08
    frame["x"] = np.where(is_code, rng.choice(values, 2000), 50 + 10 * frame.x).round(2)
    record = train(frame)
    assert codes(record) == ["code"] and "'x'" in record["findings"][0]["message"]
    assert f"--missing x={values[0]}." in record["findings"][0]["message"]
    with pytest.warns(JaxlrWarning, match="stands for unknown"):
        jaxlr.fit(*parts(frame))

    assert codes(train(frame, "--missing", *map(str, values))) == []
    declared = jaxlr.load(tmp_path).predict_proba(frame)
    blank = frame.assign(x=frame.x.mask(is_code))
    train(blank)
    np.testing.assert_array_equal(declared, jaxlr.load(tmp_path).predict_proba(blank))


def test_a_code_of_one_column_leaves_the_others_alone(train, tmp_path):
    frame, rng = table(500)
    frame["days off"] = np.where(rng.random(500) < 0.2, 999, rng.integers(30, size=500))
    frame["seconds"] = rng.integers(995, 1005, 500)
    assert train(frame)["findings"][0]["message"].endswith("give --missing 'days off=999'.")
    train(frame, "--missing", "Days Off=999")
    declared = jaxlr.load(tmp_path).predict_proba(frame)
    train(blank := frame.replace({"days off": {999: np.nan}}))
    np.testing.assert_array_equal(declared, jaxlr.load(tmp_path).predict_proba(blank))


def test_skewed_capped_and_mostly_zero_columns_hold_no_code():
    frame, rng = table(5000)
    heavy = rng.lognormal(0, 3, 5000).round()
    frame = frame.assign(heavy=heavy, capped=heavy.clip(0, 999), fee=(heavy > 9) * (900 + frame.z))
    with warnings.catch_warnings(action="error"):
        assert jaxlr.fit(*parts(frame)).converged


def test_the_positive_class_is_never_a_toss_up():
    X, order = np.random.default_rng(0).normal(size=(100, 1)), np.arange(100)
    for passes in (49, 51):
        y = np.where(order < passes, "pass", "fail")
        with pytest.raises(InputError, match="--positive"):
            jaxlr.fit(X, y)
        assert jaxlr.fit(X, y, positive="pass").positive == "pass"
    assert jaxlr.fit(X, np.where(order < 30, "pass", "fail")).positive == "pass"


def test_a_column_of_ones_stands_in_for_the_intercept():
    X, y = parts(table(300)[0])
    model, usual = (
        jaxlr.fit(X.assign(const=1.0), y, l2=0, fit_intercept=False),
        jaxlr.fit(X, y, l2=0),
    )
    np.testing.assert_allclose(model.coef, [*usual.coef, usual.intercept], atol=1e-7)
