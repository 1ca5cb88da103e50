"""Gradient descent: a per-row loop, vectorised NumPy, plain jit + vmap and jaxlr on the same work.

Times are per epoch for all lanes, over whole calls with their overhead.
Each way is first checked to reach the same parameters.
"""

import argparse
import math
import warnings
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

import jaxlr
from bench.reference import make_problem
from bench.timing import RESULTS, Row, interleaved, publish, rounded, size
from jaxlr.solvers.descent.shuffle import shuffled
from jaxlr.type_aliases import Array

L2 = 1.0
BASELINE = "NumPy float64"
LOOP_CELLS = 200_000  # the Python loop runs on so many, and its time is extrapolated
Pair = tuple[Array, Array]
Order = Callable[[int], np.ndarray]  # from an epoch to its order of the rows


class Way(NamedTuple):
    """One way to train. Its function takes the epochs, and returns coefficients and any losses."""

    train: Callable[[int], np.ndarray | Pair]
    epochs: int
    copies: float = 1  # how many times it would have to run to do all the work


def per_row_loop(X: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> np.ndarray:
    rows, coef, intercept = list(zip(X.tolist(), y.tolist(), strict=True)), [0.0] * X.shape[1], 0.0
    for _ in range(epochs):
        slopes, slope, loss = [L2 * c for c in coef], 0.0, 0.0
        for row, label in rows:
            p = 1 / (1 + math.exp(-intercept - sum(c * x for c, x in zip(coef, row, strict=True))))
            loss -= math.log(p if label else 1 - p)
            slope += p - label
            for j, x in enumerate(row):
                slopes[j] += (p - label) * x
        coef = [c - rate * g / len(rows) for c, g in zip(coef, slopes, strict=True)]
        intercept -= rate * slope / len(rows)
    return np.array([coef])


def vectorised(
    X: np.ndarray,
    y: np.ndarray,
    rate: float,
    epochs: int,
    batch: int | None = None,
    order: Order | None = None,
) -> np.ndarray:
    """The textbook loop. At full batch it records the loss each epoch."""
    coef, intercept, losses = np.zeros(X.shape[1], X.dtype), X.dtype.type(0), []
    rng = np.random.default_rng(0)
    for epoch in range(epochs):
        parts: Iterable[slice | np.ndarray] = [slice(None)]
        if batch:
            rows = rng.permutation(len(y)) if order is None else order(epoch)
            parts = (rows[start : start + batch] for start in range(0, len(y), batch))
        for part in parts:
            some, labels = X[part], y[part]
            p = 1 / (1 + np.exp(-(some @ coef + intercept)))
            if not batch:
                losses.append(-np.mean(labels * np.log(p) + (1 - labels) * np.log(1 - p)))
            errors = p - labels
            coef -= rate * (some.T @ errors / len(labels) + L2 * coef / len(y))
            intercept -= rate * errors.mean()
    return coef[None]


@partial(jax.jit, static_argnames="epochs")
def plain_jax(X: jax.Array, y: jax.Array, rates: jax.Array, epochs: int) -> Pair:
    """The coefficients and the losses, as one would write it without jaxlr."""

    def train(rate: jax.Array) -> Pair:
        def epoch(params: Pair, _: None) -> tuple[Pair, Array]:
            coef, intercept = params
            z = jnp.matmul(X, coef, precision="highest") + intercept
            errors = jax.nn.sigmoid(z) - y
            slope = (jnp.matmul(errors, X, precision="highest") + L2 * coef) / len(y)
            loss = jnp.mean(jnp.logaddexp(0, z) - y * z)
            return (coef - rate * slope, intercept - rate * errors.mean()), loss

        (coef, _), losses = jax.lax.scan(
            epoch, (jnp.zeros(X.shape[1]), jnp.zeros(())), length=epochs
        )
        return coef, losses

    return jax.vmap(train)(rates)


@partial(jax.jit, static_argnames=("epochs", "batch"))
def with_solve(
    X: jax.Array, y: jax.Array, rates: jax.Array, epochs: int, batch: int | None
) -> Pair:
    def train(rate: jax.Array) -> Pair:
        solution = jaxlr.solve(X, y, l2=L2, solver=jaxlr.Descent(rate, epochs, batch_size=batch))
        return solution.params.coef, solution.history.loss

    return jax.vmap(train)(rates) if len(rates) > 1 else train(rates[0])


def with_models(
    X: np.ndarray, y: np.ndarray, rates: np.ndarray, epochs: int, batch: int | None
) -> np.ndarray:
    """These validate and copy X, and end with a fit that measures the distance to the optimum."""
    solver = jaxlr.Descent(float(rates[0]), epochs, batch_size=batch)
    if len(rates) == 1:
        return jaxlr.fit(X, y, l2=L2, solver=solver, standardize=False).coef[None]
    return jaxlr.sweep(
        X, y, learning_rate=rates, l2=L2, solver=solver, folds=None, standardize=False
    ).coef[0]


def with_sgd_classifier(X: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> np.ndarray:
    from sklearn.linear_model import SGDClassifier

    rule = {"learning_rate": "constant", "eta0": rate, "max_iter": epochs, "tol": None}
    return SGDClassifier("log_loss", alpha=L2 / len(y), **rule).fit(X, y).coef_


def ways_to_train(
    X: np.ndarray, y: np.ndarray, rates: np.ndarray, batch: int | None, epochs: int
) -> dict[str, Way]:
    X64, y64, y32 = X.astype(float), y.astype(float), y.astype(np.float32)
    rate, lanes = float(rates[0]), len(rates)
    on_device = jax.device_put((X, y32, rates.astype(np.float32)))
    brief = min(epochs, {None: 20, 1: 1}.get(batch, 5))  # the peers have no overhead to spread
    ways = {}
    if not batch:
        few = min(len(y), LOOP_CELLS // X.shape[1])
        loop = partial(per_row_loop, X64[:few], y[:few], rate)
        np.testing.assert_allclose(loop(2), vectorised(X64[:few], y64[:few], rate, 2), rtol=1e-6)
        ways["Python loop"] = Way(loop, 1, lanes * len(y) / few)
    ways[BASELINE] = Way(partial(vectorised, X64, y64, rate, batch=batch), brief, lanes)
    if batch == 1:  # the interpreter sets NumPy's pace, whatever the precision
        ways["SGDClassifier"] = Way(partial(with_sgd_classifier, X, y, rate), epochs, lanes)
    else:
        ways["NumPy float32"] = Way(partial(vectorised, X, y32, rate, batch=batch), brief, lanes)
    if not batch:
        ways["plain jit + vmap"] = Way(
            partial(plain_jax, *on_device), epochs if lanes == 1 else brief
        )
    ways["jaxlr solve"] = Way(partial(with_solve, *on_device, batch=batch), epochs)
    ways["jaxlr fit, sweep"] = Way(partial(with_models, X, y, rates, batch=batch), epochs)
    return ways


def compare(
    shape: tuple[int, int], lanes: int, batch: int | None, epochs: int, repeats: int
) -> list[Row]:
    X, y = make_problem(*shape)
    rates = np.geomspace(0.1, 0.001, lanes) / {None: 1, 1: 1000}.get(batch, 10)
    ways = ways_to_train(X, y, rates, batch, epochs)

    def order(epoch: int) -> np.ndarray:
        return np.asarray(shuffled(jnp.arange(len(y)), len(y), 0, jnp.int32(epoch)))

    @cache
    def expected(epochs: int) -> np.ndarray:
        return vectorised(X.astype(float), y.astype(float), rates[0], epochs, batch, order)[0]

    calls = {name: partial(way.train, way.epochs) for name, way in ways.items()}
    rows: list[Row] = []
    for name, (first, warm, result) in interleaved(calls, repeats).items():
        way = ways[name]
        if name != "Python loop":
            coef = np.reshape(result[0] if isinstance(result, tuple) else result, (-1, shape[1]))
            # Those that shuffle in their own way agree only up to the noise of the order.
            slack = 0.3 if batch and not name.startswith("jaxlr") else 1e-3
            distance = np.linalg.norm(coef[0] - expected(way.epochs))
            assert distance < slack * np.linalg.norm(expected(way.epochs)), (name, distance)
        rows.append(
            {
                "size": "x".join(map(str, shape)),
                "batch": str(batch or "full"),
                "lanes": lanes,
                "way": name,
                "ms per epoch": rounded(1e3 * warm / way.epochs * way.copies),
                "extrapolated": "yes" if way.copies > 1 else "",
                "compile s": round(max(first - warm, 0), 1) if "j" in name else None,
            }
        )
    baseline = next(row["ms per epoch"] for row in rows if row["way"] == BASELINE)
    return [row | {"speed-up": rounded(baseline / row["ms per epoch"])} for row in rows]


def draw(groups: list[list[Row]], path: Path) -> None:
    """Full batch: a per-row loop, vectorised NumPy and compiled training."""
    groups = [rows for rows in groups if rows[0]["batch"] == "full"] or groups
    across = min(len(groups), 2)
    down = -(-len(groups) // across)
    figure = Figure(figsize=(4.6 * across, 1.9 * down + 0.5), layout="constrained")
    for number, rows in enumerate(groups, 1):
        axes, times = figure.add_subplot(down, across, number), [r["ms per epoch"] for r in rows]
        names = [row["way"] + "*" * bool(row["extrapolated"]) for row in rows]
        colours = ["#0b66b2" if name.startswith("jaxlr") else "#a3abb6" for name in names]
        labels = [f"{time:,.0f}" if time >= 100 else f"{time:.2g}" for time in times]
        axes.bar_label(axes.barh(names, times, log=True, color=colours), labels, padding=3)
        axes.set_xlim(min(times) / 2, max(times) * 6)
        axes.invert_yaxis()
        axes.minorticks_off()
        lanes = "one fit" if rows[0]["lanes"] == 1 else f"{rows[0]['lanes']} rates"
        axes.set_title(f"{rows[0]['size']}, {lanes}", fontsize=10)
    figure.supxlabel("ms per epoch (* extrapolated from fewer rows or fits)", fontsize=10)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "descent"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=size, default=[(50_000, 8), (100_000, 100)])
    parser.add_argument("--lanes", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--batches", nargs="+", type=int, default=[0, 256, 1], help="0 is full")
    parser.add_argument("--epochs", type=int, default=200, help="at full batch; fewer with batches")
    parser.add_argument("--backend", choices=("cpu", "gpu"))
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--quick", action="store_true", help="tiny sizes: a check, not a timing")
    flags = parser.parse_args()
    if flags.quick:
        flags.sizes, flags.lanes, flags.batches = [(2000, 3)], [2], [0]
        flags.epochs, flags.repeats = 8, 1
    if flags.backend == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if flags.backend not in (None, jax.default_backend()):
        parser.error("JAX finds no GPU")
    warnings.simplefilter("ignore", UserWarning)  # short runs end far from the optimum
    fewer = {0: 1, 1: 20}  # times fewer epochs, by batch size, so that each row takes about as long
    groups = [
        compare(shape, lanes, batch or None, -(-flags.epochs // fewer.get(batch, 4)), flags.repeats)
        for batch in flags.batches
        for shape in flags.sizes
        for lanes in (flags.lanes if batch != 1 else [1])
    ]
    publish("descent", [row for rows in groups for row in rows], flags.out)
    draw(groups, flags.out / "descent.svg")


if __name__ == "__main__":
    main()
