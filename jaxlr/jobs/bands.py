"""Number columns cut into a few bands, so that an effect can stand beside the observed rates."""

import math
from datetime import date, timedelta
from typing import TypedDict

import numpy as np

from jaxlr.assess.findings import distinct
from jaxlr.fitting.data import Dataset
from jaxlr.model.summary import Summary
from jaxlr.tables.kinds import DATE
from jaxlr.tables.training import TrainingRows

_COLUMNS = 24  # as many as the report draws; each costs a few passes over the rows
_SAMPLE_ROWS = 2000  # places the edges to within about 1% of the rows
_QUANTILES = (0.2, 0.4, 0.6, 0.8)  # five bars can be read at a glance
_WHOLE, _FRACTION = "whole", "fraction"  # with DATE, the kinds of values that a label shows


class Band(TypedDict):
    level: str
    rows: float
    rate: float  # of the positive class
    log_odds: float | None  # at the band's mean, against those at the column's


def _edges(sample: np.ndarray, least_step: float) -> np.ndarray:
    """Round numbers near the quintiles. A value that most rows share ends a band."""
    values = np.unique(sample)
    above = np.searchsorted(values, np.quantile(sample, _QUANTILES), side="right")
    edges = values[np.unique(above.clip(max=len(values) - 1))]
    if len(values) <= len(_QUANTILES) + 1:
        edges = values[1:]
    gap = np.diff(edges, prepend=values[0]).min()
    step = max(10.0 ** math.floor(math.log10(gap) - 0.3), least_step)  # at most half of any band
    return np.unique([float(f"{edge:.15g}") for edge in np.floor(edges / step + 1e-9) * step])


def _label(low: float | None, high: float | None, mean: float, kind: str) -> str:
    """The name of the band from `low` up to, but without, `high`."""

    def shown(value: float | None) -> str:
        assert value is not None  # there is at least one edge
        return str(date(1970, 1, 1) + timedelta(value)) if kind == DATE else f"{value:,.12g}"

    last = high if high is None or kind == _FRACTION else high - 1
    only = low if last is None else last  # the band holds nothing else if this is its mean
    if kind == _WHOLE and only is not None and math.isclose(mean, only, rel_tol=1e-12):
        return shown(only)
    if low is None:
        return f"{'before' if kind == DATE else 'under'} {shown(high)}"
    if last is None:
        return f"{shown(low)} or {'later' if kind == DATE else 'more'}"
    return f"{shown(low)} to {shown(last)}"


def _bands(name: str, train: Dataset, training: TrainingRows, slope: float | None) -> list[Band]:
    parsed = train.table
    sample = parsed.summarise(parsed.numbers[name]).sample(_SAMPLE_ROWS)
    if not len(sample) or not np.ptp(sample):
        return []
    is_date = any(column.name == name and column.kind == DATE for column in parsed.schema.used)
    kind = DATE if is_date else _FRACTION if (sample % 1).any() else _WHOLE
    edges = _edges(sample, least_step=0 if kind == _FRACTION else 1)
    values = parsed.numbers[name][training.places]
    codes = np.zeros(len(values), np.uint8)  # zero for a blank, which fails every comparison
    for edge in (-np.inf, *edges):
        codes += values >= edge
    count = len(edges) + 2
    totals, sums = training.tally(codes, count)[1:], training.totals(values, codes, count)[1:]
    overall_mean, ends = sums.sum() / totals.weights.sum(), [None, *edges.tolist(), None]
    bands = []
    for i, rate in enumerate(totals.rates(parsed.schema.options.min_level_rows)):
        if rate is not None:
            mean = sums[i] / totals.weights[i]
            level = _label(ends[i], ends[i + 1], mean, kind)
            log_odds = None if slope is None else slope * (mean - overall_mean)
            bands.append(Band(level=level, rows=totals.cases[i], rate=rate, log_odds=log_odds))
    return bands


def number_bands(train: Dataset, summary: Summary) -> dict[str, list[Band]]:
    """The bands of the number columns that have the most influence."""
    training = train.table.training_rows(train.y, train.weights, train.sampling)
    rows = [row for row in summary.rows if row["influence"]]
    slopes = {row["column"]: row["coef"] for row in rows if row["level"] is None}
    return {
        name: _bands(name, train, training, slopes.get(name))
        for name in distinct(row["column"] for row in rows)[:_COLUMNS]
        if name in train.table.numbers
    }
