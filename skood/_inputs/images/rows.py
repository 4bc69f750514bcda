"""Images as rows: arrays in memory, and files, PIL images or Datasets read batch by batch."""

import copy
import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from skood._inputs.images.arrays import channels_first
from skood._inputs.images.decoding import readers_silenced
from skood._inputs.images.scale import Scale
from skood._inputs.images.sources import ImageFiles, ImageSource
from skood._inputs.rows import KeyedBatch, TensorRows
from skood._utils.caching import digest
from skood._utils.device import CPU, send

_LUMINANCE = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601, as in Pillow and torchvision
_VALUES_TO_RESIZE = 2**24
_PIXELS_WORTH_THREADS = 128 * 128


def to_unit(pixels: torch.Tensor) -> torch.Tensor:
    """Return float32 pixels. uint8 is divided by 255, and nothing else is."""
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()


class ImageRows(TensorRows):
    """Images of `shape` (c, h, w), which keep their dtype until a batch is encoded.

    `index` holds each row's position among the user's images, which a subset does not copy. `take`
    gives arrays with their channels on `channel_axis`.
    """

    index: np.ndarray
    channel_axis: int | None
    sizes_differ = False

    def __len__(self) -> int:
        return len(self.index)

    @property
    def layout(self) -> tuple[int, ...]:
        """The shape of `take` of all rows."""
        channels, *sides = self.shape
        if self.channel_axis is None:
            return (len(self), *sides)
        return (len(self), *self.shape) if self.channel_axis == 1 else (len(self), *sides, channels)

    @property
    def fingerprint(self) -> tuple:
        content = hashlib.sha256()
        for part in self.chunks(np.arange(len(self))):
            pixels = self.read(part, CPU)
            content.update(str(pixels.dtype).encode() + pixels.numpy().tobytes())
        return content.digest(), self.layout, self.channel_axis

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        rows = copy.copy(self)
        rows.shape, rows.resident = shape, None
        return rows

    def encode(self, raw: torch.Tensor, device: torch.device) -> torch.Tensor:
        return to_unit(raw)

    def take(self, positions: np.ndarray) -> np.ndarray:
        images = None
        for part in self.chunks(np.arange(len(positions))):
            pixels = self.altered(positions[part], CPU).numpy()
            if images is None:
                images = np.empty((len(positions), *self.layout[1:]), dtype=pixels.dtype)
            channels_first(images, self.channel_axis)[part] = pixels
        assert images is not None
        return images

    def _keep_only(self, positions: np.ndarray) -> None:
        self.index = self.index[positions]

    def _summarize(self, batch: torch.Tensor, width: int) -> torch.Tensor:
        """Shrink the images."""
        side = max(math.isqrt(width // self.shape[0]), 1)
        small = F.adaptive_avg_pool2d(batch, (min(self.shape[1], side), min(self.shape[2], side)))
        return super()._summarize(small, width)

    def _augment(self, raw: torch.Tensor, device: torch.device) -> torch.Tensor:
        augmented = super()._augment(raw, device)
        # A corruption's fill value is in the images' own units.
        if self.corruption and raw.dtype == torch.uint8 != augmented.dtype:
            return (augmented * 255).round().clamp(0, 255).to(torch.uint8)
        return augmented


class ArrayImages(ImageRows):
    """Images in memory. With a `shape` other than their own, each batch is brought to it."""

    def __init__(
        self, images: np.ndarray, channel_axis: int | None, shape: tuple[int, ...] | None = None
    ) -> None:
        self.images = images
        self.index = np.arange(len(images))
        self.axis_of_images = channel_axis
        self.shape = shape or channels_first(images, channel_axis).shape[1:]
        self.channel_axis = 3 if channel_axis is None and self.shape[0] > 1 else channel_axis

    def load(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        if (stored := channels_first(self.images, self.axis_of_images).shape[1:]) == self.shape:
            return self._as_stored(positions, device)
        # CUDA refuses to shrink by a large factor. Either way, the smaller images are sent.
        place = CPU if np.greater(stored[1:], self.shape[1:]).any() else device
        # At their own size the images may be far larger, so only a few become floats at once.
        n_parts = math.ceil(len(positions) * self.images[0].size / _VALUES_TO_RESIZE)
        parts = np.array_split(positions, min(n_parts, len(positions)))
        resized = [self._resized(self._as_stored(part, place)) for part in parts]
        return send(torch.cat(resized), device)

    def _as_stored(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        images = channels_first(self.images[self.index[positions]], self.axis_of_images)
        return send(np.ascontiguousarray(images), device)

    def _resized(self, pixels: torch.Tensor) -> torch.Tensor:
        resized = F.interpolate(pixels.float(), self.shape[1:], mode="bilinear", antialias=True)
        resized = resized.round().to(torch.uint8) if pixels.dtype == torch.uint8 else resized
        return resized.expand(-1, *self.shape).contiguous()


@dataclass(eq=False, repr=False)
class SourceImages(ImageRows):
    """Images that are decoded, and brought to `shape`, each time a batch is read.

    Only then can each be held to the `scale` of the training images. Unless they stay `as_uint8`,
    they become float32, with uint8 divided by 255.
    """

    source: ImageSource
    shape: tuple[int, ...]
    as_uint8: bool
    reduces_jpegs: bool
    scale: Scale

    channel_axis = 3
    in_memory = False

    def __post_init__(self) -> None:
        self.index = np.arange(len(self.source))
        self.runs_users_code = self.source.runs_users_code

    def load(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        channels, height, width = self.shape
        rows = self.index[positions].tolist()
        images = np.empty((len(rows), height, width, channels), "u1" if self.as_uint8 else "f4")
        # Decoding and resizing release the GIL, but small images are mostly Python's work. Only
        # files are read out of order, since a Dataset may draw random numbers or share a handle.
        n_threads = min(torch.get_num_threads(), len(rows)) if isinstance(self, FileImages) else 1
        if n_threads > 1 and height * width >= _PIXELS_WORTH_THREADS:
            with readers_silenced(), ThreadPoolExecutor(n_threads) as pool:
                list(pool.map(self._fill, images, rows))
        else:
            list(map(self._fill, images, rows))
        self.scale.check_each(images, lambda slot: self.source.where(rows[slot]))
        return send(images, device).permute(0, 3, 1, 2).contiguous()

    def _fill(self, slot: np.ndarray, row: int) -> None:
        height, width, channels = slot.shape
        image = self.source.read(row, (height, width) if self.reduces_jpegs else None)
        if self.as_uint8 and image.dtype != np.uint8:
            raise ValueError(
                f"{self.source.where(row)} is not an 8-bit image, but the others are, and its "
                "pixels would be lost among them. Give all images the same bit depth."
            )
        if image.shape[2] != channels and {image.shape[2], channels} != {1, 3}:
            raise ValueError(
                f"{self.source.where(row)} has {image.shape[2]} channels, but {channels} are "
                "expected. Only grey and RGB are converted to each other, so give all images the "
                "same channels."
            )
        image = _resize(image, height, width)
        if image.shape[2] > channels:
            grey = (image * _LUMINANCE).sum(axis=2, keepdims=True)
            image = (grey.round() if image.dtype == np.uint8 else grey).astype(image.dtype)
        slot[:] = image if image.dtype == slot.dtype else image / np.float32(255)


class FileImages(SourceImages):
    """Image files, which a cache knows by their bytes, and so without decoding them."""

    source: ImageFiles

    @property
    def fingerprint(self) -> tuple:
        return b"".join(self.source.checksums(self.index)), *self._decoding

    @property
    def _decoding(self) -> tuple:
        """All that the pixels depend on, beside the files."""
        return self.shape, self.as_uint8, self.reduces_jpegs, self.source.rendering

    def keyed_batch(self, positions: np.ndarray, device: torch.device) -> KeyedBatch:
        checksums = self.source.checksums(self.index[positions])
        settings = (*self._decoding, self.corruption)
        if not (self.corruption and self.corruption.is_random):
            prefix = digest(settings).encode()
            keys = [prefix + checksum for checksum in checksums]
            return keys, lambda places: self.batch(positions[places], device)

        # What is drawn for a row depends on the seed of its batch, and on its place there.
        seed, transforms = self._next_seed(), self.corruption.transforms
        name = digest((settings, b"".join(checksums), seed, device))

        def corrupt(places: np.ndarray) -> torch.Tensor:
            pixels = self._apply(transforms, self.read(positions, device), seed, device)
            return self.encode(pixels[places], device)

        return [f"{name} {place}".encode() for place in range(len(positions))], corrupt


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    # Pillow holds floats one channel at a time, and would take a fourth channel for alpha.
    is_rgb = image.dtype == np.uint8 and image.shape[2] == 3
    parts = [image] if is_rgb else list(np.moveaxis(image, 2, 0))
    bilinear = Image.Resampling.BILINEAR
    resized = (Image.fromarray(part).resize((width, height), bilinear) for part in parts)
    return np.dstack([np.asarray(part) for part in resized])
