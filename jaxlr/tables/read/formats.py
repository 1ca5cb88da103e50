"""Which format a file has, by its first bytes."""

import re
from gzip import GzipFile
from io import BufferedReader
from pathlib import Path

from jaxlr.errors import InputError

TEXT, PARQUET, WORKBOOK = "text", "Parquet", "workbook"
_PANDAS = "Convert it: pandas.{}(FILE).to_csv('table.csv', index=False)."
_EXPORT = "Export the table from it as CSV or Parquet."
# For each format that is not read: the pattern of its first bytes, and what to do instead.
_UNREAD = {
    "a Stata file": (rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0", _PANDAS.format("read_stata")),
    "an SPSS file": (rb"\$FL[23]@", _PANDAS.format("read_spss")),
    "a SAS file": (rb"\0{12}\xc2\xea\x81|HEADER RECORD\*{7}", _PANDAS.format("read_sas")),
    "a Feather file": (rb"ARROW1\0", _PANDAS.format("read_feather")),
    "JSON": (
        rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:',
        _PANDAS.format("read_json") + " For JSON Lines, add lines=True.",
    ),
    "an ARFF file": (
        rb"(?i)(\s|%.*\n)*+@relation\s",
        "Convert it: pandas.DataFrame(scipy.io.arff.loadarff(FILE)[0]).to_parquet('t.parquet').",
    ),
    "in LIBSVM (svmlight) format": (
        rb"(#.*\n)*+[-+]?[\d.]+( qid:\d+)?([ \t]\d+:[-+.\deE]+)+[ \t]*([#\r\n]|[-\d:]*\Z)",
        "Load it with X, y = sklearn.datasets.load_svmlight_file(FILE), and call jaxlr.fit(X, y).",
    ),
    "a web page or XML": (rb"(?i)\s*<(\?xml|!doctype|html|table)\b", _EXPORT),
    "an R data file": (rb"RD[AX][23]\n|X\n\0\0\0", _EXPORT),
    "a NumPy, HDF5 or pickle file": (rb"\x93NUMPY|\x89HDF|\x80[\x02-\x05]", _EXPORT),
    "an SQLite database": (rb"SQLite format 3\0", _EXPORT),
    "packed with bzip2, xz or zstd": (rb"BZh\d1AY|\xfd7zXZ|\(\xb5/\xfd", "Unpack it first."),
}


def open_bytes(path: Path) -> GzipFile | BufferedReader:
    with path.open("rb") as file:
        is_zipped = file.read(2) == b"\x1f\x8b"
    return GzipFile(path) if is_zipped else path.open("rb")


def format_of(path: Path) -> str:
    """A format that cannot be read is refused by its name."""
    if path.exists() and not path.is_file():
        raise InputError("This is a folder or a pipe. Give the path of a table saved as a file.")
    with open_bytes(path) as file:
        head = file.read(2**16).removeprefix(b"\xef\xbb\xbf")
    for name, (pattern, remedy) in _UNREAD.items():
        if re.match(pattern, head):
            raise InputError(f"This is {name}, which jaxlr does not read. {remedy}")
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return WORKBOOK
    return PARQUET if head.startswith(b"PAR1") else TEXT
