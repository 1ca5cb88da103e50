"""A model's coefficients as a ranked table."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.tables.text import aligned

if TYPE_CHECKING:
    from jaxlr.model import Model

_HEADINGS = {
    "feature": "feature",
    "coef": "coef",
    "odds_ratio": "odds ratio",
    "standardised": "per SD",
    "standard_error": "std err",
    "p_value": "p",
    "lower": "95% from",
    "upper": "to",
}


@dataclass(frozen=True, repr=False)
class Summary:
    """`rows` holds a dict per feature, strongest first, then the intercept's."""

    rows: list[dict[str, Any]]
    notes: list[str]

    @classmethod
    def of(cls, model: "Model") -> "Summary":
        inference, effects = model.inference, model.coef * model.scale
        estimates = [*model.coef.tolist(), model.intercept]
        columns: dict[str, list[Any]] = {
            "feature": [*model.feature_names, "(intercept)"],
            "coef": estimates,
            "odds_ratio": [math.exp(value) if value < 700 else None for value in estimates],
            "standardised": [*effects.tolist(), None],
        }
        notes = [f"Odds are of the positive class, {model.positive!r}."]
        if inference.withheld:
            notes.append(f"No standard errors or p-values. {inference.withheld}")
        else:
            columns["standard_error"], columns["p_value"] = (
                inference.standard_errors,
                inference.p_values,
            )
            columns["lower"], columns["upper"] = inference.lower, inference.upper
            notes.append(
                f"Deviance {inference.deviance:.7g}, null deviance "
                f"{inference.null_deviance:.7g}, AIC {inference.aic:.7g}."
            )
        if model.bootstrap:
            columns["lower"], columns["upper"] = model.bootstrap["lower"], model.bootstrap["upper"]
            notes.append(f"Intervals are from {model.bootstrap['resamples']:,} bootstrap refits.")
        # Rounded, so that copies of a column keep their order whatever the round-off.
        order = np.argsort(-np.abs(effects).round(7), kind="stable").tolist()
        order += [len(effects)] * model.settings["fit_intercept"]
        return cls([{name: values[i] for name, values in columns.items()} for i in order], notes)

    def table(self) -> str:
        return aligned(
            [[_HEADINGS[name] for name in self.rows[0]], *(r.values() for r in self.rows)]
        )

    def __repr__(self) -> str:
        return "\n".join([self.table(), *self.notes])
