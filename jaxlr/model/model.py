"""A fitted model: predictions from it, and what is known about it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlr.assess.inference import Inference
from jaxlr.assess.metrics import decide, probabilities
from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.matrices import as_matrix, as_offset, linear_scores, refuse_non_finite
from jaxlr.model import file as model_file
from jaxlr.model.summary import Summary
from jaxlr.solvers.solution import History, Status, is_converged
from jaxlr.system.limits import check_bytes
from jaxlr.tables.labels import Label, Labels

if TYPE_CHECKING:
    import pandas as pd

    from jaxlr.model.drift import Drift
    from jaxlr.tables.encoding import Encoding
    from jaxlr.tables.notes import Notes
    from jaxlr.tables.parsed import Parsed
    from jaxlr.tables.population import Population


def _device_scores() -> Any:
    """Loaded only for a JAX array, since it imports JAX."""
    from jaxlr.kernels import device_scores

    return device_scores


class Scored(NamedTuple):
    logits: np.ndarray
    effects: np.ndarray  # what each column or pair adds to each logit, as (parts, rows)
    parsed: "Parsed"
    notes: "Notes"


def _finite(logits: np.ndarray) -> np.ndarray:
    if not (is_jax(logits) or np.isfinite(logits).all()):
        raise InputError("X holds values so large that their logits overflow.")
    return logits


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted model, as `fit`, `sweep` and `load` return it.

    Attributes:
        coef, intercept: In the units of the input, with a coefficient for each of `feature_names`.
        mean, scale: Each feature's mean and standard deviation in training.
        threshold: The probability from which `predict` gives the positive class.
        settings, training: How it was fitted, and what happened.
        inference, bootstrap: Standard errors and intervals, which `summary` shows.
        encoding: How a table's columns become features; None for an array.
        history: The loss along the way. It is not saved.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.fit(X, y).predict_proba([[1], [8]]).round(2)
    array([0.24, 0.76])
    """

    coef: np.ndarray
    intercept: float
    feature_names: Sequence[str]
    labels: Labels
    mean: np.ndarray
    scale: np.ndarray
    settings: dict[str, Any]
    training: dict[str, Any]
    inference: Inference
    threshold: float = 0.5
    target: str | None = None
    encoding: "Encoding | None" = None
    bootstrap: dict[str, Any] | None = None
    history: History | None = None
    unreliable: list[int] = field(default_factory=list)  # features that others could stand in for
    population: "Population | None" = None  # of a table's training rows

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be from 0 to 1; got {self.threshold!r}.")
        object.__setattr__(self, "threshold", float(self.threshold))  # JSON takes no NumPy number

    @property
    def classes(self) -> tuple[Label, Label]:
        return self.labels.classes

    @property
    def positive(self) -> Label:
        return self.labels.positive

    @property
    def status(self) -> Status:
        if (name := self.training["status"].upper()) not in Status.__members__:
            raise InputError(f"The model's status, {name!r}, is unknown here. Upgrade jaxlr.")
        return Status[name]

    @property
    def converged(self) -> bool:
        return bool(is_converged(self.status))

    def _array_logits(self, X: Any) -> np.ndarray:
        encoding = self.encoding
        if encoding is not None and self.feature_names != [c.name for c in encoding.schema.columns]:
            raise InputError("This model encodes a table's columns by name, so pass a data frame.")
        X = as_matrix(X)
        if X.shape[1] != len(self.coef):
            raise InputError(
                f"The model takes {len(self.coef):,} columns, but X has {X.shape[1]:,}."
            )
        if is_jax(X):
            on_device, is_finite = _device_scores().logits(X, self.coef, self.intercept, self.mean)
            if is_finite:
                return on_device
        logits = linear_scores(X, self.coef, self.intercept)
        if not np.isfinite(logits).all():
            refuse_non_finite(X)
        return logits

    def score_table(self, X: Any) -> Scored:
        """A table's logits, with all that went into them. It neither warns nor checks shifts."""
        if self.encoding is None or not hasattr(X, "columns"):
            raise InputError("This needs a data frame, and a model that was fitted on one.")
        parsed, notes = self.encoding.read(X)
        with np.errstate(over="ignore", invalid="ignore"):
            effects = self.encoding.effects(self.encoding.inputs(parsed), self.coef)
            logits = parsed.whole_column(effects.sum(axis=0)) + self.intercept
        return Scored(_finite(logits), effects, parsed, notes)

    def logits_and_notes(self, X: Any) -> "tuple[np.ndarray, Notes | None]":
        """The logits before any offset and, for a table, counts of unseen and unreadable cells."""
        if self.encoding is not None and hasattr(X, "columns"):
            scored = self.score_table(X)
            return scored.logits, scored.notes
        return _finite(self._array_logits(X)), None

    def check_shifts(self, notes: "Notes", allow_shift: bool) -> None:
        """Refuse, or only warn of, columns that plainly differ from those of training."""
        if shifts := ". ".join(self.encoding.shifts(notes) if self.encoding else ()):
            if not allow_shift:
                raise InputError(
                    f"{shifts}. Give the units and codes of training, or train again. To score "
                    "regardless, give --allow-shift (allow_shift=True in Python)."
                )
            warnings.warn(f"{shifts}.", JaxlrWarning, stacklevel=3)

    def _offset(self, offset: Any, rows: int) -> np.ndarray | None:
        if offset is None and self.settings.get("has_offset"):
            raise InputError("The model was trained with an offset. Give each row's as offset.")
        return None if offset is None else as_offset(offset, rows)

    def _report(self, notes: "Notes", allow_shift: bool) -> None:
        self.check_shifts(notes, allow_shift)
        if notes:
            warnings.warn(". ".join(notes.lines()) + ".", JaxlrWarning, stacklevel=3)

    def decision_function(
        self, X: Any, offset: Any = None, *, allow_shift: bool = False
    ) -> np.ndarray:
        """Each row's logit, with its `offset`.

        A table's column on another scale is an error, unless `allow_shift`.
        """
        logits, notes = self.logits_and_notes(X)
        if (offset := self._offset(offset, len(logits))) is not None:
            logits = logits + offset.astype(logits.dtype)
        if notes is not None:
            self._report(notes, allow_shift)
        return logits

    def predict_proba(self, X: Any, offset: Any = None, *, allow_shift: bool = False) -> np.ndarray:
        """Each row's probability of the positive class."""
        logits = self.decision_function(X, offset, allow_shift=allow_shift)
        return _device_scores().probabilities(logits) if is_jax(logits) else probabilities(logits)

    def predict(self, X: Any, offset: Any = None, *, allow_shift: bool = False) -> np.ndarray:
        """Each row's label: the positive one where its probability reaches `threshold`."""
        logits = self.decision_function(X, offset, allow_shift=allow_shift)
        if is_jax(logits):
            return _device_scores().labels(logits, self.threshold, self.labels.decode([0, 1]))
        return self.labels.decode(decide(logits, self.threshold))

    def contributions(
        self, X: Any, offset: Any = None, *, allow_shift: bool = False
    ) -> "pd.DataFrame":
        """Each row's logit, split among the source columns and pairs.

        The first column, "(baseline)", is the mean logit of the training rows, and each other is
        how far a column or pair moves this row from there. An offset comes last, as "(offset)".
        A row sums to its logit.
        """
        from jaxlr.model.contributions import contributions

        if self.encoding is not None and hasattr(X, "columns"):
            _, effects, _, notes = self.score_table(X)
            self._report(notes, allow_shift)
        else:
            rows = len(self.logits_and_notes(X)[0])  # which checks X
            check_bytes(8 * rows * len(self.coef), "A table of contributions")
            effects = (np.asarray(as_matrix(X)) * self.coef).T
        index = X.index if hasattr(X, "iloc") else None
        return contributions(self, effects, self._offset(offset, effects.shape[1]), index)

    def drift(self, X: Any, offset: Any = None) -> "Drift":
        """How far a table's columns, and its mean probability, have moved since training."""
        from jaxlr.model.drift import Drift

        drift, scored = Drift(self), self.score_table(X)
        offset = self._offset(offset, len(scored.logits))
        drift.add(scored.parsed, probabilities(scored.logits + (0 if offset is None else offset)))
        return drift

    def to_sql(self, table: str, offset: str | None = None) -> str:
        """One SELECT of `table`'s columns, with `probability` and `prediction` added.

        `offset` names the table's column of offsets, if training did not.
        """
        from jaxlr.model.sql import to_sql

        return to_sql(self, table, offset)

    def summary(self) -> Summary:
        """Odds ratios by source column, strongest first, with inference where it is valid."""
        return Summary.of(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        model_file.write(path, {k: v for k, v in vars(self).items() if k != "history"})

    def __repr__(self) -> str:
        return (
            f"<Model: {len(self.coef):,} features, positive class {self.positive!r}, "
            f"loss {self.training['loss']:.6g}, {self.status.message}>"
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Open a file written by `Model.save`, or the model.json in a folder that training wrote.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.fit(X, y).save("model.json")
    >>> jaxlr.load("model.json").predict([[8]])
    array([1])
    """
    return Model(**model_file.read(path))
