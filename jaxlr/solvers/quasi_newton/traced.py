"""Driving the step with `lax.while_loop`, for `solve`."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from jaxlr.kernels.arrays import Array, map_arrays
from jaxlr.solvers.lanes import select
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.curvature import OwnHessian, lone_curvature
from jaxlr.solvers.quasi_newton.direction import Secant, memory
from jaxlr.solvers.quasi_newton.state import Goal, State, init
from jaxlr.solvers.quasi_newton.step import step
from jaxlr.solvers.solution import Ending, History, Status
from jaxlr.solvers.traced_lanes import TracedLanes


class _Loop(NamedTuple):
    state: State
    trial: Evaluated
    iteration: Array | int
    steps: Array
    losses: Array


def minimise(problem: Problem, start: Array | None, goal: Goal, lanes: TracedLanes) -> Ending:
    """One lane, from `start` or from zero. Its arrays have no lane axis: `vmap` supplies that."""
    problem, start = map_arrays(lambda values: values[None], (problem, start))

    def one_step(loop: _Loop) -> _Loop:
        old, iteration = loop.state, loop.iteration
        new = step(problem, old, loop.trial, iteration, goal, lanes)
        # A lane that has stopped waits for the others.
        here, status = select(old.running, (new.here, new.status), (old.here, old.status))
        new = new._replace(here=here, status=status)
        if isinstance(new.curvature, OwnHessian):  # if one lane forms a Hessian, all pay for one
            due = lanes.any(new.curvature.due & new.running) & new.running
            new = new._replace(curvature=new.curvature._replace(due=due))
        trial = lanes.when(
            new.running, lambda: problem.evaluate(new.trial_point(problem)), loop.trial
        )
        loss = jnp.where(old.running, here.loss, jnp.nan)
        losses = lax.dynamic_update_slice_in_dim(
            loop.losses, loss, iteration, 0, allow_negative_indices=False
        )
        steps = jnp.where(old.running, iteration, loop.steps)
        return _Loop(new, trial, iteration + 1, steps, losses)

    if start is None:
        plain = problem.zero_is_plain
        first = (problem._replace(fit_intercept=False) if plain else problem).base_rate
    else:
        first = problem.evaluate(problem.as_start(start))
    zeros = jnp.zeros_like(first.point)
    curvature = lone_curvature(problem, lanes)
    # A loop's state cannot grow, so it starts with all its pairs, empty.
    pairs = (Secant.of(zeros, zeros),) * memory(problem, curvature.preconditioner)
    state = init(problem, first.point, curvature, pairs)
    losses = jnp.full(goal.max_steps + 1, jnp.nan, zeros.dtype)
    begun = _Loop(state, first, jnp.int32(0), jnp.zeros(1, jnp.int32), losses)
    end = lax.while_loop(lambda loop: lanes.any(loop.state.running), one_step, begun)

    # Rounding may hide the spread of a column that lies far from its centre.
    here, status = end.state.here, end.state.status[0]
    is_unsure = problem.moments.lacks_digits[0] & problem.fit_intercept
    is_unsure &= status == Status.CONVERGED.value
    status = jnp.where(is_unsure, jnp.int32(Status.STALLED.value), status)
    history = History(end.losses, None, jnp.int32(1))
    return Ending(here.point[0], here.loss[0], end.steps[0], status, history)
