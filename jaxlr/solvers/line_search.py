"""How far to go along a direction."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.optimality import round_off
from jaxlr.solvers.problem import Evaluated, Problem

_BACKTRACKS = 40


class Trial(NamedTuple):
    reached: Evaluated
    accepted: Array


def line_search(
    problem: Problem, lanes: Lanes, old: Evaluated, direction: Array, running: Array, known: Trial
) -> Trial:
    """Shorten the step until it lowers the objective, or else stay put.

    If all lanes have a `known` trial that is accepted, no pass is made.
    """

    def attempt(carry: tuple[Array, Array, Trial]) -> tuple[Array, Array, Trial]:
        tries, length, _ = carry
        step = length * direction
        new = problem.evaluate(old.point + step)
        change, expected = new.loss - old.loss, problem.slope(old.point, old.gradient, step)
        # Where round-off hides the change in the loss, the slopes at both ends still show it.
        trapezoid = problem.slope(old.point, (old.gradient + new.gradient) / 2, step)
        hidden = (trapezoid < 0) & (change < 200 * round_off(old.loss))
        lower = (change <= 1e-4 * expected + round_off(old.loss)) | hidden
        accepted = lower | jnp.isinf(old.loss) | ~running
        parabola = jnp.nan_to_num(expected / (2 * (expected - change)))
        length = jnp.where(accepted, length, length * jnp.clip(parabola, 0.1, 0.5))
        return tries + 1, length, Trial(new, accepted)

    *_, (reached, accepted) = lax.while_loop(
        lambda carry: lanes.any(~carry[2].accepted) & (carry[0] < _BACKTRACKS),
        attempt,
        (jnp.int32(0), jnp.ones_like(old.loss), known),
    )
    return Trial(select(accepted, reached, old), accepted)
