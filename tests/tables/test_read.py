import csv
import gzip
import io
from datetime import date, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from jaxlr.errors import InputError, JaxlrWarning
from jaxlr.system import limits
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.frames import find_column
from jaxlr.tables.options import ColumnOptions, ReadOptions
from jaxlr.tables.read import delimited, read_chunks, read_table, whole
from jaxlr.tables.saving import encoding_from_json, encoding_to_json
from jaxlr.tables.schema_inference import infer_schema
from jaxlr.tables.write import write_csv

CLEAN = "plan,age,spend,y\na,31,10.5,0\nb,45,20.25,1\na,27,7.5,0\nb,52,12,1\na,38,3.75,1\n"
WORDS = {
    "utf-8": ["Zürich Süd", "北京", "a, b; c|d", 'say "hi"', "NA"],
    "cp1252": ["Genève", "Besançon, été", "São Paulo", "None"],
    "gbk": ["未完成高中", "大专", "本科 毕业", "研究生"],
}
WORDS |= {"utf-8-sig": WORDS["utf-8"], "utf-16": WORDS["utf-8"]}


@pytest.fixture
def save(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(params=["careful", "fast"])
def both_ways(request, monkeypatch):
    if request.param == "fast":
        monkeypatch.setattr(whole, "BYTES_TO_TYPE_EARLY", 0)
        monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 700)


def trained(path, target="y"):
    frame = read_table(path)
    y = frame.pop(target).to_numpy() == 1
    parsed = infer_schema(frame).parse(frame)
    encoding = Encoding.fit(parsed, y)
    return encoding_from_json(encoding_to_json(encoding)), encoding.training_matrix(parsed, y)


def scored(path, encoding, **options):
    chunks = read_chunks(path, encoding, ReadOptions(**options))
    return np.vstack([encoding.transform(chunk)[0] for chunk in chunks])


def random_table_and_file(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows, encoding, separator = int(rng.integers(20, 80)), pick(*WORDS), pick(*",;\t| ")
    table = pd.DataFrame(
        {
            "town": rng.choice(WORDS[encoding], rows),
            "amount": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(0, 9e3, rows).round(2)),
            "count": rng.integers(3000, size=rows),
            "y": rng.integers(2, size=rows),
        }
    )
    marks = str.maketrans(
        pick({",": ""}, {}, {",": " "}, {",": "", ".": ","}, {",": ".", ".": ","})
    )
    style = pick("{:,.2f}", "{:.9e}", "${:,.2f}", "{:,.2f} EUR")
    gap, whole = pick("", " ", "?", "NA", "n/a", "null", "#N/A"), pick("{:,}", "{:.1f}")
    lines = [
        [
            town,
            gap if np.isnan(amount) else style.format(amount).translate(marks),
            whole.format(count).translate(marks),
            str(y),
        ]
        for town, amount, count, y in table.itertuples(index=False)
    ]
    if rng.random() < 0.7:
        lines.insert(0, list(table.columns))
    else:
        table.columns = ["1", "2", "3", "4"]
    text, ending = io.StringIO(), pick([], [""]) if separator != " " else []
    quoting = csv.QUOTE_ALL if separator == " " else pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    for line in lines:
        end = pick("\n", "\r\n", "\r")
        csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end).writerow(
            line + ending
        )
        text.write(pick("\n", "  \n", separator * 3 + "\n") if rng.random() < 0.03 else "")
    data = text.getvalue().rstrip(pick("", "\r\n")).encode(encoding)
    return table, pick(data, gzip.compress(data))


@pytest.mark.parametrize("seed", range(100))
def test_random_tables_in_random_dialects_read_back(save, both_ways, seed):
    table, data = random_table_and_file(np.random.default_rng(seed))
    pd.testing.assert_frame_equal(read_table(save(data)), table, check_exact=True)


