"""An optimizer's settings as lanes, and the optimizers that need more than gradients."""

from functools import partial

import jax
import numpy as np
import optax
import pytest

import jaxlr
from bench.reference import make_problem, newton, objective
from jaxlr import Descent, InputError, Status, solve
from jaxlr.cli import main
from jaxlr.solvers.descent import stretches
from jaxlr.tables.synthetic import exam_scores
from tests.cases import counting_traces, estimates, quick_jit

X, Y = make_problem(103, 4)
LEAST = objective(X, Y, *newton(X, Y, 0.0))
pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning"),
    pytest.mark.usefixtures("quick_compiles"),
]


def heavy_ball(rates, momentum=0.0):
    design, theta, velocity = np.column_stack([np.ones(103), X]), np.zeros(5), 0
    for rate in rates:
        velocity = momentum * velocity + (1 / (1 + np.exp(-design @ theta)) - Y) @ design / 103
        theta = theta - rate * velocity
    return theta


def warm_up(peak):
    return optax.linear_schedule(0.0, peak, 8)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (lambda m: {"options": {"momentum": m}}, partial(heavy_ball, [0.1] * 8)),
        (lambda m: {"optimizer": partial(optax.sgd, momentum=m)}, partial(heavy_ball, [0.1] * 8)),
        (
            lambda top: {"learning_rate": warm_up(top)},
            lambda top: heavy_ball(np.arange(8) * top / 8),
        ),
        (
            lambda top: {"optimizer": lambda _: optax.sgd(warm_up(top))},
            lambda top: heavy_ball(np.arange(8) * top / 8),
        ),
    ],
    ids=["option", "closed momentum", "closed schedule", "closed peak"],
)
def test_a_users_vmap_reaches_the_optimizer(settings, expected):
    lanes = jax.vmap(lambda value: solve(X, Y, solver=Descent(epochs=8, **settings(value))).params)
    coef, intercept = quick_jit(lanes)(np.array([0.0, 0.5, 0.9]))
    wanted = [expected(value) for value in (0, 0.5, 0.9)]
    np.testing.assert_allclose(np.column_stack([intercept, coef]), wanted, atol=1e-5)


def test_seeds_keys_and_betas_are_lanes_and_compile_nothing_anew():
    def train(seed, b1):
        options = {"b1": b1, "nesterov": True}
        solver = Descent(epochs=2, batch_size=16, optimizer=optax.adam, seed=seed, options=options)
        return solve(X, Y, solver=solver).params.coef

    with_keys = jax.vmap(lambda seed, b1: train(jax.random.key(seed), b1))
    lanes = np.asarray(quick_jit(with_keys)(np.array([0, 5]), np.array([0.9, 0.5])))
    np.testing.assert_allclose(lanes[0], train(0, 0.9), atol=1e-5)
    with counting_traces() as traces:
        second, reshuffled = train(5, 0.5), train(6, 0.5)
    np.testing.assert_allclose(lanes[1], second, atol=1e-5)
    assert not traces and abs(second - reshuffled).max() > 1e-3
    assert Descent(batch_size=2, seed=jax.random.PRNGKey(5)).seed == 5


def test_options_are_axes_of_a_sweep(tmp_path):
    solver = Descent(epochs=3, batch_size=16)
    run = partial(jaxlr.sweep, X, Y, l2=1, learning_rate=[0.1, 0.01], solver=solver, folds=None)
    result = run(options={"momentum": [0, 0.9], "seed": [0, 1]})
    assert result.candidates["momentum"].tolist() == [0] * 4 + [0.9] * 4
    assert result.candidates["seed"].tolist() == [0, 0, 1, 1] * 2
    for index in (1, 2, 7, result.best):
        own = {name: values[index].item() for name, values in result.candidates.items()}
        options = {"momentum": own["momentum"], "seed": own["seed"]}
        alone = jaxlr.fit(X, Y, solver=Descent(own["learning_rate"], 3, None, 16, options=options))
        np.testing.assert_allclose(result.coef[0, index], alone.coef, atol=1e-5)
    result.model.save(tmp_path / "model.json")
    assert jaxlr.load(tmp_path / "model.json").settings["solver"] == alone.settings["solver"]
    assert "momentum" in repr(result) and len(jaxlr.plot_sweep(result).axes) == 2
    with counting_traces() as traces:
        run(options={"momentum": [0.2, 0.5], "seed": [7, 8]})
    assert not traces


