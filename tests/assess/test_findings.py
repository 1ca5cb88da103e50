import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from jaxlr.assess.data_findings import data_findings
from jaxlr.assess.findings import Finding, merge_findings
from jaxlr.assess.fit_findings import diagnose_curve, model_findings, score_findings
from jaxlr.assess.metrics import log_loss, roc_auc


def healthy(seed=0, rows=1000):
    """Correlated numbers, a skewed one with blanks, and categories with rare levels."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, rows))
    plan = rng.choice(["basic", "plus", "pro", "legacy"], rows, p=[0.5, 0.3, 0.19, 0.01])
    y = rng.random(rows) < expit(1.8 * a - b + 0.5 * (plan == "pro") - 0.7)
    table = {"a": a, "b": b, "c": a + c, "plan": plan, "member": rng.choice(["no", "yes"], rows)}
    table["spend"] = np.where(rng.random(rows) < 0.03, np.nan, rng.lognormal(size=rows))
    return pd.DataFrame(table), y, rng


def encoded(table):
    features = []
    for source, column in table.items():
        if column.dtype.kind in "if":
            features.append((column.fillna(column.median()), source, source))
            features += [(column.isna(), f"{source} missing", source)] * int(column.hasnans)
        else:
            features += [
                (column == level, f"{source}={level}", source) for level in column.unique()
            ]
    columns, names, sources = zip(*features, strict=True)
    return np.column_stack(columns).astype(float), names, sources


def findings_of(table, y, weights=None, **options):
    X, names, sources = encoded(table)
    return data_findings(X, y, weights, names, sources, table.isna().mean().to_dict(), **options)


def brief(findings):
    return [(finding.code, *finding.columns) for finding in findings]


def fit_findings_of(X, y, C=1.0):
    X = (X - X.mean(0)) / X.std(0)
    logits, coefs, aucs = np.empty(len(y)), [], []
    for train, held_out in StratifiedKFold().split(X, y):
        fit = LogisticRegression(C=C).fit(X[train], y[train])
        logits[held_out] = fit.decision_function(X[held_out])
        coefs.append(fit.coef_[0])
        aucs.append(roc_auc(y[held_out], logits[held_out]))
    fit, rarer = LogisticRegression(C=C).fit(X, y), min(y.sum(), (~y).sum()) / 5
    names = [f"x{j}" for j in range(X.shape[1])]
    return merge_findings(
        score_findings(y, logits, None, log_loss(y, fit.decision_function(X))),
        model_findings(fit.coef_[0], names, split_coefs=coefs, split_aucs=aucs, rarer_rows=rarer),
    )


@pytest.mark.parametrize("rows", [40, 100, 300, 3000])
def test_a_healthy_table_gets_no_finding(rows):
    for seed in range(25 if rows < 1000 else 6):
        table, y, rng = healthy(seed, rows)
        if rows >= 300 and seed < 6:
            assert fit_findings_of(encoded(table)[0], y) == []
        table["town"] = rng.integers(0, min(rows // 4, 60), rows).astype(str)
        assert findings_of(table, y, rng.random(rows) if seed % 2 else None) == []


@pytest.mark.parametrize(
    ("plant", "words"),
    [
        (lambda y, noise: y + noise / 4, "its values"),
        (lambda y, noise: np.exp(-20 * y + noise), "its values"),
        (lambda y, noise: np.where(y ^ (noise > 2), "left", "stayed"), "its levels"),
        (lambda y, noise: (2 * np.abs(noise * 3).astype(int) + y).astype(str), "its levels"),
        (lambda y, noise: np.where(y, noise, np.nan), "where it is missing"),
        (lambda y, noise: np.where(y & (noise > -0.5), noise, np.nan), "leak missing is 0"),
        (lambda y, noise: y * np.maximum(noise + 0.5, 0), "leak > 0 are positive"),
    ],
)
def test_a_leak_is_one_finding(plant, words):
    table, y, rng = healthy()
    table["leak"] = plant(y, rng.normal(size=len(y)))
    findings = findings_of(table, y, completely_separated=True)
    assert brief(findings) == [("leakage", "leak")]
    assert words in findings[0].message


def test_a_pure_level_is_separation_unless_chance_explains_it():
    table, y, _ = healthy()
    table.loc[np.flatnonzero(y)[:4], "plan"] = "gold"
    assert findings_of(table, y) == []
    table.loc[np.flatnonzero(y)[:30], "plan"] = "gold"
    (finding,) = findings_of(table, y)
    assert brief([finding]) == [("separation", "plan")]
    assert "partly separated: all 30 rows where plan is 'gold' are positive" in finding.message


def test_a_column_that_begins_with_ones_is_not_taken_for_a_flag(monkeypatch):
    monkeypatch.setattr("jaxlr.assess.gram.BLOCK_CELLS", 1024)
    table, y, _ = healthy(rows=3000)
    table["visits"] = 1
    table.loc[np.flatnonzero(y)[-30:], "visits"] = 2
    (finding,) = findings_of(table, y)
    assert "all 30 rows where visits > 1 are positive" in finding.message


def test_complete_separation_names_the_column_when_one_is_enough():
    ramp = pd.DataFrame({"x": np.arange(6.0)}), np.arange(6) > 2
    assert brief(findings_of(*ramp, completely_separated=True)) == [("separation", "x")]
    table, _, _ = healthy()
    found = findings_of(table, (table.a > table.b).to_numpy(), completely_separated=True)
    assert brief(found) == [("separation",)]


@pytest.mark.parametrize(
    ("plant", "columns", "words"),
    [
        (lambda t, noise: 1.7e9 - t.b * 1e3, ("b", "new"), "exactly"),
        (lambda t, noise: t.a + t.b, ("a", "b", "new"), "exactly"),
        (lambda t, noise: t.plan.str.upper(), ("plan", "new"), "exactly"),
        (lambda t, noise: t.b + noise / 4, ("b", "new"), "correlated"),
    ],
)
def test_collinear_columns_are_one_finding(plant, columns, words):
    table, y, rng = healthy()
    findings = findings_of(table.assign(new=plant(table, rng.normal(size=len(y)))), y)
    assert brief(findings) == [("collinear", *columns)]
    assert words in findings[0].message


def test_imbalance_and_missing_cells():
    table, y, rng = healthy()
    assert brief(findings_of(table, y, np.where(y, 1, 20))) == [("imbalance",)]
    table.loc[rng.random(len(y)) < 0.4, ["spend"]] = np.nan
    assert brief(findings_of(table, y)) == [("missing", "spend")]


def test_more_columns_than_rows_is_not_collinearity():
    rng = np.random.default_rng(0)
    assert findings_of(pd.DataFrame(rng.normal(size=(12, 300))), np.arange(12) < 6) == []


def test_public_tables(data_file):
    telco = pd.read_csv(data_file("Telco-Customer-Churn.csv"), na_values=" ", index_col=0)
    (finding,) = findings_of(telco.drop(columns="Churn"), telco.Churn == "Yes")
    assert finding.code == "collinear"
    assert {"InternetService", "StreamingTV", "PhoneService"} < set(finding.columns)
    study = pd.read_csv(data_file("endometrial.csv"))
    assert brief(findings_of(study.drop(columns="HG"), study.HG)) == [("separation", "NV")]
    german = pd.read_csv(data_file("german.data"), sep=r"\s+", header=None).rename(columns=str)
    assert findings_of(german.drop(columns="20"), german["20"] == 2) == []


def test_noise_is_no_signal_and_too_many_columns_is_overfitting():
    for seed in range(8):
        table, y, rng = healthy(seed, rows=400)
        X = encoded(table)[0]
        assert brief(fit_findings_of(X, rng.permutation(y))) == [("no_signal",)]
    wide = np.c_[X, rng.normal(size=(400, 120))]
    assert brief(fit_findings_of(wide, y)) == [("overfitting",)]


def test_on_few_rows_a_real_effect_is_seldom_called_no_signal_and_noise_mostly_is():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(200):
        logits = 1.2 * rng.normal(size=40)
        y = rng.logistic(size=40) < logits
        alarms.append([len(score_findings(each, logits)) for each in (y, rng.permutation(y))])
    real, noise = np.mean(alarms, axis=0)
    assert real < 0.2 and noise > 0.95


def test_huge_and_swinging_coefficients():
    names, calm = ["a", "b"], np.array([1.0, 0.1])
    assert brief(model_findings(np.array([1, -25]), names)) == [("huge_coefficients", "b")]
    assert model_findings(calm, names, split_coefs=np.array([[1, 0.2], [2, -0.2]])) == []
    flips = model_findings(calm, names, split_coefs=np.array([[1, 0.9], [2, -0.8]]))
    assert brief(flips) == [("unstable", "b")]
    aucs = np.array([0.9, 0.88, np.nan, 0.6, 0.85])
    assert model_findings(calm, names, split_aucs=aucs, rarer_rows=8) == []
    assert brief(model_findings(calm, names, split_aucs=aucs, rarer_rows=200)) == [("unstable",)]


def descend(rate, steps, l2=0.0, batch=200, columns=3, unit=1):
    """Training and validation curves of textbook descent, padded with NaN."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1200, columns))
    y, theta, curves = rng.random(1200) < expit(X[:, 0] - X[:, 1]), np.zeros(columns), []
    X = X * unit
    for _ in range(steps):
        logits, rows = X @ theta, rng.permutation(200)[:batch]
        training = log_loss(y[:200], logits[:200]) + l2 / 2 * theta @ theta
        curves.append([training, log_loss(y[200:], logits[200:])])
        theta -= rate * ((expit(logits[rows]) - y[rows]) @ X[rows] / batch + l2 * theta)
    return np.r_[curves, np.full((5, 2), np.nan)].T


