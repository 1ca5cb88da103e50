"""A claimed gradient at one point, against central differences and against autodiff."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlr.errors import InputError
from jaxlr.gradcheck.differences import Probe, Slopes
from jaxlr.gradcheck.result import OK_UP_TO, PointCheck

MAX_COORDINATES = 2048  # with more, moving each in turn takes too long
_DIRECTIONS = 16  # random ones, in their place; an error is most unlikely to cancel in all
_NAMED_KINKS = 3


def relative_errors(a: np.ndarray, b: np.ndarray, round_off: np.ndarray | float) -> np.ndarray:
    """|a - b| / (|a| + |b|), except that a gap within round-off is "ok" however small both are."""
    gap, size = np.abs(a - b), np.abs(a) + np.abs(b)
    floored = gap / np.maximum(size, round_off / OK_UP_TO)
    errors = np.where(gap == 0, 0, np.maximum(floored, (gap - round_off) / size))
    errors = np.where(np.isposinf(round_off) & np.isfinite(a), 0, errors)
    return np.where(np.isfinite(errors), errors, np.inf)


def check_step(step: float) -> None:
    if not 1e-9 <= step <= 1e-3:
        raise InputError(f"step is {step}. Give one from 1e-9 to 1e-3: others measure nothing.")


@dataclass(frozen=True)
class ErrorsAtPoint:
    """The outcome at one point, with the best reference for each coordinate, if there is one."""

    probe: Probe
    summary: PointCheck
    reference: np.ndarray | None
    round_off: np.ndarray  # of the reference, in the point's scale; infinite at a kink

    def errors_from(self, other: np.ndarray, tolerance: float = 0) -> np.ndarray:
        """Of the claimed gradient, allowing a further `tolerance` times its largest entry."""
        a, b = self.probe.claimed / self.probe.point.scale, other / self.probe.point.scale
        return relative_errors(a, b, self.round_off + tolerance * np.abs(a).max())


class _Differences(NamedTuple):
    slopes: Slopes
    directions: np.ndarray | None  # None if each coordinate was moved in turn

    def error(self, gradient: np.ndarray) -> float:
        along = gradient if self.directions is None else self.directions @ gradient
        return float(relative_errors(along, self.slopes.value, self.slopes.uncertainty).max())


def _kink_note(probe: Probe, kinks: np.ndarray, by_coordinate: bool) -> str:
    where = "some directions"
    if by_coordinate:
        names = [probe.layout.name(j) for j in np.flatnonzero(kinks)[:_NAMED_KINKS].tolist()]
        where = ", ".join(names) + (", ..." if kinks.sum() > _NAMED_KINKS else "")
    return f"{where} at the {probe.point.name} point, where the function has a kink"


def errors_at(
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
        size = probe.magnitude + float(np.linalg.norm(claimed))
        gradient_noise += 8 * float(np.finfo(np.float32).eps) * size
    noise = difference_noise + gradient_noise

    # The first reference: central differences.
    by_coordinate = width <= MAX_COORDINATES and not (briefly and probe.automatic is not None)
    if by_coordinate:
        directions, slopes = None, probe.coordinate_slopes(step, noise)
    else:
        directions = rng.choice([-1, 1], (_DIRECTIONS, width)) / np.sqrt(width)
        slopes = probe.slopes(directions, step, noise)
    if np.isnan(noise):
        slopes = slopes._replace(uncertainty=np.full_like(slopes.value, np.nan))
    differences, kinks = _Differences(slopes, directions), np.isinf(slopes.uncertainty)
    if kinks.any():
        notes.append(_kink_note(probe, kinks, by_coordinate))
    reference, round_off = slopes.value if by_coordinate else None, slopes.uncertainty

    # The second: autodiff. It is the more precise, but is trusted only where differences agree.
    autodiff_error = None
    if probe.automatic is None:
        notes.append("autodiff (JAX cannot trace the function)")
    elif by_coordinate or not kinks.any():
        automatic = probe.automatic / point.scale
        if differences.error(automatic) > OK_UP_TO:
            notes.append(f"autodiff at the {point.name} point, where it fails (abs or max?)")
        else:
            reference = automatic
            round_off = np.where(kinks if by_coordinate else False, np.inf, gradient_noise)
            autodiff_error = float(relative_errors(claimed, automatic, round_off).max())

    count = None if by_coordinate else _DIRECTIONS
    summary = PointCheck(point.name, point.l2, differences.error(claimed), autodiff_error, count)
    unscaled = None if reference is None else reference * point.scale
    return ErrorsAtPoint(probe, summary, unscaled, round_off)