def test_a_sweep_without_folds_trains_its_winner_once(monkeypatch):
    calls, descend = [], stretches.descend
    monkeypatch.setattr(
        "jaxlr.solvers.descent.gradient_descent.descend",
        lambda *given: calls.append(1) or descend(*given),
    )
    options = {"l2": 0, "folds": None, "standardize": False, "solver": Descent(epochs=8)}
    model = jaxlr.sweep(X, Y, learning_rate=[0.01, 0.1], **options).model
    np.testing.assert_allclose(estimates(model), heavy_ball([0.1] * 8), atol=1e-5)
    assert len(calls) == 1 and model.history.loss.shape == (9,)


def on_plateau(rate):
    return optax.chain(optax.sgd(rate), optax.contrib.reduce_on_plateau(0.5, patience=20))


def backtracking(rate):
    return optax.chain(optax.sgd(rate), optax.scale_by_backtracking_linesearch(15))


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": optax.polyak_sgd, "options": {"f_min": LEAST}},
        {"optimizer": on_plateau, "batch_size": 16},
        {"optimizer": backtracking},
    ],
    ids=["polyak", "plateau", "backtracking"],
)
def test_optimizers_that_need_loss_values_reach_the_optimum(settings):
    assert quick_jit(solve)(X, Y, solver=Descent(2.0, epochs=150, **settings)).loss < LEAST * 1.005


@pytest.mark.parametrize("batch", [None, 16])
def test_a_warm_up_is_not_taken_for_convergence(batch):
    rate = optax.warmup_cosine_decay_schedule(0.0, 0.5, 2000, 9000)
    solution = quick_jit(solve)(X, Y, solver=Descent(rate, batch_size=batch, loss_tol=1e-4))
    assert solution.status in (Status.LOSS_TOL, Status.FLAT) and solution.loss < LEAST * 1.05


def test_a_comparison_has_one_table_and_one_plot():
    solvers = {"plain": Descent(epochs=8), "batches": Descent(epochs=3, batch_size=16)}
    runs = jaxlr.compare_descents(X, Y, solvers, l2=0, standardize=False)
    np.testing.assert_allclose(runs[0].parameters, heavy_ball([0.1] * 8), atol=1e-5)
    assert [line.split()[-1] for line in repr(runs).splitlines()[1:]] == list(solvers)
    by_epoch, by_second = (axes.lines[1].get_xdata() for axes in jaxlr.plot_comparison(runs).axes)
    assert by_epoch == pytest.approx([0, 1, 2, 3]) and by_second[-1] == runs[1].seconds > 0


def test_the_command_line_sweeps_momentum(tmp_path, capsys):
    (table := exam_scores()).to_csv(path := tmp_path / "t.csv", index=False)
    flags = "--optimizer momentum --momentum 0 0.8 --learning-rate 0.05 --epochs 9 --l2 1 --folds 2"
    words = ["train", str(path), "--target", table.columns[-1], "--out", str(tmp_path / "run")]
    assert main(words + flags.split()) == 0
    assert "momentum 0.8" in capsys.readouterr().out
    assert main([*words, "--b1", "0.9"]) == 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: solve(X, Y, solver=Descent(optimizer=optax.lbfgs)), "differentiates the loss"),
        (lambda: solve(X, Y, solver=Descent(options={"momentun": 0.9})), "momentun"),
        (
            lambda: solve(X, Y, solver=Descent(options={"momentum": 0.9, "nesterov": 1.0})),
            "branches",
        ),
        (lambda: solve(X, Y, l1=1.0, solver=Descent(options={"momentum": 0.9})), "plain optimizer"),
        (lambda: Descent(options={"momentum": [0, 0.9]}), "to sweep"),
        (lambda: Descent(batch_size=4, seed=0.5), "whole number"),
        (lambda: jaxlr.sweep(X, Y, options={"seed": [0, 1]}), "without batch_size"),
        (lambda: jaxlr.sweep(X, Y, options={"momentum": [np.nan]}), "finite numbers"),
        (lambda: jaxlr.sweep(X, Y, options={"l2": [1]}), "sweep itself"),
        (lambda: jaxlr.sweep(X, Y, options={"b1": [0]}, solver=jaxlr.QuasiNewton()), "no options"),
        (lambda: jaxlr.compare_descents(X, Y, [Descent()]), "map names"),
    ],
)
def test_refusals_say_why(make, message):
    with pytest.raises(InputError, match=message):
        make()
