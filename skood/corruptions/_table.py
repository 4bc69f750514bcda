"""What the corruptions of tables share: choosing columns, and every container's way in and out."""

from abc import ABC, abstractmethod
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from narwhals.stable.v2.dependencies import is_pandas_like_series
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array, gen_batches

from skood._inputs.containers import as_container, columns_of, is_frame, with_columns
from skood._inputs.labelling import check_column_labels, odd_labels
from skood._inputs.rows import BatchTransform
from skood._inputs.tables.rows import TableRows
from skood._utils.seeding import Seed
from skood._utils.sklearn_private import check_constraints, validate_features

COLUMNS = ["array-like", slice, str, Integral]

_VALUES_PER_CHUNK = 2**22


class TableCorruption(OneToOneFeatureMixin, TransformerMixin, BaseEstimator, ABC):
    """A stateless corruption of some of a table's `columns`, of which it needs `_min_columns`."""

    columns: Any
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

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check `columns` against the table `X`, and record its width and names. `y` is ignored."""
        self._choose(self._check(as_container(X, "X"), reset=True))
        return self

    def transform(self, X: Any) -> Any:
        """Return a corrupted copy of the table `X`, in its container. No `fit` is needed."""
        table = self._check(as_container(X, "X"), reset=False)
        chosen = self._choose(table)
        generator = torch.Generator().manual_seed(
            Seed.of(getattr(self, "random_state", None)).value
        )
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

    def _check_kinds(self, chosen: np.ndarray, rows: TableRows) -> None:
        """Raise if the numbers that a network gets for these columns cannot be corrupted."""

    def _batch_transform_for(self, X: Any) -> BatchTransform:
        """Return what corrupts a batch of the rows of `X`, on the batch's device."""
        check_constraints(self)
        return partial(self._corrupt_batch, self._choose(X), {})

    def _corrupt_batch(
        self,
        chosen: np.ndarray,
        on_device: dict[torch.device, torch.Tensor],
        batch: torch.Tensor,
        generator: torch.Generator,
    ) -> torch.Tensor:
        # A copy to a GPU waits for all the work queued there, so only the first batch makes one.
        if batch.device not in on_device:
            on_device[batch.device] = torch.tensor(chosen).to(batch.device)
        index = on_device[batch.device]
        return batch.index_copy(1, index, self._corrupt(batch[:, index], generator))

    def _check(self, X: Any, reset: bool) -> Any:
        check_constraints(self)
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
        tags.requires_fit = False
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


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
