"""The kind and shape of the training rows, to which all later rows are held."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from skood._inputs.containers import as_container, is_frame
from skood._inputs.images.arrays import (
    check_images,
)
from skood._inputs.images.detection import as_image_source, holds_image_arrays
from skood._inputs.labelling import check_column_labels
from skood._inputs.rows import PlainRows
from skood._inputs.tables.columns import Column
from skood._inputs.tables.reading import (
    as_sparse_rows,
    read_array,
    read_mixed_table_like,
    read_raw_table,
    read_table_like,
    wrong_width,
)
from skood._inputs.tables.rows import TableRows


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
        check_column_labels(X, self.columns, name)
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


@dataclass(frozen=True, kw_only=True)
class TableFormat(InputFormat):
    """A table of numbers, with none missing. `encoding` is None if all are plain numbers."""

    encoding: list[Column] | None = None

    def _read(self, X: Any, name: str) -> PlainRows:
        may_have_strings = self.encoding is not None and is_frame(X)
        if not may_have_strings and as_image_source(X, name=name) is not None:
            raise ValueError(f"{name} holds images, but the training rows were a table.")
        if holds_image_arrays(X):
            raise self._wrong_shape(check_images(X, name=name).shape[1:], name)
        table = self._read_table(X, name)
        if table.shape != self.shape:
            raise wrong_width(table.shape[0], self.shape[0], name)
        return table

    def _read_table(self, X: Any, name: str) -> TableRows:
        return read_table_like(X, self.encoding, name)


@dataclass(frozen=True, kw_only=True)
class MixedTableFormat(TableFormat):
    """A table that may have categories, dates and missing values."""

    is_sparse: bool = False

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
    """A table for a classifier that reads it in its own way, and so may hold anything."""

    def _read(self, X: Any, name: str) -> PlainRows:
        table = read_raw_table(X, name)
        if table.shape != self.shape:
            raise wrong_width(table.shape[0], self.shape[0], name)
        return table
