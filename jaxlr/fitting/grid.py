"""The candidates of a sweep."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.fitting.design import Design
from jaxlr.fitting.run import check_lanes, run
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.solvers.protocol import Candidates, Solver
from jaxlr.solvers.quasi_newton import QuasiNewton

Lists = Mapping[str, ArrayLike | None]  # the values to try, by name; None asks for a default grid

GRID_SIZE = 20  # about three to a decade, between which a score hardly changes
NAMES = ("learning_rate", "l1", "l2")  # slowest first


def as_values(name: str, given: ArrayLike | None) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(given, np.float64))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    least = np.finfo(float).tiny if name == "learning_rate" else 0
    if values.ndim != 1 or not values.size or not ((values >= least) & (values <= 1e30)).all():
        sign = "above zero" if least else "zero or more"
        raise InputError(f"{name} must hold finite numbers, each {sign}; got {given!r}.")
    return values


def option_axes(options: Mapping[str, ArrayLike] | None, solver: Solver) -> dict[str, np.ndarray]:
    """The values to try for each keyword of a descent's optimizer, and for its `seed`."""
    if options is None:
        return {}
    if not (isinstance(options, Mapping) and all(isinstance(name, str) for name in options)):
        raise InputError(f"options must map keywords to lists of numbers; got {options!r}.")
    if options and not solver.descends:
        raise InputError("QuasiNewton has no options. Pass solver=Descent(), or no solver.")
    axes = {}
    for name, given in options.items():
        if name in NAMES:
            raise InputError(f"{name} is an argument of sweep itself, not one of its options.")
        try:
            values = np.atleast_1d(np.asarray(given))
        except (TypeError, ValueError):
            values = np.array([None])
        is_numeric = values.ndim == 1 and values.size and values.dtype.kind in "iuf"
        if not (is_numeric and np.isfinite(values).all()):
            raise InputError(
                f"The option {name} must hold finite numbers; got {given!r}. Give any other "
                "kind of value in Descent(options=...)."
            )
        if name == "seed":
            for seed in values.tolist():
                replace(solver, seed=seed)  # type: ignore[type-var]  # which checks it
        axes[name] = values.astype(np.int32 if name == "seed" else np.float64)
    return axes


def default_l2(
    weights: np.ndarray, counts: bool, width: int, rates: ArrayLike | None
) -> np.ndarray:
    """From too weak to matter, to strong enough to flatten the fit, for data of this size."""
    total = float(weights.sum(dtype=np.float64))
    row = 1 if counts else total / np.count_nonzero(weights)  # the weight of one case
    strongest = 10 * max(total, width * row)
    if rates is not None:  # a stronger one would make descent overshoot
        strongest = min(strongest, total / as_values("learning_rate", rates).max())
    return np.geomspace(0.01 * row, max(strongest, row), GRID_SIZE)


def default_l1(design: Design, rows: int, width: int) -> np.ndarray:
    """From the smallest penalty that zeroes every coefficient; less far down for wide data.

    The two ranges are glmnet's.
    """
    problem = design.unpenalised_problem()
    point, _, gradient = problem.base_rate
    factor = 1 if problem.factor is None else np.where(problem.factor > 0, problem.factor, np.inf)
    if not problem.zero_is_plain or np.isinf(factor).any():  # what no penalty holds is fitted first
        crushing = Candidates(np.zeros(1), 1e6 * problem.total / np.min(factor))
        null = run(design, QuasiNewton(), crushing, np.array([ALL_ROWS]))
        point, _, gradient = problem.evaluate(design.to_points(null.params)[0])
    slopes = np.abs(problem.steepest(point, gradient)) * problem.free / problem.unit / factor
    # A little past rounding, so that it does zero them.
    zeroing = (
        slopes[0, :-1].max() * problem.total[0] * (1 + 32 * float(np.finfo(design.rows.dtype).eps))
    )
    return max(float(zeroing), 1e-30) * np.geomspace(1, 1e-4 if rows > width else 1e-2, GRID_SIZE)


def crossed(
    grid: Mapping[str, np.ndarray], axes: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Every candidate of `grid` at every point of `axes`, of which the first changes slowest."""
    sizes = [*map(len, axes.values()), len(grid["l2"])]
    check_lanes(1, int(np.prod(sizes, dtype=float)), 1)
    *places, own = np.indices(sizes).reshape(len(sizes), -1)
    outer = {name: axis[place] for (name, axis), place in zip(axes.items(), places, strict=True)}
    return outer | {name: values[own] for name, values in grid.items()}


def product(
    given: Lists, defaults: Mapping[str, Callable[[], np.ndarray]]
) -> dict[str, np.ndarray]:
    """Any further keys of `given` are `option_axes`."""
    axes = {
        name: as_values(name, defaults[name]() if given[name] is None else given[name])
        for name in NAMES
        if given[name] is not None or name in defaults
    }
    options = {name: np.asarray(values) for name, values in given.items() if name not in NAMES}
    return crossed({"l2": axes.pop("l2")}, options | axes)


def paired(given: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
    """Lists of one length, read across. A penalty that is left out is zero."""
    if not isinstance(given, Mapping) or not given or not set(given) <= set(NAMES):
        raise InputError(f"candidates must map some of {NAMES} to lists; got {given!r}.")
    lists = {
        name: as_values(name, values) for name, values in ({"l1": 0, "l2": 0} | dict(given)).items()
    }
    try:
        return dict(zip(lists, map(np.array, np.broadcast_arrays(*lists.values())), strict=True))
    except ValueError:
        raise InputError("The lists in candidates must be of one length.") from None


def as_candidates(grid: Mapping[str, np.ndarray]) -> Candidates:
    l1 = grid["l1"] if np.any(grid["l1"]) else None
    options = tuple((name, values) for name, values in grid.items() if name not in NAMES)
    return Candidates(grid["l2"], l1, grid.get("learning_rate"), options)


def one_candidate(l2: float, l1: float) -> Candidates:
    penalties = {"l2": as_values("l2", l2), "l1": as_values("l1", l1)}
    if any(values.size > 1 for values in penalties.values()):
        raise InputError("fit takes one value of each penalty. For several, use sweep.")
    return as_candidates(penalties)
