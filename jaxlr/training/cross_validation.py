"""Fitting a grid on every fold, with all that is learned from data learned from that fold."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlr.assess.metrics import SELECTION_METRICS
from jaxlr.errors import InputError
from jaxlr.solvers.descent import Descent
from jaxlr.training import grid as grids
from jaxlr.training import programs
from jaxlr.training.chunks import check_lanes, run_lanes
from jaxlr.training.dataset import feature_names
from jaxlr.training.design import Design, Fits, linear_scores
from jaxlr.training.folds import Folds
from jaxlr.training.trainer import Trainer

if TYPE_CHECKING:
    from jaxlr.tables.encoding import Encoding


class CrossValidation:
    """`given` holds the grid's lists, as a product's axes or already `paired`."""

    def __init__(
        self, trainer: Trainer, folds: Folds, given: Mapping[str, Any], paired: bool = False
    ) -> None:
        self.trainer, self.folds, data = trainer, folds, trainer.data
        if given.get("learning_rate") is not None and not isinstance(trainer.solver, Descent):
            raise InputError(
                "QuasiNewton has no learning_rate. Pass solver=Descent(), or no solver."
            )
        penalties = [given[name] for name in ("l1", "l2")]
        unpenalised = all(p is not None and not np.any(p) for p in penalties)
        self.reference_level = unpenalised and trainer.fit_intercept

        encoding = data.encoding(1, self.reference_level, trainer.seed)
        # Fills and levels differ between folds; a table of complete numbers has neither.
        self._encodings: list[Encoding | None] = []
        if data.is_table and not data.features.is_plain:
            self._encodings = [
                data.encoding(uses, self.reference_level, trainer.seed) for uses in folds.train
            ]
        X = data.matrix(encoding)
        # One width for all folds, so that one program serves them.
        self._width = max([X.shape[1], *(len(own.sources) for own in self._encodings if own)])
        self.feature_names = feature_names(encoding, X.shape[1])
        with trainer.precision():
            self.whole = encoding, X, trainer.design(X, self._width)
            defaults = {
                "l2": lambda: grids.default_l2(trainer.weights, X.shape[1], given["learning_rate"]),
                "l1": lambda: grids.default_l1(_zeroing_penalty(self.whole[2]), *X.shape),
            }
            self.grid = dict(given) if paired else grids.product(given, defaults)
        self.has_l1 = bool(self.grid["l1"].any())
        check_lanes(len(folds.train), len(self.grid["l2"]), self._width)

    @cached_property
    def _own_fits(self) -> Fits:
        """Each fold's fits, on that fold's own features."""
        trainer, (train, held) = self.trainer, self.folds
        candidates, shift = grids.as_candidates(self.grid), trainer.base_rate_shift(train)

        def run(design: Design, some: slice) -> Fits:
            sides = train[some, trainer.kept], held[some, trainer.kept]
            fits = run_lanes(design, *sides, candidates, trainer.solver, not trainer.rebalances)
            spare = (0, 0), (0, 0), (0, self._width - design.width)
            return fits._replace(coef=np.pad(fits.coef, spare))

        with trainer.precision():
            parts = [
                run(
                    trainer.design(trainer.data.matrix(own, train[f]), self._width), slice(f, f + 1)
                )
                for f, own in enumerate(self._encodings)
            ] or [run(self.whole[2], slice(None))]
        fits: Fits = jax.tree.map(lambda *each: np.concatenate(each), *parts)
        return fits._replace(intercept=fits.intercept + shift[:, None])

    @cached_property
    def fits(self) -> Fits:
        """The same, with coefficients matched by name to the features of all rows."""
        own = self._own_fits
        if not self._encodings:
            return own
        place = {name: index for index, name in enumerate(self.feature_names)}
        coef = np.zeros((*own.intercept.shape, len(place)))
        for fold, encoding in enumerate(self._encodings):
            for index, name in enumerate(feature_names(encoding, 0)):
                if name in place:
                    coef[fold, :, place[name]] = own.coef[fold, :, index]
        return own._replace(coef=coef)

    def held_out(self, fold: int, chosen: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A fold's validation rows: their labels, the `chosen` candidates' logits, and weights."""
        data, fits = self.trainer.data, self._own_fits
        rows = np.flatnonzero(self.folds.held[fold])
        if self._encodings and (encoding := self._encodings[fold]):
            X = encoding.transform(data.features.take(rows))[0]
        else:
            X = self.whole[1][rows]
        logits = linear_scores(
            X, fits.coef[fold, chosen, : X.shape[1]], fits.intercept[fold, chosen]
        )
        return (
            data.y[rows],
            logits.T,
            data.weights[rows].astype(float) * self.folds.held[fold, rows],
        )

    def scores(self, metric: str) -> np.ndarray:
        """(folds, candidates). A lane that overflowed gets the worst score there is."""
        fits, (score, higher_is_better) = self._own_fits, SELECTION_METRICS[metric]
        scores = np.full(fits.loss.shape, np.nan)
        if metric == "log_loss" and fits.held_out_loss is not None:
            scores[:] = fits.held_out_loss
        for fold, row in enumerate(scores):
            missing = np.flatnonzero(np.isnan(row))
            step = max(2**24 // len(self.trainer.data), 1)
            for chosen in (missing[start : start + step] for start in range(0, len(missing), step)):
                y, logits, weights = self.held_out(fold, chosen)
                row[chosen] = [
                    score(y, z, weights)
                    if np.isfinite(z).all()
                    else 0
                    if higher_is_better
                    else np.inf
                    for z in logits
                ]
        return scores


def _zeroing_penalty(design: Design) -> float:
    penalty = float(programs.zeroing_penalty(design.static, design.rows, design.surveyed))
    return penalty * (1 + 32 * float(np.finfo(design.dtype).eps))  # past rounding, so that it holds
