"""Driving the step from Python, which can drop finished lanes, show progress and hear Ctrl-C."""

from typing import Any, NamedTuple

import numpy as np

from jaxlr.kernels.arrays import Array, PerLane, Points, Tree, map_arrays
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.direction import Secant
from jaxlr.solvers.quasi_newton.state import Goal, State
from jaxlr.solvers.quasi_newton.step import step
from jaxlr.system.progress import Progress


class Reached(NamedTuple):
    point: Points
    loss: PerLane
    steps: PerLane
    status: PerLane
    losses: Array  # (lanes, steps + 1), and NaN once a lane has stopped
    pair: Secant  # each lane's last


def take_lanes(tree: Tree, lanes: np.ndarray) -> Tree:
    """Some lanes of every array. An array that has one row serves them all."""
    return map_arrays(lambda values: values if len(values) == 1 else values[lanes], tree)


def minimise(
    problem: Problem, state: State, goal: Goal, progress: Progress, first: Evaluated | None = None
) -> Reached:
    """Step until every lane has stopped. `first` saves the first pass, if that is made already."""
    count, lanes = len(problem.sets), Lanes()
    live = np.arange(count)
    curves: list[np.ndarray] = []
    finished: list[Any] = []
    while len(live):
        trial = problem.evaluate(state.trial_point(problem)) if curves or first is None else first
        state = step(problem, state, trial, len(curves), goal, lanes)
        curves.append(np.full(count, np.nan))
        curves[-1][live] = state.here.loss
        if not (running := state.running).all():
            steps = np.full(len(live), len(curves) - 1, np.int32)
            ends = live, state.here.point, state.here.loss, steps, state.status, state.pairs[0]
            if not running.any():
                finished.append(ends)
                break
            finished.append(take_lanes(ends, np.flatnonzero(~running)))
            live, problem, state = take_lanes((live, problem, state), np.flatnonzero(running))
        if progress.is_shown:
            digits = np.log(state.gap / state.here.loss) / np.log(goal.tol)
            progress.show("fitting", 1 - (1 - np.nan_to_num(digits).clip(0, 1)).sum() / count)

    order, *results = finished[0]
    if len(finished) > 1:
        order, *results = map_arrays(lambda *parts: np.concatenate(parts), *finished)
        results = list(take_lanes(tuple(results), order.argsort()))
    point, loss, steps, status, pair = results
    return Reached(point, loss, steps, status, np.array(curves).T, pair)
