"""A rough Hessian of the objective, as the preconditioner of `QuasiNewton`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.objective import contract, unpack
from jaxlr.kernels.rows import Rows
from jaxlr.solvers.cholesky import inverse_root
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Problem


def is_wide(rows: Rows) -> bool:
    """Whether an n x n matrix would cost more than it saves."""
    return rows.columns > 4096 or rows.columns > max(512, rows.capacity * rows.shards // 2)


class Curvature(NamedTuple):
    """A Hessian, as its diagonal and either a unit-diagonal matrix or the column means.

    `matrix` is that matrix or its `inverse_root`. Wide problems have none: their columns are
    taken as uncorrelated once `mean` is removed.
    """

    diagonal: Array
    matrix: Array | None
    mean: Array | None = None

    def solve(self, vector: Array) -> Array:
        """The inverse Hessian times `vector`, for a factored or a wide curvature."""
        if self.matrix is None:
            assert self.mean is not None
            coef, intercept = unpack(vector)
            coef, intercept = unpack(
                jnp.append(coef - intercept * self.mean, intercept) / self.diagonal
            )
            return jnp.append(coef, intercept - contract(coef, self.mean))
        unit = lax.rsqrt(self.diagonal)
        return contract(contract(vector * unit, self.matrix, axis=1), self.matrix) * unit

    def times(self, vector: Array) -> Array:
        """The Hessian times `vector`, for a curvature that is not factored."""
        if self.matrix is None:
            assert self.mean is not None
            coef, intercept = unpack(vector)
            shifted = jnp.append(coef, intercept + contract(coef, self.mean))
            coef, intercept = unpack(self.diagonal * shifted)
            return jnp.append(coef + intercept * self.mean, intercept)
        root = jnp.sqrt(self.diagonal)
        return contract(vector * root, self.matrix) * root

    def factored(self, lanes: Lanes) -> "Curvature":
        """Add the least multiple of the identity that makes the matrix positive definite."""
        if self.matrix is None:
            return self
        matrix = self.matrix

        def failed(attempt: tuple[Array, Array]) -> Array:
            factor, jitter = attempt
            return ~(factor[-1, -1] > 0) & (jitter < 100)

        def retry(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
            jitter = jnp.where(failed(attempt), attempt[1] * 16, attempt[1])
            shifted = matrix + jitter * jnp.eye(len(matrix), dtype=matrix.dtype)
            return inverse_root(shifted), jitter

        untried = jnp.zeros_like(matrix), jnp.finfo(matrix.dtype).eps / 4 + 1e-15 + 0 * matrix[0, 0]
        factor, _ = lax.while_loop(lambda attempt: lanes.any(failed(attempt)), retry, untried)
        return self._replace(matrix=factor)


def _least_diagonal(problem: Problem) -> Array:
    """Keeps steps finite where every row is saturated."""
    squares = jnp.append(problem.columns.mean_square, 1)
    return jnp.finfo(squares.dtype).eps ** 2 * squares


def dense_curvature(problem: Problem, hessian: Array) -> Curvature:
    """From the Hessian of the mean log loss."""
    free = problem.free
    diagonal = jnp.diagonal(hessian) + problem.ridge + _least_diagonal(problem)
    diagonal = jnp.where(free, diagonal, 1)
    unit = jnp.where(free, lax.rsqrt(diagonal), 0)
    matrix = jnp.where(jnp.eye(len(free), dtype=bool), 1, hessian * unit * unit[:, None])
    return Curvature(diagonal, matrix)


def wide_curvature(problem: Problem, loss: Array) -> Curvature:
    """From the columns' moments. A row's curvature is near its loss once it is fitted well."""
    columns = problem.columns
    spread = columns.variance if problem.fit_intercept else columns.mean_square
    diagonal = jnp.minimum(loss / 2, 0.25) * jnp.append(spread, 1) + problem.ridge
    diagonal = jnp.where(problem.free, diagonal + _least_diagonal(problem), 1)
    return Curvature(diagonal, None, columns.mean * problem.fit_intercept)
