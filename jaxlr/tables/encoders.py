"""What is learned about one column, and the features it becomes.

`look_up` turns a parsed column into one value a row, and `expand` turns a block of those values
into a (features, rows) array. `effect` is `coef @ expand(values)`, by the quickest way.
"""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.frames import spread_rows
from jaxlr.tables.levels import MISSING_LEVEL, Levels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.terms import Term
from jaxlr.tables.text import MISSING_WORDS

SMOOTHING_ROWS = 20
CROSS_FIT_FOLDS = 5
RARE_SHARE = 0.01
FEW_ROWS = 30  # a feature that sets fewer rows apart has a least penalty
_FEWEST_CASES = 3  # the effect of a level with fewer would give their labels away
_REFERENCE, UNSEEN = -1, -2
_SAMPLE_ROWS = 1000


class Training(NamedTuple):
    """The rows that encoders learn from: this process's, of positive weight."""

    y: np.ndarray
    weights: np.ndarray  # in units of one case
    cases: np.ndarray  # how many each row stands for
    groups: np.ndarray | None = None  # of all processes' rows
    hosts: Hosts = ALONE

    def tally(self, codes: np.ndarray, length: int, values: np.ndarray) -> np.ndarray:
        return self.hosts.sum(np.bincount(codes, values, length))


@dataclass(frozen=True)
class Penalised:
    """How each of an encoder's features is penalised.

    Standardising a feature that few rows set would all but free it of the penalty. Such a feature
    is penalised on its own scale, its `unit`, and no less than one of its rows weighs.
    """

    units: list[float] = field(default_factory=list, kw_only=True)  # zero: the deviation
    least_l2: list[float] = field(default_factory=list, kw_only=True)  # in units of one case


def _least_l2(cases: np.ndarray, weights: np.ndarray) -> list[float]:
    """For each of some sets of rows that make up all rows: the mean weight on its rarer side."""
    is_rarer = cases <= cases.sum() / 2
    cases, weights = (np.where(is_rarer, each, each.sum() - each) for each in (cases, weights))
    return np.where(cases < FEW_ROWS, weights / np.maximum(cases, 1), 0).tolist()


def _rates(positives: np.ndarray, weights: np.ndarray, shown: np.ndarray) -> list[float | None]:
    rates = (positives / np.where(weights > 0, weights, 1)).tolist()
    return [rate if is_shown else None for rate, is_shown in zip(rates, shown, strict=True)]


@dataclass(frozen=True)
class Filled(Penalised):
    """A number. A gap takes the training mean, and is flagged if training had gaps."""

    fill: float
    indicator: bool
    # The training range of the nonzero values' sizes: percentiles 1, 50 and 99, if there are any.
    sizes: list[float] = field(default_factory=list)
    nonzero_share: float = 1.0
    blank_rows: float | None = None
    blank_rate: float | None = None

    def __post_init__(self) -> None:
        if len(self.sizes) not in (0, 3):
            raise ValueError("a range needs three sizes")

    @property
    def suffixes(self) -> list[str]:
        return ["", " (missing)"] if self.indicator else [""]

    def terms(self, column: str) -> list[Term]:
        blank = Term(column, "(missing)", None, self.blank_rows, self.blank_rate)
        return [Term(column), blank] if self.indicator else [Term(column)]

    def look_up(self, values: Any) -> np.ndarray:
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        gaps = np.isnan(values)
        filled = np.where(gaps, self.fill, values)
        return np.stack([filled, gaps]) if self.indicator else filled[None]

    def effect(self, coef: np.ndarray, values: np.ndarray) -> np.ndarray:
        # Not BLAS, whose threads would spin on every core while the next chunk is parsed.
        return np.einsum("j,jn->n", coef, self.expand(values))


