"""The types of arrays. An annotation's text names the axes, as in `Annotated[Array, "rows"]`."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import jax
    import pandas as pd
    from scipy.sparse import sparray, spmatrix

    Array: TypeAlias = np.ndarray | jax.Array
else:
    Array = np.ndarray  # so that naming the type does not import JAX

# What a user may give as X.
Features: TypeAlias = "ArrayLike | pd.DataFrame | sparray | spmatrix"

# On the host, with one entry for each row or column of the user's data.
PerRow: TypeAlias = Annotated[np.ndarray, "rows"]
PerColumn: TypeAlias = Annotated[np.ndarray, "columns"]
DenseMatrix: TypeAlias = Annotated[np.ndarray, "rows columns"]

# What a JSON or TOML file can hold.
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
