"""The kind and shape of the training rows, to which all later rows are held.

The fields are stored by name. A new one needs a default that means the older way of reading.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skood._compat.inputs import unmeasured_scale
from skood._inputs.containers import as_container, is_frame
from skood._inputs.images.arrays import (
    MAX_USUAL_CHANNELS,
    Pixels,
    channels_first,
    check_images,
    chunks_of,
    find_channel_axis,
)
from skood._inputs.images.picture import Rendering
from skood._inputs.images.rows import ArrayImages, FileImages, SourceImages
from skood._inputs.images.scale import Scale
from skood._inputs.images.sources import ImageFiles, ImageSource, image_source
from skood._inputs.kinds import kind_of
from skood._inputs.labelling import check_column_labels
from skood._inputs.rows import PlainRows
from skood._inputs.tables.columns import Column
from skood._inputs.tables.reading import (
    as_sparse_rows,
    check_width,
    read_array,
    read_raw_table,
    read_table_like,
)
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows
from skood._inputs.text.strings import read_texts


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
        # Among the categories of a frame, there may be names of files.
        kind = "table" if self.encoding is not None and is_frame(X) else kind_of(X, name)
        if kind == "images":
            raise ValueError(f"{name} holds images, but the training rows were a table.")
        if kind == "array":
            raise self._wrong_shape(check_images(X, name=name).shape[1:], name)
        rows = self._read_table(X, name)
        check_width(rows.shape[0], self.shape[0], name)
        return rows

    def _read_table(self, X: Any, name: str) -> TableRows:
        return read_table_like(X, self.encoding, name, for_module=True)


@dataclass(frozen=True, kw_only=True)
class MixedTableFormat(TableFormat):
    """A table that may have categories, dates and missing values."""

    is_sparse: bool = False

    def _read_table(self, X: Any, name: str) -> TableRows:
        rows = read_table_like(X, self.encoding, name)
        return as_sparse_rows(rows) if self.is_sparse else rows


class RawTableFormat(TableFormat):
    """A table for a classifier that reads it in its own way, and so may hold anything."""

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = read_raw_table(X, name)
        check_width(rows.shape[0], self.shape[0], name)
        return rows


class ArrayFormat(InputFormat):
    """Rows that are neither flat nor images, such as volumes or sequences, for a user's module."""

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = read_array(X, name)
        self._check_shape(rows.shape, name)
        return rows


class TextFormat(InputFormat):
    """Single texts, or pairs of them."""

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = TextRows(read_texts(X, name=name), X)
        if rows.shape != self.shape:
            found, trained = (["single texts", "pairs"][s[0] - 1] for s in (rows.shape, self.shape))
            raise ValueError(f"{name} holds {found}, but the training rows were {trained}.")
        return rows


