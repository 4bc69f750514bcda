"""Recognise images in what the user passed: arrays, files, PIL images and Datasets."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from skorch.helper import SliceDataset
from torch.utils.data import Dataset, IterableDataset

from skood._inputs.containers import cells_of, is_missing, list_rows, sample_rows, spread
from skood._inputs.images.paths import (
    check_paths,
    is_embedded_file,
    looks_like_a_path,
    refuse_paths_in_pairs,
)
from skood._inputs.images.sources import ImageFiles, ImageItems, ImageSource, is_array

_PATH, _PIL, _ARRAY, _FILE = "a path", "a PIL image", "an array", "a dict of an image file"


class _DatasetItems(ImageItems):
    runs_users_code = True

    def _item(self, i: int) -> Any:
        item = self.items[i]
        image = item[0] if isinstance(item, tuple | list) and item else item
        if isinstance(image, str) and not looks_like_a_path(image):
            found = "a string that is not the path of an image"
        elif _kind(image) is None:
            found = f"{_describe(image)}, which is not an image"
        else:
            return image
        raise ValueError(
            f"{self.where(i)} holds {found}. A Dataset's items must be images or (image, label) "
            "tuples, where an image is a PIL image, a path, or an array of shape (h, w), (c, h, w) "
            "or (h, w, c). Pass a table as an array, and texts in a list."
        )

    def _surveyed(self) -> Iterable[int]:
        return spread(len(self)).tolist()


def as_image_source(
    X: Any, *, channel_axis: int | str = "auto", name: str = "X"
) -> ImageSource | None:
    """Return a source if `X` holds images that cannot be one array as they are, or else None.

    Strings are paths if most of a sample end in an image extension or name an existing file.
    """
    if isinstance(X, Dataset | SliceDataset):
        return None if _is_sliced_table(X) else _from_dataset(X, channel_axis, name)
    if isinstance(X, str | os.PathLike) or _is_pil(X) or is_embedded_file(X):
        raise ValueError(_single_value(X, name))

    sample = [cells_of(row) for row in sample_rows(X)]
    if all(len(row) == 2 for row in sample):
        refuse_paths_in_pairs(sample, name)
    kind = _kind_of_column([row[0] for row in sample if len(row) == 1], len(sample))
    if kind is None:
        return None
    items = list_rows(X)
    # In nested lists, an array on its own is one channel of an image, not a row's only column.
    if kind != _ARRAY or hasattr(X, "shape"):
        items = [_only_cell(row) for row in items]
    if kind == _ARRAY and (
        any(isinstance(item, list | tuple) for item in items) or _can_be_stacked(items)
    ):
        return None
    _check_kinds(items, kind, name)
    if kind == _FILE and all(item["bytes"] is None for item in items):
        kind, items = _PATH, [item["path"] for item in items]
    if kind == _PATH:
        return ImageFiles(check_paths(items, name), channel_axis, name)
    return ImageItems(items, channel_axis, name)


def holds_image_arrays(X: Any) -> bool:
    """Tell an array of images, or nested lists that make one, from a table."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and _depth(X) > 2
    if getattr(X, "ndim", None) == 1 and getattr(X, "dtype", None) == np.dtype(object):
        return holds_image_arrays(list(X)[:1])
    return len(getattr(X, "shape", ())) > 2


def _can_be_stacked(arrays: list) -> bool:
    """Among floats, uint8 would lose the dtype by which it is divided."""
    dtypes = {str(dtype) for dtype in {getattr(array, "dtype", None) for array in arrays}}
    is_mixed = all(any(kind in dtype for dtype in dtypes) for kind in ("uint8", "float"))
    return not is_mixed and len({getattr(array, "shape", None) for array in arrays}) == 1


def _depth(value: Any) -> int:
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return len(getattr(value, "shape", ()))


