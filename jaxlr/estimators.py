"""scikit-learn's two logistic regression estimators, fitted by jaxlr. Binary only.

They subclass the originals, so their signatures, defaults and predictions are those of the
installed scikit-learn. This module only translates arguments and results.
"""

import warnings
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, NoReturn, Self

import numpy as np
from sklearn import get_config, linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlr.assess.metrics import brier, log_loss, roc_auc, row_log_losses
from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.fitting import grid as grids
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.data import Dataset, as_weights
from jaxlr.fitting.folds import as_folds
from jaxlr.fitting.run import fit_all_rows
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.matrices import as_matrix, check_width, linear_scores
from jaxlr.kernels.units import Params
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.rules import NO_RULES
from jaxlr.solvers.solution import Fits, Status
from jaxlr.tables.labels import Labels, factorize

__all__ = ["LogisticRegression", "LogisticRegressionCV"]

_DEFAULT_MAX_ITER = 100
_STEPS_PER_ITERATION = 10
_CERTAIN = 20.0  # a logit whose probability is within 1e-8 of 1
_MOST_STEPS = 10_000
_RATIO_OF_PENALTY = {"l2": 0.0, "l1": 1.0}

# Scorers that need only logits, which one product gives for all candidates.
_LOGIT_SCORERS = {
    "neg_log_loss": lambda *scored: -log_loss(*scored),
    "neg_brier_score": lambda *scored: -brier(*scored),
    "roc_auc": roc_auc,
    "accuracy": lambda y, logits, weights: np.average(y == (logits > 0), weights=weights),
}


def _is_unset(value: Any) -> bool:
    """scikit-learn's marks for a default that is about to change, or to go."""
    return isinstance(value, str) and value in ("warn", "deprecated")


def _inverse(values: Any) -> Any:
    """Between C and alpha, which replaces it in scikit-learn 1.10."""
    with np.errstate(divide="ignore"):
        return 1 / np.asarray(values, np.float64)


def _solver(tol: float, max_iter: int, dtype: np.dtype) -> QuasiNewton:
    """scikit-learn's `tol` bounds a gradient, and ours a relative gap in the objective."""
    gap = max(min(float(tol), 1.0) ** 3 / 100, QuasiNewton().tolerance(dtype))
    if max_iter < _DEFAULT_MAX_ITER:  # a deliberate cut
        return QuasiNewton(gap, max(int(max_iter), 1))
    return QuasiNewton(gap, min(_STEPS_PER_ITERATION * int(max_iter), _MOST_STEPS))


def _penalties(C: Any, l1_ratio: Any) -> dict[str, np.ndarray]:
    return grids.paired({"l1": l1_ratio / C, "l2": (1 - l1_ratio) / C})


