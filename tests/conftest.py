from pathlib import Path

import jax
import pytest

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
