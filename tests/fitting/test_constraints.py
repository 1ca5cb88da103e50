"""Offsets, penalty factors and bounds, against statsmodels and SciPy."""

import json
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit

import jaxlr
from jaxlr import InputError, Status
from jaxlr.cli.main import main
from tests.cases import X8, Y8, quick_jit

pytestmark = pytest.mark.usefixtures("quick_compiles")

INF = np.inf
BOTH = np.column_stack([X8, [40, 10, 30, 20, 10, 40, 20, 30]])


def problem(seed, rows=300, columns=6):
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) * 3.0 ** (
        np.arange(columns) % 3
    )
    offset = rng.normal(size=rows) + rng.choice([0, -12, 25])
    logits = X @ (rng.normal(size=columns) / X.std(0) / columns**0.5) + offset - offset.mean()
    lower = rng.choice([-INF, -0.05, 0, 0.02], columns)
    upper = np.maximum(rng.choice([INF, INF, 0.1, 0], columns), lower)
    rules = {"penalty_factor": rng.choice([0, 1, 7.0], columns), "bounds": (lower, upper)}
    return X, logits > rng.logistic(size=rows), rules | {"offset": offset}


def objective(coef, intercept, X, y, l2, l1, offset, penalty_factor, **_):
    z = X @ coef + intercept + offset
    penalty = penalty_factor @ (l2 * coef**2 / 2 + l1 * abs(coef))
    return (np.sum(np.logaddexp(0, z) - y * z) + penalty) / len(y)


def least_loss(X, y, l2, l1, offset, penalty_factor, bounds):
    """By L-BFGS-B on the positive and negative parts of the coefficients."""
    width, (lower, upper), scale = X.shape[1], bounds, X.std(0) + 1e-3

    def cost(parts):
        up, down = parts[:width] / scale, parts[width:-1] / scale
        coef = up - down
        z = X @ coef + parts[-1] + offset - offset.mean()
        residuals = expit(z) - y
        slope, pull = X.T @ residuals + l2 * penalty_factor * coef, l1 * penalty_factor
        value = np.sum(np.logaddexp(0, z) - y * z) + l2 * penalty_factor @ coef**2 / 2
        return value + pull @ (up + down), np.r_[
            (pull + slope) / scale, (pull - slope) / scale, residuals.sum()
        ]

    ends = (
        np.r_[lower * scale, -upper * scale].clip(0),
        np.r_[upper * scale, -lower * scale].clip(0),
    )
    limits = [*zip(*ends, strict=True), (None, None)]
    options = {"ftol": 0, "gtol": 1e-10, "maxiter": 5000}
    start = np.r_[ends[0], 0]
    return minimize(
        cost, start, jac=True, bounds=limits, method="L-BFGS-B", options=options
    ).fun / len(y)


def assert_optimal(coef, intercept, X, y, l2, l1, rules, gap=1e-9):
    lower, upper = rules["bounds"]
    assert (lower <= coef).all() and (coef <= upper).all()
    least = least_loss(X, y, l2, l1, **rules)
    assert objective(coef, intercept, X, y, l2, l1, **rules) == pytest.approx(least, rel=gap)


def test_the_known_values(fit):
    offset = [0, 0.5, 0, 0.5, 1, 0, 1, -1]
    model = fit(X8, Y8, l2=0, offset=offset)
    assert (model.intercept, *model.coef) == pytest.approx((-3.310163, 0.669942), abs=1e-6)
    assert model.inference.standard_errors == pytest.approx([0.428053, 2.209715], abs=1e-6)
    model = fit(BOTH, Y8, standardize=False, penalty_factor=[0, 1000])
    assert (model.intercept, *model.coef) == pytest.approx(
        (-2.481436, 0.599119, -0.009065), abs=1e-6
    )
    model = fit(BOTH, Y8, standardize=False, bounds=([-INF, 0], [0.4, INF]))
    assert model.coef.tolist() == [0.4, 0] and model.intercept == pytest.approx(-1.8)


@pytest.mark.parametrize(("l2", "l1"), [(0, 0), (3, 0), (0, 4), (1, 1)])
@pytest.mark.parametrize("columns", [6, 70])
def test_fits_reach_the_constrained_optimum(l2, l1, columns):
    for seed in range(8):
        X, y, rules = problem(seed, 400, columns)
        model = jaxlr.fit(X, y, l2=l2, l1=l1, standardize=False, **rules)
        assert model.converged
        assert_optimal(model.coef, model.intercept, X, y, l2, l1, rules)


