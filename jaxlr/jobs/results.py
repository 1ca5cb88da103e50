"""What metrics.json holds. None stands for a number that is undefined or not finite."""

from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from jaxlr.assess.intervals import Interval
from jaxlr.assess.metrics import LiftDecile
from jaxlr.assess.ranking import CurvePoints
from jaxlr.model.effects import SummaryRow
from jaxlr.tables.labels import Label
from jaxlr.type_aliases import Json

if TYPE_CHECKING:
    from jaxlr.jobs.bands import Band


class Cost(TypedDict):
    """The mean cost of a row, beside those of using no model."""

    per_row: float
    flagging_all: float
    flagging_none: float


class Scores(TypedDict):
    """The fields of `assess.metrics.Metrics`, and the cost if costs were given."""

    rows: int
    positive_rate: float
    threshold: float
    roc_auc: float | None
    average_precision: float | None
    log_loss: float
    brier: float
    accuracy: float
    baseline_accuracy: float
    precision: float | None
    recall: float | None
    f1: float | None
    confusion: dict[str, float]
    intervals: dict[str, Interval | None]
    calibration: list[dict[str, float]]
    lift: list[LiftDecile]
    roc_curve: CurvePoints | None
    precision_recall_curve: CurvePoints | None
    cost: Cost | None


class FileScores(Scores):
    """What `jaxlr evaluate` writes."""

    weight: str | None
    drift: dict[str, Json] | None


class Spread(TypedDict):
    """One metric on every split."""

    values: list[float]
    mean: float | None
    deviation: float | None


class ValidationRecord(TypedDict):
    design: str
    group: str | None
    time: str | None
    metric: str
    splits: int
    metrics: dict[str, Spread]


class SweepRecord(TypedDict):
    """Each list has an entry for each candidate."""

    metric: str
    candidates: dict[str, list[float]]
    mean: list[float | None]
    deviation: list[float | None]
    usable: list[bool]
    best: int | None
    path: dict[str, list[float]] | None  # the strongest standardised coefficients, under L1


class LossCurve(TypedDict):
    step: list[float]
    loss: list[float | None]
    validation_loss: list[float | None] | None
    candidate: NotRequired[int]


class FindingRecord(TypedDict):
    code: str
    columns: list[str]
    message: str


class StudyRecord(TypedDict):
    jaxlr_version: str
    target: str
    positive: Label
    negative: Label
    rows: int
    rows_without_label: int
    training_rows: int
    positive_rate: float
    positive_rows: int
    test: Scores | None
    findings: list[FindingRecord]
    advice: list[str]
    reading: list[str]
    columns: list[dict[str, str | None]]  # each one's name and kind, and why it is left out
    validation: ValidationRecord
    out_of_fold: Scores
    threshold: float
    threshold_rule: dict[str, Json]
    threshold_table: list[dict[str, Any]]  # each a `ThresholdRow`, with its `cost`
    top_shares: list[dict[str, Any]]
    sweep: SweepRecord | None
    descents: list[LossCurve]
    model: dict[str, Any]  # the penalties and the solver, and `Model.training`
    history: LossCurve | None
    coefficients: list[SummaryRow]
    bands: dict[str, list["Band"]]
    coefficient_notes: list[str]
    settings: dict[str, Any]  # by the keys of a TOML file
    device: str
    seconds: float


class RunRecord(StudyRecord):
    """With what only the command knows."""

    data: str
    warnings: list[str]
    commands: dict[str, str]  # to `train` again, and to `predict`
