"""The way from whatever the user passed to what a corruption works on, and back."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from skood._inputs.containers import cells_of, list_rows, may_hold_objects, sample_rows
from skood._inputs.images.arrays import channels_first
from skood._inputs.images.detection import as_image_source
from skood._inputs.images.sources import ImageSource, is_array
from skood._inputs.text.strings import holds_text, read_texts
from skood._utils.transfer import send

# Takes images of one shape and a `channel_axis`, and returns them corrupted, in their container.
Corrupt = Callable[[Any, int | str], Any]


def texts_for(X: Any, who: str) -> np.ndarray:
    """Return the texts in `X`, or say what it holds in their place."""
    try:
        is_source = as_image_source(X) is not None
    except FileNotFoundError:
        is_source = True
    cells = [cell for row in sample_rows(X) for cell in cells_of(row)]
    # holds_text takes strings that all spell numbers for a table.
    are_strings = may_hold_objects(X) and all(isinstance(cell, str) for cell in cells)
    if not is_source and (are_strings or holds_text(X)):
        return read_texts(X)
    row_ndim = getattr(cells[0], "ndim", 0) if cells else getattr(X, "ndim", 0) - 1
    if is_source or row_ndim >= 2:
        found, fix = "images, or their paths", "Use one for images, such as PatchRandomization."
    else:
        found, fix = "no text, or a table", "Pass strings, or pairs of them."
    raise ValueError(f"{who} is a corruption of text, but X holds {found}. {fix}")


def image_source_for(X: Any, channel_axis: int | str, who: str) -> ImageSource | None:
    """Return a source if the images are read one at a time, or None if they are one array."""
    source = as_image_source(X, channel_axis=channel_axis, name="X")
    if source is None and holds_text(X):
        raise ValueError(
            f"{who} works on images, but X holds text. Pass images or the paths of image files. "
            "The corruptions of text are KeepWords, NGramRandomization and PremiseMask."
        )
    return source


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


def corrupt_source(
    X: Any, source: ImageSource, positions: Iterable[int], corrupt: Corrupt, channel_axis: int | str
) -> Any:
    """Corrupt rows of the source of `X`, each at its own size."""
    from PIL import Image

    images = read_arrays(X, source, positions, channel_axis)
    if channel_axis == "auto" and not is_array(_first_item(X)):
        channel_axis = -1  # They were laid out here, and a tiny one's shape would not tell how.
    if isinstance(images, np.ndarray):
        images = corrupt(images, channel_axis)
    else:
        for i, image in enumerate(images):
            # Grey images without a channel axis may stand among colour ones.
            axis = channel_axis if image.ndim == 3 else "auto"
            [images[i]] = corrupt([image], axis)

    if isinstance(_first_item(X), Image.Image) and images[0].dtype == np.uint8:
        pixels = (np.moveaxis(row, 0, 2) if channel_axis in (1, -3) else row for row in images)
        images = [Image.fromarray(row[..., 0] if row.shape[2] == 1 else row) for row in pixels]
    return tuple(images) if isinstance(X, tuple) and isinstance(images, list) else images


def to_batch(images: np.ndarray, axis: int | None) -> torch.Tensor:
    """Return a contiguous (n, c, h, w) tensor, in the memory of `images` if torch accepts it."""
    batch = np.require(channels_first(images, axis), requirements=["C", "ALIGNED", "WRITEABLE"])
    # To numpy, an axis of length one is contiguous even with a negative stride. Torch refuses it.
    return torch.from_numpy(batch.ravel()).view(batch.shape)


def _first_item(X: Any) -> Any:
    """Return the first path, PIL image or array of a source's input, or None for a Dataset."""
    rows = sample_rows(X)
    return cells_of(rows[0])[0] if rows else None


def images_in_form_of(X: Any, images: np.ndarray) -> Any:
    """Give `images` the container that `X` had, and its dtype unless integers became floats."""
    if isinstance(X, torch.Tensor):
        tensor = torch.from_numpy(images)
        return send(tensor.to(X.dtype) if X.is_floating_point() else tensor, X.device)
    if isinstance(X, list | tuple):
        if isinstance(X[0], list | tuple):
            rows = images.tolist()
        elif len({getattr(row, "dtype", None) for row in X}) == 1:
            rows = [images_in_form_of(row, image) for row, image in zip(X, images, strict=True)]
        else:
            rows = list(images)  # A fill value may fit their common dtype, yet not each row's.
        return tuple(rows) if isinstance(X, tuple) else rows
    if isinstance(X, np.ndarray) and X.dtype.kind == images.dtype.kind:
        return images.astype(X.dtype, copy=False)
    return images
