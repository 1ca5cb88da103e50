"""How the model was chosen, in sentences and charts."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jaxlr.report import charts
from jaxlr.report.charts import Chart, HeatMap
from jaxlr.report.drivers import by_column
from jaxlr.report.names import METRICS, SWEPT, quoted

if TYPE_CHECKING:
    from jaxlr.jobs.results import LossCurve, StudyRecord, SweepRecord

_HEAT_MAP_COLUMNS = 4  # what a phone has room for
_OFF_THE_CHART = 3  # times the first loss: a higher one would flatten every other curve


def _columns_kept(record: StudyRecord) -> str:
    influences = [rows[0]["influence"] for rows in by_column(record) if not rows[0].get("pair")]
    return f"{sum(map(bool, influences)):,} of {len(influences):,} columns"


def sentences(record: StudyRecord) -> list[str]:
    validation, sweep, model = record["validation"], record["sweep"], record["model"]
    by = validation["time"] or validation["group"]
    design = validation["design"] + (f" by {quoted(by)}" if by else "")
    design += f", {validation['splits']} splits" if validation["splits"] > 1 else ""
    said = [f"Validation used {record['training_rows']:,} rows ({design})."]
    if validation["time"] and (group := validation["group"]):
        said.append(f"Rows with the same {quoted(group)} can lie on both sides of a split.")
    if sweep and (count := len(sweep["mean"])) > 1:
        metric = METRICS[sweep["metric"]]
        if record["settings"]["one_standard_error"]:
            said.append(
                f"Of {count} candidates, the one-standard-error rule chose the strongest penalty "
                f"whose {metric} is within a standard error of the best."
            )
        else:
            said.append(f"Of {count} candidates, the one with the best {metric} was chosen.")
        if failed := sweep["usable"].count(False):
            said.append(f"Those that failed to train ({failed}) could not win.")
    if not (model["l1"] or model["l2"]):
        said.append("The fit is Firth’s." if model["firth"] else "The fit has no penalty.")
    solver = model["solver"]
    values = {name: (solver | model).get(key) for key, name in SWEPT.items()}
    values = {name: value for name, value in values.items() if value} | solver.get("options", {})
    if values:
        said.append(
            f"The fit uses {', '.join(f'{name} {value:.4g}' for name, value in values.items())}."
        )
    if record["settings"]["weight"] and (model["l1"] or model["l2"]):
        said.append("Penalties are on the scale of the weights.")
    if offset := record["settings"]["offset"]:
        said.append(f"The scores include {quoted(offset)}, which is added to each logit as it is.")
    if model["l1"]:
        said.append(f"The lasso kept {_columns_kept(record)}.")
    return said


def _up_to(ceiling: float, losses: list[float | None]) -> list[float | None]:
    return [None if loss is None or loss > ceiling else loss for loss in losses]


def _loss_chart(descents: list[LossCurve], sweep: SweepRecord) -> Chart:
    """A curve for each rate or other setting of descent that was tried."""
    candidates, curves = sweep["candidates"], []
    names = [name for name in charts.varied(candidates) if name not in ("l1", "l2")]
    # In the order of the grid, so that colours match the score's chart; but the chosen needs one.
    count = len(charts.COLOURS)
    named, rest = descents[:count], descents[count:]
    for curve in sorted(named, key=lambda curve: curve["candidate"]) + rest:
        index, ceiling = curve["candidate"], _OFF_THE_CHART * (curve["loss"][0] or 1)
        label = charts.candidate_label(candidates, names or ["learning_rate"], index)
        shown = curve.copy()
        shown["loss"] = _up_to(ceiling, curve["loss"])
        if curve["validation_loss"]:
            shown["validation_loss"] = _up_to(ceiling, curve["validation_loss"])
        if index == sweep["best"]:
            label += " (chosen)"
        elif not sweep["usable"][index]:
            label += " (failed)"
        elif None in shown["loss"]:
            label += " (leaves the chart)"
        curves.append((label, shown))
    return charts.loss_chart(curves, "Loss curves, on the first split")


def _narrowed(chart: HeatMap) -> list[HeatMap]:
    parts = []
    for start in range(0, len(chart.columns), _HEAT_MAP_COLUMNS):
        some = slice(start, start + _HEAT_MAP_COLUMNS)
        cells = [row[some] for row in chart.cells]
        parts.append(chart._replace(columns=chart.columns[some], cells=cells))
    return parts


def training_charts(record: StudyRecord) -> list[Chart | HeatMap]:
    sweep, descents = record["sweep"], record["descents"]
    if not sweep:
        return []
    shown: list[Chart | HeatMap] = [_loss_chart(descents, sweep)] if descents else []
    for chart in charts.sweep_charts(sweep):
        if isinstance(chart, HeatMap):
            shown += _narrowed(chart)
        elif chart.title == charts.L1_PATH:
            shown.append(chart._replace(title=f"{chart.title}: {_columns_kept(record)} kept"))
        else:
            shown.append(chart)
    return shown
