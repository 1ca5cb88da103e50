"""Rows that are copies of one another, as opposed to rows that are alike by chance."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxlr.hosts.group import Hosts

Columns = Callable[[slice], np.ndarray]  # some columns of this process's rows, as a matrix

_LEAST_SHARE = 0.01  # of the rows: fewer copies cannot move a score by more than its noise
_GIANT_SHARE = 0.05  # so many equal rows are a kind of case, such as the empty one
_MIXED_SHARE = 0.2  # of the label clashes that chance would give: copies have next to none
_FEWEST_CLASHES = 5  # expected by chance: with fewer, their absence shows nothing
_BLOCK_CELLS = 2**22


def _hashes(columns: Columns, width: int, hosts: Hosts, shuffled: bool) -> Iterator[np.ndarray]:
    """Each row's hash over ever more columns, so that a caller may stop once rows differ."""
    rng, order = np.random.default_rng(0), np.random.default_rng(1)
    start, step, hashes = 0, 1, np.zeros(1, np.uint64)
    while start < width:
        block = columns(slice(start, start := start + step))
        block = np.add(block, 0, order="C", dtype=np.result_type(block, np.float32))  # -0 is 0
        if shuffled:
            order.permuted(block, axis=0, out=block)
        bits = block.view(np.uint32)
        hashes = hashes + bits @ (rng.bit_generator.random_raw(bits.shape[1]) | np.uint64(1))
        yield (everywhere := hosts.concatenate(hashes))
        step = min(2 * step, max(_BLOCK_CELLS // len(everywhere), 1))


def _repeats(hashes: np.ndarray) -> int:
    hashes = np.sort(hashes)
    return int(np.count_nonzero(hashes[1:] == hashes[:-1]))


def _hashes_if_repeated(columns: Columns, width: int, hosts: Hosts, shuffled: bool) -> Any:
    for hashes in _hashes(columns, width, hosts, shuffled):
        if _repeats(hashes) < _LEAST_SHARE * len(hashes):
            return None
    return hashes


def find_copies(columns: Columns, width: int, y: np.ndarray, hosts: Hosts) -> np.ndarray | None:
    """For each row, the number of the first row that it copies; or None if there are no copies.

    Among a few categories rows repeat by nature. Copies differ from those in two ways: they agree
    on the label, and there are more of them than shuffled columns would give.
    """
    if (hashes := _hashes_if_repeated(columns, width, hosts, shuffled=False)) is None:
        return None
    _, firsts, kinds, sizes = np.unique(hashes, True, True, True)
    rows = np.arange(len(y))
    originals = np.where(sizes[kinds] > _GIANT_SHARE * len(y), rows, firsts[kinds])
    is_repeat = originals != rows
    labels = y[originals[is_repeat]]
    clashes, by_chance = (y[is_repeat] != labels).sum(), abs(labels - y.mean()).sum()
    if by_chance < _FEWEST_CLASHES or clashes > _MIXED_SHARE * by_chance:
        return None
    mixed = _hashes_if_repeated(columns, width, hosts, shuffled=True)
    natural = 0 if mixed is None else _repeats(mixed)
    excess = np.count_nonzero(is_repeat) - natural
    noise = 3 * np.sqrt(min(natural, len(firsts)))
    return originals if excess >= max(_LEAST_SHARE * len(y), noise) else None
