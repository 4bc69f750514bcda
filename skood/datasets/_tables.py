"""Read a data set's tables, or name the file, the line and the cause."""

import csv
import fileinput
import gzip
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Columns = Mapping[str, Callable[[str], Any]]
# Each row comes with the names of its cells, which in JSON Lines may differ from row to row.
Rows = Iterator[tuple[list[str], list]]

_JSON = json.JSONDecoder(parse_int=str, parse_float=str)


def split_table(lines: Iterator[str], *, quoted: bool = True) -> Rows:
    """Split JSON Lines, or a table with a header. Between tabs, cells need not be `quoted`."""
    first = next((line for line in lines if line.strip(' \t\n,;|"')), "")
    lines = chain([first], lines)
    if first.lstrip().startswith(("{", "[")):
        yield from map(_split_json, filter(str.strip, lines))
        return
    separator = max("\t,;|", key=first.count)
    quoting: Any = csv.QUOTE_MINIMAL if quoted or separator != "\t" else csv.QUOTE_NONE
    rows = csv.reader(lines, delimiter=separator, quoting=quoting, strict=True)
    if names := next(rows):
        yield from ((names, cells) for cells in chain([[]], rows))


def read_table(
    path: Path,
    columns: Columns,
    *,
    optional: Collection[str] = (),
    split: Callable[[Iterator[str]], Rows] = split_table,
) -> dict[str, list]:
    """Return the wanted columns of a file, without its blank rows.

    Parameters
    ----------
    columns
        A function for each column, which converts a cell or raises ValueError. The key "a|b"
        reads column a or, failing that, column b, and returns it as "a". Names are compared
        without case, spaces, hyphens or underscores.
    optional
        The columns that are left out of the result if the file lacks them.
    split
        Turns the file's lines into rows.
    """
    table: dict[str, list] = {key: [] for key in columns}
    found: set[str] = set()
    header = None
    with read_lines(path) as lines:
        for names, cells in split(lines):
            if names != header:
                header, places = names, _find_columns(names, columns, optional)
                n_needed = max(places.values()) + 1
                found.update(places)
            if not any(map(str.strip, map(str, cells))):
                continue
            # Editors add and strip empty cells at the end of a line.
            if len(cells) < n_needed or any(map(str.strip, cells[len(names) :])):
                raise ValueError(
                    f"the row has {len(cells)} cells, but the header has {len(names)}. Look for a "
                    "cell that is missing, or that holds a separator or a line break"
                )
            for key, convert in columns.items():
                place = places.get(key)
                cell = "" if place is None else _convert(cells[place], names[place], convert)
                table[key].append(cell)
    if not any(table.values()):
        raise ValueError(f"{path} has no rows.")
    return {key.partition("|")[0]: values for key, values in table.items() if key in found}


@contextmanager
def read_lines(path: Path) -> Iterator[Iterator[str]]:
    """Yield a text file's lines, and add the file and the line to any error in their use."""
    hook = fileinput.hook_compressed
    with fileinput.FileInput(path, encoding="utf-8-sig", openhook=hook) as lines:
        try:
            yield lines
        except UnicodeError as error:
            raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged or cut short ({error}).") from error
        except (ValueError, csv.Error) as error:
            hint = " Look for a quote mark that is not closed." * isinstance(error, csv.Error)
            raise ValueError(f"{path}, line {lines.lineno()}: {error}.{hint}") from error


def as_lookup(path: Path, keys: Iterable[Any], values: Iterable[T]) -> dict[Any, T]:
    """Pair two columns of a file, whose rows may be repeated but may not disagree."""
    lookup: dict[Any, T] = {}
    for key, value in zip(keys, values, strict=True):
        if lookup.setdefault(key, value) != value:
            raise ValueError(f"{path} has rows for {key!r} that disagree. Keep one.")
    return lookup


def _split_json(line: str) -> tuple[list[str], list]:
    with suppress(json.JSONDecodeError):
        if isinstance(record := _JSON.decode(line), dict):
            return list(record), list(record.values())
    raise ValueError("this is not one whole JSON object. Save the file with one object a line")


def _find_columns(names: list[str], columns: Columns, optional: Collection[str]) -> dict[str, int]:
    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.lower())

    present, places = list(map(plain, names)), {}
    for key in columns:
        name = next((name for name in map(plain, key.split("|")) if name in present), None)
        if name is not None:
            if present.count(name) > 1:
                raise ValueError(f"several columns are named {name!r}. Keep one")
            places[key] = present.index(name)
        elif key not in optional:
            raise ValueError(
                f"no column is named {' or '.join(map(repr, key.split('|')))}. Found {names[:50]}. "
                "A table must be UTF-8, and start with its names between commas, semicolons or tabs"
            )
    return places


def _convert(cell: Any, name: str, convert: Callable[[str], T]) -> T:
    try:
        if not isinstance(cell, str):
            raise ValueError("expected a string")
        return convert(cell)
    except ValueError as error:
        raise ValueError(f"column {name!r} has {cell!r:.60}: {error}") from None


# Converters of cells. Each raises a ValueError that says what it expected.


def keyword(cell: str) -> str:
    """Convert a name whose case means nothing."""
    return cell.strip().lower()


def word(cell: str) -> str:
    """Convert a name or a path, which may not be blank."""
    if not cell.strip():
        raise ValueError("expected a value")
    return cell.strip()


def integer(cell: str) -> int:
    """Convert a whole number, which a frame with gaps would have saved as 7.0."""
    # With three zeros, the point may be a thousands separator.
    if not (match := re.fullmatch(r"\s*(\d+)([.,]00?)?\s*", cell)):
        raise ValueError("expected a whole number, with no exponent or thousands separator")
    return int(match[1])


def one_of(values: Mapping[str, T]) -> Callable[[str], T]:
    """Return a converter that looks a cell up, in any case, with 1.0 standing for 1."""

    def convert(cell: str) -> T:
        key = cell if cell in values else re.sub(r"(?<=\d)[.,]0+$", "", keyword(cell))
        if key not in values:
            raise ValueError(f"expected one of {', '.join(map(repr, values))}")
        return values[key]

    return convert


binary = one_of({"0": 0, "1": 1})
