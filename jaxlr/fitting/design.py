"""`Design`: a matrix placed as `Rows`, with its row sets and the moments of their columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.placement import FLOAT64, DesignOptions, choose_units, place
from jaxlr.kernels.arrays import Array, map_arrays
from jaxlr.kernels.host_rows import HostRows
from jaxlr.kernels.matrices import Matrix, Sparse, refuse_non_finite
from jaxlr.kernels.rows import ALL_ROWS, Moments, Outcomes, column_moments
from jaxlr.kernels.sparse_rows import SparseRows, sparse_units, without_empty_columns
from jaxlr.kernels.threads import thread_pool
from jaxlr.kernels.units import Params
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.rules import NO_RULES, ColumnRules

if TYPE_CHECKING:
    from jaxlr.kernels.device_rows import DeviceRows


class RowSets(NamedTuple):
    """How often each row of X is used. Without `train`, there is one fold: all the rows."""

    train: np.ndarray | None = None  # (folds, rows)
    held: np.ndarray | None = None
    # Where X holds several versions of some rows: which row of the data each is, and a mask of
    # those that make up the data as a whole.
    source: np.ndarray | None = None
    whole: np.ndarray | None = None
    watched: np.ndarray | None = None  # (folds, rows), for early stopping

    def take(self, rows: np.ndarray) -> "RowSets":
        return map_arrays(lambda values: values[..., rows], self)

    def stacked(self) -> np.ndarray | None:
        """A mask for each row set, by its number: all rows, then training, held out and watched."""
        if self.train is None:
            return None
        whole = np.ones(self.train.shape[1], np.uint8) if self.whole is None else self.whole
        sides = whole, self.train, self.held, self.watched
        return np.vstack([side for side in sides if side is not None])


@dataclass(frozen=True)
class Design:
    """X, y and weights, placed and summarised once for all the fits that use them."""

    X: Matrix
    outcomes: Outcomes
    sets: RowSets
    options: DesignOptions
    rows: "HostRows | SparseRows | DeviceRows"
    moments: Moments  # of all rows, and then of each fold's training rows
    rules: ColumnRules = NO_RULES  # of the same row sets
    precision: np.dtype = FLOAT64  # that was asked for
    columns: np.ndarray | None = None  # those of X that `rows` hold, if not all
    given_rules: ColumnRules = NO_RULES  # for the columns of X
    cache: dict[str, object] = field(default_factory=dict)  # what one batch leaves for the next

    @classmethod
    def of(
        cls, X: Matrix, outcomes: Outcomes, sets: RowSets, dtype: np.dtype, options: DesignOptions
    ) -> "Design":
        if outcomes.weights is not None and (outcomes.weights == 1).all():
            outcomes = outcomes._replace(weights=None)
        input_eps = np.finfo(np.float32 if X.dtype == np.float32 else np.float64).eps
        count = 1 if sets.train is None else 1 + len(sets.train)
        if isinstance(X, Sparse) and options.uses_jax:
            X = np.asarray(X)
        rows: HostRows | SparseRows | DeviceRows
        with thread_pool(), np.errstate(all="ignore"):
            if isinstance(X, Sparse):
                narrow, columns = without_empty_columns(X.csr)
                units = sparse_units(narrow, options.fit_intercept)
                rows = SparseRows.of(narrow, outcomes, sets.stacked(), units)
            else:
                columns, units = None, choose_units(X, outcomes.weights, options)
                rows = place(X, outcomes, sets.stacked(), units, dtype, options)
            moments = column_moments(rows, np.arange(count), float(input_eps))

        # The moments sum every cell, so they double as the search for NaN.
        is_finite = np.isfinite(moments.variance).all()
        if not is_finite:
            refuse_non_finite(X)
        lacks_digits = moments.lacks_digits[ALL_ROWS] and (
            options.fit_intercept or options.standardize
        )
        if rows.dtype != FLOAT64 and not options.needs_device and (lacks_digits or not is_finite):
            return cls.of(X, outcomes, sets, FLOAT64, options)
        if not is_finite:
            raise InputError(
                f"X or the weights span more than {dtype} can square and sum. Remove the "
                'absurdly large values, or pass dtype="float64".'
            )
        return cls(X, outcomes, sets, options, rows, moments, precision=dtype, columns=columns)

    def under(self, rules: ColumnRules) -> "Design":
        shape = len(self.moments.mean), len(self.rows.units.gain)
        held = map_arrays(lambda each: np.broadcast_to(self._narrowed(each), shape), rules)
        return replace(self, rules=held, given_rules=rules)

    def _narrowed(self, values: Array) -> Array:
        return values if self.columns is None else values[..., self.columns]

    def widened(self, values: Array) -> np.ndarray:
        """From the columns that `rows` hold to those of X."""
        if self.columns is None:
            return np.asarray(values)
        wide = np.zeros((*values.shape[:-1], self.width))
        wide[..., self.columns] = values
        return wide

    def to_points(self, params: Params) -> np.ndarray:
        """A table's design may have further columns, which only folds use. They start at zero."""
        coef = params.coef
        if extra := self.width - coef.shape[-1]:
            coef = np.concatenate([coef, np.zeros((*coef.shape[:-1], extra))], axis=-1)
        return np.asarray(self.rows.units.to_points(params._replace(coef=self._narrowed(coef))))

    def at_bounds(self, coef: np.ndarray) -> list[int]:
        """The places of those coefficients of a fit to all rows that lie on a bound."""
        lower, upper = self.given_rules.lower, self.given_rules.upper
        if lower is None or upper is None:
            return []
        lower, upper = (np.atleast_2d(each)[ALL_ROWS, : len(coef)] for each in (lower, upper))
        return np.flatnonzero((coef == lower) | (coef == upper)).tolist()

    def unpenalised_problem(self) -> Problem:
        """One lane, on all rows."""
        whole = np.array([ALL_ROWS])
        moments, rules = map_arrays(lambda values: values[whole], (self.moments, self.rules))
        flags = self.options.standardize, self.options.fit_intercept
        return Problem.of(self.rows, whole, moments, np.zeros(1), None, *flags, rules)

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def folds(self) -> np.ndarray:
        """The numbers of the row sets that train."""
        if self.sets.train is None:
            return np.array([ALL_ROWS])
        return 1 + np.arange(len(self.sets.train))

    def held_out(self, folds: np.ndarray) -> np.ndarray:
        """The row sets that go with these. A fit to all rows is scored on them."""
        return np.where(folds == ALL_ROWS, ALL_ROWS, folds + len(self.folds))

    @property
    def watched_sets(self) -> np.ndarray:
        """The row sets that say when each fold stops."""
        return self.held_out(self.folds) + len(self.folds) * (self.sets.watched is not None)

    @property
    def mean_and_scale(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and population standard deviation, over all rows."""
        (centre, gain), moments = self.rows.units, self.moments
        mean, variance = moments.mean[ALL_ROWS, :-1], moments.variance[ALL_ROWS, :-1]
        return self.widened(centre + mean / gain), self.widened(np.sqrt(variance) / gain)

    @cached_property
    def in_float64(self) -> "Design":
        design = Design.of(self.X, self.outcomes, self.sets, FLOAT64, self.options)
        return design.under(self.given_rules)

    def centred_on(self, fold: int, dtype: np.dtype) -> "Design":
        """The same, in units that suit one fold's training rows."""
        assert self.sets.train is not None
        given, masks, options = self.outcomes.weights, self.sets.train[fold - 1], self.options
        with np.errstate(all="ignore"):
            units = choose_units(self.X, masks * (1.0 if given is None else given), options)
            rows = place(self.X, self.outcomes, self.sets.stacked(), units, dtype, options)
            moments = column_moments(
                rows, np.arange(len(self.moments.mean)), float(np.finfo(dtype).eps)
            )
        return Design(self.X, self.outcomes, self.sets, options, rows, moments, self.rules, dtype)
