"""What a reader needs first: whether to trust the model, what it is worth, and what to do next.

The page and the terminal both show these sentences.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

from jaxlr.assess.remedies import DEFAULT_SOLVER, FINITE_FIT
from jaxlr.report.drivers import drivers
from jaxlr.report.names import amount, flagged_share, percent, quoted, whole

if TYPE_CHECKING:
    from jaxlr.jobs.results import RunRecord, Scores

Tone = Literal["bad", "fair", "good"]

_FAILED_TRAINING = "Do not use this model of {}: its training failed."
_NO_OPTIMUM = "Do not use this model of {} yet: its fit has no optimum."
_STOPPED_SHORT = "Do not use this model of {} yet: its training stopped far from the optimum."
_ALARMS = {
    "leakage": "Do not trust this model of {} yet: a column seems to give the answer away.",
    "diverged": _FAILED_TRAINING,
    "oscillating": _FAILED_TRAINING,
    "flat": _FAILED_TRAINING,
    "no_signal": "Do not use this model of {}: it is not clearly better than guessing.",
}
# These leave the predictions and their scores sound; separation does so only with a finite fit.
_HARMLESS = ("collinear", "imbalance", "missing", "separation")
_FAR_ABOVE_OPTIMUM = 0.1  # as a share of the least loss: ten times what earns a warning
_GRADES = {0.9: "very well", 0.8: "well", 0.7: "fairly well", 0.0: "only weakly"}  # by ROC AUC
_USEFUL_AUC = 0.7  # the usual floor of an acceptable ranking
_DRIFT = 0.1  # in the share flagged: less would upset few plans
_DRIVERS = 3  # as many as fit the first screen


class Concern(NamedTuple):
    """A finding or a warning. One that rules the model out has an `alarm` to head the page."""

    tone: Tone
    name: str
    message: str
    alarm: str | None = None


class Overview(NamedTuple):
    tone: Tone
    headline: str
    basis: str
    worth: list[str]
    steps: list[str]
    command: str | None  # the one to run next
    drivers: list[tuple[str, str]]
    concerns: list[Concern]  # the gravest first


def _stopped_short(record: RunRecord) -> bool:
    loss, least = record["model"]["loss"], record["model"]["optimum_loss"]
    is_far = least is not None and loss > least * (1 + _FAR_ABOVE_OPTIMUM)
    return is_far and not record["settings"]["patience"]  # which stops early on purpose


def _failures(record: RunRecord) -> list[Concern]:
    """What the last fit's own outcome rules out, under the code of the finding that says more."""
    if record["model"]["separated"]:
        message = f"The classes are separated, in whole or in part. {FINITE_FIT.flags}"
        return [Concern("bad", "separation", message, _NO_OPTIMUM)]
    if _stopped_short(record):
        message = f"The loss ended far above its minimum. {DEFAULT_SOLVER.flags}"
        return [Concern("bad", "still_falling", message, _STOPPED_SHORT)]
    return []


def _threshold_drift(record: RunRecord) -> list[Concern]:
    """The threshold was chosen on the splits' models and rows, and may not suit the last fit's."""
    if not (test := record["test"]):
        return []
    meant, flagged = flagged_share(record["out_of_fold"]), flagged_share(test)
    by_chance = 2 / math.sqrt(test["rows"])  # at least four standard errors of a share
    if abs(flagged - meant) <= max(_DRIFT, by_chance):
        return []
    message = (
        f"The threshold flags {percent(meant)} of {whole(record)} in validation, but "
        f"{percent(flagged)} in the test. Either the test rows differ from the rest, or so strong "
        "a penalty leaves all probabilities nearly equal. Act on rows in order of probability."
    )
    return [Concern("fair", "threshold", message)]


def _concerns(record: RunRecord) -> list[Concern]:
    failures, concerns = _failures(record), []
    alarms = _ALARMS | {failure.name: failure.alarm for failure in failures}
    for finding in record["findings"]:
        code = finding["code"]
        tone: Tone = "bad" if code in alarms else "good" if code in _HARMLESS else "fair"
        concerns.append(Concern(tone, code, finding["message"], alarms.get(code)))
    if not any(concern.alarm for concern in concerns):
        concerns += failures
    concerns += _threshold_drift(record)
    concerns += [Concern("fair", "warning", message) for message in record["warnings"]]
    return sorted(concerns, key=lambda concern: ("bad", "fair", "good").index(concern.tone))


