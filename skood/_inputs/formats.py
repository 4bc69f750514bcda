"""The kind and shape of the training rows, to which all later rows are held."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skood._inputs.containers import as_container, is_frame
from skood._inputs.images.arrays import (
    FAR_ABOVE_ONE,
    MAX_USUAL_CHANNELS,
    Pixels,
    channels_first,
    check_images,
    find_channel_axis,
    is_unit,
    pixel_range,
)
from skood._inputs.images.detection import as_image_source, holds_image_arrays
from skood._inputs.images.rows import ArrayImages, rows_of
from skood._inputs.images.sources import ImageSource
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
from skood._inputs.text.rows import TextRows
from skood._inputs.text.strings import holds_text, read_texts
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


class TextFormat(InputFormat):
    """Single texts, or pairs of them."""

    @property
    def has_pairs(self) -> bool:
        return self.shape == (2,)

    def _read(self, X: Any, name: str) -> PlainRows:
        rows = TextRows(read_texts(X, name=name), X)
        if rows.shape != self.shape:
            found, trained = (["single texts", "pairs"][s[0] - 1] for s in (rows.shape, self.shape))
            raise ValueError(f"{name} holds {found}, but the training rows were {trained}.")
        return rows


@dataclass(frozen=True, kw_only=True)
class ImageFormat(InputFormat):
    """Images whose `pixels` are uint8, floats from 0 to 1, or of another range.

    `has_wide_range` says that such a range reaches far beyond 1.

    If `resizes` is set, `shape` is the network's (c, h, w), and images of any size and layout are
    brought to it. With `reduces_jpegs`, a large JPEG file is decoded at a fraction of its size.
    That gives slightly other pixels, so a model must predict in the way that it was trained.
    """

    channel_axis: int | None
    pixels: Pixels
    resizes: bool = False
    has_wide_range: bool = False
    reduces_jpegs: bool = False

    def _read(self, X: Any, name: str) -> PlainRows:
        source = as_image_source(X, channel_axis=self.channel_axis or "auto", name=name)
        if source is not None:
            return self._read_source(X, source, name)
        if holds_text(X):
            raise ValueError(
                f"{name} holds strings that are not paths of image files, but the training rows "
                "were images."
            )
        if not holds_image_arrays(X):
            raise self._wrong_shape(read_table(X, name).shape, name)
        images = check_images(X, name=name)
        if self.resizes:
            rows = ArrayImages(images, self._find_channels(images, name), self.shape)
        else:
            self._check_shape(images.shape[1:], name)
            rows = ArrayImages(images, self.channel_axis)
        self._check_pixel_range(images, name)
        return rows

    def _read_source(self, X: Any, source: ImageSource, name: str) -> PlainRows:
        shape = self.shape
        if not self.resizes:
            shape = channels_first(np.empty((0, *shape)), self.channel_axis).shape[1:]
        survey = source.survey()
        if self.channel_axis and survey.channels not in (1, 3, shape[0]):
            # A Dataset need not be laid out as the training array was.
            return replace(self, shape=shape, channel_axis=None, resizes=True)._read(X, name)
        if (is_own := survey.pixels == "other") != (self.pixels == "other"):
            scales = {False: "are read as 0 to 1", True: "have a range of their own"}
            raise ValueError(
                f"The pixels of {name} {scales[is_own]}, but those of the training images "
                f"{scales[not is_own]}, so the two are on different scales. Prepare both in the "
                "same way."
            )
        return rows_of(source, shape, survey.pixels, self.reduces_jpegs)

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

    def _check_pixel_range(self, images: np.ndarray, name: str) -> None:
        """uint8 is divided by 255 and nothing else is, so a new dtype can change the scale."""
        if self.pixels == "unit" and images.dtype != np.uint8 and images.max() > FAR_ABOVE_ONE:
            raise ValueError(
                f"{name} has pixels of up to {images.max():g}, but the training images were within "
                f"0 to 1, so the two are on different scales. Divide {name} as those were."
            )
        # A blank image is on any scale.
        if self.has_wide_range and is_unit(images) and images.min() < images.max():
            raise ValueError(
                f"{name} has pixels from {images.min():g} to {images.max():g}, but those of the "
                "training images reached far beyond 1, so the two are on different scales. Prepare "
                "both in the same way."
            )
        if (images.dtype == np.uint8) == (self.pixels == "uint8"):
            return
        if "other" in (self.pixels, pixel_range(images)):
            trained = "uint8" if self.pixels == "uint8" else "not uint8"
            raise ValueError(
                f"{name} has dtype {images.dtype}, but the training images were {trained}. Only "
                "uint8 pixels are divided by 255, so the two would be on different scales. Convert "
                f"{name} to the dtype and range of the training images."
            )
