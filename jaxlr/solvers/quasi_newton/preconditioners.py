"""Rough Hessians of the objective, in the three forms that a step can use.

Each has a `diagonal`, can `solve` for the entries that are free, and knows whether it
`is_resolved`: whether its flattest direction stands clear of the rounding in a pass.
"""

from typing import NamedTuple

import numpy as np

from jaxlr.kernels import sums
from jaxlr.kernels.arrays import (
    Array,
    Matrices,
    PerLane,
    Points,
    append,
    dot,
    inner,
    namespace,
    scramble,
)
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Problem

_FACTORS = 6  # real tables have a few strong ones, and each costs a lane in two passes
# A Hessian's entries are good to a few eps. A curvature this many times larger is known well.
_RESOLVED = 64
_MOST_JITTER = 100  # on a unit diagonal. A matrix that still has no Cholesky factor holds a NaN
_LEAST_OWN_SHARE = 1 / 20  # of a column's variance, lest the factors' error leave it none
_MISSED = 8  # a sampled curvature so many times under the usual has missed the rows that count


def _eps(problem: Problem) -> float:
    return float(np.finfo(problem.rows.dtype).eps)


def _rounding(problem: Problem) -> float:
    """How far rounding can move an eigenvalue of a Hessian whose diagonal is 1."""
    return _eps(problem) * problem.size**0.5


def _times(vectors: Array, matrices: Matrices) -> Array:
    """Each lane's vector times its own matrix, or times the only one."""
    if len(matrices) == 1:
        return dot(vectors, matrices[0])
    return (vectors[..., None, :] @ matrices)[..., 0, :]


def _diagonal(problem: Problem, unpenalised: Points) -> Points:
    """With the penalty, and a floor that keeps steps finite where every row is saturated."""
    floor = _eps(problem) ** 2 * problem.moments.mean_square
    return namespace(unpenalised).where(problem.free, unpenalised + problem.ridge + floor, 1)


def _unit_diagonal(matrices: Matrices, unit: Points) -> Matrices:
    """Scaled by `unit` on both sides. An entry whose unit is zero is cut off from the others."""
    xp = namespace(unit)
    return xp.where(
        xp.eye(unit.shape[-1], dtype=bool), 1, matrices * unit[:, None] * unit[..., None]
    )


def _identity(like: Matrices) -> Array:
    return namespace(like).eye(like.shape[-1], dtype=like.dtype)


class _Attempt(NamedTuple):
    """At a Cholesky factor. Rounding can make a Hessian indefinite, which jitter mends."""

    root: Matrices
    next_jitter: PerLane


class Factored(NamedTuple):
    """The inverse Hessian as root.T @ diag(weights) @ root. One root may serve all lanes."""

    diagonal: Points
    root: Matrices
    weights: Points
    resolved: PerLane

    @classmethod
    def of(cls, problem: Problem, hessians: Matrices, free: Points, lanes: Lanes) -> "Factored":
        """By Cholesky, from each lane's Hessian of the mean log loss."""
        xp = namespace(hessians)
        diagonal = _diagonal(problem, hessians.diagonal(axis1=-2, axis2=-1))
        unit = xp.where(free, diagonal**-0.5, 0)
        scaled = _unit_diagonal(hessians, unit)

        def failed(attempt: _Attempt) -> PerLane:
            return ~(attempt.root[:, -1, -1] > 0) & (attempt.next_jitter < _MOST_JITTER)

        def retry(attempt: _Attempt) -> _Attempt:
            jittered = scaled + attempt.next_jitter[:, None, None] * _identity(scaled)
            return _Attempt(lanes.inverse_root(jittered), 16 * attempt.next_jitter)

        untried = _Attempt(xp.zeros_like(scaled), xp.full_like(problem.total, _rounding(problem)))
        root = lanes.repeat(failed, retry, untried).root
        # The inverse's diagonal holds the variance inflation factors.
        resolved = inner(root.mT, root.mT).max(axis=-1) * _RESOLVED * _eps(problem) < 0.25
        return cls(diagonal, root * unit[:, None], xp.ones_like(unit), resolved)

    def solve(self, vectors: Points, free: Points) -> Points:
        """`vectors` must be zero where they are not `free`."""
        dtype = self.root.dtype
        weighted = _times(vectors.astype(dtype), self.root.mT) * self.weights
        return _times(weighted.astype(dtype), self.root) * free.astype(vectors.dtype)

    def is_resolved(self, problem: Problem, free: Points, lanes: Lanes) -> PerLane:
        return self.resolved


