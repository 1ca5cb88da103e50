"""A table's folds in one matrix, so that they share passes.

Each fold learns its own fills and levels, yet most rows come out the same in every fold. Only the
others are encoded again, and appended as rows that belong to that fold alone.
"""

from collections.abc import Iterator

import numpy as np

from jaxlr.fitting.design import RowSets
from jaxlr.fitting.folds import Folds
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.matrices import Matrix
from jaxlr.solvers.rules import ColumnRules
from jaxlr.tables.encoders import Encoder, OneHot, Target
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.levels import Levels

_SPARE_CELLS = 2**24  # appended rows may take these 128 MB, or as much as the matrix itself


def _suffixes(encoder: OneHot) -> dict[str, str | None]:
    """The feature that each level sets; None for the reference level."""
    named = [*encoder.suffixes, None]
    return {level: named[slot] for level, slot in zip(encoder.levels, encoder.slots, strict=True)}


def _differences(whole: Encoder, own: Encoder, column: np.ndarray | Levels) -> np.ndarray | bool:
    """A mask of the rows that the two encode differently."""
    if not isinstance(column, Levels):
        return np.isnan(column)
    if not (isinstance(whole, OneHot) and isinstance(own, OneHot)):
        return True
    ours, theirs = _suffixes(own), _suffixes(whole)
    differs = np.array([key not in ours or ours[key] != theirs[key] for key in column.keys])
    return differs[column.codes] if differs.any() else False


class TableFolds:
    """`names` are the features of all rows, followed by any that only some fold has."""

    def __init__(
        self, trainer: Trainer, folds: Folds, whole: Encoding, reference_level: bool
    ) -> None:
        self._data, self._folds, self._whole = trainer.data, folds, whole
        self.encodings: list[Encoding] = [
            own for mask in folds.train if (own := trainer.encoding(reference_level, mask))
        ]
        places = {name: place for place, name in enumerate(whole.feature_names)}
        self.columns = [
            np.array([places.setdefault(name, len(places)) for name in encoding.feature_names], int)
            for encoding in self.encodings
        ]
        self.names = list(places)

    def rules(self, trainer: Trainer) -> ColumnRules:
        """On all features: a row for all rows, and then one for each fold."""
        places = [np.arange(len(self._whole.sources)), *self.columns]
        each = [trainer.rules(encoding) for encoding in (self._whole, *self.encodings)]
        return ColumnRules.stacked(each, places, len(self.names))

    def matrix(self, fold: int, rows: np.ndarray | None = None) -> Matrix:
        """Some rows, or all, on one fold's own features."""
        data, encoding = self._data, self.encodings[fold]
        if rows is None:
            return data.matrix(encoding, self._folds.train[fold])
        return encoding.transform(data.table.take(rows))[0]

    def _changed_rows(self) -> Iterator[np.ndarray]:
        for encoding in self.encodings:
            changed = np.zeros(len(self._data), bool)
            for name, column in self._data.table.columns.items():
                changed |= _differences(self._whole.encoders[name], encoding.encoders[name], column)
            yield np.flatnonzero(changed)

    def shared(self, X: Matrix) -> tuple[Matrix, RowSets] | None:
        """X, the matrix of all rows, with the folds' own rows appended; or None if too many."""
        if self._data.table.is_plain:
            return X, self._folds.sets
        if not self._whole.schema.options.is_straight:  # a fold's own knots change every row
            return None
        changed, (count, width) = list(self._changed_rows()), X.shape
        source = np.concatenate([np.arange(count), *changed])
        if (len(source) - count) * len(self.names) > max(count * width, _SPARE_CELLS):
            return None
        if (len(source), len(self.names)) == X.shape:
            return X, self._folds.sets
        stacked = np.zeros((len(source), len(self.names)), X.dtype)
        stacked[:count, :width] = X
        train, held = (
            np.pad(side, ((0, 0), (0, len(source) - count)))
            for side in (self._folds.train, self._folds.held)
        )
        start = count
        for fold, rows in enumerate(changed):
            own = slice(start, start := start + len(rows))
            # A target encoding changes every row, and training rows take theirs from other rows.
            is_targeted = any(isinstance(e, Target) for e in self.encodings[fold].encoders.values())
            if len(rows):
                stacked[own, self.columns[fold]] = self.matrix(fold, None if is_targeted else rows)
            for side in (train, held):
                side[fold, own], side[fold, rows] = side[fold, rows], 0
        whole = (np.arange(len(source)) < count).view(np.uint8)
        return stacked, RowSets(train, held, source, whole)
