"""A number as a piecewise-linear curve: its straight line, and a ramp between each two knots."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxlr.tables.encoders import FEW_ROWS, Filled, Training
from jaxlr.tables.frames import spread_rows
from jaxlr.tables.terms import Term

# Deciles, and a knot in each tail, where a skewed column does most of its changing.
_QUANTILES = (0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_TAIL_SHARE, _TAIL_CASES = 0.001, 3  # lie at or beyond an outer knot, so no outlier sets one
_SAMPLE_ROWS = 20_000  # place a quantile to within half a percent of the rows
_DISTINCT = 1e-9  # values that are relatively closer differ by round-off


def ramps(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """As (ramps, rows). Each is 0 up to one knot, and rises to 1 at the next."""
    low, high = np.array(knots[:-1])[:, None], np.array(knots[1:])[:, None]
    heights = np.clip(values, low, high)
    heights -= low
    heights /= high - low
    return heights


def check_knots(knots: Sequence[float]) -> None:
    if len(knots) < 2 or not (np.diff(knots) > 0).all():
        raise ValueError("knots must rise")


@dataclass(frozen=True)
class Curve(Filled):
    """Flat beyond its outer knots. A gap is filled and flagged as for any number."""

    knots: list[float] = field(kw_only=True)
    rates: list[float | None] = field(kw_only=True)  # of the positive class, near each knot
    has_line: bool = field(kw_only=True)  # the ramps add up to it, so only a penalised fit has it

    def __post_init__(self) -> None:
        super().__post_init__()
        check_knots(self.knots)
        if len(self.rates) != len(self.knots):
            raise ValueError("knots and rates do not pair up")

    @property
    def suffixes(self) -> list[str]:
        line, *blank = super().suffixes
        return [line] * self.has_line + [f" (ramp {n})" for n in range(1, len(self.knots))] + blank

    def terms(self, column: str) -> list[Term]:
        line, *blank = super().terms(column)
        return [line] * (len(self.suffixes) - len(blank)) + blank

    def expand(self, values: np.ndarray) -> np.ndarray:
        plain = super().expand(values)
        line = np.clip(plain[: int(self.has_line)], self.knots[0], self.knots[-1])
        return np.concatenate([line, ramps(plain[0], self.knots), plain[1:]])

    def straight(self) -> Filled:
        return Filled(self.fill, self.indicator)

    def penalised(self, unit: float, least_l2: float) -> "Curve":
        """With this penalty on each ramp."""
        start, count = int(self.has_line), len(self.knots) - 1
        units, least = list(self.units), list(self.least_l2)
        units[start : start + count], least[start : start + count] = (
            [unit] * count,
            [least_l2] * count,
        )
        return replace(self, units=units, least_l2=least)


def filled_sample(values: np.ndarray, training: Training) -> tuple[np.ndarray, Training]:
    """Some of the rows that are not blank, the same on every process."""
    hosts, rows = training.hosts, np.flatnonzero(~np.isnan(values))
    rows = rows[spread_rows(len(rows), _SAMPLE_ROWS, hosts)]
    values, y, weights, cases = (hosts.concatenate(each[rows]) for each in (values, *training[:3]))
    return values, Training(y, weights, cases)


def find_knots(values: np.ndarray, cases: np.ndarray, quantiles: Sequence[float]) -> list[float]:
    """Rising values of the column: one near each end, and the quantiles between."""
    if not len(values):
        return []
    distinct, codes = np.unique(values, return_inverse=True)
    counts = np.bincount(codes, cases)
    below = counts.cumsum()
    tail = min(max(_TAIL_CASES, _TAIL_SHARE * below[-1]), below[-1] / 4)
    inside = slice(below.searchsorted(tail), below.searchsorted(below[-1] - tail, "right") + 1)
    distinct, counts = distinct[inside], counts[inside]
    # A value that many rows share would take most of the knots, so it counts as one step's rows.
    for _ in range(3):
        counts = np.minimum(counts, counts.sum() / (len(quantiles) + 1))
    inner = distinct[counts.cumsum().searchsorted(np.multiply(quantiles, counts.sum()))]
    knots = np.array([distinct[0], *inner, distinct[-1]])
    return knots[np.diff(knots, prepend=-np.inf) > _DISTINCT * abs(knots)].tolist()


def fit_curve(
    number: Filled, values: np.ndarray, training: Training, has_line: bool
) -> Curve | None:
    """None for a column of two values, through which every curve is straight."""
    values, sample = filled_sample(values, training)
    if len(knots := find_knots(values, sample.cases, _QUANTILES)) < 3:
        return None
    nearest = np.searchsorted(np.add(knots[:-1], np.diff(knots) / 2), values)
    cases, weights, positives = (
        np.bincount(nearest, each, len(knots))
        for each in (sample.cases, sample.weights, sample.weights * sample.y)
    )
    rates = np.where(cases >= FEW_ROWS, positives / weights, np.array(None)).tolist()
    line, count = slice(int(has_line)), len(knots) - 1
    penalties: dict[str, Any] = {
        "units": number.units[line] + [1.0] * count + number.units[1:],
        "least_l2": number.least_l2[line] + [0.0] * count + number.least_l2[1:],
    }
    return Curve(**vars(number) | penalties, knots=knots, rates=rates, has_line=has_line)
