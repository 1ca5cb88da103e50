"""Test problems, and their optima from plain NumPy in float64. It shares no code with jaxlr."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

Optimum = tuple[np.ndarray, float]  # (coef, intercept)


def make_problem(
    rows: int,
    columns: int,
    seed: int = 0,
    *,
    positives: float = 0.3,
    rare: bool = False,
    ordered: bool = False,
    dtype: DTypeLike = "f4",
) -> tuple[np.ndarray, np.ndarray]:
    """Standardised columns: correlated, a third of them skewed and a third binary."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, columns), np.float32)
    X += 0.7 * rng.standard_normal((rows, 1), np.float32)
    X[:, 1::3] = np.exp(0.7 * X[:, 1::3])
    X[:, 2::3] = X[:, 2::3] > 1
    if rare:
        X[:, 5::6] = rng.random(X[:, 5::6].shape) < 0.001
    X -= X.mean(axis=0, dtype=float).astype(np.float32)
    X /= np.maximum(np.sqrt(np.einsum("ij,ij->j", X, X, dtype=float) / rows), 1e-9)
    signal = X @ rng.standard_normal(columns, np.float32)
    noisy = 1.5 * signal / signal.std() + rng.logistic(size=rows)
    y = (noisy > np.quantile(noisy, 1 - positives)).astype(int)
    order = np.argsort(signal) if ordered else slice(None)
    return np.ascontiguousarray(X[order], dtype), y[order]


def objective(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
) -> float:
    coef = np.asarray(coef, float)
    weights = np.ones(len(y)) if weights is None else weights
    z = np.asarray(X, float) @ coef + float(intercept)
    losses = np.logaddexp(0, np.where(y, -z, z))
    penalty = np.sum(l2 * coef**2) / 2 + np.sum(l1 * np.abs(coef))
    return (weights @ losses + penalty) / weights.sum()


def newton(
    X: ArrayLike,
    y: ArrayLike,
    l2: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
    start: Optimum | None = None,
    steps: int = 200,
) -> Optimum:
    """Damped Newton to rounding. `l2` may hold a penalty per column."""
    X = np.asarray(X, float)
    weights = np.ones(len(y)) if weights is None else weights
    centre = np.median(X[:: 1 + len(X) // 1000], axis=0)
    design = np.column_stack([X - centre, np.ones(len(y))])
    ridge = np.append(np.broadcast_to(l2, X.shape[1]), 0)
    theta = np.zeros(design.shape[1])
    if start is not None:
        theta = np.append(start[0], start[1] + centre @ start[0])

    def cost(theta: np.ndarray) -> float:
        return objective(design, y, theta, 0, ridge, weights=weights)

    now = cost(theta)
    for _ in range(steps):
        z = design @ theta
        p, q = np.exp(-np.logaddexp(0, -z)), np.exp(-np.logaddexp(0, z))
        slope = design.T @ (weights * np.where(y, -q, p)) + ridge * theta
        rooted = design * np.sqrt(weights * p * q)[:, None]
        hessian = rooted.T @ rooted + np.diag(ridge)
        unit = 1 / np.sqrt(np.maximum(np.diag(hessian), 1e-300))
        scaled = hessian * unit * unit[:, None] + 1e-13 * np.eye(len(unit))
        step = -unit * np.linalg.solve(scaled, unit * slope)
        promised = -slope @ step / weights.sum()
        while not (then := cost(theta + step)) <= now * (1 + 1e-14):
            step /= 2
        theta, now = theta + step, then
        if promised < 1e-20 * now or now < 1e-30:
            break
    return theta[:-1], theta[-1] - centre @ theta[:-1]


def lasso(X: ArrayLike, y: ArrayLike, l1: ArrayLike, start: Optimum | None = None) -> Optimum:
    """The L1-penalised optimum, by accelerated soft-thresholding to a small optimality residual."""
    X = np.asarray(X, float)
    mean, l1 = X.mean(axis=0), np.append(np.broadcast_to(l1, X.shape[1]), 0)
    design = np.column_stack([X - mean, np.ones(len(y))])
    theta = np.zeros(len(l1)) if start is None else np.append(start[0], start[1] + mean @ start[0])
    ahead, age, rate = theta, 0, 4 / len(y)

    def slope(theta: np.ndarray) -> np.ndarray:
        return (np.exp(-np.logaddexp(0, -(design @ theta))) - y) @ design

    for _ in range(50_000):
        here = slope(ahead)
        while True:
            plain = ahead - rate * here
            new = plain - np.clip(plain, -rate * l1, rate * l1)
            jump = new - ahead
            if (slope(new) - here) @ jump <= jump @ jump / rate:
                break
            rate /= 2
        if np.abs(jump).max() / rate < 1e-7 * len(y):
            return new[:-1], new[-1] - mean @ new[:-1]
        age = 0 if jump @ (new - theta) < 0 else age + 1
        ahead, theta, rate = new + age / (age + 3) * (new - theta), new, rate * 1.05
    raise RuntimeError("the reference did not converge")


def standard_deviations(X: ArrayLike, weights: ArrayLike | None = None) -> np.ndarray:
    X = np.asarray(X, float)
    centred = X - np.average(X, axis=0, weights=weights)
    return np.sqrt(np.average(centred**2, axis=0, weights=weights))


def relative_gap(
    X: ArrayLike,
    y: ArrayLike,
    coef: ArrayLike,
    intercept: ArrayLike,
    l2: ArrayLike = 0.0,
    weights: ArrayLike | None = None,
) -> float:
    """How far the objective is above its minimum, as a share of that minimum."""
    start = np.asarray(coef, float), float(intercept)
    best = objective(X, y, *newton(X, y, l2, weights, start), l2, weights=weights)
    return objective(X, y, coef, intercept, l2, weights=weights) / best - 1
