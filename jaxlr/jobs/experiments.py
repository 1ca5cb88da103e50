"""A list of descent experiments on one table."""

import time
import warnings
from dataclasses import dataclass

import numpy as np

from jaxlr.errors import ConvergenceWarning, InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.fit import fit_candidate
from jaxlr.fitting.grid import as_values
from jaxlr.fitting.trainer import Trainer
from jaxlr.jobs.descents import descent
from jaxlr.model import Model
from jaxlr.settings import Experiment
from jaxlr.solvers.descent import Descent
from jaxlr.solvers.protocol import Candidates


@dataclass(frozen=True)
class Outcome:
    """`parameters` are the intercept and coefficients, on the columns that it descended on."""

    name: str
    model: Model
    parameters: np.ndarray
    accuracy: float
    seconds: float


def _name(experiment: Experiment, solver: Descent) -> str:
    trial, size = experiment.trial, solver.batch_size
    kind = "full batch" if size is None else "stochastic" if size == 1 else f"mini-batch of {size}"
    rules = {
        "{:,} steps": solver.steps,
        "{:,} epochs": solver.epochs,
        "loss change < {:g}": solver.loss_tol,
        "batch " * (solver.judge == "batch") + "gradient < {:g}": solver.grad_tol,
    }
    parts = [
        "scaled" if trial.standardize else "raw",
        f"rate {solver.learning_rate:g}",
        kind,
        experiment.descent.optimizer,
        " or ".join(form.format(value) for form, value in rules.items() if value),
        trial.start_from and f"from experiment {trial.start_from}",
    ]
    return (f"{trial.name}: " if trial.name else "") + ", ".join(part for part in parts if part)


def _solver(number: int, experiment: Experiment) -> Descent:
    options, earlier = experiment.descent, experiment.trial.start_from
    if len(options.learning_rate) > 1 or options.search_rate or options.patience:
        raise InputError(f"Experiment {number} takes one learning rate, and no search or patience.")
    if earlier is not None and not 1 <= earlier < number:
        raise InputError(f"Experiment {number} can start only from an earlier one, not {earlier}.")
    as_values("l2", experiment.trial.l2)
    return descent(options, experiment.trial.seed)


def run_experiments(data: Dataset, experiments: list[Experiment]) -> list[Outcome]:
    solvers = [_solver(number, experiment) for number, experiment in enumerate(experiments, 1)]
    outcomes: list[Outcome] = []
    for experiment, solver in zip(experiments, solvers, strict=True):
        trial, started = experiment.trial, time.perf_counter()
        init = None if trial.start_from is None else outcomes[trial.start_from - 1].model
        # Falling short of the optimum is often an experiment's point; its outcome says how far.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = fit_candidate(
                Trainer(data, solver, trial.standardize),
                Candidates.one(trial.l2),
                init=init,
                log_every=experiment.descent.log_every,
            )
        seconds = time.perf_counter() - started
        parameters = np.append(model.intercept, model.coef)
        if trial.standardize:
            parameters = np.append(
                model.intercept + model.coef @ model.mean, model.coef * model.scale
            )
        right = (model.logits_and_notes(data.features)[0] >= 0) == data.y
        accuracy = float(np.average(right, weights=data.weights))
        outcomes.append(Outcome(_name(experiment, solver), model, parameters, accuracy, seconds))
    return outcomes
