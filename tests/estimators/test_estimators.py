"""The estimators against scikit-learn's own, and inside its tools."""

import inspect
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_breast_cancer, load_iris, make_classification
from sklearn.ensemble import BaggingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, StratifiedKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale

import jaxlr
from jaxlr.estimators import LogisticRegression, LogisticRegressionCV

CANCER, y = (values[:500] for values in load_breast_cancer(return_X_y=True))
X = CANCER[:, [0, 1, 3, 4]]  # unscaled
WORDS = np.where(y, "benign", "malignant")
WEIGHTS = np.random.default_rng(0).integers(0, 4, len(y)).astype(float)
PARAMETERS = linear_model.LogisticRegression().get_params()
needs_penalty = pytest.mark.skipif("penalty" not in PARAMETERS, reason="gone in scikit-learn 1.10")
needs_alpha = pytest.mark.skipif("alpha" not in PARAMETERS, reason="new in scikit-learn 1.10")


def reference(ours, *data, solver="newton-cholesky", tol=1e-12, **overrides):
    """scikit-learn's estimator with the same arguments, run to the optimum."""
    settings = ours.get_params(deep=False) | {"solver": solver, "tol": tol, "max_iter": 10**5}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return getattr(linear_model, type(ours).__name__)(**settings | overrides).fit(*data)


def assert_same_model(ours, theirs, X, rtol=1e-5):
    assert_array_equal(ours.classes_, theirs.classes_, strict=True)
    assert_allclose(ours.coef_, theirs.coef_, rtol=rtol, atol=1e-9, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, rtol=rtol, strict=True)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=rtol / 10, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape


def assert_same_search(ours, theirs):
    for name in ("Cs_", "C_", "scores_", "coefs_paths_"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            expected = getattr(theirs, name)
        found = getattr(ours, name)
        if isinstance(expected, dict):
            assert found.keys() == expected.keys()
            found, expected = (by_class[theirs.classes_[1]] for by_class in (found, expected))
        assert_allclose(found, expected, rtol=1e-4, atol=1e-6, strict=True, err_msg=name)


def objective(model, X, y, C, l1_ratio):
    coef, logits = model.coef_[0], model.decision_function(X)
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * coef @ coef / 2
    return (np.logaddexp(0, np.where(y, -logits, logits)).sum() + penalty / C) / len(y)


@pytest.mark.parametrize("ours", [LogisticRegression, LogisticRegressionCV])
def test_signature_is_scikit_learns(ours):
    assert inspect.signature(ours) == inspect.signature(getattr(linear_model, ours.__name__))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"C": 0.01},
        {"C": np.inf},
        {"fit_intercept": False},
        {"class_weight": "balanced"},
        {"class_weight": {"malignant": 5}},
    ],
    ids=str,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS, 2.5], ids=["plain", "weighted", "scalar"])
def test_matches_scikit_learn(settings, weights):
    ours = LogisticRegression(**settings).fit(X, WORDS, weights)
    assert_same_model(ours, reference(ours, X, WORDS, weights), X)


def test_defaults_reach_the_optimum_on_thirty_unscaled_columns():
    ours = LogisticRegression().fit(CANCER, y)
    assert_same_model(ours, reference(ours, CANCER, y), CANCER)


def test_defaults_reach_the_optimum_of_a_wide_unscaled_problem():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(200, 600)) * np.exp(2 * rng.normal(size=600))
    labels = wide[:, :20].sum(axis=1) > 0
    ours = LogisticRegression().fit(wide, labels)
    theirs = reference(ours, wide, labels)
    least = objective(theirs, wide, labels, 1, 0)
    assert objective(ours, wide, labels, 1, 0) <= least * (1 + 1e-8)


