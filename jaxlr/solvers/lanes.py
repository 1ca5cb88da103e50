"""A lane is one fit in a batch. Solvers are written for one lane, and `vmap` makes many.

Plain `vmap` would give each lane its own loop counter and run both sides of every branch.
`Lanes` lets a lane ask about all the others, so that loops and branches stay shared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

Tree = TypeVar("Tree")


def select(flag: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), chosen, otherwise)


@dataclass(frozen=True)
class Lanes:
    """How many lanes run together, and the names of the `vmap` axes that hold them."""

    count: int = 1
    axes: tuple[str, ...] = ()

    def any(self, flag: Array) -> Array:
        return lax.pmax(flag.astype(jnp.int32), self.axes) > 0 if self.axes else flag

    def most(self, value: Array) -> Array:
        return lax.pmax(value, self.axes) if self.axes else value

    def when(self, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        """`compute()` where `flag` holds. It runs only if some lane asks for it."""
        return lax.cond(
            self.any(flag), lambda: select(flag, compute(), otherwise), lambda: otherwise
        )


def lane_aware(build: Callable[[Lanes], Callable[..., Any]]) -> Callable[..., Any]:
    """`build(lanes)`, built again for the lanes of any `vmap`s that a caller wraps around it."""
    function = custom_vmap(build(Lanes()))

    @function.def_vmap
    def batched(size: int, is_batched: Any, *args: Any) -> tuple[Any, Any]:
        in_axes = tuple(jax.tree.map(lambda flag: 0 if flag else None, is_batched))

        def mapped(outer: Lanes) -> Callable[..., Any]:
            name = f"jaxlr_lane_{len(outer.axes)}"
            inner = build(Lanes(outer.count * size, (*outer.axes, name)))
            return jax.vmap(inner, in_axes, axis_name=name)

        result = lane_aware(mapped)(*args)
        return result, jax.tree.map(lambda _: True, result)

    return function
