"""What a frame remembers of the file that it came from."""

import json
from dataclasses import asdict, dataclass, field

import pandas as pd

# Keys of `frame.attrs`: the file's layout, and a decimal mark that the user gave for scoring.
ORIGIN, GIVEN_DECIMAL = "jaxlr.origin", "decimal"


@dataclass(frozen=True)
class Origin:
    columns: list[str] = field(default_factory=list)
    has_header: bool = True
    separator: str | None = None
    encoding: str | None = None
    decimal_commas: list[str] = field(default_factory=list)
    # The columns that show any. None where that is not known, as in a model of format 1.
    percent_signs: list[str] | None = None

    @property
    def is_sheet(self) -> bool:
        return bool(self.columns) and self.separator is None

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Origin":
        return cls(**json.loads(frame.attrs.get(ORIGIN, "{}")))

    def stamp(self, frame: pd.DataFrame) -> pd.DataFrame:
        # One string, since pandas deep-copies attrs for every column it hands out.
        frame.attrs[ORIGIN] = json.dumps(asdict(self))
        return frame
