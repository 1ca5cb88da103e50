"""The saved model: versioned JSON with a checksum. Its floats read back exactly."""

import hashlib
import json
import math
import os
from base64 import b64decode, b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlr.assess.inference import Inference
from jaxlr.errors import InputError
from jaxlr.model.migration import migrate
from jaxlr.system.files import replacing, write_json
from jaxlr.system.limits import MAX_SPARSE_COLUMNS
from jaxlr.tables.labels import Labels
from jaxlr.tables.records import from_record
from jaxlr.tables.terms import numbered_names
from jaxlr.type_aliases import Json
from jaxlr.version import __version__

if TYPE_CHECKING:
    from jaxlr.model import Model

FORMAT = "jaxlr-model"
FORMAT_VERSION = 3
MODEL_NAME = "model.json"
_VECTORS = ("coef", "mean", "scale")
# The fields of a `Model` that JSON holds as they are.
_PLAIN = (
    "intercept",
    "threshold",
    "target",
    "settings",
    "training",
    "bootstrap",
    "unreliable",
)


def _checksum(record: dict[str, Any]) -> str:
    """Of the values alone, so that reformatting the file, or 1.0 becoming 1, does no harm."""
    values = json.loads(
        json.dumps(record), parse_int=float, parse_float=lambda text: float(text) + 0
    )
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _written_vectors(model: "Model") -> dict[str, Json]:
    """A very wide model keeps only the columns in use, as bytes: decimals would take seconds."""
    names, vectors = model.feature_names, {name: getattr(model, name) for name in _VECTORS}
    if isinstance(names, list):
        return {"feature_names": names} | {n: values.tolist() for n, values in vectors.items()}
    used = np.flatnonzero(np.logical_or.reduce([values != 0 for values in vectors.values()]))
    packed = {"columns": used.astype("<u4")} | {
        n: v[used].astype("<f8") for n, v in vectors.items()
    }
    return {"width": len(names)} | {n: b64encode(v.tobytes()).decode() for n, v in packed.items()}


def _read_vectors(record: dict[str, Any]) -> dict[str, Any]:
    if "width" not in record:
        vectors = {name: np.array(record[name], np.float64) for name in _VECTORS}
        return {"feature_names": record["feature_names"], **vectors}
    if (width := int(record["width"])) > MAX_SPARSE_COLUMNS:
        raise ValueError("it has too many columns")
    vectors, used = {name: np.zeros(width) for name in _VECTORS}, b64decode(record["columns"])
    for name, values in vectors.items():
        values[np.frombuffer(used, "<u4")] = np.frombuffer(b64decode(record[name]), "<f8")
    return {"feature_names": numbered_names(width), **vectors}


def write(path: str | os.PathLike[str], model: "Model") -> None:
    labels, population, encoding = model.labels, model.population, None
    if model.encoding is not None:
        from jaxlr.tables.saving import encoding_to_json  # It needs pandas.

        encoding = encoding_to_json(model.encoding)
    record = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "jaxlr_version": __version__,
        "classes": list(labels.classes),
        "positive": labels.positive,
        **{name: getattr(model, name) for name in _PLAIN},
        **_written_vectors(model),
        "inference": model.inference.to_dict(),
        "encoding": encoding,
        "population": None if population is None else vars(population),
    }
    record["checksum"] = _checksum(record)
    with replacing(path) as scratch:
        write_json(scratch, record)


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    if record.pop("checksum") != _checksum(record):
        raise ValueError("its contents do not match its checksum")
    if record["format_version"] < FORMAT_VERSION:
        migrate(record)
    fields = {name: record[name] for name in _PLAIN}
    fields |= _read_vectors(record)
    fields["labels"] = Labels(tuple(record["classes"]), record["positive"])
    fields["inference"] = Inference(**record["inference"])
    if record["encoding"] is not None:
        from jaxlr.tables.saving import encoding_from_json

        fields["encoding"] = encoding_from_json(record["encoding"])
    if record["population"] is not None:
        from jaxlr.tables.population import Population

        fields["population"] = from_record(Population, record["population"])
        fields["population"].check(fields["encoding"])
    _check(fields)
    return fields


def _check(fields: dict[str, Any]) -> None:
    """What another program, which can compute a checksum too, might get wrong."""
    names, encoding, labels = fields["feature_names"], fields.get("encoding"), fields["labels"]
    if any(fields[name].shape != (len(names),) for name in _VECTORS) or (
        encoding is not None and encoding.feature_names != names
    ):
        raise ValueError("its features and coefficients do not pair up")
    numbers = fields["intercept"], fields["training"]["loss"]
    if not (
        all(map(math.isfinite, numbers)) and np.isfinite([fields["coef"], fields["scale"]]).all()
    ):
        raise ValueError("a number is not finite")
    if len(set(labels.classes)) != 2 or {labels.negative, labels.positive} != set(labels.classes):
        raise ValueError("its positive class is not one of two classes")
    inference, bootstrap = fields["inference"], fields["bootstrap"]
    intervals = [bootstrap["lower"], bootstrap["upper"]] if bootstrap else []
    if not inference.withheld:
        intervals += [
            inference.standard_errors,
            inference.p_values,
            inference.lower,
            inference.upper,
        ]
    if any(len(each) < len(names) + fields["settings"]["fit_intercept"] for each in intervals):
        raise ValueError("its features and intervals do not pair up")
    kinds = [
        (fields["settings"]["fit_intercept"], bool),
        (fields["settings"].get("job", {}), dict),
        (fields["training"]["status"], str),
    ]
    if not all(isinstance(value, kind) for value, kind in kinds):
        raise ValueError("its settings or its record of training have the wrong type")
    if not 0 <= fields["threshold"] <= 1:
        raise ValueError("its threshold is not from 0 to 1")


def located(path: str | os.PathLike[str]) -> Path:
    return Path(path, MODEL_NAME) if Path(path).is_dir() else Path(path)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of a `Model`."""
    path = located(path)
    try:
        record = json.loads(path.read_bytes())
        is_model = isinstance(record, dict) and record.get("format") == FORMAT
        if is_model and record["format_version"] <= FORMAT_VERSION:
            return _fields(record)
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as e:
        raise InputError(
            f"{path} is damaged or is not a jaxlr model ({type(e).__name__}: {e}). Give the "
            f"{MODEL_NAME} that training wrote, restore it from a copy, or train again."
        ) from None
    if not is_model:
        raise InputError(f"{path} is not a jaxlr model. Give the {MODEL_NAME} that training wrote.")
    raise InputError(
        f"{path} was saved by a newer jaxlr, in format {record['format_version']}; this one reads "
        f"up to format {FORMAT_VERSION}. Upgrade jaxlr."
    )
