"""Driving the step from Python, which can drop finished lanes, show progress and hear Ctrl-C."""

from typing import Annotated, NamedTuple

import numpy as np

from jaxlr.kernels.arrays import Tree, map_arrays
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton.direction import Secant
from jaxlr.solvers.quasi_newton.state import Goal, State
from jaxlr.solvers.quasi_newton.step import step
from jaxlr.system.progress import Progress


class Results(NamedTuple):
    """Where each lane ended."""

    point: Annotated[np.ndarray, "lanes size"]
    loss: Annotated[np.ndarray, "lanes"]
    steps: Annotated[np.ndarray, "lanes"]
    status: Annotated[np.ndarray, "lanes"]
    rescued: Annotated[np.ndarray, "lanes"]
    losses: Annotated[np.ndarray, "lanes steps+1"]  # NaN once a lane has stopped
    pair: Secant  # each lane's last


class _Finished(NamedTuple):
    lanes: np.ndarray
    here: Evaluated
    status: np.ndarray
    pair: Secant


def take_lanes(tree: Tree, lanes: np.ndarray) -> Tree:
    """Some lanes of every array. An array that has one row serves them all."""
    return map_arrays(lambda values: values if len(values) == 1 else values[lanes], tree)


def _share_done(state: State, goal: Goal, count: int) -> float:
    """Of the digits that all `count` lanes need, finished ones included."""
    shares = np.log(state.gap / state.here.loss) / np.log(goal.tol)
    return 1 - (1 - np.nan_to_num(shares).clip(0, 1)).sum() / count


def minimise(
    problem: Problem, state: State, goal: Goal, progress: Progress, first: Evaluated | None = None
) -> Results:
    """Step until every lane has stopped. `first` saves the first pass, if that is made already."""
    count, lanes = len(problem.sets), Lanes()
    live, steps = np.arange(count), np.zeros(count, np.int32)
    losses: list[np.ndarray] = []
    finished: list[_Finished] = []
    trial = problem.evaluate(state.trial_point(problem)) if first is None else first
    while True:
        state = step(problem, state, trial, len(losses), goal, lanes)
        steps[live] = len(losses)
        losses.append(np.full(count, np.nan))
        losses[-1][live] = state.here.loss
        ends = _Finished(live, state.here, np.asarray(state.status), state.pairs[0])
        running = np.flatnonzero(state.running)
        if not len(running):
            break
        if len(running) < len(live):
            finished.append(take_lanes(ends, np.flatnonzero(~state.running)))
            live, problem, state = take_lanes((live, problem, state), running)
        if progress.is_shown:
            progress.show("fitting", _share_done(state, goal, count))
        trial = problem.evaluate(state.trial_point(problem))

    if finished:
        ends = map_arrays(lambda *parts: np.concatenate(parts), ends, *finished)
        ends = take_lanes(ends, ends.lanes.argsort())
    return Results(
        point=np.asarray(ends.here.point),
        loss=np.asarray(ends.here.loss),
        steps=steps,
        status=ends.status,
        rescued=np.zeros(count, bool),
        losses=np.array(losses).T,
        pair=ends.pair,
    )
