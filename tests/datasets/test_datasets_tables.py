"""A table gives the same rows however it was saved, or an error that names the cause."""

import csv
import gzip
import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skood.datasets import fetch_camelyon17, fetch_waterbirds, load_nli

TEXT = "img_filename,note,y,place,split\ncafé.jpg,,1,0,0\nb.jpg,seen,0,1,0\n"
RECORD = '{"img_filename": "a", "y": 1, "place": 0, "split": 0}\n'


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    home = tmp_path_factory.mktemp("tables")

    def save(content, name="pairs.txt"):
        path = home / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def birds(save):
    def birds(content):
        path = save(content, "waterbird_complete95_forest2water2/metadata.csv")
        train = fetch_waterbirds(data_home=path.parents[1], download_if_missing=False).train
        return [x.rpartition("/")[2] for x in train.X], train.y.tolist(), train.environment.tolist()

    return birds


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(TEXT, id="plain"),
        pytest.param(TEXT.rstrip(), id="no last line end"),
        pytest.param(TEXT.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(TEXT.replace("\n", "\r"), id="CR"),
        pytest.param(TEXT.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(TEXT.replace(",", "\t"), id="tabs"),
        pytest.param(TEXT.replace(",", ";").replace(";1;", ";1,0;"), id="decimal comma"),
        pytest.param(TEXT.replace(",", " , "), id="padded"),
        pytest.param(TEXT.replace("img_filename,note,y", '"Filename","NOTE","Y"'), id="aliases"),
        pytest.param("\n,,,\n" + TEXT.replace("\n", "\n \n,,,\n"), id="blank rows"),
        pytest.param(TEXT.replace(",0\n", ",0.0,,\n"), id="trailing cells"),
        pytest.param(TEXT.replace("img_filename", "Img File-name"), id="header as words"),
        pytest.param(
            '{"Filename": "café.jpg", "y": 1, "place": 0, "split": 0}\n\n'
            '{"split": 0.0, "Y": 0, "place": 1, "filename": "b.jpg"}',
            id="JSON Lines",
        ),
    ],
)
def test_table_is_read_however_it_was_saved(birds, content):
    assert birds(content) == (["café.jpg", "b.jpg"], [1, 0], [0, 1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", " has no rows"),
        ("img_filename,y,place,split\n\n", " has no rows"),
        ("\nfile,y,place,split\na,1,0,0", ", line 2: no column is named 'img_filename' or 'file"),
        ("Birds\n" + TEXT, r", line 1: .* Found \['Birds'\].* start with its names"),
        (TEXT.replace(",", " "), ", line 1: .* between commas, semicolons or tabs"),
        (TEXT.replace("note", "Y"), ", line 1: several columns are named 'y'"),
        (TEXT + "\nc.jpg,,2,0,0", ", line 5: column 'y' has '2': expected one of '0', '1'"),
        (TEXT + '"c\nd",,1,0,0\ne,,1e1,0,0', ", line 6: column 'y' has '1e1'"),
        (TEXT + " ,,1,0,0", ", line 4: column 'img_filename' has ' ': expected a value"),
        (TEXT + "c.jpg,,1,0", ", line 4: the row has 4 cells, but the header has 5"),
        (TEXT + "c,d.jpg,,1,0,0", ", line 4: the row has 6 cells"),
        (TEXT + '"c.jpg,,1,0,0\n', ", line 4: .* quote mark that is not closed"),
        (f"[\n{RECORD}]", ", line 1: this is not one whole JSON object"),
        (RECORD + '{"img_filename": "b', ", line 2: this is not one whole JSON object"),
        (RECORD + "[1]", ", line 2: this is not one whole JSON object"),
        (RECORD.replace('"a"', '["a"]'), r", line 1: column 'img_filename' has \['a'\]"),
        (RECORD.replace('"a"', "NaN"), ", line 1: column 'img_filename' has nan"),
        (RECORD.replace('"a"', "null"), ", line 1: column 'img_filename' has None"),
    ],
)
def test_error_names_the_file_the_line_and_the_cause(birds, content, message):
    with pytest.raises(ValueError, match=re.escape("metadata.csv") + message):
        birds(content)