def _grade(record: RunRecord, scores: Scores) -> tuple[Tone, str, list[str]]:
    """By the scores alone: the tone, the headline with a place for the target, and any step."""
    more_rows = ["Train on more rows, or with a larger --test-share, before relying on it."]
    if scores["roc_auc"] is None:
        headline = "This model of {} cannot be judged: the rows that scored it are of one class."
        return "fair", headline, more_rows
    least, _ = scores["intervals"]["roc_auc"] or (0, 1)
    if least <= 0.5:
        return "fair", "This model of {} is unproven: its score could be luck.", more_rows
    # A few lucky test rows must not earn a grade that validation does not support.
    auc = min(scores["roc_auc"], record["out_of_fold"]["roc_auc"] or 1)
    grade = next(words for floor, words in _GRADES.items() if auc >= floor)
    headline = f"The model predicts {{}} {grade}."
    if auc < _USEFUL_AUC:
        is_given = any(record["settings"]["l1"] + record["settings"]["l2"])
        other = ", or try a weaker penalty" if is_given else ""
        return "fair", headline, [f"To do better, look for more telling columns{other}."]
    return "good", headline, []


def _basis(record: RunRecord, scores: Scores) -> str:
    aim = f"It tells {quoted(record['positive'])} from {quoted(record['negative'])}"
    if record["test"]:
        return f"{aim}, and was scored on {scores['rows']:,} test rows that it had never seen."
    return (
        f"{aim}. No test rows were set aside, so it was scored on the {scores['rows']:,} "
        "validation rows that also chose its settings, which is a little optimistic."
    )


def _below_guessing(record: RunRecord, scores: Scores) -> str:
    commoner = record["positive"] if scores["positive_rate"] > 0.5 else record["negative"]
    return (
        f"Its accuracy, {scores['accuracy']:.1%}, is below the {scores['baseline_accuracy']:.1%} "
        f"of always guessing {quoted(commoner)}, a guess that tells no rows apart. The threshold "
        "was chosen for the best F1; --costs 1 1 chooses for accuracy."
    )


def _worth(record: RunRecord, scores: Scores) -> list[str]:
    of, sentences = whole(record), []
    everything, cases = "rows", f"the {quoted(record['positive'])} rows"
    if of == "weight":
        everything, cases = "the weight", f"the weight of {cases}"
    tenth = scores["lift"][0]
    if scores["roc_auc"] is not None and tenth["captured"] is not None:
        sentences.append(
            f"Acting on the likeliest 10% of {everything} reaches {percent(tenth['captured'])} of "
            f"{cases}, {tenth['lift']:.1f} times what chance would."
        )
    if scores["precision"] is None:
        sentences.append("At its threshold it flags no row.")
    elif scores["recall"] is not None:
        sentences.append(
            f"At its threshold it flags {percent(flagged_share(scores))} of {everything} and "
            f"catches {percent(scores['recall'])} of {cases}. The rate of "
            f"{quoted(record['positive'])} is {percent(scores['precision'])} in the flagged rows, "
            f"against {percent(scores['positive_rate'])} overall."
        )
    if cost := scores["cost"]:
        sentences.append(
            f"Its mistakes cost {amount(cost['per_row'])} a "
            f"{'row' if of == 'rows' else 'unit of weight'}, against "
            f"{amount(cost['flagging_all'])} for flagging every row and "
            f"{amount(cost['flagging_none'])} for flagging none."
        )
    # Whoever chose a rule for the threshold did not ask for accuracy.
    if "best" in record["threshold_rule"] and scores["accuracy"] < scores["baseline_accuracy"]:
        sentences.append(_below_guessing(record, scores))
    return sentences


def _drivers(record: RunRecord) -> list[tuple[str, str]]:
    doubt = "Other columns overlap with it, so its own effect is uncertain."
    return [
        (each.column, f"{each.observed} {doubt if each.unreliable else each.effect}".strip())
        for each in drivers(record, _DRIVERS)
    ]


def overview(record: RunRecord) -> Overview:
    scores, target = record["test"] or record["out_of_fold"], quoted(record["target"])
    concerns, basis = _concerns(record), _basis(record, scores)
    if concerns and (alarm := concerns[0].alarm):
        steps = [concerns[0].message, "Then train again. Until then, quote none of its figures."]
        return Overview("bad", alarm.format(target), basis, [], steps, None, [], concerns)
    tone, headline, steps = _grade(record, scores)
    steps = [*record["advice"], *steps]  # what is known to help comes before what might
    if doubts := [concern for concern in concerns if concern.tone == "fair"]:
        if tone == "good":
            tone, headline = "fair", f"{headline} But check the findings first."
        rest = ["Then check the rest, under Findings."] if len(doubts) > 1 else []
        steps = [f"Check this first: {doubts[0].message}", *rest, *steps]
    if "best" in record["threshold_rule"]:
        steps.append(
            "To suit the threshold to a budget, train with --top-share; to suit it to what "
            "mistakes cost, with --costs."
        )
    worth, command = _worth(record, scores), record["commands"]["predict"]
    return Overview(
        tone, headline.format(target), basis, worth, steps, command, _drivers(record), concerns
    )
