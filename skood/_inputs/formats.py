"""Read the training rows as what they are, and hold all later rows to their `InputFormat`.

Its fields are stored by name. A new one needs a default that means the older way of reading.
"""

from abc import ABC, abstractmethod
from dataclasses import astuple, dataclass, replace
from typing import Any, Literal

import numpy as np

from skood._compat.inputs import unmeasured_scale
from skood._inputs import kinds
from skood._inputs.containers import as_container, dtypes_of, is_frame
from skood._inputs.images import arrays
from skood._inputs.images.picture import Rendering
from skood._inputs.images.rows import ArrayImages, FileImages, SourceImages
from skood._inputs.images.scale import Scale
from skood._inputs.images.sources import ImageFiles, ImageSource, image_source
from skood._inputs.labelling import check_column_labels, odd_labels
from skood._inputs.rows import PlainRows
from skood._inputs.tables import reading as tables
from skood._inputs.tables.columns import Column
from skood._inputs.tables.rows import TableRows
from skood._inputs.text.rows import TextRows, read_texts

# What the rows are for: a module of the user's, a default network, a scikit-learn classifier, or
# one that takes them raw.
Target = Literal["module", "default", "classifier", "raw"]
_Read = tuple[PlainRows, "InputFormat"]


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
        kind = "table" if self.encoding is not None and is_frame(X) else kinds.kind_of(X, name)
        if kind == "images":
            raise ValueError(f"{name} holds images, but the training rows were a table.")
        if kind == "array":
            raise self._wrong_shape(arrays.check_images(X, name=name).shape[1:], name)
        rows = self._read_table(X, name)
        tables.check_width(rows.shape[0], self.shape[0], name)
        return rows

    def _read_table(self, X: Any, name: str) -> TableRows:
        return tables.read_table_like(X, self.encoding, name, for_module=True)


@dataclass(frozen=True, kw_only=True)
class MixedTableFormat(TableFormat):
    """A table that may have categories, dates and missing values."""

    is_sparse: bool = False

    def _read_table(self, X: Any, name: str) -> TableRows:
        rows = tables.read_table_like(X, self.encoding, name)
        return tables.as_sparse_rows(rows) if self.is_sparse else rows


class RawTableFormat(TableFormat):
    """A table for a classifier that reads it in its own way, and so may hold anything."""

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = tables.read_raw_table(X, name)
        tables.check_width(rows.shape[0], self.shape[0], name)
        return rows


class ArrayFormat(InputFormat):
    """Rows that are neither flat nor images, such as volumes or sequences, for a user's module."""

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = tables.read_array(X, name)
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
    pixels: arrays.Pixels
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

    def rows_of(self, source: ImageSource, pixels: arrays.Pixels) -> SourceImages:
        """Return a source's images, whose survey found these `pixels`, at the network's size."""
        source.rendering = self.rendering
        kind = FileImages if isinstance(source, ImageFiles) else SourceImages
        return kind(source, self.shape, pixels == "uint8", self.reduces_jpegs, self.scale)

    def _read(self, X: Any, name: str) -> PlainRows:
        if (kind := kinds.kind_of(X, name)) == "text":
            raise ValueError(
                f"{name} holds strings that are not paths of image files, but the training rows "
                "were images."
            )
        if kind == "table":
            raise self._wrong_shape(tables.read_raw_table(X, name).shape, name)
        if kind == "array":
            return self._read_array(arrays.check_images(X, name=name), name)
        if self.resizes:
            return self._read_source(X, name)
        shape = arrays.channels_first(np.empty((0, *self.shape)), self.channel_axis).shape[1:]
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
        self.scale.check_together(arrays.chunks_of(images, rows.axis_of_images), name)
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
            images.shape[2] <= arrays.MAX_USUAL_CHANNELS < width or len(images) == trained > 1
        ):
            raise ValueError(
                f"{name} has shape {images.shape}, which looks like one colour image. Pass it in a "
                f"list. If it is {len(images)} grey images, give them a channel axis."
            )
        given = self.channel_axis if images.ndim == 4 else None
        axis = arrays.find_channel_axis(images.shape, given or "auto")
        found = arrays.channels_first(images, axis).shape[1]
        if found != trained and (found, trained) != (1, 3):
            raise ValueError(
                f"The images in {name} have {found} channels, but the training images have "
                f"{trained}. Pass images with the same channels, in the same layout."
            )
        return axis


