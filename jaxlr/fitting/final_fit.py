"""The fit of one candidate to all rows, which ends both `fit` and `sweep`."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxlr.assess import remedies
from jaxlr.errors import ConvergenceWarning, InputError, warn
from jaxlr.fitting.assembly import as_model
from jaxlr.fitting.bootstrap import bootstrap_intervals
from jaxlr.fitting.data import as_weights
from jaxlr.fitting.placement import place
from jaxlr.fitting.run import fit_all_rows
from jaxlr.fitting.trainer import Placed, Trainer
from jaxlr.kernels.matrices import as_matrix, as_offset, refuse_non_finite
from jaxlr.kernels.rows import ALL_ROWS, Outcomes
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.protocol import Candidates, Solver, Watched
from jaxlr.solvers.solution import Fits, Status
from jaxlr.type_aliases import Features

FAR_FROM_OPTIMUM = 0.01  # as a share of the least loss: enough to change a model's predictions


def _start(init: Model | Params, names: Sequence[str]) -> Params:
    try:
        coef, intercept = (init.coef, init.intercept) if isinstance(init, Model) else init
        start = Params(np.asarray(coef, np.float64), np.asarray(intercept, np.float64).reshape(()))
    except (TypeError, ValueError):
        raise InputError(
            f"init must be a Model or Params(coef, intercept); got {init!r}."
        ) from None
    if isinstance(init, Model) and init.encoding is not None:
        known = dict(zip(init.feature_names, start.coef, strict=True))
        if known.keys() & names:
            start = start._replace(coef=np.array([known.get(name, 0.0) for name in names]))
    if start.coef.shape != (len(names),) or not np.isfinite(start.coef.sum() + start.intercept):
        raise InputError(
            f"init must hold {len(names):,} finite coefficients; got shape {start.coef.shape}."
        )
    return start


def _validation_rows(trainer: Trainer, placed: Placed, given: Sequence[Features]) -> Watched:
    lengths = (2, 3) if trainer.data.offset is None else (4,)
    if not isinstance(given, tuple | list) or len(given) not in lengths or trainer.rebalances:
        raise InputError(
            "validation must be (X, y) or (X, y, weights), without rebalancing. With an offset, "
            "it is (X, y, weights, offset)."
        )
    features, labels, *more = given
    weights, offset = [*more, None, None][:2]
    encoding, design = placed.encoding, placed.design
    X = as_matrix(features) if encoding is None else encoding.transform(features)[0]
    y, labelled = trainer.data.labels.encode(labels)
    if X.shape != (len(y), design.width):
        raise InputError(f"The validation X is {X.shape}, not {(len(y), design.width)}.")
    refuse_non_finite(X, "The validation X")
    weights = as_weights(weights, len(y)) * labelled
    if not weights.any():
        raise InputError("No validation row has both a label and a weight.")
    outcomes = Outcomes(y, weights, as_offset(offset, len(y)) if len(given) == 4 else None)
    rows = place(X, outcomes, None, design.rows.units, design.rows.dtype, design.options)
    return Watched(rows, np.array([ALL_ROWS]))


def _warn_if_unfinished(model: Model, solver: Solver) -> None:
    loss, least = model.training["loss"], model.training["optimum_loss"]
    status, message = model.status, None
    if model.inference.cause == "separation":
        message = f"{model.inference.withheld} These coefficients are where the solver stopped."
    elif status == Status.SEPARATED:
        message = f"The fit found that {status.message}. {remedies.FINITE_FIT}"
    elif solver.descends:
        if loss > least * (1 + FAR_FROM_OPTIMUM) and not getattr(solver, "patience", None):
            message = (
                f"Descent ended ({status.message}) at loss {loss:.6g}, which is "
                f"{loss - least:.3g} above the optimum, {least:.6g}. Change the rate, or train "
                f"for longer. {remedies.DEFAULT_SOLVER}"
            )
    elif status != Status.CONVERGED:
        message = f"The fit did not converge: it {status.message}. {remedies.MORE_PENALTY}"
    if message:
        warn(remedies.untaken(message, model), ConvergenceWarning)
    elif model.inference.cause == "dependent":
        warn(str(model.inference.withheld))


def fit_candidate(
    trainer: Trainer,
    candidate: Candidates,
    *,
    placed: Placed | None = None,
    init: Model | Params | None = None,
    validation: Sequence[Features] | None = None,
    bootstrap: int | None = None,
    log_every: int | None = None,
    early_stopped: bool = False,
    fits: Fits | None = None,
) -> Model:
    """`placed` and `fits` spare placing the data, or the fit itself, if that is done already."""
    started, solver = time.perf_counter(), trainer.solver
    placed = placed or trainer.place(trainer.fit_intercept and not trainer.penalises(candidate))
    start = None if init is None else _start(init, placed.feature_names)
    trainer.data.hosts.agree(init=start)
    watched = None if validation is None else _validation_rows(trainer, placed, validation)
    if fits is None:
        fits = fit_all_rows(placed.design, solver, candidate, start, watched, log_every)
    intervals = None
    if bootstrap:
        # Resamples have no validation rows, so they train for as long as this fit did.
        refits = solver if watched is None else solver.for_refit(candidate, fits.take(np.newaxis))
        resampling = replace(trainer, solver=refits)
        intervals = bootstrap_intervals(resampling, placed, candidate, bootstrap, fits)
    model = as_model(trainer, placed, candidate, fits, intervals, started)
    if not early_stopped:
        _warn_if_unfinished(model, solver)
    return model