@dataclass(frozen=True)
class _Category(Penalised):
    levels: list[str]
    names: list[str] = field(kw_only=True)  # each level as training spelt it

    def __post_init__(self) -> None:
        if len(self.names) != len(self.levels):
            raise ValueError("levels and their names do not pair up")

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
    reference: str = ""  # the level that others are compared with
    reference_slot: int = 0  # -1 if it has no feature
    # By slot, and last the reference's if it has none. A rate is left out where rows are few.
    rows: list[float] = field(default_factory=list)
    rates: list[float | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        width = len(self.suffixes)
        in_range = all(_REFERENCE <= slot < width for slot in (*self.slots, self.reference_slot))
        if not in_range or len(self.slots) != len(self.levels) or len(self.shares) != width:
            raise ValueError("levels and features do not pair up")
        if len(self.rows) != len(self.rates) or 0 < len(self.rows) < width:
            raise ValueError("levels and their counts do not pair up")

    def terms(self, column: str) -> list[Term]:
        facts: list[Any] = list(zip(self.rows, self.rates, strict=True)) or [(None, None)] * len(
            self.suffixes
        )
        return [
            Term(column, suffix[1:], self.reference, *facts[slot], *facts[self.reference_slot])
            for slot, suffix in enumerate(self.suffixes)
        ]

    def look_up(self, column: Any) -> np.ndarray:
        return np.array([*self.slots, UNSEEN], dtype=np.int32)[self.positions(column)]

    def expand(self, slots: np.ndarray) -> np.ndarray:
        flags = slots == np.arange(len(self.shares), dtype=np.int32)[:, None]
        unseen = slots == UNSEEN
        return np.where(unseen, np.array(self.shares)[:, None], flags) if unseen.any() else flags

    def effect(self, coef: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return np.append(coef, [coef @ self.shares, 0])[slots]  # the last: UNSEEN, _REFERENCE


@dataclass(frozen=True)
class Target(_Category):
    """One feature: how far a level's smoothed log odds lie from those of all rows."""

    effects: list[float]
    recurring_share: float = 1.0  # of the training rows, whose level is one of these
    # By level. A rate is left out where rows are few.
    rows: list[float] = field(default_factory=list)
    rates: list[float | None] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.effects) != len(self.levels):
            raise ValueError("levels and effects do not pair up")
        if len(self.rows) != len(self.rates) or len(self.rows) not in (0, len(self.levels)):
            raise ValueError("levels and their counts do not pair up")

    @property
    def suffixes(self) -> list[str]:
        return [" (target encoded)"]

    def terms(self, column: str) -> list[Term]:
        return [Term(column, "(target encoded)")]

    def look_up(self, column: Any) -> np.ndarray:
        return np.array([*self.effects, 0.0])[self.positions(column)]

    def expand(self, effects: np.ndarray) -> np.ndarray:
        return effects[None]

    def effect(self, coef: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return coef * effects

    def cross_fit(self, column: Levels, training: Training, seed: int) -> np.ndarray:
        positions, unseen = self.positions(column), len(self.levels)
        return cross_fitted_effects(positions, unseen + 1, training, seed) * (positions != unseen)


Encoder = Filled | OneHot | Target


def _sizes(values: np.ndarray, hosts: Hosts) -> tuple[list[float], float]:
    """The range of the nonzero values' sizes, and their share."""
    nonzero = np.flatnonzero(values != 0)
    sample = values[nonzero[spread_rows(len(nonzero), _SAMPLE_ROWS, hosts)]]
    sizes = np.sort(np.abs(hosts.concatenate(sample)))
    tail = len(sizes) // 100
    sizes = sizes[[tail, len(sizes) // 2, -1 - tail]] if len(sizes) else sizes
    return sizes.tolist(), float(np.divide(*hosts.sum([len(nonzero), len(values)])))


def _number_penalty(values: np.ndarray, fill: float, training: Training) -> tuple[float, float]:
    """The unit and least L2 penalty: of a flag, or of a number that most rows share."""
    hosts = training.hosts
    filled = values[spread_rows(len(values), 4 * FEW_ROWS, hosts)]
    sample = np.sort(np.nan_to_num(hosts.concatenate(filled), nan=fill))
    usual = sample[len(sample) // 2]
    is_flag = all(value in (0, 1, fill) for value in sample)
    is_flag = is_flag and not hosts.sum((abs(values * (values - 1)) > 0).any())
    if not is_flag and np.count_nonzero(sample != usual) >= min(FEW_ROWS, len(sample) / 2):
        return 0, 0
    distances = np.where(np.isnan(values), fill, values) - usual
    differs = (distances != 0).view(np.uint8)
    cases, weights = (
        training.tally(differs, 2, each) for each in (training.cases, training.weights)
    )
    least = _least_l2(cases, weights)[1]
    if not least:
        return float(is_flag), 0
    typical = np.sqrt(hosts.sum(distances**2 @ training.weights) / weights[1])
    return 1.0 if is_flag else float(typical), least


def fit_number(values: np.ndarray, training: Training, options: ColumnOptions) -> Filled:
    gaps, hosts = np.isnan(values), training.hosts
    present, weights = values, training.weights
    if has_gaps := bool(hosts.sum(gaps.any())):
        present, weights = values[~gaps], weights[~gaps]
    if not len(firsts := hosts.concatenate(present[:1])):
        return Filled(0.0, has_gaps, units=[0, 1], least_l2=[0, 0])
    # Averaging offsets fills a constant column with exactly its value.
    offsets, total = hosts.sum([((present - firsts[0]) * weights).sum(), weights.sum()])
    fill = float(firsts[0] + offsets / total)
    unit, least = _number_penalty(values, fill, training)
    number = Filled(fill, has_gaps, *_sizes(present, hosts), units=[unit], least_l2=[least])
    if not has_gaps:
        return number
    cases, totals = training.tally(gaps, 2, training.cases), _class_totals(gaps, 2, training)
    return replace(
        number,
        blank_rows=float(cases[1]),
        blank_rate=_rates(totals[:, 1], totals.sum(axis=1), _is_quotable(cases, options))[1],
        units=[unit, 1],
        least_l2=[least, _least_l2(cases, totals.sum(axis=1))[1]],
    )


def _is_quotable(cases: np.ndarray, options: ColumnOptions) -> np.ndarray:
    return cases >= max(options.min_level_rows, _FEWEST_CASES)


def _fit_target(
    column: Levels, cases: np.ndarray, training: Training, options: ColumnOptions
) -> Target:
    """Only of the levels that enough rows, and enough groups, share."""
    is_kept, count = (cases > 0) & (cases >= options.min_level_rows), len(column.keys)
    if training.groups is not None and options.min_level_rows:
        groups = training.groups[training.hosts.own].astype(np.int64)
        pairs = np.unique(training.hosts.concatenate(np.unique(groups * count + column.codes)))
        is_kept &= np.bincount(pairs % count, minlength=count) >= _FEWEST_CASES
    kept, totals = np.flatnonzero(is_kept), _class_totals(column.codes, count, training)
    levels, share = [column.keys[code] for code in kept], float(cases[kept].sum() / cases.sum())
    # Where few rows have any effect, that effect is penalised as the log odds that it is.
    is_thin = float(cases[kept].sum() < FEW_ROWS)
    return Target(
        levels,
        _effects(totals)[kept].tolist(),
        share,
        rows=cases[kept].tolist(),
        rates=_rates(totals[kept, 1], totals[kept].sum(1), _is_quotable(cases[kept], options)),
        names=[column.names[code] for code in kept],
        units=[is_thin],
        least_l2=[is_thin],
    )


def _pool(names: list[str], cases: np.ndarray, is_rare: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The features' names, and each level's feature."""
    is_private = 0 < cases[is_rare].sum() < _FEWEST_CASES
    if is_rare.sum() < 2 and not is_private:  # A pool of one level would only hide its name.
        return names, np.arange(len(names))
    kept, slots = list(compress(names, ~is_rare)), np.cumsum(~is_rare) - 1
    if is_private:
        return kept, np.where(is_rare, slots[cases.argmax()], slots)
    return [*kept, "(rare)"], np.where(is_rare, len(kept), slots)


def fit_category(
    column: Levels,
    training: Training,
    options: ColumnOptions,
    reference: str | None,
    drops_reference: bool,
) -> OneHot | Target:
    """`reference` is the key of the baseline level. By default that is the first."""
    cases = training.tally(column.codes, len(column.keys), training.cases)
    seen = np.flatnonzero(cases)
    if len(seen) > options.max_one_hot_levels:
        return _fit_target(column, cases, training, options)
    levels, cases = [column.keys[code] for code in seen], cases[seen]
    is_chosen = np.array([level == reference for level in levels]) & (cases >= _FEWEST_CASES)
    is_rare = (cases < min(options.min_level_rows, RARE_SHARE * cases.sum())) & ~is_chosen
    names, slots = _pool([column.names[code] for code in seen], cases, is_rare)
    base = int(slots[levels.index(reference)]) if reference in levels else 0
    order = np.arange(len(names))
    if drops_reference:  # it goes last, where slot -1 finds it
        order = np.append(np.delete(order, base), base)
        slots = order.argsort()[slots]
    totals = _class_totals(column.codes, len(column.keys), training)[seen]
    cases, weights, positives = (
        np.bincount(slots, each) for each in (cases, totals.sum(1), totals[:, 1])
    )
    width = len(names) - drops_reference
    return OneHot(
        levels=levels,
        names=[column.names[code] for code in seen],
        slots=np.where(slots < width, slots, _REFERENCE).tolist(),
        suffixes=[f"={names[slot]}" for slot in order[:width]],
        shares=(weights / weights.sum())[:width].tolist(),
        reference=names[base],
        reference_slot=_REFERENCE if drops_reference else base,
        rows=cases.tolist(),
        rates=_rates(positives, weights, _is_quotable(cases, options)),
        units=[1.0] * width,
        least_l2=_least_l2(cases, weights)[:width],
    )


def cross_fitted_effects(
    codes: np.ndarray, count: int, training: Training, seed: int
) -> np.ndarray:
    """Each row's level's effect, as learned from other folds, which hold none of its group."""
    hosts, groups = training.hosts, training.groups
    groups = np.arange(hosts.sum(len(codes))) if groups is None else groups
    order = np.random.default_rng(seed).permutation(groups.max(initial=0) + 1)[groups[hosts.own]]
    cells = order % CROSS_FIT_FOLDS * count + codes
    by_fold = _class_totals(cells, CROSS_FIT_FOLDS * count, training).reshape(-1, count, 2)
    others = (np.delete(by_fold, fold, axis=0).sum(axis=0) for fold in range(CROSS_FIT_FOLDS))
    return np.concatenate(list(map(_effects, others)))[cells]


def _class_totals(codes: np.ndarray, count: int, training: Training) -> np.ndarray:
    """The weight of each code's negative and positive rows, as (count, 2)."""
    return training.tally(2 * codes + training.y, 2 * count, training.weights).reshape(count, 2)


def _effects(totals: np.ndarray) -> np.ndarray:
    if not (by_class := totals.sum(axis=0)).all():
        return np.zeros(len(totals))
    negative, positive = np.log1p(totals / (SMOOTHING_ROWS * by_class / by_class.sum())).T
    return positive - negative
