import json
import warnings

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from statsmodels.stats.proportion import proportion_confint

from jaxlr import sweep
from jaxlr.assess.metrics import SELECTION_METRICS, brier, decide, evaluate, log_loss, probabilities
from jaxlr.assess.ranking import rank
from jaxlr.assess.thresholds import choose_threshold, threshold_table, top_share_table
from jaxlr.errors import InputError, JaxlrWarning


def predictions(seed, rows=60):
    """Odd seeds have ties; two seeds in three have weights, some of them zero."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=rows) * 2
    y = rng.random(rows) < expit(logits)
    weights = [None, rng.integers(0, 4, rows).astype(float), rng.random(rows)][seed % 3]
    return y, logits.round() if seed % 2 else logits, weights


@pytest.mark.parametrize("seed", range(12))
def test_metrics_equal_scikit_learns(seed):
    y, logits, weights = predictions(seed)
    p, predicted = expit(logits), expit(logits) >= 0.4
    found = evaluate(y, logits, weights, 0.4).to_dict()
    for name, oracle, given in [
        ("roc_auc", sk.roc_auc_score, p),
        ("average_precision", sk.average_precision_score, p),
        ("log_loss", sk.log_loss, p),
        ("brier", sk.brier_score_loss, p),
        ("accuracy", sk.accuracy_score, predicted),
        ("precision", sk.precision_score, predicted),
        ("recall", sk.recall_score, predicted),
        ("f1", sk.f1_score, predicted),
    ]:
        expected = pytest.approx(oracle(y, given, sample_weight=weights))
        assert found[name] == expected
        assert found["intervals"][name][0] <= found[name] <= found["intervals"][name][1]
        if name in SELECTION_METRICS:
            assert SELECTION_METRICS[name].score(y, logits, weights) == expected
    confusion = sk.confusion_matrix(y, predicted, sample_weight=weights)
    assert list(found["confusion"].values()) == pytest.approx(confusion.ravel())
    assert found["baseline_accuracy"] == pytest.approx(confusion.sum(1).max() / confusion.sum())


def test_each_selection_metric_prefers_the_truth_to_its_opposite():
    y, logits, _ = predictions(0)
    for score, higher_is_better in SELECTION_METRICS.values():
        assert (score(y, logits, None) > score(y, -logits, None)) == higher_is_better


@pytest.mark.parametrize(
    "measure", [evaluate, log_loss, brier, choose_threshold, threshold_table, top_share_table]
)
def test_probabilities_in_place_of_logits_draw_one_warning_at_the_callers_line(measure):
    y, logits, _ = predictions(0)
    with pytest.warns(JaxlrWarning, match="not predict_proba") as warned:
        measure(y, expit(logits))
        measure(y, logits)
    assert [each.filename for each in warned] == [__file__]


def test_jaxlrs_own_logits_may_lie_between_zero_and_one():
    X, y = np.random.default_rng(0).normal(size=(200, 1)), np.arange(200) % 5 < 3
    with warnings.catch_warnings(action="error"):
        assert 0 < sweep(X, y, l2=[1e4], metric="brier").model.intercept < 1


def test_known_weighted_scores():
    y, logits = np.array([0, 0, 1, 0, 1, 0, 1, 1]), -2.673380 + 0.594084 * np.arange(1, 9)
    plain, weighted = evaluate(y, logits), evaluate(y, logits, np.array([3, 1, 0, 2, 1, 4, 1, 2]))
    assert (plain.log_loss, plain.roc_auc) == pytest.approx((0.528099, 0.8125), abs=1e-6)
    assert (weighted.log_loss, weighted.roc_auc) == pytest.approx((0.543108, 0.9), abs=1e-6)


def test_ties_score_the_same_in_any_row_order():
    y, logits = np.array([0, 1, 0, 1, 1, 0]), logit([0.2, 0.7, 0.7, 0.2, 0.9, 0.2])
    for seed in range(10):
        order = np.random.default_rng(seed).permutation(6)
        found = evaluate(y[order], logits[order])
        assert found.roc_auc == pytest.approx(0.722222, abs=1e-6)
        assert found.lift == evaluate(y, logits).lift


def test_saturated_logits_keep_their_order_and_their_loss():
    y = np.array([0, 0, 1, 1])
    assert evaluate(y, np.float32([18, 19, 20, 21])).roc_auc == 1
    assert evaluate(y, np.array([-1e4, 1e4, 2e4, 3e4])).log_loss == 2500
    assert probabilities(np.float32([-1e4, 0, 1e4])).tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("y", [[0, 0, 0], [1, 1, 1], [1], [0, 1]])
def test_undefined_metrics_are_none_not_nan(y):
    found = evaluate(np.array(y), np.full(len(y), -1.0)).to_dict()
    assert json.loads(json.dumps(found, allow_nan=False))["precision"] is None
    assert (found["roc_auc"] is None) == (len(set(y)) == 1)


def test_a_count_equals_a_repeated_row_in_the_intervals():
    y, logits, weights = predictions(1)
    repeated = evaluate(y.repeat(weights.astype(int)), logits.repeat(weights.astype(int)))
    for name, ends in evaluate(y, logits, weights, counts=True).intervals.items():
        assert ends == pytest.approx(repeated.intervals[name])


def test_intervals_match_wilson_and_pairwise_delong():
    y, logits, _ = predictions(3)
    wilson = proportion_confint(((logits >= 0) == y).sum(), len(y), method="wilson")
    assert evaluate(y, logits).intervals["accuracy"] == pytest.approx(wilson)
    wins = (np.sign(logits[y, None] - logits[~y]) + 1) / 2
    delong = wins.mean(1).var(ddof=1) / y.sum() + wins.mean(0).var(ddof=1) / (~y).sum()
    assert rank(y, logits).roc_auc_variance(y.sum(), (~y).sum()) == pytest.approx(delong)
    assert evaluate(y, y * 2.0 - 1).intervals["roc_auc"][0] < 0.95


def test_intervals_cover_the_population_value():
    truth = evaluate(*predictions(0, rows=200_000)).to_dict()
    samples = [evaluate(*predictions(6 * seed, rows=300)).intervals for seed in range(1, 401)]
    for name in truth["intervals"]:
        coverage = np.mean([ends[name][0] <= truth[name] <= ends[name][1] for ends in samples])
        assert 0.92 <= coverage <= 0.99, name


def test_intervals_cover_the_population_value_under_sampling_weights():
    def sampled(seed):
        """One negative in four is kept, and stands for the rest; the weights sum to 1."""
        y, logits, _ = predictions(6 * seed, rows=1000)
        kept = y | (np.arange(1000) % 4 == 0)
        weights = np.where(y[kept], 1, 4)
        return y[kept], logits[kept], weights / weights.sum()

    truth = evaluate(*predictions(0, rows=200_000)).to_dict()
    samples = [evaluate(*sampled(seed)).intervals for seed in range(1, 301)]
    for name in truth["intervals"]:
        coverage = np.mean([ends[name][0] <= truth[name] <= ends[name][1] for ends in samples])
        assert 0.92 <= coverage <= 0.99, name


@pytest.mark.parametrize("weight", [1 / 60, 1234.56])
def test_equal_fractional_weights_leave_the_intervals_as_they_were(weight):
    y, logits, _ = predictions(0)
    for name, ends in evaluate(y, logits, np.full(60, weight)).intervals.items():
        assert ends == pytest.approx(evaluate(y, logits).intervals[name])


def test_deciles_and_curves():
    y, logits, _ = predictions(0, rows=5000)
    found = evaluate(y, logits)
    observed, predicted = calibration_curve(y, expit(logits), n_bins=10, strategy="quantile")
    assert [bin_["observed"] for bin_ in found.calibration] == pytest.approx(observed)
    assert [bin_["predicted"] for bin_ in found.calibration] == pytest.approx(predicted)
    assert [bin_["lift"] for bin_ in found.lift] == pytest.approx(observed[::-1] / y.mean())
    assert found.lift[1]["captured"] == pytest.approx(y[np.argsort(-logits)[:1000]].sum() / y.sum())
    assert len(found.roc_curve["true_positive_rate"]) <= 201
    assert sk.auc(*found.roc_curve.values()) == pytest.approx(found.roc_auc, abs=1e-3)
    area = sk.auc(*found.precision_recall_curve.values())
    assert area == pytest.approx(found.average_precision, abs=2e-3)


@pytest.mark.parametrize(
    ("y", "logits", "weights"),
    [
        ([0, 1], [0.0], None),
        ([1, 2], [0.0, 1.0], None),
        ([0, 1], [0.0, np.nan], None),
        ([0, 1], [0.0, 1.0], [2, -1]),
        ([], [], None),
    ],
)
def test_unusable_rows_are_refused(y, logits, weights):
    with pytest.raises(InputError):
        evaluate(y, logits, weights)


@pytest.mark.parametrize("seed", range(12))
def test_the_chosen_threshold_is_the_best_of_all_cuts(seed):
    y, logits, weights = predictions(seed)
    s = np.ones(len(y)) if weights is None else weights

    def merits(threshold):
        flagged = expit(logits) >= threshold
        hits, alarms, misses = s @ (flagged & y), s @ (flagged & ~y), s @ (~flagged & y)
        precision, recall = hits / max(hits + alarms, 1e-300), hits / (hits + misses)
        return (
            2 * hits / (2 * hits + alarms + misses),
            precision if recall >= 0.8 else -1,
            recall if precision >= 0.7 else -1,
            -(alarms + 5 * misses),
        )

    best = np.max([merits(cut) for cut in [*expit(logits), 1]], axis=0)
    rules = [{}, {"min_recall": 0.8}, {"min_precision": 0.7}, {"costs": (1, 5)}]
    for index, rule in enumerate(rules):
        chosen = choose_threshold(y, logits, weights, **rule)
        assert merits(chosen)[index] == pytest.approx(best[index])


def test_thresholds_at_the_extremes():
    y, logits = np.array([1, 0, 1, 0]), np.array([-2.0, -1, 1, 2])
    assert not decide(logits, choose_threshold(y, logits, costs=(100, 1))).any()
    assert decide(logits, choose_threshold(y, logits, min_recall=1)).all()
    saturated = np.array([60.0, 50, 40, -900])
    assert decide(saturated, choose_threshold(y, saturated)).tolist() == [True, True, True, False]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"min_precision": 0.9}, "the best is 0.5"),
        ({"min_recall": 0.5, "costs": (1, 2)}, "only one"),
        ({"min_recall": 80}, "such as 0.8"),
        ({"costs": (1, -1)}, "two positive numbers"),
    ],
)
def test_impossible_rules_are_refused(rule, message):
    with pytest.raises(InputError, match=message):
        choose_threshold(np.array([1, 0, 1, 0]), np.array([-2.0, -1, 1, 2]), **rule)


def test_top_shares_flag_as_much_weight_as_they_may():
    y, logits, weights = predictions(1)
    logits = logits + np.random.default_rng(0).normal(size=len(y)) / 10  # parts the ties
    table, scores = top_share_table(y, logits, weights), expit(logits)
    assert {0.05, 0.1, 0.2, 0.3} < {row["top_share"] for row in table}
    for row in table:
        flagged = scores >= row["threshold"]
        one_more = scores >= scores[~flagged & (weights > 0)].max()
        assert row["flagged"] == pytest.approx(np.average(flagged, weights=weights))
        assert row["flagged"] <= row["top_share"] < np.average(one_more, weights=weights)
        assert row["recall"] == pytest.approx(sk.recall_score(y, flagged, sample_weight=weights))
        assert row["threshold"] == choose_threshold(y, logits, weights, top_share=row["top_share"])


def test_a_top_share_smaller_than_a_tie_is_refused():
    y, logits = np.array([1, 0, 1, 0]), np.array([1.0, 1, 0, -1])
    assert [row["top_share"] for row in top_share_table(y, logits)] == [0.5]
    with pytest.raises(InputError, match=r"make up 0\.5\. Give a larger share"):
        choose_threshold(y, logits, top_share=0.3)


@pytest.mark.parametrize(
    ("upper", "lower", "expected"), [(0.58, 0.41, 0.5), (0.2650412, 0.2650405, 0.265041)]
)
def test_a_threshold_has_no_more_digits_than_it_needs(upper, lower, expected):
    scores = np.array([upper, lower])
    assert choose_threshold(np.array([1, 0]), np.log(scores / (1 - scores))) == expected


def test_the_threshold_table_agrees_with_scikit_learn():
    y, logits, weights = predictions(1)
    table = threshold_table(y, logits, weights)
    assert [row["threshold"] for row in table] == pytest.approx(np.linspace(0.05, 0.95, 19))
    for row in table:
        flagged = expit(logits) >= row["threshold"]
        assert row["f1"] == pytest.approx(sk.f1_score(y, flagged, sample_weight=weights))
        assert row["flagged"] == pytest.approx(np.average(flagged, weights=weights))
