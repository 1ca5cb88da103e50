"""A table split into files, and among processes, reads as the one file does."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pandas as pd
import pytest

from jaxlr.errors import InputError
from jaxlr.hosts.group import Hosts
from jaxlr.tables.read import read_parts
from jaxlr.tables.schema_inference import infer_schema
from jaxlr.tables.summaries import Table

SPLITS = {
    "a comma shown by one part": (["1,5", "2,25"], ["1,234", "2,125"], [1.5, 2.25, 1.234, 2.125]),
    "a point as a thousands mark": (["1.500,5"], ["1.234", "2.125"], [1500.5, 1234, 2125]),
    "a part of whole numbers": (["1", "2"], ["0,5", "1,5"], [1, 2, 0.5, 1.5]),
    "codes": (["007", "012"], ["7"] * 30 + ["012"], ["007", "012"] + ["7"] * 30 + ["012"]),
    "plain numbers": (["1", "2"], ["3", "4"], [1, 2, 3, 4]),
}


@pytest.fixture
def save(tmp_path):
    def write(*parts):
        paths = [tmp_path / f"{index}.csv" for index in range(len(parts))]
        for path, cells in zip(paths, parts, strict=True):
            path.write_text("x\ty\n" + "".join(f"{cell}\ta\n" for cell in cells))
        return paths

    return write


def on_two_hosts(job):
    barrier, slots = Barrier(2, timeout=20), [None, None]

    def exchange(index, value):
        slots[index] = value
        barrier.wait()
        values = list(slots)
        barrier.wait()
        return values

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(job, (Hosts(partial(exchange, index), index) for index in (0, 1))))


@pytest.mark.parametrize("case", SPLITS)
def test_all_parts_decide_how_a_column_is_read(save, case):
    *parts, expected = SPLITS[case]
    paths = save(*parts)
    whole = read_parts(paths)
    assert whole["x"].tolist() == expected

    def job(hosts):
        frame = read_parts(paths, hosts=hosts)
        return frame, infer_schema(Table(frame, hosts))

    frames, schemas = zip(*on_two_hosts(job), strict=True)
    assert pd.concat(frames)["x"].tolist() == expected
    assert schemas[0].columns == schemas[1].columns == infer_schema(whole).columns


def test_a_fault_is_named_by_its_part_and_line(save):
    with pytest.raises(InputError, match=r"'x', line 3 of 1\.csv: 'oops'"):
        read_parts(save(["1", "2", "3"], ["4", "oops"]))


def test_parts_need_the_same_columns_in_any_order_and_format(save, tmp_path):
    first, second = save(["1"], ["2"])
    second.write_text("y,x\nb,2\n")
    assert read_parts([first, second]).to_dict("list") == {"x": [1, 2], "y": ["a", "b"]}
    pd.DataFrame({"x": [3], "y": ["c"]}).to_parquet(third := tmp_path / "2.parquet")
    assert read_parts([first, third])["x"].tolist() == [1, 3]
    second.write_text("x,z\n2,b\n")
    with pytest.raises(InputError, match="has the column 'y', 'z'"):
        read_parts([first, second])


def test_a_comma_in_a_part_of_another_format_does_not_make_thousands_of_a_fraction(save):
    first, second = save(["1,5"], [])
    second.write_text("x,y\n1.234,a\n")
    with pytest.raises(InputError, match="decimal comma"):
        read_parts([first, second])
