import gc
import re
from dataclasses import replace
from functools import partial

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import jaxlr
from bench.reference import make_problem
from jaxlr import Descent, QuasiNewton
from jaxlr.fitting import placement
from jaxlr.kernels import compiling, device_rows
from jaxlr.kernels.traced_rows import runs_on_cpu
from tests.cases import estimates

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxlr.JaxlrWarning"),
    pytest.mark.usefixtures("quick_compiles"),
]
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


@pytest.fixture
def programs(monkeypatch):
    """The arguments of every call of a compiled pass."""
    on_rows, calls = device_rows.on_rows, []
    monkeypatch.setattr(
        device_rows, "on_rows", lambda *given: calls.append(given) or on_rows(*given)
    )
    return calls


def test_the_gpus_plan_gives_the_same_answers_and_lowers_for_cuda(programs, monkeypatch):
    X, y = make_problem(20_000, 20)
    run = partial(jaxlr.sweep, y=y, l2=[0.1, 100, 1e4])
    usual, place = run(X), device_rows.DeviceRows.of

    def as_on_a_gpu(*given):
        rows = place(*given)
        return replace(rows, traced=replace(rows.traced, on_cpu=False), in_memory=None)

    monkeypatch.setattr(device_rows.DeviceRows, "of", as_on_a_gpu)
    planned = run(jnp.array(X))
    np.testing.assert_allclose(planned.coef, usual.coef, atol=1e-3)
    # A CPU adds up so long a block in sequence, which costs the reported loss a digit.
    np.testing.assert_allclose(planned.loss, usual.loss, rtol=1e-5)
    for call, *arguments in list({given[0]: given for given in programs}.values()):
        program = partial(device_rows.on_rows, call._replace(has_many_lanes=False))
        assert_fit_for_a_gpu(jax.jit(program), *arguments)


def test_a_jax_array_is_used_where_it_lies(programs):
    X, y = make_problem(700, 5)
    jaxlr.fit(X := jnp.array(X), y)
    assert {rows.X.unsafe_buffer_pointer() for _, rows, *_ in programs} == {
        X.unsafe_buffer_pointer()
    }


def test_numpy_input_goes_to_an_accelerator_only_if_one_is_there_and_repays_it(
    programs, monkeypatch
):
    X, y = make_problem(700, 5)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for installed, worthwhile in [(True, 10**6), (False, 1000), (True, 1000)]:
        assert not programs
        monkeypatch.setattr(placement, "find_spec", lambda name, found=installed: found)
        monkeypatch.setattr(placement, "_WORTH_AN_ACCELERATOR", worthwhile)
        jaxlr.fit(X, y)
    assert programs


def test_the_block_plan_follows_the_device_that_holds_the_data(gpu_plan):
    assert not runs_on_cpu([np.ones(2)])
    with jax.default_device(cpu := jax.devices("cpu")[1]):
        assert runs_on_cpu([np.ones(2)])
    assert runs_on_cpu([np.ones(2), jax.device_put(np.ones(2), cpu)])


def test_only_the_loop_over_epochs_has_a_traced_count(gpu_plan):
    solver = Descent(steps=20, batch_size=7, record_every=3)
    program = str(jax.make_jaxpr(partial(jaxlr.solve, solver=solver))(*make_problem(300, 5)))
    assert program.count("while[") == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_prediction_on_a_device_array_stays_there(dtype):
    X, y = make_problem(300, 5)
    X, device = (X + 1e5 * np.eye(5)[0]).astype(dtype), jax.devices("cpu")[1]
    model, named = jaxlr.fit(X, y), jaxlr.fit(X, np.where(y, "yes", "no"))
    with jax.enable_x64(True):
        there = jax.device_put(X, device)
    for predict in (model.decision_function, model.predict_proba, model.predict):
        found = predict(there)
        assert found.devices() == {device}
        np.testing.assert_allclose(found, predict(X), atol=1e-5 if dtype == "f4" else 1e-9)
    assert (named.predict(there) == named.predict(X)).all()
    traced = jax.jit(model.predict_proba)(single := X.astype("f4"))
    np.testing.assert_allclose(traced, model.predict_proba(single), atol=1e-5)
    with pytest.raises(jaxlr.InputError, match=r"X\[0, 0\] is nan"):
        model.predict(jnp.full((2, 5), jnp.nan))


def test_old_programs_are_dropped():
    """Each holds hundreds of memory maps, and a process that runs out of them crashes."""
    backend, rng = jax.extend.backend.get_backend(), np.random.default_rng(0)
    program = compiling.compiled(lambda _, values: values + 1)
    jax.clear_caches()
    for size in range(1, 2 * compiling._MOST_PROGRAMS):
        program(None, rng.random(size))
    gc.collect()
    assert len(backend.live_executables()) <= compiling._MOST_PROGRAMS + 10


def test_a_mesh_with_explicit_axes_gives_one_devices_answer():
    X, y = make_problem(600, 5)
    mesh, l2s = jax.make_mesh((3,), ("rows",), devices=jax.devices("cpu")), np.array([0.1, 1, 100])
    sharded = partial(jax.device_put, device=NamedSharding(mesh, PartitionSpec("rows")))
    alone = [estimates(jaxlr.fit(X, y, l2=l2, standardize=False)) for l2 in l2s]

    def all_ways():
        yield estimates(jaxlr.fit(sharded(X), sharded(y), standardize=False)), alone[1]
        yield estimates(jaxlr.fit(X, y, mesh=mesh, standardize=False)), alone[1]
        yield estimates(jaxlr.solve(sharded(X), sharded(y), l2=1.0).params), alone[1]
        lanes = jax.vmap(lambda l2: jaxlr.solve(X, y, l2=l2).params)(sharded(l2s))
        yield np.column_stack([np.asarray(lanes.intercept), np.asarray(lanes.coef)]), alone

    for found, expected in all_ways():
        np.testing.assert_allclose(found, expected, atol=1e-3)
    with jax.set_mesh(mesh):
        for found, expected in all_ways():
            np.testing.assert_allclose(found, expected, atol=1e-3)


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