def test_data_frame_of_a_public_table(data_file):
    table = pd.read_csv(data_file("SAheart.csv"))
    frame = table[["tobacco", "ldl", "age"]].assign(famhist=table.famhist == "Present")
    ours = LogisticRegression(C=np.inf).fit(frame, table.chd)
    assert list(ours.feature_names_in_) == list(frame.columns)
    assert_allclose(ours.coef_, [[0.08070059, 0.1675842, 0.04404247, 0.9241167]], rtol=1e-6)
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(frame.iloc[:, ::-1])

    search = LogisticRegressionCV().fit(frame, table.chd)
    scoring = "accuracy" if search.scoring is None else "neg_log_loss"  # None in scikit-learn 1.8
    theirs = reference(search, frame, table.chd, scoring=scoring)
    assert_same_search(search, theirs)
    assert_same_model(search, theirs, frame)


@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
@pytest.mark.parametrize("C", [0.02, 0.5])
def test_l1_and_elastic_net_match_saga(C, l1_ratio):
    scaled = scale(CANCER[:, :16])
    ours = LogisticRegression(C=C, l1_ratio=l1_ratio).fit(scaled, y)
    theirs = reference(ours, scaled, y, solver="saga", tol=1e-7, random_state=0)
    found, expected = (objective(model, scaled, y, C, l1_ratio) for model in (ours, theirs))
    assert found == pytest.approx(expected, rel=1e-6)
    assert (ours.coef_ == 0).any()
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


def test_sparse_input_gives_the_dense_answer():
    sparse = scipy.sparse.csc_array(X)
    assert_same_model(LogisticRegression().fit(sparse, y), LogisticRegression().fit(X, y), sparse)


def test_float32_stays_float32():
    ours = LogisticRegression().fit(X.astype(np.float32), y)
    assert ours.coef_.dtype == ours.predict_log_proba(X.astype(np.float32)).dtype == np.float32
    assert_allclose(ours.predict_proba(X), reference(ours, X, y).predict_proba(X), atol=1e-3)


def test_log_probabilities_are_finite_far_from_the_boundary():
    model = LogisticRegression().fit(X, y)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X), atol=1e-12)
    logs = model.predict_log_proba(1000 * X)
    assert_allclose(logs[:, 1] - logs[:, 0], model.decision_function(1000 * X))


def test_warm_start_saves_steps():
    model = LogisticRegression(warm_start=True)
    cold = model.fit(X, y).n_iter_[0]
    assert model.fit(X, y).n_iter_[0] < cold / 2
    with pytest.raises(ValueError, match="warm_start has 4 coefficients"):
        model.fit(CANCER, y)


def test_a_looser_tol_saves_steps():
    loose, tight = (LogisticRegression(tol=tol).fit(X, y).n_iter_[0] for tol in (0.1, 0))
    assert loose < tight


def test_a_short_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert LogisticRegression(max_iter=2).fit(X, y).n_iter_[0] == 2


def test_separation_warns():
    separable = X[:, 0] > 14
    with pytest.warns(ConvergenceWarning, match="separated"):
        LogisticRegression(C=np.inf).fit(X, separable)
    with pytest.warns(ConvergenceWarning) as caught:
        LogisticRegressionCV(Cs=[*np.logspace(-3, 0, 9), np.inf]).fit(X, separable)
    assert "5 of 50 fits" in str(caught[0].message)


def test_one_separating_column_warns():
    flag = (np.arange(len(y)) % 20 == 0) & (y == 1)
    with pytest.warns(ConvergenceWarning, match="separated"):
        LogisticRegression(C=np.inf).fit(np.column_stack([X[:, :3], flag]), y)


def test_implementation_arguments_change_nothing():
    plain = LogisticRegression().fit(X, y)
    dressed = LogisticRegression(solver="saga", random_state=1, verbose=1, dual=True).fit(X, y)
    assert_array_equal(dressed.coef_, plain.coef_)
    with pytest.warns(jaxlr.JaxlrWarning, match="liblinear penalises the intercept"):
        assert_array_equal(LogisticRegression(solver="liblinear").fit(X, y).coef_, plain.coef_)


