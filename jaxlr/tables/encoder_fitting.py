"""Learning a column's encoder from the training rows."""

from dataclasses import replace
from itertools import compress

import numpy as np

from jaxlr.tables.encoders import FEW_ROWS, REFERENCE, Filled, OneHot, Target
from jaxlr.tables.levels import Levels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.training import FEWEST_CASES, PerCode, Totals, TrainingRows
from jaxlr.type_aliases import PerRow

_SMOOTHING_ROWS = 20  # a level of so many rows is shrunk halfway to the base rate
_CROSS_FIT_FOLDS = 5  # as in scikit-learn's TargetEncoder
_RARE_SHARE = 0.01  # in a small table, a level of a few rows is not rare
_SAMPLE_ROWS = 1000  # enough to place the 1st and 99th percentiles roughly


def fit_number(values: PerRow, training: TrainingRows, options: ColumnOptions) -> Filled:
    is_blank = np.isnan(values)
    blanks = training.tally(is_blank.view(np.uint8), 2) if training.count(is_blank) else None
    filled = values[~is_blank] if blanks else values
    if not len(first := training.sample(filled, 1)):
        return Filled(0.0, True, units=[0, 1], least_l2=[0, 0])
    # Averaging offsets fills a constant column with exactly its value.
    offsets = values - first[0]
    offsets[is_blank] = 0
    shift = training.total(offsets) / blanks.weights[0] if blanks else training.mean(offsets)
    fill, is_nonzero = float(first[0] + shift), filled != 0
    unit, least_l2 = _number_penalty(values, fill, training)
    number = Filled(
        fill,
        indicator=False,
        sizes=_size_range(training.sample(filled.compress(is_nonzero), _SAMPLE_ROWS)),
        nonzero_share=training.count(is_nonzero) / training.count(~is_blank),
        units=[unit],
        least_l2=[least_l2],
    )
    # An indicator for one or two blanks would say nothing but what their labels are.
    if not blanks or blanks.cases[1] < min(FEWEST_CASES, options.min_level_rows):
        return number
    return replace(
        number,
        indicator=True,
        blank_rows=float(blanks.cases[1]),
        blank_rate=blanks.rates(options.min_level_rows)[1],
        units=[unit, 1],
        least_l2=[least_l2, _least_l2(blanks)[1]],
    )


