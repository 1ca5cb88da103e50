"""`solve`: one fit as a pure function of arrays."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.kernels.columns import Units, condition, survey
from jaxlr.kernels.objective import Params, as_block, as_params, is_invalid, pack, unpack
from jaxlr.kernels.rows import Rows, on_cpu
from jaxlr.solvers.descending import Lane
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.lanes import Lanes, lane_aware
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton import QuasiNewton, minimise
from jaxlr.solvers.solution import Solution, Status, is_converged

Solver = QuasiNewton | Descent


def check_solver(solver: Solver, has_validation: bool) -> None:
    if not isinstance(solver, Solver):
        raise InputError(f"solver must be QuasiNewton() or Descent(); got {solver!r}.")
    if has_validation and isinstance(solver, QuasiNewton):
        raise InputError("QuasiNewton goes to the optimum, so validation rows need a Descent.")


def _as_rows(X: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Rows:
    block = as_block(X, y, weight)
    return Rows(block.X, block.y, block.weight, count=jnp.int32(len(block.y)))


def _solve_lane(
    lanes: Lanes,
    fit_intercept: bool,
    rows: Rows,
    validation: Rows | None,
    l2: Array,
    l1: Array | None,
    solver: Solver,
    init: Params | None,
) -> Solution:
    rows = replace(rows, count=jnp.int32(rows.capacity), lanes=lanes.count)
    # If lanes have their own X but share one weight vector, `vmap` transposes all of X per sum.
    rows = replace(rows, weight=rows.weight + 0 * rows.X[:, 0]) if lanes.axes else rows
    rows = condition(rows, fit_intercept, lanes.any)
    if isinstance(solver, QuasiNewton) and lanes.count > 1:
        rows = rows.with_column_major_copy()
    if validation is not None:
        validation = replace(validation, centre=rows.centre, gain=rows.gain, lanes=lanes.count)
    problem = Problem(rows, survey(rows), l2, l1, validation, fit_intercept=fit_intercept)
    units = Units(rows.centre, rows.gain)
    start = jnp.zeros(rows.columns + 1, l2.dtype) if init is None else pack(units.from_params(init))
    start = start if fit_intercept else start.at[-1].set(0)

    if isinstance(solver, Descent):
        lane = Lane(problem, solver, solver.timetable(rows.capacity), lanes)
        run = lane.advance(lane.begin(start))
        progress = lane.result(run)
    else:
        first = problem.at_intercept(start[-1]) if init is None else Evaluated.pending(start)
        run = minimise(problem, solver, lanes, first, probes=True)
        progress = run.progress

    infinite = jnp.isinf(l2 if l1 is None else l2 + l1)
    invalid = is_invalid(rows.y, rows.weight, l2, l1, solver) | infinite
    status = jnp.where(invalid, jnp.int32(Status.INVALID_INPUT.value), progress.status)
    params = units.to_params(unpack(progress.point))
    return Solution(
        params, progress.loss, progress.steps, status, is_converged(status), run.history
    )


@partial(jax.jit, static_argnames="fit_intercept")
def _solve(
    data: Any, validation: Any, l2: Any, l1: Any, solver: Any, init: Any, fit_intercept: bool
) -> Solution:
    rows = _as_rows(*data)
    dtype = rows.X.dtype
    if validation is not None:
        validation = _as_rows(jnp.asarray(validation[0], dtype), *validation[1:])
        if validation.columns != rows.columns:
            raise InputError(
                f"X has {rows.columns} columns, but the validation rows have {validation.columns}."
            )
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves((l2, l1, solver))):
        raise InputError("solve takes one value of each setting. For several, use vmap or sweep.")
    l2, l1 = jax.tree.map(lambda penalty: jnp.asarray(penalty, dtype), (l2, l1))
    init = None if init is None else as_params(init, rows.X)
    cache_bytes = 2**20 if on_cpu() and isinstance(solver, QuasiNewton) else None
    lane = lane_aware(lambda lanes: partial(_solve_lane, lanes, fit_intercept), cache_bytes)
    solution: Solution = lane(rows, validation, l2, l1, solver, init)
    return solution


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    solver: Solver = QuasiNewton(),  # noqa: B008 (it is frozen)
    sample_weight: ArrayLike | None = None,
    init: Params | None = None,
    fit_intercept: bool = True,
    validation: tuple[ArrayLike, ...] | None = None,
) -> Solution:
    """Minimise the objective on X as it stands, for y of 0 and 1. It works under `jit` and `vmap`.

    `validation` is (X, y) or (X, y, weights), for `Descent` to record and stop on.
    A failure is reported in `Solution.status`, not raised.
    """
    check_solver(solver, validation is not None)
    data = [jnp.asarray(part) if isinstance(part, list) else part for part in (X, y, sample_weight)]
    lasso = None if isinstance(l1, Real) and l1 == 0 else l1
    solution: Solution = _solve(data, validation, l2, lasso, solver, init, fit_intercept)
    return solution
