"""A design matrix on its devices, and what the lanes that ran on it found."""

from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlr.errors import InputError
from jaxlr.kernels.columns import Units
from jaxlr.kernels.objective import Params, unpack
from jaxlr.kernels.placement import Layout
from jaxlr.kernels.rows import Rows
from jaxlr.solvers.loop import Progress
from jaxlr.solvers.solution import History
from jaxlr.tables.hosts import Scattered, own_rows, sample_rows
from jaxlr.training import programs
from jaxlr.training.programs import Candidates, Static

_BLOCK_CELLS = 2**16


class Fits(NamedTuple):
    """NumPy results in the units of X. Lanes lead: none for one fit, or (folds, candidates)."""

    coef: Any
    intercept: Any
    loss: Any
    steps: Any
    status: Any
    history: Any
    held_out_loss: Any = None


class Moments(NamedTuple):
    mean: np.ndarray
    scale: np.ndarray  # the population standard deviation


def linear_scores(X: Any, coef: np.ndarray, intercept: Any) -> np.ndarray:
    """X @ coef.T + intercept in float64, without a float64 copy of X."""
    if isinstance(X, Scattered):
        return X.hosts.concatenate(linear_scores(X.own, coef, intercept))
    X = np.asarray(X)
    with np.errstate(all="ignore"):  # callers look for what is not finite
        if X.dtype == np.float64 or X.size <= _BLOCK_CELLS:
            return X @ coef.T + intercept
        step = max(_BLOCK_CELLS // X.shape[1], 16)
        scores, block = np.empty(X.shape[:1] + coef.shape[:-1]), np.empty((step, X.shape[1]))
        for start in range(0, len(X), step):
            rows = X[start : start + step]
            block[: len(rows)] = rows
            np.matmul(block[: len(rows)], coef.T, out=scores[start : start + step])
        scores += intercept
        return scores


def refuse_non_finite(X: Any, name: str = "X") -> None:
    """Name the first NaN or infinity in X, if it has one."""
    X, hosts = own_rows(X)
    X = np.asarray(X)
    if len(bad := np.flatnonzero(~np.isfinite(X).all(axis=1))):
        column = int(np.argmin(np.isfinite(X[bad[0]])))
        raise InputError(
            f"{name}[{bad[0]}, {column}] is {X[bad[0], column]}, and {len(bad):,} of its rows hold "
            "a NaN or an infinity. Fill them, or train on a data frame, whose blanks are imputed."
        )
    hosts.check_in()


class Design:
    """X, y and weights, placed once. Use it inside the precision scope that made it.

    Zero columns bring X up to `padded_width`, so that other widths share its programs. Unless
    a solver shuffles them, rows may be held in `any_order`.
    """

    def __init__(
        self,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray,
        dtype: Any,
        static: Static,
        centre: bool,
        padded_width: int = 0,
        any_order: bool = False,
    ) -> None:
        self.X, self.weights, self.dtype, self.static = X, weights, np.dtype(dtype), static
        self.width: int = X.shape[1]
        own, self.hosts = own_rows(X)
        if padded_width > self.width:
            own = np.pad(np.asarray(own), ((0, 0), (0, padded_width - self.width)))
            X = self.hosts.matrix(own)
        # Rounding to float32 comes after this shift, or a timestamp would lose its last digits.
        self._shift = None
        if centre and self.dtype == np.float32 and X.dtype != self.dtype:
            sample = np.sort(sample_rows(X, np.s_[:: -(-len(X) // 63)]).astype(float), axis=0)
            self._shift = np.nan_to_num(sample[len(sample) // 2])
        self.layout = Layout.of(X, dtype, static.mesh, self.hosts.bounds, any_order)
        filler = sample_rows(X, np.s_[:1])[0] if self.hosts.many else None  # it may have no rows
        self.rows = self.layout.rows(own, y, weights, dtype, self._shift, filler)
        self.hosts.check_in()  # a compiled program would wait for a process that has failed
        self._survey()

    def _survey(self) -> None:
        """This sums every cell, so it doubles as the search for NaN."""
        self.surveyed = units, columns = programs.surveyed(self.static, self.rows)
        centre, gain, mean, variance = (
            np.asarray(part, np.float64) for part in (*units, columns.mean, columns.variance)
        )
        if not np.isfinite(variance).all():
            refuse_non_finite(self.X)
            raise InputError(
                f"X or the weights span more than {self.dtype} can square and sum. Remove the "
                'absurdly large values, or pass dtype="float64".'
            )
        self._units = Units(centre if self._shift is None else centre + self._shift, gain)
        own = slice(self.width)
        self.moments = Moments(
            (self._units.centre + mean / gain)[own], (np.sqrt(variance) / gain)[own]
        )

    def folded(self, uses: np.ndarray) -> Rows:
        return replace(self.rows, uses=self.layout.per_row(uses))

    def reweighted(self, uses: np.ndarray) -> "Design":
        """One fold as a design of its own, on the same placed X."""
        fold = copy(self)
        fold.rows = replace(self.rows, weight=self.layout.per_row(self.weights * uses, self.dtype))
        fold._survey()
        return fold

    def beside(self, X: Any, y: np.ndarray, weights: np.ndarray) -> Rows:
        """Other rows, placed like these, as a single fold."""
        layout = Layout.of(X, self.dtype, self.static.mesh)
        rows = layout.rows(X, y, weights, self.dtype, self._shift)
        return replace(rows, uses=layout.per_row(np.ones((1, len(y)), np.uint8)))

    def cast(self, candidates: Candidates) -> Candidates:
        return Candidates(*(v if v is None else np.asarray(v, self.dtype) for v in candidates))

    def placed(self, params: Params | None) -> Params:
        """`params` for the placed rows; zeros for None."""
        coef, intercept = np.zeros(self.rows.columns), 0.0
        if params is not None:
            coef[: self.width], intercept = params
        if self._shift is not None:
            intercept = intercept + coef @ self._shift
        intercept = intercept * self.static.fit_intercept
        return Params(np.asarray(coef, self.dtype), np.asarray(intercept, self.dtype))

    def fits(self, progress: Progress, history: History, held: Any = None) -> Fits:
        point, loss, steps, status, _ = progress
        with np.errstate(over="ignore", invalid="ignore"):  # a diverged lane
            params = self._units.to_params(unpack(np.asarray(point, np.float64)))
        fits = Fits(
            params.coef[..., : self.width], params.intercept, loss, steps, status, history, held
        )
        if point.ndim == 1:
            return jax.tree.map(np.asarray, fits)
        return jax.tree.map(lambda values: np.array(values).swapaxes(0, 1), fits)
