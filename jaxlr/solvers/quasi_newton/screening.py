"""A working set for L1 on sparse rows: most columns stay at zero, and need not be carried along."""

from dataclasses import replace

import numpy as np

from jaxlr.kernels.arrays import Points, map_arrays
from jaxlr.kernels.sparse_rows import SparseRows
from jaxlr.solvers.protocol import Batch
from jaxlr.solvers.quasi_newton.loop import Results
from jaxlr.solvers.quasi_newton.schedule import minimise_batch
from jaxlr.solvers.quasi_newton.state import Goal

_WORTH_SCREENING = 5000  # columns: with fewer, a second round costs more than the first saves
_CLOSE = 0.8  # of its penalty: a column with such a slope may well leave zero as others move


def is_worth_screening(batch: Batch) -> bool:
    lasso, is_wide = batch.candidates.l1, len(batch.rows.units.gain) > _WORTH_SCREENING
    return batch.rows.is_sparse and is_wide and lasso is not None and bool(lasso.all())


def _narrowed(batch: Batch, chosen: np.ndarray, start: Points) -> Batch:
    """`chosen` marks the entries of a point, the intercept's included."""
    assert isinstance(batch.rows, SparseRows)
    return replace(
        batch,
        rows=batch.rows.with_columns(np.flatnonzero(chosen[:-1])),
        moments=map_arrays(lambda each: each[:, chosen] if each.ndim > 1 else each, batch.moments),
        rules=map_arrays(lambda each: each[:, chosen[:-1]], batch.rules),
        start=np.asarray(start)[:, chosen].reshape(*batch.shape, -1),
        cache={},
    )


def minimise_screened(batch: Batch, goal: Goal) -> Results:
    """Fit some columns, and add others until none is left whose slope beats its penalty."""
    problem = batch.problem()
    here, chosen = problem.base_rate, np.zeros(problem.size, bool)
    if batch.start is not None:
        start = np.broadcast_to(batch.start, (*batch.shape, len(chosen))).reshape(-1, len(chosen))
        here = problem.evaluate(problem.as_start(start))
    chosen[[0, -1]] = True
    while True:
        is_close = np.abs(here.gradient) >= _CLOSE * np.asarray(problem.lasso)
        chosen |= ((is_close & problem.free) | (here.point != 0)).any(axis=0)
        results = minimise_batch(_narrowed(batch, chosen, here.point), goal)
        point = np.zeros(here.point.shape)
        point[:, chosen] = results.point
        here = problem.evaluate(point)
        is_pulled = (np.abs(problem.steepest(point, here.gradient)) > 0) & problem.free
        if not (is_pulled.any(axis=0) & ~chosen).any():
            return results._replace(point=point)
