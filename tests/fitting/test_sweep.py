import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, brier_score_loss, log_loss, roc_auc_score

import jaxlr
from bench.reference import (
    lasso,
    make_problem,
    newton,
    objective,
    relative_gap,
    standard_deviations,
)
from jaxlr import ConvergenceWarning, InputError, JaxlrWarning, Status, fit, sweep
from jaxlr.fitting import chunks
from jaxlr.kernels import host_rows, threads
from tests.cases import X8, Y8, estimates
from tests.hard_problems import hard_problem

X, Y = make_problem(300, 6, dtype="f8")
FOLDS, L2 = np.arange(300) % 3, [0.01, 3, 30, 1e4]


def test_scaling_is_learned_within_each_fold():
    result = sweep(np.where(X8 == 8, 100, X8), Y8, l2=[1], folds=np.arange(8) % 4)
    assert result.scores[:, 0] == pytest.approx([0.685114, 0.991194, 1.346711, 0.346574], abs=1e-6)


@pytest.mark.filterwarnings("ignore:The best")
@pytest.mark.parametrize(
    ("metric", "theirs"),
    [
        ("log_loss", log_loss),
        ("roc_auc", roc_auc_score),
        ("average_precision", average_precision_score),
        ("brier", brier_score_loss),
    ],
)
def test_a_weighted_sweep_equals_a_loop_of_fits(metric, theirs):
    weights = np.random.default_rng(0).integers(4, size=300)
    result = sweep(X, Y, l2=L2, folds=FOLDS, metric=metric, sample_weight=weights)
    for fold, index in np.ndindex(3, 4):
        train, held = fold != FOLDS, fold == FOLDS
        alone = fit(X[train], Y[train], l2=L2[index], sample_weight=weights[train])
        np.testing.assert_allclose(result.coef[fold, index], alone.coef, atol=1e-7)
        score = theirs(Y[held], alone.predict_proba(X[held]), sample_weight=weights[held])
        assert result.scores[fold, index] == pytest.approx(score)
    means = result.scores.mean(axis=0)
    assert means[result.best] == (min if metric in ("log_loss", "brier") else max)(means)
    refit = fit(X, Y, l2=L2[result.best], sample_weight=weights)
    np.testing.assert_allclose(estimates(result.model), estimates(refit), atol=1e-7)


@pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
def test_fills_and_levels_are_learned_within_each_fold():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "plan": np.where(X[:, 2] > 0, "p", "q")})
    table.loc[(FOLDS == 0) & (X[:, 3] > 0), "a"] = np.nan
    table.loc[(FOLDS == 1) & (X[:, 4] > 0), "plan"] = "only in fold 1"
    result = sweep(table, Y, l2=L2, folds=FOLDS)
    for fold in range(3):
        alone = fit(table[fold != FOLDS], Y[fold != FOLDS], l2=3)
        held_out = log_loss(Y[fold == FOLDS], alone.predict_proba(table[fold == FOLDS]))
        assert result.scores[fold, 1] == pytest.approx(held_out)
        own = dict(zip(alone.feature_names, alone.coef, strict=True))
        expected = [own.get(name, 0) for name in result.feature_names]
        np.testing.assert_allclose(result.coef[fold, 1], expected, atol=1e-7)


def test_64_lanes_each_reach_their_own_optimum(sweep):
    X, y = make_problem(512, 128)
    penalties = np.geomspace(1e-3, 1e4, 64)
    result = sweep(X, y, l2=penalties, folds=None)
    assert result.coef.shape == (1, 64, 128) and (result.status == Status.CONVERGED).all()
    for index, l2 in enumerate(penalties):
        assert relative_gap(X, y, result.coef[0, index], result.intercept[0, index], l2) < 1e-6
    with pytest.raises(InputError, match="cannot choose a penalty"):
        _ = result.model


@pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
def test_hard_problems_reach_the_optimum_in_every_lane(sweep):
    folds = np.arange(3000) % 3
    for seed in range(25):
        X, y, weights, _ = hard_problem(seed, 3000, 12)
        result = sweep(X, y, l2=L2, folds=folds, sample_weight=weights)
        assert result.usable.all(), seed
        train = (folds != 0) * (1.0 if weights is None else weights)
        variance = np.where(np.ptp(X[train > 0], axis=0), standard_deviations(X, train) ** 2, 1)
        for l2, coef, intercept in zip(L2, result.coef[0], result.intercept[0], strict=True):
            assert relative_gap(X, y, coef, intercept, l2 * variance, train) < 1e-11, seed


def test_a_lane_without_an_optimum_neither_wins_nor_spoils_another(sweep):
    separable = (X[:, 0] > 0).astype(int)
    with pytest.warns(ConvergenceWarning, match="1 of 4"):
        result = sweep(X, separable, l2=[0, 3, 30, 1e4], folds=FOLDS)
    assert (result.status[:, 0] == Status.SEPARATED).all() and result.best == 1
    alone = fit(X[FOLDS != 0], separable[FOLDS != 0], l2=3)
    np.testing.assert_allclose(result.coef[0, 1], alone.coef, atol=1e-7)


def test_two_positives_in_five_folds():
    X, y = np.arange(10.0)[:, None], np.isin(np.arange(10), (6, 9))
    result = sweep(X, y)
    assert np.isfinite(result.scores).all() and result.best == result.scores.mean(0).argmin() > 0
    with pytest.raises(InputError, match="both classes"):
        sweep(X, y, metric="roc_auc")


