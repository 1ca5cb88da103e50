"""The end of a sweep: choosing the best candidate, and fitting it to all rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from jaxlr.assess.metrics import SELECTION_METRICS
from jaxlr.errors import ConvergenceWarning, warn
from jaxlr.fitting import grid as grids
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.final_fit import fit_candidate
from jaxlr.fitting.selection import choose, edge_advice
from jaxlr.fitting.sweep_result import Sweep, Winner
from jaxlr.fitting.trainer import Placed
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.solution import Fits, Status, is_broken, is_failure


def refit_start(validation: CrossValidation, best: int) -> Params | None:
    """The mean of the folds' fits, where that is near the fit to all rows."""
    trainer, (coef, intercept) = validation.trainer, validation.fits.params
    is_penalised = trainer.penalises(grids.as_candidates(validation.grid).take([best]))
    if not is_penalised or trainer.solver.descends or trainer.rebalances:
        return None
    return Params(coef[:, best].mean(axis=0), intercept[:, best].mean())


def _judged(validation: CrossValidation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each lane's cost by the metric and its log loss, and which candidates failed on no fold."""
    metric, log_losses = validation.metric, validation.scores("log_loss")
    costs = validation.scores(metric) * (-1 if SELECTION_METRICS[metric].higher_is_better else 1)
    failed = is_failure(validation.fits.status, validation.trainer.solver.descends)
    return costs, log_losses, ~(failed | ~np.isfinite(log_losses)).any(axis=0)


def best_candidate(validation: CrossValidation, one_standard_error: bool) -> int:
    return choose(*_judged(validation), validation.grid, one_standard_error)


def refit(
    validation: CrossValidation,
    best: int,
    *,
    placed: Placed | None = None,
    fits: Fits | None = None,
    bootstrap: int | None = None,
    log_every: int | None = None,
) -> Model:
    """The keywords are those of `fit_candidate`."""
    trainer, on_folds = validation.trainer, validation.fits.take(np.s_[:, best])
    candidate = grids.as_candidates(validation.grid).take([best])
    solver = trainer.solver.for_refit(candidate, on_folds)
    early_stopped = on_folds.history.validation_loss is not None
    # An unpenalised fit of a table needs an encoding with reference levels.
    if not trainer.data.is_table or trainer.penalises(candidate) or validation.reference_level:
        placed = placed or validation.placed
    is_same_run = validation.folds.hold_nothing_out and solver.descends and placed is not None
    if is_same_run and not (trainer.rebalances or early_stopped or log_every):
        fits = on_folds.take(0)
    return fit_candidate(
        replace(trainer, solver=solver),
        candidate,
        placed=placed,
        init=refit_start(validation, best),
        bootstrap=bootstrap,
        log_every=log_every,
        early_stopped=early_stopped,
        fits=fits,
    )


def choose_and_refit(
    validation: CrossValidation,
    one_standard_error: bool = False,
    last_fit: Callable[[CrossValidation, int], Model] = refit,
    warns_of_failure: bool = False,
) -> Sweep:
    """`warns_of_failure` is for callers who may never ask for the best, and so get no error."""
    validation.finish()
    trainer, grid, metric = validation.trainer, validation.grid, validation.metric
    fits, (costs, log_losses, usable) = validation.fits, _judged(validation)
    failures = "; ".join(Status(code).message for code in sorted({*fits.status[:, ~usable].max(0)}))

    choice: Winner | str
    lone_survivor = len(usable) == 1 and not is_broken(fits.status).any()
    if not (usable.any() or lone_survivor):
        choice = f"Every candidate failed on some fold ({failures}), so there is no best one."
        if warns_of_failure:
            warn(choice, ConvergenceWarning)
    elif validation.folds.hold_nothing_out and (np.ptp(grid["l2"]) or np.ptp(grid["l1"])):
        choice = "Scores on the training rows cannot choose a penalty. Give folds, such as folds=5."
    else:
        best = choose(costs, log_losses, usable, grid, one_standard_error)
        if not usable.all() and not lone_survivor:
            count = f"{np.sum(~usable):,} of {len(usable):,}"
            message = f"{count} candidates failed, and cannot win: {failures}."
            warn(message, ConvergenceWarning)
        choice = Winner(best, last_fit(validation, best))
        if choice.model.coef.any() and not one_standard_error:
            for advice in edge_advice(np.where(usable, costs.mean(axis=0), np.nan), grid, best):
                warn(advice)

    rate = getattr(trainer.solver, "learning_rate", np.nan)
    rates = np.full(len(usable), np.nan if callable(rate) else rate, float)
    listed = {name: grid.get(name, rates) for name in grids.NAMES} | grid
    return Sweep(
        candidates=listed,
        feature_names=validation.feature_names,
        coef=fits.coef,
        intercept=fits.intercept,
        metric=metric,
        scores=validation.scores(metric),
        loss=fits.loss,
        steps=fits.steps,
        status=fits.status,
        usable=usable,
        rescued=fits.rescued,
        history=fits.history,
        _choice=choice,
    )
