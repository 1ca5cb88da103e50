"""Where a chart's ticks and points fall, as shares of its frame."""

import math
from itertools import groupby
from typing import NamedTuple, TypeGuard

from jaxlr.report.charts import Axis, Chart, Line, Values

_MOST_TICKS = 6  # whose labels fit side by side on a phone
_MARGIN = 0.04  # of the span, at each end, so that no point touches the frame
_LEAST_SPAN = 1e-3  # of the values' size: closer differences would need very long tick labels


def _drawable(value: float | None, axis: Axis) -> TypeGuard[float]:
    return value is not None and abs(value) < 1e300 and (value > 0 or not axis.log)


def _round_values(low: float, high: float, whole: bool) -> list[float]:
    least = (high - low) / _MOST_TICKS
    unit = 10.0 ** math.floor(math.log10(least))
    step = max(next(unit * m for m in (1, 2, 5, 10) if unit * m >= least), whole)
    return [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]


class Scale:
    """`ticks` maps values on the axis to their labels."""

    def __init__(self, axis: Axis, given: Values) -> None:
        self._warp = math.log10 if axis.log else float
        values = [value for value in given if _drawable(value, axis)] or [1]
        low, high = self._warp(min(values)), self._warp(max(values))
        size = max(abs(low), abs(high)) or 1
        margin = max(_MARGIN * (high - low), (_LEAST_SPAN * size - (high - low)) / 2)
        self._low, self._high = low - margin, high + margin
        counts = all(isinstance(value, int) for value in values)
        ticks = _round_values(self._low, self._high, whole=axis.log or counts)
        if axis.log and len(ticks) > 1:
            ticks = [10.0**tick for tick in ticks]
        elif axis.log and self._high - self._low > 1:  # too short for powers of ten alone
            powers = range(math.floor(self._low), math.ceil(self._high))
            ticks = [m * 10.0**power for power in powers for m in (1, 2, 5)]
            ticks = [tick for tick in ticks if 0 <= self(tick) <= 1]
        elif axis.log:
            ticks = _round_values(10**self._low, 10**self._high, whole=False)
        self.ticks = {tick: format(tick, ",.6g" if axis.commas else ".6g") for tick in ticks}
        if (zero := axis.zero_at) and zero in values:
            self.ticks = {zero: "0"} | {t: text for t, text in self.ticks.items() if t > 2 * zero}

    def __call__(self, value: float) -> float:
        return (self._warp(value) - self._low) / (self._high - self._low)


class PlacedChart(NamedTuple):
    """Each line comes with its unbroken runs of points."""

    x: Scale
    y: Scale
    lines: list[tuple[Line, list[list[tuple[float, float]]]]]


def lay_out(chart: Chart) -> PlacedChart:
    x = Scale(chart.x, [value for line in chart.lines for value in line.x])
    y = Scale(chart.y, [value for line in chart.lines for value in line.y])

    def runs(line: Line) -> list[list[tuple[float, float]]]:
        points = [
            (x(a), y(b)) if _drawable(a, chart.x) and _drawable(b, chart.y) else None
            for a, b in zip(line.x, line.y, strict=True)
        ]
        return [list(filter(None, run)) for is_drawn, run in groupby(points, bool) if is_drawn]

    return PlacedChart(x, y, [(line, runs(line)) for line in chart.lines])