def test_a_best_value_at_the_edge_is_pointed_out_only_while_it_improves():
    with pytest.warns(JaxlrWarning, match="smallest in the grid"):
        sweep(X, Y, l2=[1e3, 1e4, 1e5, 1e6], folds=FOLDS)
    assert sweep(X, Y, l2=[1e-9, 1e-8, 1e-7, 1e-6], folds=FOLDS).best in (0, 3)


def test_the_one_standard_error_rule():
    grid = [0.01, 3, 12, 1e4]
    result = sweep(X, Y, l2=grid, folds=FOLDS, one_standard_error=True)
    means, errors = result.scores.mean(0), result.scores.std(0, ddof=1) / np.sqrt(3)
    assert result.best == np.flatnonzero(means <= (means + errors)[means.argmin()]).max()
    assert result.best > means.argmin()


def test_index_pairs_may_overlap_and_repeat_rows():
    rng = np.random.default_rng(0)
    pairs = [(rng.integers(300, size=250), rng.integers(300, size=90)) for _ in range(3)]
    result = sweep(X, Y, l2=L2, folds=iter(pairs), one_standard_error=True)
    for (train, held), scores in zip(pairs, result.scores, strict=True):
        alone = fit(X[train], Y[train], l2=3)
        assert scores[1] == pytest.approx(log_loss(Y[held], alone.predict_proba(X[held])))


def test_chunks_of_lanes_give_the_same_answers(monkeypatch):
    whole = sweep(X, Y, l2=[30, 0.01, 1e4, 3, 7], folds=FOLDS)
    monkeypatch.setattr(chunks, "_CPU_LANES", 2)
    chunked = sweep(X, Y, l2=[30, 0.01, 1e4, 3, 7], folds=FOLDS)
    np.testing.assert_allclose(chunked.coef, whole.coef, atol=1e-7)
    np.testing.assert_allclose(chunked.scores, whole.scores)


def test_the_lasso_path_starts_at_the_smallest_penalty_that_zeroes_everything(sweep):
    result = sweep(X * 5, Y, l1=None, l2=0, folds=None)
    l1 = result.candidates["l1"]
    assert not result.coef[0, 0].any() and fit(X * 5, Y, l1=l1[0] * 0.999, l2=0).coef.any()
    for index in range(1, 20, 3):
        best, coef = lasso(X, Y, l1[index]), result.coef[0, index] * 5
        assert ((coef == 0) == (best[0] == 0)).all()
        ours = objective(X, Y, coef, result.intercept[0, index], l1=l1[index])
        assert ours < objective(X, Y, *best, l1=l1[index]) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": np.arange(7)}, "300 rows"),
        ({"folds": Y}, "one class"),
        ({"folds": [([0, 1], [400])]}, "positions"),
        ({"folds": 2.5}, "folds must"),
        ({"metric": "auc"}, "roc_auc"),
        ({"l2": []}, "l2 must"),
        ({"l2": np.ones(1000), "l1": np.ones(1000)}, "limit is 100,000"),
        ({"candidates": {"l1": [1, 2], "l2": [1, 2, 3]}}, "one length"),
        ({"candidates": {"l2": [1]}, "l2": [1]}, "either"),
    ],
)
def test_bad_settings_get_a_clear_error(options, message):
    with pytest.raises(jaxlr.InputError, match=message):
        sweep(X, Y, **options)


def test_shared_passes_finish_every_lane_of_an_ordinary_sweep():
    """A lane that they fail is rescued, which would hide any fault but for the time."""
    for options in ({"l2": [0, *L2]}, {"l1": None, "l2": 0}):
        result = sweep(X, Y, folds=FOLDS, **options)
        assert result.usable.all() and not result.rescued.any()
        assert not result.model.training["rescued"]


@pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
def test_an_outlier_among_the_held_out_rows_does_not_freeze_its_column(sweep):
    twice = np.column_stack([X, X[:, 0]]).astype("f4")
    twice[0, 0] = 999_999
    result, train = sweep(twice, Y, l2=L2, folds=FOLDS), FOLDS != 0
    for l2, coef in zip(L2, result.coef[0], strict=True):
        expected, _ = newton(twice[train], Y[train], l2 * standard_deviations(twice[train]) ** 2)
        np.testing.assert_allclose(coef, expected, atol=0.01)


@pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
def test_a_lasso_path_on_more_columns_than_rows():
    X, y = make_problem(60, 100)
    result = sweep(X, y, l1=None, l2=0, folds=None)
    assert result.steps.max() < 150 and result.usable.all()
    for index in range(1, 20, 3):
        l1 = result.candidates["l1"][index]
        ours = objective(X, y, result.coef[0, index], result.intercept[0, index], l1=l1)
        assert ours < objective(X, y, *lasso(X, y, l1), l1=l1) * (1 + 1e-6)


def test_the_number_of_cores_changes_no_answer(monkeypatch):
    monkeypatch.setattr(host_rows, "_WORK_PER_THREAD", 1)
    results = []
    for count in (1, 5):
        monkeypatch.setattr(threads, "cores", lambda count=count: count)
        results.append(sweep(X, Y, folds=FOLDS))
    np.testing.assert_allclose(results[1].coef, results[0].coef, atol=1e-7)
    np.testing.assert_allclose(results[1].scores, results[0].scores)
