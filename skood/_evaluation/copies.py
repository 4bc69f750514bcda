"""Copies of a row tell no more than the row, and must not be split between training and testing."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import numpy as np
from PIL.Image import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skorch.helper import SliceDataset
from torch.utils.data import Dataset

from skood._inputs.containers import columns_of, is_frame
from skood._inputs.images.detection import as_image_source
from skood._inputs.images.sources import ImageFiles

# A row that would be drawn this many times more among as many rows may well repeat by chance.
_BY_CHANCE = 0.05
# A column with more values than this is a measurement or an identifier.
_MAX_CATEGORIES = 100
# A larger share of the rows, such as all the blank ones, could not be held out together.
_LARGEST_CLUSTER = 0.1


def with_copies(split_groups: np.ndarray | None, X: Any) -> np.ndarray | None:
    """Return codes that join the copies of each row of `X`, as well as each of `split_groups`."""
    if X is None or isinstance(X, Dataset | SliceDataset):  # Its items may differ at each reading.
        return split_groups
    rows = _as_rows(X)
    same = _codes(rows)
    if same.max() + 1 == len(same):
        return split_groups
    counts, first = np.bincount(same), np.unique(same, return_index=True)[1]
    is_copied = (counts > 1) & (counts <= _LARGEST_CLUSTER * len(same))
    is_copied &= _is_improbable(rows, first, is_copied)
    if not is_copied.any():
        return split_groups

    given = np.arange(len(same)) if split_groups is None else split_groups
    copies = np.flatnonzero(is_copied[same])
    links = (np.ones(len(copies)), (given[copies], given[first[same[copies]]]))
    graph = sparse.coo_array(links, shape=(given.max() + 1,) * 2)
    joined = connected_components(graph, directed=False)[1].astype(np.int64)[given]
    # A few stray copies could chain whole sites together.
    largest = max(_LARGEST_CLUSTER * len(same), np.bincount(given).max())
    return joined if np.bincount(joined).max() <= largest else split_groups


def _is_improbable(rows: Any, first: np.ndarray, is_repeated: np.ndarray) -> np.ndarray:
    """Tell which of the distinct rows at `first` would not come again from independent columns."""
    expected, seen = np.full(len(first), float(len(rows))), set()
    for column in _columns(rows, first):
        counts = np.bincount(codes := _codes(column))
        # A column that only restates another, as a site's name does its number, adds no evidence.
        if len(counts) == len(first) or codes.tobytes() not in seen:
            # That a row shares a measurement with itself does not make the value likely.
            expected *= (counts[codes] - (len(counts) > _MAX_CATEGORIES)) / len(first)
        seen.add(codes.tobytes())
        if (expected[is_repeated] < _BY_CHANCE).all():
            break
    return expected < _BY_CHANCE


def _as_rows(X: Any) -> np.ndarray | list[tuple]:
    """Return a table of numbers, or a tuple of cells for each row."""
    with suppress(OSError, TypeError, ValueError):  # A user's own pipeline may read any strings.
        if isinstance(files := as_image_source(X), ImageFiles):
            return list(map(tuple, files.checksums(np.arange(len(files)))))
    if sparse.issparse(X):
        listed = X.tolil()
        return [tuple(zip(*row, strict=True)) for row in zip(listed.rows, listed.data, strict=True)]
    if is_frame(X):
        return list(zip(*map(_cells, columns_of(X)), strict=True))
    if hasattr(X, "detach"):
        X = X.detach().cpu().float().numpy() if X.is_floating_point() else X.cpu().numpy()
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        return X.reshape(len(X), -1)
    return [tuple(_cells(row if isinstance(row, list | tuple) else [row])) for row in X]


def _cells(values: Any) -> list[Hashable]:
    """Spell out whatever is not a number, as it may not be hashable or equal to itself."""
    if getattr(getattr(values, "dtype", None), "kind", "O") in "biuf":
        return _codes(np.asarray(values, dtype=np.float64)[:, None]).tolist()
    return [each if isinstance(each, str) else _spelled(each) for each in values]


def _spelled(value: Any) -> Hashable:
    if isinstance(value, np.ndarray | Image) or hasattr(value, "detach"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        return tuple(_cells(array.ravel())) if array.dtype == object else hash(array.tobytes())
    return repr(value)


def _columns(rows: Any, first: np.ndarray) -> Iterator[Iterable[Hashable]]:
    """Yield the columns of the rows at `first`. Each word of a text is one, by its position."""
    if isinstance(rows, np.ndarray):
        yield from (rows[first, place, None] for place in range(rows.shape[1]))
        return
    for column in zip_longest(*(rows[i] for i in first)):
        yield from zip_longest(*(c.split() if isinstance(c, str) else [c] for c in column))


def _codes(items: Any) -> np.ndarray:
    """Number the distinct items, or rows of an array, in the order in which they first occur."""
    if isinstance(items, np.ndarray):
        items = (hash(row.tobytes()) for row in items)
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(each, len(numbers)) for each in items])
