"""Lanes inside a JAX program, including those of any `vmap` that a caller wraps around it.

Plain `vmap` would give each lane its own loop counter and run both sides of every branch.
`TracedLanes` lets a lane ask about all the others, so that loops and branches stay shared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxlr.kernels.arrays import Tree
from jaxlr.solvers.lanes import Lanes, select
from jaxlr.type_aliases import Array


@dataclass(frozen=True)
class TracedLanes(Lanes):
    """How many lanes `vmap` runs together, and the names of the axes that hold them."""

    count: int = 1
    axes: tuple[str, ...] = ()
    sharing: tuple[str, ...] = ()  # those of the axes along which X is the same

    step_overhead: ClassVar[float] = 3e3  # far less than NumPy's, since no Python runs

    def any(self, flag: Array) -> Array:
        return -self.least(-flag.astype(jnp.int32)) > 0 if self.axes else jnp.any(flag)

    def least(self, values: Array) -> Array:
        return lax.pmin(values.min(), self.axes) if self.axes else values.min()

    def among_sharers(self, values: Array) -> tuple[Array, Array]:
        """The least and the greatest of each entry, over the lanes that share this one's X."""
        if not self.sharing:
            return values, values
        return lax.pmin(values, self.sharing), lax.pmax(values, self.sharing)

    def when(self, flag: Array, compute: Callable[[], Tree], otherwise: Tree) -> Tree:
        return lax.cond(
            self.any(flag), lambda: select(flag, compute(), otherwise), lambda: otherwise
        )

    def repeat(
        self, wanted: Callable[[Tree], Array], change: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        return lax.while_loop(
            lambda state: self.any(wanted(state)),
            lambda state: select(wanted(state), change(state), state),
            state,
        )

    def inverse_root(self, matrices: Array) -> Array:
        identity = jnp.broadcast_to(
            jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices.shape
        )
        factor = lax.linalg.cholesky(jnp.asarray(matrices), symmetrize_input=False)
        return lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)


def _in_groups(
    run: Callable[..., Tree], args: object, is_batched: object, size: int, group: int
) -> Tree:
    """`run` on so many lanes at a time. The last group repeats its final lane."""

    def one_group(index: Array) -> Tree:
        return run(*jax.tree.map(lambda b, leaf: leaf[index] if b else leaf, is_batched, args))

    index = jnp.minimum(jnp.arange(size + -size % group, dtype=jnp.int32), size - 1)
    results = lax.map(one_group, index.reshape(-1, group))
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:size], results)


def lane_aware(
    build: Callable[[TracedLanes], Callable[..., Tree]], cache_bytes: int | None = None
) -> Callable[..., Tree]:
    """`build(lanes)`, built again for the lanes of any `vmap`s that a caller wraps around it.

    X must be the function's first array. Lanes that each bring their own matrix run in groups
    whose matrices fit in `cache_bytes`.
    """
    function = custom_vmap(build(TracedLanes()))

    @function.def_vmap
    def batched(size: int, flags: list[object], *args: object) -> tuple[Tree, object]:
        is_batched, group = tuple(flags), size
        in_axes = jax.tree.map(lambda flag: 0 if flag else None, is_batched)
        leaves = zip(jax.tree.leaves(is_batched), jax.tree.leaves(args), strict=True)
        own_bytes = sum(leaf.nbytes for flag, leaf in leaves if flag and leaf.ndim > 2)
        has_own_X = jax.tree.leaves(is_batched)[0]
        if cache_bytes and own_bytes > cache_bytes:
            groups = -(-own_bytes // cache_bytes)
            group = -(-size // groups)

        def mapped(outer: TracedLanes) -> Callable[..., Tree]:
            name = f"jaxlr_lane_{len(outer.axes)}"
            sharing = outer.sharing if has_own_X else (*outer.sharing, name)
            inner = build(TracedLanes(outer.count * group, (*outer.axes, name), sharing))
            run = jax.vmap(inner, in_axes, axis_name=name)
            return run if group == size else lambda *a: _in_groups(run, a, is_batched, size, group)

        # The mapped function is lane-aware in turn, for a further `vmap` around this one.
        result = lane_aware(mapped, cache_bytes)(*args)
        return result, jax.tree.map(lambda _: True, result)

    return function
