"""The compiled programs behind `fit` and `sweep`. Batched results are (candidates, folds, ...)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jaxlr.kernels.columns import Columns, Units, condition, survey
from jaxlr.kernels.objective import Params, pack, unpack
from jaxlr.kernels.passes import accuracy, mean_loss, sample_stride, sampled_hessian
from jaxlr.kernels.placement import QUICK, WIDE_VECTORS, program
from jaxlr.kernels.rows import Rows
from jaxlr.solvers.curvature import common_factors
from jaxlr.solvers.descending import Lane
from jaxlr.solvers.descent import Descent, Timetable
from jaxlr.solvers.guides import Borrowed, Sketched, borrowed
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.solvers.loop import Progress, Run
from jaxlr.solvers.problem import Evaluated, Problem
from jaxlr.solvers.quasi_newton import QuasiNewton, minimise
from jaxlr.solvers.settings import with_values
from jaxlr.solvers.solution import History


class Static(NamedTuple):
    """What a program is compiled for, beside shapes."""

    standardize: bool
    fit_intercept: bool
    mesh: Mesh | None
    timetable: Timetable | None = None
    probes: bool = False  # for separation, which only a fit without a penalty can meet
    sketches: bool = False  # instead of sharing a Hessian among lanes
    one_core: bool = False  # because others run beside it


class Candidates(NamedTuple):
    """An entry per candidate. A field is None where it plays no part."""

    l2: Any
    l1: Any = None
    learning_rate: Any = None

    @property
    def is_penalised(self) -> bool:
        return bool(self.l2 or self.l1)

    def take(self, chosen: Any) -> "Candidates":
        return jax.tree.map(lambda values: values[chosen], self)


class Surveyed(NamedTuple):
    units: Units
    columns: Columns


def _problem(static: Static, rows: Rows, columns: Columns, candidate: Candidates) -> Problem:
    flags = static.standardize, static.fit_intercept
    return Problem(rows, columns, candidate.l2, candidate.l1, None, *flags)


def _conditioned(rows: Rows, units: Units, **changes: Any) -> Rows:
    return replace(rows, **units._asdict(), **changes)


@program
def surveyed(static: Static, rows: Rows) -> Surveyed:
    rows = condition(rows, static.fit_intercept)
    return Surveyed(Units(rows.centre, rows.gain), survey(rows))


@program
def optimum(
    static: Static,
    rows: Rows,
    whole: Surveyed,
    candidate: Candidates,
    solver: QuasiNewton,
    init: Params,
    warm: Array,
) -> tuple[Progress, History]:
    """One lane of `QuasiNewton`, from `init` if it is `warm`."""
    rows = _conditioned(rows, whole.units)
    problem = _problem(static, rows, whole.columns, candidate)
    given = Evaluated.pending(pack(whole.units.from_params(init)))
    start = select(warm, given, problem.without_columns)
    run = minimise(problem, solver, Lanes(), start, probes=static.probes)
    return run.progress, run.history


class Anchored(NamedTuple):
    """What all the penalties of some folds have in common."""

    columns: Columns  # of each fold
    anchor: Evaluated  # on each fold, without a penalty
    bend: Array  # the Hessian on all rows; or else the columns' common factors


@program
def anchored(static: Static, rows: Rows, whole: Surveyed, point: Array, sample: Array) -> Anchored:
    """Visit `point`, a rough fit to all rows. The Hessian there is from `sample` of them."""
    unfolded = _conditioned(rows, whole.units, uses=None)
    assert rows.uses is not None
    # Small blocks, since these passes and the Hessian's run side by side.
    folded = replace(unfolded, lanes=len(rows.uses), one_core=True)
    plain = Candidates(jnp.zeros((), point.dtype))

    def for_fold(uses: Array) -> tuple[Columns, Evaluated]:
        fold = replace(folded, uses=uses)
        problem = _problem(static, fold, survey(fold), plain)
        return problem.columns, problem.evaluate(jnp.where(problem.free, point, 0))

    if static.sketches:
        bend = common_factors(_problem(static, unfolded, whole.columns, plain))
    else:
        bend = sampled_hessian(unfolded, point, whole.columns, sample_stride(rows, sample))
    return Anchored(*jax.vmap(for_fold)(rows.uses), bend)


def _lanes(rows: Rows, candidates: Candidates) -> Lanes:
    assert rows.uses is not None
    return Lanes(len(candidates.l2) * len(rows.uses), ("candidate", "fold"))


@partial(program, options=QUICK | WIDE_VECTORS)
def optima(
    static: Static,
    rows: Rows,
    held_out: Rows | None,
    whole: Surveyed,
    shared: Anchored,
    candidates: Candidates,
    solver: QuasiNewton,
) -> tuple[Progress, History, Array | None]:
    """Every candidate on every fold, and the mean loss of each on its `held_out` rows."""
    lanes = _lanes(rows, candidates)
    rows = _conditioned(rows, whole.units, lanes=lanes.count, one_core=static.one_core)
    like_a_fold = whole.columns._replace(total=shared.columns.total.mean())
    guides = None
    if not static.sketches:
        guides = borrowed(partial(_problem, static, rows, like_a_fold), candidates, shared.bend)

    def for_candidate(candidate: Candidates, guide: Borrowed | None) -> Any:
        def for_fold(uses: Any, held: Array | None, columns: Columns, anchor: Evaluated) -> Any:
            problem = _problem(static, replace(rows, uses=uses), columns, candidate)
            if held is not None:
                problem = replace(problem, validation=replace(rows, uses=held))
            # Weak penalties end near the anchor, and strong ones near the fit without columns.
            ends = problem.penalised(anchor), problem.without_columns
            start, behind = select(ends[0].loss < ends[1].loss, ends, ends[::-1])
            run = minimise(problem, solver, lanes, start, behind, guide or Sketched(shared.bend))
            history = run.history._replace(validation_loss=None)
            return run.progress, history, run.progress.validation_loss

        held = None if held_out is None else held_out.uses
        return jax.vmap(for_fold, axis_name="fold")(rows.uses, held, shared.columns, shared.anchor)

    return jax.vmap(for_candidate, axis_name="candidate")(candidates, guides)


@program
def zeroing_penalty(static: Static, rows: Rows, whole: Surveyed) -> Array:
    """The smallest l1 at which every coefficient is zero."""
    problem = _problem(static, _conditioned(rows, whole.units), whole.columns, Candidates(0.0))
    slopes = abs(unpack(problem.without_columns.gradient).coef) / problem.scale
    return jnp.where(problem.free[:-1], slopes, 0).max() * whole.columns.total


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
        return _conditioned(rows, surveyed.units, uses=uses, lanes=lanes.count)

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
def begin_descents(
    static: Static, job: Descents, units: Units, init: Params
) -> tuple[Surveyed, Run]:
    assert job.rows.uses is not None
    rows = _conditioned(job.rows, units, lanes=len(job.rows.uses))
    folds = Surveyed(units, jax.vmap(lambda uses: survey(replace(rows, uses=uses)))(rows.uses))
    start = pack(units.from_params(init))
    return folds, _each_descent(static, job, folds, lambda lane: lane.begin(start))


@partial(program, options={})  # the quick emitters make slower mini-batch loops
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
    rows = _conditioned(held_out, units, lanes=points.shape[0] * points.shape[1])
    per_fold = jax.vmap(lambda uses, point: mean_loss(replace(rows, uses=uses), point))
    return jax.vmap(per_fold, (None, 0))(held_out.uses, points)


@program
def training_accuracy(static: Static, rows: Rows, units: Units, point: Array) -> Array:
    return accuracy(_conditioned(rows, units), point)
