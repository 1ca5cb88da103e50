"""Running folds x candidates in chunks that fit in memory, and that share out a CPU's cores."""

from functools import partial
from typing import Any

import jax
import numpy as np

from jaxlr.errors import InputError
from jaxlr.kernels.rows import on_cpu
from jaxlr.kernels.threads import cores, side_by_side
from jaxlr.solvers.descent import MOST_RECORDS, Descent
from jaxlr.solvers.solve import Solver
from jaxlr.tables.limits import check_bytes
from jaxlr.training.descend import descents_on
from jaxlr.training.design import Design, Fits
from jaxlr.training.optimise import Optima
from jaxlr.training.programs import Candidates

MOST_LANES = 100_000
_HISTORY_ENTRIES = 2**26  # of all lanes together
_VECTORS_PER_LANE = 64
_LEAST_LANES = 10  # for a core of their own: each core reads all of X


def check_lanes(folds: int, candidates: int, width: int) -> None:
    if folds * candidates > MOST_LANES:
        raise InputError(
            f"{folds:,} folds x {candidates:,} candidates make {folds * candidates:,} fits, and "
            f"the limit is {MOST_LANES:,}. Use a coarser grid or fewer folds."
        )
    check_bytes(16 * folds * candidates * width, "The coefficients of all these fits")


def _working_bytes() -> int:
    stats = jax.local_devices()[0].memory_stats()
    return stats["bytes_limit"] // 8 if stats and not on_cpu() else 2**29


def _even_chunks(order: np.ndarray, most: int) -> np.ndarray:
    """Equal chunks, so that one program runs them all; the last repeats its final entry."""
    chunks = -(-len(order) // max(most, 1))
    return np.pad(order, (0, -len(order) % chunks), mode="edge").reshape(chunks, -1)


def _chunk_shape(
    design: Design, folds: int, count: int, workers: int, hessians: bool
) -> tuple[int, int]:
    """The most folds, and the most of `count` candidates, that one program takes."""
    size = design.rows.columns + 1
    numbers = min(design.hosts.gather(_working_bytes())) // design.dtype.itemsize // workers
    # Past these numbers of lanes a program gains nothing, and all of them wait for the slowest.
    useful = 64 if workers > 1 else 256 if on_cpu() else 4096
    share = -(-folds // workers) if count == 1 else -(-count // workers) * folds
    lanes = max(min(numbers // (_VECTORS_PER_LANE * size), useful, share), 1)
    folds = _even_chunks(np.arange(folds), lanes).shape[1]
    return folds, min(lanes // folds, numbers // (4 * size**2) if hessians else count)


def _joined(parts: list[Fits], axis: int, keep: np.ndarray) -> Fits:
    return jax.tree.map(lambda *each: np.concatenate(each, axis).take(keep, axis), *parts)


def run_lanes(
    design: Design,
    uses: np.ndarray,
    held: np.ndarray | None,
    candidates: Candidates,
    solver: Solver,
    score: bool = True,
) -> Fits:
    """Fit every candidate to every fold: fold f takes row i `uses[f, i]` times."""
    folds, count = len(uses), len(candidates.l2)
    if isinstance(solver, Descent):
        workers, hessians = 1, False
        records = min(_HISTORY_ENTRIES // (folds * count), MOST_RECORDS)
        fitter: Any = partial(descents_on, design, solver, records, score)
    else:
        threaded = on_cpu() and design.static.mesh is None
        workers = min(cores(), max(folds * count // _LEAST_LANES, 1)) if threaded else 1
        optima = Optima(design, candidates, solver, one_core=workers > 1)
        fitter, hessians, held = optima.on, not optima.static.sketches, held if score else None
    most_folds, most_candidates = _chunk_shape(design, folds, count, workers, hessians)
    fold_chunks = _even_chunks(np.arange(folds), most_folds)
    # Neighbouring penalties take about as many steps, so they share a chunk.
    order = np.lexsort(jax.tree.leaves(candidates))
    chunks = [candidates.take(chosen) for chosen in _even_chunks(order, most_candidates)]

    def on_folds(chosen: np.ndarray) -> Fits:
        fit = fitter(uses[chosen], None if held is None else held[chosen])
        return _joined(side_by_side(fit, chunks, workers // len(fold_chunks)), 1, order.argsort())

    return _joined(side_by_side(on_folds, list(fold_chunks), workers), 0, np.arange(folds))
