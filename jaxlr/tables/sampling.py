"""Which rows are independent of one another. Every interval and standard error depends on it."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxlr.type_aliases import PerRow

Z_95 = NormalDist().inv_cdf(0.975)
FEWEST_GROUPS = 10  # the spread among fewer is itself too uncertain to give an interval
_REPEATS = 0.01  # a smaller share of rows that are not their group's first changes no interval


class Sampling(NamedTuple):
    """`groups` numbers each row's group. With `counts`, a weight is a number of identical rows."""

    groups: PerRow | None = None
    counts: bool = False

    def take(self, rows: np.ndarray | slice) -> "Sampling":
        return self if self.groups is None else self._replace(groups=self.groups[rows])

    def cases(self, weights: PerRow) -> PerRow:
        """How many cases each row stands for."""
        return weights if self.counts else (weights > 0).astype(np.float64)

    def rescaled(self, weights: PerRow) -> PerRow:
        """The weights in units of one average case, so that the scale of amounts is gone."""
        return weights if self.counts else weights * (np.count_nonzero(weights) / weights.sum())

    def variances(self, weights: PerRow) -> PerRow:
        """What each row adds to the variance of a weighted sum, if its value has variance 1."""
        return weights if self.counts else weights**2

    def clusters(self, weights: PerRow) -> int | None:
        """The number of groups, or None if rows are as good as independent."""
        if self.groups is None:
            return None
        count = int(np.count_nonzero(np.bincount(self.groups, weights)))
        return count if count < (1 - _REPEATS) * self.cases(weights).sum() else None

    def design_effect(self, deviations: PerRow, weights: PerRow) -> float:
        """By what factor groups widen the variance of a weighted sum of these deviations.

        It includes the step from the normal distribution to Student's, and is never under 1.
        """
        clusters, alone = self.clusters(weights), self.variances(weights) @ deviations**2
        if self.groups is None or clusters is None:
            return 1.0
        if clusters < 2 or not alone:  # nothing shows the spread, so a group counts as one row
            return float(self.cases(weights).sum() / clusters)
        sums = np.bincount(self.groups, weights * deviations)
        together = sums @ sums * clusters / (clusters - 1)
        return float(max(together / alone, 1) * (quantile_95(clusters) / Z_95) ** 2)


INDEPENDENT = Sampling()


def quantile_95(clusters: int | None) -> float:
    """Half the width of a 95% interval, in standard errors."""
    if clusters is None:
        return Z_95
    from scipy.special import stdtrit  # slow to import, and seldom needed

    return float(stdtrit(clusters - 1, 0.975))
