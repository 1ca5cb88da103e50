"""The caller's optax optimizer: how it is called, and what it may ask for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from jaxlr.errors import InputError
from jaxlr.kernels.units import Params


@contextmanager
def _plain_refusals() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except jax.errors.ConcretizationTypeError as error:
        raise InputError(
            "The optimizer branches on its rate or on an option, and those are traced. Fix that "
            "value inside the optimizer's function."
        ) from error
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            "Descent cannot run this optimizer. It calls optimizer(rate, **options), and gives the "
            f"result only parameters, gradients and loss values. {type(error).__name__}: {error}"
        ) from error


def _without_derivative(loss_at: Callable[[Params], Array]) -> Callable[[Params], Array]:
    guarded = jax.custom_jvp(loss_at)

    @guarded.defjvp
    def refuse(*_: Any) -> Any:
        raise InputError(
            "This optimizer differentiates the loss, and Descent uses only its hand-derived "
            "gradient. Use QuasiNewton, or an optimizer that needs only gradients and loss values."
        )

    return lambda params: guarded(params)


def _like(new: Any, old: Any) -> Any:
    """A loop's state keeps its types, even beside a setting of higher precision."""
    return jax.tree.map(lambda a, b: a if a.dtype == b.dtype else a.astype(b.dtype), new, old)


class Optimizer(NamedTuple):
    factory: Callable[..., optax.GradientTransformation]
    rate: Any
    options: Mapping[str, Any]

    def _built(self) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(self.factory(self.rate, **self.options))

    def init(self, params: Params) -> Any:
        with _plain_refusals():
            return jax.tree.map(jnp.asarray, self._built().init(params))

    def update(
        self,
        params: Params,
        slope: Params,
        state: Any,
        loss: Array,
        loss_at: Callable[[Params], Array],
    ) -> tuple[Params, Any]:
        """The moves and the next state. What the optimizer does not use is never computed."""
        extras = {"value": loss, "grad": slope, "value_fn": _without_derivative(loss_at)}
        with _plain_refusals():
            moved = self._built().update(slope, state, params, **extras)
            return _like(jax.tree.map(jnp.asarray, moved), (params, state))


def _lifted(function: Callable[..., Any], *example: Any) -> tuple[Partial, Any]:
    """`function` as a pytree whose leaves are the arrays that it closes over; and its shapes."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    program, structure = traced.jaxpr, jax.tree.structure(shapes)

    def call(closed_over: Any, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(program, closed_over, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, results)

    return Partial(call, list(traced.consts)), shapes


def _tracers(tree: Any) -> set[int]:
    return {id(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer)}


def _replayed(init: Partial, update: Partial, rate: Any) -> optax.GradientTransformation:
    def replay(slope: Params, state: Any, params: Params, *, value: Array, **_: Any) -> Any:
        return update(params, slope, state, value)

    return optax.GradientTransformationExtraArgs(init, replay)


def with_open_closures(optimizer: Optimizer, params: Params) -> Optimizer:
    """Turn the tracers that a schedule or a factory closes over into leaves.

    A caller's `vmap` reaches the lanes only through arguments. `params` gives the shapes.
    """
    if callable(optimizer.rate):
        schedule, _ = _lifted(optimizer.rate, jax.ShapeDtypeStruct((), jnp.int32))
        optimizer = optimizer._replace(rate=schedule) if _tracers(schedule) else optimizer
    if str(getattr(optimizer.factory, "__module__", "")).startswith("optax."):  # it has no closure
        return optimizer
    searches = []

    def loss_at(params: Params) -> Array:
        searches.append(params)
        return params.intercept

    init, state = _lifted(optimizer.init, params)
    example = params, params, state, params.intercept
    update, _ = _lifted(partial(optimizer.update, loss_at=loss_at), *example)
    if _tracers((init, update)) <= _tracers(optimizer[1:]):  # rates and options are leaves already
        return optimizer
    if searches:
        raise InputError("A line search cannot close over a traced value. Pass it in options.")
    return Optimizer(Partial(_replayed, init, update), optimizer.rate, {})
