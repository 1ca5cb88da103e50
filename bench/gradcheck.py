"""Time `check_gradient` against a NumPy loop over the coordinates: python -m bench gradcheck"""

import argparse
import timeit
from collections.abc import Callable

import jax
import numpy as np

from jaxlr.gradcheck.logistic import check_gradient, probes_at
from jaxlr.gradcheck.problems import Example, probe_points, split_params
from jaxlr.kernels.objective import gradient, loss

L2, STEP = 1.0, 1e-6


def numpy_differences(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The textbook check: two losses per coordinate, at one point."""

    def cost(at: np.ndarray) -> float:
        z = X @ at[:-1] + at[-1]
        return (np.sum(np.logaddexp(0, z) - y * z) + L2 / 2 * at[:-1] @ at[:-1]) / len(y)

    moves = STEP * np.eye(len(theta))
    return np.array([cost(theta + move) - cost(theta - move) for move in moves]) / (2 * STEP)


def seconds(run: Callable[[], object], repeats: int) -> float:
    return float(np.median(timeit.repeat(run, number=1, repeat=repeats)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--columns", type=int, default=1_000)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(args.rows, args.columns)), rng.integers(0, 2, args.rows).astype(float)
    theta = rng.normal(size=args.columns + 1) / np.sqrt(args.columns)

    problem = Example(split_params(theta), X, y, L2, None)

    def check() -> None:
        if (result := check_gradient(**problem._asdict())).verdict != "ok":
            raise SystemExit(str(result))

    times = {"whole check, first call": seconds(check, 1), "whole check": seconds(check, 5)}
    with jax.enable_x64(True):
        probe = probes_at(probe_points(problem, 0), problem, gradient, loss)[0]
        times["differences, one point"] = seconds(lambda: probe.coordinate_slopes(STEP, 0), 5)
    times["NumPy loop, one point"] = loop = seconds(lambda: numpy_differences(theta, X, y), 3)
    for name, taken in times.items():
        print(f"{name:<25}{taken:6.2f} s {loop / taken:6.1f}x")


if __name__ == "__main__":
    main()
