"""A quick fit to some of the training rows, and the evidence in its residuals for more features."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlr.assess.metrics import log_loss, probabilities
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.run import fit_all_rows
from jaxlr.fitting.trainer import Trainer
from jaxlr.hosts.group import ALONE
from jaxlr.solvers.protocol import Candidates
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.tables.encoding import Encoding

_PILOT_L2 = 10.0  # in cases; about what cross-validation picks on everyday tables
_PILOT_TOL = 1e-4  # the residuals need few digits
# The L2 penalties that features are tried at: steps of about 3 in log odds, down to 0.06.
_RIDGES = np.geomspace(0.1, 300, 15)
_JITTER = 1e-6  # relative; lets features that repeat one another be solved for


class Evidence(NamedTuple):
    """For a block of features, at the L2 penalty that suits them best."""

    gain: float  # the log of how much likelier they make the labels, net of what chance gives
    ridge: float  # that penalty, in cases
    change: np.ndarray  # what they would add to each row's logit


class Pilot:
    """`inputs` are each column's looked-up values in `rows` of `data`, the same on all processes.

    Features are judged by the quadratic approximation of the loss at this fit, so none needs a
    fit of its own.
    """

    def __init__(
        self, data: Dataset, rows: np.ndarray, inputs: dict[str, np.ndarray], encoding: Encoding
    ) -> None:
        X = np.concatenate(encoding.expand(inputs), dtype=np.float64).T
        sample = replace(data, features=np.empty((len(data), 0)), hosts=ALONE).take(rows)
        y, sampling = sample.y, sample.sampling
        weights = sampling.rescaled(sample.weights.astype(np.float64))
        sample = replace(sample, features=X, weights=weights, dtype=X.dtype)
        trainer = Trainer(sample, QuasiNewton(tol=_PILOT_TOL))
        design = trainer.design(X, trainer.rules(encoding))
        fits = fit_all_rows(design, trainer.solver, Candidates.one(_PILOT_L2))
        logits = sample.with_offset(X @ fits.coef + fits.intercept)
        chances = probabilities(logits)
        errors = y - chances
        # Uneven weights, and rows of one group, hold less evidence than their number says.
        dispersion = sampling.variances(weights) @ errors**2 / (weights @ errors**2)
        self._dispersion = dispersion * sampling.design_effect(errors, weights)
        weights = weights / self._dispersion
        self.coef = fits.coef
        self.loss = log_loss(y, logits, weights) * weights.sum()
        self.residuals, self.curvatures = weights * errors, weights * chances * (1 - chances)

    def evidence(self, new: np.ndarray, known: np.ndarray) -> Evidence:
        """For the `new` features, beyond all that the `known` ones could do. Each is (count, rows).

        It is Laplace's approximation of the marginal likelihood, with the penalty as the prior.
        """
        features, count = np.concatenate([known, new], dtype=np.float64), len(known)
        features -= (features @ self.curvatures / self.curvatures.sum())[:, None]
        hessian = (features * self.curvatures) @ features.T
        own, diagonal = hessian[:count, :count], hessian.diagonal()[:count]
        overlap = np.linalg.solve(
            own + np.diag(np.where(diagonal > 0, _JITTER * diagonal, 1)), hessian[:count, count:]
        )
        beyond = np.concatenate([-overlap, np.eye(len(new))])
        sizes, axes = np.linalg.eigh(beyond.T @ hessian @ beyond)
        sizes, directions = np.maximum(sizes, 0), beyond @ axes
        scores, ridges = features @ self.residuals @ directions, _RIDGES[:, None]
        gains = (scores**2 / (sizes + ridges) - np.log1p(sizes / ridges)).sum(axis=1) / 2
        ridge = _RIDGES[gains.argmax()]
        change = directions @ (scores / (sizes + ridge)) @ features
        return Evidence(float(gains.max()), float(ridge * self._dispersion), change)

    def accept(self, evidence: Evidence) -> None:
        """Take its part out of the residuals, so that a copy of those features earns nothing."""
        self.residuals = self.residuals - self.curvatures * evidence.change
