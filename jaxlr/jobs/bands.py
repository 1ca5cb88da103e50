"""Number columns cut into a few bands, so that an effect can stand beside the observed rates."""

import math
from datetime import date, timedelta
from typing import Any

import numpy as np

from jaxlr.assess.findings import distinct
from jaxlr.fitting.data import Dataset
from jaxlr.model.summary import Summary
from jaxlr.tables.frames import spread_rows
from jaxlr.tables.kinds import DATE

_COLUMNS = 24  # as many as the report draws; each costs a few passes over the rows
_SAMPLE_ROWS = 2000  # places the edges to within about 1% of the rows
_QUANTILES = (0.2, 0.4, 0.6, 0.8)
_FEWEST_CASES = 3  # the rate among fewer would give their labels away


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
    """Of the band from `low` up to, but without, `high`. `kind` is date, whole or fraction."""

    def shown(value: Any) -> str:
        return str(date(1970, 1, 1) + timedelta(value)) if kind == DATE else f"{value:,.12g}"

    last = high if high is None or kind == "fraction" else high - 1
    only = low if last is None else last  # the band holds nothing else if this is its mean
    if kind == "whole" and only is not None and math.isclose(mean, only, rel_tol=1e-12):
        return shown(only)
    if low is None:
        return f"{'before' if kind == DATE else 'under'} {shown(high)}"
    if last is None:
        return f"{shown(low)} or {'later' if kind == DATE else 'more'}"
    return f"{shown(low)} to {shown(last)}"


def _bands(name: str, train: Dataset, is_date: bool, slope: float | None) -> list[dict[str, Any]]:
    values, hosts = train.features.columns[name], train.features.hosts
    sample = hosts.concatenate(values[spread_rows(len(values), _SAMPLE_ROWS, hosts)])
    sample = sample[~np.isnan(sample)]
    if not len(sample) or not np.ptp(sample):
        return []
    kind = DATE if is_date else "fraction" if (sample % 1).any() else "whole"
    edges = _edges(sample, kind != "fraction")
    band = np.zeros(len(values), np.uint8)  # zero for a blank, which fails every comparison
    for edge in (-np.inf, *edges):
        band += values >= edge
    y, weights, band = train.y[hosts.own], train.weights[hosts.own], band.astype(np.intp)
    tallied = train.sampling.cases(weights), weights, weights * y, weights * values
    cases, totals, positives, sums = hosts.sum(
        np.array([np.bincount(band, each, len(edges) + 2)[1:] for each in tallied])
    )
    fewest = max(train.features.schema.options.min_level_rows, _FEWEST_CASES)
    ends, bands = [None, *edges.tolist(), None], []
    for i in np.flatnonzero(cases >= fewest):
        mean = sums[i] / totals[i]
        bands.append(
            {
                "level": _label(ends[i], ends[i + 1], mean, kind),
                "rows": cases[i],
                "rate": positives[i] / totals[i],
                "log_odds": None if slope is None else slope * (mean - sums.sum() / totals.sum()),
            }
        )
    return bands


def number_bands(train: Dataset, summary: Summary) -> dict[str, list[dict[str, Any]]]:
    """By column, for the strongest. `log_odds` compares a band's mean with the column's."""
    kinds = {column.name: column.kind for column in train.features.schema.used}
    rows = [row for row in summary.rows if row["influence"]]
    slopes = {row["column"]: row["coef"] for row in rows if row["level"] is None}
    return {
        name: _bands(name, train, kinds[name] == DATE, slopes.get(name))
        for name in distinct(row["column"] for row in rows)[:_COLUMNS]
        if isinstance(train.features.columns.get(name), np.ndarray)
    }
