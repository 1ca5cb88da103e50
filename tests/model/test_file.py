import json
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlr
from jaxlr import InputError, JaxlrWarning
from jaxlr.model.file import FORMAT_VERSION, _checksum

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "model-format-1.json"
TABLE = pd.DataFrame(
    {
        "月费": [20.5, 31, np.nan, 48, 52.25, np.nan, 75, np.nan, 33, 91],
        "plan": ["a", "b", "a", None, "b", "a", "b", "b", "a", "a"],
    }
)
LABELS = pd.Series(["no", "no", "yes", "no", "yes", "no", "yes", "yes", "no", "yes"], name="left")


def test_a_loaded_model_is_whole_and_predicts_bit_for_bit(tmp_path):
    model = replace(jaxlr.fit(TABLE, LABELS), threshold=np.float32(0.31))
    model.save(tmp_path / "model.json")
    loaded = jaxlr.load(tmp_path / "model.json")
    assert (loaded.predict_proba(TABLE) == model.predict_proba(TABLE)).all()
    assert (loaded.predict(TABLE) == model.predict(TABLE)).all()
    for name in vars(model).keys() - {"history", "encoding"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(model, name))
    assert [path.name for path in tmp_path.iterdir()] == ["model.json"]


def test_a_model_in_format_1_opens():
    model = jaxlr.load(FORMAT_1)
    assert model.feature_names == ["月费", "月费 (missing)", "plan=a", "plan=b", "plan=(missing)"]
    assert (model.positive, model.target, model.threshold) == ("yes", "left", 0.4)
    np.testing.assert_allclose(
        model.predict_proba(TABLE[:4]),
        [0.0647479581, 0.3602126028, 0.8013331254, 0.1195977441],
        rtol=1e-8,
    )
    assert "月费" in str(model.summary())


def test_the_fingerprint_tells_tables_apart():
    changed = TABLE.replace({91: 91.01})
    first, again, other = (
        jaxlr.fit(table, LABELS).training["fingerprint"] for table in (TABLE, TABLE, changed)
    )
    assert first == again != other


def test_reformatting_does_no_harm(tmp_path):
    text = json.dumps(json.loads(FORMAT_1.read_bytes()), sort_keys=True).replace(".0,", ",")
    (tmp_path / "m.json").write_text(text, encoding="utf-16")
    assert (jaxlr.load(tmp_path / "m.json").coef == jaxlr.load(FORMAT_1).coef).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "newer jaxlr"),
        ({"format": "other"}, "not a jaxlr model"),
        ({"intercept": 0.25}, "checksum"),
    ],
)
def test_a_newer_foreign_or_altered_file_is_refused(tmp_path, change, message):
    (tmp_path / "m.json").write_text(json.dumps(json.loads(FORMAT_1.read_bytes()) | change))
    with pytest.raises(InputError, match=message):
        jaxlr.load(tmp_path / "m.json")


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.floats(0, 1), st.integers(0, 300), st.binary(max_size=3))
def test_any_damage_gives_the_same_model_or_a_clear_error(tmp_path_factory, place, lost, put):
    whole, path = FORMAT_1.read_bytes(), tmp_path_factory.getbasetemp() / "damaged.json"
    start = int(place * len(whole))
    path.write_bytes(whole[:start] + put + whole[start + lost :])
    try:
        damaged = jaxlr.load(path)
    except InputError as error:
        assert "damaged.json" in str(error)
    else:
        assert (damaged.predict_proba(TABLE) == jaxlr.load(FORMAT_1).predict_proba(TABLE)).all()


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([*places(json.loads(FORMAT_1.read_bytes()))]),
    st.sampled_from([None, True, -1, 2.5, 10**400, float("nan"), "", "a", [], [[1]], {}, ...]),
)
def test_a_file_that_another_program_altered_works_or_is_refused(tmp_path_factory, place, value):
    record = holder = json.loads(FORMAT_1.read_bytes())
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    if value is ...:
        del holder[place[-1]]
    record.pop("checksum", None)
    path = tmp_path_factory.getbasetemp() / "altered.json"
    path.write_text(json.dumps(record | {"checksum": _checksum(record)}))
    with suppress(InputError), warnings.catch_warnings(action="ignore", category=JaxlrWarning):
        model = jaxlr.load(path)
        assert ((model.predict_proba(TABLE) >= 0) & (model.predict_proba(TABLE) <= 1)).all()
        assert set(model.predict(TABLE)) <= set(model.classes)
        assert repr(model.positive) in repr(model) and str(model.summary())


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def half_written(path, text, **_):
        path.write_bytes(text[:20].encode())
        raise OSError("disk full")

    (tmp_path / "m.json").write_bytes(b"old")
    monkeypatch.setattr(Path, "write_text", half_written)
    with pytest.raises(OSError, match="disk full"):
        jaxlr.load(FORMAT_1).save(tmp_path / "m.json")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
