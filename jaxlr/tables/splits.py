"""Which rows train, which validate and which test."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.tables.labels import factorize
from jaxlr.tables.options import DESIGNS
from jaxlr.tables.text import MISSING_WORDS, canonical, listing
from jaxlr.type_aliases import PerRow

Fold = tuple[np.ndarray, np.ndarray]  # the indices of its training and its validation rows

HOLDOUT_SHARE = 0.15  # gives the customary 70/15/15 split
REPEATED_SHARE = 0.2  # as much as one of five folds
_DECK_ROWS = 2048  # so long that the repeating pattern cannot line up with one in the data


@dataclass(frozen=True)
class Plan:
    """A mask of the test rows, and (train, validation) indices into the other rows."""

    test: PerRow
    folds: list[Fold]


def stratified_folds(y: PerRow, count: int, seed: int) -> PerRow:
    """A fold id for each row. Fold sizes differ by at most one, in all and in each class."""
    y = np.asarray(y, dtype=bool)
    _check_count(count, len(y), "rows")
    positives, negatives = np.flatnonzero(y), np.flatnonzero(~y)
    if min(len(positives), len(negatives)) < 2:
        raise _too_few(y, "leave both classes in every training fold")
    rng = np.random.default_rng(seed)
    ids = np.empty(len(y), dtype=np.int32)
    ids[positives] = _deal(len(positives), count, 0, rng)
    ids[negatives] = _deal(len(negatives), count, len(positives), rng)
    return ids


def _deal(rows: int, count: int, first: int, rng: np.random.Generator) -> PerRow:
    """Shuffled, balanced fold ids. The odd rows go to the folds from `first` on."""
    size = count * -(-_DECK_ROWS // count)
    decks, rest = divmod(rows, size)
    tail = rng.permutation((first + np.arange(rest)) % count)
    if not decks:
        return tail
    # One shuffled deck, cut at a new place each time, costs far less than shuffling every row.
    deck = rng.permutation(np.arange(size) % count).astype(np.int32)
    cuts = sliding_window_view(np.tile(deck, 2), size)[rng.integers(size, size=decks)]
    return np.concatenate([cuts.ravel(), tail], dtype=np.int32)


def fold_ids(y: PerRow, codes: PerRow | None, count: int, seed: int) -> PerRow:
    """A fold id for each row, the same throughout a group, with the positives spread evenly."""
    if codes is None:
        return stratified_folds(y, count, seed)
    rank = _rank_groups(y, codes, np.random.default_rng(seed))
    _check_count(count, rank.max(initial=-1) + 1, "groups")
    # Dealing back and forth keeps the first fold from getting the largest group of each round.
    rounds, seat = np.divmod(rank, count)
    return np.where(rounds % 2, count - 1 - seat, seat)


def plan_validation(
    y: PerRow,
    design: str,
    *,
    folds: int = 5,
    test_share: float = HOLDOUT_SHARE,
    repeats: int = 10,
    seed: int = 0,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
) -> Plan:
    """Set test rows aside and split the rest. Every design but "time" keeps `groups` whole."""
    y = np.asarray(y, dtype=bool)
    if design not in DESIGNS:
        raise InputError(f"Unknown validation design {design!r}. Choose from {listing(DESIGNS)}.")
    if not 0 <= test_share <= 0.5:
        raise InputError(f"The test share must lie between 0 and 0.5, not {test_share}.")
    if design == "grouped" and groups is None:
        raise InputError("The grouped design needs the column that says whose row each is.")
    if design == "repeated" and repeats < 1:
        raise InputError(f"The number of repeats must be at least 1, not {repeats}.")
    if design == "time":
        plan = _plan_in_time(y, times, folds, test_share)
    else:
        rng = np.random.default_rng(seed)
        codes = None if groups is None else group_codes(groups, len(y))
        test = _draw(y, codes, test_share, rng)
        y_rest, codes = y[~test], None if codes is None else codes[~test]
        if design in ("holdout", "repeated"):
            share = HOLDOUT_SHARE / (1 - test_share) if design == "holdout" else REPEATED_SHARE
            draws = 1 if design == "holdout" else repeats
            splits = [_split(_draw(y_rest, codes, share, rng)) for _ in range(draws)]
        else:
            ids = fold_ids(y_rest, codes, folds, seed)
            splits = [_split(ids == fold) for fold in range(folds)]
        plan = Plan(test, splits)
    _check_training_rows(y[~plan.test], plan.folds)
    if test_share and not _has_both(y[plan.test]):
        raise _too_few(y, f"put both classes among the test rows of the {design} design")
    return plan


def _plan_in_time(y: PerRow, times: ArrayLike | None, count: int, test_share: float) -> Plan:
    """The latest rows test. Each fold validates on one period and trains on all before it."""
    if times is None:
        raise InputError("The time design needs a column of dates or numbers that orders the rows.")
    times = np.asarray(times)
    if times.shape != y.shape or (times != times).any():
        raise InputError("The time design needs a time in every row. Fill or remove the blanks.")
    _, period, rows = np.unique(times, return_inverse=True, return_counts=True)
    if len(rows) < 2 + bool(test_share):
        raise InputError("There are too few distinct times to train on some and judge on later.")
    _check_count(count, len(y), "rows")
    # A period falls on the side of a cut that holds its middle row, so equal times stay together.
    middle = np.cumsum(rows) - rows / 2
    end = len(rows)
    if test_share:
        end = int(np.clip(np.searchsorted(middle, len(y) * (1 - test_share)), 2, end - 1))
    test = period >= end
    period, y_rest = period[~test], y[~test]
    cuts = np.searchsorted(middle, len(period) * np.arange(1, count + 1) / (count + 1))
    starts = np.unique(np.clip(cuts, 1, end - 1))
    splits = [
        (np.flatnonzero(period < start), np.flatnonzero((start <= period) & (period < stop)))
        for start, stop in zip(starts, [*starts[1:], end], strict=True)
    ]
    # The earliest periods may hold no positive yet.
    return Plan(test, [fold for fold in splits if _has_both(y_rest[fold[0]])] or splits)


def _draw(y: PerRow, codes: PerRow | None, share: float, rng: np.random.Generator) -> PerRow:
    """A mask of about `share` of each class, in whole groups if there are any."""
    if not share:
        return np.zeros(len(y), dtype=bool)
    unit_of_row: PerRow | slice = slice(None)
    is_positive = y
    if codes is not None:
        unit_of_row = _rank_groups(y, codes, rng)
        is_positive = np.bincount(unit_of_row, y) > 0
    drawn = np.zeros(len(is_positive), dtype=bool)
    for units in map(np.flatnonzero, (is_positive, ~is_positive)):
        size = min(len(units), max(1, round(share * len(units))))
        drawn[rng.choice(units, size, replace=False)] = True
    return drawn[unit_of_row]


def group_codes(groups: ArrayLike, rows: int) -> PerRow:
    """A number for each row's group. A row without a group is a group of its own."""
    values, codes = factorize(groups)
    if len(codes) != rows:
        raise InputError(f"There are {rows:,} labels but {len(codes):,} group values.")
    if all(type(value) is int for value in values):
        return np.unique(np.array(values), return_inverse=True)[1][codes]
    seen = dict.fromkeys(MISSING_WORDS - {"na"}, -1)
    merged = np.array([seen.setdefault(canonical(str(value)), len(seen)) for value in values])
    return np.where(merged[codes] < 0, len(seen) + np.arange(rows), merged[codes])


