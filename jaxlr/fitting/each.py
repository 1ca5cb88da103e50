"""`fit_each` and `sweep_each`: many targets on one X, as the lanes of shared passes."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.errors import InputError, warn
from jaxlr.fitting import grid as grids
from jaxlr.fitting.cross_validation import CrossValidation, Wave
from jaxlr.fitting.data import is_table
from jaxlr.fitting.final_fit import fit_candidate
from jaxlr.fitting.fit import fit
from jaxlr.fitting.folds import FoldsLike, as_folds
from jaxlr.fitting.prepare import SharedArguments, prepare
from jaxlr.fitting.refit import best_candidate, choose_and_refit, refit, refit_start
from jaxlr.fitting.sweep import sweep
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.fitting.targets import Targets
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.matrices import Matrix, as_matrix
from jaxlr.kernels.threads import thread_pool
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.protocol import Candidates, Solver, check_solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.tables.text import printable
from jaxlr.type_aliases import Features

Item = TypeVar("Item")
Result = TypeVar("Result")

# With any of these, targets differ in more than their labels and rows, and are fitted in turn.
_OF_ONE_FIT = ("init", "validation", "firth", "bootstrap", "log_every", "mesh")
_OF_ONE_SWEEP = ("learning_rate", "options", "candidates", "mesh")
_MOST_MARKS = 2**27  # row sets x rows: further targets go in another batch


class _Labelling(NamedTuple):
    name: object
    y: ArrayLike


def _targets(Y: Any) -> list[_Labelling]:
    if is_table(Y):
        from jaxlr.tables.frames import as_frame

        targets = [_Labelling(name, column) for name, column in as_frame(Y).items()]
    else:
        try:
            Y = Y.toarray() if hasattr(Y, "toarray") else np.asarray(Y)
        except ValueError:
            Y = np.zeros(0)
        targets = [_Labelling(*pair) for pair in enumerate(Y.T)] if Y.ndim == 2 else []
    if not targets:
        raise InputError("Y must be (rows, targets), with at least one target.")
    return targets


@contextmanager
def _naming(target: _Labelling) -> Iterator[None]:
    """Errors and warnings say which target they are about."""
    prefix = printable(f"Target {target.name!r}: ")
    try:
        with warnings.catch_warnings(record=True, action="always") as warned:
            yield
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None
    for each in warned:
        warn(f"{prefix}{each.message}", each.category)


def _for_each(
    targets: Sequence[_Labelling], act: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    results = []
    for target, item in zip(targets, items, strict=True):
        with _naming(target):
            results.append(act(item))
    return results


def _shares_passes(
    X: Features, solver: Solver, options: Mapping[str, object], apart: Sequence[str]
) -> bool:
    """A table's encoding depends on the target, and a descent's batches on its rows."""
    check_solver(solver, has_validation=False)
    return not (solver.descends or is_table(X) or options.keys() & set(apart))


def _in_batches(count: int, marks_each: int) -> list[slice]:
    size = max(_MOST_MARKS // marks_each, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def _fit_together(
    X: Matrix, targets: list[_Labelling], trainers: list[Trainer], candidate: Candidates
) -> list[Model]:
    batch, places = Targets(X, trainers), range(len(targets))
    fits = batch.fit(dict.fromkeys(places, Wave(candidate)), on_folds=False)

    def finish(place: int) -> Model:
        placed, own = batch.placed(place), fits[place].take((0, 0))
        return fit_candidate(trainers[place], candidate, placed=placed, fits=own)

    return _for_each(targets, finish, places)


def fit_each(
    X: Features,
    Y: Features,
    *,
    l2: float | None = None,
    l1: float = 0.0,
    solver: Solver | None = None,
    **options: Any,
) -> list[Model]:
    """A model for each column of Y, equal to what `fit` gives for it.

    Args:
        X: The features. Targets share every pass over an array or a sparse matrix.
        Y: An array or data frame of (rows, targets). A missing label leaves that row out for
            that target.
        l2, l1, solver, options: As for `fit`.

    Returns:
        The models, in the order of the targets.

    >>> import jaxlr
    >>> models = jaxlr.fit_each([[1], [2], [3], [4]], [[0, 1], [0, 1], [1, 0], [1, 0]])
    >>> [round(float(model.coef[0]), 2) for model in models]
    [0.84, -0.84]
    """
    targets, solver = _targets(Y), QuasiNewton() if solver is None else solver
    labels = [target.y for target in targets]
    if not _shares_passes(X, solver, options, _OF_ONE_FIT):
        return _for_each(targets, partial(fit, X, l2=l2, l1=l1, solver=solver, **options), labels)
    X, candidate = as_matrix(X), grids.one_candidate(1 if l2 is None else l2, l1)
    models, prepared = [], partial(prepare, X, solver=solver, given=SharedArguments(**options))
    with thread_pool():
        for some in _in_batches(len(targets), 2 * len(X)):
            trainers = _for_each(targets[some], prepared, labels[some])
            models += _fit_together(X, targets[some], trainers, candidate)
    return models


def _sweep_together(
    X: Matrix,
    targets: list[_Labelling],
    validations: list[CrossValidation],
    one_standard_error: bool,
) -> list[Sweep]:
    batch = Targets(X, [each.trainer for each in validations], [each.folds for each in validations])
    while waves := {i: wave for i, each in enumerate(validations) if (wave := each.next_wave())}:
        for place, fits in batch.fit(waves, on_folds=True).items():
            validations[place].add(fits)
    for place, validation in enumerate(validations):
        best = best_candidate(validation, one_standard_error)
        start = refit_start(validation, best)
        start = start and Params(*(np.asarray(part)[None, None] for part in start))
        waves[place] = Wave(grids.as_candidates(validation.grid).take([best]), start)
    refits = batch.fit(waves, on_folds=False)

    def finish(place: int) -> Sweep:
        last_fit = partial(refit, placed=batch.placed(place), fits=refits[place].take((0, 0)))
        return choose_and_refit(
            validations[place], one_standard_error, last_fit, warns_of_failure=True
        )

    return _for_each(targets, finish, range(len(targets)))


def sweep_each(
    X: Features,
    Y: Features,
    *,
    l2: ArrayLike | None = None,
    l1: ArrayLike | None = 0.0,
    solver: Solver | None = None,
    folds: FoldsLike = 5,
    metric: str = "log_loss",
    one_standard_error: bool = False,
    **options: Any,
) -> list[Sweep]:
    """A sweep for each column of Y, equal to what `sweep` gives for it.

    Args:
        X, Y: As for `fit_each`.
        l2, l1, solver, folds, metric, one_standard_error, options: As for `sweep`.

    Returns:
        The sweeps, in the order of the targets.

    >>> import jaxlr, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> results = jaxlr.sweep_each(X, X > 0, l2=[1.0])
    >>> [int(result.model.coef.argmax()) for result in results]
    [0, 1]
    """
    targets, chosen = _targets(Y), QuasiNewton() if solver is None else solver
    labels, results = [target.y for target in targets], []
    folds = list(folds) if isinstance(folds, Iterator) else folds  # each target reads them
    if not _shares_passes(X, chosen, options, _OF_ONE_SWEEP):
        options |= {"l2": l2, "l1": l1, "solver": solver, "folds": folds, "metric": metric}
        own = partial(sweep, X, one_standard_error=one_standard_error, **options)
        return _for_each(targets, own, labels)
    X, grid = as_matrix(X), {"learning_rate": None, "l1": l1, "l2": l2}

    def planned(y: ArrayLike) -> CrossValidation:
        trainer = prepare(X, y, chosen, SharedArguments(**options), isinstance(folds, Integral))
        return CrossValidation(
            trainer, as_folds(folds, trainer.data, trainer.seed), grid, False, metric
        )

    with thread_pool():
        for some in _in_batches(len(targets), 12 * len(X)):
            validations = _for_each(targets[some], planned, labels[some])
            if len({len(each.folds.train) for each in validations}) > 1:
                raise InputError("Every fold needs some labelled rows of every target.")
            results += _sweep_together(X, targets[some], validations, one_standard_error)
    return results
