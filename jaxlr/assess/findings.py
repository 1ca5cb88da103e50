"""A finding, and how findings from several checks merge so that one cause gives one."""

from collections.abc import Iterable
from dataclasses import dataclass

_SYMPTOMS = ("huge_coefficients", "unstable")
_BAD_TRAINING = ("no_signal", "overfitting", *_SYMPTOMS)
# Every code, most urgent first, with the codes that it explains.
EXPLAINS: dict[str, tuple[str, ...]] = {
    "leakage": ("still_falling", *_SYMPTOMS),
    "code": ("no_signal", *_SYMPTOMS),
    "copies": (),
    "diverged": _BAD_TRAINING,
    "oscillating": _BAD_TRAINING,
    "flat": ("no_signal",),
    "no_signal": ("overfitting", *_SYMPTOMS),
    "separation": ("still_falling", *_SYMPTOMS),
    "overfitting": ("still_falling", *_SYMPTOMS),
    "still_falling": (),
    "collinear": _SYMPTOMS,
    "huge_coefficients": ("unstable",),
    "unstable": (),
    "imbalance": (),
    "missing": (),
}


@dataclass(frozen=True)
class Finding:
    code: str
    columns: tuple[str, ...]
    message: str  # the cause, then a remedy

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def _explains(cause: Finding, symptom: Finding) -> bool:
    if (cause.code, cause.columns) == (symptom.code, symptom.columns):
        return True
    if cause.code == "collinear" and not set(cause.columns) & set(symptom.columns):
        return False
    return symptom.code in EXPLAINS[cause.code]


def merge_findings(*groups: Iterable[Finding]) -> list[Finding]:
    """The most urgent first, without "converged" and without any that another explains."""
    problems = [finding for group in groups for finding in group if finding.code != "converged"]
    kept: list[Finding] = []
    for finding in sorted(problems, key=lambda each: list(EXPLAINS).index(each.code)):
        if not any(_explains(cause, finding) for cause in kept):
            kept.append(finding)
    return kept
