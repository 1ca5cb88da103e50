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


def _in_groups(run: Callable[..., Tree], args: Any, is_batched: Any, size: int, group: int) -> Tree:
    """`run` on so many lanes at a time. The last group repeats its final lane."""

    def one_group(index: Array) -> Tree:
        return run(*jax.tree.map(lambda b, leaf: leaf[index] if b else leaf, is_batched, args))

    index = jnp.minimum(jnp.arange(size + -size % group, dtype=jnp.int32), size - 1)
    results = lax.map(one_group, index.reshape(-1, group))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:size], results)


def lane_aware(
    build: Callable[[Lanes], Callable[..., Any]], cache_bytes: int | None = None
) -> Callable[..., Any]:
    """`build(lanes)`, built again for the lanes of any `vmap`s that a caller wraps around it.

    Lanes that each bring their own matrix run in groups whose matrices fit in `cache_bytes`.
    """
    function = custom_vmap(build(Lanes()))

    @function.def_vmap
    def batched(size: int, is_batched: Any, *args: Any) -> tuple[Any, Any]:
        is_batched, group = tuple(is_batched), size
        in_axes = jax.tree.map(lambda flag: 0 if flag else None, is_batched)
        leaves = zip(jax.tree.leaves(is_batched), jax.tree.leaves(args), strict=True)
        own = sum(leaf.nbytes for flag, leaf in leaves if flag and leaf.ndim > 2)
        if cache_bytes and own > cache_bytes:
            group = -(-size // -(-own // cache_bytes))

        def mapped(outer: Lanes) -> Callable[..., Any]:
            name = f"jaxlr_lane_{len(outer.axes)}"
            inner = build(Lanes(outer.count * group, (*outer.axes, name)))
            run = jax.vmap(inner, in_axes, axis_name=name)
            return run if group == size else lambda *a: _in_groups(run, a, is_batched, size, group)

        result = lane_aware(mapped, cache_bytes)(*args)
        return result, jax.tree.map(lambda _: True, result)

    return function
