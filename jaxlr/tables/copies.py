"""Rows that are copies of one another, as opposed to rows that are alike by chance."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from jaxlr.type_aliases import DenseMatrix, PerRow

Columns = Callable[[slice], DenseMatrix]  # gives some of a table's columns

_LEAST_SHARE = 0.01  # of the rows: fewer copies cannot move a score by more than its noise
_GIANT_SHARE = 0.05  # so many equal rows are a kind of case, such as the empty one
_MIXED_SHARE = 0.2  # of the label clashes that chance would give: copies have next to none
_FEWEST_CLASHES = 5  # expected by chance: with fewer, their absence shows nothing
_BLOCK_CELLS = 2**22  # copied at a time, so that the check needs little memory


def row_hashes(columns: Columns, width: int, rows: int, shuffled: bool) -> Iterator[PerRow]:
    """Each row's hash over ever more columns, so that a caller may stop once the rows differ.

    `rows` counts those of the whole table. With `shuffled`, each column is shuffled on its own.
    """
    rng, order = np.random.default_rng(0), np.random.default_rng(1)
    start, step, hashes = 0, 1, np.zeros(1, np.uint64)
    while start < width:
        block = columns(slice(start, start + step))
        block = np.add(block, 0, order="C", dtype=np.result_type(block, np.float32))  # -0 is 0
        if shuffled:
            order.permuted(block, axis=0, out=block)
        bits = block.view(np.uint32)
        hashes = hashes + bits @ (rng.bit_generator.random_raw(bits.shape[1]) | np.uint64(1))
        yield hashes
        start, step = start + step, min(2 * step, max(_BLOCK_CELLS // rows, 1))


def _count_repeats(hashes: PerRow) -> int:
    hashes = np.sort(hashes)
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def _last_if_repeated(stages: Iterable[PerRow]) -> PerRow | None:
    for hashes in stages:
        if _count_repeats(hashes) < _LEAST_SHARE * len(hashes):
            return None
    return hashes


def find_copies(stages: Iterable[PerRow], shuffled: Iterable[PerRow], y: PerRow) -> PerRow | None:
    """For each row, the number of the first row that it copies; or None if there are no copies.

    `stages` and `shuffled` are the two kinds of `row_hashes`. Among a few categories rows repeat
    by nature. Copies differ from those in two ways: they agree on the label, and there are more
    of them than shuffled columns would give.
    """
    if (hashes := _last_if_repeated(stages)) is None:
        return None
    _, firsts, kinds, sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    rows = np.arange(len(y))
    originals = np.where(sizes[kinds] > _GIANT_SHARE * len(y), rows, firsts[kinds])
    is_repeat = originals != rows
    labels = y[originals[is_repeat]]
    clashes, by_chance = (y[is_repeat] != labels).sum(), abs(labels - y.mean()).sum()
    if by_chance < _FEWEST_CLASHES or clashes > _MIXED_SHARE * by_chance:
        return None
    mixed = _last_if_repeated(shuffled)
    natural = 0 if mixed is None else _count_repeats(mixed)
    excess = np.count_nonzero(is_repeat) - natural
    noise = 3 * np.sqrt(min(natural, len(firsts)))  # three standard deviations of a count
    return originals if excess >= max(_LEAST_SHARE * len(y), noise) else None
