"""A model's effects as a table, by source column, strongest first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxlr.assess.inference import METHODS
from jaxlr.model.effects import Shapes, SummaryRow
from jaxlr.tables.terms import OnDemand, Term
from jaxlr.tables.text import aligned
from jaxlr.type_aliases import PerColumn

if TYPE_CHECKING:
    from jaxlr.model import Model

_Statistic = Literal["standard_error", "p_value", "lower", "upper"]
_Shown = Literal["rows", "rate", "odds_ratio", "odds_lower", "odds_upper", "p_value", "influence"]

INTERCEPT = "(intercept)"
UNRELIABLE = "Other columns could stand in for an effect marked ?, so even its sign is in doubt."
_MOST_SHOWN = 1000  # rows of a printed summary: more would flood a terminal
_LARGEST_LOG_ODDS = 700  # the exponential of a larger one could overflow
_HEADINGS: dict[_Shown, str] = {
    "rows": "rows",
    "rate": "rate",
    "odds_ratio": "odds ratio",
    "odds_lower": "95% from",
    "odds_upper": "to",
    "p_value": "p",
    "influence": "influence",
}
_FORMATS = {"rows": ",.0f", "rate": ".1%", "influence": ".2f"}


def contrasts(estimates: np.ndarray, baselines: PerColumn) -> np.ndarray:
    """Coefficients then the intercept, restated so that each baseline level has the effect zero."""
    taken = np.where(baselines < 0, 0, estimates[..., baselines])
    moved = estimates[..., np.unique(baselines[baselines >= 0])].sum(axis=-1, keepdims=True)
    return estimates + np.concatenate([-taken, moved], axis=-1)


def _units(scale: PerColumn) -> PerColumn:
    """The power of ten just under each deviation, so that no odds ratio rounds to 1."""
    powers = 10 ** np.floor(np.log10(np.where(scale > 0, scale, 1)))
    return np.where((scale >= 10) | (scale < 0.1), powers, 1)


def _odds(log_odds: float | None, unit: float) -> float | None:
    return (
        None
        if log_odds is None or log_odds * unit > _LARGEST_LOG_ODDS
        else math.exp(log_odds * unit)
    )


def _statistics(model: "Model", baselines: PerColumn) -> dict[_Statistic, list[float | None]]:
    """Those that the model has, with an entry for each feature and then the intercept."""
    inference, bootstrap = model.inference, model.bootstrap
    statistics: dict[_Statistic, list[float | None]] = {}
    if not inference.withheld:
        statistics = {"standard_error": inference.standard_errors, "p_value": inference.p_values}
        statistics |= {"lower": inference.lower, "upper": inference.upper}
    if bootstrap:
        ends = bootstrap.get("contrasts")
        if ends is None:  # a coefficient's own interval says nothing of a difference
            holds = np.append(baselines < 0, (baselines < 0).all())
            ends = {
                end: np.where(holds, bootstrap[end], np.array(None)) for end in ("lower", "upper")
            }
        statistics |= {"lower": ends["lower"], "upper": ends["upper"]}
    return statistics


def _notes(model: "Model") -> list[str]:
    inference = model.inference
    notes = [f"Odds are of the positive class, {model.positive!r}, with other columns fixed."]
    if inference.withheld:
        notes.append(f"No standard errors or p-values. {inference.withheld}")
    else:
        notes.append(
            f"Deviance {inference.deviance:.7g}, null deviance {inference.null_deviance:.7g}, "
            f"AIC {inference.aic:.7g}. {METHODS[inference.method]}"
        )
    if model.bootstrap:
        notes.append(f"Intervals are from {model.bootstrap['resamples']:,} bootstrap refits.")
    if model.unreliable:
        notes.append(UNRELIABLE)
    return notes


def _effect(term: Term, unit: float) -> str:
    """What an odds ratio compares."""
    if term.reference is not None:
        return f"{term.level} vs {term.reference}"
    return f"per {unit:,g}" if term.level is None else term.level


class _Effects:
    """A model's effects in order, each made into a row when it is asked for."""

    def __init__(self, model: "Model") -> None:
        encoding, width = model.encoding, len(model.coef)
        has_intercept = model.settings["fit_intercept"]
        if encoding is None:
            self._terms, baselines = None, np.full(width, -1)
            self._found = Shapes({}, {}, np.ones(width, bool), abs(model.coef * model.scale))
        else:
            from jaxlr.model.shapes import find_shapes  # It needs pandas, which arrays do without.

            self._terms, self._found = encoding.terms(has_intercept), find_shapes(model)
            baselines = encoding.baselines(has_intercept)
        self._model, self._units, self._unreliable = model, _units(model.scale), {*model.unreliable}
        self._estimates = contrasts(np.append(model.coef, model.intercept), baselines)
        self._statistics = _statistics(model, baselines)
        # Rounded, so that copies of a column keep their order whatever the round-off.
        order = np.argsort(-self._found.influences.round(7), kind="stable")
        self._order = order[(baselines[order] != order) & self._found.is_listed[order]]
        self.count = len(self._order) + has_intercept

    def _row(self, j: int, name: str, term: Term, unit: float) -> SummaryRow:
        """What a feature's row and the intercept's have in common."""
        coef = self._estimates.item(j)
        row: SummaryRow = {
            "feature": name,
            "column": term.column,
            "level": term.level,
            "reference": term.reference,
            "rows": term.rows,
            "rate": term.rate,
            "reference_rows": term.reference_rows,
            "reference_rate": term.reference_rate,
            "effect": "",
            "coef": coef,
            "unit": unit,
            "odds_ratio": _odds(coef, unit),
            "odds_lower": None,
            "odds_upper": None,
            "standardised": None,
            "influence": None,
            "unreliable": j in self._unreliable,
        }
        for key, values in self._statistics.items():
            row[key] = values[j]
        row["odds_lower"] = _odds(row.get("lower"), unit)
        row["odds_upper"] = _odds(row.get("upper"), unit)
        return row

    def _show_shape(self, j: int, row: SummaryRow) -> None:
        """No one number describes a curve or a pair."""
        shape = self._found.shapes[j]
        row["feature"], row["unit"], row["unreliable"] = shape.name, 1.0, shape.unreliable
        row["level"] = row["effect"] = shape.kind
        row["coef"] = row["standardised"] = None
        row["odds_ratio"] = row["odds_lower"] = row["odds_upper"] = None
        for key in self._statistics:
            row[key] = None
        if shape.curve:
            row["curve"] = shape.curve
        if shape.pair:
            row["pair"] = shape.pair

    def row(self, place: int) -> SummaryRow:
        if place == len(self._order):
            row = self._row(len(self._model.coef), INTERCEPT, Term(INTERCEPT), 1.0)
            row["effect"] = "odds, not a ratio"
            return row
        j = self._order.item(place)
        name = self._model.feature_names[j]
        term = self._terms[j] if self._terms else Term(name)
        row = self._row(j, name, term, self._units.item(j) if term.level is None else 1.0)
        row["effect"] = _effect(term, row["unit"])
        row["standardised"] = self._estimates.item(j) * self._model.scale.item(j)
        row["influence"] = self._found.influences.item(j)
        if j in self._found.levels:  # a rise of 1 in a target encoding compares no two levels
            row["levels"] = self._found.levels[j]
            row["odds_ratio"] = row["odds_lower"] = row["odds_upper"] = None
        if j in self._found.shapes:
            self._show_shape(j, row)
        return row


