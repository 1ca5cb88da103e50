"""scikit-learn's two logistic regression estimators, fitted by jaxlr. Binary only.

They subclass the originals, so their signatures, defaults and predictions are those of the
installed scikit-learn. This package only translates arguments and results.
"""

try:
    from jaxlr.estimators.logistic_regression import LogisticRegression
    from jaxlr.estimators.logistic_regression_cv import LogisticRegressionCV
except ImportError as error:
    if (error.name or "").startswith("sklearn"):
        error.add_note("jaxlr.estimators needs scikit-learn 1.8 or later. Install or upgrade it.")
    raise

__all__ = ["LogisticRegression", "LogisticRegressionCV"]
