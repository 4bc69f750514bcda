"""Read tables as people save them, or name the file, the line and the cause."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import webencodings

from skood.datasets._cells import category, fold, unify_spellings

T = TypeVar("T")
Columns = Mapping[str, Callable[[str], Any]]
Numbered = tuple[int, T]

_SEPARATORS = "\t,;|"
_QUOTED_CELL = re.compile(r'"[^"]*(?:""[^"]*)*"')
_UNDECODED = re.compile("[\0\udc80-\udcff]")
_MAX_TITLE_LINES = 20
# These stand for a JSON value that is null or absent, and for a list or an object.
_ABSENT, _NESTED = "\0", "\0\0"


def read_table(
    path: Path,
    columns: Columns,
    *,
    optional: Collection[str] = (),
    quoted: bool | None = True,
    default_header: Sequence[str] = (),
    index_name: str | None = None,
) -> dict[str, list]:
    """Return the wanted columns of a delimited or JSON Lines file, gzipped or not.

    Parameters
    ----------
    columns
        A function for each column, which converts a cell or raises ValueError. The key "a|b"
        reads column a or, failing that, column b, and returns it as "a". Names are compared
        without case, spaces, hyphens or underscores.
    optional
        The columns that are left out of the result if the file lacks them.
    quoted
        Whether quote marks are CSV's or part of the text. None decides from the file.
    default_header
        The header of a file that has none.
    index_name
        The name of the first column, where the header leaves it out.
    """
    required = [key for key in columns if key not in optional and key != index_name]

    def read(quoted: bool) -> dict[str, list]:
        with closing(_read_lines(path)) as lines:
            rows = _split_lines(path, _skip_titles(lines, required), quoted, optional)
            number, header = next(rows, (1, []))
            if default_header and _fold(default_header[0]) not in map(_fold, header):
                rows, header = chain([(number, header)] if header else [], rows), [*default_header]
            if index_name and _fold(index_name) not in map(_fold, header):
                header = [index_name, *(header[1:] if header[:1] == [""] else header)]
            return _convert(path, (number, header), rows, columns, optional)

    if quoted is not None:
        return read(quoted)
    if _has_csv_quotes(path):
        return read(True)
    try:
        return read(False)
    except ValueError as error:
        # A quoted cell that spans lines or holds a tab shows only in the rows that it breaks.
        try:
            return read(True)
        except ValueError:
            raise error from None


def as_lookup(path: Path, keys: Iterable[Any], values: Iterable[T]) -> dict[Any, T]:
    """Pair two columns of a file, whose rows may be repeated but may not disagree."""
    lookup: dict[Any, T] = {}
    for key, value in zip(keys, values, strict=True):
        if lookup.setdefault(key, value) != value:
            raise ValueError(f"{path} has rows for {key!r} that disagree. Keep one.")
    return lookup


def open_binary(path: Path) -> io.BufferedIOBase:
    """Open a file, decompressing it if its content, whatever its name, is gzip."""
    with path.open("rb") as file:
        is_gzip = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if is_gzip else path.open("rb")


@lru_cache(maxsize=256)
def _fold(text: str) -> str:
    return re.sub(r"[\s_-]", "", fold(text))


def _error(path: Path, number: int, cause: str) -> ValueError:
    return ValueError(f"{path}, line {number}: {cause}")


def _read_lines(path: Path) -> Generator[Numbered[str], None, None]:
    number = 0
    try:
        with open_binary(path) as binary:
            # A byte-order mark overrides UTF-8, as in Excel's "Unicode text". Bad bytes are let
            # through, as decoding runs ahead of the line that holds them.
            text, _ = webencodings.iter_decode(iter(binary.read1, b""), "utf-8", "surrogateescape")
            for number, line in enumerate(_whole_lines(text), 1):
                if ("\0" in line or not line.isascii()) and _UNDECODED.search(line):
                    raise _error(path, number, "this is not UTF-8 text. Save it as UTF-8.")
                yield number, line
    except (EOFError, UnicodeError, gzip.BadGzipFile, zlib.error) as error:
        raise _error(path, number + 1, f"the file is damaged or cut short ({error}).") from error


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """Split as a file does. str.splitlines would also break a sentence at a form feed or U+2028."""
    rest = ""
    for chunk in chunks:
        rest += chunk
        if "\n" in chunk or "\r" in chunk:  # Else a very long line would take quadratic time.
            *lines, rest = io.StringIO(rest, newline="")
            yield from lines
    yield from io.StringIO(rest, newline="")


def _has_csv_quotes(path: Path) -> bool:
    """Tell a CSV writer's quote marks from those of sentences that were written out raw.

    A writer leaves no mark outside a quoted cell. It doubles those inside, or else, like Excel,
    it quotes exactly the cells that hold a comma.
    """
    doubled, follows_commas = False, True
    with closing(_read_lines(path)) as lines:
        for _, line in lines:
            if '"' not in line:
                follows_commas = follows_commas and "," not in line
                continue
            for cell in line.split("\t"):
                if '"' in cell and not _QUOTED_CELL.fullmatch(cell.rstrip("\r\n")):
                    return False
                doubled = doubled or '""' in cell
                follows_commas = follows_commas and ('"' in cell) == ("," in cell)
    return doubled or follows_commas


def _separator(header: str) -> str | None:
    """Return None for runs of spaces."""
    separator = max(_SEPARATORS, key=header.count)
    return separator if separator in header else None


def _skip_titles(lines: Iterator[Numbered[str]], required: list[str]) -> Iterator[Numbered[str]]:
    """Start at the first line that names every required column, or else at the first with text."""

    def has_text(line: str) -> bool:
        # A number alone above the header is a count of the rows, as in CelebA.
        return not re.fullmatch(r"\d*", line.strip(_SEPARATORS + ' "\r\n'))

    def is_header(line: str) -> bool:
        names = {_fold(name.strip().strip('"')) for name in line.split(_separator(line))}
        return all(names.intersection(map(_fold, key.split("|"))) for key in required)

    top = list(islice((each for each in lines if has_text(each[1])), 1))
    if top and not top[0][1].lstrip().startswith("{"):
        top += islice(lines, _MAX_TITLE_LINES)
    start = next((i for i, (_, line) in enumerate(top) if is_header(line)), 0)
    return chain(top[start:], lines)


def _split_lines(
    path: Path, lines: Iterator[Numbered[str]], quoted: bool, optional: Collection[str]
) -> Iterator[Numbered[list[str]]]:
    """Yield the header and the rows that are not blank."""
    number, first = next(lines, (0, ""))
    lines = chain([(number, first)], lines)
    separator = _separator(first)

    rows: Iterator[Numbered[list[str]]]
    if re.match(r"\s*\[\s*(\{|$)", first):
        raise _error(path, number, "this is one JSON array. Save it with one object a line.")
    if first.lstrip().startswith("{"):
        rows = _split_json(path, lines, optional)
    elif separator is None:
        rows = _split_spaces(path, lines)
    elif quoted or separator != "\t" or '"' in first:
        rows = _split_csv(path, lines, separator, number)
    else:
        rows = ((number, line.rstrip("\r\n").split("\t")) for number, line in lines)
    return (row for row in rows if any(map(str.strip, row[1])))


def _split_spaces(path: Path, lines: Iterator[Numbered[str]]) -> Iterator[Numbered[list[str]]]:
    """Refuse a row that is shorter than one above it: a blank cell would shift all that follow."""
    width = 0
    for number, line in lines:
        cells = line.split()
        if 0 < len(cells) < width:
            cause = f"the row has {len(cells)} cells between spaces, but one above has {width}."
            raise _error(path, number, f"{cause} If a cell is blank, save the file with commas.")
        width = max(width, len(cells))
        yield number, cells


def _split_csv(
    path: Path, lines: Iterator[Numbered[str]], separator: str, first: int
) -> Iterator[Numbered[list[str]]]:
    reader = csv.reader((line for _, line in lines), delimiter=separator, strict=True)
    number = first
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise _error(
            path, number, f"{error}. Look for a quote mark that is not closed, or not doubled."
        ) from error


def _split_json(
    path: Path, lines: Iterator[Numbered[str]], optional: Collection[str]
) -> Iterator[Numbered[list[str]]]:
    """Read JSON Lines as a table whose header is the first object's keys and the optional ones."""
    header: list[str] = []
    folded: list[str] = []
    for number, line in lines:
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise _error(path, number, f"this is not a whole JSON object ({error.msg}).") from error
        if not isinstance(record, dict):
            raise _error(path, number, "this is not a JSON object.")
        if not header:
            present = set(map(_fold, record))
            header = [*record, *(key for key in optional if _fold(key) not in present)]
            folded = [_fold(name) for name in header]
            yield number, header
        by_name = {_fold(key): value for key, value in record.items()}
        yield number, [_json_cell(by_name.get(name)) for name in folded]


