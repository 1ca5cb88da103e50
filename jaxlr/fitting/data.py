"""A user's X, y and weights, checked, with the labels encoded and the columns parsed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxlr.errors import InputError, warn
from jaxlr.fitting.constraints import UNCONSTRAINED, Constraints
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.matrices import Matrix, as_matrix, as_offset, check_width
from jaxlr.tables.labels import Label, Labels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.sampling import INDEPENDENT, Sampling
from jaxlr.tables.splits import group_codes
from jaxlr.tables.terms import numbered_names
from jaxlr.tables.training import all_labels
from jaxlr.type_aliases import Features, PerRow

if TYPE_CHECKING:
    import pandas as pd

    from jaxlr.tables.encoding import Encoding
    from jaxlr.tables.parsed import Parsed

_MOST_ROWS = 2**31 - 1  # devices number them in 32 bits


def is_table(X: object) -> "TypeGuard[pd.DataFrame]":
    return hasattr(X, "columns")


def feature_names(encoding: "Encoding | None", width: int) -> Sequence[str]:
    return numbered_names(width) if encoding is None else encoding.feature_names


def as_weights(weights: ArrayLike | None, rows: int) -> np.ndarray:
    if weights is None:
        return np.ones(rows, np.float32)
    try:
        weights = np.asarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights must be numbers ({error}).") from None
    if weights.shape != (rows,):
        raise InputError(f"There are {rows:,} rows, but the weights have shape {weights.shape}.")
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < np.inf)))):
        raise InputError(
            f"The weight in row {bad[0] + 1:,} is {weights[bad[0]]}. Each must be a finite "
            "number, zero or more."
        )
    return weights


def _precision(X: "Matrix | pd.DataFrame", dtype: DTypeLike | None) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float32 if not is_table(X) and X.dtype == np.float32 else np.float64)
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise InputError(f'dtype must be "float32" or "float64"; got {dtype!r}.')
    return np.dtype(dtype)


def _check_per_row(X: Features, **given: ArrayLike | None) -> None:
    """Refuse a column's name in place of its values, and values in another order than X's rows."""
    index = X.index if hasattr(X, "iloc") and is_table(X) else None
    for name, values in given.items():
        if isinstance(values, str):
            raise InputError(f"{name} takes a value for each row, such as table[{values!r}].")
        own = getattr(values, "index", None) if hasattr(values, "iloc") else None
        if index is None or own is None or len(own) != len(index) or index.equals(own):
            continue
        if index.isin(own).all():  # pandas users expect such rows to pair up by index
            raise InputError(
                "X and its labels or weights have the same index in different orders. "
                "Pass y.loc[X.index] to pair by index, or y.to_numpy() to pair by position."
            )


def _own_part(
    X: "Matrix | pd.DataFrame", hosts: Hosts, **settings: object
) -> "tuple[Matrix | pd.DataFrame, Hosts]":
    """This process's X, once it and the `settings` are known to match those of the others."""
    if is_jax(X) and not X.is_fully_addressable:
        raise InputError("X spans processes. Pass each process its own rows only.")
    hosts.agree(columns=[*map(str, X.columns)] if is_table(X) else X.shape[1])
    hosts.agree(precision_of_X=_precision(X, None), **settings)
    if (hosts := hosts.holding(len(X))).bounds[-1] > _MOST_ROWS:
        raise InputError(f"The limit is {_MOST_ROWS:,} rows in all. Use a sample.")
    return X if is_table(X) else np.asarray(X), hosts


def _sampling(groups: ArrayLike | None, counts: bool, weights: PerRow, hosts: Hosts) -> Sampling:
    if counts and (weights % 1).any():
        raise InputError("Counts are whole numbers. For other weights, leave counts out.")
    if groups is None:
        return Sampling(None, bool(counts))
    labels = hosts.concatenate(np.asarray(groups).astype(str)) if hosts.many else groups
    return Sampling(group_codes(labels, len(weights)), bool(counts))


def _parsed(
    X: "pd.DataFrame", columns: ColumnOptions | None, keeps_constant: bool, hosts: Hosts
) -> "Parsed":
    from jaxlr.tables.schema_inference import infer_schema
    from jaxlr.tables.summaries import Table

    table = Table(X, hosts)
    return infer_schema(table, columns, keeps_constant=keeps_constant).parse(table)


def _notes_on(parsed: "Parsed") -> list[str]:
    """The columns that were left out unasked, and the numbers that look like codes."""
    from jaxlr.tables.codes import find_codes

    notes = parsed.schema.notes()
    unasked = [note for note in notes if note.startswith("Left out") and "as asked" not in note]
    return [*unasked, *map(str, find_codes(parsed))]