@dataclass(frozen=True, kw_only=True)
class ImageFormat(InputFormat):
    """Images whose `pixels` are uint8, floats from 0 to 1, or of another range.

    `measured` holds the fields of their `Scale`, as plain data. Stored formats 1 to 4 lack it, and
    say only whether the range reaches far beyond 1, in `has_wide_range`. They lack `displays` too,
    so their files are read as they were in training.

    If `resizes` is set, `shape` is the network's (c, h, w), and images of any size and layout are
    brought to it. With `reduces_jpegs`, a large JPEG file is decoded at a fraction of its size.
    That gives slightly other pixels, so a model must predict in the way that it was trained.
    """

    channel_axis: int | None
    pixels: Pixels
    resizes: bool = False
    has_wide_range: bool = False
    reduces_jpegs: bool = False
    displays: bool = False
    measured: tuple | None = None

    @property
    def scale(self) -> Scale:
        if self.measured is None:
            return Scale(**unmeasured_scale(self.pixels, self.has_wide_range))
        return Scale(*self.measured)

    @property
    def rendering(self) -> Rendering:
        if not self.displays:
            return "legacy"
        return "units" if self.pixels == "other" else "display"

    def rows_of(self, source: ImageSource, pixels: Pixels) -> SourceImages:
        """Return a source's images, whose survey found these `pixels`, at the network's size."""
        source.rendering = self.rendering
        kind = FileImages if isinstance(source, ImageFiles) else SourceImages
        return kind(source, self.shape, pixels == "uint8", self.reduces_jpegs, self.scale)

    def _read(self, X: Any, name: str) -> PlainRows:
        if (kind := kind_of(X, name)) == "text":
            raise ValueError(
                f"{name} holds strings that are not paths of image files, but the training rows "
                "were images."
            )
        if kind == "table":
            raise self._wrong_shape(read_raw_table(X, name).shape, name)
        if kind == "array":
            return self._read_array(check_images(X, name=name), name)
        if self.resizes:
            return self._read_source(X, name)
        shape = channels_first(np.empty((0, *self.shape)), self.channel_axis).shape[1:]
        return replace(self, shape=shape, resizes=True)._read_source(X, name)

    def _read_array(self, images: np.ndarray, name: str) -> PlainRows:
        if self.resizes:
            rows = ArrayImages(images, self._find_channels(images, name), self.shape)
        else:
            self._check_shape(images.shape[1:], name)
            rows = ArrayImages(images, self.channel_axis)
        dtype = images.dtype
        if dtype.kind != "f" and self.pixels == ("other" if dtype == np.uint8 else "uint8"):
            trained = "uint8" if self.pixels == "uint8" else "not uint8"
            raise ValueError(
                f"{name} has dtype {dtype}, but the training images were {trained}. Only uint8 "
                "pixels are divided by 255, so the two would be on different scales. Convert "
                f"{name} to the dtype and range of the training images."
            )
        self.scale.check_each(images, lambda row: f"Row {row} of {name}")
        self.scale.check_together(chunks_of(images, rows.axis_of_images), name)
        if self.measured is not None:
            self.scale.check_divided_once(images, name)
        return rows

    def _read_source(self, X: Any, name: str) -> PlainRows:
        source = image_source(X, self.channel_axis or "auto", name)
        source.rendering = self.rendering
        _, channels, pixels = source.survey()
        if self.channel_axis and channels not in (1, 3, self.shape[0]):
            # A Dataset need not be laid out as the training array was.
            return replace(self, channel_axis=None)._read_source(X, name)
        # Whether floats are from 0 to 1 is for their values to say, once a scale was measured.
        if self.measured is None and (pixels == "other") != (self.pixels == "other"):
            raise ValueError(
                f"The pixels of {name} and of the training images are on different scales, as "
                "only one of the two is read as 0 to 1. Prepare both in the same way."
            )
        is_unit = pixels == "uint8" or (pixels == "unit" and isinstance(source, ImageFiles))
        if self.scale.ceiling < 1 or not is_unit:
            # Each is checked as it is read, but that may be after an epoch, or never with a cache.
            self.scale.check_each(source.read(0)[None], source.where)
            self.scale.check_together(source.sample(), name)
        return self.rows_of(source, pixels)

    def _find_channels(self, images: np.ndarray, name: str) -> int | None:
        """Return the channel axis of images that may have any size."""
        trained, _, width = self.shape
        if images.ndim == 3 and (
            images.shape[2] <= MAX_USUAL_CHANNELS < width or len(images) == trained > 1
        ):
            raise ValueError(
                f"{name} has shape {images.shape}, which looks like one colour image. Pass it in a "
                f"list. If it is {len(images)} grey images, give them a channel axis."
            )
        axis = find_channel_axis(images.shape, (images.ndim == 4 and self.channel_axis) or "auto")
        found = channels_first(images, axis).shape[1]
        if found != trained and (found, trained) != (1, 3):
            raise ValueError(
                f"The images in {name} have {found} channels, but the training images have "
                f"{trained}. Pass images with the same channels, in the same layout."
            )
        return axis
