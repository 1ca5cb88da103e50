"""`fit_each` and `sweep_each`: many targets on one X, as the lanes of shared passes."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from numbers import Integral
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting import grid as grids
from jaxlr.fitting.cross_validation import CrossValidation, Wave
from jaxlr.fitting.data import is_table
from jaxlr.fitting.design import Design, RowSets
from jaxlr.fitting.fit import fit, fit_candidate, one_candidate
from jaxlr.fitting.folds import Folds, as_folds, check_size
from jaxlr.fitting.prepare import prepare
from jaxlr.fitting.run import run
from jaxlr.fitting.sweep import (
    Sweep,
    best_candidate,
    choose_and_refit,
    refit,
    refit_start,
    sweep,
    with_warning,
)
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.matrices import as_matrix
from jaxlr.kernels.rows import Outcomes
from jaxlr.kernels.threads import at_work
from jaxlr.kernels.units import Params
from jaxlr.model import Model
from jaxlr.solvers.protocol import Solver, check_solver
from jaxlr.solvers.quasi_newton import QuasiNewton
from jaxlr.solvers.solution import Fits
from jaxlr.tables.text import printable

# With any of these, targets differ in more than their labels and rows, and are fitted in turn.
_OF_ONE_FIT = ("init", "validation", "firth", "bootstrap", "log_every", "mesh")
_OF_ONE_SWEEP = ("learning_rate", "options", "candidates", "mesh")
_MOST_MARKS = 2**27  # row sets x rows: further targets go in another batch


class _Labelling(NamedTuple):
    name: Any
    y: Any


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
        warnings.warn(f"{prefix}{each.message}", each.category, stacklevel=4)


def _for_each(targets: Sequence[_Labelling], act: Callable[..., Any], *others: Any) -> list[Any]:
    results = []
    for target, *own in zip(targets, *others, strict=True):
        with _naming(target):
            results.append(act(*own))
    return results


def _shares_passes(X: Any, solver: Solver, options: dict[str, Any], apart: Sequence[str]) -> bool:
    """A table's encoding depends on the target, and a descent's batches on its rows."""
    check_solver(solver, has_validation=False)
    return not (solver.descends or is_table(X) or options.keys() & set(apart))


class _Targets:
    """One design for several targets, each with row sets for all its rows and for its folds."""

    def __init__(self, X: Any, trainers: list[Trainer], folds: list[Folds] | None = None) -> None:
        self.trainers, first = trainers, trainers[0]
        self._folds = 0 if folds is None else len(folds[0].train)
        each = 1 + self._folds
        check_size(2 * each * len(trainers), len(X))
        weights = [trainer.row_weights for trainer in trainers]
        kind = np.uint8 if all(np.isin(own, (0, 1)).all() for own in weights) else first.data.dtype
        train, held = np.zeros((2, len(trainers), each, len(X)), kind)
        y = np.zeros((len(trainers), len(X)), bool)
        offset = None if first.data.offset is None else np.zeros(len(X))
        for place, (trainer, own) in enumerate(zip(trainers, weights, strict=True)):
            rows = np.flatnonzero(trainer.data.labelled)
            y[place, rows] = trainer.data.y
            for side, marks in enumerate((train, held)):
                uses = (
                    np.ones((1, len(rows)))
                    if folds is None
                    else np.pad(folds[place][:2][side], ((1, 0), (0, 0)), constant_values=1)
                )
                marks[place][:, rows] = uses * own
            if offset is not None:
                offset[rows] = trainer.data.offset
        train, held, y = train.reshape(-1, len(X)), held.reshape(-1, len(X)), y.repeat(each, axis=0)
        labels = np.vstack([y[:1], y, *[y] * bool(folds)])
        sets = RowSets(train, held if folds else None, whole=train[0])
        design = Design.of(X, Outcomes(labels, None, offset), sets, first.data.dtype, first.options)
        self._design = design.under(first.rules(None))

    def _wholes(self, targets: list[int]) -> np.ndarray:
        return 1 + (1 + self._folds) * np.array(targets)

    def placed(self, target: int) -> tuple[None, Any, Design]:
        """What describes one target's fit to all its rows."""
        moments = map_arrays(itemgetter(self._wholes([target])), self._design.moments)
        return None, self.trainers[target].data.features, replace(self._design, moments=moments)

    def fit(self, waves: dict[int, Wave], on_folds: bool) -> dict[int, Fits]:
        """Targets that ask for the same candidates run together."""
        alike: dict[bytes, list[int]] = {}
        for target, wave in waves.items():
            key = wave.candidates.l2.tobytes() + wave.candidates.strength.tobytes()
            alike.setdefault(key + bytes([wave.start is None]), []).append(target)
        results, first, count = {}, self.trainers[0], self._folds if on_folds else 1
        for targets in alike.values():
            wholes, (candidates, start) = self._wholes(targets).repeat(count), waves[targets[0]]
            sets = wholes + on_folds * (1 + np.arange(len(wholes)) % count)
            if start is not None:
                start = map_arrays(
                    lambda *each: np.concatenate(each), *(waves[t].start for t in targets)
                )
            score = on_folds and not first.rebalances
            fits = run(
                self._design,
                first.solver,
                candidates,
                sets,
                start=start,
                score=score,
                wholes=wholes,
            )
            for place, target in enumerate(targets):
                results[target] = map_arrays(
                    itemgetter(slice(place * count, (place + 1) * count)), fits
                )
        return results


