"""Everyday jobs, each beside the way that people do it now."""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
from sklearn import linear_model

import jaxlr
from bench.reference import make_problem, relative_gap
from bench.timing import RESULTS, interleaved, publish, rounded
from jaxlr import estimators
from jaxlr.tables.synthetic import churn_table, exam_scores

ROOT = Path(__file__).parents[1]
PEER = partial(linear_model.LogisticRegression, solver="newton-cholesky", tol=3e-4)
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


def versus(job, ours, theirs, peer, repeats=5, calls=1):
    def many(function):
        return lambda: [function() for _ in range(calls)][-1]

    timed = interleaved({"ours": many(ours), "theirs": many(theirs)}, repeats)
    (first, warm, result), (_, other, their_result) = timed.values()
    row = {
        "job": job,
        "first s": rounded(first),
        "warm ms": rounded(1e3 * warm / calls),
        "against": peer,
        "its ms": rounded(1e3 * other / calls),
        "times ours": rounded(other / warm),
    }
    return row, result, their_result


def stack(flags):
    X, y = map(np.stack, zip(*(make_problem(500, 10, seed) for seed in range(1000)), strict=True))
    fit_all = jax.jit(jax.vmap(partial(jaxlr.solve, l2=1.0)))
    row, ours, _ = versus(
        "1,000 data sets of 500 x 10",
        lambda: fit_all(X, y),
        lambda: [PEER().fit(*data) for data in zip(X, y, strict=True)],
        "a scikit-learn loop",
        repeats=3,
    )
    lanes = zip(X, y, *map(np.asarray, ours.params), strict=True)
    assert max(relative_gap(*lane, 1.0) for lane in lanes) < 1e-6
    yield row


def bootstrap(flags):
    X, y = make_problem(50_000, 20)

    def loop():
        rng, model = np.random.default_rng(0), PEER(warm_start=True)
        draws = (
            np.bincount(rng.integers(len(y), size=len(y)), minlength=len(y)) for _ in range(200)
        )
        return [model.fit(X, y, sample_weight=counts).coef_[0].copy() for counts in draws]

    fit = partial(jaxlr.fit, X, y, bootstrap=200)
    row, ours, theirs = versus(
        "200 bootstrap refits, 50,000 x 20", fit, loop, "a scikit-learn loop", 3
    )
    np.testing.assert_allclose(
        ours.bootstrap["lower"][:-1], np.percentile(theirs, 2.5, 0), atol=0.02
    )
    yield row


def predict(flags):
    X, y = make_problem(1_000_000, 20)
    ours, theirs = jaxlr.fit(X[:5000], y[:5000]), PEER().fit(X[:5000], y[:5000])
    for rows in (X[:1], X, X.astype(float)):
        calls = (partial(model.predict_proba, rows) for model in (ours, theirs))
        job = f"predict_proba, {len(rows):,} x 20, {rows.dtype}"
        yield versus(job, *calls, "scikit-learn", calls=1000 if len(rows) == 1 else 1)[0]


def overhead(flags):
    for shape in ((50_000, 8), (100_000, 100)):
        X, y = make_problem(*shape)
        penalties, raw = np.geomspace(1e-2, 1e5, 20), {"standardize": False}
        single, swept = (
            estimators.LogisticRegression(),
            estimators.LogisticRegressionCV(Cs=1 / penalties),
        )
        for estimator, core in (
            (single, partial(jaxlr.fit, X, y, **raw)),
            (swept, partial(jaxlr.sweep, X, y, l2=penalties, **raw)),
        ):
            job = "{}, {:,} x {}".format(type(estimator).__name__, *shape)
            yield versus(job, partial(estimator.fit, X, y), core, f"jaxlr.{core.func.__name__}", 9)[
                0
            ]


def numpy_experiment(X, y, start, learning_rate, batch_size=None, steps=10**6, **rules):
    """The loop of a course notebook: the loss on all rows after every update."""
    theta, rng, last, rows = start.copy(), np.random.default_rng(0), np.log(2), []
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


def experiments(flags):
    table = (exam_scores() if flags.exams is None else jaxlr.read_table(flags.exams)).to_numpy(
        float
    )
    raw, y = table[:, :2], table[:, 2]
    columns = {False: raw, True: (raw - raw.mean(0)) / raw.std(0)}
    listed = tomllib.loads((ROOT / "configs" / "admissions.toml").read_text())["experiment"]

    def run_all(run):
        ends = []
        for settings in map(dict, listed):
            earlier = settings.pop("start_from", None)
            start = np.zeros(3) if earlier is None else ends[earlier - 1]
            ends.append(run(columns[settings.pop("standardize")], start, settings))
        return np.array(ends)

    def ours(X, start, settings):
        with jax.enable_x64(True):
            init = jaxlr.Params(start[:2], start[2])
            return np.append(*jaxlr.solve(X, y, solver=jaxlr.Descent(**settings), init=init).params)

    def theirs(X, start, settings):
        return numpy_experiment(np.column_stack([X, np.ones(len(y))]), y, start, **settings)

    calls = partial(run_all, ours), partial(run_all, theirs)
    row, *ends = versus("the ten experiments", *calls, "a NumPy loop", repeats=3)
    full_batch = ["batch_size" not in settings for settings in listed]
    np.testing.assert_allclose(*(end[full_batch] for end in ends), rtol=1e-6)
    yield row


def command(flags):
    with tempfile.TemporaryDirectory() as folder:
        data, target = flags.table or (Path(folder, "churn.csv"), "churn")
        if flags.table is None:
            churn_table(7000).to_csv(data, index=False)
        run = partial(subprocess.run, check=True, capture_output=True)
        train = [sys.executable, "-m", "jaxlr", "train", data, "--target", target, "--out", folder]
        yield versus(
            f"jaxlr train {Path(data).name}, whole process",
            lambda: run(train, env=os.environ | {"XDG_CACHE_HOME": folder}).returncode,
            lambda: run([sys.executable, "-c", PIPELINE, data, target]).returncode,
            "Pipeline + GridSearchCV",
            repeats=3,
        )[0]


def growth(flags):
    def sweep(rows, penalties):
        return partial(jaxlr.sweep, *make_problem(rows, 50), l2=np.geomspace(0.01, 1e5, penalties))

    base = sweep(50_000, 20)
    yield versus("sweep, 50,000 x 50", base, sweep(500_000, 20), "ten times the rows", 3)[0]
    yield versus("sweep, 50,000 x 50", base, sweep(50_000, 200), "ten times the lanes", 3)[0]


JOBS = {
    job.__name__: job for job in (stack, bootstrap, predict, overhead, experiments, command, growth)
}


def main():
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
