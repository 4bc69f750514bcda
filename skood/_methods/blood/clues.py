"""What might be a shortcut, and has a name: a column, a word, or a measurement of an image.

No clue is chosen for how it differs between environments, so that they can test it fairly.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from skood._inputs.containers import is_frame
from skood._inputs.data import Data
from skood._inputs.formats import InputFormat
from skood._inputs.rows import Rows
from skood._inputs.tables.rows import TableRows
from skood._utils.seeding import Seed
from skood.inspection._suspects.candidates import Candidate, Links, class_weights, indicators
from skood.inspection._suspects.images import OfFile
from skood.inspection._suspects.search import source_of

# In a wider table, a shortcut that matters is among the columns that go best with the label.
_MAX_COLUMNS, _N_KEPT, _ROWS_TO_RANK = 64, 12, 4000
_MAX_CODES = 20


@dataclass(frozen=True, eq=False)
class Clue:
    """Each row's `values` are floats for a quantity, with NaN for a gap, or else categories.

    `measure` gives them for other rows. Categories that were cut from `scores` keep those, and
    their `purity` is the share of those scores' variance that they explain. What `is_superficial`,
    such as a colour cast or a mark in a corner, is seldom real signal. A clue about a column that
    has gaps marks those rows in `gaps`.
    """

    name: str | None
    values: np.ndarray
    measure: Callable[[Rows], np.ndarray]
    scores: np.ndarray | None = None
    purity: float = 1
    is_superficial: bool = False
    gaps: np.ndarray | None = None

    @property
    def is_quantity(self) -> bool:
        return self.values.dtype.kind == "f"


def named_clues(data: Data, found: InputFormat, seed: Seed) -> list[Clue]:
    """Return a table's columns, or the audit's candidates that need no pretrained model."""
    rows = data.rows.plain
    if isinstance(rows, TableRows):
        return list(_columns(rows, data)) if len(rows.shape) == 1 else []
    candidates = source_of(rows, found, data, seed).candidates(Links(data, None), [])
    return [_of_candidate(each) for each in candidates if not isinstance(each.measure, OfFile)]


def _of_candidate(candidate: Candidate) -> Clue:
    def measure(rows: Rows) -> np.ndarray:
        parts = map(rows.plain.take, rows.plain.chunks(np.arange(len(rows))))
        return np.concatenate(list(map(candidate.measure, parts)))

    values = candidate.side if candidate.levels is None else candidate.levels
    if (amount := candidate.amount) is not None:
        values = np.floor(amount).astype(int) if candidate.words else amount.astype(float)
    return Clue(candidate.name, values, measure, is_superficial=candidate.kind == "measurement")


def _columns(rows: TableRows, data: Data) -> Iterator[Clue]:
    labels = list(rows.source.columns) if is_frame(rows.source) else range(rows.shape[0])
    sample = np.arange(0, len(rows), max(1, len(rows) // _ROWS_TO_RANK))
    table, y = rows.table[sample], data.y[sample]

    def clue(name: str, place: int, convert: Callable[[np.ndarray], np.ndarray]) -> Clue:
        measure = partial(_column, place, convert)
        gaps = _column(place, np.isnan, rows) if rows.has_gaps[place] else None
        return Clue(name.format(f"column {labels[place]!r}"), measure(rows), measure, gaps=gaps)

    for place in sorted({*_strongest(table, y), *rows.categorical}):
        each = clue("{}", place, np.asarray)
        # With more classes than two, a column's numbers are often codes in no order.
        are_codes = data.n_classes > 2 and len(np.unique(each.values)) <= _MAX_CODES
        yield clue("{}", place, _as_codes) if are_codes or place in rows.categorical else each
    if len(gaps := np.flatnonzero(rows.has_gaps)):
        for place in gaps[_strongest(np.isnan(_dense(table[:, gaps])), y)].tolist():
            yield clue("whether {} is missing", place, np.isnan)


def _column(place: int, convert: Callable[[np.ndarray], np.ndarray], rows: Rows) -> np.ndarray:
    column = cast(TableRows, rows.plain).table[:, place : place + 1]
    return convert(_dense(column).ravel().astype(float))


def _as_codes(values: np.ndarray) -> np.ndarray:
    """Give each distinct number, and a gap, an integer that is the same in any rows."""
    return np.nan_to_num(values + 0.0, nan=np.inf).view(np.int64)


def _dense(table: Any) -> np.ndarray:
    return table.toarray() if sparse.issparse(table) else np.asarray(table)


def _strongest(table: Any, y: np.ndarray) -> list[int]:
    """Return every column of a narrow table, and those whose classes differ most in a wide one."""
    if table.shape[1] <= _MAX_COLUMNS:
        return list(range(table.shape[1]))
    weight = class_weights(y)
    of_class = indicators(y).T * weight
    if sparse.issparse(table):
        table = sparse.csr_array(table, dtype=np.float64)
        table.data = np.nan_to_num(table.data)
    else:
        table = np.array(table, dtype=np.float64)
        table -= np.nan_to_num(np.nanmean(table, axis=0))
        np.nan_to_num(table, copy=False)
    totals, shares = _dense(of_class @ table), of_class.sum(axis=1)[:, None].clip(min=1e-30)
    mean = totals.sum(axis=0)
    between = (np.square(totals - shares * mean) / shares).sum(axis=0)
    explained = between / np.maximum(weight @ (table * table) - mean**2, 1e-30)
    return np.argsort(-explained, kind="stable")[:_N_KEPT].tolist()
