"""What the training rows looked like to a model, so that new rows can be set against them."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from jaxlr.tables.curves import find_knots
from jaxlr.tables.encoders import UNSEEN, Encoder, OneHot, Target
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.levels import Levels
from jaxlr.tables.pairs import Pair
from jaxlr.tables.parsed import Parsed
from jaxlr.tables.sampling import Sampling
from jaxlr.type_aliases import PerColumn, PerRow

_DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SAMPLE_ROWS = 2000  # bins need only be about even
# A target encoding keeps the levels that happened to be common in training, so its own levels would
# show a change in any new sample. Bins by a hash of the level do not.
_HASH_BINS = 20


def bin_count(encoder: Encoder, edges: list[float]) -> int:
    if isinstance(encoder, OneHot):
        return len(encoder.suffixes) - UNSEEN
    return _HASH_BINS if isinstance(encoder, Target) else len(edges) + 2


def _bins(column: PerRow | Levels, encoder: Encoder, edges: list[float]) -> PerRow:
    """Each row's bin. A number's last bin is for blanks."""
    if not isinstance(column, Levels):
        bins = np.isnan(column) * np.uint8(len(edges) + 1)
        for edge in edges:  # quicker than a binary search
            bins += column > edge
        return bins
    if isinstance(encoder, OneHot):
        return encoder.look_up(column) - UNSEEN
    hashes = [zlib.crc32(key.encode(errors="replace")) % _HASH_BINS for key in column.keys]
    return np.array(hashes, np.uint8).take(column.codes)


def histogram(
    column: PerRow | Levels, encoder: Encoder, edges: list[float], cases: PerRow | None
) -> Annotated[np.ndarray, "bins"]:
    """The cases in each bin."""
    counts = np.bincount(_bins(column, encoder, edges), cases, bin_count(encoder, edges))
    return counts.astype(np.float64)


def _moments(effects: np.ndarray, average: Callable[[np.ndarray], float]) -> tuple[float, float]:
    """The mean and the standard deviation."""
    mean = float(average(effects))
    return mean, math.sqrt(average((effects - mean) ** 2))


@dataclass(frozen=True)
class Population:
    # Of what each column, and then each pair, adds to the logit:
    means: list[float]
    deviations: list[float]
    # For each column:
    edges: list[list[float]]
    counts: list[list[float]]
    mean_probability: float
    cases_per_group: float

    @classmethod
    def of(
        cls,
        encoding: Encoding,
        parsed: Parsed,
        coef: PerColumn,
        y: PerRow,
        weights: PerRow,
        sampling: Sampling,
        probabilities: PerRow,
    ) -> "Population":
        training = parsed.training_rows(y, weights, sampling)
        columns = {name: column[training.places] for name, column in parsed.columns.items()}
        moments, counts = [], []
        edges: list[list[float]] = []
        for name, part, span in encoding.spans():
            if isinstance(part, Pair):
                sides = {
                    side: encoding.encoders[side].look_up(columns[side]) for side in part.columns
                }
                moments.append(_moments(encoding.effect(name, sides, coef[span]), training.mean))
            elif isinstance(column := columns[name], Levels):  # one row stands for each level
                totals, levels = training.tally(column.codes, len(column.keys)), column.each_once()
                effects = part.effect(coef[span], part.look_up(levels))
                shares = totals.weights / totals.weights.sum()
                moments.append(_moments(effects, shares.dot))
                edges.append([])
                counts.append(histogram(levels, part, [], totals.cases).tolist())
            else:
                effects = encoding.effect(name, {name: column}, coef[span])
                moments.append(_moments(effects, training.mean))
                sample = parsed.summarise(column).sample(_SAMPLE_ROWS)
                edges.append(cuts := find_knots(sample, np.ones(len(sample)), _DECILES))
                totals = training.tally(_bins(column, part, cuts), bin_count(part, cuts))
                counts.append(totals.cases.tolist())
        cases, groups = sampling.cases(weights), sampling.clusters(weights)
        return cls(
            means=[mean for mean, _ in moments],
            deviations=[deviation for _, deviation in moments],
            edges=edges,
            counts=counts,
            mean_probability=float(np.average(probabilities, weights=cases)),
            cases_per_group=float(cases.sum() / groups) if groups else 1.0,
        )

    def check(self, encoding: Encoding) -> None:
        columns = zip(encoding.encoders.values(), self.edges, self.counts, strict=True)
        if not (
            len(self.means) == len(self.deviations) == len(encoding.parts)
            and all(len(counts) == bin_count(e, edges) for e, edges, counts in columns)
            and self.cases_per_group > 0
        ):
            raise ValueError("its columns and its record of the training rows do not pair up")