def _size_range(sample: np.ndarray) -> list[float]:
    """Percentiles 1, 50 and 99 of the absolute values."""
    sizes, tail = np.sort(np.abs(sample)), len(sample) // 100
    return sizes[[tail, len(sizes) // 2, -1 - tail]].tolist() if len(sizes) else []


def _number_penalty(values: PerRow, fill: float, training: TrainingRows) -> tuple[float, float]:
    """The unit and least L2 penalty of a 0/1 column, or of a number that most rows share."""
    sample = np.sort(np.nan_to_num(training.sample(values, 4 * FEW_ROWS), nan=fill))
    usual = sample[len(sample) // 2]
    is_flag = set(sample.tolist()) <= {0, 1, fill}
    is_flag = is_flag and not training.count(abs(values * (values - 1)) > 0)
    if not is_flag and np.count_nonzero(sample != usual) >= min(FEW_ROWS, len(sample) / 2):
        return 0, 0
    distances = np.where(np.isnan(values), fill, values) - usual
    totals = training.tally((distances != 0).view(np.uint8), 2)
    least_l2 = _least_l2(totals)[1]
    if is_flag or not least_l2:
        return float(is_flag), least_l2
    return float(np.sqrt(training.total(distances**2) / totals.weights[1])), least_l2


def _least_l2(totals: Totals) -> list[float]:
    """For each set of rows: the mean weight of it or the rest, if either has few rows; else 0."""
    is_rarer = totals.cases <= totals.cases.sum() / 2
    cases, weights = (
        np.where(is_rarer, each, each.sum() - each) for each in (totals.cases, totals.weights)
    )
    return np.where(cases < FEW_ROWS, weights / np.maximum(cases, 1), 0).tolist()


def fit_category(
    column: Levels,
    training: TrainingRows,
    options: ColumnOptions,
    reference: str | None,
    drops_reference: bool,
) -> OneHot | Target:
    """`reference` is the key of the baseline level. By default that is the first."""
    totals = training.tally(column.codes, len(column.keys))
    seen = np.flatnonzero(totals.cases)
    if len(seen) > options.max_one_hot_levels:
        return _fit_target(column, totals, training, options)
    levels, level_names = ([each[code] for code in seen] for each in (column.keys, column.names))
    cases = totals.cases[seen]
    is_chosen = np.array([level == reference for level in levels]) & (cases >= FEWEST_CASES)
    is_rare = (cases < min(options.min_level_rows, _RARE_SHARE * cases.sum())) & ~is_chosen
    names, slots = _pool(level_names, cases, is_rare)
    base = int(slots[levels.index(reference)]) if reference in levels else 0
    order = np.arange(len(names))
    if drops_reference:  # it goes last, where the index `REFERENCE` finds it
        order = np.append(np.delete(order, base), base)
        slots = order.argsort()[slots]
    totals, width = totals[seen].pooled(slots), len(names) - drops_reference
    return OneHot(
        levels=levels,
        names=level_names,
        slots=np.where(slots < width, slots, REFERENCE).tolist(),
        suffixes=[f"={names[slot]}" for slot in order[:width]],
        shares=(totals.weights / totals.weights.sum())[:width].tolist(),
        reference=names[base],
        reference_slot=REFERENCE if drops_reference else base,
        rows=totals.cases.tolist(),
        rates=totals.rates(options.min_level_rows),
        units=[1.0] * width,
        least_l2=_least_l2(totals)[:width],
    )


def _pool(names: list[str], cases: PerCode, is_rare: PerCode) -> tuple[list[str], PerCode]:
    """The features' names once rare levels are pooled, and each level's feature."""
    is_tiny = 0 < cases[is_rare].sum() < FEWEST_CASES
    if is_rare.sum() < 2 and not is_tiny:  # A pool of one level would only hide its name.
        return names, np.arange(len(names))
    kept, slots = list(compress(names, ~is_rare)), np.cumsum(~is_rare) - 1
    if is_tiny:
        return kept, np.where(is_rare, slots[cases.argmax()], slots)
    return [*kept, "(rare)"], np.where(is_rare, len(kept), slots)


def _fit_target(
    column: Levels, totals: Totals, training: TrainingRows, options: ColumnOptions
) -> Target:
    """It keeps only the levels that enough rows, and enough groups, share."""
    is_kept = (totals.cases > 0) & (totals.cases >= options.min_level_rows)
    groups = training.count_groups(column.codes, len(column.keys))
    if groups is not None and options.min_level_rows:
        is_kept &= groups >= FEWEST_CASES
    codes = np.flatnonzero(is_kept)
    kept = totals[codes]
    # Where few rows have any effect, that effect is penalised as the log odds that it is.
    is_thin = float(kept.cases.sum() < FEW_ROWS)
    return Target(
        levels=[column.keys[code] for code in codes],
        names=[column.names[code] for code in codes],
        effects=_effects(totals.negatives, totals.positives)[codes].tolist(),
        recurring_share=float(kept.cases.sum() / totals.cases.sum()),
        rows=kept.cases.tolist(),
        rates=kept.rates(options.min_level_rows),
        units=[is_thin],
        least_l2=[is_thin],
    )


def cross_fitted_effects(codes: PerRow, count: int, training: TrainingRows, seed: int) -> PerRow:
    """The effect of each row's level, as learned from the other folds."""
    cells = training.fold_ids(_CROSS_FIT_FOLDS, seed) * count + codes
    totals = training.tally(cells, _CROSS_FIT_FOLDS * count)
    by_fold = np.stack([totals.negatives, totals.positives]).reshape(2, _CROSS_FIT_FOLDS, count)
    others = (np.delete(by_fold, fold, axis=1).sum(axis=1) for fold in range(_CROSS_FIT_FOLDS))
    return np.concatenate([_effects(*weights) for weights in others])[cells]


def _effects(negatives: PerCode, positives: PerCode) -> PerCode:
    """How far each level's smoothed log odds lie from those of all rows."""
    if not (negatives.any() and positives.any()):
        return np.zeros(len(positives))
    weight = negatives.sum() + positives.sum()
    negative, positive = (
        np.log1p(each / (_SMOOTHING_ROWS * each.sum() / weight)) for each in (negatives, positives)
    )
    return positive - negative