@needs_penalty
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": "l2"}, {}),
        ({"penalty": None}, {"C": np.inf}),
        ({"penalty": "l1"}, {"l1_ratio": 1}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
    ],
)
def test_penalty_is_translated(old, new):
    found, expected = (LogisticRegression(**settings).fit(X, y) for settings in (old, new))
    assert_array_equal(found.coef_, expected.coef_)


@needs_penalty
@pytest.mark.parametrize("settings", [{"penalty": None, "C": 3}, {"penalty": "l2", "l1_ratio": 1}])
def test_an_overruled_argument_warns(settings):
    with pytest.warns(jaxlr.JaxlrWarning, match="overrules"):
        LogisticRegression(**settings).fit(X, y)


@needs_penalty
def test_a_search_needs_a_penalty():
    with pytest.raises(ValueError, match="no C to choose"):
        LogisticRegressionCV(penalty=None).fit(X, y)


@needs_alpha
def test_alpha_is_the_inverse_of_C():
    ours = LogisticRegression(alpha=20).fit(X, y)
    assert_same_model(ours, reference(ours, X, y), X)
    search = LogisticRegressionCV(alphas=np.arange(10.0) ** 3, refit=False).fit(X, y)
    theirs = reference(search, X, y, scoring="neg_log_loss")
    assert_same_search(search, theirs)
    assert search.alpha_ == pytest.approx(theirs.alpha_)
    with pytest.raises(ValueError, match="only one"):
        LogisticRegression(alpha=2, C=2).fit(X, y)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (LogisticRegression(), (X, np.arange(len(y)) % 3), "OneVsRestClassifier"),
        (LogisticRegressionCV(), (X, np.arange(len(y)) % 3), "OneVsRestClassifier"),
        (LogisticRegression(), (X, y + 0.5), "Unknown label type"),
        (LogisticRegression(), (X, 0 * y), "one class"),
        (LogisticRegression(), (np.where(X > 2400, np.nan, X), y), "NaN.*SimpleImputer"),
        (LogisticRegressionCV(), (np.where(X > 2400, np.nan, X), y), "NaN.*SimpleImputer"),
        (LogisticRegression(), (X, y, -WEIGHTS), "zero or more"),
        (LogisticRegression(), (X, y, 0 * y), "weights are zero"),
        (LogisticRegressionCV(), (X, y, y), "only one class"),
        (LogisticRegression(C=0), (X, y), "'C' parameter"),
        (LogisticRegressionCV(Cs=[1, 0]), (X, y), "above zero"),
        (LogisticRegressionCV(l1_ratios=[2]), (X, y), "between 0 and 1"),
    ],
)
def test_bad_input_is_refused(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)


def test_callbacks_are_refused():
    with pytest.raises(NotImplementedError, match="callbacks"):
        LogisticRegression().set_callbacks(print)


