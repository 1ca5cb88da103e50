"""Splitting a logit among the source columns."""

from dataclasses import replace

import numpy as np
import pytest

import jaxlr
from tests.shaped_tables import BOTH, bent_table


@pytest.mark.parametrize("options", [{}, {"columns": BOTH}, {"class_weight": "balanced"}])
def test_rows_sum_to_their_logits_and_training_rows_average_zero(options):
    X, y, _ = bent_table(2000)
    X.index, weights = X.index[::-1], np.random.default_rng(0).uniform(1, 3, 2000)
    model = jaxlr.fit(X, y, sample_weight=weights, **options)
    parts = model.contributions(X)
    assert list(parts) == ["(baseline)", *X, *["usage:plan"] * ("columns" in options)]
    assert parts.index.equals(X.index)
    assert parts.sum(axis=1).to_numpy() == pytest.approx(model.decision_function(X), abs=1e-12)
    assert np.average(parts, axis=0, weights=weights)[1:] == pytest.approx(0, abs=1e-12)


def test_a_column_moves_only_its_own_part_and_its_pairs():
    X, y, _ = bent_table(2000)
    model = jaxlr.fit(X, y, columns=BOTH)
    change = model.contributions(X.assign(usage=X.usage + 3)) - model.contributions(X)
    assert list(change.columns[change.any()]) == ["usage", "usage:plan"]


def test_arrays():
    X = np.random.default_rng(0).normal(3, 1, size=(100, 2))
    model = jaxlr.fit(X, X[:, 0] > 3)
    parts = model.contributions(X)
    assert parts[["x0", "x1"]].to_numpy() == pytest.approx((X - X.mean(axis=0)) * model.coef)
    assert parts.sum(axis=1).to_numpy() == pytest.approx(model.decision_function(X))


def test_a_model_without_a_record_of_its_training_rows():
    X, y, _ = bent_table(500)
    model = jaxlr.fit(X.drop(columns="town"), y)
    older = replace(model, population=None)
    assert older.contributions(X).to_numpy() == pytest.approx(model.contributions(X).to_numpy())
    with pytest.raises(jaxlr.InputError, match="no record"):
        older.drift(X)


def test_an_offset_is_a_part_of_its_own():
    X, y, truth = bent_table(2000)
    model = jaxlr.fit(X, y, offset=truth)
    parts = model.contributions(X, truth)
    assert parts["(offset)"].tolist() == truth.tolist()
    assert parts.sum(axis=1).to_numpy() == pytest.approx(model.decision_function(X, truth))
    drift = model.drift(X, truth)
    assert drift.mean_probability == pytest.approx(drift.training_mean_probability, abs=0.01)
    for call in (model.contributions, model.drift, lambda _: model.to_sql("t")):
        with pytest.raises(jaxlr.InputError, match="offset"):
            call(X)
