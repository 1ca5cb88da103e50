"""The caller's optax optimizer: how it is called, and what it may ask for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp
import optax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from jaxlr.errors import InputError
from jaxlr.kernels.arrays import Tree
from jaxlr.kernels.units import Params
from jaxlr.type_aliases import Array

LossAt = Callable[[Params], Array]
Rate = ArrayLike | Callable[[Array], ArrayLike]  # a number, or an optax schedule


@contextmanager
def _explained_errors() -> Iterator[None]:
    """Turn an error from deep inside optax into one that says what to change."""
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


def _without_derivative(loss_at: LossAt) -> LossAt:
    """A line search may call the loss, but may not differentiate it."""
    guarded = jax.custom_jvp(loss_at)

    @guarded.defjvp
    def refuse(*_: object) -> NoReturn:
        raise InputError(
            "This optimizer differentiates the loss, and Descent uses only its hand-derived "
            "gradient. Use QuasiNewton, or an optimizer that needs only gradients and loss values."
        )

    return lambda params: guarded(params)


def _in_types_of(old: Tree, new: Tree) -> Tree:
    """A loop's state keeps its types, even beside a setting of higher precision."""
    return jax.tree.map(lambda a, b: a if a.dtype == b.dtype else a.astype(b.dtype), new, old)


class Optimizer(NamedTuple):
    """It is built anew for each use, since its rate and its options may be tracers."""

    factory: Callable[..., optax.GradientTransformation]
    rate: Rate
    options: Mapping[str, object]

    def rate_at(self, clock: Array) -> ArrayLike:
        return self.rate(clock) if callable(self.rate) else self.rate

    def _built(self) -> optax.GradientTransformationExtraArgs:
        return optax.with_extra_args_support(self.factory(self.rate, **self.options))

    def init(self, params: Params) -> optax.OptState:
        with _explained_errors():
            return jax.tree.map(jnp.asarray, self._built().init(params))

    def update(
        self,
        params: Params,
        gradient: Params,
        state: optax.OptState,
        loss: Array,
        loss_at: LossAt,
    ) -> tuple[Params, optax.OptState]:
        """The moves and the next state. What the optimizer does not use is never computed."""
        extras = {"value": loss, "grad": gradient, "value_fn": _without_derivative(loss_at)}
        with _explained_errors():
            moved = self._built().update(gradient, state, params, **extras)
            return _in_types_of((params, state), jax.tree.map(jnp.asarray, moved))


def _as_pytree(function: Callable[..., Tree], *example: object) -> tuple[Partial, Tree]:
    """`function` as a pytree whose leaves are the arrays that it closes over; and its shapes."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(*example)
    program, structure = traced.jaxpr, jax.tree.structure(shapes)

    def call(closed_over: list[Array], *arguments: object) -> Tree:
        results = jax.core.eval_jaxpr(program, closed_over, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, results)

    return Partial(call, list(traced.consts)), shapes


def _tracers(tree: object) -> set[int]:
    return {id(leaf) for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.core.Tracer)}


def _replayed(init: Partial, update: Partial, rate: Rate) -> optax.GradientTransformation:
    """A factory for the traced functions of an optimizer, which hold its rate already."""

    def replay(
        gradient: Params, state: optax.OptState, params: Params, *, value: Array, **_: object
    ) -> tuple[Params, optax.OptState]:
        return update(params, gradient, state, value)

    return optax.GradientTransformationExtraArgs(init, replay)


def with_closures_as_leaves(optimizer: Optimizer, params: Params) -> Optimizer:
    """Turn the tracers that a schedule or a factory closes over into leaves.

    A caller's `vmap` reaches the lanes only through arguments. `params` gives the shapes.
    """
    if callable(optimizer.rate):
        schedule, _ = _as_pytree(optimizer.rate, jax.ShapeDtypeStruct((), jnp.int32))
        optimizer = optimizer._replace(rate=schedule) if _tracers(schedule) else optimizer
    if str(getattr(optimizer.factory, "__module__", "")).startswith("optax."):  # it has no closure
        return optimizer
    searches = []

    def loss_at(params: Params) -> Array:
        searches.append(params)
        return params.intercept

    init, state = _as_pytree(optimizer.init, params)
    example = params, params, state, params.intercept
    update, _ = _as_pytree(partial(optimizer.update, loss_at=loss_at), *example)
    if _tracers((init, update)) <= _tracers((optimizer.rate, optimizer.options)):  # leaves already
        return optimizer
    if searches:
        raise InputError("A line search cannot close over a traced value. Pass it in options.")
    return Optimizer(Partial(_replayed, init, update), optimizer.rate, {})
