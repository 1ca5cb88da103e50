"""A table's feature columns, once they have been read as numbers and levels."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.levels import Levels
from jaxlr.tables.sampling import INDEPENDENT, Sampling
from jaxlr.tables.summaries import NumberSummary
from jaxlr.tables.training import TrainingRows
from jaxlr.type_aliases import DenseMatrix, PerRow

if TYPE_CHECKING:
    from jaxlr.tables.schema import Schema


@dataclass(frozen=True)
class Parsed:
    """This process's rows of each column, as float64 with NaN for a blank or as `Levels`."""

    schema: "Schema"
    rows: int
    columns: dict[str, PerRow | Levels]
    unreadable: dict[str, int]  # how many cells of each column could not be read
    hosts: Hosts = ALONE

    def __len__(self) -> int:
        return self.rows

    @property
    def numbers(self) -> dict[str, PerRow]:
        return {name: c for name, c in self.columns.items() if not isinstance(c, Levels)}

    @property
    def categories(self) -> dict[str, Levels]:
        return {name: c for name, c in self.columns.items() if isinstance(c, Levels)}

    def take(self, rows: np.ndarray) -> "Parsed":
        """The rows at these indices."""
        rows, hosts = self.hosts.take(rows)
        rows = np.arange(self.rows)[rows]
        columns = {name: column[rows] for name, column in self.columns.items()}
        return replace(self, rows=len(rows), columns=columns, hosts=hosts)

    def summarise(self, values: PerRow) -> NumberSummary:
        """One of the `numbers`, over the rows of all processes."""
        return NumberSummary(values, self.hosts)

    def training_rows(
        self, y: PerRow, weights: PerRow | None = None, sampling: Sampling = INDEPENDENT
    ) -> TrainingRows:
        return TrainingRows.of(y, weights, sampling, self.hosts)

    def whole_matrix(self, own: DenseMatrix) -> DenseMatrix:
        """The matrix of all rows, given the features of these."""
        return self.hosts.matrix(own)

    def whole_column(self, own: PerRow) -> PerRow:
        """A value for every process's rows, given one for each of these."""
        return self.hosts.concatenate(own)

    @property
    def missing_rates(self) -> dict[str, float]:
        blanks = (
            column.is_blank() if isinstance(column, Levels) else np.isnan(column)
            for column in self.columns.values()
        )
        counts = self.hosts.sum(np.array([np.count_nonzero(mask) for mask in blanks]))
        return dict(zip(self.columns, (counts / self.hosts.sum(self.rows)).tolist(), strict=True))

    @property
    def is_plain(self) -> bool:
        """Whether all are straight numbers without blanks, so that any rows give one encoding."""
        if self.categories or not self.schema.options.is_straight:
            return False
        return not any(self.missing_rates.values())
