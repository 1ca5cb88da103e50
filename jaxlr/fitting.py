"""`fit`: one model from arrays or a data frame."""

import hashlib
import time
import warnings
from dataclasses import fields
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxlr.assess.firth import fit_firth
from jaxlr.assess.inference import Inference, infer
from jaxlr.assess.metrics import log_loss
from jaxlr.errors import ConvergenceWarning, InputError, JaxlrWarning
from jaxlr.kernels.objective import Params
from jaxlr.kernels.rows import Rows, on_cpu
from jaxlr.model import Model
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.settings import check_count
from jaxlr.solvers.solution import Status
from jaxlr.solvers.solve import Solver, check_solver
from jaxlr.tables.options import ColumnOptions
from jaxlr.training.chunks import MOST_LANES, run_lanes
from jaxlr.training.dataset import Dataset, as_matrix, as_weights, feature_names
from jaxlr.training.descend import descend
from jaxlr.training.design import Design, Fits, Moments, refuse_non_finite
from jaxlr.training.folds import resamples
from jaxlr.training.grid import as_candidates, as_values
from jaxlr.training.optimise import optimum
from jaxlr.training.programs import Candidates
from jaxlr.training.trainer import Trainer

if TYPE_CHECKING:
    from jaxlr.tables.encoding import Encoding

FAR_FROM_OPTIMUM = 0.01  # as a share of the least loss
_FINGERPRINT_CELLS = 2**13


def fit(
    X: Any,
    y: Any,
    *,
    l2: float | None = None,
    l1: float = 0.0,
    solver: Solver | None = None,
    sample_weight: Any = None,
    standardize: bool = True,
    positive: Any = None,
    fit_intercept: bool = True,
    init: Model | Params | None = None,
    validation: tuple[Any, ...] | None = None,
    firth: bool = False,
    mesh: Mesh | None = None,
    dtype: Any = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
    bootstrap: int | None = None,
    log_every: int | None = None,
    seed: int = 0,
) -> Model:
    """Fit one model. X is an array or a data frame, and y holds any two values.

    `l2` is 1 unless given (0 with `firth`); with `standardize` the penalties act on standardised
    coefficients. `init` is a warm start. `validation` is (X, y) or (X, y, weights), and
    `log_every` a number of epochs; both are for `Descent`. `bootstrap` is a number of refits,
    for the intervals in `Model.summary`.
    """
    solver = QuasiNewton() if solver is None else solver
    check_solver(solver, validation is not None)
    check_count("bootstrap", bootstrap, MOST_LANES)
    check_count("log_every", log_every)
    penalties = {"l2": (not firth) if l2 is None else l2, "l1": l1}
    penalties = {name: as_values(name, value) for name, value in penalties.items()}
    if any(values.size > 1 for values in penalties.values()):
        raise InputError("fit takes one value of each penalty. For several, use sweep.")
    candidate = as_candidates({name: values[0] for name, values in penalties.items()})
    if log_every and not isinstance(solver, Descent):
        raise InputError("log_every counts epochs, so it has no effect without solver=Descent().")
    if firth and (is_penalised(candidate) or solver != QuasiNewton() or bootstrap or mesh):
        raise InputError("Firth's fit takes no penalty, solver, bootstrap or mesh. Leave them out.")

    data = Dataset.of(X, y, sample_weight, positive, dtype, columns)
    trainer = Trainer(
        data, solver, standardize, fit_intercept, class_weight, undersample, seed, mesh
    )
    options = {
        "validation": validation,
        "firth": firth,
        "bootstrap": bootstrap,
        "log_every": log_every,
    }
    return fit_candidate(trainer, candidate, init=init, **options)  # type: ignore[arg-type]


def is_penalised(candidate: Candidates) -> bool:
    return bool(np.any(candidate.l2) or np.any(candidate.l1))


def _start(init: Any, names: list[str], width: int) -> Params:
    """A warm start, with zeros for any columns that pad the design to `width`."""
    try:
        coef, intercept = (init.coef, init.intercept) if isinstance(init, Model) else init
        coef, intercept = np.asarray(coef, np.float64), np.asarray(intercept, np.float64).item()
    except (TypeError, ValueError):
        raise InputError(
            f"init must be a Model or Params(coef, intercept); got {init!r}."
        ) from None
    if isinstance(init, Model) and init.encoding is not None:
        known = dict(zip(init.feature_names, coef, strict=True))
        coef = np.array([known.get(name, 0.0) for name in names]) if known.keys() & names else coef
    if coef.shape != (len(names),) or not np.isfinite(coef.sum() + intercept):
        raise InputError(
            f"init must hold {len(names):,} finite coefficients; got shape {coef.shape}."
        )
    return Params(np.pad(coef, (0, width - len(names))), intercept)  # type: ignore[arg-type]


