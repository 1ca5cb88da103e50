"""What both estimators share: checked rows on the way in, and attributes on the way out."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from numbers import Real
from typing import NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxlr.assess.metrics import row_log_losses
from jaxlr.errors import InputError, warn
from jaxlr.estimators.arguments import check_arguments, quasi_newton
from jaxlr.fitting.data import Dataset, as_weights
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.matrices import as_matrix, check_width
from jaxlr.solvers.solution import Status
from jaxlr.tables.labels import Labels, factorize
from jaxlr.type_aliases import PerColumn, PerRow


class Prepared(NamedTuple):
    trainer: Trainer
    y: PerRow  # the user's labels
    sample_weight: PerRow | None  # before `class_weight`


def warn_if_unfinished(status: np.ndarray, subject: str) -> None:
    remedies = {Status.SEPARATED: "Use a finite C", Status.STEP_LIMIT: "Raise max_iter or lower C"}
    for code in map(Status, set(status[status != Status.CONVERGED].tolist())):
        share = f"{np.sum(status == code):,} of {status.size:,} " if status.ndim else ""
        remedy = remedies.get(code, "Use a lower C")
        message = f"{share}{subject} did not converge: {code.message}. {remedy}."
        warn(message, ConvergenceWarning)


@contextmanager
def refusing_nan(data: Dataset) -> Iterator[None]:
    """The solver's first pass finds any NaN, but its advice is for `jaxlr.fit`, which imputes."""
    try:
        yield
    except InputError:
        try:
            assert_all_finite(getattr(data.array, "csr", data.array), input_name="X")
        except ValueError as error:
            raise InputError(
                f"{error} Fill such cells first, for example with sklearn.impute.SimpleImputer."
            ) from None
        raise


def _two_classes(y: PerRow) -> tuple[np.ndarray, PerRow]:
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
    classes = np.array(values, y.dtype)
    order = classes.argsort()
    return classes[order], codes == order[1]


def _class_factors(
    class_weight: object, classes: np.ndarray, is_positive: PerRow, weights: PerRow
) -> PerRow:
    # Two rows that carry each class's total weight stand for all of y.
    totals = np.bincount(is_positive, weights)
    totals[totals == 0] = 1  # the caller refuses a class without weight
    factors = compute_class_weight(class_weight, classes=classes, y=classes, sample_weight=totals)
    return as_weights(factors.take(is_positive), len(weights))


class FittedByJaxlr(linear_model.LogisticRegression):
    """The base of both estimators."""

    def _prepare(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None) -> Prepared:
        check_arguments(self)
        # Looking for NaN here would cost a pass over X; see `refusing_nan`.
        rows, given_y = validate_data(
            self, X, y, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False
        )
        classes, is_positive = _two_classes(given_y)
        count = len(is_positive)
        if isinstance(sample_weight, Real):
            sample_weight = np.full(count, sample_weight)
        row_weights = weights = as_weights(sample_weight, count)
        if self.class_weight is not None:
            weights = weights * _class_factors(self.class_weight, classes, is_positive, weights)
        if not weights.any():
            raise InputError("All sample weights are zero. Some row needs a weight.")
        matrix = as_matrix(rows)
        check_width(matrix)
        labels, labelled = Labels((False, True), positive=True), np.ones(count, bool)
        data = Dataset(matrix, is_positive, weights, labels, labelled, rows.dtype)
        self.classes_ = classes
        solver = quasi_newton(self.tol, self.max_iter, data.dtype)
        trainer = Trainer(data, solver, standardize=False, fit_intercept=self.fit_intercept)
        return Prepared(trainer, given_y, None if sample_weight is None else row_weights)

    def _set_coefficients(self, coef: PerColumn, intercept: ArrayLike, dtype: DTypeLike) -> Self:
        self.coef_ = np.array([coef], dtype)
        self.intercept_ = np.array([intercept], dtype)
        return self

    def predict_log_proba(self, X: ArrayLike) -> np.ndarray:
        """Log probabilities, finite even where a probability rounds to zero.

        Args:
            X: The rows to score, with the columns of training.

        Returns:
            An array of (rows, 2), with a column for each of `classes_`.

        >>> from jaxlr.estimators import LogisticRegression
        >>> model = LogisticRegression().fit([[-1], [1]], [0, 1])
        >>> model.predict_log_proba([[10_000]]).round() + 0
        array([[-6748.,     0.]])
        """
        logits = self.decision_function(X)
        return -row_log_losses(np.arange(2), logits[:, None]).astype(logits.dtype)

    def to_sklearn(self) -> linear_model.LogisticRegression:
        """This fit as scikit-learn's own class, for skl2onnx, skops, MLflow and the like.

        Returns:
            A copy with the same arguments and fitted attributes, whose pickle needs no jaxlr.

        >>> from jaxlr.estimators import LogisticRegression
        >>> own = LogisticRegression().fit([[-1], [1]], [0, 1]).to_sklearn()
        >>> type(own).__module__.startswith("sklearn"), own.predict([[3]])
        (True, array([1]))
        """
        check_is_fitted(self)
        is_cv = isinstance(self, linear_model.LogisticRegressionCV)
        own = (linear_model.LogisticRegressionCV if is_cv else linear_model.LogisticRegression)()
        vars(own).update(deepcopy(vars(self)))
        return own

    def set_callbacks(self, *callbacks: object) -> NoReturn:
        """Raise `NotImplementedError`: jaxlr's solver calls no callbacks."""
        raise NotImplementedError("jaxlr's solver calls no callbacks.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.array_api_support = False
        return tags
