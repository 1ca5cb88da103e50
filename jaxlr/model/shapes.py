"""What a summary says of the effects that one number cannot tell: curves, pairs, many levels."""

from typing import Any

import numpy as np

from jaxlr.tables.curves import Curve
from jaxlr.tables.encoders import Target
from jaxlr.tables.pairs import Pair
from jaxlr.tables.terms import CURVE, PAIR

_MOST_LEVELS = 10
_NO_COEFFICIENT = dict.fromkeys(("coef", "odds_ratio", "odds_lower", "odds_upper", "standardised"))


def mean_effects(model: Any) -> np.ndarray:
    """What each column, and then each pair, adds to the logit of the average training row."""
    if model.population is not None:
        return np.array(model.population.means)
    effects = model.coef * model.mean
    if model.encoding is None:
        return effects
    return np.array([effects[span].sum() for *_, span in model.encoding.spans()])


def _strongest_levels(target: Target, coef: np.ndarray, mean: float) -> list[dict[str, Any]]:
    log_odds = target.effect(coef, np.array(target.effects)) - mean
    return [
        {
            "level": target.names[level],
            "log_odds": float(log_odds[level]),
            "rows": target.rows[level] if target.rows else None,
            "rate": target.rates[level] if target.rates else None,
        }
        for level in np.argsort(-abs(log_odds), kind="stable")[:_MOST_LEVELS]
    ]


def shapes(model: Any) -> tuple[dict[int, dict[str, Any]], np.ndarray, np.ndarray]:
    """By feature: what to put in its row, whether it has a row, and its column's influence.

    The first feature of a curve or pair stands for all.
    """
    details: dict[int, dict[str, Any]] = {}
    is_listed, means = np.ones(len(model.coef), bool), mean_effects(model)
    influences = model.encoding.influences(model.coef, model.scale)
    for index, (name, part, span) in enumerate(model.encoding.spans()):
        coef, end = model.coef[span], span.stop
        if isinstance(part, Target):
            details[span.start] = {"levels": _strongest_levels(part, coef, means[index])}
        if isinstance(part, Curve):
            log_odds = part.effect(coef, np.array(part.knots)) - means[index]
            curve = {"x": list(part.knots), "log_odds": log_odds.tolist(), "rate": list(part.rates)}
            shape: dict[str, Any] = {"level": CURVE, "effect": CURVE, "curve": curve}
            end -= part.indicator  # which keeps its own row
        elif isinstance(part, Pair):
            shape = {"level": PAIR, "effect": PAIR, "pair": part.columns}
        else:
            continue
        doubted = sum(span.start <= feature < end for feature in model.unreliable)
        is_doubted = doubted > 0 if isinstance(part, Curve) else 2 * doubted > end - span.start
        common = {"feature": name, "unit": 1.0, "unreliable": is_doubted}
        details[span.start] = shape | common | _NO_COEFFICIENT
        is_listed[span.start + 1 : end] = False
        influences[span] = model.population.deviations[index]
    return details, is_listed, influences
