"""Fitting a grid on every fold, with all that is learned from data learned from that fold."""

from collections.abc import Mapping
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.assess.metrics import SELECTION_METRICS
from jaxlr.errors import InputError
from jaxlr.fitting import grid as grids
from jaxlr.fitting.data import feature_names
from jaxlr.fitting.design import Design
from jaxlr.fitting.folds import Folds
from jaxlr.fitting.run import check_lanes, merged, run
from jaxlr.fitting.selection import is_past_its_best
from jaxlr.fitting.trainer import Trainer
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.units import Params
from jaxlr.matrices import linear_scores
from jaxlr.solvers.protocol import Candidates, Watched
from jaxlr.solvers.solution import Fits
from jaxlr.tables.text import listing

if TYPE_CHECKING:
    from jaxlr.fitting.table_folds import TableFolds

# With fewer rows a column than this, the weakest penalties take most of a sweep's time.
_FEW_ROWS_PER_COLUMN, _MANY_COLUMNS = 10, 100
_FIRST_WAVE, _LATER_WAVES = 8, 3  # candidates


class CrossValidation:
    """`given` holds the grid's lists, as a product's axes or already `paired`.

    Making one fits them all. `metric` says when a default grid has gone far enough.
    """

    def __init__(
        self,
        trainer: Trainer,
        folds: Folds,
        given: Mapping[str, Any],
        paired: bool = False,
        metric: str = "log_loss",
    ) -> None:
        if getattr(trainer.solver, "patience", None) and not folds.hold_nothing_out:
            folds = folds.with_watched_rows(trainer.data, trainer.seed)
        self.trainer, self.folds, self.metric, data = trainer, folds, metric, trainer.data
        if metric not in SELECTION_METRICS:
            raise InputError(
                f"Unknown metric {metric!r}. Choose from {listing([*SELECTION_METRICS])}."
            )
        if (
            metric in ("roc_auc", "average_precision")
            and not data.has_both_classes(folds.held).all()
        ):
            raise InputError(
                f"{metric} needs both classes among each fold's validation rows. Use fewer folds, "
                "or log_loss."
            )
        if given.get("learning_rate") is not None and not trainer.solver.descends:
            raise InputError(
                "QuasiNewton has no learning_rate. Pass solver=Descent(), or no solver."
            )
        penalties = [given[name] for name in ("l1", "l2")]
        unpenalised = all(p is not None and not np.any(p) for p in penalties)
        self.reference_level = unpenalised and trainer.fit_intercept
        self.encoding = data.encoding(1, self.reference_level, trainer.seed)
        self.X = data.matrix(self.encoding)
        self._rules = trainer.rules(self.encoding)
        self.feature_names = feature_names(self.encoding, self.X.shape[1])
        self._table, self._shared = self._share_passes()

        defaults = {
            "l2": lambda: grids.default_l2(
                trainer.weights, data.sampling.counts, self.X.shape[1], given["learning_rate"]
            ),
            "l1": lambda: grids.default_l1(self.design, *self.X.shape),
        }
        self.grid = dict(given) if paired else grids.product(given, defaults)
        check_lanes(len(folds.train), len(self.grid["l2"]), self.X.shape[1])
        rows, width = self.X.shape
        is_dear = width > _MANY_COLUMNS and rows < _FEW_ROWS_PER_COLUMN * width
        is_default = any(p is None for p in penalties) and len(self.grid["l2"]) == grids.GRID_SIZE
        if is_dear and is_default and not (trainer.solver.descends or folds.hold_nothing_out):
            self._fit_until_past_the_best(metric)
        else:
            self._fits = self._fit(grids.as_candidates(self.grid))

    def _share_passes(self) -> "tuple[TableFolds | None, Design | None]":
        """Each fold's own encoding, if they differ; and one design for all folds, if possible."""
        trainer, folds, data = self.trainer, self.folds, self.trainer.data
        if folds.hold_nothing_out:
            return None, trainer.design(self.X, self._rules)
        if self.encoding is None or (data.features.is_plain and self._rules.unit is None):
            return None, trainer.design(self.X, self._rules, folds.sets)
        from jaxlr.fitting.table_folds import TableFolds

        table = TableFolds(data, folds, self.encoding, self.reference_level)
        # Appended rows would change a descent's batches, and have no place among processes.
        may_share = data.features.is_plain or not (trainer.solver.descends or data.hosts.many)
        shared = table.shared(self.X) if may_share else None
        return table, shared and trainer.design(shared[0], table.rules(trainer), shared[1])

    @cached_property
    def design(self) -> Design:
        """For a fit to all rows. It may have further columns, which are zero in those rows."""
        return self._shared or self.trainer.design(self.X, self._rules)

    def _run(self, design: Design, candidates: Candidates, start: Params | None) -> Fits:
        solver, watched = self.trainer.solver, None
        if getattr(solver, "patience", None):
            watched = Watched(design.rows, design.watched_sets)
        score = not self.trainer.rebalances
        return run(design, solver, candidates, start=start, score=score, watched=watched)

    def _fit(self, candidates: Candidates, start: Params | None = None) -> Fits:
        if self._shared is not None:
            return self._run(self._shared, candidates, start)
        assert self._table is not None
        parts = []
        for fold, columns in enumerate(self._table.columns):
            rules = self.trainer.rules(self._table.encodings[fold])
            sets = map_arrays(itemgetter([fold]), self.folds.sets)
            own = start and Params(start.coef[fold][:, columns], start.intercept[fold])
            design = self.trainer.design(self._table.matrix(fold), rules, sets)
            fits = self._run(design, candidates, own)
            coef = np.zeros((*fits.loss.shape, len(self._table.names)))
            coef[..., columns] = fits.coef
            parts.append((slice(fold, fold + 1), fits._replace(coef=coef)))
        return merged(parts, (len(parts), len(candidates.l2)))

    def _fit_until_past_the_best(self, metric: str) -> None:
        """From the strongest penalty down. The grid loses those that are left."""
        candidates, folds = grids.as_candidates(self.grid), len(self.folds.train)
        order = np.argsort(-candidates.strength)
        sign = -1 if SELECTION_METRICS[metric].higher_is_better else 1
        parts: list[tuple[Any, Fits]] = []
        done, start = 0, None
        while done < len(order):
            wave = slice(
                done, done := min(done + (_LATER_WAVES if done else _FIRST_WAVE), len(order))
            )
            fits = self._fit(candidates.take(order[wave]), start)
            parts.append((np.s_[:, wave], fits))
            self._fits, start = (
                merged(parts, (folds, done)),
                Params(fits.coef[:, -1:], fits.intercept[:, -1:]),
            )
            if is_past_its_best(self.scores("log_loss")) and is_past_its_best(
                sign * self.scores(metric)
            ):
                break
        places = order[:done].argsort()
        self._fits = map_arrays(lambda values: values[:, places], self._fits)
        self.grid = {name: values[order[places]] for name, values in self.grid.items()}

    @cached_property
    def _base_rate_shift(self) -> np.ndarray:
        return self.trainer.base_rate_shift(self.folds.train)

    @property
    def fits(self) -> Fits:
        """With coefficients for the features of all rows, and intercepts at the true base rate."""
        coef, intercept = self._fits.params
        intercept = intercept + self._base_rate_shift[:, None]
        return self._fits._replace(coef=coef[..., : len(self.feature_names)], intercept=intercept)

    def held_out(self, fold: int, chosen: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A fold's validation rows: their labels, the `chosen` candidates' logits, and weights."""
        data, rows = self.trainer.data, np.flatnonzero(self.folds.held[fold])
        coef, intercept = (part[fold, chosen] for part in self._fits.params)
        if self._table is None:
            X = (self.X if data.hosts.many else np.asarray(self.X))[rows]
        else:
            X, coef = self._table.matrix(fold, rows), coef[..., self._table.columns[fold]]
        logits = linear_scores(X, coef, intercept + self._base_rate_shift[fold])
        return (
            data.y[rows],
            logits.T,
            data.weights[rows].astype(float) * self.folds.held[fold, rows],
        )

    def scores(self, metric: str) -> np.ndarray:
        """(folds, candidates). A lane that overflowed gets the worst score there is."""
        fits, (score, higher_is_better) = self._fits, SELECTION_METRICS[metric]
        scores, worst = np.full(fits.loss.shape, np.nan), 0 if higher_is_better else np.inf
        if metric == "log_loss" and fits.held_out_loss is not None:
            scores[:] = fits.held_out_loss
        step = max(2**24 // len(self.trainer.data), 1)
        for fold, row in enumerate(scores):
            missing = np.flatnonzero(np.isnan(row))
            for chosen in (missing[start : start + step] for start in range(0, len(missing), step)):
                y, logits, weights = self.held_out(fold, chosen)
                row[chosen] = [
                    score(y, z, weights) if np.isfinite(z).all() else worst for z in logits
                ]
        return scores
