"""A design matrix as `Rows`: where it is held, in what units, and what one pass over it shows."""

import os
import sys
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlr.errors import InputError
from jaxlr.hosts.group import own_rows
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import is_jax, map_arrays
from jaxlr.kernels.host_rows import HostRows
from jaxlr.kernels.matrices import Sparse, refuse_non_finite, rows_at
from jaxlr.kernels.rows import ALL_ROWS, Moments, Outcomes, survey
from jaxlr.kernels.sparse_rows import SparseRows, sparse_units, without_empty_columns
from jaxlr.kernels.threads import at_work
from jaxlr.kernels.units import Params, Units, gains, log_sizes, medians, sample_index
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.rules import NO_RULES, ColumnRules

if TYPE_CHECKING:
    from jaxlr.kernels.device_rows import DeviceRows

FLOAT64 = np.dtype(np.float64)
# Cells of X times row sets. A CPU takes several seconds over so many, which is what importing JAX,
# compiling and copying X to an accelerator are likely to cost.
_WORTH_AN_ACCELERATOR = 2**31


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
        if self.train is None:
            return None
        whole = np.ones(self.train.shape[1], np.uint8) if self.whole is None else self.whole
        sides = whole, self.train, self.held, self.watched
        return np.vstack([side for side in sides if side is not None])


class Options(NamedTuple):
    standardize: bool
    fit_intercept: bool
    needs_device: bool  # because the solver is a JAX program
    mesh: Any


def _wants_accelerator(work: int) -> bool:
    """If the caller made one JAX's default device, or one is installed and the job repays it."""
    if "jax" in sys.modules and (chosen := sys.modules["jax"].default_device.value) is not None:
        return getattr(chosen, "platform", chosen) != "cpu"
    if work < _WORTH_AN_ACCELERATOR or os.environ.get("JAX_PLATFORMS") == "cpu":
        return False
    if not any(map(find_spec, ("jax_plugins", "libtpu"))):
        return False
    import jax

    return jax.default_backend() != "cpu"


def place(
    X: Any,
    outcomes: Outcomes,
    uses: np.ndarray | None,
    units: Units,
    dtype: np.dtype,
    options: Options,
) -> "HostRows | DeviceRows":
    """On a JAX device if the data or the solver is there, or that is faster; or else in NumPy."""
    X = np.asarray(X) if isinstance(X, Sparse) else X
    own, hosts = own_rows(X)
    work = len(X) * X.shape[1] * (1 if uses is None else len(uses))
    if not (
        is_jax(own) or options.needs_device or options.mesh is not None or _wants_accelerator(work)
    ):
        return HostRows.of(own, outcomes, uses, units, dtype)
    from jaxlr.kernels.device_rows import DeviceRows

    if options.needs_device and not options.standardize and isinstance(own, np.ndarray):
        own = own.astype(dtype, copy=False)  # so that it is not shifted: descent is on raw columns
    rows = DeviceRows.of(
        own, outcomes, uses, units, dtype, options.mesh, hosts.bounds, options.needs_device
    )
    hosts.check_in()  # a compiled program would wait for a process that has failed
    return rows


def _units(X: Any, weights: np.ndarray | None, options: Options) -> Units:
    sample = rows_at(X, sample_index(len(X), weights)).astype(np.float64)
    centre = np.nan_to_num(medians(sample)) if options.fit_intercept else np.zeros(X.shape[1])
    sample -= centre
    logs, counts = log_sizes(sample, np.ones(len(sample)))
    if len(rare := np.flatnonzero(counts == 0)):  # only a pass over all rows shows their size
        own, hosts = own_rows(X)
        read: Any = slice(None) if is_jax(own) else rare
        shifted = Units(centre[read], np.ones_like(centre[read]))
        X = X if is_jax(own) else hosts.matrix(own.take(rare, axis=1))
        dtype = X.dtype if X.dtype == np.float32 else FLOAT64
        unlabelled = Outcomes(np.zeros(len(X), bool), weights)
        rows = place(X, unlabelled, None, shifted, dtype, options._replace(needs_device=False))
        found = rows.total_by_set(sums.log_sizes, np.array([ALL_ROWS]))
        logs[read], counts[read] = (part[0, 0, :-1] for part in found)
    gain = np.nan_to_num(gains(logs, counts, sample), nan=1, posinf=1)
    # A constant column has no size. This one makes sure that its centre is subtracted exactly.
    return Units(centre, np.where((counts == 0) & (centre != 0), 1e3 / abs(centre), gain))


