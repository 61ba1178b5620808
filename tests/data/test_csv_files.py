import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landmark_retrieval.data.csv_files import read_table
from landmark_retrieval.errors import UserError


def read(tmp_path, content, columns=("path", "label"), **options):
    table = tmp_path / "table.csv"
    table.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_table(table, columns, **options))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b.jpg,007\nc.jpg,1e5\n",
        "\ufeffpath,label\r\na b.jpg,007\r\nc.jpg,1e5",
        "path,label\ra b.jpg,007\rc.jpg,1e5\r",
        " Path ; LABEL \na b.jpg ; 007\nc.jpg;1e5\n",
        "label\tnote\tpath\n007\tx\ta b.jpg\n1e5\t\tc.jpg\n",
        'My photos\n\n"path", "label",\n"a b.jpg", "007",\n\n,,\n  \nc.jpg,1e5,,\n',
        "sep=;\npath;label\na b.jpg;007\nc.jpg;1e5\n",
        "path,label\na b.jpg,007\npath,label\nc.jpg,1e5\n",
    ],
)
def test_ordinary_ways_of_saving_give_the_same_strings(tmp_path, text):
    assert [values for _, values in read(tmp_path, text)] == [["a b.jpg", "007"], ["c.jpg", "1e5"]]


def test_line_numbers_count_titles_blank_rows_and_quoted_line_breaks(tmp_path):
    rows = read(tmp_path, 'title\npath,label\n\na,"x\ny"\nb,z\n')
    assert [line for line, _ in rows] == [4, 6]


def test_a_column_goes_by_its_first_name_that_the_header_has(tmp_path):
    assert read(tmp_path, "image,File Name\n1,2\n", [("path", "file_name", "image")]) == [(2, ["2"])]


def test_a_field_may_exceed_the_csv_modules_limit_which_stays_as_it_is(tmp_path):
    assert read(tmp_path, f"path,label\na,{'x' * 500_000}\n") == [(2, ["a", "x" * 500_000])]
    with pytest.raises(csv.Error, match="field limit"):
        next(csv.reader(["x" * 500_000]))


def test_a_blank_value_is_allowed_only_where_asked(tmp_path):
    assert read(tmp_path, "path,label\na,\n", may_be_blank=["label"]) == [(2, ["a", ""])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("a.jpg,x\n", "columns path,label, but it starts with 'a.jpg,x'"),
        ("path,label,label\n", "more than one column named 'label'"),
        ("path,label\na,x\nb\n", "line 3: no value for 'label'"),
        ("path,label\na,Keble, Oxford\n", "line 2: 3 values under 2 columns"),
        ('path,label\na,x\nb,"y\nc,z\n', "line 3: .*quotation marks"),
        ("path,label\na,é\n".encode("cp1252"), "not UTF-8"),
        ("path,label\na,x\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_missing_table_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*absent\.csv"):
        list(read_table(tmp_path / "absent.csv", ["id"]))


values = st.text('ab0é,;"\t\n =', min_size=1).map(str.strip).filter(bool)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.lists(values, min_size=2, max_size=2), max_size=5), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    table = tmp_path_factory.getbasetemp() / "written.csv"
    with table.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([["path", "label"], *rows])
    assert [values for _, values in read_table(table, ["path", "label"])] == rows


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.binary(max_size=8), st.text('a,;"\r\n\0 ', max_size=30))
def test_any_bytes_give_full_rows_or_a_user_error(tmp_path_factory, before, after):
    try:
        rows = read(tmp_path_factory.getbasetemp(), before + f"\npath,label\n{after}".encode())
    except UserError as error:
        assert "table.csv" in str(error)
    else:
        assert all(len(values) == 2 and all(values) for _, values in rows)