@pytest.mark.parametrize("grid", [{"l2": [0, 1, 50]}, {"l2": 0, "l1": [0.5, 8]}])
@pytest.mark.parametrize("given", ["offset", "penalty_factor", "bounds", "all"])
def test_every_lane_of_a_sweep_does_too(sweep, grid, given):
    X, y, rules = problem(2, 600)
    neutral = {
        "offset": np.zeros(600),
        "penalty_factor": np.ones(6),
        "bounds": (np.full(6, -INF), np.full(6, INF)),
    }
    chosen, ids = rules if given == "all" else {given: rules[given]}, np.arange(600) % 3
    with warnings.catch_warnings(action="ignore", category=jaxlr.JaxlrWarning):
        result = sweep(X, y, folds=ids, standardize=False, **grid, **chosen)
    rules = neutral | chosen
    assert result.usable.all()
    for lane, (l2, l1) in enumerate(
        zip(result.candidates["l2"], result.candidates["l1"], strict=True)
    ):
        params, (train, held) = (
            (result.coef[0, lane], result.intercept[0, lane]),
            (ids > 0, ids == 0),
        )
        assert_optimal(
            *params, X[train], y[train], l2, l1, rules | {"offset": rules["offset"][train]}
        )
        score = objective(*params, X[held], y[held], 0, 0, rules["offset"][held], np.ones(6))
        assert result.scores[0, lane] == pytest.approx(score)


@pytest.mark.filterwarnings("ignore:The best l1")
def test_the_default_lasso_grid_starts_where_the_penalised_coefficients_leave_zero():
    X, y, rules = problem(1)
    factor = np.array([0, 1, 1, 5, 1, 1.0])
    given = {"offset": rules["offset"], "penalty_factor": factor, "l2": 0}
    top = jaxlr.sweep(X, y, l1=None, **given).candidates["l1"].max()
    kept = [
        np.count_nonzero(jaxlr.fit(X, y, l1=l1, **given).coef) for l1 in (top * 1.001, top * 0.99)
    ]
    assert kept == [1, 2]


@pytest.mark.parametrize("l1", [0, 2.0])
def test_solve_takes_them_under_vmap(l1):
    X, y, rules = problem(3)
    solutions = quick_jit(jax.vmap(lambda l2: jaxlr.solve(X, y, l2=l2, l1=l1, **rules)))(
        jnp.array([0.0, 9])
    )
    assert solutions.converged.all()
    rules["bounds"] = tuple(np.float32(rules["bounds"]).astype(float))
    for l2, coef, intercept in zip((0, 9), *map(np.float64, solutions.params), strict=True):
        assert_optimal(coef, intercept, X, y, l2, l1, rules, gap=1e-6)


def test_a_fit_has_derivatives_in_them():
    X, y, rules = problem(3)
    with jax.enable_x64(True):

        def outcome(shift):
            moved = jax.tree.map(
                lambda values: values + shift * jnp.arange(len(values)) / 300, rules
            )
            solution = jaxlr.solve(X, y, l2=3.0, l1=1.0, **moved)
            return jnp.append(solution.params.coef, solution.loss)

        both = quick_jit(lambda shift: jax.jvp(outcome, (shift,), (1.0,)))
        numeric = (both(0.010001)[0] - both(0.009999)[0]) / 2e-6
        np.testing.assert_allclose(both(0.01)[1], numeric, atol=1e-6)


@pytest.mark.parametrize("batch_size", [None, 150])
def test_descent_takes_them(batch_size):
    X, y, rules = problem(0)
    solver = jaxlr.Descent(0.3, epochs=1500, batch_size=batch_size)
    model, best = (jaxlr.fit(X, y, l2=5, solver=each, **rules) for each in (solver, None))
    assert model.training["loss"] == pytest.approx(best.training["loss"], rel=1e-3)
    assert (rules["bounds"][0] <= model.coef).all() and (model.coef <= rules["bounds"][1]).all()


def test_the_objective_and_its_derivatives_take_an_offset():
    X, y, rules = problem(0)
    params, offset = jaxlr.Params(np.full(6, 0.02), 0.1), rules["offset"] - rules["offset"].mean()
    as_column = jaxlr.Params(np.append(params.coef, 1), 0.1), np.column_stack([X, offset]), y
    kept = np.ix_(*[[0, 1, 2, 3, 4, 5, 7]] * 2)
    np.testing.assert_allclose(
        jaxlr.loss(params, X, y, offset=offset), jaxlr.loss(*as_column), 1e-5
    )
    np.testing.assert_allclose(
        jaxlr.gradient(params, X, y, offset=offset).coef,
        jaxlr.gradient(*as_column).coef[:-1],
        atol=1e-5,
    )
    np.testing.assert_allclose(
        jaxlr.hessian(params, X, y, offset=offset), jaxlr.hessian(*as_column)[kept], rtol=1e-4
    )


