"""Images that are read one at a time: files, PIL images, arrays of several shapes, and Datasets."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, IterableDataset

from skood._inputs import kinds
from skood._inputs.containers import as_numpy, is_array, is_missing, spread
from skood._inputs.images import arrays
from skood._inputs.images.decoding import decode, peek
from skood._inputs.images.picture import Header, Rendering
from skood._utils.kept_files import digest_file


class ImageSource:
    """Paths, PIL images or arrays, by position. Nothing that is read is kept, so memory is flat."""

    runs_users_code = False
    rendering: Rendering = "auto"

    def __init__(self, items: Any, channel_axis: int | str, name: str) -> None:
        self.items = items
        self.channel_axis = channel_axis
        self.name = name

    def __len__(self) -> int:
        return len(self.items)

    def where(self, i: int) -> str:
        return f"Row {i} of {self.name}"

    def read(self, i: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        """Return one image as finite (h, w, c) uint8 or float32. It may be the caller's memory.

        A JPEG file may come reduced, to no less than the (h, w) of `at_least`.
        """
        image = self._item(int(i))
        with self._naming(i):
            if is_array(image):
                return self._read_array(image)
            return decode(image, at_least, self.rendering)

    def survey(self) -> tuple[np.ndarray, int, arrays.Pixels]:
        """Look at every image's header, or at a few of a Dataset's images.

        Return their (k, 2) heights and widths, their largest number of channels, and their pixels:
        "uint8" if all are, and "unit" if all are uint8 or floats within 0 to 1.
        """
        rows = spread(len(self)).tolist() if self.runs_users_code else range(len(self))
        headers = [self._header(i) for i in rows]
        found = {header.pixels: i for header, i in zip(headers, rows, strict=True)}
        # Floats that were standardised may happen to lie near 0 to 1, but a file's never do.
        scaled = found.get("uint8", found.get("unit") if isinstance(self, ImageFiles) else None)
        if "other" in found and len(found) > 1 and self.drop_windows(rows):
            return self.survey()
        if "other" in found and scaled is not None:
            raise ValueError(
                f"{self.where(found['other'])} has pixels with a range of their own, but those "
                f"in row {scaled} are read as 0 to 1, so the two are on different scales. Convert "
                "all images to one type."
            )
        sizes = np.array([(header.height, header.width) for header in headers])
        channels = max(header.channels for header in headers)
        if "other" in found:
            return sizes, channels, "other"
        return sizes, channels, "unit" if "unit" in found else "uint8"

    def sample(self) -> Iterator[np.ndarray]:
        """Yield a few of the images, each as a (1, c, h, w) array."""
        return (np.moveaxis(self.read(i), 2, 0)[None] for i in spread(len(self)))

    def drop_windows(self, positions: Iterable[int]) -> bool:
        """Read all scans in their own units if only some have a window, and tell if that was so."""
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

    def _header(self, i: int) -> Header:
        image = self._item(i)
        with self._naming(i):
            if not is_array(image):
                return peek(image, self.rendering)
            pixels = self._read_array(image)
        height, width, channels = pixels.shape
        if pixels.dtype == np.uint8:
            return Header(height, width, channels, "uint8")
        is_within = pixels.min() >= arrays.UNIT_LOW and pixels.max() <= arrays.UNIT_HIGH
        is_unit = is_within and "float" in str(image.dtype)
        return Header(height, width, channels, "unit" if is_unit else "other")

    def _read_array(self, image: Any) -> np.ndarray:
        images = np.asarray(as_numpy(image))[None]
        if not images.size or images.dtype.kind not in "buif":
            raise ValueError(
                f"The image has shape {images.shape[1:]} and dtype {images.dtype}, so it has no "
                "pixels that are real numbers. Convert it to uint8 or float32, or drop it."
            )
        # Grey images without a channel axis may stand among colour ones.
        given = "auto" if images.ndim == 3 else self.channel_axis
        axis = arrays.find_channel_axis(images.shape, given)
        pixels = np.moveaxis(arrays.channels_first(images, axis)[0], 0, 2)
        if pixels.dtype == np.uint8:
            if self.rendering == "units":
                raise ValueError(
                    "The image is uint8, which is divided by 255, but the training images are "
                    "not, so the two are on different scales. Convert all to one type."
                )
            return pixels
        with np.errstate(over="ignore"):
            pixels = pixels.astype(np.float32, copy=False)
        if not np.isfinite(pixels).all():
            raise ValueError(
                "The image contains NaN, infinity or a value that is too large for float32. Drop "
                "such images, or fill their pixels, for example with numpy.nan_to_num."
            )
        return pixels

    @contextmanager
    def _naming(self, i: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"Row {i} of {self.name}: {error}") from error


class ImageFiles(ImageSource):
    def __init__(self, paths: list, channel_axis: int | str, name: str) -> None:
        super().__init__(list(map(os.fsdecode, paths)), channel_axis, name)
        self._checksums: dict[int, bytes] = {}
        if absent := [i for i, path in enumerate(self.items) if not os.path.isfile(path)]:
            raise self._not_a_file(absent[0], len(absent))

    def where(self, i: int) -> str:
        return f"Row {i} of {self.name} ('{self.items[i]}')"

    def checksums(self, positions: np.ndarray) -> list[bytes]:
        """Hash the files' bytes, since a file can change and keep its name, size and date."""
        if new := [row for row in positions.tolist() if row not in self._checksums]:
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                digests = pool.map(digest_file, [self.items[row] for row in new])
                self._checksums.update(zip(new, digests, strict=True))
        return [self._checksums[row] for row in positions.tolist()]

    def read(self, i: int, at_least: tuple[int, int] | None = None) -> np.ndarray:
        image = super().read(i, at_least)
        # A cache would keep what comes of the new pixels under the old file's key.
        if i in self._checksums and digest_file(self.items[i]) != self._checksums[i]:
            raise ValueError(f"{self.where(i)} has changed since it was first read. Try again.")
        return image

    def _not_a_file(self, row: int, n_absent: int) -> Exception:
        path = self.items[row][: kinds.LONGEST_PATH]
        if kinds.URL.match(path):
            return ValueError(
                f"Row {row} of {self.name} is a URL ('{path}'), and nothing is downloaded. Pass "
                "the paths of downloaded images or, to classify URLs as text, remove their scheme."
            )
        if os.path.isdir(path):
            return ValueError(f"{self.where(row)} is a directory. Pass the paths of image files.")
        more = f", and neither do {n_absent - 1} more" if n_absent > 1 else ""
        start = "" if os.path.isabs(path) else f" Relative paths start from '{os.getcwd()}'."
        return FileNotFoundError(
            f"The file in row {row} of {self.name} ('{path}') does not exist{more}.{start} Correct "
            "the paths, or drop those rows."
        )


