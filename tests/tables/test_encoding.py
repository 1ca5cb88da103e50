import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy.stats import mannwhitneyu

from jaxlr.assess.describe import describe
from jaxlr.errors import InputError
from jaxlr.system import limits
from jaxlr.tables.dates import sortable_times
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.read import read_table
from jaxlr.tables.sampling import Sampling
from jaxlr.tables.saving import encoding_from_json, encoding_to_json
from jaxlr.tables.schema_inference import infer_schema
from jaxlr.tables.synthetic import churn_table, exam_scores
from jaxlr.tables.text import printable

RNG = np.random.default_rng(0)
ROWS = 200
Y = RNG.random(ROWS) < 0.4
MIXED = pd.DataFrame(
    {
        "x": np.where(RNG.random(ROWS) < 0.1, np.nan, RNG.normal(size=ROWS)),
        "flag": RNG.random(ROWS) < 0.5,
        "plan": RNG.choice(np.array(["a", "b", "c", None]), ROWS),
        "shop": [f"s{shop}" for shop in RNG.integers(90, size=ROWS)],
    }
)


def fit(table, y=None, weights=None, reference_level=False, counts=False, **options):
    parsed = infer_schema(table, ColumnOptions(**options)).parse(table)
    y = np.arange(len(parsed)) % 2 == 0 if y is None else y
    sampling = Sampling(counts=counts)
    encoding = Encoding.fit(parsed, y, weights, reference_level=reference_level, sampling=sampling)
    return encoding, encoding.training_matrix(parsed, y, weights, sampling=sampling)


def auc(scores, y):
    return mannwhitneyu(scores[y], scores[~y]).statistic / (y.sum() * (~y).sum())


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("n", RNG.permutation(ROWS), "id"),
        ("CustomerId", RNG.integers(10**6, size=ROWS), "id"),
        ("patient_id", np.arange(ROWS) // 10, "id"),
        ("ref", [f"{row:x}-k" for row in range(ROWS)], "id"),
        ("plan_id", np.arange(ROWS) % 4, "category"),
        ("paid", RNG.choice(10**6, ROWS, replace=False), "number"),
        ("x", RNG.normal(size=ROWS), "number"),
        ("x", np.arange(1, 9), "number"),
        ("x", [f"{row * 7}\xa0000,5" for row in range(1, 99)], "number"),
        ("x", ["NA"] * 5000 + ["1.5", "2.5"] + ["NA"] * 5000, "number"),
        ("zip", ["01234", "10001"] * 9, "category"),
        ("BillingZip", [10001, 94110] * 9, "category"),
        ("postal_code", [10001, 94110] * 9, "category"),
        ("income_by_zip", [10001, 94110] * 9, "number"),
        ("children", ["0", "1", "2", "3+"] * 9, "category"),
        ("size", pd.Categorical([1, 2, 3]), "category"),
        ("ticked", ["Y", None, None], "category"),
        ("day", pd.date_range("2024-01-01", periods=ROWS), "date"),
        ("day", ["31/01/2024", "01/02/2024"], "date"),
        ("note", [f"called about bill number {row}" for row in range(ROWS)], "free text"),
        ("day", ["31.01.2024", "01.02.2024"], "date"),
        ("SignupDate", [45322, 43890.5], "date"),
        ("created_at", [20240131, 20200229], "date"),
        ("joined", [45322, 43890], "date"),
        ("spend_to_date", [45322, 43890], "number"),
        ("days_since_update", [45322, 43890], "number"),
        ("votes_for_candidate", [45322, 43890], "number"),
        ("date_gap", [3, 400], "number"),
        ("income", [45322, 43890], "number"),
        ("host", ["10.0.0.1", "10.1.2.3"], "category"),
        ("age", ["07", *map(str, RNG.integers(10, 90, size=99))], "number"),
        ("wait", pd.to_timedelta(RNG.random(ROWS), "D"), "number"),
        ("weight", [f"{row}.5 kg" for row in range(ROWS)], "free text"),
        ("x", [0.1] * 3, "constant"),
        ("x", [None] * 3, "constant"),
    ],
)
def test_kinds(name, values, kind):
    (column,) = infer_schema(pd.DataFrame({name: values})).columns
    assert column.kind == kind
    assert bool(column.left_out) == (kind not in ("number", "category"))


def test_options_override_kinds_and_notes_say_why():
    frame = pd.DataFrame({"id": [1, 2, 3], "rank": [10, 2, 2], "x": [1.0, 2, 4]})
    frame["day"] = ["1970-01-02", "1970-01-03", None]
    assert "Left out, id (its name says so): 'id'" in infer_schema(frame).notes()
    encoding, _ = fit(frame, categorical=("Rank",), drop=("x",))
    assert encoding.feature_names == ["rank=2", "rank=10"]
    assert fit(frame, features=("id", "day"))[1].tolist() == [[1, 1], [2, 2], [3, 1.5]]


