import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_ndtr
from sklearn.linear_model import LogisticRegression

from jaxlr import check_gradient, step_size_study
from jaxlr.errors import InputError
from jaxlr.gradcheck.problems import builtin_problems
from jaxlr.kernels import objective
from jaxlr.kernels.units import Params

PROBLEMS = builtin_problems()
FULL = PROBLEMS["penalised and weighted"]


def check(problem, **callbacks):
    return check_gradient(**problem._asdict(), **callbacks)


def numpy_gradient(mistake=None):
    def gradient(params, X, y, *, l2=0.0, sample_weight=None):
        s = np.ones(len(y)) if sample_weight is None or mistake == "ignored" else sample_weight
        p = expit(X @ params.coef + params.intercept)
        residual = s * (p - y) * (p * (1 - p) if mistake == "p(1-p)" else 1)
        penalty = l2 * {"L2 term is missing": 0, "doubled": 2}.get(mistake, 1)
        intercept_penalty = l2 * params.intercept if mistake == "intercept is penalised" else 0
        divisor = {"1/m": 1, "sign": -s.sum(), "NaN": np.nan}.get(mistake, s.sum())
        coef = (residual @ X + penalty * params.coef) / divisor
        return Params(coef, (residual.sum() + intercept_penalty) / divisor)

    return gradient


def numpy_loss(params, X, y, *, l2=0.0, sample_weight=None):
    s = np.ones(len(y)) if sample_weight is None else sample_weight
    z = X @ params.coef + params.intercept
    return (s @ (np.logaddexp(0, z) - y * z) + l2 / 2 * params.coef @ params.coef) / s.sum()


def off_in_one(index, factor):
    def gradient(*args, **kwargs):
        result = numpy_gradient()(*args, **kwargs)
        result.coef[index] *= factor
        return result

    return gradient


def random_problem(rows, columns):
    rng = np.random.default_rng(0)
    params = Params(rng.normal(size=columns) / columns**0.5, 0.3)
    X, y = rng.normal(size=(rows, columns)), rng.random(rows) < 0.4
    return FULL._replace(params=params, X=X, y=y, sample_weight=None)


@pytest.mark.parametrize("name", PROBLEMS)
def test_right_gradients_pass_on_the_builtin_problems(name):
    ours = check(PROBLEMS[name])
    assert ours.verdict == "ok"
    assert ours.finite_difference_error < 1e-7
    assert max(ours.autodiff_error, ours.hessian_error) < 1e-9
    theirs = check(PROBLEMS[name], gradient=numpy_gradient(), loss=numpy_loss)
    assert (theirs.verdict, theirs.autodiff_error, theirs.hessian_error) == ("ok", None, None)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("intercept", "coef", "expected"), [(0, 0, (0, -0.625)), (-1, 0.3, (0.077857, 0.085034))]
)
def test_known_gradients(dtype, intercept, coef, expected):
    X, y = np.arange(1, 9, dtype=dtype)[:, None], np.array([0, 0, 1, 0, 1, 0, 1, 1], dtype)
    params = Params(np.array([coef], dtype), dtype(intercept))
    found = objective.gradient(params, jnp.asarray(X), y)
    assert (found.intercept, found.coef[0]) == pytest.approx(expected, abs=1e-6)
    result = check_gradient(params, X, y)
    assert result.verdict == "ok"
    assert [note.split(" (")[0] for note in result.not_exercised] == ["the L2 term", "row weights"]
    assert jnp.ones(1).dtype == np.float32


@pytest.mark.parametrize("loss", [objective.loss, numpy_loss])
def test_no_false_alarm_at_the_optimum(loss):
    fit = LogisticRegression(C=1 / FULL.l2, solver="newton-cholesky", tol=1e-13)
    fit.fit(FULL.X, FULL.y, FULL.sample_weight)
    optimum = FULL._replace(params=Params(fit.coef_[0], fit.intercept_[0]))
    assert check(optimum, gradient=numpy_gradient(), loss=loss).verdict == "ok"


