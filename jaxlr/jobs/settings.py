"""The settings of a whole job. Each field is a command-line flag and a key of a TOML file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from jaxlr.errors import InputError
from jaxlr.tables.options import ColumnOptions, ReadOptions


def _option(default: object, help: str) -> Any:  # as for `field`, any type may take it
    return field(default=default, metadata={"help": help})


def _mapping(help: str) -> Any:
    return field(default_factory=dict, metadata={"help": help})


@dataclass(frozen=True)
class LabelOptions:
    """The label and the weights."""

    target: str | None = _option(None, "the label column: a name, or a position from 1")
    positive: str | None = _option(None, "the label that counts as positive")
    weight: str | None = _option(None, "a column of row weights")
    counts: bool = _option(False, "each weight is a number of identical rows, not an amount")
    offset: str | None = _option(None, "a column that is added to each row's logit as it stands")


@dataclass(frozen=True)
class ValidationOptions:
    """How rows are split, and how the best candidate is chosen."""

    design: Literal["kfold", "holdout", "time", "grouped", "repeated"] | None = _option(
        None, "kfold, unless a time or group column, or a repeating id, says otherwise"
    )
    group: str | None = _option(
        None, "a column whose rows are one case in intervals and, without --time, in splits"
    )
    auto_group: bool = _option(True, "keep copied rows, and the rows of a repeating id, together")
    time: str | None = _option(None, "a column of dates or numbers: train on earlier rows")
    folds: int = _option(5, "number of folds")
    repeats: int = _option(10, "number of splits in the repeated design")
    test_share: float = _option(0.15, "share of rows set aside for the final test")
    metric: Literal["log_loss", "roc_auc", "average_precision", "brier"] = _option(
        "log_loss", "what chooses the best candidate"
    )
    one_standard_error: bool = _option(False, "take the strongest penalty that is nearly as good")
    seed: int = _option(0, "seeds the splits and the order of batches")


@dataclass(frozen=True)
class ModelOptions:
    """What is fitted."""

    l2: tuple[float, ...] = _option((), "L2 penalties to try; 20 that suit the data if none")
    l1: tuple[float, ...] = _option((), "L1 penalties to try")
    lasso: bool = _option(False, "try 20 L1 penalties, down from the one that zeroes everything")
    firth: bool = _option(False, "Firth's fit: no penalty, and finite under separation")
    standardize: bool = _option(True, "penalise standardised coefficients")
    class_weight: Literal["balanced"] | None = _option(None, "weigh both classes alike")
    undersample: float | None = _option(None, "share of the negatives to train on")
    bootstrap: int | None = _option(None, "number of refits for the coefficients' intervals")
    increasing: tuple[str, ...] = _option((), "columns whose rise may only raise the probability")
    decreasing: tuple[str, ...] = _option((), "columns whose rise may only lower the probability")
    bounds: Mapping[str, str] = _mapping("a coefficient's range, as age=0:0.5; an end may be blank")
    penalty_factor: Mapping[str, float] = _mapping("what a column's penalties are multiplied by")
    dtype: Literal["float64", "float32"] = _option("float64", "precision")

    def __post_init__(self) -> None:
        if self.lasso and self.l1:
            raise InputError("lasso chooses the L1 penalties itself. Give either lasso or l1.")
        if self.firth and (self.lasso or self.bootstrap or any(self.l1 + self.l2)):
            raise InputError("Firth's fit takes no penalty and no bootstrap. Leave them out.")

    def ranges(self) -> list[tuple[str, tuple[float, float]]]:
        """Each bounded column, with its lower and upper bound."""
        given = [(name, "0:") for name in self.increasing] + [
            (name, ":0") for name in self.decreasing
        ]
        ranges = []
        for name, text in (*given, *self.bounds.items()):
            try:
                lower, upper = text.split(":")
                ranges.append((name, (float(lower or "-inf"), float(upper or "inf"))))
            except ValueError:
                raise InputError(
                    f"Write bounds as LOWER:UPPER, such as 0:0.5; got {text!r}."
                ) from None
        return ranges


@dataclass(frozen=True)
class DescentOptions:
    """Gradient descent. Any of these selects it in place of the default solver."""

    learning_rate: tuple[float, ...] = _option((), "learning rates to try")
    search_rate: bool = _option(False, "find a learning rate by short trial runs")
    batch_size: int | None = _option(None, "rows per update; all if left out")
    epochs: int | None = _option(None, "stop after this many passes over the rows")
    steps: int | None = _option(None, "stop after this many updates")
    loss_tol: float | None = _option(None, "stop when the loss changes by less")
    grad_tol: float | None = _option(None, "stop when the gradient's norm is less")
    judge: Literal["full", "batch"] | None = _option(None, "whose gradient grad_tol tests")
    patience: int | None = _option(None, "stop after this many epochs without a better score")
    optimizer: Literal["sgd", "momentum", "nesterov", "adam"] | None = _option(None, "update rule")
    momentum: tuple[float, ...] = _option((), "momentums to try, with momentum or nesterov")
    b1: tuple[float, ...] = _option((), "decays of Adam's mean gradient to try")
    b2: tuple[float, ...] = _option((), "decays of Adam's mean squared gradient to try")
    cosine_decay: int | None = _option(None, "bring the rate down to zero over this many updates")
    record_every: int | None = _option(None, "updates between records of the loss")
    log_every: int | None = _option(None, "epochs between log lines of loss and accuracy")

    def __post_init__(self) -> None:
        if self.search_rate and self.learning_rate:
            raise InputError("search_rate finds the rate itself. Give it or learning_rate.")
        for name, values in self.optimizer_options.items():
            takers = ("momentum", "nesterov") if name == "momentum" else ("adam",)
            if self.optimizer not in takers:
                raise InputError(f"{name} needs the optimizer {' or '.join(takers)}.")
            if not all(0 <= value < 1 for value in values):
                raise InputError(f"{name} must be at least 0 and below 1; got {values}.")

    @property
    def optimizer_options(self) -> dict[str, tuple[float, ...]]:
        return {name: values for name in ("momentum", "b1", "b2") if (values := vars(self)[name])}


@dataclass(frozen=True)
class ThresholdOptions:
    """The threshold. It gives the best F1, unless one of these is given."""

    min_recall: float | None = _option(None, "the best precision that keeps this recall")
    min_precision: float | None = _option(None, "the best recall that keeps this precision")
    costs: tuple[float, ...] = _option((), "the costs of a false positive and a false negative")
    top_share: float | None = _option(None, "flag this share of the rows, the likeliest ones")


@dataclass(frozen=True)
class TableSettings:
    """What it takes to read a labelled table."""

    label: LabelOptions = field(default_factory=LabelOptions)
    read: ReadOptions = field(default_factory=ReadOptions)
    columns: ColumnOptions = field(default_factory=ColumnOptions)


@dataclass(frozen=True)
class TrainSettings(TableSettings):
    validation: ValidationOptions = field(default_factory=ValidationOptions)
    model: ModelOptions = field(default_factory=ModelOptions)
    descent: DescentOptions = field(default_factory=DescentOptions)
    threshold: ThresholdOptions = field(default_factory=ThresholdOptions)


@dataclass(frozen=True)
class TrialOptions:
    """One experiment, beside its `DescentOptions`."""

    name: str | None = _option(None, "shown before the description")
    standardize: bool = _option(True, "descend on standardised columns")
    l2: float = _option(0.0, "the L2 penalty")
    start_from: int | None = _option(None, "the number of an earlier experiment to go on from")
    seed: int = _option(0, "seeds the order of batches")


@dataclass(frozen=True)
class Experiment:
    trial: TrialOptions = field(default_factory=TrialOptions)
    descent: DescentOptions = field(default_factory=DescentOptions)


Settings = TableSettings | Experiment


def flat(settings: Settings) -> dict[str, Any]:
    """Every setting by its key."""
    groups = (getattr(settings, group.name) for group in fields(settings))
    return {key: value for group in groups for key, value in vars(group).items()}
