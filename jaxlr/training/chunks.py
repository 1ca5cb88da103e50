"""Running folds x candidates in as few chunks as memory allows."""

from typing import Any

import jax
import numpy as np

from jaxlr.errors import InputError
from jaxlr.kernels.rows import on_cpu
from jaxlr.solvers.curvature import is_wide
from jaxlr.solvers.descent import MOST_RECORDS, Descent
from jaxlr.solvers.solve import Solver
from jaxlr.tables.limits import check_bytes
from jaxlr.training.descend import descend
from jaxlr.training.design import Design, Fits
from jaxlr.training.optimise import optima
from jaxlr.training.programs import Candidates

MOST_LANES = 100_000
_HISTORY_ENTRIES = 2**26  # of all lanes together
_VECTORS_PER_LANE = 64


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
    numbers = min(design.hosts.gather(_working_bytes())) // design.dtype.itemsize
    # Past a few hundred lanes a CPU gains nothing, and all of them wait for the slowest.
    lanes = min(
        numbers // (_VECTORS_PER_LANE * (design.rows.columns + 1)), 256 if on_cpu() else 4096
    )
    fold_chunks = _even_chunks(np.arange(folds), lanes)
    most = lanes // fold_chunks.shape[1]
    scored = held if score else None

    if isinstance(solver, Descent):
        records = min(_HISTORY_ENTRIES // (folds * count), MOST_RECORDS)
        timetable = solver.timetable(design.layout.count, records)
    elif not is_wide(design.rows):
        most = min(most, numbers // (4 * (design.rows.columns + 1) ** 2))

    def run(in_folds: np.ndarray, chosen: np.ndarray) -> Fits:
        some = candidates.take(chosen)
        judged = None if scored is None else scored[in_folds]
        if not isinstance(solver, Descent):
            return optima(design, uses[in_folds], judged, some, solver)
        watched = None if held is None or not solver.patience else design.folded(held[in_folds])
        return descend(design, uses[in_folds], watched, some, solver, timetable, held=judged)[0]

    def joined(parts: list[Fits], axis: int, keep: Any) -> Fits:
        return jax.tree.map(lambda *each: np.concatenate(each, axis).take(keep, axis), *parts)

    # Neighbouring penalties share a chunk, and so an anchor.
    order = np.lexsort(jax.tree.leaves(candidates))
    by_fold = [
        joined([run(in_folds, chosen) for chosen in _even_chunks(order, most)], 1, order.argsort())
        for in_folds in fold_chunks
    ]
    return joined(by_fold, 0, np.arange(folds))
