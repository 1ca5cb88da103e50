"""`fit`: one model from arrays or a data frame."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.assess import remedies
from jaxlr.assess.collinearity import unreliable_effects
from jaxlr.assess.inference import Inference, infer
from jaxlr.assess.metrics import probabilities
from jaxlr.assess.profile import profiled
from jaxlr.errors import ConvergenceWarning, InputError, JaxlrWarning
from jaxlr.fitting import provenance
from jaxlr.fitting.bootstrap import bootstrap_intervals
from jaxlr.fitting.data import as_weights, feature_names
from jaxlr.fitting.design import FLOAT64, Design, place
from jaxlr.fitting.grid import as_candidates, as_values
from jaxlr.fitting.prepare import prepare
from jaxlr.fitting.run import MOST_LANES, run
from jaxlr.fitting.trainer import Trainer
from jaxlr.hosts.exchange import hosts_of
from jaxlr.kernels.arrays import is_jax, map_arrays
from jaxlr.kernels.matrices import as_matrix, as_offset, on_host_if_free, refuse_non_finite
from jaxlr.kernels.rows import ALL_ROWS, Outcomes
from jaxlr.kernels.threads import at_work
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Candidates, Solver, Watched, check_solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.settings import check_count
from jaxlr.solvers.solution import Fits, Status
from jaxlr.tables.options import ColumnOptions

if TYPE_CHECKING:
    from jax.sharding import Mesh

    from jaxlr.tables.encoding import Encoding
    from jaxlr.tables.population import Population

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
    mesh: "Mesh | None" = None,
    dtype: Any = None,
    columns: ColumnOptions | None = None,
    class_weight: str | None = None,
    undersample: float | None = None,
    bootstrap: int | None = None,
    log_every: int | None = None,
    seed: int = 0,
    groups: Any = None,
    counts: bool = False,
    auto_group: bool = True,
    offset: Any = None,
    penalty_factor: Any = None,
    bounds: Any = None,
) -> Model:
    """Fit one model, by minimising the weighted log loss + l2/2 |coef|^2 + l1 |coef|_1.

    Args:
        X: A NumPy, JAX or SciPy sparse matrix; or a data frame, whose columns are encoded.
        y: Any two values. Rows without a label are left out.
        l2: The L2 penalty, scikit-learn's 1 / C. It is 1 unless given, or 0 with `firth`.
        l1: The L1 penalty.
        solver: `QuasiNewton()`, the default, or a `Descent`.
        sample_weight: How much each row matters.
        standardize: Whether the penalties act on coefficients per standard deviation.
        positive: The label that counts as positive, if the labels do not show it.
        fit_intercept: Whether to fit an intercept, or hold it at zero.
        init: A `Model` or `Params` to start from.
        validation: (X, y), and then any weights and offset, for a `Descent` to record and stop on.
        firth: Whether to use Firth's method, which stays finite under separation.
        mesh: Devices to divide the rows among. If it spans processes, each passes its own rows.
        dtype: "float32" or "float64". By default float32 only for a float32 array.
        columns: Which columns of a data frame are used, and how.
        class_weight: "balanced" to weigh both classes alike. Probabilities keep the true base rate.
        undersample: The share of the negatives to train on, with the same correction.
        bootstrap: A number of refits, for the intervals in `Model.summary`.
        log_every: The epochs between a descent's log lines.
        seed: For resamples, undersampling and target encodings.
        groups: A label for each row, such as its customer. Inference takes a group as one case.
        counts: Whether each weight is a number of identical rows, and not an amount.
        auto_group: Whether to group a data frame's rows by an id column that repeats.
        offset: A known part of each row's logit.
        penalty_factor: What both penalties are multiplied by, for each column.
        bounds: (lower, upper) for the coefficients. For a data frame, this and `penalty_factor`
            may map column names to values.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> model = jaxlr.fit(X, y, l2=0)
    >>> round(model.intercept, 4), model.coef.round(4)
    (-2.6734, array([0.5941]))
    """
    hosts = hosts_of(mesh)
    with hosts.together(), at_work():
        solver = QuasiNewton() if solver is None else solver
        check_solver(solver, validation is not None)
        check_count("bootstrap", bootstrap, MOST_LANES)
        check_count("log_every", log_every)
        candidate = one_candidate((not firth) if l2 is None else l2, l1)
        if log_every and not solver.descends:
            raise InputError(
                "log_every counts epochs, so it has no effect without solver=Descent()."
            )
        if firth and (candidate.strength[0] or solver != QuasiNewton() or bootstrap or mesh):
            raise InputError(
                "Firth's fit takes no penalty, solver, bootstrap or mesh. Leave them out."
            )
        if hosts.many and validation is not None:
            raise InputError("validation does not work across processes. Use sweep with folds.")
        hosts.agree(
            penalties=candidate, bootstrap=bootstrap, log_every=log_every, auto_group=auto_group
        )

        solver, dtype = (Firth(), FLOAT64) if firth else (solver, dtype)
        trainer = prepare(
            X,
            y,
            solver,
            False,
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
        options: dict[str, Any] = {
            "validation": validation,
            "bootstrap": bootstrap,
            "log_every": log_every,
        }
        return fit_candidate(trainer, candidate, init=init, **options)


def one_candidate(l2: Any, l1: Any) -> Candidates:
    penalties = {"l2": as_values("l2", l2), "l1": as_values("l1", l1)}
    if any(values.size > 1 for values in penalties.values()):
        raise InputError("fit takes one value of each penalty. For several, use sweep.")
    return as_candidates(penalties)


def _start(init: Any, names: Sequence[str]) -> Params:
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
) -> Watched:
    lengths = (2, 3) if trainer.data.offset is None else (4,)
    if not isinstance(given, tuple | list) or len(given) not in lengths or trainer.rebalances:
        raise InputError(
            "validation must be (X, y) or (X, y, weights), without rebalancing. With an offset, "
            "it is (X, y, weights, offset)."
        )
    X = as_matrix(given[0]) if encoding is None else encoding.transform(given[0])[0]
    y, labelled = trainer.data.labels.encode(given[1])
    if X.shape != (len(y), design.width):
        raise InputError(f"The validation X is {X.shape}, not {(len(y), design.width)}.")
    refuse_non_finite(X, "The validation X")
    weights = as_weights(given[2] if len(given) > 2 else None, len(y)) * labelled
    if not weights.any():
        raise InputError("No validation row has both a label and a weight.")
    outcomes = Outcomes(y, weights, as_offset(given[3], len(y)) if len(given) > 3 else None)
    rows = place(X, outcomes, None, design.rows.units, design.rows.dtype, design.options)
    return Watched(rows, np.array([ALL_ROWS]))


def _padded(params: Params, design: Design) -> Params:
    """A table's design may have further columns, which only folds use."""
    return params._replace(coef=np.pad(params.coef, (0, design.width - len(params.coef))))


