import io
import sys

import jax
import numpy as np
import optax
import pytest

import jaxlr
from bench.reference import make_problem, newton, objective, standard_deviations
from jaxlr import Descent, InputError, Params, Status, solve
from jaxlr.solvers.descent import minibatches
from jaxlr.solvers.descent.shuffle import shuffled
from jaxlr.system import progress
from tests.cases import X8, Y8, counting_traces, estimates, quick_jit

X, Y = make_problem(103, 4, dtype="f8")
WEIGHTS = np.random.default_rng(0).integers(4, size=103).astype(float)
order_of = quick_jit(shuffled, static_argnums=1)
unfinished = pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


def textbook(X, weights, rate, l2, epochs, batch, seed=0, optimizer=optax.sgd):
    """(intercept, coefficients) after each update."""
    design, theta, path = np.column_stack([np.ones(len(X)), X]), np.zeros(X.shape[1] + 1), []
    rule = optimizer(rate)
    state, update_rule = rule.init(theta), rule.update
    if optimizer is not optax.sgd:  # or each of its operations would compile on its own
        update_rule = quick_jit(update_rule)
    for epoch in range(epochs):
        order = np.asarray(order_of(np.arange(len(X)), len(X), seed, epoch))
        for rows in np.split(order, range(batch, len(X), batch)):
            errors = weights[rows] * (1 / (1 + np.exp(-design[rows] @ theta)) - Y[rows])
            slope = errors @ design[rows] / (len(rows) * weights.mean())
            slope[1:] += l2 * theta[1:] / weights.sum()
            update, state = update_rule(slope, state, theta)
            theta = theta + np.asarray(update)
            path.append(theta)
    return path


def decaying_nesterov(rate):
    return optax.sgd(optax.cosine_decay_schedule(rate, 20), momentum=0.9, nesterov=True)


