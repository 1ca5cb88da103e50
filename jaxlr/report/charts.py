"""What each chart shows. The page draws these as SVG, and `figures` with matplotlib."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from jaxlr.report.names import METRICS, SWEPT, flagged_share

if TYPE_CHECKING:
    from jaxlr.jobs.results import LossCurve, Scores, SweepRecord

Values = Sequence[float | None]
Grid = dict[str, list[float]]  # each setting's value for each candidate

# Distinct under the common forms of colour blindness. More lines than colours go unnamed.
COLOURS = ("#0b66b2", "#d55e00", "#009e73", "#8e4fa8", "#c99700", "#56b4e9", "#cc79a7", "#7a4b2a")
_INK, GREY = "#1c2430", "#a3abb6"
L1_PATH = "L1 path"
_LOG_BEYOND = 20  # times the least loss: on a plain axis, a larger one flattens the rest


class Line(NamedTuple):
    """A value that is None or not finite leaves a gap."""

    x: Values
    y: Values
    label: str = ""
    colour: str = COLOURS[0]
    style: Literal["plain", "dotted", "dashed", "ring"] = "plain"


class Axis(NamedTuple):
    label: str
    log: bool = False
    zero_at: float | None = None  # a log axis has no zero, so this value stands for it
    commas: bool = True  # between thousands, which years do without


class Chart(NamedTuple):
    title: str
    x: Axis
    y: Axis
    lines: list[Line]


class Cell(NamedTuple):
    text: str
    shade: float  # from 0 for the worst to 1 for the best
    chosen: bool


class HeatMap(NamedTuple):
    title: str
    rows: list[str]
    columns: list[str]
    cells: list[list[Cell]]


def _named(lines: list[Line]) -> list[Line]:
    """A colour and a label for the first few lines, with the rest in grey behind them."""
    rest = [line._replace(label="", colour=GREY) for line in lines[len(COLOURS) :]]
    return rest + [line._replace(colour=c) for line, c in zip(lines, COLOURS, strict=False)]


def _loss_axis(label: str, lines: list[Line]) -> Axis:
    values = [y for line in lines for y in line.y if y is not None and 0 < y < math.inf]
    return Axis(label, bool(values) and max(values) > _LOG_BEYOND * min(values))


def _log_axis(label: str, values: list[float]) -> tuple[Axis, list[float]]:
    if all(values):
        return Axis(label, True), values
    zero_at = 10.0 ** (math.floor(math.log10(min(filter(None, values)))) - 1)
    return Axis(label, True, zero_at), [value or zero_at for value in values]


def varied(candidates: Grid) -> list[str]:
    """The settings that differ between candidates."""
    return [name for name in SWEPT | candidates if len(set(candidates[name])) > 1]


def candidate_label(candidates: Grid, names: list[str], index: int) -> str:
    short = {"learning_rate": "rate", "l1": "L1", "l2": "L2"}
    return ", ".join(f"{short.get(name, name)} {candidates[name][index]:.4g}" for name in names)


def _series(candidates: Grid, along: str) -> dict[str, list[int]]:
    """The candidates that differ only in `along`, in its order, by the label that they share."""
    others = [name for name in varied(candidates) if name != along]
    series: dict[str, list[int]] = {}
    for index in sorted(range(len(candidates[along])), key=candidates[along].__getitem__):
        series.setdefault(candidate_label(candidates, others, index), []).append(index)
    return series


def _score_chart(sweep: SweepRecord, scores: Values, along: str) -> Chart:
    values = sweep["candidates"][along]
    axis, x = _log_axis(SWEPT[along], values) if along in SWEPT else (Axis(along), values)
    lines = _named(
        [
            Line([x[i] for i in indices], [scores[i] for i in indices], label, style="dotted")
            for label, indices in _series(sweep["candidates"], along).items()
        ]
    )
    if (best := sweep["best"]) is not None:
        lines.append(Line([x[best]], [scores[best]], "chosen", _INK, "ring"))
    metric = METRICS[sweep["metric"]]
    return Chart(f"Score against {axis.label}", axis, _loss_axis(metric, lines), lines)


def _heat_map(sweep: SweepRecord, scores: Values) -> HeatMap:
    candidates, metric = sweep["candidates"], sweep["metric"]
    # Shades go by rank, since one wild rate would leave every other cell the same colour.
    ranked = sorted({s for s in scores if s is not None}, reverse=metric in ("log_loss", "brier"))
    shades: dict[float | None, float] = {
        score: (rank + 1) / len(ranked) for rank, score in enumerate(ranked)
    }
    rates = sorted(set(candidates["learning_rate"]))
    series, cells = _series(candidates, "learning_rate"), []
    for indices in series.values():
        row = dict.fromkeys(rates, Cell("", 0, False))
        for i in indices:
            text = "failed" if scores[i] is None else f"{scores[i]:#.4g}"
            cell = Cell(text, shades.get(scores[i], 0), i == sweep["best"])
            row[candidates["learning_rate"][i]] = cell
        cells.append(list(row.values()))
    title = f"Learning rate and penalty: {METRICS[metric]}, darker is better"
    return HeatMap(title, list(series), [f"rate {rate:g}" for rate in rates], cells)


def _path_chart(sweep: SweepRecord, path: dict[str, list[float]], best: int) -> Chart:
    (indices,) = (each for each in _series(sweep["candidates"], "l1").values() if best in each)
    axis, x = _log_axis(SWEPT["l1"], sweep["candidates"]["l1"])
    shown = [i for i in indices if sweep["usable"][i]]
    lines = _named(
        [
            Line([x[i] for i in shown], [effects[i] for i in shown], name)
            for name, effects in path.items()
        ]
    )
    effects = [y for line in lines for y in line.y if y is not None]
    lines.append(Line([x[best]] * 2, [min(effects), max(effects)], "chosen", _INK, "dashed"))
    return Chart(L1_PATH, axis, Axis("standardised coefficient"), lines)


def sweep_charts(sweep: SweepRecord) -> list[Chart | HeatMap]:
    """A single candidate gives no chart."""
    names = varied(sweep["candidates"])
    if not names:
        return []
    scores = [mean if ok else None for mean, ok in zip(sweep["mean"], sweep["usable"], strict=True)]
    penalties = [name for name in names if name != "learning_rate"]
    along = max(penalties or names, key=lambda name: len(set(sweep["candidates"][name])))
    charts: list[Chart | HeatMap] = [_score_chart(sweep, scores, along)]
    if penalties and "learning_rate" in names:
        charts.append(_heat_map(sweep, scores))
    if sweep["path"] and sweep["best"] is not None and "l1" in names:
        charts.append(_path_chart(sweep, sweep["path"], sweep["best"]))
    return charts


def loss_chart(curves: Sequence[tuple[str, LossCurve]], title: str = "Loss curve") -> Chart:
    """Of labelled histories. A validation loss is dashed, in the colour of its training loss."""
    lines = _named([Line(curve["step"], curve["loss"], label) for label, curve in curves])
    for (label, curve), colour in zip(curves, COLOURS, strict=False):
        if curve["validation_loss"] is not None:
            name = f"{label}, validation" if len(curves) > 1 else "validation"
            lines.append(Line(curve["step"], curve["validation_loss"], name, colour, "dashed"))
    return Chart(title, Axis("step"), _loss_axis("loss", lines), lines)


def gains_charts(scores: Scores, whole: str) -> list[Chart]:
    """The positives caught against the share flagged; none for rows of one class."""
    rate, roc, recall = scores["positive_rate"], scores["roc_curve"], scores["recall"]
    if scores["roc_auc"] is None or roc is None or recall is None:
        return []
    caught = [100 * share for share in roc["true_positive_rate"]]
    alarms = [100 * share for share in roc["false_positive_rate"]]
    flagged = [rate * hit + (1 - rate) * alarm for hit, alarm in zip(caught, alarms, strict=True)]
    chosen = [100 * flagged_share(scores)], [100 * recall]
    lines = [
        Line([0, 100], [0, 100], "guessing", GREY, "dashed"),
        Line(flagged, caught, "model"),
        Line(*chosen, "at the threshold", _INK, "ring"),
    ]
    axes = Axis(f"% of {whole} flagged, likeliest first"), Axis(f"% of positive {whole} caught")
    return [Chart("Gains", *axes, lines)]


def score_charts(scores: Scores) -> list[Chart]:
    """ROC, precision-recall and calibration, less those that rows of one class cannot give."""
    charts, rate, recall = [], scores["positive_rate"], scores["recall"]
    roc, curve = scores["roc_curve"], scores["precision_recall_curve"]
    if scores["roc_auc"] is not None and roc and curve:
        lines = [
            Line([0, 1], [0, 1], "guessing", GREY, "dashed"),
            Line(roc["false_positive_rate"], roc["true_positive_rate"], "model"),
        ]
        charts.append(Chart("ROC", Axis("false positive rate"), Axis("recall"), lines))
        lines = [
            Line([0, 1], [rate, rate], "guessing", GREY, "dashed"),
            Line(curve["recall"], curve["precision"], "model"),
            Line([recall], [scores["precision"]], "at the threshold", _INK, "ring"),
        ]
        charts.append(Chart("Precision and recall", Axis("recall"), Axis("precision"), lines))
    x, y = ([group[key] for group in scores["calibration"]] for key in ("predicted", "observed"))
    ends = [0, max(x + y)]
    lines = [Line(ends, ends, "perfect", GREY, "dashed"), Line(x, y, "model", style="dotted")]
    axes = Axis("predicted probability"), Axis("observed share of positives")
    return [*charts, Chart("Calibration", *axes, lines)]
