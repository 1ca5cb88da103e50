"""A pytree of arrays as one vector, and a name for each of its coordinates."""

from math import prod
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import KeyPath, PyTreeDef

from jaxlr.errors import InputError
from jaxlr.type_aliases import Array


def _label(path: KeyPath) -> str:
    return jax.tree_util.keystr(path).removeprefix(".") or "params"


def _keys(path: KeyPath) -> list[object]:
    return [part.key for part in path if isinstance(part, jax.tree_util.DictKey)]


class Flattening(NamedTuple):
    """Unlike `ravel_pytree`, it keeps NumPy arrays as they are, and is hashable."""

    structure: PyTreeDef
    paths: tuple[KeyPath, ...]
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, tree: object) -> "Flattening":
        leaves, structure = jax.tree.flatten_with_path(tree)
        paths = tuple(path for path, _ in leaves)
        return cls(structure, paths, tuple(np.shape(leaf) for _, leaf in leaves))

    @property
    def sizes(self) -> list[int]:
        return [prod(shape) for shape in self.shapes]

    @property
    def leaf_numbers(self) -> np.ndarray:
        """The leaf that holds each coordinate."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def tree(self, vector: Array) -> object:
        """A leaf without axes becomes a scalar, as NumPy code expects."""
        starts = np.cumsum([0, *self.sizes]).tolist()
        return self.structure.unflatten(
            vector[start : start + prod(shape)].reshape(shape) if shape else vector[start]
            for start, shape in zip(starts, self.shapes, strict=False)
        )

    def vector(self, gradient: object) -> np.ndarray:
        """In the least precise float type among its leaves. A list will do for a tuple."""
        found = Flattening.of(gradient)
        if found.shapes != self.shapes or [*map(_keys, found.paths)] != [*map(_keys, self.paths)]:
            raise InputError(
                f"The gradient must have the leaves of params, {self.describe()}, but it has "
                f"{found.describe()}."
            )
        leaves = [np.ravel(leaf) for leaf in jax.tree.leaves(gradient)]
        is_single = any(leaf.dtype == np.float32 for leaf in leaves)
        return np.concatenate(leaves).astype(np.float32 if is_single else np.float64)

    def describe(self) -> str:
        pairs = zip(self.paths, self.shapes, strict=True)
        return ", ".join(f"{_label(path)} {shape}" for path, shape in pairs)[:300] or "none"

    def leaf_name(self, coordinate: int) -> str:
        return _label(self.paths[self.leaf_numbers[coordinate]])

    def name(self, coordinate: int) -> str:
        """Such as `coef[3]` or `['hidden']['w'][0, 2]`."""
        leaf = self.leaf_numbers[coordinate]
        index = np.unravel_index(coordinate - sum(self.sizes[:leaf]), self.shapes[leaf])
        return self.leaf_name(coordinate) + (str([*map(int, index)]) if index else "")
