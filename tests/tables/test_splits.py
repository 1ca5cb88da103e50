import numpy as np
import pytest

from jaxlr.errors import InputError
from jaxlr.tables.options import DESIGNS
from jaxlr.tables.splits import plan_validation, stratified_folds

RNG = np.random.default_rng(0)
Y = RNG.random(2000) < 0.2
GROUPS = RNG.integers(400, size=2000)
TIMES = RNG.integers(40, size=2000)


@pytest.mark.parametrize("rows", [23, 5000, 50_001])
def test_folds_are_balanced_in_each_class_and_follow_the_seed(rows):
    y = np.arange(rows) % 4 == 0
    ids = stratified_folds(y, 5, seed=0)
    for part in (ids, ids[y], ids[~y]):
        assert np.ptp(np.bincount(part, minlength=5)) <= 1
    assert np.array_equal(ids, stratified_folds(y, 5, seed=0))
    assert not np.array_equal(ids, stratified_folds(y, 5, seed=1))


def test_rows_any_distance_apart_share_a_fold_only_by_chance():
    ids = stratified_folds(np.arange(50_000) < 10_000, 5, seed=0)
    shared = [np.mean(ids[lag:] == ids[:-lag]) for lag in (1, 2, 5, 2048, 2050, 4100)]
    assert shared == pytest.approx([0.2] * 6, abs=0.04)


def test_two_positives_are_enough_for_five_folds_and_one_is_not():
    y = np.arange(10) < 2
    assert len(set(stratified_folds(y, 5, seed=0)[y])) == 2
    with pytest.raises(InputError, match="1 positive and 9 negative"):
        stratified_folds(np.arange(10) < 1, 5, seed=0)


def test_grouped_folds_are_even_and_treat_spellings_as_one_group():
    groups = [f"{'cC'[row % 2]}{group}" for row, group in enumerate(GROUPS)]
    ids = np.full(len(Y), -1)
    for fold, (_, rows) in enumerate(
        plan_validation(Y, "grouped", groups=groups, test_share=0).folds
    ):
        ids[rows] = fold
    assert len(set(zip(GROUPS, ids, strict=True))) == len(set(GROUPS))
    assert np.bincount(ids, Y) == pytest.approx([Y.sum() / 5] * 5, rel=0.1)


@pytest.mark.parametrize("design", sorted(set(DESIGNS) - {"time"}))
def test_no_group_is_on_both_sides(design):
    plan = plan_validation(Y, design, groups=GROUPS)
    rest = GROUPS[~plan.test]
    assert not set(rest) & set(GROUPS[plan.test])
    assert plan.test.mean() == pytest.approx(0.15, abs=0.03)
    for train, validation in plan.folds:
        assert not set(rest[train]) & set(rest[validation])


@pytest.mark.parametrize(
    ("design", "count", "sizes"),
    [("kfold", 5, (1360, 340)), ("holdout", 1, (1400, 300)), ("repeated", 10, (1360, 340))],
)
def test_designs_have_their_stated_sizes_and_keep_the_base_rate(design, count, sizes):
    plan = plan_validation(Y, design)
    assert len(plan.folds) == count
    assert Y[plan.test].mean() == pytest.approx(Y.mean(), abs=0.005)
    for train, validation in plan.folds:
        assert (len(train), len(validation)) == sizes
        assert not set(train) & set(validation)


def test_the_time_design_always_judges_on_strictly_later_rows():
    plan = plan_validation(Y, "time", times=TIMES)
    rest = TIMES[~plan.test]
    assert rest.max() < TIMES[plan.test].min()
    assert len(plan.folds) == 5
    for train, validation in plan.folds:
        assert rest[train].max() < rest[validation].min()


@pytest.mark.parametrize(
    ("design", "settings", "cause"),
    [
        ("grouped", {}, "needs the column"),
        ("time", {"times": np.where(Y, np.nan, 1.0)}, "every row"),
        ("time", {"times": np.where(Y, 0, TIMES)}, "test rows"),
        ("kfold", {"folds": 1}, "at least 2"),
        ("random", {}, "Choose from"),
    ],
)
def test_an_impossible_plan_is_refused_with_its_cause(design, settings, cause):
    with pytest.raises(InputError, match=cause):
        plan_validation(Y, design, **settings)