class Spectrum(NamedTuple):
    """One Hessian's eigenvectors, in the units of the L2 penalty. They serve every such penalty."""

    hessian: Matrices
    root: Matrices
    values: Points
    sizes: Points  # the Hessian's diagonal along each eigenvector, which sets its rounding

    @classmethod
    def of(cls, problem: Problem, hessian: Matrices) -> "Spectrum":
        """For a `problem` of one lane."""
        matrix, free, scale = hessian[0], problem.free[0], problem.unit[0]
        if problem.factor is not None:  # zero counts as tiny
            scale = scale * np.sqrt(np.maximum(problem.factor[0], 1e-6 * problem.factor.max()))
        if problem.least_ridge is not None:  # added, which is within a factor of two
            matrix = matrix + np.diag(problem.least_ridge[0])
        # The intercept has no penalty, so it is eliminated first.
        shift = matrix[-1, :-1] / matrix[-1, -1] * free[-1]
        unit = free[:-1] / scale[:-1]
        centred = (matrix[:-1, :-1] - np.outer(shift, matrix[-1, :-1])) * unit * unit[:, None]
        values, vectors = np.linalg.eigh(np.nan_to_num(centred + np.diag(1.0 - free[:-1])))
        root = np.zeros_like(matrix)
        root[:-1, :-1], root[-1, -1] = vectors.T * unit, 1
        root[:-1, -1] = -root[:-1, :-1] @ shift
        # The eigenvalues themselves are good only to float64's rounding of the largest.
        sizes = root**2 @ matrix.diagonal() + np.append(values * 0 + values.max(), 0) * (
            np.finfo(float).eps / _eps(problem)
        )
        # The Hessian is no finer than a pass, and products in float32 take half the time.
        return cls(
            hessian, root[None].astype(problem.rows.dtype), np.append(values, matrix[-1, -1]), sizes
        )

    def factored(self, problem: Problem, share: PerLane) -> Factored:
        """For lanes whose rows have `share` times this Hessian's curvature."""
        ridge = np.outer(problem.l2, append(np.ones(len(self.values) - 1), 0))
        values = share[:, None] * np.maximum(self.values, _rounding(problem) * self.sizes) + ridge
        resolved = (values > 4 * _RESOLVED * _eps(problem) * self.sizes).all(axis=-1)
        diagonal = _diagonal(problem, share[:, None] * self.hessian[0].diagonal())
        return Factored(diagonal, self.root, 1 / values, resolved)


class Dense(NamedTuple):
    """The Hessian itself, for L1 or bounds, under which the free entries keep changing."""

    diagonal: Points
    hessians: Matrices  # of the mean log loss; one may serve all lanes

    @classmethod
    def of(cls, problem: Problem, hessians: Matrices) -> "Dense":
        # The second term keeps steps along repeated columns short enough to be corrected.
        jitter = 4 * _rounding(problem) + 1e-12
        return cls(
            _diagonal(problem, hessians.diagonal(axis1=-2, axis2=-1) * (1 + jitter)), hessians
        )

    def damped(self, slope: Points, loss: PerLane) -> "Dense":
        """Far from the optimum, a step along a flat valley would cross too many zeros to mend."""
        distance = inner(slope, slope / self.diagonal) / loss
        # At most a hundredth of the diagonal, and none at the end, where it would slow the steps.
        damping = namespace(loss).where(distance > 1e-6, 0.01 * distance.clip(0, 1), 0)
        return self._replace(diagonal=self.diagonal * (1 + damping[:, None]))

    def solve(self, vectors: Points, free: Points) -> Points:
        xp = namespace(vectors)
        unit = xp.where(free, self.diagonal**-0.5, 0)
        sides = xp.moveaxis((vectors * unit).reshape(-1, *unit.shape), 0, -1)
        solved = xp.linalg.solve(_unit_diagonal(self.hessians, unit), sides)
        return xp.moveaxis(solved, -1, 0).reshape(vectors.shape) * unit

    def coupling(self, vectors: Points) -> Points:
        """The Hessian times `vectors`. It is right only at the entries where they are zero."""
        return _times(vectors, self.hessians)

    def is_resolved(self, problem: Problem, free: Points, lanes: Lanes) -> PerLane:
        return Factored.of(problem, self.hessians, free, lanes).resolved


