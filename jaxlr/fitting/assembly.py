"""A finished fit as a `Model`, with its inference and what it should remember of its data."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from jaxlr.assess import remedies
from jaxlr.assess.collinearity import unreliable_effects
from jaxlr.assess.inference import Inference, infer
from jaxlr.assess.metrics import probabilities
from jaxlr.assess.profile import profiled
from jaxlr.fitting import provenance
from jaxlr.fitting.bootstrap import Intervals
from jaxlr.fitting.run import fit_all_rows
from jaxlr.fitting.trainer import Placed, Trainer
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.matrices import linear_scores, on_host_if_free
from jaxlr.model import Model
from jaxlr.solvers.firth import Firth
from jaxlr.solvers.protocol import Candidates
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.solution import Fits, Status
from jaxlr.type_aliases import DenseMatrix, PerColumn

if TYPE_CHECKING:
    from jaxlr.tables.population import Population

_OPTIMUM_TOL = 1e-4  # a hundredth of the distance from the optimum that earns a warning


def _optimum(trainer: Trainer, placed: Placed, candidate: Candidates, end: Fits) -> Fits:
    """What a descent could have reached."""
    exact = replace(trainer, solver=QuasiNewton(tol=_OPTIMUM_TOL))
    design = exact.design(on_host_if_free(placed.X), trainer.rules(placed.encoding))
    start = end.params if end.loss < np.log(2) else None
    return fit_all_rows(design, exact.solver, candidate._replace(learning_rate=None), start)


def _inference(
    trainer: Trainer, placed: Placed, candidate: Candidates, fits: Fits, optimum: Fits
) -> Inference:
    penalised, X = trainer.penalises(candidate), placed.X
    if not penalised and trainer.rebalances:
        return Inference(
            withheld="Class weights and undersampling misstate how much data there is."
        )
    if not penalised and is_jax(X := on_host_if_free(X)):
        return Inference(withheld="They are computed on the host. Pass X as a NumPy array.")
    data, design, firth = trainer.data, placed.design, trainer.solver == Firth()
    status = Status(int(optimum.status))
    if status == Status.SEPARATED:  # only far out, where a descent may not get, do the causes show
        fits = optimum
    coef = fits.coef[: X.shape[1]]
    inference = infer(
        cast(DenseMatrix, X),  # it reads blocks of rows, and `Sparse` makes each dense
        data.y,
        data.weights,
        coef,
        float(fits.intercept),
        trainer.fit_intercept,
        status=status,
        feature_names=placed.feature_names,
        sources=placed.encoding.sources if placed.encoding else (),
        penalised=penalised,
        firth=firth,
        sampling=data.sampling,
        offset=data.offset,
        held=design.at_bounds(coef),
    )
    if firth and inference.method == "wald" and not inference.withheld:
        return profiled(inference, design.unpenalised_problem(), design.to_points(fits.params))
    return inference


def _unreliable(trainer: Trainer, placed: Placed, coef: PerColumn, intercept: float) -> list[int]:
    data, encoding = trainer.data, placed.encoding
    if encoding is None or not trainer.fit_intercept:
        return []
    return unreliable_effects(
        placed.X,
        data.sampling.rescaled(data.weights),
        coef,
        data.with_offset(np.array(intercept)).mean(),
        encoding.sources,
        encoding.baselines(True),
        encoding.curves,
    )


def _population(
    trainer: Trainer, placed: Placed, coef: PerColumn, intercept: float
) -> "Population | None":
    data, encoding = trainer.data, placed.encoding
    if encoding is None:
        return None
    from jaxlr.tables.population import Population

    chances = probabilities(data.with_offset(linear_scores(placed.X, coef, intercept)))
    return Population.of(encoding, data.table, coef, data.y, data.weights, data.sampling, chances)


def as_model(
    trainer: Trainer,
    placed: Placed,
    candidate: Candidates,
    fits: Fits,
    intervals: Intervals | None,
    started: float,
) -> Model:
    """`started` is when the fit began, by `time.perf_counter`."""
    data, descends, width = trainer.data, trainer.solver.descends, placed.X.shape[1]
    optimum = _optimum(trainer, placed, candidate, fits) if descends else fits
    coef, intercept = fits.coef[:width], float(fits.intercept)
    if trainer.rebalances:
        intercept += float(trainer.base_rate_shift(np.ones((1, len(data))))[0])
    inference = _inference(trainer, placed, candidate, fits, optimum)
    mean, scale = (values[:width] for values in placed.design.mean_and_scale)
    outcome = {
        "loss": float(fits.loss),
        "optimum_loss": min(float(optimum.loss), float(fits.loss)) if descends else None,
        "steps": int(fits.steps),
        "status": Status(int(fits.status)).name.lower(),
        "rescued": bool(fits.rescued),
        "device": placed.design.rows.device,
    }
    rules = trainer.constraints.rules(placed.encoding)
    model = Model(
        coef=coef,
        intercept=intercept,
        feature_names=placed.feature_names,
        labels=data.labels,
        mean=mean,
        scale=scale,
        settings=provenance.settings(trainer, candidate, rules),
        training=outcome | provenance.run(data, placed.X, (mean, scale), started),
        inference=inference,
        target=data.target,
        encoding=placed.encoding,
        bootstrap=intervals,
        history=None if trainer.solver == Firth() else fits.history,
        unreliable=_unreliable(trainer, placed, coef, intercept),
        population=_population(trainer, placed, coef, intercept),
    )
    if not inference.withheld:
        return model
    withheld = remedies.untaken(inference.withheld, model)
    return replace(model, inference=replace(inference, withheld=withheld))