@pytest.mark.parametrize(
    "settings",
    [
        {"scoring": None},
        {"scoring": "roc_auc"},
        {"scoring": "neg_brier_score"},
        {"scoring": "balanced_accuracy"},
        {"scoring": lambda model, X, y, sample_weight=None: np.mean(model.predict(X) == y)},
        {"class_weight": "balanced"},
        {"refit": False, "l1_ratios": [0.0]},
        {"use_legacy_attributes": False},
        {"use_legacy_attributes": True, "l1_ratios": [0.0]},
        {"cv": ShuffleSplit(5, test_size=0.4, random_state=0)},
        {"cv": [np.random.default_rng(seed).integers(len(y), size=(2, 400)) for seed in range(5)]},
    ],
    ids="+".join,
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_search_matches_scikit_learn(settings, weights):
    labels = y + 1  # so that the positive class is not the label 1
    ours = LogisticRegressionCV(**{"scoring": "neg_log_loss"} | settings).fit(X, labels, weights)
    theirs = reference(ours, X, labels, weights)
    assert_same_search(ours, theirs)
    assert_same_model(ours, theirs, X)
    assert ours.score(X, labels) == pytest.approx(theirs.score(X, labels))


@pytest.mark.parametrize("scoring", ["f1", "precision", "recall", "average_precision", "jaccard"])
def test_a_named_scorer_takes_the_second_class_as_positive(scoring):
    ours = LogisticRegressionCV(Cs=4, scoring=scoring, use_legacy_attributes=False)
    assert_same_search(ours.fit(X, y + 1, WEIGHTS), reference(ours, X, y, WEIGHTS))


@pytest.mark.parametrize("legacy", [False, True])
def test_elastic_net_search_matches_saga(legacy):
    scaled = scale(X)
    settings = {"Cs": [0.01, 0.1, 0.3], "l1_ratios": [0.2, 1.0], "scoring": "neg_log_loss"}
    ours = LogisticRegressionCV(**settings, use_legacy_attributes=legacy).fit(scaled, y)
    theirs = reference(ours, scaled, y, solver="saga", tol=1e-9, random_state=0)
    assert_same_search(ours, theirs)
    assert_same_model(ours, theirs, scaled)
    assert_array_equal(ours.l1_ratio_, theirs.l1_ratio_, strict=True)


@pytest.mark.parametrize("rows", [slice(497), slice(19, 498), slice(19, None), slice(3, 496)])
def test_a_count_gives_scikit_learns_own_folds(rows):
    """Whichever class comes first, and whatever is left over of each."""
    data = X[rows], y[rows]
    listed = LogisticRegressionCV(cv=list(StratifiedKFold(5).split(*data))).fit(*data)
    assert_same_search(LogisticRegressionCV(cv=5).fit(*data), listed)


def test_groups_are_routed_to_the_splitter():
    groups, splitter = np.arange(len(y)) // 30, GroupKFold(5)
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        LogisticRegressionCV(cv=splitter).fit(X, y, groups=groups)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = LogisticRegressionCV(cv=splitter).fit(X, y, groups=groups)
    assert_same_search(routed, LogisticRegressionCV(cv=splitter.split(X, y, groups)).fit(X, y))


def test_a_score_that_is_always_nan_chooses_nothing():
    with pytest.raises(ValueError, match="NaN on some fold"):
        LogisticRegressionCV(scoring=lambda model, X, y: np.nan).fit(X, y)


def both():
    return LogisticRegression(), linear_model.LogisticRegression(
        solver="newton-cholesky", tol=1e-10
    )


@pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")
def test_grid_search_over_a_pipeline():
    frame = pd.DataFrame(X[:, :2], columns=["radius", "texture"])
    frame["size"] = pd.qcut(X[:, 2], 8).astype(str)
    columns = make_column_transformer(
        (StandardScaler(), ["radius", "texture"]),
        (OneHotEncoder(), ["size"]),
        sparse_threshold=1,
    )
    grid = {"logisticregression__C": [0.01, 1, 100]}
    ours, theirs = (
        GridSearchCV(make_pipeline(columns, model), grid, scoring="neg_log_loss").fit(frame, y)
        for model in both()
    )
    assert_allclose(*(s.cv_results_["mean_test_score"] for s in (ours, theirs)), rtol=1e-6)
    restored = pickle.loads(pickle.dumps(ours))
    assert_allclose(restored.predict_proba(frame), theirs.predict_proba(frame), atol=1e-6)


@pytest.mark.parametrize(
    ("wrapper", "data"),
    [(CalibratedClassifierCV, (X, y)), (OneVsRestClassifier, load_iris(return_X_y=True))],
)
def test_inside_a_meta_estimator(wrapper, data):
    ours, theirs = (wrapper(model).fit(*data).predict_proba(data[0]) for model in both())
    assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("model", [LogisticRegression(C=3), LogisticRegressionCV(refit=False)])
def test_pickle_and_clone(model):
    model = clone(model).fit(X, WORDS)
    assert_same_model(pickle.loads(pickle.dumps(model)), model, X, rtol=0)
    assert not hasattr(clone(model), "coef_")
    assert_same_model(clone(model).fit(X, WORDS), model, X, rtol=0)


def test_bagging_survives_resamples_without_a_positive():
    X, y = load_breast_cancer(return_X_y=True)
    X, y = (X - X.mean(0)) / X.std(0), np.arange(len(y)) < 3
    ours, theirs = (
        BaggingClassifier(base, 40, random_state=0).fit(X, y)
        for base in (LogisticRegression(), linear_model.LogisticRegression(tol=1e-9, max_iter=999))
    )
    assert any(not each.coef_.any() for each in ours.estimators_)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(Cs=3)])
