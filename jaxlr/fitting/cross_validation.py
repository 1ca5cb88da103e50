"""Fitting a grid on every fold, with all that is learned from data learned from that fold."""

from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlr.assess.metrics import SELECTION_METRICS
from jaxlr.errors import InputError
from jaxlr.fitting import grid as grids
from jaxlr.fitting.chunks import Chunk, merged
from jaxlr.fitting.data import feature_names
from jaxlr.fitting.design import Design
from jaxlr.fitting.folds import Folds
from jaxlr.fitting.run import check_lanes, run
from jaxlr.fitting.selection import is_past_its_best
from jaxlr.fitting.trainer import Placed, Trainer
from jaxlr.kernels.arrays import is_jax, map_arrays
from jaxlr.kernels.matrices import linear_scores
from jaxlr.kernels.units import Params
from jaxlr.solvers.protocol import Candidates, Watched
from jaxlr.solvers.solution import Fits
from jaxlr.tables.text import listing

if TYPE_CHECKING:
    from jaxlr.fitting.table_folds import TableFolds

# With fewer rows a column than this, the weakest penalties take most of a sweep's time.
_FEW_ROWS_PER_COLUMN, _MANY_COLUMNS = 10, 100
_FIRST_WAVE, _LATER_WAVES = (
    8,
    3,
)  # candidates: the best is seldom among the first, and two show a rise
_SCORED_CELLS = 2**24  # rows x candidates whose logits are held at one time


class Wave(NamedTuple):
    """Candidates to fit next, and where each fold starts."""

    candidates: Candidates
    start: Params | None = None


