"""What a summary says of the effects that one number cannot tell: curves, pairs, many levels."""

from typing import TYPE_CHECKING, Annotated

import numpy as np

from jaxlr.model.effects import CurveEffect, LevelEffect, Shape, Shapes
from jaxlr.tables.curves import Curve
from jaxlr.tables.encoders import Target
from jaxlr.tables.pairs import Pair
from jaxlr.tables.terms import CURVE, PAIR

if TYPE_CHECKING:
    from jaxlr.model import Model

_MOST_LEVELS = 10  # as many as the report draws for one column


def mean_effects(model: "Model") -> Annotated[np.ndarray, "parts"]:
    """What each column, and then each pair, adds to the logit of the average training row."""
    if model.population is not None:
        return np.array(model.population.means)
    effects = model.coef * model.mean
    if model.encoding is None:
        return effects
    return np.array([effects[span].sum() for *_, span in model.encoding.spans()])


def _strongest_levels(target: Target, coef: np.ndarray, mean: float) -> list[LevelEffect]:
    log_odds = target.effect(coef, np.array(target.effects)) - mean
    return [
        {
            "level": target.names[level],
            "log_odds": float(log_odds[level]),
            "rows": target.rows[level] if target.rows else None,
            "rate": target.rates[level] if target.rates else None,
        }
        for level in np.argsort(-abs(log_odds), kind="stable")[:_MOST_LEVELS].tolist()
    ]


def find_shapes(model: "Model") -> Shapes:
    """For a model of a table."""
    assert model.encoding is not None
    influences, means = model.encoding.influences(model.coef, model.scale), mean_effects(model)
    found = Shapes({}, {}, np.ones(len(model.coef), bool), influences)
    for index, (name, part, span) in enumerate(model.encoding.spans()):
        coef = model.coef[span]
        if isinstance(part, Target):
            found.levels[span.start] = _strongest_levels(part, coef, means[index])
        if not isinstance(part, Curve | Pair):
            continue
        # A curve's indicator of blanks keeps its own row.
        features = range(span.start, span.stop - (isinstance(part, Curve) and part.indicator))
        doubted = sum(feature in features for feature in model.unreliable)
        if isinstance(part, Curve):
            log_odds = part.effect(coef, np.array(part.knots)) - means[index]
            curve = CurveEffect(x=[*part.knots], log_odds=log_odds.tolist(), rate=[*part.rates])
            found.shapes[span.start] = Shape(name, CURVE, doubted > 0, curve=curve)
        else:
            is_doubted = 2 * doubted > len(features)
            found.shapes[span.start] = Shape(name, PAIR, is_doubted, pair=part.columns)
        found.is_listed[features.start + 1 : features.stop] = False
        assert model.population is not None  # which came with curves and pairs
        influences[span] = model.population.deviations[index]
    return found
