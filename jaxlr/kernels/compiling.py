"""How jaxlr's programs are traced and compiled, and a `jax.jit` that forgets old ones."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, wraps
from typing import Generic, TypeVar

import jax

from jaxlr.kernels.block_sizes import IS_NEWER_XLA

Result = TypeVar("Result")

# For a CPU. These compile up to seven times as fast, to a program up to six times as slow.
QUICK_TO_COMPILE = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_parallel_codegen_split_count": 1,
    **({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}),
}
_SMALL_JOB = 2**20  # cells read, which even such a program does in a few milliseconds
_ROW_OVERHEAD = 8  # columns: a row's exponential and loss cost as much as that many
# Each compiled program holds hundreds of memory maps, and Linux ends a process at 65,530.
_MOST_PROGRAMS = 64
_lookup = threading.Lock()


def is_small_job(rows: int, columns: int, passes: float) -> bool:
    """Whether a job would have to run hundreds of times to repay an optimised program."""
    return rows * (columns + _ROW_OVERHEAD) * passes <= _SMALL_JOB


@contextmanager
def our_arithmetic() -> Iterator[None]:
    """Trace with full precision and NumPy's broadcasting, whatever the caller has set."""
    # GPUs multiply float32 in TF32, with three digits, unless told otherwise.
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        yield


def quick_products() -> AbstractContextManager[object]:
    """A CPU multiplies at full precision unasked, and asking costs newer XLA its fast kernels."""
    is_faster = IS_NEWER_XLA and jax.default_backend() == "cpu"
    return jax.default_matmul_precision("default") if is_faster else nullcontext()


class _Program(Generic[Result]):
    """A function of its own for each shape, because JAX drops a program with its function."""

    def __init__(self, function: Callable[..., Result], static: Hashable) -> None:
        @wraps(function, assigned=("__name__",), updated=())
        def specialised(*args: object) -> Result:
            with our_arithmetic():
                return function(static, *args)

        is_small = getattr(static, "is_small", False)
        options = QUICK_TO_COMPILE if is_small else getattr(static, "options", None)
        self._jitted = jax.jit(specialised, compiler_options=options)
        self._first_call, self._has_run = threading.RLock(), False

    def __call__(self, *args: object) -> Result:
        if self._has_run:
            return self._jitted(*args)
        with self._first_call:  # or each thread would compile it
            result, self._has_run = self._jitted(*args), True
        return result


@lru_cache(_MOST_PROGRAMS)
def _program(
    function: Callable[..., Result], static: Hashable, shapes: Hashable
) -> _Program[Result]:
    return _Program(function, static)


def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile `function(static, *args)`, and keep only the programs that were used last.

    `static` may have compiler `options`, or say that its job `is_small` and runs on a CPU.
    """

    @wraps(function)
    def call(static: Hashable, *args: object) -> Result:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        with _lookup:
            program = _program(function, static, (structure, shapes))
        return program(*args)

    return call