def _json_cell(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or value != value:  # Python writes a frame's gaps as NaN.
        return _ABSENT
    return _NESTED if isinstance(value, list | dict) else str(value)


def _convert(
    path: Path,
    header: Numbered[list[str]],
    rows: Iterator[Numbered[list[str]]],
    columns: Columns,
    optional: Collection[str],
) -> dict[str, list]:
    first_row = next(rows, None)
    if first_row is None:
        raise ValueError(f"{path} has no rows.")
    names = header[1]
    positions = _find_columns(path, header, columns, optional)
    needed = max(positions.values()) + 1
    table: dict[str, list] = {key: [] for key in positions}
    n_absent = dict.fromkeys(positions, 0)

    for number, cells in chain([first_row], rows):
        # Editors add and strip empty cells at the end of a line.
        if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
            cause = f"the row has {len(cells)} cells, but the header has {len(names)}."
            raise _error(path, number, cause)
        for key, position in positions.items():
            cell = cells[position]
            if cell == _NESTED:
                cause = f"{names[position]!r} holds a list or an object. Save it as one string."
                raise _error(path, number, cause)
            if cell == _ABSENT:
                if key not in optional:
                    raise _error(path, number, f"{names[position]!r} is missing or null.")
                cell = ""
                n_absent[key] += 1
            try:
                table[key].append(columns[key](cell))
            except ValueError as error:
                cause = f"column {names[position]!r} has {cell[:60]!r}: {error}."
                raise _error(path, number, cause) from None
    return {
        key.partition("|")[0]: unify_spellings(values) if columns[key] is category else values
        for key, values in table.items()
        if n_absent[key] < len(values)
    }


def _find_columns(
    path: Path, header: Numbered[list[str]], columns: Columns, optional: Collection[str]
) -> dict[str, int]:
    number, names = header
    folded = [_fold(name) for name in names]
    positions = {}
    for key in columns:
        aliases = key.split("|")
        found = next((name for name in map(_fold, aliases) if name in folded), None)
        if found is None:
            if key not in optional:
                wanted = " or ".join(map(repr, aliases))
                raise _error(path, number, f"no column is named {wanted}. Found {names[:50]}.")
        elif folded.count(found) > 1:
            raise _error(path, number, f"several columns are named {found!r}. Keep one.")
        else:
            positions[key] = folded.index(found)
    return positions
