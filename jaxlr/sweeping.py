"""`sweep`: folds x candidates as lanes of one program, and the best candidate refitted."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxlr.assess.metrics import SELECTION_METRICS
from jaxlr.errors import ConvergenceWarning, InputError, JaxlrWarning
from jaxlr.fitting import fit_candidate
from jaxlr.kernels.objective import Params
from jaxlr.model import Model
from jaxlr.selection import choose, edge_advice
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.solution import History, Status
from jaxlr.solvers.solve import Solver
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.text import aligned, listing
from jaxlr.training import grid as grids
from jaxlr.training.cross_validation import CrossValidation
from jaxlr.training.dataset import Dataset
from jaxlr.training.folds import as_folds
from jaxlr.training.processes import hosts_of
from jaxlr.training.trainer import Trainer


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Arrays are (folds, candidates, ...). `loss` is the training objective.

    `candidates` maps "learning_rate", "l1" and "l2" to a value per candidate; the rate is NaN
    where there is none. `usable` marks the candidates that failed on no fold.
    """

    candidates: dict[str, np.ndarray]
    feature_names: list[str]
    coef: np.ndarray
    intercept: np.ndarray
    metric: str
    scores: np.ndarray
    loss: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    usable: np.ndarray
    history: History
    _choice: tuple[int, Model] | str  # or why there is none

    def _chosen(self) -> tuple[int, Model]:
        if isinstance(self._choice, str):
            raise InputError(self._choice)
        return self._choice

    @property
    def best(self) -> int:
        """The index of the best candidate."""
        return self._chosen()[0]

    @property
    def model(self) -> Model:
        """The best candidate, fitted on all rows."""
        return self._chosen()[1]

    def __repr__(self) -> str:
        shown = [name for name, values in self.candidates.items() if np.nansum(values)] or ["l2"]
        lines: list[list[Any]] = [["", *shown, self.metric, "spread", "status"]]
        for index, scores in enumerate(self.scores.T):
            mark = "best" if not isinstance(self._choice, str) and index == self.best else ""
            values = (self.candidates[name][index] for name in shown)
            worst = Status(self.status[:, index].max()).name.lower()
            spread = scores.std() if np.isfinite(scores).all() else None
            lines.append([mark, *values, scores.mean(), spread, worst])
        return aligned(lines)


def sweep(
    X: Any,
    y: Any,
    *,
    l2: Any = None,
    l1: Any = 0.0,
    learning_rate: Any = None,
    solver: Solver | None = None,
    folds: Any = 5,
    metric: str = "log_loss",
    sample_weight: Any = None,
    standardize: bool = True,
    positive: Any = None,
    fit_intercept: bool = True,
    seed: int = 0,
    mesh: Mesh | None = None,
    candidates: Mapping[str, Any] | None = None,
    one_standard_error: bool = False,
    dtype: Any = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
) -> Sweep:
    """Cross-validate the product of `learning_rate`, `l1` and `l2`, or paired `candidates`.

    None for a penalty means its default grid. `folds` is a count, a fold id per row, a list of
    (train, validation) indices, or None to train and score on all rows. If `mesh` spans
    processes, each passes its own rows.
    """
    hosts = hosts_of(mesh)
    with hosts.together():
        given = {"learning_rate": learning_rate, "l1": l1, "l2": l2}
        if candidates is not None and (
            l2 is not None or learning_rate is not None or np.any(l1 != 0)
        ):
            raise InputError("Give either candidates, or lists of l2, l1 and learning_rate.")
        paired = None if candidates is None else grids.paired(candidates)
        if solver is None:
            solver = QuasiNewton() if (paired or given).get("learning_rate") is None else Descent()
        hosts.agree(grid=paired or given, metric=metric, one_standard_error=one_standard_error)
        data = Dataset.of(X, y, sample_weight, positive, dtype, columns, hosts=hosts)
        trainer = Trainer(
            data, solver, standardize, fit_intercept, class_weight, undersample, seed, mesh
        )
        validation = CrossValidation(
            trainer, as_folds(folds, data, seed, data.hosts), paired or given, paired is not None
        )
        result = run_sweep(validation, metric, one_standard_error, held_out=folds is not None)
        if isinstance(result._choice, str) and not result.usable.any():
            warnings.warn(result._choice, ConvergenceWarning, stacklevel=2)
        return result