def _warn_if_unfinished(status: np.ndarray, subject: str) -> None:
    remedies = {Status.SEPARATED: "Use a finite C", Status.STEP_LIMIT: "Raise max_iter or lower C"}
    for code in map(Status, set(status[status != Status.CONVERGED].tolist())):
        share = f"{np.sum(status == code):,} of {status.size:,} " if status.ndim else ""
        remedy = remedies.get(code, "Use a lower C")
        message = f"{share}{subject} did not converge: {code.message}. {remedy}."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class _FittedByJaxlr(linear_model.LogisticRegression):
    """What both estimators share."""

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> tuple[Trainer, np.ndarray, Any]:
        """A trainer on the rows, the checked labels, and the weights before `class_weight`."""
        self._validate_params()
        if self.solver == "liblinear" and self.fit_intercept:
            warnings.warn(
                "liblinear penalises the intercept and jaxlr does not, so this answer differs "
                "from liblinear's, and intercept_scaling has no effect. Leave solver out.",
                JaxlrWarning,
                stacklevel=3,
            )
        # The solver's first pass finds any NaN or infinity in X.
        X, y = validate_data(
            self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
        )
        classes, is_positive = _two_classes(y)
        if isinstance(sample_weight, Real):
            sample_weight = np.full(len(y), sample_weight)
        row_weights = weights = as_weights(sample_weight, len(y))
        if self.class_weight is not None:
            weights = weights * _class_factors(self.class_weight, classes, is_positive, weights)
        matrix = as_matrix(X)
        check_width(matrix)
        labels, labelled = Labels((False, True), positive=True), np.ones(len(y), bool)
        data = Dataset(matrix, is_positive, weights, labels, labelled, X.dtype)
        if not weights.any():
            raise InputError("All sample weights are zero. Some row needs a weight.")
        self.classes_ = classes
        solver = _solver(self.tol, self.max_iter, data.dtype)
        trainer = Trainer(data, solver, standardize=False, fit_intercept=self.fit_intercept)
        return trainer, y, None if sample_weight is None else row_weights

    def _uses_alpha(self, c_name: str, alpha_name: str, default: int) -> bool:
        if _is_unset(getattr(self, c_name, "deprecated")):
            return True
        if not np.array_equal(getattr(self, alpha_name, default), default):
            raise InputError(f"{c_name} is the inverse of {alpha_name}. Give only one of them.")
        return False

    def _l1_ratios(self, given: Any) -> np.ndarray:
        """Where scikit-learn still has `penalty`, it overrules the ratios."""
        penalty = getattr(self, "penalty", "deprecated")
        if given is None and penalty == "elasticnet":
            raise InputError('penalty="elasticnet" needs an l1_ratio between 0 and 1.')
        ratios = grids.as_values("l1_ratios", 0 if given is None else given)
        if ratios.max() > 1:
            raise InputError(f"l1_ratios must be between 0 and 1; got {given!r}.")
        if penalty not in _RATIO_OF_PENALTY:
            return ratios
        if ratios.any() and (ratios != _RATIO_OF_PENALTY[penalty]).any():
            message = f"penalty={penalty!r} overrules the l1 ratio {given!r}. Leave penalty out."
            warnings.warn(message, JaxlrWarning, stacklevel=3)
        return np.full_like(ratios, _RATIO_OF_PENALTY[penalty])

    def _set_coefficients(self, coef: np.ndarray, intercept: Any, dtype: Any) -> Self:
        self.coef_ = np.array([coef], dtype)
        self.intercept_ = np.array([intercept], dtype)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Log probabilities of `classes_`, finite even where a probability rounds to zero."""
        logits = self.decision_function(X)
        return -row_log_losses(np.arange(2), logits[:, None]).astype(logits.dtype)

    def to_sklearn(self) -> linear_model.LogisticRegression:
        """This fit as scikit-learn's own class, for skl2onnx, skops, MLflow and the like."""
        check_is_fitted(self)
        is_cv = isinstance(self, linear_model.LogisticRegressionCV)
        own = (linear_model.LogisticRegressionCV if is_cv else linear_model.LogisticRegression)()
        vars(own).update(deepcopy(vars(self)))
        return own

    def set_callbacks(self, *callbacks: Any) -> NoReturn:
        """Not supported."""
        raise NotImplementedError("jaxlr's solver calls no callbacks.")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.array_api_support = False
        return tags


