"""The kind and shape of the training rows, to which all later rows are held."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from skood._inputs.containers import as_container, is_frame
from skood._inputs.images.arrays import (
    check_images,
)
from skood._inputs.images.detection import as_image_source, holds_image_arrays
from skood._inputs.rows import PlainRows
from skood._inputs.tables.columns import Column
from skood._inputs.tables.reading import (
    as_sparse_rows,
    read_array,
    read_mixed_table_like,
    read_raw_table,
    read_table,
    wrong_width,
)
from skood._inputs.tables.rows import TableRows
from skood._utils.warnings import warn_caller


@dataclass(frozen=True, kw_only=True)
class InputFormat(ABC):
    """What later rows must share with the training rows.

    `shape` is that of a row as the user laid it out. `columns` are a frame's labels where they are
    not strings, since scikit-learn then keeps no `feature_names_in_`.
    """

    shape: tuple[int, ...]
    columns: list[str] | None = None

    def read(self, X: Any, name: str = "X") -> PlainRows:
        """Check rows that must be of the same kind as the training rows."""
        X = as_container(X, name)
        self._check_column_order(X, name)
        return self._read(X, name)

    @abstractmethod
    def _read(self, X: Any, name: str) -> PlainRows: ...

    def _check_shape(self, shape: tuple[int, ...], name: str) -> None:
        if tuple(shape) != tuple(self.shape):
            raise self._wrong_shape(shape, name)

    def _wrong_shape(self, shape: tuple[int, ...], name: str) -> ValueError:
        return ValueError(
            f"The rows of {name} have shape {tuple(shape)}, but the training rows have shape "
            f"{tuple(self.shape)}. Pass rows of the same size and layout."
        )

    def _check_column_order(self, X: Any, name: str) -> None:
        """Only warn: such labels may be the positions that a frame made from an array gets."""
        if self.columns is not None and is_frame(X):
            found = list(map(str, X.columns))
            if found != self.columns and sorted(found) == sorted(self.columns):
                warn_caller(
                    f"{name} has the columns of the training frame in another order, and they are "
                    "read by position. Put them in the same order as in fit."
                )


class TableFormat(InputFormat):
    """A table of numbers, with none missing."""

    def _read(self, X: Any, name: str) -> PlainRows:
        if not self._may_have_strings(X) and as_image_source(X, name=name) is not None:
            raise ValueError(f"{name} holds images, but the training rows were a table.")
        if holds_image_arrays(X):
            raise self._wrong_shape(check_images(X, name=name).shape[1:], name)
        table = self._read_table(X, name)
        if table.shape != self.shape:
            raise wrong_width(table.shape[0], self.shape[0], name)
        return table

    def _may_have_strings(self, X: Any) -> bool:
        return False

    def _read_table(self, X: Any, name: str) -> TableRows:
        return read_table(X, name)


@dataclass(frozen=True, kw_only=True)
class MixedTableFormat(TableFormat):
    """A table for the default network. `encoding` is None if it has no categories or dates."""

    encoding: list[Column] | None = None
    is_sparse: bool = False

    def _may_have_strings(self, X: Any) -> bool:
        return self.encoding is not None and is_frame(X)

    def _read_table(self, X: Any, name: str) -> TableRows:
        rows = read_mixed_table_like(X, self.encoding, name)
        return as_sparse_rows(rows) if self.is_sparse else rows


class ArrayFormat(InputFormat):
    """Rows that are neither flat nor images, such as volumes or sequences, for a user's module."""

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = read_array(X, name)
        self._check_shape(rows.shape, name)
        return rows


class RawTableFormat(TableFormat):
    """A table for a scikit-learn classifier, which may hold anything."""

    def _read(self, X: Any, name: str) -> PlainRows:
        table = read_raw_table(X, name)
        if table.shape != self.shape:
            raise wrong_width(table.shape[0], self.shape[0], name)
        return table
