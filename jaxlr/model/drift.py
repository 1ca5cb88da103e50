"""Whether new rows are still like those of training, from counts that add up over chunks."""

import math
from typing import TYPE_CHECKING

import numpy as np

from jaxlr.errors import InputError
from jaxlr.tables.parsed import Parsed
from jaxlr.tables.population import histogram
from jaxlr.tables.text import printable
from jaxlr.type_aliases import Json, PerRow

if TYPE_CHECKING:
    from jaxlr.model import Model

_MOVED = 0.1  # the usual limit for a population stability index
_FALSE_ALARM = 1e-3  # at most, over all columns
_SCORE_ODDS, _SCORE_ERRORS = 1.25, 4  # a mean score has moved if by this factor, and this surely
_MOST_NAMED = 10  # columns, so that the warning stays a few lines long


def stability_index(before: np.ndarray, now: np.ndarray) -> float:
    """Of two rows of counts, less what their sizes would give by chance."""
    used, pooled = before + now > 0, (before + now) / (before + now).sum()
    # Each side gets half a case a bin, shared out as both are, so that no bin is empty.
    prior = used.sum() / 2 * pooled[used]
    p, q = ((c[used] + prior) / (c.sum() + prior.sum()) for c in (before, now))
    by_chance = (used.sum() - 1) * (1 / before.sum() + 1 / now.sum())
    return max(float((q - p) @ np.log(q / p) - by_chance), 0.0)


def _surely_differ(before: np.ndarray, now: np.ndarray, group_size: float, level: float) -> bool:
    """A likelihood-ratio test, against Laurent and Massart's bound on the tail of chi-squared."""
    counts = np.stack([before, now])
    expected, seen = np.outer(counts.sum(1), counts.sum(0)) / counts.sum(), counts > 0
    statistic = 2 * counts[seen] @ np.log(counts[seen] / expected[seen]) / group_size
    freedom, tail = seen.any(axis=0).sum() - 1, -math.log(level)
    return bool(statistic > freedom + 2 * math.sqrt(freedom * tail) + 2 * tail)


class Drift:
    """How far the rows that were added lie from a model's training rows. Only counts are kept."""

    def __init__(self, model: "Model") -> None:
        if model.encoding is None or model.population is None:
            raise InputError(
                "This model holds no record of its training rows. Fit it again, on a table."
            )
        self._encoders, self._population = model.encoding.encoders, model.population
        self._before = [np.array(counts) for counts in model.population.counts]
        self._now = [np.zeros_like(counts) for counts in self._before]
        self._cases = self._expected_positives = 0.0

    def add(self, parsed: Parsed, probabilities: PerRow, cases: PerRow | None = None) -> None:
        """`cases` says how many identical rows each stands for."""
        columns = zip(self._encoders.items(), self._population.edges, self._now, strict=True)
        for (name, encoder), edges, counts in columns:
            counts += histogram(parsed.columns[name], encoder, edges, cases)
        cases = np.ones(len(probabilities)) if cases is None else cases
        self._cases += float(cases.sum())
        self._expected_positives += float((cases * probabilities).sum())

    @property
    def indices(self) -> dict[str, float]:
        """Each column's population stability index."""
        columns = zip(self._encoders, self._before, self._now, strict=True)
        return {name: stability_index(a, b) if b.any() else 0.0 for name, a, b in columns}

    @property
    def moved(self) -> list[str]:
        """The columns that have changed both by much and beyond chance, the most changed first."""
        indices, level = self.indices, _FALSE_ALARM / len(self._encoders)
        names = [
            name
            for name, before, now in zip(indices, self._before, self._now, strict=True)
            if indices[name] >= _MOVED
            and _surely_differ(before, now, self._population.cases_per_group, level)
        ]
        return sorted(names, key=lambda name: -indices[name])

    @property
    def mean_probability(self) -> float | None:
        """Of the new rows; None if there are none."""
        return self._expected_positives / self._cases if self._cases else None

    @property
    def training_mean_probability(self) -> float:
        return self._population.mean_probability

    def _has_score_moved(self) -> bool:
        before, now = self.training_mean_probability, self.mean_probability
        if now is None:
            return False
        rise, fall = now * (1 - before), before * (1 - now)
        rows = self._cases / self._population.cases_per_group
        trained = self._before[0].sum() / self._population.cases_per_group
        # Scores vary no more than labels do.
        error = math.sqrt(before * (1 - before) * (1 / rows + 1 / trained))
        is_large = max(rise, fall) > _SCORE_ODDS * min(rise, fall)
        return is_large and abs(now - before) > _SCORE_ERRORS * error

    def lines(self) -> list[str]:
        """What has moved; nothing for a fresh sample of the training population."""
        indices, moved = self.indices, self.moved
        if not (moved or self._has_score_moved()):
            return []
        score = (
            f"The mean probability is {self.mean_probability:.3g}, and was "
            f"{self.training_mean_probability:.3g} in training"
        )
        if not moved:
            return [f"Drift: no one column has moved far. {score}"]
        named = ", ".join(f"{name!r} ({indices[name]:.2f})" for name in moved[:_MOST_NAMED])
        more = f" and {len(moved) - _MOST_NAMED:,} more" * (len(moved) > _MOST_NAMED)
        heading = "Drift: these columns have moved since training (population stability index)"
        return [printable(f"{heading}: {named}{more}. {score}")]

    def to_dict(self) -> dict[str, Json]:
        names = "moved", "indices", "mean_probability", "training_mean_probability"
        return {name: getattr(self, name) for name in names}

    def __repr__(self) -> str:
        return "\n".join(self.lines()) or "No drift since training"
