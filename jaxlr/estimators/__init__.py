"""scikit-learn's two logistic regression estimators, fitted by jaxlr. Binary only.

They subclass the originals, so their signatures, defaults and predictions are those of the
installed scikit-learn. This package only translates arguments and results.
"""

from jaxlr.estimators.logistic import LogisticRegression
from jaxlr.estimators.logistic_cv import LogisticRegressionCV

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
