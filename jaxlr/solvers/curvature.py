"""A rough Hessian of the objective, as the preconditioner of `QuasiNewton`."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.objective import contract, matmul, unpack
from jaxlr.kernels.passes import covariance_times
from jaxlr.kernels.rows import Rows, scramble
from jaxlr.solvers.cholesky import inverse_root
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Problem

_FACTORS = 6


def is_wide(rows: Rows) -> bool:
    """Whether an n x n matrix would cost more than it saves."""
    return rows.columns > 4096 or rows.columns > max(512, rows.capacity * rows.shards // 2)


def _floored(problem: Problem, diagonal: Array) -> Array:
    """With the penalty, and a floor that keeps steps finite where every row is saturated."""
    floor = jnp.finfo(diagonal.dtype).eps ** 2 * jnp.append(problem.columns.mean_square, 1)
    return jnp.where(problem.free, diagonal + problem.ridge + floor, 1)


class Dense(NamedTuple):
    """A Hessian as its diagonal and a unit-diagonal matrix, or that matrix's `inverse_root`."""

    diagonal: Array
    matrix: Array

    @classmethod
    def of(cls, problem: Problem, hessian: Array) -> "Dense":
        """From the Hessian of the mean log loss."""
        diagonal = _floored(problem, jnp.diagonal(hessian))
        unit = jnp.where(problem.free, lax.rsqrt(diagonal), 0)
        identity = jnp.eye(len(diagonal), dtype=bool)
        return cls(diagonal, jnp.where(identity, 1, hessian * unit * unit[:, None]))

    def times(self, vector: Array) -> Array:
        root = jnp.sqrt(self.diagonal)
        return contract(vector * root, self.matrix) * root

    def factored(self, lanes: Lanes) -> "Dense":
        """Adds the least multiple of the identity that makes the matrix positive definite."""
        matrix = self.matrix

        def failed(attempt: tuple[Array, Array]) -> Array:
            factor, jitter = attempt
            return ~(factor[-1, -1] > 0) & (jitter < 100)

        def retry(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
            jitter = jnp.where(failed(attempt), attempt[1] * 16, attempt[1])
            return inverse_root(matrix + jitter * jnp.eye(len(matrix), dtype=matrix.dtype)), jitter

        least = jnp.asarray(jnp.finfo(matrix.dtype).eps / 4 + 1e-15, matrix.dtype)
        untried = jnp.zeros_like(matrix), least
        factor, _ = lax.while_loop(lambda attempt: lanes.any(failed(attempt)), retry, untried)
        return self._replace(matrix=factor)

    def serves(self, more_ridge: Array) -> Array:
        """Whether, once `factored`, it will do for a penalty that is stronger by so much."""
        inverse_diagonal = contract(jnp.ones_like(more_ridge), self.matrix**2) / self.diagonal
        return (more_ridge >= 0).all() & (jnp.mean(more_ridge * inverse_diagonal) < 0.03)

    def solve(self, vector: Array, free: Array) -> Array:
        """The inverse Hessian times `vector`, once `factored`."""
        unit = jnp.where(free, lax.rsqrt(self.diagonal), 0)
        return contract(contract(vector * unit, self.matrix, axis=1), self.matrix) * unit


class Wide(NamedTuple):
    """Without an n x n matrix: about `mean`, the Hessian is diagonal + factors.T @ factors."""

    diagonal: Array
    factors: Array  # of the columns' covariance
    weight: Array  # the rows' mean curvature, by which the factors count
    mean: Array

    @classmethod
    def of(cls, problem: Problem, factors: Array, loss: Array) -> "Wide":
        mean, spread = _moments(problem)
        factors = factors * jnp.sqrt(spread)
        own = jnp.maximum(spread - jnp.sum(factors**2, axis=0), spread / 20)
        weight = jnp.minimum(loss / 2, 0.25)  # a well-fitted row's curvature is near its loss
        return cls(_floored(problem, weight * jnp.append(own, 1)), factors, weight, mean)

    def solve(self, vector: Array, free: Array) -> Array:
        """By Woodbury's identity, with the entries that are not `free` held still."""
        factors, rank = self.factors, len(self.factors)
        inverse, corner = unpack(jnp.where(free, 1 / self.diagonal, 0))
        products = (factors[:, None] * factors).reshape(rank**2, -1)
        small = contract(inverse * self.weight, products, axis=1).reshape(rank, rank)
        root = inverse_root(small + jnp.eye(rank, dtype=small.dtype) * (1 + 1e-6 * small.max()))

        coef, intercept = unpack(vector)
        coef = (coef - intercept * self.mean) * inverse
        shares = contract(contract(contract(coef, factors, axis=1), root, axis=1), root)
        coef -= self.weight * inverse * contract(shares, factors)
        return jnp.append(coef, intercept * corner - contract(coef, self.mean))

    def coupling(self, vector: Array) -> Array:
        """The Hessian times `vector`, but for what each coefficient adds to its own entry."""
        coef, intercept = unpack(vector)
        level = (contract(coef, self.mean) + intercept) * self.diagonal[-1]
        shared = contract(contract(coef, self.factors, axis=1), self.factors)
        return jnp.append(self.weight * shared + level * self.mean, level)


Curvature = Dense | Wide


def _moments(problem: Problem) -> tuple[Array, Array]:
    columns = problem.columns
    if problem.fit_intercept:
        return columns.mean, columns.variance
    return jnp.zeros_like(columns.mean), columns.mean_square


def common_factors(problem: Problem) -> Array:
    """The few directions in which standardised columns move together most, by a Nystrom sketch.

    One shared factor among thousands of columns would otherwise quadruple the steps.
    """
    mean, spread = _moments(problem)
    unit = jnp.where(problem.free[:-1], lax.rsqrt(spread), 0)

    rows = replace(problem.rows, lanes=problem.rows.lanes * _FACTORS)

    def whitened(vectors: Array, gram: Array) -> Array:
        jitter = 1e-5 * jnp.trace(gram) + jnp.finfo(gram.dtype).tiny ** 0.5
        return matmul(inverse_root(gram + jitter * jnp.eye(_FACTORS, dtype=gram.dtype)), vectors)

    def sketch(_: int, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        probes = whitened(pair[1], matmul(pair[1], pair[1].T))
        images = jax.vmap(lambda probe: covariance_times(rows, mean, probe * unit))(probes)
        return probes, images * unit / problem.columns.total

    bits = scramble(jnp.arange(_FACTORS * len(unit), dtype=jnp.uint32)).reshape(_FACTORS, -1)
    signs = (bits & 2).astype(unit.dtype) - 1
    probes, images = lax.fori_loop(0, 2, sketch, (signs, signs))
    return whitened(images, matmul(probes, images.T))
