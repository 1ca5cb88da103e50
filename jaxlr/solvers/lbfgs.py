"""Directions for a smooth objective: limited-memory BFGS on top of a `Curvature`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.rows import at, put
from jaxlr.solvers.curvature import Curvature
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Problem

_PAIRS = 8


class Pairs(NamedTuple):
    """A ring of recent steps and gradient changes. An empty slot has `inverse` zero."""

    step: Array
    change: Array
    inverse: Array  # 1 / (step . change)


def prepare(curvature: Curvature, lanes: Lanes) -> Curvature:
    return curvature.factored(lanes)


def blank(point: Array) -> Pairs:
    ring = jnp.zeros((_PAIRS, len(point)), point.dtype)
    return Pairs(ring, ring, ring[:, 0])


def remember(pairs: Pairs, curvature: Curvature, step: Array, change: Array, clock: Array) -> Pairs:
    bend = jnp.sum(step * change)
    usable = bend > jnp.finfo(bend.dtype).tiny ** 0.75
    newest = Pairs(step, change, jnp.where(usable, 1 / bend, 0))
    slot = lax.rem(clock, jnp.int32(_PAIRS))
    return Pairs(*(put(ring, value, slot) for ring, value in zip(pairs, newest, strict=True)))


def propose(
    problem: Problem,
    curvature: Curvature,
    pairs: Pairs,
    boost: Array,
    point: Array,
    gradient: Array,
    clock: Array,
    lanes: Lanes,
) -> Array:
    """The two-loop recursion. `boost` adds to the inverse Hessian's diagonal."""
    free, held = problem.free, jnp.minimum(clock, _PAIRS)

    def pair(age: Array) -> Pairs:
        slot = lax.rem(clock - age, jnp.int32(_PAIRS))
        return Pairs(*(at(ring, slot) for ring in pairs))

    def backward(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (vector, shares), (step, change, inverse) = carry, pair(age)
        share = inverse * jnp.sum(step * vector)
        return vector - share * change, put(shares, share, age)

    def forward(index: Array, vector: Array) -> Array:
        age = held - 1 - index
        step, change, inverse = pair(age)
        share = at(shares, age)
        return vector + (share - inverse * jnp.sum(change * vector)) * step

    def precondition(vector: Array) -> Array:
        return jnp.where(free, curvature.solve(jnp.where(free, vector, 0)) + boost * vector, 0)

    zero = jnp.int32(0)
    vector, shares = lax.fori_loop(zero, held, backward, (gradient, jnp.zeros_like(pairs.inverse)))
    _, change, inverse = pair(zero)
    vector, solved = jnp.vectorize(precondition, signature="(n)->(n)")(jnp.stack([vector, change]))
    overshoot = inverse * jnp.sum(change * solved)
    return -lax.fori_loop(zero, held, forward, vector / jnp.where(overshoot > 0, overshoot, 1))
