"""A fitted model: predictions from it, and what is known about it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlr.assess.inference import Inference
from jaxlr.assess.metrics import decide, probabilities
from jaxlr.errors import InputError, warn
from jaxlr.kernels.arrays import is_jax
from jaxlr.kernels.matrices import as_matrix, as_offset, linear_scores, refuse_non_finite
from jaxlr.model import file as model_file
from jaxlr.model.summary import Summary
from jaxlr.solvers.solution import History, Status, is_converged
from jaxlr.system.limits import check_bytes
from jaxlr.tables.labels import Label, Labels
from jaxlr.type_aliases import PerColumn, PerRow

if TYPE_CHECKING:
    import pandas as pd

    from jaxlr.model.contributions import PartEffects
    from jaxlr.model.drift import Drift
    from jaxlr.tables.encoding import Encoding
    from jaxlr.tables.notes import Notes
    from jaxlr.tables.parsed import Parsed
    from jaxlr.tables.population import Population


def _device_scores() -> ModuleType:
    """Loaded only for a JAX array, since it imports JAX."""
    from jaxlr.kernels import device_scores

    return device_scores


class Scored(NamedTuple):
    """A table's logits, and what went into them."""

    logits: PerRow
    effects: "PartEffects"
    parsed: "Parsed"
    notes: "Notes"


