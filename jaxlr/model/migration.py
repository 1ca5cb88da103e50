"""A model of format 1 or 2, brought to the current format as it is loaded."""

import math
from decimal import Decimal
from typing import Any

# Up to this deviation over mean, under two thirds of any column lie below a fortieth of its mean.
_MOST_VARIATION, _FAR_BELOW = 1.25, 40


def migrate(record: dict[str, Any]) -> None:
    record["unreliable"], record["population"] = [], None
    if record["encoding"] is not None:
        _migrate_table(record)


def _name_baseline(encoder: dict[str, Any]) -> None:
    """It was the level without a feature, if any. Counts and rates were not saved."""
    slots, suffixes = encoder["slots"], encoder["suffixes"]
    slot = min(slots)
    name = suffixes[0][1:] if slot == 0 else encoder["levels"][slots.index(slot)] or "(missing)"
    encoder |= {"reference": name, "reference_slot": slot, "rows": [], "rates": []}


def _migrate_table(record: dict[str, Any]) -> None:
    """Those formats read 12% as 12, and recorded no training range.

    Format 2 lists the columns that held percentages, and their coefficients are rescaled. Where
    it is not known whether a column did, that column goes on reading them as points.
    """
    from jaxlr.tables.levels import LevelReader  # It needs pandas, which arrays do without.

    encoding = record["encoding"]
    encoding["missing"], encoding["pairs"] = [], []
    origin = encoding["origin"]
    percentages = origin.pop("percent_signs", None)
    origin["sheet"] = None
    for column in encoding["columns"]:
        if percentages is None:  # Format 1 read the value that a sheet stores.
            in_points = origin["separator"] is not None or not origin["columns"]
        else:
            in_points = column["name"] not in percentages and column["kind"] == "category"
        column |= {"exact": False, "percent_points": in_points, "reference": None}
    used = (column["name"] for column in encoding["columns"] if not column["left_out"])
    feature = 0
    for name, encoder in zip(used, encoding["encoders"], strict=True):
        encoder |= {"units": [], "least_l2": []}
        is_percent = name in (percentages or ())
        if encoder["type"] == "Filled":
            if is_percent:
                encoder["fill"] /= 100
                _rescale(record, feature)
            sizes = _sizes(record["mean"][feature], record["scale"][feature])
            encoder |= {
                "sizes": sizes,
                "nonzero_share": 1.0,
                "blank_rows": None,
                "blank_rate": None,
            }
            feature += 1 + encoder["indicator"]
            continue
        # A level that is a number is known by its value, and "5-" was not yet one.
        found = LevelReader().places(encoder["levels"]).values()
        encoder["levels"] = [
            _share(value) if is_percent and rank == 0 else key for rank, value, key in found
        ]
        encoder["names"] = [level or "(missing)" for level in encoder["levels"]]
        if encoder["type"] == "Target":
            encoder |= {"rows": [], "rates": []}
            encoder["recurring_share"] = 0.0  # Not known, so unseen levels are only counted.
        else:
            _name_baseline(encoder)
        feature += len(encoder["suffixes"]) if encoder["type"] == "OneHot" else 1


def _share(points: float) -> str:
    from jaxlr.tables.frames import cell_text

    return cell_text(float(Decimal(repr(points)) / 100))


def _rescale(record: dict[str, Any], feature: int) -> None:
    """From points to shares."""
    record["coef"][feature] *= 100
    record["mean"][feature] /= 100
    record["scale"][feature] /= 100
    for estimates in (record["inference"], record["bootstrap"] or {}):
        for key in ("standard_errors", "lower", "upper"):
            if estimates.get(key):
                estimates[key][feature] *= 100


def _sizes(mean: float, deviation: float) -> list[float]:
    """A range so wide that no column with these moments lies mostly outside it."""
    low = abs(mean) / _FAR_BELOW if deviation <= _MOST_VARIATION * abs(mean) else 0.0
    typical = math.hypot(mean, deviation)
    return [low, typical, abs(mean) + 3 * deviation] if typical else []
