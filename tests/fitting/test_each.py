"""Many targets on one X: each result equals its own call."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxlr

pytestmark = pytest.mark.filterwarnings("ignore:.*The best l")
RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 12)) * (RNG.random((600, 12)) < 0.2) + [50, *[0] * 11]
Y = 1.0 * (
    (X - X.mean(0)) @ RNG.normal(size=(12, 5)) + np.arange(5) / 2 > RNG.logistic(size=(600, 5))
)
Y[:90, 1] = Y[::7, 3] = np.nan
PER_ROW = RNG.random(600)
OPTIONS = [
    {},
    {"l2": 0},
    {"l2": 0, "l1": 2, "sample_weight": PER_ROW},
    {"l2": 4, "class_weight": "balanced", "offset": PER_ROW, "bounds": (-0.5, 1)},
    {"l2": 4, "undersample": 0.5, "groups": np.arange(600) // 3},
]


def assert_same(ours, own):
    np.testing.assert_allclose(ours.coef, own.coef, atol=1e-6)
    np.testing.assert_allclose([ours.mean, ours.scale], [own.mean, own.scale], atol=1e-9)
    assert ours.intercept == pytest.approx(own.intercept, abs=1e-5)
    assert ours.inference.lower == pytest.approx(own.inference.lower, abs=1e-5)
    assert (ours.status, ours.training["rows"]) == (own.status, own.training["rows"])


@pytest.mark.filterwarnings("ignore:.*without a label")
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("options", OPTIONS)
def test_each_equals_its_own_call(form, options):
    models, sweeps = (call(form(X), Y, **options) for call in (jaxlr.fit_each, jaxlr.sweep_each))
    for y, model, result in zip(Y.T, models, sweeps, strict=True):
        assert_same(model, jaxlr.fit(X, y, **options))
        own = jaxlr.sweep(X, y, **options)
        np.testing.assert_allclose(result.scores, own.scores, atol=1e-7)
        assert_same(result.model, own.model)


@pytest.mark.filterwarnings("ignore:.*without a label")
def test_on_a_device(placed):
    for y, result in zip(Y.T, jaxlr.sweep_each(placed(X), Y, l2=[1, 9]), strict=True):
        assert_same(result.model, jaxlr.sweep(X, y, l2=[1, 9]).model)


def test_each_default_grid_ends_where_its_own_would():
    wide = RNG.normal(size=(300, 120))
    targets = wide[:, :3] * [0.3, 2, 30] > RNG.logistic(size=(300, 3))
    results = jaxlr.sweep_each(wide, targets)
    assert len({len(result.usable) for result in results}) > 1
    for y, result in zip(targets.T, results, strict=True):
        np.testing.assert_allclose(result.scores, jaxlr.sweep(wide, y).scores, atol=1e-6)


@pytest.mark.parametrize("features", [X, pd.DataFrame(X).assign(plan=[*"ab"] * 300)])
def test_a_frame_of_targets_names_them(features):
    frame = pd.DataFrame({"spam": np.where(Y[:, 0], "yes", "no"), "urgent": Y[:, 2]})
    models = jaxlr.fit_each(features, frame)
    assert [(model.target, model.positive) for model in models] == [("spam", "yes"), ("urgent", 1)]
    assert_same(models[0], jaxlr.fit(features, frame.spam))
    for call in (jaxlr.fit_each, jaxlr.sweep_each):
        with pytest.raises(jaxlr.InputError, match=r"Target 'never': .* two values"):
            call(features, frame.assign(never=0))
        with pytest.raises(jaxlr.InputError, match=r"\(rows, targets\)"):
            call(features, Y[:, 0])


def test_a_warning_names_its_target():
    with pytest.warns(jaxlr.ConvergenceWarning, match="Target 1: .*separated"):
        jaxlr.fit_each(X, np.c_[Y[:, 0], X[:, 1] > 0.01], l2=0)