def _finite(logits: PerRow) -> PerRow:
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
        labels, target: The two classes, and the name of their column if it had one.
        unreliable: The numbers of the features that other columns could stand in for.
        population: A table's training rows in brief, for `drift` and `contributions`.
        encoding: How a table's columns become features; None for an array.
        history: The loss along the way. It is not saved.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.fit(X, y).predict_proba([[1], [8]]).round(2)
    array([0.24, 0.76])
    """

    coef: PerColumn
    intercept: float
    feature_names: Sequence[str]
    labels: Labels
    mean: PerColumn
    scale: PerColumn
    settings: dict[str, Any]
    training: dict[str, Any]
    inference: Inference
    threshold: float = 0.5
    target: str | None = None
    encoding: "Encoding | None" = None
    bootstrap: dict[str, Any] | None = None
    history: History | None = None
    unreliable: list[int] = field(default_factory=list)
    population: "Population | None" = None

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise InputError(f"threshold must be from 0 to 1; got {self.threshold!r}.")
        object.__setattr__(self, "threshold", float(self.threshold))  # JSON takes no NumPy number

    @property
    def classes(self) -> tuple[Label, Label]:
        """The two labels."""
        return self.labels.classes

    @property
    def positive(self) -> Label:
        """The label whose probability the model gives."""
        return self.labels.positive

    @property
    def status(self) -> Status:
        """Why the solver stopped."""
        if (name := self.training["status"].upper()) not in Status.__members__:
            raise InputError(f"The model's status, {name!r}, is unknown here. Upgrade jaxlr.")
        return Status[name]

    @property
    def converged(self) -> bool:
        """Whether the solver met its tolerance."""
        return bool(is_converged(np.asarray(self.status)))

    def _array_logits(self, X: ArrayLike) -> PerRow:
        encoding = self.encoding
        if encoding is not None and self.feature_names != [c.name for c in encoding.schema.columns]:
            raise InputError("This model encodes a table's columns by name, so pass a data frame.")
        matrix = as_matrix(X)
        if (width := matrix.shape[1]) != len(self.coef):
            raise InputError(f"The model takes {len(self.coef):,} columns, but X has {width:,}.")
        if is_jax(matrix):
            logits, is_finite = _device_scores().logits(
                matrix, self.coef, self.intercept, self.mean
            )
            if is_finite:
                return logits
        logits = linear_scores(matrix, self.coef, self.intercept)
        if not np.isfinite(logits).all():
            refuse_non_finite(matrix)
        return logits

    def score_table(self, X: "pd.DataFrame") -> Scored:
        """A table's logits, with all that went into them. It neither warns nor checks shifts."""
        if self.encoding is None or not hasattr(X, "columns"):
            raise InputError("This needs a data frame, and a model that was fitted on one.")
        parsed, notes = self.encoding.read(X)
        with np.errstate(over="ignore", invalid="ignore"):
            effects = self.encoding.effects(self.encoding.inputs(parsed), self.coef)
            logits = parsed.whole_column(effects.sum(axis=0)) + self.intercept
        return Scored(_finite(logits), effects, parsed, notes)

    def logits_and_notes(self, X: ArrayLike) -> "tuple[PerRow, Notes | None]":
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
            warn(f"{shifts}.")

    def _offset(self, offset: ArrayLike | None, rows: int) -> PerRow | None:
        if offset is None and self.settings.get("has_offset"):
            raise InputError("The model was trained with an offset. Give each row's as offset.")
        return None if offset is None else as_offset(offset, rows)

    def _report(self, notes: "Notes", allow_shift: bool) -> None:
        self.check_shifts(notes, allow_shift)
        if notes:
            warn(". ".join(notes.lines()) + ".")

    def decision_function(
        self, X: ArrayLike, offset: ArrayLike | None = None, *, allow_shift: bool = False
    ) -> PerRow:
        """Each row's logit: the log of the odds of the positive class.

        Args:
            X: A matrix with the columns of training, or a data frame with those columns by name.
                A JAX array gives a JAX array, on its devices.
            offset: A known part of each row's logit. A model that was trained with one needs it.
            allow_shift: Whether to warn, and not to raise, if a table's column is on plainly
                another scale than in training.

        >>> import jaxlr
        >>> model = jaxlr.fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> model.decision_function([[0], [5]]).round(2)
        array([-1.01,  1.01])
        """
        logits, notes = self.logits_and_notes(X)
        if (known := self._offset(offset, len(logits))) is not None:
            logits = logits + known.astype(logits.dtype)
        if notes is not None:
            self._report(notes, allow_shift)
        return logits

    def predict_proba(
        self, X: ArrayLike, offset: ArrayLike | None = None, *, allow_shift: bool = False
    ) -> PerRow:
        """Each row's probability of the positive class, as one vector.

        Args:
            X, offset, allow_shift: As for `decision_function`.

        >>> import jaxlr
        >>> model = jaxlr.fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> model.predict_proba([[0], [5]]).round(2)
        array([0.27, 0.73])
        """
        logits = self.decision_function(X, offset, allow_shift=allow_shift)
        return _device_scores().probabilities(logits) if is_jax(logits) else probabilities(logits)

    def predict(
        self, X: ArrayLike, offset: ArrayLike | None = None, *, allow_shift: bool = False
    ) -> PerRow:
        """Each row's label: the positive one where its probability reaches `threshold`.

        Args:
            X, offset, allow_shift: As for `decision_function`.

        >>> import jaxlr
        >>> model = jaxlr.fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> model.predict([[0], [5]]).tolist()
        ['no', 'yes']
        """
        logits = self.decision_function(X, offset, allow_shift=allow_shift)
        if is_jax(logits):
            return _device_scores().labels(logits, self.threshold, self.labels.decode([0, 1]))
        return self.labels.decode(decide(logits, self.threshold))

    def contributions(
        self, X: ArrayLike, offset: ArrayLike | None = None, *, allow_shift: bool = False
    ) -> "pd.DataFrame":
        """Each row's logit, split among the source columns and pairs.

        Args:
            X, offset, allow_shift: As for `decision_function`.

        Returns:
            A data frame whose rows sum to their logits. The first column, "(baseline)", is the
            mean logit of the training rows, and each other is how far a column or pair moves this
            row from there. An offset comes last, as "(offset)".

        >>> import jaxlr
        >>> from jaxlr.tables.synthetic import churn_table
        >>> table = churn_table(1000)
        >>> X = table[["contract", "tenure_months"]]
        >>> model = jaxlr.fit(X, table.churn)
        >>> list(model.contributions(X))
        ['(baseline)', 'contract', 'tenure_months']
        """
        from jaxlr.model.contributions import contributions

        if self.encoding is not None and hasattr(X, "columns"):
            scored = self.score_table(X)
            effects = scored.effects
            self._report(scored.notes, allow_shift)
        else:
            logits, _ = self.logits_and_notes(X)  # which checks X
            check_bytes(8 * len(logits) * len(self.coef), "A table of contributions")
            effects = (np.asarray(as_matrix(X)) * self.coef).T
        index = getattr(X, "index", None) if hasattr(X, "iloc") else None
        return contributions(self, effects, self._offset(offset, effects.shape[1]), index)

    def drift(self, X: "pd.DataFrame", offset: ArrayLike | None = None) -> "Drift":
        """How far a table's columns, and its mean probability, have moved since training.

        Args:
            X: New rows, as a data frame.
            offset: As for `decision_function`.

        Returns:
            A `Drift`, which prints what has moved. `moved` names those columns, and `indices`
            has every column's population stability index.

        >>> import jaxlr
        >>> from jaxlr.tables.synthetic import churn_table
        >>> table = churn_table(1000)
        >>> X = table[["contract", "tenure_months"]]
        >>> model = jaxlr.fit(X, table.churn)
        >>> model.drift(X.assign(tenure_months=X.tenure_months + 20)).moved
        ['tenure_months']
        """
        from jaxlr.model.drift import Drift

        drift, scored = Drift(self), self.score_table(X)
        known = self._offset(offset, len(scored.logits))
        drift.add(scored.parsed, probabilities(scored.logits + (0 if known is None else known)))
        return drift

    def to_sql(self, table: str, offset: str | None = None) -> str:
        """One SELECT of `table`'s columns, with `probability` and `prediction` added.

        Args:
            table: The table's name in the database, such as "customers" or "sales.customers".
            offset: The name of its column of offsets, if training did not name one.

        >>> import jaxlr
        >>> model = jaxlr.fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> print(model.to_sql("sales.customers").splitlines()[-2].strip())
        FROM "sales"."customers" t
        """
        from jaxlr.model.sql import to_sql

        return to_sql(self, table, offset)

    def summary(self) -> Summary:
        """Odds ratios by source column, strongest first, with inference where it is valid.

        Returns:
            A `Summary`, which prints as a table and has a dict for each effect in `rows`.

        >>> import jaxlr
        >>> model = jaxlr.fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> row = model.summary().rows[0]
        >>> row["column"], row["effect"], round(row["odds_ratio"], 2)
        ('x0', 'per 1', 1.5)
        """
        return Summary.of(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, whole or not at all. `jaxlr.load` opens it.

        Args:
            path: The file to write, or to replace.

        >>> import jaxlr
        >>> model = jaxlr.fit([[1], [2], [3], [4]], ["no", "yes", "no", "yes"])
        >>> model.save("model.json")
        >>> jaxlr.load("model.json").classes
        ('no', 'yes')
        """
        model_file.write(path, self)

    def __repr__(self) -> str:
        return (
            f"<Model: {len(self.coef):,} features, positive class {self.positive!r}, "
            f"loss {self.training['loss']:.6g}, {self.status.message}>"
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Open a saved model, of this or any earlier format.

    Args:
        path: A file that `Model.save` wrote, or a folder that `jaxlr train` wrote.

    >>> import jaxlr
    >>> X, y = [[1], [2], [3], [4], [5], [6], [7], [8]], [0, 0, 1, 0, 1, 0, 1, 1]
    >>> jaxlr.fit(X, y).save("model.json")
    >>> jaxlr.load("model.json").predict([[8]])
    array([1])
    """
    return Model(**model_file.read(path))
