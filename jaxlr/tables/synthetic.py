"""Generated tables for the demo and the experiments."""

import numpy as np
import pandas as pd


def churn_table(rows: int = 50_000, seed: int = 0) -> pd.DataFrame:
    """Customers of a subscription, of whom some left. The best possible AUC is about 0.85.

    Args:
        rows: The number of customers.
        seed: The same seed and number of rows give the same table.

    Returns:
        A data frame with an id, eight features and a yes/no `churn` label. Two of the features
        have blanks.

    >>> from jaxlr.tables.synthetic import churn_table
    >>> churn_table(1000).shape
    (1000, 10)
    """
    rng = np.random.default_rng(seed)
    contract = rng.choice(3, rows, p=[0.55, 0.25, 0.2])
    tenure = np.ceil(rng.gamma(1.5 + contract, 12).clip(max=120)).astype(int)
    products = 1 + rng.binomial(4, 0.3, rows)
    charge = (20 + 14 * products + rng.gamma(3, 6, rows)).round(2)
    calls = rng.poisson(1.3, rows)
    idle_days = rng.lognormal(2, 0.8, rows).round().astype(int)
    age = rng.normal(44, 13, rows).clip(18, 90).round()
    satisfaction = (rng.normal(7.5, 1.7, rows) - 0.4 * calls).clip(1, 10).round()
    logit = (
        1.3
        - 1.2 * contract
        - 0.036 * tenure
        - 0.65 * products
        + 0.039 * charge
        + 0.48 * calls
        + 0.043 * idle_days
        - 0.017 * age
        - 0.39 * satisfaction
    )
    return pd.DataFrame(
        {
            "customer_id": [f"C{number:07}" for number in range(1, rows + 1)],
            "contract": np.array(["monthly", "one year", "two years"])[contract],
            "tenure_months": tenure,
            "products": products,
            "monthly_charge": charge,
            "support_calls": calls,
            "days_since_login": idle_days,
            "age": np.where(rng.random(rows) < 0.02, np.nan, age),
            "satisfaction": np.where(rng.random(rows) < 0.05, np.nan, satisfaction),
            "churn": np.where(rng.logistic(size=rows) < logit, "yes", "no"),
        }
    )


def exam_scores(seed: int = 0) -> pd.DataFrame:
    """The classic teaching table: applicants' scores in two exams, and who was admitted.

    Args:
        seed: The same seed gives the same table.

    Returns:
        A data frame of 100 rows. No line separates its classes, so an unpenalised fit is finite.

    >>> from jaxlr.tables.synthetic import exam_scores
    >>> list(exam_scores())
    ['exam_1', 'exam_2', 'admitted']
    """
    rng = np.random.default_rng(seed)
    scores = rng.uniform(30, 100, (100, 2))
    admitted = rng.logistic(size=100) < 0.2 * scores.sum(axis=1) - 25
    # Two crossing pairs near the boundary, one of each class, rule out a separating line.
    scores[:4] = np.array([[55, 70], [70, 55], [60, 60], [66, 66]]) + rng.uniform(-0.5, 0.5, (4, 2))
    admitted[:4] = True, True, False, False
    return pd.DataFrame(
        {"exam_1": scores[:, 0], "exam_2": scores[:, 1], "admitted": admitted.astype(int)}
    )
