"""A chart as inline SVG. Only numbers and our own words go in: the page holds the legend."""

from itertools import pairwise

from markupsafe import Markup

from jaxlr.report.charts import Chart
from jaxlr.report.scales import lay_out

_RADII = {"dotted": 2.5, "ring": 6}
_LETTER, _LINE = 7.5, 17  # the room for a digit of a wide font, and for a line of text
_MARGIN = 9  # holds a ring, or half of a label's height


def _spaced(ticks: list[tuple[float, str]], width: float) -> list[tuple[float, str]]:
    """Every tick, or every second or third, so that the labels fit the width and do not touch."""
    ticks = [
        (x, text) for x, text in ticks if abs(x - width / 2) <= (width - _LETTER * len(text)) / 2
    ]
    while any(
        right - left < _LETTER * (len(first) + len(second) + 1) / 2
        for (left, first), (right, second) in pairwise(ticks)
    ):
        ticks = ticks[::2]
    return ticks


def svg(chart: Chart, width: int = 360, height: int = 244) -> Markup:
    layout, parts = lay_out(chart), []
    longest = max(map(len, layout.y.ticks.values()), default=0)
    left, right = _LETTER * longest + 6 + _LINE * bool(chart.y.label), width - _MARGIN
    top, bottom = _MARGIN, height - 6 - _LINE * (1 + bool(chart.x.label))

    def across(share: float) -> float:
        return round(left + share * (right - left), 1)

    def down(share: float) -> float:
        return round(bottom + share * (top - bottom), 1)

    ticks = [(across(layout.x(tick)), label) for tick, label in layout.x.ticks.items()]
    for x, label in _spaced(ticks, width):
        parts.append(f'<path class="grid" d="M{x} {top}V{bottom}"/>')
        parts.append(f'<text x="{x}" y="{bottom + _LINE + 1}">{label}</text>')
    below = height  # the label under this one
    for tick, label in layout.y.ticks.items():
        y = down(layout.y(tick))
        parts.append(f'<path class="grid" d="M{left} {y}H{right}"/>')
        if below - y >= _LINE - 2:
            parts.append(f'<text class="end" x="{left - 4}" y="{y}" dy="4">{label}</text>')
            below = round(y)
    for line, runs in layout.lines:
        parts.append(f'<g class="line {line.style}" color="{line.colour}">')
        for run in runs:
            points = [(across(x), down(y)) for x, y in run]
            joined = " ".join(f"{x},{y}" for x, y in points)
            parts.append(f'<polyline points="{joined}"/>')
            if line.style in _RADII or len(points) == 1:
                radius = _RADII.get(line.style, 2.5)
                parts += [f'<circle cx="{x}" cy="{y}" r="{radius}"/>' for x, y in points]
        parts.append("</g>")
    return Markup(
        '<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}<text x="{}" y="{}">{}</text>'
        '<text transform="translate(12 {}) rotate(-90)">{}</text></svg>'
    ).format(
        *(width, height, chart.title, Markup("".join(parts))),
        *(across(0.5), height - 5, chart.x.label, down(0.5), chart.y.label),
    )
