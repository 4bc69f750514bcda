"""Copies of a row tell no more than the row, and must not be split between training and testing."""

import hashlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from itertools import pairwise, zip_longest
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dependencies import is_polars_dataframe
from PIL.Image import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from skorch.helper import SliceDataset
from torch.utils.data import Dataset

from skood._inputs.containers import (
    as_container,
    as_numpy,
    cells_of,
    columns_of,
    dtypes_of,
    is_array,
    is_frame,
    list_rows,
)
from skood._inputs.images.sources import ImageFiles, image_source
from skood._inputs.kinds import kind_of
from skood._utils.sklearn_private import take_rows

# A row that would be drawn this many times more among as many rows may well repeat by chance.
_BY_CHANCE = 0.05
# Fractions with more values than this are measurements, and not codes.
_MAX_CATEGORIES = 100
_N_EXAMINED = 2000
# A larger share of the rows, such as all the blank ones, could not be held out together.
_LARGEST_CLUSTER = 0.1


def with_copies(split_groups: np.ndarray | None, X: Any) -> np.ndarray | None:
    """Return codes that join the copies of each row of `X`, as well as each of `split_groups`."""
    if X is None or isinstance(X, Dataset | SliceDataset):  # Its items may differ at each reading.
        return split_groups
    rows = _as_rows(as_container(X, "X"))
    same = _codes(_keys(rows))
    if same.max() + 1 == len(same):
        return split_groups
    counts, first = np.bincount(same), np.unique(same, return_index=True)[1]
    is_copied = (counts > 1) & (counts <= _LARGEST_CLUSTER * len(same))
    # The repeated rows, and enough of the others to tell how common each value is.
    examined = is_copied | (np.arange(len(first)) % (1 + len(first) // _N_EXAMINED) == 0)
    is_copied[examined] &= _is_improbable(rows, len(same), first[examined], is_copied[examined])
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


def _is_improbable(
    rows: Any, n_rows: int, first: np.ndarray, is_repeated: np.ndarray
) -> np.ndarray:
    """Tell which of the distinct rows at `first` would not come again from independent columns."""
    expected, seen = np.full(len(first), float(n_rows)), set()
    for column in _columns(rows, first):
        counts = np.bincount(codes := _codes(column))
        # A column that only restates another, as a site's name does its number, adds no evidence.
        if len(counts) == len(first) or codes.tobytes() not in seen:
            # That a row shares a measurement with itself does not make the value likely.
            expected *= (counts[codes] - _is_measured(column, len(counts))) / len(first)
        seen.add(codes.tobytes())
        if (expected[is_repeated] < _BY_CHANCE).all():
            break
    return expected < _BY_CHANCE


def _is_measured(column: Iterable[Hashable], n_values: int) -> bool:
    """Tell fine fractions, and the digests of images, from codes and words."""
    is_fine = n_values > _MAX_CATEGORIES
    return any(isinstance(v, bytes) or (is_fine and isinstance(v, float) and v % 1) for v in column)


def _as_rows(X: Any) -> Any:
    """Return a frame, a table of numbers, or a tuple of cells for each row."""
    with suppress(OSError, TypeError, ValueError):  # A user's own pipeline may read any strings.
        if not isinstance(X, ImageFiles) and kind_of(X) == "images":
            X = source if isinstance(source := image_source(X, "auto", "X"), ImageFiles) else X
        if isinstance(X, ImageFiles):
            return [(each,) for each in X.checksums(np.arange(len(X)))]
    if sparse.issparse(X):
        return X.tocsr()
    if is_frame(X):
        return X
    if hasattr(X, "__array__") and getattr(X, "ndim", 2) <= 2:  # Images are read one by one.
        X = np.asarray(as_numpy(X))
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        return X
    return [tuple(_cells(cells_of(row))) for row in X]


def _keys(rows: Any) -> Iterable[Hashable]:
    if isinstance(rows, np.ndarray):
        return (hash(row.tobytes()) for row in rows)
    if sparse.issparse(rows):
        spans = (slice(*ends) for ends in pairwise(rows.indptr.tolist()))
        return (hash(rows.indices[s].tobytes() + rows.data[s].tobytes()) for s in spans)
    if not is_frame(rows):
        return rows
    with suppress(TypeError):  # Neither library can hash any object, such as a list or an image.
        if not is_polars_dataframe(rows):
            return import_module("pandas.util").hash_pandas_object(rows, index=False).tolist()
        if nw.Object not in dtypes_of(rows):
            return rows.hash_rows().to_list()
    return zip(*(_cells(list_rows(column)) for column in columns_of(rows)), strict=True)


def _cells(values: Iterable) -> list[Hashable]:
    return [each if type(each) in (str, int) else _hashable(each) for each in values]


def _hashable(value: Any) -> Hashable:
    if isinstance(value, float | Real):
        return float(value) if value == value else None
    if is_array(value) or isinstance(value, Image):
        array = np.asarray(value if isinstance(value, Image) else as_numpy(value))
        if array.dtype != object:
            return hashlib.sha256(array.tobytes()).digest()
    return repr(value.tolist() if isinstance(value, np.ndarray) else value)


def _columns(rows: Any, first: np.ndarray) -> Iterator[Iterable[Hashable]]:
    """Yield the columns of the rows at `first`. Each word of a text is one, by its position."""
    sample = take_rows(rows, first)
    if sparse.issparse(sample):
        listed = sample.tolil()
        sample = list(map(zip, listed.rows, listed.data))
    if isinstance(sample, list):
        columns: Iterable = zip_longest(*sample)
    else:
        columns = map(_cells, map(list_rows, columns_of(sample)))
    for column in columns:
        yield from zip_longest(*(c.split() if isinstance(c, str) else [c] for c in column))


def _codes(items: Iterable[Hashable]) -> np.ndarray:
    """Number the distinct items in the order in which they first occur."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(each, len(numbers)) for each in items])
