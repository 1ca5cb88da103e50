"""Everyday jobs, each beside the way that people do it now."""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn import linear_model

import jaxlr
from bench.contenders import LIBRARIES, THREADS, thread_limits
from bench.judge import GAP
from bench.reference import make_problem, newton, objective, relative_gap
from bench.timing import RESULTS, Row, interleaved, publish, rounded
from jaxlr import estimators
from jaxlr.tables.synthetic import churn_table, exam_scores

Call = Callable[[], Any]
Flags = argparse.Namespace

ROOT = Path(__file__).parents[1]
PIPELINE = """
import sys, numpy as np, pandas as pd
from sklearn.compose import make_column_selector as kind, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
table = pd.read_csv(sys.argv[1], index_col=0, na_values=" ")
labels = table.pop(sys.argv[2])
X, X_test, y, y_test = train_test_split(table, labels, test_size=0.15, stratify=labels)
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), kind(dtype_include="number")),
    (OneHotEncoder(handle_unknown="ignore"), kind(dtype_exclude="number")))
grid = {"logisticregression__C": np.geomspace(1e-5, 100, 20)}
model = make_pipeline(columns, LogisticRegression(max_iter=1000))
GridSearchCV(model, grid, scoring="neg_log_loss", n_jobs=2).fit(X, y).score(X_test, y_test)
"""
ELIMINATION = """
import sys, pandas as pd
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
table = pd.read_csv(sys.argv[1], index_col=0, na_values=" ")
labels = table.pop(sys.argv[2])
X = scale(pd.get_dummies(table).fillna(0).astype(float))
RFE(LogisticRegression(max_iter=1000), n_features_to_select=5).fit(X, labels)
"""


def _row(job: str, ours: float, peer: str, theirs: float, first: float | None = None) -> Row:
    return {
        "job": job,
        "first s": first and rounded(first),
        "ms": rounded(1e3 * ours),
        "against": peer,
        "its ms": rounded(1e3 * theirs),
        "times ours": rounded(theirs / ours),
    }


def versus(
    job: str, ours: Call, peer: str, theirs: Call, repeats: int = 3, calls: int = 1
) -> tuple[Row, Any, Any]:
    """A row of warm times for one call, and both results."""

    def many(function: Call) -> Call:
        return lambda: [function() for _ in range(calls)][-1]

    a, b = interleaved({"ours": many(ours), "theirs": many(theirs)}, repeats).values()
    return _row(job, a.warm / calls, peer, b.warm / calls, a.first), a.result, b.result


def _loop(make: Call, threads: int, data: Any) -> list[tuple[np.ndarray, float]]:
    model = make()
    with thread_limits(threads, model.solver):
        fits = (model.fit(X, y, weights) for X, y, weights in data)
        return [(fit.coef_[0].copy(), fit.intercept_[0]) for fit in fits]


def fastest_loop(
    sample: list[Any], warm_start: bool, l2: float = 1
) -> tuple[str, Callable[[Any], Any]]:
    """The quickest loop that reaches the gap on a sample of (X, y, weights), and its name."""
    classes = {"scikit-learn": linear_model.LogisticRegression}
    if find_spec("sklearnex"):
        from sklearnex.linear_model import LogisticRegression

        classes["intelex"] = LogisticRegression
    least = [objective(X, y, *newton(X, y, l2, w), l2, weights=w) for X, y, w in sample]
    loops = {}
    for name, estimator in classes.items():
        library = LIBRARIES[name]
        for solver, threads in product(library.l2_solvers, THREADS):
            for tol in library.tolerances:
                make = partial(
                    estimator,
                    C=1 / l2 if l2 else np.inf,
                    solver=solver,
                    tol=tol,
                    warm_start=warm_start,
                )
                loop = partial(_loop, make, threads)
                fits = zip(sample, loop(sample), strict=True)
                reached = [objective(X, y, *fit, l2, weights=w) for (X, y, w), fit in fits]
                if np.divide(reached, least).max() - 1 <= GAP:
                    loops[f"a loop of {name} {solver} threads={threads} tol={tol}"] = loop
                    break
    timed = interleaved({name: partial(loop, sample) for name, loop in loops.items()}, 3)
    best = min(timed, key=lambda name: timed[name].warm)
    return best, loops[best]


