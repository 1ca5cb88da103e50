"""From the errors at each point to the worst coordinates and the likely mistake."""

from collections.abc import Callable

import numpy as np

from jaxlr.gradcheck.point_errors import ErrorsAtPoint
from jaxlr.gradcheck.result import OK_UP_TO, Coordinate, GradientCheck

# From a point that has a reference to mistakes in words, with the gradient that each would give.
Mistakes = Callable[[ErrorsAtPoint], dict[str, np.ndarray]]

_WORST = 5  # coordinates or leaves in a result
# A mistake is named if it leaves an error below this, and explains 99% of the one that was found.
_MATCHES, _UNEXPLAINED = 1e-4, 0.01
_REFERENCE_ERROR = 1e-6  # of the largest entry, since a mistake can magnify the reference's own


def _worst(points: list[ErrorsAtPoint], by_leaf: bool) -> dict[str, Coordinate]:
    """The worst coordinates, or the worst of each leaf, by its name and at its worst point."""
    judged = [(point, point.reference) for point in points if point.reference is not None]
    if not judged:
        return {}
    errors = np.array([point.errors_from(reference) for point, reference in judged])
    layout, order = points[0].probe.layout, np.argsort(-errors.max(axis=0), kind="stable")
    if by_leaf:
        _, first_of_each = np.unique(layout.leaf_numbers[order], return_index=True)
        order = order[np.sort(first_of_each)]
    worst = {}
    for j in order[:_WORST].tolist():
        point, reference = judged[errors[:, j].argmax()]
        worst[layout.leaf_name(j) if by_leaf else layout.name(j)] = Coordinate(
            name=layout.name(j),
            point=point.probe.point.name,
            gradient=float(point.probe.claimed[j]),
            reference=float(reference[j]),
            error=float(errors[:, j].max()),
        )
    return worst


def _matching_mistake(
    points: list[ErrorsAtPoint], worst: Coordinate, known: Mistakes | None
) -> str | None:
    """The first mistake that would give the claimed gradient at every point."""
    factor = np.divide(worst.gradient, worst.reference)
    scaled = f"it is {factor:.6g} times the true gradient: look at the divisor"
    misfits: dict[str, float] = {}
    for point in points:
        if point.reference is None:
            continue
        general = {"the sign is flipped": -point.reference, scaled: factor * point.reference}
        for mistake, gradient in ((known(point) if known else {}) | general).items():
            misfit = point.errors_from(gradient, _REFERENCE_ERROR).max()
            misfits[mistake] = max(misfits.get(mistake, 0), misfit)
    limit = min(_MATCHES, _UNEXPLAINED * worst.error)
    return next((mistake for mistake, misfit in misfits.items() if misfit <= limit), None)


def _likely_mistake(
    points: list[ErrorsAtPoint], worst: dict[str, Coordinate], known: Mistakes | None
) -> str | None:
    if not all(np.isfinite(point.probe.claimed).all() for point in points):
        return "the gradient holds NaN or infinity"
    if any(np.isnan(point.round_off).any() for point in points):
        return "the loss is NaN or infinite"
    offenders = [name for name, entry in worst.items() if entry.error > OK_UP_TO]
    if not offenders:
        return None
    if mistake := _matching_mistake(points, worst[offenders[0]], known):
        return mistake
    return (
        f"the error is confined to {', '.join(offenders)}" if len(offenders) < len(worst) else None
    )


def conclude(
    points: list[ErrorsAtPoint],
    notes: list[str],
    by_leaf: bool = False,
    known: Mistakes | None = None,
    hessian_error: float | None = None,
) -> GradientCheck:
    worst = _worst(points, by_leaf)
    return GradientCheck(
        points=tuple(point.summary for point in points),
        worst=tuple(worst.values()),
        hessian_error=hessian_error,
        likely_mistake=_likely_mistake(points, worst, known),
        not_exercised=tuple(dict.fromkeys(notes)),
    )
