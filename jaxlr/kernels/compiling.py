"""`jax.jit` that forgets old programs."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import jax

# Each compiled program holds hundreds of memory maps, and Linux ends a process at 65,530.
_MOST_PROGRAMS = 64


@lru_cache(_MOST_PROGRAMS)
def _program(function: Callable[..., Any], static: Any, shapes: Any) -> Callable[..., Any]:
    """A function of its own for each shape, because JAX drops a program with its function."""

    @wraps(function, assigned=("__name__",), updated=())
    def specialised(*args: Any) -> Any:
        # GPUs multiply float32 in TF32, with three digits, unless told otherwise.
        with jax.default_matmul_precision("highest"):
            return function(static, *args)

    return jax.jit(specialised)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(static, *args)`. Only the programs that were used last are kept."""

    @wraps(function)
    def call(static: Any, *args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        return _program(function, static, (structure, shapes))(*args)

    return call