@pytest.mark.parametrize("values", [["1", "2", "3.5", "oops"], [1, 2, 3.5, np.inf]])
def test_a_stray_word_or_infinity_stops_training(values):
    with pytest.raises(InputError, match="'x', row 4"):
        infer_schema(pd.DataFrame({"x": values}))


def test_eu_na_and_none_are_three_levels_and_a_blank_is_missing(tmp_path):
    (tmp_path / "t.csv").write_text("region,x\nEU,1\nNA,2\nNone,3\n,4\n")
    frame = read_table(tmp_path / "t.csv")
    assert frame["region"].isna().tolist() == [False, False, False, True]
    encoding, X = fit(frame[["region"]])
    assert encoding.feature_names == [f"region={v}" for v in ("EU", "NA", "None", "(missing)")]
    assert np.array_equal(X, np.eye(4))


@pytest.mark.parametrize("reference_level", [False, True])
def test_an_unseen_level_scores_as_the_average_level_and_is_counted(reference_level):
    encoding, X = fit(
        pd.DataFrame({"c": list("aabc"), "x": [1, 2, 3, 6]}), None, None, reference_level
    )
    new, notes = encoding.transform(pd.DataFrame({"X": ["lots", "1"], "c": ["z", " A"]}))
    assert np.array_equal(new, [X.mean(axis=0), X[0]])
    assert (notes.unseen, notes.unreadable) == ({"c": 1}, {"x": 1})
    assert "2 cells" in (notes + notes).lines()[0]


def test_spellings_of_a_level_are_one_level():
    levels = ["Café", "Café", "CAFE\u0301 ", "café.", "12", "12", "12.0", "tea", "tea", "ｔｅａ"]
    assert fit(pd.DataFrame({"c": levels}), categorical=("c",))[1].sum(0).tolist() == [3, 4, 3]


def test_rare_levels_are_pooled_unless_pooling_is_off():
    frame = pd.DataFrame({"c": ["b"] * 200 + ["c"] * 200 + ["a", "d", "d"]})
    assert fit(frame)[0].feature_names == ["c=b", "c=c", "c=(rare)"]
    assert fit(frame, reference_level=True)[0].feature_names == ["c=c", "c=(rare)"]
    assert fit(frame, min_level_rows=0)[0].feature_names == ["c=a", "c=b", "c=c", "c=d"]


def test_feature_names_are_unique():
    encoding, _ = fit(pd.DataFrame({"c": ["a", "b"], "c=a": [1, 2]}))
    assert encoding.feature_names == ["c=a'", "c=b", "c=a"]
    assert encoding.sources == ["c", "c", "c=a"]


def test_rows_of_zero_weight_inform_nothing():
    train = np.arange(ROWS) < 150
    masked, X = fit(MIXED, Y, train.astype(float))
    alone, X_alone = fit(MIXED[train], Y[train])
    assert "shop (target encoded)" in masked.feature_names
    assert masked.encoders == alone.encoders
    assert np.array_equal(X[train], X_alone)
    assert np.array_equal(X[~train], alone.transform(MIXED[~train])[0])


def test_a_count_equals_a_repeated_row():
    weights = np.arange(ROWS) % 4
    rows = np.repeat(np.arange(ROWS), weights)
    weighted, repeated = fit(MIXED, Y, weights, counts=True)[0], fit(MIXED.iloc[rows], Y[rows])[0]
    assert weighted.transform(MIXED)[0] == pytest.approx(repeated.transform(MIXED)[0])


def test_a_target_encoding_is_the_smoothed_log_odds_less_those_of_all_rows():
    frame, y = pd.DataFrame({"c": list("aaaabbbb")}), np.array([1, 1, 1, 0, 0, 0, 0, 0], bool)
    encoding, _ = fit(frame, y, max_one_hot_levels=1, min_level_rows=4)
    expected = np.log([(3 + 7.5) / (1 + 12.5), 7.5 / (4 + 12.5)]) - np.log(3 / 5)
    assert encoding.transform(frame)[0][[0, -1], 0] == pytest.approx(expected)


def test_target_encoding_finds_real_signal_and_none_in_random_levels():
    rng = np.random.default_rng(1)
    noise, real = rng.integers(5000, size=20_000), rng.integers(100, size=20_000)
    y = rng.random(20_000) < real / 100
    _, X = fit(pd.DataFrame({"noise": noise, "real": real}), y, categorical=("noise", "real"))
    assert auc(X[:, 0], y) == pytest.approx(0.5, abs=0.02)
    assert auc(X[:, 1], y) > 0.8


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table, pd.DataFrame.convert_dtypes])
def test_every_kind_of_table_gives_the_same_matrix(convert):
    assert np.array_equal(fit(convert(MIXED), Y)[1], fit(MIXED, Y)[1])


def test_only_complete_numbers_are_plain():
    parsed = infer_schema(MIXED[["x", "flag"]]).parse(MIXED)
    assert not parsed.is_plain
    assert parsed.take(np.flatnonzero(MIXED["x"].notna())).is_plain
    assert not infer_schema(MIXED[["plan"]]).parse(MIXED).is_plain


