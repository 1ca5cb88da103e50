"""Percentages and date-like numbers mean the same in every file, and to models of format 1."""

from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxlr.errors import InputError
from jaxlr.tables import levels
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.read import read_chunks, read_parts, read_table
from jaxlr.tables.schema import Column, Schema

POINTS, SHARES = [12, 7, 0.5, 33.125], [0.12, 0.07, 0.005, 0.33125]
Y = np.array([0, 1, 0, 1])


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


def trained(frame, format_1=False):
    saved = Encoding.fit(Schema.infer(frame).parse(frame), Y).to_dict()
    if format_1:
        del saved["origin"]["percent_signs"]
    return Encoding.from_dict(saved)


def rates(encoding, path):
    return [v for chunk in read_chunks(path, encoding) for v in encoding.transform(chunk)[0][:, 0]]


@pytest.mark.parametrize(
    ("form", "expected"),
    [("0%", POINTS), ("0.0%;[Red]-0.0%", POINTS), ('0.00"%"', SHARES), (r"0\%", SHARES)],
)
def test_a_cell_reads_as_the_sheet_shows_it(tmp_path, form, expected):
    assert read_table(sheet(tmp_path / "t.xlsx", form=form)).rate.tolist() == expected


@pytest.mark.parametrize("scale", [1, 1 / 64])
def test_a_sheet_and_its_csv_score_alike_whichever_trained(tmp_path, scale):
    points = np.multiply(POINTS, scale)
    paths = sheet(tmp_path / "t.xlsx", points / 100), text(tmp_path / "t.csv", points)
    for encoding in (trained(read_table(path)) for path in paths):
        for path in paths:
            assert rates(encoding, path) == pytest.approx(points)
            assert encoding.transform(read_table(path))[0][:, 0] == pytest.approx(points)
    assert read_parts(paths, None).rate.tolist() == pytest.approx([*points, *points])


def test_format_1_goes_on_reading_what_it_was_trained_on(tmp_path):
    xlsx, csv = sheet(tmp_path / "t.xlsx"), text(tmp_path / "t.csv")
    from_csv = trained(read_table(csv), format_1=True)
    assert rates(from_csv, csv) == rates(from_csv, xlsx) == POINTS
    small = text(tmp_path / "small.csv", SHARES)
    assert rates(trained(read_table(small), format_1=True), small) == SHARES
    from_sheet = trained(read_table(sheet(tmp_path / "bare.xlsx", form="General")), format_1=True)
    assert rates(from_sheet, xlsx) == SHARES
    with pytest.raises(InputError, match=r"'rate'.*12 or for 0\.12"):
        rates(from_sheet, csv)


@pytest.mark.parametrize("format_1", [False, True])
def test_percentages_are_refused_by_a_model_of_fractions(tmp_path, format_1):
    encoding = trained(pd.DataFrame({"rate": SHARES}), format_1)
    with pytest.raises(InputError, match=r"12 or for 0\.12"):
        rates(encoding, sheet(tmp_path / "t.xlsx"))


def test_fractions_in_a_sheet_are_refused_by_a_model_of_percentages(tmp_path):
    encoding = trained(read_table(text(tmp_path / "t.csv")))
    assert rates(encoding, sheet(tmp_path / "t.xlsx", POINTS, "General")) == POINTS
    with pytest.raises(InputError, match="seems to hold fractions"):
        rates(encoding, sheet(tmp_path / "t.xlsx", SHARES, "General"))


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
    assert Schema.infer(frame).used == [Column(name, "number")]


def test_a_date_is_left_out_aloud_unless_a_saved_model_uses_it():
    frame = pd.DataFrame({"signup_date": [45322, 43890, 45001, 44100], "x": [1, 2, 4, 3]})
    schema = Schema.infer(frame)
    assert any(n.startswith("Left out, date") and "signup_date" in n for n in schema.notes())
    earlier = replace(schema, columns=tuple(Column(name, "number") for name in frame))
    saved = Encoding.from_dict(Encoding.fit(earlier.parse(frame), Y).to_dict())
    assert (saved.transform(frame)[0] == frame.to_numpy()).all()


def test_a_spelling_is_worked_out_once_for_all_chunks(monkeypatch):
    encoding, seen = trained(pd.DataFrame({"plan": ["a", "b", "3+", "b"]})), []
    monkeypatch.setattr(levels, "canonical", lambda text: seen.append(text) or text.lower())
    first, second = (
        encoding.transform(pd.DataFrame({"plan": plans}))[0] for plans in (["a", "b"], ["B", "a"])
    )
    assert seen == ["a", "b", "B"]
    assert (first == second[::-1]).all()
