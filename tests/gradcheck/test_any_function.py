import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlr import InputError, compare_gradient

RNG = np.random.default_rng(0)
X, CLASSES, COUNTS = (
    RNG.normal(size=(60, 4)),
    np.eye(3)[RNG.integers(3, size=60)],
    RNG.poisson(2, 60),
)
NETWORK = {
    "hidden": {"w": RNG.normal(size=(4, 5)), "b": np.zeros(5)},
    "out": [RNG.normal(size=5).astype("f4"), 0.1],
}
libraries = pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])


def network(xp, fault=None):
    def forward(p):
        hidden = xp.maximum(xp.dot(X, p["hidden"]["w"]) + p["hidden"]["b"], 0)
        return hidden, hidden @ p["out"][0] + p["out"][1] - COUNTS

    def gradient(p):
        hidden, errors = forward(p)
        back = xp.outer(errors, p["out"][0]) / 60
        masked = back * (hidden > 0)
        first = {"w": X.T @ masked, "b": (back if fault else masked).sum(0)}
        return {"hidden": first, "out": (errors @ hidden / 60, errors.mean())}

    return lambda p: (forward(p)[1] ** 2).mean() / 2, gradient


def poisson(xp, X, factor=1):
    def function(w):
        return xp.mean(xp.exp(xp.dot(X, w)) - COUNTS * xp.dot(X, w))

    return function, lambda w: (xp.exp(X @ w) - COUNTS) @ X / 60 * factor


@libraries
def test_a_small_network(xp):
    right = compare_gradient(*network(xp), NETWORK)
    assert right.verdict == "ok" and (right.autodiff_error is None) == (xp is np)
    wrong = compare_gradient(*network(xp, "no mask"), NETWORK)
    assert wrong.verdict == "wrong" and wrong.worst[0].name.startswith("['hidden']['b'][")
    assert wrong.likely_mistake == "the error is confined to ['hidden']['b']"
    assert len(wrong.worst) == 4 and wrong.worst[0].name in str(wrong)


@libraries
@pytest.mark.parametrize("units", [1, [1e-3, 1, 1e3, 1e5]], ids=["plain", "mixed units"])
def test_poisson_regression(xp, units):
    assert compare_gradient(*poisson(xp, X * units), np.zeros(4)).verdict == "ok"
    one_off = compare_gradient(*poisson(xp, X * units, np.array([1, 1, 1, 1.1])), np.zeros(4))
    assert (one_off.verdict, one_off.worst[0].name) == ("wrong", "params[3]")


@pytest.mark.parametrize(
    ("factor", "verdict", "mistake"),
    [(-1, "wrong", "sign"), (60, "wrong", "60 times"), (1.001, "suspicious", "1.001 times")],
)
def test_mistakes_of_any_gradient_are_named(factor, verdict, mistake):
    result = compare_gradient(*poisson(np, X, factor), np.full(4, 0.1))
    assert result.verdict == verdict and mistake in result.likely_mistake


@libraries
@pytest.mark.parametrize(("decay", "verdict"), [(2, "ok"), (1, "wrong")])
def test_softmax_regression_with_a_fault_that_vanishes_at_zero(xp, decay, verdict):
    def logs(p):
        logits = xp.dot(X, p[0]) + p[1]
        return logits - xp.log(xp.exp(logits).sum(1, keepdims=True))

    def gradient(p):
        errors = xp.exp(logs(p)) - CLASSES
        return X.T @ errors + decay * p[0], errors.sum(0)

    def function(p):
        return (p[0] ** 2).sum() - (logs(p) * CLASSES).sum()

    assert compare_gradient(function, gradient, (np.zeros((4, 3)), np.zeros(3))).verdict == verdict


@libraries
@pytest.mark.parametrize("width", [3, 3000])
def test_a_kink_is_named_and_hides_no_fault(xp, width):
    def function(w):
        return xp.abs(w).sum() + xp.sin(w).sum()

    at = np.linspace(0, 2, width)
    right = compare_gradient(function, lambda w: np.sign(w) + np.cos(w), at)
    assert right.verdict == "ok" and "kink" in str(right)
    assert compare_gradient(function, lambda w: np.cos(w) + (w > 0) / 2, at).verdict == "wrong"


def test_a_kink_within_the_step_is_stepped_around():
    at = np.array([3e-7, 1.0, 1.0])
    assert compare_gradient(lambda w: np.abs(w).sum(), np.sign, at).verdict == "ok"


@libraries
def test_no_false_alarm_at_an_exact_fit(xp):
    best = np.array([1.0, -2, 3, 0.5])
    function, gradient = (
        lambda w: ((xp.dot(X, w) - X @ best) ** 2).sum(),
        lambda w: 2 * X.T @ (X @ (w - best)),
    )
    assert compare_gradient(function, gradient, best).verdict == "ok"


def test_a_jitted_function_on_float32_data():
    data = jnp.asarray(X, jnp.float32)
    function = jax.jit(lambda w: jnp.tanh(data @ w).sum())
    assert compare_gradient(function, jax.grad(function), jnp.ones(4)).verdict == "ok"
    assert jnp.ones(1).dtype == np.float32


@pytest.mark.parametrize(
    ("function", "gradient", "params", "message"),
    [
        (np.sum, lambda w: np.ones((3, 2)), np.ones((2, 3)), r"params \(2, 3\)"),
        (lambda p: p["a"], lambda p: {"b": 1.0}, {"a": 1.0}, "leaves of params"),
        (np.sin, np.cos, np.ones(2), "one number"),
        (np.log, np.reciprocal, -1.0, "nan at params"),
        (np.sum, np.ones(2), np.ones(2), "gradient function"),
        (np.sum, np.ones_like, {"a": "text"}, "as numbers"),
        (np.sum, np.ones_like, {}, "no numbers"),
    ],
)
def test_unusable_input_is_refused(function, gradient, params, message):
    with pytest.raises(InputError, match=message):
        compare_gradient(function, gradient, params)
