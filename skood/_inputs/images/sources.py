"""Read images one at a time, and gather them into batches of one size, depth and colour."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from skood._inputs.images.arrays import Pixels, channels_first, find_channel_axis, is_unit
from skood._inputs.images.decoding import decode, peek, readers_silenced
from skood._inputs.images.picture import Header, Rendering
from skood._utils.kept_files import digest_file

_LUMINANCE = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601, as in Pillow and torchvision
_PIXELS_WORTH_THREADS = 128 * 128


class Survey(NamedTuple):
    """What the images that were looked at have in common."""

    sizes: np.ndarray  # (k, 2) heights and widths
    channels: int  # the largest number
    pixels: Pixels  # "uint8" if all are, "unit" if all are uint8 or floats within 0 to 1


class ImageSource(ABC):
    """Images by position. Nothing that is read is kept, so memory stays flat."""

    name: str
    runs_users_code = False
    rendering: Rendering = "auto"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, i: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        """Return one image as finite (h, w, c) uint8 or float32. It may be the caller's memory.

        A JPEG file may come reduced, to no less than the (h, w) of `at_least`.
        """

    @abstractmethod
    def survey(self) -> Survey:
        """Look at every image where that is cheap, and otherwise at a few."""

    @abstractmethod
    def drop_windows(self, positions: Iterable[int]) -> bool:
        """Read all scans in their own units if only some have a window, and tell if that was so."""

    def batch(
        self,
        positions: np.ndarray,
        size: tuple[int, int],
        channels: int,
        as_uint8: bool,
        reduces_jpegs: bool = False,
    ) -> np.ndarray:
        """Return (n, h, w, c) images, each stretched whole to `size`, which is (h, w).

        The result is uint8 if `as_uint8`, and otherwise float32 with uint8 divided by 255.
        """
        height, width = map(int, size)
        shape = (len(positions), height, width, channels)
        batch = np.empty(shape, dtype=np.uint8 if as_uint8 else np.float32)

        def fill(slot: int) -> None:
            row = int(positions[slot])
            image = self.read(row, (height, width) if reduces_jpegs else None)
            if as_uint8 and image.dtype != np.uint8:
                raise ValueError(
                    f"{self.where(row)} is not an 8-bit image, but the others are, and its "
                    "pixels would be lost among them. Give all images the same bit depth."
                )
            if self.rendering == "units" and image.dtype == np.uint8:
                raise ValueError(
                    f"{self.where(row)} is uint8, which is divided by 255, but the training "
                    "images are not, so the two are on different scales. Convert all to one type."
                )
            if image.shape[2] != channels and {image.shape[2], channels} != {1, 3}:
                raise ValueError(
                    f"{self.where(row)} has {image.shape[2]} channels, but {channels} are "
                    "expected. Only grey and RGB are converted to each other, so give all images "
                    "the same channels."
                )
            image = _resize(image, height, width)
            image = _luminance(image) if image.shape[2] > channels else image
            batch[slot] = image if image.dtype == batch.dtype else image / np.float32(255)

        self._for_each(fill, len(positions), height * width)
        return batch

    def _for_each(self, fill: Callable[[int], None], n_slots: int, n_pixels: int) -> None:
        # In order, since a Dataset may draw random numbers or share a file handle.
        for slot in range(n_slots):
            fill(slot)

    def where(self, i: int) -> str:
        return f"Row {i} of {self.name}"


class ImageItems(ImageSource):
    """Anything with a length whose items are paths, PIL images or arrays."""

    def __init__(self, items: Any, channel_axis: int | str, name: str) -> None:
        self.items = items
        self.channel_axis = channel_axis
        self.name = name

    def __len__(self) -> int:
        return len(self.items)

    def read(self, i: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        image = self._item(int(i))
        with self._naming(i):
            if is_array(image):
                return _read_array(image, self.channel_axis)
            return decode(image, at_least, self.rendering)

    def survey(self) -> Survey:
        rows = list(self._surveyed())
        headers = [self._header(i) for i in rows]
        kinds = {header.pixels: i for header, i in zip(headers, rows, strict=True)}
        # Floats that were standardised may happen to lie near 0 to 1, but a file's never do.
        scaled = kinds.get("uint8", kinds.get("unit") if isinstance(self, ImageFiles) else None)
        if "other" in kinds and len(kinds) > 1 and self.drop_windows(rows):
            return self.survey()
        if "other" in kinds and scaled is not None:
            raise ValueError(
                f"{self.where(kinds['other'])} has pixels with a range of their own, but those "
                f"in row {scaled} are read as 0 to 1, so the two are on different scales. Convert "
                "all images to one type."
            )
        return Survey(
            sizes=np.array([(header.height, header.width) for header in headers]),
            channels=max(header.channels for header in headers),
            pixels="other" if "other" in kinds else "unit" if "unit" in kinds else "uint8",
        )

    def drop_windows(self, positions: Iterable[int]) -> bool:
        if self.rendering != "auto":
            return False
        files = [item for item in map(self._item, positions) if not is_array(item)]
        if len({peek(file).pixels == "other" for file in files}) < 2:
            return False
        try:
            for file in files:
                peek(file, "units")
        except ValueError:  # It has a white even without a window.
            return False
        self.rendering = "units"
        return True

    def _item(self, i: int) -> Any:
        return self.items[i]

    def _surveyed(self) -> Iterable[int]:
        return range(len(self))

    def _header(self, i: int) -> Header:
        image = self._item(i)
        with self._naming(i):
            if not is_array(image):
                return peek(image, self.rendering)
            pixels = _read_array(image, self.channel_axis)
        height, width, channels = pixels.shape
        if pixels.dtype == np.uint8:
            return Header(height, width, channels, "uint8")
        was_float = "float" in str(image.dtype)
        return Header(height, width, channels, "unit" if was_float and is_unit(pixels) else "other")

    @contextmanager
    def _naming(self, i: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"Row {i} of {self.name}: {error}") from error


class ImageFiles(ImageItems):
    def __init__(self, paths: list[str], channel_axis: int | str, name: str) -> None:
        super().__init__(paths, channel_axis, name)
        self._checksums: dict[int, bytes] = {}

    def checksums(self, positions: np.ndarray) -> list[bytes]:
        """Hash the files' bytes, since a file can change and keep its name, size and date."""
        for row in positions.tolist():
            if row not in self._checksums:
                self._checksums[row] = digest_file(self.items[row])
        return [self._checksums[row] for row in positions.tolist()]

    def read(self, i: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        image = super().read(i, at_least)
        # A cache would keep what comes of the new pixels under the old file's key.
        if i in self._checksums and digest_file(self.items[i]) != self._checksums[i]:
            raise ValueError(f"{self.where(i)} has changed since it was first read. Try again.")
        return image

    def _for_each(self, fill: Callable[[int], None], n_slots: int, n_pixels: int) -> None:
        # Decoding and resizing release the GIL, but small images are mostly Python's work.
        n_threads = min(torch.get_num_threads(), n_slots)
        if n_threads < 2 or n_pixels < _PIXELS_WORTH_THREADS:
            super()._for_each(fill, n_slots, n_pixels)
            return
        with readers_silenced(), ThreadPoolExecutor(n_threads) as pool:
            list(pool.map(fill, range(n_slots)))

    def where(self, i: int) -> str:
        return f"Row {i} of {self.name} ('{self.items[i]}')"


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | torch.Tensor)


