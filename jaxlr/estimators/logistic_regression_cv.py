"""`LogisticRegressionCV`: every fold and candidate in one batch."""

from numbers import Integral
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config, linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.metadata_routing import process_routing

from jaxlr.assess.metrics import Confusion, Metric, average_precision, brier, log_loss, roc_auc
from jaxlr.errors import InputError
from jaxlr.estimators.arguments import inverse, is_unset, l1_ratios, penalties, uses_alpha
from jaxlr.estimators.base import FittedByJaxlr, refusing_nan, warn_if_unfinished
from jaxlr.estimators.logistic_regression import LogisticRegression
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.folds import as_folds
from jaxlr.fitting.grid import as_candidates, as_values
from jaxlr.fitting.run import fit_all_rows
from jaxlr.kernels.matrices import linear_scores
from jaxlr.kernels.units import Params
from jaxlr.solvers.solution import Fits
from jaxlr.type_aliases import PerRow

Metadata = dict[str, Any]  # keyword arguments that scikit-learn routes to a splitter or scorer


def _rate(name: Literal["accuracy", "precision", "recall", "f1"]) -> Metric:
    """scikit-learn takes a logit of zero as negative, and an undefined rate as zero."""

    def score(y: PerRow, logits: PerRow, weights: PerRow | None) -> float:
        return Confusion.tally(y, logits > 0, weights).rates()[name] or 0.0

    return score


def _average_precision(y: PerRow, logits: PerRow, weights: PerRow | None) -> float:
    """On rows of one class, scikit-learn's is 0 or 1 as that class is."""
    score = average_precision(y, logits, weights)
    return float(np.average(y, weights=weights)) if np.isnan(score) else score


# Scorers that need only logits, which one product gives for all candidates.
_LOGIT_SCORERS: dict[str, Metric] = {
    "neg_log_loss": lambda *scored: -log_loss(*scored),
    "neg_brier_score": lambda *scored: -brier(*scored),
    "roc_auc": roc_auc,
    "average_precision": _average_precision,
    "accuracy": _rate("accuracy"),
    "precision": _rate("precision"),
    "recall": _rate("recall"),
    "f1": _rate("f1"),
}


class _Attribute:
    """A plain attribute, in place of a property that a base class has made read-only."""

    def __get__(self, instance: object, owner: type) -> np.ndarray:
        raise AttributeError("This attribute is set by fit.")


def _split(cv: object, data: Dataset, metadata: Metadata) -> list[tuple[np.ndarray, np.ndarray]]:
    splitter = check_cv(cv, np.arange(2), classifier=True)
    codes = data.y.view(np.uint8)  # splitters sort the labels, and bytes sort fastest
    return list(splitter.split(getattr(data.array, "csr", data.array), codes, **metadata))


