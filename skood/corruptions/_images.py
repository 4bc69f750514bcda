"""What corruptions of images share: the way to a batch and back, sizes, fill values and dtypes."""

from abc import abstractmethod
from collections.abc import Iterable
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.utils import Tags

from skood._compat.corruptions import KeepsRendering
from skood._inputs.containers import (
    as_container,
    cells_of,
    is_array,
    list_rows,
    sample_rows,
    spread,
)
from skood._inputs.images.arrays import (
    as_images,
    channels_first,
    check_finite,
    check_images,
    find_channel_axis,
    row_chunks,
)
from skood._inputs.images.rows import ImageRows
from skood._inputs.images.sources import ImageSource, image_source
from skood._inputs.kinds import kind_of
from skood._inputs.rows import BatchTransform
from skood._utils.device import CPU, backend_of, send
from skood._utils.sklearn_private import Interval
from skood.corruptions._corruption import Corruption

PIXELS_OR_FRACTION = [
    Interval(Integral, 1, None, closed="left"),
    Interval(Real, 0, 1, closed="right"),
]
FILL_VALUE = [Interval(Real, None, None, closed="neither")]


class ImageCorruption(Corruption, KeepsRendering, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """A corruption of images, which has a `channel_axis` parameter."""

    _corrupts = "images"

    # `transform` goes through an array in chunks that stay in the processor's cache. What a seed
    # draws depends on their size, so a corruption that draws must keep this one.
    _values_per_chunk = 2**20

    channel_axis: int | str

    @abstractmethod
    def _write(self, batch: torch.Tensor, out: torch.Tensor, generator: torch.Generator) -> None:
        """Write the corruption of an (n, c, h, w) batch into `out`, and leave the batch alone.

        `out` is contiguous, with the batch's shape and device. This draws for each row
        independently, and only from `generator`, which is on that device. It never makes the host
        wait for a GPU, by reading a value from it or by copying one to it.
        """

    def _result_dtype(self, batch: torch.Tensor) -> torch.dtype:
        """Return the dtype of `out`. If uint8 becomes floats, `_write` must divide it by 255."""
        return batch.dtype

    def _corrupt(self, batch: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """Return a corrupted copy of an (n, c, h, w) batch, with its shape and device."""
        out = batch.new_empty(batch.shape, dtype=self._result_dtype(batch))
        self._write(batch, out, generator)
        return out

    def transform(self, X: Any) -> Any:
        """Corrupt each image. There is no need to call `fit` first.

        Parameters
        ----------
        X : images
            An array or a tensor of shape (n, c, h, w), (n, h, w, c) or (n, h, w); a sequence of
            arrays, PIL images or paths, of any sizes; or a Dataset. They are left as they are.

        Returns
        -------
        X_corrupted : array, tensor or list
            New images. Arrays and tensors keep their container and layout, and their dtype unless
            the corruption says otherwise. Paths and Datasets give one (n, h, w, c) array, or a
            list of (h, w, c) arrays if their sizes differ; with `channel_axis=1` the channels come
            first. PIL images give PIL images if the result is uint8, and else arrays as paths do.
        """
        return self._transform(X, is_trial=False)

    def _fit(self, X: Any) -> object:
        return self._transform(X, is_trial=True)

    def _transform(self, X: Any, *, is_trial: bool) -> Any:
        """A trial takes only a few images, on which a size or a value that does not suit raises."""
        self._check_parameters()
        generator = torch.Generator().manual_seed(0 if is_trial else self._seed().value)
        X, axis = as_container(X, "X"), self.channel_axis
        if (source := image_source_for(X, axis, type(self).__name__)) is None:
            return self._corrupt_array(check_images(X)[:1] if is_trial else X, axis, generator)

        source.rendering = self._rendering
        first = _first_item(X)
        images = read_arrays(X, source, (spread if is_trial else range)(len(source)), axis)
        if axis == "auto" and not is_array(first):
            axis = -1  # They were laid out here, and a tiny one's shape would not tell how.
        if isinstance(images, np.ndarray):
            images = self._corrupt_array(images, axis, generator)
        else:
            for i, image in enumerate(images):
                # Grey images without a channel axis may stand among colour ones.
                own_axis = axis if image.ndim == 3 else "auto"
                [images[i]] = self._corrupt_array([image], own_axis, generator)

        if isinstance(first, Image.Image) and images[0].dtype == np.uint8:
            pixels = (np.moveaxis(row, 0, 2) if axis in (1, -3) else row for row in images)
            images = [Image.fromarray(row[..., 0] if row.shape[2] == 1 else row) for row in pixels]
        return tuple(images) if isinstance(X, tuple) and isinstance(images, list) else images

    def _corrupt_array(self, X: Any, channel_axis: int | str, generator: torch.Generator) -> Any:
        """Corrupt images of one shape, and return them in the container and layout of `X`."""
        images = as_images(X)
        axis = find_channel_axis(images.shape, channel_axis)
        dtype = self._result_dtype(_to_batch(images[:0], axis))
        # numpy asks for huge pages, which are much faster to write for the first time than torch's.
        corrupted = np.empty_like(images, dtype=torch.empty(0, dtype=dtype).numpy().dtype)
        out = torch.from_numpy(channels_first(corrupted, axis))
        for rows in row_chunks(images, self._values_per_chunk):
            batch = _to_batch(images[rows], axis)
            # The sum takes every core, and brings the chunk into the cache. It may merely overflow.
            if batch.is_floating_point() and not isfinite(batch.sum()):
                check_finite(images, rows)
            if out[rows].is_contiguous():
                self._write(batch, out[rows], generator)
            else:
                out[rows] = self._corrupt(batch, generator)
        return _in_form_of(X, corrupted)

    def _on_batches(self, rows: ImageRows, name: str) -> BatchTransform:
        # Images that are read one by one have no layout for a corruption to get wrong.
        is_set = self.channel_axis != "auto" and rows.in_memory
        if is_set and find_channel_axis(rows.layout, self.channel_axis) != rows.channel_axis:
            raise ValueError(
                f"{name} has channel_axis={self.channel_axis}, but the estimator reads the "
                f"channels from axis {rows.channel_axis}. Set the estimator's."
            )
        # A size that does not suit these images raises on any one of them.
        self._corrupt(rows.read(np.arange(1), CPU), torch.Generator())
        return self._corrupt

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags


def image_source_for(X: Any, channel_axis: int | str, who: str) -> ImageSource | None:
    """Return a source if the images are read one at a time, or None if they are one array."""
    if (kind := kind_of(X)) == "text":
        raise ValueError(
            f"{who} works on images, but X holds text. Pass images or the paths of image files. "
            "The corruptions of text are KeepWords, NGramRandomization and PremiseMask."
        )
    return image_source(X, channel_axis, "X") if kind == "images" else None


def read_arrays(
    X: Any, source: ImageSource, positions: Iterable[int], channel_axis: int | str
) -> np.ndarray | list:
    """Return rows of the source of `X` as one array if their shapes agree, and else as a list.

    The user's own arrays stay as they are. Other images get a common dtype and number of channels.
    """
    if is_array(_first_item(X)):
        rows, positions = list_rows(X), list(positions)
        for i in positions:
            source.read(i)  # This names the row that is at fault.
        return [rows[i] for i in positions]

    images = {i: source.read(i) for i in positions}
    channels = max(image.shape[2] for image in images.values())
    is_uint8 = all(image.dtype == np.uint8 for image in images.values())
    if not (is_uint8 or source.runs_users_code) and source.drop_windows(images):
        images = {i: source.read(i) for i in images}
    for i, image in images.items():
        if image.shape[2] != channels and (image.shape[2], channels) != (1, 3):
            raise ValueError(
                f"Row {i} of X has {image.shape[2]} channels, but another has {channels}. Only "
                "grey is converted to RGB, so give all images the same channels."
            )
        if image.dtype == np.uint8 and not is_uint8:
            image = image / np.float32(255)
        image = np.broadcast_to(image, (*image.shape[:2], channels))
        # The next step of a Pipeline is likely to have the same channel_axis.
        images[i] = np.moveaxis(image, 2, 0) if channel_axis in (1, -3) else image
    arrays = list(images.values())
    return np.array(arrays) if len({array.shape for array in arrays}) == 1 else arrays


def _to_batch(images: np.ndarray, axis: int | None) -> torch.Tensor:
    """Return a contiguous (n, c, h, w) tensor, in the memory of `images` if torch accepts it."""
    batch = np.require(channels_first(images, axis), requirements=["C", "ALIGNED", "WRITEABLE"])
    # To numpy, an axis of length one is contiguous even with a negative stride. Torch refuses it.
    return torch.from_numpy(batch.ravel()).view(batch.shape)


def _first_item(X: Any) -> Any:
    """Return the first path, PIL image or array of a source's input, or None for a Dataset."""
    rows = sample_rows(X)
    return cells_of(rows[0])[0] if rows else None


def _in_form_of(X: Any, images: np.ndarray) -> Any:
    """Give `images` the container that `X` had, and its dtype unless integers became floats."""
    if isinstance(X, torch.Tensor):
        tensor = torch.from_numpy(images)
        return send(tensor.to(X.dtype) if X.is_floating_point() else tensor, X.device)
    if isinstance(X, list | tuple):
        if isinstance(X[0], list | tuple):
            rows = images.tolist()
        elif len({getattr(row, "dtype", None) for row in X}) == 1:
            rows = [_in_form_of(row, image) for row, image in zip(X, images, strict=True)]
        else:
            rows = list(images)  # A fill value may fit their common dtype, yet not each row's.
        return tuple(rows) if isinstance(X, tuple) else rows
    if isinstance(X, np.ndarray) and X.dtype.kind == images.dtype.kind:
        return images.astype(X.dtype, copy=False)
    return images


def to_pixels(size: int | float, name: str, height: int, width: int) -> int:
    """Return the side of a square that is given in pixels or as a fraction of the shorter side."""
    shorter = min(height, width)
    if not isinstance(size, Integral):
        return max(1, round(float(size) * shorter))
    if size > shorter:
        raise ValueError(
            f"{name}={size} does not fit in images of {height} x {width} pixels. Choose a smaller "
            "size, or a float for a fraction of the shorter side."
        )
    return int(size)


def check_fill_value(value: int | float, dtype: torch.dtype) -> int | float:
    """Return `value` as a Python number, unless `dtype` would wrap, truncate or overflow it."""
    if dtype.is_floating_point:
        limit = torch.finfo(dtype).max
        if abs(float(value)) <= limit:
            return float(value)
        holds = f"numbers from {-limit:g} to {limit:g}"
    else:
        low, high = _integer_range(dtype)
        if value == int(value) and low <= int(value) <= high:
            return int(value)
        holds = f"whole numbers from {low} to {high}"
    raise ValueError(
        f"fill_value={value} does not fit images of dtype {str(dtype).removeprefix('torch.')}, "
        f"which holds {holds}. Give it in the images' own units."
    )


def float_dtype(batch: torch.Tensor) -> torch.dtype:
    """Return a dtype of floats that is wide enough to compute with the values of `batch`."""
    is_wide = batch.dtype.itemsize > (4 if batch.is_floating_point() else 2)
    return torch.float64 if is_wide and backend_of(batch.device).has_float64 else torch.float32


def as_floats(batch: torch.Tensor) -> torch.Tensor:
    """Return the same values, contiguous and in their `float_dtype`. It may be `batch` itself."""
    return batch.to(float_dtype(batch)).contiguous()


def as_dtype(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return the nearest values that `dtype` holds. The floats in `values` may be overwritten."""
    if dtype == values.dtype:
        return values
    if dtype.is_floating_point:
        return values.clamp_(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)
    low, high = _integer_range(dtype)
    # The largest integers round up as floats, and would wrap on the way back.
    high -= int(high * torch.finfo(values.dtype).eps)
    return values.round_().clamp_(float(low), float(high)).to(dtype)


def _integer_range(dtype: torch.dtype) -> tuple[int, int]:
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
