"""A claimed gradient against central differences and autodiff, and what their gaps suggest."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlr.errors import InputError
from jaxlr.gradcheck.differences import Probe
from jaxlr.gradcheck.result import OK_UP_TO, Coordinate, GradientCheck, PointCheck

MAX_COORDINATES = 2048  # wider problems use random directions
_DIRECTIONS = 16
_WORST = 5


def relative_errors(a: np.ndarray, b: np.ndarray, round_off: Any) -> np.ndarray:
    """|a - b| / (|a| + |b|), except that a gap within round-off is "ok" however small both are."""
    gap, size = np.abs(a - b), np.abs(a) + np.abs(b)
    floored = gap / np.maximum(size, round_off / OK_UP_TO)
    errors = np.where(gap == 0, 0, np.maximum(floored, (gap - round_off) / size))
    errors = np.where(np.isposinf(round_off) & np.isfinite(a), 0, errors)
    return np.where(np.isfinite(errors), errors, np.inf)


@dataclass(frozen=True)
class ErrorsAtPoint:
    """The gradient under test at one point, with its best reference per coordinate, if any."""

    probe: Probe
    summary: PointCheck
    reference: np.ndarray | None
    round_off: Any

    def errors_from(self, other: np.ndarray, tolerance: float = 0) -> np.ndarray:
        a, b = self.probe.claimed / self.probe.point.scale, other / self.probe.point.scale
        return relative_errors(a, b, self.round_off + tolerance * np.abs(a).max())


# For a comparison that has a reference: mistakes in words, with the gradient that each would give.
Mistakes = Callable[[ErrorsAtPoint], dict[str, np.ndarray]]


def check_step(step: float) -> None:
    if not 1e-9 <= step <= 1e-3:
        raise InputError(f"step is {step}. Give one from 1e-9 to 1e-3: others measure nothing.")


def compare(
    probe: Probe, step: float, rng: np.random.Generator, notes: list[str], briefly: bool = False
) -> ErrorsAtPoint | None:
    """`briefly` leaves single coordinates to autodiff. `notes` gains what was not exercised."""
    point = probe.point
    claimed, width = probe.claimed / point.scale, len(point.theta)
    gradient_noise, difference_noise = probe.round_off(step)
    if np.isnan(gradient_noise) and point.name == "given" and np.isfinite(claimed).all():
        notes.append("the given point, where the loss is not finite")
        return None
    if probe.claimed.dtype == np.float32:
        gradient_noise += 8 * np.finfo(np.float32).eps * (probe.unit + np.linalg.norm(claimed))
    difference_noise += gradient_noise

    directions, along = None, np.asarray
    if width > MAX_COORDINATES or (briefly and probe.automatic is not None):
        directions = _DIRECTIONS
        signs = rng.choice([-1, 1], (directions, width)) / np.sqrt(width)
        along, (slopes, doubt) = signs.dot, probe.slopes(signs, step, difference_noise)
    else:
        slopes, doubt = probe.coordinate_slopes(step, difference_noise)
    if np.isnan(gradient_noise):
        doubt = np.full_like(doubt, np.nan)
    difference_error = float(relative_errors(along(claimed), slopes, doubt).max())
    reference, round_off, kinks = None if directions else slopes, doubt, np.isinf(doubt)
    if kinks.any():
        names = [] if directions else [*map(probe.layout.name, np.flatnonzero(kinks)[:4])]
        where = ", ".join(names[:3] + ["..."] * (len(names) > 3)) or "some directions"
        notes.append(f"{where} at the {point.name} point, where the function has a kink")

    autodiff_error = None
    if probe.automatic is None:
        notes.append("autodiff (JAX cannot trace the function)")
    elif not (directions and kinks.any()):
        automatic = probe.automatic / point.scale
        if relative_errors(along(automatic), slopes, doubt).max() > OK_UP_TO:
            notes.append(f"autodiff at the {point.name} point, where it fails (abs or max?)")
        else:
            reference = automatic
            round_off = np.where(False if directions else kinks, np.inf, gradient_noise)
            autodiff_error = float(relative_errors(claimed, automatic, round_off).max())
    summary = PointCheck(point.name, point.l2, difference_error, autodiff_error, directions)
    unscaled = None if reference is None else reference * point.scale
    return ErrorsAtPoint(probe, summary, unscaled, round_off)


def _worst(comparisons: list[ErrorsAtPoint], by_leaf: bool) -> list[tuple[str, Coordinate]]:
    """The worst coordinates, or the worst of each leaf, at their worst points; and their labels."""
    found = [(c, c.errors_from(c.reference)) for c in comparisons if c.reference is not None]
    if not found:
        return []
    layout, errors = comparisons[0].probe.layout, np.array([errors for _, errors in found])
    order = np.argsort(-errors.max(axis=0), kind="stable")
    if by_leaf:
        order = order[np.sort(np.unique(layout.leaf_numbers[order], return_index=True)[1])]
    worst = []
    for j in order[:_WORST].tolist():
        each, own = found[errors[:, j].argmax()]
        assert each.reference is not None
        values = map(float, (each.probe.claimed[j], each.reference[j], own[j]))
        entry = Coordinate(layout.name(j), each.probe.point.name, *values)
        worst.append((layout.leaf_name(j) if by_leaf else entry.name, entry))
    return worst


def _likely_mistake(
    comparisons: list[ErrorsAtPoint], worst: list[tuple[str, Coordinate]], known: Mistakes | None
) -> str | None:
    if not all(np.isfinite(each.probe.claimed).all() for each in comparisons):
        return "the gradient holds NaN or infinity"
    if any(np.isnan(each.round_off).any() for each in comparisons):
        return "the loss is NaN or infinite"
    offenders = [label for label, entry in worst if entry.error > OK_UP_TO]
    if not offenders:
        return None
    misfit: dict[str, float] = {}
    _, _, claimed, right, largest = worst[0][1]
    factor = np.divide(claimed, right)
    for each in comparisons:
        if each.reference is not None:
            mistakes = (known(each) if known else {}) | {
                "the sign is flipped": -each.reference,
                f"it is {factor:.6g} times the true gradient: look at the divisor": (
                    factor * each.reference
                ),
            }
            for mistake, wrong in mistakes.items():
                # A mistake can magnify the reference's own error, so the match is loose.
                error = each.errors_from(wrong, tolerance=1e-6).max()
                misfit[mistake] = max(misfit.get(mistake, 0), error)
    limit = min(1e-4, largest / 100)
    if matches := [mistake for mistake, error in misfit.items() if error <= limit]:
        return matches[0]
    if len(offenders) < len(worst):
        return f"the error is confined to {', '.join(offenders)}"
    return None


def conclude(
    comparisons: list[ErrorsAtPoint],
    notes: list[str],
    by_leaf: bool = False,
    known: Mistakes | None = None,
) -> GradientCheck:
    worst = _worst(comparisons, by_leaf)
    return GradientCheck(
        points=tuple(each.summary for each in comparisons),
        worst=tuple(entry for _, entry in worst),
        hessian_error=None,
        likely_mistake=_likely_mistake(comparisons, worst, known),
        not_exercised=tuple(dict.fromkeys(notes)),
    )
