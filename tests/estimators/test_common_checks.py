"""scikit-learn's common checks, none excluded."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxlr.estimators import LogisticRegression, LogisticRegressionCV


# Some checks cut max_iter short on purpose, and some have fewer rows of a class than folds.
@pytest.mark.filterwarnings("ignore:The least populated class")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV()])
def test_common_check(estimator, check):
    check(estimator)
