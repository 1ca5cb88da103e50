"""Text for a terminal."""

import io
import sys
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from jaxlr.assess.remedies import with_flags
from jaxlr.errors import JaxlrWarning
from jaxlr.report.names import METRICS, amount
from jaxlr.tables.text import aligned, printable

if TYPE_CHECKING:
    from jaxlr.jobs.results import Scores


class SafeForTerminal(io.TextIOBase):
    """Standard output, with control characters, and those that it cannot encode, spelled out."""

    def write(self, text: str) -> int:
        shown = "\n".join(map(printable, text.split("\n")))
        encoding = sys.stdout.encoding or "utf-8"  # a caller's StringIO has none
        return sys.stdout.write(shown.encode(encoding, "backslashreplace").decode(encoding))


def show(*parts: str) -> None:
    SafeForTerminal().write("\n".join(parts) + "\n")


def complain(kind: str, message: object) -> None:
    print(f"{kind}: {printable(with_flags(str(message)))}", file=sys.stderr, flush=True)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Collect the text of our own warnings, which are still shown as they come."""
    noted, show_warning = [], warnings.showwarning

    def note(message: Warning | str, category: type[Warning], *place: Any, **named: Any) -> None:
        if issubclass(category, JaxlrWarning):
            noted.append(with_flags(str(message)))
        show_warning(message, category, *place, **named)

    with warnings.catch_warnings():
        warnings.showwarning = note
        yield noted


def wrapped(text: str) -> str:
    """Indented, with flags kept whole."""
    return textwrap.fill(
        printable(text), 100, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False
    )


def metrics(scores: "Scores") -> str:
    """A line for each metric, with its interval."""
    lines = []
    for key, name in METRICS.items():
        value, interval = scores.get(key), scores["intervals"][key]
        note = "" if interval is None else f"95%: {interval[0]:.3f} to {interval[1]:.3f}"
        if key == "accuracy":
            note += f"; always guessing the commoner class: {scores['baseline_accuracy']:.3f}"
        lines.append([name, "undefined" if value is None else f"{value:.3f}", note])
    if cost := scores["cost"]:
        every, none = amount(cost["flagging_all"]), amount(cost["flagging_none"])
        note = f"flagging every row: {every}; flagging none: {none}"
        lines.append(["cost per row", amount(cost["per_row"]), note])
    return textwrap.indent(aligned(lines), "  ")