class LowRank(NamedTuple):
    """Without an n x n matrix: about `mean`, the Hessian is diagonal + factors.T @ factors."""

    diagonal: Points
    own: Points  # each column's variance that the factors leave
    least: Points  # the diagonal where rows have no curvature
    factors: Array  # (1, factors, columns + 1), of the columns' covariance
    curvature: PerLane  # of an average row, by which the factors count
    mean: Points

    @classmethod
    def of(cls, problem: Problem, factors: Array, log_loss: PerLane) -> "LowRank":
        xp, spread = namespace(log_loss), problem.spread
        own = xp.maximum(spread - inner(factors.mT, factors.mT), _LEAST_OWN_SHARE * spread)
        unscaled = cls(own, own, _diagonal(problem, 0 * own), factors, log_loss, problem.mean)
        return unscaled.at(log_loss)

    def at(self, log_loss: PerLane) -> "LowRank":
        # A well-fitted row's curvature is near its loss.
        curvature = namespace(log_loss).minimum(log_loss / 2, 0.25)
        return self._replace(
            diagonal=curvature[:, None] * self.own + self.least, curvature=curvature
        )

    def solve(self, vectors: Points, free: Points) -> Points:
        """By Woodbury's identity."""
        xp, factors = namespace(vectors), self.factors[0]
        inverse = free / self.diagonal
        solved = (vectors - vectors[..., -1:] * self.mean) * inverse
        if len(factors):
            products = (factors[:, None] * factors).reshape(-1, factors.shape[-1])
            small = dot(inverse, products.T).reshape(-1, len(factors), len(factors))
            ridge = 1 / self.curvature + 1e-6 * small.max(axis=(-2, -1))
            small = xp.linalg.inv(small + ridge[:, None, None] * _identity(small))
            solved = solved - inverse * dot(_times(dot(solved, factors.T), small), factors)
        return append(solved[..., :-1], solved[..., -1] - inner(solved, self.mean))

    def coupling(self, vectors: Points) -> Points:
        level = (inner(vectors, self.mean) + vectors[:, -1]) * self.diagonal[:, -1]
        shared = dot(dot(vectors, self.factors[0].T) * self.curvature[:, None], self.factors[0])
        return shared + level[:, None] * append(self.mean[:, :-1], 1)

    def is_resolved(self, problem: Problem, free: Points, lanes: Lanes) -> PerLane:
        return namespace(free).ones_like(problem.unpenalised)  # it has no way to tell


Preconditioner = Factored | Dense | LowRank


def sampled_hessians(
    problem: Problem, points: Points, stride: Array | int, where: PerLane | None
) -> Matrices:
    """Of the mean log loss, from one row in every `stride`."""
    xp, rows = namespace(points), problem.rows.sample(stride)
    hessians, weight = rows.total(sums.hessian, problem.sets, points, where=where)
    hessians = hessians / xp.where(weight > 0, weight, 1)[:, None, None]
    # A column with far too little curvature has rare values that the sample missed. They count
    # as if their rows had the mean curvature.
    usual = problem.moments.mean_square * hessians[:, -1, -1:]
    missed = xp.where(
        stride > 1, xp.maximum(usual - _MISSED * hessians.diagonal(axis1=-2, axis2=-1), 0), 0
    )
    return hessians + missed[..., None] * _identity(hessians)


def common_factors(problem: Problem, lanes: Lanes) -> Array:
    """The few directions in which one lane's columns move together most, by a Nystrom sketch.

    One shared factor among thousands of columns would otherwise quadruple the steps.
    """
    xp, mean, deviation = namespace(problem.total), problem.mean, problem.spread**0.5
    unit = append(xp.where(problem.free, 1 / deviation, 0)[:, :-1], 0)
    sets = xp.broadcast_to(problem.sets, (_FACTORS,))

    def correlations_times(vectors: Array) -> Array:
        coef = vectors * unit
        (summed,) = problem.rows.total(
            sums.gram_times, sets, append(coef[:, :-1], -inner(coef, mean))
        )
        return (summed - summed[:, -1:] * mean) * unit / problem.total

    def whitened(vectors: Array, gram: Array) -> Array:
        jitter = 1e-5 * xp.trace(gram) + xp.finfo(gram.dtype).tiny ** 0.5
        return lanes.inverse_root((gram + jitter * _identity(gram))[None])[0] @ vectors

    bits = scramble(xp.arange(_FACTORS * unit.size, dtype="uint32")).reshape(_FACTORS, -1)
    images = correlations_times((bits & 2).astype(unit.dtype) - 1)
    probes = whitened(images, images @ images.T)
    images = correlations_times(probes)
    return (whitened(images, probes @ images.T) * deviation)[None]
