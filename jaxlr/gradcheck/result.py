"""The outcome of a gradient check, and the cuts between its verdicts."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

OK_UP_TO = 1e-6  # ten times the error of a right gradient in float64
WRONG_ABOVE = 1e-2  # more than a careless rounding or a small epsilon in the loss explains


class PointCheck(NamedTuple):
    """The largest relative error at one point against each reference; None if it was not used."""

    point: str
    l2: float | None  # None from `compare_gradient`
    finite_difference_error: float
    autodiff_error: float | None
    directions: int | None  # how many random directions; None if every coordinate was moved


class Coordinate(NamedTuple):
    """One entry of the gradient, at the point where it is furthest from the reference."""

    name: str
    point: str
    gradient: float
    reference: float
    error: float


@dataclass(frozen=True, repr=False)
class GradientCheck:
    """The outcome of `check_gradient` or `compare_gradient`. It prints as a report.

    Errors are relative, |a - b| / (|a| + |b|), and the largest over coordinates and points.

    Attributes:
        verdict: "ok" if no error is above 1e-6, "wrong" if one is above 1e-2, else "suspicious".
        finite_difference_error: The largest error against central differences.
        autodiff_error: The same against autodiff; None if JAX cannot trace the function.
        points: Both errors at each point that was checked.
        worst: The coordinates with the largest errors, worst first.
        hessian_error: That of jaxlr's own Hessian; None with a gradient or a loss of yours.
        likely_mistake: The cause in words, if the errors fit a known one.
        not_exercised: What this check says nothing about, such as the L2 term when `l2` is 0.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.check_gradient(jaxlr.Params([0.5], -2.0), X, y).verdict
    'ok'
    """

    points: tuple[PointCheck, ...]
    worst: tuple[Coordinate, ...]
    hessian_error: float | None
    likely_mistake: str | None
    not_exercised: tuple[str, ...]

    @property
    def finite_difference_error(self) -> float:
        return max(point.finite_difference_error for point in self.points)

    @property
    def autodiff_error(self) -> float | None:
        errors = [point.autodiff_error for point in self.points]
        return max((error for error in errors if error is not None), default=None)

    @property
    def verdict(self) -> Literal["ok", "suspicious", "wrong"]:
        error = max(self.finite_difference_error, self.autodiff_error or 0, self.hessian_error or 0)
        return "ok" if error <= OK_UP_TO else "suspicious" if error <= WRONG_ABOVE else "wrong"

    def __repr__(self) -> str:
        lines = [f"Gradient check: {self.verdict}"]
        if self.likely_mistake:
            lines.append(f"Likely mistake: {self.likely_mistake}")
        heading = "" if self.points[0].l2 is None else "l2"
        lines += ["", f"{'point':<12}{heading:>10}{'differences':>14}{'autodiff':>11}"]
        for at in self.points:
            autodiff = "-" if at.autodiff_error is None else f"{at.autodiff_error:.1e}"
            errors = f"{at.finite_difference_error:>14.1e}{autodiff:>11}"
            note = f"   ({at.directions} random directions)" if at.directions else ""
            penalty = "" if at.l2 is None else f"{at.l2:.3g}"
            lines.append(f"{at.point:<12}{penalty:>10}{errors}{note}")
        if self.hessian_error is not None:
            lines.append(f"{'Hessian':<12}{'':>10}{'-':>14}{self.hessian_error:>11.1e}")
        if offenders := [entry for entry in self.worst if entry.error > OK_UP_TO]:
            width = max(12, *(len(entry.name) for entry in offenders))
            columns = f"{'point':>10}{'gradient':>14}{'reference':>14}    error"
            lines += ["", "worst".ljust(width) + columns]
            for entry in offenders:
                values = f"{entry.gradient:>14.6g}{entry.reference:>14.6g}{entry.error:9.1e}"
                lines.append(f"{entry.name:<{width}}{entry.point:>10}{values}")
        if self.not_exercised:
            lines += ["", "Not exercised: " + "; ".join(self.not_exercised)]
        return "\n".join(lines)
