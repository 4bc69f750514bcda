"""Check images, and find their channels: the one place that knows image layouts."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from sklearn.utils import gen_batches

from skood._inputs.containers import as_numpy
from skood._utils.sklearn_private import Options, StrOptions

Pixels: TypeAlias = Literal["uint8", "unit", "other"]

CHANNEL_AXIS_CONSTRAINT = [StrOptions({"auto"}), Options(Integral, {1, 3, -1, -3})]

# Pixels above this cannot be meant as 0 to 1.
FAR_ABOVE_ONE = 10
# Pixels within this are meant as 0 to 1: noise and bicubic resizing overshoot.
UNIT_LOW, UNIT_HIGH = -0.5, 1.5
MAX_USUAL_CHANNELS = 4  # RGBA, CMYK

_LAYOUTS = "(n, c, h, w), (n, h, w, c) or (n, h, w)"
_VALUES_PER_CHUNK = 2**20


def check_images(X: Any, *, name: str = "X") -> np.ndarray:
    """Return `X` as a finite 3-D or 4-D array, copying only where it must.

    The dtype is kept, unless numpy and torch do not share it: bfloat16 becomes float32, long
    double becomes float64, and bytes take the machine's order. The result may be read-only or
    have negative strides, so copy a batch before handing it to torch.
    """
    images = as_images(X, name=name)
    for rows in row_chunks(images):
        check_finite(images, rows, name=name)
    return images


def as_images(X: Any, *, name: str = "X") -> np.ndarray:
    """Do as `check_images` does, but leave `check_finite` to a caller that reads every row."""
    # Sparse matrices and data frames are turned away before anything converts them.
    images = X if getattr(X, "ndim", None) == 2 else to_array(X, name)
    if 0 in images.shape:
        raise ValueError(f"{name} is empty: its shape is {images.shape}, which has no pixels.")
    if images.ndim not in (3, 4):
        flat = (
            "If its rows are flattened images, reshape them; if it is one image, pass it in a list."
        )
        raise ValueError(
            f"Expected images of shape {_LAYOUTS}, but {name} has shape {tuple(images.shape)}. "
            + (flat if images.ndim == 2 else "Pass an array, a tensor or a list of arrays.")
        )
    if images.dtype.kind not in "buif":
        raise ValueError(
            f"{name} has dtype {images.dtype}, but pixels must be real numbers. Convert it to "
            "uint8 or float32."
        )

    return np.asarray(images, dtype=f"{images.dtype.kind}{min(images.dtype.itemsize, 8)}")


def check_finite(images: np.ndarray, rows: slice, *, name: str = "X") -> None:
    """Raise if one of the `rows` holds NaN or infinity."""
    if images.dtype.kind != "f":
        return
    finite = np.isfinite(images[rows])
    if not finite.all():
        row = rows.start + finite.argmin() // images[0].size
        found = "NaN" if np.isnan(images[row]).any() else "infinity"
        raise ValueError(
            f"{name} contains {found}, first in row {row}. Drop such images, or fill their "
            "pixels, for example with numpy.nan_to_num."
        )


def find_channel_axis(shape: tuple[int, ...], channel_axis: int | str) -> int | None:
    """Return 1 for (n, c, h, w), 3 for (n, h, w, c) and None for (n, h, w).

    "auto" takes the only candidate with at most four entries. Failing that, it takes the one that
    is shorter than the sides of the square image it leaves, as in (n, 13, 64, 64).
    """
    shape = tuple(shape)
    if channel_axis not in ("auto", 1, 3, -1, -3):
        raise ValueError(
            "channel_axis must be 'auto', 1 or -3 for (n, c, h, w), or 3 or -1 for (n, h, w, c). "
            f"Got {channel_axis!r}."
        )
    if len(shape) == 3:
        if channel_axis != "auto":
            raise ValueError(
                f"channel_axis={channel_axis}, but images of shape {shape} are read as (n, h, w) "
                "and have no channel axis. Set channel_axis='auto' or, if this is a single "
                "image, pass it in a list."
            )
        return None
    if channel_axis != "auto":
        return int(channel_axis) % 4

    _, first, middle, last = shape
    if (first <= MAX_USUAL_CHANNELS) != (last <= MAX_USUAL_CHANNELS):
        return 1 if first < last else 3
    if first < middle == last:
        return 1
    if first == middle > last:
        return 3
    raise ValueError(
        f"Cannot tell which axis holds the channels in images of shape {shape}. Set "
        "channel_axis=1 for (n, c, h, w), or channel_axis=-1 for (n, h, w, c)."
    )


def may_be_images(shape: tuple[int, ...]) -> bool:
    """Tell the shape of images, with a channel axis that could be found, from that of volumes."""
    if len(shape) != 4:
        return len(shape) < 4
    _, first, middle, last = shape
    return min(first, last) <= MAX_USUAL_CHANNELS or min(first, last) < middle == max(first, last)


def channels_first(images: np.ndarray, axis: int | None) -> np.ndarray:
    """Return an (n, c, h, w) view of images whose channels are on `axis`."""
    return images[:, None] if axis is None else np.moveaxis(images, axis, 1)


def row_chunks(images: np.ndarray, n_values: int = _VALUES_PER_CHUNK) -> Iterator[slice]:
    """Cut the rows into slices small enough that a temporary copy of one costs little."""
    return gen_batches(len(images), max(1, n_values // images[0].size))


def chunks_of(images: np.ndarray, axis: int | None) -> Iterator[np.ndarray]:
    return (channels_first(images[rows], axis) for rows in row_chunks(images))


def to_array(X: Any, name: str) -> np.ndarray:
    """Return an array, a tensor, or a sequence of either as one array."""
    if not isinstance(X, list | tuple):
        array = np.asarray(as_numpy(X))
        if array.dtype != object or array.ndim == 0:
            return array
        X = array.tolist()  # A column of a data frame may hold one image in each cell.
    rows = []
    for i, row in enumerate(X):
        try:
            rows.append(np.asarray(as_numpy(row)))
        except ValueError as error:
            raise ValueError(f"Row {i} of {name} is not a rectangular array of numbers.") from error
        if rows[i].shape != rows[0].shape:
            raise ValueError(
                f"The images in {name} differ in shape: row 0 has {rows[0].shape}, and row {i} "
                f"has {rows[i].shape}. Resize or crop them to one shape."
            )
    return np.array(rows)
