import csv
import gzip
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skood.datasets._cells import binary, category, integer, word
from skood.datasets._tables import read_table

COLUMNS = {"name|title": word, "y": binary, "size": integer}
TEXT = "name,note,y,size\ncafé.jpg,,1,007\nb.jpg,seen,0,12\n"
EXPECTED = {"name": ["café.jpg", "b.jpg"], "y": [1, 0], "size": [7, 12]}
PAIR = {"a": str, "b": str}


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def save(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT, id="plain"),
        pytest.param(TEXT.rstrip(), id="no last line end"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(TEXT.replace("\n", "\r"), id="CR"),
        pytest.param(TEXT.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(TEXT.replace(",", "\t").encode("utf-16"), id="UTF-16 with tabs"),
        pytest.param(gzip.compress(TEXT.encode(), mtime=0), id="gzip"),
        pytest.param(TEXT.replace(",", ";").replace(";1;", ";1,0;"), id="decimal comma"),
        pytest.param(TEXT.replace(",", " , "), id="padded"),
        pytest.param(TEXT.replace("name,note,y", '"Title","NOTE","Y"'), id="other header"),
        pytest.param("\n,,,\n" + TEXT.replace("\n", "\n \n,,,\n"), id="blank rows"),
        pytest.param(TEXT.replace("2\n", "2.0,,\n"), id="trailing cells"),
        pytest.param("sep=,\n# Saved: today\nMy name;;\n\n" + TEXT, id="titles"),
        pytest.param(TEXT.replace("size", "Si_ze").replace("name", "Na me"), id="header as words"),
        pytest.param(TEXT.replace(",1,", ",1.000e+00,").replace(",0,", ",\uff10,"), id="numerals"),
        pytest.param("2\nname y size\ncafé.jpg  1 7\nb.jpg  0 12\n", id="count and spaces"),
        pytest.param(
            '{"Name": "café.jpg", "y": 1, "size": 7}\n\n{"size": 12, "Y": 0, "name": "b.jpg"}',
            id="JSON Lines",
        ),
    ],
)
def test_table_is_read_however_it_was_saved(save, content):
    assert read_table(save(content), COLUMNS) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_long_file_breaks_only_at_its_line_ends(save, encoding, end, pack):
    texts = ["é" * 20_000, *["上\u2028😀\x0c\x85"] * 9000]
    content = end.join(["\ufeffa\tb", *(f"{text}\tx" for text in texts)])
    assert read_table(save(pack(content.encode(encoding))), PAIR)["a"] == texts
    with pytest.raises(ValueError, match="line 9003: the row has 1 cells"):
        read_table(save(pack(f"{content}{end}short".encode(encoding))), PAIR)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16-le", "utf-16-be", "utf-32"])
