"""What is wrong with the training rows, judged before any fit."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from jaxlr.assess import remedies
from jaxlr.assess.feature_scan import FeatureScan
from jaxlr.assess.findings import Finding, distinct
from jaxlr.assess.gram import (
    MAX_COLUMNS,
    linked_groups,
    null_groups,
    split_spectrum,
    weighted_gram,
)
from jaxlr.assess.intervals import independent_auc_interval
from jaxlr.assess.ranking import rank
from jaxlr.kernels.matrices import rows_at
from jaxlr.tables.text import listing
from jaxlr.type_aliases import DenseMatrix, PerRow

# Honest columns seldom reach these alone. Levels tie many rows, which lowers their AUC.
LEAKING_AUC_OF_VALUES, LEAKING_AUC_OF_LEVELS = 0.98, 0.95
LEAKING_AUC_LOWER_BOUND = 0.85  # of the 95% interval, so that a few rows prove nothing
LEAKAGE_ROWS_PER_CLASS = 4000  # give an AUC to within about 0.01
TELLING_ROWS = 20  # a pure group with fewer is separation in a corner, and not leakage
CORRELATED = 0.95  # inflates the variance of both effects tenfold
RARE_LEVEL_ROWS = 10  # rarer levels coincide by chance
CHANCE = 1e-3  # of a false alarm from one rule, over all the features
IMBALANCED_BELOW = 0.1  # where always guessing the commoner class looks 90% accurate
MISSING_FROM = 0.25  # of a column's cells; filling fewer seldom matters
_MOST_NAMED = 4  # cases in one message, which should stay a few lines long


class _PureGroup(NamedTuple):
    """The rows beyond some value of a feature, when all of them have one class."""

    feature: int
    description: str
    by_chance: bool
    is_complete: bool  # they are the whole class, so the feature alone parts the two
    is_telling: bool  # they are most of the rarer class, and not a handful


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _condition(scan: FeatureScan, feature: int, above: bool, edge: float) -> str:
    """The rows on one side of a feature, in the words of the column that it came from."""
    name, column = scan.names[feature], scan.sources[feature]
    if not scan.is_flag[feature]:
        return f"{name} {'>' if above else '<'} {edge:.6g}"
    verb = "is" if above else "is not"
    if name.startswith(f"{column}="):
        return f"{column} {verb} {name.removeprefix(f'{column}=')!r}"
    if name == f"{column} (missing)":
        return f"{column} {verb} missing"
    return f"{name} is {int(above)}"


def _pure_groups(scan: FeatureScan) -> list[_PureGroup]:
    """For each feature whose classes overlap in one value at most, its least likely pure side."""
    lows, highs, groups = scan.lows, scan.highs, []
    is_parted = (highs[0] <= lows[1]) | (highs[1] <= lows[0])
    for j in np.flatnonzero(is_parted & (lows.min(axis=0) < highs.max(axis=0))).tolist():
        sides = []
        for label, rows in enumerate(scan.class_rows):
            above = lows[label, j] >= highs[1 - label, j]
            edge = (highs if above else lows)[1 - label, j]
            count = scan.count_beyond(j, label, edge, above)
            log_chance = _log_choose(len(rows), count) - _log_choose(scan.rows, count)
            group = _PureGroup(
                j,
                f"all {count:,} rows where {_condition(scan, j, above, edge)} are "
                + ("positive" if label else "negative"),
                by_chance=log_chance > math.log(CHANCE / (2 * len(scan.names))),
                is_complete=count == len(rows),
                is_telling=count >= max(TELLING_ROWS, len(rows) / 2) and len(rows) < scan.rows / 2,
            )
            sides.append((log_chance, group))
        groups.append(min(sides)[1])
    return groups


def _held_out_level_rates(levels: PerRow, y: PerRow, weights: PerRow) -> PerRow:
    """The rate of each row's level in the other half of the rows, so that none memorises labels."""
    halves, weights = np.arange(len(y)) % 2, weights / weights.mean()
    cells, size = 2 * levels + halves, 2 * levels.max() + 2
    positives = np.bincount(cells, weights * y, size) + np.average(y, weights=weights)
    return (positives / (np.bincount(cells, weights, size) + 1))[cells ^ 1]


def _leakage(scan: FeatureScan, pure_groups: list[_PureGroup]) -> list[Finding]:
    # An AUC does not depend on the balance of the classes, so each is sampled on its own.
    rng = np.random.default_rng(0)
    rows = np.concatenate(
        [rng.choice(r, min(len(r), LEAKAGE_ROWS_PER_CLASS), replace=False) for r in scan.class_rows]
    )
    y, weights = scan.y[rows], scan.weights[rows]
    sample = rows_at(scan.X, rows)

    def evidence(scores: PerRow, cut: float, subject: str) -> list[str]:
        ranking = rank(y, scores, weights)
        auc = max(ranking.roc_auc(), 1 - ranking.roc_auc())
        ends = independent_auc_interval(ranking, y, weights) if auc >= cut else None
        if ends and max(ends[0], 1 - ends[1]) >= LEAKING_AUC_LOWER_BOUND:
            return [f"by {subject} alone, the AUC is {auc:.3f}"]
        return []

    telling = {group.feature: group.description for group in pure_groups if group.is_telling}
    findings = []
    for source, features in scan.features_by_source().items():
        flags, numbers = features[scan.is_flag[features]], features[~scan.is_flag[features]]
        found = []
        if len(flags):
            levels = (sample[:, flags] @ np.arange(1.0, len(flags) + 1)).astype(int)
            subject = "where it is missing" if len(numbers) else "its levels"
            found += evidence(
                _held_out_level_rates(levels, y, weights), LEAKING_AUC_OF_LEVELS, subject
            )
        for j in numbers:
            found += evidence(sample[:, j], LEAKING_AUC_OF_VALUES, "its values")
        if found := found + [telling[j] for j in features if j in telling]:
            message = (
                f"{source} gives the label away: {found[0]}. If it is recorded only once the "
                "outcome is known, drop it: until then the scores are too good to be true."
            )
            findings.append(Finding("leakage", (source,), message))
    return findings