@pytest.mark.parametrize("seed", range(40))
def test_no_false_alarm_at_any_unit_offset_or_saturation(seed):
    rng = np.random.default_rng(seed)
    units, offsets = 10.0 ** rng.integers(-9, 10, 5), rng.choice([0, 0, 1e3, 1.7e9], 5)
    X = (rng.standard_t(2, (200, 5)) * (rng.random((200, 5)) < rng.random(5)) + offsets) * units
    coef = rng.normal(size=5) * 10.0 ** rng.integers(-3, 4) / units
    params = Params(coef, -coef @ (offsets * units))
    problem = FULL._replace(params=params, X=X, l2=rng.choice([0, 1e-6, 1, 1e9]))
    assert check(problem).verdict == "ok"
    assert check(problem, gradient=numpy_gradient(), loss=numpy_loss).verdict == "ok"


@pytest.mark.parametrize("size", [1, 5, 300])
def test_no_false_alarm_from_a_textbook_loss(size):
    def textbook(params, X, y, *, l2, sample_weight):
        p = 1 / (1 + np.exp(-(X @ params.coef + params.intercept)))
        return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))

    problem = PROBLEMS["plain"]._replace(params=Params(-size * FULL.params.coef, 0.0))
    result = check(problem, loss=textbook)
    assert result.verdict == "ok"
    assert ("the loss is not finite" in str(result)) == (size == 300)


def test_a_loss_that_misleads_autodiff_at_zero_is_named_not_blamed_on_the_gradient():
    def kinked(params, X, y, *, l2, sample_weight):
        z = X @ params.coef + params.intercept
        rows = jnp.maximum(z, 0) - z * y + jnp.log1p(jnp.exp(-jnp.abs(z)))
        return rows.mean() + (l2 * params.coef @ params.coef / 2 / len(y) if l2 else 0)

    result = check(PROBLEMS["zero parameters"]._replace(sample_weight=None), loss=kinked)
    assert result.verdict == "ok"
    assert result.autodiff_error < 1e-9
    assert "autodiff at the given point" in str(result)


@pytest.mark.parametrize("loss", [objective.loss, numpy_loss])
@pytest.mark.parametrize("name", ["penalised and weighted", "zero parameters", "mixed units"])
@pytest.mark.parametrize(
    "mistake",
    [
        *("sign", "1/m", "L2 term is missing", "doubled", "intercept is penalised"),
        *("ignored", "p(1-p)", "NaN"),
    ],
)
def test_each_planted_mistake_is_caught_and_named(mistake, name, loss):
    result = check(PROBLEMS[name], gradient=numpy_gradient(mistake), loss=loss)
    assert result.verdict == "wrong"
    assert mistake in result.likely_mistake
    assert result.likely_mistake in str(result)


def test_dividing_by_one_row_too_few_is_named_by_its_factor():
    def gradient(*args, **kwargs):
        return Params(*(part * 200 / 199 for part in numpy_gradient()(*args, **kwargs)))

    result = check(FULL, gradient=gradient)
    assert result.verdict == "suspicious"
    assert "1.00503 times" in result.likely_mistake


@pytest.mark.parametrize("weights", [None, np.full(200, 2.0)])
@pytest.mark.parametrize("l2", [0.0, 2.0])
def test_a_mistake_that_was_not_exercised_is_not_named(weights, l2):
    def probit(params, X, y, *, l2, sample_weight):
        total = len(y) if sample_weight is None else sample_weight.sum()
        margins = (2 * y - 1) * (X @ params.coef + params.intercept)
        return -log_ndtr(margins).mean() + l2 * params.coef @ params.coef / 2 / total

    result = check(FULL._replace(l2=l2, sample_weight=weights), loss=probit)
    assert result.verdict == "wrong" and "look at the loss" in result.likely_mistake


def test_a_wrong_loss_is_told_from_a_wrong_gradient():
    result = check(FULL, loss=lambda *args, l2, **rest: numpy_loss(*args, l2=l2, **rest) * 3)
    assert result.verdict == "wrong"
    assert "look at the loss" in result.likely_mistake


