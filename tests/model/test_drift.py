"""Noticing that the population has moved, and keeping quiet when it has not."""

import numpy as np
import pandas as pd
import pytest

import jaxlr
from tests.shaped_tables import bent_table, labels


@pytest.fixture(scope="module")
def model():
    return jaxlr.fit(*bent_table(5000)[:2])


@pytest.mark.parametrize("trained", [100, 5000])
def test_fresh_samples_of_any_size_raise_nothing(trained):
    model = jaxlr.fit(*bent_table(trained)[:2], columns=jaxlr.ColumnOptions(categorical=["town"]))
    for seed, rows in enumerate([0, 1, 2, 5, 20, 50, 200, 1000, 20_000] * 3, 1):
        assert model.drift(bent_table(max(rows, 1), seed)[0][:rows]).lines() == []


@pytest.mark.parametrize(
    "change",
    [
        {"usage": lambda X: 2 * X.usage},
        {"plan": "Basic"},
        {"town": "Town 7"},
        {"age": lambda X: X.age.mask(X.index % 2 == 0)},
        {"plan": lambda X: X.plan.replace("Pro", "Premium")},
    ],
)
def test_the_column_that_moved_is_named(model, change):
    new = bent_table(500, seed=1)[0].assign(**change)
    drift = model.drift(new)
    assert drift.moved == list(change) and repr(*change) in repr(drift)
    assert drift.training_mean_probability == pytest.approx(bent_table(5000)[1].mean())


def test_the_index_is_the_textbook_one(model):
    old, new = bent_table(5000)[0], bent_table(50_000, seed=1)[0]
    new = new[(new.plan != "Pro") | (new.index % 3 == 0)]
    p, q = (frame.plan.value_counts(normalize=True) for frame in (old, new))
    drift = model.drift(new)
    assert drift.indices["plan"] == pytest.approx(((q - p) * np.log(q / p)).sum(), abs=0.002)
    assert drift.mean_probability == pytest.approx(model.predict_proba(new).mean())


def test_many_small_moves_show_in_the_mean_score():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(5000, 10)))
    drift = jaxlr.fit(X, labels(0.4 * X.sum(axis=1), rng)).drift(X + 0.15)
    assert not drift.moved and "mean probability" in drift.lines()[0]


def test_other_groups_of_the_same_population_raise_nothing():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 50)
    old, new = (pd.DataFrame(rng.normal(size=(40, 4))[groups]) for _ in range(2))
    assert not jaxlr.fit(old, labels(old[0], rng), groups=groups).drift(new).lines()
