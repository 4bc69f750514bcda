"""Check a table: for a module of the user's, for the default network, or for a classifier."""

import re
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array

from skood._inputs.containers import dtypes_of, has_categorical_column, is_frame
from skood._inputs.images.arrays import row_chunks, to_array
from skood._inputs.images.detection import as_image_source
from skood._inputs.rows import Rows
from skood._inputs.tables.columns import Cells, Column, cells_by_column
from skood._inputs.tables.rows import SparseRows, TableRows
from skood._inputs.text.strings import holds_text
from skood._utils.warnings import warn_caller

_LARGEST = float(np.finfo(np.float32).max)
# A table with more columns than this, of whose cells few are filled, is never made dense.
_WIDE, _FEW = 1024, 0.1
# float32 counts no further.
_MAX_SPARSE_COLUMNS = 2**24
_NUMBERS_ONLY = (
    "A module of your own takes only numbers, with none missing. Encode and impute the table "
    "first, in a Pipeline, or leave module=None for a network that takes it as it is."
)


class RawTableRows(TableRows):
    """A table for a scikit-learn classifier. It becomes numbers only if a network reads it."""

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
            rows = read_mixed_table(self.source, self.name)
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

    def suits_same_network(self, rows: Rows) -> bool:
        return rows.shape == self.shape and rows.lengths is None

    def _keep_only(self, positions: np.ndarray) -> None:
        self.source = self.take(positions)
        if "table" in vars(self):
            self.table = self.table[positions]


def is_raw_table(X: Any) -> bool:
    """Tell a table of any content from images, and from one or two columns of text or paths."""
    if isinstance(X, list | tuple) and X and isinstance(X[0], list | tuple):
        return all(isinstance(cell, Number) for cell in X[0])
    if isinstance(X, torch.Tensor) or len(getattr(X, "shape", ())) != 2:
        return False
    if X.shape[1] > 2 or has_categorical_column(X):
        return True
    return as_image_source(X) is None and not holds_text(X)


def read_raw_table(X: Any, name: str) -> RawTableRows:
    if not is_frame(X):
        X = check_array(
            X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name=name
        )
    return RawTableRows(X, name)


def read_table(X: Any, name: str) -> TableRows:
    """Check a table of numbers, with none missing."""
    try:
        table = _as_numbers(X, name)
    except _NotNumbers as error:
        frame = cells_by_column(X, name) if is_frame(X) else []
        other = next((c for c in frame if c.kind_of_values not in ("numbers", None)), None)
        found = f"{other.where} holds {other.example()!r}" if other else error.__cause__
        raise ValueError(
            f"{name} must hold numbers only ({found}). {_NUMBERS_ONLY} If it holds text, pass only "
            "the one or two columns of strings."
        ) from error
    _check_values(table, X, name, may_have_gaps=False)
    # A transformer may pick a frame's columns by name.
    return TableRows(table, X if hasattr(X, "columns") else None)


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


def read_mixed_table(X: Any, name: str) -> TableRows:
    """Check a training table for the default network, which takes categories, dates and gaps."""
    if not is_frame(X) or _has_plain_numbers(X):
        return read_mixed_table_like(X, None, name)
    cells = cells_by_column(X, name)
    columns = list(map(Column.of, cells))
    are_numbers = all(column.kind == "numbers" for column in columns)
    return _encoded(X, cells, None if are_numbers else columns, name)


def read_mixed_table_like(X: Any, columns: list[Column] | None, name: str) -> TableRows:
    """Check a table whose `columns` are known. None means that all are numbers."""
    if columns is not None or (is_frame(X) and not _has_plain_numbers(X)):
        X = X if is_frame(X) else read_raw_table(_as_objects(X), name).source
        if columns is not None and len(columns) != X.shape[1]:
            raise wrong_width(X.shape[1], len(columns), name)
        return _encoded(X, cells_by_column(X, name), columns, name)
    try:
        table = _as_numbers(X, name)
    except _NotNumbers as error:
        raise ValueError(
            f"{name} must hold numbers only ({error.__cause__}), unless it is a pandas or polars "
            "frame. If it holds text, pass only the one or two columns of strings."
        ) from error
    _check_values(table, X, name, may_have_gaps=True)
    return TableRows(table, X if hasattr(X, "columns") else None)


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


def wrong_width(found: int, trained: int, name: str) -> ValueError:
    return ValueError(
        f"{name} has {found} features, but the training rows have {trained}. Pass the same "
        "columns, in the same order."
    )


def check_precision(rows: TableRows, name: str) -> None:
    table = rows.table
    if sparse.issparse(table) or table.dtype.itemsize <= 2 or table.dtype == np.float32:
        return
    low, high = (each.reduce(table).astype(np.float64) for each in (np.fmin, np.fmax))
    # Smaller ranges than this are rounding error in a constant column.
    varies = high - low > 1e-12 * np.abs(high)
    if (lost := np.flatnonzero(varies & (high - low < 1e-6 * np.abs(high)))).size:
        warn_caller(
            f"{_column(rows.source, lost[0], name)} varies too little for its size to survive in "
            "float32, which networks use. Centre it, for example with a StandardScaler."
        )


class _NotNumbers(Exception):
    """Its cause says what is in their place."""


def _column(X: Any, place: int, name: str) -> str:
    return f"Column {list(X.columns)[place] if is_frame(X) else int(place)!r} of {name}"


def _has_plain_numbers(frame: Any) -> bool:
    """Tell a frame that converts to an array as a whole, which is quicker."""
    dtypes = dtypes_of(frame)
    return 0 in frame.shape or all(isinstance(d, np.dtype) and d.kind in "buif" for d in dtypes)


def _as_objects(X: Any) -> Any:
    """numpy would turn a list of strings and numbers into strings alone."""
    return X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=object)


def _encoded(X: Any, cells: list[Cells], columns: list[Column] | None, name: str) -> TableRows:
    table = np.empty(X.shape)
    for place, each in enumerate(cells):
        table[:, place] = (columns[place] if columns else Column()).encode(each)
    _check_values(table, X, name, may_have_gaps=True)
    return TableRows(table, X, columns)


def _as_numbers(X: Any, name: str) -> Any:
    if isinstance(X, torch.Tensor):
        X = X.float() if X.dtype == torch.bfloat16 else X
        X = X.to_dense().numpy(force=True)
    check = partial(check_array, accept_sparse="csr", ensure_all_finite=False, input_name=name)
    try:
        table = check(X)
        return table if table.dtype.kind in "buif" else check(table, dtype=np.float64)
    except (ValueError, np.exceptions.DTypePromotionError) as error:
        if isinstance(error, ValueError) and not re.search("convert|cast", str(error)):
            raise
        raise _NotNumbers from error


def _check_values(table: Any, X: Any, name: str, *, may_have_gaps: bool) -> None:
    values = table.data if sparse.issparse(table) else table
    if not values.size or values.dtype.kind != "f":
        return
    # Unlike max and min, these pass over NaN.
    high, low = (np.fmax, np.fmin) if may_have_gaps else (np.maximum, np.minimum)
    extremes = np.abs([high.reduce(values, axis=None), low.reduce(values, axis=None)], dtype=float)
    if not ((extremes > _LARGEST).any() or (np.isnan(extremes).any() and not may_have_gaps)):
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
