"""Process-wide settings, which only a program of our own may change."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jaxlr.errors import InputError

_CACHE_BYTES = 2**28  # room for hundreds of compiled programs
# Imports and tracing make a million objects that stay. Python's default would scan them often.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def own_process() -> Iterator[None]:
    """Tune the process for one short job. Enter it before NumPy is imported."""
    # After each product, idle BLAS threads would spin on the cores that JAX and Arrow need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # By default JAX takes three quarters of a GPU's memory, however small the table.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    yield
    try:
        sys.stdout.flush()
    except OSError:  # reported already, and Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # or exit would search every object for cycles, several times


def _private_cache() -> Path | None:
    """The cache holds code that will be run, so it is used only if no one else can write to it."""
    with suppress(OSError, RuntimeError):
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxlr")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        shared = os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022)
        if not shared and os.access(folder, os.W_OK):
            return folder
    return None


def discard_cache() -> bool:
    """Empty the cache, if ours is the one in use: JAX never repairs a damaged entry."""
    import jax

    folder = _private_cache()
    if folder is None or jax.config.values["jax_compilation_cache_dir"] != str(folder):
        return False
    for entry in folder.glob("*-cache"):
        with suppress(OSError):
            entry.unlink()
    return True


def start_jax(device: str | None) -> None:
    import jax

    if device == "cpu":
        jax.config.update("jax_platforms", "cpu")
    if not jax.config.values["jax_compilation_cache_dir"] and (folder := _private_cache()):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if device == "gpu":
        if jax.default_backend() != "gpu":
            raise InputError("JAX finds no GPU. Install jaxlr's cuda extra, or leave out --device.")
        jax.config.update("jax_default_device", jax.local_devices()[0])  # small jobs go there too
