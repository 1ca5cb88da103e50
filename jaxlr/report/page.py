"""report.html: one file, with no script and no outside resource, made from metrics.json alone."""

from __future__ import annotations

import json
import math
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from jaxlr.report import charts, choice, names
from jaxlr.report.drivers import by_column, drivers, times
from jaxlr.report.overview import overview
from jaxlr.report.svg import svg
from jaxlr.tables.text import printable

if TYPE_CHECKING:
    from jaxlr.jobs.results import RunRecord
    from jaxlr.type_aliases import Json

# These keep the page short and its file small, however wide the table. metrics.json has the rest.
_MOST_DRIVERS, _OPEN_DRIVERS, _MOST_COEFFICIENTS = 24, 6, 200
_FULL_BAR = math.log(10)  # the odds ratio that fills its bar: a wild one must not shrink the rest
# A flag, with up to two values such as auto, 0.1 or pdays=999.
_FLAG = r"(?<!\S)--[a-z][a-z0-9-]*( (auto|(\w+=)?-?\d+(\.\d+)?)(?=[.,;]?(\s|$))){0,2}"


def _number(value: float | None, form: str = ".3f") -> str:
    return "–" if value is None else format(value, form).replace("-", "−")


def _count(value: float) -> str:
    """Of rows, or a sum of weights."""
    return _number(value, ",.0f" if 100 <= value < 1e12 else ".3g")


def _top_shares(record: RunRecord) -> list[dict[str, Any]]:
    """The table's rows, with the chosen threshold in its place among them."""
    scores = record["out_of_fold"]
    chosen: dict[str, Any] = {
        **scores,
        **scores["confusion"],
        "flagged": names.flagged_share(scores),
    }
    others = [row for row in record["top_shares"] if row["threshold"] != scores["threshold"]]
    return sorted([chosen | {"chosen": True}, *others], key=lambda row: -row["threshold"])


def _as_text(value: object) -> object:
    """Escaping stops markup, but not the characters that would reorder a line."""
    return printable(value) if type(value) is str else value


def _marked(text: str) -> Markup:
    """With percentages in bold, and with flags that no line break splits at a hyphen."""
    safe = str(escape(printable(text)))
    safe = re.sub(_FLAG, r"<code>\g<0></code>", safe)
    return Markup(re.sub(r"(?<!\S)\d[\d.]*%", r"<b>\g<0></b>", safe))


def _toml(settings: dict[str, Json]) -> list[str]:
    def escaped(char: str) -> str:
        return char if char.isprintable() else f"\\U{ord(char):08x}"

    given = {key: value for key, value in settings.items() if value not in (None, [], {})}
    lines = (
        f"{key} = {json.dumps(value, ensure_ascii=False, separators=(', ', ' = '))}"
        for key, value in given.items()
    )
    return ["".join(map(escaped, line)) for line in lines]


@cache
def _template() -> Template:
    """Compiling it takes longer than filling it."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
    )
    environment.filters.update(
        marked=_marked,
        n=_number,
        count=_count,
        svg=svg,
        amount=names.amount,
        times=times,
        quoted=names.quoted,
    )
    return environment.get_template("page.html")


def render(record: RunRecord) -> str:
    """The report of a training run.

    Args:
        record: The contents of the metrics.json that `jaxlr train` wrote.

    Returns:
        The page as HTML, in one piece.

    >>> import json, pathlib
    >>> from jaxlr.cli import main
    >>> from jaxlr.report.page import render
    >>> from jaxlr.tables.synthetic import churn_table
    >>> churn_table(1000).to_csv("churn.csv", index=False)
    >>> status = main("train churn.csv --target churn --out run".split())  # doctest: +ELLIPSIS
    The model predicts “churn” ...
    >>> page = render(json.loads(pathlib.Path("run/metrics.json").read_bytes()))
    >>> "<title>Predicting churn</title>" in page
    True
    """
    scores, whole = record["test"] or record["out_of_fold"], names.whole(record)
    entries, columns = drivers(record, _MOST_DRIVERS), by_column(record)
    features = [row for rows in columns for row in rows]
    rates = [bar.rate or 0 for entry in entries for bar in entry.bars]
    return _template().render(
        record,
        style=Path(__file__).with_name("page.css").read_text("utf-8"),
        names=names.METRICS,
        scores=scores,
        whole=whole,
        overview=overview(record),
        positive_share=names.positive_share(record),
        rule=names.threshold_rule(record["threshold_rule"], whole),
        top_shares=_top_shares(record),
        gains_charts=charts.gains_charts(record["out_of_fold"], whole),
        drivers=entries[:_OPEN_DRIVERS],
        weaker_drivers=entries[_OPEN_DRIVERS:],
        idle=[rows[0]["column"] for rows in columns if not rows[0]["influence"]],
        full_bar=_FULL_BAR,
        highest_rate=max(rates, default=0) or 1,
        ranked=features[:_MOST_COEFFICIENTS] + record["coefficients"][len(features) :],
        unlisted=len(features[_MOST_COEFFICIENTS:]),
        choice=choice.sentences(record),
        training_charts=choice.training_charts(record),
        score_charts=charts.score_charts(scores),
        toml=_toml(record["settings"]),
    )
