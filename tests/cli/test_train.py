"""`jaxlr train`, judged by the files that it writes."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from tests.cli.test_support import CONFIGS, customers, predict, read_json, run, train

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def coefficients(record, key="coef"):
    return {row["feature"]: row[key] for row in record["coefficients"]}


def report():
    """Without the tags that only set words in another type."""
    return html.unescape(re.sub("</?(b|code)>", "", Path("run/report.html").read_text("utf-8")))


def test_telco_reaches_a_mean_test_auc_of_083_over_ten_seeds(data_file):
    path, aucs = data_file("Telco-Customer-Churn.csv"), []
    for seed in range(10):
        assert run("train", path, "--target", "Churn", "--seed", seed, "--out", "run").status == 0
        aucs.append(read_json("run/metrics.json")["test"]["roc_auc"])
    assert np.mean(aucs) >= 0.83
    assert len(set(aucs)) == 10
    scored = predict(path)
    assert list(scored) == ["customerID", "probability", "prediction"]
    assert scored.customerID.equals(pd.read_csv(path).customerID)
    assert scored.probability.mean() == pytest.approx(0.265, abs=0.01)


def test_the_demo_trains_sweeps_rates_and_checks_a_gradient():
    result = run("demo")
    assert (result.status, result.err) == (0, "")
    record = read_json("jaxlr-demo/metrics.json")
    assert record["rows"] == 50_000
    assert record["test"]["roc_auc"] > 0.83
    assert record["findings"] == []
    assert "loss above the optimum" in result.out
    assert re.search(r"churn +ok", result.out)


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(CONFIGS.glob("*.toml")) if "[[experiment]]" not in path.read_text()],
    ids=lambda path: path.stem,
)
def test_each_example_configuration_trains(path):
    record = train(customers(), "--config", path)
    assert record["test"]["roc_auc"] > 0.8
    assert record["findings"] == []


def test_a_flag_overrides_the_file_and_the_reports_settings_repeat_the_run():
    first = train(customers(), "--config", CONFIGS / "churn.toml", "--costs", 1, 2, "--seed", 3)
    assert (first["settings"]["costs"], first["settings"]["one_standard_error"]) == ([1, 2], True)
    Path("again.toml").write_text(re.search("<pre>(.*)</pre>", report(), re.S)[1])
    again = train(customers(), "--config", "again.toml")
    assert (again["test"], again["coefficients"]) == (first["test"], first["coefficients"])


@pytest.mark.parametrize(
    ("flags", "design", "splits"),
    [
        ((), "kfold", 5),
        (("--design", "holdout"), "holdout", 1),
        (("--design", "repeated", "--repeats", 5), "repeated", 5),
        (("--group", "customer_id"), "grouped", 5),
    ],
)
def test_each_design_validates_and_tests(flags, design, splits):
    record = train(customers(), *flags)
    assert (record["validation"]["design"], record["validation"]["splits"]) == (design, splits)
    assert record["training_rows"] + record["test"]["rows"] == 1000
    assert record["validation"]["metrics"]["roc_auc"]["mean"] > 0.8
    assert ("Between splits" in report()) == (splits > 1)


def test_the_time_design_tests_on_the_latest_rows():
    table = customers().assign(day=pd.date_range("2020-01-01", periods=1000)[::-1])
    table.loc[:149, "usage"] = 100 - table.usage  # the latest rows follow the opposite rule
    record = train(table, "--time", "day")
    assert record["validation"]["design"] == "time"
    assert record["test"]["roc_auc"] < 0.5 < 0.8 < record["out_of_fold"]["roc_auc"]
    assert not any(name.startswith("day") for name in coefficients(record))


def test_a_group_beside_a_time_counts_only_in_intervals():
    table = pd.concat([customers(250)] * 4).assign(day=np.arange(1000))
    found, named = (train(table, "--time", "day", *f) for f in ((), ("--group", "customer_id")))
    assert found["test"] == named["test"] and named["validation"]["design"] == "time"
    assert "are one case, in intervals." in found["reading"][-1]
    assert "time by “day”" in report() and "“customer_id” can lie on both sides" in report()
    assert re.search(r"\(the group\): 'customer_id'.*\(the time\): 'day'", report(), re.S)


def test_an_id_that_repeats_keeps_its_rows_on_one_side():
    table = pd.concat([customers(250)] * 4)
    table.insert(0, "order_id", np.arange(1000) % 500)
    table.insert(0, "account_id", np.arange(1000) % 2)
    record = train(table)
    validation = record["validation"]
    assert (validation["design"], validation["group"]) == ("grouped", "customer_id")
    assert all(count % 4 == 0 for count in record["test"]["confusion"].values())


def test_the_test_rows_features_inform_nothing():
    table = customers().assign(day=pd.date_range("2020-01-01", periods=1000))
    table.loc[::50, "age"] = np.nan
    table = table.drop(columns="noise")
    first = train(table, "--time", "day", out="first")
    table.loc[850:, ["usage", "age"]] = table.loc[850:, ["age", "usage"]].to_numpy() * 100
    second = train(table, "--time", "day", out="second")
    assert first["test"]["roc_auc"] != second["test"]["roc_auc"]
    for key in ("coefficients", "threshold", "sweep", "out_of_fold", "findings"):
        assert first[key] == second[key]
    assert predict(model="first/model.json").equals(predict(model="second/model.json"))


def test_the_test_rows_labels_inform_nothing():
    table = customers().assign(day=pd.date_range("2020-01-01", periods=1000))
    first = train(table, "--time", "day")
    table.loc[850:, "churn"] = table.churn[850:].map({"yes": "no", "no": "yes"})
    second = train(table, "--time", "day")
    assert first["test"]["roc_auc"] == pytest.approx(1 - second["test"]["roc_auc"])
    for key in ("columns", "coefficients", "threshold", "sweep", "out_of_fold", "findings"):
        assert first[key] == second[key]


def test_five_thousand_random_levels_do_not_raise_the_cross_validated_score():
    table = customers(10_000)
    table["noise"] = [f"town {n % 5000}" for n in np.random.default_rng(1).permutation(10_000)]
    record = train(table, "--categorical", "noise", "--test-share", 0)
    true_logits = 0.15 * table.usage - 0.125 * table.age
    best_possible = roc_auc_score(table.churn == "yes", true_logits)
    assert any(name.startswith("noise") for name in coefficients(record))
    assert record["out_of_fold"]["roc_auc"] == pytest.approx(best_possible, abs=0.002)


def test_a_weight_column_counts_as_repeated_rows_and_is_no_feature():
    table, flags = customers(850), ("--l2", 1, "--test-share", 0)
    counts = np.where(table.churn == "yes", 2, 1) * (table.index < 670)
    weighted = train(table.assign(count=counts), "--weight", "count", *flags)
    repeated = train(table.loc[table.index.repeat(counts)], *flags)
    assert weighted["test"] is None
    assert "Left out, number (the weight): 'count'" in weighted["reading"]
    assert "10% of the weight reaches" in weighted["terminal"]
    assert weighted["positive_rate"] == pytest.approx(repeated["positive_rate"])
    assert coefficients(weighted) == pytest.approx(coefficients(repeated), rel=1e-5)


@pytest.mark.parametrize("flags", [("--class-weight", "balanced"), ("--undersample", 0.4)])
def test_rebalanced_probabilities_keep_the_base_rate(flags):
    plain, record = train(customers()), train(customers(), *flags)
    assert coefficients(record) != pytest.approx(coefficients(plain), rel=1e-3)
    assert predict().probability.mean() == pytest.approx(record["positive_rate"], abs=0.02)


def test_threshold_rules_hold_on_the_validation_rows():
    best = train(customers())
    assert best["out_of_fold"]["f1"] >= max(row["f1"] for row in best["threshold_table"])
    assert 0.95 <= train(customers(), "--min-recall", 0.95)["out_of_fold"]["recall"] < 0.97
    assert 0.8 <= train(customers(), "--min-precision", 0.8)["out_of_fold"]["precision"] < 0.82
    costly = train(customers(), "--costs", 1, 9)
    rows = [costly["out_of_fold"]["confusion"], *costly["threshold_table"]]
    assert np.argmin([row["false_positive"] + 9 * row["false_negative"] for row in rows]) == 0
    scored = predict()
    assert (scored.prediction == "yes").equals(scored.probability >= costly["threshold"])


def test_costs_are_reported_beside_those_of_using_no_model():
    table = customers()
    record = train(table, "--costs", 50, 400)
    assert "the least cost, at 50 a false alarm and 400 a miss" in record["terminal"]
    assert f"cost {record['test']['cost']['per_row']:.4g} a row" in report()
    least = min(row["cost"]["per_row"] for row in record["threshold_table"])
    assert record["out_of_fold"]["cost"]["per_row"] <= least

    assert run("evaluate", "run", "table.csv", "--out", "scores.json").status == 0
    left, flagged = table.churn == "yes", predict().prediction == "yes"
    assert read_json("scores.json")["cost"] == pytest.approx(
        {
            "per_row": (50 * (flagged & ~left) + 400 * (left & ~flagged)).mean(),
            "flagging_all": 50 * (~left).mean(),
            "flagging_none": 400 * left.mean(),
        }
    )


def test_a_warning_reaches_the_report():
    table = customers()
    table.loc[1000] = ["Total", table.usage.sum(), None, None, None]
    (warning,) = train(table)["warnings"]
    assert "totals row" in warning
    assert warning in report()


def test_the_demo_leaves_a_users_own_churn_table_alone():
    Path("churn.csv").write_text("mine")
    assert run("demo", "--out", ".").status == 2
    assert Path("churn.csv").read_text() == "mine"


def test_firth_gives_the_published_estimates_under_separation(data_file):
    flags = "--target", "HG", "--firth", "--test-share", 0, "--out", "run"
    assert run("train", data_file("endometrial.csv"), *flags).status == 0
    published = {"(intercept)": 3.77456, "NV": 2.929273, "PI": -0.03475176, "EH": -2.604164}
    assert coefficients(read_json("run/metrics.json")) == pytest.approx(published, rel=1e-5)
    assert "Firth’s" in report()


def test_the_lasso_zeroes_noise_and_draws_its_path():
    record = train(customers(), "--lasso", "--one-standard-error")
    assert coefficients(record)["noise"] == 0 < coefficients(record)["usage"]
    assert "L1 path: 2 of 3 columns kept" in report()
    assert "one-standard-error rule" in report() and "one-standard-error rule" in record["terminal"]


def test_bootstrap_intervals_cover_the_true_coefficients():
    record = train(customers(), "--bootstrap", 100, "--l2", 1)
    lower, upper = coefficients(record, "lower"), coefficients(record, "upper")
    for name, true in {"usage": 0.15, "age": -0.125, "noise": 0}.items():
        assert lower[name] < true < upper[name] < lower[name] + 0.5
    assert "100 bootstrap refits" in report()
    assert "give --bootstrap" not in report() and "train with --l2 0" in report()


def test_leakage_reaches_the_terminal_the_metrics_and_the_report():
    table = customers().rename(columns={"noise": "refund"})
    record = train(table.assign(refund=table.refund + 10 * (table.churn == "yes")))
    (finding,) = record["findings"]
    assert (finding["code"], finding["columns"]) == ("leakage", ["refund"])
    assert f"leakage: {finding['message']}" in " ".join(record["terminal"].split())
    assert finding["message"] in report()
    assert "<h1>Do not trust" in report()
    assert record["warnings"] == []  # such as to try a smaller penalty


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OSError(28, "No space left on device"), 2, "run: No space left on device"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_a_failed_write_leaves_the_earlier_run_whole(monkeypatch, error, status, message):
    train(customers())
    before = {path.name: path.read_bytes() for path in Path("run").iterdir()}
    assert before.keys() == {"model.json", "metrics.json", "report.html"}

    def fail(record):
        raise error

    monkeypatch.setattr("jaxlr.cli.commands.train.render", fail)
    result = run("train", "table.csv", "--target", "churn", "--seed", 1, "--out", "run")
    assert result == (status, "", f"error: {message}.\n")
    assert {path.name: path.read_bytes() for path in Path("run").iterdir()} == before


def test_repeated_splits_count_each_row_once():
    record = train(customers(400), "--design", "repeated", "--repeats", 40, "--l2", 1)
    assert sum(record["out_of_fold"]["confusion"].values()) == record["training_rows"] == 340


def test_parts_decide_their_number_formats_together():
    table = customers().assign(usage=lambda table: table.usage.map("{:.3f}".format))
    table.loc[0, "usage"] = "50.5"
    for name, part in (("a.csv", table[:500]), ("b.csv", table[500:])):
        part = part.assign(usage=part.usage.str.replace(".", ","))
        part.round().astype({"age": int, "noise": int}).to_csv(name, sep=";", index=False)
    result = run("train", "a.csv", "b.csv", "--target", "churn", "--out", "run", "--l2", 1)
    assert result.status == 0, result.err
    assert read_json("run/model.json")["mean"][0] == pytest.approx(50, abs=2)
