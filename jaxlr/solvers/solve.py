"""`solve`: one fit as a pure function of arrays.

A call goes through four layers, from the last in this file to the first: `solve` takes Python
values, `_solve` is compiled, `_checked_solve` checks shapes and adds the rules for `grad` and
`vmap`, and `_solve_lane` fits.
"""

from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.compiling import compiled, is_small_job, our_arithmetic
from jaxlr.kernels.objective import Labelled, as_labelled, as_params, is_invalid
from jaxlr.kernels.rows import ALL_ROWS, column_moments
from jaxlr.kernels.traced_rows import TracedRows, gather, runs_on_cpu
from jaxlr.kernels.units import Params, Units, gains, log_sizes, medians, sample_index
from jaxlr.solvers.implicit import Inputs, differentiable
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import check_solver
from jaxlr.solvers.pytrees import register_pytree, unsigned
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.rules import ColumnRules
from jaxlr.solvers.solution import Solution, Status, is_converged
from jaxlr.solvers.traced_lanes import TracedLanes, lane_aware
from jaxlr.type_aliases import Array

if TYPE_CHECKING:
    from jaxlr.solvers.descent import Descent

TracedSolver: TypeAlias = "QuasiNewton | Descent"

register_pytree(QuasiNewton)
_CACHE_BYTES = 2**20  # of the data sets that one CPU core works on at a time
_QUASI_NEWTON_PASSES = 100  # about what its steps and Hessians cost, in passes of a descent


class _Variant(NamedTuple):
    """What a program is compiled for, beside shapes."""

    fit_intercept: bool
    is_weighted: bool
    on_cpu: bool
    is_small: bool


class _Extras(NamedTuple):
    """The arguments that an optimum does not depend on."""

    solver: TracedSolver
    init: Params | None
    validation: Labelled | None


def _rows(data: Labelled, units: Units, variant: _Variant, lanes: TracedLanes) -> TracedRows:
    X, y, weight, offset = data
    mean = None if offset is None else (weight * offset).sum() / weight.sum()
    return TracedRows(
        X,
        y,
        weight,
        None,
        units,
        offset=offset,
        mean_offset=mean,
        lanes=lanes.count,
        on_cpu=variant.on_cpu,
    )


def _units(data: Labelled, variant: _Variant, lanes: TracedLanes, roughly: bool) -> Units:
    """Lanes that share X share its units too, from the rows that all of them use, if any.

    `roughly` leaves a rare column's size unknown, which spares a descent a pass to compile.
    """
    weights = None
    if variant.is_weighted:
        common, overall = lanes.among_sharers(data.weight)
        weights = jnp.where(common.any(), common, overall)
        data = data._replace(weight=jnp.asarray(overall))
    sample = gather(data.X, sample_index(len(data.X), weights))
    centre = medians(sample) if variant.fit_intercept else jnp.zeros_like(sample[0])
    sample = sample - centre

    def of_all_rows() -> tuple[Array, ...]:
        centred = _rows(data, Units(centre, jnp.ones_like(centre)), variant, lanes)
        return tuple(part[0, :-1] for part in centred.total(sums.log_sizes, ALL_ROWS))

    has_rare_column = lanes.any((sample == 0).all(axis=0).any())
    of_sample = partial(log_sizes, sample, jnp.ones(len(sample), sample.dtype))
    logs, counts = of_sample() if roughly else jax.lax.cond(has_rare_column, of_all_rows, of_sample)
    return Units(centre, gains(logs, counts, sample))


def _is_out_of_range(inputs: Inputs, solver: TracedSolver) -> Array:
    data, l2, l1, rules = inputs
    invalid = is_invalid(data.y, data.weight, l2, l1, unsigned(solver), rules.factor)
    if rules.lower is not None and rules.upper is not None:
        invalid |= ~(rules.lower <= rules.upper).all()
    return invalid | jnp.isinf(l2 if l1 is None else l2 + l1)


@our_arithmetic()  # a caller's `vmap` traces this again, outside `_solve`
def _solve_lane(variant: _Variant, lanes: TracedLanes, inputs: Inputs, extras: _Extras) -> Solution:
    (data, l2, l1, rules), (solver, init, validation) = inputs, extras
    if lanes.sharing != lanes.axes:  # or `vmap` transposes all of X for each sum over rows
        data = data._replace(weight=data.weight + 0 * data.X[:, 0])
    units = _units(data, variant, lanes, roughly=solver.descends)
    rows = _rows(data, units, variant, lanes)
    if lanes.count > 1 and not solver.descends:  # a descent makes its own
        rows = rows.with_column_major_copy()
    watched = None if validation is None else _rows(validation, units, variant, lanes)

    sets = jnp.array([ALL_ROWS], jnp.int32)
    moments = map_arrays(
        lambda part: part[0], column_moments(rows, sets, float(jnp.finfo(rows.dtype).eps))
    )
    problem = Problem.of(rows, sets[0], moments, l2, l1, False, variant.fit_intercept, rules)
    start = None
    if init is not None:
        start = jnp.asarray(units.to_points(init)).at[-1].multiply(float(variant.fit_intercept))
    end = solver.trace(problem, start, watched, lanes)

    invalid = jnp.int32(Status.INVALID_INPUT.value)
    status = jnp.where(_is_out_of_range(inputs, solver), invalid, end.status)
    params = units.to_params(end.point)
    params = params._replace(coef=rules.snapped(params.coef, rows.dtype))
    return Solution(params, end.loss, end.steps, status, is_converged(status), end.history)


