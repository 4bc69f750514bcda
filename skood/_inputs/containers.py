"""Lists, arrays, series and frames of Python objects (texts, paths, images) -> plain rows."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import torch
from narwhals.stable.v2.dependencies import (
    is_pandas_like_dataframe,
    is_pandas_like_series,
    is_polars_dataframe,
    is_polars_series,
)
from torch.utils.data import Dataset

_SAMPLE_SIZE = 32
_OBJECT_KINDS = "OUST"  # objects, fixed-width str, bytes, StringDType
# polars' Null is Unknown to narwhals.
_OBJECT_DTYPES = (nw.String, nw.Categorical, nw.Enum, nw.Binary, nw.Object, nw.Unknown)


def as_container(X: Any, name: str) -> Any:
    """Return `X` in a container that can be read by position, and more than once."""
    if isinstance(X, Iterator):
        raise ValueError(f"{name} is an iterator, which can be read only once. Pass list({name}).")
    if any(kind.__module__.startswith("datasets.") for kind in type(X).__mro__):
        X = _read_dataset_column(X, name)
    if type(X).__module__.startswith("pyarrow."):
        # numpy would put one of a dictionary's categories in the place of each null.
        if find_spec("pandas"):
            return X.to_pandas()
        return [tuple(row.values()) if isinstance(row, dict) else row for row in X.to_pylist()]
    is_other = isinstance(X, Sequence) and not isinstance(X, str | bytes | list | tuple)
    return list(X) if is_other and not hasattr(X, "shape") and not isinstance(X, Dataset) else X


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor)


def as_numpy(X: Any) -> Any:
    """Return a tensor, on any device, as an array. Anything else stays as it is."""
    if not isinstance(X, torch.Tensor):
        return X
    if X.is_floating_point() and X.dtype not in (torch.float16, torch.float64):
        X = X.float()  # numpy has no bfloat16.
    return X.to_dense().numpy(force=True)


def spread(n_rows: int) -> np.ndarray:
    """Return up to 32 evenly spaced positions, the first and the last among them."""
    return np.linspace(0, n_rows - 1, min(n_rows, _SAMPLE_SIZE)).round().astype(np.intp)


def may_hold_objects(X: Any) -> bool:
    """Tell from types alone whether `X` is a known container with no column of numbers."""
    if isinstance(X, list | tuple):
        return True
    dtypes = dtypes_of(X) if len(getattr(X, "shape", ())) in (1, 2) else []
    return bool(dtypes) and all(
        isinstance(dtype, _OBJECT_DTYPES) or getattr(dtype, "kind", "?") in _OBJECT_KINDS
        for dtype in map(_innermost, dtypes)
    )


def sample_rows(X: Any) -> list:
    """Return a few rows of `X`, or none if it cannot hold objects. The cost is not in `len(X)`."""
    if not may_hold_objects(X):
        return []
    positions = spread(len(X))
    if isinstance(X, list | tuple):
        return [X[i] for i in positions]
    return list_rows(_by_position(X)[positions])


def list_rows(X: Any) -> list:
    """Return the rows by position, with every value of the type that it had in `X`."""
    if isinstance(X, list | tuple):
        return list(X)
    if is_frame(X):
        columns = [list_rows(column) for column in columns_of(X)]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    return X.tolist() if hasattr(X, "tolist") else X.to_list()


def is_frame(X: Any) -> bool:
    """Tell whether `X` is a pandas or a polars frame."""
    return is_pandas_like_dataframe(X) or is_polars_dataframe(X)


def has_index(X: Any) -> bool:
    return is_pandas_like_series(X) or is_pandas_like_dataframe(X)


def columns_of(frame: Any, places: Iterable[int] | None = None) -> list:
    """Return a frame's series by position, since names may repeat, which narwhals refuses."""
    places = range(frame.shape[1]) if places is None else places
    return [_by_position(frame)[:, int(place)] for place in places]


def with_columns(frame: Any, places: Iterable[int], columns: list) -> Any:
    """Return a copy of `frame` with these series, named as the old ones are, at these positions."""
    if is_polars_dataframe(frame):
        return frame.with_columns(columns)
    result = frame.copy()
    for place, column in zip(places, columns, strict=True):
        result.isetitem(int(place), column)
    return result


def series_like(like: Any, values: Any, *, keep_dtype: bool) -> Any:
    """Return `values` with the name and index of the series `like`.

    A cast by narwhals would lose pandas' categories and nullable dtypes.
    """
    if not is_polars_series(like):
        series = type(like)(values, index=like.index, name=like.name)
        return series.astype(like.dtype) if keep_dtype else series
    if dtypes_of(like) == [nw.Object]:  # Nothing can be cast to it.
        return type(like)(like.name, values, dtype=like.dtype)
    series = type(like)(like.name, values, nan_to_null=keep_dtype and like.dtype.is_integer())
    return series.cast(like.dtype) if keep_dtype else series


def dtypes_of(X: Any) -> list:
    """Return the dtype of each column of a frame, or the only one of anything else.

    Those of polars come as narwhals'. The rest stay numpy's and pandas' own, since narwhals reads
    no array, index or sparse column, and guesses what an object column holds from its first rows.
    """
    if is_polars_dataframe(X):
        return nw.from_native(X).schema.dtypes()
    if is_polars_series(X):
        return [nw.from_native(X, series_only=True).dtype]
    return list(X.dtypes) if is_frame(X) else [getattr(X, "dtype", None)]


def has_categorical_column(X: Any) -> bool:
    """Tell whether `X`, a frame or a single column in any container, declares categories."""
    return any(
        isinstance(dtype, nw.Categorical | nw.Enum)
        or str(getattr(dtype, "name", "")).startswith(("category", "dictionary<"))
        for dtype in map(_innermost, dtypes_of(X))
    )


def has_cells(row: Any) -> bool:
    """Tell a row with columns from a single object. An array of numbers is a single object."""
    if isinstance(row, np.ndarray):
        return row.ndim == 1 and row.dtype.kind in _OBJECT_KINDS
    return isinstance(row, list | tuple)


def cells_of(row: Any) -> list:
    """Return the values in a row's columns."""
    return list(row) if has_cells(row) else [row]


def is_missing(value: Any) -> bool:
    """Recognise None, NaN, NaT and pandas' NA, without comparing an array with itself."""
    if isinstance(value, float | Decimal | np.generic):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _read_dataset_column(X: Any, name: str) -> Any:
    """Go by attributes, since `datasets` may as well be a package of the user's own."""
    if hasattr(X, "column_names") and hasattr(X, "with_format"):
        of = "a split's columns, such as data['train']" if isinstance(X, dict) else ""
        raise ValueError(
            f"{name} is a whole Hugging Face {type(X).__name__}. Pass "
            f"{of or 'its columns, such as data'}['text'] or ['image'] for X, and ['label'] for y. "
            f"Its columns are {X.column_names}."
        )
    if not hasattr(X, "column_name"):
        return X
    if not isinstance(X, Sequence):
        raise ValueError(
            f"{name} is a column of a streaming data set, which has no positions. Pass "
            f"list({name})."
        )
    return X[:]  # Iterating would make a query for each row.


def _by_position(X: Any) -> Any:
    return X.iloc if has_index(X) else X


def _innermost(dtype: Any) -> Any:
    return _innermost(dtype.inner) if isinstance(dtype, nw.List | nw.Array) else dtype
