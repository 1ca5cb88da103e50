"""How each library does a job, and the settings among which its fastest is sought.

Imports are local: a worker has only its own library, perhaps in another environment.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

CORES = len(os.sched_getaffinity(0))
THREADS = sorted({1, CORES})


class Task(NamedTuple):
    """Fit each penalty on each fold, score them and refit the best. Without folds, fit once."""

    X: np.ndarray
    y: np.ndarray
    l1: np.ndarray
    l2: np.ndarray
    folds: np.ndarray | None = None
    first_fold_only: bool = False  # for tuning; it leaves out the refit too
    table: str | None = None  # FILE:TARGET, if X is a table's encoding

    def held_out(self) -> list[np.ndarray]:
        assert self.folds is not None
        count = 1 if self.first_fold_only else self.folds.max() + 1
        return [self.folds == fold for fold in range(count)]


class Fit(NamedTuple):
    """The first fold's answer for each penalty, and the solver steps of all folds."""

    coef: np.ndarray
    intercept: np.ndarray
    steps: np.ndarray | int = 0


class Library(NamedTuple):
    run: Callable[..., Fit]
    module: str
    l2_solvers: tuple[str, ...] = ("",)
    l1_solvers: tuple[str, ...] = ("",)
    tolerances: tuple[float, ...] = ()  # loosest first
    order: Literal["C", "F"] = "C"  # X is handed over in the layout that the library prefers
    folds_at_once: int = 1
    prepare: Callable[[Task], Task] = lambda task: task  # runs off the clock


@contextmanager
def thread_limits(threads: int | None, solver: str | None) -> Iterator[None]:
    pools = ThreadpoolController()
    # SciPy has a BLAS of its own. In L-BFGS it has little to do, and its threads only spin.
    idle = [each["filepath"] for each in pools.info() if "scipy.libs" in each["filepath"]]
    own_pool = pools.select(filepath=idle)
    with pools.limit(limits=threads), own_pool.limit(limits=1 if solver == "lbfgs" else threads):
        yield


def with_jaxlr(task: Task, tol: float | None) -> Fit:
    import jaxlr

    X, y, l1, l2, folds, *_ = task
    solver = jaxlr.QuasiNewton(tol=tol)
    if folds is None:
        model = jaxlr.fit(X, y, l1=l1[0], l2=l2[0], solver=solver)
        return Fit(model.coef[None], np.array([model.intercept]), model.training["steps"])
    result = jaxlr.sweep(X, y, candidates={"l1": l1, "l2": l2}, folds=folds, solver=solver)
    return Fit(result.coef[0], result.intercept[0], result.steps)


def _on_device(task: Task) -> Task:
    import jax

    with jax.enable_x64(True):
        return task._replace(X=jax.device_put(task.X).block_until_ready())


def _as_read(task: Task) -> Task:
    """The table as its file has it, with its text and its blanks."""
    import jaxlr

    path, target = str(task.table).rsplit(":", 1)
    return task._replace(X=jaxlr.read_table(path).drop(columns=target))


def _cross_validate(path: Callable[..., Fit], task: Task, **settings: Any) -> Fit:
    """Do a task with a function that fits a list of penalties, strongest first."""
    X, y, l1, l2, folds, first_fold_only, _ = task
    if folds is None:
        return path(X, y, l1, l2, **settings)

    def rows(mask: np.ndarray) -> np.ndarray:  # one copy, in X's own layout
        return X.T.compress(mask, axis=1).T if np.isfortran(X) else X.compress(mask, axis=0)

    fits, losses = [], []
    for held in task.held_out():
        fits.append(fit := path(rows(~held), y[~held], l1, l2, **settings))
        z = rows(held) @ fit.coef.T.astype(X.dtype) + fit.intercept.astype(X.dtype)
        z *= (1 - 2 * y[held, None]).astype(X.dtype)
        losses.append((np.log1p(np.exp(-abs(z))) + np.maximum(z, 0)).mean(axis=0))
    if not first_fold_only:
        best = [np.argmin(np.sum(losses, axis=0))]
        path(X, y, l1[best], l2[best], **settings)
    return fits[0]


