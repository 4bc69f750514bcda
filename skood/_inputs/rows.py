"""Tables and images as rows that a batch of positions can index."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing, check_array

from skood._inputs.images import channels_first, check_images, find_channel_axis
from skood._warnings import warn_caller

CPU = torch.device("cpu")
_VALUES_PER_CHUNK = 2**21
_FAR_ABOVE_ONE = 10
_LARGEST = float(np.finfo(np.float32).max)


class Form(TypedDict):
    """What later rows must share with the training rows. A plain dict, so that it pickles."""

    shape: tuple[int, ...]
    channel_axis: int | None
    pixels: Literal["uint8", "unit", "other"] | None


class Rows(ABC):
    """Checked input. `shape` is that of one row as a network sees it."""

    shape: tuple[int, ...]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, positions: np.ndarray, device: torch.device = CPU) -> torch.Tensor:
        """Return the rows as a network's float32 input."""

    @abstractmethod
    def take(self, positions: np.ndarray) -> Any:
        """Return the rows as the user laid them out, for a scikit-learn object."""

    def as_table(self, positions: np.ndarray) -> Any:
        """Return the rows in two dimensions, for a scikit-learn object that needs a table."""
        return np.concatenate([self.batch(p).flatten(1).numpy() for p in self.chunks(positions)])

    def chunks(self, positions: np.ndarray) -> Iterator[np.ndarray]:
        """Cut `positions` into pieces whose batches take little memory."""
        size = max(1, _VALUES_PER_CHUNK // int(np.prod(self.shape)))
        return (positions[start : start + size] for start in range(0, len(positions), size))


class TableRows(Rows):
    """Dense or sparse rows of numbers. `source` is what scikit-learn objects get in their place."""

    def __init__(self, table: Any, source: Any = None) -> None:
        self.table = table
        self.source = table if source is None else source
        self.shape = table.shape[1:]

    def __len__(self) -> int:
        return self.table.shape[0]

    def batch(self, positions: np.ndarray, device: torch.device = CPU) -> torch.Tensor:
        values = self.table[positions]
        values = values.toarray() if issparse(values) else values
        return torch.from_numpy(np.ascontiguousarray(values, dtype=np.float32)).to(device)

    def take(self, positions: np.ndarray) -> Any:
        return _safe_indexing(self.source, positions)

    def as_table(self, positions: np.ndarray) -> Any:
        return self.take(positions)


class ImageRows(Rows):
    """Images in memory, which keep their dtype until a batch is made."""

    def __init__(self, images: np.ndarray, channel_axis: int | None) -> None:
        self.images = images
        self.channel_axis = channel_axis
        self.shape = channels_first(images, channel_axis).shape[1:]

    def __len__(self) -> int:
        return len(self.images)

    def pixels(self, positions: np.ndarray, device: torch.device) -> torch.Tensor:
        """Return an (n, c, h, w) batch in the images' own dtype."""
        images = channels_first(self.images[positions], self.channel_axis)
        return torch.from_numpy(np.ascontiguousarray(images)).to(device)

    def batch(self, positions: np.ndarray, device: torch.device = CPU) -> torch.Tensor:
        pixels = self.pixels(positions, device)
        return pixels / 255 if pixels.dtype == torch.uint8 else pixels.float()

    def take(self, positions: np.ndarray) -> np.ndarray:
        return self.images[positions]


def read_rows(X: Any, *, channel_axis: int | str = "auto", name: str = "X") -> tuple[Rows, Form]:
    """Check training rows, and describe them for `read_rows_like`."""
    if not _holds_images(X):
        table = _read_table(X, name)
        _check_precision(table.table, name)
        return table, Form(shape=table.shape, channel_axis=None, pixels=None)
    images = check_images(X, name=name)
    axis = find_channel_axis(images.shape, channel_axis)
    form = Form(shape=images.shape[1:], channel_axis=axis, pixels=_pixel_range(images))
    return ImageRows(images, axis), form


def read_rows_like(X: Any, form: Form, *, name: str = "X") -> Rows:
    """Check rows that must be of the same kind as the training rows."""
    if not _holds_images(X):
        table = _read_table(X, name)
        if form["pixels"] is None and table.shape != form["shape"]:
            raise ValueError(
                f"{name} has {table.shape[0]} features, but the training rows have "
                f"{form['shape'][0]}. Pass the same columns, in the same order."
            )
        _check_shape(table.shape, form, name)
        return table
    images = check_images(X, name=name)
    _check_shape(images.shape[1:], form, name)
    _check_pixel_range(images, form, name)
    return ImageRows(images, form["channel_axis"])


def _holds_images(X: Any) -> bool:
    if isinstance(X, list | tuple):
        return len(X) > 0 and _depth(X) > 2
    if getattr(X, "ndim", None) == 1 and getattr(X, "dtype", None) == np.dtype(object):
        return _holds_images(list(X)[:1])
    return len(getattr(X, "shape", ())) > 2


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return len(getattr(value, "shape", ()))


def _read_table(X: Any, name: str) -> TableRows:
    if isinstance(X, torch.Tensor):
        X = X.float() if X.dtype == torch.bfloat16 else X
        X = X.to_dense().numpy(force=True)
    try:
        table = check_array(X, accept_sparse="csr", input_name=name)
        if table.dtype.kind not in "buif":
            table = check_array(table, dtype=np.float64, input_name=name)
    except (ValueError, np.exceptions.DTypePromotionError) as error:
        if isinstance(error, ValueError) and "convert" not in str(error):
            raise
        raise ValueError(
            f"{name} must hold numbers only ({error}). Encode the other columns first, for "
            "example with a OneHotEncoder in a Pipeline."
        ) from error
    values = table.data if issparse(table) else table
    if values.size and max(float(values.max()), -float(values.min())) > _LARGEST:
        raise ValueError(f"{name} contains a value that is too large for float32. Rescale it.")
    # A transformer may pick a frame's columns by name.
    return TableRows(table, X if hasattr(X, "columns") else None)


def _check_precision(table: Any, name: str) -> None:
    if issparse(table) or table.dtype.itemsize <= 2 or table.dtype == np.float32:
        return
    low, high = table.min(axis=0).astype(np.float64), table.max(axis=0).astype(np.float64)
    # Smaller ranges than this are rounding error in a constant column.
    varies = high - low > 1e-12 * np.abs(high)
    if (lost := np.flatnonzero(varies & (high - low < 1e-6 * np.abs(high)))).size:
        warn_caller(
            f"Column {lost[0]} of {name} varies too little for its size to survive in float32, "
            "which networks use. Centre it, for example with a StandardScaler."
        )


def _pixel_range(images: np.ndarray) -> Literal["uint8", "unit", "other"]:
    if images.dtype == np.uint8:
        return "uint8"
    is_unit = images.dtype.kind == "f" and images.min() >= 0 and images.max() <= 1
    return "unit" if is_unit else "other"


def _check_shape(shape: tuple[int, ...], form: Form, name: str) -> None:
    if tuple(shape) != tuple(form["shape"]):
        raise ValueError(
            f"The rows of {name} have shape {tuple(shape)}, but the training rows have shape "
            f"{tuple(form['shape'])}. Pass rows of the same size and layout."
        )


def _check_pixel_range(images: np.ndarray, form: Form, name: str) -> None:
    """uint8 is divided by 255 and nothing else is, so a change of dtype can change the scale."""
    if form["pixels"] == "unit" and images.dtype != np.uint8 and images.max() > _FAR_ABOVE_ONE:
        raise ValueError(
            f"{name} has pixels of up to {images.max():g}, but the training images were within 0 "
            f"to 1, so the two are on different scales. Divide {name} as those were."
        )
    if (images.dtype == np.uint8) == (form["pixels"] == "uint8"):
        return
    if "other" in (form["pixels"], _pixel_range(images)):
        trained = "uint8" if form["pixels"] == "uint8" else "not uint8"
        raise ValueError(
            f"{name} has dtype {images.dtype}, but the training images were {trained}. Only "
            "uint8 pixels are divided by 255, so the two would be on different scales. Convert "
            f"{name} to the dtype and range of the training images."
        )