def _checked_rules(rules: ColumnRules, X: Array) -> ColumnRules:
    if any(jnp.shape(leaf) not in ((), X.shape[1:]) for leaf in jax.tree.leaves(rules)):
        raise InputError(
            f"penalty_factor and each of the bounds must be a number, or one for each of the "
            f"{X.shape[1]} columns."
        )
    return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, X.shape[1:]).astype(X.dtype), rules)


def _checked_validation(given: Labelled, data: Labelled) -> Labelled:
    rows = as_labelled(jnp.asarray(given.X, data.X.dtype), given.y, given.weight, given.offset)
    if (rows.offset is None) != (data.offset is None):
        raise InputError("With an offset, validation is (X, y, weights, offset).")
    if rows.X.shape[1] != data.X.shape[1]:
        raise InputError(
            f"X has {data.X.shape[1]} columns, but the validation rows have {rows.X.shape[1]}."
        )
    return rows


def _checked_solve(variant: _Variant, given: Inputs, extras: _Extras) -> Solution:
    data, (solver, init, validation) = as_labelled(*given.data), extras
    settings = given.l2, given.l1, unsigned(solver), getattr(solver, "seed", 0)
    if any(jnp.ndim(leaf) for leaf in jax.tree.leaves(settings)):
        raise InputError("solve takes one value of each setting. For several, use vmap or sweep.")
    l2, l1 = jax.tree.map(lambda penalty: jnp.asarray(penalty, data.X.dtype), (given.l2, given.l1))
    inputs = Inputs(data, l2, l1, _checked_rules(given.rules, data.X))
    extras = _Extras(
        solver,
        None if init is None else as_params(init, data.X),
        None if validation is None else _checked_validation(validation, data),
    )
    cache_bytes = _CACHE_BYTES if variant.on_cpu and not solver.descends else None
    minimise = lane_aware(lambda lanes: partial(_solve_lane, variant, lanes), cache_bytes)
    return differentiable(minimise, variant.fit_intercept, solver.descends)(inputs, extras)


@compiled
def _solve(variant: _Variant, inputs: Inputs, extras: _Extras) -> Solution:
    run = partial(_checked_solve, variant)
    meshes = [jax.typeof(leaf).sharding.mesh for leaf in jax.tree.leaves((inputs, extras))]
    if explicit := next((mesh for mesh in meshes if mesh.explicit_axes), None):
        # Blocks and samples cut across shards, so the compiler must be free to place them.
        with jax.sharding.use_abstract_mesh(explicit):
            return jax.sharding.auto_axes(run, out_sharding=PartitionSpec())(inputs, extras)
    return run(inputs, extras)


def _is_descent(solver: TracedSolver) -> "TypeGuard[Descent]":
    """Without importing optax to find out."""
    return solver.descends


def _is_small(inputs: Inputs, extras: _Extras) -> bool:
    """Whether this is a small job, and a program of its own and not part of the caller's."""
    shape, solver = np.shape(inputs.data.X), extras.solver
    if len(shape) != 2 or 0 in shape:
        return False
    passes = solver.timetable(shape[0]).passes if _is_descent(solver) else _QUASI_NEWTON_PASSES
    if not is_small_job(shape[0], shape[1], passes):
        return False
    # Inside `jit`, even a constant becomes a tracer when it is placed.
    leaves = jax.tree.leaves((inputs, extras, jax.device_put(0)))
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def _zero_params(data: Labelled) -> Params:
    row = jnp.zeros_like(as_labelled(*data).X[0])
    return Params(row, row[0])


def _numbers(name: str, given: object) -> Any:
    """As a leaf that `jit` takes: a JAX array, a NumPy array or a Python number."""
    if isinstance(given, jax.Array | int | float):
        return given
    try:
        # A list may hold tracers. Anything else stays on the host, where `jit` reads it quickest.
        values = jnp.asarray(given) if isinstance(given, list | tuple) else np.asarray(given)
        if values.dtype.kind not in "OSUMm":
            return values
    except (TypeError, ValueError):
        pass
    raise InputError(f"solve takes {name} as numbers. For text and tables, use fit or sweep.")


