"""The summary's rows regrouped for a reader: one entry for each source column."""

from __future__ import annotations

import math
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

from jaxlr.report.charts import COLOURS, GREY, Axis, Chart, Line
from jaxlr.report.names import percent, quoted, whole

if TYPE_CHECKING:
    from jaxlr.jobs.bands import Band
    from jaxlr.jobs.results import StudyRecord
    from jaxlr.model.effects import CurveEffect, SummaryRow

_MOST_BARS = 10  # so that a card fits a phone's screen
_DAYS_A_YEAR = 365.25
_LARGEST_LOG_ODDS = math.log(1000)  # beyond it, "over 1,000 times" says enough


class Bar(NamedTuple):
    """A level or a band of values. `log_odds` is against the entry's baseline."""

    level: str
    log_odds: float | None
    rows: float | None
    rate: float | None
    is_baseline: bool = False


class Driver(NamedTuple):
    column: str
    influence: float
    unreliable: bool
    effect: str  # a sentence on the model's effect, with other columns held fixed
    observed: str  # one on the raw rates, or nothing
    bars: list[Bar]
    charts: list[Chart]
    notes: list[str]


def is_reversed(row: SummaryRow) -> bool:
    """Whether a target-encoded column's effects are lowest where its rates are highest."""
    return "levels" in row and (row["coef"] or 0) < 0


def times(log_odds: float) -> str:
    """An odds ratio, in few characters."""
    if abs(log_odds) > _LARGEST_LOG_ODDS:
        return ">1,000" if log_odds > 0 else "<0.001"
    odds = math.exp(log_odds)
    return f"×{odds:.{2 if 0.01 <= odds < 10 else 3 if odds < 1 else 0}f}"


def _change(log_odds: float) -> str:
    if abs(log_odds) > _LARGEST_LOG_ODDS:
        return f"{'multiplies' if log_odds > 0 else 'divides'} the odds by over 1,000"
    odds = math.exp(log_odds)
    if odds >= 2:
        return f"multiplies the odds by {odds:,.{1 if odds < 10 else 0}f}"
    return f"{'raises' if odds > 1 else 'lowers'} the odds by {percent(abs(odds - 1))}"


def _places(curve: CurveEffect, is_date: bool) -> list[float]:
    """Where the knots lie; for a date, in years."""
    return [1970 + x / _DAYS_A_YEAR if is_date else x for x in curve["x"]]


def _curve_effect(curve: CurveEffect, is_date: bool) -> str:
    def shown(x: float) -> str:
        return f"{x:.1f}" if is_date else f"{float(f'{x:.3g}'):,.12g}"

    points = list(zip(curve["log_odds"], _places(curve, is_date), strict=True))
    (start, left), (end, right) = sorted((min(points), max(points)), key=lambda point: point[1])
    return (
        f"Its effect is a curve: with other columns fixed, going from {shown(left)} to "
        f"{shown(right)} {_change(end - start)}."
    )


def _effect(rows: list[SummaryRow], is_date: bool) -> str:
    first = rows[0]
    if first.get("pair"):
        return "The effect of each of these two columns depends on the other."
    if "curve" in first:
        return _curve_effect(first["curve"], is_date)
    if is_reversed(first):
        return (
            "It has many levels, whose rates are mostly chance, or repeat what other columns say. "
            "Their effects came out backwards, so they are not drawn. Try training without it."
        )
    if "levels" in first:
        return "It has many levels, each with an effect learned from its own rate."
    if first["level"] is None:
        step = f"{first['unit']:,g} {'days later' if is_date else 'more'}"
        change = _change((first["coef"] or 0) * first["unit"])
        return f"With other columns fixed, each {step} {change}."
    # The level that moves the most rows the furthest, so that a rare one is not quoted.
    row = max(rows, key=lambda row: (row["coef"] or 0) ** 2 * (row["rows"] or 1))
    change = _change(row["coef"] or 0)
    against = "" if row["reference"] is None else f" in place of {quoted(row['reference'])}"
    return f"With other columns fixed, {quoted(row['level'])}{against} {change}."


def _observed(bars: list[Bar], record: StudyRecord) -> str:
    rated = sorted((bar for bar in bars if bar.rate is not None), key=lambda bar: bar.rate or 0)
    if len(rated) < 2:
        return ""
    low, high = (
        f"{percent(bar.rate or 0)} for {quoted(bar.level)}" for bar in (rated[0], rated[-1])
    )
    of = ", by weight," if whole(record) == "weight" else ""
    return f"The rate of {quoted(record['positive'])}{of} runs from {low} to {high}."


def _runs_against_rates(row: SummaryRow, bars: list[Bar]) -> bool:
    """Whether the rates are, on the whole, lower where the effect is higher."""
    if curve := row.get("curve"):
        knots = zip(curve["log_odds"], curve["rate"], strict=False)
        bars = [Bar("", log_odds, 1, rate) for log_odds, rate in knots]
    points = [(b.rows, b.log_odds or 0, b.rate) for b in bars if b.rows and b.rate is not None]
    if len(points) < 2:
        return False
    mean = sum(rows * rate for rows, _, rate in points) / sum(rows for rows, *_ in points)
    return sum(rows * log_odds * (rate - mean) for rows, log_odds, rate in points) < 0