@pytest.mark.parametrize(
    ("code", "settings"),
    [
        ("converged", {"rate": 1, "steps": 200}),
        ("converged", {"rate": 0.05, "steps": 1000, "batch": 32}),
        ("still_falling", {"rate": 0.05, "steps": 60}),
        ("flat", {"rate": 1e-5, "steps": 200}),
        ("flat", {"rate": 0.1, "steps": 200, "unit": 1e-3}),
        ("oscillating", {"rate": 30, "steps": 200}),
        ("oscillating", {"rate": 1, "steps": 200, "batch": 4}),
        ("diverged", {"rate": 30, "steps": 200, "l2": 0.1}),
        ("overfitting", {"rate": 1, "steps": 200, "columns": 60}),
    ],
)
def test_loss_curves_are_diagnosed(code, settings):
    training, validation = descend(**settings)
    optimum = np.nanmin(descend(2, 100)[0])
    assert diagnose_curve(training, optimum, validation).code == code


def test_curves_that_end_at_once():
    assert diagnose_curve(np.array([0.5, np.nan]), 0.5).code == "converged"
    assert diagnose_curve(np.array([0.69, np.inf, np.nan]), 0.4).code == "diverged"
    assert diagnose_curve(np.array([0.69, 0.5]), 0.4).code == "still_falling"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (
            ["huge_coefficients a", "imbalance", "leakage a", "converged"],
            ["leakage a", "imbalance"],
        ),
        (["no_signal", "unstable a", "diverged"], ["diverged"]),
        (["overfitting", "overfitting"], ["overfitting"]),
        (["unstable a", "collinear a b"], ["collinear a b"]),
        (["unstable c", "collinear a b"], ["collinear a b", "unstable c"]),
    ],
)
def test_one_cause_gives_one_finding(given, kept):
    findings = [Finding(code, tuple(columns), "") for code, *columns in map(str.split, given)]
    assert [" ".join(each) for each in brief(merge_findings(findings))] == kept
