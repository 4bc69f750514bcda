"""Corruptions of tables."""

from typing import Any, Self

import numpy as np
import torch
from narwhals.stable.v2.dependencies import is_polars_series

from skood._inputs.cells import Cells
from skood._inputs.containers import as_container, columns_of, is_frame, series_like
from skood._inputs.spelling import MIN_ROWS
from skood._inputs.tables.rows import TableRows
from skood.corruptions._table import COLUMNS, TableCorruption


class FeatureMask(TableCorruption):
    """Blank the columns that carry the real signal, and keep the rest.

    Numbers become 0. In a frame, a column of any other kind repeats its first value, which an
    encoder further on can take. After `fit`, that is the first that five of its rows held, since
    it is stored. If there was none, the column becomes missing.

    Parameters
    ----------
    columns : str, int, list of them, boolean mask or slice
        The columns to blank. Strings are a frame's names, and integers are positions.

    Attributes
    ----------
    n_features_in_, feature_names_in_
        The table's width and names, once `fit` has been called.

    See Also
    --------
    FeaturePermutation : Destroys which column a value is in.

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import FeatureMask
    >>> FeatureMask([0, 2]).transform(np.array([[1, 2, 3], [4, 5, 6]]))
    array([[0, 2, 0],
           [0, 5, 0]])
    """

    _parameter_constraints = {"columns": COLUMNS}

    def __init__(self, columns: Any) -> None:
        self.columns = columns

    def _corrupt(self, values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        return torch.zeros_like(values)

    def _corrupt_array(self, values: np.ndarray, generator: torch.Generator) -> np.ndarray:
        return np.zeros_like(values)

    def _corrupt_series(self, columns: list, generator: torch.Generator) -> list:
        fills = getattr(self, "_fills", None) or [_fill_for(each, 1) for each in columns]
        return [
            series_like(column, [fill] * len(column), keep_dtype=True)
            for column, fill in zip(columns, fills, strict=True)
        ]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check `columns` against the table `X`, and record its width and names. `y` is ignored."""
        super().fit(X := as_container(X, "X"))
        columns = columns_of(X, self._choose(X)) if is_frame(X) else []
        self._fills = [_fill_for(each, MIN_ROWS) for each in columns]
        return self


class FeaturePermutation(TableCorruption):
    """Shuffle the values within each row, among its columns.

    This destroys which column has which value, and keeps what they share, such as their level or
    spread. It suits columns of one kind and unit, such as the bands of a spectrum. Each row has its
    own permutation.

    Parameters
    ----------
    columns : list of str or int, boolean mask, slice or None, default=None
        The columns to shuffle among, as in :class:`FeatureMask`. None is all of them.
    random_state : int, RandomState instance or None, default=None
        Seeds the permutations. With an int, every call of `transform` draws the same ones.

    Attributes
    ----------
    n_features_in_, feature_names_in_
        The table's width and names, once `fit` has been called.

    See Also
    --------
    FeatureMask : Blanks chosen columns.

    Examples
    --------
    >>> import numpy as np
    >>> from skood.corruptions import FeaturePermutation
    >>> shuffled = FeaturePermutation(random_state=0).transform(np.array([[1, 2, 3], [4, 5, 6]]))
    >>> np.sort(shuffled)
    array([[1, 2, 3],
           [4, 5, 6]])
    """

    _parameter_constraints = {"columns": [None, *COLUMNS], "random_state": ["random_state"]}
    _min_columns = 2

    def __init__(
        self, columns: Any = None, *, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.columns = columns
        self.random_state = random_state

    def _check_kinds(self, chosen: np.ndarray, rows: TableRows) -> None:
        for place in chosen:
            if rows.columns and rows.columns[place].kind not in ("numbers", "empty"):
                raise _not_numbers(list(rows.source.columns)[place])

    def _corrupt(self, values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        keys = torch.empty_like(values, dtype=torch.int32).random_(generator=generator)
        return values.gather(1, keys.argsort(dim=1))

    def _corrupt_array(self, values: np.ndarray, generator: torch.Generator) -> np.ndarray:
        places = torch.arange(values.shape[1]).repeat(len(values), 1)
        return np.take_along_axis(values, self._corrupt(places, generator).numpy(), axis=1)

    def _corrupt_series(self, columns: list, generator: torch.Generator) -> list:
        columns = list(map(_as_numbers, columns))
        values = self._corrupt_array(np.column_stack([c.to_numpy() for c in columns]), generator)
        # Columns of different dtypes now hold each other's values, so they take a common one.
        keep = len({column.dtype for column in columns}) == 1
        values = values if keep or values.dtype != object else values.astype(float)
        return [series_like(*pair, keep_dtype=keep) for pair in zip(columns, values.T, strict=True)]


def _is_numeric(column: Any) -> bool:
    # To narwhals, sparse columns are not numeric, nor is Float16 in its older releases.
    if is_polars_series(column):
        return column.dtype.is_numeric() or column.dtype.to_python() is bool
    return column.dtype.kind in "biuf"


def _fill_for(column: Any, min_rows: int) -> Any:
    if _is_numeric(column):
        return 0
    cells = Cells(column, f"Column {column.name!r} of X")
    if cells.has_strings and cells.kind not in ("categories", None):
        # On its own, a value such as 01/02/2024 could not be read.
        return {"numbers": "0", "dates": "1970-01-01", "durations": "00:00"}[cells.kind]
    pairs = zip(cells.distinct, cells.counts, strict=True)
    return next((value for value, count in pairs if count >= min_rows), None)


def _as_numbers(column: Any) -> Any:
    if _is_numeric(column):
        return column
    cells = Cells(column, f"Column {column.name!r} of X")
    if cells.kind != "numbers":
        raise _not_numbers(column.name)
    return series_like(column, cells.quantities("numbers").values, keep_dtype=False)


def _not_numbers(name: Any) -> ValueError:
    return ValueError(
        f"FeaturePermutation shuffles numbers, but column {name!r} holds something else. Set "
        "columns to those of one kind."
    )
