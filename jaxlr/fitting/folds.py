"""Folds as counts of how often each takes each row, whatever form the user gave them in."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.design import RowSets
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.system.limits import check_bytes
from jaxlr.tables.splits import fold_ids

# A count, a fold id for each row, (train, validation) indices for each fold, or None.
FoldsLike = int | ArrayLike | Iterable[tuple[ArrayLike, ArrayLike]] | None

_WATCHED = 6  # one training row in so many says when to stop, which is about a fold's worth


class Folds(NamedTuple):
    """Each is (folds, rows)."""

    train: np.ndarray
    held: np.ndarray
    watched: np.ndarray | None = None  # rows that say when to stop, and neither train nor score

    @property
    def hold_nothing_out(self) -> bool:
        return self.train is self.held

    @property
    def sets(self) -> RowSets:
        return RowSets(self.train, self.held, watched=self.watched)

    def with_watched_rows(self, data: Dataset, seed: int) -> "Folds":
        """A score that also chose where to stop would be the luckiest of many."""
        is_watched = fold_ids(data.y, data.sampling.groups, _WATCHED, seed + 1) == 0
        train, watched = self.train * ~is_watched, self.train * is_watched
        has_rows = np.logical_and(watched, data.weights > 0).any(axis=1)
        if not (data.has_both_classes(train) & has_rows).all():
            raise InputError("A fold has too few rows to set some aside for patience.")
        return Folds(train, self.held, watched)


def check_size(folds: int, rows: int) -> None:
    check_bytes(4 * folds * rows, f"Marking {rows:,} rows for each of {folds:,} folds")


def _from_ids(ids: np.ndarray, names: np.ndarray) -> Folds:
    check_size(len(names), len(ids))
    held = ids == names[:, None]
    return Folds((~held).view(np.uint8), held.view(np.uint8))


def _distinct(ids: np.ndarray) -> np.ndarray:
    """Small whole numbers are counted, since sorting them would be a tenth of a narrow sweep."""
    if ids.dtype.kind == "i" and ids.min() >= 0 and ids.max() < len(ids):
        return np.flatnonzero(np.bincount(ids)).astype(ids.dtype)
    return np.unique(ids)


def _counts(index: ArrayLike, rows: int) -> np.ndarray:
    index = np.asarray(index)
    if index.dtype == bool and index.shape == (rows,):
        return index.view(np.uint8)
    whole = index.dtype.kind in "iu" and index.ndim == 1 and index.size
    if not (whole and index.min() >= 0 and index.max() < rows):
        raise InputError(
            f"Each side of a fold must list some rows, by positions from 0 to {rows - 1}."
        )
    counts = np.bincount(index, minlength=rows)
    return counts.astype(np.min_scalar_type(counts.max()))


def _from_user(folds: Any, labelled: np.ndarray, hosts: Hosts) -> Folds:
    forms = (
        "folds must be a count, a fold id per row, a list of (train, validation) indices or None"
    )
    if isinstance(folds, str) or not hasattr(folds, "__iter__"):
        raise InputError(f"{forms}; got {folds!r}.")
    folds = folds if hasattr(folds, "__len__") else list(folds)
    first = next(iter(folds), None)
    if isinstance(first, str) or not hasattr(first, "__len__") or getattr(first, "ndim", 1) == 0:
        ids, rows = np.asarray(folds), len(labelled[hosts.own])
        if ids.shape != (rows,) or (ids != ids).any():
            raise InputError(f"{forms}; got {len(ids):,} ids, or blanks, for {rows:,} rows.")
        ids = hosts.concatenate(ids.astype(str) if hosts.many and ids.dtype == object else ids)
        ids = ids if labelled.all() else ids[labelled]
        return _from_ids(ids, _distinct(ids))
    if hosts.many:
        raise InputError("Across processes, give folds as a count, or as a fold id per row.")
    if any(len(pair) != 2 for pair in folds):
        raise InputError(f"{forms}; got an entry that is not a pair.")
    check_size(len(folds), len(labelled))
    sides = ([_counts(pair[side], len(labelled)) for pair in folds] for side in (0, 1))
    return Folds(*(np.stack(side).compress(labelled, axis=1) for side in sides))


def as_folds(folds: FoldsLike, data: Dataset, seed: int, hosts: Hosts = ALONE) -> Folds:
    """With `folds=None`, one fold trains on all rows and is scored on them.

    With `hosts`, fold ids are those of this process's rows.
    """
    hosts.agree(folds=str(folds) if folds is None or isinstance(folds, Integral) else "ids")
    if folds is None:
        everything = np.ones((1, len(data)), np.uint8)
        return Folds(everything, everything)
    if isinstance(folds, Integral):
        result = _from_ids(
            fold_ids(data.y, data.sampling.groups, int(folds), seed),
            np.arange(int(folds), dtype=np.int32),
        )
    else:
        result = _from_user(folds, data.labelled, hosts)
    if not (usable := data.has_both_classes(result.train)).all():
        raise InputError(
            f"Fold {np.argmin(usable)} has only one class among its training rows. Use fewer "
            "folds, or folds that spread the rarer class."
        )
    if not (judged := np.logical_and(result.held, data.weights > 0).any(1)).all():
        raise InputError(f"Fold {np.argmin(judged)} has no validation row with any weight.")
    return result
