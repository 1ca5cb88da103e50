"""What one pass over a design matrix shows about each feature in each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from jaxlr.assess.gram import row_blocks
from jaxlr.hosts.group import own_rows
from jaxlr.type_aliases import DenseMatrix, PerColumn, PerRow

ByClass = Annotated[np.ndarray, "2 columns"]  # the negatives, and then the positives


@dataclass(frozen=True)
class FeatureScan:
    """It covers the rows of every process, except those of weight zero."""

    X: DenseMatrix
    y: PerRow
    weights: PerRow
    names: Sequence[str]
    sources: Sequence[str]  # the table's column that each feature came from
    class_rows: tuple[np.ndarray, np.ndarray]  # row numbers of the negatives, and of the positives
    lows: ByClass
    highs: ByClass
    is_flag: PerColumn  # holds only 0 and 1: a level, or a missing indicator
    sums: ByClass  # for a flag, the number of rows in which it is 1

    @classmethod
    def of(
        cls,
        X: DenseMatrix,
        y: PerRow,
        weights: PerRow,
        names: Sequence[str],
        sources: Sequence[str],
    ) -> "FeatureScan":
        (own, hosts), width = own_rows(X), X.shape[1]
        lows, highs = np.full((2, width), np.inf), np.full((2, width), -np.inf)
        is_flag, sums = np.ones(width, bool), np.zeros((2, width))
        in_class = np.array([~y, y]) & (weights > 0)
        for rows in row_blocks(own):
            block, members = own[rows], in_class[:, hosts.own][:, rows]
            counted, counts = members.any(axis=0), members.sum(axis=1, keepdims=True)
            is_flag &= counted @ ((block != 0) & (block != 1)).astype(np.float32) == 0
            sums += (ones := members @ block)
            # A flag's sums tell its extremes, which costs far less than seeking them.
            low, high = 1.0 * (ones == counts), 1.0 * (ones > 0)
            numbers = block.T[~is_flag]
            for label in np.flatnonzero(counts):
                values = numbers.compress(members[label], axis=1)
                low[label, ~is_flag], high[label, ~is_flag] = values.min(axis=1), values.max(axis=1)
            np.minimum(lows, low, out=lows, where=counts > 0)
            np.maximum(highs, high, out=highs, where=counts > 0)
        lows, highs = np.min(hosts.gather(lows), axis=0), np.max(hosts.gather(highs), axis=0)
        is_flag, sums = np.all(hosts.gather(is_flag), axis=0), hosts.sum(sums)
        class_rows = np.flatnonzero(in_class[0]), np.flatnonzero(in_class[1])
        return cls(X, y, weights, names, sources, class_rows, lows, highs, is_flag, sums)

    @property
    def rows(self) -> int:
        return sum(map(len, self.class_rows))

    def features_by_source(self) -> dict[str, np.ndarray]:
        features: dict[str, list[int]] = {}
        for j, source in enumerate(self.sources):
            features.setdefault(source, []).append(j)
        return {source: np.array(members) for source, members in features.items()}

    def count_beyond(self, feature: int, label: int, edge: float, above: bool) -> int:
        """How many rows of one class have the feature strictly above `edge`, or below it."""
        rows = self.class_rows[label]
        if self.is_flag[feature]:
            ones = int(self.sums[label, feature])
            return ones * int(edge == 0) if above else (len(rows) - ones) * int(edge == 1)
        own, hosts = own_rows(self.X)
        values = own[hosts.take(rows)[0], feature]
        return hosts.sum(int(np.count_nonzero(values > edge if above else values < edge)))
