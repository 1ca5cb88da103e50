"""`fit`: one model from arrays or a data frame."""

import time
import warnings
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
from jaxlr.training import provenance
from jaxlr.training.bootstrap import bootstrap_intervals
from jaxlr.training.chunks import MOST_LANES
from jaxlr.training.dataset import Dataset, as_matrix, as_weights, feature_names
from jaxlr.training.descend import descend
from jaxlr.training.design import Design, Fits, refuse_non_finite
from jaxlr.training.grid import as_candidates, as_values
from jaxlr.training.optimise import optimum
from jaxlr.training.processes import hosts_of
from jaxlr.training.programs import Candidates
from jaxlr.training.trainer import Trainer

if TYPE_CHECKING:
    from jaxlr.tables.encoding import Encoding

FAR_FROM_OPTIMUM = 0.01  # as a share of the least loss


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
    for the intervals in `Model.summary`. If `mesh` spans processes, each passes its own rows.
    """
    hosts = hosts_of(mesh)
    with hosts.together():
        solver = QuasiNewton() if solver is None else solver
        check_solver(solver, validation is not None)
        check_count("bootstrap", bootstrap, MOST_LANES)
        check_count("log_every", log_every)
        given = {"l2": (not firth) if l2 is None else l2, "l1": l1}
        penalties = {name: as_values(name, value) for name, value in given.items()}
        if any(values.size > 1 for values in penalties.values()):
            raise InputError("fit takes one value of each penalty. For several, use sweep.")
        candidate = as_candidates({name: values[0] for name, values in penalties.items()})
        if log_every and not isinstance(solver, Descent):
            raise InputError(
                "log_every counts epochs, so it has no effect without solver=Descent()."
            )
        if firth and (candidate.is_penalised or solver != QuasiNewton() or bootstrap or mesh):
            raise InputError(
                "Firth's fit takes no penalty, solver, bootstrap or mesh. Leave them out."
            )
        if hosts.many and validation is not None:
            raise InputError("validation does not work across processes. Use sweep with folds.")
        hosts.agree(penalties=candidate, bootstrap=bootstrap, log_every=log_every)

        data = Dataset.of(X, y, sample_weight, positive, dtype, columns, hosts=hosts)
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


def _start(init: Any, names: list[str]) -> Params:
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
    return Params(coef, intercept)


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
) -> tuple[Fits, float | None]:
    """The fit, and the least loss that any solver could reach."""
    solver, count = trainer.solver, design.layout.count
    assert isinstance(solver, Descent)
    everything, lane = np.ones((1, count), np.uint8), jax.tree.map(np.atleast_1d, candidate)
    fits = descend(
        design, everything, watched, lane, solver, solver.timetable(count), start, None, log_every
    )
    fits = jax.tree.map(lambda values: values[0, 0], fits)
    if not np.isfinite(fits.loss + fits.coef.sum()):
        raise InputError("Descent overflowed. Lower learning_rate, or standardise the columns.")
    end = Params(fits.coef, fits.intercept)
    best = optimum(design, candidate._replace(learning_rate=None), QuasiNewton(tol=1e-4), end)
    return fits, min(float(best.loss), float(fits.loss))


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
    X = X if penalised or data.hosts.many else np.asarray(X)
    arguments = data.y, data.weights, *params, trainer.fit_intercept
    return infer(X, *arguments, feature_names=names, penalised=penalised, firth=firth)


def _firth(trainer: Trainer, X: Any) -> Fits:
    kept, y = np.asarray(X[trainer.kept], np.float64), trainer.data.y[trainer.kept]
    coef, intercept, done = fit_firth(kept, y, trainer.weights, trainer.fit_intercept)
    loss = log_loss(y, kept @ coef + intercept, trainer.weights)
    return Fits(coef, intercept, loss, 0, Status.CONVERGED if done else Status.STEP_LIMIT, None)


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
                f"Descent ended ({status.message}) at loss {loss:.6g}, which is "
                f"{loss - least:.3g} above the optimum, {least:.6g}. Change the rate, train for "
                "longer, or use QuasiNewton."
            )
    elif status != Status.CONVERGED:
        message = f"The fit did not converge: it {status.message}. Try float64 or a penalty."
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
    penalised = candidate.is_penalised
    with trainer.precision():
        if placed is None:
            encoding = data.encoding(
                1, reference_level=not penalised and trainer.fit_intercept, seed=trainer.seed
            )
            X = data.matrix(encoding)
            placed = encoding, X, trainer.design(X)
        encoding, X, design = placed
        names = feature_names(encoding, design.width)
        start = None if init is None else _start(init, names)
        data.hosts.agree(init=start)
        if isinstance(solver, Descent):
            watched = (
                None
                if validation is None
                else _validation_rows(trainer, design, encoding, validation)
            )
            fits, least = _descent(trainer, design, candidate, start, watched, log_every)
        elif firth:
            fits, least = _firth(trainer, X), None
        else:
            fits, least = optimum(design, candidate, solver, start), None
        intervals = (
            bootstrap_intervals(trainer, design, candidate, bootstrap) if bootstrap else None
        )

    coef, intercept, status = fits.coef, float(fits.intercept), Status(int(fits.status))
    if not np.isfinite(fits.loss + coef.sum() + intercept):
        raise InputError(f'The fit overflowed {data.dtype}. Rescale X, or pass dtype="float64".')
    if trainer.rebalances:
        intercept += float(trainer.base_rate_shift(np.ones((1, len(data))))[0])
    inference = _inference(trainer, X, Params(coef, intercept), names, penalised, firth)
    if inference.cause == "separation" and not isinstance(solver, Descent):
        status = Status.SEPARATED

    outcome = {"loss": float(fits.loss), "optimum_loss": least, "steps": int(fits.steps)}
    model = Model(
        coef=coef,
        intercept=intercept,
        feature_names=names,
        labels=data.labels,
        mean=design.moments.mean,
        scale=design.moments.scale,
        settings=provenance.settings(trainer, candidate, firth),
        training=outcome
        | {"status": status.name.lower()}
        | provenance.run(data, X, design.moments, started),
        inference=inference,
        target=data.target,
        encoding=encoding,
        bootstrap=intervals,
        history=fits.history,
    )
    if not early_stopped:
        _warn_if_unfinished(model, solver)
    return model
