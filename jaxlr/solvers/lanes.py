"""Branches and loops over a batch of lanes: all that differs between running and tracing a step."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from jaxlr.kernels.arrays import Array, Matrices, PerLane, Tree, map_arrays, namespace

_DIRECT_SIZE = 48  # up to here LAPACK's general inverse beats halving the matrix again


def select(flag: PerLane, chosen: Tree, otherwise: Tree) -> Tree:
    """Each lane's entries of `chosen` where its flag is set, and of `otherwise` elsewhere."""
    if isinstance(flag, np.ndarray) and (count := np.count_nonzero(flag)) in (0, flag.size):
        return chosen if count else otherwise

    def pick(a: Array, b: Array) -> Array:
        return namespace(flag).where(flag.reshape(flag.shape + (1,) * (a.ndim - flag.ndim)), a, b)

    return map_arrays(pick, chosen, otherwise)


class Lanes:
    """Python's own control flow, for NumPy arrays. `TracedLanes` has JAX's."""

    step_overhead: ClassVar[float] = (
        5e5  # cells that a pass reads in the time it takes to plan a step
    )

    def any(self, flag: PerLane) -> Array | np.bool:
        return flag.any()

    def least(self, values: PerLane) -> Array:
        return values.min()

    def when(self, flag: PerLane, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        """`compute()` where `flag` is set. It runs only if some lane asks for it."""
        return select(flag, compute(), otherwise) if flag.any() else otherwise

    def repeat(
        self, wanted: Callable[[Tree], PerLane], change: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """Apply `change` to each lane's state for as long as it is `wanted`."""
        while (flag := wanted(state)).any():
            state = select(flag, change(state), state)
        return state

    def inverse_root(self, matrices: Matrices) -> Matrices:
        """Lower triangular W with W @ matrix @ W.T = I, or NaN where there is none."""
        try:
            return _triangular_inverse(np.linalg.cholesky(matrices))
        except np.linalg.LinAlgError:  # NumPy does not say which matrix it was
            if len(matrices) == 1:
                return np.full_like(matrices, np.nan)
            return np.concatenate([self.inverse_root(matrix[None]) for matrix in matrices])


def _triangular_inverse(lower: Matrices) -> Matrices:
    """By halves. NumPy has no triangular solve, and its general one is five times slower."""
    size = lower.shape[-1]
    if size <= _DIRECT_SIZE:
        return np.linalg.inv(lower)
    top, bottom, inverse = slice(size // 2), slice(size // 2, None), np.zeros_like(lower)
    inverse[:, top, top] = _triangular_inverse(lower[:, top, top])
    inverse[:, bottom, bottom] = _triangular_inverse(lower[:, bottom, bottom])
    inverse[:, bottom, top] = (
        -inverse[:, bottom, bottom] @ lower[:, bottom, top] @ inverse[:, top, top]
    )
    return inverse