def fit_all_rows(
    design: Design,
    solver: Solver,
    candidate: Candidates,
    start: Params | None = None,
    **options: Any,
) -> Fits:
    """One lane, without the axes of folds and candidates."""
    start = start and _padded(start, design)
    fits = run(design, solver, candidate, np.array([ALL_ROWS]), start=start, **options)
    fits = map_arrays(lambda values: values[0, 0], fits)
    if not np.isfinite(fits.loss + fits.coef.sum() + fits.intercept):
        if solver.descends:
            raise InputError("Descent overflowed. Lower learning_rate, or standardise the columns.")
        raise InputError("The fit overflowed. Rescale X, or remove its absurdly large values.")
    return fits


def _optimum(
    trainer: Trainer, X: Any, encoding: "Encoding | None", candidate: Candidates, end: Fits
) -> Fits:
    """What a descent could have reached."""
    solver = QuasiNewton(tol=1e-4)
    design = replace(trainer, solver=solver).design(on_host_if_free(X), trainer.rules(encoding))
    start = end.params if end.loss < np.log(2) else None
    return fit_all_rows(design, solver, candidate._replace(learning_rate=None), start)


def _at_bounds(design: Design, coef: np.ndarray) -> list[int]:
    if design.given_rules.lower is None:
        return []
    bounds = design.given_rules.lower, design.given_rules.upper
    lower, upper = (np.atleast_2d(each)[ALL_ROWS, : len(coef)] for each in bounds)
    return np.flatnonzero((coef == lower) | (coef == upper)).tolist()


def _inference(
    trainer: Trainer,
    design: Design,
    X: Any,
    params: Params,
    optimum: Fits,
    names: Sequence[str],
    penalised: bool,
) -> Inference:
    if not penalised and trainer.rebalances:
        return Inference(
            withheld="Class weights and undersampling misstate how much data there is."
        )
    if not penalised and is_jax(X := on_host_if_free(X)):
        return Inference(withheld="They are computed on the host. Pass X as a NumPy array.")
    data, status = trainer.data, Status(int(optimum.status))
    if status == Status.SEPARATED:  # only far out, where a descent may not get, do the causes show
        params = Params(optimum.coef[: len(names)], optimum.intercept)
    arguments = data.y, data.weights, *params, trainer.fit_intercept
    firth = trainer.solver == Firth()
    inference = infer(
        X,
        *arguments,
        status=status,
        feature_names=names,
        penalised=penalised,
        firth=firth,
        sampling=data.sampling,
        offset=data.offset,
        held=_at_bounds(design, params.coef),
    )
    if firth and inference.method == "wald" and not inference.withheld:
        return profiled(
            inference, design.unpenalised_problem(), design.to_points(_padded(params, design))
        )
    return inference


