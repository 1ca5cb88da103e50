"""Driving `QuasiNewton`: one fit, or folds x candidates around a shared anchor."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlr.kernels.columns import Columns
from jaxlr.kernels.objective import Params
from jaxlr.kernels.placement import bucket
from jaxlr.solvers.curvature import is_wide
from jaxlr.solvers.loop import Progress
from jaxlr.solvers.quasi_newton import QuasiNewton, tolerance
from jaxlr.solvers.settings import with_values
from jaxlr.solvers.solution import History, Status
from jaxlr.training import programs
from jaxlr.training.design import Design, Fits
from jaxlr.training.programs import Candidates

_SHARED_STEPS = 60  # a lane that needs more is better off with a Hessian of its own


def _typed(design: Design, solver: QuasiNewton) -> QuasiNewton:
    """Any tolerance as the same type, so that one program serves all."""
    return with_values(solver, tol=design.dtype.type(tolerance(solver, design.dtype)))


def _lone_run(
    design: Design, candidate: Candidates, solver: QuasiNewton, init: Params | None
) -> tuple[Progress, History]:
    settings = design.cast(candidate), _typed(design, solver), design.placed(init), init is not None
    static = design.static._replace(probes=not candidate.is_penalised)
    return programs.optimum(static, design.rows, design.surveyed, *settings)


def optimum(
    design: Design, candidate: Candidates, solver: QuasiNewton, init: Params | None = None
) -> Fits:
    return design.fits(*_lone_run(design, candidate, solver, init))


def _middling(candidates: Candidates) -> Candidates:
    """Weak penalties have nearly the same Hessian, and are the ones that depend on it most."""
    strength = candidates.l2 + (0 if candidates.l1 is None else candidates.l1)
    ranked = np.argsort(strength)[np.count_nonzero(strength == 0) :]
    if not len(ranked):
        return candidates.take(0)._replace(l2=1)
    return candidates.take(ranked[len(ranked) // 3])


def _sketches(design: Design, candidates: Candidates) -> bool:
    """Whether lanes do better without a shared Hessian.

    On few rows each lane has a very different one, and under L1 a step with it is dear.
    """
    rows, width = bucket(design.layout.count), design.rows.columns
    least_width, rows_per_column = (32, 2) if candidates.l1 is None else (8, 200)
    return is_wide(design.rows) or (width > least_width and rows < rows_per_column * width)


class Optima:
    """Lanes that start from one rough fit to all rows, the anchor, and share its curvature."""

    def __init__(
        self, design: Design, candidates: Candidates, solver: QuasiNewton, one_core: bool
    ) -> None:
        self.design, self.solver, self.count = design, solver, len(candidates.l2)
        sketched = _sketches(design, candidates)
        self.static = design.static._replace(sketches=sketched, one_core=one_core)
        # Each fold's optimum lies about columns / rows from it anyway.
        rough = with_values(solver, tol=min(0.1 * (design.width + 1) / design.layout.count, 3e-3))
        self.anchor = _lone_run(design, _middling(candidates), rough, None)[0].point

    def on(self, uses: np.ndarray, held: np.ndarray | None) -> Callable[[Candidates], Fits]:
        """A function that fits candidates to these folds, and scores them on the `held` rows."""
        design, solver = self.design, self.solver
        rows, held_out = design.folded(uses), None if held is None else design.folded(held)
        # The Hessian gets as many rows as cost a pass or two of all the lanes that it serves.
        size = design.rows.columns + 1
        worthwhile = 3 * design.layout.count * len(uses) * self.count // size
        sample = np.int32(max(min(worthwhile, 400 * size), 6 * size, 4000))
        shared = programs.anchored(self.static, rows, design.surveyed, self.anchor, sample)
        most = solver.max_steps if self.static.sketches else min(solver.max_steps, _SHARED_STEPS)
        brief = with_values(_typed(design, solver), max_steps=most)

        def fit(candidates: Candidates) -> Fits:
            settings = design.surveyed, shared, design.cast(candidates), brief
            fits = design.fits(*programs.optima(self.static, rows, held_out, *settings))
            unserved = (fits.status != Status.CONVERGED) | self._is_misled(shared.columns)[:, None]
            for fold in np.flatnonzero(unserved.any(axis=1)):
                own = design.reweighted(uses[fold])
                for index in np.flatnonzero(unserved[fold]):
                    self._solve_alone(own, candidates.take(index), fits, (fold, index))
            return fits

        return fit

    def _is_misled(self, folds: Columns) -> np.ndarray:
        """A fold that lacks a column's outliers would see far too much curvature along it."""
        own, whole = (np.asarray(each.variance) for each in (folds, self.design.surveyed.columns))
        return ((own > 0) & (own < whole / 100)).any(axis=1) & (not self.static.sketches)

    def _solve_alone(self, fold: Design, candidate: Candidates, fits: Fits, lane: Any) -> None:
        """Replace a lane of `fits`. It is left without a score."""
        start = Params(fits.coef[lane], fits.intercept[lane])
        # A lane without a penalty has not run: a start far out would hide separation.
        warm = start if np.isfinite(fits.loss[lane]) else None
        alone = optimum(fold, candidate, self.solver, warm)
        for batched, value in zip(fits[:5], alone[:5], strict=True):
            batched[lane] = value
        fits.history.loss[lane] = alone.history.loss[: fits.history.loss.shape[-1]]
        if fits.held_out_loss is not None:
            fits.held_out_loss[lane] = np.nan
