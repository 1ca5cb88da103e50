"""A sparse matrix gives its dense form's fit, and is never made dense."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.pipeline import make_pipeline

import jaxlr
from jaxlr.estimators import LogisticRegression, LogisticRegressionCV

pytestmark = pytest.mark.filterwarnings("ignore:The best l")


def sample(rows=400, columns=30, density=0.1, seed=0):
    rng = np.random.default_rng(seed)
    X = sparse.random_array((rows, columns), density=density, format="csr", rng=rng)
    return X, X @ rng.normal(size=columns) * 2 > rng.logistic(size=rows)


def wide_indices(X):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def repeated_entries(X):
    halves = X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr
    return sparse.csr_matrix(halves, X.shape)


def stored_zeros(X):
    X = X.copy()
    X.data[::3] = 0
    return X


FORMS = {
    "csc": sparse.csc_matrix,
    "lil": sparse.lil_array,
    "flags": lambda X: X > 0,
    "64-bit indices": wide_indices,
    "repeated entries": repeated_entries,
    "stored zeros": stored_zeros,
    "empty columns": lambda X: sparse.hstack([sparse.csr_array(X.shape), X]),
    "mixed units": lambda X: X @ sparse.diags_array(np.geomspace(1e-7, 1e7, X.shape[1])),
    "full columns": lambda X: sparse.hstack(
        [X, np.c_[1.7e9 + np.arange(400) % 17, np.full(400, 3)]]
    ),
}


@pytest.mark.parametrize("penalties", [{"l2": 1}, {"l2": 0, "l1": 0.5}])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_any_form_gives_the_dense_fit(form, standardize, penalties):
    X, y = sample()
    X = FORMS[form](X)
    before = X.nnz
    ours, dense = (jaxlr.fit(A, y, standardize=standardize, **penalties) for A in (X, X.toarray()))
    assert ours.converged and X.nnz == before
    np.testing.assert_allclose(ours.coef * dense.scale, dense.coef * dense.scale, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(X), dense.predict_proba(X.toarray()), atol=1e-6)
    np.testing.assert_allclose([ours.mean, ours.scale], [dense.mean, dense.scale], rtol=1e-9)


@pytest.mark.parametrize("shape", [(600, 30, 0.1), (300, 700, 0.01)])
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "roc_auc", "l2": [1, 30]},
        {"l2": 0, "l1": [1, 5], "sample_weight": "random"},
        {"l2": [3], "offset": "random", "bounds": (0.01, 2), "undersample": 0.7},
        {"l2": [2], "fit_intercept": False, "class_weight": None},
    ],
)
def test_a_sweep_equals_the_dense_one(shape, options):
    X, y = sample(*shape)
    drawn = np.random.default_rng(1).random(len(y))
    options = {key: drawn if value == "random" else value for key, value in options.items()}
    ours, dense = (jaxlr.sweep(A, y, auto_group=False, **options) for A in (X, X.toarray()))
    np.testing.assert_allclose(ours.loss, dense.loss, rtol=1e-9)
    np.testing.assert_allclose(
        ours.model.predict_proba(X, drawn), dense.model.predict_proba(X, drawn), atol=1e-5
    )


@pytest.mark.parametrize("options", [{"l2": 0, "groups": np.arange(400) // 4}, {"firth": True}])
def test_inference_equals_the_dense_one(options):
    X, y = sample(columns=8, density=0.2)
    ours, dense = (jaxlr.fit(A, y, **options).inference for A in (X, X.toarray()))
    assert ours.lower == pytest.approx(dense.lower, abs=1e-5) and len(ours.lower) == 9


def test_a_wide_lasso_sweep_meets_the_optimality_conditions():
    X, y = sample(1500, 8000, 0.004)
    ids = np.arange(1500) % 2
    result = jaxlr.sweep(X, y, l2=0, l1=[0.4, 0.8, 50], folds=ids, standardize=False)
    for coef, intercept, l1 in zip(
        result.coef[0], result.intercept[0], (0.4, 0.8, 50), strict=True
    ):
        slope = X.T @ ((expit(X @ coef + intercept) - y) * ids)
        assert abs(slope).max() <= l1 + 1e-6 and coef.any() == (l1 < 50)
        np.testing.assert_allclose(slope[coef != 0], -l1 * np.sign(coef[coef != 0]), atol=1e-6)


def test_a_table_of_many_levels_is_swept_as_its_dense_matrix_would_be():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.char.add("v", rng.integers(35, size=(2500, 16)).astype(str)))
    y, X = (
        rng.logistic(size=2500) < 2 * (frame[0] < "v2") - 1,
        pd.get_dummies(frame).to_numpy(float),
    )
    ours, dense = jaxlr.sweep(frame, y), jaxlr.sweep(X, y, standardize=False)
    assert len(ours.usable) < 20 and ours.best == dense.best
    np.testing.assert_allclose(
        ours.model.predict_proba(frame), dense.model.predict_proba(X), atol=1e-6
    )


def test_a_nan_is_found():
    X, y = sample()
    X = X.tolil()
    X[7, 3] = np.nan
    with pytest.raises(jaxlr.InputError, match=r"X\[7, 3\] is nan"):
        jaxlr.fit(X, y)


def test_a_million_columns_fit_save_and_load_in_little_memory(tmp_path):
    X, y = sample(2000, 2**20, 1e-5)
    tracemalloc.start()
    model = jaxlr.fit(X, y, standardize=False)
    model.save(tmp_path / "model.json")
    loaded, peak = jaxlr.load(tmp_path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**28
    theirs = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    np.testing.assert_allclose(model.coef, theirs.coef_[0], atol=1e-6)
    assert (loaded.predict_proba(X) == model.predict_proba(X)).all()
    assert loaded.summary().rows[0]["feature"] == f"x{abs(model.coef * model.scale).argmax()}"
    with pytest.raises(jaxlr.InputError, match="16,777,216"):
        jaxlr.fit(sparse.csr_array((2000, 2**24 + 1)), y)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(Cs=3, cv=3)])
def test_text_classification_with_hashing(estimator):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{k}" for k in rng.zipf(1.3, 20)) + " spam" * (i % 2) for i in range(300)]
    pipeline = make_pipeline(HashingVectorizer(), estimator).fit(texts[:200], np.arange(200) % 2)
    assert pipeline.score(texts[200:], np.arange(100) % 2) > 0.9