class _DatasetImages(ImageSource):
    runs_users_code = True

    def __init__(self, dataset: Any, channel_axis: int | str, name: str) -> None:
        super().__init__(dataset, channel_axis, name)
        _check_map_style(dataset, name)
        is_sliced = isinstance(dataset, SliceDataset)
        if is_sliced and kinds.content_of(dataset.dataset[int(dataset.indices_[0])]):
            raise ValueError(
                f"{name} is a SliceDataset of bare images, from each of which it would take one "
                "slice. Have the Dataset return tuples, such as (image, label)."
            )
        self.read(0)  # Items that are not images are refused at the door.

    def _item(self, i: int) -> Any:
        item = self.items[i]
        image = item[0] if isinstance(item, tuple | list) and item else item
        is_image = kinds.content_of(image) in (kinds.ARRAY, kinds.PIL)
        if is_image or kinds.looks_like_a_path(image):
            return image
        raise ValueError(
            f"{self.where(i)} holds {kinds.describe(image)}, which is not an image or its path. A "
            "Dataset's items must be images or (image, label) tuples, where an image is a PIL "
            "image, a path, or an array of shape (h, w), (c, h, w) or (h, w, c). Pass a table as "
            "an array, and texts in a list."
        )


def image_source(X: Any, channel_axis: int | str, name: str) -> ImageSource:
    """Check input whose kind is "images"."""
    if isinstance(X, Dataset | SliceDataset):
        return _DatasetImages(X, channel_axis, name)
    usual = kinds.usual_content(items := kinds.image_items(X))
    for i, item in enumerate(items):
        if kinds.content_of(item) != usual:
            fix = "Drop such rows" if is_missing(item) else "Pass every image in the same way"
            raise ValueError(
                f"Row {i} of {name} holds {kinds.describe(item)}, where other rows hold {usual}. "
                f"{fix}."
            )
    if usual == kinds.FILE and all(item["bytes"] is None for item in items):
        return ImageFiles([item["path"] for item in items], channel_axis, name)
    return (ImageFiles if usual == kinds.STRING else ImageSource)(items, channel_axis, name)


def labels_of(dataset: Any) -> np.ndarray:
    """Return the second member of each item. This reads every item, and keeps no image."""
    _check_map_style(dataset, "The Dataset")
    rows: Iterable = range(len(dataset))
    if isinstance(dataset, SliceDataset):
        dataset, rows = dataset.dataset, dataset.indices_
    labels = []
    for i, row in enumerate(rows):
        item = dataset[int(row)]
        given: Any = item[1] if isinstance(item, tuple | list) and len(item) > 1 else None
        label = given.tolist() if hasattr(given, "tolist") else given
        label = label[0] if isinstance(label, list | tuple) and len(label) == 1 else label
        if isinstance(label, list | tuple | Mapping) or is_missing(label):
            raise ValueError(
                f"Row {i} of the Dataset has no label, but {kinds.describe(given)}. Pass y, or "
                "have the Dataset return (image, label) tuples, with one class for each image."
            )
        labels.append(label)
    # Left to itself, numpy would turn [1, "1"] into strings.
    is_mixed = len({isinstance(label, str) for label in labels}) > 1
    return np.array(labels, dtype=object if is_mixed else None)


def _check_map_style(dataset: Any, name: str) -> None:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        raise ValueError(
            f"{name} is an IterableDataset, or has no length, but rows are shuffled, split and "
            "weighted by position. Pass a map-style Dataset, with __getitem__ and __len__."
        )
    if len(dataset) == 0:
        raise ValueError(f"{name} is empty. Pass at least one image.")
