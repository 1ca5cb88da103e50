"""What `jaxlr train` prints: the verdict first, then the evidence, and the next command last."""

import textwrap

from jaxlr.cli import printing
from jaxlr.jobs.results import RunRecord
from jaxlr.model import summary
from jaxlr.report import choice
from jaxlr.report.names import METRICS, by_weight, positive_share, threshold_rule, whole
from jaxlr.report.overview import Overview, overview
from jaxlr.tables.text import printable

_STRONGEST = 12  # effects, which leaves the verdict and the next step on one tall screen


def _block(heading: str, *sentences: str) -> str:
    return "\n".join([heading, *map(printing.wrapped, sentences)]) if sentences else heading


def _reading(record: RunRecord) -> str:
    unlabelled = record["rows_without_label"]
    left_out = f" ({unlabelled:,} without a label left out)" if unlabelled else ""
    heading = (
        f"{record['rows']:,} labelled rows{left_out}; positive class {record['positive']!r} "
        f"({positive_share(record)}) in {record['target']!r}"
    )
    return _block(heading, *record["reading"])


def _validation(record: RunRecord) -> str:
    scores = []
    for key in ("roc_auc", "log_loss"):
        if (spread := record["validation"]["metrics"][key])["mean"] is not None:
            deviation = "" if spread["deviation"] is None else f" +/- {spread['deviation']:.3f}"
            scores.append(f"{METRICS[key]} {spread['mean']:.3f}{deviation}")
    rule = threshold_rule(record["threshold_rule"], whole(record))
    heading, *sentences = choice.sentences(record)
    threshold = f"Threshold {record['threshold']}, for {rule}"
    return _block(heading.removesuffix("."), " ".join(sentences), "; ".join(scores), threshold)


def _test(record: RunRecord) -> str:
    if not (test := record["test"]):
        return ""
    heading = f"Test on {test['rows']:,} rows that were set aside"
    return f"{heading}{by_weight(record['settings']['weight'])}\n{printing.metrics(test)}"


def _effects(record: RunRecord) -> str:
    if not (rows := [row for row in record["coefficients"] if row["influence"]][:_STRONGEST]):
        return ""
    heading = "Strongest effects, each with other columns held fixed"
    heading += "; rates are of weight" if record["settings"]["weight"] else ""
    lines = [heading, textwrap.indent(summary.table(rows), "  ")]
    if any(row["unreliable"] for row in rows):
        lines.append(printing.wrapped(summary.UNRELIABLE))
    return "\n".join(lines)


def _findings(record: RunRecord, judged: Overview) -> list[str]:
    said = [(each.tone, f"{each.name}: {each.message}") for each in judged.concerns]
    groups = {
        "Findings": [text for tone, text in said if tone != "good"],
        "Notes": [text for tone, text in said if tone == "good"],
    }
    blocks = [_block(heading, *texts) for heading, texts in groups.items() if texts]
    return blocks or ["No findings."]


def _next(judged: Overview) -> str:
    if judged.command is None:
        # The first step is the gravest finding, which stands just above.
        return _block("Next", "Deal with the first finding above.", *judged.steps[1:])
    # Not wrapped, so that it can be pasted.
    return f"{_block('Next', *judged.steps, 'Score new rows with:')}\n    {judged.command}"


def training_summary(record: RunRecord, wrote: str) -> str:
    judged = overview(record)
    blocks = [
        _block(printable(judged.headline), judged.basis, *judged.worth),
        _reading(record),
        _validation(record),
        _test(record),
        _effects(record),
        *_findings(record, judged),
        f"Trained on {record['device']} in {record['seconds']:.1f} s. {wrote}",
        _next(judged),
    ]
    return "\n\n".join(filter(None, blocks))
