"""What the training rows looked like to a model, so that new rows can be set against them."""

import zlib
from dataclasses import dataclass

import numpy as np

from jaxlr.tables.curves import find_knots
from jaxlr.tables.encoders import UNSEEN, Encoder, OneHot, Target
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.frames import spread_rows
from jaxlr.tables.levels import Levels
from jaxlr.tables.schema import Parsed

_DECILES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SAMPLE_ROWS = 2000  # bins need only be about even
# A target encoding keeps the levels that happened to be common in training, so its own levels would
# show a change in any new sample. Bins by a hash of the level do not.
_HASH_BINS = 20


def bin_count(encoder: Encoder, edges: list[float]) -> int:
    if isinstance(encoder, OneHot):
        return len(encoder.suffixes) - UNSEEN
    return _HASH_BINS if isinstance(encoder, Target) else len(edges) + 2


def histogram(
    column: np.ndarray | Levels, encoder: Encoder, edges: list[float], cases: np.ndarray | None
) -> np.ndarray:
    """The cases in each bin. A number's last bin is for blanks."""
    if not isinstance(column, Levels):
        bins = np.isnan(column) * np.uint8(len(edges) + 1)
        for edge in edges:  # quicker than a binary search
            bins += column > edge
    elif isinstance(encoder, OneHot):
        bins = encoder.look_up(column) - UNSEEN
    else:
        hashes = [zlib.crc32(key.encode(errors="replace")) % _HASH_BINS for key in column.keys]
        bins = np.array(hashes, np.uint8)[column.codes]
    return np.bincount(bins, cases, bin_count(encoder, edges)).astype(np.float64)


def _edges(column: np.ndarray | Levels, parsed: Parsed) -> list[float]:
    if isinstance(column, Levels):
        return []
    values = parsed.hosts.concatenate(column[spread_rows(len(column), _SAMPLE_ROWS, parsed.hosts)])
    values = values[~np.isnan(values)]
    return find_knots(values, np.ones(len(values)), _DECILES)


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
        coef: np.ndarray,
        weights: np.ndarray,
        cases: np.ndarray,
        probabilities: np.ndarray,
        groups: int | None,
    ) -> "Population":
        """`weights`, `cases` and `probabilities` cover the rows of all processes."""
        hosts, effects = parsed.hosts, encoding.effects(encoding.inputs(parsed), coef)
        shares = (weights / weights.sum(dtype=np.float64))[hosts.own]
        means = hosts.sum(effects @ shares)
        effects -= means[:, None]
        deviations = np.sqrt(hosts.sum(np.square(effects, out=effects) @ shares))
        edges = [_edges(column, parsed) for column in parsed.columns.values()]
        own_cases = None if (cases == 1).all() else cases[hosts.own]  # plain counting is quicker
        counts = [
            hosts.sum(histogram(parsed.columns[name], encoder, own, own_cases)).tolist()
            for (name, encoder), own in zip(encoding.encoders.items(), edges, strict=True)
        ]
        return cls(
            means.tolist(),
            deviations.tolist(),
            edges,
            counts,
            float(np.average(probabilities, weights=cases)),
            float(cases.sum() / groups) if groups else 1.0,
        )

    def check(self, encoding: Encoding) -> None:
        columns = zip(encoding.encoders.values(), self.edges, self.counts, strict=True)
        if not (
            len(self.means) == len(self.deviations) == len(encoding.parts)
            and all(len(counts) == bin_count(e, edges) for e, edges, counts in columns)
            and self.cases_per_group > 0
        ):
            raise ValueError("its columns and its record of the training rows do not pair up")
