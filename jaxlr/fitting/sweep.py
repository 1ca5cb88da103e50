"""`sweep`: folds x candidates as lanes of one batch, and the best candidate refitted."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.assess.metrics import SELECTION_METRICS
from jaxlr.errors import ConvergenceWarning, InputError, JaxlrWarning
from jaxlr.fitting import grid as grids
from jaxlr.fitting.cross_validation import CrossValidation
from jaxlr.fitting.fit import fit_candidate
from jaxlr.fitting.folds import as_folds
from jaxlr.fitting.prepare import prepare
from jaxlr.fitting.selection import choose, edge_advice
from jaxlr.hosts.exchange import hosts_of
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.threads import at_work
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.protocol import Solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.solution import History, Status, is_broken, is_failure
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.text import aligned

if TYPE_CHECKING:
    from jax.sharding import Mesh


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """What `sweep` returns. Arrays are (folds, candidates, ...).

    Attributes:
        candidates: "learning_rate", "l1", "l2" and any options, each with a value per candidate.
            The rate is NaN where there is none.
        coef, intercept: Each lane's fit, in the input's units.
        scores: Each lane's `metric` on its validation rows.
        loss, steps, status, history: How each lane's training went.
        usable: For each candidate, whether it failed on no fold.
        rescued: The lanes that shared passes did not finish, which went on with their own Hessian
            or in float64.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> result = jaxlr.sweep(X, y, l2=[1], folds=2)
    >>> result.coef.shape, result.best
    ((2, 1, 1), 0)
    """

    candidates: dict[str, np.ndarray]
    feature_names: Sequence[str]
    coef: np.ndarray
    intercept: np.ndarray
    metric: str
    scores: np.ndarray
    loss: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    usable: np.ndarray
    rescued: np.ndarray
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
    mesh: "Mesh | None" = None,
    candidates: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    one_standard_error: bool = False,
    dtype: Any = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
    groups: Any = None,
    counts: bool = False,
    auto_group: bool = True,
    offset: Any = None,
    penalty_factor: Any = None,
    bounds: Any = None,
) -> Sweep:
    """Cross-validate a grid of penalties and learning rates, and refit the best on all rows.

    Args:
        X, y: As for `fit`, like all arguments that are not listed here.
        l2, l1: A value, a list, or None for a default grid of up to 20.
        learning_rate: A list of rates, which makes the solver a `Descent`.
        folds: A count, a fold id per row, a list of (train, validation) indices, or None to
            train and score on all rows. A count keeps `groups`, and copied rows, together.
        metric: "log_loss", "roc_auc", "average_precision" or "brier".
        candidates: Lists of one length by name, read across, in place of their product.
        options: Lists for keywords of a descent's optimizer, or for "seed": further axes.
        one_standard_error: Whether to take the strongest penalty that is nearly the best.

    >>> import jaxlr, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 3))
    >>> result = jaxlr.sweep(X, X[:, 0] > rng.logistic(size=500))
    >>> result.scores.shape, result.model.converged
    ((5, 20), True)
    """
    hosts = hosts_of(mesh)
    with hosts.together(), at_work():
        given = {"learning_rate": learning_rate, "l1": l1, "l2": l2}
        if candidates is not None and (
            l2 is not None or learning_rate is not None or np.any(l1 != 0)
        ):
            raise InputError("Give either candidates, or lists of l2, l1 and learning_rate.")
        paired = None if candidates is None else grids.paired(candidates)
        if solver is None and (options or (paired or given).get("learning_rate") is not None):
            from jaxlr.solvers.descent import Descent

            solver = Descent()
        solver = QuasiNewton() if solver is None else solver
        axes = grids.option_axes(options, solver)
        given, paired = given | axes, paired and grids.crossed(paired, axes)
        hosts.agree(grid=paired or given, metric=metric, one_standard_error=one_standard_error)
        trainer = prepare(
            X,
            y,
            solver,
            isinstance(folds, Integral),
            sample_weight=sample_weight,
            standardize=standardize,
            positive=positive,
            fit_intercept=fit_intercept,
            mesh=mesh,
            dtype=dtype,
            columns=columns,
            class_weight=class_weight,
            undersample=undersample,
            seed=seed,
            groups=groups,
            counts=counts,
            auto_group=auto_group,
            offset=offset,
            penalty_factor=penalty_factor,
            bounds=bounds,
        )
        folds = as_folds(folds, trainer.data, seed, trainer.data.hosts)
        validation = CrossValidation(trainer, folds, paired or given, paired is not None, metric)
        return with_warning(choose_and_refit(validation, one_standard_error))


def with_warning(result: Sweep) -> Sweep:
    """A caller who never asks for the best candidate should still hear that all failed."""
    if isinstance(result._choice, str) and not result.usable.any():
        warnings.warn(result._choice, ConvergenceWarning, stacklevel=3)
    return result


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


def refit(validation: CrossValidation, best: int, **options: Any) -> Model:
    trainer, fits = validation.trainer, map_arrays(lambda values: values[:, best], validation.fits)
    candidate = grids.as_candidates(validation.grid).take([best])
    solver, is_penalised = trainer.solver.for_refit(candidate, fits), trainer.penalises(candidate)
    lacks_reference = trainer.data.is_table and not (is_penalised or validation.reference_level)
    if not (lacks_reference or "placed" in options):
        options["placed"] = validation.encoding, validation.X, validation.design
    options["early_stopped"] = fits.history.validation_loss is not None
    if validation.folds.hold_nothing_out and solver.descends and "placed" in options:
        is_same_run = not (
            trainer.rebalances or options["early_stopped"] or options.get("log_every")
        )
        options["fits"] = map_arrays(lambda values: values[0], fits) if is_same_run else None
    return fit_candidate(
        replace(trainer, solver=solver), candidate, init=refit_start(validation, best), **options
    )


def choose_and_refit(
    validation: CrossValidation,
    one_standard_error: bool = False,
    last_fit: Callable[..., Model] = refit,
) -> Sweep:
    validation.finish()
    trainer, grid, metric = validation.trainer, validation.grid, validation.metric
    fits, (costs, _, usable) = validation.fits, _judged(validation)
    failures = "; ".join(Status(code).message for code in sorted({*fits.status[:, ~usable].max(0)}))

    choice: tuple[int, Model] | str
    lone_survivor = len(usable) == 1 and not is_broken(fits.status).any()
    if not (usable.any() or lone_survivor):
        choice = f"Every candidate failed on some fold ({failures}), so there is no best one."
    elif validation.folds.hold_nothing_out and (np.ptp(grid["l2"]) or np.ptp(grid["l1"])):
        choice = "Scores on the training rows cannot choose a penalty. Give folds, such as folds=5."
    else:
        best = best_candidate(validation, one_standard_error)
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
