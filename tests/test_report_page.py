"""The page, from the record of a real run and from variations on it."""

import copy
import re
import subprocess
import sys
import tomllib
from contextlib import chdir
from html import unescape
from html.parser import HTMLParser

import pytest

from jaxlr.report.charts import Axis, Chart, Line, sweep_charts
from jaxlr.report.layout import Scale, lay_out
from jaxlr.report.page import render
from tests.test_cli_support import CONFIGS, customers, train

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


def test_the_page_runs_from_the_verdict_to_the_settings(record):
    text = Page(record).text
    parts = [
        *("The model tells “yes” from “no” well", f"{record['test']['roc_auc']:.3f}", "Findings"),
        *("How the data was read", "Score against L1 penalty", "L1 path", "Loss curve"),
        *("Between splits", "false positive rate", "at the threshold", "Calibration"),
        *("Confusion matrix", "Choosing a threshold", "Odds ratio", "lasso = true"),
    ]
    assert sorted(parts, key=text.index) == parts


def test_names_stay_text_and_nothing_is_fetched(record):
    markup = '"><img src=x>'
    page = Page(record | {"target": markup, "positive": markup, "data": markup})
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
    assert "only weakly" in Page(record).text
    record["test"]["intervals"]["roc_auc"] = [0.4, 0.99]
    assert "<h1>Unproven" in Page(record).source


def test_absent_parts_are_left_out(record):
    text = Page(record | {"test": None, "sweep": None, "history": None}).text
    assert "No test rows were set aside" in text
    assert "Score against" not in text
    assert "Loss curve" not in text


def test_the_chosen_threshold_has_its_place_in_the_table(record):
    rows = re.findall(r"<tr( class=chosen)?><td>(0\.\d+)</td><td>([\d.]+)%", Page(record).source)
    ((_, threshold, flagged),) = (row for row in rows if row[0])
    assert float(threshold) == pytest.approx(record["threshold"], abs=5e-4)
    shares = [float(row[2]) for row in rows]
    assert shares == sorted(shares, reverse=True) and float(flagged) > 0


def test_a_record_from_before_costs_and_warnings_still_renders(record):
    whole = Page(record).source
    del record["warnings"]
    for part in (record["test"], record["out_of_fold"], *record["threshold_table"]):
        del part["cost"]
    assert Page(record).source == whole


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
    record["coefficients"] = [first | {"feature": f"f{j}"} for j in range(5000)] + [intercept]
    page = Page(record)
    assert "4,800" in page.text
    assert "(intercept)" in page.text
    assert len(page.source) < 150_000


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
    "values", [[0], [None], [0.4, 0.4], [0.41331, 0.41332], [2.0, 3.0], [1e-9, 1e250], [-5, 7]]
)
def test_ticks_are_distinct_and_inside_the_frame(values, log):
    scale = Scale(Axis("", log), values)
    assert 1 <= len(set(scale.ticks.values())) == len(scale.ticks) <= 7
    assert all(-1e-9 <= scale(tick) <= 1 + 1e-9 for tick in scale.ticks)


def test_the_page_needs_no_heavy_library():
    code = "import sys, jaxlr.report.page; print(*{'matplotlib', 'jax', 'numpy'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=CONFIGS.parent).strip() == b""