def stack(flags: Flags) -> Iterator[Row]:
    data: list[Any] = [(*make_problem(500, 10, seed), None) for seed in range(1000)]
    X, y = (np.stack([each[part] for each in data]) for part in (0, 1))
    fit_all = partial(jax.jit(jax.vmap(partial(jaxlr.solve, l2=1.0))), X, y)
    peer, loop = fastest_loop(data[:20], warm_start=False)
    row, ours, _ = versus("1,000 data sets of 500 x 10", fit_all, peer, partial(loop, data), 9)
    lanes = zip(X, y, *map(np.asarray, ours.params), strict=True)
    assert max(relative_gap(X, y, coef, intercept, 1) for X, y, coef, intercept in lanes) < GAP
    yield row


def bootstrap(flags: Flags) -> Iterator[Row]:
    X, y = make_problem(50_000, 20)

    def resamples(count: int) -> Iterator[Any]:
        rng = np.random.default_rng(0)
        for _ in range(count):
            yield X, y, np.bincount(rng.integers(len(y), size=len(y)), minlength=len(y))

    for l2 in (1, 0):
        fit = partial(jaxlr.fit, X, y, l2=l2, bootstrap=200)
        peer, loop = fastest_loop(list(resamples(4)), warm_start=True, l2=l2)
        job = f"200 bootstrap refits, 50,000 x 20, l2={l2}"
        row, ours, theirs = versus(job, fit, peer, lambda loop=loop: loop(resamples(200)))
        lower = np.percentile([coef for coef, _ in theirs], 2.5, axis=0)
        np.testing.assert_allclose(ours.bootstrap["lower"][:-1], lower, atol=0.02)
        yield row


def predict(flags: Flags) -> Iterator[Row]:
    X, y = make_problem(1_000_000, 20)
    sample = X[:5000], y[:5000]
    models = jaxlr.fit(*sample), linear_model.LogisticRegression().fit(*sample)
    for rows in (X[:1], X, X.astype(float)):
        ours, theirs = (partial(model.predict_proba, rows) for model in models)
        job = f"predict_proba, {len(rows):,} x 20, {rows.dtype}"
        yield versus(job, ours, "scikit-learn", theirs, 5, 1000 if len(rows) == 1 else 1)[0]


def drop_in(flags: Flags) -> Iterator[Row]:
    """One fit with every default, by each library. scikit-learn's stops sooner."""
    for shape in ((150, 4), (700, 30), (7000, 45), (300_000, 25)):
        X, y = make_problem(*shape)
        ours, theirs = (
            partial(library.LogisticRegression().fit, X.astype(float), y)
            for library in (estimators, linear_model)
        )
        job = "LogisticRegression().fit, {:,} x {}".format(*shape)
        yield versus(job, ours, "scikit-learn", theirs, 9)[0]


def overhead(flags: Flags) -> Iterator[Row]:
    l2 = np.geomspace(1e-2, 1e5, 20)
    for shape in ((50_000, 8), (100_000, 100)):
        X, y = make_problem(*shape)
        pairs: dict[linear_model.LogisticRegression, partial[object]] = {
            estimators.LogisticRegression(): partial(jaxlr.fit, X, y),
            estimators.LogisticRegressionCV(Cs=1 / l2): partial(jaxlr.sweep, X, y, l2=l2),
        }
        for estimator, core in pairs.items():
            job = "{}, {:,} x {}".format(type(estimator).__name__, *shape)
            ours, theirs = partial(estimator.fit, X, y), partial(core, standardize=False)
            yield versus(job, ours, f"jaxlr.{core.func.__name__}", theirs, 15)[0]


def numpy_experiment(
    X: np.ndarray,
    y: np.ndarray,
    start: np.ndarray,
    learning_rate: float,
    batch_size: int | None = None,
    steps: int = 10**6,
    **rules: float,
) -> np.ndarray:
    """The loop of a course notebook: the loss on all rows after every update."""
    theta, rng, last, rows = start.copy(), np.random.default_rng(0), np.log(2), np.arange(0)
    for _ in range(steps):
        some, labels = X, y
        if batch_size:
            rows = rows if len(rows) else rng.permutation(len(y))
            some, labels, rows = X[rows[:batch_size]], y[rows[:batch_size]], rows[batch_size:]
        slope = some.T @ (1 / (1 + np.exp(-some @ theta)) - labels) / len(labels)
        theta -= learning_rate * slope
        p = 1 / (1 + np.exp(-X @ theta))
        loss = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))
        if "loss_tol" in rules and abs(last - loss) < rules["loss_tol"]:
            break
        if "grad_tol" in rules and np.linalg.norm(slope) < rules["grad_tol"]:
            break
        last = loss
    return theta


