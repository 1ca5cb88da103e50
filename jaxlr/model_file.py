"""The saved model: versioned JSON with a checksum. Its floats read back exactly."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxlr.assess.inference import Inference
from jaxlr.errors import InputError
from jaxlr.files import replacing, write_json
from jaxlr.solvers.solution import Status
from jaxlr.tables.labels import Labels
from jaxlr.version import __version__

FORMAT = "jaxlr-model"
FORMAT_VERSION = 1
_VECTORS = ("coef", "mean", "scale")
_PLAIN = ("feature_names", "intercept", "threshold", "target", "settings", "training", "bootstrap")


def _checksum(record: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file, or 1.0 becoming 1, does no harm."""
    values = json.loads(
        json.dumps(record), parse_int=float, parse_float=lambda text: float(text) + 0
    )
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def write(path: str | os.PathLike[str], fields: dict[str, Any]) -> None:
    encoding, labels = fields["encoding"], fields["labels"]
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "jaxlr_version": __version__,
        "classes": list(labels.classes),
        "positive": labels.positive,
        **{name: fields[name] for name in _PLAIN},
        **{name: fields[name].tolist() for name in _VECTORS},
        "inference": fields["inference"].to_dict(),
        "encoding": None if encoding is None else encoding.to_dict(),
    }
    record["checksum"] = _checksum(record)
    with replacing(path) as scratch:
        write_json(scratch, record)


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    if record.pop("checksum") != _checksum(record):
        raise ValueError("its contents do not match its checksum")
    fields = {name: record[name] for name in _PLAIN}
    fields |= {name: np.array(record[name], np.float64) for name in _VECTORS}
    fields["labels"] = Labels(tuple(record["classes"]), record["positive"])
    fields["inference"] = Inference(**record["inference"])
    if record["encoding"] is not None:
        from jaxlr.tables.encoding import Encoding

        fields["encoding"] = Encoding.from_dict(record["encoding"])
    if any(fields[name].shape != (len(fields["feature_names"]),) for name in _VECTORS):
        raise ValueError("its features and coefficients do not pair up")
    Status[fields["training"]["status"].upper()]
    return fields


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `Model`."""
    try:
        record = json.loads(Path(path).read_bytes())
        if not isinstance(record, dict) or record.get("format") != FORMAT:
            raise InputError(
                f"{path} is not a jaxlr model. Give the model.json that training wrote."
            )
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was saved by a newer jaxlr, in format {record['format_version']}; this "
                f"one reads up to format {FORMAT_VERSION}. Upgrade jaxlr."
            )
        return _fields(record)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is damaged or is not a jaxlr model ({type(error).__name__}: {error}). "
            "Restore it from a copy, or train the model again."
        ) from None
