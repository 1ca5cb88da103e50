"""Draw the headline chart: first calls of the float32 sweeps, jaxlr beside its peers."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from bench.timing import RESULTS, Row, rounded, size

# Mid tones on a clear background, which read on light and on dark pages.
_INK, _OURS, _THEIRS = "#787f88", "#2f81f7", "#9aa1a9"
_STYLE = {"text.color": _INK, "ytick.color": _INK, "svg.fonttype": "none", "svg.hashsalt": "jaxlr"}
_TITLE = "Cross-validating 5 folds x 20 penalties: the first call, at equal accuracy"


def _label(row: Row) -> str:
    if row["first s"] is None:
        return f"over {row['over s']:g} s"
    ratio = f"  ({rounded(row['first, times ours'], 2):g}x)" * (row["library"] != "jaxlr")
    return f"{rounded(row['first s'], 2):g} s{ratio}"


def draw(rows: list[Row], path: Path) -> None:
    """One panel for each size, on a linear scale of its own."""
    sizes = list(dict.fromkeys(row["size"] for row in rows))
    lines = -(-len(sizes) // 2)
    figure = Figure(figsize=(8, 0.4 + 1.35 * lines), layout="constrained")
    for index, shape in enumerate(sizes):
        shown = [row for row in rows if row["size"] == shape]
        times = [row["first s"] or row["over s"] for row in shown]
        axes = figure.add_subplot(lines, 2, index + 1, frameon=False, xticks=[])
        bars = axes.barh([row["library"] for row in shown], times, height=0.7)
        for bar, row in zip(bars, shown, strict=True):
            bar.set(color=_OURS if row["library"] == "jaxlr" else _THEIRS, fill=row["first s"])
        ours, *_ = axes.bar_label(bars, [_label(row) for row in shown], padding=4)
        for text in (ours, axes.get_yticklabels()[0]):
            text.set(color=_OURS, weight="bold")
        axes.set_title("{:,} rows x {:,} columns".format(*size(shape)), loc="left", size=10)
        axes.set_xlim(0, 1.5 * max(times))
        axes.tick_params(length=0)
        axes.invert_yaxis()
    figure.suptitle(_TITLE, size=11, weight="bold")
    figure.savefig(path, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS / "race.json")
    parser.add_argument("--out", type=Path, default=Path("docs/headline.svg"))
    flags = parser.parse_args()
    rows = [
        row
        for row in json.loads(flags.results.read_text())["rows"]
        if (row["job"], row["data"], row["dtype"]) == ("sweep", "plain", "float32")
        and not row["library"].startswith("jaxlr,")
        and (row["first s"] or row["over s"])
    ]
    if not rows:
        parser.error(f"{flags.results} has no float32 sweep. Run `python -m bench` first.")
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        draw(rows, flags.out)


if __name__ == "__main__":
    main()
