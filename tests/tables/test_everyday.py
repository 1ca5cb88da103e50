"""Ordinary files that are easy to misread: codes, signs, quotes, sheets and other formats."""

import gzip
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxlr.assess.describe import describe
from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.system import limits
from jaxlr.tables.labels import Labels
from jaxlr.tables.options import ColumnOptions
from jaxlr.tables.read import delimited, read_chunks, read_table
from jaxlr.tables.schema_inference import infer_schema

ROWS = range(300)


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(hidden=(), **sheets):
        book = openpyxl.Workbook(write_only=False)
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        book.save(path := tmp_path / "t.xlsx")
        return path

    return write


def column(cells):
    return "x;y\n" + "".join(f"{cell};{row % 2}\n" for row, cell in enumerate(cells))


def levels(values, **options):
    frame = pd.DataFrame({"x": values})
    return infer_schema(frame, ColumnOptions(**options)).parse(frame).columns["x"].names


@pytest.mark.parametrize("form", ["AB {}", "A/5. {}", "{}B", "STON/O2. {}"])
@pytest.mark.parametrize(("distinct", "kind"), [(300, "id"), (12, "category")])
def test_codes_with_and_without_letters_are_text(save, form, distinct, kind):
    codes = [("{}" if row % 3 else form).format(17000 + 37 * (row % distinct)) for row in ROWS]
    frame = read_table(save(column(codes)))
    assert frame.x.tolist() == codes
    assert infer_schema(frame).columns[0].kind == kind


@pytest.mark.parametrize(
    ("form", "every"), [("unknown", 3), ("AB {}", 100), ("{} kg", 3), ("<{}", 3), ("{}.5CR", 3)]
)
def test_stray_words_and_unreadable_numbers_among_numbers_still_stop(save, form, every):
    cells = [("{}" if (row + 1) % every else form).format(row) for row in ROWS]
    with pytest.raises(InputError, match=f"'x', line {every + 1}"):
        read_table(save(column(cells)))


@pytest.mark.parametrize("form", ["34.5-", "'-34.5", "(34.5)", "−34.5", "$34.50-", "34,5-"])
def test_negative_numbers_in_every_form(save, form):
    assert read_table(save(column([form, form, "12"]))).x.tolist() == [-34.5, -34.5, 12]


@pytest.mark.parametrize("form", ["{}.5 CR", "CAD {}.50", "{}kg", "{}.5k", "~{}"])
@pytest.mark.parametrize("rows", [20, 300])
def test_numbers_in_an_unknown_form_are_left_out_with_an_example(form, rows):
    (note,) = infer_schema(pd.DataFrame({"x": map(form.format, range(rows))})).notes()
    assert f"numbers written like {form.format(0)!r} cannot be read" in note


def test_a_row_of_codes_above_the_header_gets_the_remedy(workbook):
    path = workbook(data=[["V1", "T"], ["x", "y"], *([row / 8, row % 2] for row in ROWS)])
    for columns in (None, ColumnOptions(drop=("y",))):
        with pytest.raises(InputError, match="give --header-row 2"):
            read_table(path, columns)
    assert read_table(path, header_row=2).y.sum() == 150


@pytest.mark.parametrize("size", [200, 2**21])
@pytest.mark.parametrize("second", ['a 12" pipe', 'a pipe of 12"', '"also', "fine"])
@pytest.mark.parametrize("at", [10, 250])
def test_stray_quotes_swallow_no_rows(save, monkeypatch, size, second, at):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", size)
    notes = ["fine"] * 300
    notes[9], notes[at] = '"so-so', second
    text = "x\tnote\ty\n" + "".join(f"{row}\t{note}\t{row % 2}\n" for row, note in enumerate(notes))
    assert read_table(save(text)).note.tolist() == notes
    with pytest.raises(InputError, match="Line 11 has a quote"):
        read_table(save(text.replace("\t", ",")))


@pytest.mark.parametrize("separator", ["\t", ",", "§"])
def test_quotes_that_follow_the_rules_still_enclose_fields(save, separator):
    notes = ["two\nlines", f"a{separator}b", 'say "hi"', "12 High St\nLeeds, UK"]
    frame = pd.DataFrame({"x": range(4), "note": notes})
    text = "x|note\n" + "".join(
        f'{x}|"{n.replace(chr(34), 2 * chr(34))}"\n' for x, n in frame.values
    )
    path = save(text.replace("|", separator))
    pd.testing.assert_frame_equal(read_table(path, separator=separator), frame)


def test_a_table_of_messages_is_read_and_refused_for_its_sentences(save):
    texts = [f'"Call me, {row}" she said; at {row} or so' for row in ROWS]
    texts[7] = '"Never closed, and so on'
    lines = (f"{'ham' if row % 7 else 'spam'}\t{text}\n" for row, text in enumerate(texts))
    frame = read_table(save("".join(lines)))
    assert frame["2"].tolist() == texts
    (refusal,) = describe(frame, 1).refusals
    assert "sentences" in refusal and "word counts" in refusal and "--features" not in refusal