@dataclass(frozen=True)
class Dataset:
    """The labelled rows. `features` is a matrix, or a table's `Parsed` columns.

    Across processes, `features` are this one's only, and all other arrays cover every row.
    """

    features: "Matrix | Parsed"
    y: PerRow
    weights: PerRow
    labels: Labels
    labelled: np.ndarray  # a mask over the user's rows
    dtype: np.dtype
    target: str | None = None
    hosts: Hosts = ALONE  # how the user's rows are divided
    sampling: Sampling = INDEPENDENT
    offset: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        X: Features,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        positive: Label | None = None,
        dtype: DTypeLike | None = None,
        columns: ColumnOptions | None = None,
        announce: bool = True,
        hosts: Hosts = ALONE,
        *,
        groups: ArrayLike | None = None,
        counts: bool = False,
        offset: ArrayLike | None = None,
        keeps_constant: bool = False,
    ) -> "Dataset":
        """With `announce`, it warns of the rows and columns that it leaves out."""
        _check_per_row(X, y=y, sample_weight=sample_weight, groups=groups, offset=offset)
        if columns is not None and not is_table(X):
            raise InputError("columns names the columns of a data frame, but X is an array.")
        own = X if is_table(X) else as_matrix(X)
        check_width(own)
        precision = _precision(own, dtype)
        if hosts.many:
            own, hosts = _own_part(
                own,
                hosts,
                positive=positive,
                use_of_weights=sample_weight is not None,
                use_of_groups=groups is not None,
                counts=counts,
                use_of_offset=offset is not None,
                column_options=columns,
                dtype=precision,
            )
        labels, is_positive, labelled = Labels.infer_and_encode(all_labels(y, hosts), positive)
        count = np.shape(y)[0] if hosts.many else len(labelled)
        if len(own) != count or not own.shape[1]:
            raise InputError(
                f"X has shape {own.shape} and there are {count:,} labels. Give one label "
                "for each row, and at least one column."
            )
        weights, name = hosts.concatenate(as_weights(sample_weight, count)), getattr(y, "name", "")
        data = cls(
            offset=None if offset is None else hosts.concatenate(as_offset(offset, count)),
            sampling=_sampling(groups, counts, weights, hosts),
            features=_parsed(X, columns, keeps_constant, hosts)
            if is_table(X)
            else hosts.matrix(own),
            y=is_positive,
            weights=weights,
            labels=labels,
            labelled=labelled,
            dtype=precision,
            target=name if isinstance(name, str) and name else None,
            hosts=hosts,
        )

        notes = _notes_on(data.table) if announce and data.is_table else []
        if not labelled.all():
            notes.append(f"Left out {np.count_nonzero(~labelled):,} rows without a label")
            data = data.take(np.flatnonzero(labelled))
        if sample_weight is not None and not data.has_both_classes(1):
            raise InputError("All rows of one class have weight zero. Both classes are needed.")
        if announce and notes:
            warn(". ".join(note.rstrip(".") for note in notes) + ".")
        return data

    def __len__(self) -> int:
        return len(self.y)

    @property
    def is_table(self) -> bool:
        return hasattr(self.features, "schema")  # `Parsed` is not imported for arrays

    @property
    def table(self) -> "Parsed":
        """The features, if they are a table's."""
        from jaxlr.tables.parsed import Parsed

        assert isinstance(self.features, Parsed)
        return self.features

    @property
    def array(self) -> Matrix:
        """The features, if they are not."""
        assert not hasattr(self.features, "schema")
        return self.features

    def with_offset(self, logits: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return logits if self.offset is None else logits + self.offset[rows]

    def has_both_classes(self, mask: np.ndarray | int) -> np.ndarray:
        """For each fold, if `mask` has a row for each: whether both classes have weight."""
        classes = (
            np.flatnonzero((self.y == label) & (self.weights > 0)) for label in (False, True)
        )
        mask = np.broadcast_to(mask, (*np.shape(mask)[:-1], len(self)))
        # The first few rows of a class nearly always settle it.
        negative, positive = (mask[..., rows[:64]].any(-1) for rows in classes)
        if (has_both := np.logical_and(negative, positive)).all():
            return has_both
        present = np.logical_and(mask, self.weights > 0)
        return np.logical_and((present & self.y).any(-1), (present & ~self.y).any(-1))

    def take(self, rows: np.ndarray) -> "Dataset":
        features = self.table.take(rows) if self.is_table else self.array[rows]
        return replace(
            self,
            features=features,
            y=self.y[rows],
            weights=self.weights[rows],
            sampling=self.sampling.take(rows),
            offset=None if self.offset is None else self.offset[rows],
        )

    def encoding(
        self,
        mask: np.ndarray | int,
        reference_level: bool,
        seed: int,
        constraints: Constraints = UNCONSTRAINED,
    ) -> "Encoding | None":
        """What a table's columns become, learned from the rows that `mask` takes."""
        if not self.is_table:
            return None
        from jaxlr.tables.encoding import Encoding

        weights = self.weights * mask
        encoding = Encoding.fit(
            self.table,
            self.y,
            weights,
            reference_level=reference_level,
            seed=seed,
            sampling=self.sampling,
        )
        if encoding.schema.options.is_straight:
            return encoding
        from jaxlr.fitting.shaping import shaped

        return shaped(encoding, self, mask, constraints, is_penalised=not reference_level)

    def matrix(self, encoding: "Encoding | None", mask: np.ndarray | int = 1) -> Matrix:
        if encoding is None:
            return self.array
        return encoding.training_matrix(
            self.table, self.y, self.weights * mask, sampling=self.sampling
        )
