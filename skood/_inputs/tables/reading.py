"""Check a table: for a module of the user's, for the default network, or for a classifier."""

import re
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from skood._inputs.cells import Cells, cells_by_column, number_in
from skood._inputs.containers import as_numpy, columns_of, dtypes_of, is_frame
from skood._inputs.images.arrays import row_chunks, to_array
from skood._inputs.rows import Rows
from skood._inputs.tables.columns import NEW_CATEGORY, Column, middles_of_narrow, origins_of
from skood._inputs.tables.rows import SparseRows, TableRows
from skood._utils.messages import warn_caller

_LARGEST = float(np.finfo(np.float32).max)
# A table with more columns than this, of whose cells few are filled, is never made dense.
_WIDE, _FEW = 1024, 0.1
# A column that varies by less than this share of its size has only a few values left in float32.
_LOST_RANGE = 1e-6
_MANY_CATEGORIES = 20
# float32 counts no further.
_MAX_SPARSE_COLUMNS = 2**24
_NUMBERS_ONLY = (
    "A module of your own takes only numbers, with none missing. Encode and impute the table "
    "first, in a Pipeline, or leave module=None for a network that takes it as it is."
)


class ClassifierRows(TableRows):
    """A table for a scikit-learn classifier, a new copy of which takes any columns."""

    def suits_same_network(self, rows: Rows) -> bool:
        return rows.shape == self.shape and rows.lengths is None


class RawTableRows(ClassifierRows):
    """A table for code of the user's. It becomes numbers only if a network reads it."""

    def __init__(self, source: Any, name: str) -> None:
        self.source = source
        self.name = name
        self.shape = source.shape[1:]

    def __len__(self) -> int:
        return self.source.shape[0]

    def __getattr__(self, name: str) -> Any:
        if name not in ("table", "columns"):
            raise AttributeError(name)
        try:
            rows = read_table(self.source, self.name)
        except ValueError as error:
            error.add_note(
                "The biased model is a network here. To use another, set biased_estimator."
            )
            raise
        self.table, self.columns = rows.table, rows.columns
        return getattr(self, name)

    @property
    def fingerprint(self) -> tuple:
        return (self.source,)

    def _keep_only(self, positions: np.ndarray) -> None:
        self.source = self.take(positions)
        if "table" in vars(self):
            self.table = self.table[positions]


def read_raw_table(X: Any, name: str) -> RawTableRows:
    if not is_frame(X):
        X = check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name=name
        )
    return RawTableRows(X, name)


def read_table(
    X: Any, name: str, *, for_module: bool = False, counted: np.ndarray | None = None
) -> TableRows:
    """Check a training table, and settle how its columns are read.

    A table `for_module` of the user's has only numbers, with none missing, which stay as they are.
    `counted` marks the rows that count.
    """
    cells = cells_by_column(X, name, counted) if _needs_reading(X) else []
    if cells and is_frame(X) and not for_module:
        return _encoded(X, cells, _unless_plain([Column.of(e, e.kind) for e in cells]), name, False)
    for each in cells:
        if each.kind_of_values not in ("numbers", None):
            example = next((v for v in each.distinct if number_in(v) is None), each.distinct[0])
            raise _not_numbers(name, f"{each.where} holds {example!r}", for_module)
    spelled = _unless_plain([replace(Column.of(each, "numbers"), origin=0.0) for each in cells])
    rows = read_table_like(X, spelled, name, for_module=for_module)
    if sparse.issparse(table := rows.table):
        return rows
    if for_module:
        for place in np.flatnonzero(middles_of_narrow(table, _LOST_RANGE))[:1]:
            raise ValueError(
                f"{_column(X, place, name)} varies too little for its size to survive in float32, "
                "which your module gets. Centre it, for example with a StandardScaler."
            )
    columns = None if for_module or spelled else _plain_columns(table, is_frame(X))
    return read_table_like(X, columns, name) if columns else rows


def read_table_like(
    X: Any, columns: list[Column] | None, name: str, *, for_module: bool = False
) -> TableRows:
    """Check a table whose `columns` are known. None means that all are plain numbers."""
    if _needs_reading(X) or not all(column.is_plain for column in columns or ()):
        if not is_frame(X):
            # numpy would turn a list of strings and numbers into strings alone.
            X = X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=object)
            X = read_raw_table(X, name).source
        return _encoded(X, cells_by_column(X, name), columns, name, for_module)
    table = source = _as_numbers(X, name, for_module)
    if columns is not None:
        check_width(table.shape[1], len(columns), name)
        origins = [np.nan if column.kind == "empty" else column.origin for column in columns]
        table = (table.toarray() if sparse.issparse(table) else table) - np.array(origins)
    _check_values(table, X, name, for_module)
    # A transformer may pick a frame's columns by name.
    return TableRows(table, X if hasattr(X, "columns") else source, columns)


def read_array(X: Any, name: str) -> TableRows:
    """Check rows of numbers that have several axes."""
    array = to_array(X, name)
    if array.ndim < 2:
        raise ValueError(f"{name} must be an array with a row for each sample. Got {array.shape}.")
    if array.size == 0 or array.dtype.kind not in "buif":
        raise ValueError(f"{name} must hold real numbers. Got {array.size} of dtype {array.dtype}.")
    for rows in row_chunks(array):
        if not (finite := np.abs(array[rows], dtype=float) <= _LARGEST).all():
            raise ValueError(
                f"Row {rows.start + finite.argmin() // array[0].size} of {name} contains NaN, "
                "infinity or a value that is too large for float32. Drop it, or fill it."
            )
    return TableRows(array)