@pytest.mark.parametrize(
    "text",
    [
        "Churn report\n\n" + CLEAN,
        "Churn report,,,\n,,,\nRows,5,,\n" + CLEAN,
        "Exported by,Ann\nDate,2024-01-31\n" + CLEAN,
        "sep=,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        "customer,,money,\n" + CLEAN,
        CLEAN.replace("y\n", "y\n---,---,---,-\n"),
        CLEAN.replace(",", ", ").replace(" 31", ' "31"'),
        CLEAN.replace(",", "    "),
        CLEAN.replace("0\n", "0,\n").replace("1\n", "1,\n"),
        CLEAN.replace("y\n", "y,\n"),
        CLEAN.replace("31", "３１"),
    ],
)
def test_untidy_files_equal_the_clean_one(save, both_ways, text):
    pd.testing.assert_frame_equal(read_table(save(text)), pd.read_csv(io.StringIO(CLEAN)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (CLEAN.replace("45,", ""), "Line 3 has 3 fields.*column 4 is missing"),
        (CLEAN.replace("31,", "31,9,"), "Line 2 has 5 fields.*column 5 is extra"),
        (CLEAN.replace("plan,", ""), "Line 2 has 4 fields"),
        (CLEAN.replace("spend", "age"), "Line 1, column 3 repeats the column name 'age'"),
        (CLEAN.replace("\na,27", "\n\na,old"), "'age', line 5: 'old'"),
        (CLEAN.replace("7.5", "inf"), "'spend', line 4: 'inf'"),
        (CLEAN.replace("y\n", "y\n,years,EUR,\n"), "'age', line 2: 'years'.*units"),
        (CLEAN.replace("b,45", '"b,45'), "quote"),
        ("x;y\n1,234;0\n2,345;1\n", "'x', line 2: '1,234' could be 1234 or 1.234"),
        ("x;y\n1,5;0\n2.5;1\n1,234;1\n", "'x', line 4"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged"),
        (b"PK\x03\x04 not a workbook", "damaged"),
        (b"PAR1 not a table", "damaged"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(save, both_ways, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(save(text))


@pytest.mark.parametrize("size", [10, 25, 4000, 2**22])
def test_a_totals_row_is_left_out_and_reported_wherever_blocks_end(save, monkeypatch, size):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", size)
    with pytest.warns(JaxlrWarning, match="Line 7"):
        assert len(read_table(save(CLEAN + "Total,193,54,3\n"))) == 5


@pytest.mark.parametrize(
    "tail",
    [
        "",
        "b;1.234;2.5;10001",
        "b;3;2,5;10001",
        "b;3;4;01234",
        ";;;",
        ";NA;?;",
        "b;99999999999999999;1;10001",
        " NA ;NA;?;",
        '"b\nc";1;2;10001',
        'b; "1"; 2;3',
    ],
)
def test_the_fast_way_equals_the_careful_way_whatever_comes_late(save, monkeypatch, tail):
    path = save("Title\n\n\nc;n;x;zip\n" + "a;1;0.5;10001\n" * 5000 + tail)
    careful = read_table(path)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr(whole, "BYTES_TO_TYPE_EARLY", 0)
    pd.testing.assert_frame_equal(read_table(path), careful, check_exact=True)


def test_options_override_what_is_detected(save):
    assert read_table(save("x;y\n1,234;0\n"), decimal=",")["x"][0] == 1.234
    assert read_table(save("x;y\n1,234;0\n"), decimal=".")["x"][0] == 1234
    assert list(read_table(save("x:y\n1:0\n"), separator=":")) == ["x", "y"]
    assert list(read_table(save("1,2\n3,4\n"), header_row=1)) == ["1", "2"]
    assert len(read_table(save("a,b\nc,d\n"), header_row=0)) == 2
    assert list(read_table(save("да,y\n1,0\n".encode("cp1251")), encoding="cp1251")) == ["да", "y"]
    stray = read_table(save(CLEAN.replace("27", "old")), ColumnOptions(categorical=("AGE",)))
    assert stray["age"][2] == "old"


def test_numbers_as_column_names_are_a_header(save):
    rows = "".join(f"{row * 1.5},{row * 7},{row % 2}\n" for row in range(1, 20))
    assert list(read_table(save("0,1,2\n" + rows))) == ["0", "1", "2"]
    assert list(read_table(save("2019,2020,y\n" + rows))) == ["2019", "2020", "y"]


def test_quoted_line_breaks_survive_block_ends(save, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 20)
    frame = pd.DataFrame({"note": [f"line\n{row}\nend" for row in range(30)], "x": range(30)})
    pd.testing.assert_frame_equal(read_table(save(frame.to_csv(index=False))), frame)


def test_an_accent_far_into_a_file_is_decoded(save):
    text = "town,x\n" + "Paris,1\n" * 100_000 + "Genève,2\nOrléans en été,3\n"
    assert read_table(save(text.encode("cp1252")))["town"].iloc[-2] == "Genève"


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", "São Åse niño l’an µg größe ações Köln € °C AÇÃO ação maçã Päätös"),
        ("gbk", "是 男 北京 A级 客户ID 张喆 否 朱镕基"),
    ],
)
def test_one_word_tells_western_text_from_chinese(save, encoding, words):
    for word in words.split():
        assert read_table(save(f"x,y\n{word},1\nb,0\n".encode(encoding)))["x"][0] == word


def test_excel_dates_are_dates_with_or_without_their_format(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["joined", "join_date", "wait"])
    book.active.append([date(2024, 1, 31), 45322, timedelta(hours=36)])
    book.active.append([date(2020, 2, 29), 43890, timedelta(minutes=1)])
    book.save(path := tmp_path / "t.xlsx")
    frame = read_table(path)
    assert [column.name for column in infer_schema(frame).used] == ["wait"]
    parsed = infer_schema(frame, ColumnOptions(features=tuple(frame))).parse(frame)
    days = [(day - date(1970, 1, 1)).days for day in (date(2024, 1, 31), date(2020, 2, 29))]
    assert [values.tolist() for values in parsed.columns.values()] == [days, days, [129600, 60]]


def test_parquet_and_excel_equal_the_csv_for_training_and_scoring(save, tmp_path):
    encoding, X = trained(save(CLEAN))
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "t.PARQUET")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"About": ["churn"]}).to_excel(book, sheet_name="notes", index=False)
        frame.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    for path in (tmp_path / "t.PARQUET", tmp_path / "t.xlsx"):
        pd.testing.assert_frame_equal(read_table(path), frame)
        assert np.array_equal(scored(path, encoding), X)


