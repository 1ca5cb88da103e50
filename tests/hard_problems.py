"""Random problems with the faults that real tables have."""

import numpy as np


def hard_problem(seed, rows, columns):
    """(X, y, weights or None, l2)."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + rng.choice([0, 1, 10]) * rng.normal(size=(rows, 1))
    for j in range(columns):
        kind = rng.integers(12)
        if kind == 0:
            X[:, j] = rng.random(rows) < rng.choice([3 / rows, 0.01, 0.3])
        elif kind == 1:
            X[:, j] = rng.standard_cauchy(rows)
        elif kind == 2:
            X[:, j] = rng.lognormal(0, rng.choice([1, 3]), rows)
        elif kind == 3 and j:
            X[:, j] = X[:, rng.integers(j)]
        elif kind == 4:
            X[:, j] = rng.random(rows) * (rng.random(rows) < 0.02)
    signal = np.clip(X / (np.abs(X).mean(axis=0) + 1e-9), -8, 8) @ rng.normal(size=columns)
    noisy = rng.choice([0, 1, 3, 20]) * signal / signal.std() + rng.logistic(size=rows)
    y = noisy > np.quantile(noisy, 1 - max(rng.choice([0.5, 0.1, 0.001]), 10 / rows))
    if rng.random() < 0.2:  # a code for "unknown"
        X[rng.integers(rows, size=rng.choice([1, 5])), 0] = 999_999
    if rng.random() < 0.5:
        X = (X + rng.choice([0, 100], columns)) * 10.0 ** rng.integers(-6, 7, columns)
    weights = rng.choice([0, 0.1, 1, 30], rows) if rng.random() < 0.3 else None
    if weights is not None:
        weights[np.flatnonzero(y)[:10]] = 1
    order = np.argsort(noisy) if rng.random() < 0.3 else np.arange(rows)
    l2 = rng.choice([0, 1e-4, 0.01, 1, 1e3])
    return X[order], y[order].astype(int), None if weights is None else weights[order], l2
