"""Ordering rows so that those which belong to the same row sets lie together.

A lane can then skip the rows that it holds out, and lanes at one point can share their sums.
"""

from typing import NamedTuple

import numpy as np

_LEAST_ROWS = 256  # a shorter segment costs more in calls than it saves in arithmetic
_MOST_PATTERNS = 2**12  # with more, hardly a segment would be long enough


class Segment(NamedTuple):
    """A run of rows, in the order in which they are held."""

    start: int
    stop: int
    masks: np.ndarray  # (sets,) if each row set takes all of these rows or none; else (sets, rows)

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def is_uniform(self) -> bool:
        return self.masks.ndim == 1

    def sampled(self, places: np.ndarray) -> "Segment":
        """The same segment in a sample of the rows at these rising `places`."""
        first, last = places.searchsorted([self.start, self.stop]).tolist()
        if self.is_uniform:
            return Segment(first, last, self.masks)
        return Segment(first, last, self.masks.take(places[first:last] - self.start, axis=1))


def _patterns(masks: np.ndarray) -> np.ndarray | None:
    """A number for each row, the same for rows in the same sets; or None if there are too many."""
    patterns, bound = np.zeros(masks.shape[1], np.uint16), 1
    for mask in masks:
        if bound > 2**15:  # renumber them, to make room for more bits
            is_seen = np.bincount(patterns) > 0
            patterns, bound = (is_seen.cumsum() - 1).astype(np.uint16)[patterns], int(is_seen.sum())
            if bound > _MOST_PATTERNS:
                return None
        patterns, bound = 2 * patterns + mask, 2 * bound
    return patterns


def in_segments(masks: np.ndarray) -> tuple[np.ndarray | None, list[Segment]]:
    """An order of the rows, or None to leave them as they are; and the segments in that order."""
    count = masks.shape[1]
    patterns = _patterns(masks) if count >= 2 * _LEAST_ROWS and masks.max() <= 1 else None
    if patterns is None:
        return None, [Segment(0, count, masks)]
    order, sizes = patterns.argsort(kind="stable"), np.bincount(patterns)
    is_long = sizes >= _LEAST_ROWS
    if sizes[~is_long].any():  # the short runs go last, as one mixed segment
        in_long = is_long.repeat(sizes)
        order = np.concatenate([order[in_long], order[~in_long]])
    segments, start = [], 0
    for stop in sizes[is_long].cumsum().tolist():
        segments.append(Segment(start, stop, masks[:, order[start]]))
        start = stop
    if start < count:
        segments.append(Segment(start, count, masks.take(order[start:], axis=1)))
    return order, segments