def labels_of(dataset: Any) -> np.ndarray:
    """Return the second member of each item. This reads every item, and keeps no image."""
    _check_map_style(dataset, "The Dataset")
    rows: Iterable = range(len(dataset))
    if isinstance(dataset, SliceDataset):
        dataset, rows = dataset.dataset, dataset.indices_
    labels = []
    for i, row in enumerate(rows):
        item = dataset[int(row)]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise ValueError(
                f"Row {i} of the Dataset has no label. Pass y, or have the Dataset return "
                "(image, label) tuples."
            )
        label = item[1].tolist() if hasattr(item[1], "tolist") else item[1]
        label = label[0] if isinstance(label, list | tuple) and len(label) == 1 else label
        if isinstance(label, list | tuple | Mapping) or is_missing(label):
            raise ValueError(
                f"The label in row {i} of the Dataset is {_describe(item[1])}. Pass y, or have "
                "the Dataset return one class for each image."
            )
        labels.append(label)
    # Left to itself, numpy would turn [1, "1"] into strings.
    is_mixed = len({isinstance(label, str) for label in labels}) > 1
    return np.array(labels, dtype=object if is_mixed else None)


def _is_sliced_table(X: Any) -> bool:
    if not isinstance(X, SliceDataset) or not len(X) or _kind(X.dataset[int(X.indices_[0])]):
        return False
    return is_array(row := X[0]) and row.ndim == 1


def _from_dataset(dataset: Any, channel_axis: int | str, name: str) -> ImageSource:
    _check_map_style(dataset, name)
    if isinstance(dataset, SliceDataset) and _kind(dataset.dataset[int(dataset.indices_[0])]):
        raise ValueError(
            f"{name} is a SliceDataset of bare images, from each of which it would take one "
            "slice. Have the Dataset return tuples, such as (image, label)."
        )
    source = _DatasetItems(dataset, channel_axis, name)
    source.read(0)  # Items that are not images are refused at the door.
    return source


def _check_map_style(dataset: Any, name: str) -> None:
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
        found = "is an IterableDataset" if isinstance(dataset, IterableDataset) else "has no length"
        raise ValueError(
            f"{name} {found}, but rows are shuffled, split and weighted by position. Pass a "
            "map-style Dataset, with __getitem__ and __len__."
        )
    if len(dataset) == 0:
        raise ValueError(f"{name} is empty. Pass at least one image.")


def _single_value(X: Any, name: str) -> str:
    if _kind(X) != _PATH:
        return f"{name} is a single image. Pass it in a list."
    if os.path.isdir(X):
        return (
            f"{name} is a single path, to a directory. Collect its images and pass them in a "
            "list, such as sorted(pathlib.Path(directory).rglob('*.png'))."
        )
    return f"{name} is a single {'string' if isinstance(X, str) else 'path'}. Pass it in a list."


def _is_pil(value: Any) -> bool:
    # Nothing is a PIL image until Pillow has been imported.
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def _kind(value: Any) -> str | None:
    if isinstance(value, str | os.PathLike):
        return _PATH
    if is_array(value):
        return _ARRAY if value.ndim in (2, 3) else None
    return _PIL if _is_pil(value) else _FILE if is_embedded_file(value) else None


def _describe(value: Any) -> str:
    if is_missing(value):
        return f"a missing value ({value})"
    if is_array(value):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, str):
        return "a string"
    return _kind(value) or f"a value of type {type(value).__name__}"


def _only_cell(row: Any) -> Any:
    cells = cells_of(row)
    return cells[0] if len(cells) == 1 else row


def _kind_of_column(values: list, n_sampled: int) -> str | None:
    """Go by the majority, so that the odd row is the one reported."""
    if 2 * len(values) < n_sampled:
        return None
    strings = [value for value in values if isinstance(value, str)]
    kinds = Counter(_kind(value) for value in values if not isinstance(value, str))
    if kinds[_PATH] or 2 * sum(map(looks_like_a_path, strings)) > len(strings):
        kinds[_PATH] += len(strings)
    elif len(strings) > kinds[_PIL] + kinds[_ARRAY] + kinds[_FILE]:
        return None
    kind = max((_PATH, _PIL, _ARRAY, _FILE), key=kinds.__getitem__)
    return kind if kinds[kind] else None


def _check_kinds(items: list, kind: str, name: str) -> None:
    for i, item in enumerate(items):
        if _kind(item) != kind:
            others = "an image array" if kind == _ARRAY else kind
            fix = "Drop such rows" if is_missing(item) else "Pass every image in the same way"
            raise ValueError(
                f"Row {i} of {name} holds {_describe(item)}, where other rows hold {others}. {fix}."
            )
