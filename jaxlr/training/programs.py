"""The compiled programs behind `fit` and `sweep`. Batched results are (candidates, folds, ...)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jaxlr.kernels.columns import Columns, Units, condition, survey
from jaxlr.kernels.objective import Params, pack, unpack
from jaxlr.kernels.passes import accuracy, mean_loss, sample_stride, sampled_hessian
from jaxlr.kernels.placement import program
from jaxlr.kernels.rows import Rows
from jaxlr.solvers.curvature import Dense, is_wide
from jaxlr.solvers.descending import Lane
from jaxlr.solvers.descent import Descent, Timetable
from jaxlr.solvers.lanes import Lanes
from jaxlr.solvers.loop import Progress, Run
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.quasi_newton import QuasiNewton, minimise, start_near
from jaxlr.solvers.settings import with_values
from jaxlr.solvers.solution import History


class Static(NamedTuple):
    """What a program is compiled for, beside shapes."""

    standardize: bool
    fit_intercept: bool
    mesh: Mesh | None
    timetable: Timetable | None = None


class Candidates(NamedTuple):
    """An entry per candidate. A field is None where it plays no part."""

    l2: Any
    l1: Any = None
    learning_rate: Any = None

    def take(self, chosen: Any) -> "Candidates":
        return jax.tree.map(lambda values: values[chosen], self)


class Surveyed(NamedTuple):
    units: Units
    columns: Columns


def _problem(static: Static, rows: Rows, columns: Columns, candidate: Candidates) -> Problem:
    flags = static.standardize, static.fit_intercept
    return Problem(rows, columns, candidate.l2, candidate.l1, None, *flags)


def _survey(static: Static, rows: Rows) -> tuple[Rows, Surveyed]:
    """Conditioned rows and their statistics: one set per fold, if there are folds."""
    conditioned = condition(replace(rows, uses=None), static.fit_intercept)
    units = Units(conditioned.centre, conditioned.gain)
    if rows.uses is None:
        return conditioned, Surveyed(units, survey(conditioned))
    folded = replace(conditioned, lanes=len(rows.uses))
    columns = jax.vmap(lambda uses: survey(replace(folded, uses=uses)))(rows.uses)
    return replace(conditioned, uses=rows.uses), Surveyed(units, columns)


@program
def optimum(
    static: Static,
    rows: Rows,
    candidate: Candidates,
    solver: QuasiNewton,
    init: Params,
    warm: Array,
) -> tuple[Surveyed, Progress, History]:
    """One lane of `QuasiNewton`, from `init` if it is `warm`."""
    rows, surveyed = _survey(static, rows)
    problem = _problem(static, rows, surveyed.columns, candidate)
    start = jnp.where(warm, pack(surveyed.units.from_params(init)), problem.without_columns)
    run = minimise(problem, solver, start, Lanes())
    return surveyed, run.progress, run.history


def _lanes(rows: Rows, candidates: Candidates) -> Lanes:
    assert rows.uses is not None
    return Lanes(len(candidates.l2) * len(rows.uses), ("candidate", "fold"))


def _curvatures(
    static: Static, rows: Rows, columns: Columns, candidates: Candidates, point: Array, lanes: Lanes
) -> Dense:
    """One Hessian, from as many rows as cost a pass or two of all lanes, under each penalty."""
    worthwhile = 3 * rows.capacity * rows.shards * lanes.count // len(point)
    wanted = max(min(worthwhile, 400 * len(point)), 6 * len(point), 4000)
    hessian = sampled_hessian(rows, point, columns, sample_stride(rows, wanted))

    def problem(candidate: Candidates) -> Problem:
        return _problem(static, rows, columns, candidate)

    if candidates.l1 is not None:
        return jax.vmap(lambda candidate: Dense.of(problem(candidate), hessian))(candidates)

    def factor(last: tuple[Dense, Array], candidate: Candidates) -> tuple[Any, Dense]:
        own = problem(candidate)
        last = jax.lax.cond(
            last[0].serves(own.ridge - last[1]),
            lambda: last,
            lambda: (Dense.of(own, hessian).factored(Lanes()), own.ridge),
        )
        return last, last[0]

    none_yet = Dense(point, hessian), jnp.full_like(point, jnp.inf)
    return jax.lax.scan(factor, none_yet, candidates)[1]


@program
def optima(
    static: Static,
    rows: Rows,
    held_out: Rows | None,
    candidates: Candidates,
    solver: QuasiNewton,
    anchor: Params,
    whole: Columns,
) -> tuple[Surveyed, Progress, History, Array | None]:
    """Every candidate on every fold, guided by one Hessian at `anchor`, a fit to the `whole`."""
    rows, surveyed = _survey(static, rows)
    lanes, point = _lanes(rows, candidates), pack(surveyed.units.from_params(anchor))
    shared = None
    if not is_wide(rows):
        like_a_fold = whole._replace(total=surveyed.columns.total.mean())
        shared = _curvatures(
            static, replace(rows, uses=None), like_a_fold, candidates, point, lanes
        )

    def for_candidate(candidate: Candidates, shared: Dense | None) -> Any:
        def for_fold(uses: Any, columns: Columns, held: Array | None) -> Any:
            problem = _problem(
                static, replace(rows, uses=uses, lanes=lanes.count), columns, candidate
            )
            start = point if shared is None else start_near(problem, shared, point, lanes)
            if held is not None:
                problem = replace(problem, validation=replace(problem.rows, uses=held))
            run = minimise(problem, solver, start, lanes, shared)
            history = run.history._replace(validation_loss=None)
            return run.progress, history, run.progress.validation_loss

        held = None if held_out is None else held_out.uses
        return jax.vmap(for_fold, axis_name="fold")(rows.uses, surveyed.columns, held)

    progress, history, scores = jax.vmap(for_candidate, axis_name="candidate")(candidates, shared)
    return surveyed, progress, history, scores


@program
def zeroing_penalty(static: Static, rows: Rows) -> Array:
    """The smallest l1 at which every coefficient is zero."""
    rows, (_, columns) = _survey(static, rows)
    problem = _problem(static, rows, columns, Candidates(0.0))
    _, gradient = problem.evaluate(problem.without_columns)
    slopes = jnp.where(problem.free[:-1], abs(unpack(gradient).coef) / problem.scale, 0)
    return slopes.max(initial=0) * columns.total


class Descents(NamedTuple):
    """Lanes of `Descent`. `rows.uses` holds the folds, and `held_out.uses` their other rows."""

    rows: Rows
    held_out: Rows | None
    candidates: Candidates
    solver: Descent


def _each_descent(
    static: Static, job: Descents, surveyed: Surveyed, act: Callable[..., Any], *states: Any
) -> Any:
    """`act(lane, *its states)` for every lane."""
    lanes = _lanes(job.rows, job.candidates)
    lone = lanes.count == 1  # `vmap` would turn its matrix-vector products into slower ones
    lanes = Lanes() if lone else lanes

    def conditioned(rows: Rows, uses: Array) -> Rows:
        return replace(rows, uses=uses, lanes=lanes.count, **surveyed.units._asdict())

    def each(function: Callable[..., Any], name: str, *args: Any) -> Any:
        if not lone:
            return jax.vmap(function, axis_name=name)(*args)
        result = function(*jax.tree.map(lambda values: values[0], args))
        return jax.tree.map(lambda value: value[None], result)

    def for_candidate(candidate: Candidates, states: Any) -> Any:
        solver = job.solver
        if candidate.learning_rate is not None:
            solver = with_values(solver, learning_rate=candidate.learning_rate)

        def for_fold(uses: Array, columns: Columns, held: Array, states: Any) -> Any:
            problem = _problem(static, conditioned(job.rows, uses), columns, candidate)
            if job.held_out is not None:
                problem = replace(problem, validation=conditioned(job.held_out, held))
            assert static.timetable is not None
            return act(Lane(problem, solver, static.timetable, lanes), *states)

        held = None if job.held_out is None else job.held_out.uses
        return each(for_fold, "fold", job.rows.uses, surveyed.columns, held, states)

    return each(for_candidate, "candidate", job.candidates, states)


@program
def begin_descents(static: Static, job: Descents, init: Params) -> tuple[Surveyed, Run]:
    _, surveyed = _survey(static, job.rows)
    start = pack(surveyed.units.from_params(init))
    return surveyed, _each_descent(static, job, surveyed, lambda lane: lane.begin(start))


@program
def advance_descents(
    static: Static, job: Descents, surveyed: Surveyed, run: Run, until: Array
) -> tuple[Run, Progress]:
    def advance(lane: Lane, run: Run) -> tuple[Run, Progress]:
        run = lane.advance(run, until)
        return run, lane.result(run)

    results: tuple[Run, Progress] = _each_descent(static, job, surveyed, advance, run)
    return results


@program
def held_out_losses(static: Static, held_out: Rows, units: Units, points: Array) -> Array:
    rows = replace(held_out, lanes=points.shape[0] * points.shape[1], **units._asdict())
    per_fold = jax.vmap(lambda uses, point: mean_loss(replace(rows, uses=uses), point))
    return jax.vmap(per_fold, (None, 0))(held_out.uses, points)


@program
def training_accuracy(static: Static, rows: Rows, units: Units, point: Array) -> Array:
    return accuracy(replace(rows, uses=None, **units._asdict()), point)
