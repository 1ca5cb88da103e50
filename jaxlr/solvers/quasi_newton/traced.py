"""Driving the step with `lax.while_loop`, for `solve`."""

import jax.numpy as jnp
from jax import Array, lax

from jaxlr.kernels.arrays import map_arrays
from jaxlr.solvers.lanes import select
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.quasi_newton.curvature import lone_curvature
from jaxlr.solvers.quasi_newton.direction import MEMORY, Pair
from jaxlr.solvers.quasi_newton.step import Goal, State, init, step
from jaxlr.solvers.solution import Ending, History, Status
from jaxlr.solvers.traced_lanes import TracedLanes

_Carry = tuple[State, Array, Array, Array]


def minimise(problem: Problem, start: Array, goal: Goal, lanes: TracedLanes) -> Ending:
    """One lane, whose arrays have no lane axis: a caller's `vmap` supplies that."""
    problem, start = map_arrays(lambda values: values[None], (problem, start))
    if lanes.count > 1:
        problem = problem._replace(rows=problem.rows.with_column_major_copy())  # type: ignore[attr-defined]
    pairs = (Pair.of(0 * start, 0 * start),) * MEMORY  # a loop's state cannot grow
    curvature = lone_curvature(problem, lanes)

    def one_step(carry: _Carry) -> _Carry:
        old, clock, steps, losses = carry
        new = step(problem, old, problem.evaluate(old.trial_point), clock, goal, lanes)
        # A lane that has stopped waits for the others.
        here, status = select(old.running, (new.here, new.status), (old.here, old.status))
        new = new._replace(here=here, status=status)
        loss = jnp.where(old.running, here.loss, jnp.nan)
        losses = lax.dynamic_update_slice_in_dim(
            losses, loss, clock, 0, allow_negative_indices=False
        )
        return new, clock + 1, jnp.where(old.running, clock, steps), losses

    losses = jnp.full(goal.max_steps + 1, jnp.nan, start.dtype)
    first = init(problem, start, curvature, pairs), jnp.int32(0), jnp.zeros(1, jnp.int32), losses
    state, _, steps, losses = lax.while_loop(
        lambda carry: lanes.any(carry[0].running), one_step, first
    )
    status = state.status[0]
    is_unsure = (
        problem.moments.blurred[0] & problem.fit_intercept & (status == Status.CONVERGED.value)
    )
    status = jnp.where(is_unsure, jnp.int32(Status.STALLED.value), status)
    history = History(losses, None, jnp.int32(1))
    return Ending(state.here.point[0], state.here.loss[0], steps[0], status, history)
