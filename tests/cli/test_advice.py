"""What `jaxlr train` tells its reader to do: thresholds, remedies and commands that work."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlr
from jaxlr.cli import config
from jaxlr.cli.parser import build_parser
from jaxlr.jobs.settings import TrainSettings
from jaxlr.report.drivers import drivers
from tests.cli.test_support import customers, predict, read_json, run, train
from tests.cli.test_train import report


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_terminal_runs_from_the_verdict_to_a_command_that_works():
    first, *_, last = train(customers(), out="my run")["terminal"].splitlines()
    assert first == "The model predicts “churn” well."
    customers(50).to_csv("NEW.csv", index=False)
    assert run(*shlex.split(last)[1:]).status == 0
    assert len(pd.read_csv("scores.csv")) == 50


def test_top_share_flags_that_share():
    record = train(customers(), "--top-share", 0.1)
    counts = record["out_of_fold"]["confusion"]
    assert counts["true_positive"] + counts["false_positive"] == 85
    assert (predict().prediction == "yes").mean() == pytest.approx(0.1, abs=0.015)
    assert "the likeliest 10% of rows" in report()


def test_the_printed_threshold_gives_the_models_own_cut():
    record = train(customers(), "--l2", 1e4, "--top-share", 0.5)
    printed = re.search(r"Threshold ([\d.]+),", record["terminal"])[1]
    assert f"probability is {printed} or more" in report()
    own = run("predict", "run", "table.csv")
    assert run("predict", "run", "table.csv", "--threshold", printed) == own
    assert 0.2 < (predict().prediction == "yes").mean() < 0.8
    assert run("predict", "run", "table.csv", "--threshold", printed[:5]) != own


def test_a_threshold_that_does_not_carry_over_to_the_last_fit_is_pointed_out():
    record = train(customers(), "--l2", 1e7, "--top-share", 0.5)
    assert "flags 50% of rows in validation, but 100% in the test" in report()
    assert "Check this first: The threshold" in record["terminal"]


def test_the_reports_command_repeats_a_run_of_parts_in_their_order():
    table = customers().assign(plan=["pay as you go", "it's free"] * 500)
    table[:500].to_csv("south.csv", index=False)
    table[500:].to_csv("north 1.csv", index=False)
    Path("job.toml").write_text('target = "churn"\nreference = {plan = "pay as you go"}\nseed = 4')
    parts = ["south.csv", "north 1.csv"]
    assert run("train", *parts, "--config", "job.toml", "--out", "run").status == 0
    first = read_json("run/metrics.json")
    Path("job.toml").unlink()
    words = shlex.split(re.search(">jaxlr (train .*)</p>", report())[1])
    assert words[1:3] == parts and run(*words).status == 0
    again = read_json("run/metrics.json")
    assert all(again[key] == first[key] for key in ("settings", "test", "coefficients"))


@pytest.mark.parametrize(
    "values",
    [
        {},
        {
            "target": "-y",
            "missing": [-1e-5, 9999, "a b=-1"],
            "l2": [0, 0.1234567890123, 1e22],
            "seed": 0,
        },
        {"standardize": False, "lasso": True, "test_share": 0, "header_row": 0, "separator": " "},
        {"reference": {"-a b": "x=1", "c": "d"}, "drop": ["", "e f"], "costs": [1, 2.5]},
        {"bounds": {"a": "-1:"}, "penalty_factor": {"b": 0}, "increasing": ["c"], "offset": "d"},
        {"curves": True, "interactions": "auto"},
        {"interactions": ["a:b", "c d:e"]},
    ],
)
def test_settings_survive_the_way_through_flags(values):
    settings = config.build(TrainSettings, values)
    flags = build_parser().parse_args(["train", "table.csv", *config.as_flags(settings)])
    assert config.train_settings(flags) == settings


def test_a_bounded_run_is_reported_and_repeated_by_its_command_and_its_settings():
    flags = "--l2", 0, "--increasing", "age", "--bounds", "usage=-1:0.1", "--offset", "noise"
    first = train(customers().assign(visits=np.arange(1000) % 7), *flags)
    assert "Columns with no effect: “age”." in report() and "include “noise”" in report()
    Path("again.toml").write_text(re.search("<pre>(.*)</pre>", report(), re.S)[1])
    from_file = "train", "table.csv", "--config", "again.toml", "--out", "run"
    for words in (shlex.split(first["commands"]["train"])[1:], from_file):
        assert run(*words).status == 0
        assert read_json("run/metrics.json")["coefficients"] == first["coefficients"]


def separated():
    return customers().assign(churn=lambda t: np.where(t.usage > t.age + 12, "yes", "no"))


def test_a_fit_without_an_optimum_is_ruled_out_with_flags_as_the_remedy():
    separated().to_csv("table.csv", index=False)
    result = run("train", "table.csv", "--target", "churn", "--l2", 0, "--out", "run")
    assert result.out.startswith("Do not use this model of “churn” yet: its fit has no optimum.")
    assert '<header class="bad">' in report() and "jaxlr predict run" not in result.out
    for text in (" ".join(result.out.split()), report()):
        assert "give --firth" in text and not re.search("=True|l2=", text)


def test_the_remedies_lead_from_separation_and_repeated_levels_to_p_values():
    table = customers().assign(phone=["no", "yes", "yes", "yes"] * 250)
    table["lines"] = ["none", "one", "one", "two"] * 250
    table.loc[table.index[table.churn == "no"][:6], "age"] = np.nan
    table.to_csv("table.csv", index=False)
    result = run("train", "table.csv", "--target", "churn", "--l2", 0)
    assert (result.out + result.err).count("separated") == 1
    assert "separated ('age (missing)')" in result.out and "--firth" in result.out
    (warning,) = train(table, "--firth")["warnings"]
    assert warning.endswith("For p-values, drop 'phone'.")
    record = train(table, "--firth", "--drop", "phone")
    assert all(0 <= row["p_value"] <= 1 for row in record["coefficients"])


def test_python_gets_arguments_and_only_remedies_not_yet_taken():
    table = separated()
    X, y = table[["usage", "age"]], table.churn
    with pytest.warns(jaxlr.ConvergenceWarning, match="give firth=True, or a penalty such as l2=1"):
        jaxlr.fit(X, y, l2=0)
    assert "bootstrap=200" in jaxlr.fit(X, y).inference.withheld
    assert "bootstrap" not in jaxlr.fit(X, y, bootstrap=20).inference.withheld


@pytest.mark.parametrize("flags", [("--l2", 1), ("--firth",)])
def test_a_finite_fit_is_not_told_to_become_one(flags):
    table = customers()
    table["plan"] = np.where((table.churn == "yes") & (table.index < 120), "gold", "basic")
    (finding,) = train(table, *flags)["findings"]
    assert re.search("rows where plan is (not 'basic'|'gold') are", finding["message"])
    assert not re.search("penalty|firth", finding["message"], re.I)
    assert '<header class="good">' in report()


def test_each_rate_has_a_labelled_curve_and_a_descent_far_from_the_optimum_is_ruled_out():
    record = train(customers(), "--learning-rate", 0.001, 0.002, "--epochs", 200, "--l2", 1)
    assert "rate 0.001</span>" in report() and "rate 0.002 (chosen)</span>" in report()
    assert record["terminal"].startswith("Do not use")
    assert not re.search("QuasiNewton|standardi[sz]e", record["terminal"])


def test_bands_hold_the_observed_rates_by_weight_and_none_from_few_rows():
    table = customers().assign(
        calls=np.minimum(np.arange(1000) % 7, 2), stray=np.arange(1000) // 995, worth=[1, 3] * 500
    )
    table["day"] = pd.date_range("2020-01-01", periods=1000)[np.arange(1000) * 7 % 500]
    table.loc[::10, "age"] = np.nan
    features = "--features", "age", "calls", "stray", "day"
    record = train(table, "--test-share", 0, "--weight", "worth", "--l2", 1, *features)
    bands, left = record["bands"], table.churn == "yes"
    assert [band["level"] for band in bands["calls"]] == ["0", "1", "2"]
    assert [band["rows"] for band in bands["stray"]] == [995]
    assert re.fullmatch(r"before 2020-0[34]-\d\d", bands["day"][0]["level"])
    slope = next(row["coef"] for row in record["coefficients"] if row["feature"] == "age")
    known = table.dropna()
    for band in bands["age"][1:-1]:
        inside = table.age.between(*map(float, band["level"].split(" to ")), inclusive="left")
        mean = np.average(table.age[inside], weights=table.worth[inside])
        assert band["rows"] == inside.sum()
        assert band["rate"] == pytest.approx(np.average(left[inside], weights=table.worth[inside]))
        centre = np.average(known.age, weights=known.worth)
        assert band["log_odds"] == pytest.approx(slope * (mean - centre))
    assert sum(band["rows"] for band in bands["age"]) == 900
    assert not re.search(r"% of rows(?!, [\d.]+% of weight)", report() + record["terminal"])


def test_curves_are_advised_then_drawn_with_pairs_and_target_encoded_levels():
    table, rng = customers(3000), np.random.default_rng(1)
    table["noise"] = np.where(table.churn == "yes", 3, 1) * table.noise
    towns = rng.integers(0, 50, 3000) + 10 * (table.churn == "yes")
    table["town"] = [f"town {number}" for number in towns]
    straight = train(table)
    (advice,) = straight["advice"]
    assert advice in report() and advice in " ".join(straight["terminal"].split())

    record = train(table, "--curves", "--interactions", "usage:age")
    entries = {entry.column: entry for entry in drivers(record, 9)}
    (pair,) = entries.keys() - set(table)
    assert "depends on the other" in entries[pair].effect and pair in entries["age"].notes[0]
    for chart in entries["noise"].charts:  # both tails churn more than the middle
        y = [value for value in chart.lines[-1].y if value is not None]
        assert min(y[0], y[-1]) > 2 * min(y)
    assert re.search(r"from [\d.]+ to [\d.]+ (lowers|divides) the odds", entries["age"].effect)
    assert "Effect on the odds" in report() and "Observed rate, %" in report()
    assert len(entries["town"].bars) == 10
    (town,) = (row for row in record["coefficients"] if row["column"] == "town")
    assert town["odds_ratio"] is None
    for bar in entries["town"].bars:
        assert (bar.log_odds > 0) == (int(bar.level.split()[1]) >= 50)
        assert f"<span>{bar.level} " in report()


def test_effects_that_mislead_are_marked_in_the_report_and_beside_reasons():
    table = customers()
    table["town"] = [
        f"town {number}" for number in np.random.default_rng(1).integers(60, size=1000)
    ]
    table["rises"] = table.usage + 5 * table.noise.to_numpy()[::-1] - 3 * (table.churn == "yes")
    record = train(table)
    entries = {entry.column: entry for entry in drivers(record, 9)}
    assert "came out backwards" in entries["town"].effect and not entries["town"].bars
    assert entries["rises"].bars[0].rate < entries["rises"].bars[-1].rate
    assert re.search("lowers the odds.* rates run the other way", entries["rises"].effect)
    assert "other way" not in entries["usage"].effect + entries["age"].effect
    assert (
        "names 'town' may point the wrong way"
        in run("predict", "run", "table.csv", "--reasons", 2).err
    )
    assert "wrong way" not in run("predict", "run", "table.csv").err


def test_a_level_that_repeats_a_stronger_columns_is_drawn_once():
    table = customers()
    offline = table.usage < 42
    table["line"] = np.where(offline, "offline", np.where(table.age < 40, "cable", "fibre"))
    table["films"] = np.where(offline, "offline", np.where(table.noise < 0, "basic", "extra"))
    line, films = drivers(train(table.drop(columns=["usage", "age", "noise"])), 2)
    assert [bar.level for bar in line.bars] == ["cable", "fibre", "offline"]
    assert [bar.level for bar in films.bars] == ["basic", "extra"]
    assert "same rows as “offline” in line" in films.notes[0]
