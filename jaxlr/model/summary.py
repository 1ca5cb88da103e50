"""A model's effects as a table, by source column, strongest first."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from jaxlr.assess.inference import METHODS, Inference
from jaxlr.tables.labels import Labels
from jaxlr.tables.terms import OnDemand, Term
from jaxlr.tables.text import aligned

INTERCEPT = "(intercept)"
UNRELIABLE = "Other columns could stand in for an effect marked ?, so even its sign is in doubt."
_MOST_SHOWN = 1000  # rows of a printed summary
_HEADINGS = {
    "rows": "rows",
    "rate": "rate",
    "odds_ratio": "odds ratio",
    "odds_lower": "95% from",
    "odds_upper": "to",
    "p_value": "p",
    "influence": "influence",
}


class Fitted(Protocol):
    """What a summary reads from a model."""

    @property
    def coef(self) -> np.ndarray: ...
    @property
    def intercept(self) -> float: ...
    @property
    def feature_names(self) -> Sequence[str]: ...
    @property
    def labels(self) -> Labels: ...
    @property
    def scale(self) -> np.ndarray: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def inference(self) -> Inference: ...
    @property
    def encoding(self) -> Any: ...
    @property
    def population(self) -> Any: ...
    @property
    def mean(self) -> np.ndarray: ...
    @property
    def bootstrap(self) -> dict[str, Any] | None: ...
    @property
    def unreliable(self) -> list[int]: ...


def contrasts(estimates: np.ndarray, baselines: np.ndarray) -> np.ndarray:
    """Coefficients then the intercept, restated so that each baseline level has the effect zero."""
    taken = np.where(baselines < 0, 0, estimates[..., baselines])
    moved = estimates[..., np.unique(baselines[baselines >= 0])].sum(axis=-1, keepdims=True)
    return estimates + np.concatenate([-taken, moved], axis=-1)


def _units(scale: np.ndarray) -> np.ndarray:
    """The power of ten just under each deviation, so that no odds ratio rounds to 1."""
    powers = 10 ** np.floor(np.log10(np.where(scale > 0, scale, 1)))
    return np.where((scale >= 10) | (scale < 0.1), powers, 1)


def _odds(log_odds: float | None, unit: float) -> float | None:
    return None if log_odds is None or log_odds * unit > 700 else math.exp(log_odds * unit)


def _uncertainty(model: Fitted, baselines: np.ndarray) -> tuple[dict[str, Any], list[str]]:
    """Lists by key, with an entry for each feature and then the intercept; and notes on them."""
    inference, bootstrap = model.inference, model.bootstrap
    lists: dict[str, Any] = {}
    notes = [f"No standard errors or p-values. {inference.withheld}"]
    if not inference.withheld:
        lists = {"standard_error": inference.standard_errors, "p_value": inference.p_values}
        lists |= {"lower": inference.lower, "upper": inference.upper}
        notes = [
            f"Deviance {inference.deviance:.7g}, null deviance {inference.null_deviance:.7g}, "
            f"AIC {inference.aic:.7g}. {METHODS[inference.method]}"
        ]
    if bootstrap:
        ends = bootstrap.get("contrasts")
        if ends is None:  # a coefficient's own interval says nothing of a difference
            holds = np.append(baselines < 0, (baselines < 0).all())
            ends = {
                end: np.where(holds, bootstrap[end], np.array(None)) for end in ("lower", "upper")
            }
        lists |= {"lower": ends["lower"], "upper": ends["upper"]}
        notes.append(f"Intervals are from {bootstrap['resamples']:,} bootstrap refits.")
    return lists, notes


def _effect(term: Term, unit: float) -> str:
    """What an odds ratio compares."""
    if term.reference is not None:
        return f"{term.level} vs {term.reference}"
    return f"per {unit:,g}" if term.level is None else term.level


def table(rows: Sequence[dict[str, Any]]) -> str:
    """Some rows of a summary as text, with the columns that they fill."""
    keys = [key for key in _HEADINGS if any(row.get(key) is not None for row in rows)]
    lines: list[Iterable[Any]] = [["column", "effect of", *(_HEADINGS[key] for key in keys), ""]]
    last = None
    for row in rows:
        is_first, last = row["column"] != last, row["column"]
        cells = {key: "" if row[key] is None else f"{row[key]:.4g}" for key in keys}
        if row["rows"] is not None:
            cells["rows"] = f"{row['rows']:,.0f}"
        if row["rate"] is not None:
            cells["rate"] = f"{row['rate']:.1%}"
        if row["influence"] is not None:
            cells["influence"] = f"{row['influence']:.2f}" * is_first
        lines.append([last * is_first, row["effect"], *cells.values(), "?" * row["unreliable"]])
    return aligned(lines, numbers_from=2)


@dataclass(frozen=True, repr=False)
class Summary:
    """`rows` holds a dict for each effect, by source column, strongest first; then the intercept.

    A column's `influence` is the standard deviation of what it adds to the logit. `odds_ratio`,
    `odds_lower` and `odds_upper` are for `level` against `reference`, or for a rise of `unit`.
    `coef`, `lower` and `upper` are log odds, for that level or for a rise of 1.

    A curve is one row, whose `curve` lists `x`, `log_odds` and the observed `rate` at its knots. A
    pair is one row, with its two columns in `pair`. Neither has a coefficient or an odds ratio.
    A target-encoded column lists its strongest `levels`.
    """

    rows: Sequence[dict[str, Any]]
    notes: list[str]

    @classmethod
    def of(cls, model: Fitted) -> "Summary":
        encoding, names, width = model.encoding, model.feature_names, len(model.coef)
        has_intercept = model.settings["fit_intercept"]
        if encoding is None:
            terms, baselines = None, np.full(width, -1)
            influences = abs(model.coef * model.scale)
            details: dict[int, dict[str, Any]] = {}
            is_listed = np.ones(width, bool)
        else:
            terms, baselines = encoding.terms(has_intercept), encoding.baselines(has_intercept)
            from jaxlr.model.shapes import shapes  # It needs pandas, which arrays do without.

            details, is_listed, influences = shapes(model)
        estimates = contrasts(np.append(model.coef, model.intercept), baselines).tolist()
        lists, notes = _uncertainty(model, baselines)
        units, scales, marked = (
            _units(model.scale).tolist(),
            model.scale.tolist(),
            {*model.unreliable},
        )

        def row(j: int, name: str, term: Term, influence: float | None) -> dict[str, Any]:
            unit = units[j] if j < width and term.level is None else 1.0
            known = {key: values[j] for key, values in lists.items()}
            return {
                "feature": name,
                **term._asdict(),
                "effect": _effect(term, unit) if j < width else "",
                "coef": estimates[j],
                "unit": unit,
                "odds_ratio": _odds(estimates[j], unit),
                "odds_lower": _odds(known.get("lower"), unit),
                "odds_upper": _odds(known.get("upper"), unit),
                "standardised": estimates[j] * scales[j] if j < width else None,
                "influence": influence,
                "unreliable": j in marked,
                **known,
                **(dict.fromkeys(known) if "effect" in details.get(j, ()) else {}),
                **details.get(j, {}),
            }

        # Rounded, so that copies of a column keep their order whatever the round-off.
        order = np.argsort(-influences.round(7), kind="stable")
        order = order[(baselines[order] != order) & is_listed[order]]

        def ranked(place: int) -> dict[str, Any]:
            if place == len(order):
                return row(width, INTERCEPT, Term(INTERCEPT), None)
            j = int(order[place])
            return row(j, names[j], terms[j] if terms else Term(names[j]), float(influences[j]))

        rows = OnDemand(len(order) + has_intercept, ranked).listed_if_short()
        odds = (
            f"Odds are of the positive class, {model.labels.positive!r}, with other columns fixed."
        )
        return cls(rows, [odds, *notes, *[UNRELIABLE] * bool(marked)])

    def table(self) -> str:
        unlisted = max(len(self.rows) - _MOST_SHOWN, 0)
        more = f"\nand {unlisted:,} more in Summary.rows" if unlisted else ""
        return table(self.rows[:_MOST_SHOWN]) + more

    def __repr__(self) -> str:
        return "\n".join([self.table(), *self.notes])
