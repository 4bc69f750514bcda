"""Give a scikit-learn object a frame as skood has read it, in the form that the object takes."""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from skood._inputs.cells import Cells, cells_by_column
from skood._inputs.containers import is_frame, series_like, with_columns
from skood._inputs.nuisance import NuisanceRows
from skood._inputs.rows import Rows
from skood._inputs.tables.columns import Column
from skood._inputs.tables.reading import RawTableRows, has_plain_numbers
from skood._inputs.tables.rows import TableRows
from skood._utils.sklearn_private import take_rows
from skood.corruptions.tabular import TableCorruption

_RARE = "(rare)"
_MAX_BINS, _MAX_ONE_HOT = 255, 100
_TIMES = {"dates": "M8[us]", "durations": "m8[us]"}
_MICROSECONDS_A_DAY = 864e8


def is_read_frame(rows: Rows) -> bool:
    """Tell the rows of a frame whose columns skood has read."""
    is_read = isinstance(rows, TableRows) and not isinstance(rows, RawTableRows | NuisanceRows)
    return is_read and is_frame(getattr(rows, "source", None))


def has_own_transformer(estimator: Any) -> bool:
    """The user's code, or choice of columns, reads strings in its own way, so it gets them raw."""
    return any(
        isinstance(part, ColumnTransformer | FunctionTransformer | FrozenEstimator)
        or (
            hasattr(part, "transform")
            and not (_is_sklearns(part) or isinstance(part, TableCorruption))
        )
        for part in _parts(estimator)
    )


def encodes_columns(estimator: Any) -> bool:
    """Tell whether `estimator` may have a use for a frame's names and strings."""
    for part in _parts(estimator):
        if not _is_sklearns(part):
            return True
        tags = get_tags(part).input_tags
        names = getattr(part, "categorical_features", None)
        if tags.string or tags.categorical or not (names is None or isinstance(names, str)):
            return True
    return False


def clean_frame(rows: TableRows, positions: np.ndarray, booster: Any = None) -> Any:
    """Return the frame with its strings parsed, and each category in one spelling.

    For gradient boosting, dates are days, and the categories that it has no room for are pooled.
    So are the rare ones, which it would store.
    """
    frame = rows.take(positions)
    if rows.columns is None and has_plain_numbers(frame):
        return frame
    changed = {}
    for place, cells in enumerate(cells_by_column(frame, "X")):
        column = rows.columns[place] if rows.columns else Column()
        if column.kind == "categories":
            if (series := _categories(cells, column, booster)) is not None:
                changed[place] = series
            continue
        values = rows.table[positions, place] + column.origin
        if booster is None and column.kind in _TIMES:
            is_needed = not cells.is_typed
            values = (values * _MICROSECONDS_A_DAY).round().astype(_TIMES[column.kind])
        elif column.kind == "numbers":
            # pandas' NA is no NaN to every estimator.
            is_needed = not cells.is_typed or np.isnan(values).any()
        else:
            is_needed = booster is not None or column.kind == "empty"
        if is_needed:
            changed[place] = series_like(cells.column, values, keep_dtype=False)
    return with_columns(frame, changed, list(changed.values())) if changed else frame


def numeric_table(rows: TableRows, positions: np.ndarray, classifier: Any) -> Any:
    """Return numbers alone, with the categories one-hot encoded."""
    columns, table = rows.columns or [Column()] * rows.shape[0], rows.table[positions]
    are_quantities = [column.kind not in ("categories", "empty") for column in columns]
    if not any(map(_deals_with_gaps, _parts(classifier))):
        for place in np.flatnonzero(np.isnan(table).any(axis=0) & are_quantities)[:1]:
            raise ValueError(
                f"Column {list(rows.source.columns)[place]!r} of X has missing values (NaN), which "
                "the classifier does not take. Put a SimpleImputer before it, in a Pipeline."
            )
    if all(column.kind == "numbers" for column in columns):
        return clean_frame(rows, positions)
    blocks = []
    for column, values in zip(columns, table.T, strict=True):
        if column.kind == "categories":
            blocks.append(values[:, None] == column.commonest(_MAX_ONE_HOT))
        else:
            blocks.append(np.zeros((len(values), 1)) if column.kind == "empty" else values[:, None])
    return np.hstack(blocks, dtype=np.float64)


