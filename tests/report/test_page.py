"""The page, from the record of a real run and from variations on it."""

import copy
import math
import re
import subprocess
import sys
import tomllib
from contextlib import chdir
from html import unescape
from html.parser import HTMLParser

import pytest

from jaxlr.jobs.results import RunRecord, Scores
from jaxlr.report.charts import Axis, Chart, Line, sweep_charts
from jaxlr.report.choice import training_charts
from jaxlr.report.drivers import drivers
from jaxlr.report.overview import overview
from jaxlr.report.page import render
from jaxlr.report.scales import Scale, lay_out
from tests.cli.test_support import CONFIGS, customers, train

NAMES = {"usage": "<script>alert(1)</script>", "age": "$x$ {{ 7 * 7 }}", "noise": "工龄\u202e"}


class Page(HTMLParser):
    def __init__(self, record):
        super().__init__()
        self.source, self.tags, self.attributes, self.text = render(record), set(), set(), ""
        self.feed(re.sub("<style>.*</style>", "", self.source, flags=re.S))
        assert not re.search(r"\b(nan|inf|None)\b", self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(dict(attrs))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("report")):
        return train(customers().rename(columns=NAMES), "--lasso")


@pytest.fixture
def record(trained):
    return copy.deepcopy(trained)


def swept(rates, l2s, scores, best=0):
    return {
        "metric": "log_loss",
        "candidates": {"learning_rate": rates, "l1": [0.0] * len(l2s), "l2": l2s},
        "mean": scores,
        "usable": [score is not None for score in scores],
        "best": best,
        "path": None,
    }


def test_the_record_has_the_keys_that_its_type_lists(record):
    assert record.keys() - {"terminal"} == RunRecord.__required_keys__
    assert record["test"].keys() == Scores.__required_keys__


def test_the_page_runs_from_the_verdict_to_the_settings(record):
    text = Page(record).text
    parts = [
        *("The model predicts “churn” well", "What it is worth", "What to do next"),
        *("What matters most", f"{record['test']['roc_auc']:.3f}", "Findings", "Observed rate"),
        *("Odds ratio", "Choosing a threshold", "Gains", "false positive rate", "Calibration"),
        *("Confusion matrix", "Score against L1 penalty", "L1 path", "Between splits"),
        *("How the data was read", "jaxlr train table.csv --target churn --lasso", "lasso = true"),
    ]
    assert "Loss curve" not in text
    assert sorted(parts, key=text.index) == parts


def test_names_stay_text_and_nothing_is_fetched(record):
    markup = '"><img src=x>'
    commands = dict.fromkeys(("train", "predict"), f"--drop {markup} 5%")
    said = {"warnings": [markup], "advice": [markup], "commands": commands}
    page = Page(record | {"target": markup, "positive": markup, "data": markup} | said)
    assert not page.tags & {"script", "img", "link", "a"}
    assert not page.attributes & {"src", "href"}
    assert "url(" not in page.source
    assert all(name in page.text for name in (NAMES["usage"], NAMES["age"], r"工龄\u202e", markup))
    assert "\u202e" not in page.source


@pytest.mark.parametrize("code", ["leakage", "diverged", "oscillating", "flat", "no_signal"])
def test_a_grave_finding_overrules_a_good_score(record, code):
    record["findings"] = [{"code": code, "columns": [], "message": "Why."}]
    assert "<h1>Do not " in Page(record).source


def test_a_lucky_test_score_earns_no_praise(record):
    record["out_of_fold"]["roc_auc"] = 0.6
    assert "only weakly" in Page(record).text and overview(record).tone == "fair"
    assert overview(record | {"advice": ["Try curves."]}).steps[0] == "Try curves."
    record["test"]["intervals"]["roc_auc"] = [0.4, 0.99]
    assert "is unproven" in Page(record).source


def test_absent_parts_are_left_out(record):
    text = Page(record | {"test": None, "sweep": None}).text
    assert "No test rows were set aside" in text
    assert "Score against" not in text


@pytest.mark.parametrize(
    ("code", "tone"),
    [
        *((code, "good") for code in ("collinear", "imbalance", "missing", "separation")),
        *((code, "fair") for code in ("code", "copies", "overfitting", "still_falling")),
    ],
)
def test_the_tone_follows_how_serious_a_finding_is(record, code, tone):
    record["findings"] = [{"code": code, "columns": [], "message": "Why."}]
    assert f'<header class="{tone}">' in Page(record).source
    assert ("Check this first: Why." in overview(record).steps) == (tone == "fair")


def test_a_warning_is_never_called_nothing_wrong(record):
    assert "found nothing wrong" in Page(record).text
    page = Page(record | {"warnings": ["Mind this."]})
    assert "found nothing wrong" not in page.text and '<header class="fair">' in page.source


@pytest.mark.parametrize(
    ("outcome", "words"),
    [({"separated": True}, "no optimum"), ({"loss": 0.6, "optimum_loss": 0.4}, "stopped far")],
)
def test_a_failed_fit_rules_the_model_out_without_any_finding(record, outcome, words):
    record["model"] |= outcome
    judged = overview(record)
    assert (judged.tone, judged.command, judged.worth) == ("bad", None, [])
    assert words in judged.headline


def test_stopping_early_on_purpose_is_no_failure(record):
    record["model"] |= {"loss": 0.6, "optimum_loss": 0.4}
    record["settings"]["patience"] = 5
    assert overview(record).tone == "good"


