"""The rows that an encoding learns from. Each total and sample covers those of every process."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.tables.labels import Factorized, factorize, plain_label
from jaxlr.tables.sampling import INDEPENDENT, Sampling
from jaxlr.type_aliases import PerRow

PerCode = Annotated[np.ndarray, "codes"]

FEWEST_CASES = 3  # an effect or a rate among fewer would give their labels away


@dataclass(frozen=True)
class Totals:
    """For each of some sets of rows: its number of cases, and the weight of each class."""

    cases: PerCode
    negatives: PerCode
    positives: PerCode

    def __getitem__(self, codes: np.ndarray | slice) -> "Totals":
        return Totals(self.cases[codes], self.negatives[codes], self.positives[codes])

    @property
    def weights(self) -> PerCode:
        return self.negatives + self.positives

    def pooled(self, pools: PerCode) -> "Totals":
        """The totals of larger sets, given the one that each set belongs to."""
        parts = self.cases, self.negatives, self.positives
        return Totals(*(np.bincount(pools, part) for part in parts))

    def rates(self, least_cases: int) -> list[float | None]:
        """The positive class's share of each set, or None where the cases are too few to quote."""
        least_cases = max(least_cases, FEWEST_CASES)
        sets = zip(self.cases.tolist(), self.positives.tolist(), self.weights.tolist(), strict=True)
        return [hits / weight if cases >= least_cases else None for cases, hits, weight in sets]


@dataclass(frozen=True)
class TrainingRows:
    """The rows of positive weight. Methods take a value for each that this process holds."""

    places: np.ndarray | slice  # picks them from a parsed column
    y: PerRow
    weights: PerRow  # in units of one case
    cases: PerRow  # how many each row stands for
    is_unweighted: bool = False  # each row is one case of weight 1, so plain counting will do
    groups: np.ndarray | None = None  # of all processes' rows
    hosts: Hosts = ALONE

    @classmethod
    def of(
        cls,
        y: PerRow,
        weights: PerRow | None = None,
        sampling: Sampling = INDEPENDENT,
        hosts: Hosts = ALONE,
    ) -> "TrainingRows":
        """`y`, `weights` and `sampling` cover the rows of all processes."""
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)
        rows = np.flatnonzero(weights > 0)
        if not len(rows):
            raise InputError("No row has a positive weight, so there is nothing to learn from.")
        places, hosts = hosts.take(rows)
        weights = sampling.rescaled(weights[rows])[hosts.own]
        return cls(
            slice(None) if len(rows) == len(y) else places,  # a slice copies no column
            np.asarray(y, bool)[rows[hosts.own]],
            weights,
            sampling.cases(weights),
            bool((weights == 1).all()),
            sampling.take(rows).groups,
            hosts,
        )

    def count(self, mask: PerRow) -> int:
        return self.hosts.sum(int(np.count_nonzero(mask)))

    def total(self, values: PerRow) -> float:
        """The weighted sum."""
        return self.hosts.sum(float(np.einsum("n,n", values, self.weights)))

    def mean(self, values: PerRow) -> float:
        return self.total(values) / self.hosts.sum(float(self.weights.sum()))

    def totals(self, values: PerRow, codes: PerRow, count: int) -> PerCode:
        """The weighted sum for each of `count` codes."""
        return self.hosts.sum(np.bincount(codes, self.weights * values, count))

    def tally(self, codes: PerRow, count: int) -> Totals:
        """The totals of the rows that have each of `count` codes."""
        weights = None if self.is_unweighted else self.weights
        by_class = np.bincount(2 * codes + self.y, weights, 2 * count).reshape(count, 2).T
        cases = by_class.sum(axis=0) if weights is None else np.bincount(codes, self.cases, count)
        return Totals(*self.hosts.sum(np.array([cases, *by_class], np.float64)))

    def count_groups(self, codes: PerRow, count: int) -> PerCode | None:
        """In how many groups each code occurs, if the rows are grouped."""
        if self.groups is None:
            return None
        pairs = np.unique(self.groups[self.hosts.own].astype(np.int64) * count + codes)
        return np.bincount(np.unique(self.hosts.concatenate(pairs)) % count, minlength=count)

    def fold_ids(self, count: int, seed: int) -> PerRow:
        """Each row's fold, drawn at random and the same throughout a group."""
        groups = np.arange(self.hosts.sum(len(self.y))) if self.groups is None else self.groups
        order = np.random.default_rng(seed).permutation(groups.max(initial=0) + 1)
        return order[groups[self.hosts.own]] % count

    def sample(self, values: np.ndarray, size: int) -> np.ndarray:
        """About `size` of the values, spread evenly. They may be those of only some rows."""
        return self.hosts.sample(values, size)

    def filled_sample(self, values: PerRow, size: int) -> tuple[PerRow, "TrainingRows"]:
        """About `size` values that are not blank, and their rows. Every process gets them all."""
        rows = np.flatnonzero(~np.isnan(values))
        rows = rows[self.hosts.spread(len(rows), size)]
        values, y, weights, cases = (
            self.hosts.concatenate(each[rows])
            for each in (values, self.y, self.weights, self.cases)
        )
        return values, TrainingRows(slice(None), y, weights, cases)


def all_labels(y: ArrayLike, hosts: Hosts) -> Factorized:
    """The labels of every process's rows, given those of this one's."""
    if not hosts.many:
        return factorize(y)
    own = Factorized([], np.zeros(0, int)) if np.shape(y) == (0,) else factorize(y)
    values, places = hosts.union([v if v is None else plain_label(v) for v in own.values])
    return Factorized(values, hosts.concatenate(places[own.codes]))
