"""How far a fit is from the optimum, in float64 NumPy that shares no code with any contender."""

import numpy as np

from bench.contenders import Fit, Task

GAP = 1e-6
_OWN_GAP = GAP / 10_000
_BLOCK_ROWS = 4096


class Judge:
    """Finds the optimum for each penalty on the first fold's training rows.

    `start` only saves time: the search ends on its own test of optimality. If `standardised`,
    the penalties act on the coefficients of columns that are standardised on those rows.
    """

    def __init__(self, task: Task, start: Fit, standardised: bool) -> None:
        train = slice(None) if task.folds is None else task.folds != 0
        X = task.X[train]
        # With each row times the sign of its label, the loss is softplus(design @ theta).
        self._design = np.column_stack([X, np.ones(len(X))])
        scale = self._design.std(axis=0) if standardised else np.append(np.ones(X.shape[1]), 0)
        self._design *= 1 - 2 * task.y[train, None]
        self._penalties = [(a * scale, b * scale**2) for a, b in zip(task.l1, task.l2, strict=True)]
        lanes = zip(_parameters(start), self._penalties, strict=True)
        self._least = np.array([self._minimum(theta, *penalty) for theta, penalty in lanes])

    def gap(self, fit: Fit) -> float:
        """The worst relative gap in the objective, over the penalties."""
        thetas = _parameters(fit)
        if len(thetas) != len(self._least) or not np.isfinite(thetas).all():
            return np.inf
        lanes = zip(thetas @ self._design.T, thetas, self._penalties, strict=True)
        gaps = [_objective(z, theta, *penalty) for z, theta, penalty in lanes] / self._least - 1
        if gaps.min() < -GAP / 100:
            raise RuntimeError("A contender beat the judge's optimum, so the judge is wrong.")
        return float(gaps.max())

    def _minimum(self, theta: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> float:
        """Damped Newton on the coefficients that are, or should be, away from zero."""
        z = self._design @ theta
        now = _objective(z, theta, l1, l2)
        for _ in range(200):
            p = (1 + np.tanh(z / 2)) / 2
            slope = p @ self._design + l2 * theta
            side = np.sign(np.where(theta == 0, -slope, theta))
            free = (theta != 0) | (abs(slope) > l1)
            slope = (slope + l1 * side)[free]
            hessian = self._hessian(np.sqrt(p * (1 - p)), free)
            hessian[np.diag_indices_from(hessian)] += l2[free] + 1e-12 * len(z)
            step = np.zeros_like(theta)
            step[free] = -np.linalg.solve(hessian, slope)
            if (promised := -slope @ step[free] / 2) < _OWN_GAP * now:
                return now - promised
            for rate in 0.5 ** np.arange(50):
                trial = theta + rate * step
                trial[(l1 > 0) & (trial * side < 0)] = 0
                z = self._design @ trial
                if (then := _objective(z, trial, l1, l2)) < now:
                    break
            theta, now = trial, then
        raise RuntimeError("The judge found no optimum.")

    def _hessian(self, roots: np.ndarray, free: np.ndarray) -> np.ndarray:
        columns = slice(None) if free.all() else free
        hessian = np.zeros((free.sum(), free.sum()))
        for start in range(0, len(roots), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            block = self._design[rows, columns] * roots[rows, None]
            hessian += block.T @ block
        return hessian


def _parameters(fit: Fit) -> np.ndarray:
    return np.column_stack([fit.coef, fit.intercept]).astype(float)


def _objective(z: np.ndarray, theta: np.ndarray, l1: np.ndarray, l2: np.ndarray) -> float:
    losses = np.log1p(np.exp(-abs(z))) + np.maximum(z, 0)
    return float(losses.sum() + l1 @ abs(theta) + l2 @ theta**2 / 2)
