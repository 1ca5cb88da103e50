"""Directions under an L1 penalty: the minimiser of a BFGS model plus the exact L1 term.

The model is minimised by accelerated soft-thresholding, which needs no pass over the rows and
leaves exact zeros. The functions mirror those of `lbfgs`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.objective import contract
from jaxlr.solvers.curvature import Dense
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.problem import Evaluated, Problem

_PAIRS = 6
_MOST_ITERATIONS = 3000
_REDUCTION = 1e-4  # of the model's squared residual, per direction


class Updates(NamedTuple):
    """The model's Hessian is the curvature plus sum(sign * outer(vector, vector))."""

    vectors: Array
    signs: Array


def prepare(curvature: Dense, lanes: Lanes) -> Dense:
    return curvature


def blank(point: Array) -> Updates:
    vectors = jnp.zeros((2 * _PAIRS, len(point)), point.dtype)
    return Updates(vectors, vectors[:, 0])


def _times(curvature: Dense, updates: Updates, vector: Array) -> Array:
    along = updates.signs * jnp.sum(updates.vectors * vector, axis=1)
    return curvature.times(vector) + jnp.sum(along[:, None] * updates.vectors, axis=0)


def remember(
    updates: Updates, curvature: Dense, step: Array, change: Array, clock: Array
) -> Updates:
    slot = 2 * lax.rem(clock, jnp.int32(_PAIRS))
    # Each update builds on those before it, so a full memory starts again.
    updates = updates._replace(signs=jnp.where(slot == 0, 0, updates.signs))
    vectors = jnp.stack([_times(curvature, updates, step), change])
    bends = contract(step, vectors, axis=1)
    usable = bends.min() > jnp.finfo(bends.dtype).tiny ** 0.75
    signs = jnp.where(usable, jnp.array([-1, 1], bends.dtype) / bends, 0)
    return Updates(
        lax.dynamic_update_slice_in_dim(updates.vectors, vectors, slot, 0),
        lax.dynamic_update_slice_in_dim(updates.signs, signs, slot, 0),
    )


class _Search(NamedTuple):
    move: Array
    bent: Array  # the model's Hessian times `move`
    last_move: Array
    last_bent: Array
    age: Array  # iterations since the momentum was reset
    stiffness: Array  # a bound on the model's curvature, found on the way
    residual: Array
    first_residual: Array


def propose(
    problem: Problem,
    curvature: Dense,
    updates: Updates,
    boost: Array,
    here: Evaluated,
    clock: Array,
    lanes: Lanes,
) -> Array:
    """FISTA with restarts and backtracking, in coordinates of unit curvature."""
    diagonal, lasso, free = curvature.diagonal, problem.lasso, problem.free
    point, _, gradient = here
    assert lasso is not None

    def iterate(carry: tuple[Array, _Search]) -> tuple[Array, _Search]:
        count, old = carry
        momentum = old.age / (old.age + 3)
        ahead = old.move + momentum * (old.move - old.last_move)
        ahead_bent = old.bent + momentum * (old.bent - old.last_bent)
        rate = 1 / (old.stiffness * diagonal)
        # Soft-thresholding `point + move`, written so that a small move keeps its digits.
        plain = ahead - rate * (gradient + ahead_bent)
        move = jnp.where(free, jnp.clip(-point, plain - rate * lasso, plain + rate * lasso), 0)
        bent = _times(curvature, updates, move)

        jump = move - ahead
        length = jnp.sum(diagonal * jump**2)
        residual = length * old.stiffness**2
        uphill = jnp.sum(diagonal * jump * (move - old.move)) < 0
        first = jnp.where(old.first_residual > 0, old.first_residual, residual)
        age = jnp.where(uphill, 0, old.age + 1)
        new = _Search(move, bent, old.move, old.bent, age, old.stiffness, residual, first)
        too_long = jnp.sum(jump * (bent - ahead_bent)) > 1.1 * old.stiffness * length
        new = select(too_long & (length > 0), old._replace(stiffness=2 * old.stiffness), new)
        return count + 1, select(unsettled(old), new, old)

    def unsettled(search: _Search) -> Array:
        return search.residual > _REDUCTION * search.first_residual

    zero, one = jnp.zeros_like(point), jnp.ones((), point.dtype)
    _, search = lax.while_loop(
        lambda carry: lanes.any(unsettled(carry[1])) & (carry[0] < _MOST_ITERATIONS),
        iterate,
        (jnp.int32(0), _Search(zero, zero, zero, zero, 0 * one, one, one, 0 * one)),
    )
    return search.move