@pytest.mark.parametrize("size", [1, 12, 2**21])
def test_blank_rows_stay_in_place_wherever_blocks_end(save, monkeypatch, size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", size)
    schema = infer_schema(pd.DataFrame({"x": [0.5, 1], "z": [1, 2]}))
    chunks = read_chunks(save("x,z\n,\n1,1\n\n,\n , \n2,2\n,\n\n,\n"), schema)
    assert pd.concat(chunks).x.fillna("").tolist() == ["", "1", "", "", "2"]


def test_a_hidden_sheet_is_read_only_by_name_and_a_choice_is_stated(workbook):
    new, old = ([["x", "y"], *([row, 0] for row in range(rows))] for rows in (60, 1000))
    path = workbook(hidden=["old"], new=new, old=old)
    assert (len(read_table(path)), len(read_table(path, sheet="old"))) == (60, 1000)
    frame = read_table(workbook(about=[["notes"]], new=new))
    assert "Read sheet 'new'" in infer_schema(frame).notes()[0]


def test_a_formula_without_a_value_is_an_error_but_an_empty_result_is_a_blank(workbook):
    path = workbook(data=[["x", "y"], [1, 0], ["=A2*2", 1]])
    with pytest.raises(InputError, match="Cell A3 holds a formula"):
        read_table(path)
    with ZipFile(path) as source, ZipFile(saved := path.with_name("saved.xlsx"), "w") as copy:
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(b'r="A3"', b'r="A3" t="str"'))
    assert read_table(saved).x.isna().tolist() == [False, True]


def test_a_far_cell_is_refused_before_the_sheet_is_loaded_unless_it_only_has_a_format(workbook):
    book = openpyxl.load_workbook(path := workbook(data=[["x", "y"], [1, 0], [2, 1]]))
    book["data"]["CR1000000"].number_format = "0%"
    book.save(path)
    assert len(read_table(path)) == 2
    book["data"]["CR1000000"] = " "
    book.save(path)
    with pytest.raises(InputError, match="reaches CR1000000"):
        read_table(path)


def test_an_endless_line_is_refused_without_reaching_its_end(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINE_CHARACTERS", 1000)
    monkeypatch.setattr(delimited, "_MOST_STRETCHES", 2)
    with pytest.raises(InputError, match="A line is over"):
        read_table(save(gzip.compress(b"a" * 2**22) + b"a damaged end"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("+1 1:0.7 2:-3e-2\n-1 2:1\n", "LIBSVM.*load_svmlight_file"),
        (gzip.compress(b"0 3:1\n"), "LIBSVM"),
        ("% Iris\n\n@RELATION iris\n@attribute x real\n@data\n1\n", "ARFF.*loadarff"),
        (b"$FL2@(#) SPSS DATA FILE\0\xff", "SPSS.*read_spss"),
        ('[{"x": 1, "y": 0}]', "JSON.*read_json"),
        ("<html><table>", "web page"),
    ],
)
def test_another_format_is_refused_by_its_name(save, content, message):
    with pytest.raises(InputError, match=message):
        read_table(save(content))


@pytest.mark.parametrize("version", [114, 118])
def test_stata_is_refused_by_its_name(tmp_path, version):
    pd.DataFrame({"x": [1]}).to_stata(tmp_path / "t.dta", version=version)
    with pytest.raises(InputError, match=r"Stata.*read_stata"):
        read_table(tmp_path / "t.dta")


def test_parquet_bytes_are_text_and_nested_columns_are_left_out(tmp_path):
    table = {"plan": [b"a", b"b"], "tags": [[1], [2, 3]], "home": [{"n": 1}, {"n": 2}]}
    pd.DataFrame(table | {"y": [b"no", b"yes"]}).to_parquet(path := tmp_path / "t.parquet")
    description = describe(frame := read_table(path), "y")
    assert description.labels == Labels(("no", "yes"), "yes")
    plan, *nested = description.columns
    assert plan.levels == {"a": 1, "b": 1}
    assert ["lists or records" in column.left_out for column in nested] == [True, True]
    (chunk,) = read_chunks(path, infer_schema(frame.drop(columns="y")))
    assert description.labels.encode(chunk.y)[0].tolist() == [False, True]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["aa", "Aa", "AA"] * 20, ["AA", "Aa", "aa"]),
        (["AA"] * 90 + ["Aa"] * 8 + ["aa", "unknown"], ["AA", "Aa", "aa", "unknown"]),
        (["m", "M"] * 20, ["M", "m"]),
        (pd.Categorical(["3.1", "3.10", "3.9"]), ["3.1", "3.10", "3.9"]),
        (pd.Categorical(["mb", "MB", "kB"] * 9), ["MB", "kB", "mb"]),
        (["Basic"] * 50 + ["basic"] * 4 + ["Plus"] * 9, ["Basic", "Plus"]),
        (pd.Categorical(["Basic"] * 50 + ["basic", "Plus"]), ["Basic", "Plus"]),
    ],
)
def test_spellings_are_levels_of_their_own_or_slips(values, expected):
    assert levels(values) == expected


def test_a_flag_decides_between_common_spellings(save):
    values = ["Basic"] * 30 + ["basic"] * 20 + ["Plus"] * 9
    with pytest.warns(JaxlrWarning, match="'Basic', 'basic'.*--exact-levels.*--merge-levels"):
        assert levels(values) == ["Basic", "Plus"]
    assert levels(values, merge_levels=("x",)) == ["Basic", "Plus"]
    assert levels(values, exact_levels=("x",)) == ["Basic", "Plus", "basic"]
    versions = read_table(save(column(["3.10", "3.1"])), ColumnOptions(exact_levels=("x",)))
    assert levels(versions.x, exact_levels=("x",)) == ["3.1", "3.10"]


@pytest.mark.parametrize("word", ["€", "−3", "да", "é"])
def test_valid_utf8_is_never_taken_for_a_legacy_encoding(save, word):
    assert read_table(save(column([f"a{word}", "b"] * 50))).x[0] == f"a{word}"


def test_labels_match_with_or_without_a_full_stop():
    is_positive, labelled = Labels(("<=50K", ">50K"), ">50K").encode(
        [">50K.", "<=50K.", "n.a.", "."]
    )
    assert np.array_equal([is_positive, labelled], [[1, 0, 0, 0], [1, 1, 0, 0]])
