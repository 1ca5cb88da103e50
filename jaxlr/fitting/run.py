"""`run`: every candidate on every fold of a design. All batches of fits go through it."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.design import FLOAT64, Design
from jaxlr.kernels import sums
from jaxlr.kernels.arrays import map_arrays
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.kernels.threads import at_work, share_out, thread_count
from jaxlr.kernels.units import Params
from jaxlr.solvers.protocol import Batch, Candidates, Solver, Watched
from jaxlr.solvers.solution import Fits, Status, is_among, lengthened
from jaxlr.system.limits import check_bytes
from jaxlr.system.progress import Progress

MOST_LANES = 100_000
_CHUNK_LANES = 256  # more gain nothing, as their blocks of rows would be too short
_CHUNK_BYTES = 2**29
_WORTH_OWN_THREADS = 5000  # columns: NumPy then holds the GIL for little of each operation
_BYTES_PER_PARAMETER = 8 * 64  # a lane's state and its temporaries, in float64


def check_lanes(folds: int, candidates: int, width: int) -> None:
    if folds * candidates > MOST_LANES:
        raise InputError(
            f"{folds:,} folds x {candidates:,} candidates make {folds * candidates:,} fits, and "
            f"the limit is {MOST_LANES:,}. Use a coarser grid or fewer folds."
        )
    check_bytes(16 * folds * candidates * width, "The coefficients of all these fits")


def merged(parts: list[tuple[Any, Fits]], shape: tuple[int, int]) -> Fits:
    """One result from parts, each with the lanes that it fills. A later part overrules."""
    if len(parts) == 1 and parts[0][1].loss.shape == shape:
        return parts[0][1]
    longest = max(fits.history.loss.shape[-1] for _, fits in parts)

    def padded(fits: Fits) -> Fits:
        curves = map_arrays(lambda each: lengthened(each, longest), fits.history[:2])
        return fits._replace(
            history=fits.history._replace(loss=curves[0], validation_loss=curves[1])
        )

    def fill(*values: np.ndarray) -> np.ndarray:
        whole = np.zeros(shape + values[0].shape[2:], values[0].dtype)
        for (lanes, _), part in zip(parts, values, strict=True):
            whole[lanes] = part
        return whole

    return map_arrays(fill, *(padded(fits) for _, fits in parts))


def _part(batch: Batch, folds: np.ndarray, candidates: np.ndarray) -> Batch:
    start, watched = batch.start, batch.watched
    if start is not None:
        start = start[np.ix_(folds % start.shape[0], candidates % start.shape[1])]
        start = start[:1] if batch.start.shape[0] == 1 else start  # type: ignore[union-attr]
    watched = watched and watched._replace(sets=watched.sets[folds])
    chosen = {"folds": batch.folds[folds], "candidates": batch.candidates.take(candidates)}
    wholes = None if batch.wholes is None else batch.wholes[folds]
    return replace(batch, start=start, watched=watched, wholes=wholes, **chosen)


def _scored(design: Design, solver: Solver, batch: Batch, score: bool) -> Fits:
    fits = solver.run(batch)
    if not score:
        return fits
    points = design.rows.units.to_points(fits.params).reshape(fits.loss.size, -1)
    sets = design.held_out(batch.folds).repeat(batch.shape[1])
    summed, total = design.rows.total(sums.loss, sets, points)
    return fits._replace(held_out_loss=(summed / total).reshape(batch.shape))


def _in_chunks(design: Design, solver: Solver, batch: Batch, score: bool) -> Fits:
    (folds, count), size = batch.shape, len(design.rows.units.gain) + 1
    most = min(
        _CHUNK_BYTES // (_BYTES_PER_PARAMETER * size),
        _CHUNK_LANES * (1 if design.rows.on_cpu else 16),
    )
    # A sparse pass costs no more than the rest of a step, so each thread takes whole fits.
    threads = thread_count() if design.rows.is_sparse and size > _WORTH_OWN_THREADS else 1
    most = max(min(most, -(-folds * count // threads)), 1)
    if folds * count <= most:
        return _scored(design, solver, batch, score)
    # A target's folds share a warm start, so they share a chunk.
    together = folds if batch.wholes is None else np.count_nonzero(batch.wholes == batch.wholes[0])
    length = most if together > most else together * max(most // (together * count), 1)
    fold_chunks = np.split(np.arange(folds), range(length, folds, length))
    # So do neighbouring penalties, which take about as many steps.
    order = np.lexsort([values for values in batch.candidates if isinstance(values, np.ndarray)])
    chunks = np.array_split(order, -(-count // (most // len(fold_chunks[0]))))

    def fit_chunks(own: Iterator[Any]) -> list[tuple[Any, Fits]]:
        return [
            (np.ix_(*lanes), _scored(design, solver, _part(batch, *lanes), score)) for lanes in own
        ]

    shares = share_out(fit_chunks, list(product(fold_chunks, chunks)), threads)
    return merged([part for share in shares for part in share], batch.shape)


def run(
    design: Design,
    solver: Solver,
    candidates: Candidates,
    folds: np.ndarray | None = None,
    *,
    start: Params | None = None,
    score: bool = False,
    watched: Watched | None = None,
    log_every: int | None = None,
    wholes: np.ndarray | None = None,
) -> Fits:
    """`folds` are row sets of the design, all of its folds by default.

    `start` broadcasts to (folds, candidates). With `score`, each lane gets its held-out loss.
    """
    folds = design.folds if folds is None else folds
    shape, dtype = (len(folds), len(candidates.l2)), design.rows.dtype

    def attempt(
        design: Design, some: np.ndarray, chosen: np.ndarray, start: Any
    ) -> tuple[Any, Fits]:
        points = None if start is None else np.array(design.to_points(start), ndmin=3)
        arguments = design.rows, design.moments, folds, candidates, *design.options[:2], points
        batch = Batch(
            *arguments,
            watched,
            log_every,
            shape[0] * shape[1],
            progress,
            design.notes,
            design.rules,
            wholes,
            design.precision,
        )
        if (len(some), len(chosen)) != shape:
            batch = _part(batch, some, chosen)
        return np.ix_(some, chosen), _in_chunks(design, solver, batch, score)

    def rescue(*arguments: Any) -> tuple[Any, Fits]:
        lanes, fits = attempt(*arguments)
        return lanes, fits._replace(rescued=np.ones_like(fits.rescued))

    with at_work(), np.errstate(all="ignore"), Progress() as progress:
        # A fold whose rows lie far from the others' centre needs units of its own.
        is_far = design.moments.blurred[folds] & (folds != ALL_ROWS) & design.options.fit_intercept
        is_far &= watched is None and not design.rows.is_sparse
        near, everyone = np.flatnonzero(~is_far), np.arange(shape[1])
        parts = [attempt(design, near, everyone, start)] if len(near) else []
        if parts and dtype != FLOAT64 and not solver.descends:
            unsure = is_among(parts[0][1].status, Status.STALLED, Status.NON_FINITE)
            if unsure.any():  # float32 cannot show where the optimum is
                some, chosen = near[unsure.any(axis=1)], np.flatnonzero(unsure.any(axis=0))
                precise = design.notes["float64"] = design.notes.get("float64") or design.again(
                    FLOAT64
                )
                parts.append(rescue(precise, some, chosen, start))
        for fold in np.flatnonzero(is_far):
            own = design.centred_on(folds[fold], dtype if solver.descends else FLOAT64)
            parts.append(rescue(own, np.array([fold]), everyone, start))
    fits = merged(parts, shape)
    coef, rules = design.widened(fits.coef), design.given_rules
    if design.columns is not None and rules.lower is not None:  # an empty column has bounds too
        coef = coef.clip(rules.lower, rules.upper)
    return fits._replace(coef=coef)
