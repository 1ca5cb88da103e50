"""Refusing to score a column of which it is open whether 12% stands for 12 or for 0.12."""

import numpy as np

from jaxlr.errors import InputError
from jaxlr.tables.origin import Origin

_MOST_FOR_A_SHARE = 2  # A mean above 200% is taken to be in points already.


def check_unit(name: str, values: np.ndarray, mean: float, trained: Origin, new: Origin) -> None:
    """`mean` is the column's in training."""
    had_signs, has_signs = (name in (origin.percent_signs or ()) for origin in (trained, new))
    in_points = abs(mean) > _MOST_FOR_A_SHARE
    # Format 1 does not record signs, and has always read those of a text file as points.
    as_ever = trained.percent_signs is None and not (trained.is_sheet or new.is_sheet)
    if has_signs and not (had_signs or in_points or as_ever):
        raise InputError(
            f"Column {name!r} holds percentages, but the model records none in training, where "
            f"the mean was {mean:.3g}, so 12% could stand for 12 or for 0.12. Write the column "
            "as plain numbers on the scale of training, or train again on a CSV or .xlsx file "
            "that shows the percent signs."
        )
    if had_signs and in_points and new.is_sheet and not has_signs:
        sizes = np.abs(values[~np.isnan(values)])
        if (sizes % 1).any() and sizes.max() <= _MOST_FOR_A_SHARE and sizes.mean() < abs(mean) / 10:
            raise InputError(
                f"Column {name!r} held percentages in training, where 12% is 12, but this sheet "
                "seems to hold fractions such as 0.12. Format the cells as percentages, and save "
                "the sheet as .xlsx or CSV."
            )
