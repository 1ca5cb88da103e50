"""How each library fits, and the settings among which its fastest is sought.

A contender takes (X, y, fold ids or None, l1 values, l2 values, **settings) and returns
coefficients and intercepts shaped (folds, candidates, ...). With folds it also scores each
candidate and refits the best. Imports are local: a worker has only its own library.
"""

from itertools import product

import numpy as np

TOLERANCES = {
    "scikit-learn": (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7),
    "intelex": (1e-2, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7),
    "glum": (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6),
    "adelie": (1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-12),
}


def families(name, job, dtype, columns):
    """Lists of settings, each from the loosest tolerance to the tightest."""
    if name == "jaxlr":  # float64 would otherwise go on to sixteen digits
        return [[{"dtype": dtype, "tol": None if dtype == "float32" else 2e-7}]]
    options = {"dtype": sorted({dtype, "float64"})}
    if name == "scikit-learn":
        options["solver"] = ["lbfgs", "newton-cg"] + ["newton-cholesky"] * (columns <= 1000)
        options["n_jobs"] = [1, 2] if job == "sweep" else [1]
    elif name == "intelex":
        options["solver"] = ["lbfgs", "newton-cg"]
    elif name == "adelie":
        options["n_threads"] = [1, 2]
    choices = [dict(zip(options, values, strict=True)) for values in product(*options.values())]
    return [[choice | {"tol": tol} for tol in TOLERANCES[name]] for choice in choices]


def with_jaxlr(X, y, folds, l1, l2, tol):
    import jaxlr

    solver = jaxlr.QuasiNewton(tol=tol)
    if folds is None:
        model = jaxlr.fit(X, y, l1=l1[0], l2=l2[0], solver=solver)
        return model.coef[None, None], np.array([[model.intercept]])
    result = jaxlr.sweep(X, y, candidates={"l1": l1, "l2": l2}, folds=folds, solver=solver)
    return result.coef, result.intercept


def _cross_validated(path):
    """A contender from a function that fits a list of penalties, strongest first."""

    def run(X, y, folds, l1, l2, **settings):
        if folds is None:
            return tuple(part[None] for part in path(X, y, l1, l2, **settings))
        fits, scores = [], 0
        for fold in range(folds.max() + 1):
            held = folds == fold
            coef, intercept = path(X[~held], y[~held], l1, l2, **settings)
            z = X[held] @ coef.T.astype(X.dtype) + intercept.astype(X.dtype)
            scores = scores + (np.log1p(np.exp(-abs(z))) + z * ((z > 0) - y[held, None])).mean(0)
            fits.append((coef, intercept))
        best = slice(np.argmin(scores), np.argmin(scores) + 1)
        path(X, y, l1[best], l2[best], **settings)
        return tuple(np.stack(part) for part in zip(*fits, strict=True))

    return run


def _estimator_path(estimator, X, y, l2, **settings):
    model, fits = estimator(max_iter=10_000, warm_start=len(l2) > 1, **settings), []
    for penalty in l2:
        model.set_params(C=1 / penalty).fit(X, y)
        fits.append((model.coef_[0].copy(), model.intercept_[0]))
    return tuple(np.array(part) for part in zip(*fits, strict=True))


def with_scikit_learn(X, y, folds, l1, l2, n_jobs, **settings):
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
    from sklearn.model_selection import PredefinedSplit

    if folds is None:
        return tuple(p[None] for p in _estimator_path(LogisticRegression, X, y, l2, **settings))
    model = LogisticRegressionCV(
        Cs=1 / l2,
        l1_ratios=(0,),
        cv=PredefinedSplit(folds),
        scoring="neg_log_loss",
        max_iter=10_000,
        n_jobs=n_jobs,
        use_legacy_attributes=False,
        **settings,
    ).fit(X, y)
    paths = model.coefs_paths_[:, 0, :, 0]
    return paths[..., :-1], paths[..., -1]


@_cross_validated
def with_intelex(X, y, l1, l2, **settings):
    from sklearnex.linear_model import LogisticRegression

    return _estimator_path(LogisticRegression, X, y, l2, **settings)


@_cross_validated
def with_glum(X, y, l1, l2, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=list(((l1 + l2) / len(y)).astype(X.dtype)),
        alpha_search=True,
        l1_ratio=float(l1.any()),
        gradient_tol=tol,
        max_iter=1000,
    ).fit(X, y.astype(X.dtype))
    return model.coef_path_, np.asarray(model.intercept_path_)


@_cross_validated
def with_adelie(X, y, l1, l2, tol, n_threads):
    import adelie

    state = adelie.grpnet(
        np.asfortranarray(X),
        adelie.glm.binomial(y.astype(X.dtype)),
        alpha=float(l1.any()),
        lmda_path=((l1 + l2) / len(y)).astype(X.dtype),
        tol=tol,
        irls_tol=tol * 100,
        early_exit=False,
        progress_bar=False,
        n_threads=n_threads,
    )
    return state.betas.toarray(), np.asarray(state.intercepts)


CONTENDERS = {
    "jaxlr": with_jaxlr,
    "scikit-learn": with_scikit_learn,
    "intelex": with_intelex,
    "glum": with_glum,
    "adelie": with_adelie,
}
MODULES = {"scikit-learn": "sklearn.linear_model", "intelex": "sklearnex.linear_model"}
