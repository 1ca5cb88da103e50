"""Small data with known answers, and helpers that several test files share."""

from contextlib import contextmanager
from functools import partial

import jax
import numpy as np

from jaxlr.kernels.compiling import QUICK_TO_COMPILE

X8 = np.arange(1.0, 9)[:, None]
Y8 = np.array([0, 0, 1, 0, 1, 0, 1, 1])
WEIGHTS8 = np.array([3, 1, 0, 2, 1, 4, 1, 2])

# For programs on a few rows, whose tests would otherwise spend their time in the optimiser.
quick_jit = partial(jax.jit, compiler_options=QUICK_TO_COMPILE)


def estimates(fitted):
    """The intercept, then the coefficients."""
    return np.append(fitted.intercept, fitted.coef)


@contextmanager
def counting_traces():
    """Yields a list that gains an entry whenever JAX prepares a program for compiling."""
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            seen.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
