"""From a job's settings to its `Descent`. Importing this imports JAX."""

from collections.abc import Callable
from functools import cache, partial

import optax
from jax.typing import ArrayLike

from jaxlr.errors import check_count
from jaxlr.jobs.settings import DescentOptions
from jaxlr.solvers.descent import Descent

_MOMENTUM = 0.9  # the usual choice; --momentum tries others
_OPTIMIZERS = {
    "sgd": optax.sgd,
    "momentum": partial(optax.sgd, momentum=_MOMENTUM),
    "nesterov": partial(optax.sgd, momentum=_MOMENTUM, nesterov=True),
    "adam": optax.adam,
}


@cache
def _optimizer(name: str, decay: int | None) -> Callable[..., optax.GradientTransformation]:
    """Cached, since a new function would compile anew."""
    if name == "sgd" and decay is None:
        return optax.sgd

    def factory(rate: float, **options: ArrayLike) -> optax.GradientTransformation:
        schedule = rate if decay is None else optax.cosine_decay_schedule(rate, decay)
        return _OPTIMIZERS[name](schedule, **options)

    factory.__name__ = name if decay is None else f"{name}, cosine decay over {decay} updates"
    return factory


def descent(options: DescentOptions, seed: int) -> Descent:
    """With the first value of each list."""
    check_count("cosine_decay", options.cosine_decay)
    check_count("log_every", options.log_every)
    shared = vars(options).keys() & vars(Descent()).keys()
    given = {name: value for name in shared if (value := getattr(options, name)) not in (None, ())}
    given["optimizer"] = _optimizer(options.optimizer or "sgd", options.cosine_decay)
    given["options"] = {name: values[0] for name, values in options.optimizer_options.items()}
    if options.learning_rate:
        given["learning_rate"] = options.learning_rate[0]
    return Descent(**given, seed=seed if options.batch_size else 0)