def experiments(flags: Flags) -> Iterator[Row]:
    table = exam_scores() if flags.exams is None else jaxlr.read_table(flags.exams)
    raw, y = table.iloc[:, :2].to_numpy(float), table.iloc[:, 2].to_numpy(float)
    columns = {False: raw, True: (raw - raw.mean(0)) / raw.std(0)}
    listed = tomllib.loads((ROOT / "configs" / "admissions.toml").read_text())["experiment"]

    def run_all(run: Callable[..., np.ndarray]) -> np.ndarray:
        ends: list[np.ndarray] = []
        for settings in map(dict, listed):
            earlier = settings.pop("start_from", None)
            start = np.zeros(3) if earlier is None else ends[earlier - 1]
            ends.append(run(columns[settings.pop("standardize")], start, settings))
        return np.array(ends)

    def ours(X: np.ndarray, start: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
        with jax.enable_x64(True):
            init = jaxlr.Params(start[:2], start[2])
            return np.append(*jaxlr.solve(X, y, solver=jaxlr.Descent(**settings), init=init).params)

    def theirs(X: np.ndarray, start: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
        return numpy_experiment(np.column_stack([X, np.ones(len(y))]), y, start, **settings)

    job = "the ten experiments"
    row, found, expected = versus(
        job, lambda: run_all(ours), "a NumPy loop", lambda: run_all(theirs)
    )
    full_batch = ["batch_size" not in settings for settings in listed]
    np.testing.assert_allclose(found[full_batch], expected[full_batch], rtol=1e-6)
    yield row


def _python(*arguments: str | Path, **variables: str) -> None:
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | variables
    )


def command(flags: Flags) -> Iterator[Row]:
    """Whole processes: `jaxlr train`, and scikit-learn scripts with one import changed."""
    with tempfile.TemporaryDirectory() as folder:
        data, target = flags.table or (Path(folder, "churn.csv"), "churn")
        if flags.table is None:
            churn_table(7000).to_csv(data, index=False)

        def train() -> None:
            words = "-m", "jaxlr", "train", data, "--target", target, "--out", folder
            _python(*words, XDG_CACHE_HOME=tempfile.mkdtemp(dir=folder))

        ways: dict[str, Call] = {"train": train}
        for name, script in {"GridSearchCV": PIPELINE, "RFE": ELIMINATION}.items():
            changed = script.replace("sklearn.linear_model", "jaxlr.estimators")
            ways[name] = partial(_python, "-c", script, data, target)
            ways[f"our {name}"] = partial(_python, "-c", changed, data, target)
        warm = {name: timed.warm for name, timed in interleaved(ways, 3).items()}
    job = f"jaxlr train {Path(data).name}, first run ever"
    yield _row(job, warm["train"], "Pipeline + GridSearchCV", warm["GridSearchCV"])
    for name in ("GridSearchCV", "RFE"):
        yield _row(
            f"{name} script, one import changed", warm[f"our {name}"], "as it was", warm[name]
        )


def growth(flags: Flags) -> Iterator[Row]:
    def sweep(rows: int, penalties: int) -> Call:
        return partial(jaxlr.sweep, *make_problem(rows, 50), l2=np.geomspace(0.01, 1e5, penalties))

    base = sweep(50_000, 20)
    yield versus("sweep, 50,000 x 50", base, "ten times the rows", sweep(500_000, 20))[0]
    yield versus("sweep, 50,000 x 50", base, "ten times the lanes", sweep(50_000, 200))[0]


JOBS = {
    job.__name__: job
    for job in (stack, bootstrap, predict, drop_in, overhead, experiments, command, growth)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument(
        "--table", nargs=2, metavar=("CSV", "TARGET"), help="with an id column first"
    )
    parser.add_argument("--exams", help="two scores and a 0/1 label, for the ten experiments")
    parser.add_argument("--out", type=Path, default=RESULTS)
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    publish("everyday", [row for job in flags.jobs for row in JOBS[job](flags)], flags.out)


if __name__ == "__main__":
    main()