def unread_for_boosting(rows: Rows, positions: np.ndarray, booster: Any) -> Any:
    """Declare the categories of a frame that has no stored reading. Its dates become days."""
    # A column's kind shows in all its rows, as it may be empty in these.
    frame = rows.as_table(np.arange(len(rows)))
    was_categorical = getattr(booster, "is_categorical_", None)
    changed = {}
    for place, cells in enumerate(cells_by_column(frame, "X")):
        is_categorical = was_categorical is not None and was_categorical[place]
        kind = "categories" if is_categorical else cells.kind or "numbers"
        if kind != "categories":
            values = cells.quantities(kind).values
            changed[place] = series_like(cells.column, values, keep_dtype=False)
        elif not cells.is_declared:
            changed[place] = _series(cells, cells.distinct, is_categorical=True)
    return take_rows(with_columns(frame, changed, list(changed.values())), positions)


def without_empty_columns(X: Any) -> Any:
    """Gradient boosting fails on a column with no number. It ignores one of zeros."""
    if not is_frame(X):
        is_dense = isinstance(X, np.ndarray) and X.dtype.kind == "f"
        return np.where(np.isnan(X).all(axis=0), 0, X) if is_dense else X
    zeros = {
        place: series_like(cells.column, np.zeros(len(X)), keep_dtype=False)
        for place, cells in enumerate(cells_by_column(X, "X"))
        if not cells.is_declared and cells.kind is None
    }
    return with_columns(X, zeros, list(zeros.values())) if zeros else X


def _categories(cells: Cells, column: Column, booster: Any) -> Any:
    """Return a series with the spellings of training, or None if the user's own will do."""
    categories = column.categories or []
    most = len(categories) if booster is None else getattr(booster, "max_bins", _MAX_BINS) - 1
    kept = set(column.commonest(most).tolist())
    # The rare ones must be of one type with the rest. Unless that is a string, they are missing.
    are_plain = all(isinstance(value, str | int | float) for value in cells.distinct)
    are_strings = are_plain and all(isinstance(each, str) for each in categories)

    def spelled(value: Any, place: float) -> Any:
        if place in kept:
            return categories[int(place)] if are_plain else value
        if booster is None:
            return str(value) if are_strings and categories else value
        return _RARE if place == place and are_strings else None

    values = list(map(spelled, cells.distinct, column.positions(cells)))
    if booster is None and values == cells.distinct:
        return None
    return _series(cells, values, is_categorical=cells.is_declared or booster is not None)


def _series(cells: Cells, values: list, *, is_categorical: bool) -> Any:
    """Return a series in which each of `values` stands for one of the distinct values."""
    rows = np.fromiter([*values, None], dtype=object, count=len(values) + 1)[cells.codes]
    series = nw.from_native(
        series_like(cells.column, rows.tolist(), keep_dtype=False), series_only=True
    )
    # polars has no categories of numbers.
    can_be = series.implementation.is_pandas_like() or not series.dtype.is_numeric()
    return (series.cast(nw.Categorical) if is_categorical and can_be else series).to_native()


def _parts(estimator: Any) -> Iterator[Any]:
    nested = estimator.get_params(deep=True).values() if hasattr(estimator, "get_params") else ()
    return (part for part in (estimator, *nested) if hasattr(part, "fit"))


def _deals_with_gaps(estimator: Any) -> bool:
    is_imputer = type(estimator).__module__.startswith("sklearn.impute")
    return is_imputer or (is_classifier(estimator) and get_tags(estimator).input_tags.allow_nan)


def _is_sklearns(estimator: Any) -> bool:
    return type(estimator).__module__.startswith("sklearn.")