@dataclass(frozen=True)
class Design:
    """X, y and weights, placed and surveyed once for all the fits that use them."""

    X: Any
    outcomes: Outcomes
    sets: RowSets
    options: Options
    rows: "HostRows | SparseRows | DeviceRows"
    moments: Moments  # of all rows, and then of each fold's training rows
    rules: ColumnRules = NO_RULES  # of the same row sets
    precision: np.dtype = FLOAT64  # that was asked for
    columns: np.ndarray | None = None  # those of X that `rows` hold, if not all
    given_rules: ColumnRules = NO_RULES  # for the columns of X
    notes: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        X: Any,
        outcomes: Outcomes,
        sets: RowSets,
        dtype: np.dtype,
        options: Options,
    ) -> "Design":
        if outcomes.weights is not None and (outcomes.weights == 1).all():
            outcomes = outcomes._replace(weights=None)
        input_eps = np.finfo(np.float32 if X.dtype == np.float32 else np.float64).eps
        count = 1 if sets.train is None else 1 + len(sets.train)
        if isinstance(X, Sparse) and (options.needs_device or options.mesh is not None):
            X = np.asarray(X)
        rows: Any
        with at_work(), np.errstate(all="ignore"):
            if isinstance(X, Sparse):
                narrow, columns = without_empty_columns(X.csr)
                units = sparse_units(narrow, options.fit_intercept)
                rows = SparseRows.of(narrow, outcomes, sets.stacked(), units)
            else:
                columns = None
                rows = place(
                    X,
                    outcomes,
                    sets.stacked(),
                    _units(X, outcomes.weights, options),
                    dtype,
                    options,
                )
            moments = survey(rows, np.arange(count), float(input_eps))

        # The survey sums every cell, so it doubles as the search for NaN.
        is_finite = np.isfinite(moments.variance).all()
        if not is_finite:
            refuse_non_finite(X)
        is_blurred = moments.blurred[ALL_ROWS] and (options.fit_intercept or options.standardize)
        if rows.dtype != FLOAT64 and not options.needs_device and (is_blurred or not is_finite):
            return cls.of(X, outcomes, sets, FLOAT64, options)
        if not is_finite:
            raise InputError(
                f"X or the weights span more than {dtype} can square and sum. Remove the "
                'absurdly large values, or pass dtype="float64".'
            )
        return cls(X, outcomes, sets, options, rows, moments, NO_RULES, dtype, columns)

    def under(self, rules: ColumnRules) -> "Design":
        shape = len(self.moments.mean), len(self.rows.units.gain)
        held = map_arrays(lambda each: np.broadcast_to(self._narrowed(each), shape), rules)
        return replace(self, rules=held, given_rules=rules)

    def _narrowed(self, values: np.ndarray) -> np.ndarray:
        return values if self.columns is None else values[..., self.columns]

    def widened(self, values: np.ndarray) -> np.ndarray:
        """From the columns that `rows` hold to those of X."""
        if self.columns is None:
            return values
        wide = np.zeros((*values.shape[:-1], self.width))
        wide[..., self.columns] = values
        return wide

    def to_points(self, params: Params) -> np.ndarray:
        return self.rows.units.to_points(params._replace(coef=self._narrowed(params.coef)))

    def unpenalised_problem(self) -> Problem:
        """One lane, on all rows."""
        whole = np.array([ALL_ROWS])
        moments, rules = map_arrays(lambda values: values[whole], (self.moments, self.rules))
        return Problem.of(self.rows, whole, moments, np.zeros(1), None, *self.options[:2], rules)

    @property
    def width(self) -> int:
        return self.X.shape[1]

    @property
    def folds(self) -> np.ndarray:
        """The numbers of the row sets that train."""
        return (
            np.arange(1, len(self.moments.mean))
            if self.sets.train is not None
            else np.array([ALL_ROWS])
        )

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

    def again(self, dtype: np.dtype) -> "Design":
        design = Design.of(self.X, self.outcomes, self.sets, dtype, self.options)
        return design.under(self.given_rules)

    def centred_on(self, fold: int, dtype: np.dtype) -> "Design":
        """The same, in units that suit one fold's training rows."""
        assert self.sets.train is not None
        given, uses, options = self.outcomes.weights, self.sets.train[fold - 1], self.options
        with np.errstate(all="ignore"):
            units = _units(self.X, uses * (1.0 if given is None else given), options)
            rows = place(self.X, self.outcomes, self.sets.stacked(), units, dtype, options)
            moments = survey(rows, np.arange(len(self.moments.mean)), float(np.finfo(dtype).eps))
        return Design(self.X, self.outcomes, self.sets, options, rows, moments, self.rules, dtype)
