"""A fitted model: predictions from it, and what is known about it."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr import model_file
from jaxlr.assess.inference import Inference
from jaxlr.assess.metrics import decide, probabilities
from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.kernels.arrays import is_jax
from jaxlr.matrices import as_matrix, as_offset, linear_scores, refuse_non_finite
from jaxlr.solvers.solution import History, Status, is_converged
from jaxlr.summary import Summary
from jaxlr.tables.hosts import own_rows
from jaxlr.tables.labels import Label, Labels

if TYPE_CHECKING:
    from jaxlr.tables.encoding import Encoding, Notes


def _device_scores() -> Any:
    """Loaded only for a JAX array, since it imports JAX."""
    from jaxlr.kernels import device_scores

    return device_scores


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Coefficients are in the units of the input; `mean` and `scale` describe its columns.

    `settings` says how it was fitted, and `training` what happened. `history` is not saved.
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

    def logits_and_notes(self, X: Any) -> "tuple[np.ndarray, Notes | None]":
        """The logits before any offset and, for a table, counts of unseen and unreadable cells."""
        if self.encoding is not None and hasattr(X, "columns"):
            matrix, notes = self.encoding.transform(X)
            own, hosts = own_rows(matrix)
            # Not BLAS, whose threads would spin on every core while the next chunk is parsed.
            logits = hosts.concatenate(np.einsum("ij,j", own, self.coef)) + self.intercept
        else:
            logits, notes = self._array_logits(X), None
        if not (is_jax(logits) or np.isfinite(logits).all()):
            raise InputError("X holds values so large that their logits overflow.")
        return logits, notes

    def check_shifts(self, notes: "Notes", allow_shift: bool) -> None:
        """Refuse, or only warn of, columns that plainly differ from those of training."""
        if shifts := ". ".join(self.encoding.shifts(notes) if self.encoding else ()):
            if not allow_shift:
                raise InputError(
                    f"{shifts}. Give the units and codes of training, or train again. To score "
                    "regardless, give --allow-shift (allow_shift=True in Python)."
                )
            warnings.warn(f"{shifts}.", JaxlrWarning, stacklevel=3)

    def decision_function(
        self, X: Any, offset: Any = None, *, allow_shift: bool = False
    ) -> np.ndarray:
        """Each row's logit, with its `offset`.

        A table's column on another scale is an error, unless `allow_shift`.
        """
        if offset is None and self.settings.get("has_offset"):
            raise InputError("The model was trained with an offset. Give each row's as offset.")
        logits, notes = self.logits_and_notes(X)
        if offset is not None:
            logits = logits + as_offset(offset, len(logits)).astype(logits.dtype)
        if notes is not None:
            self.check_shifts(notes, allow_shift)
        if notes:
            warnings.warn(". ".join(notes.lines()) + ".", JaxlrWarning, stacklevel=2)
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
    """Open a file written by `Model.save`, or the model.json in a folder that training wrote."""
    return Model(**model_file.read(path))