def _validation_rows(
    trainer: Trainer, design: Design, encoding: "Encoding | None", given: Any
) -> Rows:
    if not isinstance(given, tuple | list) or len(given) not in (2, 3) or trainer.rebalances:
        raise InputError("validation must be (X, y) or (X, y, weights), without rebalancing.")
    X = as_matrix(given[0]) if encoding is None else encoding.transform(given[0])[0]
    y, labelled = trainer.data.labels.encode(given[1])
    if X.shape != (len(y), design.width):
        raise InputError(f"The validation X is {X.shape}, not {(len(y), design.width)}.")
    refuse_non_finite(X, "The validation X")
    weights = as_weights(given[2] if len(given) == 3 else None, len(y)) * labelled
    if not weights.any():
        raise InputError("No validation row has both a label and a weight.")
    return design.beside(X, y, weights)


def _descent(
    trainer: Trainer,
    design: Design,
    candidate: Candidates,
    start: Params | None,
    watched: Rows | None,
    log_every: int | None,
) -> tuple[Fits, Moments, float | None]:
    """The fit, the columns' moments, and the least loss that any solver could reach."""
    solver, count = trainer.solver, design.layout.count
    assert isinstance(solver, Descent)
    everything, lane = np.ones((1, count), np.uint8), jax.tree.map(np.atleast_1d, candidate)
    fits, surveyed = descend(
        design, everything, watched, lane, solver, solver.timetable(count), start, None, log_every
    )
    fits = jax.tree.map(lambda values: values[0, 0], fits)
    if not np.isfinite(fits.loss + fits.coef.sum()):
        raise InputError("Descent overflowed. Lower learning_rate, or standardise the columns.")
    end = Params(fits.coef, fits.intercept)
    best, _ = optimum(design, candidate._replace(learning_rate=None), QuasiNewton(tol=1e-4), end)
    return fits, design.moments(surveyed), min(float(best.loss), float(fits.loss))


def _bootstrap(
    trainer: Trainer, design: Design, candidate: Candidates, count: int
) -> dict[str, Any]:
    """Percentile intervals of the coefficients, then the intercept."""
    uses = resamples(count, trainer.data, trainer.seed)
    lane = jax.tree.map(np.atleast_1d, candidate)
    fits = run_lanes(design, uses[:, trainer.kept], None, lane, trainer.solver)
    failed = (fits.status >= Status.STALLED).mean()
    if failed > 0.01:
        raise InputError(
            f"{failed:.0%} of the bootstrap refits have no optimum or failed, so the intervals "
            "would mislead. Use a penalty."
        )
    intercept = fits.intercept[:, 0] + trainer.base_rate_shift(uses)
    lower, upper = np.percentile(np.column_stack([fits.coef[:, 0], intercept]), [2.5, 97.5], axis=0)
    return {"resamples": count, "lower": lower.tolist(), "upper": upper.tolist()}


def _inference(
    trainer: Trainer, X: Any, params: Params, names: list[str], penalised: bool, firth: bool
) -> Inference:
    if not penalised and trainer.rebalances:
        return Inference(
            withheld="Class weights and undersampling misstate how much data there is."
        )
    if not penalised and isinstance(X, jax.Array) and not on_cpu():
        return Inference(withheld="They are computed on the host. Pass X as a NumPy array.")
    data = trainer.data
    X = X if penalised else np.asarray(X)
    arguments = data.y, data.weights, *params, trainer.fit_intercept
    return infer(X, *arguments, feature_names=names, penalised=penalised, firth=firth)  # type: ignore[arg-type]