def _two_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and which rows have the second. Sorting y would outlast a small fit."""
    values, codes = factorize(y)
    if len(values) != 2 or y.dtype.kind not in "biuU":
        check_classification_targets(np.array(values, y.dtype) if len(values) == 2 else y)
    if len(values) > 2:
        raise InputError(
            f"Only binary classification is supported. y has {len(values):,} classes: wrap the "
            "estimator in sklearn.multiclass.OneVsRestClassifier."
        )
    if len(values) < 2:
        raise InputError(f"y has only one class, {values[0]!r}. Two are needed.")
    return np.array(sorted(values), y.dtype), codes == values.index(max(values))


def _class_factors(
    class_weight: Any, classes: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    # Two rows that carry each class's total weight stand for all of y.
    totals = np.bincount(is_positive, weights)
    totals[totals == 0] = 1  # the caller refuses a class without weight
    factors = compute_class_weight(class_weight, classes=classes, y=classes, sample_weight=totals)
    return as_weights(factors.take(is_positive), len(weights))


def _split(cv: Any, data: Dataset, metadata: Any) -> list[tuple[np.ndarray, np.ndarray]]:
    splitter = check_cv(cv, np.arange(2), classifier=True)
    codes = data.y.view(np.uint8)  # splitters sort the labels, and bytes sort fastest
    return list(splitter.split(getattr(data.features, "csr", data.features), codes, **metadata))


class LogisticRegression(_FittedByJaxlr):
    """Binary logistic regression, with the arguments and attributes of scikit-learn's.

    The penalties are l1 = l1_ratio / C and l2 = (1 - l1_ratio) / C, on unstandardised columns.
    `solver`, `dual`, `n_jobs`, `random_state` and `verbose` are accepted and change nothing.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go to the optimum, from the last fit's coefficients if `warm_start` is set."""
        trainer, *_ = self._prepare(X, y, sample_weight)
        C = _inverse(self.alpha) if self._uses_alpha("C", "alpha", default=1) else self.C
        if getattr(self, "penalty", "deprecated") is None:
            if C not in (1, np.inf):
                message = f"penalty=None overrules C={C}. Leave one of them out."
                warnings.warn(message, JaxlrWarning, stacklevel=2)
            C = np.inf
        grid = _penalties(C, self._l1_ratios(self.l1_ratio))
        if self.fit_intercept and not trainer.data.has_both_classes(1):
            # As in a bagged resample. The optimum is then certainty of the class that is left.
            side = 1 if trainer.data.weights[trainer.data.y].any() else -1
            self.n_iter_ = np.zeros(1, np.int32)
            coef = np.zeros(self.n_features_in_)
            return self._set_coefficients(coef, side * _CERTAIN, trainer.data.dtype)
        design, start = trainer.design(trainer.data.features, NO_RULES), self._warm_start()
        fits = fit_all_rows(design, trainer.solver, grids.as_candidates(grid), start)
        _warn_if_unfinished(fits.status, "The fit")
        self.n_iter_ = np.array([fits.steps], np.int32)
        return self._set_coefficients(fits.coef, fits.intercept, trainer.data.dtype)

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


