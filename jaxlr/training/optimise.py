"""Driving `QuasiNewton`: one fit, or folds x candidates around a shared anchor."""

import numpy as np

from jaxlr.kernels.objective import Params
from jaxlr.kernels.rows import Rows
from jaxlr.solvers.curvature import is_wide
from jaxlr.solvers.quasi_newton import QuasiNewton, tolerance
from jaxlr.solvers.settings import with_values
from jaxlr.solvers.solution import Status
from jaxlr.training import programs
from jaxlr.training.design import Design, Fits
from jaxlr.training.programs import Candidates, Surveyed

_SHARED_STEPS = 60  # a lane that needs more is better off with a Hessian of its own
_ANCHOR_TOL = 3e-3


def optimum(
    design: Design,
    candidate: Candidates,
    solver: QuasiNewton,
    init: Params | None = None,
    rows: Rows | None = None,
) -> tuple[Fits, Surveyed]:
    solver = with_values(solver, tol=design.dtype.type(tolerance(solver, design.dtype)))
    arguments = design.cast(candidate), solver, design.placed(init), init is not None
    surveyed, progress, history = programs.optimum(design.static, rows or design.rows, *arguments)
    return design.fits(surveyed, progress, history), surveyed


def optima(
    design: Design,
    uses: np.ndarray,
    held: np.ndarray | None,
    candidates: Candidates,
    solver: QuasiNewton,
) -> Fits:
    """A lane that the shared Hessian did not serve is solved again alone, and has no score."""
    # Weak penalties have nearly the same Hessian, and are the ones that depend on it most.
    strength = candidates.l2 + (0 if candidates.l1 is None else candidates.l1)
    ranked = np.argsort(strength)[np.count_nonzero(strength == 0) :]
    middling = (
        candidates.take(ranked[len(ranked) // 3])
        if len(ranked)
        else candidates.take(0)._replace(l2=1)
    )
    anchor, whole = optimum(design, middling, with_values(solver, tol=_ANCHOR_TOL))

    most = solver.max_steps if is_wide(design.rows) else min(solver.max_steps, _SHARED_STEPS)
    shared = with_values(solver, tol=tolerance(solver, design.dtype), max_steps=most)
    fits = design.fits(
        *programs.optima(
            design.static,
            design.folded(uses),
            None if held is None else design.folded(held),
            design.cast(candidates),
            shared,
            design.placed(Params(anchor.coef, anchor.intercept)),
            whole.columns,
        )
    )

    unfinished = fits.status != Status.CONVERGED
    if held is not None:
        fits.held_out_loss[unfinished] = np.nan
    # On wide data each lane was on its own already.
    for fold, index in np.argwhere(unfinished & (not is_wide(design.rows))):
        lane = fold, index
        start = Params(fits.coef[lane], fits.intercept[lane])
        warm = start if np.isfinite(fits.loss[lane]) else None
        alone, _ = optimum(
            design, candidates.take(index), solver, warm, design.reweighted(uses[fold])
        )
        for batched, value in zip(fits[:5], alone[:5], strict=True):
            batched[lane] = value
        fits.history.loss[lane] = alone.history.loss[: most + 1]
    return fits
