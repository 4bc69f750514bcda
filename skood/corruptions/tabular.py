"""Corruptions of tables."""

from abc import abstractmethod
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from narwhals.stable.v2.dependencies import is_pandas_like_series, is_polars_series
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags, check_array, gen_batches

from skood._inputs.cells import Cells
from skood._inputs.containers import as_container, columns_of, is_frame, series_like, with_columns
from skood._inputs.labelling import check_column_labels, odd_labels
from skood._inputs.rows import BatchTransform
from skood._inputs.spelling import MIN_ROWS
from skood._inputs.tables.rows import TableRows
from skood._utils.sklearn_private import validate_features
from skood.corruptions._corruption import Corruption

_COLUMNS = ["array-like", slice, str, Integral]
_VALUES_PER_CHUNK = 2**22


class TableCorruption(OneToOneFeatureMixin, Corruption):
    """A stateless corruption of some of a table's `columns`, of which it needs `_min_columns`."""

    columns: Any
    _corrupts = "tables"
    _min_columns = 1

    @abstractmethod
    def _corrupt(self, values: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Return a corrupted copy of the chosen columns, with their shape, dtype and device."""

    @abstractmethod
    def _corrupt_array(self, values: np.ndarray, generator: torch.Generator) -> np.ndarray:
        """Do the same for an array of any dtype."""

    @abstractmethod
    def _corrupt_series(self, columns: list, generator: torch.Generator) -> list:
        """Do the same for the series of a pandas or polars frame."""

    def transform(self, X: Any) -> Any:
        """Return a corrupted copy of the table `X`, in its container. No `fit` is needed."""
        table = self._check(as_container(X, "X"), reset=False)
        chosen = self._choose(table)
        generator = torch.Generator().manual_seed(self._seed().value)
        if is_frame(table):
            corrupted = self._corrupt_series(columns_of(table, chosen), generator)
            return with_columns(table, chosen, corrupted)

        def corrupt(values: np.ndarray) -> np.ndarray:
            values[:, chosen] = self._corrupt_array(values[:, chosen], generator)
            return values

        if sparse.issparse(table):
            chunks = gen_batches(table.shape[0], max(1, _VALUES_PER_CHUNK // table.shape[1]))
            parts = [type(table)(corrupt(table[rows].toarray())) for rows in chunks]
            return sparse.vstack(parts, format=X.format)
        table = corrupt(table.copy())
        return torch.from_numpy(table).to(X) if isinstance(X, torch.Tensor) else table

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Call `fit`, and return `transform(X)`. `y` is ignored."""
        return self.fit(X).transform(X)

    def _fit(self, X: Any) -> None:
        self._choose(self._check(X, reset=True))

    def _on_batches(self, rows: TableRows, name: str) -> BatchTransform:
        return partial(self._corrupt_batch, self._choose(rows.source), {})

    def _corrupt_batch(
        self, chosen: np.ndarray, on_device: dict, batch: torch.Tensor, generator: torch.Generator
    ) -> torch.Tensor:
        # A copy to a GPU waits for all the work queued there, so only the first batch makes one.
        if batch.device not in on_device:
            on_device[batch.device] = torch.tensor(chosen).to(batch.device)
        index = on_device[batch.device]
        return batch.index_copy(1, index, self._corrupt(batch[:, index], generator))

    def _check(self, X: Any, reset: bool) -> Any:
        self._check_parameters()
        table = X.numpy(force=True) if isinstance(X, torch.Tensor) else X
        if not is_frame(X):
            table = check_array(
                table, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self
            )
        if reset or hasattr(self, "n_features_in_"):
            validate_features(self, table, reset=reset)
        if reset:
            self._labels = odd_labels(X)
        check_column_labels(X, getattr(self, "_labels", None), "X")
        return table

    def _choose(self, X: Any) -> np.ndarray:
        """Return the positions of `columns`. Integers are positions, whatever the names are."""
        everything = np.arange(X.shape[1])
        names = list(getattr(X, "columns", getattr(self, "feature_names_in_", ())))
        wanted = self.columns
        if isinstance(wanted, slice) and str in map(type, (wanted.start, wanted.stop)):
            raise ValueError("columns is a slice of names. Pass a list of them, or positions.")
        if wanted is None or isinstance(wanted, slice):
            chosen = everything[wanted or slice(None)]
        elif any(isinstance(each, bool | np.bool_) for each in np.ravel(np.array(wanted, object))):
            chosen = _places_of_mask(wanted, names, X.shape[1])
        else:
            wanted = [wanted] if isinstance(wanted, str | Integral) else wanted
            chosen = np.unique([p for each in wanted for p in _places(each, names, X.shape[1])])
        if len(chosen) < self._min_columns:
            raise ValueError(
                f"{type(self).__name__} would change nothing: it needs at least "
                f"{self._min_columns} columns, and has {len(chosen)} feature(s) of X to work on."
            )
        return chosen

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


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

    _parameter_constraints = {"columns": _COLUMNS}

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

    def _fit(self, X: Any) -> None:
        super()._fit(X)
        columns = columns_of(X, self._choose(X)) if is_frame(X) else []
        self._fills = [_fill_for(each, MIN_ROWS) for each in columns]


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

    _parameter_constraints = {"columns": [None, *_COLUMNS]}
    _min_columns = 2

    def __init__(
        self, columns: Any = None, *, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.columns = columns
        self.random_state = random_state

    def _on_batches(self, rows: TableRows, name: str) -> BatchTransform:
        for place in self._choose(rows.source):
            if rows.columns and rows.columns[place].kind not in ("numbers", "empty"):
                raise _not_numbers(list(rows.source.columns)[place])
        return super()._on_batches(rows, name)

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


def _places_of_mask(mask: Any, names: list, n_columns: int) -> np.ndarray:
    if np.shape(mask) != (n_columns,):
        raise ValueError(
            f"columns is a mask of {np.size(mask)} entries, but X has {n_columns} columns."
        )
    labels = list(mask.index) if is_pandas_like_series(mask) else names
    if names and labels not in (names, list(range(n_columns))):
        raise ValueError(f"columns is a mask labelled {labels}, but the columns are {names}.")
    return np.flatnonzero(np.asarray(mask, dtype=bool))


def _places(column: Any, names: list, n_columns: int) -> list[int]:
    if isinstance(column, Integral):
        if not -n_columns <= int(column) < n_columns:
            raise ValueError(f"columns has position {column}, but X has {n_columns} feature(s).")
        return [int(column) % n_columns]
    if places := [place for place, name in enumerate(names) if name == column]:
        return places
    known = f"The columns are {names}." if names else "It has no names: give positions, or a frame."
    raise ValueError(f"columns names {column!r}, which X lacks. {known}")
