"""The settings that `fit` and `sweep` share, and how they turn a dataset into a `Design`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.constraints import UNCONSTRAINED, Constraints
from jaxlr.fitting.data import Dataset, feature_names
from jaxlr.fitting.design import Design, RowSets
from jaxlr.fitting.placement import DesignOptions
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.matrices import Matrix, sparse_if_faster
from jaxlr.kernels.rows import Outcomes
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Candidates, Solver, check_solver
from jaxlr.solvers.rules import ColumnRules

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxlr.tables.encoding import Encoding


class Placed(NamedTuple):
    """All rows as features, ready for a fit. The design may have further columns, for folds."""

    encoding: "Encoding | None"
    X: Matrix
    feature_names: Sequence[str]
    design: Design


@dataclass(frozen=True)
class Trainer:
    data: Dataset = field(repr=False)
    solver: Solver
    standardize: bool = True
    fit_intercept: bool = True
    class_weight: str | None = None
    undersample: float | None = None
    seed: int = 0
    mesh: "Mesh | None" = None
    constraints: Constraints = UNCONSTRAINED

    def __post_init__(self) -> None:
        check_solver(self.solver, has_validation=False)
        arrays = (value for value in vars(self.solver).values() if hasattr(value, "ndim"))
        if any(value.ndim or not 0 <= value < np.inf for value in arrays):
            raise InputError(
                "A solver takes one positive value of each setting. To try several rates, pass "
                "them to sweep as learning_rate."
            )
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"seed must be a whole number, zero or more; got {self.seed!r}.")
        if not (self.mesh is None or hasattr(self.mesh, "local_devices")):
            raise InputError(f"mesh must be a jax.sharding.Mesh; got {self.mesh!r}.")
        if self.class_weight not in (None, "balanced"):
            raise InputError(f'class_weight must be None or "balanced"; got {self.class_weight!r}.')
        share = self.undersample
        if share is not None and not (isinstance(share, Real) and 0 < share <= 1):
            raise InputError(f"undersample is the share of negatives kept, up to 1; got {share!r}.")
        if self.rebalances and not self.fit_intercept:
            raise InputError("Rebalancing is undone through the intercept, so it needs one.")
        if self.solver == Firth() and not self.constraints.is_empty:
            raise InputError("Firth's fit takes no bounds and no penalty factors. Leave them out.")
        self.data.hosts.agree(**{k: v for k, v in vars(self).items() if k not in ("data", "mesh")})

    @property
    def rebalances(self) -> bool:
        return self.class_weight is not None or self.undersample is not None

    @cached_property
    def kept(self) -> np.ndarray | slice:
        """Picks out the rows that train: all, unless negatives are undersampled."""
        if self.undersample is None:
            return slice(None)
        negatives = np.flatnonzero(~self.data.y & (self.data.weights > 0))
        size = max(round(self.undersample * len(negatives)), 1)
        kept = self.data.y.copy()
        kept[np.random.default_rng(self.seed).choice(negatives, size, replace=False)] = True
        return np.flatnonzero(kept)

    @cached_property
    def weights(self) -> np.ndarray:
        """The training weights of the kept rows."""
        y, weights = self.data.y[self.kept], self.data.weights[self.kept]
        if self.solver == Firth():  # whose prior is worth a fixed number of cases
            weights = self.data.sampling.rescaled(weights)
        if self.class_weight is None:
            return weights
        totals = np.bincount(y, weights)
        return weights * (totals.mean() / totals)[y.astype(int)]

    def base_rate_shift(self, masks: np.ndarray) -> np.ndarray:
        """What to add to each fold's intercept to bring it back to the true base rate."""
        if not self.rebalances:
            return np.zeros(len(masks))

        def log_odds(masks: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
            positive, negative = (np.array([u @ (weights * c) for u in masks]) for c in (y, ~y))
            if not negative.all():
                raise InputError(
                    "Undersampling leaves a fold without negatives. Keep more of them."
                )
            return np.log(positive / negative)

        y, kept = self.data.y, self.kept
        true = log_odds(masks, y, self.data.weights.astype(np.float64))
        return true - log_odds(masks[:, kept], y[kept], self.weights.astype(np.float64))

    @cached_property
    def _case_weight(self) -> float:
        """What one case counts for in training; with class weights, one of the heavier class."""
        y, cases = self.data.y[self.kept], self.data.sampling.cases(self.data.weights)[self.kept]
        if self.class_weight is None:
            return float(self.weights.sum() / cases.sum())
        return float((np.bincount(y, self.weights) / np.bincount(y, cases)).max())

    def encoding(self, reference_level: bool, mask: np.ndarray | int = 1) -> "Encoding | None":
        return self.data.encoding(mask, reference_level, self.seed, self.constraints)

    def rules(self, encoding: "Encoding | None") -> ColumnRules:
        """How each feature is penalised and bounded."""
        rules = self.constraints.rules(encoding)
        if encoding is None or not (penalties := encoding.penalties).any():
            return rules
        return rules._replace(unit=penalties[0], least_l2=penalties[1] * self._case_weight)

    def penalises(self, candidate: Candidates) -> bool:
        factor = self.constraints.factor
        return bool(candidate.strength[0]) and (factor is None or bool(factor.any()))

    @property
    def options(self) -> DesignOptions:
        flags = bool(self.standardize), bool(self.fit_intercept), self.solver.is_compiled
        return DesignOptions(*flags, self.mesh)

    @property
    def row_weights(self) -> np.ndarray:
        """The training weight of every row, kept or not."""
        if self.undersample is None:
            return self.weights
        weights = np.zeros(len(self.data))
        weights[self.kept] = self.weights
        return weights

    def design(self, X: Matrix, rules: ColumnRules, sets: RowSets | None = None) -> Design:
        """Place the kept rows of X. `sets` cover all of its rows.

        `rules` are those of all row sets, or have a row for all rows and one for each fold.
        """
        sets = sets or RowSets()
        outcomes = Outcomes(self.data.y, self.row_weights, self.data.offset)
        if sets.source is not None:
            outcomes = map_arrays(itemgetter(sets.source), outcomes)
        if self.undersample is not None:
            kept = np.flatnonzero(np.asarray(outcomes.weights))
            X, outcomes, sets = X[kept], map_arrays(itemgetter(kept), outcomes), sets.take(kept)
        if self.data.is_table and isinstance(X, np.ndarray) and not self.options.uses_jax:
            X = sparse_if_faster(X)
        return Design.of(X, outcomes, sets, self.data.dtype, self.options).under(rules)

    def place(self, reference_level: bool) -> Placed:
        """With `reference_level` each category leaves out a level, as unpenalised fits must."""
        encoding = self.encoding(reference_level)
        X = self.data.matrix(encoding)
        design = self.design(X, self.rules(encoding))
        return Placed(encoding, X, feature_names(encoding, X.shape[1]), design)
