"""Scoring a model file with nothing but the rules in docs/scoring-elsewhere.md."""

import json
import math
from itertools import pairwise

import pytest

import jaxlr
from tests.model.test_sql import with_odd_cells
from tests.shaped_tables import bent_table


def ramps(x, knots):
    return [min(max((x - low) / (high - low), 0), 1) for low, high in pairwise(knots)]


def value_and_features(encoder, cell):
    """The value is None for a blank number, or for a one-hot column's unseen level."""
    if encoder["type"] in ("Filled", "Curve"):
        value = None if math.isnan(cell) else cell
        x, flag = encoder["fill"] if value is None else cell, [value is None] * encoder["indicator"]
        if encoder["type"] == "Filled":
            return value, [x, *flag]
        knots = encoder["knots"]
        line = [min(max(x, knots[0]), knots[-1])] * encoder["has_line"]
        return value, line + ramps(x, knots) + flag
    key, levels = cell.strip().casefold() if isinstance(cell, str) else "", encoder["levels"]
    if encoder["type"] == "Target":
        value = encoder["effects"][levels.index(key)] if key in levels else 0
        return value, [value]
    if key not in levels:
        return None, encoder["shares"]
    slot = encoder["slots"][levels.index(key)]
    return slot, [slot == each for each in range(len(encoder["shares"]))]


def side_features(side, value):
    if value is None:
        return [0] * len(side["means"])
    raw = [value == slot for slot in side["slots"]] or ramps(value, side["knots"])
    return [feature - mean for feature, mean in zip(raw, side["means"], strict=True)]


def logit(saved, row):
    encoding, features, values = saved["encoding"], [], {}
    names = [column["name"] for column in encoding["columns"] if not column["left_out"]]
    for name, encoder in zip(names, encoding["encoders"], strict=True):
        values[name], own = value_and_features(encoder, row[name])
        features += own
    for pair in encoding["pairs"]:
        first, second = (
            side_features(pair[s], values[pair[s]["column"]]) for s in ("first", "second")
        )
        features += [a * b for a in first for b in second]
    return saved["intercept"] + sum(c * x for c, x in zip(saved["coef"], features, strict=True))


@pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
@pytest.mark.parametrize(("curves", "l2"), [(False, 1), (True, 1), (True, 0)])
def test_the_documented_rules_give_the_models_logits(curves, l2, tmp_path):
    X, y, _ = bent_table(2000)
    options = jaxlr.ColumnOptions(curves=curves, interactions=["age:plan", "town:usage"])
    model, new = jaxlr.fit(X, y, l2=l2, columns=options), with_odd_cells(X[:100])
    model.save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())
    found = [logit(saved, row) for row in new.to_dict("records")]
    assert found == pytest.approx(model.decision_function(new))
