"""A chart as inline SVG. Only numbers and our own words go in: the page holds the legend."""

from markupsafe import Markup

from jaxlr.report.charts import Chart
from jaxlr.report.layout import lay_out

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 346, 6, 206
_RADII = {"dotted": 2.5, "ring": 6}


def _x(share: float) -> str:
    return f"{_LEFT + share * (_RIGHT - _LEFT):.1f}"


def _y(share: float) -> str:
    return f"{_BOTTOM + share * (_TOP - _BOTTOM):.1f}"


def svg(chart: Chart) -> Markup:
    layout, parts = lay_out(chart), []
    for tick, label in layout.x.ticks.items():
        x = _x(layout.x(tick))
        parts.append(f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM}"/>')
        parts.append(f'<text x="{x}" y="{_BOTTOM + 15}">{label}</text>')
    for tick, label in layout.y.ticks.items():
        y = _y(layout.y(tick))
        parts.append(f'<path class="grid" d="M{_LEFT} {y}H{_RIGHT}"/>')
        parts.append(f'<text class="end" x="{_LEFT - 5}" y="{y}" dy="4">{label}</text>')
    for line, runs in layout.lines:
        parts.append(f'<g class="line {line.style}" color="{line.colour}">')
        for run in runs:
            points = [(_x(x), _y(y)) for x, y in run]
            parts.append(f'<polyline points="{" ".join(map(",".join, points))}"/>')
            if line.style in _RADII or len(points) == 1:
                radius = _RADII.get(line.style, 2.5)
                parts += [f'<circle cx="{x}" cy="{y}" r="{radius}"/>' for x, y in points]
        parts.append("</g>")
    return Markup(
        '<svg viewBox="0 0 360 244" role="img" aria-label="{}">{}<text x="{}" y="240">{}</text>'
        '<text transform="translate(11 {}) rotate(-90)">{}</text></svg>'
    ).format(chart.title, Markup("".join(parts)), _x(0.5), chart.x.label, _y(0.5), chart.y.label)
