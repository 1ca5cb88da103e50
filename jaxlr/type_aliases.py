"""The types of arrays. An annotation's text names the axes, as in `Annotated[Array, "rows"]`."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import jax

    Array: TypeAlias = np.ndarray | jax.Array
else:
    Array = np.ndarray  # so that naming the type does not import JAX

# On the host, with one entry for each row or column of the user's data.
PerRow: TypeAlias = Annotated[np.ndarray, "rows"]
PerColumn: TypeAlias = Annotated[np.ndarray, "columns"]
DenseMatrix: TypeAlias = Annotated[np.ndarray, "rows columns"]

# What a JSON or TOML file can hold.
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
