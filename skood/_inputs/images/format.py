"""What later images must share with the training images."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from skood._inputs.containers import spread
from skood._inputs.formats import InputFormat
from skood._inputs.images.arrays import (
    MAX_USUAL_CHANNELS,
    Pixels,
    channels_first,
    check_images,
    find_channel_axis,
    row_chunks,
)
from skood._inputs.images.detection import as_image_source, holds_image_arrays
from skood._inputs.images.picture import Rendering
from skood._inputs.images.rows import ArrayImages, rows_of
from skood._inputs.images.scale import Scale
from skood._inputs.images.sources import ImageFiles, ImageSource
from skood._inputs.rows import PlainRows
from skood._inputs.tables.reading import (
    read_table,
)
from skood._inputs.text.strings import holds_text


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
            return Scale.unmeasured(self.pixels, self.has_wide_range)
        return Scale(*self.measured)

    @property
    def rendering(self) -> Rendering:
        if not self.displays:
            return "legacy"
        return "units" if self.pixels == "other" else "display"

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
        self._check_dtype(images.dtype, name)
        self.scale.check_each(images, lambda row: f"Row {row} of {name}")
        self.scale.check_together(_chunks(images, rows.axis_of_images), name)
        if self.measured is not None:
            self.scale.check_divided_once(images, name)
        return rows

    def _read_source(self, X: Any, source: ImageSource, name: str) -> PlainRows:
        shape = self.shape
        if not self.resizes:
            shape = channels_first(np.empty((0, *shape)), self.channel_axis).shape[1:]
        source.rendering = self.rendering
        survey = source.survey()
        if self.channel_axis and survey.channels not in (1, 3, shape[0]):
            # A Dataset need not be laid out as the training array was.
            return replace(self, shape=shape, channel_axis=None, resizes=True)._read(X, name)
        # Whether floats are from 0 to 1 is for their values to say, once a scale was measured.
        goes_by_kind = self.measured is None or survey.pixels == "uint8"
        if goes_by_kind and (is_own := survey.pixels == "other") != (self.pixels == "other"):
            scales = {False: "are read as 0 to 1", True: "have a range of their own"}
            raise ValueError(
                f"The pixels of {name} {scales[is_own]}, but those of the training images "
                f"{scales[not is_own]}, so the two are on different scales. Prepare both in the "
                "same way."
            )
        if self.scale.ceiling < 1 or not _is_unit_by_type(source, survey.pixels):
            # Each is checked as it is read, but that may be after an epoch, or never with a cache.
            self.scale.check_each(source.read(0)[None], source.where)
            self.scale.check_together(_sample(source), name)
        return rows_of(source, shape, survey.pixels, self.reduces_jpegs, self.scale)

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

    def _check_dtype(self, dtype: np.dtype, name: str) -> None:
        """uint8 is divided by 255 and nothing else is, so a new dtype can change the scale."""
        is_wrong = self.pixels == ("other" if dtype == np.uint8 else "uint8") and dtype.kind != "f"
        if is_wrong:
            trained = "uint8" if self.pixels == "uint8" else "not uint8"
            raise ValueError(
                f"{name} has dtype {dtype}, but the training images were {trained}. Only uint8 "
                "pixels are divided by 255, so the two would be on different scales. Convert "
                f"{name} to the dtype and range of the training images."
            )


def read_image_source(
    source: ImageSource, channel_axis: int | str
) -> tuple[PlainRows, ImageFormat]:
    """Check training images that are read one by one, and describe them."""
    survey = source.survey()
    shape = (survey.channels, *map(int, np.median(survey.sizes, axis=0)))
    scale = Scale() if survey.pixels == "uint8" else Scale.of(_sample(source))
    found = ImageFormat(
        shape=shape,
        channel_axis=None if isinstance(channel_axis, str) else channel_axis % 4,
        pixels=survey.pixels if scale.is_unit else "other",
        resizes=True,
        reduces_jpegs=True,
        displays=True,
        measured=astuple(scale),
    )
    source.rendering = found.rendering
    rows = rows_of(source, shape, found.pixels, found.reduces_jpegs, scale)
    rows.sizes_differ = bool(np.ptp(survey.sizes, axis=0).any())
    return rows, found


def read_image_array(
    X: np.ndarray, channel_axis: int | str, name: str
) -> tuple[PlainRows, ImageFormat]:
    """Check training images that are one array, and describe them."""
    images = check_images(X, name=name)
    axis = find_channel_axis(images.shape, channel_axis)
    scale = Scale() if images.dtype == np.uint8 else Scale.of(_chunks(images, axis))
    pixels: Pixels = "unit" if scale.is_unit and images.dtype.kind == "f" else "other"
    found = ImageFormat(
        shape=images.shape[1:],
        channel_axis=axis,
        pixels="uint8" if images.dtype == np.uint8 else pixels,
        displays=True,
        measured=astuple(scale),
    )
    return ArrayImages(images, axis), found


def _is_unit_by_type(source: ImageSource, pixels: Pixels) -> bool:
    return pixels == "uint8" or (pixels == "unit" and isinstance(source, ImageFiles))


def _sample(source: ImageSource) -> Iterator[np.ndarray]:
    return (np.moveaxis(source.read(i), 2, 0)[None] for i in spread(len(source)))


def _chunks(images: np.ndarray, axis: int | None) -> Iterator[np.ndarray]:
    return (channels_first(images[rows], axis) for rows in row_chunks(images))