@pytest.mark.parametrize("loss", [objective.loss, numpy_loss])
@pytest.mark.parametrize(("factor", "verdict"), [(1.0002, "suspicious"), (1.5, "wrong")])
def test_a_small_coordinate_does_not_hide_behind_a_large_one(factor, verdict, loss):
    result = check(PROBLEMS["mixed units"], gradient=off_in_one(0, factor), loss=loss)
    assert (result.verdict, result.worst[0].name) == (verdict, "coef[0]")
    assert result.finite_difference_error == pytest.approx((factor - 1) / (factor + 1), rel=0.01)


@pytest.mark.parametrize(("rows", "columns"), [(50, 1000), (2200, 1000), (20, 3000)])
def test_one_wrong_coordinate_among_many(rows, columns):
    problem = random_problem(rows, columns)
    assert check(problem).verdict == "ok"
    result = check(problem, gradient=off_in_one(997, 1.5))
    assert result.verdict == "wrong"
    assert result.likely_mistake == "the error is confined to coef[997]"
    assert (result.points[0].directions is None) == (columns == 1000)
    assert result.finite_difference_error > (0.19 if columns == 1000 else 1e-3)


def test_a_wide_numpy_loss_is_checked_along_random_directions():
    problem = random_problem(20, 3000)
    assert check(problem, loss=numpy_loss).verdict == "ok"
    assert check(problem, loss=numpy_loss, gradient=numpy_gradient("doubled")).verdict == "wrong"


def test_a_wrong_hessian_is_caught(monkeypatch):
    right = objective.hessian
    monkeypatch.setattr(objective, "hessian", lambda *args, l2, **rest: right(*args, **rest))
    result = check(FULL)
    assert result.verdict == "wrong"
    assert result.autodiff_error < 1e-9


def test_gradients_may_need_jax_arrays_or_return_float32():
    def indexed(params, *args, **kwargs):
        params = Params(params.coef.at[0].add(0), params.intercept)
        return jax.tree.map(jnp.float32, objective.gradient(params, *args, **kwargs))

    assert check(FULL, gradient=indexed).verdict == "ok"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": FULL.X * np.nan}, "X holds NaN"),
        ({"y": FULL.y[1:]}, "per row"),
        ({"y": FULL.y + 1}, "only 0 and 1"),
        ({"y": ["no", "yes"]}, "as numbers"),
        ({"sample_weight": FULL.sample_weight - 1}, "negative"),
        ({"params": Params(np.zeros(2), 0.0)}, "each of the 5 columns"),
        ({"params": np.zeros(6)}, "Give Params"),
        ({"X": FULL.X * 1e200}, "too large"),
        ({"l2": -1}, "l2 is -1"),
        ({"step": 1}, "step is 1"),
        ({"gradient": lambda params, X, y: params}, "must take"),
        ({"gradient": lambda *args, **kwargs: np.zeros(6)}, "must return Params"),
        ({"loss": lambda *args, **kwargs: np.float32(numpy_loss(*args, **kwargs))}, "float32"),
    ],
)
def test_unusable_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        check_gradient(**FULL._asdict() | change)


@pytest.mark.parametrize("name", ["plain", "zero parameters"])
def test_the_step_size_study_shows_the_v_and_the_taylor_order(name):
    study = step_size_study(**PROBLEMS[name]._asdict(), gradient=None, loss=None)
    assert study.float64_error.min() < 1e-9 < study.float64_error[[0, -1]].min() / 1e3
    assert 1e-8 < study.steps[study.float64_error.argmin()] < 1e-3
    assert study.float32_error[study.steps <= 1e-6].min() > 1e-3 > study.float32_error.min()
    assert study.taylor_order == pytest.approx(2, abs=0.01)
    wrong = step_size_study(**PROBLEMS[name]._asdict(), gradient=numpy_gradient("p(1-p)"))
    assert wrong.taylor_order == pytest.approx(1, abs=0.01)