def test_another_encoding_is_named_as_the_cause(save, encoding):
    with pytest.raises(ValueError, match="this is not UTF-8 text. Save it as UTF-8"):
        read_table(save(TEXT.encode(encoding)), COLUMNS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", " has no rows"),
        ("name,y,size\n\n", " has no rows"),
        ("\nfile,y,size\na,1,2", ", line 2: no column is named 'name' or 'title'"),
        ("name,y,Y,size\na,1,0,2", ", line 1: several columns are named 'y'"),
        (TEXT + "\nc.jpg,,2,5", ", line 5: column 'y' has '2': expected one of '0', '1'"),
        (TEXT + '"c\nd",,1,5\ne,,1,5.5', ", line 6: column 'size' has '5.5': expected a whole"),
        (TEXT + "c.jpg,,1,4.000", ", line 4: column 'size' has '4.000': this may be 4 or 4000"),
        (TEXT + "c.jpg,,1,5.00E+07", ", line 4: .* with no exponent"),
        (TEXT + "c.jpg,,1e1,5", ", line 4: column 'y' has '1e1'"),
        ("name y size age\na  1 7\n", ", line 2: the row has 3 cells between spaces"),
        ('[\n{"name": "a", "y": 1, "size": 2}\n]', ", line 1: this is one JSON array"),
        ('{"name": ["a"], "y": 1, "size": 2}', ", line 1: 'name' holds a list"),
        ('{"name": NaN, "y": 1, "size": 2}', ", line 1: 'name' is missing or null"),
        (TEXT + " ,,1,5", ", line 4: column 'name' has ' ': expected a value"),
        (TEXT + "c.jpg,,1", ", line 4: the row has 3 cells, but the header has 4"),
        (TEXT + "c,d.jpg,,1,5", ", line 4: the row has 5 cells"),
        (TEXT + '"c.jpg,,1,5\nd.jpg,,1,5\n', ", line 4: .* quote mark that is not closed"),
        (TEXT.encode("latin-1"), ", line 2: this is not UTF-8"),
        (gzip.compress(TEXT.encode(), mtime=0)[:-9], r", line \d: the file is damaged or cut"),
        ('{"name": "a", "y": 1, "size": 2}\n{"name": "b', ", line 2: this is not a whole JSON"),
        ('{"name": "a", "y": 1, "size": 2}\n[1]', ", line 2: this is not a JSON object"),
        ('{"name": null, "y": 1, "size": 2}', ", line 1: 'name' is missing or null"),
    ],
)
def test_error_names_the_file_the_line_and_the_cause(save, content, message):
    path = save(content)
    with pytest.raises(ValueError, match=re.escape(str(path)) + message):
        read_table(path, COLUMNS)


def test_names_that_differ_only_in_case_get_their_commonest_spelling(save):
    path = save("genre,n\nSLATE,1\nSlate,2\nfiction,3\n Slate ,4\n")
    expected = ["Slate", "Slate", "fiction", "Slate"]
    assert read_table(path, {"genre": category}) == {"genre": expected}


def test_optional_json_key_counts_wherever_it_first_appears(save):
    path = save('{"a": "x"}\n{"a": "y", "B": "z"}')
    table = read_table(path, {**PAIR, "c": str}, optional=["b", "c"])
    assert table == {"a": ["x", "y"], "b": ["", "z"]}


def rows_of(alphabet):
    cell = st.text(alphabet, max_size=6).filter(str.strip)
    return st.lists(st.tuples(cell, cell), min_size=1, max_size=4)


@settings(max_examples=50)
@given(rows_of('ab ,;\t"\r\né\u2028'), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]))
def test_any_cells_from_a_csv_writer_come_back(save, rows, separator, line_end):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=csv.QUOTE_ALL)
    writer.writerows([("a", "b"), *rows])
    table = read_table(save(text.getvalue()), PAIR, quoted=None)
    assert list(zip(table["a"], table["b"], strict=True)) == rows


@settings(max_examples=50)
@given(rows_of('ab ,"\u2028\x85').filter(lambda rows: '""' not in str(rows)))
def test_any_raw_cells_between_tabs_come_back(save, rows):
    rows = [*rows, ("A comma, unquoted,", "is not a spreadsheet's.")]
    text = "".join(f"{a}\t{b}\n" for a, b in [("a", "b"), *rows])
    table = read_table(save(text), PAIR, quoted=None)
    assert list(zip(table["a"], table["b"], strict=True)) == rows


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('"Say ""no""."\tx\n', ['Say "no".']),
        ('"Two\nlines"\tx\n', ["Two\nlines"]),
        ('"Go, now."\tx\nGo.\tx\n', ["Go, now.", "Go."]),
        ('"Go, now."\tx\nGo, then.\tx\n', ['"Go, now."', "Go, then."]),
        ('"Go."\tx\n', ['"Go."']),
        ('"Go, he said\tx\nand went."\tx\n', ['"Go, he said', 'and went."']),
        ('""\tx\n"Go," he said.\tx\n', ['""', '"Go," he said.']),
    ],
)
def test_csv_quoting_is_told_from_stray_quote_marks(save, body, expected):
    assert read_table(save("a\tb\n" + body), PAIR, quoted=None)["a"] == expected
