"""`jax.jit` that forgets old programs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, wraps
from typing import Any

import jax

# Each compiled program holds hundreds of memory maps, and Linux ends a process at 65,530.
_MOST_PROGRAMS = 64
_lookup = threading.Lock()


@contextmanager
def our_arithmetic() -> Iterator[None]:
    """Trace with full precision and NumPy's broadcasting, whatever the caller has set."""
    # GPUs multiply float32 in TF32, with three digits, unless told otherwise.
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        yield


def quick_products() -> AbstractContextManager[Any]:
    """A CPU multiplies at full precision unasked, and asking costs newer XLA its fast kernels."""
    is_faster = jax.__version_info__ >= (0, 12) and jax.default_backend() == "cpu"
    return jax.default_matmul_precision("default") if is_faster else nullcontext()


class _Program:
    """A function of its own for each shape, because JAX drops a program with its function."""

    def __init__(self, function: Callable[..., Any], static: Any) -> None:
        @wraps(function, assigned=("__name__",), updated=())
        def specialised(*args: Any) -> Any:
            with our_arithmetic():
                return function(static, *args)

        self._jitted = jax.jit(specialised, compiler_options=getattr(static, "options", None))
        self._first_call, self._has_run = threading.RLock(), False

    def __call__(self, *args: Any) -> Any:
        if self._has_run:
            return self._jitted(*args)
        with self._first_call:  # or each thread would compile it
            result, self._has_run = self._jitted(*args), True
        return result


@lru_cache(_MOST_PROGRAMS)
def _program(function: Callable[..., Any], static: Any, shapes: Any) -> _Program:
    return _Program(function, static)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(static, *args)`, under any `static.options`. Old programs are dropped."""

    @wraps(function)
    def call(static: Any, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        with _lookup:
            program = _program(function, static, (structure, shapes))
        return program(*args)

    return call