class LogisticRegressionCV(_FittedByJaxlr, linear_model.LogisticRegressionCV):
    """`LogisticRegression` with `C` and `l1_ratio` cross-validated, all fits in one batch.

    It has the arguments and attributes of scikit-learn's, but chooses by log loss unless
    `scoring` is given. `scoring=None` means accuracy.
    """

    coefs_paths_: np.ndarray | dict[Any, np.ndarray]
    scores_: np.ndarray | dict[Any, np.ndarray]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go to the splitter and the scorer, if metadata routing is enabled."""
        trainer, y, sample_weight = self._prepare(X, y, sample_weight)
        data = trainer.data
        given_ratios = None if _is_unset(self.l1_ratios) else self.l1_ratios
        uses_alpha = self._uses_alpha("Cs", "alphas", default=10)
        self._Cs_, self.l1_ratios_ = self._grid_of_C(uses_alpha), self._l1_ratios(given_ratios)
        # C varies slowest, so that a tie goes to the same candidate as in scikit-learn.
        Cs, ratios = (a.ravel() for a in np.meshgrid(self.Cs_, self.l1_ratios_, indexing="ij"))
        grid = _penalties(Cs, ratios)

        if self.class_weight is not None and hasattr(self, "alphas"):
            sample_weight = data.weights  # from scikit-learn 1.10, class weights weigh scores too
        for_splitter, for_scorer = self._routed(sample_weight, params)
        folds = _split(self.cv, data, for_splitter)
        validation = CrossValidation(trainer, as_folds(folds, data, seed=0), grid, paired=True)
        fits = validation.fits
        _warn_if_unfinished(fits.status, "fits on the folds")
        scores = self._scores(validation, y, [rows for _, rows in folds], for_scorer, Cs)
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
            winner = grids.as_candidates(grid).take([best])
            final = fit_all_rows(validation.design, trainer.solver, winner, start)
            _warn_if_unfinished(final.status, "The fit on all rows")
            coef, intercept = final.coef, final.intercept
        C = _inverse(_inverse(Cs[best]).mean()) if uses_alpha else Cs[best].mean()
        chosen = np.array([C, _inverse(C), ratios[best].mean()])
        self._set_results(chosen, fits, scores, has_ratio_axis=given_ratios is not None)
        return self._set_coefficients(coef, intercept, data.dtype)

    # Properties, because scikit-learn 1.10 makes these two read-only.
    @property
    def C_(self) -> Any:
        """The chosen C; without `refit`, the average of the folds' choices."""
        return self._C_

    @property
    def Cs_(self) -> np.ndarray:
        """The values of C that were tried."""
        return self._Cs_

    def _grid_of_C(self, uses_alpha: bool) -> np.ndarray:
        given = self.alphas if uses_alpha else self.Cs
        if isinstance(given, Integral):
            return np.logspace(-4, 4, int(given))
        if uses_alpha:
            return _inverse(grids.as_values("alphas", given))
        Cs = np.array(given, np.float64)
        if Cs.ndim != 1 or not Cs.size or not (Cs > 0).all():
            raise InputError(f"Cs must be a count, or numbers above zero; got {given!r}.")
        return Cs

    def _routed(self, sample_weight: Any, params: dict[str, Any]) -> tuple[Any, Any]:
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
        y: np.ndarray,
        held_out: Any,
        metadata: Any,
        Cs: np.ndarray,
    ) -> np.ndarray:
        """(folds, candidates), higher being better."""
        scoring = "neg_log_loss" if _is_unset(self.scoring) else self.scoring or "accuracy"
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
            X, coefs, intercepts = data.features[rows], fits.coef[fold], fits.intercept[fold]
            own = {
                name: np.asarray(value)[rows] if np.shape(value)[:1] == y.shape else value
                for name, value in metadata.items()
            }
            if from_logits:
                score, labels = _LOGIT_SCORERS[scoring], data.y[rows]
                logits = linear_scores(X, coefs, intercepts).T.copy()
                scores[fold] = [score(labels, z, own.get("sample_weight")) for z in logits]
                continue
            for index, C in enumerate(Cs):
                model = LogisticRegression(C=C, fit_intercept=self.fit_intercept)
                model.classes_, model.n_features_in_ = classes, self.n_features_in_
                model._set_coefficients(coefs[index], intercepts[index], np.float64)
                scores[fold, index] = get_scorer(scoring)(model, X, y[rows], **own)
        return scores

    def _set_results(
        self, chosen: np.ndarray, fits: Fits, scores: np.ndarray, has_ratio_axis: bool
    ) -> None:
        """Lay out (C, alpha, l1_ratio) and the folds' results in the legacy or the newer shapes."""
        paths = fits.coef
        if self.fit_intercept:
            paths = np.concatenate([paths, fits.intercept[..., None]], axis=-1)
        lanes = len(scores), len(self.Cs_), len(self.l1_ratios_)
        legacy = getattr(self, "use_legacy_attributes", False) in (True, "warn")
        self._C_, self.alpha_, self.l1_ratio_ = chosen[:, None] if legacy else chosen.tolist()
        self.alphas_ = _inverse(self.Cs_)
        if legacy and not has_ratio_axis:
            lanes = lanes[:2]  # type: ignore[assignment]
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
