"""Directions by limited-memory BFGS on top of a `Curvature`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.indexing import at, put
from jaxlr.kernels.objective import contract
from jaxlr.solvers.curvature import Curvature, Dense, Wide
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Evaluated, Problem, least_subgradient

_PAIRS = 8


class Pairs(NamedTuple):
    """A ring of recent steps and gradient changes. An empty slot has `inverse` zero."""

    step: Array
    change: Array
    inverse: Array  # 1 / (step . change)


def prepare(curvature: Dense, lanes: Lanes) -> Dense:
    return curvature.factored(lanes)


def blank(point: Array) -> Pairs:
    ring = jnp.zeros((_PAIRS, len(point)), point.dtype)
    return Pairs(ring, ring, ring[:, 0])


def _paired(step: Array, change: Array) -> Pairs:
    bend = contract(step, change)
    return Pairs(step, change, jnp.where(bend > jnp.finfo(bend.dtype).tiny ** 0.75, 1 / bend, 0))


def remember(pairs: Pairs, curvature: Curvature, step: Array, change: Array, clock: Array) -> Pairs:
    newest = _paired(step, change)
    slot = lax.rem(clock, jnp.int32(_PAIRS))
    return Pairs(*(put(ring, value, slot) for ring, value in zip(pairs, newest, strict=True)))


def propose(
    problem: Problem,
    curvature: Curvature,
    pairs: Pairs,
    boost: Array,
    here: Evaluated,
    clock: Array,
    lanes: Lanes,
) -> Array:
    """The two-loop recursion. `boost` adds to the inverse Hessian's diagonal."""
    free, held, lasso = problem.free, jnp.minimum(clock + 1, _PAIRS), problem.lasso
    point, slope = here.point, least_subgradient(here.point, here.gradient, lasso)
    if lasso is not None:
        # If all that want to leave zero did so at once, most would be sent back.
        urge = jnp.where(point == 0, abs(slope) * lax.rsqrt(curvature.diagonal), 0)
        free = free & ((point != 0) | (2 * urge > urge.max()))
        slope = jnp.where(free, slope, 0)

    def pair(age: Array) -> Pairs:
        slot = lax.rem(clock - age, jnp.int32(_PAIRS))
        step, change, inverse = (at(ring, slot) for ring in pairs)
        if lasso is None:
            return Pairs(step, change, inverse)
        return _paired(jnp.where(free, step, 0), jnp.where(free, change, 0))

    def backward(age: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (vector, shares), (step, change, inverse) = carry, pair(age)
        share = inverse * contract(step, vector)
        return vector - share * change, put(shares, share, age)

    def forward(index: Array, vector: Array) -> Array:
        age = held - 1 - index
        step, change, inverse = pair(age)
        return vector + (at(shares, age) - inverse * contract(change, vector)) * step

    def precondition(vector: Array) -> Array:
        return curvature.solve(vector, free) + jnp.where(free, boost * vector, 0)

    zero = jnp.int32(0)
    vector, shares = lax.fori_loop(zero, held, backward, (slope, jnp.zeros_like(pairs.inverse)))
    _, change, inverse = pair(zero)
    vector, solved = jax.vmap(precondition)(jnp.stack([vector, change]))
    overshoot = inverse * contract(change, solved)
    direction: Array = -lax.fori_loop(
        zero, held, forward, vector / jnp.where(overshoot > 0, overshoot, 1)
    )
    if lasso is None:
        return direction
    assert isinstance(curvature, Wide)
    return _keeping_signs(curvature, free, point, slope, direction)


def _keeping_signs(
    curvature: Wide, free: Array, point: Array, slope: Array, direction: Array
) -> Array:
    """Under L1 a coefficient stops at zero, and leaves zero only downhill (as in OWL-QN)."""
    side = jnp.where(point == 0, -slope, point).at[-1].set(0)

    def stop(step: Array) -> Array:
        return jnp.where((point + step) * side < 0, -point, step)

    # The columns move together, so the others must make up for those that stop.
    cut = direction - stop(direction)
    stopped = stop(stop(direction) + curvature.solve(curvature.coupling(cut), free & (cut == 0)))
    # Stopping some coefficients can turn a step uphill. Its downhill entries alone never are.
    spoiled = contract(slope, stopped) > 0.1 * contract(slope, direction)
    return jnp.where(spoiled & (slope * stopped > 0), 0, stopped)
