"""Reading a large NumPy matrix where it lies. Copying it would take as long as fitting it.

The CPU backend shares only memory that starts on a 64-byte boundary, and compiles for each
shape. So an aligned stretch of a round length is shared, and only the other rows are copied.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxlr.kernels.indexing import gather, window

ALIGNMENT = 64  # bytes
MARGIN = 16  # rows: enough to hold that many bytes, however narrow they are


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class InPlace:
    """A matrix whose first rows lie in `cells` from `offset` on, and whose others are `rest`."""

    cells: Any
    offset: Any
    rest: Array

    @classmethod
    def of(cls, X: np.ndarray, shared: int, rest: Any) -> "InPlace":
        """Share so many rows of X, from row MARGIN on. MARGIN more must follow them."""
        offset = X[MARGIN:].ctypes.data % ALIGNMENT // X.itemsize
        cells = X.reshape(-1)[MARGIN * X.shape[1] - offset :][: (shared + MARGIN) * X.shape[1]]
        return cls(cells, np.int32(offset), rest)

    @property
    def shared(self) -> int:
        return len(self.cells) // self.rest.shape[1] - MARGIN

    @property
    def shape(self) -> tuple[int, int]:
        return self.shared + len(self.rest), self.rest.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.rest.dtype

    def window(self, start: Array, size: int, finish: Any) -> Array:
        """`finish` of some rows, all from one part. In each branch it fuses with the slicing."""
        width = self.shape[1]

        def from_cells() -> Array:
            cells = window(self.cells, self.offset + start * width, size * width)
            return finish(cells.reshape(size, width))

        return lax.cond(
            start < self.shared,
            from_cells,
            lambda: finish(window(self.rest, start - self.shared, size)),
        )

    def gather(self, index: Array) -> Array:
        width = self.shape[1]
        starts = self.offset + jnp.clip(index, 0, self.shared) * width
        layout = lax.GatherDimensionNumbers((1,), (), (0,))
        shared = lax.gather(self.cells, starts[:, None], layout, (width,), mode="clip")
        rest = gather(self.rest, index - self.shared)
        return jnp.where(index[:, None] < self.shared, shared, rest)
