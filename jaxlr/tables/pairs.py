"""What two columns do together: the products of a few centred features of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxlr.errors import InputError
from jaxlr.tables.curves import check_knots, filled_sample, find_knots, ramps
from jaxlr.tables.encoders import UNSEEN, Encoder, OneHot, Penalised, Target, Training
from jaxlr.tables.frames import find_column, match_names
from jaxlr.tables.options import AUTO
from jaxlr.tables.terms import PAIR, Term

_QUANTILES = (
    0.1,
    0.25,
    0.42,
    0.58,
    0.75,
    0.9,
)  # coarser than a curve's, since a pair has their square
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

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Of what the column's own encoder looks up."""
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

    def expand(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        products = self.first.expand(first)[:, None] * self.second.expand(second)
        return products.reshape(len(self.suffixes), len(first))

    def effect(self, coef: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """As `coef @ expand(first, second)`, without making the products."""
        weighted = np.einsum("ij,jn->in", coef.reshape(self.shape), self.second.expand(second))
        return np.einsum("in,in->n", self.first.expand(first), weighted)

    def penalised(self, unit: float, least_l2: float) -> "Pair":
        count = len(self.suffixes)
        return replace(self, units=[unit] * count, least_l2=[least_l2] * count)


def fit_side(column: str, encoder: Encoder, values: np.ndarray, training: Training) -> Side | None:
    """None if the column hardly varies."""
    if isinstance(encoder, OneHot):
        # Slot -1 is the last in `rows`, as it is here.
        slots = np.append(np.arange(len(encoder.shares)), -1)
        shares = np.append(encoder.shares, 1 - sum(encoder.shares))
        kept = np.sort(np.argsort(np.negative(encoder.rows), kind="stable")[1:_MOST_LEVELS])
        return Side(column, [], slots[kept].tolist(), shares[kept].tolist()) if len(kept) else None
    values, sample = filled_sample(values, training)
    knots = find_knots(values, sample.cases, () if isinstance(encoder, Target) else _QUANTILES)
    if len(knots) < 2:
        return None
    means = np.average(ramps(values, knots), axis=1, weights=sample.weights)
    return Side(column, knots, [], means.tolist())


def _split(text: str, frame: pd.DataFrame) -> Sequence[str]:
    """At the colon that leaves two columns' names, since a name may hold a colon itself."""
    splits = [(text[:at], text[at + 1 :]) for at, char in enumerate(text) if char == ":"]
    return max(splits, key=lambda names: len(match_names(names, frame.columns)))


def find_pairs(frame: pd.DataFrame, interactions: Any) -> Any:
    """`ColumnOptions.interactions`, with each pair once and in the frame's own names."""
    if interactions == AUTO:
        return AUTO
    pairs: dict[frozenset[str], tuple[str, ...]] = {}
    for given in interactions:
        names = _split(given, frame) if isinstance(given, str) else given
        pair = tuple(find_column(frame, name) for name in names)
        if pair[0] == pair[1]:
            raise InputError(f"A pair needs two columns. For a bend in {pair[0]!r}, give --curves.")
        pairs.setdefault(frozenset(pair), pair)
    return tuple(pairs.values())