class LogisticRegressionCV(FittedByJaxlr, linear_model.LogisticRegressionCV):
    """`LogisticRegression` with `C` and `l1_ratio` cross-validated, all fits in one batch.

    It has the arguments and attributes of scikit-learn's. Those that are not listed here are as
    for `LogisticRegression`.

    Args:
        Cs: The values of C to try, or how many to take from 1e-4 to 1e4.
        alphas: From scikit-learn 1.10, their inverses, in place of `Cs`.
        l1_ratios: The shares of L1 to try.
        cv: A number of stratified folds, a splitter, or pairs of training and validation rows.
        scoring: A scorer or its name. None means accuracy. Left out, it is log loss, except on
            scikit-learn 1.8, whose default is None.
        refit: Whether to fit the winner to all rows, or to average each fold's own winner.
        use_legacy_attributes: Whether results have the shapes of earlier scikit-learn versions.

    >>> from sklearn.datasets import load_breast_cancer
    >>> from jaxlr.estimators import LogisticRegressionCV
    >>> X, y = load_breast_cancer(return_X_y=True)
    >>> LogisticRegressionCV(Cs=[1e-6, 1], use_legacy_attributes=False).fit(X, y).C_
    1.0
    """

    coefs_paths_: np.ndarray | dict[object, np.ndarray]
    scores_: np.ndarray | dict[object, np.ndarray]
    C_, Cs_ = _Attribute(), _Attribute()  # scikit-learn 1.10 deprecates these two

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, **params: Any
    ) -> Self:
        """Score every candidate on every fold, and keep the best.

        Args:
            X, y, sample_weight: As for `LogisticRegression.fit`.
            params: For the splitter and the scorer, if metadata routing is enabled.

        Returns:
            The estimator, with the winner in `C_` and `l1_ratio_`, its fit in `coef_` and
            `intercept_`, and the folds' results in `scores_` and `coefs_paths_`.

        >>> from sklearn.datasets import load_breast_cancer
        >>> from jaxlr.estimators import LogisticRegressionCV
        >>> X, y = load_breast_cancer(return_X_y=True)
        >>> LogisticRegressionCV(cv=3, use_legacy_attributes=False).fit(X, y).scores_.shape
        (3, 1, 10)
        """
        trainer, labels, weights = self._prepare(X, y, sample_weight)
        data = trainer.data
        if getattr(self, "penalty", "deprecated") is None:
            raise InputError(
                "penalty must be 'l1', 'l2' or 'elasticnet', or there is no C to choose."
            )
        given_ratios = None if is_unset(self.l1_ratios) else self.l1_ratios
        by_alpha = uses_alpha(self, "Cs", "alphas", default=10)
        self.Cs_, self.l1_ratios_ = self._grid_of_C(by_alpha), l1_ratios(self, given_ratios)
        # C varies slowest, so that a tie goes to the same candidate as in scikit-learn.
        Cs, ratios = (a.ravel() for a in np.meshgrid(self.Cs_, self.l1_ratios_, indexing="ij"))
        grid = penalties(Cs, ratios)

        if self.class_weight is not None and hasattr(self, "alphas"):
            weights = data.weights  # from scikit-learn 1.10, class weights weigh scores too
        for_splitter, for_scorer = self._routed(weights, params)
        folds = _split(self.cv, data, for_splitter)
        with refusing_nan(data):
            validation = CrossValidation(trainer, as_folds(folds, data, seed=0), grid, paired=True)
            fits = validation.fits
        warn_if_unfinished(fits.status, "fits on the folds")
        scores = self._scores(validation, labels, [rows for _, rows in folds], for_scorer, Cs)
        if np.isnan(scores.sum(axis=0)).all():
            raise InputError(
                f"scoring={self.scoring!r} is NaN on some fold for every candidate. Use folds "
                "whose validation rows hold both classes, or another score."
            )

        best = np.nanargmax(scores.sum(axis=0)) if self.refit else np.nanargmax(scores, axis=1)
        winners = np.arange(len(scores)), best
        coef, intercept = fits.coef[winners].mean(axis=0), fits.intercept[winners].mean()
        if self.refit:
            start = Params(coef, intercept) if np.isfinite(Cs[best]) else None
            winner = as_candidates(grid).take([int(best)])
            final = fit_all_rows(validation.design, trainer.solver, winner, start)
            warn_if_unfinished(final.status, "The fit on all rows")
            coef, intercept = final.coef, final.intercept
        C = inverse(inverse(Cs[best]).mean()) if by_alpha else Cs[best].mean()
        chosen = np.array([C, inverse(C), ratios[best].mean()])
        self._set_results(chosen, fits, scores, has_ratio_axis=given_ratios is not None)
        return self._set_coefficients(coef, intercept, data.dtype)

    def _grid_of_C(self, by_alpha: bool) -> np.ndarray:
        given = self.alphas if by_alpha else self.Cs
        if isinstance(given, Integral) and int(given) > 0:
            return np.logspace(-4, 4, int(given))
        if by_alpha:
            return inverse(as_values("alphas", given))
        Cs = np.asarray(given)
        if Cs.dtype.kind not in "iuf" or Cs.ndim != 1 or not Cs.size or not (Cs > 0).all():
            raise InputError(f"Cs must be a count, or numbers above zero; got {given!r}.")
        return Cs.astype(np.float64)

    def _routed(self, sample_weight: PerRow | None, params: Metadata) -> tuple[Metadata, Metadata]:
        """The keyword arguments of the splitter and of the scorer."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **weights, **params)
            return routed.splitter.split, routed.scorer.score
        if params:
            raise InputError(
                f"fit takes {sorted(params)} only after "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        return {}, weights

    def _scores(
        self,
        validation: CrossValidation,
        y: PerRow,
        held_out: list[np.ndarray],
        metadata: Metadata,
        Cs: np.ndarray,
    ) -> np.ndarray:
        """(folds, candidates), higher being better."""
        scoring = "neg_log_loss" if is_unset(self.scoring) else self.scoring or "accuracy"
        data, fits = validation.trainer.data, validation.fits
        from_logits = isinstance(scoring, str) and scoring in _LOGIT_SCORERS
        from_logits &= set(metadata) <= {"sample_weight"}
        weighted_as_trained = (data.weights == metadata.get("sample_weight", 1)).all()
        if from_logits and scoring == "neg_log_loss" and weighted_as_trained:
            return -validation.scores("log_loss")  # the solver has these already

        scores, classes = np.empty(fits.loss.shape), self.classes_
        if isinstance(scoring, str):  # named scorers take the label 1 to be the positive one
            y, classes = data.y.astype(int), np.arange(2)
        for fold, rows in enumerate(held_out):
            X, coefs, intercepts = data.array[rows], fits.coef[fold], fits.intercept[fold]
            own = {
                name: np.asarray(value)[rows] if np.shape(value)[:1] == y.shape else value
                for name, value in metadata.items()
            }
            if from_logits:
                score, labels = _LOGIT_SCORERS[scoring], data.y[rows]
                logits = linear_scores(X, coefs, intercepts).T.copy()
                scores[fold] = [score(labels, z, own.get("sample_weight")) for z in logits]
                continue
            scorer, X, labels = get_scorer(scoring), getattr(X, "csr", X), y[rows]
            for index, C in enumerate(Cs):
                model = LogisticRegression(C=C, fit_intercept=self.fit_intercept)
                model.classes_, model.n_features_in_ = classes, self.n_features_in_
                model._set_coefficients(coefs[index], intercepts[index], np.float64)
                scores[fold, index] = scorer(model, X, labels, **own)
        return scores

    def _set_results(
        self, chosen: np.ndarray, fits: Fits, scores: np.ndarray, has_ratio_axis: bool
    ) -> None:
        """Lay out (C, alpha, l1_ratio) and the folds' results in the legacy or the newer shapes."""
        paths = fits.coef
        if self.fit_intercept:
            paths = np.concatenate([paths, fits.intercept[..., None]], axis=-1)
        lanes = [len(scores), len(self.Cs_), len(self.l1_ratios_)]
        legacy = getattr(self, "use_legacy_attributes", False) in (True, "warn")
        self.C_, self.alpha_, self.l1_ratio_ = chosen[:, None] if legacy else chosen.tolist()
        self.alphas_ = inverse(self.Cs_)
        if legacy and not has_ratio_axis:
            lanes.pop()
        paths, scores, steps = (
            values.reshape(*lanes, *values.shape[2:]) for values in (paths, scores, fits.steps)
        )
        if legacy:
            positive = self.classes_[1]
            self.coefs_paths_, self.scores_ = {positive: paths}, {positive: scores}
            self.n_iter_ = steps[None]
        else:
            self.coefs_paths_ = paths.swapaxes(1, 2)[..., None, :]
            self.scores_, self.n_iter_ = scores.swapaxes(1, 2), steps.swapaxes(1, 2)