def _in_batches(count: int, marks_each: int) -> list[slice]:
    size = max(_MOST_MARKS // marks_each, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def _lane(fits: Fits) -> Fits:
    return map_arrays(itemgetter((0, 0)), fits)


def fit_each(
    X: Any,
    Y: Any,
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

    >>> import jaxlr
    >>> models = jaxlr.fit_each([[1], [2], [3], [4]], [[0, 1], [0, 1], [1, 0], [1, 0]])
    >>> [round(float(model.coef[0]), 2) for model in models]
    [0.84, -0.84]
    """
    targets, solver = _targets(Y), QuasiNewton() if solver is None else solver
    labels = [target.y for target in targets]
    if not _shares_passes(X, solver, options, _OF_ONE_FIT):
        return _for_each(targets, partial(fit, X, l2=l2, l1=l1, solver=solver, **options), labels)
    X, wave, models = as_matrix(X), Wave(one_candidate(1 if l2 is None else l2, l1)), []
    with at_work():
        for some in _in_batches(len(targets), 2 * len(X)):
            prepared = partial(prepare, X, solver=solver, splits=False, **options)
            batch = _Targets(X, _for_each(targets[some], prepared, labels[some]))
            fits = batch.fit(dict.fromkeys(range(len(batch.trainers)), wave), on_folds=False)

            def finish(place: int, batch: _Targets = batch, fits: Any = fits) -> Model:
                given: dict[str, Any] = {"placed": batch.placed(place), "fits": _lane(fits[place])}
                return fit_candidate(batch.trainers[place], wave.candidates, **given)

            models += _for_each(targets[some], finish, range(len(fits)))
    return models


def _sweep_together(
    X: Any, targets: list[_Labelling], validations: list[CrossValidation], one_standard_error: bool
) -> list[Sweep]:
    batch = _Targets(
        X, [each.trainer for each in validations], [each.folds for each in validations]
    )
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
        last_fit = partial(refit, placed=batch.placed(place), fits=_lane(refits[place]))
        return with_warning(choose_and_refit(validations[place], one_standard_error, last_fit))

    return _for_each(targets, finish, range(len(targets)))


def sweep_each(
    X: Any,
    Y: Any,
    *,
    l2: Any = None,
    l1: Any = 0.0,
    solver: Solver | None = None,
    folds: Any = 5,
    metric: str = "log_loss",
    one_standard_error: bool = False,
    **options: Any,
) -> list[Sweep]:
    """A sweep for each column of Y, equal to what `sweep` gives for it.

    Args:
        X, Y: As for `fit_each`.
        l2, l1, solver, folds, metric, one_standard_error, options: As for `sweep`.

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

    def planned(y: Any) -> CrossValidation:
        trainer = prepare(X, y, chosen, isinstance(folds, Integral), **options)
        return CrossValidation(
            trainer, as_folds(folds, trainer.data, trainer.seed), grid, False, metric
        )

    with at_work():
        for some in _in_batches(len(targets), 12 * len(X)):
            validations = _for_each(targets[some], planned, labels[some])
            if len({len(each.folds.train) for each in validations}) > 1:
                raise InputError("Every fold needs some labelled rows of every target.")
            results += _sweep_together(X, targets[some], validations, one_standard_error)
    return results