def _unreliable(trainer: Trainer, X: Any, encoding: "Encoding | None", params: Params) -> list[int]:
    if encoding is None or not trainer.fit_intercept:
        return []
    weights = trainer.data.sampling.rescaled(trainer.data.weights)
    intercept = trainer.data.with_offset(np.array(params.intercept)).mean()
    return unreliable_effects(
        X,
        weights,
        params.coef,
        intercept,
        encoding.sources,
        encoding.baselines(True),
        encoding.curves,
    )


def _population(
    trainer: Trainer, X: Any, encoding: "Encoding | None", params: Params
) -> "Population | None":
    if encoding is None:
        return None
    from jaxlr.tables.population import Population

    data, weights, sampling = trainer.data, trainer.data.weights, trainer.data.sampling
    chances = probabilities(data.with_offset(X @ params.coef + params.intercept))
    return Population.of(encoding, data.features, params.coef, data.y, weights, sampling, chances)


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
        warnings.warn(remedies.untaken(message, model), ConvergenceWarning, stacklevel=4)
    elif model.inference.cause == "dependent":
        warnings.warn(str(model.inference.withheld), JaxlrWarning, stacklevel=4)


def fit_candidate(
    trainer: Trainer,
    candidate: Candidates,
    *,
    placed: "tuple[Encoding | None, Any, Design] | None" = None,
    init: Any = None,
    validation: Any = None,
    bootstrap: int | None = None,
    log_every: int | None = None,
    early_stopped: bool = False,
    fits: Fits | None = None,  # if that fit is made already
) -> Model:
    """Fit one candidate to all rows. `placed` is an encoding, its matrix and their design."""
    started, data, solver = time.perf_counter(), trainer.data, trainer.solver
    penalised = trainer.penalises(candidate)
    if placed is None:
        encoding = trainer.encoding(not penalised and trainer.fit_intercept)
        X = data.matrix(encoding)
        placed = encoding, X, trainer.design(X, trainer.rules(encoding))
    encoding, X, design = placed
    names = feature_names(encoding, X.shape[1])
    start = None if init is None else _start(init, names)
    data.hosts.agree(init=start)
    watched = (
        None if validation is None else _validation_rows(trainer, design, encoding, validation)
    )
    if fits is None:
        fits = fit_all_rows(design, solver, candidate, start, watched=watched, log_every=log_every)
    optimum = _optimum(trainer, X, encoding, candidate, fits) if solver.descends else fits
    least = min(float(optimum.loss), float(fits.loss)) if solver.descends else None
    intervals = None
    if bootstrap:
        # Resamples have no validation rows, so they train for as long as this fit did.
        refits = (
            solver
            if watched is None
            else solver.for_refit(candidate, map_arrays(lambda v: v[None], fits))
        )
        intervals = bootstrap_intervals(
            replace(trainer, solver=refits), X, encoding, candidate, bootstrap
        )

    coef, intercept, status = (
        fits.coef[: len(names)],
        float(fits.intercept),
        Status(int(fits.status)),
    )
    for j in _at_bounds(design, coef) if intervals else ():  # resamples pile up on the bound
        for ends in filter(None, (intervals, intervals and intervals.get("contrasts"))):
            ends["lower"][j] = ends["upper"][j] = None
    if trainer.rebalances:
        intercept += float(trainer.base_rate_shift(np.ones((1, len(data))))[0])
    inference = _inference(trainer, design, X, Params(coef, intercept), optimum, names, penalised)

    mean, scale = (values[: len(names)] for values in design.mean_and_scale)
    outcome = {
        "loss": float(fits.loss),
        "optimum_loss": least,
        "steps": int(fits.steps),
        "status": status.name.lower(),
        "rescued": bool(fits.rescued),
        "device": design.rows.device,
    }
    model = Model(
        coef=coef,
        intercept=intercept,
        feature_names=names,
        labels=data.labels,
        mean=mean,
        scale=scale,
        settings=provenance.settings(trainer, candidate, trainer.constraints.rules(encoding)),
        training=outcome | provenance.run(data, X, (mean, scale), started),
        inference=inference,
        target=data.target,
        encoding=encoding,
        bootstrap=intervals,
        history=None if solver == Firth() else fits.history,
        unreliable=_unreliable(trainer, X, encoding, Params(coef, intercept)),
        population=_population(trainer, X, encoding, Params(coef, intercept)),
    )
    if inference.withheld:
        withheld = remedies.untaken(inference.withheld, model)
        model = replace(model, inference=replace(inference, withheld=withheld))
    if not early_stopped:
        _warn_if_unfinished(model, solver)
    return model