def test_accuracy_below_guessing_is_explained(record):
    record["test"] |= {"accuracy": 0.9, "baseline_accuracy": 0.75}
    assert "is below" not in Page(record).text
    record["test"]["accuracy"] = 0.7
    assert "70.0%, is below the 75.0% of always guessing “no”" in Page(record).text
    assert "<code>--costs 1 1</code>" in Page(record).source
    assert "is below" not in Page(record | {"threshold_rule": {"costs": [1, 10]}}).text


def test_the_chosen_threshold_has_its_place_among_the_top_shares(record):
    table = Page(record).source.split("Choosing a threshold")[1].split("<details>")[0]
    pattern = r'<tr( class=chosen)?><th>Top ([\d.]+)%.*?"Threshold">([\d.]+)<'
    rows = re.findall(pattern, table, re.S)
    assert [float(row[2]) for row in rows if row[0]] == [record["threshold"]]
    shares = [float(row[1]) for row in rows]
    assert shares == sorted(shares)
    assert [round(float(row[1])) for row in rows if not row[0]] == [1, 5, 10, 20, 30, 50]


def test_a_number_has_one_entry_with_its_effect_beside_the_rates(record):
    usage, age, *_ = drivers(record, 3)
    assert (usage.column, age.column) == (NAMES["usage"], NAMES["age"])
    odds = math.exp(record["coefficients"][1]["coef"])
    assert age.effect == f"With other columns fixed, each 1 more lowers the odds by {1 - odds:.0%}."
    for key in ("log_odds", "rate"):
        values = [getattr(bar, key) for bar in usage.bars]
        assert len(values) == 5 and values == sorted(values)


def test_the_winner_is_shown_among_more_rates_than_colours_or_columns(record):
    rates = [0.1 * count for count in range(1, 11)]
    scores = [0.5] * 19 + [0.4]
    record["sweep"] = swept(sorted(rates * 2), [0.0, 1.0] * 10, scores, best=19)
    curve = {"step": [0, 1, 2], "loss": [0.7, 0.6, 0.5], "validation_loss": None}
    record["descents"] = [curve | {"candidate": index} for index in (19, *range(1, 19, 2))]
    record["descents"][1]["loss"] = [0.7, 1e9, None]
    losses, _, *heat = training_charts(record)
    labels = [line.label for line in losses.lines]
    assert {"rate 1 (chosen)", "rate 0.1 (leaves the chart)"} < set(labels) and len(labels) == 10
    assert not losses.y.log
    assert [len(part.columns) for part in heat] == [4, 4, 2] and heat[2].cells[1][1].chosen


def test_any_name_survives_in_the_settings_to_repeat(record):
    record["settings"]["drop"] = names = ['a"\\b', "soft\xadhyphen", "\x7f\n\U000e0001", "工龄"]
    listed = re.search("<pre>(.*)</pre>", Page(record).source, re.S)[1]
    assert tomllib.loads(unescape(listed))["drop"] == names


def test_test_rows_of_one_class_give_no_verdict(record):
    undefined = dict.fromkeys(("roc_auc", "average_precision", "precision", "recall", "f1"))
    record["test"] |= undefined
    record["test"]["intervals"] |= undefined
    text = Page(record).text
    assert "cannot be judged" in text
    assert "false positive rate" not in text


def test_thousands_of_features_are_cut_to_the_strongest(record):
    first, *_, intercept = record["coefficients"]
    record["coefficients"] = [first | {"column": f"f{j}"} for j in range(5000)] + [intercept]
    page = Page(record)
    assert "4,800" in page.text
    assert "(intercept)" in page.text
    assert len(page.source) < 200_000


def test_a_heat_map_marks_the_chosen_and_the_failed(record):
    record["sweep"] = swept([0.1, 0.1, 9.0, 9.0], [0.0, 1.0] * 2, [0.5, 0.4, None, 3e8], best=1)
    _, heat = sweep_charts(record["sweep"])
    assert (heat.rows, heat.columns) == (["L2 0", "L2 1"], ["rate 0.1", "rate 9"])
    (plain, failed), (chosen, wild) = heat.cells
    assert (failed.text, chosen.text, chosen.chosen) == ("failed", "0.4000", True)
    assert failed.shade < wild.shade < plain.shade < chosen.shade
    assert "failed to train (1)" in Page(record).text


def test_a_penalty_of_zero_has_a_place_on_the_log_axis():
    (chart,) = sweep_charts(swept([None] * 3, [10.0, 0.0, 1.0], [0.5, 0.4, 0.3], best=1))
    layout = lay_out(chart)
    (_, [points]), (_, [[chosen]]) = layout.lines
    assert list(layout.x.ticks.values()) == ["0", "1", "10"]
    assert [x for x, _ in points] == [layout.x(tick) for tick in layout.x.ticks]
    assert chosen == points[0]


def test_a_single_candidate_has_no_chart():
    assert sweep_charts(swept([None], [1.0], [0.5])) == []


def test_a_missing_value_breaks_its_line():
    chart = Chart("", Axis(""), Axis(""), [Line(range(5), [1, 2, None, float("inf"), 3])])
    ((_, runs),) = lay_out(chart).lines
    assert [len(run) for run in runs] == [2, 1]


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    "values",
    [[0], [None], [0.4, 0.4], [0.41331, 0.41332], [2.0, 3.0], [0.15, 6.0], [1e-9, 1e250], [-5, 7]],
)
def test_ticks_are_distinct_and_inside_the_frame(values, log):
    scale = Scale(Axis("", log), values)
    assert 1 <= len(set(scale.ticks.values())) == len(scale.ticks) <= 7
    assert all(-1e-9 <= scale(tick) <= 1 + 1e-9 for tick in scale.ticks)


def test_the_page_needs_no_heavy_library():
    code = "import sys, jaxlr.report.page; print(*{'matplotlib', 'jax', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=CONFIGS.parent).strip() == b""
