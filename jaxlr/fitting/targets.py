"""Several targets on one X as one design, whose row sets have labels of their own."""

from dataclasses import replace
from operator import itemgetter

import numpy as np

from jaxlr.fitting.cross_validation import Wave
from jaxlr.fitting.data import feature_names
from jaxlr.fitting.design import Design, RowSets
from jaxlr.fitting.folds import Folds, check_size
from jaxlr.fitting.run import run
from jaxlr.fitting.trainer import Placed, Trainer
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.matrices import Matrix
from jaxlr.kernels.rows import Outcomes
from jaxlr.solvers.solution import Fits


def _design(X: Matrix, trainers: list[Trainer], folds: list[Folds] | None, each: int) -> Design:
    """Each target has `each` row sets to train on: all its rows, and then its folds."""
    first, shape = trainers[0], (len(trainers), each, len(X))
    check_size(2 * each * len(trainers), len(X))
    weights = [trainer.row_weights for trainer in trainers]
    is_unweighted = all(((own == 0) | (own == 1)).all() for own in weights)
    train, held = np.zeros((2, *shape), np.uint8 if is_unweighted else first.data.dtype)
    y = np.zeros(shape, bool)
    offset = None if first.data.offset is None else np.zeros(len(X))
    for target, (trainer, own) in enumerate(zip(trainers, weights, strict=True)):
        rows = np.flatnonzero(trainer.data.labelled)
        y[target][:, rows], train[target, 0, rows] = trainer.data.y, own
        if folds is not None:
            train[target, 1:][:, rows] = folds[target].train * own
            held[target, 1:][:, rows] = folds[target].held * own
        if offset is not None:
            offset[rows] = trainer.data.offset
    train, held, by_set = (each.reshape(-1, len(X)) for each in (train, held, y))
    # Labels come in the order of `RowSets.stacked`. The first target stands in for all rows.
    labels = np.vstack([by_set[:1], by_set] + ([] if folds is None else [by_set]))
    sets = RowSets(train, None if folds is None else held, whole=train[0])
    design = Design.of(X, Outcomes(labels, None, offset), sets, first.data.dtype, first.options)
    return design.under(first.rules(None))


class Targets:
    def __init__(
        self, X: Matrix, trainers: list[Trainer], folds: list[Folds] | None = None
    ) -> None:
        self.trainers, self._folds = trainers, 0 if folds is None else len(folds[0].train)
        self._design = _design(X, trainers, folds, 1 + self._folds)

    def _full_sets(self, targets: list[int]) -> np.ndarray:
        """The row set of all rows of each."""
        return 1 + (1 + self._folds) * np.array(targets)

    def placed(self, target: int) -> Placed:
        """What describes one target's fit to all its rows."""
        moments = map_arrays(itemgetter(self._full_sets([target])), self._design.moments)
        design = replace(self._design, moments=moments)
        X = self.trainers[target].data.array
        return Placed(None, X, feature_names(None, X.shape[1]), design)

    def _run(self, targets: list[int], waves: list[Wave], on_folds: bool) -> list[Fits]:
        first, count = self.trainers[0], self._folds if on_folds else 1
        full_sets = self._full_sets(targets).repeat(count)
        fits = run(
            self._design,
            first.solver,
            waves[0].candidates,
            full_sets + np.tile(1 + np.arange(count), len(targets)) if on_folds else full_sets,
            start=map_arrays(lambda *each: np.concatenate(each), *(wave.start for wave in waves)),
            score=on_folds and not first.rebalances,
            full_sets=full_sets,
        )
        return [fits.take(slice(start, start + count)) for start in range(0, len(full_sets), count)]

    def fit(self, waves: dict[int, Wave], on_folds: bool) -> dict[int, Fits]:
        """Targets that ask for the same candidates run together."""
        alike: dict[tuple[bytes, bytes, bool], list[int]] = {}
        for target, (candidates, start) in waves.items():
            key = candidates.l2.tobytes(), candidates.strength.tobytes(), start is None
            alike.setdefault(key, []).append(target)
        results: dict[int, Fits] = {}
        for targets in alike.values():
            fits = self._run(targets, [waves[target] for target in targets], on_folds)
            results.update(zip(targets, fits, strict=True))
        return results
