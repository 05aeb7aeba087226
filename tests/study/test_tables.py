import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectome_runtime.errors import InputError
from connectome_runtime.io import tables
from connectome_runtime.io.tables import format_table, parse_numbers, read_table

CLEAN = "participant_id,group,age\n007,NC,23.5\n12,AD,1071.25\n1e3,NC,\n"
SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "European": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1071", "1.071"),
    "thousands": CLEAN.replace("1071.25", '"1,071.25"'),
    "spaces": "participant_id  group  age\n007  NC  23.5\n12  AD  1071.25\n1e3  NC  n/a\n",
    "padded": CLEAN.replace(",", " , "),
    "title": "Memory clinic, 2026,,\n,,\n" + CLEAN,
    "grouped header": "who,,measures\n" + CLEAN,
    "empty rows and column": CLEAN.replace("\n", ",\n,,,\n"),
    "header in words": CLEAN.replace("participant_id,group", "Participant ID,GROUP"),
    "label case": CLEAN.replace("1e3,NC", "1e3,nc."),
    "short row": CLEAN.replace("NC,\n", "NC\n"),
    "row numbers": "#,participant_id,group,age\n1,007,NC,23.5\n2,12,AD,1071.25\n3,1e3,NC,NA\n",
}


def saved(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, how):
    table = read_table(saved(tmp_path, SAVED[how]))
    assert table.text("participant_id") == ["007", "12", "1e3"]
    assert table.labels("group") == ["NC", "AD", "NC"]
    np.testing.assert_array_equal(table.numbers("age"), [23.5, 1071.25, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,age\n", "no rows"),
        ("id,age\n1,2\n".encode("utf-16"), "not UTF-8"),
        ("id,age\na,23,5\n", "line 2 has 3 cells"),
        ("id,age\na,5\nb,about 3\n", "line 3, column 'age': expected a number, found 'about 3'"),
        ("id;age\na;1,234\n", "could be 1.234 or 1234"),
        ("id,age\na,inf\n", "infinite"),
        ("id,years\na,3\n", "no column 'age'; its columns are 'id', 'years'"),
        ("id,age,Age\na,3,4\n", "two columns"),
        ('id,age\n"a,3\nb,4\nc,5\n', "quote"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, text)).numbers("age")


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        read_table(saved(tmp_path, CLEAN))


def test_other_cells_settle_an_ambiguous_comma():
    assert parse_numbers(["1,234", "0,5"], str).tolist() == [1.234, 0.5]
    assert parse_numbers(["1,234", "0.5"], str).tolist() == [1234, 0.5]


@given(st.text(alphabet='=+-@,;"\t\r\n a1', max_size=8))
def test_written_text_is_one_cell_and_no_formula(text):
    rows = list(csv.reader(io.StringIO(format_table(None, [[text, -1.5, None]])), delimiter="\t"))
    ((cell, *others),) = rows
    assert others == ["-1.5", "n/a"]
    assert not cell.lstrip().startswith(("=", "+", "-", "@"))
    assert cell.replace("'", "") == text.replace("\r", " ")