def _read_array(image: Any, channel_axis: int | str) -> np.ndarray:
    if isinstance(image, torch.Tensor):
        image = image.float() if image.is_floating_point() else image  # numpy has no bfloat16
        image = image.to_dense().numpy(force=True)
    if image.dtype.kind not in "buif":
        raise ValueError(
            f"The image has dtype {image.dtype}, but pixels must be real numbers. Convert it to "
            "uint8 or float32."
        )
    if image.size == 0:
        raise ValueError(f"The image has no pixels: its shape is {image.shape}. Drop such images.")
    images = np.asarray(image)[None]
    # Grey images without a channel axis may stand among colour ones.
    axis = None if images.ndim == 3 else find_channel_axis(images.shape, channel_axis)
    pixels = np.moveaxis(channels_first(images, axis)[0], 0, 2)
    if pixels.dtype == np.uint8:
        return pixels
    with np.errstate(over="ignore"):
        pixels = pixels.astype(np.float32, copy=False)
    if not np.isfinite(pixels).all():
        raise ValueError(
            "The image contains NaN, infinity or a value that is too large for float32. Drop such "
            "images, or fill their pixels, for example with numpy.nan_to_num."
        )
    return pixels


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    if image.shape[:2] == (height, width):
        return image
    from PIL import Image

    # Pillow holds floats one channel at a time, and would take a fourth channel for alpha.
    is_rgb = image.dtype == np.uint8 and image.shape[2] == 3
    parts = [image] if is_rgb else list(np.moveaxis(image, 2, 0))
    bilinear = Image.Resampling.BILINEAR
    resized = (Image.fromarray(part).resize((width, height), bilinear) for part in parts)
    return np.dstack([np.asarray(part) for part in resized])


def _luminance(image: np.ndarray) -> np.ndarray:
    grey = (image * _LUMINANCE).sum(axis=2, keepdims=True)
    return (grey.round() if image.dtype == np.uint8 else grey).astype(image.dtype)