def _usable(status: np.ndarray, scores: np.ndarray, solver: Solver) -> np.ndarray:
    """A step limit is how descent usually ends, but a failure for `QuasiNewton`."""
    failed = status >= (Status.STALLED if isinstance(solver, Descent) else Status.STEP_LIMIT)
    return ~(failed | ~np.isfinite(scores)).any(axis=0)


def refit(validation: CrossValidation, best: int, **options: Any) -> Model:
    trainer, fits = validation.trainer, validation.fits
    candidate = grids.as_candidates(
        {name: values[best] for name, values in validation.grid.items()}
    )
    if validation.has_l1:  # the program that is compiled already
        candidate = candidate._replace(l1=validation.grid["l1"][best])
    init, solver = None, trainer.solver
    if isinstance(solver, Descent):
        if candidate.learning_rate is not None:
            solver = replace(solver, learning_rate=float(candidate.learning_rate))
        if solver.patience is not None:
            # No rows are left to watch, so stop where the folds did.
            epochs = (
                np.nanargmin(fits.history.validation_loss[:, best], axis=1)
                * fits.history.every[0, 0]
            )
            solver = replace(solver, patience=None, steps=max(int(np.median(epochs)), 1))
            options["early_stopped"] = True
    elif candidate.is_penalised and not trainer.rebalances:
        init = Params(fits.coef[:, best].mean(0), fits.intercept[:, best].mean())
    lacks_reference = trainer.data.is_table and not (
        candidate.is_penalised or validation.reference_level
    )
    placed = None if lacks_reference else validation.whole
    return fit_candidate(
        replace(trainer, solver=solver), candidate, placed=placed, init=init, **options
    )


def run_sweep(
    validation: CrossValidation,
    metric: str,
    one_standard_error: bool = False,
    held_out: bool = True,
    last_fit: Callable[..., Model] = refit,
) -> Sweep:
    if metric not in SELECTION_METRICS:
        raise InputError(f"Unknown metric {metric!r}. Choose from {listing([*SELECTION_METRICS])}.")
    trainer, grid = validation.trainer, validation.grid
    ranks = metric in ("roc_auc", "average_precision")
    if ranks and not trainer.data.has_both_classes(validation.folds.held).all():
        raise InputError(
            f"{metric} needs both classes among each fold's validation rows. Use fewer folds, "
            "or log_loss."
        )
    fits, log_losses = validation.fits, validation.scores("log_loss")
    scores = log_losses if metric == "log_loss" else validation.scores(metric)
    costs = -scores if SELECTION_METRICS[metric].higher_is_better else scores
    usable = _usable(fits.status, log_losses, trainer.solver)
    failures = "; ".join(Status(code).message for code in np.unique(fits.status[:, ~usable].max(0)))

    choice: tuple[int, Model] | str
    lone_survivor = len(usable) == 1 and fits.status.max() < Status.DIVERGED
    if not (usable.any() or lone_survivor):
        choice = f"Every candidate failed on some fold ({failures}), so there is no best one."
    elif not held_out and (np.ptp(grid["l2"]) or np.ptp(grid["l1"])):
        choice = "Scores on the training rows cannot choose a penalty. Give folds, such as folds=5."
    else:
        best = choose(costs, log_losses, usable, grid, one_standard_error)
        if not usable.all() and not lone_survivor:
            count = f"{np.sum(~usable):,} of {len(usable):,}"
            message = f"{count} candidates failed, and cannot win: {failures}."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        choice = best, last_fit(validation, best)
        if choice[1].coef.any() and not one_standard_error:
            for advice in edge_advice(np.where(usable, costs.mean(axis=0), np.nan), grid, best):
                warnings.warn(advice, JaxlrWarning, stacklevel=3)

    rate = getattr(trainer.solver, "learning_rate", np.nan)
    rates = np.full(len(usable), np.nan if callable(rate) else rate, float)
    listed = {name: grid.get(name, rates) for name in grids.NAMES}
    return Sweep(
        *(listed, validation.feature_names, fits.coef, fits.intercept, metric, scores),
        *(fits.loss, fits.steps, fits.status, usable, fits.history, choice),
    )