def table(rows: Sequence[SummaryRow]) -> str:
    """Some rows of a summary as text, with the columns that they fill."""
    keys = [key for key in _HEADINGS if any(row.get(key) is not None for row in rows)]
    lines, last = [["column", "effect of", *(_HEADINGS[key] for key in keys), ""]], None
    for row in rows:
        is_first, last = row["column"] != last, row["column"]
        cells = [last if is_first else "", row["effect"]]
        for key in keys:
            is_shown = row[key] is not None and (is_first or key != "influence")
            cells.append(format(row[key], _FORMATS.get(key, ".4g")) if is_shown else "")
        lines.append([*cells, "?" if row["unreliable"] else ""])
    return aligned(lines, numbers_from=2)


@dataclass(frozen=True, repr=False)
class Summary:
    """What `Model.summary` returns. It prints as a table.

    Attributes:
        rows: A dict for each effect, by source column, strongest first; then the intercept.
            `SummaryRow` describes the keys.
        notes: The sentences under the table.
    """

    rows: Sequence[SummaryRow]
    notes: list[str]

    @classmethod
    def of(cls, model: "Model") -> "Summary":
        effects = _Effects(model)
        return cls(OnDemand(effects.count, effects.row).listed_if_short(), _notes(model))

    def table(self) -> str:
        """The rows as text, without the notes."""
        unlisted = max(len(self.rows) - _MOST_SHOWN, 0)
        more = f"\nand {unlisted:,} more in Summary.rows" if unlisted else ""
        return table(self.rows[:_MOST_SHOWN]) + more

    def __repr__(self) -> str:
        return "\n".join([self.table(), *self.notes])