def warn_of_unused_columns(rows: TableRows, name: str) -> None:
    for place in rows.categorical:
        if np.mean(rows.table[:, place] == NEW_CATEGORY) <= 0.5:
            continue
        cells = Cells(columns_of(rows.source, [place])[0], _column(rows.source, place, name))
        is_many = not cells.is_declared and len(cells.distinct) > _MANY_CATEGORIES
        if is_many and 2 * np.count_nonzero(cells.counts == 1) > cells.counts.sum():
            warn_caller(
                f"{cells.where} is read as categories, but most of its values occur once, so next "
                "to nothing can be learned from it. Drop an id, and give text or paths of images "
                "to FrozenFeatures."
            )


def is_wide_and_sparse(rows: TableRows) -> bool:
    table, (width,) = rows.table, rows.shape
    if rows.columns is not None or not _WIDE < width <= _MAX_SPARSE_COLUMNS:
        return False
    n_filled = np.count_nonzero(table.data if sparse.issparse(table) else table)
    return bool(n_filled < _FEW * len(rows) * width)


def as_sparse_rows(rows: TableRows) -> SparseRows:
    table = rows.table
    table = sparse.csr_array(
        table if sparse.issparse(table) else table.astype(np.float32, copy=False)
    )
    if not table.has_canonical_format or not table.data.all():
        table = table.copy()
        table.sum_duplicates()
        table.eliminate_zeros()
    return SparseRows(table, rows.source)


def check_width(found: int, trained: int, name: str) -> None:
    if found != trained:
        raise ValueError(
            f"{name} has {found} features, but the training rows have {trained}. Pass the same "
            "columns, in the same order."
        )


def _column(X: Any, place: int, name: str) -> str:
    return f"Column {list(X.columns)[place] if is_frame(X) else int(place)!r} of {name}"


def has_plain_numbers(frame: Any) -> bool:
    """Tell a frame that converts to an array as a whole, which is quicker."""
    dtypes = dtypes_of(frame)
    return 0 in frame.shape or all(isinstance(d, np.dtype) and d.kind in "buif" for d in dtypes)


def _not_numbers(name: str, found: Any, for_module: bool) -> ValueError:
    remedy = f". {_NUMBERS_ONLY}" if for_module else ", unless it is a pandas or polars frame."
    return ValueError(
        f"{name} must hold numbers only ({found}){remedy} If it holds text, pass only the one or "
        "two columns of strings."
    )


def _needs_reading(X: Any) -> bool:
    """numpy would turn an array's "02139" into a number, and refuse its "<0.01"."""
    if is_frame(X):
        return not has_plain_numbers(X)
    is_array = isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "OU"
    return is_array and any(
        isinstance(cell, str | date | timedelta) or type(cell).__name__ == "NAType"
        for cell in X.flat
    )


def _plain_columns(table: np.ndarray, is_from_frame: bool) -> list[Column] | None:
    """Find the origins and the empty columns of a whole table of numbers at once."""
    origins = origins_of(table)
    # read_csv gives an empty column as floats, whatever later files may hold in it.
    is_empty = np.isnan(table[0]) & is_from_frame
    is_empty[is_empty] = np.isnan(table[:, is_empty]).all(axis=0)
    if not (origins.any() or is_empty.any()):
        return None
    pairs = zip(origins.tolist(), is_empty, strict=True)
    return [Column("empty") if empty else Column(origin=origin) for origin, empty in pairs]


def _unless_plain(columns: list[Column]) -> list[Column] | None:
    return None if all(column == Column() for column in columns) else columns


def _encoded(
    X: Any, cells: list[Cells], columns: list[Column] | None, name: str, for_module: bool
) -> TableRows:
    check_width(len(cells), len(columns or cells), name)
    table = np.empty(X.shape)
    for place, each in enumerate(cells):
        table[:, place] = (columns[place] if columns else Column()).encode(each)
    _check_values(table, X, name, for_module)
    return TableRows(table, X, columns)


def _as_numbers(X: Any, name: str, for_module: bool) -> Any:
    check = partial(check_array, accept_sparse="csr", ensure_all_finite=False, input_name=name)
    try:
        table = check(as_numpy(X))
        return table if table.dtype.kind in "buif" else check(table, dtype=np.float64)
    except (ValueError, np.exceptions.DTypePromotionError) as error:
        if isinstance(error, ValueError) and not re.search("convert|cast", str(error)):
            raise
        raise _not_numbers(name, error, for_module) from error


def _check_values(table: Any, X: Any, name: str, for_module: bool) -> None:
    values = table.data if sparse.issparse(table) else table
    if not values.size or values.dtype.kind != "f":
        return
    # fmax and fmin pass over NaN.
    high, low = (np.maximum, np.minimum) if for_module else (np.fmax, np.fmin)
    extremes = np.abs([high.reduce(values, axis=None), low.reduce(values, axis=None)], dtype=float)
    if not ((extremes > _LARGEST).any() or (np.isnan(extremes).any() and for_module)):
        return

    is_large = np.abs(values, dtype=float) > _LARGEST
    first = (is_large if is_large.any() else np.isnan(values)).argmax()
    place = table.indices[first] if sparse.issparse(table) else first % table.shape[1]
    where = _column(X, place, name)
    if not is_large.any():
        raise ValueError(f"{where} contains NaN. {_NUMBERS_ONLY}")
    if np.isinf(values.flat[first]):
        raise ValueError(f"{where} contains infinity. Replace it with a number, or with NaN.")
    raise ValueError(f"{where} contains a value that is too large for float32. Rescale it.")
