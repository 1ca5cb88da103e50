"""Figures drawn with matplotlib. Each is a plain `Figure`: pyplot and rcParams are left alone."""

import os
import re
import textwrap
import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Rectangle
from matplotlib.text import Text

from jaxlr.errors import InputError, warn
from jaxlr.fitting.sweep_result import Sweep
from jaxlr.jobs import recording
from jaxlr.model import Model
from jaxlr.report import charts
from jaxlr.report.charts import COLOURS, Axis, Chart, HeatMap, Line
from jaxlr.report.scales import lay_out
from jaxlr.solvers.solution import History, Solution
from jaxlr.system.files import replacing
from jaxlr.tables.text import listing, printable

if TYPE_CHECKING:
    from jaxlr.fitting.data import Dataset
    from jaxlr.fitting.descent_comparison import Outcome
    from jaxlr.gradcheck.step_sizes import StepSizeStudy

_CJK_FONTS = re.compile("Sans CJK|Source Han Sans|PingFang|Hiragino Sans|YaHei|SimHei|WenQuanYi")
_STYLES: dict[str, dict[str, Any]] = {
    "plain": {},
    "dotted": {"marker": "o", "markersize": 3.5},
    "dashed": {"linestyle": "--", "linewidth": 1.1},
    "ring": {"marker": "o", "markersize": 10, "fillstyle": "none", "linestyle": ""},
}
_MOST_POINTS = 5000  # of a line or a scatter: more only slow the drawing
_MOST_PANELS = 12  # four rows of three fill a page


@cache
def _fonts() -> list[str]:
    installed = sorted({font.name for font in fontManager.ttflist})
    return ["sans-serif", *[name for name in installed if _CJK_FONTS.search(name)][:1]]


def _as_typed(*texts: Text) -> None:
    """Users' names are never mathtext or TeX, and fall back on a font that has Chinese."""
    for text in texts:
        shown = "\n".join(map(printable, text.get_text().split("\n")))
        text.set(text=shown, parse_math=False, usetex=False, fontfamily=_fonts())


def _label(axes: Axes, title: str, x: str, y: str, legend: list[tuple[Artist, str]]) -> None:
    heading = axes.set_title(textwrap.fill(title, 56, max_lines=3), fontsize=10)
    _as_typed(heading, axes.set_xlabel(x), axes.set_ylabel(y))
    if legend:
        # Labels are set afterwards, because matplotlib drops those that start with "_".
        texts = axes.legend([handle for handle, _ in legend], ["-"] * len(legend), fontsize=8).texts
        for text, (_, label) in zip(texts, legend, strict=True):
            text.set_text(textwrap.fill(label, 40, max_lines=2))
        _as_typed(*texts)


def _draw_chart(axes: Axes, chart: Chart) -> None:
    legend: list[tuple[Artist, str]] = []
    for line in chart.lines:
        x, y = np.array(line.x, float), np.array(line.y, float)
        (handle,) = axes.plot(x, y, color=line.colour, **_STYLES[line.style])
        legend += [(handle, line.label)] if line.label else []
    if chart.x.log:
        axes.set_xscale("log")
    if chart.y.log:
        axes.set_yscale("log", nonpositive="mask")
    if chart.x.zero_at:
        ticks = lay_out(chart).x.ticks
        axes.set_xticks(list(ticks), list(ticks.values()))
        axes.minorticks_off()
    axes.grid(alpha=0.3)
    _label(axes, chart.title, chart.x.label, chart.y.label, legend)


def _draw_heat_map(axes: Axes, chart: HeatMap) -> None:
    shades = [[cell.shade for cell in row] for row in chart.cells]
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1.7, aspect="auto")
    axes.set_xticks(range(len(chart.columns)), chart.columns, fontsize=8)
    axes.set_yticks(range(len(chart.rows)), chart.rows, fontsize=8)
    for y, row in enumerate(chart.cells):
        for x, cell in enumerate(row):
            axes.text(x, y, cell.text, ha="center", va="center", fontsize=8)
            if cell.chosen:
                axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=2))
    _label(axes, chart.title, "", "", [])


