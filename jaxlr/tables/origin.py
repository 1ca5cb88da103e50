"""What a frame remembers of the file that it came from."""

import json
from dataclasses import asdict, dataclass, field

import pandas as pd

from jaxlr.tables.text import printable

# Keys of `frame.attrs`: the file's layout, and a decimal mark that the user gave for scoring.
ORIGIN, GIVEN_DECIMAL = "jaxlr.origin", "decimal"


@dataclass(frozen=True)
class Origin:
    columns: list[str] = field(default_factory=list)
    has_header: bool = True
    separator: str | None = None
    encoding: str | None = None
    decimal_commas: list[str] = field(default_factory=list)
    sheet: str | None = None  # if it was chosen among several

    @property
    def legacy_encoding(self) -> str | None:
        return None if (self.encoding or "").lower().startswith("utf") else self.encoding

    def notes(self) -> list[str]:
        """The guesses that the user may have to overrule."""
        notes = []
        if self.legacy_encoding:
            notes.append(f"Read as {self.encoding} text; if it looks garbled, give --encoding")
        if self.sheet:
            notes.append(f"Read sheet {self.sheet!r}, the tallest; for another, give --sheet")
        return list(map(printable, notes))

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Origin":
        return cls(**json.loads(frame.attrs.get(ORIGIN, "{}")))

    def stamp(self, frame: pd.DataFrame) -> pd.DataFrame:
        # One string, since pandas deep-copies attrs for every column it hands out.
        frame.attrs[ORIGIN] = json.dumps(asdict(self))
        return frame
