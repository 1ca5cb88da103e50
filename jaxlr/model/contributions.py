"""Each row's logit, split among the source columns; and the strongest of those, in words."""

from typing import TYPE_CHECKING, Annotated, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from jaxlr.model.shapes import mean_effects
from jaxlr.tables.frames import as_cells, in_one_piece
from jaxlr.tables.pairs import Pair
from jaxlr.type_aliases import PerRow

if TYPE_CHECKING:
    from jaxlr.model import Model

# What each column or pair adds to each row's logit.
PartEffects: TypeAlias = Annotated[np.ndarray, "parts rows"]

BASELINE, OFFSET = "(baseline)", "(offset)"
_EFFECT_DECIMALS = 3  # a tenth of a percent of the odds


def contributions(
    model: "Model", effects: PartEffects, offset: PerRow | None, index: pd.Index | None
) -> pd.DataFrame:
    """The effects less their means in training, which make up the baseline."""
    names = model.feature_names if model.encoding is None else list(model.encoding.parts)
    means, table = mean_effects(model), np.empty((1 + len(effects), effects.shape[1]))
    table[0] = model.intercept + means.sum()
    np.subtract(effects, means[:, None], out=table[1:])
    if offset is not None:
        table, names = np.vstack([table, offset]), [*names, OFFSET]
    return pd.DataFrame(table.T, index, [BASELINE, *names], copy=False)


def _joined(*pieces: str | pa.Array) -> pa.Array:
    texts = (pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*pieces, ""))
    return pc.binary_join_element_wise(*texts)


def _statements(column: pd.Series, rows: np.ndarray) -> pa.Array:
    """`name = cell`, with each cell as the user gave it."""
    cells = column.take(rows)
    if cells.dtype.kind in "iuf":
        texts = in_one_piece(pa.array(cells)).cast(pa.large_string())
    else:
        texts = as_cells(cells)
    return _joined(f"{column.name} = ", texts.fill_null("(missing)"))


def _strongest(sizes: np.ndarray, count: int) -> np.ndarray:
    """For each row of (rows, parts), its largest parts, as (count, rows). It spoils `sizes`."""
    rows, ranked = np.arange(len(sizes)), np.empty((count, len(sizes)), np.int32)
    for parts in ranked:  # for a few, quicker than a sort
        parts[:] = sizes.argmax(axis=1)
        sizes[rows, parts] = -1
    return ranked


def reasons(
    model: "Model", frame: pd.DataFrame, effects: PartEffects, count: int
) -> dict[str, ArrayLike]:
    """Columns reason_1, effect_1 and so on: what moves each row's logit most, and by how much."""
    assert model.encoding is not None
    moves, count = effects - mean_effects(model)[:, None], min(count, len(effects))
    ranked = _strongest(np.abs(moves.T, order="C"), count)
    # Each part words all of its rows at once, and the pieces are then put back in order.
    places, pieces, start = np.empty(ranked.size, np.int64), [], 0
    for index, (name, part) in enumerate(model.encoding.parts.items()):
        cells = np.flatnonzero(ranked == index)
        places[cells] = np.arange(start, start := start + len(cells))
        names = part.columns if isinstance(part, Pair) else [name]
        first, *second = (_statements(frame[name], cells % ranked.shape[1]) for name in names)
        pieces.append(_joined(first, " and ", *second) if second else first)
    texts, columns = pa.concat_arrays(pieces), {}
    amounts = np.take_along_axis(moves, ranked, axis=0)
    for rank, (own, amount) in enumerate(zip(places.reshape(ranked.shape), amounts, strict=True)):
        # A column that the model ignores is no reason.
        columns[f"reason_{rank + 1}"] = pd.array(texts.take(pa.array(own, mask=amount == 0)), "str")
        columns[f"effect_{rank + 1}"] = amount.round(_EFFECT_DECIMALS) + 0.0  # never -0
    return columns