def test_a_saved_encoding_transforms_bit_for_bit_also_from_text():
    encoding, _ = fit(MIXED, Y)
    loaded = encoding_from_json(json.loads(json.dumps(encoding_to_json(encoding), allow_nan=False)))
    as_text = MIXED.map(str, na_action="ignore")
    assert np.array_equal(loaded.transform(as_text)[0], encoding.transform(MIXED)[0])


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.pop("columns"),
        lambda saved: saved["encoders"].pop(),
        lambda saved: saved["encoders"].reverse(),
        lambda saved: saved["encoders"][0].update(fill=float("nan")),
        lambda saved: saved["encoders"][2].update(slots=[9, 9, 9, 9]),
        lambda saved: saved["encoders"][3]["effects"].append(0.5),
        lambda saved: saved["columns"][0].update(name=3),
        lambda saved: saved.update(origin=None),
    ],
)
def test_a_damaged_encoding_is_refused(damage):
    saved = encoding_to_json(fit(MIXED, Y)[0])
    damage(saved)
    with pytest.raises(InputError, match="damaged"):
        encoding_from_json(saved)


@pytest.mark.parametrize(("limit", "cause"), [("MAX_BYTES", "200 rows"), ("MAX_LEVELS", "'shop'")])
def test_limits_name_the_size(monkeypatch, limit, cause):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(InputError, match=cause):
        fit(MIXED, Y)


@pytest.mark.parametrize(
    "times",
    [
        ["2023-12-31", "2024-01-02T10:00:00+02:00", "2024-01-02 09:00"],
        ["13/01/2024", "01.02.2024 09:30", "2/2/2024"],
        ["12/31/23", "1/2/24 9:00 AM", "1/2/24 1:00 PM"],
        ["31-Dec-2023", "02-Jan-2024", "01-Feb-2024"],
        ["2023年12月31日", "2024年1月2日", "2024/2/1"],
        pd.date_range("2024-01-01", periods=3, tz="Asia/Tokyo"),
        ["9", "10", "11"],
    ],
)
def test_times_sort_in_time_order(times):
    assert (np.diff(sortable_times(pd.Series(times))) > 0).all()


def test_dates_that_read_two_ways_are_refused():
    with pytest.raises(InputError, match="day or the month first"):
        sortable_times(pd.Series(["01/02/2024", "03/01/2024"]))


def test_describe():
    frame = pd.DataFrame({"id": range(6), "x": [1, 1, 2, 3, None, 8], "c\x1b": list("aabbab")})
    frame["y"] = ["no", "no", "yes", "no", None, "yes"]
    description = describe(frame, "y")
    assert (description.positives, description.unlabelled, description.duplicate_rows) == (2, 1, 1)
    _, x, c = description.columns
    assert (x.mean, x.missing_rate, x.auc) == pytest.approx((3, 1 / 6, 5 / 6))
    assert c.levels == {"a": 3, "b": 3}
    assert "2 'yes' (positive, 40.0%)" in str(description)
    assert "\x1b" not in str(description)


def test_printable_escapes_controls_only():
    assert printable("é\x1b[2J\u202e\n流") == "é\\x1b[2J\\u202e\\n流"


def test_the_churn_table_has_eight_features_and_an_auc_near_085():
    frame = churn_table(20_000)
    y = (frame.pop("churn") == "yes").to_numpy()
    encoding, X = fit(frame, y, reference_level=True)
    assert (encoding.schema.id_columns, len(set(encoding.sources))) == (["customer_id"], 8)
    scores = sm.Logit(y, sm.add_constant(X)).fit(disp=False).predict()
    assert auc(scores, y) == pytest.approx(0.85, abs=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_exam_scores_are_not_separable(seed):
    frame = exam_scores(seed)
    result = sm.Logit(frame.pop("admitted"), sm.add_constant(frame)).fit(disp=False)
    assert result.mle_retvals["converged"]
    assert 0.1 < -result.llf / 100 < 0.4


@pytest.mark.parametrize(
    ("blanks", "options", "has_indicator"),
    [
        (1, {}, False),
        (2, {}, False),
        (3, {}, True),
        (1, {"min_level_rows": 0}, True),
        (1, {"weights": np.full(ROWS, 5), "counts": True}, True),
    ],
)
def test_a_blank_in_one_or_two_cases_gets_no_indicator(blanks, options, has_indicator):
    x = np.sin(np.arange(ROWS))
    table = pd.DataFrame({"x": np.where(np.arange(ROWS) < blanks, np.nan, x)})
    encoding, X = fit(table, Y, **options)
    assert encoding.feature_names == ["x", "x (missing)"][: 1 + has_indicator]
    assert X[0, 0] == pytest.approx(x[blanks:].mean())
    assert encoding.transform(table)[1].blank["x"] == (0 if has_indicator else blanks)
