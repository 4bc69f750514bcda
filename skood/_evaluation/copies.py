"""Copies of a row tell no more than the row, and must not be split between training and testing."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import chain, count, islice, pairwise, zip_longest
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

# A row that is expected to recur this often among as many rows may well be repeated by chance. If
# all repeats share their labels, as copies do, it takes more to put them down to chance.
_BY_CHANCE, _BY_CHANCE_THOUGH_LABELS_AGREE = 0.05, 1
# A column with more values than this is a measurement or an identifier.
_MAX_CATEGORIES = 100
# Anything longer is taken letter by letter, as in Chinese or in DNA.
_LONGEST_WORD = 12
_N_EXAMINED, _N_WORDS = 2000, 100
# A larger share of the rows, such as all the blank ones, could not be held out together.
_LARGEST_CLUSTER = 0.1

NOTE_ON_COPIES = "Some rows are exact copies of others. They stay together, and count once."


def with_copies(split_groups: np.ndarray | None, X: Any, y: np.ndarray) -> np.ndarray | None:
    """Return codes that join the copies of each row of `X`, or `split_groups` if there are none.

    Rows are copies if they share a value that cannot recur by chance, such as an image. Rows of
    mere codes must be unlikely to recur, and share their label too: columns that go together, as
    symptoms do, repeat far more often than independent ones would.
    """
    if X is None or isinstance(X, Dataset | SliceDataset):  # Its items may differ at each reading.
        return split_groups
    rows = _as_rows(as_container(X, "X"))
    if isinstance(rows, np.ndarray) and _differ_early(rows):
        return split_groups
    same = _codes(_keys(rows))
    if same.max() + 1 == len(same):
        return split_groups
    counts, first = np.bincount(same), np.unique(same, return_index=True)[1]
    is_repeated = (counts > 1) & (counts <= _LARGEST_CLUSTER * len(same))
    # The repeated rows, and enough of the others to tell how common each value is.
    examined = is_repeated | (np.arange(len(first)) % (1 + len(first) // _N_EXAMINED) == 0)
    is_sure, expected = np.zeros(len(first), dtype=bool), np.zeros(len(first))
    is_sure[examined], shares = _examine(rows, len(same), first[examined], is_repeated[examined])
    expected[examined] = len(same) * shares
    n_unlike = np.bincount(same, y != y[first][same])
    unlike_by_chance = 1 - np.square(np.unique(y, return_counts=True)[1] / len(y)).sum()
    labels_agree = n_unlike.sum() <= 0.2 * unlike_by_chance * (counts - 1).sum()
    is_unlikely = expected < (_BY_CHANCE_THOUGH_LABELS_AGREE if labels_agree else _BY_CHANCE)
    is_copied = is_repeated & (is_sure | (is_unlikely & (n_unlike == 0)))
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


def _differ_early(table: np.ndarray) -> bool:
    """Tell quickly whether the first columns alone set all rows apart, as measurements do."""
    bits = np.ascontiguousarray(table[:, :8], np.float64).view(np.uint64)
    keys = np.sort((bits ^ bits >> 32) @ np.arange(3, 3 + 2 * bits.shape[1], 2, dtype="u8") ** 19)
    return bool(np.diff(keys).all())


def _examine(
    rows: Any, n_rows: int, first: np.ndarray, is_repeated: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which rows at `first` cannot recur, and their chances if columns are independent."""
    is_sure, shares, seen = np.zeros(len(first), dtype=bool), np.ones(len(first)), set()
    has_others = (len(rows[0]) if isinstance(rows, list) else rows.shape[1]) > 1
    for column in _columns(take_rows(rows, first)):
        counts = np.bincount(codes := _codes(column))
        has_many, is_own = len(counts) > _MAX_CATEGORIES, counts[codes] == 1
        if is_own[is_repeated].any():
            is_sure |= is_own & _cannot_recur(column, has_many, n_rows)
        if is_sure[is_repeated].all():
            break
        # A column that only restates another, as a site's name does its number, adds no evidence.
        if len(counts) == len(first) or codes.tobytes() not in seen:
            # That a row shares an identifier with itself does not make the value likely.
            shares *= (counts[codes] - (has_many and has_others)) / len(first)
        seen.add(codes.tobytes())
    return is_sure, shares


def _cannot_recur(column: Sequence, has_many: bool, n_rows: int) -> np.ndarray:
    """Tell images' digests, measured fractions and free texts from codes and stock phrases."""
    expected = np.full(len(column), float(n_rows))
    texts = column if str in set(map(type, column)) else ()
    words = (each.split() if isinstance(each, str) else () for each in texts)
    parts = (chain(*(w if len(w) > _LONGEST_WORD else [w] for w in text)) for text in words)
    for by_place in islice(zip_longest(*parts), _N_WORDS):
        codes = _codes(by_place)
        expected *= np.bincount(codes)[codes] / len(column)
    are_fine = [
        isinstance(v, bytes) or (has_many and isinstance(v, float) and v % 1 > 0) for v in column
    ]
    return (expected < _BY_CHANCE) | are_fine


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


def _columns(rows: Any) -> Iterable[Sequence[Hashable]]:
    """A sparse row's cells are the position and the value of each of its entries."""
    if sparse.issparse(rows):
        listed = rows.tolil()
        rows = [
            chain(*zip(*row, strict=True)) for row in zip(listed.rows, listed.data, strict=True)
        ]
    if isinstance(rows, list):
        return zip_longest(*rows)
    return map(_cells, map(list_rows, columns_of(rows)))


def _codes(items: Iterable[Hashable]) -> np.ndarray:
    """Number the distinct items in the order in which they first occur."""
    numbers: dict[Hashable, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, items), np.int64)