def read_rows(
    X: Any,
    *,
    channel_axis: int | str = "auto",
    name: str = "X",
    target: Target = "default",
    counted: np.ndarray | None = None,
) -> _Read:
    """Check training rows, and describe them. The `target` decides what a table may hold.

    With a mask of the rows that are `counted`, no other row makes a category common enough to keep.
    """
    X = as_container(X, name)
    if target in ("classifier", "raw") and kinds.is_raw_table(X):
        rows, found = _raw_table(X, name, target, counted)
    elif (kind := kinds.kind_of(X, name)) == "images":
        rows, found = _images(image_source(X, channel_axis, name))
    elif kind == "array":
        rows, found = _array(arrays.to_array(X, name), channel_axis, name, target)
    elif kind == "table" or (
        target in ("default", "classifier")
        and kinds.is_frame_of_categories(X, takes_text=target == "default")
    ):
        rows, found = _table(X, name, target, counted)
    else:
        rows = TextRows(read_texts(X, name=name), X)
        found = TextFormat(shape=rows.shape)
        kinds.warn_of_categories_among_texts(X, name)
    return rows, replace(found, columns=odd_labels(X))


def _raw_table(X: Any, name: str, target: Target, counted: np.ndarray | None) -> _Read:
    rows = tables.read_raw_table(X, name)
    # Reading a frame's sparse columns would fill them in.
    is_dense = is_frame(X) and not any(str(d).startswith("Sparse") for d in dtypes_of(X))
    if target == "classifier" and (is_dense or tables.has_plain_numbers(rows.source)):
        return _table(rows.source, name, target, counted)
    return rows, RawTableFormat(shape=rows.shape)


def _table(X: Any, name: str, target: Target, counted: np.ndarray | None) -> _Read:
    rows = tables.read_table(X, name, for_module=target == "module", counted=counted)
    if target == "module":
        return rows, TableFormat(shape=rows.shape, encoding=rows.columns)
    if target == "classifier":
        rows = tables.ClassifierRows(rows.table, rows.source, rows.columns)
    elif tables.is_wide_and_sparse(rows):
        return tables.as_sparse_rows(rows), MixedTableFormat(shape=rows.shape, is_sparse=True)
    return rows, MixedTableFormat(shape=rows.shape, encoding=rows.columns)


def _images(source: ImageSource) -> _Read:
    sizes, channels, pixels = source.survey()
    scale = Scale() if pixels == "uint8" else Scale.of(source.sample())
    found = ImageFormat(
        shape=(channels, *map(int, np.median(sizes, axis=0))),
        channel_axis=None if isinstance(source.channel_axis, str) else source.channel_axis % 4,
        pixels=pixels if scale.is_unit else "other",
        resizes=True,
        reduces_jpegs=True,
        displays=True,
        measured=astuple(scale),
    )
    rows = found.rows_of(source, found.pixels)
    rows.sizes_differ = bool(np.ptp(sizes, axis=0).any())
    return rows, found


def _array(X: np.ndarray, channel_axis: int | str, name: str, target: Target) -> _Read:
    if channel_axis == "auto" and not arrays.may_be_images(X.shape):
        if target == "module":
            return tables.read_array(X, name), ArrayFormat(shape=X.shape[1:])
        if X.ndim > 4:
            raise ValueError(
                f"{name} has shape {X.shape}, and the default networks take tables and images of "
                "shape (n, c, h, w), (n, h, w, c) or (n, h, w). For other rows, set module."
            )
    images = arrays.check_images(X, name=name)
    axis = arrays.find_channel_axis(images.shape, channel_axis)
    scale = Scale() if images.dtype == np.uint8 else Scale.of(arrays.chunks_of(images, axis))
    pixels: arrays.Pixels = "unit" if scale.is_unit and images.dtype.kind == "f" else "other"
    found = ImageFormat(
        shape=images.shape[1:],
        channel_axis=axis,
        pixels="uint8" if images.dtype == np.uint8 else pixels,
        displays=True,
        measured=astuple(scale),
    )
    return ArrayImages(images, axis), found
