"""A list of descent experiments on one table."""

from jaxlr.errors import InputError
from jaxlr.fitting.data import Dataset
from jaxlr.fitting.descent_comparison import Comparison, timed_descent
from jaxlr.fitting.grid import as_values
from jaxlr.fitting.trainer import Trainer
from jaxlr.jobs.descents import descent
from jaxlr.jobs.settings import Experiment
from jaxlr.solvers.descent import Descent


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
        *(f"{name} {value:g}" for name, value in solver.options.items()),
        " or ".join(form.format(value) for form, value in rules.items() if value),
        trial.start_from and f"from experiment {trial.start_from}",
    ]
    return (f"{trial.name}: " if trial.name else "") + ", ".join(part for part in parts if part)


def _solver(number: int, experiment: Experiment) -> Descent:
    options, earlier = experiment.descent, experiment.trial.start_from
    if len(options.learning_rate) > 1 or options.search_rate or options.patience:
        raise InputError(f"Experiment {number} takes one learning rate, and no search or patience.")
    if lists := [name for name, values in options.optimizer_options.items() if len(values) > 1]:
        raise InputError(f"Experiment {number} takes one value of {lists[0]}.")
    if earlier is not None and not 1 <= earlier < number:
        raise InputError(f"Experiment {number} can start only from an earlier one, not {earlier}.")
    as_values("l2", experiment.trial.l2)
    return descent(options, experiment.trial.seed)


def run_experiments(data: Dataset, experiments: list[Experiment]) -> Comparison:
    solvers = [_solver(number, experiment) for number, experiment in enumerate(experiments, 1)]
    outcomes = Comparison()
    for experiment, solver in zip(experiments, solvers, strict=True):
        trial, log_every = experiment.trial, experiment.descent.log_every
        init = None if trial.start_from is None else outcomes[trial.start_from - 1].model
        name, trainer = _name(experiment, solver), Trainer(data, solver, trial.standardize)
        outcomes.append(timed_descent(name, trainer, trial.l2, init=init, log_every=log_every))
    return outcomes
