from pathlib import Path

import jax
import numpy as np
import pytest

import jaxlr

# For the tests of meshes. A GPU, if there is one, stays the default device.
jax.config.update("jax_num_cpu_devices", 3)

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data_file():
    """Look up a public table by name. They carry no licence, so they live outside the project."""

    def find(name):
        if not (PUBLIC_DATA / name).exists():
            pytest.skip(f"the public table {name} is not at hand")
        return PUBLIC_DATA / name

    return find


@pytest.fixture(scope="module")
def quick_compiles():
    """For files of small jobs, whose programs would take longer to optimise than to run."""
    name = "jax_disable_most_optimizations"
    before = jax.config.values[name]
    jax.config.update(name, True)
    yield
    jax.config.update(name, before)


@pytest.fixture(params=["numpy", "jax"])
def placed(request):
    """Turns a matrix into one that NumPy passes read, or one that compiled passes read."""

    def on_device(X):
        with jax.enable_x64(True):
            return jax.device_put(np.asarray(X))

    return on_device if request.param == "jax" else np.asarray


@pytest.fixture
def fit(placed):
    return lambda X, *given, **options: jaxlr.fit(placed(X), *given, **options)


@pytest.fixture
def sweep(placed):
    return lambda X, *given, **options: jaxlr.sweep(placed(X), *given, **options)


def pytest_make_parametrize_id(val, argname):
    """Bytes may hold a timestamp, as gzip's do, and all workers must agree on each test's name."""
    return argname if isinstance(val, bytes) else None