def _rank_groups(y: PerRow, codes: PerRow, rng: np.random.Generator) -> PerRow:
    """Each row's group's place when ordered by positives, then size, then chance."""
    sizes = np.bincount(codes)
    positives = np.bincount(codes[y], minlength=len(sizes))
    groups = rng.permutation(np.flatnonzero(sizes))
    merit = positives[groups] * (len(y) + 1) + sizes[groups]
    rank = np.empty_like(sizes)
    rank[groups[np.argsort(-merit, kind="stable")]] = np.arange(len(groups))
    return rank[codes]


def _split(validation: PerRow) -> Fold:
    return np.flatnonzero(~validation), np.flatnonzero(validation)


def _has_both(y: PerRow) -> bool:
    return bool(y.any() and not y.all())


def _check_count(count: int, available: int, what: str) -> None:
    if not 2 <= count <= available:
        raise InputError(
            f"Cannot make {count} folds from {available:,} {what}. Ask for at least 2 folds, "
            f"and no more than there are {what}."
        )


def _check_training_rows(y: PerRow, folds: list[Fold]) -> None:
    if not all(_has_both(y[train]) for train, _ in folds):
        raise _too_few(y, "leave both classes in every training fold")


def _too_few(y: PerRow, goal: str) -> InputError:
    positives = np.count_nonzero(y)
    return InputError(
        f"{positives:,} positive and {len(y) - positives:,} negative rows are too few, or too "
        f"bunched, to {goal}. Add rows of the rarer class, or use another validation design."
    )