def test_to_sklearn_goes_through_onnx_and_skops(estimator):
    skops, runtime = pytest.importorskip("skops.io"), pytest.importorskip("onnxruntime")
    X, y = make_classification(200, 5, random_state=0)
    expected, own = estimator.fit(X, y).predict_proba(X), estimator.to_sklearn()
    assert type(own).__module__.startswith("sklearn.")
    np.testing.assert_allclose(skops.loads(skops.dumps(own)).predict_proba(X), expected)
    # It fails to import beside a scikit-learn that is newer than itself.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    graph = skl2onnx.to_onnx(own, X[:1].astype("float32"), options={"zipmap": False})
    session = runtime.InferenceSession(graph.SerializeToString())
    np.testing.assert_allclose(
        session.run(None, {"X": X.astype("float32")})[1], expected, atol=1e-5
    )


def test_to_sklearn_keeps_the_chosen_penalty():
    search = LogisticRegressionCV(Cs=3).fit(X, y)
    name = "alpha_" if "alpha" in PARAMETERS else "C_"
    assert getattr(search.to_sklearn(), name) == getattr(search, name)
    assert not hasattr(clone(search), "C_")


@pytest.mark.parametrize("selector", [SelectFromModel, RFE])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
def test_selectors_keep_the_columns_that_they_keep_with_scikit_learn(selector, l1_ratio):
    scaled = scale(CANCER[:, :10])
    theirs = linear_model.LogisticRegression(
        C=0.05, l1_ratio=l1_ratio, solver="saga", tol=1e-7, max_iter=10**4, random_state=0
    )
    options = {} if selector is SelectFromModel else {"n_features_to_select": 3}
    found, expected = (
        selector(model, **options).fit(scaled, y).get_support()
        for model in (LogisticRegression(C=0.05, l1_ratio=l1_ratio), theirs)
    )
    assert_array_equal(found, expected)
    assert 0 < found.sum() < 10


def test_select_from_model_keeps_what_a_cross_validated_lasso_keeps():
    lasso = LogisticRegressionCV(Cs=[0.02, 0.05], l1_ratios=[1.0], use_legacy_attributes=False)
    selector = SelectFromModel(lasso).fit(scale(CANCER), y)
    assert_array_equal(selector.get_support(), selector.estimator_.coef_[0] != 0)


def test_any_scorer_takes_sparse_rows():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(300, 20)) * (rng.random((300, 20)) < 0.1)
    labels = rng.logistic(size=300) < 5 * dense.sum(axis=1)
    sparse, plain = (
        LogisticRegressionCV(Cs=[0.5, 2], scoring="jaccard").fit(rows, labels)
        for rows in (scipy.sparse.csr_array(dense), dense)
    )
    assert_same_search(sparse, plain)


@pytest.mark.parametrize(
    "settings",
    [
        *({"C": value} for value in (-1, np.nan, "1", None, [1])),
        *({"max_iter": value} for value in (-1, 2.5, None)),
        *({"tol": -1}, {"l1_ratio": 1.5}, {"fit_intercept": "no"}, {"warm_start": 1}),
        *({"class_weight": "even"}, {"class_weight": [1, 2]}, {"solver": "lbgfs"}),
        *({"scoring": "acuracy"}, {"refit": None}, {"Cs": 0}, {"Cs": "many"}),
    ],
    ids=str,
)
def test_a_bad_argument_is_refused_by_name(settings):
    (name,) = settings
    estimator = LogisticRegression if name in PARAMETERS else LogisticRegressionCV
    with pytest.raises(ValueError, match=f"{name}.* must be"):
        estimator(**settings).fit(X, y)
