"""`solve`: one fit as a pure function of arrays."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.compiling import compiled, our_arithmetic
from jaxlr.kernels.objective import Labelled, as_labelled, as_params, is_invalid
from jaxlr.kernels.rows import ALL_ROWS, survey
from jaxlr.kernels.traced_rows import TracedRows, gather, runs_on_cpu
from jaxlr.kernels.units import Params, Units, gains, log_sizes, medians, sample_index
from jaxlr.solvers.implicit import Inputs, differentiable
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import check_solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.rules import ColumnRules
from jaxlr.solvers.settings import register_pytree, unsigned
from jaxlr.solvers.solution import Solution, Status, is_converged
from jaxlr.solvers.traced_lanes import TracedLanes, lane_aware

register_pytree(QuasiNewton)
_CACHE_BYTES = 2**20  # of the data sets that one CPU core works on at a time


class _Variant(NamedTuple):
    """What a program is compiled for, beside shapes."""

    fit_intercept: bool
    on_cpu: bool


def _conditioned(
    rows: TracedRows, is_weighted: bool, centred: bool, roughly: bool, lanes: TracedLanes
) -> Units:
    """Lanes that share X share its units too, from the rows that all of them use, if any.

    `roughly` leaves a rare column's size unknown, which spares a descent a pass to compile.
    """
    weights = None
    if is_weighted:
        common, overall = lanes.among_sharers(rows.weight)
        weights = jnp.where(common.any(), common, overall)
    sample = gather(rows.X, sample_index(len(rows.X), weights))
    centre = medians(sample) if centred else jnp.zeros_like(sample[0])
    sample = sample - centre

    def of_all_rows() -> tuple[Array, ...]:
        shifted = replace(rows, units=Units(centre, jnp.ones_like(centre)))
        shifted = shifted if weights is None else replace(shifted, weight=overall)
        return tuple(part[0, :-1] for part in shifted.total(sums.log_sizes, ALL_ROWS))

    has_rare_column = lanes.any((sample == 0).all(axis=0).any())
    of_sample = partial(log_sizes, sample, jnp.ones(len(sample), sample.dtype))
    logs, counts = of_sample() if roughly else jax.lax.cond(has_rare_column, of_all_rows, of_sample)
    return Units(centre, gains(logs, counts, sample))


def _solve_lane(
    lanes: TracedLanes,
    is_weighted: bool,
    fit_intercept: bool,
    rows: TracedRows,
    validation: TracedRows | None,
    l2: Array,
    l1: Array | None,
    rules: ColumnRules,
    solver: Any,
    init: Params | None,
) -> Solution:
    with our_arithmetic():  # a caller's `vmap` traces this again later
        rows = replace(rows, lanes=lanes.count)
        if lanes.sharing != lanes.axes:  # or `vmap` transposes all of X for each sum over rows
            rows = replace(rows, weight=rows.weight + 0 * rows.X[:, 0])
        units = _conditioned(rows, is_weighted, fit_intercept, solver.descends, lanes)
        rows = replace(rows, units=units)
        if lanes.count > 1 and not solver.descends:
            rows = rows.with_column_major_copy()
        if validation is not None:
            validation = replace(validation, units=units, lanes=lanes.count)
        sets = jnp.zeros(1, jnp.int32)
        moments = map_arrays(
            lambda part: part[0], survey(rows, sets, float(jnp.finfo(rows.dtype).eps))
        )
        problem = Problem.of(rows, sets[0], moments, l2, l1, False, fit_intercept, rules)
        start = None if init is None else units.to_points(init).at[-1].multiply(fit_intercept * 1.0)
        point, loss, steps, status, history = solver.trace(problem, start, validation, lanes)

    infinite = jnp.isinf(l2 if l1 is None else l2 + l1)
    invalid = is_invalid(rows.y, rows.weight, l2, l1, unsigned(solver), rules.factor) | infinite
    if rules.lower is not None:
        invalid |= ~(rules.lower <= rules.upper).all()
    status = jnp.where(invalid, jnp.int32(Status.INVALID_INPUT.value), status)
    params = units.to_params(point)
    params = params._replace(coef=rules.snapped(params.coef, rows.dtype))
    return Solution(params, loss, steps, status, is_converged(status), history)


def _traced(rows: Labelled, on_cpu: bool) -> TracedRows:
    X, y, weight, offset = rows
    mean = None if offset is None else (weight * offset).sum() / weight.sum()
    return TracedRows(X, y, weight, offset=offset, mean_offset=mean, on_cpu=on_cpu)


def _per_column(rules: ColumnRules, X: Array) -> ColumnRules:
    if any(jnp.shape(leaf) not in ((), X.shape[1:]) for leaf in jax.tree.leaves(rules)):
        raise InputError(
            f"penalty_factor and each of the bounds must be a number, or one for each of the "
            f"{X.shape[1]} columns."
        )
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, X.shape[1:]).astype(X.dtype), rules)


def _solve_one(
    plan: _Variant,
    data: Any,
    validation: Any,
    l2: Any,
    l1: Any,
    rules: ColumnRules,
    solver: Any,
    init: Any,
) -> Solution:
    fit_intercept, on_cpu = plan
    rows = _traced(as_labelled(*data), on_cpu)
    rules = _per_column(rules, rows.X)
    if validation is not None:
        X, y, *weight = validation
        validation = _traced(as_labelled(jnp.asarray(X, rows.dtype), y, *weight), on_cpu)
        if (validation.offset is None) != (rows.offset is None):
            raise InputError("With an offset, validation is (X, y, weights, offset).")
        if validation.X.shape[1] != rows.X.shape[1]:
            raise InputError(
                f"X has {rows.X.shape[1]} columns, but the validation rows have "
                f"{validation.X.shape[1]}."
            )
    seed = getattr(solver, "seed", 0)
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves((l2, l1, unsigned(solver), seed))):
        raise InputError("solve takes one value of each setting. For several, use vmap or sweep.")
    l2, l1 = jax.tree.map(lambda penalty: jnp.asarray(penalty, rows.dtype), (l2, l1))
    init = None if init is None else as_params(init, rows.X)
    lane = lane_aware(
        lambda lanes: partial(_solve_lane, lanes, data[2] is not None, fit_intercept),
        _CACHE_BYTES if on_cpu and not solver.descends else None,
    )

    def minimise(inputs: Inputs, validation: Any, solver: Any, init: Any) -> Solution:
        own = _traced(Labelled(inputs.X, inputs.y, inputs.weight, inputs.offset), on_cpu)
        solution: Solution = lane(own, validation, inputs.l2, inputs.l1, inputs.rules, solver, init)
        return solution

    inputs = Inputs(rows.X, rows.y, rows.weight, l2, l1, rows.offset, rules)
    return differentiable(minimise, fit_intercept, solver.descends)(
        inputs, validation, solver, init
    )


@compiled
def _solve(plan: _Variant, *arguments: Any) -> Solution:
    run = partial(_solve_one, plan)
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves(arguments)]
    if explicit := next((mesh for mesh in meshes if mesh.explicit_axes), None):
        # Blocks and samples cut across shards, so the compiler must be free to place them.
        with jax.sharding.use_abstract_mesh(explicit):
            return jax.sharding.auto_axes(run, out_sharding=PartitionSpec())(*arguments)
    return run(*arguments)


def _as_array(given: Any) -> Any:
    return jnp.asarray(given) if isinstance(given, list | tuple) else given


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    solver: Any = QuasiNewton(),  # noqa: B008 (it is frozen)
    sample_weight: ArrayLike | None = None,
    init: Params | None = None,
    fit_intercept: bool = True,
    validation: tuple[ArrayLike, ...] | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
) -> Solution:
    """Minimise the objective on X as it stands. It works under `jit` and `vmap`.

    A failure is reported in `Solution.status`, not raised. With `QuasiNewton`, `params` and `loss`
    have derivatives in X, y, `sample_weight`, the offset, penalties and bounds; they
    are NaN if the fit failed.

    Args:
        X: The features, as (rows, columns). Its precision is that of the fit.
        y: A label of 0 or 1 for each row.
        l2: The L2 penalty.
        l1: The L1 penalty.
        solver: `QuasiNewton` or `Descent`.
        sample_weight: A weight for each row. A fold is a mask of these.
        init: Where to start, if not at zero.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        validation: (X, y) or (X, y, weights), for `Descent` to record and stop on.
        offset: Added to each row's logit. The validation rows' is a fourth entry of theirs.
        penalty_factor: What both penalties are multiplied by, for each column.
        bounds: (lower, upper) for the coefficients, each a number or one for each column.

    >>> import jaxlr
    >>> solution = jaxlr.solve([[1.0], [2.0], [3.0], [4.0]], [0, 1, 0, 1], l2=1.0)
    >>> bool(solution.converged), round(float(solution.params.coef[0]), 2)
    (True, 0.45)
    """
    check_solver(solver, validation is not None)
    if hasattr(X, "tocsr"):
        raise InputError("solve takes a dense X. For a sparse one, use fit or sweep.")
    if not (bounds is None or (isinstance(bounds, tuple | list) and len(bounds) == 2)):
        raise InputError(f"bounds must be (lower, upper); got {bounds!r}.")
    ends = [
        far if end is None else end
        for end, far in zip(bounds or (), (-jnp.inf, jnp.inf), strict=False)
    ]
    data = [_as_array(part) for part in (X, y, sample_weight, offset)]
    rules = ColumnRules(None, None, *map(_as_array, (penalty_factor, *ends)))
    lasso = None if isinstance(l1, Real) and l1 == 0 else l1
    plan = _Variant(bool(fit_intercept), runs_on_cpu(data))
    # A history ends in NaN by design, and a failure is a status.
    with jax.debug_nans(False), jax.debug_infs(False), our_arithmetic():
        if solver.descends and (callable(solver.learning_rate) or not solver.is_plain):
            cells = jax.eval_shape(as_labelled, *data).X
            shapes = (jax.ShapeDtypeStruct(shape, cells.dtype) for shape in (cells.shape[1:], ()))
            solver = solver.for_tracing(Params(*shapes))
        solution: Solution = _solve(plan, data, validation, l2, lasso, rules, solver, init)
    return solution
