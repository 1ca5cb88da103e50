"""What is learned about one column, and the features it becomes.

`look_up` turns a parsed column into one value a row, and `expand` turns a block of those values
into a (features, rows) array.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxlr.tables.frames import spread_rows
from jaxlr.tables.hosts import ALONE, Hosts
from jaxlr.tables.levels import MISSING_LEVEL, Levels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.text import MISSING_WORDS

SMOOTHING_ROWS = 20
CROSS_FIT_FOLDS = 5
RARE_SHARE = 0.01
_REFERENCE, _UNSEEN = -1, -2
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Filled:
    """A number. A gap takes the training mean, and is flagged if training had gaps."""

    fill: float
    indicator: bool
    # The training range of the nonzero values' sizes: percentiles 1, 50 and 99, if there are any.
    sizes: list[float] = field(default_factory=list)
    nonzero_share: float = 1.0

    def __post_init__(self) -> None:
        if len(self.sizes) not in (0, 3):
            raise ValueError("a range needs three sizes")

    @property
    def suffixes(self) -> list[str]:
        return ["", " (missing)"] if self.indicator else [""]

    def look_up(self, values: Any) -> np.ndarray:
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        filled = np.where(gaps, self.fill, values)
        return np.stack([filled, gaps]) if self.indicator else filled[None]


@dataclass(frozen=True)
class _Category:
    levels: list[str]

    def positions(self, column: Levels) -> np.ndarray:
        """Each row's index among the training levels; one past the end for an unseen level."""
        known = {key: index for index, key in enumerate(self.levels)}
        if MISSING_LEVEL in known:
            known = dict.fromkeys(MISSING_WORDS, known[MISSING_LEVEL]) | known
        positions = [known.get(key, len(self.levels)) for key in column.keys]
        return np.array(positions, dtype=np.int32)[column.codes]

    def count_unseen(self, column: Levels) -> int:
        return int(np.count_nonzero(self.positions(column) == len(self.levels)))


@dataclass(frozen=True)
class OneHot(_Category):
    """A 0/1 feature for each level or pool of levels. An unseen level takes their `shares`."""

    slots: list[int]
    suffixes: list[str]
    shares: list[float]

    def __post_init__(self) -> None:
        width = len(self.suffixes)
        in_range = all(_REFERENCE <= slot < width for slot in self.slots)
        if not in_range or len(self.slots) != len(self.levels) or len(self.shares) != width:
            raise ValueError("levels and features do not pair up")

    def look_up(self, column: Any) -> np.ndarray:
        return np.array([*self.slots, _UNSEEN], dtype=np.int32)[self.positions(column)]

    def expand(self, slots: np.ndarray) -> np.ndarray:
        flags = slots == np.arange(len(self.shares), dtype=np.int32)[:, None]
        unseen = slots == _UNSEEN
        return np.where(unseen, np.array(self.shares)[:, None], flags) if unseen.any() else flags


@dataclass(frozen=True)
class Target(_Category):
    """One feature: how far a level's smoothed log odds lie from those of all rows."""

    effects: list[float]
    recurring_share: float = 1.0  # of the training rows, whose level another row has too

    def __post_init__(self) -> None:
        if len(self.effects) != len(self.levels):
            raise ValueError("levels and effects do not pair up")

    @property
    def suffixes(self) -> list[str]:
        return [" (target encoded)"]

    def look_up(self, column: Any) -> np.ndarray:
        return np.array([*self.effects, 0.0])[self.positions(column)]

    def expand(self, effects: np.ndarray) -> np.ndarray:
        return effects[None]

    @staticmethod
    def cross_fit(
        column: Levels, y: np.ndarray, weights: np.ndarray, seed: int, hosts: Hosts = ALONE
    ) -> np.ndarray:
        """Each row's effect as learned from the other folds."""
        order = np.random.default_rng(seed).permutation(hosts.sum(len(y)))[hosts.own]
        cells = order % CROSS_FIT_FOLDS * len(column.keys) + column.codes
        totals = _class_totals(cells, CROSS_FIT_FOLDS * len(column.keys), y, weights, hosts)
        by_fold = totals.reshape(CROSS_FIT_FOLDS, -1, 2)
        others = (np.delete(by_fold, fold, axis=0).sum(axis=0) for fold in range(CROSS_FIT_FOLDS))
        return np.concatenate(list(map(_effects, others)))[cells]


Encoder = Filled | OneHot | Target


def fit_number(values: np.ndarray, weights: np.ndarray, hosts: Hosts) -> Filled:
    gaps = np.isnan(values)
    if has_gaps := bool(hosts.sum(gaps.any())):
        values, weights = values[~gaps], weights[~gaps]
    if not len(firsts := hosts.concatenate(values[:1])):
        return Filled(0.0, has_gaps)
    # Averaging offsets fills a constant column with exactly its value.
    offsets, total = hosts.sum([((values - firsts[0]) * weights).sum(), weights.sum()])
    nonzero = np.flatnonzero(values != 0)
    sample = values[nonzero[spread_rows(len(nonzero), _SAMPLE_ROWS, hosts)]]
    sizes = np.sort(np.abs(hosts.concatenate(sample)))
    tail = len(sizes) // 100
    sizes = sizes[[tail, len(sizes) // 2, -1 - tail]] if len(sizes) else sizes
    share = np.divide(*hosts.sum([len(nonzero), len(values)]))
    return Filled(float(firsts[0] + offsets / total), has_gaps, sizes.tolist(), float(share))


def fit_category(
    column: Levels,
    y: np.ndarray,
    weights: np.ndarray,
    options: ColumnOptions,
    reference: bool,
    hosts: Hosts,
) -> OneHot | Target:
    totals = hosts.sum(np.bincount(column.codes, weights, len(column.keys)))
    seen = np.flatnonzero(totals)
    levels, totals = [column.keys[code] for code in seen], totals[seen]
    if len(seen) > options.max_one_hot_levels:
        effects = _effects(_class_totals(column.codes, len(column.keys), y, weights, hosts))
        rows = hosts.sum(np.bincount(column.codes, minlength=len(column.keys)))
        return Target(levels, effects[seen].tolist(), float(rows[rows > 1].sum() / rows.sum()))
    rare = totals < min(options.min_level_rows, RARE_SHARE * totals.sum())
    if rare.sum() < 2:  # A pool of one level would only hide its name.
        rare[:] = False
    names = [column.names[code] for code in seen[~rare]] + ["(rare)"] * bool(rare.any())
    slots = np.where(rare, len(names) - 1, np.cumsum(~rare) - 1)
    shares = np.bincount(slots, totals) / totals.sum()
    first = int(reference)
    suffixes = [f"={name}" for name in names[first:]]
    return OneHot(levels, (slots - first).tolist(), suffixes, shares[first:].tolist())


def _class_totals(
    codes: np.ndarray, count: int, y: np.ndarray, weights: np.ndarray, hosts: Hosts
) -> np.ndarray:
    """The weight of each code's negative and positive rows, as (count, 2)."""
    return hosts.sum(np.bincount(2 * codes + y, weights, 2 * count)).reshape(count, 2)


def _effects(totals: np.ndarray) -> np.ndarray:
    if not (by_class := totals.sum(axis=0)).all():
        return np.zeros(len(totals))
    negative, positive = np.log1p(totals / (SMOOTHING_ROWS * by_class / by_class.sum())).T
    return positive - negative