def _bars(rows: list[SummaryRow], bands: list[Band]) -> list[Bar]:
    first = rows[0]
    strongest = sorted(first.get("levels", ()), key=lambda level: -level["log_odds"])
    bars = [
        Bar(each["level"], each["log_odds"], each["rows"], each["rate"])
        for each in strongest or bands
    ]
    if first["reference"] is not None:
        bars = [Bar(first["reference"], 0, first["reference_rows"], first["reference_rate"], True)]
    levels = [row for row in rows if row["rows"] is not None and row["coef"] is not None]
    return bars + [Bar(str(row["level"]), row["coef"], row["rows"], row["rate"]) for row in levels]


def _curve_charts(curve: CurveEffect, is_date: bool) -> list[Chart]:
    x = _places(curve, is_date)
    axis, limit = Axis("", commas=not is_date), _LARGEST_LOG_ODDS
    odds = [math.exp(max(-limit, min(value, limit))) for value in curve["log_odds"]]
    lines = [Line([x[0], x[-1]], [1, 1], "", GREY, "dashed"), Line(x, odds, "", COLOURS[1])]
    charts = [Chart("Effect on the odds", axis, Axis("", log=True), lines)]
    rates = [None if rate is None else 100 * rate for rate in curve["rate"] or ()]
    if any(rate is not None for rate in rates):
        lines = [Line([x[0], x[-1]], [0, 0], "", GREY), Line(x, rates, style="dotted")]
        charts.append(Chart("Observed rate, %", axis, Axis(""), lines))
    return charts


def _without_repeats(
    column: str, bars: list[Bar], earlier: list[Driver], record: StudyRecord
) -> tuple[list[Bar], list[str]]:
    """Leave out a level that holds the same rows as one of a stronger column, and say so."""
    groups = [each["columns"] for each in record["findings"] if each["code"] == "collinear"]
    related = {name for group in groups if column in group for name in group}
    shown = {
        (bar.rows, bar.rate): f"{quoted(bar.level)} in {driver.column}"
        for driver in reversed(earlier)
        if driver.column in related
        for bar in driver.bars
    }
    kept, notes = [], []
    for bar in bars:
        twin = shown.get((bar.rows, bar.rate))
        if twin and bar.rate and not bar.is_baseline and len(bars) > 2:
            notes.append(f"{quoted(bar.level)} is not drawn: it holds the same rows as {twin}.")
        else:
            kept.append(bar)
    return kept, notes


def _driver(rows: list[SummaryRow], earlier: list[Driver], record: StudyRecord) -> Driver:
    first, name = rows[0], rows[0]["column"]
    is_date = any(each["name"] == name and each["kind"] == "date" for each in record["columns"])
    bars = [] if is_reversed(first) else _bars(rows, record["bands"].get(name, []))
    notes: list[str] = []
    if first["reference"] is not None:
        bars, notes = _without_repeats(name, bars, earlier, record)
        rows = [row for row in rows if row["level"] in {bar.level for bar in bars}] or rows
    if bars and first.get("levels"):
        notes.append("Only the strongest levels are drawn.")
    if pairs := [row["column"] for row in record["coefficients"] if name in row.get("pair", ())]:
        notes.append(f"It has a further effect in {', '.join(map(quoted, pairs))}.")
    if len(bars) > _MOST_BARS:
        largest = sorted(bars, key=lambda bar: (not bar.is_baseline, -(bar.rows or 0)))[:_MOST_BARS]
        notes.append(f"Smaller levels, listed only in the full table: {len(bars) - _MOST_BARS}.")
        bars = [bar for bar in bars if bar in largest]
    charts = _curve_charts(first["curve"], is_date) if "curve" in first else []
    drawn = [bar for bar in bars if bar.log_odds is not None]
    effect = _effect(rows, is_date)
    if _runs_against_rates(first, drawn):
        effect += " The observed rates run the other way, so do not quote this effect alone."
    words = effect, _observed(bars, record)
    unreliable = any(row["unreliable"] for row in rows)
    return Driver(name, first["influence"] or 0, unreliable, *words, drawn, charts, notes)


def by_column(record: StudyRecord) -> list[list[SummaryRow]]:
    """The summary's rows for each column or pair, strongest first, without the intercept."""
    rows = (row for row in record["coefficients"] if row["influence"] is not None)
    return [list(group) for _, group in groupby(rows, lambda row: row["column"])]


def drivers(record: StudyRecord, most: int) -> list[Driver]:
    """The strongest of the columns that have any effect."""
    found: list[Driver] = []
    for rows in by_column(record)[:most]:
        if rows[0]["influence"]:
            found.append(_driver(rows, found, record))
    return found
