"""`run`: every candidate on every fold of a design. All batches of fits go through it."""

import numpy as np

from jaxlr.errors import InputError
from jaxlr.fitting.chunks import Chunk, in_chunks, merged
from jaxlr.fitting.design import Design
from jaxlr.fitting.placement import FLOAT64
from jaxlr.kernels import sums
from jaxlr.kernels.rows import ALL_ROWS
from jaxlr.kernels.threads import thread_pool
from jaxlr.kernels.units import Params
from jaxlr.solvers.protocol import Batch, Candidates, Solver, Watched
from jaxlr.solvers.solution import Fits, Status, is_among
from jaxlr.system.limits import check_bytes
from jaxlr.system.progress import Progress

MOST_LANES = 100_000  # a larger grid is a slip, and would run for hours


def check_lanes(folds: int, candidates: int, width: int) -> None:
    if folds * candidates > MOST_LANES:
        raise InputError(
            f"{folds:,} folds x {candidates:,} candidates make {folds * candidates:,} fits, and "
            f"the limit is {MOST_LANES:,}. Use a coarser grid or fewer folds."
        )
    check_bytes(16 * folds * candidates * width, "The coefficients of all these fits")


def _with_held_out_loss(design: Design, batch: Batch, fits: Fits) -> Fits:
    points = design.rows.units.to_points(fits.params).reshape(fits.loss.size, -1)
    sets = design.held_out(batch.folds).repeat(batch.shape[1])
    summed, total = design.rows.total(sums.loss, sets, points)
    return fits._replace(held_out_loss=(summed / total).reshape(batch.shape))


def _unsure_lanes(fits: Fits) -> Chunk:
    """The least chunk that holds the lanes whose optimum float32 could not show."""
    is_unsure = is_among(fits.status, Status.STALLED, Status.NON_FINITE)
    return Chunk(np.flatnonzero(is_unsure.any(axis=1)), np.flatnonzero(is_unsure.any(axis=0)))


def _is_good_start(design: Design, fits: Fits, l2: np.ndarray) -> bool:
    """Unless it overflowed, or may have drifted to where only an L2 penalty has curvature."""
    is_finite = np.isfinite(fits.coef).all() and np.isfinite(fits.loss + fits.intercept).all()
    factor = design.given_rules.factor
    return bool(is_finite and l2.all() and (factor is None or factor.all()))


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
    full_sets: np.ndarray | None = None,
) -> Fits:
    """`folds` are row sets of the design, all of its folds by default.

    `start` broadcasts to (folds, candidates). With `score`, each lane gets its held-out loss.
    """
    sets = design.folds if folds is None else folds
    shape, dtype = (len(sets), len(candidates.l2)), design.rows.dtype

    def fit_chunk(design: Design, chunk: Chunk, start: Params | None) -> Fits:
        def fit_batch(batch: Batch) -> Fits:
            fits = solver.run(batch)
            return _with_held_out_loss(design, batch, fits) if score else fits

        batch = Batch(
            rows=design.rows,
            moments=design.moments,
            folds=sets,
            candidates=candidates,
            standardize=design.options.standardize,
            fit_intercept=design.options.fit_intercept,
            start=None if start is None else np.array(design.to_points(start), ndmin=3),
            watched=watched,
            log_every=log_every,
            sweep_lanes=shape[0] * shape[1],
            progress=progress,
            cache=design.cache,
            rules=design.rules,
            full_sets=full_sets,
            precision=design.precision,
        )
        return in_chunks(fit_batch, chunk.of(batch))

    def rescue(design: Design, chunk: Chunk, start: Params | None) -> tuple[Chunk, Fits]:
        fits = fit_chunk(design, chunk, start)
        return chunk, fits._replace(rescued=np.ones_like(fits.rescued))

    # A fold whose rows lie far from the others' centre needs units of its own.
    is_far = design.moments.lacks_digits[sets] & (sets != ALL_ROWS) & design.options.fit_intercept
    is_far &= watched is None and not design.rows.is_sparse
    near, parts = Chunk(np.flatnonzero(~is_far), np.arange(shape[1])), []
    with thread_pool(), np.errstate(all="ignore"), Progress() as progress:
        if len(near.folds):
            parts.append((near, fit_chunk(design, near, start)))
        if parts and dtype != FLOAT64 and not solver.descends:
            fits = merged(parts, shape)
            unsure = _unsure_lanes(fits)
            if len(unsure.folds):
                goes_on = _is_good_start(design, fits, candidates.l2[unsure.candidates])
                parts.append(rescue(design.in_float64, unsure, fits.params if goes_on else start))
        for fold in np.flatnonzero(is_far):
            own = design.centred_on(sets[fold], dtype if solver.descends else FLOAT64)
            parts.append(rescue(own, Chunk(np.array([fold]), near.candidates), start))

    fits = merged(parts, shape)
    coef, rules = design.widened(fits.coef), design.given_rules
    if design.columns is not None and rules.lower is not None:  # an empty column has bounds too
        coef = coef.clip(rules.lower, rules.upper)
    return fits._replace(coef=coef)


def fit_all_rows(
    design: Design,
    solver: Solver,
    candidate: Candidates,
    start: Params | None = None,
    watched: Watched | None = None,
    log_every: int | None = None,
) -> Fits:
    """One lane, without the axes of folds and candidates."""
    whole = np.array([ALL_ROWS])
    fits = run(design, solver, candidate, whole, start=start, watched=watched, log_every=log_every)
    if not np.isfinite(fits.loss + fits.coef.sum() + fits.intercept):
        if solver.descends:
            raise InputError("Descent overflowed. Lower learning_rate, or standardise the columns.")
        raise InputError("The fit overflowed. Rescale X, or remove its absurdly large values.")
    return fits.take((0, 0))