def _with_estimators(task: Task, single: type, search: type, **settings: Any) -> Fit:
    X, y, l1, l2, folds, first_fold_only, _ = task
    settings["max_iter"] = 10_000
    if folds is None:
        model = single(C=1 / l2[0], **settings).fit(X, y)
        return Fit(model.coef_, model.intercept_)
    model = search(
        Cs=1 / (l1 + l2),
        l1_ratios=(float(l1.any()),),
        cv=[(np.flatnonzero(~held), np.flatnonzero(held)) for held in task.held_out()],
        scoring="neg_log_loss",
        intercept_scaling=1000,  # makes liblinear's penalty on the intercept negligible
        random_state=0,
        refit=not first_fold_only,
        use_legacy_attributes=False,
        **settings,
    ).fit(X, y)
    path = model.coefs_paths_[0, 0, :, 0]
    return Fit(path[:, :-1], path[:, -1])


def with_scikit_learn(task: Task, threads: int, **settings: Any) -> Fit:
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV

    # Cores that are not given to threads take other folds.
    search = partial(LogisticRegressionCV, n_jobs=1 if task.first_fold_only else CORES // threads)
    return _with_estimators(task, LogisticRegression, search, **settings)


def with_intelex(task: Task, threads: int, **settings: Any) -> Fit:
    """Its folds run in turn: in joblib's processes they would be plain scikit-learn's."""
    import daal4py
    from sklearnex.linear_model import LogisticRegression
    from sklearnex.preview.linear_model import LogisticRegressionCV

    os.environ["SKLEARNEX_PREVIEW"] = "1"  # or newton-cg is handed back to scikit-learn
    daal4py.daalinit(threads)
    single = partial(LogisticRegression, n_jobs=threads)
    return _with_estimators(task, single, LogisticRegressionCV, **settings)


def _glum_path(
    X: np.ndarray,
    y: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    solver: str,
    tol: float,
    threads: int,
) -> Fit:
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial",
        alpha=list(((l1 + l2) / len(y)).astype(X.dtype)),
        alpha_search=True,
        l1_ratio=float(l1.any()),
        solver=solver,
        gradient_tol=tol,
        max_iter=1000,
    ).fit(X, y.astype(X.dtype))
    return Fit(model.coef_path_, np.asarray(model.intercept_path_))


def _adelie_path(
    X: np.ndarray,
    y: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    solver: str,
    tol: float,
    threads: int,
) -> Fit:
    import adelie

    state = adelie.grpnet(
        X,
        adelie.glm.binomial(y.astype(X.dtype)),
        alpha=float(l1.any()),
        lmda_path=((l1 + l2) / len(y)).astype(X.dtype),
        tol=tol,
        irls_tol=tol * 100,
        early_exit=False,
        progress_bar=False,
        n_threads=threads,
    )
    return Fit(state.betas.toarray(), np.asarray(state.intercepts))


_GRADIENTS = (1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7)
OURS = ("jaxlr", "jaxlr, JAX array", "jaxlr, raw frame")
LIBRARIES = {
    "jaxlr": Library(with_jaxlr, "jaxlr.fitting.sweep"),
    "jaxlr, JAX array": Library(with_jaxlr, "jaxlr.kernels.device_rows", prepare=_on_device),
    "jaxlr, raw frame": Library(with_jaxlr, "jaxlr.fitting.table_folds", prepare=_as_read),
    "scikit-learn": Library(
        with_scikit_learn,
        "sklearn.linear_model",
        ("lbfgs", "newton-cholesky", "newton-cg"),
        ("liblinear", "saga"),
        _GRADIENTS,
        folds_at_once=CORES,
    ),
    "intelex": Library(
        with_intelex,
        "sklearnex.preview.linear_model",
        ("lbfgs", "newton-cg"),
        (),  # it hands L1 back to scikit-learn
        (100, 30, 10, 3, 1, 0.3, 0.1, 0.03, *_GRADIENTS),
    ),
    "glum": Library(
        partial(_cross_validate, _glum_path),
        "glum",
        ("irls-ls", "lbfgs"),
        ("irls-cd",),
        (0.1, 0.03, *_GRADIENTS),
        order="F",
    ),
    "adelie": Library(
        partial(_cross_validate, _adelie_path),
        "adelie",
        tolerances=(1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-12),
        order="F",
    ),
}
