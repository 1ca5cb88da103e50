"""Rules for single columns: how each is penalised, and between what bounds it must stay."""

from typing import NamedTuple

import numpy as np

from jaxlr.kernels.arrays import Array, namespace


class ColumnRules(NamedTuple):
    """Each field is (..., columns) in the input's units, or None if no column has such a rule."""

    unit: Array | None = None  # what is penalised in place of a standard deviation; zero for none
    least_l2: Array | None = None  # on that unit, whenever there is any penalty
    factor: Array | None = None  # on both penalties
    lower: Array | None = None  # given together with `upper`
    upper: Array | None = None

    @classmethod
    def stacked(
        cls, each: list["ColumnRules"], places: list[np.ndarray], width: int
    ) -> "ColumnRules":
        """A row for each of these, whose columns stand at `places` among `width`."""
        fields = {}
        for name, neutral in _NEUTRAL.items():
            given = [getattr(rules, name) for rules in each]
            if any(values is not None for values in given):
                fields[name] = np.full((len(each), width), neutral)
                for row, columns, values in zip(fields[name], places, given, strict=True):
                    row[columns] = neutral if values is None else values
        return cls(**fields)

    def snapped(self, coef: Array, dtype: np.dtype) -> Array:
        """Within the bounds, and exactly on any that it misses only by a change of units."""
        if self.lower is None or self.upper is None:
            return coef
        return onto_bounds(
            coef, self.lower, self.upper, 4 * np.finfo(dtype).eps * namespace(coef).abs(coef)
        )


NO_RULES = ColumnRules()
_NEUTRAL = {"unit": 0.0, "least_l2": 0.0, "factor": 1.0, "lower": -np.inf, "upper": np.inf}


def onto_bounds(values: Array, lower: Array, upper: Array, slack: Array | float) -> Array:
    """Each value, or the bound that it passes or comes within `slack` of."""
    xp = namespace(values)
    return xp.where(
        values <= lower + slack, lower, xp.where(values >= upper - slack, upper, values)
    )
