"""What two columns do together: the products of a few centred features of each."""

from dataclasses import dataclass, replace

import numpy as np

from jaxlr.tables.curves import KNOT_SAMPLE_ROWS, check_knots, find_knots, ramps
from jaxlr.tables.encoders import REFERENCE, UNSEEN, Encoder, Features, OneHot, Penalised, Target
from jaxlr.tables.terms import PAIR, Term
from jaxlr.tables.training import TrainingRows
from jaxlr.type_aliases import PerColumn, PerRow

# Fewer knots than a curve has, since a pair's features number their square.
_QUANTILES = (0.1, 0.25, 0.42, 0.58, 0.75, 0.9)
_MOST_LEVELS = 12  # rarer ones count as the commonest, so that a pair's features stay few


@dataclass(frozen=True)
class Side:
    """One column's features in a pair: ramps between `knots`, or a flag for each of `slots`.

    Each has its training mean taken off, so that the column's own effect keeps its meaning. All
    are zero for a blank number or an unseen level.
    """

    column: str
    knots: list[float]
    slots: list[int]
    means: list[float]

    def __post_init__(self) -> None:
        if not self.slots:
            check_knots(self.knots)
        if len(self.means) != (len(self.slots) or len(self.knots) - 1):
            raise ValueError("a pair's features and their means do not pair up")

    def expand(self, values: PerRow) -> Features:
        """`values` are what the column's own encoder looks up."""
        if self.slots:
            flags = values == np.array(self.slots)[:, None]
            features, unknown = flags.astype(np.float64), values == UNSEEN
        else:
            features, unknown = ramps(values, self.knots), np.isnan(values)
        features -= np.array(self.means)[:, None]
        features[:, np.flatnonzero(unknown)] = 0
        return features


@dataclass(frozen=True)
class Pair(Penalised):
    first: Side
    second: Side

    @property
    def columns(self) -> list[str]:
        return [self.first.column, self.second.column]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.first.means), len(self.second.means)

    @property
    def suffixes(self) -> list[str]:
        return [f" ({i + 1}, {j + 1})" for i, j in np.ndindex(self.shape)]

    def terms(self, name: str) -> list[Term]:
        return [Term(name, PAIR)] * len(self.suffixes)

    def expand(self, first: PerRow, second: PerRow) -> Features:
        products = self.first.expand(first)[:, None] * self.second.expand(second)
        return products.reshape(len(self.suffixes), len(first))

    def effect(self, coef: PerColumn, first: PerRow, second: PerRow) -> PerRow:
        """As `coef @ expand(first, second)`, without making the products."""
        weighted = np.einsum("ij,jn->in", coef.reshape(self.shape), self.second.expand(second))
        return np.einsum("in,in->n", self.first.expand(first), weighted)

    def penalised(self, unit: float, least_l2: float) -> "Pair":
        count = len(self.suffixes)
        return replace(self, units=[unit] * count, least_l2=[least_l2] * count)


def fit_side(column: str, encoder: Encoder, values: PerRow, training: TrainingRows) -> Side | None:
    """None if the column hardly varies."""
    if isinstance(encoder, OneHot):
        # The reference is the last in `rows`, as it is here.
        slots = np.append(np.arange(len(encoder.shares)), REFERENCE)
        shares = np.append(encoder.shares, 1 - sum(encoder.shares))
        kept = np.sort(np.argsort(np.negative(encoder.rows), kind="stable")[1:_MOST_LEVELS])
        return Side(column, [], slots[kept].tolist(), shares[kept].tolist()) if len(kept) else None
    values, sample = training.filled_sample(values, KNOT_SAMPLE_ROWS)
    knots = find_knots(values, sample.cases, () if isinstance(encoder, Target) else _QUANTILES)
    if len(knots) < 2:
        return None
    means = np.average(ramps(values, knots), axis=1, weights=sample.weights)
    return Side(column, knots, [], means.tolist())