def _figure(panels: Sequence[Chart | HeatMap], across: int = 3) -> Figure:
    across = min(across, len(panels))
    down = -(-len(panels) // across)
    figure = Figure((5.4 * across, 3.8 * down), layout="constrained")
    for number, chart in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        if isinstance(chart, HeatMap):
            _draw_heat_map(axes, chart)
        else:
            _draw_chart(axes, chart)
    return figure


def plot_sweep(sweep: Sweep) -> Figure:
    """Score against penalty, with a heat map over learning rates and the L1 path if it has them.

    Args:
        sweep: What `jaxlr.sweep` returns, with two candidates or more.

    Returns:
        A matplotlib `Figure`.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> result = jaxlr.sweep(X, y, l2=[1, 1e3, 1e6], folds=2, one_standard_error=True)
    >>> jaxlr.plot_sweep(result).savefig("sweep.png")
    """
    if not isinstance(sweep, Sweep):
        raise InputError(
            f"plot_sweep takes what jaxlr.sweep returns, not a {type(sweep).__name__}. For the "
            "loss curves of a solution or a model, use plot_history."
        )
    if not (panels := charts.sweep_charts(recording.sweep_record(sweep))):
        raise InputError("This sweep has one candidate, so there is nothing to compare.")
    return _figure(panels)


def plot_history(
    result: Model | Solution | Sweep | History, labels: Sequence[str] | None = None
) -> Figure:
    """Loss against step, for a `History` or for the model, solution or sweep that holds one.

    Args:
        result: What to draw. Each lane of a `vmap` is a line. A sweep gives a line for each
            candidate, on its first fold.
        labels: A name for each line.

    Returns:
        A matplotlib `Figure`.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.plot_history(jaxlr.fit(X, y)).savefig("loss.png")
    """
    history = getattr(result, "history", result)
    if not isinstance(history, History):
        raise InputError(
            "There is no history to draw. Pass a model, a solution or a sweep; a model that was "
            "loaded from a file has none."
        )
    lanes = list(np.ndindex(history.loss.shape[:-1]))
    names = [f"lane {', '.join(map(str, lane))}" if lane else "training" for lane in lanes]
    if isinstance(result, Sweep):
        lanes, candidates = lanes[: history.loss.shape[1]], recording.plain(result.candidates)
        varied = charts.varied(candidates)
        names = [charts.candidate_label(candidates, varied, index) for _, index in lanes]
    if labels is not None:
        if len(labels) != len(lanes):
            raise InputError(f"There are {len(lanes):,} curves, but {len(labels):,} labels.")
        names = [str(label) for label in labels]
    curves = [recording.loss_curve(history, lane, _MOST_POINTS) for lane in lanes]
    return _figure([charts.loss_chart(list(zip(names, curves, strict=True)))])


def plot_comparison(outcomes: Sequence["Outcome"]) -> Figure:
    """Loss against epochs and against seconds, with a line for each descent.

    Args:
        outcomes: What `compare_descents` returns.

    Returns:
        A matplotlib `Figure`.

    >>> import jaxlr
    >>> runs = jaxlr.compare_descents([[1], [2], [3]], [0, 1, 0], {"plain": jaxlr.Descent()})
    >>> [axes.get_xlabel() for axes in jaxlr.plot_comparison(runs).axes]
    ['epochs', 'seconds']
    """
    if not (isinstance(outcomes, list) and outcomes and hasattr(outcomes[0], "seconds")):
        raise InputError("plot_comparison takes what jaxlr.compare_descents returns.")

    def against(measure: str) -> Chart:
        curves = []
        for number, run in enumerate(outcomes, 1):
            assert run.model.history is not None
            curve = recording.loss_curve(run.model.history, points=_MOST_POINTS)
            # Every update of a run takes the same time.
            done = np.minimum(np.divide(curve["step"], max(run.model.training["steps"], 1)), 1)
            curve["step"] = (done * getattr(run, measure)).tolist()
            curves.append((f"{number}. {run.name}", curve))
        return charts.loss_chart(curves, f"Loss against {measure}")._replace(x=Axis(measure))

    return _figure([against("epochs"), against("seconds")])


def plot_curves(model: Model, columns: str | Sequence[str] | None = None) -> Figure:
    """Log odds against a column's value, with a panel for each curve.

    Args:
        model: One that was fitted with `ColumnOptions(curves=True)`.
        columns: Which to draw; the twelve strongest if None.

    Returns:
        A matplotlib `Figure`.

    >>> import jaxlr
    >>> from jaxlr.tables.synthetic import churn_table
    >>> table, columns = churn_table(500), jaxlr.ColumnOptions(curves=True)
    >>> model = jaxlr.fit(table[["tenure_months"]], table.churn, columns=columns)
    >>> jaxlr.plot_curves(model).savefig("curves.png")
    """
    if not isinstance(model, Model):
        raise InputError(f"plot_curves takes a Model, such as sweep(...).model; got {model!r:.60}.")
    curves = {row["column"]: row["curve"] for row in model.summary().rows if "curve" in row}
    if not curves:
        raise InputError("This model has no curves. Fit it with ColumnOptions(curves=True).")
    names = [columns] if isinstance(columns, str) else list(columns or [*curves][:_MOST_PANELS])
    if unknown := [name for name in names if name not in curves]:
        raise InputError(f"{listing(unknown)} has no curve. These have: {listing([*curves], 30)}.")
    y = Axis("log odds against the average row")
    lines = (Line(curves[name]["x"], curves[name]["log_odds"], style="dotted") for name in names)
    return _figure([Chart(n, Axis(n), y, [line]) for n, line in zip(names, lines, strict=True)])


def plot_step_sizes(study: "StepSizeStudy") -> Figure:
    step, steps = Axis("step", log=True), study.steps.tolist()
    errors = [
        Line(steps, study.float32_error.tolist(), "float32", COLOURS[1], "dotted"),
        Line(steps, study.float64_error.tolist(), "float64", COLOURS[0], "dotted"),
    ]
    remainder = [Line(steps, study.taylor_remainder.tolist(), style="dotted")]
    order = f"Taylor remainder: order {study.taylor_order:.2f} (2 if the gradient is right)"
    return _figure(
        [
            Chart("Central differences", step, Axis("relative error", log=True), errors),
            Chart(order, step, Axis("remainder", log=True), remainder),
        ]
    )


def _boundary(outcomes: Sequence["Outcome"], data: "Dataset") -> Figure:
    number, outcome = min(enumerate(outcomes, 1), key=lambda each: each[1].model.training["loss"])
    model, figure = outcome.model, Figure((6.4, 5.2), layout="constrained")
    assert model.encoding is not None
    X, axes = np.asarray(data.matrix(model.encoding)), figure.add_subplot()
    legend: list[tuple[Artist, str]] = []
    shown = np.arange(len(X)) % -(-len(X) // _MOST_POINTS) == 0
    for side, label in enumerate((model.labels.negative, model.positive)):
        x, y = X[shown & (data.y == side)].T
        dots = axes.scatter(x, y, s=20, color=COLOURS[side], marker="xo"[side], alpha=0.8)
        legend.append((dots, f"{data.target} = {label}"))
    if squared := model.coef @ model.coef:
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
        centre, along = X.mean(axis=0), model.coef[::-1] * [1, -1] / np.sqrt(squared)
        nearest = centre - model.coef * (centre @ model.coef + model.intercept) / squared
        ends = nearest + np.outer([-2, 2], along) * np.ptp(X, axis=0).sum()
        legend.append((axes.plot(*ends.T, color="black")[0], "probability 0.5"))
    title = f"Experiment {number}, which has the least loss: accuracy {outcome.accuracy:.1%}"
    _label(axes, title, model.feature_names[0], model.feature_names[1], legend)
    return figure


def experiment_figures(outcomes: Sequence["Outcome"], data: "Dataset") -> dict[str, Figure]:
    """Under "loss", a panel each; a "comparison" of several; for two features, a "boundary"."""
    panels = [
        charts.loss_chart([("", recording.loss_curve(history))], f"{number}. {outcome.name}")
        for number, outcome in enumerate(outcomes, 1)
        if (history := outcome.model.history) is not None
    ]
    figures, model = {"loss": _figure(panels, across=2)}, outcomes[0].model
    if len(outcomes) > 1:
        figures["comparison"] = plot_comparison(outcomes)
    if len(model.coef) == 2 and model.encoding and model.encoding.sources == model.feature_names:
        figures["boundary"] = _boundary(outcomes, data)
    return figures


def picture_format(path: str | os.PathLike[str]) -> str:
    """The one that the extension names."""
    kind, kinds = Path(path).suffix[1:].lower(), ["png", "svg", "pdf", "jpg", "jpeg", "webp"]
    if kind not in kinds:
        raise InputError(f"Cannot draw to {path}. Its extension must be one of {listing(kinds)}.")
    return kind


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write the figure whole or not at all."""
    kind = picture_format(path)
    with replacing(path) as scratch, warnings.catch_warnings(record=True, action="always") as seen:
        figure.savefig(scratch, format=kind)
    # matplotlib warns once for each character that no font has.
    lacking = "No installed font has some of the names' characters. Install Noto Sans CJK."
    texts = (str(warning.message) for warning in seen or ())
    for text in dict.fromkeys(lacking if "missing from" in text else text for text in texts):
        warn(text)
