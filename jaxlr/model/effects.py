"""The records that describe a model's effects."""

from typing import NamedTuple, NotRequired, TypedDict

from jaxlr.type_aliases import PerColumn


class LevelEffect(TypedDict):
    level: str
    log_odds: float  # against the average row
    rows: float | None
    rate: float | None


class CurveEffect(TypedDict):
    """Each list has an entry for each knot."""

    x: list[float]
    log_odds: list[float]  # against the average row
    rate: list[float | None]


class Shape(NamedTuple):
    """A curve or a pair: several features that make one row of a summary."""

    name: str
    kind: str  # CURVE or PAIR
    unreliable: bool
    curve: CurveEffect | None = None
    pair: list[str] | None = None


class Shapes(NamedTuple):
    """By feature. The first feature of a curve or pair stands for all of them."""

    shapes: dict[int, Shape]
    levels: dict[int, list[LevelEffect]]  # of each target-encoded column
    is_listed: PerColumn
    influences: PerColumn  # of the column or pair that the feature belongs to


class SummaryRow(TypedDict):
    """One effect. Curves and pairs have no coefficient or odds ratio, target encodings no ratio."""

    feature: str
    column: str  # of the table that the feature came from
    level: str | None
    reference: str | None  # the level that this one is compared with
    rows: float | None  # of training, at this level
    rate: float | None  # of the positive class in those rows
    reference_rows: float | None
    reference_rate: float | None
    effect: str  # what the odds ratio compares, in words
    coef: float | None  # log odds, for the level or for a rise of 1
    unit: float
    odds_ratio: float | None  # for the level, or for a rise of `unit`
    odds_lower: float | None
    odds_upper: float | None
    standardised: float | None  # log odds for a rise of one standard deviation
    influence: float | None  # the standard deviation of what the column adds to the logit
    unreliable: bool  # since other columns could stand in for it
    standard_error: NotRequired[float | None]
    p_value: NotRequired[float | None]
    lower: NotRequired[float | None]  # the 95% interval of `coef`
    upper: NotRequired[float | None]
    curve: NotRequired[CurveEffect]
    pair: NotRequired[list[str]]
    levels: NotRequired[list[LevelEffect]]  # the strongest, of a target-encoded column
    split_deviation: NotRequired[float | None]  # of `coef` between splits; only in metrics.json
