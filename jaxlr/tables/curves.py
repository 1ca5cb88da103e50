"""A number as a piecewise-linear curve: its straight line, and a ramp between each two knots."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from jaxlr.tables.encoders import FEW_ROWS, Features, Filled
from jaxlr.tables.terms import Term
from jaxlr.tables.training import TrainingRows
from jaxlr.type_aliases import PerRow

# Deciles, and a knot in each tail, where a skewed column does most of its changing.
_QUANTILES = (0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_TAIL_SHARE, _TAIL_CASES = 0.001, 3  # beyond each outer knot, so that no outlier sets one
KNOT_SAMPLE_ROWS = 20_000  # places a quantile to within half a percent of the rows
_DISTINCT = 1e-9  # values that are relatively closer differ by round-off


def ramps(values: PerRow, knots: Sequence[float]) -> Features:
    """Each ramp is 0 up to one knot, and rises to 1 at the next."""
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
    """Flat beyond its outer knots. A blank is filled and flagged as for any number."""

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

    def expand(self, values: PerRow) -> Features:
        plain = super().expand(values)
        line = np.clip(plain[: int(self.has_line)], self.knots[0], self.knots[-1])
        return np.concatenate([line, ramps(plain[0], self.knots), plain[1:]])

    def straight(self) -> Filled:
        return Filled(self.fill, self.indicator)

    def penalised(self, unit: float, least_l2: float) -> "Curve":
        """With this penalty on each ramp."""
        start, count = int(self.has_line), len(self.knots) - 1
        units, least = list(self.units), list(self.least_l2)
        units[start : start + count] = [unit] * count
        least[start : start + count] = [least_l2] * count
        return replace(self, units=units, least_l2=least)


def find_knots(values: PerRow, cases: PerRow, quantiles: Sequence[float]) -> list[float]:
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
    number: Filled, values: PerRow, training: TrainingRows, has_line: bool
) -> Curve | None:
    """None for a column of two values, through which every curve is straight."""
    values, sample = training.filled_sample(values, KNOT_SAMPLE_ROWS)
    if len(knots := find_knots(values, sample.cases, _QUANTILES)) < 3:
        return None
    nearest = np.searchsorted(np.add(knots[:-1], np.diff(knots) / 2), values)
    line, count = slice(int(has_line)), len(knots) - 1
    number = replace(
        number,
        units=number.units[line] + [1.0] * count + number.units[1:],
        least_l2=number.least_l2[line] + [0.0] * count + number.least_l2[1:],
    )
    rates = sample.tally(nearest, len(knots)).rates(FEW_ROWS)
    return Curve(**vars(number), knots=knots, rates=rates, has_line=has_line)
