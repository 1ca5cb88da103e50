"""Sparse text and many targets, beside scikit-learn's fastest solver at equal accuracy.

A peer's cross-validation, or loop over targets, is timed on one fold or a few targets, on one
thread, and then counted as if it divided perfectly among the cores.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import jaxlr
from bench.judge import GAP
from bench.timing import RESULTS, Result, Row, publish, rounded, seconds
from jaxlr.system.machine import cores

Matrix = np.ndarray | sparse.csr_matrix
Fit = tuple[np.ndarray, float]
OURS: dict[str, Any] = {"standardize": False, "solver": jaxlr.QuasiNewton(tol=GAP / 5)}
_TOLERANCES = (1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 3e-7, 1e-7, 1e-8)
_FOLDS = 5


def text(rows: int, words: int) -> tuple[sparse.csr_matrix, np.ndarray]:
    """TF-IDF of about 50 words a row, whose frequencies follow Zipf's law."""
    rng, frequencies = np.random.default_rng(0), 1 / (np.arange(words) + 10)
    drawn = rng.permutation(words)[rng.choice(words, 52 * rows, p=frequencies / frequencies.sum())]
    places = np.arange(rows, dtype=np.int32).repeat(52), drawn.astype(np.int32)
    X = TfidfTransformer().fit_transform(
        sparse.csr_matrix((np.ones(len(drawn)), places), (rows, words))
    )
    logits = X @ (rng.normal(size=words) * (rng.random(words) < 0.1))
    return X.sorted_indices(), 3 * (logits - logits.mean()) / logits.std() > rng.logistic(size=rows)


def embeddings(rows: int, width: int, targets: int) -> tuple[np.ndarray, np.ndarray]:
    """With variances that fall off as a trained network's do."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    X = rng.normal(size=(rows, width)) * 4 / np.sqrt(np.arange(1, width + 1)) @ rotation
    logits = X @ rng.normal(size=(width, targets))
    return X.astype(np.float32), 3 * logits / logits.std(axis=0) - 1 > rng.logistic(
        size=logits.shape
    )


def _objective(X: Matrix, y: np.ndarray, fit: Fit, penalty: float, is_lasso: bool) -> float:
    coef = fit[0].astype(np.float64)
    size = abs(coef).sum() if is_lasso else coef @ coef / 2
    return np.logaddexp(0, (X @ coef + fit[1]) * (1 - 2 * y)).sum() + penalty * size


def _path(X: Matrix, y: np.ndarray, penalties: Sequence[float], **settings: Any) -> list[Fit]:
    """From the strongest penalty down, each fit starting from the last."""
    # liblinear penalises the intercept, which a large scaling makes negligible.
    model = LogisticRegression(max_iter=5000, warm_start=True, intercept_scaling=100, **settings)
    fits = (model.set_params(C=1 / penalty).fit(X, y) for penalty in penalties)
    return [(fit.coef_[0].copy(), fit.intercept_[0]) for fit in fits]


def fastest_peer(
    X: Matrix,
    y: np.ndarray,
    penalties: Sequence[float],
    ours: list[Fit],
    solvers: Sequence[str],
    is_lasso: bool = False,
) -> tuple[str, float]:
    """The solver and tolerance that reach the gap soonest, on one thread; and their seconds."""
    objective = partial(_objective, X, y, is_lasso=is_lasso)
    reached, best = np.array(list(map(objective, ours, penalties))), ("none that arrives", np.inf)
    for solver in solvers:
        for tol in _TOLERANCES:
            path = partial(_path, X, y, penalties, solver=solver, tol=tol, l1_ratio=is_lasso * 1.0)
            with threadpool_limits(1):
                took, fits = seconds(path)
                theirs = np.array(list(map(objective, fits, penalties)))
                if (reached > theirs * (1 + GAP)).any():
                    raise SystemExit(f"jaxlr is further from the optimum than {solver}.")
                if took < best[1] and (theirs <= reached * (1 + GAP)).all():
                    best = f"{solver}, tol={tol:g}", min(took, seconds(path)[0])
            if took >= best[1]:
                break
    return best


def _timed(call: Callable[[], Result]) -> tuple[float, float, Result]:
    (first, result), later = seconds(call), [seconds(call)[0] for _ in range(2)]
    return first, min(later), result


def _row(job: str, first: float, warm: float, peer: str, theirs: float) -> Row:
    times = {"first s": first, "warm s": warm, "its s": theirs, "times ours": theirs / warm}
    shown = {name: rounded(value) if value < np.inf else None for name, value in times.items()}
    return {"job": job, "against": peer} | shown


def _first_fold(result: jaxlr.Sweep) -> list[Fit]:
    return list(zip(result.coef[0], result.intercept[0], strict=True))


def sparse_text(quick: bool) -> Iterator[Row]:
    X, y = text(*((500, 6000) if quick else (50_000, 100_000)))
    *times, model = _timed(partial(jaxlr.fit, X, y, **OURS))
    solvers = "newton-cg", "liblinear", "lbfgs"
    yield _row(
        "sparse fit", *times, *fastest_peer(X, y, [1], [(model.coef, model.intercept)], solvers)
    )
    ids, count = np.arange(len(y)) % _FOLDS, 3 if quick else 20
    for name, grid, peers in (
        ("l2", np.geomspace(1e3, 0.01, count), solvers),
        ("l1", np.geomspace(60, 0.5, count), ["liblinear"]),
    ):
        *times, result = _timed(
            partial(jaxlr.sweep, X, y, folds=ids, **{"l2": 0, name: grid}, **OURS)
        )
        peer, took = fastest_peer(
            X[ids > 0], y[ids > 0], grid, _first_fold(result), peers, name == "l1"
        )
        yield _row(f"sparse {name.upper()} sweep", *times, peer, took * _FOLDS / cores())


def probes(quick: bool) -> Iterator[Row]:
    X, Y = embeddings(*((300, 20, 3) if quick else (5000, 768, 40)))
    solvers, share = ("lbfgs", "newton-cg", "newton-cholesky"), Y.shape[1] / cores()
    *times, models = _timed(partial(jaxlr.fit_each, X, Y, **OURS))
    peer, took = fastest_peer(X, Y[:, 0], [1], [(models[0].coef, models[0].intercept)], solvers)
    yield _row("fit_each", *times, peer, took * share)
    ids, grid = np.arange(len(X)) % _FOLDS, np.geomspace(1e4, 0.1, 10)
    *times, results = _timed(partial(jaxlr.sweep_each, X, Y, l2=grid, folds=ids, **OURS))
    peer, took = fastest_peer(X[ids > 0], Y[ids > 0, 0], grid, _first_fold(results[0]), solvers)
    yield _row("sweep_each", *times, peer, took * _FOLDS * share)


JOBS = {"sparse": sparse_text, "targets": probes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a timing")
    parser.add_argument("--out", type=Path, default=RESULTS)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    publish("wide", [row for job in flags.jobs for row in JOBS[job](flags.quick)], flags.out)


if __name__ == "__main__":
    main()
