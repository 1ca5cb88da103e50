"""Firth's fit: maximise log likelihood + log det(information) / 2, finite under separation."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self

import numpy as np

from jaxlr.errors import InputError
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import Array, map_arrays
from jaxlr.solvers.problem import Problem
from jaxlr.solvers.protocol import Batch, Candidates
from jaxlr.solvers.solution import Ending, Fits, Status
from jaxlr.system.progress import Progress

MAX_COLUMNS = 2000  # each step forms two n x n matrices from all rows
_MAX_STEPS = 2000  # most fits take ten, but near separation each step gains little
_TOLERANCE = 1e-9  # on the length of a step, in standard errors
_SHORT = 1e-4  # a step of this length changes the cost by less than its rounding may
_SINGULAR = 1e-12  # an eigenvalue below this share of the largest is round-off


class LocalModel(NamedTuple):
    """A point, and the quadratic model of the cost there. Vectors are in a basis's coordinates."""

    place: np.ndarray
    cost: float  # minus the penalised log likelihood
    log_loss: float
    slope: np.ndarray
    curvature: np.ndarray


class PenalisedLikelihood:
    """Of one lane, in a `basis` of uncorrelated directions. Repeated columns share an effect."""

    def __init__(self, problem: Problem) -> None:
        self.problem, mean = problem, problem.mean[0]
        gram = 4 * self._total(sums.hessian, 0 * mean)[0] / problem.total[0]
        unit = problem.free[0] / np.sqrt(np.where(problem.free[0], problem.spread[0], 1))
        standardising = np.diag(unit)
        standardising[-1] -= mean * unit
        values, vectors = np.linalg.eigh(standardising.T @ gram @ standardising)
        kept = values > _SINGULAR * values.max(initial=1)
        self.basis = standardising @ (vectors[:, kept] / np.sqrt(values[kept]))

    def _total(self, kernel: sums.Kernel, *arguments: Array) -> list[np.ndarray]:
        lane = (each[None] for each in arguments)
        return [
            np.asarray(part)[0]
            for part in self.problem.rows.total(kernel, self.problem.sets, *lane)
        ]

    def model_at(self, place: np.ndarray) -> LocalModel:
        basis, point = self.basis, self.basis @ place
        values, vectors = np.linalg.eigh(basis.T @ self._total(sums.hessian, point)[0] @ basis)
        root = basis @ (vectors / np.sqrt(values))
        loss, slope, curvature = self._total(sums.firth, point, root)
        cost, log_loss = loss - np.log(values).sum() / 2, loss / self.problem.total[0]
        return LocalModel(
            place, float(cost), float(log_loss), slope @ basis, basis.T @ curvature @ basis
        )

    def minimise(
        self,
        start: np.ndarray,
        progress: Progress,
        directions: np.ndarray | None = None,
        tolerance: float = _TOLERANCE,
    ) -> tuple[LocalModel, int, bool]:
        """From `start`, moving only along `directions`: the end, the steps, and if it converged."""
        directions = np.eye(len(start)) if directions is None else directions
        here, last_length = self.model_at(start), np.inf
        for steps in range(_MAX_STEPS):
            curvature = directions.T @ here.curvature @ directions
            step = -directions @ np.linalg.solve(curvature, here.slope @ directions)
            length = np.sqrt(abs(step @ here.slope))
            # Nearly repeated columns set a floor of rounding, at which steps stop shrinking.
            if not length > tolerance or last_length <= length < _SHORT**1.5:
                return here, steps, bool(np.isfinite(length))
            trial = self.model_at(here.place + step)
            while length > _SHORT and not trial.cost <= here.cost + 1e-12 * (1 + abs(here.cost)):
                step, length = step / 2, length / 2
                trial = self.model_at(here.place + step)
            here, last_length = trial, length
            progress.show("fitting", float(np.clip(np.log(length) / np.log(_TOLERANCE), 0, 1)))
        return here, _MAX_STEPS, False


@dataclass(frozen=True)
class Firth:
    """The solver behind `firth=True`. It takes no penalty."""

    descends: ClassVar[bool] = False
    is_compiled: ClassVar[bool] = False

    def run(self, batch: Batch) -> Fits:
        if len(batch.rows.units.gain) > MAX_COLUMNS:
            raise InputError(
                f"Firth's fit takes up to {MAX_COLUMNS:,} columns. Use a penalty instead."
            )
        problem, endings = batch.problem(), []
        for lane in range(len(problem.sets)):
            likelihood = PenalisedLikelihood(map_arrays(lambda v, i=lane: v[[i]], problem))
            basis = likelihood.basis
            end, steps, converged = likelihood.minimise(np.zeros(basis.shape[1]), batch.progress)
            status = Status.CONVERGED if converged else Status.STEP_LIMIT
            endings.append((basis @ end.place, end.log_loss, steps, status.value))
        points, losses, counts, codes = map(np.array, zip(*endings, strict=True))
        # The plain loss is not what the steps lower, so it makes no curve.
        return batch.fits(Ending.at(points, losses, counts, codes))

    def for_refit(self, candidate: Candidates, fits: Fits) -> Self:
        return self
