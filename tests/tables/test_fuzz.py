"""Any file gives the right table or an InputError."""

import csv
import gzip
import io
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlr.assess.describe import describe
from jaxlr.errors import InputError
from jaxlr.tables.encoding import Encoding
from jaxlr.tables.read import delimited, read_chunks, read_table, whole
from jaxlr.tables.schema_inference import infer_schema
from jaxlr.tables.write import write_csv

pytestmark = pytest.mark.filterwarnings("ignore:.*totals row")
fuzz = settings(max_examples=60, derandomize=True, database=None, deadline=None)

TABLE = pd.DataFrame({"plan": list("abcab") * 4, "spend": np.arange(20) / 4, "y": [0, 1] * 10})
CELLS = [*("", " ", "0", "1", "-7", "+7", "007", "2.5", "2,5", "1,234", "1.234", "1e3", "1e999")]
CELLS += [*("nan", "NA", "inf", "0x1F", "(3)", "$4", "٣", "²", "9" * 17, "9" * 400, "a", "é", "是")]
CELLS += [*("true", "Total", "2024-01-31", "31/02/2024", '"', '""', '"a\nb"', "\0", "\x1a", "\x85")]
SCRAPS = st.sampled_from([*CELLS, *",;\t|\n\r", "\r\n", "\ufeff", "```", "sep=;", "plan", "y"])


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "table"

    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture(scope="module")
def encoding():
    features = TABLE.drop(columns="y")
    return Encoding.fit(infer_schema(features).parse(features), TABLE["y"].to_numpy() == 1)


@pytest.fixture(scope="module")
def files():
    TABLE.to_excel(book := io.BytesIO(), index=False)
    text = TABLE.to_csv(index=False)
    packed = gzip.compress(text.encode(), mtime=0)
    return [text.encode(), text.encode("utf-16"), packed, TABLE.to_parquet(), book.getvalue()]


def use(path, encoding, **options):
    """Do all that the commands do with a file. Only an InputError may stop that."""
    with suppress(InputError):
        frame = read_table(path, **options)
        str(describe(frame.assign(label=np.arange(len(frame)) % 2), "label"))
    with suppress(InputError):
        for chunk in read_chunks(path, encoding):
            assert np.isfinite(encoding.transform(chunk)[0]).all()


def outcome(path):
    try:
        return read_table(path).astype(object).fillna("").to_dict("list")
    except InputError as error:
        return str(error)


@fuzz
@given(
    top=st.sampled_from(["", "plan,spend,y\n", "plan;spend\na;1\nb;2\n"]),
    scraps=st.lists(SCRAPS, max_size=25),
    header_row=st.sampled_from([None, None, 0, 2, 10**9]),
    separator=st.sampled_from([None, None, ",", "space", "é", "\0"]),
)
def test_scraps_of_text(save, encoding, top, scraps, header_row, separator):
    use(save(top + "".join(scraps)), encoding, header_row=header_row, separator=separator)


@fuzz
@given(st.integers(0, 4), st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3))
def test_damaged_files(save, encoding, files, kind, share, removed, added):
    data = files[kind]
    at = int(share * len(data))
    use(save(data[:at] + added + data[at + removed :]), encoding)


@fuzz
@given(
    rows=st.lists(st.tuples(*[st.sampled_from(CELLS)] * 2), max_size=3),
    usual=st.sampled_from(["1", "0.5", "10001", "a"]),
    separator=st.sampled_from(";\t,"),
    above=st.sampled_from([3, 300]),
)
def test_the_fast_way_equals_the_careful_way(save, encoding, rows, usual, separator, above):
    lines = [("plan", "spend"), *[("a", usual)] * above, *rows]
    path = save("\n".join(map(separator.join, lines)))
    use(path, encoding)
    careful = outcome(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "BLOCK_CHARACTERS", 2**13)
        patch.setattr(whole, "BYTES_TO_TYPE_EARLY", 0)
        assert outcome(path) == careful


@fuzz
@given(
    values=st.lists(st.tuples(st.integers(-(10**8), 10**8), st.integers(0, 4)), min_size=1),
    decimal=st.sampled_from(".,"),
    thousands=st.sampled_from(["", "other", " ", "'", "\xa0"]),
    form=st.sampled_from(["{}", "{} €", "{}%"]),
)
def test_numbers_are_read_exactly_or_not_at_all(save, values, decimal, thousands, form):
    numbers = [Decimal(digits).scaleb(-places) for digits, places in values]
    thousands = ".,".replace(decimal, "") if thousands == "other" else thousands
    marks = str.maketrans({".": decimal, ",": thousands})
    cells = [form.format(f"{number:,f}".translate(marks)) for number in numbers]
    path = save("x;y\n" + "".join(f"{cell};a\n" for cell in cells))
    expected = [float(number / 100 if "%" in form else number) for number in numbers]
    assert read_table(path, decimal=decimal)["x"].tolist() == expected
    try:
        assert read_table(path)["x"].tolist() == expected
    except InputError as error:
        assert "--decimal" in str(error)


@fuzz
@given(st.lists(st.tuples(st.text(',"\n aé;\t', max_size=5), st.floats(0, 1)), min_size=1))
def test_what_is_written_reads_back(rows):
    write_csv([pd.DataFrame(rows, columns=["a,b", "p"])], stream := io.StringIO())
    header, *lines = csv.reader(io.StringIO(stream.getvalue()))
    assert header == ["a,b", "p"]
    assert [(text, float(number)) for text, number in lines] == rows
