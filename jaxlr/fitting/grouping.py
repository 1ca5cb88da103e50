"""Rows that belong together although nobody said so: those of one id, and copies."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import warn
from jaxlr.fitting.data import Dataset
from jaxlr.hosts.group import own_rows
from jaxlr.kernels.arrays import scramble
from jaxlr.kernels.matrices import Sparse, on_host_if_free
from jaxlr.tables.copies import Columns, find_copies, row_hashes
from jaxlr.tables.splits import group_codes
from jaxlr.tables.text import printable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

UNDO = "To treat rows as independent, give --no-auto-group (auto_group=False in Python)."
_ENOUGH_GROUPS = 20  # to fill the test rows and five folds with a few each
_BANDS = 8  # sums that stand for a sparse row: enough to be shuffled as columns are
_LARGEST_SHARE = 0.2  # of the rows: a larger group would be a whole fold


def grouped(data: Dataset, groups: ArrayLike) -> Dataset:
    """`groups` has a label for each labelled row."""
    return replace(data, sampling=data.sampling._replace(groups=group_codes(groups, len(data))))


def _by_repeating_id(data: Dataset, frame: object) -> tuple[Dataset, str | None]:
    """Grouped by the id that repeats most, since whole customers keep their orders whole too."""
    from jaxlr.tables.frames import as_frame
    from jaxlr.tables.summaries import whole_column

    best, chosen = (False, 0), None
    for name in data.table.schema.id_columns:
        ids = whole_column(as_frame(frame)[name], data.hosts)[data.labelled]
        count = ids.nunique()
        repeats = ids.count() - count
        if repeats and (rank := (count >= _ENOUGH_GROUPS, repeats)) > best:
            best, chosen = rank, ids
    return (data, None) if chosen is None else (grouped(data, chosen), chosen.name)


def _bands(X: "csr_array") -> np.ndarray:
    """A few numbers for each sparse row: random sums over bands of neighbouring columns."""
    rows = np.arange(X.shape[0]).repeat(np.diff(X.indptr))
    cells = rows * _BANDS + X.indices.astype(np.int64) * _BANDS // X.shape[1]
    sums = np.bincount(
        cells, X.data * scramble(X.indices.astype(np.uint32) + 1), X.shape[0] * _BANDS
    )
    return sums.reshape(-1, _BANDS)


def _columns(data: Dataset) -> tuple[Columns, int]:
    if isinstance(data.features, Sparse):
        bands = _bands(data.features.csr)
        return lambda some: bands[:, some], _BANDS
    if not data.is_table:
        own = on_host_if_free(own_rows(data.array)[0])
        return lambda some: np.asarray(own[:, some]), own.shape[1]
    cells = [
        column if isinstance(column, np.ndarray) else column.codes
        for column in data.table.columns.values()
    ]
    return lambda some: np.stack(cells[some], axis=1, dtype=np.float64), len(cells)


def _joined(groups: np.ndarray, originals: np.ndarray) -> np.ndarray:
    """Groups that share a copied row become one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = groups.max() + 1
    links = coo_array((np.ones(len(groups)), (groups, groups[originals])), shape=(size, size))
    joined = connected_components(links, directed=False)[1][groups]
    return joined if np.bincount(joined).max() <= _LARGEST_SHARE * len(groups) else groups


def _with_copies_together(data: Dataset, has_named_groups: bool) -> tuple[Dataset, str | None]:
    """And a sentence on the copies, unless the groups that the user named explain them."""
    hosts = data.table.hosts if data.is_table else own_rows(data.array)[1]
    columns, width = _columns(data)
    plain, shuffled = (
        map(hosts.concatenate, row_hashes(columns, width, len(data), each))
        for each in (False, True)
    )
    if (originals := find_copies(plain, shuffled, data.y)) is None:
        return data, None
    groups, copies = data.sampling.groups, np.count_nonzero(originals != np.arange(len(data)))
    if groups is not None and (groups == groups[originals]).all():
        if has_named_groups:
            return data, None
    else:
        data = grouped(data, originals if groups is None else _joined(groups, originals))
    message = (
        f"{copies:,} of {len(data):,} rows are copies of other rows, so each row and its copies "
        "are kept on one side of every split. If the table was oversampled, its probabilities are "
        f"too high: train on the original rows. {UNDO}"
    )
    return data, message


class Grouping(NamedTuple):
    """The data with its groups, and what the user should hear of how they were found."""

    data: Dataset
    id_column: str | None = None
    copies: str | None = None  # a sentence on them
    in_splits: bool = True  # whether groups decide the splits, as well as the intervals

    @property
    def id_note(self) -> str | None:
        if self.id_column is None:
            return None
        where = "splits and intervals" if self.in_splits else "intervals"
        rule = f"Rows with the same {self.id_column!r} are one case, in {where}."
        return printable(f"{rule} {UNDO}")


def find_groups(data: Dataset, X: object, splits: bool) -> Grouping:
    """By a repeating id, unless the user named groups. Copies matter only if rows are split."""
    id_column, copies, has_named_groups = None, None, data.sampling.groups is not None
    if data.is_table and not has_named_groups:
        data, id_column = _by_repeating_id(data, X)
    if splits:
        data, copies = _with_copies_together(data, has_named_groups)
    return Grouping(data, id_column, copies, splits)


def auto_grouped(data: Dataset, X: object, splits: bool) -> Dataset:
    """For `fit` and `sweep`, which warn of what was found."""
    found = find_groups(data, X, splits)
    for note in filter(None, (found.id_note, found.copies)):
        warn(note)
    return found.data