@pytest.mark.parametrize(
    ("batch", "optimizer"),
    [
        (None, optax.sgd),
        (1, optax.sgd),
        (16, optax.sgd),
        (16, optax.adam),
        (None, decaying_nesterov),
    ],
)
def test_descent_equals_the_textbook_loop(batch, optimizer):
    seed = 3 if batch else 0
    solver = Descent(0.05, epochs=3, batch_size=batch, optimizer=optimizer, seed=seed)
    solution = solve(X + 2, Y, l2=5.0, sample_weight=WEIGHTS, solver=solver)
    path = textbook(X + 2, WEIGHTS, 0.05, 5.0, 3, batch or 103, seed, optimizer)
    np.testing.assert_allclose(estimates(solution.params), path[-1], rtol=1e-6)
    assert (solution.steps, solution.status) == (len(path), Status.STEP_LIMIT)
    ends = [np.zeros(5), *path[len(path) // 3 - 1 :: len(path) // 3]]
    losses = [objective(X + 2, Y, theta[1:], theta[0], 5.0, weights=WEIGHTS) for theta in ends]
    np.testing.assert_allclose(solution.history.loss, losses, rtol=1e-6)


@pytest.mark.parametrize("every", [1, 5])
def test_records_fall_on_their_steps_and_change_nothing(every):
    solution = solve(X, Y, solver=Descent(0.05, steps=17, batch_size=16, record_every=every))
    path = [np.zeros(5), *textbook(X, np.ones(103), 0.05, 0, 3, 16)]
    steps = np.minimum(solution.history.step, 17)
    losses = [objective(X, Y, path[step][1:], path[step][0]) for step in steps]
    np.testing.assert_allclose(solution.history.loss, losses, rtol=1e-9)


def test_pauses_within_an_epoch_change_nothing(monkeypatch):
    # Three updates between pauses, gathered in two groups of two, in an epoch of eight.
    monkeypatch.setattr(minibatches.MiniBatches, "longest", 3)
    monkeypatch.setattr(minibatches, "_GATHERED_ON_CPU", 2 * 13 * 4)
    solution = solve(X, Y, solver=Descent(0.05, epochs=2, batch_size=13))
    path = textbook(X, np.ones(103), 0.05, 0, 2, 13)
    np.testing.assert_allclose(estimates(solution.params), path[-1], rtol=1e-9)
    assert solution.history.loss[1] == pytest.approx(objective(X, Y, path[7][1:], path[7][0]))


def test_defaults():
    assert Descent().timetable(1000).limit == 3000
    assert Descent(batch_size=300).timetable(1000).limit == 50 * 4
    assert Descent(grad_tol=1e-3).timetable(1000).limit == 1_000_000
    assert Descent(epochs=2, steps=5, batch_size=300).timetable(1000).limit == 5
    long = Descent(epochs=10**8).timetable(1000)
    assert long.limit / long.record_every <= 2**20


def test_each_lane_of_a_users_sweep_stops_by_itself_and_equals_its_own_run():
    def train(rate, l2):
        return solve(X, Y, l2=l2, solver=Descent(rate, epochs=400, loss_tol=1e-7, grad_tol=1e-5))

    rates, l2s = np.array([1e-8, 1e-2, 1.0, 3.0, 5.0]), np.array([1, 1, 1, 50, 1e3])
    lanes = jax.device_get(jax.jit(jax.vmap(train))(rates, l2s))
    ends = [Status.FLAT, Status.STEP_LIMIT, Status.LOSS_TOL, Status.STEP_LIMIT, Status.DIVERGED]
    assert [Status(int(code)) for code in lanes.status] == ends
    assert lanes.converged.tolist() == [False, False, True, False, False]
    for index in (0, 1, 2, 4):
        alone = train(rates[index], l2s[index])
        assert alone.steps == lanes.steps[index]
        np.testing.assert_allclose(lanes.params.coef[index], alone.params.coef, rtol=1e-9)
        np.testing.assert_allclose(lanes.history.loss[index], alone.history.loss, rtol=1e-9)


def test_tolerances_judge_the_full_data_unless_asked():
    full = quick_jit(solve)(X, Y, solver=Descent(0.01, batch_size=1, grad_tol=0.02))
    slope = estimates(jaxlr.gradient(full.params, X, Y))
    assert full.status == Status.GRAD_TOL and np.linalg.norm(slope) < 0.02
    batch = quick_jit(solve)(X, Y, solver=Descent(0.01, batch_size=1, grad_tol=0.02, judge="batch"))
    assert batch.status == Status.GRAD_TOL and batch.steps < full.steps


def test_a_warm_start_goes_on_where_the_last_run_ended():
    half = solve(X, Y, solver=Descent(epochs=10), init=Params(np.zeros(4), 0.0))
    whole = solve(X, Y, solver=Descent(epochs=10), init=half.params)
    expected = textbook(X, np.ones(103), 0.1, 0, 20, 103)[-1]
    np.testing.assert_allclose(estimates(whole.params), expected, rtol=1e-9)


def test_early_stopping_returns_the_best_epoch():
    wide, y = make_problem(160, 40, dtype="f8")
    solver, watched = Descent(0.2, epochs=40, patience=5), (wide[60:], y[60:])
    model = jaxlr.fit(wide[:60], y[:60], l2=0.01, solver=solver, validation=watched)
    curve = model.history.validation_loss
    assert model.status == Status.EARLY_STOPPED
    assert model.training["steps"] == np.nanargmin(curve) + 5
    assert objective(*watched, model.coef, model.intercept) == pytest.approx(np.nanmin(curve))

    result = jaxlr.sweep(wide, y, l2=0.01, solver=solver, folds=3)
    assert (result.scores != np.nanmin(result.history.validation_loss, axis=-1)).all()
    assert result.model.training["steps"] < 40


@unfinished
@pytest.mark.parametrize("batch", [None, 16])
def test_a_folds_lane_equals_a_run_with_that_folds_weights(batch):
    folds, solver = np.arange(103) % 3, Descent(epochs=4, batch_size=batch)
    raw = X * [1, 10, 100, 0.1] + 7
    result = jaxlr.sweep(raw, Y, learning_rate=[0.3, 0.03], l2=[2, 0.5], solver=solver, folds=folds)
    assert result.candidates["learning_rate"].tolist() == [0.3, 0.3, 0.03, 0.03]
    assert result.candidates["l2"].tolist() == [2, 0.5, 2, 0.5]
    for fold, index in [(0, 0), (2, 3)]:
        weights = (folds != fold) * 1.0
        mean, scale = np.average(raw, 0, weights), standard_deviations(raw, weights)
        rate, l2 = (result.candidates[name][index] for name in ("learning_rate", "l2"))
        theta = textbook((raw - mean) / scale, weights, rate, l2, 4, batch or 103)[-1]
        np.testing.assert_allclose(result.coef[fold, index] * scale, theta[1:], rtol=1e-8)
        held_out = objective((raw - mean) / scale, Y, theta[1:], theta[0], weights=1 - weights)
        assert result.scores[fold, index] == pytest.approx(held_out)
    with counting_traces() as traces:
        jaxlr.sweep(raw, Y, learning_rate=[0.2, 0.1], l2=[9, 3], solver=solver, folds=folds)
    assert not traces


@unfinished
@pytest.mark.parametrize(("rates", "folds"), [([0.3], None), ([0.3, 0.1, 0.03], None), ([0.3], 3)])
def test_work_shared_among_cores_equals_the_textbook_loop(rates, folds):
    wide, y = make_problem(7001, 80, dtype="f8")
    ids, solver = np.arange(7001) % 3, Descent(epochs=3)
    options = {"l2": 0, "standardize": False, "solver": solver, "folds": folds and ids}
    result = jaxlr.sweep(wide, y, learning_rate=rates, **options)
    for fold, index in np.ndindex(result.loss.shape):
        rows, theta = ids != (fold if folds else -1), np.zeros(81)
        design = np.column_stack([wide, np.ones(7001)])[rows]
        for _ in range(3):
            theta -= (
                rates[index] * (1 / (1 + np.exp(-design @ theta)) - y[rows]) @ design / rows.sum()
            )
        np.testing.assert_allclose(result.coef[fold, index], theta[:-1], atol=1e-12)


def test_a_diverged_candidate_cannot_win():
    with pytest.warns(jaxlr.ConvergenceWarning, match="1 of 2 candidates failed"):
        result = jaxlr.sweep(
            X,
            Y,
            candidates={"learning_rate": [1e9, 0.5], "l2": 1},
            solver=Descent(epochs=100),
            folds=3,
        )
    assert result.best == 1 and (result.status[:, 0] == Status.DIVERGED).all()


def test_fit_says_how_far_descent_is_from_the_optimum():
    with pytest.warns(jaxlr.ConvergenceWarning, match="above the optimum") as caught:
        model = jaxlr.fit(X, Y, solver=Descent(1e-4, epochs=20))
    least = objective(X, Y, *newton(X, Y, 1.0), 1.0)
    assert f"{model.training['loss'] - least:.3g} above" in str(caught[0].message)


def test_without_standardising_fit_is_solve():
    raw, solver = X + 1, Descent(0.5, epochs=300)
    model = jaxlr.fit(raw, Y, solver=solver, standardize=False)
    expected = estimates(solve(raw, Y, l2=1.0, solver=solver).params)
    np.testing.assert_allclose(estimates(model), expected, rtol=1e-9)


def test_log_lines(capsys):
    model = jaxlr.fit(X, Y, solver=Descent(epochs=500), log_every=200)
    lines = [line.split() for line in capsys.readouterr().err.splitlines()]
    assert [line[1] for line in lines] == ["200", "400", "500"]
    assert float(lines[0][3]) == pytest.approx(model.history.loss[200], abs=1e-6)
    assert float(lines[-1][5]) == pytest.approx(np.mean(model.predict(X) == Y), abs=1e-4)


def test_a_terminal_gets_a_progress_bar_that_is_wiped(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", -1)
    jaxlr.fit(X, Y, solver=Descent(epochs=500))
    assert "100%" in terminal.getvalue() and terminal.getvalue().endswith("\r\x1b[K")


@pytest.mark.parametrize(("scale", "low", "high"), [(1, 0.5, 10), (1e3, 1e-7, 1e-4)])
def test_the_rate_search_moves_outward(scale, low, high):
    search = jaxlr.search_learning_rate(X * scale, Y, standardize=False)
    assert {0.001, 0.01, 0.1} <= set(search.rates) and low < search.recommended < high
    assert search.losses[search.rates == search.recommended] < search.losses.min() * 1.01


@pytest.mark.parametrize(
    "make",
    [
        lambda: Descent(learning_rate=0),
        lambda: Descent(learning_rate=float("nan")),
        lambda: Descent(epochs=2.5),
        lambda: Descent(batch_size=0),
        lambda: Descent(seed=3),
        lambda: Descent(judge="batch", grad_tol=0.1),
        lambda: Descent(judge="batch", batch_size=4),
        lambda: Descent(optimizer=optax.adam(0.1)),
        lambda: Descent(epochs=10**8, record_every=1).timetable(8),
        lambda: solve(X8, Y8, solver=Descent(patience=3)),
        lambda: solve(X8, Y8, l1=1.0, solver=Descent(optimizer=optax.adam)),
        lambda: solve(X8, Y8, validation=(X8, Y8)),
        lambda: jaxlr.fit(X8, Y8, log_every=3),
        lambda: jaxlr.sweep(X8, Y8, learning_rate=[0.1], solver=jaxlr.QuasiNewton(), folds=2),
    ],
)
def test_settings_that_are_impossible_or_idle_are_refused(make):
    with pytest.raises(InputError):
        make()