@pytest.mark.parametrize("encoding", ["cp1252", "mac-roman", "utf-16", "utf-16-be", "utf-32"])
def test_another_encoding_is_named_as_the_cause(birds, encoding):
    with pytest.raises(ValueError, match="metadata.csv is not UTF-8 text. Save it as UTF-8"):
        birds(TEXT.encode(encoding))


@pytest.mark.parametrize("cell", ["5.5", "4.000", "5.00E+07"])
def test_coordinate_that_a_spreadsheet_may_have_changed_is_refused(save, cell):
    header = "patient,node,x_coord,y_coord,slide,center,tumor,split"
    path = save(f"{header}\n1,1,{cell},1,1,0,1,0", "camelyon17_v1.0/metadata.csv")
    with pytest.raises(ValueError, match="line 2: column 'x_coord' .* expected a whole number"):
        fetch_camelyon17(data_home=path.parents[1], download_if_missing=False)


def test_gzipped_file_breaks_only_at_its_line_ends_and_may_not_be_cut_short(save):
    text = "上\u2028😀\x0c\x85"
    content = gzip.compress(f"premise\thypothesis\tlabel\r\n{text}\tx\te\r\n".encode("utf-8-sig"))
    assert load_nli(save(content, "pairs.txt.gz")).X.tolist() == [[text, "x"]]
    with pytest.raises(ValueError, match="pairs.txt.gz is damaged or cut short"):
        load_nli(save(content[:-9], "pairs.txt.gz"))


def test_names_that_differ_only_in_case_get_their_commonest_spelling(save):
    rows = "".join(f"a,b,e,{genre}\n" for genre in ["SLATE", "Slate", "fiction", " Slate "])
    split = load_nli(save("premise,hypothesis,label,genre\n" + rows))
    assert split.genre.tolist() == ["Slate", "Slate", "fiction", "Slate"]


def test_optional_json_key_counts_wherever_it_first_appears(save):
    pair = '"premise": "a", "hypothesis": "b", "label": "e"'
    split = load_nli(save(f'{{{pair}}}\n{{{pair}, "Genre": "z"}}'))
    assert split.genre.tolist() == ["", "z"]
    assert "subcase" not in split


def pairs_of(alphabet):
    cell = st.text(alphabet, max_size=6).filter(str.strip)
    return st.lists(st.lists(cell, min_size=2, max_size=2), min_size=1, max_size=4)


@settings(max_examples=50)
@given(pairs_of('ab ,;\t"\né\u2028'), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n"]))
def test_any_cells_from_a_csv_writer_come_back(save, pairs, separator, line_end):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=csv.QUOTE_ALL)
    writer.writerows([("premise", "hypothesis", "label"), *((*pair, "e") for pair in pairs)])
    assert load_nli(save(text.getvalue())).X.tolist() == pairs


@settings(max_examples=50)
@given(pairs_of('ab ,"\u2028\x85').filter(lambda pairs: '""' not in str(pairs)))
def test_any_raw_cells_between_tabs_come_back(save, pairs):
    pairs = [*pairs, ["A comma, unquoted,", "is not a spreadsheet's."]]
    text = "premise\thypothesis\tlabel\n" + "".join(f"{a}\t{b}\te\n" for a, b in pairs)
    assert load_nli(save(text)).X.tolist() == pairs


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['"Say ""no""."'], ['Say "no".']),
        (['"Go, now."', "Go."], ["Go, now.", "Go."]),
        (['"Go, now."', "Go, then."], ['"Go, now."', "Go, then."]),
        (['"Go."'], ['"Go."']),
        (['"Go, he said', 'and went."'], ['"Go, he said', 'and went."']),
        (['""', '"Go," he said.'], ['""', '"Go," he said.']),
    ],
)
def test_csv_quoting_is_told_from_stray_quote_marks(save, cells, expected):
    text = "premise\thypothesis\tlabel\n" + "".join(f"{cell}\tx\te\n" for cell in cells)
    assert load_nli(save(text)).X[:, 0].tolist() == expected


@pytest.mark.parametrize("cell", ['"Two\nlines"', '"A\ttab"'])
def test_cell_that_breaks_its_row_between_tabs_is_named_as_the_cause(save, cell):
    with pytest.raises(ValueError, match="line 2: .* holds a separator or a line break"):
        load_nli(save(f"premise\thypothesis\tlabel\n{cell}\tx\te\n"))
