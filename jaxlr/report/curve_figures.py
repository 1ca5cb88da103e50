"""A model's curves, drawn with matplotlib."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from jaxlr.errors import InputError
from jaxlr.model import Model
from jaxlr.report.charts import Axis, Chart, Line
from jaxlr.report.figures import _figure
from jaxlr.tables.text import listing

_MOST_PANELS = 12


def plot_curves(model: Model, columns: str | Sequence[str] | None = None) -> Figure:
    """Log odds against the value, for these columns or else the twelve strongest curves."""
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
