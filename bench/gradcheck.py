"""Time `check_gradient` against a NumPy loop over the coordinates: python bench/gradcheck.py"""

import argparse
import time
from collections.abc import Callable

import numpy as np

from jaxlr.assess.gradcheck import check_gradient
from jaxlr.kernels.objective import Params

L2, STEP = 1.0, 1e-6


def numpy_differences(theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The textbook check: two losses per coordinate, at one point."""

    def loss(at: np.ndarray) -> float:
        z = X @ at[:-1] + at[-1]
        return (np.sum(np.logaddexp(0, z) - y * z) + L2 / 2 * at[:-1] @ at[:-1]) / len(y)

    moves = STEP * np.eye(len(theta))
    return np.array([loss(theta + move) - loss(theta - move) for move in moves]) / (2 * STEP)


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--columns", type=int, default=1_000)
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(args.rows, args.columns)), rng.integers(0, 2, args.rows).astype(float)
    theta = rng.normal(size=args.columns + 1) / np.sqrt(args.columns)

    def check() -> None:
        result = check_gradient(Params(theta[:-1], theta[-1]), X, y, l2=L2)
        if result.verdict != "ok":
            raise SystemExit(str(result))

    first, warm = seconds(check), float(np.median([seconds(check) for _ in range(5)]))
    loop = min(seconds(lambda: numpy_differences(theta, X, y)) for _ in range(2))
    print(f"{args.rows:,} x {args.columns:,}")
    print(f"NumPy loop, one point        {loop:6.2f} s")
    print(f"check_gradient, first call   {first:6.2f} s  {loop / first:5.1f}x")
    print(f"check_gradient, later calls  {warm:6.2f} s  {loop / warm:5.1f}x")


if __name__ == "__main__":
    main()