class CrossValidation:
    """`given` holds the grid's lists, as a product's axes or already `paired`.

    They are fitted in waves when results are first asked for, unless a caller has done so
    through `next_wave` and `add`. `metric` says when a default grid has gone far enough.
    """

    def __init__(
        self,
        trainer: Trainer,
        folds: Folds,
        given: grids.Lists,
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
        self.encoding = trainer.encoding(self.reference_level)
        self.X = data.matrix(self.encoding)
        self._rules = trainer.rules(self.encoding)
        self.feature_names = feature_names(self.encoding, self.X.shape[1])

        defaults = {
            "l2": lambda: grids.default_l2(
                trainer.weights, data.sampling.counts, self.X.shape[1], given["learning_rate"]
            ),
            "l1": lambda: grids.default_l1(self.design, *self.X.shape),
        }
        if paired:
            self.grid = {name: np.asarray(values) for name, values in given.items()}
        else:
            self.grid = grids.product(given, defaults)
        check_lanes(len(folds.train), len(self.grid["l2"]), self.X.shape[1])
        rows, width = self.X.shape
        is_dear = width > _MANY_COLUMNS and rows < _FEW_ROWS_PER_COLUMN * width
        is_default = any(p is None for p in penalties) and len(self.grid["l2"]) == grids.GRID_SIZE
        self._prunes = (
            is_dear and is_default and not (trainer.solver.descends or folds.hold_nothing_out)
        )
        # From the strongest penalty down, if the weakest may be left out.
        strengths = grids.as_candidates(self.grid).strength
        self._order = np.argsort(-strengths) if self._prunes else np.arange(len(strengths))
        self._waves: list[tuple[Chunk, Fits]] = []
        self._done, self._scores = 0, dict[str, np.ndarray]()

    @cached_property
    def _table(self) -> "TableFolds | None":
        """Each fold's own encoding, if they differ."""
        data = self.trainer.data
        if self.encoding is None or self.folds.hold_nothing_out:
            return None
        if data.table.is_plain and self._rules.unit is None:
            return None
        from jaxlr.fitting.table_folds import TableFolds

        return TableFolds(self.trainer, self.folds, self.encoding, self.reference_level)

    @cached_property
    def _shared(self) -> Design | None:
        """One design for all folds, if that is possible."""
        trainer, table, data = self.trainer, self._table, self.trainer.data
        if table is None:
            sets = None if self.folds.hold_nothing_out else self.folds.sets
            return trainer.design(self.X, self._rules, sets)
        # Appended rows would change a descent's batches, and have no place among processes.
        may_share = data.table.is_plain or not (trainer.solver.descends or data.hosts.many)
        shared = table.shared(self.X) if may_share else None
        return shared and trainer.design(shared[0], table.rules(trainer), shared[1])

    @cached_property
    def design(self) -> Design:
        """For a fit to all rows. It may have further columns, which are zero in those rows."""
        return self._shared or self.trainer.design(self.X, self._rules)

    @property
    def placed(self) -> Placed:
        return Placed(self.encoding, self.X, self.feature_names, self.design)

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
        parts, everyone = [], np.arange(len(candidates.l2))
        for fold, columns in enumerate(self._table.columns):
            rules = self.trainer.rules(self._table.encodings[fold])
            sets = map_arrays(itemgetter([fold]), self.folds.sets)
            own = start and Params(start.coef[fold][:, columns], start.intercept[fold])
            design = self.trainer.design(self._table.matrix(fold), rules, sets)
            fits = self._run(design, candidates, own)
            coef = np.zeros((*fits.loss.shape, len(self._table.names)))
            coef[..., columns] = fits.coef
            parts.append((Chunk(np.array([fold]), everyone), fits._replace(coef=coef)))
        return merged(parts, (len(parts), len(candidates.l2)))

    def next_wave(self) -> Wave | None:
        if self._done == len(self._order):
            return None
        candidates = grids.as_candidates(self.grid)
        if not self._prunes:
            return Wave(candidates)
        if not self._waves:
            return Wave(candidates.take(self._order[:_FIRST_WAVE]))
        _, last = self._waves[-1]
        start = Params(last.coef[:, -1:], last.intercept[:, -1:])
        return Wave(candidates.take(self._order[self._done :][:_LATER_WAVES]), start)

    def add(self, fits: Fits) -> None:
        """Take the results of `next_wave`. Once the scores are past their best, the grid ends."""
        folds, count = fits.loss.shape
        self._waves.append((Chunk(np.arange(folds), self._done + np.arange(count)), fits))
        self._done += count
        self._so_far = merged(self._waves, (folds, self._done))
        if not self._prunes:
            return
        sign = -1 if SELECTION_METRICS[self.metric].higher_is_better else 1
        costs = self._score("log_loss"), sign * self._score(self.metric)
        if self._done == len(self._order) or all(map(is_past_its_best, costs)):
            self._order = self._order[: self._done]
            places = self._order.argsort()
            self._so_far = self._so_far.take(np.s_[:, places])
            self.grid = {name: values[self._order[places]] for name, values in self.grid.items()}

    def finish(self) -> None:
        while wave := self.next_wave():
            self.add(self._fit(*wave))

    @cached_property
    def _base_rate_shift(self) -> np.ndarray:
        return self.trainer.base_rate_shift(self.folds.train)

    @property
    def fits(self) -> Fits:
        """With coefficients for the features of all rows, and intercepts at the true base rate."""
        self.finish()
        coef, intercept = self._so_far.coef, self._so_far.intercept
        intercept = intercept + self._base_rate_shift[:, None]
        return self._so_far._replace(coef=coef[..., : len(self.feature_names)], intercept=intercept)

    def held_out(
        self, fold: int, chosen: np.ndarray | int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A fold's validation rows: their labels, the `chosen` candidates' logits, and weights."""
        data, rows = self.trainer.data, np.flatnonzero(self.folds.held[fold])
        coef, intercept = self._so_far.coef[fold, chosen], self._so_far.intercept[fold, chosen]
        if self._table is None:
            X = (np.asarray(self.X) if is_jax(self.X) else self.X)[rows]
        else:
            X, coef = self._table.matrix(fold, rows), coef[..., self._table.columns[fold]]
        logits = linear_scores(X, coef, intercept + self._base_rate_shift[fold])
        return (
            data.y[rows],
            data.with_offset(logits.T, rows),
            data.weights[rows].astype(float) * self.folds.held[fold, rows],
        )

    def scores(self, metric: str) -> np.ndarray:
        """(folds, candidates). A lane that overflowed gets the worst score there is."""
        self.finish()
        if metric not in self._scores:
            self._scores[metric] = self._score(metric)
        return self._scores[metric]

    def _score(self, metric: str) -> np.ndarray:
        fits, (score, higher_is_better) = self._so_far, SELECTION_METRICS[metric]
        scores, worst = np.full(fits.loss.shape, np.nan), 0 if higher_is_better else np.inf
        if metric == "log_loss" and fits.held_out_loss is not None:
            scores[:] = fits.held_out_loss
        step = max(_SCORED_CELLS // len(self.trainer.data), 1)
        for fold, row in enumerate(scores):
            missing = np.flatnonzero(np.isnan(row))
            for chosen in (missing[start : start + step] for start in range(0, len(missing), step)):
                y, logits, weights = self.held_out(fold, chosen)
                row[chosen] = [
                    score(y, z, weights) if np.isfinite(z).all() else worst for z in logits
                ]
        return scores