def _first_few(cases: list[str]) -> str:
    return "; also ".join(cases[:_MOST_NAMED]) + ("; and so on" if cases[_MOST_NAMED:] else "")


def _separation(scan: FeatureScan, groups: list[_PureGroup], is_complete: bool) -> list[Finding]:
    groups = [g for g in groups if not g.by_chance or (is_complete and g.is_complete)]
    if not groups and not is_complete:
        return []
    is_complete = is_complete or any(group.is_complete for group in groups)
    how = _first_few([group.description for group in groups])
    message = (
        f"The classes are {'completely' if is_complete else 'partly'} separated: "
        f"{how or 'a combination of columns parts them without error'}. Check that no column "
        f"gives the label away. {remedies.FINITE_FIT}"
    )
    return [Finding("separation", distinct(scan.sources[g.feature] for g in groups), message)]


def _collinear(scan: FeatureScan, skipped: set[str]) -> list[Finding]:
    if len(scan.names) > MAX_COLUMNS:
        return []
    correlations, deviations = weighted_gram(scan.X, scan.weights).correlations()
    sources = np.array(scan.sources, dtype=object)
    ones = scan.sums.sum(axis=0)
    is_rare = scan.is_flag & (np.minimum(ones, scan.rows - ones) < RARE_LEVEL_ROWS)
    usable = (deviations > 0) & ~is_rare & np.array([name not in skipped for name in sources], bool)
    between_sources = (sources[:, None] != sources) & np.outer(usable, usable)

    # The levels of one column sum to one by design, so the commonest stands aside.
    for features in scan.features_by_source().values():
        if scan.is_flag[features].all() and ones[features].sum() == scan.rows:
            usable[features[ones[features].argmax()]] = False
    kept, exact = np.flatnonzero(usable), []
    if len(kept) < scan.rows - 1:  # wider than that, any columns are dependent
        spectrum = split_spectrum(correlations[np.ix_(kept, kept)])
        exact = [distinct(sources[kept[group]]) for group in null_groups(*spectrum)]
    exact = [group for group in exact if len(group) > 1]
    for group in exact:
        members = np.array([name in group for name in sources])
        between_sources[np.ix_(members, members)] = False

    # Among few rows, some pair correlates by chance: bound the tail of Fisher's z.
    z = math.sqrt(2 * math.log(max(between_sources.sum(), 1) / CHANCE))
    cut = max(CORRELATED, math.tanh(z / math.sqrt(max(scan.rows - 3, 1))))
    linked = linked_groups(between_sources & (np.abs(correlations) >= cut))
    close = [distinct(sources[group]) for group in linked]

    findings = []
    for groups, relation in [
        (exact, "repeat one another exactly, in whole or in some level"),
        (close, f"are correlated at {CORRELATED} or more"),
    ]:
        if groups:
            named = _first_few([listing(group) for group in dict.fromkeys(groups)])
            message = (
                f"These columns {relation}: {named}. Predictions are unharmed, but their "
                "effects cannot be read one by one. To read them, keep one column of each group."
            )
            columns = distinct(name for group in groups for name in group)
            findings.append(Finding("collinear", columns, message))
    return findings


def data_findings(
    X: DenseMatrix,
    y: PerRow,
    weights: PerRow | None,
    feature_names: Sequence[str],
    sources: Sequence[str],
    missing_rates: Mapping[str, float] | None = None,
    *,
    completely_separated: bool = False,
) -> list[Finding]:
    """Leakage, separation, collinearity, imbalance and missing cells.

    X is the encoded matrix, not standardised, with rows of both classes. Feature j came from the
    table's column `sources[j]`. A leaking column is reported once, and for nothing else.
    """
    y = np.asarray(y, bool)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, np.float64)
    scan = FeatureScan.of(X, y, weights, feature_names, sources)
    pure_groups = _pure_groups(scan)
    findings = _leakage(scan, pure_groups)
    leaking = {finding.columns[0] for finding in findings}
    pure_groups = [group for group in pure_groups if scan.sources[group.feature] not in leaking]
    findings += _separation(scan, pure_groups, completely_separated and not leaking)
    findings += _collinear(scan, leaking)

    positive_rate = float(np.average(y, weights=weights))
    if (rarer := min(positive_rate, 1 - positive_rate)) < IMBALANCED_BELOW:
        whole = "rows are" if np.ptp(weights) == 0 else "the weight is"
        message = (
            f"Only {rarer:.2%} of {whole} {'positive' if positive_rate < 0.5 else 'negative'}, "
            f"so always guessing the other class is {1 - rarer:.2%} accurate. Judge by precision, "
            f"recall and lift. {remedies.THRESHOLD_RULE}"
        )
        findings.append(Finding("imbalance", (), message))
    rates = missing_rates or {}
    if sparse := [name for name in rates if rates[name] >= MISSING_FROM and name not in leaking]:
        shares = _first_few([f"{name!r} ({rates[name]:.0%} of rows)" for name in sparse])
        message = (
            f"Many cells are missing in {shares}, which tells the model little about those rows. "
            "Find out why, or drop such a column."
        )
        findings.append(Finding("missing", tuple(sparse), message))
    return findings