@pytest.mark.parametrize(
    ("rules", "status"),
    [
        ({"l2": 1, "penalty_factor": [0, 1]}, Status.SEPARATED),
        ({"l2": 1, "penalty_factor": [1, 0]}, Status.CONVERGED),
        ({"l2": 0, "bounds": (0, INF)}, Status.SEPARATED),
        ({"l2": 0, "bounds": (-INF, [3, INF])}, Status.CONVERGED),
        ({"l2": 0, "offset": np.arange(200) % 7}, Status.SEPARATED),
    ],
)
def test_an_optimum_exists_only_if_something_holds_the_separating_column(rules, status):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, X[:, 0] = (X.sum(axis=1) > 0) ^ (X[:, 0] ** 2 > 2), 0
    X[np.flatnonzero(y)[:20], 0] = 1
    with warnings.catch_warnings(action="ignore"):
        assert jaxlr.fit(X, y, **rules).status == status
        assert (jaxlr.sweep(X, y, **rules).status == status).all()


def test_inference_allows_for_the_offset_and_is_withheld_at_a_bound(tmp_path):
    X, y, rules = problem(1)
    bounds, offset = ([-INF, 0.5, *[-INF] * 4], INF), rules["offset"]
    jaxlr.fit(X, y, l2=0, offset=offset, bounds=bounds).save(tmp_path / "model.json")
    model, rest = jaxlr.load(tmp_path), sm.add_constant(np.delete(X, 1, axis=1), prepend=False)
    glm = sm.GLM(y * 1.0, rest, sm.families.Binomial(), offset=offset + 0.5 * X[:, 1]).fit(
        tol=1e-12
    )
    errors = model.inference.standard_errors
    assert errors[1] is None and errors[:1] + errors[2:] == pytest.approx(glm.bse)
    assert model.predict_proba(X, offset) == pytest.approx(glm.fittedvalues)
    assert model.settings["bounds"][0][:2] == [None, 0.5] and "x1" in str(model.summary())
    with pytest.raises(InputError, match="offset"):
        model.predict(X)
    plain = sm.GLM(
        y * 1.0, np.ones(len(y)), sm.families.Binomial(), offset=offset - offset.mean()
    ).fit()
    assert jaxlr.fit(X, y, l2=0, offset=offset).inference.null_deviance == pytest.approx(
        plain.deviance
    )


@pytest.mark.parametrize(
    "options",
    [
        *({"offset": bad} for bad in ([1, 2], [np.nan] * 8, "z")),
        *({"penalty_factor": bad} for bad in ([1], -1, [1, INF], [1, 2, 3], {"x0": 1})),
        *({"bounds": bad} for bad in (0, (1, 0), (0, 1, 2), (np.nan, 1), (INF, INF), "ab")),
        {"bounds": (0, 1), "firth": True},
    ],
)
def test_bad_values_are_refused(options):
    with pytest.raises(InputError):
        jaxlr.fit(BOTH, Y8, **options)


def test_a_table_names_its_columns_in_python_and_on_the_command_line(tmp_path):
    X, y, rules = problem(4, 500, 3)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(plan=[*"pq"] * 250)
    frame.loc[:50, "a"] = np.nan
    given = {"bounds": {"a": (0, INF), "b": (None, 0), "c": (1, 2)}, "penalty_factor": {"plan": 9}}
    model = jaxlr.fit(frame, y, offset=rules["offset"], **given)
    assert model.coef[0] >= 0 >= model.coef[2] and model.coef[3] == 1
    for bad in ({"plan": (0, 1)}, {"d": (0, 1)}):
        with pytest.raises(InputError, match=next(iter(bad))):
            jaxlr.fit(frame, y, bounds=bad)

    path, run = str(tmp_path / "table.csv"), str(tmp_path / "run")
    frame.assign(y=y, base=rules["offset"]).to_csv(path, index=False)
    flags = "--increasing a --decreasing b --bounds c=1:2 --penalty-factor plan=9 --offset base"
    assert (
        main(["train", path, "--out", run, *f"--target y --l2 1 --test-share 0 {flags}".split()])
        == 0
    )
    assert jaxlr.load(run).coef == pytest.approx(model.coef, abs=1e-6)
    assert main(["predict", run, path, "--out", str(tmp_path / "scores.csv")]) == 0
    expected = model.predict_proba(frame, rules["offset"])
    assert pd.read_csv(tmp_path / "scores.csv").probability.tolist() == pytest.approx(
        expected, abs=1e-6
    )
    held_out = json.loads((tmp_path / "run" / "metrics.json").read_text())["out_of_fold"][
        "log_loss"
    ]
    assert held_out == pytest.approx(-np.log(np.where(y, expected, 1 - expected)).mean(), rel=0.1)
    frame.to_csv(path, index=False)
    assert main(["predict", run, path]) == 2
