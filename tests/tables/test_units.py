"""Percentages and date-like numbers mean the same in every file, and a change of units stops."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxlr.errors import InputError
from jaxlr.tables import levels
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.read import read_chunks, read_parts, read_table
from jaxlr.tables.saving import encoding_from_json, encoding_to_json
from jaxlr.tables.schema import Column
from jaxlr.tables.schema_inference import infer_schema

POINTS, SHARES = [12, 7, 0.5, 33.125], [0.12, 0.07, 0.005, 0.33125]
Y = np.array([0, 1, 0, 1])
RNG = np.random.default_rng(0)
SHAPES = {
    "centred": RNG.normal(size=4000),
    "ages": RNG.uniform(18, 80, 4000),
    "skewed": RNG.lognormal(3, 1.2, 4000),
    "mostly zero": RNG.exponential(50, 4000) * (RNG.random(4000) < 0.1),
    "flag": (RNG.random(4000) < 0.3) * 1.0,
}


def sheet(path, values=SHARES, form="0%"):
    book = openpyxl.Workbook()
    page = book.create_sheet("data")
    page["AB3"], page["AC3"] = "rate", "x"
    for row, value in enumerate(values, 4):
        page[f"AB{row}"], page[f"AC{row}"] = value, row % 2
        page[f"AB{row}"].number_format = form
    book.save(path)
    return path


def text(path, values=POINTS, sign="%"):
    path.write_text("rate,x\n" + "".join(f"{v}{sign},{i % 2}\n" for i, v in enumerate(values)))
    return path


def trained(frame):
    y = np.arange(len(frame)) % 2
    return encoding_from_json(encoding_to_json(Encoding.fit(infer_schema(frame).parse(frame), y)))


def rates(encoding, path):
    return [v for chunk in read_chunks(path, encoding) for v in encoding.transform(chunk)[0][:, 0]]


def shifts(old, new):
    encoding = trained(pd.DataFrame({"x": old}))
    return encoding.shifts(encoding.transform(pd.DataFrame({"x": new}))[1])


@pytest.mark.parametrize("form", ["0%", "0.0%;[Red]-0.0%", '0.00"%"', "General"])
def test_a_cell_is_its_value_whatever_its_format(tmp_path, form):
    assert read_table(sheet(tmp_path / "t.xlsx", form=form)).rate.tolist() == SHARES


def test_a_percentage_is_the_same_number_in_every_file_whichever_trained(tmp_path):
    pd.DataFrame({"rate": SHARES, "x": Y}).to_parquet(parquet := tmp_path / "t.parquet")
    mixed = text(tmp_path / "mixed.csv", ["12%", "7 %", 0.005, "3.3125e1%"], "")
    bare = text(tmp_path / "bare.csv", SHARES, "")
    paths = sheet(tmp_path / "t.xlsx"), text(tmp_path / "t.csv"), parquet, mixed, bare
    for encoding in (trained(read_table(path)) for path in paths):
        assert [rates(encoding, path) for path in paths] == [SHARES] * 5
    assert read_parts(paths, None).rate.tolist() == SHARES * 5


def test_a_sheet_formatted_only_in_part_has_one_scale(tmp_path):
    book = openpyxl.load_workbook(path := sheet(tmp_path / "t.xlsx"))
    book["data"]["AB4"].number_format = book["data"]["AB7"].number_format = "General"
    book.save(path)
    assert read_table(path).rate.tolist() == SHARES


def test_points_that_lost_their_sign_among_percentages_are_refused(tmp_path):
    with pytest.raises(InputError, match="line 3: '7' has no percent sign"):
        read_table(text(tmp_path / "t.csv", ["12%", "7", "9%"], ""))


@pytest.mark.parametrize("factor", [1000, 100, 0.01, 0.001])
@pytest.mark.parametrize("shape", SHAPES)
def test_other_units_are_noticed(shape, factor):
    old, new = np.split(SHAPES[shape], 2)
    old = np.append(old, [1e9, np.nan])
    (line,) = shifts(old, new * factor)
    assert "'x' is on another scale" in line
    assert ("larger" if factor > 1 else "smaller") in line


@pytest.mark.parametrize("shape", SHAPES)
def test_ordinary_shifts_an_outlier_and_a_single_row_are_not(shape):
    old, new = np.split(SHAPES[shape], 2)
    ordered = np.sort(new)
    ordinary = new * 2, new / 2, new + np.std(new), ordered[:200], ordered[-200:], new * 0
    for values in (*ordinary, np.append(new[:4], 1e9), [1e9], [np.nan] * 20):
        assert shifts(old, values) == []


def test_new_codes_are_noticed_unless_levels_seldom_recur():
    plans = ["basic", "plus"] * 50
    assert "20 of 20 cells are levels" in shifts(plans, ["B", "P", None] * 10)[0]
    assert "no numbers" in shifts([1.5, 2.5], ["12 kg"] * 20)[0]
    assert shifts(plans, ["basic", "gold"] * 50) == shifts(plans, ["gold"]) == []
    shops = [f"s{shop}" for shop in range(100)]
    assert shifts(shops * 20, [f"t{shop}" for shop in shops])
    assert not shifts(shops * 2 + shops[:1] * 90, ["s0"] * 9 + [f"t{shop}" for shop in shops])


def test_a_sorted_file_is_judged_whole_and_not_by_its_first_chunk():
    frame = pd.DataFrame({"x": np.sort(SHAPES["skewed"])})
    encoding = trained(frame)
    first, rest = (encoding.transform(part)[1] for part in (frame[:20], frame[20:]))
    assert encoding.shifts(first)
    assert not encoding.shifts(first + rest)


@pytest.mark.parametrize(
    "name",
    [
        *("days_since_signup", "tenure_days", "birth_year", "update_count", "amount", "valued_at"),
        *("balance_due_date", "amount_owed_on", "mileage_at_sale_date", "SalesTillDate"),
        *("date_diff", "日期间隔"),
    ],
)
def test_a_quantity_is_never_taken_for_a_date(name):
    frame = pd.DataFrame({name: [45322, 43890, 45001, 44100]})
    assert infer_schema(frame).used == [Column(name, "number")]


def test_a_date_is_left_out_aloud_unless_a_saved_model_uses_it():
    frame = pd.DataFrame({"signup_date": [45322, 43890, 45001, 44100], "x": [1, 2, 4, 3]})
    schema = infer_schema(frame)
    assert any(n.startswith("Left out, date") and "signup_date" in n for n in schema.notes())
    earlier = replace(schema, columns=tuple(Column(name, "number") for name in frame))
    saved = encoding_from_json(encoding_to_json(Encoding.fit(earlier.parse(frame), Y)))
    assert (saved.transform(frame)[0] == frame.to_numpy()).all()


def test_a_spelling_is_worked_out_once_for_all_chunks(monkeypatch):
    encoding, seen = trained(pd.DataFrame({"plan": ["a", "b", "3+", "b"]})), []
    monkeypatch.setattr(levels, "canonical", lambda text: seen.append(text) or text.lower())
    first, second = (
        encoding.transform(pd.DataFrame({"plan": plans}))[0] for plans in (["a", "b"], ["B", "a"])
    )
    assert seen == ["a", "b", "B"]
    assert (first == second[::-1]).all()