def test_what_other_programs_attach_to_a_table_is_ignored(tmp_path):
    frame = pd.DataFrame({"x": ["1.500", "2.5"]})
    frame.attrs = {"origin": "a survey"}
    assert infer_schema(frame).parse(frame).columns["x"].tolist() == [1.5, 2.5]
    table = pa.table({"x": [1, 2]}, metadata={"pandas": "{cut off"})
    pq.write_table(table, path := tmp_path / "t.parquet")
    assert read_table(path)["x"].tolist() == [1, 2]


def test_two_sheets_of_data_need_a_choice_and_error_cells_are_named(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        for name, last in (("Jan", 1.234), ("Feb", "#DIV/0!")):
            pd.DataFrame({"x": [5, 6, last], "y": 0}).to_excel(book, sheet_name=name, index=False)
    assert read_table(path, sheet="1", decimal=",")["x"][2] == 1.234
    with pytest.raises(InputError, match="--sheet"):
        read_table(path)
    with pytest.raises(InputError, match="line 4: '#DIV/0!'"):
        read_table(path, sheet="feb")


def test_one_row_scores_as_it_does_among_all(save):
    header, *rows = ["code;size;y", "007;1,234;0", "7;2,5;1", "x1;3,25;1", "007;4;0", "Genève;;1"]
    encoding, X = trained(save("\n".join([header, *rows])))
    assert X[0, encoding.feature_names.index("size")] == 1.234
    assert {"code=007", "code=7"} <= set(encoding.feature_names)
    for row, expected in zip(rows, X, strict=True):
        assert np.array_equal(scored(save(f"{header}\n{row}"), encoding), [expected])
    shuffled = "extra\t SIZE\tCode\n?\t1,234\t007\n"
    assert np.array_equal(scored(save(shuffled), encoding), X[:1])
    assert np.array_equal(scored(save("007;1,234"), encoding, header_row=0), X[:1])
    with pytest.raises(InputError, match="--header-row 0"):
        scored(save("007;1,234"), encoding)
    with pytest.raises(InputError, match="no column 'size'"):
        scored(save("code;y\n7;1\n"), encoding)


def test_a_file_with_the_other_decimal_mark_is_never_misread(save):
    encoding, _ = trained(save("x,y\n1.5,0\n2.5,1\n"))
    assert scored(save("x\n1,5\n2,25\n"), encoding).ravel().tolist() == [1.5, 2.25]
    with pytest.raises(InputError, match="--decimal"):
        scored(save("x\n1,5\n2,125\n"), encoding)
    assert scored(save("x\n1,5\n2,125\n"), encoding, decimal=",")[1] == 2.125


def test_headerless_files_score_with_or_without_their_labels(save):
    encoding, X = trained(save("0,a,1.5\n1,b,2.5\n1,a,3.5\n0,b,0.5\n"), target="1")
    assert np.array_equal(scored(save("1,b,2.5"), encoding), X[1:2])
    assert np.array_equal(scored(save("b,2.5\n"), encoding), X[1:2])
    encoding, X = trained(save("1.5,0\n2.5,1\n"), target="2")
    assert np.array_equal(scored(save("1.5\n2.5\n"), encoding), X)
    with pytest.raises(InputError, match="no header and 3 columns"):
        scored(save("1,2,3\n"), encoding)


def test_a_large_file_comes_in_chunks_with_its_labels(save, monkeypatch):
    encoding, X = trained(save(CLEAN))
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 10)
    chunks = list(read_chunks(save(CLEAN), encoding))
    assert len(chunks) > 2
    assert pd.concat(chunks)["y"].tolist() == list("01011")
    assert np.array_equal(scored(save(CLEAN), encoding), X)


def test_limits_refuse_a_table_while_it_is_unpacked(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    with pytest.raises(InputError, match="limit"):
        read_table(save(gzip.compress(b"x,y\n" + b"1,0\n" * 10_000)))
    monkeypatch.setattr(limits, "MAX_COLUMNS", 3)
    with pytest.raises(InputError, match="4 columns and the limit is 3"):
        read_table(save(CLEAN))


def test_columns_are_found_by_name_or_position(save):
    frame = read_table(save(CLEAN))
    assert [find_column(frame, key) for key in (" SPEND", 3, "3")] == ["spend"] * 3
    with pytest.raises(InputError, match="Did you mean 'spend'"):
        find_column(frame, "spent")


def test_written_text_never_starts_a_formula():
    cells = ["=1+1", " @SUM(A1)", "-2+3", "a;=b", "-1", "plain", None]
    frame, stream = pd.DataFrame({"=name": cells, "p": -0.5}), io.StringIO()
    write_csv([frame[:3], frame[3:]], stream)
    first, second = zip(*csv.reader(io.StringIO(stream.getvalue())), strict=True)
    assert first == ("'=name", "'=1+1", "' @SUM(A1)", "'-2+3", "a;'=b", "-1", "plain", "")
    assert set(second[1:]) == {"-0.5"}
