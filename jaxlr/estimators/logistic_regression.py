"""`LogisticRegression`: one fit."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError, warn
from jaxlr.estimators.arguments import inverse, l1_ratios, penalties, uses_alpha
from jaxlr.estimators.base import FittedByJaxlr, refusing_nan, warn_if_unfinished
from jaxlr.fitting.grid import as_candidates
from jaxlr.fitting.run import fit_all_rows
from jaxlr.kernels.units import Params
from jaxlr.solvers.rules import NO_RULES

_CERTAIN = 20.0  # a logit whose probability is within 1e-8 of 1


class LogisticRegression(FittedByJaxlr):
    """Binary logistic regression, with the arguments and attributes of scikit-learn's.

    The penalties are l1 = l1_ratio / C and l2 = (1 - l1_ratio) / C, on unstandardised columns.

    Args:
        C: The inverse of the penalty's strength; `np.inf` for no penalty.
        alpha: From scikit-learn 1.10, the strength itself, in place of `C`.
        l1_ratio: The share of the penalty that is L1, from 0 to 1.
        penalty: Up to scikit-learn 1.9, "l1", "l2", "elasticnet" or None. It overrules `l1_ratio`.
        fit_intercept: Whether to fit an intercept, which is never penalised.
        class_weight: "balanced", or a weight for each class.
        tol: The fit stops when the objective is within a relative tol ** 3 / 100 of its minimum.
        max_iter: Under 100, the most steps. From 100 up, ten times as many are allowed.
        warm_start: Whether `fit` starts from the last fit's coefficients.
        solver, dual, intercept_scaling, n_jobs, random_state, verbose: They change nothing.

    >>> from jaxlr.estimators import LogisticRegression
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> LogisticRegression().fit(X, y).predict_proba([[8]]).round(2)
    array([[0.15, 0.85]])
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the optimum.

        Args:
            X: Numbers as (rows, columns): an array, a data frame or a SciPy sparse matrix.
            y: A label for each row, of two classes.
            sample_weight: How much each row matters.

        Returns:
            The estimator, with `coef_`, `intercept_`, `classes_` and `n_iter_` set.

        >>> from jaxlr.estimators import LogisticRegression
        >>> LogisticRegression().fit([[-1], [1]], ["no", "yes"]).coef_.round(3)
        array([[0.675]])
        """
        trainer = self._prepare(X, y, sample_weight).trainer
        data = trainer.data
        C = float(inverse(self.alpha)) if uses_alpha(self, "C", "alpha", default=1) else self.C
        if getattr(self, "penalty", "deprecated") is None:
            if C not in (1, np.inf):
                message = f"penalty=None overrules C={C}. Leave one of them out."
                warn(message)
            C = np.inf
        candidate = as_candidates(penalties(C, l1_ratios(self, self.l1_ratio)))
        if self.fit_intercept and not data.has_both_classes(1):
            # As in a bagged resample. The optimum is then certainty of the class that is left.
            intercept = _CERTAIN if data.weights[data.y].any() else -_CERTAIN
            self.n_iter_ = np.zeros(1, np.int32)
            return self._set_coefficients(np.zeros(self.n_features_in_), intercept, data.dtype)
        with refusing_nan(data):
            design = trainer.design(data.array, NO_RULES)
        fits = fit_all_rows(design, trainer.solver, candidate, self._warm_start())
        warn_if_unfinished(fits.status, "The fit")
        self.n_iter_ = np.array([fits.steps], np.int32)
        return self._set_coefficients(fits.coef, fits.intercept, data.dtype)

    def _warm_start(self) -> Params | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = self.coef_.toarray() if hasattr(self.coef_, "toarray") else self.coef_
        if np.size(coef) != self.n_features_in_:
            raise InputError(
                f"warm_start has {np.size(coef):,} coefficients, but X has "
                f"{self.n_features_in_:,} columns. Clone the estimator to start afresh."
            )
        return Params(np.ravel(coef), np.ravel(self.intercept_)[0])
