import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import estimates
from jax.sharding import Mesh

import jaxlr
from bench.reference import make_problem
from jaxlr import Descent, QuasiNewton
from jaxlr.fitting import programs

pytestmark = pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning")
SOLVERS = [QuasiNewton(), Descent(epochs=5), Descent(epochs=2, batch_size=50, seed=1)]


@pytest.fixture
def gpu_plan(monkeypatch):
    """Programs are planned as for a GPU, wherever they then run."""
    jax.clear_caches()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    yield
    jax.clear_caches()


def assert_fit_for_a_gpu(function, *arguments):
    text = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.dot_general .*", text)
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)
    assert not re.search(r"custom_call @\w*callback", text)


def test_solvers_lower_for_cuda_at_full_precision_without_callbacks(gpu_plan):
    for shape, l1, solver in [
        *(((300, 5), 0, solver) for solver in SOLVERS),
        ((300, 5), 1.0, QuasiNewton()),
        ((30, 600), 1.0, QuasiNewton()),
    ]:
        X, y = make_problem(*shape)
        lanes = jax.vmap(partial(jaxlr.solve, X, y, l1=l1, solver=solver))
        assert_fit_for_a_gpu(jax.jit(lambda l2, lanes=lanes: lanes(l2=l2)), jnp.ones(3))


def test_the_gpus_plan_gives_the_same_answers_and_lowers_for_cuda(request, monkeypatch):
    X, y = make_problem(20_000, 20)
    run = partial(jaxlr.sweep, X, y, l2=[0.1, 100, 1e4])
    usual, optima, calls = run(), programs.optima, []
    request.getfixturevalue("gpu_plan")
    monkeypatch.setattr(programs, "optima", lambda *given: calls.append(given) or optima(*given))
    planned = run()
    np.testing.assert_allclose(planned.coef, usual.coef, atol=1e-3)
    np.testing.assert_allclose(planned.loss, usual.loss, rtol=2e-6)
    assert_fit_for_a_gpu(optima, *calls[0])


def test_a_jax_array_is_used_where_it_lies(monkeypatch):
    X, y = make_problem(700, 5)
    X, optimum, seen = jnp.array(X), programs.optimum, []
    monkeypatch.setattr(programs, "optimum", lambda *given: seen.append(given) or optimum(*given))
    jaxlr.fit(X, y)
    assert seen[0][1].X is X


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_mesh_gives_one_devices_results_when_shards_hold_one_class(solver):
    X, y = make_problem(1001, 5, dtype="f8")
    X, y = X[np.argsort(y)] + 3, np.sort(y)
    options = {"l2": [0.1, 50], "solver": solver, "folds": 3, "sample_weight": np.arange(1001) % 4}
    mesh = Mesh(jax.devices("cpu"), ("anything",))
    one, many = (jaxlr.sweep(X, y, mesh=each, **options) for each in (None, mesh))
    np.testing.assert_allclose(many.coef, one.coef, atol=1e-7)
    np.testing.assert_allclose(many.scores, one.scores, rtol=1e-7)
    np.testing.assert_allclose(estimates(many.model), estimates(one.model), atol=1e-7)


def test_a_mesh_with_more_devices_than_rows():
    mesh = Mesh(jax.devices("cpu"), ("rows",))
    sharded, alone = (jaxlr.fit([[0.0], [1.0]], [0, 1], mesh=each) for each in (mesh, None))
    np.testing.assert_allclose(estimates(sharded), estimates(alone))
