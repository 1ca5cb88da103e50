"""A user's X, y and weights, checked, with the labels encoded and the columns parsed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.fitting.constraints import UNCONSTRAINED, Constraints
from jaxlr.hosts.group import ALONE, Hosts
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.matrices import as_matrix, as_offset, check_width
from jaxlr.tables.labels import Labels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.sampling import INDEPENDENT, Sampling
from jaxlr.tables.splits import group_codes
from jaxlr.tables.terms import numbered_names
from jaxlr.tables.training import all_labels

if TYPE_CHECKING:
    from jaxlr.tables.encoding import Encoding

_MOST_ROWS = 2**31 - 1  # devices number them in 32 bits


def is_table(X: Any) -> bool:
    return hasattr(X, "columns")


def feature_names(encoding: "Encoding | None", width: int) -> Sequence[str]:
    return numbered_names(width) if encoding is None else encoding.feature_names


def as_weights(weights: Any, rows: int) -> np.ndarray:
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


def _precision(X: Any, dtype: Any) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float32 if not is_table(X) and X.dtype == np.float32 else np.float64)
    if dtype not in ("float32", "float64", np.float32, np.float64):
        raise InputError(f'dtype must be "float32" or "float64"; got {dtype!r}.')
    return np.dtype(dtype)


def _check_aligned(X: Any, *columns: Any) -> None:
    """pandas users expect rows to pair up by index, and we pair them by position."""
    for column in columns:
        differs = (
            hasattr(X, "iloc") and hasattr(column, "iloc") and not X.index.equals(column.index)
        )
        if differs and len(X) == len(column) and X.index.isin(column.index).all():
            raise InputError(
                "X and its labels or weights have the same index in different orders. "
                "Pass y.loc[X.index] to pair by index, or y.to_numpy() to pair by position."
            )


def _own_part(X: Any, hosts: Hosts) -> Any:
    """This process's X, once it is known to match the others'."""
    if is_jax(X) and not X.is_fully_addressable:
        raise InputError("X spans processes. Pass each process its own rows only.")
    hosts.agree(columns=[*map(str, X.columns)] if is_table(X) else X.shape[1])
    if is_table(X):
        return X
    hosts.agree(precision_of_X=_precision(X, None))
    return np.asarray(X)


@dataclass(frozen=True)
class Dataset:
    """The labelled rows. `features` is a matrix, or a table's `Parsed` columns.

    Across processes, `features` are this one's only, and all other arrays cover every row.
    """

    features: Any
    y: np.ndarray
    weights: np.ndarray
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
        X: Any,
        y: Any,
        sample_weight: Any = None,
        positive: Any = None,
        dtype: Any = None,
        columns: ColumnOptions | None = None,
        announce: bool = True,
        hosts: Hosts = ALONE,
        *,
        groups: Any = None,
        counts: bool = False,
        offset: Any = None,
        keeps_constant: bool = False,
    ) -> "Dataset":
        X = X if is_table(X) else as_matrix(X)
        check_width(X)
        if hosts.many:
            X, hosts = _own_part(X, hosts), hosts.holding(len(X))
            hosts.agree(positive=positive, use_of_weights=sample_weight is not None)
            hosts.agree(use_of_groups=groups is not None, counts=counts)
            hosts.agree(use_of_offset=offset is not None)
            hosts.agree(column_options=columns, dtype=_precision(X, dtype))
            if hosts.bounds[-1] > _MOST_ROWS:
                raise InputError(f"The limit is {_MOST_ROWS:,} rows in all. Use a sample.")
        labels, is_positive, labelled = Labels.infer_and_encode(all_labels(y, hosts), positive)
        own = len(y) if hosts.many else len(labelled)
        if len(X) != own or not X.shape[1]:
            raise InputError(
                f"X has shape {X.shape} and there are {own:,} labels. Give one label "
                "for each row, and at least one column."
            )
        _check_aligned(X, y, sample_weight, groups, offset)
        offset = None if offset is None else hosts.concatenate(as_offset(offset, len(X)))
        weights = hosts.concatenate(as_weights(sample_weight, len(X)))
        if counts and (weights % 1).any():
            raise InputError("Counts are whole numbers. For other weights, leave counts out.")
        if groups is not None:
            groups = hosts.concatenate(np.asarray(groups).astype(str)) if hosts.many else groups
            groups = group_codes(groups, len(labelled))
        precision = _precision(X, dtype)
        name = getattr(y, "name", None)
        notes = []
        if is_table(X):
            from jaxlr.tables.codes import find_codes
            from jaxlr.tables.schema_inference import infer_schema
            from jaxlr.tables.summaries import Table

            table = Table(X, hosts)
            schema = infer_schema(table, columns, keeps_constant=keeps_constant)
            X = schema.parse(table)
            notes = [n for n in schema.notes() if n.startswith("Left out") and "as asked" not in n]
            notes += map(str, find_codes(X) if announce else ())
        elif columns is not None:
            raise InputError("columns names the columns of a data frame, but X is an array.")
        else:
            X = hosts.matrix(X)

        target = name if isinstance(name, str) and name else None
        data = cls(
            X,
            is_positive,
            weights,
            labels,
            labelled,
            precision,
            target,
            hosts,
            Sampling(groups, bool(counts)),
            offset,
        )
        if not labelled.all():
            notes.append(f"Left out {np.count_nonzero(~labelled):,} rows without a label")
            data = data.take(np.flatnonzero(labelled))
        if sample_weight is not None and not data.has_both_classes(1):
            raise InputError("All rows of one class have weight zero. Both classes are needed.")
        if announce and notes:
            warnings.warn(
                ". ".join(note.rstrip(".") for note in notes) + ".", JaxlrWarning, stacklevel=3
            )
        return data

    def __len__(self) -> int:
        return len(self.y)

    @property
    def is_table(self) -> bool:
        return is_table(self.features)

    def with_offset(self, logits: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
        return logits if self.offset is None else logits + self.offset[rows]

    def has_both_classes(self, uses: Any) -> Any:
        """For each fold in `uses`, whether both classes have weight."""
        classes = (
            np.flatnonzero((self.y == label) & (self.weights > 0)) for label in (False, True)
        )
        uses = np.broadcast_to(uses, (*np.shape(uses)[:-1], len(self)))
        # The first few rows of a class nearly always settle it.
        found = [uses[..., rows[:64]].any(-1) for rows in classes]
        if not np.all(found):
            present = np.logical_and(uses, self.weights > 0)
            found = [(present & self.y).any(-1), (present & ~self.y).any(-1)]
        return found[0] & found[1]

    def take(self, rows: np.ndarray) -> "Dataset":
        features = self.features.take(rows) if self.is_table else self.features[rows]
        return replace(
            self,
            features=features,
            y=self.y[rows],
            weights=self.weights[rows],
            sampling=self.sampling.take(rows),
            offset=None if self.offset is None else self.offset[rows],
        )

    def encoding(
        self, uses: Any, reference_level: bool, seed: int, constraints: Constraints = UNCONSTRAINED
    ) -> "Encoding | None":
        """What a table's columns become, learned from the rows that `uses` takes."""
        if not self.is_table:
            return None
        from jaxlr.tables.encoding import Encoding

        weights = self.weights * uses
        encoding = Encoding.fit(
            self.features,
            self.y,
            weights,
            reference_level=reference_level,
            seed=seed,
            sampling=self.sampling,
        )
        if encoding.schema.options.is_straight:
            return encoding
        from jaxlr.fitting.shaping import shaped

        return shaped(encoding, self, uses, constraints, is_penalised=not reference_level)

    def matrix(self, encoding: "Encoding | None", uses: Any = 1) -> Any:
        if encoding is None:
            return self.features
        return encoding.training_matrix(
            self.features, self.y, self.weights * uses, sampling=self.sampling
        )
