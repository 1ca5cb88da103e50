"""A table with a bend, a pair and every kind of column, and its true log odds."""

import numpy as np
import pandas as pd

from jaxlr import ColumnOptions

BOTH = ColumnOptions(curves=True, interactions="auto")


def labels(logits, rng):
    return np.asarray(rng.logistic(size=len(logits)) < logits)


def bent_table(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, usage = rng.uniform(18, 80, rows).round(), rng.gamma(4, 5, rows).round(2)
    plan, town = rng.choice(["Basic", "Plus", "Pro"], rows), rng.integers(60, size=rows)
    is_blank = rng.random(rows) < 0.05
    logits = (
        np.where(is_blank, 0, ((age - 50) / 18) ** 2 - 1)
        + np.where(plan == "Pro", -0.12, 0.1) * (usage - 20)
        + 0.3 * (town % 2)
    )
    columns = {"age": np.where(is_blank, np.nan, age), "usage": usage, "plan": plan}
    return (
        pd.DataFrame(columns | {"town": [f"Town {t}" for t in town]}),
        labels(logits, rng),
        logits,
    )