def _optional(name: str, given: object) -> Any:
    return None if given is None else _numbers(name, given)


def _as_data(X: object, y: object, weight: object = None, offset: object = None) -> Labelled:
    if hasattr(X, "tocsr"):
        raise InputError("solve takes a dense X. For a sparse one, use fit or sweep.")
    return Labelled(
        _numbers("X", X),
        _numbers("y", y),
        _optional("sample_weight", weight),
        _optional("offset", offset),
    )


def _as_rules(penalty_factor: object, bounds: object) -> ColumnRules:
    rules = ColumnRules(factor=_optional("penalty_factor", penalty_factor))
    if bounds is None:
        return rules
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise InputError(f"bounds must be (lower, upper); got {bounds!r}.")
    lower, upper = bounds
    return rules._replace(
        lower=_numbers("bounds", -jnp.inf if lower is None else lower),
        upper=_numbers("bounds", jnp.inf if upper is None else upper),
    )


def _as_extras(solver: TracedSolver, init: Params | None, validation: object) -> _Extras:
    if init is not None:
        if not (isinstance(init, tuple | list) and len(init) == 2):
            raise InputError(f"init must be Params(coef, intercept), not a {type(init).__name__}.")
        init = Params(*(_numbers("init", part) for part in init))
    if validation is None:
        return _Extras(solver, init, None)
    if not (isinstance(validation, tuple | list) and 2 <= len(validation) <= 4):
        raise InputError("validation must be (X, y), and then any weights and offset.")
    return _Extras(solver, init, _as_data(*validation))


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    l2: ArrayLike = 0.0,
    l1: ArrayLike = 0.0,
    solver: TracedSolver = QuasiNewton(),  # noqa: B008 (it is frozen)
    sample_weight: ArrayLike | None = None,
    init: Params | None = None,
    fit_intercept: bool = True,
    validation: tuple[ArrayLike | None, ...] | None = None,
    offset: ArrayLike | None = None,
    penalty_factor: ArrayLike | None = None,
    bounds: tuple[ArrayLike | None, ArrayLike | None] | None = None,
) -> Solution:
    """Minimise the objective on X as it stands, as a pure function for `jit`, `vmap` and `grad`.

    Unlike `fit`, it does not standardise the columns, and has no penalty unless one is given.
    Outside `jit`, a small job gets a program that is quick to compile but slower to run, so wrap
    `solve` in `jit` to call it thousands of times.

    With `QuasiNewton`, `params` and `loss` have derivatives in X, y, `sample_weight`, the offset,
    the penalties and the bounds; they are NaN if the fit failed.

    Args:
        X: The features, as (rows, columns). The fit has its precision.
        y: A label for each row: 0, 1, or a probability between them.
        l2: The L2 penalty: l2/2 |coef|^2 is added to the summed loss.
        l1: The L1 penalty: l1 |coef|_1 is added to the summed loss.
        solver: `QuasiNewton()`, which goes to the optimum, or a `Descent`.
        sample_weight: A weight for each row. To train on a fold, give the other rows weight 0.
        init: The `Params` to start from, in place of zeros.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        validation: (X, y), and then any weights and offset. A `Descent` records its loss on these
            rows, and its `patience` watches that.
        offset: A known part of each row's logit.
        penalty_factor: What both penalties are multiplied by, for each column.
        bounds: (lower, upper) for the coefficients. Each is None, a number, or one for each column.

    Returns:
        A `Solution`. A failed fit raises no error, so check its `converged` or its `status`.

    >>> import jaxlr
    >>> solution = jaxlr.solve([[1.0], [2.0], [3.0], [4.0]], [0, 1, 0, 1], l2=1.0)
    >>> bool(solution.converged), round(float(solution.params.coef[0]), 2)
    (True, 0.45)
    """
    check_solver(solver, validation is not None)
    data = _as_data(X, y, sample_weight, offset)
    lasso = None if isinstance(l1, Real) and l1 == 0 else _optional("l1", l1)
    inputs = Inputs(data, _numbers("l2", l2), lasso, _as_rules(penalty_factor, bounds))
    # A history ends in NaN by design, and a failure is a status.
    with jax.debug_nans(False), jax.debug_infs(False), our_arithmetic():
        if _is_descent(solver) and not solver.has_constant_rate:
            solver = solver.for_tracing(jax.eval_shape(_zero_params, data))
        extras, on_cpu = _as_extras(solver, init, validation), runs_on_cpu(data)
        is_small = on_cpu and _is_small(inputs, extras)
        variant = _Variant(bool(fit_intercept), sample_weight is not None, on_cpu, is_small)
        return _solve(variant, inputs, extras)