def _fingerprint(X: Any, y: np.ndarray, moments: Moments) -> str:
    """Of the labels, the columns' moments and spread-out rows: hashing all of X outlasts a fit."""
    sample = np.ascontiguousarray(X[:: -(-X.size // _FINGERPRINT_CELLS)])
    parts = np.packbits(y), sample, *moments
    return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()


def _describe(solver: Solver) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if callable(value):
            return getattr(value, "__name__", type(value).__name__)
        return value.item() if hasattr(value, "item") else value

    values = {field.name: plain(getattr(solver, field.name)) for field in fields(solver)}
    return {"name": type(solver).__name__, **values}


def _warn_if_unfinished(model: Model, solver: Solver) -> None:
    loss, least = model.training["loss"], model.training["optimum_loss"]
    status, message = model.status, None
    if model.inference.cause == "separation":
        message = f"{model.inference.withheld} These coefficients are where the solver stopped."
    elif status == Status.SEPARATED:
        message = f"The fit found that {status.message}. Use firth=True, or a penalty."
    elif isinstance(solver, Descent):
        if loss > least * (1 + FAR_FROM_OPTIMUM) and solver.patience is None:
            message = (
                f"Descent ended ({status.message}) at loss {loss:.6g}, which is {loss - least:.3g} "
                f"above the optimum, {least:.6g}. Change the rate, train for longer, or use QuasiNewton."
            )
    elif status != Status.CONVERGED:
        message = (
            f"The fit did not converge: it {status.message}. Use float64, a penalty or more steps."
        )
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    elif model.inference.cause == "dependent":
        warnings.warn(str(model.inference.withheld), JaxlrWarning, stacklevel=4)


def fit_candidate(
    trainer: Trainer,
    candidate: Candidates,
    *,
    placed: "tuple[Encoding | None, Any, Design] | None" = None,
    init: Any = None,
    validation: Any = None,
    firth: bool = False,
    bootstrap: int | None = None,
    log_every: int | None = None,
    early_stopped: bool = False,
) -> Model:
    """Fit one candidate to all rows. `placed` is an encoding, its matrix and their design."""
    started, data, solver = time.perf_counter(), trainer.data, trainer.solver
    penalised = is_penalised(candidate)
    with trainer.precision():
        if placed is None:
            encoding = data.encoding(
                1, reference_level=not penalised and trainer.fit_intercept, seed=trainer.seed
            )
            X = data.matrix(encoding)
            placed = encoding, X, trainer.design(X)
        encoding, X, design = placed
        width = X.shape[1]
        names = feature_names(encoding, width)
        start = None if init is None else _start(init, names, design.width)
        if isinstance(solver, Descent):
            watched = (
                None
                if validation is None
                else _validation_rows(trainer, design, encoding, validation)
            )
            fits, moments, least = _descent(trainer, design, candidate, start, watched, log_every)
        else:
            fits, surveyed = optimum(design, candidate, solver, start)
            moments, least = design.moments(surveyed), None
        intervals = None if not bootstrap else _bootstrap(trainer, design, candidate, bootstrap)

    coef, intercept, status = fits.coef[:width], float(fits.intercept), Status(int(fits.status))
    loss, history = float(fits.loss), fits.history
    if firth:
        kept, y = np.asarray(X[trainer.kept], np.float64), data.y[trainer.kept]
        coef, intercept, done = fit_firth(kept, y, trainer.weights, trainer.fit_intercept)
        status, history = Status.CONVERGED if done else Status.STEP_LIMIT, None
        loss = log_loss(y, kept @ coef + intercept, trainer.weights)
    if not np.isfinite(loss + coef.sum() + intercept):
        raise InputError(f'The fit overflowed {data.dtype}. Rescale X, or pass dtype="float64".')
    if trainer.rebalances:
        intercept += float(trainer.base_rate_shift(np.ones((1, len(data))))[0])
    if intervals is not None:
        for side in ("lower", "upper"):
            del intervals[side][width:-1]
    inference = _inference(trainer, X, Params(coef, intercept), names, penalised, firth)  # type: ignore[arg-type]
    if inference.cause == "separation" and not isinstance(solver, Descent):
        status = Status.SEPARATED

    settings = {
        "l2": float(candidate.l2),
        "l1": float(candidate.l1 or 0),
        "firth": bool(firth),
        "standardize": bool(trainer.standardize),
        "fit_intercept": bool(trainer.fit_intercept),
        "class_weight": trainer.class_weight,
        "undersample": None if trainer.undersample is None else float(trainer.undersample),
        "seed": int(trainer.seed),
        "dtype": data.dtype.name,
        "solver": _describe(solver),
    }
    training = {
        "rows": len(data),
        "rows_without_label": len(data.labelled) - int(np.count_nonzero(data.labelled)),
        "loss": loss,
        "optimum_loss": least,
        "steps": int(fits.steps),
        "status": status.name.lower(),
        "fingerprint": _fingerprint(X, data.y, moments),
        "finished_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": time.perf_counter() - started,
    }
    mean, scale = (values[:width] for values in moments)
    model = Model(
        *(coef, intercept, names, data.labels, mean, scale, settings, training, inference),
        target=data.target,
        encoding=encoding,
        bootstrap=intervals,
        history=history,
    )
    if not early_stopped:
        _warn_if_unfinished(model, solver)
    return model
